//! Gives each member of a pool its role and its health, and looks both up in the table.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use super::assess::{Notes, Subject};
use super::health::{History, Patient};
use super::orders::{ProberNews, Visit};
use super::pool::{ALL_IS_WELL, Placed};
use super::reach::Reach;
use super::standing::{Health, NewConnections, OpenConnections, Others, Role, standing};
use crate::octavia::OperatingStatus;
use crate::ovn::format::keys;
use crate::ovn::prober_rows::records::Verdict;
use crate::ovn::southbound::ProbeStatus;
use crate::spec::address::is_unicast;
use crate::spec::{Member, Object, Pool, PoolId, Protocol, Timing};
use crate::world::asker::Truth;

/// What the members of one pool have in common.
pub(super) struct Judge<'a, 'b> {
    pub subject: &'b Subject<'a>,
    pub id: PoolId,
    pub pool: &'a Pool,
    pub is_reached: bool,
    /// That of its monitor, if that is at work.
    pub timing: Option<Timing>,
    pub is_checked_in_place: bool,
    /// The backends that the rows of its protocol let OVN choose from now.
    pub listed: BTreeSet<SocketAddr>,
}

impl<'a> Judge<'a, '_> {
    /// Each IP version decides for itself.
    pub fn look_at(&self, members: &mut [Placed<'a>], notes: &mut Notes<'a>) {
        let (ipv4, ipv6): (Vec<_>, Vec<_>) = members.iter_mut().partition(|it| it.member.address.ip().is_ipv4());
        for mut members in [ipv4, ipv6] {
            for placed in members.iter_mut().filter(|placed| !placed.member.backup) {
                self.examine(placed, true, notes);
            }
            let needs_backups = self.needs_backups(&members);
            for placed in members.iter_mut().filter(|placed| placed.member.backup) {
                self.examine(placed, needs_backups, notes);
            }
            self.look_up(&mut members, notes);
        }
    }

    /// Whether no ordinary member can serve. Backups that serve step back only for one that has passed a probe.
    fn needs_backups(&self, members: &[&mut Placed<'_>]) -> bool {
        let is_acting =
            |it: &Placed<'_>| self.subject.stored.get(&it.id).is_some_and(|it| *it != OperatingStatus::Offline);
        let have_taken_over = members.iter().any(|placed| placed.member.backup && is_acting(placed));
        let can_serve = |it: &Placed<'_>| {
            let is_out = it.has_failed() || it.health == Health::FailedUnattended;
            it.is_on_duty && !is_out && !(have_taken_over && it.health.is_unproven())
        };
        !members.iter().any(|placed| can_serve(placed))
    }

    fn role(&self, member: &Member, is_needed: bool) -> Role {
        if !member.enabled {
            Role::Disabled
        } else if !is_unicast(member.address.ip()) {
            Role::Unusable
        } else if member.weight == 0 {
            Role::Draining
        } else if !self.is_reached || !self.subject.spec.has_family_of(member.address.ip()) {
            Role::Unreached
        } else if !is_needed {
            Role::WaitingBackup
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
        let is_probed = match placed.role {
            Role::Ordinary | Role::ActingBackup => true,
            Role::WaitingBackup => self.subject.is_in_full_form(),
            Role::Disabled | Role::Unusable | Role::Draining | Role::Unreached => false,
        };
        let (Some(timing), Some(monitor)) = (self.timing, &self.pool.monitor) else { return };
        if !is_probed {
            if let Reach::Via(route) = &placed.probed().reach {
                notes.orders.keep_way(route);
            }
            return;
        }

        let (place, target) = (placed.probed(), self.pool.probe_target(&placed.member));
        let port = placed.member.monitor_port.unwrap_or(placed.member.port);
        let visit = Visit { balancer: spec.id, pool: self.id, monitor, member: placed.id, place, port };
        let prober = notes.orders.send(&visit, context.northbound.prober_rows());
        let patient = Patient {
            context,
            place,
            target,
            timing,
            prober: &prober,
            is_checked_in_place: self.is_checked_in_place && placed.is_on_duty,
            can_wait_outside: self.subject.is_in_full_form(),
            history: self.history(placed),
        };
        let mut health = match patient.health(notes) {
            Health::Failing | Health::FailedBefore if self.pool.only_borrows_tcp() => Health::Suspect,
            health => health,
        };
        // Whatever its `monitor_address` says, a server that is off or gone answers nobody.
        if placed.watched.is_some() && !health.has_failed() {
            let as_if_it_passed =
                Patient { place: &placed.place, prober: &ProberNews::Verdict(Verdict::Passing), ..patient };
            health = Some(as_if_it_passed.health(notes)).filter(|own| own.has_failed()).unwrap_or(health);
        }
        let is_avoided_by_ovn = patient.is_avoided_by_ovn(health, notes);
        if is_avoided_by_ovn
            && health.is_unproven()
            && let Some((row, ProbeStatus::NotProbed)) = patient.probe_row(notes)
        {
            placed.fresh_probe_row = Some(row);
        }
        placed.health = health;
        placed.is_avoided_by_ovn = is_avoided_by_ovn;
    }

    fn history(&self, placed: &Placed<'_>) -> History {
        let mandate = self.subject.mandate;
        let lacks_port = placed.place.port.is_none() || placed.probed().port.is_none();
        History {
            stored: self.subject.recorded(placed.id),
            shown: mandate.shown.statuses.get(&Object::Member(placed.id)).copied(),
            is_followed: mandate.shown.is_followed,
            is_listed: self.listed.contains(&placed.member.socket()),
            had_port: lacks_port && self.is_mapped(placed),
        }
    }

    /// Whether `ip_port_mappings` has its address, or the prober an order for it.
    fn is_mapped(&self, placed: &Placed<'_>) -> bool {
        let Subject { spec, rows, context, .. } = self.subject;
        let host = keys::host(placed.member.address.ip());
        rows.iter().any(|it| it.row.ip_port_mappings.contains_key(&host))
            || (placed.watched.is_none() && context.northbound.prober_rows().has_order(spec.id, placed.id))
    }

    /// Whether clients would stay with a member that OVN merely avoids. UDP flows and remembered clients do.
    fn clients_cling_to(&self, member: &Member) -> bool {
        let is_remembered = member.address.ip().is_ipv6() && self.subject.context.settings.lacks_ipv6_hashing();
        let has_timeout = self.pool.persistence.is_some_and(|persistence| persistence.timeout > Some(0));
        self.pool.protocol == Protocol::Udp || has_timeout || (is_remembered && self.pool.is_sticky())
    }

    /// Applies the table to the members of one IP version.
    fn look_up(&self, members: &mut [&mut Placed<'a>], notes: &mut Notes<'a>) {
        let one_passes = members.iter().any(|placed| placed.is_on_duty && placed.health == Health::Passing);
        let serves = |it: &&mut Placed<'_>| {
            standing(it.role, it.health, Others { one_passes, ..ALL_IS_WELL }).connections == NewConnections::Yes
        };
        let others = Others { one_passes, one_serves: members.iter().any(serves) };
        for placed in members {
            placed.standing = standing(placed.role, placed.health, others);
            if placed.standing.open != OpenConnections::Stay
                && self.subject.is_in_full_form()
                && self.clients_cling_to(&placed.member)
            {
                placed.is_avoided_by_ovn = false;
            }
            // A hold would shuffle sticky clients twice, for a member that has served them so far.
            let may_hold = one_passes && !(self.pool.is_sticky() && placed.serves());
            if let (true, Some(row), Some((_, port))) = (may_hold, placed.fresh_probe_row, placed.place.port) {
                // The row is shared, so a hold would keep traffic from the load balancers of the server's own project.
                if notes.asker.is_own(self.subject.spec, port.project()) == Truth::Yes {
                    notes.holds.insert(row);
                }
            }
        }
    }
}
