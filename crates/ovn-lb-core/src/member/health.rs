//! How a monitored member is doing, from all that can be seen of it.

use std::time::Duration;

use uuid::Uuid;

use super::assess::Notes;
use super::duty::Duty;
use super::orders::ProberNews;
use super::place::{Mapping, Place};
use super::standing::{Health, Newcomer};
use crate::octavia::OperatingStatus;
use crate::ovn::northbound::port::PortRow;
use crate::ovn::northbound::probes::LONGEST_INTERRUPTION;
use crate::ovn::prober_rows::records::Verdict;
use crate::ovn::southbound::{Backend, ProbeStatus};
use crate::spec::{Protocol, Timing};
use crate::topic::About;
use crate::world::Context;
use crate::world::liveness::{ANY_HOST, about_host};

/// All that is known about one member of a pool whose monitor is at work.
pub(super) struct Patient<'a, 'b> {
    pub context: &'b Context<'a>,
    pub place: &'b Place<'a>,
    /// The protocol and port number of its probes.
    pub target: (Protocol, u16),
    pub timing: Timing,
    pub prober: &'b ProberNews,
    /// Whether OVN's own check of the listener covers it, and so keeps traffic from it when its probes fail.
    pub is_checked_in_place: bool,
    /// Whether it can be probed while it is not among the backends.
    pub can_wait_outside: bool,
    pub history: History,
}

/// What the rows and Octavia say of a member so far.
#[derive(Clone, Copy)]
pub(super) struct History {
    /// Its status in the rows.
    pub stored: Option<OperatingStatus>,
    /// Its status in Octavia.
    pub shown: Option<OperatingStatus>,
    /// Whether the load balancer has been followed, so that any port which is gone now was seen to go.
    pub is_followed: bool,
    /// Whether it is among the backends that OVN may choose.
    pub is_listed: bool,
    /// Whether it lacks a port now, and the rows still have it probed.
    pub had_port: bool,
}

impl History {
    fn had_failed(self) -> bool {
        self.stored == Some(OperatingStatus::Error)
    }

    /// Octavia shows a member whose port has gone as `OFFLINE`, and the rows store it as failed.
    fn was_shown_as_gone(self) -> bool {
        self.had_failed() && self.shown == Some(OperatingStatus::Offline)
    }

    fn last_status(self) -> Option<OperatingStatus> {
        // While no prober runs, Octavia shows one that had failed as `NO_MONITOR`.
        let hides_failure = self.had_failed() && self.shown == Some(OperatingStatus::NoMonitor);
        if self.was_shown_as_gone() || hides_failure { self.stored } else { self.shown.or(self.stored) }
    }

    fn port_was_seen_to_go(self) -> bool {
        if self.is_followed {
            self.was_shown_as_gone() || self.had_port
        } else {
            // A comparison cannot tell, so it accepts either status.
            self.shown == Some(OperatingStatus::Offline)
        }
    }
}

impl Patient<'_, '_> {
    /// The first sign that says anything decides.
    pub fn health(&self, notes: &mut Notes<'_>) -> Health {
        if let Some(health) = self.by_its_port() {
            return health;
        }
        // The prober needs no chassis to tell it that, so it comes before the guesses below.
        if matches!(self.prober, ProberNews::Verdict(Verdict::Failing(_))) {
            return Health::Failing;
        }
        if self.may_be_migrating(notes) {
            return if self.was_online() { Health::PassedBefore } else { self.without_a_result(false) };
        }
        if let Some(health) = self.by_its_power(notes).or_else(|| self.by_its_chassis(notes)) {
            return health;
        }
        match self.prober {
            ProberNews::NotNeeded => self.by_ovns_probes(notes),
            ProberNews::Verdict(Verdict::Passing) => Health::Passing,
            ProberNews::Verdict(Verdict::Failing(_)) => Health::Failing,
            ProberNews::Verdict(Verdict::Unheard) => Health::Suspect,
            ProberNews::NoneRuns if self.history.had_failed() => Health::FailedUnattended,
            ProberNews::Verdict(Verdict::Unreachable) | ProberNews::CannotGo(_) | ProberNews::NoneRuns => {
                Health::Unprobeable(Duty::BeyondProber)
            }
            ProberNews::NoVerdictYet => self.without_a_result(false),
        }
    }

    /// Whether OVN sends it nothing although it is among the backends. Otherwise a failed member must leave them.
    pub fn is_avoided_by_ovn(&self, health: Health, notes: &mut Notes<'_>) -> bool {
        if !self.is_checked_in_place || self.target.0 == Protocol::Sctp {
            return false;
        }
        match health {
            // Only a process that saw the row being made can tell these two apart, and all must agree on the rows.
            Health::ServerOff | Health::ChassisDead => {
                matches!(self.probe_status(notes), ProbeStatus::Down | ProbeStatus::DownFromBirth(_))
            }
            Health::New(Newcomer::Outside) => false,
            Health::FailedBefore => self.history.is_listed || !self.can_wait_outside,
            _ => true,
        }
    }

    /// Its `Service_Monitor` row, if OVN has one.
    pub fn probe_row(&self, notes: &mut Notes<'_>) -> Option<(Uuid, ProbeStatus)> {
        let (logical_port, _) = self.place.mapping.target(self.place.address)?;
        let (protocol, port) = self.target;
        notes.topics.push(About::Probes(logical_port, port));
        self.context.southbound()?.status(Backend { logical_port, address: self.place.address, port, protocol })
    }

    fn probe_status(&self, notes: &mut Notes<'_>) -> ProbeStatus {
        self.probe_row(notes).map_or(ProbeStatus::NotProbed, |(_, status)| status)
    }

    fn server(&self) -> Option<&PortRow> {
        self.place.port.map(|(_, port)| port).filter(|port| port.is_a_servers())
    }

    fn by_its_port(&self) -> Option<Health> {
        if matches!(self.place.mapping, Mapping::StandIn(_) | Mapping::OffLimits(_)) {
            return None;
        }
        match self.place.port {
            Some((_, port)) => port.disabled.then_some(Health::NoPort),
            // Where nothing probes, a missing port proves nothing.
            None if self.target.0 == Protocol::Sctp => None,
            None if self.history.port_was_seen_to_go() => Some(Health::PortGone),
            None => Some(Health::NoPort),
        }
    }

    fn was_online(&self) -> bool {
        self.history.last_status() == Some(OperatingStatus::Online)
    }

    /// In a live migration a port is down for a while, and OVN then fails its probe. So for a member that has not failed,
    /// neither counts until the migration is over and probes have had their time. That includes one that is added or
    /// enabled meanwhile.
    fn may_be_migrating(&self, notes: &mut Notes<'_>) -> bool {
        let Some(port) = self.server() else { return false };
        if self.history.last_status() == Some(OperatingStatus::Error) {
            return false;
        }
        let is_down = port.is_up == Some(false);
        if port.is_migrating() {
            return is_down && !self.context.knowledge.chassis.is_dead(self.host(notes));
        }
        let Some(since) = port.id.and_then(|id| self.context.northbound.interrupted_at(id)) else { return false };
        let patience = if is_down { self.time_to_fail() } else { self.time_to_pass() };
        let due = since + patience.min(LONGEST_INTERRUPTION);
        notes.deadlines.push(due);
        if self.context.now >= due {
            return false;
        }
        if is_down {
            return true;
        }
        match self.probe_status(notes) {
            ProbeStatus::Down => true,
            ProbeStatus::DownFromBirth(born) => born < since,
            ProbeStatus::Up | ProbeStatus::NotProbed => false,
        }
    }

    /// How long OVN's probes take to fail a server that has stopped.
    fn time_to_fail(&self) -> Duration {
        let Timing { interval, timeout, failure_count, .. } = self.timing;
        Duration::from_secs(u64::from(failure_count) * u64::from(interval) + u64::from(timeout))
    }

    /// How long OVN's probes may take to pass a healthy server.
    fn time_to_pass(&self) -> Duration {
        let Timing { interval, timeout, success_count, .. } = self.timing;
        let (probes, interval, timeout) = (u64::from(success_count), u64::from(interval), u64::from(timeout));
        // A UDP probe passes only when it times out, and the pause begins after that.
        let one_probe = if self.target.0 == Protocol::Udp { interval + timeout } else { interval };
        Duration::from_secs(probes.saturating_mul(one_probe).saturating_add(timeout))
    }

    /// Where its server runs, or nothing. A trunk's subport is where its parent is.
    fn host(&self, notes: &mut Notes<'_>) -> &str {
        let Some(port) = self.server() else { return "" };
        notes.topics.extend(port.parent.map(About::Port));
        let host = port
            .parent
            .and_then(|parent| self.context.northbound.port(parent))
            .map_or(port, |(_, parent)| parent)
            .host();
        if !host.is_empty() {
            notes.topics.push(about_host(host));
        }
        host
    }

    fn by_its_power(&self, notes: &mut Notes<'_>) -> Option<Health> {
        if self.server()?.is_up != Some(false) {
            return None;
        }
        // OVN fails the probe of a port that its chassis lets go, but not of one whose chassis was deleted.
        let may_forward = self.probe_status(notes) == ProbeStatus::Up || self.context.southbound().is_none();
        Some(if may_forward { Health::ChassisDead } else { Health::ServerOff })
    }

    fn by_its_chassis(&self, notes: &mut Notes<'_>) -> Option<Health> {
        let host = Some(self.host(notes)).filter(|host| !host.is_empty())?;
        let chassis = &self.context.knowledge.chassis;
        // Its chassis may be why it failed, and then an old result proves nothing. The prober's results do not go stale
        // with the member's chassis, since it is elsewhere.
        if chassis.is_unknown() && self.history.had_failed() && *self.prober == ProberNews::NotNeeded {
            notes.topics.push(ANY_HOST);
            return match self.probe_status(notes) {
                ProbeStatus::Down => None,
                _ if self.history.is_listed => Some(Health::StillLastResort),
                _ => Some(Health::ChassisDead),
            };
        }
        if !chassis.is_dead(host) {
            None
        } else if self.probe_status(notes) == ProbeStatus::Down {
            Some(Health::Failing)
        } else if chassis.is_mostly_silent() {
            Some(Health::Unprobeable(Duty::ChassisSilent))
        } else {
            Some(Health::ChassisDead)
        }
    }

    fn by_ovns_probes(&self, notes: &mut Notes<'_>) -> Health {
        if self.target.0 == Protocol::Sctp {
            return Health::Unprobeable(Duty::UnprobedSctp);
        }
        let is_mapped_to_itself = matches!(self.place.mapping, Mapping::Probed(..));
        let will_be_probed = is_mapped_to_itself
            && self.place.port.is_some_and(|(_, port)| port.can_be_probed() && port.is_up != Some(false));
        match self.probe_row(notes) {
            Some((_, ProbeStatus::Up)) => return Health::Passing,
            Some((row, ProbeStatus::Down)) if is_mapped_to_itself && self.restarts_probe(row, notes) => {}
            Some((_, ProbeStatus::Down)) if is_mapped_to_itself => return Health::Failing,
            Some((_, ProbeStatus::DownFromBirth(since))) if will_be_probed => return self.held_since(since, notes),
            // Newer OVN starts every row as offline, also one that nothing will probe.
            Some((row, ProbeStatus::Down | ProbeStatus::DownFromBirth(_))) => drop(notes.releases.insert(row)),
            Some((_, ProbeStatus::NotProbed)) | None => {}
        }
        match self.place.mapping {
            _ if will_be_probed => self.without_a_result(false),
            Mapping::NoProbePort(_) => Health::Unprobeable(Duty::NoProbePort),
            Mapping::OffLimits(_) => Health::Unprobeable(Duty::OtherProject),
            _ => Health::Unprobeable(Duty::Unprobed),
        }
    }

    /// A chassis may still probe from a former address, and then fails every member. So the first failure after a
    /// change of address only has the row made afresh. If Southbound refuses that, the failure counts after all.
    fn restarts_probe(&self, row: Uuid, notes: &mut Notes<'_>) -> bool {
        let Some(since) = self.context.knowledge.southbound.failed_with_new_source(row) else { return false };
        let due = since + Duration::from_secs(10);
        notes.deadlines.push(due);
        notes.restarts.insert(row);
        self.context.now < due
    }

    /// A row that began as offline counts as a failure once a healthy member would have passed.
    fn held_since(&self, since: Duration, notes: &mut Notes<'_>) -> Health {
        let due = since.saturating_add(self.time_to_pass());
        notes.deadlines.push(due);
        if self.context.now >= due { Health::Failing } else { self.without_a_result(true) }
    }

    fn without_a_result(&self, is_held: bool) -> Health {
        match self.history.last_status() {
            Some(OperatingStatus::Error) => Health::FailedBefore,
            _ if is_held && self.is_checked_in_place => Health::New(Newcomer::Held),
            Some(OperatingStatus::Online) => Health::PassedBefore,
            _ if self.history.is_listed || (self.is_checked_in_place && !self.can_wait_outside) => {
                Health::New(Newcomer::Serving)
            }
            _ => Health::New(Newcomer::Outside),
        }
    }
}
