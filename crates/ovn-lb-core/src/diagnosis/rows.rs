//! Rows that are not as asked, or that `ovn-northd` has not passed on.

use super::Case;
use super::delivery::Delivery;
use super::problem::{Code, Problem};
use crate::ovn::format::keys;
use crate::ovn::northbound::rows::BalancerRow;
use crate::ovn::{Northbound, Stored, decode};
use crate::plan::{Finding, diff};
use crate::spec::{LoadBalancerId, PortId};

pub(super) fn problems(case: &Case<'_>) -> Vec<Problem> {
    let id = case.spec.id;
    let plan = diff(case.northbound, case.wanted);
    let harmful: Vec<_> = plan.findings().iter().filter(|finding| moves_traffic(finding)).collect();
    let differs = harmful.first().map(|first| {
        let more = if harmful.len() > 1 { format!(", and {} more", harmful.len() - 1) } else { String::new() };
        difference(id, &format!("{first}{more}"))
    });
    let behind = case.surroundings.delivery.filter(|delivery| is_behind(case.northbound, delivery, id)).map(|_| {
        let message = format!("ovn-northd has not passed the rows of load balancer {id} on to Southbound");
        let remedy =
            "ovn-appctl -t ovn-northd status  # on its hosts: one must be active; else start it, or read its log";
        Problem::new(Code::NotInSouthbound, message, remedy.into()).if_it_lasts()
    });
    let lost = case.surroundings.delivery.filter(|_| behind.is_none()).and_then(|it| lost_group(case, it));
    differs.into_iter().chain(behind).chain(lost).collect()
}

fn lost_group(case: &Case<'_>, delivery: &Delivery) -> Option<Problem> {
    let mut groups = case.northbound.all_groups_of(case.spec.id);
    let lost = groups.find(|group| !group.ports.is_empty() && !delivery.has_group(group.name))?;
    let message = format!("ovn-northd has not passed the port group {:?} on to Southbound", lost.name);
    let remedy = "ovn-appctl -t ovn-northd inc-engine/recompute  # on the host of the active one";
    Some(Problem::new(Code::NotInSouthbound, message, remedy.into()).if_it_lasts())
}

/// The other findings are bookkeeping, in which rows of the Python provider differ all the time.
fn moves_traffic(finding: &Finding) -> bool {
    let entries = |list: &Option<String>| {
        let mut entries: Vec<_> =
            list.iter().flat_map(|list| list.split(',')).filter(|it| !it.is_empty()).map(str::to_lowercase).collect();
        entries.sort_unstable();
        entries
    };
    match finding {
        Finding::Backends { found, wanted, .. } => entries(found) != entries(wanted),
        other => matches!(
            other,
            Finding::Detached { .. }
                | Finding::MissingRow { .. }
                | Finding::Access
                | Finding::AclsRemoved
                | Finding::Excerpts
        ),
    }
}

pub(super) fn difference(id: LoadBalancerId, what: &str) -> Problem {
    let message = format!("OVN does not hold load balancer {id} as Octavia has it: {what}");
    let remedy = format!("octavia-ovn-db-sync-util --loadbalancer {id}  # a leading agent does this by itself");
    Problem::new(Code::DiffersFromOctavia, message, remedy).if_it_lasts()
}

/// The problem of rows that the leader has left as they are, given what a comparison with Octavia finds now.
pub fn disputed(id: LoadBalancerId, findings: &[Finding]) -> Option<Problem> {
    let first = findings.iter().find(|finding| moves_traffic(finding)).or(findings.first())?;
    let message =
        format!("Octavia contradicts the rows of load balancer {id}, and may read a database that lags: {first}");
    let remedy = format!("octavia-ovn-db-sync-util --loadbalancer {id}  # once you know that Octavia is right");
    Some(Problem::new(Code::DiffersFromOctavia, message, remedy))
}

pub(super) fn displaced(id: LoadBalancerId, rival: PortId) -> Problem {
    let message = format!(
        "the VIP port of load balancer {id} is gone or has moved, and port {rival} has its address, so it gets no rows"
    );
    let remedy = format!("openstack loadbalancer delete --cascade {id}  # and make it again on a free address");
    Problem::new(Code::DiffersFromOctavia, message, remedy)
}

/// The problem of a load balancer that Octavia has, and whose rows give no spec.
pub fn without_rows(northbound: &Northbound, id: LoadBalancerId) -> Option<Problem> {
    match decode(northbound, id) {
        Stored::Absent => Some(difference(id, "it has no rows")),
        Stored::Damaged(damage) => Some(difference(id, &format!("its rows cannot be decoded, as {damage}"))),
        _ => None,
    }
}

/// The problem of rows whose load balancer Octavia does not list.
pub fn unknown_to_octavia(id: LoadBalancerId) -> Problem {
    let message = format!("OVN has rows of load balancer {id}, which Octavia does not have");
    let remedy = "octavia-ovn-db-sync-util --prune --dry-run  # then without --dry-run";
    Problem::new(Code::DiffersFromOctavia, message, remedy.into())
}

/// Whether Southbound balances otherwise than Northbound says.
pub fn is_behind(northbound: &Northbound, delivery: &Delivery, id: LoadBalancerId) -> bool {
    let rows = northbound.rows_of(id);
    // An agent adds such a key to Southbound for a moment.
    let lists =
        |row: &BalancerRow| Vec::from_iter(row.vips.clone().into_iter().filter(|(vip, _)| !keys::is_respelt(vip)));
    let is_same = |one: &BalancerRow, other: &BalancerRow| one.protocol == other.protocol && lists(one) == lists(other);
    // Older releases of OVN pass on only what a switch carries.
    let mut due = rows.iter().filter(|stored| {
        !stored.row.vips.is_empty() && northbound.carriers_of(stored.uuid).any(|it| northbound.switch(it).is_some())
    });
    due.any(|stored| !delivery.rows_of(id).any(|passed| is_same(passed, stored.row)))
        || delivery.rows_of(id).any(|passed| !passed.vips.is_empty() && !rows.iter().any(|it| is_same(passed, it.row)))
}
