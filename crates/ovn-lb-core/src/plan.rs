//! From an intent and its surroundings to operations and statuses.

use std::collections::BTreeSet;

use ovsdb_proto::Operation;

use crate::{
    Context, Intent, Need, Plan, PortId, Statuses, Wanted, diff, diff_attachments, diff_deletion, render, transaction,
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
}

/// Something that only Neutron knows.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Question {
    /// A subnet, or its probe port.
    Need(Need),
    /// Whether this port exists, for [`Context::ports`].
    Port(PortId),
}

/// Works out what to write and to report. The intent sets the context's `authority` and `prune`.
pub fn plan(intent: &Intent, context: &Context<'_>) -> Result<Planned, Obstacle> {
    let northbound = context.northbound;
    if northbound.fingerprint(intent.id) != intent.basis {
        return Err(Obstacle::RowsChanged);
    }
    let (plan, wanted) = match &intent.spec {
        None => (diff_deletion(northbound, intent.id), None),
        Some(spec) => {
            if let Some(port) = spec.vip.port.filter(|port| intent.needs_vip_port && northbound.port(*port).is_none()) {
                let exists = context.ports.and_then(|ports| ports.get(&port)).copied();
                if !exists.ok_or_else(|| Obstacle::NeedsNeutron([Question::Port(port)].into()))? {
                    return Err(Obstacle::VipPortGone);
                }
            }
            let shown = context.shown.or(intent.shown.as_ref().filter(|_| !intent.is_awaited));
            let context = Context { authority: intent.authority, prune: intent.prune, shown, ..*context };
            let wanted = render(spec, &context)
                .map_err(|needs| Obstacle::NeedsNeutron(needs.into_iter().map(Question::Need).collect()))?;
            let compare = if intent.is_provisional { diff_attachments } else { diff };
            (compare(northbound, &wanted), Some(wanted))
        }
    };
    let must_be_sent = intent.is_awaited || !plan.is_empty();
    Ok(Planned { plan: if intent.is_awaited { plan.guard_row_set() } else { plan }, wanted, must_be_sent })
}
