//! Typed ids of Octavia's and Neutron's objects.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub Uuid);

        // The same order as that of the bytes, without a call to `memcmp` at each step through an index.
        impl Ord for $name {
            #[inline]
            fn cmp(&self, other: &Self) -> Ordering {
                self.0.as_u128().cmp(&other.0.as_u128())
            }
        }

        impl PartialOrd for $name {
            #[inline]
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = uuid::Error;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }
    )*};
}

ids! {
    /// The id of an Octavia load balancer, which is also the name of its rows.
    LoadBalancerId;
    /// The id of an Octavia listener.
    ListenerId;
    /// The id of an Octavia pool.
    PoolId;
    /// The id of an Octavia member.
    MemberId;
    /// The id of an Octavia health monitor.
    MonitorId;
    /// The id of a Neutron network.
    NetworkId;
    /// The id of a Neutron subnet.
    SubnetId;
    /// The id of a Neutron port.
    PortId;
    /// The id of a Neutron floating IP.
    FloatingIpId;
    /// The id of a Neutron router.
    RouterId;
    /// The id of a Neutron security group.
    SecurityGroupId;
}

/// The id of a Keystone project, which need not be a UUID.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ProjectId(Box<str>);

impl ProjectId {
    /// The id as Keystone spells it.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for ProjectId {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

/// Any object that has a status in Octavia. Children sort before their parents, as reports need them.
///
/// Octavia's L7 objects mean nothing to OVN, so the list is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Object {
    /// A member.
    Member(MemberId),
    /// A health monitor.
    Monitor(MonitorId),
    /// A pool.
    Pool(PoolId),
    /// A listener.
    Listener(ListenerId),
    /// A load balancer.
    LoadBalancer(LoadBalancerId),
}

impl Object {
    /// Octavia's name for the kind of object.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Member(_) => "member",
            Self::Monitor(_) => "healthmonitor",
            Self::Pool(_) => "pool",
            Self::Listener(_) => "listener",
            Self::LoadBalancer(_) => "loadbalancer",
        }
    }

    /// The id, whatever the kind.
    pub fn uuid(self) -> Uuid {
        match self {
            Self::Member(id) => id.0,
            Self::Monitor(id) => id.0,
            Self::Pool(id) => id.0,
            Self::Listener(id) => id.0,
            Self::LoadBalancer(id) => id.0,
        }
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Self::Member(_) => "member",
            Self::Monitor(_) => "health monitor",
            Self::Pool(_) => "pool",
            Self::Listener(_) => "listener",
            Self::LoadBalancer(_) => "load balancer",
        };
        write!(f, "{kind} {}", self.uuid())
    }
}
