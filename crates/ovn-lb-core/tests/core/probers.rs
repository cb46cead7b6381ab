//! Monitors that need the prober: their calls, orders, ACLs and verdicts.

use ovn_lb_core::OperatingStatus::{Error, NoMonitor, Online};
use ovn_lb_core::prober::{RowName, Verdict};
use ovn_lb_testkit::{Columns, Port};
use serde_json::json;

use crate::calls::{model, with};
use crate::stage::*;

pub fn http() -> LoadBalancer {
    edited(monitored(), |spec| set_probe(spec, Probe::Check(Check::Http(HttpCheck::default()))))
}

/// A world with a prober that has its port on `BACK`.
fn probed() -> Stage {
    let mut world = Stage::new();
    world.start_prober("east");
    world.link_prober(BACK);
    world
}

fn statuses(wanted: &Wanted) -> [OperatingStatus; 2] {
    [FIRST, SECOND].map(|member| wanted.statuses[&Object::Member(member)])
}

fn acls(world: &Stage) -> Vec<&str> {
    world.cloud.nb.rows("ACL").map(|(_, acl)| acl.text("match")).collect()
}

/// What the ACLs let the prober reach.
fn opened(world: &Stage) -> Vec<String> {
    let sets = world.cloud.nb.rows("Address_Set").filter_map(|(_, set)| set.get("addresses"));
    sets.flat_map(|set| set.atoms()).map(|it| it.as_str().unwrap().into()).collect()
}

fn pass(world: &mut Stage, members: &[MemberId]) {
    world.write([Verdict::write(LB, members.iter().map(|member| (*member, &Verdict::Passing)))]);
}

fn live_checks(world: &Stage) -> usize {
    world.cloud.nb.rows(CHECKS).filter(|(_, check)| !check.text("vip").is_empty()).count()
}

#[test]
fn verdicts_decide_who_serves_until_the_last_prober_is_gone() {
    let (mut world, spec) = (probed(), http());
    assert_eq!(statuses(&world.converge(&spec)), [NoMonitor, NoMonitor]);
    assert_eq!(world.decode(), Stored::Marked(spec.clone()));
    assert!(world.key(MARKER).unwrap().starts_with(r#"{"version":2"#));
    let stored = r#"{"type":"HTTP","method":"GET","path":"/","is_http_1_1":false,"expected_codes":"200"}"#;
    assert!(world.key(MARKER).unwrap().contains(&format!(r#""checks":{{"{POOL}":{stored}}}"#)));
    assert!(world.entries("ip_port_mappings").is_empty());
    let set = format!("$octavia_prober_addresses_{}_{}", LB.0.simple(), subnet(BACK).0.simple());
    let there = format!(r#"inport == "{}" && ip4.dst == {set}"#, port(BACK, 7).id);
    let back = format!("eth.dst == 02:02:02:02:02:02 && ip4.src == {set}");
    assert_eq!(edited(acls(&world), |all| all.sort_unstable()), [&back, &back, &there, &there]);
    assert_eq!(opened(&world), ["10.0.2.11", "10.0.2.12"]);

    world.write([Verdict::write(LB, [(FIRST, &Verdict::Passing), (SECOND, &Verdict::Failing("503".into()))])]);
    let wanted = world.converge(&spec);
    assert_eq!((statuses(&wanted), wanted.probe_reasons[&SECOND].as_str()), ([Online, Error], "503"));
    assert!(!world.entries("vips").concat().contains("10.0.2.12"));

    world.write([RowName::of_chassis("east").delete()]);
    assert_eq!(statuses(&world.converge(&spec)), [NoMonitor, NoMonitor]);
    assert_eq!(world.entries("vips"), ["10.0.1.10:80=10.0.2.11:8080"]);
    assert_eq!(world.nb.prober_rows().verdict(LB, SECOND), None);

    let alone = edited(spec, |spec| server(spec, FIRST).enabled = false);
    assert_eq!(world.converge(&alone).statuses[&Object::Member(SECOND)], NoMonitor);
    assert_eq!(world.entries("vips"), ["10.0.1.10:80=10.0.2.12:8080"]);
}

#[test]
fn a_member_whose_silence_may_be_the_probers_fault_serves_if_no_other_can() {
    let (mut world, spec) = (probed(), http());
    world.converge(&spec);
    for (other, serving) in [(Verdict::Passing, "10.0.2.11"), (Verdict::Failing("503".into()), "10.0.2.12")] {
        world.write([Verdict::write(LB, [(FIRST, &other), (SECOND, &Verdict::Unheard)])]);
        assert_eq!(statuses(&world.converge(&spec))[1], Error);
        assert_eq!(world.entries("vips"), [format!("10.0.1.10:80={serving}:8080")]);
    }
}

#[test]
fn a_port_that_is_down_is_not_probed() {
    let mut world = probed();
    world.cloud.put_port(&Port { up: Some(false), host: "node12".into(), ..port(BACK, 12) });
    assert_eq!(world.converge(&http()).duties[&SECOND], Duty::ServerOff);
    assert!(world.nb.prober_rows().orders(LB).map(|(member, _)| member).eq([FIRST]));
}

#[test]
fn the_prober_is_sent_only_to_the_tenants_own_servers() {
    let strangers =
        [Port { project: "other".into(), ..port(BACK, 12) }, port(BACK, 12).labelled("", "network:dhcp", "")];
    for stranger in strangers {
        let mut world = probed();
        world.cloud.put_port(&stranger);
        assert_eq!(world.converge(&http()).duties[&SECOND], Duty::BeyondProber);
        assert!(world.nb.prober_rows().orders(LB).map(|(member, _)| member).eq([FIRST]));
        assert_eq!(opened(&world), ["10.0.2.11"]);
    }
}

#[test]
fn orders_and_acls_go_with_the_monitor_and_in_the_plain_form() {
    for (spec, plain_form) in [(web(), false), (http(), true)] {
        let mut world = probed();
        world.converge(&http());
        assert!(!world.nb.has_acls(LB));
        world.settings.form = if plain_form { Form::Plain } else { Form::Full };
        world.converge(&spec);
        assert!(acls(&world).is_empty() && opened(&world).is_empty() && world.nb.prober_rows().is_unused(subnet(BACK)));
        assert!(world.key(MARKER).unwrap().starts_with(r#"{"version":1"#));
    }
}

#[test]
fn every_http_field_is_taken_from_a_create_and_an_update() {
    let settings = Settings::default();
    let old = ["type", "http_method", "url_path", "expected_codes", "http_version", "domain_name"]
        .into_iter()
        .zip([json!("HTTPS"), json!("HEAD"), json!("/x"), json!("200, 204"), json!(1.1), json!("web.example")])
        .fold(model("healthmonitor"), |model, (field, value)| with(model, field, value));
    let create = json!({"healthmonitor": old}).to_string();
    let call = Call::parse("health_monitor_create", &create, settings).unwrap();
    let refusal =
        crate::controller::Controller::new(Stage::with(&web()).cloud, Some(web())).request(&call).unwrap_err();
    assert!(refusal.to_string().contains("octavia-ovn-prober"));
    let ping =
        |kind: &str| if kind == "healthmonitor" { with(model(kind), "type", json!("PING")) } else { model(kind) };
    let whole = crate::calls::parse("loadbalancer_create", &crate::calls::graph(ping)).unwrap();
    let refusal = crate::controller::Controller::new(Stage::new().cloud, None).request(&whole).unwrap_err();
    assert!(refusal.to_string().contains("PING"), "{refusal}");

    let mut world = probed();
    world.converge(&web());
    let mut apply = |method, arguments: &str| {
        let call = Call::parse(method, arguments, settings).unwrap();
        let Decision::Proceed(intent) = decide(LB, Cause::Request(&call), Evidence::new(&world.nb, None)) else {
            panic!("{method} is not carried out");
        };
        world.converge(intent.spec().unwrap());
        intent.spec().unwrap().pools[&POOL].check().unwrap().http().unwrap().clone()
    };
    let member = "10.0.2.11:80".parse().unwrap();
    let check = apply("health_monitor_create", &create);
    assert_eq!(check.request(member), "HEAD /x HTTP/1.1\r\nHost: web.example\r\nConnection: close\r\n\r\n");
    assert_eq!([200, 202, 204].map(|status| check.expects(status)), [true, false, true]);

    let update = json!({"old": old, "new": {"expected_codes": "200-204", "domain_name": null}});
    let check = apply("health_monitor_update", &update.to_string());
    assert_eq!(check.request(member), "HEAD /x HTTP/1.1\r\nHost: 10.0.2.11:80\r\nConnection: close\r\n\r\n");
    assert_eq!([199, 202, 205].map(|status| check.expects(status)), [false, true, false]);
}

#[test]
fn a_members_life_changes_no_acl_and_no_check() {
    let mut world = probed();
    world.settings.probe_with = ProbeWith::Prober;
    let costly = |world: &Stage| {
        ["ACL", "Port_Group", CHECKS].map(|table| format!("{:?}", Vec::from_iter(world.cloud.nb.rows(table))))
    };
    world.converge(&monitored());
    let before = costly(&world);
    let third = |edit: fn(&mut Member)| {
        edited(monitored(), |spec| drop(pool(spec).members.insert(THIRD, edited(member(BACK, 13), edit))))
    };
    for spec in [third(|it| it.port = 9), third(|it| it.weight = 0), third(|it| it.enabled = false), monitored()] {
        world.converge(&spec);
        pass(&mut world, &[FIRST]);
        world.converge(&spec);
        assert_eq!((costly(&world), live_checks(&world)), (before.clone(), 0));
    }
}

#[test]
fn a_switch_of_who_probes_changes_no_status_and_brings_back_no_failed_member() {
    let (mut world, spec) = (probed(), monitored());
    world.converge(&spec);
    world.probe(&[(11, true), (12, false)]);
    assert_eq!(statuses(&world.converge(&spec)), [Online, Error]);

    world.settings.probe_with = ProbeWith::Prober;
    assert_eq!((statuses(&world.converge(&spec)), live_checks(&world)), ([Online, Error], 1));
    assert_eq!(world.nb.prober_rows().orders(LB).count(), 2);
    pass(&mut world, &[FIRST]);
    assert_eq!(statuses(&world.converge(&spec)), [Online, Error]);
    assert_eq!(world.entries("vips"), ["10.0.1.10:80=10.0.2.11:8080"]);
    world.write([Verdict::write(LB, [(SECOND, &Verdict::Failing("connection refused".into()))])]);
    assert_eq!((statuses(&world.converge(&spec)), live_checks(&world)), ([Online, Error], 0));

    world.probe(&[]);
    world.settings.probe_with = ProbeWith::Ovn;
    assert_eq!(statuses(&world.converge(&spec)), [Online, Error]);
    assert_eq!((world.entries("vips"), opened(&world)), (vec!["10.0.1.10:80=10.0.2.11:8080".into()], vec![]));
}

#[test]
fn ovn_keeps_what_the_prober_cannot_reach_or_is_in_doubt_of() {
    let is_ovns =
        |world: &Stage| ["10.0.2.11", "10.0.2.12"].map(|it| world.entries("ip_port_mappings").concat().contains(it));
    let mut world = probed();
    world.settings.probe_with = ProbeWith::Prober;
    world.converge(&monitored());
    assert_eq!(is_ovns(&world), [false, false]);
    world.write([Verdict::write(LB, [(FIRST, &Verdict::Passing), (SECOND, &Verdict::Unreachable)])]);
    world.converge(&monitored());
    assert_eq!(is_ovns(&world), [false, true]);
    world.write([RowName::of_chassis("east").delete()]);
    world.converge(&monitored());
    assert_eq!((is_ovns(&world), live_checks(&world)), ([true, true], 1));
}

#[test]
fn an_address_pair_is_probed_unless_another_project_could_hold_it() {
    let spec = edited(http(), |spec| *server(spec, SECOND) = member(BACK, 222));
    for (project, expected) in [(PROJECT, vec!["10.0.2.11", "10.0.2.222"]), ("other", vec!["10.0.2.11"])] {
        let mut world = probed();
        for (host, project) in [(12, PROJECT), (13, project)] {
            world.cloud.put_port(&Port { project: project.into(), pairs: "10.0.2.222".into(), ..port(BACK, host) });
        }
        world.converge(&spec);
        assert_eq!(opened(&world), expected);
    }
}

fn watched(spec: LoadBalancer) -> LoadBalancer {
    edited(spec, |spec| server(spec, SECOND).monitor_address = Some(member(BACK, 13).address.ip()))
}

#[test]
fn a_monitor_address_decides_for_its_member_while_that_is_switched_on() {
    let (mut world, spec) = (Stage::new(), watched(monitored()));
    world.converge(&spec);
    assert_eq!(world.decode(), Stored::Marked(spec.clone()));
    world.probe(&[(11, true), (13, false)]);
    assert_eq!(statuses(&world.converge(&spec)), [Online, Error]);
    assert_eq!(world.entries("vips"), ["10.0.1.10:80=10.0.2.11:8080"]);
    world.probe(&[(11, true), (13, true)]);
    assert_eq!(statuses(&world.converge(&spec)), [Online, Online]);
    world.cloud.put_port(&Port { up: Some(false), ..port(BACK, 12) });
    world.now += std::time::Duration::from_secs(100);
    world.converge(&spec);
    world.now += std::time::Duration::from_secs(100);
    assert_eq!(world.converge(&spec).duties[&SECOND], Duty::ServerOff);
}

#[test]
fn another_projects_server_is_no_monitor_address() {
    for spec in [watched(monitored()), watched(http())] {
        let mut world = probed();
        world.cloud.put_port(&Port { project: "other".into(), ..port(BACK, 13) });
        assert_eq!(statuses(&world.converge(&spec))[1], NoMonitor);
        let rows = format!("{:?}", Vec::from_iter(world.cloud.nb.rows(TABLE).map(|(_, row)| &row["vips"])));
        assert!(!rows.contains("10.0.2.13") && !opened(&world).contains(&"10.0.2.13".into()));
    }
}

#[test]
fn a_monitor_that_probes_nobody_is_a_problem() {
    let mut world = probed();
    world.converge(&http());
    assert!(!crate::diagnosis::codes(&mut world, &http(), None, None).contains(&diagnosis::Code::Unprobed));
    world.write([RowName::of_chassis("east").delete()]);
    world.converge(&http());
    assert_eq!(crate::diagnosis::codes(&mut world, &http(), None, None), [diagnosis::Code::Unprobed]);
}
