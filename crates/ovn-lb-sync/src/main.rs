//! `octavia-ovn-db-sync-util`.

mod report;

use std::error::Error;
use std::process::ExitCode;

use clap::Parser;
use ovn_lb_core::LoadBalancerId;
use ovn_lb_runtime::config::{Config, ConfigArgs};
use ovn_lb_runtime::logging::{self, Stream};
use ovn_lb_runtime::program::{self, Format};
use ovn_lb_sync::options::{Acls, Options};

use crate::report::Report;

/// As in the agent, for the replica's many small values.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PROGRAM: &str = "octavia-ovn-db-sync-util";
const EXIT_CODES: &str = "\
Exit codes:
  0  everything is consistent, or was repaired
  1  some load balancers failed
  2  could not run, or was interrupted
  3  a dry run found differences";

/// Repairs OVN's load balancers from Octavia. It is safe beside live traffic and running agents.
#[derive(Parser)]
#[command(name = PROGRAM, version = program::VERSION, after_help = EXIT_CODES)]
struct Arguments {
    /// Write nothing, and print what is wrong
    #[arg(long)]
    dry_run: bool,
    /// Only this load balancer; may be repeated
    #[arg(long, value_name = "ID")]
    loadbalancer: Vec<LoadBalancerId>,
    /// Only this project's load balancers; may be repeated
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    project: Vec<String>,
    /// Also remove needless attachments, and the rows and ports of load balancers that Octavia no longer has
    #[arg(long)]
    prune: bool,
    /// Prepare for the Python provider or an earlier release, and list what each load balancer loses; stop all agents first
    #[arg(long)]
    for_rollback: bool,
    /// With --for-rollback, leave the ACLs of allowed_cidrs, which nothing will then extend or remove
    #[arg(long, requires = "for_rollback", conflicts_with = "drop_acls")]
    keep_acls: bool,
    /// With --for-rollback, remove the ACLs of allowed_cidrs, which opens those listeners to everyone
    #[arg(long, requires = "for_rollback")]
    drop_acls: bool,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Print a completion script for a shell, and exit
    #[arg(long, value_name = "SHELL")]
    completions: Option<clap_complete::Shell>,
    #[command(flatten)]
    config: ConfigArgs,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if let Some(shell) = arguments.completions {
        program::print_completions::<Arguments>(shell);
        return ExitCode::SUCCESS;
    }
    let mut report = Report::new(arguments.format, arguments.dry_run);
    let outcome = program::block_on(run(arguments, &mut report)).unwrap_or_else(|error| Err(error.into()));
    if let Err(cause) = &outcome {
        eprintln!("{PROGRAM}: {cause}");
    }
    report.close(outcome.err().map(|cause| cause.to_string())).into()
}

async fn run(arguments: Arguments, report: &mut Report) -> Result<(), Box<dyn Error>> {
    let config = Config::load(&arguments.config, PROGRAM)?;
    logging::init(&config.log, PROGRAM, Stream::Stderr)?;
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));

    let acls = match (arguments.keep_acls, arguments.drop_acls) {
        (true, _) => Some(Acls::Keep),
        (_, true) => Some(Acls::Drop),
        _ => None,
    };
    let Arguments { dry_run, prune, for_rollback, loadbalancer: load_balancers, project: projects, .. } = arguments;
    let options = Options { dry_run, prune, for_rollback, acls, load_balancers, projects };
    Ok(ovn_lb_sync::run::run(&config, &options, report, program::stop_signal()?).await?)
}
