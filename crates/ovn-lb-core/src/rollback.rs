//! What a tenant loses when the Python provider takes over the rows.

use std::fmt;

use crate::format::layout;
use crate::{ListenerId, LoadBalancer, MemberId, MonitorId, Protocol};

/// One feature that stops working.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// The pools of this protocol hash differently.
    Hashing(Protocol),
    /// This member has a `monitor_port`.
    MonitorPort(MemberId),
    /// This member has the weight 0.
    Draining(MemberId),
    /// This member is a backup.
    Backup(MemberId),
    /// Members of one pool have different weights.
    Weights,
    /// This listener has `allowed_cidrs`.
    AllowedCidrs(ListenerId),
    /// This monitor has a type that the Python provider refuses.
    MonitorType(MonitorId),
    /// Listeners or pools have the protocol `HTTPS`.
    Https,
}

/// All that the load balancer would lose. A spec shows `HTTPS` as TCP, so the caller says whether there is any.
pub fn losses_in_rollback(spec: &LoadBalancer, has_https: bool) -> Vec<Loss> {
    let split = spec.protocols().into_iter().filter(|protocol| layout::hashings(spec, *protocol).len() > 1);
    let mut losses: Vec<_> = split.map(Loss::Hashing).collect();
    for (id, member) in spec.members() {
        losses.extend(member.monitor_port.map(|_| Loss::MonitorPort(id)));
        losses.extend((member.weight == 0).then_some(Loss::Draining(id)));
        losses.extend(member.backup.then_some(Loss::Backup(id)));
    }
    let is_weighted = spec.pools.values().any(|pool| {
        let weights = pool.members.values().map(|member| member.weight).filter(|weight| *weight > 0);
        weights.clone().min() != weights.max()
    });
    losses.extend(is_weighted.then_some(Loss::Weights));
    let limited = spec.listeners.iter().filter(|(_, listener)| !listener.allowed_cidrs.is_empty());
    losses.extend(limited.map(|(id, _)| Loss::AllowedCidrs(*id)));
    for (pool, monitor) in spec.pools.values().filter_map(|pool| Some((pool, pool.monitor?))) {
        losses.extend(
            (pool.check.is_some() || monitor.protocol.unwrap_or(pool.protocol) == Protocol::Sctp)
                .then_some(Loss::MonitorType(monitor.id)),
        );
    }
    losses.extend(has_https.then_some(Loss::Https));
    losses
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hashing(protocol) => {
                write!(f, "all its {protocol} pools get the algorithm and persistence of the stickiest")
            }
            Self::MonitorPort(id) => {
                write!(f, "the member {id} is probed on its traffic port, and not on its monitor_port")
            }
            Self::Draining(id) => {
                write!(f, "the member {id} with weight 0 loses its connections from outside, and may serve again")
            }
            Self::Backup(id) => write!(f, "the backup member {id} neither takes over nor steps back"),
            Self::Weights => f.write_str("its members count alike from the next change on, whatever their weights"),
            Self::AllowedCidrs(id) => {
                write!(f, "the allowed_cidrs of the listener {id} do not cover new floating IPs and networks")
            }
            Self::MonitorType(id) => write!(f, "the health monitor {id} takes no member out"),
            Self::Https => f.write_str("its HTTPS listeners and pools go on serving, but cannot be changed"),
        }
    }
}
