//! `octavia-ovn-agent`.

/// Faster than the system's with a replica's many small values, and gives a snapshot's garbage back.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    ovn_lb_agent::cli::main()
}
