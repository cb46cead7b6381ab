//! The options of `[ovn]` for the meters, on both sides.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;

use super::error::ConfigError;
use super::store::Store;
use crate::sealed::Key;

const OVN: &str = "ovn";
const SHORTEST_KEY: usize = 32;

/// What agents and meters are told about each other.
#[derive(Clone, Debug)]
pub struct MeterConfig {
    /// A meter signs with the first, and an agent takes any. Without one, an agent does not listen.
    pub keys: Vec<Key>,
    /// Where an agent listens.
    pub address: SocketAddr,
    /// Each agent's host and port, for a meter.
    pub agents: Vec<String>,
    /// The time between two reports.
    pub interval: Duration,
    /// Where a meter keeps what it has counted, for its next start.
    pub state_dir: PathBuf,
}

impl MeterConfig {
    pub(super) fn read(store: &Store) -> Result<Self, ConfigError> {
        let keys = store.get(OVN, "meter_keys")?;
        if keys.words()?.iter().any(|key| key.len() < SHORTEST_KEY) {
            return Err(
                keys.expected(format!("keys of {SHORTEST_KEY} characters or more, as from openssl rand -hex 32"))
            );
        }
        let port = store.get(OVN, "meter_port")?.integer(1..=65535)?.and_then(|port| port.try_into().ok());
        let address = SocketAddr::new(store.get(OVN, "meter_host")?.listening_address()?, port.unwrap_or_default());

        let agents = store.get(OVN, "meter_agents")?;
        let with_port = |text: &&str| {
            let url = Url::parse(&format!("meter://{text}")).ok();
            let url = url.filter(|url| url.path().is_empty() && url.username().is_empty());
            let host_and_port =
                |url: Url| Some(format!("{}:{}", url.host_str()?, url.port().unwrap_or(address.port())));
            url.and_then(host_and_port).ok_or_else(|| agents.expected("HOST or HOST:PORT, with IPv6 in brackets"))
        };
        let interval = store.get(OVN, "meter_interval")?.integer(1..=300)?.unwrap_or_default();
        let state_dir = store.get(OVN, "meter_state_dir")?;
        Ok(Self {
            keys: keys.words()?.into_iter().map(Key::new).collect(),
            address,
            agents: agents.words()?.iter().map(with_port).collect::<Result<_, _>>()?,
            interval: Duration::from_secs(interval),
            state_dir: state_dir.path()?.unwrap_or_else(|| state_dir.default.into()),
        })
    }
}
