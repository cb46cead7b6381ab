//! The command line of `octavia-ovn-agent`, and what the two programs share of theirs.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
use ovn_lb_core::LoadBalancerId;
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::{Config, ConfigArgs};
use crate::daemon;
use crate::logging::{self, Stream};
use crate::operate::{check, explain, status};

const PROGRAM: &str = "octavia-ovn-agent";

/// The OVN provider's agent: turns Octavia's load balancers into OVN rows, and keeps them so.
///
/// Without a command it runs the agent, which octavia-driver-agent normally starts by itself.
#[derive(Parser)]
#[command(name = PROGRAM, version)]
struct Arguments {
    #[command(flatten)]
    config: ConfigArgs,
    /// Stop when standard input is closed, as it is when a supervising process dies
    #[arg(long)]
    exit_with_stdin: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Try the configuration and every service that the provider needs; exit 1 if any fails
    Check(Output),
    /// Ask the agent on this host how it is doing
    Status(Output),
    /// Show one load balancer, why it does what it does, and what differs from Octavia
    Explain {
        /// The load balancer's id
        #[arg(value_name = "LB_ID")]
        id: LoadBalancerId,
        #[command(flatten)]
        output: Output,
    },
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(clap::Args)]
struct Output {
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

/// The value of `--format`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// For people
    #[default]
    Text,
    /// One JSON object
    Json,
}

impl Output {
    fn print(&self, result: &(impl Display + Serialize)) {
        print(match self.format {
            Format::Text => result.to_string(),
            Format::Json => serde_json::to_string_pretty(result).unwrap_or_default() + "\n",
        });
    }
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
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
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

/// The whole of `octavia-ovn-agent`.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    match block_on(run(arguments)).unwrap_or_else(|error| Err(error.into())) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(cause) => {
            eprintln!("{PROGRAM}: {cause}");
            ExitCode::FAILURE
        }
    }
}

/// Returns whether all is well.
async fn run(arguments: Arguments) -> Result<bool, Box<dyn std::error::Error>> {
    let config = || Config::load(&arguments.config, PROGRAM);
    match &arguments.command {
        None => {
            let config = config()?;
            logging::init(&config.log, PROGRAM, Stream::Stdout)?;
            config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
            daemon::run(&config, arguments.exit_with_stdin).await.inspect_err(|cause| tracing::error!("{cause}"))?;
        }
        Some(Command::Check(output)) => {
            let checks = check::run(config()).await;
            output.print(&checks);
            return Ok(checks.ok);
        }
        Some(Command::Status(output)) => output.print(&status::fetch(&config()?.sockets.agent).await?),
        Some(Command::Explain { id, output }) => output.print(&explain::run(&config()?, *id).await?),
        Some(Command::Completions { shell }) => print_completions::<Arguments>(*shell),
    }
    Ok(true)
}
