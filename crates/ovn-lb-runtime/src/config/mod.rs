//! Octavia's configuration, read as oslo.config reads it. `docs/configuration.md` lists the options.

mod args;
pub(crate) mod catalog;
mod error;
mod files;
mod ini;
mod lint;
mod logins;
mod meters;
mod options;
mod ovn;
pub(crate) mod service;
mod store;
mod value;

#[cfg(test)]
mod differential;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ovn_lb_core::octavia::Provider;

pub use args::ConfigArgs;
pub use error::ConfigError;
pub use logins::LoginSource;
pub(crate) use logins::Logins;
pub use meters::MeterConfig;
pub use ovn::{AgentConfig, OvsdbConfig};
pub(crate) use service::ServiceConfig;

use options::DEFAULT;
use store::{Environment, Store};

/// Everything that the agent and the sync utility can be told.
#[derive(Clone, Debug)]
pub struct Config {
    /// OVN's Northbound database.
    pub northbound: OvsdbConfig,
    /// OVN's Southbound database.
    pub southbound: OvsdbConfig,
    /// Neutron's API. A fault here fails the calls to it, not the program.
    pub(crate) neutron: Result<ServiceConfig, ConfigError>,
    /// Octavia's API, from `[service_auth]`. A fault here fails the calls to it, not the program.
    pub(crate) octavia: Result<ServiceConfig, ConfigError>,
    /// Where newer credentials for both come from.
    pub logins: Arc<LoginSource>,
    /// The Unix sockets on this host.
    pub sockets: Sockets,
    /// Where and how to log.
    pub log: LogConfig,
    /// The agent's own options.
    pub agent: AgentConfig,
    /// What agents and meters are told about each other.
    pub meters: MeterConfig,
    /// The files that were read, weakest first.
    pub files: Vec<PathBuf>,
    /// Those of our names that `[api_settings] enabled_provider_drivers` lists.
    pub enabled_providers: Vec<Provider>,
    /// Settings that have no effect, or probably not the intended one. Show them once logging is set up.
    pub warnings: Vec<String>,
}

/// The Unix sockets on this host.
#[derive(Clone, Debug)]
pub struct Sockets {
    /// Where Octavia takes statuses.
    pub status: PathBuf,
    /// Where Octavia hands out its objects.
    pub get: PathBuf,
    /// Where the agent takes requests.
    pub agent: PathBuf,
    /// Where the resident reporter takes statuses, unless it is switched off.
    pub reporter: Option<PathBuf>,
}

/// Where and how to log.
#[derive(Clone, Debug, Default)]
pub struct LogConfig {
    /// Whether to log debugging detail.
    pub debug: bool,
    /// The log file, relative to `dir` if that is set.
    pub file: Option<PathBuf>,
    /// The directory of the log file.
    pub dir: Option<PathBuf>,
    /// Whether each line is a JSON object.
    pub json: bool,
    /// Whether to log to standard error, with or without a file.
    pub stderr: bool,
    /// The facility, if lines go to syslog.
    pub syslog: Option<syslog::Facility>,
    /// Whether lines go to the journal.
    pub journal: bool,
}

impl Config {
    /// Reads the files, the environment and the command line. `program` names the program's own default files.
    pub fn load(args: &ConfigArgs, program: &str) -> Result<Self, ConfigError> {
        let unicode = std::env::vars_os().filter_map(|(k, v)| Some((k.into_string().ok()?, v.into_string().ok()?)));
        Ok(Self {
            logins: Arc::new(LoginSource::new(args, program)),
            ..Self::load_with(args, program, unicode.collect())?
        })
    }

    /// Reads one file's content and nothing else, for tests and fuzzing.
    pub fn from_text(text: impl AsRef<[u8]>) -> Result<Self, ConfigError> {
        Self::resolve(&Store { files: vec![ini::parse(Path::new("octavia.conf"), text.as_ref())?], ..Store::default() })
    }

    fn load_with(args: &ConfigArgs, program: &str, env: Environment) -> Result<Self, ConfigError> {
        let files = files::read_all(args, program, &env)?;
        Self::resolve(&Store { command_line: args.overrides(), env, files })
    }

    fn resolve(store: &Store) -> Result<Self, ConfigError> {
        let mut warnings = lint::warnings(store);
        warnings.extend(LogConfig::unsupported(store)?);
        // A dictionary's items are `name:description`.
        let drivers = store.get("api_settings", "enabled_provider_drivers")?;
        let drivers = drivers.list();
        let names = drivers.iter().filter_map(|item| item.split(':').next());
        let enabled_providers = names.filter_map(|name| Provider::named(name.trim())).collect();
        let (mut neutron, octavia) = (service::neutron(store), service::octavia(store));
        if let (Ok(neutron), Ok(octavia)) = (&mut neutron, &octavia) {
            neutron.share_refusals_with(octavia);
        }
        Ok(Self {
            northbound: OvsdbConfig::read(store, "nb", "OVN_Northbound")?,
            southbound: OvsdbConfig::read(store, "sb", "OVN_Southbound")?,
            neutron,
            octavia,
            logins: Arc::default(),
            sockets: Sockets::read(store)?,
            log: LogConfig::read(store)?,
            agent: AgentConfig::read(store)?,
            meters: MeterConfig::read(store)?,
            files: store.files.iter().map(|file| file.path.clone()).collect(),
            enabled_providers,
            warnings,
        })
    }
}

impl Sockets {
    fn read(store: &Store) -> Result<Self, ConfigError> {
        let path = |name| {
            let value = store.get("driver_agent", name)?;
            value.path()?.ok_or_else(|| value.error("the path is empty"))
        };
        let status = path("status_socket_path")?;
        let reporter =
            store.get("ovn", "resident_reporter")?.boolean()?.then(|| status.with_file_name("ovn-reporter.sock"));
        Ok(Self { reporter, agent: status.with_file_name("ovn-agent.sock"), get: path("get_socket_path")?, status })
    }
}

impl LogConfig {
    fn read(store: &Store) -> Result<Self, ConfigError> {
        // Any value but a clear yes has always been harmless here, so it stays so.
        let is_on = |name| Ok::<_, ConfigError>(store.get(DEFAULT, name)?.boolean().unwrap_or(false));
        let facility =
            || Ok::<_, ConfigError>(store.get(DEFAULT, "syslog_log_facility")?.text.parse().unwrap_or_default());
        Ok(Self {
            syslog: is_on("use_syslog")?.then(facility).transpose()?,
            journal: is_on("use_journal")?,
            debug: store.get(DEFAULT, "debug")?.boolean()?,
            file: store.get(DEFAULT, "log_file")?.path()?,
            dir: store.get(DEFAULT, "log_dir")?.path()?,
            json: store.get(DEFAULT, "use_json")?.boolean()?,
            stderr: store.get(DEFAULT, "use_stderr")?.boolean()?,
        })
    }

    fn unsupported(store: &Store) -> Result<Vec<String>, ConfigError> {
        let (append, facility) = (store.get(DEFAULT, "log_config_append")?, store.get(DEFAULT, "syslog_log_facility"));
        let append = (!append.text.is_empty()).then(|| append.error("ignored: Python's logging files are not read"));
        let facility = facility.ok().filter(|it| it.text.parse::<syslog::Facility>().is_err());
        let facility = facility.map(|it| it.error("ignored: syslog has no such facility"));
        Ok(append.into_iter().chain(facility).map(|warning| warning.to_string()).collect())
    }
}
