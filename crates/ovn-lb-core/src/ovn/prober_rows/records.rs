//! The names of the rows, the JSON values in their `external_ids`, and the operations that write them.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use ovsdb_proto::{Condition, Datum, Mutation, Mutator, Operation};
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use super::PROBER_TABLE;
use crate::ovn::format::keys::{OWNER, json};
use crate::spec::{
    Check, HttpCheck, LoadBalancerId, MemberId, NetworkId, PoolId, PortId, Probe, Protocol, SubnetId, Timing,
};

/// The key of a row that holds one record.
pub(crate) const RECORD: &str = "record";
/// In a prober's row, set by the leader while it hears no heartbeat.
pub(crate) const LOST: &str = "lost";
/// In a trunk's row: the chassis whose prober does its work.
pub(crate) const ON_DUTY: &str = "on_duty";
/// In a trunk's row: the prober before this one was at work, so this one is no second opinion.
pub(crate) const ON_TRIAL: &str = "on_trial";
/// In a link's row: the number of its trunk, and the physical network that its subnet is on. A trunk has the
/// second too.
pub(crate) const TRUNK: &str = "trunk";
pub(crate) const PHYSICAL_NETWORK: &str = "physical_network";
/// The prefixes of the keys in a load balancer's row. The prober writes the last, and agents the others.
pub(crate) const SUBNET: &str = "subnet:";
pub(crate) const POOL: &str = "pool:";
pub(crate) const MEMBER: &str = "member:";
pub(crate) const VERDICT: &str = "verdict:";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RowName {
    /// By a hash of the chassis' name, since OVN allows few characters here.
    Prober(u64),
    Trunk(TrunkNumber),
    Link(SubnetId),
    Orders(LoadBalancerId),
    /// What a load balancer has probed on one subnet. It is the one kind that has addresses, which ACLs refer to.
    Addresses(LoadBalancerId, SubnetId),
    /// The meters, and how far each has been counted.
    Meters,
}

/// Each trunk has its own TAP in every prober, so it can move as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TrunkNumber(pub u8);

impl fmt::Display for RowName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Prober(hash) => write!(f, "octavia_prober_chassis_{hash:016x}"),
            Self::Trunk(TrunkNumber(0)) => f.write_str("octavia_prober_trunk"),
            Self::Trunk(TrunkNumber(number)) => write!(f, "octavia_prober_trunk_{number}"),
            Self::Link(subnet) => write!(f, "octavia_prober_link_{}", subnet.0.simple()),
            Self::Orders(id) => write!(f, "octavia_prober_orders_{}", id.0.simple()),
            Self::Addresses(id, subnet) => {
                write!(f, "octavia_prober_addresses_{}_{}", id.0.simple(), subnet.0.simple())
            }
            Self::Meters => f.write_str("octavia_meters"),
        }
    }
}

impl RowName {
    /// A prober's row. The lock of its heartbeat has the same name.
    pub fn of_chassis(chassis: &str) -> Self {
        Self::Prober(xxh3_64(chassis.as_bytes()))
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        if text == "octavia_meters" {
            return Some(Self::Meters);
        }
        let rest = text.strip_prefix("octavia_prober_")?;
        let name = match rest.split_once('_').unwrap_or((rest, "")) {
            ("chassis", hash) => Self::Prober(u64::from_str_radix(hash, 16).ok()?),
            ("trunk", "") => Self::Trunk(TrunkNumber(0)),
            ("trunk", number) => Self::Trunk(TrunkNumber(number.parse().ok()?)),
            ("addresses", ids) => {
                let (id, subnet) = ids.split_once('_')?;
                Self::Addresses(id.parse().ok()?, subnet.parse().ok()?)
            }
            ("link", id) => Self::Link(id.parse().ok()?),
            ("orders", id) => Self::Orders(id.parse().ok()?),
            _ => return None,
        };
        // Operations select rows by the exact text.
        (name.to_string() == text).then_some(name)
    }

    fn selected(self) -> Vec<Condition> {
        vec![Condition::equal("name", self.to_string())]
    }

    /// Meets a conflict if the row exists, since names are unique.
    pub(crate) fn insert(self, entries: Vec<(String, String)>) -> Operation {
        let entries = entries.into_iter().chain([(OWNER.0.into(), OWNER.1.into())]);
        let row = [("name".into(), self.to_string().into()), ("external_ids".into(), Datum::map(entries))].into();
        Operation::Insert { table: PROBER_TABLE.into(), row, uuid_name: None }
    }

    /// Touches no other key, so writers need no guards against each other. Does nothing if the row is gone.
    pub(crate) fn edit(self, set: Vec<(String, String)>, remove: Vec<String>) -> Operation {
        let remove: BTreeSet<_> = remove.into_iter().chain(set.iter().map(|(key, _)| key.clone())).collect();
        let mutation = |mutator, value| Mutation { column: "external_ids".into(), mutator, value };
        let mutations = vec![mutation(Mutator::Delete, Datum::set(remove)), mutation(Mutator::Insert, Datum::map(set))];
        Operation::Mutate { table: PROBER_TABLE.into(), conditions: self.selected(), mutations }
    }

    pub(crate) fn set_addresses(self, addresses: &BTreeSet<String>) -> Operation {
        let row = [("addresses".into(), Datum::set(addresses.iter().cloned()))].into();
        Operation::Update { table: PROBER_TABLE.into(), conditions: self.selected(), row }
    }

    /// Meets a conflict unless the key has this value.
    pub(crate) fn still_has(self, key: &str, value: &impl Serialize) -> Operation {
        let mut conditions = self.selected();
        conditions.push(Condition::includes("external_ids", Datum::map([(key, json(value))])));
        let rows = vec![[("name".into(), self.to_string().into())].into()];
        Operation::Wait { table: PROBER_TABLE.into(), conditions, columns: vec!["name".into()], rows }
    }

    pub fn delete(self) -> Operation {
        Operation::Delete { table: PROBER_TABLE.into(), conditions: self.selected() }
    }
}

/// The port group that lets the prober through to a load balancer's members.
pub(crate) fn probe_group_name(id: LoadBalancerId) -> String {
    format!("octavia_{}_probes", id.0.simple())
}

/// What a prober says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prober {
    pub chassis: String,
    /// Neutron's name for the chassis.
    pub host: String,
    pub version: String,
    /// How many trunks it can serve. A release that does not say serves the first alone, and takes it for the only one.
    #[serde(default)]
    pub taps: u8,
    /// Those that its chassis has a bridge for. A release that does not say is taken to have all.
    #[serde(default)]
    pub physical_networks: Option<BTreeSet<String>>,
    #[serde(default)]
    pub readiness: Readiness,
}

/// How glad a prober is of work. The gladdest comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Readiness {
    #[default]
    Ready,
    /// It has lately made way because it heard nobody, so it takes only work that no other can.
    Resting,
    /// It was told to stop, and waits for others to take its work.
    Leaving,
}

impl Prober {
    /// A prober whose chassis has no physical network.
    pub fn new(chassis: &str, host: &str, version: &str, taps: u8) -> Self {
        let (chassis, host, version) = (chassis.into(), host.into(), version.into());
        Self { chassis, host, version, taps, physical_networks: Some(BTreeSet::new()), readiness: Readiness::Ready }
    }

    /// The releases that do not tell their TAPs skip such orders.
    pub(crate) fn knows_tcp_and_udp(&self) -> bool {
        self.taps > 0
    }

    /// `None` stands for the tunnels, which every chassis has.
    pub fn reaches(&self, physical_network: Option<&str>) -> bool {
        physical_network.zip(self.physical_networks.as_ref()).is_none_or(|(wanted, own)| own.contains(wanted))
    }
}

/// A Neutron trunk, whose parent port is a TAP of the prober on duty.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trunk {
    pub id: Uuid,
    pub parent: PortId,
    /// Where Neutron has bound the parent.
    pub host: String,
}

/// The way into one subnet. It is recorded before Neutron is asked, so that no port is ever made unrecorded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    Begun,
    /// With Neutron's reason.
    Refused(String),
    Ready(LinkPort),
}

/// A subport of the trunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkPort {
    pub id: PortId,
    pub network: NetworkId,
    pub vlan: u16,
    pub mac: Mac,
    /// With the subnet's prefix length.
    pub address: IpNet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Mac(pub [u8; 6]);

impl TryFrom<String> for Mac {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes: Option<Vec<_>> = text.split(':').map(|byte| u8::from_str_radix(byte, 16).ok()).collect();
        bytes.and_then(|bytes| bytes.try_into().ok()).map(Self).ok_or("not a MAC address")
    }
}

impl From<Mac> for String {
    fn from(mac: Mac) -> Self {
        mac.0.map(|byte| format!("{byte:02x}")).join(":")
    }
}

/// How a pool's members are probed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probing {
    #[serde(rename = "check")]
    pub method: Method,
    pub timing: Timing,
}

/// What the prober asks of a member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "SCREAMING-KEBAB-CASE")]
pub enum Method {
    Http(HttpCheck),
    Https(HttpCheck),
    TlsHello,
    Ping,
    Tcp,
    UdpConnect,
}

impl Method {
    /// `None` for SCTP.
    pub(crate) fn of(probe: &Probe) -> Option<Self> {
        Some(match probe {
            Probe::Check(Check::Http(http)) => Self::Http(http.clone()),
            Probe::Check(Check::Https(http)) => Self::Https(http.clone()),
            Probe::Check(Check::TlsHello) => Self::TlsHello,
            Probe::Check(Check::Ping) => Self::Ping,
            Probe::Connect(Protocol::Tcp) => Self::Tcp,
            Probe::Connect(Protocol::Udp) => Self::UdpConnect,
            Probe::Connect(Protocol::Sctp) => return None,
        })
    }

    pub fn http(&self) -> Option<&HttpCheck> {
        if let Self::Http(http) | Self::Https(http) = self { Some(http) } else { None }
    }

    pub fn uses_tls(&self) -> bool {
        matches!(self, Self::Https(_) | Self::TlsHello)
    }
}

/// One member to probe. It is written together with the ACLs that let its probes through.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub pool: PoolId,
    pub subnet: SubnetId,
    pub address: IpAddr,
    pub port: u16,
    /// Where Neutron has bound its port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
}

/// What the prober makes of a member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Passing,
    /// With the reason, which never holds a member's own words.
    Failing(String),
    /// It is silent, and there is no other host by which the prober could test its own network.
    Unheard,
    /// The fault may be the prober's own.
    Unreachable,
}

impl Verdict {
    /// The operation that records verdicts on a load balancer's members.
    pub fn write<'a>(id: LoadBalancerId, verdicts: impl IntoIterator<Item = (MemberId, &'a Self)>) -> Operation {
        let entries = verdicts.into_iter().map(|(member, outcome)| (format!("{VERDICT}{member}"), json(outcome)));
        RowName::Orders(id).edit(entries.collect(), Vec::new())
    }
}
