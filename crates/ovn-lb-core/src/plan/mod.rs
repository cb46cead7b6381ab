//! From an intent and its surroundings to operations, statuses and chores.
//!
//! What the crate's root does not export from here serves the provider's own programs, and may change in any release.

pub(crate) mod chores;
pub(crate) mod costs;
pub(crate) mod diff;
pub(crate) mod render;

use ovsdb_proto::Operation;

pub use self::chores::{Chore, chores};
pub use self::diff::balancer::{diff, diff_deletion};
pub use self::diff::finding::Finding;
pub use self::diff::mappings::bracket_mappings;
pub use self::diff::reflush::Deferred;
pub use self::diff::{Plan, transaction};
pub use self::render::attachments::{Attachment, AttachmentReason, KeptOff};
pub use self::render::{Wanted, render, render_under};
use crate::decide::Intent;
use crate::octavia::{Refusal, Statuses};
use crate::spec::{LoadBalancer, PortId};
use crate::world::{Context, Question, Questions};

/// The result of [`plan`].
#[derive(Clone, Debug)]
pub struct Planned {
    /// What must be written, and what is wrong now.
    pub plan: Plan,
    /// The state that the load balancer will be in; `None` if its rows go.
    pub wanted: Option<Wanted>,
}

impl Planned {
    /// The transaction for this load balancer alone. If one of its guards fails, decide again.
    pub fn operations(&self) -> Vec<Operation> {
        self.plan.operations()
    }

    /// The operating statuses that Octavia should show afterwards.
    pub fn statuses(&self) -> Statuses {
        self.wanted.as_ref().map(|wanted| wanted.statuses.clone()).unwrap_or_default()
    }
}

/// Why there is no plan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    /// Decide again.
    #[error("its rows have changed meanwhile")]
    RowsChanged,
    /// Neutron must be asked first.
    #[error(transparent)]
    Ask(#[from] Questions),
    /// Octavia waits for something that cannot be served.
    #[error(transparent)]
    Unsupported(Refusal),
    /// The load balancer has neither rows nor its VIP port.
    #[error("its VIP port is gone, so the address may be another's; it can only be deleted")]
    VipPortGone,
    /// Octavia does not have the load balancer, but it was never deleted properly, so its rows stay.
    #[error("Octavia does not have it, but its VIP port exists; the sync utility's --prune removes its rows")]
    VipPortRemains,
}

/// Works out what to write and to report.
pub fn plan(intent: &Intent, context: &Context<'_>) -> Result<Planned, Obstacle> {
    let northbound = context.northbound;
    if northbound.fingerprint(intent.id) != intent.basis {
        return Err(Obstacle::RowsChanged);
    }
    if let Some(port) = intent.unless_port_exists
        && neutron_has(port, context)?
    {
        return Err(Obstacle::VipPortRemains);
    }
    let wanted = match &intent.spec {
        Some(spec) => Some(wanted(spec, intent, context)?),
        None => None,
    };
    let mut plan = match &wanted {
        Some(wanted) => diff(northbound, wanted),
        None => diff_deletion(northbound, intent.id),
    };
    plan.is_awaited = intent.is_awaited;
    Ok(Planned { plan, wanted })
}

fn neutron_has(port: PortId, context: &Context<'_>) -> Result<bool, Questions> {
    context.answers.exists.get(&port).copied().ok_or(Question::Port(port).into())
}

fn wanted(spec: &LoadBalancer, intent: &Intent, context: &Context<'_>) -> Result<Wanted, Obstacle> {
    let mut rival = if intent.mandate.is_provisional { None } else { context.rival_of(spec, &spec.vip) };
    // The replica may lag, so only Neutron can say that a port is gone.
    if let Some(unseen) = spec.vip.port.filter(|port| context.northbound.port(*port).is_none())
        && (intent.needs_vip_port || rival.is_some())
    {
        if neutron_has(unseen, context)? {
            rival = None;
        } else if intent.needs_vip_port {
            return Err(Obstacle::VipPortGone);
        }
    }
    match rival {
        Some(rival) => Ok(render_under(&spec.clone().unmonitored(), &intent.mandate, context)?.displaced(rival)),
        None => Ok(render_under(spec, &intent.mandate, context)?),
    }
}
