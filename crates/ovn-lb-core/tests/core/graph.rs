//! Load balancers as Octavia's REST API lists them.

use ovn_lb_core::api::Graph;
use ovn_lb_core::*;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::calls::{model, with};
use crate::requests::summary;
use crate::world::*;

const UPDATE: &str = "PENDING_UPDATE";
const DELETE: &str = "PENDING_DELETE";

fn entry<T: DeserializeOwned>(mut entry: Value, id: Value, status: &str, updated_at: &str) -> T {
    let extra = json!({"id": id, "provisioning_status": status, "operating_status": "ONLINE", "updated_at": updated_at,
        "loadbalancers": [{"id": LB}], "pools": [{"id": POOL}], "members": [{"id": FIRST}]});
    entry.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    serde_json::from_value(entry).unwrap()
}

/// `monitored()`, with these statuses for the load balancer, listener, pool, monitor and first member.
pub fn graph(statuses: [&str; 5], time: &str) -> Graph {
    let [balancer, listener, pool, monitor, first] = statuses.map(|it| if it.is_empty() { "ACTIVE" } else { it });
    let second = with(model("member"), "address", json!("10.0.2.12"));
    let members = vec![entry(model("member"), json!(FIRST), first, time), entry(second, json!(SECOND), "ACTIVE", time)];
    let monitor = entry(model("healthmonitor"), json!(MONITOR), monitor, time);
    Graph::new(
        &entry(model("loadbalancer"), json!(LB), balancer, time),
        &[entry(with(model("listener"), "default_pool_id", json!(POOL)), json!(LISTENER), listener, time)],
        &[(entry(model("pool"), json!(POOL), pool, time), Some(monitor), members)],
    )
}

fn released(locks: &Locks) -> String {
    summary(&locks.success(&[].into(), &[].into(), &[].into()))
}

#[test]
fn what_is_being_deleted_is_left_out_and_reported() {
    let without_pool: Edit = |spec| (spec.pools, listener(spec).default_pool) = ([].into(), None);
    let cases: &[([&str; 5], Option<Edit>, usize, &str)] = &[
        ([""; 5], Some(|_| {}), 0, ""),
        ([UPDATE, UPDATE, UPDATE, "", "PENDING_CREATE"], Some(|_| {}), 0, "411 300 200 100"),
        (
            [UPDATE, "", UPDATE, "", DELETE],
            Some(|spec| drop(pool(spec).members.remove(&FIRST))),
            1,
            "411=DELETED 300 100",
        ),
        (["", "", "", DELETE, ""], Some(|spec| pool(spec).monitor = None), 0, "500=DELETED"),
        ([UPDATE, DELETE, "", "", ""], Some(|spec| spec.listeners.clear()), 0, "200=DELETED 100"),
        (
            [UPDATE, UPDATE, DELETE, "", ""],
            Some(without_pool),
            2,
            "411=DELETED 412=DELETED 500=DELETED 300=DELETED 200 100",
        ),
        ([DELETE, "", "", "", ""], None, 2, "411=DELETED 412=DELETED 500=DELETED 300=DELETED 200=DELETED 100=DELETED"),
    ];
    for (statuses, edit, leaving, report) in cases {
        let graph = graph(*statuses, "now");
        assert_eq!(graph.spec, Ok(edit.map(|edit| edited(monitored(), edit))), "{statuses:?}");
        assert_eq!((graph.leaving.len(), &*released(&graph.locks())), (*leaving, *report), "{statuses:?}");
        assert_eq!((graph.is_pending(), graph.shown.len()), (!report.is_empty(), 6));
    }
}

/// One listener and one pool, with the given pool and its only member.
fn small(pool: Value, member: Value, status: &str) -> Graph {
    Graph::new(
        &entry(model("loadbalancer"), json!(LB), "ACTIVE", "now"),
        &[entry(with(model("listener"), "default_pool_id", json!(POOL)), json!(LISTENER), "ACTIVE", "now")],
        &[(entry(pool, json!(POOL), "ACTIVE", "now"), None, vec![entry(member, json!(FIRST), status, "now")])],
    )
}

#[test]
fn a_leaving_member_without_a_subnet_was_on_the_vips() {
    let graph = small(model("pool"), with(model("member"), "subnet_id", Value::Null), DELETE);
    assert_eq!(graph.leaving[0].subnet, Some(subnet(FRONT)));
}

#[test]
fn a_pool_of_another_protocol_is_not_its_listeners() {
    let graph = small(with(model("pool"), "protocol", json!("UDP")), model("member"), "ACTIVE");
    let spec = graph.spec.unwrap().unwrap();
    assert_eq!(World::with(&spec).decode(), Stored::Marked(spec));
}

#[test]
fn a_childs_failure_leaves_its_parents_active() {
    let failure = |statuses| summary(&graph(statuses, "now").locks().failure());
    assert_eq!(failure([UPDATE, UPDATE, UPDATE, "", UPDATE]), "411=ERROR 300 200 100");
    assert_eq!(failure([UPDATE, "", "", "", ""]), "100=ERROR");
}

#[test]
fn a_failover_also_releases_what_had_failed() {
    let graph = graph([UPDATE, "", "ERROR", "", "ERROR"], "now");
    assert_eq!((&*released(&graph.locks()), &*released(&graph.failover_locks())), ("100", "411 300 100"));
}

#[test]
fn progress_shows_requests_and_not_health_reports() {
    let progress = |statuses, time| graph(statuses, time).progress;
    let pending = [UPDATE, "", "", "", ""];
    assert_eq!(progress([""; 5], "before"), progress([""; 5], "after"));
    assert_eq!(progress(pending, "before"), progress(pending, "before"));
    assert_ne!(progress(pending, "before"), progress(pending, "after"));
    assert_ne!(progress(pending, "before"), progress([UPDATE, "", "", "", DELETE], "before"));
}

#[test]
fn json_gives_a_graph_only_if_every_child_is_in_it() {
    let whole: Value = serde_json::from_str(include_str!("../../../../examples/octavia.json")).unwrap();
    let spec = Graph::from_json(&whole.to_string()).unwrap().spec.unwrap().unwrap();
    assert_eq!((spec.listeners.len(), spec.members().count()), (1, 2));
    assert_eq!(serde_json::from_value::<LoadBalancer>(json!(spec)).unwrap(), spec);
    for key in ["listeners", "pools", "members"] {
        let mut partial = whole.clone();
        partial.as_object_mut().unwrap().remove(key);
        assert!(Graph::from_json(&partial.to_string()).is_err(), "{key}");
    }
}
