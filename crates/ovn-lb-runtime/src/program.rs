//! What every program needs around its own work: output, a runtime and signals.

use std::io::Write;
use std::time::Duration;

use clap::{CommandFactory, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};

/// The number of this release.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// The commit that was built. A debug build says `unknown`.
pub const COMMIT: &str = env!("OVN_LB_COMMIT");
/// What every program gives as its version.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("OVN_LB_COMMIT"), ")");
/// The threads that run a program's spawned tasks.
pub const WORKERS: usize = 2;

/// The value of `--format`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// For people
    #[default]
    Text,
    /// One JSON object
    Json,
}

/// The time since 1970, which is what meters and agents tell each other.
pub fn unix_millis() -> u64 {
    jiff::Timestamp::now().as_millisecond().try_into().unwrap_or_default()
}

/// Writes to standard output. A reader that has gone, such as `head`, is no error.
pub fn print(text: impl AsRef<[u8]>) {
    let _ = std::io::stdout().write_all(text.as_ref());
}

/// Prints the completion script of a program.
pub fn print_completions<Program: CommandFactory>(shell: clap_complete::Shell) {
    let (mut command, mut script) = (Program::command(), Vec::new());
    let name = command.get_name().to_owned();
    clap_complete::generate(shell, &mut command, name, &mut script);
    print(script);
}

/// Runs a future on a runtime of its own, and does not wait for threads that are stuck on a socket.
pub fn block_on<T>(future: impl Future<Output = T>) -> std::io::Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(WORKERS).enable_all().build()?;
    let outcome = runtime.block_on(future);
    runtime.shutdown_timeout(Duration::from_secs(1));
    Ok(outcome)
}

/// Resolves at the first SIGTERM or SIGINT from now on.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
