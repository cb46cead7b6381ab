//! A pool with all that has been found out about its members, and who probes them.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::assess::{Notes, Subject};
use super::duty::Duty;
use super::judge::Judge;
use super::place::{Mapping, Place};
use super::standing::{Health, NewConnections, Others, Role, Standing, standing};
use crate::octavia::OperatingStatus;
use crate::ovn::Authority;
use crate::ovn::northbound::query::StoredRow;
use crate::ovn::southbound::{Backend, ProbeStatus};
use crate::spec::{Member, MemberId, Object, Pool, PoolId, Protocol};

/// A member with all that has been found out about it.
pub(crate) struct Placed<'a> {
    pub id: MemberId,
    /// With its subnet filled in.
    pub member: Member,
    pub place: Place<'a>,
    /// That of its `monitor_address`.
    pub watched: Option<Box<Place<'a>>>,
    /// Whether it would serve if it were healthy.
    pub is_on_duty: bool,
    pub role: Role,
    pub health: Health,
    pub standing: Standing,
    /// It can stay in `vips` while it gets no connections, since OVN avoids it by itself.
    pub(super) is_avoided_by_ovn: bool,
    /// The `Service_Monitor` row that could be put on hold until its first probe.
    pub(super) fresh_probe_row: Option<Uuid>,
}

/// Stands for the other members until they have been looked at.
pub(super) const ALL_IS_WELL: Others = Others { one_passes: false, one_serves: true };

impl<'a> Placed<'a> {
    pub(super) fn new(id: MemberId, member: &Member, place: Place<'a>, watched: Option<Place<'a>>) -> Self {
        Self {
            id,
            member: Member { subnet: place.subnet, ..member.clone() },
            place,
            watched: watched.map(Box::new),
            is_on_duty: false,
            role: Role::Unreached,
            health: Health::Unmonitored,
            standing: standing(Role::Unreached, Health::Unmonitored, ALL_IS_WELL),
            is_avoided_by_ovn: false,
            fresh_probe_row: None,
        }
    }

    /// Where its probes go.
    pub fn probed(&self) -> &Place<'a> {
        self.watched.as_deref().unwrap_or(&self.place)
    }

    pub fn has_failed(&self) -> bool {
        self.role == Role::Unusable || self.health.has_failed()
    }

    pub fn serves(&self) -> bool {
        self.standing.connections == NewConnections::Yes
    }

    /// Whether it belongs in `vips`. One that OVN avoids by itself stays, so that it comes back without an agent.
    pub fn is_backend(&self) -> bool {
        self.serves() || self.is_avoided_by_ovn
    }

    /// The Python provider leaves out exactly the members that are stored as `OFFLINE`.
    pub fn stored_status(&self) -> OperatingStatus {
        if !self.is_on_duty {
            OperatingStatus::Offline
        } else if self.has_failed() || self.standing.duty == Duty::AwaitsProber {
            OperatingStatus::Error
        } else {
            self.standing.status
        }
    }

    /// What the rows keep of a waiting backup's health.
    pub fn backup_status(&self) -> Option<OperatingStatus> {
        match (self.role, self.health, self.standing.status) {
            (Role::WaitingBackup, Health::FailedUnattended, _) => Some(OperatingStatus::Error),
            (Role::WaitingBackup, _, status @ (OperatingStatus::Online | OperatingStatus::Error)) => Some(status),
            _ => None,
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
    /// Whether those checks are what its members' health comes from.
    is_checked_in_place: bool,
}

impl<'a> AssessedPool<'a> {
    pub(super) fn of(
        subject: &Subject<'a>,
        id: PoolId,
        pool: &'a Pool,
        mut members: Vec<Placed<'a>>,
        is_offered: bool,
        notes: &mut Notes<'a>,
    ) -> Self {
        let mut open_ports = BTreeSet::new();
        if subject.is_open && pool.enabled {
            open_ports.extend(subject.spec.listeners_of(id).filter(|(_, it)| it.enabled).map(|(_, it)| it.port));
        }
        let mut checked_ports = ports_to_check(subject, id, pool, &members, notes);
        let timing = pool.monitor.as_ref().filter(|_| !open_ports.is_disjoint(&checked_ports)).map(|it| it.timing);
        let mut listed = BTreeSet::new();
        if timing.is_some() {
            listed.extend(subject.rows_of(pool.protocol).flat_map(StoredRow::reachable_backends));
        }
        let serving = members.iter().filter(|placed| listed.contains(&placed.member.socket()));
        let is_too_early = would_cut_off(subject, pool, &checked_ports, serving);
        // Any change of a row under a live check makes `ovn-northd` recompute, so OVN probes its members aside then.
        let mut candidates = members.iter().filter(|placed| placed.member.could_serve()).peekable();
        let uses_prober =
            is_offered && (candidates.peek().is_none() || candidates.any(|it| it.probed().is_the_probers));
        let is_checked_in_place = !pool.is_probed_elsewhere() && !is_too_early && !uses_prober;

        let is_reached = !open_ports.is_empty();
        Judge { subject, id, pool, is_reached, timing, is_checked_in_place, listed }.look_at(&mut members, notes);

        // Beside probes over TCP, OVN's own check still fails over with no agent.
        if is_too_early || uses_prober || (pool.is_probed_elsewhere() && !pool.only_borrows_tcp()) {
            checked_ports.clear();
        }
        Self { pool, members, is_reached, checked_ports, is_checked_in_place }
    }

    /// The members that OVN must probe, and that no check of a listener makes it probe.
    pub fn probed_aside(&self) -> impl Iterator<Item = &Placed<'a>> {
        self.members.iter().filter(|placed| match placed.health {
            _ if placed.probed().is_the_probers => false,
            Health::Unmonitored => false,
            _ if !self.is_checked_in_place => true,
            // A result from before would be believed as soon as the server or its chassis is back.
            Health::ServerOff | Health::ChassisDead => false,
            _ => !placed.is_backend(),
        })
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
    for placed in members.iter().filter(|placed| matches!(placed.probed().mapping, Mapping::NoProbePort(_))) {
        notes.impaired.extend([Object::Member(placed.id), Object::Monitor(monitor.id)]);
        lacks_probe_port = true;
    }
    // A check that can probe nobody could only do harm.
    let is_probed = |place: &Place<'_>| place.is_the_probers || matches!(place.mapping, Mapping::Probed(..));
    let is_hopeless = lacks_probe_port && !members.iter().any(|placed| is_probed(placed.probed()));
    if !monitor.enabled || is_hopeless {
        return BTreeSet::new();
    }
    let all: BTreeSet<_> = subject.spec.listeners_of(id).map(|(_, listener)| listener.port).collect();
    if subject.mandate.authority != Authority::DerivedOnly {
        return all;
    }
    // The Python provider leaves some listeners unchecked. A new check could cut off members there.
    subject.rows_of(pool.protocol).flat_map(StoredRow::checked_ports).filter(|port| all.contains(port)).collect()
}

/// Whether a first check on these ports would stop the traffic of members that serve, since OVN has no result for them
/// yet. A helper row has them probed meanwhile.
fn would_cut_off<'a>(
    subject: &Subject<'_>,
    pool: &Pool,
    ports: &BTreeSet<u16>,
    mut serving: impl Iterator<Item = &'a Placed<'a>>,
) -> bool {
    if !subject.context.settings.probes_start_offline || !subject.is_in_full_form() || pool.protocol == Protocol::Sctp {
        return false;
    }
    if subject.rows_of(pool.protocol).any(|stored| !stored.checked_ports().is_disjoint(ports)) {
        return false;
    }
    serving.any(|Placed { member, place, .. }| {
        let Some((logical_port, _)) = place.mapping.target(member.address.ip()) else { return false };
        let backend =
            Backend { logical_port, address: member.address.ip(), port: member.port, protocol: pool.protocol };
        let status = subject.context.southbound().and_then(|southbound| southbound.status(backend));
        member.could_serve() && !matches!(status, Some((_, ProbeStatus::Up | ProbeStatus::NotProbed)))
    })
}
