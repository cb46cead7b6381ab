//! Gives each member of a pool its role and its health, and looks both up in the table.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use uuid::Uuid;

use super::assess::{Notes, Subject};
use super::health::{History, Patient};
use super::orders::Visit;
use super::place::{Mapping, Place};
use super::standing::{Health, NewConnections, Others, Role, Standing, standing};
use crate::octavia::OperatingStatus;
use crate::ovn::Authority;
use crate::ovn::format::decode::listed_backends;
use crate::ovn::format::keys;
use crate::ovn::northbound::query::StoredRow;
use crate::ovn::southbound::ProbeStatus;
use crate::spec::address::is_unicast;
use crate::spec::{Member, MemberId, Object, Pool, PoolId, Timing};
use crate::world::asker::Truth;

/// A member with all that has been found out about it.
pub(crate) struct Placed<'a> {
    pub id: MemberId,
    /// With its subnet filled in.
    pub member: Member,
    pub place: Place<'a>,
    /// Whether it would serve if it were healthy.
    pub is_on_duty: bool,
    pub role: Role,
    pub health: Health,
    pub standing: Standing,
    /// OVN sends it nothing even while it is among the backends.
    is_avoided_by_ovn: bool,
    /// The `Service_Monitor` row that could be put on hold until its first probe.
    fresh_probe_row: Option<Uuid>,
}

/// Stands for the other members until they have been looked at.
const ALL_IS_WELL: Others = Others { one_passes: false, one_serves: true };

impl<'a> Placed<'a> {
    pub(super) fn new(id: MemberId, member: &Member, place: Place<'a>) -> Self {
        Self {
            id,
            member: Member { subnet: place.subnet, ..member.clone() },
            place,
            is_on_duty: false,
            role: Role::WaitingBackup,
            health: Health::Unmonitored,
            standing: standing(Role::WaitingBackup, Health::Unmonitored, ALL_IS_WELL),
            is_avoided_by_ovn: false,
            fresh_probe_row: None,
        }
    }

    pub fn has_failed(&self) -> bool {
        self.role == Role::Unusable || self.health.has_failed()
    }

    /// Whether it belongs in `vips`. One that OVN avoids by itself stays, so that it comes back without an agent.
    pub fn is_backend(&self) -> bool {
        self.standing.connections == NewConnections::Yes || self.is_avoided_by_ovn
    }

    /// The Python provider leaves out exactly the members that are stored as `OFFLINE`.
    pub fn stored_status(&self) -> OperatingStatus {
        if !self.is_on_duty {
            OperatingStatus::Offline
        } else if self.has_failed() {
            OperatingStatus::Error
        } else {
            self.standing.status
        }
    }
}

pub(crate) struct AssessedPool<'a> {
    pub pool: &'a Pool,
    pub members: Vec<Placed<'a>>,
    /// Whether an enabled listener leads to it.
    pub is_reached: bool,
    /// The listener ports that get a live check.
    pub checked_ports: BTreeSet<u16>,
    /// Whether a helper row must probe its members.
    pub needs_probe_row: bool,
}

/// What the members of one pool have in common.
struct Judge<'a, 'b> {
    subject: &'b Subject<'a>,
    id: PoolId,
    pool: &'a Pool,
    is_reached: bool,
    /// That of its monitor, if that is at work.
    timing: Option<Timing>,
    is_checked_in_place: bool,
    /// The backends that the rows of its protocol have now.
    listed: BTreeSet<SocketAddr>,
}

impl<'a> AssessedPool<'a> {
    pub(super) fn of(
        subject: &Subject<'a>,
        id: PoolId,
        pool: &'a Pool,
        mut members: Vec<Placed<'a>>,
        notes: &mut Notes<'a>,
    ) -> Self {
        let mut open_ports = BTreeSet::new();
        if subject.is_open && pool.enabled {
            open_ports.extend(subject.spec.listeners_of(id).filter(|(_, it)| it.enabled).map(|(_, it)| it.port));
        }
        let mut checked_ports = ports_to_check(subject, id, pool, &members, notes);
        let timing = pool.monitor.as_ref().filter(|_| !open_ports.is_disjoint(&checked_ports)).map(|it| it.timing);
        let of_protocol = subject.rows.iter().filter(|stored| stored.protocol() == pool.protocol);
        let judge = Judge {
            subject,
            id,
            pool,
            is_reached: !open_ports.is_empty(),
            timing,
            is_checked_in_place: !pool.is_probed_elsewhere(),
            listed: if timing.is_some() { listed_backends(of_protocol) } else { BTreeSet::new() },
        };

        for placed in members.iter_mut().filter(|placed| !placed.member.backup) {
            judge.examine(placed, true, notes);
        }
        let needs_backups = judge.needs_backups(&members);
        for placed in members.iter_mut().filter(|placed| placed.member.backup) {
            judge.examine(placed, needs_backups, notes);
        }
        let (mut ipv4, mut ipv6): (Vec<_>, Vec<_>) =
            members.iter_mut().partition(|it| it.member.address.ip().is_ipv4());
        judge.look_up(&mut ipv4, notes);
        judge.look_up(&mut ipv6, notes);

        if !judge.is_checked_in_place {
            checked_ports.clear();
        }
        let needs_probe_row = timing.is_some() && !judge.is_checked_in_place && pool.check().is_none();
        Self { pool, members, is_reached: judge.is_reached, checked_ports, needs_probe_row }
    }
}

/// The listener ports that the pool's monitor covers.
fn ports_to_check(
    subject: &Subject<'_>,
    id: PoolId,
    pool: &Pool,
    members: &[Placed<'_>],
    notes: &mut Notes<'_>,
) -> BTreeSet<u16> {
    let Some(monitor) = &pool.monitor else { return BTreeSet::new() };
    let mut lacks_probe_port = false;
    for placed in members.iter().filter(|placed| matches!(placed.place.mapping, Mapping::NoProbePort(_))) {
        notes.impaired.extend([Object::Member(placed.id), Object::Monitor(monitor.id)]);
        lacks_probe_port = true;
    }
    // A check that can probe nobody could only do harm.
    let is_hopeless = lacks_probe_port && !members.iter().any(|it| matches!(it.place.mapping, Mapping::Probed(..)));
    if !monitor.enabled || is_hopeless {
        return BTreeSet::new();
    }
    let all: BTreeSet<_> = subject.spec.listeners_of(id).map(|(_, listener)| listener.port).collect();
    if subject.mandate.authority != Authority::DerivedOnly {
        return all;
    }
    // The Python provider leaves some listeners unchecked. A new check could cut off members there.
    let rows = subject.rows.iter().filter(|stored| stored.protocol() == pool.protocol);
    rows.flat_map(StoredRow::checked_ports).filter(|port| all.contains(port)).collect()
}

impl<'a> Judge<'a, '_> {
    /// Whether no ordinary member can serve. Backups that serve step back only for one that has passed a probe.
    fn needs_backups(&self, members: &[Placed<'_>]) -> bool {
        let is_acting =
            |it: &Placed<'_>| self.subject.stored.get(&it.id).is_some_and(|it| *it != OperatingStatus::Offline);
        let have_taken_over = members.iter().any(|placed| placed.member.backup && is_acting(placed));
        let can_serve =
            |it: &Placed<'_>| it.is_on_duty && !it.has_failed() && !(have_taken_over && it.health.is_unproven());
        !members.iter().any(can_serve)
    }

    fn role(&self, member: &Member, is_needed: bool) -> Role {
        if !member.enabled {
            Role::Disabled
        } else if !is_unicast(member.address.ip()) {
            Role::Unusable
        } else if member.weight == 0 {
            Role::Draining
        } else if !is_needed {
            Role::WaitingBackup
        } else if !self.is_reached || !self.subject.spec.has_family_of(member.address.ip()) {
            Role::Unreached
        } else if member.backup {
            Role::ActingBackup
        } else {
            Role::Ordinary
        }
    }

    /// Finds the member's role, and its health where that matters.
    fn examine(&self, placed: &mut Placed<'a>, is_needed: bool, notes: &mut Notes<'a>) {
        let Subject { spec, context, .. } = *self.subject;
        placed.is_on_duty = is_needed && placed.member.could_serve();
        placed.role = self.role(&placed.member, is_needed);
        let (Some(timing), Role::Ordinary | Role::ActingBackup) = (self.timing, placed.role) else { return };

        let visit =
            Visit { balancer: spec.id, pool_id: self.id, pool: self.pool, member: placed.id, place: &placed.place };
        let prober = notes.orders.send(&visit, context.northbound, &mut notes.topics);
        let patient = Patient {
            context,
            place: &placed.place,
            address: placed.member.address.ip(),
            target: self.pool.probe_target(&placed.member),
            timing,
            prober: &prober,
            is_checked_in_place: self.is_checked_in_place,
            history: self.history(placed),
        };
        placed.health = patient.health(notes);
        placed.is_avoided_by_ovn = patient.is_avoided_by_ovn(placed.health, notes);
        if self.is_checked_in_place
            && placed.health.is_unproven()
            && let Some((row, ProbeStatus::NotProbed)) = patient.probe_row(notes)
        {
            placed.fresh_probe_row = Some(row);
        }
    }

    fn history(&self, placed: &Placed<'_>) -> History {
        let Subject { rows, stored, mandate, .. } = self.subject;
        let host = keys::host(placed.member.address.ip());
        History {
            stored: stored.get(&placed.id).copied(),
            shown: mandate.shown.statuses.get(&Object::Member(placed.id)).copied(),
            is_followed: mandate.shown.is_followed,
            is_listed: self.listed.contains(&placed.member.socket()),
            is_mapped: rows.iter().any(|it| it.row.ip_port_mappings.contains_key(&host)),
        }
    }

    /// Applies the table to the members of one IP version.
    fn look_up(&self, members: &mut [&mut Placed<'a>], notes: &mut Notes<'a>) {
        let one_passes = members.iter().any(|placed| placed.health == Health::Passing);
        let serves = |it: &&mut Placed<'_>| {
            standing(it.role, it.health, Others { one_passes, ..ALL_IS_WELL }).connections == NewConnections::Yes
        };
        let others = Others { one_passes, one_serves: members.iter().any(serves) };
        for placed in members {
            placed.standing = standing(placed.role, placed.health, others);
            if let (true, Some(row), Some((_, port))) = (one_passes, placed.fresh_probe_row, placed.place.port) {
                // The row is shared, so a hold would keep traffic from the load balancers of the server's own project.
                if notes.asker.is_own(self.subject.spec, port.project()) == Truth::Yes {
                    notes.holds.insert(row);
                }
            }
        }
    }
}
