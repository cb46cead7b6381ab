//! What a tenant loses when the Python provider takes over the rows.

use std::fmt;

use crate::member::Duty;
use crate::octavia::{Graph, Provider};
use crate::ovn::format::layout;
use crate::plan::Wanted;
use crate::spec::{ListenerId, MemberId, MonitorId, Pool, Probe, Protocol};

/// One feature that stops working.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Loss {
    /// It has a provider name that the Python provider lacks.
    ProviderName,
    /// The pools of this protocol hash differently.
    Hashing(Protocol),
    /// This member has a `monitor_port`.
    MonitorPort(MemberId),
    /// This member has a `monitor_address`.
    MonitorAddress(MemberId),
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
    /// This TCP monitor watches a pool of another protocol.
    MonitorProtocol(MonitorId),
    /// Listeners or pools have the protocol `HTTPS`.
    Https,
    /// This member's server or chassis is down.
    MemberDown(MemberId),
    /// It is kept off another project's switch or router of this name.
    Separation(String),
}

/// All that the load balancer would lose. `wanted` is the rendering of the graph's spec.
pub fn losses_in_rollback(graph: &Graph, wanted: &Wanted) -> Vec<Loss> {
    let Ok(Some(spec)) = &graph.spec else { return Vec::new() };
    let split = spec.protocols().into_iter().filter(|protocol| layout::hashings(spec, *protocol).len() > 1);
    let mut losses: Vec<_> = split.map(Loss::Hashing).collect();
    if graph.provider == Some(Provider::OvnL4) {
        losses.push(Loss::ProviderName);
    }
    for (id, member) in spec.members() {
        if member.monitor_port.is_some() {
            losses.push(Loss::MonitorPort(id));
        }
        if member.monitor_address.is_some() {
            losses.push(Loss::MonitorAddress(id));
        }
        if member.weight == 0 {
            losses.push(Loss::Draining(id));
        }
        if member.backup {
            losses.push(Loss::Backup(id));
        }
    }
    if spec.pools.values().any(is_weighted) {
        losses.push(Loss::Weights);
    }
    let limited = spec.listeners.iter().filter(|(_, listener)| !listener.allowed_cidrs.is_empty());
    losses.extend(limited.map(|(id, _)| Loss::AllowedCidrs(*id)));
    for monitor in spec.pools.values().filter_map(|pool| pool.monitor.as_ref()) {
        if matches!(monitor.probe, Probe::Check(_) | Probe::Connect(Protocol::Sctp)) {
            losses.push(Loss::MonitorType(monitor.id));
        }
    }
    let borrowing = spec.pools.values().filter(|pool| pool.only_borrows_tcp());
    losses.extend(borrowing.filter_map(|pool| Some(Loss::MonitorProtocol(pool.monitor.as_ref()?.id))));
    if graph.has_https {
        losses.push(Loss::Https);
    }
    let down = wanted.duties.iter().filter(|(_, duty)| matches!(duty, Duty::ServerOff | Duty::ChassisDead));
    losses.extend(down.map(|(id, _)| Loss::MemberDown(*id)));
    losses.extend(wanted.kept_off.iter().map(|carrier| Loss::Separation(carrier.name.clone())));
    losses
}

fn is_weighted(pool: &Pool) -> bool {
    let weights = pool.members.values().map(|member| member.weight).filter(|weight| *weight > 0);
    weights.clone().min() != weights.max()
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ProviderName => write!(f, "nothing answers for its provider {}; rename it first", Provider::OvnL4),
            Self::Hashing(protocol) => {
                write!(f, "all its {protocol} pools get the algorithm and persistence of the stickiest")
            }
            Self::MonitorPort(id) => {
                write!(f, "the member {id} is probed on its traffic port, and not on its monitor_port")
            }
            Self::MonitorAddress(id) => {
                write!(f, "the member {id} is probed at its own address, and not at its monitor_address")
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
            Self::MonitorProtocol(id) => write!(f, "the health monitor {id} probes with its pool's protocol, not TCP"),
            Self::Https => f.write_str("its HTTPS listeners and pools go on serving, but cannot be changed"),
            Self::MemberDown(id) => {
                write!(f, "the member {id} is down now, and may stay out until its pool is next changed")
            }
            Self::Separation(name) => {
                write!(f, "it is kept off another project's {name:?} only until the Python provider attaches it")
            }
        }
    }
}
