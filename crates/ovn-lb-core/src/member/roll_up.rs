//! Operating statuses, from the members up.

use super::assess::{Assessment, Subject};
use super::pool::{AssessedPool, Placed};
use super::standing::Role;
use crate::octavia::{OperatingStatus, Statuses};
use crate::ovn::Authority;
use crate::spec::Object;

/// A member as its pool counts it.
struct Tallied {
    status: OperatingStatus,
    has_failed: bool,
}

impl Assessment<'_> {
    /// The operating statuses of the load balancer and its descendants.
    pub fn statuses(&self) -> Statuses {
        self.roll_up(|placed| Tallied { status: placed.standing.status, has_failed: placed.has_failed() })
    }

    /// What Octavia must be showing if it was told what the rows store.
    pub fn presumed(&self) -> Statuses {
        self.roll_up(|placed| as_stored(placed, self.subject.recorded(placed.id)))
    }

    fn roll_up(&self, tally: impl Fn(&Placed<'_>) -> Tallied) -> Statuses {
        let Subject { spec, mandate, .. } = self.subject;
        let mut statuses = Statuses::new();
        for (&id, AssessedPool { pool, members, .. }) in &self.pools {
            let (mut able, mut failed) = (0_usize, 0_usize);
            for placed in members {
                let Tallied { status, has_failed } = tally(placed);
                statuses.insert(Object::Member(placed.id), status);
                if placed.member.could_serve() {
                    able += 1;
                    failed += usize::from(has_failed);
                }
            }
            let status = if !pool.enabled || spec.listeners_of(id).next().is_none() {
                OperatingStatus::Offline
            } else if failed == 0 {
                OperatingStatus::Online
            } else if failed == able {
                OperatingStatus::Error
            } else {
                OperatingStatus::Degraded
            };
            statuses.insert(Object::Pool(id), status);

            // Unmarked rows do not say whether a monitor is enabled.
            if let Some(monitor) = &pool.monitor
                && mandate.authority != Authority::DerivedOnly
            {
                let object = Object::Monitor(monitor.id);
                let trouble = self.notes.impaired.contains(&object).then_some(OperatingStatus::Error);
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
}

/// The member before the change of health that is being planned.
fn as_stored(placed: &Placed<'_>, stored: Option<OperatingStatus>) -> Tallied {
    let had_failed = stored == Some(OperatingStatus::Error);
    if had_failed {
        // A failure that lasts may be shown as `OFFLINE`, which the rows do not store.
        let status = if placed.has_failed() { placed.standing.status } else { OperatingStatus::Error };
        return Tallied { status, has_failed: true };
    }
    let status = match stored {
        Some(status @ (OperatingStatus::Online | OperatingStatus::NoMonitor)) if placed.member.could_serve() => status,
        Some(OperatingStatus::Offline) if placed.role == Role::WaitingBackup => OperatingStatus::NoMonitor,
        // Any other status than today's will do, so that the failure is reported.
        _ if placed.has_failed() => OperatingStatus::Online,
        _ => placed.standing.status,
    };
    Tallied { status, has_failed: false }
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
