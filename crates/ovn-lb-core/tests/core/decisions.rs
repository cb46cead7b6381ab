//! Whom `decide` believes, for each cause and each state of the rows.

use ovn_lb_testkit::{Port, id};
use ovsdb_proto::Updates;
use serde_json::json;

use crate::calls::{model, parse, with};
use crate::stage::*;

/// What Octavia has: the same as the rows, but for one weight.
fn in_octavia() -> LoadBalancer {
    edited(web(), |spec| server(spec, SECOND).weight = 7)
}

/// Absent, marked, unmarked, edited, damaged and newer rows.
fn worlds() -> [Stage; 6] {
    let with_key = |key: &str, value| edited(Stage::with(&web()), |world| world.set_key("external_ids", key, value));
    let (edit, newer) = (with_key("enabled", Some("False")), with_key(MARKER, Some(r#"{"version":9}"#)));
    let all = [Stage::new(), Stage::with(&web()), with_key(MARKER, None), edit, with_key("neutron:vip", None), newer];
    all.map(|world| edited(world, Stage::sync))
}

fn word(decision: Decision) -> String {
    match decision {
        Decision::NeedsOctavia(source) => format!("{source:?}"),
        Decision::Skip(Skip::NewerMarker(_)) => "Newer".into(),
        Decision::Skip(skip) => format!("{skip:?}"),
        Decision::Proceed(intent) => match intent.spec() {
            None => "remove",
            Some(_) if intent.mandate().is_provisional => "attach",
            Some(spec) if spec.members().any(|(_, member)| member.weight == 7) => "octavia",
            Some(_) => "rows",
        }
        .into(),
    }
}

#[test]
fn each_cause_meets_each_state_of_the_rows() {
    let call = |method, arguments| parse(method, &arguments).unwrap();
    let update = call("member_update", json!({"old": model("member"), "new": {"backup": true}}));
    let contradicting = call("member_update", json!({"old": with(model("member"), "weight", json!(3)), "new": {}}));
    let delete = call("loadbalancer_delete", json!({"loadbalancer": model("loadbalancer")}));
    let failover = call("loadbalancer_failover", json!({"loadbalancer_id": LB}));
    let recovery = Cause::Recovery { progress: crate::graph::graph(["PENDING_UPDATE"; 5], "").progress };
    let table = [
        // The columns: absent, marked, unmarked, edited, damaged, newer.
        (Cause::Request(&update), "unread", "GetSocket rows GetSocket GetSocket GetSocket GetSocket"),
        (Cause::Request(&update), "doubted", "GetSocket GetSocket GetSocket GetSocket GetSocket GetSocket"),
        (Cause::Request(&update), "socket", "octavia rows octavia octavia octavia octavia"),
        (Cause::Request(&update), "gone", "Gone rows Gone Gone Gone Gone"),
        (Cause::Request(&contradicting), "socket", "octavia octavia octavia octavia octavia octavia"),
        (Cause::Request(&delete), "unread", "remove remove remove remove remove remove"),
        (Cause::Request(&failover), "unread", "RestApi RestApi RestApi RestApi RestApi RestApi"),
        (Cause::Request(&failover), "pending", "octavia octavia octavia octavia octavia octavia"),
        (Cause::Request(&failover), "graph", "GetSocket GetSocket GetSocket GetSocket GetSocket GetSocket"),
        (Cause::Event, "unread", "RestApi rows rows attach RestApi Newer"),
        (Cause::Event, "doubted", "RestApi attach attach attach RestApi Newer"),
        (Cause::Event, "edited", "BeingEdited attach attach attach BeingEdited BeingEdited"),
        (Cause::Repair, "unread", "RestApi RestApi RestApi RestApi RestApi RestApi"),
        (Cause::Repair, "edited", "BeingEdited BeingEdited BeingEdited BeingEdited BeingEdited BeingEdited"),
        (Cause::Repair, "graph", "octavia octavia rows octavia octavia Newer"),
        (Cause::Repair, "pending", "Pending Pending Pending Pending Pending Pending"),
        (Cause::Repair, "socket", "Pending Pending Pending octavia octavia Newer"),
        (Cause::Repair, "gone", "remove remove Gone remove remove Gone"),
        (recovery, "pending", "octavia rows octavia octavia octavia octavia"),
        (recovery, "socket", "RestApi RestApi RestApi RestApi RestApi RestApi"),
        (recovery, "gone", "Gone Gone Gone Gone Gone Gone"),
        (recovery, "graph", "MovedOn MovedOn MovedOn MovedOn MovedOn MovedOn"),
        (Cause::Sync, "graph", "octavia octavia octavia octavia octavia Newer"),
        (Cause::Sync, "pending", "Pending Pending Pending Pending Pending Pending"),
        (Cause::SyncAndPrune, "graph", "octavia octavia octavia octavia octavia Newer"),
        (Cause::SyncAndPrune, "gone", "Gone Gone Gone Gone Gone Gone"),
        (Cause::Removal, "unread", "Existence Existence Existence Existence Existence Existence"),
        (Cause::Removal, "graph", "Exists Exists Exists Exists Exists Exists"),
        (Cause::Removal, "gone", "remove remove remove remove remove remove"),
    ];
    let worlds = worlds();
    for (cause, known, expected) in table {
        let mut graph = crate::graph::graph([if known == "pending" { "PENDING_UPDATE" } else { "" }; 5], "");
        graph.spec = Ok(Some(in_octavia()));
        let answer = match known {
            "graph" | "pending" => Some(Answer::Graph(graph)),
            "socket" => Some(Answer::Spec(Ok(in_octavia()))),
            "gone" => Some(Answer::Gone),
            _ => None,
        };
        let decisions = worlds.iter().map(|world| {
            let reading = answer.clone().map(|answer| Reading::new(world.nb.fingerprint(LB), answer));
            let mut evidence = Evidence::new(&world.nb, reading.as_ref());
            (evidence.is_doubted, evidence.is_being_edited) = (known == "doubted", known == "edited");
            word(decide(LB, cause, evidence))
        });
        assert_eq!(decisions.collect::<Vec<_>>().join(" "), expected, "{cause:?}, {known}");
    }
}

#[test]
fn a_recovery_takes_only_what_is_pending_from_a_reading_that_may_be_old() {
    const UPDATE: &str = "PENDING_UPDATE";
    let rows = edited(monitored(), |spec| listener(spec).allowed_cidrs.extend("10.0.0.0/8".parse::<IpNet>()));
    let in_octavia = edited(monitored(), |spec| {
        spec.enabled = false;
        pool(spec).algorithm = Algorithm::SourceIp;
        pool(spec).members.values_mut().for_each(|member| member.weight = 5);
        pool(spec).monitor.as_mut().unwrap().enabled = false;
    });
    let cases: [([&str; 5], Edit); 4] = [
        ([UPDATE, UPDATE, "", "", ""], |spec| listener(spec).allowed_cidrs.clear()),
        ([UPDATE, UPDATE, UPDATE, "", ""], |spec| pool(spec).algorithm = Algorithm::SourceIp),
        ([UPDATE, UPDATE, UPDATE, UPDATE, ""], |spec| pool(spec).monitor.as_mut().unwrap().enabled = false),
        ([UPDATE, UPDATE, UPDATE, "", UPDATE], |spec| server(spec, FIRST).weight = 5),
    ];
    for (statuses, edit) in cases {
        let (mut world, mut graph) = (Stage::with(&rows), crate::graph::graph(statuses, ""));
        graph.spec = Ok(Some(in_octavia.clone()));
        let cause = Cause::Recovery { progress: graph.progress };
        world.carry_out(cause, Some(&Reading::new(world.nb.fingerprint(LB), Answer::Graph(graph)))).unwrap();
        assert_eq!(world.decode(), Stored::Marked(edited(rows.clone(), edit)), "{statuses:?}");
    }
}

#[test]
fn no_event_removes_the_acls_of_rows_without_a_marker() {
    let mut world =
        Stage::with(&edited(web(), |spec| listener(spec).allowed_cidrs.extend("10.0.0.0/8".parse::<IpNet>())));
    world.set_key("external_ids", MARKER, None);
    world.carry_out(Cause::Event, None).unwrap();
    assert!(world.nb.has_acls(LB));
}

#[test]
fn rows_that_octavia_does_not_know_go_only_if_the_vip_port_is_gone_too() {
    let [_, marked, _, edited, damaged, _] = worlds();
    for mut world in [marked, edited, damaged] {
        let (gone, port) = (Reading::new(world.nb.fingerprint(LB), Answer::Gone), PortId(id(1010)));
        world.answers.exists.insert(port, true);
        assert_eq!(world.carry_out(Cause::Repair, Some(&gone)).unwrap_err(), Obstacle::VipPortRemains);
        world.answers.exists.insert(port, false);
        world.carry_out(Cause::Repair, Some(&gone)).unwrap();
        assert_eq!(world.decode(), Stored::Absent);
    }
}

#[test]
fn a_vip_whose_address_is_another_ports_gets_no_rows() {
    let (mut world, rival) = (Stage::with(&web()), Port { id: id(77), ..port(FRONT, 10) });
    world.cloud.remove_port(id(1010));
    world.cloud.put_port(&rival);
    assert!(matches!(world.sync_with(&web()), Err(Obstacle::Ask(_))));
    world.answers.exists.insert(PortId(id(1010)), false);
    let planned = world.sync_with(&web()).unwrap();
    assert_eq!(
        (world.decode(), planned.statuses()[&Object::LoadBalancer(LB)]),
        (Stored::Absent, OperatingStatus::Error)
    );
}

#[test]
fn an_additional_vip_keeps_its_port_where_octavia_leaves_it_out() {
    let spec = |vip| edited(web(), |spec| spec.additional_vips.extend([vip]));
    for mut world in [Stage::new(), Stage::with(&spec(vip6(10)))] {
        world.sync_with(&spec(edited(vip6(10), |vip| vip.port = None))).unwrap();
        assert_eq!(world.decode(), Stored::Marked(spec(vip6(10))));
    }
}

#[test]
fn a_restore_casts_doubt_on_the_load_balancers_that_it_changes() {
    let mut world = Stage::with(&web());
    let other = edited(web(), |spec| spec.id = LoadBalancerId(id(101)));
    world.cloud.restore(&world.cloud.nb.clone());
    world.converge(&other);
    let (backup, earlier) = (world.cloud.nb.clone(), world.nb.clone());
    world.converge(&in_octavia());
    assert_eq!((world.changes.restored.len(), world.nb.marked_differently_from(&earlier)), (0, [LB].into()));
    world.cloud.restore(&backup);
    world.sync();
    assert_eq!(world.changes.restored, [LB].into());
}

/// Rows that the Python provider 6.0.1 wrote in the lab, and the intent of an event on them.
fn old_release(case: &str) -> (Northbound, LoadBalancer, Box<Intent>) {
    let all: serde_json::Value = serde_json::from_str(include_str!("legacy_6_0_1.json")).unwrap();
    let northbound = Northbound::load(Updates::from_json(&all[case].to_string())).unwrap();
    let id = northbound.load_balancers().pop_first().unwrap();
    let Stored::Unmarked(spec) = decode(&northbound, id) else { panic!("{case} does not open") };
    let Decision::Proceed(intent) = decide(id, Cause::Event, Evidence::new(&northbound, None)) else {
        panic!("{case}")
    };
    (northbound, spec, intent)
}

#[test]
fn an_old_releases_disabled_load_balancer_serves_until_a_sync_that_says_so() {
    let (northbound, spec, event) = old_release("disabled");
    let subnets = spec.members().filter_map(|(_, member)| Some((member.subnet?, None))).collect();
    let knowledge = Knowledge { subnets, ..Knowledge::default() };
    let context = Context { knowledge: &knowledge, ..Context::new(&northbound) };
    assert!(plan(&event, &context).unwrap().plan.is_empty());
    let adoption = diff(&northbound, &render(&spec, &context).unwrap());
    assert_eq!(adoption.findings()[0], Finding::ServesWhileDisabled);
}

#[test]
fn no_event_puts_back_a_member_that_an_old_release_may_have_disabled() {
    for case in ["member_disabled_under_monitor", "monitor_after_disabled_member"] {
        assert!(old_release(case).2.mandate().is_provisional, "{case}");
    }
    for case in ["enabled_again", "pool_created_disabled", "ipv6_second_listener"] {
        assert!(!old_release(case).2.mandate().is_provisional, "{case}");
    }
}
