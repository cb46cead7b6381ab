//! Which rows a load balancer has, and which of its listeners and pools each one holds.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::slots;
use crate::spec::{Algorithm, ListenerId, LoadBalancer, Pool, PoolId, Protocol};

/// The longest `affinity_timeout` that OVN takes.
const MAX_AFFINITY: u32 = 65_535;

/// What a row is for. All but the first are helpers, which hold no intent and are derived afresh each time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum RowRole {
    /// It leads clients to members.
    #[default]
    Serving,
    /// It is attached to nothing, and makes OVN probe what no serving row has it probe.
    Probes,
    /// It keeps members known to the routers, which translate only the replies of backends that they know.
    Draining,
    /// It has the IPv6 addresses of a sticky serving row, where OVN cannot hash those.
    Ipv6,
}

impl RowRole {
    pub fn text(self) -> Option<&'static str> {
        match self {
            Self::Serving => None,
            Self::Probes => Some("probes"),
            Self::Draining => Some("draining"),
            Self::Ipv6 => Some("ipv6"),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        [Self::Probes, Self::Draining, Self::Ipv6].into_iter().find(|role| role.text() == Some(text))
    }

    pub fn leads_clients(self) -> bool {
        matches!(self, Self::Serving | Self::Ipv6)
    }
}

/// An address of the same family that no router forwards, for where OVN demands one and none is meant.
pub fn made_up(like: IpAddr) -> IpAddr {
    match like {
        IpAddr::V4(_) => Ipv4Addr::new(0, 0, 0, 1).into(),
        IpAddr::V6(_) => Ipv6Addr::new(0x100, 0, 0, 0, 0, 0, 0, 1).into(),
    }
}

/// How connections are spread. OVN has one way for each row. The stickiest is the greatest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hashing {
    pub by: HashedBy,
    pub affinity: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum HashedBy {
    /// See `slots.rs`.
    Datapath,
    #[default]
    AddressesAndPorts,
    Addresses,
}

impl Hashing {
    pub fn of(pool: &Pool) -> Self {
        let timeout = pool.persistence.and_then(|persistence| persistence.timeout).filter(|seconds| *seconds > 0);
        let by = if pool.is_sticky() {
            HashedBy::Addresses
        } else if pool.algorithm == Algorithm::RoundRobin && fits_slots(pool) {
            HashedBy::Datapath
        } else {
            HashedBy::AddressesAndPorts
        };
        Self { by, affinity: timeout.map(|seconds| seconds.min(MAX_AFFINITY)) }
    }
}

/// Whether each list that the pool has while all is well can be fair. Health must not move a listener between rows.
fn fits_slots(pool: &Pool) -> bool {
    let mut lists = BTreeMap::<_, Vec<u16>>::new();
    for member in pool.members.values().filter(|member| member.could_serve()) {
        lists.entry((member.address.ip().is_ipv4(), member.backup)).or_default().push(member.weight);
    }
    lists.values().all(|weights| slots::fair(weights, slots::MOST_SLOTS).is_some())
}

/// One serving row's share of a load balancer.
#[derive(Clone, Debug, Default)]
pub struct Share {
    /// `None` for the one row of a load balancer without listeners and pools.
    pub protocol: Option<Protocol>,
    pub hashing: Hashing,
    pub listeners: BTreeSet<ListenerId>,
    pub pools: BTreeSet<PoolId>,
    /// How many serving rows its protocol has.
    pub siblings: usize,
}

/// The ways in which a protocol's pools hash. A pool without a listener has no connections to spread.
pub fn hashings(spec: &LoadBalancer, protocol: Protocol) -> BTreeSet<Hashing> {
    let listeners = spec.listeners.values().filter(|listener| listener.protocol == protocol);
    listeners.filter_map(|listener| spec.pools.get(&listener.default_pool?)).map(Hashing::of).collect()
}

/// One share for each protocol and way of hashing. In the plain form, a protocol's stickiest pool decides for all.
pub fn shares(spec: &LoadBalancer, plain_form: bool) -> Vec<Share> {
    let mut all = Vec::new();
    for protocol in spec.protocols() {
        let pools = || spec.pools.iter().filter(|(_, pool)| pool.protocol == protocol);
        let mut ways = hashings(spec, protocol);
        if plain_form || ways.is_empty() {
            let stickiest = ways.last().copied().or_else(|| pools().map(|(_, pool)| Hashing::of(pool)).max());
            ways = [stickiest.unwrap_or_default()].into();
        }
        let share = |hashing| Share { protocol: Some(protocol), hashing, siblings: ways.len(), ..Share::default() };
        let mut shares: BTreeMap<_, _> = ways.iter().map(|hashing| (*hashing, share(*hashing))).collect();
        let home = |pool: Option<&Pool>| {
            let own = pool.map(Hashing::of).filter(|hashing| ways.contains(hashing));
            own.or(ways.first().copied()).unwrap_or_default()
        };
        for (id, pool) in pools() {
            shares.entry(home(Some(pool))).or_default().pools.insert(*id);
        }
        for (id, listener) in spec.listeners.iter().filter(|(_, listener)| listener.protocol == protocol) {
            let pool = listener.default_pool.and_then(|pool| spec.pools.get(&pool));
            shares.entry(home(pool)).or_default().listeners.insert(*id);
        }
        all.extend(shares.into_values());
    }
    if all.is_empty() { vec![Share::default()] } else { all }
}
