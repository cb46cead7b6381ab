//! What a tenant asked for, as typed values.

pub(crate) mod address;
mod ids;
pub(crate) mod monitor;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub use self::address::MemberAddress;
use self::address::same_family;
pub use self::ids::{
    FloatingIpId, ListenerId, LoadBalancerId, MemberId, MonitorId, NetworkId, Object, PoolId, PortId, ProjectId,
    RouterId, SecurityGroupId, SubnetId,
};
pub use self::monitor::{Check, HealthMonitor, HttpCheck, Probe, Timing};

/// A load balancer with everything under it: the spec from which rows and statuses are derived.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadBalancer {
    /// Octavia's id.
    pub id: LoadBalancerId,
    /// Its project, by Octavia's word. Where rows do not hold it, it is asked for when something depends on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<ProjectId>,
    /// The administrative state.
    pub enabled: bool,
    /// The primary VIP.
    pub vip: Vip,
    /// Further VIPs, on other subnets of the same network.
    pub additional_vips: BTreeSet<Vip>,
    /// The listeners.
    pub listeners: BTreeMap<ListenerId, Listener>,
    /// The pools, with or without a listener.
    pub pools: BTreeMap<PoolId, Pool>,
}

impl LoadBalancer {
    /// An enabled load balancer without children.
    pub fn new(id: LoadBalancerId, vip: Vip) -> Self {
        Self {
            id,
            project: None,
            enabled: true,
            vip,
            additional_vips: BTreeSet::new(),
            listeners: BTreeMap::new(),
            pools: BTreeMap::new(),
        }
    }

    /// All VIPs, the primary first.
    pub fn vips(&self) -> impl Iterator<Item = &Vip> {
        std::iter::once(&self.vip).chain(&self.additional_vips)
    }

    /// The members of all pools.
    pub fn members(&self) -> impl Iterator<Item = (MemberId, &Member)> {
        self.pools.values().flat_map(|pool| &pool.members).map(|(id, member)| (*id, member))
    }

    /// The same with no health monitors, so that every member counts as one that serves.
    #[must_use]
    pub fn unmonitored(mut self) -> Self {
        for pool in self.pools.values_mut() {
            pool.monitor = None;
        }
        self
    }

    /// Whether any listener has `allowed_cidrs`.
    pub fn limits_clients(&self) -> bool {
        self.listeners.values().any(|listener| !listener.allowed_cidrs.is_empty())
    }

    pub(crate) fn listeners_of(&self, pool: PoolId) -> impl Iterator<Item = (ListenerId, &Listener)> {
        let listeners = self.listeners.iter().map(|(id, listener)| (*id, listener));
        listeners.filter(move |(_, listener)| listener.default_pool == Some(pool))
    }

    pub(crate) fn has_family_of(&self, address: IpAddr) -> bool {
        self.vips().any(|vip| same_family(vip.address, address))
    }

    pub(crate) fn protocols(&self) -> BTreeSet<Protocol> {
        let of_listeners = self.listeners.values().map(|listener| listener.protocol);
        of_listeners.chain(self.pools.values().map(|pool| pool.protocol)).collect()
    }

    /// The load balancer and all its descendants.
    pub(crate) fn objects(&self) -> impl Iterator<Item = Object> {
        let pools = self.pools.iter().flat_map(|(id, pool)| pool.objects(*id));
        pools.chain(self.listeners.keys().copied().map(Object::Listener)).chain([Object::LoadBalancer(self.id)])
    }
}

/// An address that clients connect to. The Python provider's rows do not hold all its Neutron ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Vip {
    /// The address.
    pub address: IpAddr,
    /// The port that reserves it.
    pub port: Option<PortId>,
    /// Its subnet.
    pub subnet: Option<SubnetId>,
    /// Its network.
    pub network: Option<NetworkId>,
}

impl Vip {
    /// A VIP whose Neutron ids are all known.
    pub fn new(address: IpAddr, port: PortId, subnet: SubnetId, network: NetworkId) -> Self {
        Self { address, port: Some(port), subnet: Some(subnet), network: Some(network) }
    }
}

/// A transport protocol.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Protocol {
    /// TCP.
    Tcp,
    /// UDP.
    Udp,
    /// SCTP, which OVN balances but does not probe.
    Sctp,
}

/// A port on which every VIP accepts connections.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listener {
    /// The protocol.
    pub protocol: Protocol,
    /// The port number.
    pub port: u16,
    /// The administrative state.
    pub enabled: bool,
    /// The pool that gets the connections.
    pub default_pool: Option<PoolId>,
    /// The clients that may connect. Empty admits everyone.
    pub allowed_cidrs: BTreeSet<IpNet>,
}

impl Listener {
    /// An enabled listener that admits everyone.
    pub fn new(protocol: Protocol, port: u16, default_pool: Option<PoolId>) -> Self {
        Self { protocol, port, enabled: true, default_pool, allowed_cidrs: BTreeSet::new() }
    }
}

/// What a connection is hashed by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Algorithm {
    /// Addresses and ports.
    #[default]
    SourceIpPort,
    /// Addresses alone.
    SourceIp,
    /// Whatever costs the datapath least. No client is promised a member.
    RoundRobin,
}

/// `SOURCE_IP` session persistence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Persistence {
    /// Seconds for which OVN remembers a client's member, even if the members change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<u32>,
}

/// A group of members.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    /// The protocol.
    pub protocol: Protocol,
    /// The administrative state.
    pub enabled: bool,
    /// How connections are spread.
    pub algorithm: Algorithm,
    /// Whether a client stays with its member.
    pub persistence: Option<Persistence>,
    /// The members.
    pub members: BTreeMap<MemberId, Member>,
    /// The health monitor.
    pub monitor: Option<HealthMonitor>,
}

impl Pool {
    /// An enabled, empty `SOURCE_IP_PORT` pool.
    pub fn new(protocol: Protocol) -> Self {
        Self {
            protocol,
            enabled: true,
            algorithm: Algorithm::default(),
            persistence: None,
            members: BTreeMap::new(),
            monitor: None,
        }
    }

    /// What its monitor asks, if that needs `octavia-ovn-prober`.
    pub fn check(&self) -> Option<&Check> {
        match &self.monitor.as_ref()?.probe {
            Probe::Check(check) => Some(check),
            Probe::Connect(_) => None,
        }
    }

    /// The protocol and port number at which a member is probed. Nothing can probe SCTP.
    pub(crate) fn probe_target(&self, member: &Member) -> (Protocol, u16) {
        let of_monitor = match self.monitor.as_ref().map(|monitor| &monitor.probe) {
            Some(Probe::Connect(protocol)) => *protocol,
            Some(Probe::Check(_)) | None => self.protocol,
        };
        match (of_monitor, member.monitor_port) {
            (Protocol::Sctp, _) => (Protocol::Sctp, member.port),
            (_, Some(port)) => (of_monitor, port),
            (Protocol::Tcp, None) => (Protocol::Tcp, member.port),
            (Protocol::Udp, None) => (self.protocol, member.port),
        }
    }

    /// Whether a TCP monitor asks UDP or SCTP members at their own port numbers, where they may never have listened.
    pub(crate) fn only_borrows_tcp(&self) -> bool {
        self.protocol != Protocol::Tcp
            && self.monitor.as_ref().is_some_and(|monitor| monitor.probe == Probe::Connect(Protocol::Tcp))
            && self.members.values().all(|member| member.monitor_port.is_none() && member.monitor_address.is_none())
    }

    /// Whether a client is meant to meet the same member with each connection.
    pub(crate) fn is_sticky(&self) -> bool {
        self.algorithm == Algorithm::SourceIp || self.persistence.is_some()
    }

    /// OVN acts only on probes of a backend's own port, so such a pool's failed members are taken out by the caller.
    pub(crate) fn is_probed_elsewhere(&self) -> bool {
        let is_elsewhere = |member: &Member| {
            self.probe_target(member) != (self.protocol, member.port) || self.other_probed_address(member).is_some()
        };
        self.check().is_some() || self.members.values().any(is_elsewhere)
    }

    /// The member's `monitor_address`, if anything can be sent there.
    pub(crate) fn other_probed_address(&self, member: &Member) -> Option<IpAddr> {
        let can_probe = self.check().is_some() || self.probe_target(member).0 != Protocol::Sctp;
        member.monitor_address.filter(|_| self.monitor.is_some() && can_probe)
    }

    /// The pool and its children.
    pub(crate) fn objects(&self, id: PoolId) -> impl Iterator<Item = Object> {
        let monitor = self.monitor.as_ref().map(|monitor| Object::Monitor(monitor.id));
        self.members.keys().copied().map(Object::Member).chain(monitor).chain([Object::Pool(id)])
    }
}

/// A server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Its address.
    pub address: MemberAddress,
    /// Its port number.
    pub port: u16,
    /// Its subnet. Without one it is looked for on those of the VIPs, and then behind the VIP's routers.
    pub subnet: Option<SubnetId>,
    /// The administrative state.
    pub enabled: bool,
    /// Its relative share of new connections. Zero drains it.
    pub weight: u16,
    /// Whether it serves only while no ordinary member can.
    pub backup: bool,
    /// The port number that its pool's monitor probes instead of `port`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub monitor_port: Option<u16>,
    /// The address that its pool's monitor probes instead of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub monitor_address: Option<IpAddr>,
}

impl Member {
    /// An enabled, ordinary member of weight 1.
    pub fn new(address: impl Into<MemberAddress>, port: u16, subnet: Option<SubnetId>) -> Self {
        Self {
            address: address.into(),
            port,
            subnet,
            enabled: true,
            weight: 1,
            backup: false,
            monitor_port: None,
            monitor_address: None,
        }
    }

    /// Its own address needs no mention.
    pub(crate) fn set_monitor_address(&mut self, address: Option<IpAddr>) {
        self.monitor_address = address.filter(|address| *address != self.address.ip());
    }

    pub(crate) fn socket(&self) -> SocketAddr {
        SocketAddr::new(self.address.ip(), self.port)
    }

    pub(crate) fn could_serve(&self) -> bool {
        self.enabled && self.weight > 0
    }
}
