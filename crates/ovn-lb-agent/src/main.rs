//! `octavia-ovn-agent`.

fn main() -> std::process::ExitCode {
    ovn_lb_agent::cli::main()
}
