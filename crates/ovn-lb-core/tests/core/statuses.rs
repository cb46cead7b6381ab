//! Operating statuses.

use std::time::Duration;

use ovn_lb_core::OperatingStatus::{Degraded, Draining, Error, NoMonitor, Offline, Online};
use ovn_lb_testkit::{Port, id};

use crate::stage::*;

/// Of the two members, the pool, the listener and the load balancer.
fn statuses(world: &mut Stage, spec: &LoadBalancer) -> [OperatingStatus; 5] {
    let statuses = world.converge(spec).statuses;
    let members = [FIRST, SECOND].map(Object::Member);
    let all = [members[0], members[1], Object::Pool(POOL), Object::Listener(LISTENER), Object::LoadBalancer(LB)];
    all.map(|object| statuses[&object])
}

#[test]
fn statuses_follow_the_spec_and_the_probes() {
    type Case = (&'static str, Edit, &'static [(u64, bool)], [OperatingStatus; 5]);
    let cases: &[Case] = &[
        ("not probed yet", |_| {}, &[], [NoMonitor, NoMonitor, Online, Online, Online]),
        ("up", |_| {}, &[(11, true), (12, true)], [Online; 5]),
        ("one down", |_| {}, &[(11, false), (12, true)], [Error, Online, Degraded, Degraded, Degraded]),
        ("all down", |_| {}, &[(11, false), (12, false)], [Error; 5]),
        (
            "disabled member",
            |spec| server(spec, FIRST).enabled = false,
            &[(12, true)],
            [Offline, Online, Online, Online, Online],
        ),
        ("drained", |spec| server(spec, FIRST).weight = 0, &[(12, false)], [Draining, Error, Error, Error, Error]),
        (
            "disabled and drained",
            |spec| {
                (server(spec, FIRST).enabled, server(spec, FIRST).weight, server(spec, SECOND).weight) = (false, 0, 0)
            },
            &[],
            [Offline, Draining, Online, Online, Online],
        ),
        (
            "idle backup",
            |spec| server(spec, SECOND).backup = true,
            &[(11, true)],
            [Online, NoMonitor, Online, Online, Online],
        ),
        (
            "active backup",
            |spec| server(spec, SECOND).backup = true,
            &[(11, false)],
            [Error, NoMonitor, Degraded, Degraded, Degraded],
        ),
        (
            "no port",
            |spec| *server(spec, FIRST) = member(BACK, 99),
            &[(12, true)],
            [Error, Online, Degraded, Degraded, Degraded],
        ),
        ("no monitor", |spec| pool(spec).monitor = None, &[], [NoMonitor, NoMonitor, Online, Online, Online]),
        (
            "disabled monitor",
            |spec| pool(spec).monitor.as_mut().unwrap().enabled = false,
            &[],
            [NoMonitor, NoMonitor, Online, Online, Online],
        ),
        (
            "SCTP",
            |spec| (pool(spec).protocol, listener(spec).protocol) = (Protocol::Sctp, Protocol::Sctp),
            &[],
            [NoMonitor, NoMonitor, Online, Online, Online],
        ),
        ("disabled pool", |spec| pool(spec).enabled = false, &[], [NoMonitor, NoMonitor, Offline, Online, Online]),
        (
            "unused pool",
            |spec| listener(spec).default_pool = None,
            &[],
            [NoMonitor, NoMonitor, Offline, Online, Online],
        ),
        (
            "disabled listener",
            |spec| listener(spec).enabled = false,
            &[],
            [NoMonitor, NoMonitor, Online, Offline, Online],
        ),
        ("disabled load balancer", |spec| spec.enabled = false, &[], [NoMonitor, NoMonitor, Online, Online, Offline]),
    ];
    let start = Stage::new();
    for (name, edit, verdicts, expected) in cases {
        let (mut world, spec) = (start.clone(), edited(monitored(), edit));
        world.converge(&spec);
        world.probe(verdicts);
        assert_eq!(statuses(&mut world, &spec), *expected, "{name}");
    }
}

#[test]
fn the_load_balancer_is_as_bad_as_its_worst_protocol() {
    let mut spec = edited(monitored(), add_dns);
    spec.pools.get_mut(&PoolId(id(301))).unwrap().monitor =
        Some(HealthMonitor::new(MonitorId(id(501)), Probe::Connect(Protocol::Udp), Timing::default()));
    let mut world = Stage::with(&spec);
    world.probe(&[(11, false), (12, true), (13, false)]);
    assert_eq!(statuses(&mut world, &spec), [Error, Online, Degraded, Degraded, Error]);
}

#[test]
fn ports_that_cannot_be_probed_or_are_disabled() {
    let mut world = Stage::new();
    world.cloud.put_port(&Port { has_mac: false, ..port(BACK, 11) });
    world.cloud.put_port(&Port { enabled: false, ..port(BACK, 12) });
    assert_eq!(statuses(&mut world, &monitored()), [NoMonitor, Error, Degraded, Degraded, Degraded]);
}

#[test]
fn a_port_that_was_seen_to_go_shows_as_offline_and_a_comparison_accepts_either() {
    let mut world = Stage::with(&monitored());
    world.probe(&[(12, true)]);
    world.cloud.remove_port(id(2011));
    assert_eq!(statuses(&mut world.clone(), &monitored())[0], Error);
    world.mandate.shown.is_followed = true;
    assert_eq!(statuses(&mut world, &monitored()), [Offline, Online, Degraded, Degraded, Degraded]);
    for (watched, shown) in [(true, Offline), (true, Error), (false, Offline), (false, Error)] {
        world.mandate.shown = Shown { statuses: [(Object::Member(FIRST), shown)].into(), is_followed: watched };
        assert_eq!(statuses(&mut world, &monitored())[..3], [shown, Online, Degraded]);
    }
}

#[test]
fn without_a_verdict_a_member_stays_as_it_was() {
    let mut world = Stage::with(&monitored());
    world.probe(&[(11, false)]);
    let before = world.converge(&monitored()).statuses;
    assert_eq!(render(&monitored(), &Context::new(&world.nb)).unwrap().statuses, before);
    world.knowledge.southbound = Southbound::default();
    world.mandate.shown.statuses = [(Object::Member(FIRST), Online), (Object::Member(SECOND), Error)].into();
    assert_eq!(statuses(&mut world, &monitored())[..2], [Online, Error]);
}

#[test]
fn a_row_that_is_born_offline_counts_after_the_first_probes_could_have_passed() {
    let timing = Timing { interval: 10, timeout: 4, success_count: 3, failure_count: 1 };
    let spec = edited(web(), |spec| pool(spec).monitor = Some(tcp_monitor(MONITOR, timing)));
    let mut world = Stage::with(&spec);
    world.cloud.monitors_start_offline = true;
    world.probe(&[(12, true)]);
    assert_eq!(world.render(&spec).expires, Some(Duration::from_secs(34)));
    world.now = Duration::from_secs(33);
    assert_eq!(statuses(&mut world, &spec)[..2], [NoMonitor, Online]);
    world.now = Duration::from_secs(34);
    assert_eq!(statuses(&mut world, &spec)[..2], [Error, Online]);
}

#[test]
fn a_health_report_carries_only_what_changed() {
    let mut world = Stage::with(&monitored());
    world.probe(&[(11, false)]);
    let wanted = world.converge(&monitored());
    let report = changed_statuses(&wanted.presumed, &wanted.statuses);
    let objects = [Object::Member(FIRST), Object::Pool(POOL), Object::Listener(LISTENER), Object::LoadBalancer(LB)];
    assert_eq!(report.iter().map(|record| record.object).collect::<Vec<_>>(), objects);
    assert!(report.iter().all(|record| record.provisioning.is_none()));
    let again = world.render(&monitored());
    assert_eq!(changed_statuses(&again.presumed, &again.statuses), []);
}
