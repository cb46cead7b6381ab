//! The rows that no client is led through. Their VIPs are made up.
//!
//! `ovn-northd` is slow to delete a row, so one that is not needed for now is emptied and kept.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use super::attachments::Attachment;
use super::row::{WantedRow, mappings};
use crate::member::Duty;
use crate::member::assess::{Assessment, Subject};
use crate::member::pool::Placed;
use crate::member::standing::OpenConnections;
use crate::ovn::format::keys;
use crate::ovn::format::keys::Key;
use crate::ovn::format::layout::{RowRole, made_up};
use crate::ovn::format::marker::Marker;
use crate::ovn::northbound::query::StoredRow;
use crate::ovn::northbound::rows::{BalancerRow, CheckRow};
use crate::ovn::replica::TextMap;
use crate::spec::Protocol;
use crate::spec::address::is_unicast;
use crate::world::departures::Departed;

/// How long routers go on translating the replies of a backend that has left.
const FADE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct Helpers {
    pub rows: Vec<WantedRow>,
    /// The former backends that the rows have, also those whose time is just over.
    pub departed: BTreeSet<Departed>,
    /// When the time of each is over.
    pub deadlines: Vec<Duration>,
}

/// For each made-up VIP, its backends.
type Backends = BTreeMap<SocketAddr, BTreeSet<SocketAddr>>;

impl Helpers {
    pub fn of(assessment: &Assessment<'_>, attachments: &[Attachment]) -> Self {
        let (spec, mut helpers) = (assessment.subject.spec, Self::default());
        if spec.pools.values().any(|pool| pool.monitor.is_some()) {
            let has_any = assessment.pools.values().any(|pool| pool.probed_aside().next().is_some());
            if has_any || !assessment.subject.helpers.is_empty() {
                helpers.rows.extend([Protocol::Tcp, Protocol::Udp].map(|protocol| probes(assessment, protocol)));
            }
        }
        // A router without a gateway translates every reply anyway.
        if attachments.iter().any(|attachment| attachment.has_gateway) {
            for protocol in spec.protocols() {
                let row = helpers.draining(assessment, protocol);
                helpers.rows.push(row);
            }
        }
        helpers.rows.retain(|WantedRow { row, .. }| {
            let mut stored = assessment.subject.helpers.iter();
            row.has_backends() || stored.any(|it| it.row.role() == row.role() && it.row.protocol == row.protocol)
        });
        helpers.rows = helpers.rows.into_iter().map(sealed).collect();
        helpers
    }

    /// Lists the backends that get no new connections, and may still answer on their old ones.
    fn draining(&mut self, assessment: &Assessment<'_>, protocol: Protocol) -> WantedRow {
        let subject = &assessment.subject;
        let pools = || assessment.pools.values().filter(|it| it.is_reached && it.pool.protocol == protocol);
        let members = || pools().flat_map(|assessed| &assessed.members);
        let socket = |placed: &Placed<'_>| placed.member.socket();
        let mut listed: BTreeSet<_> = members().filter(|it| may_answer(it, protocol)).map(socket).collect();
        if protocol != Protocol::Udp && pools().next().is_some() {
            let serving: BTreeSet<_> = members().filter(|placed| placed.is_backend()).map(socket).collect();
            listed.extend(self.fading(subject, protocol, &(&serving | &listed)));
        }

        let (listed, mut backends) = (Vec::from_iter(listed), Backends::new());
        for (list, number) in listed.chunks(subject.context.settings.limits.list_entries.max(1)).zip(1..=u16::MAX) {
            list.iter().for_each(|backend| add(&mut backends, number, *backend));
        }
        helper(subject, RowRole::Draining, protocol, &backends)
    }

    /// The backends that left within the hour: the latest, and no more than one list may hold.
    fn fading(&mut self, subject: &Subject<'_>, protocol: Protocol, known: &BTreeSet<SocketAddr>) -> Vec<SocketAddr> {
        let Subject { spec, context, .. } = subject;
        let is_gone = |backend: &SocketAddr| !known.contains(backend) && is_unicast(backend.ip());
        let mut fading: Vec<_> = subject.rows_of(protocol).flat_map(|row| former_members(row, is_gone)).collect();
        fading.sort_unstable();
        fading.dedup();

        let is_draining = |it: &&StoredRow<'_>| it.row.role() == RowRole::Draining && it.protocol() == protocol;
        let stored = subject.helpers.iter().filter(is_draining).flat_map(StoredRow::backends).filter(is_gone);
        let mut earlier =
            Vec::from_iter(stored.filter(|it| fading.binary_search(it).is_err()).collect::<BTreeSet<_>>());
        let since = |backend| context.knowledge.departures.since(spec.id, (protocol, backend)).unwrap_or(context.now);
        earlier.sort_by_key(|backend| Reverse(since(*backend)));
        fading.append(&mut earlier);
        fading.truncate(context.settings.limits.list_entries);

        self.departed.extend(fading.iter().map(|backend| (protocol, *backend)));
        self.deadlines.extend(fading.iter().map(|backend| since(*backend) + FADE));
        fading.retain(|backend| context.now < since(*backend) + FADE);
        fading
    }
}

/// Whether it is out of `vips`, and its connections are to go on for as long as that lasts.
fn may_answer(placed: &Placed<'_>, protocol: Protocol) -> bool {
    match placed.standing.open {
        _ if placed.is_backend() || !is_unicast(placed.member.address.ip()) => false,
        OpenConnections::Stay => placed.standing.duty == Duty::Draining,
        OpenConnections::UdpMoves => protocol != Protocol::Udp,
        OpenConnections::Fade => false,
    }
}

/// The chosen backends of a row, without any that were no member of its pools.
fn former_members(stored: &StoredRow<'_>, is_chosen: impl Fn(&SocketAddr) -> bool) -> Vec<SocketAddr> {
    let mut chosen: Vec<_> = stored.backends().filter(is_chosen).collect();
    if !chosen.is_empty() {
        let pools =
            stored.row.external_ids.iter().filter(|(key, _)| matches!(Key::parse(key), Some(Ok(Key::Pool(..)))));
        let members = pools.flat_map(|(_, value)| keys::parse_members(value).flatten());
        let members: BTreeSet<_> = members.map(|(_, member)| member.socket()).collect();
        chosen.retain(|backend| members.contains(backend) || !stored.is_serving());
    }
    chosen
}

/// Makes OVN probe the members that no listener's check covers. Each pool gets a VIP port number, for its own timing.
fn probes(assessment: &Assessment<'_>, protocol: Protocol) -> WantedRow {
    let (mut backends, mut checks, mut members) = (Backends::new(), Vec::new(), Vec::new());
    let monitored = assessment.pools.values().filter_map(|it| Some((it, it.pool.monitor.as_ref()?)));
    for ((assessed, monitor), number) in monitored.zip(1..=u16::MAX) {
        let mut own = Backends::new();
        for placed in assessed.probed_aside().filter(|it| it.probed().mapping.target(it.probed().address).is_some()) {
            let (probed_with, port) = assessed.pool.probe_target(&placed.member);
            if probed_with == protocol {
                add(&mut own, number, SocketAddr::new(placed.probed().address, port));
                members.push(placed);
            }
        }
        if own.is_empty() {
            continue;
        }
        // They name no monitor, or the Python provider would take them for its own.
        let options = keys::timing_options(monitor.timing.within_limits());
        let check =
            |vip: &SocketAddr| CheckRow { vip: vip.to_string(), options: options.clone(), ..CheckRow::default() };
        checks.extend(own.keys().map(check));
        backends.append(&mut own);
    }
    let mut wanted = WantedRow { checks, ..helper(&assessment.subject, RowRole::Probes, protocol, &backends) };
    wanted.row.ip_port_mappings = mappings(members.iter().map(|placed| placed.probed()));
    let watched = members.iter().filter_map(|placed| placed.watched.as_ref());
    let subnets: keys::MonitorSubnets = watched.filter_map(|place| Some((place.address, place.subnet?))).collect();
    if !subnets.is_empty() {
        wanted.row.external_ids.insert(keys::MONITOR_SUBNETS.into(), keys::json(&subnets).into());
    }
    wanted
}

fn add(backends: &mut Backends, number: u16, backend: SocketAddr) {
    backends.entry(SocketAddr::new(made_up(backend.ip()), number)).or_default().insert(backend);
}

fn helper(subject: &Subject<'_>, role: RowRole, protocol: Protocol, backends: &Backends) -> WantedRow {
    let row = BalancerRow {
        name: keys::helper_name(subject.spec.id),
        protocol: protocol.to_string(),
        vips: backends.iter().map(|(vip, backends)| (vip.to_string().into(), keys::list(backends).into())).collect(),
        external_ids: role_key(role),
        options: [(keys::RESPONDER.into(), "none".into())].into_iter().collect(),
        ..BalancerRow::default()
    };
    WantedRow { row, checks: Vec::new() }
}

pub(super) fn role_key(role: RowRole) -> TextMap {
    role.text().map(|role| (keys::ROLE.into(), role.into())).into_iter().collect()
}

pub(super) fn sealed(mut wanted: WantedRow) -> WantedRow {
    let marker = Marker::default().seal(&wanted.row, wanted.checks.iter());
    wanted.row.external_ids.insert(keys::MARKER.into(), marker.into());
    wanted
}
