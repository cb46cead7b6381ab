//! Monitors that need the prober: their calls, orders, ACLs and verdicts, and which prober is on duty.

use std::time::Duration;

use ovn_lb_core::OperatingStatus::{Error, NoMonitor, Online};
use ovn_lb_core::prober::{RowName, Verdict, review_probers};
use ovn_lb_testkit::{Columns, Port};
use serde_json::json;

use crate::calls::{model, with};
use crate::stage::*;

fn http() -> LoadBalancer {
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

#[test]
fn verdicts_decide_who_serves_until_the_last_prober_is_gone() {
    let (mut world, spec) = (probed(), http());
    assert_eq!(statuses(&world.converge(&spec)), [NoMonitor, NoMonitor]);
    assert_eq!(world.decode(), Stored::Marked(spec.clone()));
    assert!(world.key(MARKER).unwrap().starts_with(r#"{"version":2"#));
    let stored = r#"{"type":"HTTP","method":"GET","path":"/","is_http_1_1":false,"expected_codes":"200"}"#;
    assert!(world.key(MARKER).unwrap().contains(&format!(r#""checks":{{"{POOL}":{stored}}}"#)));
    assert!(world.entries("ip_port_mappings").is_empty());
    let way = format!(r#"inport == "{}" && ip4.dst == {{10.0.2.11,10.0.2.12}} && tcp.dst == 8080"#, port(BACK, 7).id);
    assert_eq!(acls(&world), [&way, &way]);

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
        assert!(!acls(&world).concat().contains("10.0.2.12"));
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
        assert!(acls(&world).is_empty() && world.nb.prober_rows().is_unused(subnet(BACK)));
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
fn the_duty_moves_from_a_silent_prober_and_stays_there() {
    let mut world = probed();
    world.converge(&http());
    let review = |world: &mut Stage, silence_of_east| {
        let silence = |name| Duration::from_secs(if name == RowName::of_chassis("east") { silence_of_east } else { 0 });
        let operations = review_probers(world.nb.prober_rows(), |name| (silence(name), true));
        world.write(operations);
        (world.nb.prober_rows().on_duty().unwrap().chassis, world.nb.prober_rows().probers().count())
    };
    assert_eq!(review(&mut world, 0), ("east".into(), 1));
    world.start_prober("west");
    assert_eq!(review(&mut world, 9), ("east".into(), 2));
    assert_eq!(review(&mut world, 10), ("west".into(), 2));
    assert_eq!(review(&mut world, 0), ("west".into(), 2));
    assert_eq!(review(&mut world, 60), ("west".into(), 1));
}
