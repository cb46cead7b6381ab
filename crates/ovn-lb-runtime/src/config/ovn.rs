//! The `[ovn]` section: both databases, and the agent's own options.

use std::net::SocketAddr;
use std::time::Duration;

use ovn_lb_core::{GracePeriod, Settings};
use ovsdb_proto::{ClientConfig, Remotes, TlsFile, TlsFiles};

use super::error::ConfigError;
use super::store::Store;
use super::value::MAX_SECONDS;

const OVN: &str = "ovn";

/// How to reach one of OVN's databases.
#[derive(Clone, Debug)]
pub struct OvsdbConfig(ClientConfig);

impl OvsdbConfig {
    /// The settings of a client for this database.
    pub fn client_config(&self) -> ClientConfig {
        self.0.clone()
    }

    /// `side` is `nb` or `sb`.
    pub(super) fn read(store: &Store, side: &str, name: &str) -> Result<Self, ConfigError> {
        let connection = store.get(OVN, &format!("ovn_{side}_connection"))?;
        let remotes = connection.words()?;
        let parsed: Remotes = remotes.join(",").parse().map_err(|error| connection.error(error))?;
        let mut config = ClientConfig::new(name, parsed);

        if remotes.iter().any(|remote| remote.starts_with("ssl:")) {
            let file = |kind: &str| {
                let value = store.get(OVN, &format!("ovn_{side}_{kind}"))?;
                let path = value.path()?.ok_or_else(|| connection.error(format!("ssl: needs {}", value.option)))?;
                Ok::<_, ConfigError>(TlsFile { label: value.option, path })
            };
            config.tls = Some(TlsFiles {
                private_key: file("private_key")?,
                certificate: file("certificate")?,
                ca_cert: file("ca_cert")?,
            });
        }
        let probe = store.get(OVN, "ovsdb_probe_interval")?.integer(0..=MAX_SECONDS * 1000)?;
        config.probe_interval = probe.filter(|&ms| ms > 0).map(|ms| Duration::from_millis(ms.max(1000)));
        config.timeout = seconds(store, "ovsdb_connection_timeout", 1)?;
        config.max_backoff = seconds(store, "ovsdb_retry_max_interval", 0)?.max(Duration::from_secs(1));
        let mebibytes = store.get(OVN, "ovsdb_max_frame_size")?.integer(1..=1 << 20)?.unwrap_or_default();
        config.max_frame = usize::try_from(mebibytes << 20).unwrap_or(usize::MAX);
        Ok(Self(config))
    }
}

/// The options that the Python provider does not have.
#[derive(Clone, Debug)]
pub struct AgentConfig {
    /// What the core is told.
    pub settings: Settings,
    /// The time between two rounds of maintenance; never zero.
    pub maintenance_interval: Duration,
    /// Where to serve metrics, if at all.
    pub metrics_address: Option<SocketAddr>,
}

impl AgentConfig {
    pub(super) fn read(store: &Store) -> Result<Self, ConfigError> {
        let ip = store.get(OVN, "metrics_host")?.listening_address()?;
        let port = store.get(OVN, "metrics_port")?.integer(1..=65535)?.and_then(|port| u16::try_from(port).ok());
        let mut settings = Settings::default();
        settings.allow_round_robin = store.get(OVN, "allow_round_robin")?.boolean()?;
        settings.attach_to_provider_networks = store.get(OVN, "attach_to_provider_networks")?.boolean()?;
        settings.for_bgp_agent = store.get(OVN, "ovn_bgp_agent")?.boolean()?;
        let probe_with = store.get(OVN, "probe_with")?;
        if let Some(text) = probe_with.string()? {
            settings.probe_with = text.parse().map_err(|_| probe_with.expected("ovn or prober"))?;
        }
        settings.restore_grace_period = GracePeriod(seconds(store, "restore_grace_period", 0)?);
        let limits = &mut settings.limits;
        for (name, limit) in [
            ("max_acl_flows", &mut limits.acl_flows),
            ("max_list_entries", &mut limits.list_entries),
            ("max_refused_ranges", &mut limits.refused_ranges),
        ] {
            if let Some(count) = store.get(OVN, name)?.integer(1..=u32::MAX.into())? {
                *limit = count.try_into().unwrap_or(usize::MAX);
            }
        }
        Ok(Self {
            settings,
            maintenance_interval: seconds(store, "maintenance_interval", 1)?,
            metrics_address: port.map(|port| SocketAddr::new(ip, port)),
        })
    }
}

fn seconds(store: &Store, name: &str, least: u64) -> Result<Duration, ConfigError> {
    Ok(Duration::from_secs(store.get(OVN, name)?.integer(least..=MAX_SECONDS)?.unwrap_or(least)))
}
