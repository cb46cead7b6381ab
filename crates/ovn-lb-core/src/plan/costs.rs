//! What a load balancer costs OVN and Open vSwitch, held against the operator's limits.

use std::collections::BTreeMap;
use std::fmt;

use super::render::access::{Footprint, acl_flows};
use super::render::clients::refused_ranges;
use crate::settings::Limits;
use crate::spec::{ListenerId, LoadBalancer, PoolId};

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
