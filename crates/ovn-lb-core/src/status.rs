//! Operating statuses, from the members up.

use std::collections::BTreeSet;

use crate::assess::{Assessment, Placed};
use crate::{Authority, Context, LoadBalancer, Need, Object, Operating, Statuses};

/// The operating statuses of a load balancer and its descendants. [`render`](crate::render) includes them.
///
/// Unmarked rows do not say whether a monitor is enabled, so under [`Authority::Rows`] monitors are left out.
pub fn roll_up(spec: &LoadBalancer, context: &Context<'_>) -> Result<Statuses, BTreeSet<Need>> {
    Ok(current(spec, &Assessment::of(spec, context)?, context))
}

pub(crate) fn current(spec: &LoadBalancer, assessment: &Assessment<'_>, context: &Context<'_>) -> Statuses {
    statuses(spec, assessment, context, |placed| (placed.status, placed.has_failed()))
}

/// What Octavia must be showing if it was told what the rows store. Objects that the rows lack are left out.
pub(crate) fn presumed(spec: &LoadBalancer, assessment: &Assessment<'_>, context: &Context<'_>) -> Statuses {
    statuses(spec, assessment, context, |placed| {
        let had_failed = assessment.stored.get(&placed.id) == Some(&Operating::Error);
        match (had_failed, placed.has_failed()) {
            (true, false) => (Operating::Error, true),
            (false, true) => (Operating::Online, false),
            (_, has_failed) => (placed.status, has_failed),
        }
    })
}

fn statuses(
    spec: &LoadBalancer,
    assessment: &Assessment<'_>,
    context: &Context<'_>,
    judge: impl Fn(&Placed<'_>) -> (Operating, bool),
) -> Statuses {
    let mut statuses = Statuses::new();
    for (id, assessed) in &assessment.pools {
        let (mut able, mut failed) = (0_usize, 0_usize);
        for placed in &assessed.members {
            let (status, has_failed) = judge(placed);
            statuses.insert(Object::Member(placed.id), status);
            able += usize::from(placed.member.could_serve());
            failed += usize::from(has_failed && placed.member.could_serve());
        }
        let status = match failed {
            _ if !assessed.pool.enabled || spec.listeners_of(*id).next().is_none() => Operating::Offline,
            0 => Operating::Online,
            _ if failed == able => Operating::Error,
            _ => Operating::Degraded,
        };
        statuses.insert(Object::Pool(*id), status);
        if let Some(monitor) = assessed.pool.monitor.filter(|_| context.authority != Authority::Rows) {
            let object = Object::Monitor(monitor.id);
            let trouble = assessment.impaired.contains(&object).then_some(Operating::Error);
            statuses.insert(object, worst(monitor.enabled, trouble));
        }
    }
    let mut of_listeners = Vec::new();
    for (id, listener) in &spec.listeners {
        let pool = listener.default_pool.and_then(|pool| statuses.get(&Object::Pool(pool))).copied();
        let status = worst(listener.enabled, pool);
        statuses.insert(Object::Listener(*id), status);
        of_listeners.push(status);
    }
    statuses.insert(Object::LoadBalancer(spec.id), worst(spec.enabled, of_listeners));
    statuses
}

fn worst(enabled: bool, children: impl IntoIterator<Item = Operating>) -> Operating {
    if !enabled {
        return Operating::Offline;
    }
    children.into_iter().fold(Operating::Online, |worst, child| match (worst, child) {
        (Operating::Error, _) | (_, Operating::Error) => Operating::Error,
        (_, Operating::Degraded) => Operating::Degraded,
        _ => worst,
    })
}
