//! Members that probes alone would misjudge.

use ovn_lb_core::OperatingStatus::{Error, NoMonitor, Online};
use ovn_lb_testkit::{Columns, Port, id};

use crate::stage::*;

fn put(world: &mut Stage, host: u64, edit: fn(&mut Port)) {
    world.cloud.put_port(&edited(Port { up: Some(true), host: format!("node{host}"), ..port(BACK, host) }, edit));
}

fn healthy(spec: &LoadBalancer) -> Stage {
    let mut world = Stage::new();
    [11, 12, 13].into_iter().for_each(|host| put(&mut world, host, |_| {}));
    world.converge(spec);
    world.probe(&[(11, true), (12, true)]);
    world.converge(spec);
    world
}

/// As OVN decides it under a check: listed, mapped to an enabled port, and not known to be down.
fn gets_traffic(world: &mut Stage, address: &str) -> bool {
    world.cloud.run_northd();
    let is_probed = world.cloud.sb.rows("Service_Monitor").any(|(_, row)| row.text("ip") == address);
    is_probed && world.buckets("tcp", "10.0.1.10:80").iter().any(|backend| backend.ip().to_string() == address)
}

#[test]
fn a_status_is_true_and_what_can_work_keeps_its_traffic() {
    type Case = (&'static str, fn(&mut Stage), Duty, OperatingStatus, bool);
    let cases: &[Case] = &[
        ("healthy", |_| {}, Duty::Serving, Online, true),
        ("a deleted chassis", |world| put(world, 11, |it| it.up = Some(false)), Duty::ChassisDead, Error, false),
        (
            "switched off",
            |world| {
                put(world, 11, |it| it.up = Some(false));
                world.probe(&[(11, false)]);
            },
            Duty::ServerOff,
            Error,
            false,
        ),
        ("a dead chassis", |world| world.kill_chassis(&[11]), Duty::ChassisDead, Error, false),
        (
            "the last on a dead chassis",
            |world| {
                world.kill_chassis(&[11]);
                world.probe(&[(12, false)]);
            },
            Duty::LastResort,
            Error,
            true,
        ),
        ("a silent control plane", |world| world.kill_chassis(&[11, 13]), Duty::ChassisSilent, NoMonitor, true),
        ("a virtual port", |world| put(world, 11, |it| it.kind = "virtual".into()), Duty::Unprobed, NoMonitor, true),
        (
            "an external port",
            |world| put(world, 11, |it| (it.kind, it.up) = ("external".into(), Some(false))),
            Duty::Unprobed,
            NoMonitor,
            true,
        ),
        ("no port", |world| world.cloud.remove_port(id(2011)), Duty::NoPort, Error, false),
        (
            "an address pair",
            |world| {
                world.cloud.remove_port(id(2011));
                put(world, 13, |it| it.pairs = "10.0.2.8/30".into());
            },
            Duty::Unprobed,
            NoMonitor,
            true,
        ),
        (
            "on a physical network without a port",
            |world| {
                world.cloud.remove_port(id(2011));
                world.cloud.add_physical_network(id(BACK));
            },
            Duty::Unprobed,
            NoMonitor,
            true,
        ),
    ];
    let start = healthy(&monitored());
    for (name, event, duty, status, has_traffic) in cases {
        let mut world = start.clone();
        let watched = world.render(&monitored()).topics;
        world.changes = Affected::default();
        event(&mut world);
        // A port that has just gone down may be migrating.
        world.sync();
        world.now += std::time::Duration::from_secs(9);
        let wanted = world.converge(&monitored());
        assert_eq!((wanted.duties[&FIRST], wanted.statuses[&Object::Member(FIRST)]), (*duty, *status), "{name}");
        assert_eq!((duty.serves(), gets_traffic(&mut world, "10.0.2.11")), (*has_traffic, *has_traffic), "{name}");
        let touched = &world.changes.topics | &world.knowledge.chassis.changes_since(&start.knowledge.chassis).topics;
        assert_eq!(touched.is_disjoint(&watched), *name == "healthy", "{name}");
    }
}

#[test]
fn a_server_that_was_never_up_fails_and_its_backup_steps_in_whatever_the_protocol() {
    for protocol in [Protocol::Tcp, Protocol::Sctp] {
        let spec = edited(monitored(), |spec| {
            (pool(spec).protocol, listener(spec).protocol, server(spec, SECOND).backup) = (protocol, protocol, true);
        });
        let mut world = Stage::new();
        put(&mut world, 11, |it| it.up = Some(false));
        assert_eq!(world.converge(&spec).statuses[&Object::Member(FIRST)], Error);
        assert_eq!(world.row_of(&protocol.to_string()).1.map("vips")["10.0.1.10:80"], "10.0.2.12:8080");
    }
}

#[test]
fn a_port_that_only_reserves_an_address_is_not_a_server_that_is_off() {
    let mut world = Stage::new();
    put(&mut world, 11, |it| (it.device_owner, it.up) = (String::new(), Some(false)));
    assert_eq!(world.converge(&monitored()).duties[&FIRST], Duty::Unprobed);
    assert!(gets_traffic(&mut world, "10.0.2.11"));
}

#[test]
fn hosts_that_were_retired_do_not_make_the_control_plane_look_silent() {
    let world = healthy(&monitored());
    let agents = [("node11", false), ("node12", true), ("old1", false), ("old2", false), ("node12", false)];
    let liveness = Liveness::new(agents.map(|(host, is_alive)| (host.to_owned(), is_alive)), &world.nb);
    assert!(liveness.is_dead("node11") && !liveness.is_dead("node12") && !liveness.is_mostly_silent());
}

#[test]
fn a_new_member_waits_for_its_first_probe_only_if_another_serves() {
    for others_pass in [true, false] {
        let mut world = healthy(&monitored());
        world.probe(&[(11, others_pass), (12, others_pass)]);
        let spec = edited(monitored(), |spec| drop(pool(spec).members.insert(THIRD, member(BACK, 13))));
        world.converge(&spec);
        world.probe(&[]);
        let holds = world.render(&spec).southbound_operations();
        world.cloud.sb.transact(&holds).unwrap();
        let wanted = world.converge(&spec);
        assert_eq!(wanted.statuses[&Object::Member(THIRD)], NoMonitor);
        assert_eq!(
            (wanted.duties[&THIRD].serves(), gets_traffic(&mut world, "10.0.2.13")),
            (!others_pass, !others_pass)
        );

        world.probe(&[(13, true)]);
        world.cloud.sb.transact(&holds).unwrap();
        assert_eq!(world.converge(&spec).statuses[&Object::Member(THIRD)], Online);
    }
}

#[test]
fn probes_stop_using_an_address_that_another_port_takes() {
    let mut world = healthy(&monitored());
    world.cloud.remove_port(probe_port(BACK, false).id);
    world.answers.probe_sources.insert(subnet(BACK), None);
    assert_eq!(world.converge(&monitored()).duties[&FIRST], Duty::Serving);
    world.cloud.put_port(&port(BACK, 4));
    assert!(world.converge(&monitored()).duties[&FIRST].serves());
    assert!(world.entries("ip_port_mappings").iter().all(|entry| !entry.ends_with("10.0.2.4")));
}

#[test]
fn a_backup_serves_on_until_a_new_member_has_passed_a_probe() {
    let mut spec = edited(monitored(), |spec| server(spec, SECOND).backup = true);
    let mut world = Stage::with(&spec);
    world.probe(&[(11, false)]);
    world.converge(&spec);
    pool(&mut spec).members.insert(THIRD, member(BACK, 13));
    assert_eq!(world.converge(&spec).duties[&SECOND], Duty::StandingIn);
    world.probe(&[(13, true)]);
    assert_eq!(world.converge(&spec).duties[&SECOND], Duty::StandingBy);
}

#[test]
fn until_neutron_has_answered_the_members_of_a_dead_node_stay_as_they_are() {
    for is_last in [true, false] {
        let mut world = healthy(&monitored());
        world.kill_chassis(&[11]);
        world.probe(&[(12, !is_last)]);
        let before = world.converge(&monitored());
        world.probe(&[]);
        world.knowledge.chassis = Liveness::default();
        let now = world.render(&monitored());
        assert_eq!((&now.duties, diff(&world.nb, &now).is_empty()), (&before.duties, true));
        assert!(!Liveness::new([], &world.nb).changes_since(&world.knowledge.chassis).topics.is_disjoint(&now.topics));
    }
}

#[test]
fn where_probes_start_offline_a_member_that_is_never_probed_is_let_through() {
    let mut world = Stage::new();
    world.cloud.monitors_start_offline = true;
    put(&mut world, 11, |it| it.kind = "virtual".into());
    world.converge(&monitored());
    assert!(!gets_traffic(&mut world, "10.0.2.11"));
    let wanted = world.render(&monitored());
    world.cloud.sb.transact(&wanted.southbound_operations()).unwrap();
    assert_eq!((wanted.duties[&FIRST], gets_traffic(&mut world, "10.0.2.11")), (Duty::Unprobed, true));
}

#[test]
fn a_process_that_starts_later_agrees_on_a_server_whose_probe_began_offline() {
    let mut world = Stage::new();
    world.cloud.monitors_start_offline = true;
    world.converge(&monitored());
    world.probe(&[(12, true)]);
    put(&mut world, 11, |it| it.up = Some(false));
    world.sync();
    world.now += std::time::Duration::from_secs(100);
    assert_eq!(world.converge(&monitored()).duties[&FIRST], Duty::ServerOff);
    assert!(world.entries("vips")[0].contains("10.0.2.11") && !gets_traffic(&mut world, "10.0.2.11"));
    world.reload();
    assert_eq!(world.plan(&monitored()).findings(), []);
}
