//! The command line of `octavia-ovn-prober`.

use std::error::Error;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use ovn_lb_runtime::config::{Config, ConfigArgs};
use ovn_lb_runtime::logging::{self, Stream};
use ovn_lb_runtime::privileges::{CapabilitySet, keep_only};
use ovn_lb_runtime::program::{VERSION, block_on, print_completions};

use crate::{daemon, tap, watchdog};

const PROGRAM: &str = "octavia-ovn-prober";

/// Probes the members of OVN load balancers with HTTP, HTTPS, TLS-HELLO and PING, and if asked to with TCP and UDP.
///
/// Run it on any chassis, with CAP_NET_ADMIN. It finds Open vSwitch's db.sock in OVS_RUNDIR, or /var/run/openvswitch.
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
    #[command(hide = true)]
    Watchdog { stem: String },
}

pub fn main() -> ExitCode {
    match dispatch(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            eprintln!("{PROGRAM}: {cause}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    match arguments.command {
        None => run(&arguments.config)?,
        Some(Command::Completions { shell }) => print_completions::<Arguments>(shell),
        Some(Command::Watchdog { stem }) => block_on(watchdog::run(stem))??,
    }
    Ok(())
}

fn run(arguments: &ConfigArgs) -> Result<(), Box<dyn Error>> {
    let config = Config::load(arguments, PROGRAM)?;
    // Before any other thread starts, since each has capabilities of its own.
    let taps = tap::Taps::open().map_err(|error| format!("cannot make a TAP, which needs CAP_NET_ADMIN: {error}"))?;
    keep_only(CapabilitySet::empty()).map_err(|error| format!("cannot drop privileges: {error}"))?;
    logging::init(&config.log, PROGRAM, Stream::Stdout)?;
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    block_on(daemon::run(&config, taps))?.inspect_err(|cause| tracing::error!("{cause}"))
}
