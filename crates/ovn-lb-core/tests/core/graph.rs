//! Load balancers as Octavia's REST API lists them.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::calls::{model, with};
use crate::requests::summary;
use crate::stage::*;

const UPDATE: &str = "PENDING_UPDATE";
const DELETE: &str = "PENDING_DELETE";

pub fn entry<T: DeserializeOwned>(mut entry: Value, id: Value, status: &str, updated_at: &str) -> T {
    let extra = json!({"id": id, "provisioning_status": status, "operating_status": "ONLINE", "updated_at": updated_at,
        "loadbalancers": [{"id": LB}], "listeners": [{"id": LISTENER}], "pools": [{"id": POOL}], "members": [{"id": FIRST}]});
    entry.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    serde_json::from_value(entry).unwrap()
}

/// `monitored()`, with these statuses for the load balancer, listener, pool, monitor and first member.
pub fn tree(statuses: [&str; 5], time: &str) -> Tree {
    let [balancer, listener, pool, monitor, first] = statuses.map(|it| if it.is_empty() { "ACTIVE" } else { it });
    let second = with(model("member"), "address", json!("10.0.2.12"));
    let members = vec![entry(model("member"), json!(FIRST), first, time), entry(second, json!(SECOND), "ACTIVE", time)];
    let monitor = entry(model("healthmonitor"), json!(MONITOR), monitor, time);
    Tree {
        loadbalancer: entry(model("loadbalancer"), json!(LB), balancer, time),
        listeners: vec![entry(
            with(model("listener"), "default_pool_id", json!(POOL)),
            json!(LISTENER),
            listener,
            time,
        )],
        pools: vec![entry(with(model("pool"), "healthmonitor_id", json!(MONITOR)), json!(POOL), pool, time)],
        healthmonitors: vec![monitor],
        members: [(POOL, members)].into(),
    }
}

pub fn graph(statuses: [&str; 5], time: &str) -> Graph {
    Graph::new(&tree(statuses, time)).unwrap()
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
        assert_eq!((graph.is_pending(), graph.operating.len()), (!report.is_empty(), 6));
    }
}

/// One listener and one pool, with the given pool and its only member.
fn small(pool: Value, member: Value, status: &str) -> Graph {
    let pools = vec![entry(pool, json!(POOL), "ACTIVE", "now")];
    let members = [(POOL, vec![entry(member, json!(FIRST), status, "now")])].into();
    Graph::new(&Tree { pools, members, healthmonitors: Vec::new(), ..tree([""; 5], "now") }).unwrap()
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
    assert_eq!(Stage::with(&spec).decode(), Stored::Marked(spec));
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
