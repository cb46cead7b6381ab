//! What only Octavia's REST API shows: requests that do not end, and fields that never reach OVN.

use std::time::Duration;

use super::problem::{Code, Problem};
use super::rows::difference;
use crate::octavia::{Ineffective, ListedLoadBalancer, Tree};
use crate::ovn::{Northbound, decode};

/// The leader finishes a lost request in well under half of this.
pub const PENDING_TOO_LONG: Duration = Duration::from_secs(120);

/// `age` says how long ago one of Octavia's timestamps was.
pub fn problems_in_octavia(tree: &Tree, age: impl Fn(&str) -> Option<Duration>) -> Vec<Problem> {
    let stuck = tree.summaries().filter(|it| it.provisioning.is_pending()).find_map(|it| {
        let minutes = age(it.changed_at?).filter(|age| *age >= PENDING_TOO_LONG)?.as_secs() / 60;
        let message =
            format!("{} {} has been {} for {minutes} minutes", it.object.kind(), it.object.uuid(), it.provisioning);
        let remedy = "octavia-ovn-agent status  # on each API host: one must lead, with recovery on";
        Some(Problem::new(Code::StuckRequest, message, remedy.into()))
    });
    let mut problems = Vec::from_iter(stuck);
    for Ineffective { object, field, reason, command } in tree.ineffective_fields() {
        let message = format!("{field} of {} {} has no effect: {reason}", object.kind(), object.uuid());
        let remedy = format!("openstack loadbalancer {command} {}", object.uuid());
        problems.push(Problem::new(Code::IneffectiveField, message, remedy));
    }
    problems
}

/// As much of a comparison as the list of load balancers allows. The rows must not have changed since it was asked for.
pub fn missing_listener(listed: &ListedLoadBalancer, northbound: &Northbound) -> Option<Problem> {
    if listed.provisioning_status.is_pending() {
        return None;
    }
    let stored = decode(northbound, listed.id);
    let in_rows = stored.unverified_spec()?;
    let lost = listed.listeners().find(|id| !in_rows.listeners.contains_key(id))?;
    Some(difference(listed.id, &format!("listener {lost} is missing")))
}
