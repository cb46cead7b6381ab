//! The rows that no client is led through. Their VIPs are made up.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use super::attachments::Attachment;
use super::row::{WantedRow, check, mappings};
use crate::member::Duty;
use crate::member::assess::{Assessment, Subject};
use crate::member::pool::{AssessedPool, Placed};
use crate::member::standing::Role;
use crate::ovn::format::keys;
use crate::ovn::format::layout::{RowRole, made_up};
use crate::ovn::format::marker::Marker;
use crate::ovn::northbound::rows::BalancerRow;
use crate::settings::Limits;
use crate::spec::{LoadBalancerId, Protocol};

/// Every helper row that the load balancer needs now.
pub(super) fn all(assessment: &Assessment<'_>, attachments: &[Attachment]) -> Vec<WantedRow> {
    let Subject { spec, context, .. } = assessment.subject;
    let mut rows = Vec::new();
    for protocol in [Protocol::Tcp, Protocol::Udp] {
        rows.extend(probes(spec.id, assessment, protocol));
    }
    // A router without a gateway translates every reply anyway.
    if attachments.iter().any(|attachment| attachment.has_gateway) {
        for protocol in spec.protocols() {
            rows.extend(draining(spec.id, assessment, protocol, context.settings.limits));
        }
    }
    rows
}

/// For each made-up VIP, its backends.
type Backends = BTreeMap<SocketAddr, BTreeSet<SocketAddr>>;

fn add(backends: &mut Backends, number: u16, backend: SocketAddr) {
    backends.entry(SocketAddr::new(made_up(backend.ip()), number)).or_default().insert(backend);
}

fn helper(id: LoadBalancerId, role: RowRole, protocol: Protocol, backends: &Backends) -> WantedRow {
    let row = BalancerRow {
        name: id.to_string(),
        protocol: protocol.to_string(),
        vips: backends.iter().map(|(vip, backends)| (vip.to_string(), keys::list(backends))).collect(),
        external_ids: role.text().map(|role| (keys::ROLE.into(), role.into())).into_iter().collect(),
        options: [(keys::RESPONDER.into(), "none".into())].into_iter().collect(),
        ..BalancerRow::default()
    };
    WantedRow { row, checks: Vec::new() }
}

fn sealed(mut wanted: WantedRow) -> Option<WantedRow> {
    wanted.row.external_ids.insert(keys::MARKER.into(), Marker::default().seal(&wanted.row, wanted.checks.iter()));
    wanted.row.has_backends().then_some(wanted)
}

/// Makes OVN probe the pools that have a `monitor_port`. Each pool gets a VIP port number, for its own timing.
fn probes(id: LoadBalancerId, assessment: &Assessment<'_>, protocol: Protocol) -> Option<WantedRow> {
    let (mut backends, mut checks, mut members) = (Backends::new(), Vec::new(), Vec::new());
    let pools = assessment.pools.iter().filter(|(_, assessed)| assessed.needs_probe_row);
    for ((pool_id, AssessedPool { pool, members: all, .. }), number) in pools.zip(1..=u16::MAX) {
        let mut own = Backends::new();
        for placed in all.iter().filter(|placed| placed.is_on_duty && placed.role != Role::Unusable) {
            let (probed_with, port) = pool.probe_target(&placed.member);
            if probed_with == protocol {
                add(&mut own, number, SocketAddr::new(placed.member.address.ip(), port));
                members.push(placed);
            }
        }
        checks
            .extend(own.keys().filter_map(|vip| Some(check(*pool_id, pool.monitor.as_ref()?, vip.ip(), Some(number)))));
        backends.append(&mut own);
    }
    let mut wanted = WantedRow { checks, ..helper(id, RowRole::Probes, protocol, &backends) };
    wanted.row.ip_port_mappings = mappings(members.into_iter());
    sealed(wanted)
}

/// Lists the members that get no new connections, and may still answer on their old ones.
fn draining(id: LoadBalancerId, assessment: &Assessment<'_>, protocol: Protocol, limits: Limits) -> Option<WantedRow> {
    let may_answer = |placed: &&Placed<'_>| match placed.standing.duty {
        Duty::Draining => true,
        Duty::Failing | Duty::ChassisDead => {
            !placed.is_backend() && placed.place.port.is_some_and(|it| it.1.is_up != Some(false))
        }
        _ => false,
    };
    let mut backends = Backends::new();
    let pools = assessment.pools.values().filter(|assessed| assessed.is_reached && assessed.pool.protocol == protocol);
    let members = pools.flat_map(|assessed| &assessed.members).filter(may_answer);
    let listed = Vec::from_iter(members.map(|placed| placed.member.socket()).collect::<BTreeSet<_>>());
    for (list, number) in listed.chunks(limits.list_entries.max(1)).zip(1..=u16::MAX) {
        list.iter().for_each(|backend| add(&mut backends, number, *backend));
    }
    sealed(helper(id, RowRole::Draining, protocol, &backends))
}
