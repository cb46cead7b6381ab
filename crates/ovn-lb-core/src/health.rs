//! One verdict for each monitored member, from a list of sources.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use uuid::Uuid;

use crate::liveness::{ANY_HOST, about_host};
use crate::place::{Mapping, Place};
use crate::prober::Outcome;
use crate::replica::About;
use crate::southbound::{self, Backend};
use crate::{Context, Duty, Liveness, Protocol, Timing};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Passing,
    /// With the cause.
    Failing(Duty),
    NotYetKnown(FirstProbe),
    /// With the cause. It gets traffic all the same.
    CannotBeProbed(Duty),
}

/// How OVN treats a member while its first probe is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FirstProbe {
    /// It sends traffic, unless this `Service_Monitor` row is put on hold.
    Open(Option<Uuid>),
    Held,
}

/// The question put to each source, and a note of what the answer depended on.
pub(crate) struct Inquiry<'a, 'b> {
    pub context: &'b Context<'a>,
    pub place: &'b Place<'a>,
    pub address: IpAddr,
    pub target: (Protocol, u16),
    pub timing: Timing,
    /// What the rows say of it: that it has failed, and that it is among the backends.
    pub was_failed: bool,
    pub was_listed: &'b dyn Fn() -> bool,
    pub releases: &'b mut BTreeSet<Uuid>,
    /// What the prober says, if the monitor needs it. An error is why it cannot probe the member.
    pub prober: Option<&'b Result<Option<Outcome>, String>>,
    pub topics: &'b mut Vec<About>,
    pub deadlines: &'b mut Vec<Duration>,
}

type Source = fn(&mut Inquiry<'_, '_>) -> Option<Verdict>;

/// The first that has anything to say decides. The last always has.
const SOURCES: [Source; 6] = [neutron_port, failed_by_prober, server_power, chassis, prober, service_monitor];

impl Inquiry<'_, '_> {
    pub fn verdict(&mut self) -> Verdict {
        SOURCES.iter().find_map(|source| source(self)).unwrap_or(Verdict::CannotBeProbed(Duty::Unprobed))
    }

    /// What OVN's probes have found, if it has a row for them.
    pub fn probed(&mut self) -> Option<(Uuid, southbound::Verdict)> {
        let ((logical_port, _), (protocol, port)) = (self.place.mapping.target(self.address)?, self.target);
        self.topics.push(About::Probes(logical_port, port));
        self.context.southbound?.verdict(Backend { logical_port, address: self.address, port, protocol })
    }
}

fn neutron_port(inquiry: &mut Inquiry<'_, '_>) -> Option<Verdict> {
    let is_missing = inquiry.place.port.is_none_or(|(_, port)| port.disabled);
    match inquiry.place.mapping {
        Mapping::StandIn(_) | Mapping::OffLimits(_) => None,
        // Where nothing probes, a missing port proves nothing.
        _ if inquiry.target.0 == Protocol::Sctp && inquiry.place.port.is_none() => None,
        _ => is_missing.then_some(Verdict::Failing(Duty::NoPort)),
    }
}

/// It needs no chassis to tell it that, so it comes before the guesses below.
fn failed_by_prober(inquiry: &mut Inquiry<'_, '_>) -> Option<Verdict> {
    matches!(inquiry.prober, Some(Ok(Some(Outcome::Failing(_))))).then_some(Verdict::Failing(Duty::Failing))
}

fn server_power(inquiry: &mut Inquiry<'_, '_>) -> Option<Verdict> {
    inquiry.place.port.filter(|(_, port)| port.is_a_servers() && port.is_up == Some(false))?;
    // OVN fails the probe of a port that its chassis lets go, but not of one whose chassis was deleted.
    let may_forward = matches!(inquiry.probed(), Some((_, southbound::Verdict::Up)))
        || inquiry.prober == Some(&Ok(Some(Outcome::Passing)));
    let cannot_tell = inquiry.context.southbound.is_none();
    Some(Verdict::Failing(if may_forward || cannot_tell { Duty::ChassisDead } else { Duty::ServerOff }))
}

fn chassis(inquiry: &mut Inquiry<'_, '_>) -> Option<Verdict> {
    let (_, port) = inquiry.place.port.filter(|(_, port)| port.is_a_servers() && !port.host().is_empty())?;
    inquiry.topics.push(about_host(port.host()));
    // The prober is elsewhere, so its results do not go stale with the member's chassis.
    if inquiry.was_failed && inquiry.prober.is_none() && inquiry.context.chassis.is_some_and(Liveness::is_unknown) {
        // Its chassis may be why it failed, and then an old result proves nothing.
        inquiry.topics.push(ANY_HOST);
        return match inquiry.probed() {
            Some((_, southbound::Verdict::Down)) => None,
            _ => Some(Verdict::Failing(if (inquiry.was_listed)() { Duty::LastResort } else { Duty::ChassisDead })),
        };
    }
    let liveness = inquiry.context.chassis.filter(|liveness| liveness.is_dead(port.host()))?;
    Some(match inquiry.probed() {
        Some((_, southbound::Verdict::Down)) => Verdict::Failing(Duty::Failing),
        _ if liveness.is_mostly_silent() => Verdict::CannotBeProbed(Duty::ChassisSilent),
        _ => Verdict::Failing(Duty::ChassisDead),
    })
}

fn prober(inquiry: &mut Inquiry<'_, '_>) -> Option<Verdict> {
    Some(match inquiry.prober? {
        Ok(Some(Outcome::Passing)) => Verdict::Passing,
        Ok(Some(Outcome::Failing(_))) => Verdict::Failing(Duty::Failing),
        Ok(None) => Verdict::NotYetKnown(FirstProbe::Open(None)),
        Ok(Some(Outcome::Unreachable)) | Err(_) => Verdict::CannotBeProbed(Duty::BeyondProber),
    })
}

fn service_monitor(inquiry: &mut Inquiry<'_, '_>) -> Option<Verdict> {
    if inquiry.target.0 == Protocol::Sctp {
        return Some(Verdict::CannotBeProbed(Duty::UnprobedSctp));
    }
    let will_be_probed = matches!(inquiry.place.mapping, Mapping::Probed(..))
        && inquiry.place.port.is_some_and(|(_, port)| port.can_be_probed() && port.is_up != Some(false));
    let (row, found) = inquiry.probed().unzip();
    let found = match found.unwrap_or_default() {
        // Newer OVN starts every row as offline, also one that nothing will probe.
        southbound::Verdict::DownFromBirth(_) if !will_be_probed => {
            inquiry.releases.extend(row);
            southbound::Verdict::NotProbed
        }
        southbound::Verdict::Down if !matches!(inquiry.place.mapping, Mapping::Probed(..)) => {
            inquiry.releases.extend(row);
            southbound::Verdict::NotProbed
        }
        found => found,
    };
    Some(match found {
        southbound::Verdict::Up => Verdict::Passing,
        southbound::Verdict::Down => Verdict::Failing(Duty::Failing),
        southbound::Verdict::DownFromBirth(since) => {
            let Timing { interval, timeout, success_count, .. } = inquiry.timing;
            let patience = u64::from(success_count) * u64::from(interval) + u64::from(timeout);
            let due = since.saturating_add(Duration::from_secs(patience));
            inquiry.deadlines.push(due);
            let is_overdue = inquiry.context.now >= due;
            if is_overdue { Verdict::Failing(Duty::Failing) } else { Verdict::NotYetKnown(FirstProbe::Held) }
        }
        southbound::Verdict::NotProbed if will_be_probed => Verdict::NotYetKnown(FirstProbe::Open(row)),
        southbound::Verdict::NotProbed => Verdict::CannotBeProbed(match inquiry.place.mapping {
            Mapping::NoProbePort(_) => Duty::NoProbePort,
            Mapping::OffLimits(_) => Duty::OtherProject,
            _ => Duty::Unprobed,
        }),
    })
}
