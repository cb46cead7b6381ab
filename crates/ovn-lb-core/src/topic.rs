//! Names for the things that a load balancer depends on, so that a change wakes only those whom it concerns.

use std::collections::BTreeSet;
use std::net::IpAddr;

use uuid::Uuid;

use crate::spec::{LoadBalancerId, NetworkId, PortId, RouterId, SecurityGroupId, SubnetId};

/// Something that a load balancer's rows or statuses can depend on.
///
/// [`Wanted::topics`](crate::Wanted::topics) lists what one rendering read, and [`Affected::topics`] what one update
/// touched. A load balancer needs another look when the two meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Topic(pub(crate) About);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum About {
    /// The network's switch and its router interfaces.
    Network(NetworkId),
    /// A router's ports, and the switches behind them.
    Router(Uuid),
    /// Whichever port has this address.
    Address(NetworkId, IpAddr),
    /// A port and its floating IPs.
    Port(PortId),
    AnyPortOn(NetworkId),
    FloatingIp(IpAddr),
    /// Whether any prober runs.
    Probers,
    /// The prober's port on a subnet.
    Link(SubnetId),
    /// The subnet's network and its probe port.
    Subnet(SubnetId),
    /// The probe results of a port, by port number.
    Probes(PortId, u16),
    /// The allowed address pairs of a network's ports.
    AddressPairs(NetworkId),
    /// The chassis on the host whose name has this hash.
    Host(u64),
    /// An answer of Neutron's or Octavia's.
    Fact(Query),
    /// Another load balancer's ACLs and policies.
    Access(LoadBalancerId),
    /// The rows that have a port probed.
    MonitorsOf(PortId),
}

/// What an update touched.
#[derive(Clone, Debug, Default)]
pub struct Affected {
    /// Things that load balancers may depend on.
    pub topics: BTreeSet<Topic>,
    /// Load balancers whose rows, checks, attachments or ACLs changed.
    pub touched: BTreeSet<LoadBalancerId>,
    /// Those whose rows or checks changed without a new marker, as they do when another program writes them.
    pub edited: BTreeSet<LoadBalancerId>,
    /// Those that a restore of the database has changed. Their rows are doubted.
    pub restored: BTreeSet<LoadBalancerId>,
}

/// A question about owners, for Octavia or Neutron. The [`Fact`](crate::Fact) of the same name answers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Query {
    /// For Octavia: whose load balancer it is.
    LoadBalancer(LoadBalancerId),
    /// Whose router it is.
    Router(RouterId),
    /// Whose network it is.
    Network(NetworkId),
    /// Whether the network is external for all projects.
    Public(NetworkId),
    /// A subnet's owner, gateway and allocation pools.
    Subnet(SubnetId),
    /// A security group's ingress rules.
    SecurityGroup(SecurityGroupId),
}
