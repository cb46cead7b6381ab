//! The command line of `octavia-ovn-agent`.

use std::fmt::Display;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use serde::Serialize;

use crate::commands::find::UnknownHandle;
use crate::commands::{check, explain, list, movable, status};
use crate::daemon;
use ovn_lb_runtime::config::{Config, ConfigArgs};
use ovn_lb_runtime::logging::{self, Stream};
use ovn_lb_runtime::program::{Format, VERSION, block_on, print, print_completions};

const PROGRAM: &str = "octavia-ovn-agent";
/// The exit status that clap gives too.
const BAD_ARGUMENT: u8 = 2;

/// The OVN provider's agent: turns Octavia's load balancers into OVN rows, and keeps them so.
///
/// Without a command it runs the agent, which octavia-driver-agent normally starts by itself.
#[derive(Parser)]
#[command(name = PROGRAM, version = VERSION)]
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
    Status {
        /// Exit 1 if the agent is unhealthy, and not only if none answers
        #[arg(long)]
        exit_code: bool,
        #[command(flatten)]
        output: Output,
    },
    /// List the load balancers, and why their clients get no answer
    List {
        /// Only those that have a problem, with its remedy
        #[arg(long)]
        problems: bool,
        /// Only those of this project
        #[arg(long, value_name = "PROJECT_ID")]
        project: Option<String>,
        /// Those of other providers instead, and what stands in the way of moving each here
        #[arg(long, conflicts_with = "problems")]
        movable: bool,
        /// The order of the lines
        #[arg(long, value_enum, default_value_t, conflicts_with = "movable")]
        sort: list::Order,
        #[command(flatten)]
        output: Output,
    },
    /// Show one load balancer: its problems, why it does what it does, and what differs from Octavia
    Explain {
        /// Its id, name, VIP or floating IP
        load_balancer: String,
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

impl Output {
    fn print(&self, result: &(impl Display + Serialize)) {
        print(match self.format {
            Format::Text => result.to_string(),
            Format::Json => serde_json::to_string_pretty(result).unwrap_or_default() + "\n",
        });
    }
}

/// The whole of `octavia-ovn-agent`.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    match block_on(run(arguments)).unwrap_or_else(|error| Err(error.into())) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(cause) => {
            eprintln!("{PROGRAM}: {cause}");
            if cause.is::<UnknownHandle>() { ExitCode::from(BAD_ARGUMENT) } else { ExitCode::FAILURE }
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
        Some(Command::Status { exit_code, output }) => {
            let verdict = status::Verdict::on(status::fetch(&config()?.sockets.agent).await?);
            output.print(&verdict);
            return Ok(verdict.healthy || !exit_code);
        }
        Some(Command::List { movable: true, project, output, .. }) => {
            output.print(&movable::run(&config()?, project.as_deref()).await?);
        }
        Some(Command::List { problems, project, sort, output, .. }) => {
            output.print(&list::run(&config()?, project.as_deref(), *problems, *sort).await?);
        }
        Some(Command::Explain { load_balancer, output }) => {
            output.print(&explain::run(&config()?, load_balancer).await?)
        }
        Some(Command::Completions { shell }) => print_completions::<Arguments>(*shell),
    }
    Ok(true)
}
