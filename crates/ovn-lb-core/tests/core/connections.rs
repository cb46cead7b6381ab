//! What becomes of open connections, and who is probed while it gets no new ones.

use std::time::Duration;

use ovn_lb_core::OperatingStatus::{Degraded, Error, Online};
use ovn_lb_testkit::{Columns, id};
use ovsdb_proto::Updates;

use crate::controller::Controller;
use crate::stage::*;

const FRONT_DOOR: &str = "10.0.1.10:80";

fn over_udp(spec: LoadBalancer) -> LoadBalancer {
    edited(spec, |spec| {
        (pool(spec).protocol, listener(spec).protocol) = (Protocol::Udp, Protocol::Udp);
        if pool(spec).monitor.is_some() {
            set_probe(spec, Probe::Connect(Protocol::Udp));
        }
    })
}

fn last_numbers(backends: impl IntoIterator<Item = impl ToString>) -> Vec<u8> {
    edited(backends.into_iter().map(|it| it.to_string()[7..9].parse().unwrap()).collect(), |hosts: &mut Vec<_>| {
        hosts.sort()
    })
}

/// The hosts that get new UDP flows, and those that keep their old ones.
fn udp_flows(world: &mut Stage) -> [Vec<u8>; 2] {
    let new = last_numbers(world.buckets("udp", FRONT_DOOR));
    let (_, row) = world.row_of("udp");
    assert_eq!(row.map("options")["ct_flush"], "true");
    [new, last_numbers(row.map("vips")[FRONT_DOOR].split_terminator(','))]
}

#[test]
fn a_udp_member_that_drains_keeps_its_flows_and_any_other_that_leaves_loses_them() {
    let cases: [(Edit, &[u8]); 4] = [
        (|spec| server(spec, FIRST).weight = 0, &[11, 12]),
        (|spec| server(spec, FIRST).enabled = false, &[12]),
        (|spec| server(spec, FIRST).backup = true, &[12]),
        (|spec| drop(pool(spec).members.remove(&FIRST)), &[12]),
    ];
    for spec in [over_udp(web()), over_udp(monitored())] {
        for (edit, keeping) in cases {
            let (mut world, changed) = (Stage::with(&spec), edited(spec.clone(), edit));
            let pass = |world: &mut Stage| {
                world.probe(&[]);
                world.cloud.probe("10.0.2.11", true);
                world.cloud.probe("10.0.2.12", true);
            };
            pass(&mut world);
            world.converge(&changed);
            assert_eq!(udp_flows(&mut world), [&[12], keeping]);
            assert_eq!(world.decode(), Stored::Marked(changed));
            world.converge(&spec);
            pass(&mut world);
            world.converge(&spec);
            assert_eq!(udp_flows(&mut world), [[11, 12], [11, 12]]);
        }
    }
}

#[test]
fn a_draining_udp_member_whose_address_serves_under_a_check_gets_no_new_flow() {
    let mut spec = over_udp(monitored());
    add_dns(&mut spec);
    let dns = spec.pools.get_mut(&PoolId(id(301))).unwrap();
    dns.members = [(THIRD, Member { port: 53, ..member(BACK, 11) })].into();
    dns.monitor = Some(HealthMonitor::new(MonitorId(id(501)), Probe::Connect(Protocol::Udp), Timing::default()));
    let mut world = Stage::with(&spec);
    world.converge(&edited(spec, |spec| server(spec, FIRST).weight = 0));
    assert_eq!(udp_flows(&mut world), [[12], [12]]);
    assert_eq!(last_numbers(world.buckets("udp", "10.0.1.10:53")), [11]);
}

#[test]
fn a_failed_udp_member_leaves_the_list_and_is_still_probed() {
    let spec = over_udp(monitored());
    let mut world = Stage::with(&spec);
    for (is_up, expected) in [(false, &[12][..]), (true, &[11, 12])] {
        world.probe(&[(11, is_up), (12, true)]);
        world.converge(&spec);
        assert_eq!(udp_flows(&mut world), [expected, expected]);
    }
}

#[test]
fn a_row_that_stops_being_udp_stops_flushing() {
    let mut world = Stage::with(&over_udp(web()));
    world.converge(&web());
    assert_eq!(world.entries("options"), ["reject=true"]);
}

#[test]
fn a_tcp_monitor_on_a_udp_pool_never_leaves_it_without_members() {
    let spec = edited(over_udp(monitored()), |spec| set_probe(spec, Probe::Connect(Protocol::Tcp)));
    let mut world = Stage::with(&spec);
    for (is_up, listed) in [(true, &[12][..]), (false, &[11, 12])] {
        world.probe(&[(11, false), (12, is_up)]);
        assert_eq!(world.converge(&spec).statuses[&Object::Member(FIRST)], Error);
        assert_eq!(udp_flows(&mut world)[1], listed);
    }
}

#[test]
fn waiting_backups_are_probed_and_only_live_ones_step_in() {
    let spec = edited(monitored(), |spec| {
        server(spec, SECOND).backup = true;
        pool(spec).members.insert(THIRD, Member { backup: true, ..member(BACK, 13) });
    });
    let mut world = Stage::with(&spec);
    world.probe(&[(11, true), (12, false), (13, true)]);
    let statuses = world.converge(&spec).statuses;
    let objects = [Object::Member(SECOND), Object::Member(THIRD), Object::Pool(POOL)];
    assert_eq!(objects.map(|object| statuses[&object]), [Error, Online, Degraded]);
    assert_eq!(world.render(&spec).presumed, statuses);
    assert_eq!(last_numbers(world.buckets("tcp", FRONT_DOOR)), [11]);
    world.probe(&[(11, false)]);
    world.converge(&spec);
    assert_eq!(last_numbers(world.buckets("tcp", FRONT_DOOR)), [13]);
}

fn on_newer_ovn(spec: &LoadBalancer) -> Stage {
    let mut world = Stage::new();
    world.settings.follow_schema(|_, _, _| true);
    world.settings.follow_schema_version("7.19.0");
    world.cloud.monitors_start_offline = true;
    world.converge(spec);
    world
}

#[test]
fn a_new_monitor_stops_no_traffic_where_probes_start_offline() {
    let mut world = on_newer_ovn(&web());
    for (verdicts, checks) in [(&[][..], "0.0.0.1:1"), (&[(11, true)], "0.0.0.1:1"), (&[(12, true)], FRONT_DOOR)] {
        world.probe(verdicts);
        world.converge(&monitored());
        assert_eq!(last_numbers(world.buckets("tcp", FRONT_DOOR)), [11, 12]);
        assert_eq!(world.checks().concat(), checks);
    }
}

#[test]
fn a_udp_member_is_not_called_failed_before_it_can_have_passed() {
    let timing = Timing { interval: 5, timeout: 4, success_count: 3, failure_count: 1 };
    let spec = edited(over_udp(monitored()), |spec| pool(spec).monitor.as_mut().unwrap().timing = timing);
    let mut world = on_newer_ovn(&spec);
    world.probe(&[]);
    world.sync();
    for (seconds, has_failed) in [(27, false), (31, true)] {
        world.now = Duration::from_secs(seconds);
        assert_eq!(world.render(&spec).duties[&FIRST].has_failed(), has_failed);
    }
}

#[test]
fn a_member_is_found_behind_the_vips_router_on_the_projects_own_subnets_alone() {
    for named in [None, Some(subnet(FRONT)), Some(subnet(SIDE))] {
        for (owner, expected) in [(PROJECT, Some(subnet(BACK))), ("other", named.or(Some(subnet(FRONT))))] {
            let mut world = Stage::new();
            let facts = NetworkFacts { project: owner.into(), has_port_security: true };
            world.learn(Query::Network(NetworkId(id(BACK))), Fact::Network(facts));
            world.converge(&edited(web(), |spec| server(spec, FIRST).subnet = named));
            let stored = world.decode();
            assert_eq!(stored.unverified_spec().unwrap().pools[&POOL].members[&FIRST].subnet, expected, "{named:?}");
        }
    }
}

#[test]
fn routers_remember_no_more_former_backends_than_one_list_holds() {
    let mut world = Stage::with(&web());
    world.settings.limits.list_entries = 3;
    for first in [20, 30, 40] {
        let members = [(FIRST, member(BACK, first)), (SECOND, member(BACK, first + 1))];
        world.converge(&edited(web(), |spec| pool(spec).members = members.into()));
    }
    let helper = world.cloud.nb.named(TABLE, &format!("{LB}-helper"))[0].1;
    let remembered = last_numbers(helper.map("vips")["0.0.0.1:1"].split(','));
    assert_eq!((remembered.len(), &remembered[1..]), (3, &[30, 31][..]));
}

#[test]
fn a_udp_backend_that_leaves_is_flushed_again_through_southbound() {
    for (spec, expected) in [(over_udp(web()), vec![2, 5, 20, 25]), (web(), vec![])] {
        let stage = Stage::with(&spec);
        let (mut world, now) = (World::new(Settings::default()), Duration::ZERO);
        world.replace_northbound(stage.nb.clone(), now);
        let arguments = serde_json::json!({"member": {"member_id": FIRST, "pool_id": POOL, "address": "10.0.2.11",
            "protocol_port": 8080, "subnet_id": subnet(BACK)}});
        let call = Call::parse("member_delete", &arguments.to_string(), Settings::default()).unwrap();
        let mut job = Job::new(LB, Cause::Request(&call));
        while let Err(halt) = world.step(&mut job, now) {
            let Halt::Ask(questions) = halt else { panic!("{halt}") };
            assert!(questions.into_iter().all(|question| matches!(question, Question::Owners(_))));
            world.learn(job.answers(), Reply::Owners(Vec::new()), now);
        }
        let deferred = world.committed(&mut job, now).unwrap().deferred;
        assert_eq!(Vec::from_iter(deferred.iter().map(|it| it.after.as_secs())), expected);
        for (number, transaction) in deferred.iter().enumerate() {
            let while_listed = serde_json::to_string(&transaction.operations(&stage.nb)).unwrap();
            assert!(!while_listed.contains("10.0.2.11"), "a backend that is back is flushed: {while_listed}");
            let text = serde_json::to_string(&transaction.operations(&Default::default())).unwrap();
            assert_eq!(text.contains(r#"["10.0.1.10:080","10.0.2.11:8080"]"#), number % 2 == 0, "{text}");
        }
    }
}

/// Two processes follow one Northbound, and one of them takes the first member out.
fn after_a_member_has_left(spec: LoadBalancer) -> (Controller, World) {
    let mut writer = Controller::new(Stage::with(&spec).cloud, Some(spec));
    let mut listener = World::new(Settings::default());
    listener.replace_northbound(writer.world.northbound().clone(), writer.now);
    let arguments = serde_json::json!({"member": {"member_id": FIRST, "pool_id": POOL, "address": "10.0.2.11",
        "protocol_port": 8080, "subnet_id": subnet(BACK)}});
    let call = Call::parse("member_delete", &arguments.to_string(), Settings::default()).unwrap();
    let mut job = Job::new(LB, Cause::Request(&call));
    let plan = writer.plan(&mut job).unwrap();
    writer.cloud.nb.transact(&plan.operations()).unwrap();
    for json in writer.cloud.nb.take_updates() {
        for world in [&mut writer.world, &mut listener] {
            world.update_northbound(Updates::from_json(&json), writer.now).unwrap();
        }
    }
    assert!(writer.world.committed(&mut job, writer.now).is_some());
    (writer, listener)
}

#[test]
fn another_process_can_flush_for_one_that_has_ended() {
    let (mut writer, mut listener) = after_a_member_has_left(over_udp(web()));
    assert!(writer.world.take_deferred_of_others(writer.now).is_empty());

    let later = writer.now + Duration::from_secs(59);
    let [deferred] = &listener.take_deferred_of_others(later)[..] else { panic!("not one change") };
    let puts_in = |transaction: &Deferred| {
        let text = serde_json::to_string(&transaction.operations(listener.northbound())).unwrap();
        text.contains(r#"["10.0.1.10:080","10.0.2.11:8080"]"#)
    };
    let steps = Vec::from_iter(deferred.iter().map(|it| (it.after.as_secs(), puts_in(it))));
    assert_eq!(steps, [(2, true), (5, false), (20, true), (25, false)]);
    assert!(listener.take_deferred_of_others(later).is_empty());
}

#[test]
fn no_other_process_flushes_for_tcp_or_after_a_minute() {
    for (spec, seconds) in [(web(), 0), (over_udp(web()), 60)] {
        let (writer, mut listener) = after_a_member_has_left(spec);
        assert!(listener.take_deferred_of_others(writer.now + Duration::from_secs(seconds)).is_empty());
    }
}
