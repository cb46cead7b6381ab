//! `octavia-ovn-prober`.

fn main() -> std::process::ExitCode {
    ovn_lb_prober::cli::main()
}
