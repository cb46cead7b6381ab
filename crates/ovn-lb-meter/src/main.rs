//! `octavia-ovn-meter`.

fn main() -> std::process::ExitCode {
    ovn_lb_meter::cli::main()
}
