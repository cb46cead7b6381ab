//! The one key that holds what the Python provider's format cannot, with a digest that shows others' edits.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::Xxh3;

use super::keys;
use super::keys::KeyRole;
use super::layout::{RowRole, Share};
use crate::ovn::northbound::rows::{BalancerRow, CheckRow};
use crate::ovn::replica::Text;
use crate::spec::{
    Algorithm, Check, ListenerId, LoadBalancer, MemberId, MonitorId, NetworkId, Persistence, Pool, PoolId, Probe,
    Protocol, SubnetId, Vip,
};

/// The latest. A row gets the oldest version whose readers handle it rightly.
const VERSION: u32 = 3;

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    version: u32,
    digest: &'a str,
    #[serde(borrow)]
    intent: &'a RawValue,
}

/// One row's share of the spec. Only what differs from the default is listed.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Marker {
    /// Of all the load balancer's rows, so that the loss of one shows in the others.
    pub protocols: BTreeSet<Protocol>,
    /// The primary VIP's, then the others' by address.
    vips: Vec<(Option<SubnetId>, Option<NetworkId>)>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    allowed_cidrs: BTreeMap<ListenerId, BTreeSet<IpNet>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    algorithms: BTreeMap<PoolId, Algorithm>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    persistence: BTreeMap<PoolId, Persistence>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    weights: BTreeMap<MemberId, u16>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    backups: BTreeSet<MemberId>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    disabled_members: BTreeSet<MemberId>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    disabled_monitors: BTreeSet<MonitorId>,
    /// A reader that skips this loses nothing that it could act on, so version 1 may have it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    monitor_protocols: BTreeMap<MonitorId, Protocol>,
    /// Apart from `algorithms`, so that a reader that does not know it serves these pools as `SOURCE_IP_PORT`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    round_robin: BTreeSet<PoolId>,
    /// From version 2: how many serving rows the protocol has, if several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub siblings: Option<usize>,
    /// From version 2.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    monitor_ports: BTreeMap<MemberId, u16>,
    /// From version 2.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    checks: BTreeMap<PoolId, Check>,
    /// From version 3.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    monitor_addresses: BTreeMap<MemberId, IpAddr>,
}

/// What a row's marker key holds.
pub enum MarkerState {
    Absent,
    Current(Marker),
    /// The row was edited after the marker was written.
    Stale(Marker),
    Malformed,
    Newer(u32),
}

impl Marker {
    pub fn of(spec: &LoadBalancer, share: &Share) -> Self {
        let vips = spec.vips().map(|vip| (vip.subnet, vip.network)).collect();
        let mut marker = Self { protocols: spec.protocols(), vips, ..Self::default() };
        if share.siblings > 1 {
            marker.siblings = Some(share.siblings);
        }
        for (id, listener) in spec.listeners.iter().filter(|(id, _)| share.listeners.contains(id)) {
            if !listener.allowed_cidrs.is_empty() {
                marker.allowed_cidrs.insert(*id, listener.allowed_cidrs.clone());
            }
        }
        for (id, pool) in spec.pools.iter().filter(|(id, _)| share.pools.contains(id)) {
            marker.add_pool(*id, pool);
        }
        marker
    }

    fn add_pool(&mut self, id: PoolId, pool: &Pool) {
        match pool.algorithm {
            Algorithm::SourceIpPort => {}
            Algorithm::SourceIp => drop(self.algorithms.insert(id, pool.algorithm)),
            Algorithm::RoundRobin => drop(self.round_robin.insert(id)),
        }
        if let Some(persistence) = pool.persistence {
            self.persistence.insert(id, persistence);
        }
        if let Some(monitor) = &pool.monitor {
            if !monitor.enabled {
                self.disabled_monitors.insert(monitor.id);
            }
            if let Probe::Check(check) = &monitor.probe {
                self.checks.insert(id, check.clone());
            }
            if let Probe::Connect(protocol) = monitor.probe
                && protocol != pool.protocol
            {
                self.monitor_protocols.insert(monitor.id, protocol);
            }
        }
        for (&id, member) in &pool.members {
            if let Some(port) = member.monitor_port {
                self.monitor_ports.insert(id, port);
            }
            if let Some(address) = member.monitor_address {
                self.monitor_addresses.insert(id, address);
            }
            if member.weight != 1 {
                self.weights.insert(id, member.weight);
            }
            if member.backup {
                self.backups.insert(id);
            }
            if !member.enabled {
                self.disabled_members.insert(id);
            }
        }
    }

    /// Whether rows without this marker would mean something else. A disabled member shows as `OFFLINE` anyway.
    pub fn is_needed(&self) -> bool {
        !(self.allowed_cidrs.is_empty()
            && self.algorithms.is_empty()
            && self.round_robin.is_empty()
            && self.persistence.is_empty()
            && self.weights.is_empty()
            && self.backups.is_empty()
            && self.disabled_monitors.is_empty())
            || self.version() > 1
    }

    pub fn limits_clients(&self) -> bool {
        !self.allowed_cidrs.is_empty()
    }

    fn version(&self) -> u32 {
        if !self.monitor_addresses.is_empty() {
            3
        } else if self.siblings.is_some() || !self.monitor_ports.is_empty() || !self.checks.is_empty() {
            2
        } else {
            1
        }
    }

    /// Completes the part of a spec that was decoded from this marker's row.
    pub fn restore(&self, part: &mut LoadBalancer) {
        let locate = |number: usize, vip: &Vip| {
            let (subnet, network) = self.vips.get(number).copied().unwrap_or_default();
            Vip { subnet, network, ..*vip }
        };
        part.vip = locate(0, &part.vip);
        part.additional_vips = part.additional_vips.iter().zip(1..).map(|(vip, number)| locate(number, vip)).collect();
        for (id, listener) in &mut part.listeners {
            listener.allowed_cidrs = self.allowed_cidrs.get(id).cloned().unwrap_or_default();
        }
        for (id, pool) in &mut part.pools {
            pool.algorithm = self.algorithms.get(id).copied().unwrap_or_default();
            if self.round_robin.contains(id) {
                pool.algorithm = Algorithm::RoundRobin;
            }
            pool.persistence = self.persistence.get(id).copied();
            if let Some(monitor) = &mut pool.monitor {
                monitor.enabled = !self.disabled_monitors.contains(&monitor.id);
                if let Some(check) = self.checks.get(id) {
                    monitor.probe = Probe::Check(check.clone());
                } else if let Some(protocol) = self.monitor_protocols.get(&monitor.id) {
                    monitor.probe = Probe::Connect(*protocol);
                }
            }
            for (id, member) in &mut pool.members {
                member.weight = self.weights.get(id).copied().unwrap_or(1);
                member.monitor_port = self.monitor_ports.get(id).copied();
                member.monitor_address = self.monitor_addresses.get(id).copied();
                member.backup = self.backups.contains(id);
                member.enabled = !self.disabled_members.contains(id);
            }
        }
    }

    /// The key's value for a row that is otherwise complete.
    pub fn seal<'a>(&self, row: &BalancerRow, checks: impl Iterator<Item = &'a CheckRow>) -> String {
        let intent = keys::json(self);
        let version = if row.role() == RowRole::Serving { self.version() } else { self.version().max(2) };
        format!(r#"{{"version":{version},"digest":"{}","intent":{intent}}}"#, digest(&intent, row, checks))
    }

    pub fn read<'a>(row: &BalancerRow, checks: impl Iterator<Item = &'a CheckRow>) -> MarkerState {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Some(text) = row.external_ids.get(keys::MARKER) else { return MarkerState::Absent };
        let envelope = match serde_json::from_str::<Envelope<'_>>(text) {
            Ok(envelope) if envelope.version <= VERSION => envelope,
            _ => {
                return match serde_json::from_str(text) {
                    Ok(Versioned { version }) if version > VERSION => MarkerState::Newer(version),
                    _ => MarkerState::Malformed,
                };
            }
        };
        match serde_json::from_str(envelope.intent.get()) {
            Ok(marker) if envelope.digest == digest(envelope.intent.get(), row, checks) => MarkerState::Current(marker),
            Ok(marker) => MarkerState::Stale(marker),
            Err(_) => MarkerState::Malformed,
        }
    }
}

/// Covers all that the Python provider edits as intent, and nothing that it derives. It is part of the stored format.
fn digest<'a>(intent: &str, row: &BalancerRow, checks: impl Iterator<Item = &'a CheckRow>) -> String {
    let mut hasher = Xxh3::new();
    let mut add = |parts: &[&str]| {
        for part in parts {
            hasher.update(part.as_bytes());
            hasher.update(&[0]);
        }
    };
    let affinity = row.options.get(keys::AFFINITY).map_or("", Text::as_str);
    add(&[intent, &row.name, &row.protocol, &row.selection_fields.join(","), affinity]);
    for (key, value) in row.external_ids.iter().filter(|(key, _)| keys::role(key) == KeyRole::Intent) {
        match keys::canonical(key, value) {
            value if value.is_empty() => {}
            value => add(&[key, &value]),
        }
    }
    keys::additional_vips(&row.external_ids).into_iter().for_each(|(address, port)| add(&[address, port]));
    add(&[&keys::list(keys::offline_members(&row.external_ids))]);
    let settings = |check: &'a CheckRow| {
        let id = |key| check.external_ids.get(key).map_or("", Text::as_str);
        (id(keys::CHECK_MONITOR), id(keys::CHECK_POOL), keys::parse_timing(&check.options))
    };
    for (monitor, pool, timing) in checks.map(settings).collect::<BTreeSet<_>>() {
        let options = timing.map(|timing| keys::timing_options(timing).into_iter().collect::<BTreeMap<_, _>>());
        add(&[monitor, pool, &keys::json(&options)]);
    }
    format!("{:016x}", hasher.digest())
}
