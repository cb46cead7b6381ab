//! From an intent and its surroundings to operations and statuses.

use std::collections::BTreeSet;

use ovsdb_proto::Operation;

use crate::{
    Context, Intent, LoadBalancer, Need, NetworkId, Object, OperatingStatus, Plan, PortId, Statuses, Stored, Wanted,
    decode, diff, diff_attachments, diff_deletion, render, transaction,
};

/// The result of [`plan`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Planned {
    /// What must be written, and what is wrong now. Several load balancers' plans can share one [`transaction`].
    pub plan: Plan,
    /// The state that the load balancer will be in; `None` if its rows go.
    pub wanted: Option<Wanted>,
    /// Whether the plan must be sent. That of a request must be even if it is empty, for its guards.
    pub must_be_sent: bool,
    /// No guard looks for a row that the Python provider has added unseen. Once the replica has seen the commit, the
    /// rows must still be [`Stored::Marked`]; otherwise decide again. Only with [`Context::takes_second_look`].
    pub needs_second_look: bool,
}

impl Planned {
    /// The transaction for this load balancer alone. If one of its guards fails, decide again.
    pub fn operations(&self) -> Vec<Operation> {
        transaction(self.must_be_sent.then_some(&self.plan))
    }

    /// The operating statuses that Octavia should show afterwards.
    pub fn statuses(&self) -> Statuses {
        self.wanted.as_ref().map(|wanted| wanted.statuses.clone()).unwrap_or_default()
    }
}

/// Why there is no plan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Obstacle {
    /// Decide again.
    #[error("its rows have changed meanwhile")]
    RowsChanged,
    /// Add the answers to the [`Context`], and plan again.
    #[error("Neutron must first be asked {0:?}")]
    NeedsNeutron(BTreeSet<Question>),
    /// The load balancer has neither rows nor its VIP port.
    #[error("its VIP port is gone, so the address may be another's; it can only be deleted")]
    VipPortGone,
    /// Octavia does not have the load balancer, but it was never deleted properly, so its rows stay.
    #[error("Octavia does not have it, but its VIP port exists; the sync utility's --prune removes its rows")]
    VipPortRemains,
}

/// Something that only Neutron knows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Question {
    /// A subnet, or its probe port.
    Need(Need),
    /// Whether this port exists, for [`Context::ports`].
    Port(PortId),
    /// Whether this network is external, for [`Context::external_networks`].
    Network(NetworkId),
}

/// Works out what to write and to report. The intent sets the context's `authority` and `prune`.
pub fn plan(intent: &Intent, context: &Context<'_>) -> Result<Planned, Obstacle> {
    let northbound = context.northbound;
    if northbound.fingerprint(intent.id) != intent.basis {
        return Err(Obstacle::RowsChanged);
    }
    let exists = |port| {
        let answer = context.ports.and_then(|ports| ports.get(&port)).copied();
        answer.ok_or_else(|| Obstacle::NeedsNeutron([Question::Port(port)].into()))
    };
    if intent.unless_port_exists.map_or(Ok(false), exists)? {
        return Err(Obstacle::VipPortRemains);
    }
    let (plan, wanted) = match &intent.spec {
        None => (diff_deletion(northbound, intent.id), None),
        Some(spec) => {
            let rival = context.rival_of(spec, &spec.vip).filter(|_| !intent.is_provisional);
            let unseen = spec.vip.port.filter(|port| northbound.port(*port).is_none());
            // The replica may lag, so only Neutron can say that a port is gone.
            let is_gone = !unseen.filter(|_| intent.needs_vip_port || rival.is_some()).map_or(Ok(true), exists)?;
            if is_gone && intent.needs_vip_port {
                return Err(Obstacle::VipPortGone);
            }
            let shown = context.shown.or(intent.shown.as_ref().filter(|_| !intent.is_awaited));
            let context = Context { authority: intent.authority, prune: intent.prune, shown, ..*context };
            let wanted = match rival.filter(|_| is_gone || unseen.is_none()) {
                Some(rival) => displaced(spec, rival, &context)?,
                None => rendered(spec, &context)?,
            };
            let compare = if intent.is_provisional { diff_attachments } else { diff };
            (compare(northbound, &wanted), Some(wanted))
        }
    };
    let must_be_sent = intent.is_awaited || !plan.is_empty();
    // We never add a serving row without changing the markers of the others, which the other guards see.
    let is_marked = || matches!(decode(northbound, intent.id), Stored::Marked(_));
    let has_rows = wanted.as_ref().is_some_and(|wanted| !wanted.rows.is_empty());
    let needs_second_look = intent.is_awaited && context.takes_second_look && has_rows && is_marked();
    let plan = if intent.is_awaited && !needs_second_look { plan.guard_row_set() } else { plan };
    Ok(Planned { plan, wanted, must_be_sent, needs_second_look })
}

fn rendered(spec: &LoadBalancer, context: &Context<'_>) -> Result<Wanted, Obstacle> {
    let wanted = render(spec, context)
        .map_err(|needs| Obstacle::NeedsNeutron(needs.into_iter().map(Question::Need).collect()))?;
    if context.external_networks.is_some() && !wanted.doubtful_networks.is_empty() {
        return Err(Obstacle::NeedsNeutron(wanted.doubtful_networks.into_iter().map(Question::Network).collect()));
    }
    Ok(wanted)
}

/// Rows would take the traffic of the port that has the VIP's address now, so there are none.
fn displaced(spec: &LoadBalancer, rival: PortId, context: &Context<'_>) -> Result<Wanted, Obstacle> {
    let mut unmonitored = spec.clone();
    unmonitored.pools.values_mut().for_each(|pool| pool.monitor = None);
    let mut wanted = rendered(&unmonitored, context)?;
    (wanted.rows, wanted.groups, wanted.gates, wanted.centralise, wanted.attachments) = Default::default();
    for (object, status) in &mut wanted.statuses {
        if !matches!(object, Object::Member(_)) && *status == OperatingStatus::Online {
            *status = OperatingStatus::Error;
        }
    }
    Ok(Wanted { displaced_by: Some(rival), ..wanted })
}
