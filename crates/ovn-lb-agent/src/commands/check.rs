//! `octavia-ovn-agent check`: tries everything that the provider depends on.

use std::error::Error;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ovn_lb_core::LoadBalancerId;
use ovn_lb_core::octavia::Provider;
use ovsdb_proto::{Client, Monitor, Replica, Schema, Updates, Uuid};
use serde::Serialize;

use super::ovn_checks::{self, Findings};
use super::{remedies, status};
use crate::access::Need;
use crate::state::Status;
use ovn_lb_runtime::config::{Config, ConfigError, OvsdbConfig};
use ovn_lb_runtime::errors::CallError;
use ovn_lb_runtime::openstack::{NeutronClient, OctaviaClient, Service};
use ovn_lb_runtime::ovn::connected;
use ovn_lb_runtime::services::{Neutron, Octavia, PortFilter, ReportRoute};

const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, Serialize)]
pub(crate) struct Checks {
    pub ok: bool,
    checks: Vec<Check>,
    warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<&'static str>,
}

/// Why a check failed.
struct Failure {
    detail: String,
    /// Given where the cause points away from what was tried.
    remedy: Option<&'static str>,
}

impl From<String> for Failure {
    fn from(detail: String) -> Self {
        Self { detail, remedy: None }
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        Self { detail: error.to_string(), remedy: remedies::for_error(&error) }
    }
}

impl Check {
    /// `remedy` serves unless the cause itself points elsewhere.
    fn new(name: &'static str, outcome: Result<String, impl Into<Failure>>, remedy: &'static str) -> Self {
        match outcome.map_err(Into::into) {
            Ok(detail) => Self { name, ok: true, detail, remedy: None },
            Err(failure) => Self { name, ok: false, detail: failure.detail, remedy: failure.remedy.or(Some(remedy)) },
        }
    }

    async fn of<E: Into<Failure>>(
        name: &'static str,
        attempt: impl Future<Output = Result<String, E>>,
        remedy: &'static str,
    ) -> Self {
        match tokio::time::timeout(TIMEOUT, attempt).await {
            Ok(outcome) => Self::new(name, outcome, remedy),
            Err(_) => Self::new(name, Err(format!("no answer in {TIMEOUT:?}")), remedy),
        }
    }
}

pub(crate) async fn run(config: Result<Config, ConfigError>) -> Checks {
    let remedy = "correct the file, or name the right one with --config-file";
    let (checks, warnings) = match config {
        Ok(config) => {
            let files: Vec<_> = config.files.iter().map(|file| file.display().to_string()).collect();
            let read = if files.is_empty() { Err("found no octavia.conf".to_owned()) } else { Ok(files.join(", ")) };
            let mut checks = vec![Check::new("configuration", read, remedy)];
            checks.extend(services(&config).await);
            if let Ok(status) = status::fetch(&config.sockets.agent).await {
                checks.extend(status.probers.verdict().map(|it| Check::new("probers", it, "see docs/prober.md")));
                if !config.meters.keys.is_empty() || !status.meters.meters.is_empty() {
                    checks.push(Check::of("meters", meters(&config, &status), "see docs/statistics.md").await);
                }
            }
            (checks, config.warnings)
        }
        Err(error) => (vec![Check::new("configuration", Err(error.to_string()), remedy)], Vec::new()),
    };
    Checks { ok: checks.iter().all(|check| check.ok), checks, warnings }
}

async fn services(config: &Config) -> Vec<Check> {
    let (neutron, octavia) = (NeutronClient(Service::neutron(config)), OctaviaClient::new(config));
    let api = &octavia.api;
    let keystone = async {
        let (own, _) = tokio::try_join!(api.identity(), neutron.0.identity())?;
        let project = own.project_id.unwrap_or_default();
        Ok::<_, CallError>(format!("signed in to project {project} with the roles {}", own.roles.join(", ")))
    };
    let ports = at_endpoint(&neutron.0, neutron.ports(PortFilter::Device("octavia-ovn-agent-check")));
    let nobody = LoadBalancerId(Uuid::nil());
    let rest = at_endpoint(api, octavia.graph(nobody));
    let role = async { octavia.sees_all_projects().await.map(|()| "may list every project's load balancers".into()) };
    // Real requests, since Octavia's child process spins for ever on a connection that is merely opened.
    let get = async { octavia.spec(nobody).await.map(|_| config.sockets.get.display().to_string()) };
    let direct = OctaviaClient::new(config).without_resident_reporter();
    let route = async { Ok::<_, CallError>(octavia.report_route().await.to_string()) };
    let report = async {
        direct.report(&[]).await.map_err(CallError::from).map(|()| config.sockets.status.display().to_string())
    };
    let driver_agent =
        "start octavia-driver-agent on this host, or restart it if it runs; [driver_agent] names its sockets";
    let (driver, northbound, southbound, ovn, keystone, ports, rest, role, get, report, route, agent) = tokio::join!(
        driver(config, &octavia),
        Check::of(
            "northbound",
            database(&config.northbound),
            "check that the database runs, that [ovn] ovn_nb_connection names all its servers, and that this user may open its socket or TLS files"
        ),
        Check::of(
            "southbound",
            database(&config.southbound),
            "check that the database runs, that [ovn] ovn_sb_connection names all its servers, and that this user may open its socket or TLS files"
        ),
        in_ovn(config),
        Check::of("keystone", keystone, remedies::KEYSTONE),
        Check::of(
            "neutron",
            ports,
            "check that Neutron runs, and that this host can reach that endpoint; [neutron] chooses it"
        ),
        Check::of("octavia-api", rest, remedies::OCTAVIA),
        Check::of("recovery-role", role, remedies::OCTAVIA),
        Check::of("get-socket", get, driver_agent),
        Check::of("status-socket", report, driver_agent),
        Check::of("reports", route, driver_agent),
        status::fetch(&config.sockets.agent),
    );
    // What this command cannot use either has its own line.
    let has_own_line = |need| match need {
        Need::Keystone => !keystone.ok,
        Need::Neutron | Need::NeutronAgents => !ports.ok,
        Need::OctaviaApi => !(rest.ok && role.ok),
        Need::OctaviaDatabase => !get.ok,
        Need::SouthboundWrites => !southbound.ok,
    };
    let agent = Check::new(
        "agent",
        agent.map_err(Failure::from).and_then(|status| running_agent(&status, has_own_line)),
        "start octavia-driver-agent with ovn in [driver_agent] enabled_provider_agents; if it runs so, run this as Octavia's user, or read in its log why the agent does not run",
    );
    let remedy = "run pip uninstall ovn-octavia-provider, then install this wheel again";
    let python = Check::new("python-provider", python_provider(), remedy);
    let mut checks = vec![driver, northbound, southbound];
    checks.extend(ovn);
    checks.extend([keystone, ports, rest, role, get, report, route, agent, python]);
    checks
}

async fn in_ovn(config: &Config) -> Vec<Check> {
    // It loads whole tables, for which a large cloud needs longer.
    let findings = tokio::time::timeout(TIMEOUT * 4, ovn_checks::run(config)).await;
    let Findings { northd, networks } = findings.unwrap_or(Findings::not_tried("the databases are slow to load"));
    let remedy = "on ovn-northd's hosts, run ovn-appctl -t ovn-northd status: one must be active; else start it, or read its log";
    let mut checks = vec![Check::new("northd", northd, remedy)];
    if let Some(cause) = networks {
        let remedy = "leave Neutron's [ovn] logical_switch_per_vlan_segment off, which this provider does not support";
        checks.push(Check::new("networks", Err(cause), remedy));
    }
    checks
}

async fn meters(config: &Config, status: &Status) -> Result<String, Failure> {
    if config.meters.keys.is_empty() {
        return Err("[ovn] meter_keys is not set here, so nothing is counted while this agent leads".to_owned().into());
    }
    if let Some(ReportRoute::StatusSocket(cause)) = &status.reports {
        return Err(format!("statistics need the resident reporter: {cause}").into());
    }
    let chassis = NeutronClient(Service::neutron(config)).chassis().await?;
    let alive: Vec<_> = chassis.into_iter().filter(|(_, is_alive)| *is_alive).map(|(host, _)| host).collect();
    Ok(status.meters.verdict(&alive)?)
}

fn running_agent(status: &Status, has_own_line: impl Fn(Need) -> bool) -> Result<String, Failure> {
    let Some((need, health)) = status.access.iter().find(|(need, health)| !health.ok && !has_own_line(**need)) else {
        return Ok(format!("version {}", status.version_and_commit()));
    };
    let remedy = match need {
        Need::Keystone | Need::Neutron | Need::OctaviaApi => {
            "send octavia-ovn-agent SIGHUP; if that does not help, it reads other files than this command does"
        }
        Need::NeutronAgents => "openstack role add --user USER --project PROJECT admin, for the user of [neutron]",
        Need::OctaviaDatabase => "restart octavia-driver-agent, and read its log",
        Need::SouthboundWrites => {
            "let [ovn] ovn_sb_connection name a port of Southbound that has no role and is not read-only"
        }
    };
    Err(Failure { detail: format!("the running agent cannot use {need}: {}", health.detail), remedy: Some(remedy) })
}

/// Makes a call, and says where it went and why.
async fn at_endpoint<T>(
    service: &Service,
    call: impl Future<Output = Result<T, CallError>>,
) -> Result<String, Failure> {
    let identity = service.identity().await?;
    match call.await {
        Ok(_) => Ok(format!("{} ({})", identity.endpoint, identity.reason)),
        Err(cause) => Err(Failure { detail: format!("{cause} ({})", identity.reason), ..cause.into() }),
    }
}

async fn driver(config: &Config, octavia: &OctaviaClient) -> Check {
    let names: Vec<_> = config.enabled_providers.iter().map(Provider::to_string).collect();
    let (enabled, them) = match &names[..] {
        [] => {
            let remedy = "list ovn in [api_settings] enabled_provider_drivers, and restart Octavia's API";
            return Check::new("driver", Err("ovn is not enabled".to_owned()), remedy);
        }
        [name] => (format!("{name} is enabled"), "it"),
        _ => (format!("{} are enabled", names.join(" and ")), "them"),
    };
    let outcome = match tokio::time::timeout(TIMEOUT, octavia.providers()).await {
        Ok(Ok(offered)) if names.iter().all(|name| offered.contains(name)) => {
            Ok(format!("{enabled}, and Octavia's API offers {them}"))
        }
        Ok(Ok(offered)) => Err(format!("{enabled}, but Octavia's API offers only {offered:?}")),
        // An API that does not answer fails a check of its own.
        _ => Ok(format!("{enabled}; Octavia's API does not say whether it offers {them}")),
    };
    let remedy = "restart Octavia's API; if it still lacks ovn, its log says why it cannot load the driver";
    Check::new("driver", outcome, remedy)
}

/// Connects without loading anything.
async fn database(database: &OvsdbConfig) -> Result<String, String> {
    struct Nothing;
    impl Replica for Nothing {
        fn monitors(&mut self, _: &Schema) -> Vec<Monitor> {
            let global = |table: &str| Monitor::new(table, &["nb_cfg"]);
            vec![global("NB_Global"), global("SB_Global")]
        }
        fn replace(&mut self, _: Updates<'_>) -> Result<(), Box<dyn Error + Send + Sync>> {
            Ok(())
        }
        fn update(&mut self, _: Updates<'_>) -> Result<(), Box<dyn Error + Send + Sync>> {
            Ok(())
        }
    }
    connected(&Client::spawn(database.client_config(), Nothing), Duration::from_secs(2)).await
}

/// Octavia drops a provider name that two packages claim.
fn python_provider() -> Result<String, String> {
    let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let is_named =
        |path: &Path, start: &str| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(start));
    // The wheel puts this program into the `bin` of Octavia's environment.
    let program = std::env::current_exe().unwrap_or_default();
    let prefixes = program.ancestors().skip(2).take(1).flat_map(|prefix| {
        let system = (prefix == Path::new("/usr/local")).then(|| PathBuf::from("/usr"));
        system.into_iter().chain([prefix.to_owned()])
    });
    let mut folders: Vec<_> = std::env::split_paths(&std::env::var_os("PYTHONPATH").unwrap_or_default()).collect();
    for prefix in prefixes {
        let pythons = ["lib", "lib64"].into_iter().flat_map(|lib| entries(&prefix.join(lib)));
        for python in pythons.filter(|path| is_named(path, "python3")) {
            folders.extend(["site-packages", "dist-packages"].map(|name| python.join(name)));
        }
        folders.push(prefix);
    }
    match folders.iter().flat_map(|folder| entries(folder)).find(|path| is_named(path, "ovn_octavia_provider-")) {
        Some(found) => Err(format!("ovn-octavia-provider is still installed: {}", found.display())),
        None => Ok("not installed beside this program".into()),
    }
}

impl fmt::Display for Checks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Check { name, ok, detail, remedy } in &self.checks {
            let remedy = remedy.map(|remedy| format!(". Remedy: {remedy}")).unwrap_or_default();
            writeln!(f, "{:4}  {name:15}  {detail}{remedy}", if *ok { "ok" } else { "FAIL" })?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(f, "warn  {:15}  {warning}", "configuration"))
    }
}
