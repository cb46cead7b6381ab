//! The command line of `octavia-ovn-meter`.

use std::error::Error;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use ovn_lb_runtime::config::{Config, ConfigArgs};
use ovn_lb_runtime::logging::{self, Stream};
use ovn_lb_runtime::privileges::{CapabilitySet, keep_only};
use ovn_lb_runtime::program::{VERSION, block_on, print_completions};

use crate::daemon;

const PROGRAM: &str = "octavia-ovn-meter";

/// Counts the traffic of OVN load balancers on this chassis, for Octavia's statistics.
///
/// Run it on every chassis, with CAP_NET_ADMIN. It finds Open vSwitch's db.sock in OVS_RUNDIR, or /var/run/openvswitch.
#[derive(Parser)]
#[command(name = PROGRAM, version = VERSION)]
struct Arguments {
    #[command(flatten)]
    config: ConfigArgs,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if let Some(Command::Completions { shell }) = arguments.command {
        print_completions::<Arguments>(shell);
    } else if let Err(cause) = run(&arguments.config) {
        eprintln!("{PROGRAM}: {cause}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(arguments: &ConfigArgs) -> Result<(), Box<dyn Error>> {
    let config = Config::load(arguments, PROGRAM)?;
    if config.meters.keys.is_empty() || config.meters.agents.is_empty() {
        return Err("[ovn] meter_keys and meter_agents must both be set".into());
    }
    // Before any other thread starts. The kernel asks for this one at each reading of its table.
    keep_only(CapabilitySet::NET_ADMIN).map_err(|error| format!("cannot drop privileges: {error}"))?;
    logging::init(&config.log, PROGRAM, Stream::Stdout)?;
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    block_on(daemon::run(&config.meters))?.inspect_err(|cause| tracing::error!("{cause}"))
}
