//! What OVN and Open vSwitch can take. All projects share them, so nothing else may reach them.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::ops::RangeInclusive;

use crate::render::{Footprint, acl_flows, refused_ranges};
use crate::{ListenerId, LoadBalancer, PoolId, Timing};

/// The seconds of a monitor's `delay` and `timeout`. With 0 a chassis probes without a pause, and so it does with a
/// value whose milliseconds overflow its 32 bits.
pub(crate) const PROBE_SECONDS: RangeInclusive<u32> = 1..=2_000_000;

/// The operator's limits on what one list may cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The entries of one list of backends. Open vSwitch cannot describe more than 681 of IPv6, or 817 of IPv4.
    pub list_entries: usize,
    /// The ranges that one listener's `allowed_cidrs` shut out.
    pub refused_ranges: usize,
    /// The flows of one listener's `allowed_cidrs`, over all switches that get its rules.
    pub acl_flows: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { list_entries: 640, refused_ranges: 5000, acl_flows: 50_000 }
    }
}

/// Whether a server or a VIP can have this address. A backend `0.0.0.0` or `::` makes a chassis reject all its flows.
pub(crate) fn is_unicast(address: IpAddr) -> bool {
    /// `100::/64`, which holds the made-up VIP of helper rows.
    fn is_discarded(address: Ipv6Addr) -> bool {
        address.segments()[..4] == [0x100, 0, 0, 0]
    }
    let is_special = match address {
        IpAddr::V4(address) => address.octets()[0] == 0 || address.is_broadcast(),
        // OVN reads an address that is mapped from IPv4 as one of IPv4.
        IpAddr::V6(address) => address.to_ipv4().is_some() || is_discarded(address),
    };
    !is_special && !address.is_loopback() && !address.is_multicast()
}

impl Timing {
    pub(crate) fn within_limits(self) -> Self {
        let clamp = |seconds: u32| seconds.clamp(*PROBE_SECONDS.start(), *PROBE_SECONDS.end());
        Self { interval: clamp(self.interval), timeout: clamp(self.timeout), ..self }
    }
}

/// Something that has a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Measure {
    /// Each member that could serve takes one entry at least.
    Members {
        pool: PoolId,
        is_ipv4: bool,
    },
    RefusedRanges(ListenerId),
    AclFlows(ListenerId),
}

/// A measure that is past its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Excess {
    pub measure: Measure,
    pub amount: usize,
    pub limit: usize,
}

/// What a load balancer costs.
#[derive(Debug, Default)]
pub(crate) struct Costs(BTreeMap<Measure, usize>);

impl Costs {
    pub fn of(spec: &LoadBalancer, footprint: Footprint) -> Self {
        let mut costs = BTreeMap::new();
        for (id, pool) in &spec.pools {
            for member in pool.members.values().filter(|member| member.could_serve()) {
                *costs.entry(Measure::Members { pool: *id, is_ipv4: member.address.ip().is_ipv4() }).or_default() += 1;
            }
        }
        for (id, listener) in spec.listeners.iter().filter(|(_, listener)| !listener.allowed_cidrs.is_empty()) {
            costs.insert(Measure::RefusedRanges(*id), refused_ranges(&listener.allowed_cidrs));
            costs.insert(Measure::AclFlows(*id), acl_flows(spec, listener, footprint));
        }
        Self(costs)
    }

    pub fn amount(&self, measure: Measure) -> usize {
        self.0.get(&measure).copied().unwrap_or_default()
    }

    pub fn excesses(&self, limits: Limits) -> Vec<Excess> {
        let with_limit = |(&measure, &amount)| {
            let limit = match measure {
                Measure::Members { .. } => limits.list_entries,
                Measure::RefusedRanges(_) => limits.refused_ranges,
                Measure::AclFlows(_) => limits.acl_flows,
            };
            Excess { measure, amount, limit }
        };
        self.0.iter().map(with_limit).filter(|excess| excess.amount > excess.limit).collect()
    }
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { measure, amount, limit } = self;
        match measure {
            Measure::Members { pool, is_ipv4 } => {
                let version = if *is_ipv4 { 4 } else { 6 };
                write!(f, "{amount} IPv{version} members in the pool {pool}, where [ovn] max_list_entries is {limit}")
            }
            Measure::RefusedRanges(listener) => write!(
                f,
                "allowed_cidrs that leave {amount} ranges to shut out on the listener {listener}, \
                 where [ovn] max_refused_ranges is {limit}"
            ),
            Measure::AclFlows(listener) => write!(
                f,
                "allowed_cidrs that cost about {amount} flows over the networks of the listener {listener}, \
                 where [ovn] max_acl_flows is {limit}"
            ),
        }
    }
}
