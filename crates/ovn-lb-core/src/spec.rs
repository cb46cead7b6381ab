//! What a tenant asked for, as typed values.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{AddrParseError, IpAddr, SocketAddr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{
    Check, ListenerId, LoadBalancerId, MemberId, MonitorId, NetworkId, Object, PoolId, PortId, ProjectId, SubnetId,
};

/// A load balancer with everything under it: the spec from which rows and statuses are derived.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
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
        let (additional_vips, listeners, pools) = Default::default();
        Self { id, project: None, enabled: true, vip, additional_vips, listeners, pools }
    }

    /// All VIPs, the primary first.
    pub fn vips(&self) -> impl Iterator<Item = &Vip> {
        std::iter::once(&self.vip).chain(&self.additional_vips)
    }

    /// The members of all pools.
    pub fn members(&self) -> impl Iterator<Item = (MemberId, &Member)> {
        self.pools.values().flat_map(|pool| &pool.members).map(|(id, member)| (*id, member))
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

pub(crate) fn same_family(a: IpAddr, b: IpAddr) -> bool {
    a.is_ipv4() == b.is_ipv4()
}

/// An address that clients connect to. The Python provider's rows do not hold all its Neutron ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// TCP.
    Tcp,
    /// UDP.
    Udp,
    /// SCTP, which OVN balances but does not probe.
    Sctp,
}

impl Protocol {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Sctp => "sctp",
        }
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        [Self::Tcp, Self::Udp, Self::Sctp].into_iter().find(|protocol| protocol.as_str().eq_ignore_ascii_case(text))
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A port on which every VIP accepts connections.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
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
#[non_exhaustive]
pub enum Algorithm {
    /// Addresses and ports.
    #[default]
    SourceIpPort,
    /// Addresses alone.
    SourceIp,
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
#[non_exhaustive]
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
    /// What that monitor asks, if it needs `octavia-ovn-prober`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
}

impl Pool {
    /// An enabled, empty `SOURCE_IP_PORT` pool.
    pub fn new(protocol: Protocol) -> Self {
        let (algorithm, persistence, members, monitor) = Default::default();
        Self { protocol, enabled: true, algorithm, persistence, members, monitor, check: None }
    }

    pub(crate) fn set_monitor(&mut self, monitor: Option<HealthMonitor>) {
        self.check.take_if(|_| self.monitor.map(|it| it.id) != monitor.map(|it| it.id));
        let differs = |protocol: &Protocol| *protocol != self.protocol;
        self.monitor = monitor.map(|it| HealthMonitor { protocol: it.protocol.filter(differs), ..it });
    }

    /// The protocol and port number at which a member is probed. Nothing can probe SCTP.
    pub(crate) fn probe_target(&self, member: &Member) -> (Protocol, u16) {
        match (self.monitor.and_then(|monitor| monitor.protocol), member.monitor_port) {
            (Some(Protocol::Sctp), _) => (Protocol::Sctp, member.port),
            (_, None) => (self.protocol, member.port),
            (protocol, Some(port)) => (protocol.unwrap_or(self.protocol), port),
        }
    }

    /// OVN acts only on probes of a backend's own port, so such a pool's failed members are taken out by the caller.
    pub(crate) fn is_probed_elsewhere(&self) -> bool {
        self.check.is_some()
            || self.members.values().any(|member| self.probe_target(member) != (self.protocol, member.port))
    }

    /// The pool and its children.
    pub(crate) fn objects(&self, id: PoolId) -> impl Iterator<Item = Object> {
        let monitor = self.monitor.map(|monitor| Object::Monitor(monitor.id));
        self.members.keys().copied().map(Object::Member).chain(monitor).chain([Object::Pool(id)])
    }
}

/// A server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Member {
    /// Its address.
    pub address: MemberAddress,
    /// Its port number.
    pub port: u16,
    /// Its subnet; `None` stands for the subnet of a VIP.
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
}

impl Member {
    /// An enabled, ordinary member of weight 1.
    pub fn new(address: impl Into<MemberAddress>, port: u16, subnet: Option<SubnetId>) -> Self {
        Self { address: address.into(), port, subnet, enabled: true, weight: 1, backup: false, monitor_port: None }
    }

    pub(crate) fn socket(&self) -> SocketAddr {
        SocketAddr::new(self.address.ip(), self.port)
    }

    pub(crate) fn could_serve(&self) -> bool {
        self.enabled && self.weight > 0
    }
}

/// An IP address that prints as the tenant spelt it, since the Python provider finds members by that text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct MemberAddress {
    ip: IpAddr,
    spelling: Option<Box<str>>,
}

impl MemberAddress {
    /// The address itself.
    pub fn ip(&self) -> IpAddr {
        self.ip
    }
}

impl From<IpAddr> for MemberAddress {
    fn from(ip: IpAddr) -> Self {
        Self { ip, spelling: None }
    }
}

impl FromStr for MemberAddress {
    type Err = AddrParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let ip: IpAddr = text.parse()?;
        Ok(Self { ip, spelling: (ip.is_ipv6() && ip.to_string() != text).then(|| text.into()) })
    }
}

impl TryFrom<String> for MemberAddress {
    type Error = AddrParseError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<MemberAddress> for String {
    fn from(address: MemberAddress) -> Self {
        address.to_string()
    }
}

impl fmt::Display for MemberAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.spelling {
            Some(text) => f.write_str(text),
            None => self.ip.fmt(f),
        }
    }
}

/// A health monitor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HealthMonitor {
    /// Octavia's id.
    pub id: MonitorId,
    /// The administrative state.
    pub enabled: bool,
    /// How members are probed.
    pub timing: Timing,
    /// The protocol of its type, if that is not the pool's. It applies to a [`Member::monitor_port`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
}

impl HealthMonitor {
    /// An enabled monitor.
    pub fn new(id: MonitorId, timing: Timing) -> Self {
        Self { id, enabled: true, timing, protocol: None }
    }
}

/// The pace and thresholds of probes. The default is OVN's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timing {
    /// Seconds between probes.
    pub interval: u32,
    /// Seconds to wait for an answer.
    pub timeout: u32,
    /// Answers in a row that bring a member back.
    pub success_count: u32,
    /// Failures in a row that take a member out.
    pub failure_count: u32,
}

impl Default for Timing {
    fn default() -> Self {
        Self { interval: 5, timeout: 3, success_count: 1, failure_count: 1 }
    }
}
