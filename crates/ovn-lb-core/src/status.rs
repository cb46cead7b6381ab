//! Operating statuses, from the members up.

use crate::assess::{Assessment, Placed};
use crate::{Authority, Context, LoadBalancer, Needs, Object, OperatingStatus, Statuses};

/// The operating statuses of a load balancer and its descendants. [`render`](crate::render) includes them.
///
/// Unmarked rows do not say whether a monitor is enabled, so under [`Authority::DerivedOnly`] monitors are left out.
pub fn roll_up(spec: &LoadBalancer, context: &Context<'_>) -> Result<Statuses, Needs> {
    Ok(current(spec, &Assessment::of(spec, context)?, context))
}

pub(crate) fn current(spec: &LoadBalancer, assessment: &Assessment<'_>, context: &Context<'_>) -> Statuses {
    statuses(spec, assessment, context, |placed| (placed.status, placed.has_failed()))
}

/// What Octavia must be showing if it was told what the rows store. Objects that the rows lack are left out.
pub(crate) fn presumed(spec: &LoadBalancer, assessment: &Assessment<'_>, context: &Context<'_>) -> Statuses {
    statuses(spec, assessment, context, |placed| {
        use OperatingStatus::{Error, NoMonitor, Online};
        match (assessment.stored.get(&placed.id).copied(), placed.has_failed()) {
            (Some(Error), false) => (Error, true),
            (Some(stored @ (Online | NoMonitor)), _) if placed.is_on_duty => (stored, false),
            (stored, true) if stored != Some(Error) => (Online, false),
            (_, has_failed) => (placed.status, has_failed),
        }
    })
}

fn statuses(
    spec: &LoadBalancer,
    assessment: &Assessment<'_>,
    context: &Context<'_>,
    judge: impl Fn(&Placed<'_>) -> (OperatingStatus, bool),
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
            _ if !assessed.pool.enabled || spec.listeners_of(*id).next().is_none() => OperatingStatus::Offline,
            0 => OperatingStatus::Online,
            _ if failed == able => OperatingStatus::Error,
            _ => OperatingStatus::Degraded,
        };
        statuses.insert(Object::Pool(*id), status);
        if let Some(monitor) = assessed.pool.monitor.filter(|_| context.authority != Authority::DerivedOnly) {
            let object = Object::Monitor(monitor.id);
            let trouble = assessment.impaired.contains(&object).then_some(OperatingStatus::Error);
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

fn worst(enabled: bool, children: impl IntoIterator<Item = OperatingStatus>) -> OperatingStatus {
    if !enabled {
        return OperatingStatus::Offline;
    }
    children.into_iter().fold(OperatingStatus::Online, |worst, child| match (worst, child) {
        (OperatingStatus::Error, _) | (_, OperatingStatus::Error) => OperatingStatus::Error,
        (_, OperatingStatus::Degraded) => OperatingStatus::Degraded,
        _ => worst,
    })
}
