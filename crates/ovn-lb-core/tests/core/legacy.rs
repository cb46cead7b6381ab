//! Rows that the Python provider wrote.

use ovn_lb_testkit::{Columns, LegacyBalancer, LegacyListener, LegacyMember, LegacyPool, id, row};
use ovsdb_proto::Datum;

use crate::controller::Controller;
use crate::stage::*;

/// The Python provider's row for `monitored()`.
fn legacy(edit: impl FnOnce(&mut LegacyBalancer)) -> Stage {
    let member = |host: u64| LegacyMember {
        id: id(400 + host),
        address: format!("10.0.2.{host}:8080").parse().unwrap(),
        subnet: subnet(BACK).0,
        network: id(BACK),
        status: "ONLINE",
        mapping: Some((port(BACK, host).id, "10.0.2.4".parse().unwrap())),
    };
    let mut balancer = LegacyBalancer {
        id: LB.0,
        protocol: "tcp",
        vip: vip(10).address,
        vip_port: port(FRONT, 10).id,
        vip_network: id(FRONT),
        listeners: vec![LegacyListener { id: LISTENER.0, port: 80, pool: Some(POOL.0) }],
        pools: vec![LegacyPool { id: POOL.0, members: vec![member(12), member(11)], monitor: Some(MONITOR.0) }],
        networks: [FRONT, BACK, SIDE, EXTERNAL].map(id).into(),
        routers: vec![id(ROUTER)],
    };
    edit(&mut balancer);
    let mut world = Stage::new();
    world.cloud.add_legacy_balancer(&balancer);
    world
}

fn unmarked(world: &mut Stage) -> LoadBalancer {
    world.mandate.authority = Authority::DerivedOnly;
    let Stored::Unmarked(spec) = world.decode() else { panic!("{:?}", world.decode()) };
    spec
}

#[test]
fn rows_that_work_get_no_write() {
    type Case = (&'static str, fn(&mut LegacyBalancer));
    let cases: &[Case] = &[
        ("plain", |_| {}),
        ("an offline member", |it| it.pools[0].members[0].status = "OFFLINE"),
        ("a failed member", |it| it.pools[0].members[0].status = "ERROR"),
        ("a member that was never probed", |it| it.pools[0].members[0].status = "NO_MONITOR"),
        ("a shared pool", |it| it.listeners.push(LegacyListener { id: id(201), port: 81, pool: Some(POOL.0) })),
        ("an unused pool", |it| it.listeners.clear()),
        ("no children", |it| (it.protocol, it.listeners, it.pools) = ("", vec![], vec![])),
        ("no monitor", |it| {
            it.pools[0].monitor = None;
            it.pools[0].members.iter_mut().for_each(|member| (member.mapping, member.status) = (None, "NO_MONITOR"));
        }),
    ];
    for (name, edit) in cases {
        let mut world = legacy(edit);
        let spec = unmarked(&mut world);
        assert_eq!(world.plan(&spec).findings(), [], "{name}");
    }
}

#[test]
fn following_an_event_keeps_hashing_and_persistence_and_adds_no_marker() {
    let mut world = legacy(|it| it.pools[0].members[0].status = "OFFLINE");
    world.cloud.nb.update(TABLE, world.uuid(), row([("selection_fields", Datum::set(["ip_dst", "ip_src"]))]));
    world.set_key("options", "affinity_timeout", Some("360"));
    world.cloud.put_floating_ip(&floating(1, FRONT, 10));
    let spec = unmarked(&mut world);
    world.converge(&spec);
    assert_eq!(world.entries("vips"), ["10.0.1.10:80=10.0.2.11:8080", "172.24.4.1:80=10.0.2.11:8080"]);
    assert_eq!(world.row().texts("selection_fields"), ["ip_dst", "ip_src"]);
    assert_eq!(world.entries("options"), ["affinity_timeout=360"]);
    assert_eq!(unmarked(&mut world), spec);
}

fn set_listener(world: &mut Stage, value: &str) {
    world.set_key("external_ids", &format!("listener_{LISTENER}"), Some(value));
}

#[test]
fn a_listener_that_changed_its_pool_stays_checked() {
    let mut world = legacy(|it| {
        let members = it.pools[0].members.split_off(1);
        it.pools.push(LegacyPool { id: id(301), members, monitor: Some(id(501)) });
    });
    set_listener(&mut world, &format!("80:pool_{}", id(301)));
    let spec = unmarked(&mut world);
    let statuses = world.converge(&spec).statuses;
    assert_eq!((world.checks(), statuses[&Object::Member(FIRST)]), (vec!["", "10.0.1.10:80"], OperatingStatus::Online));
    assert_eq!(unmarked(&mut world), spec);
}

#[test]
fn a_listener_that_was_never_checked_gets_no_check() {
    let mut world = legacy(|_| {});
    set_listener(&mut world, &format!("8080:pool_{POOL}"));
    let spec = unmarked(&mut world);
    let statuses = world.converge(&spec).statuses;
    assert_eq!((world.checks(), statuses[&Object::Member(FIRST)]), (vec![""], OperatingStatus::NoMonitor));
}

#[test]
fn a_cleared_default_pool_is_no_damage() {
    let mut world = legacy(|_| {});
    set_listener(&mut world, "80:pool_None");
    assert_eq!(unmarked(&mut world).listeners[&LISTENER].default_pool, None);
}

#[test]
fn rows_are_spared_unless_they_lack_a_protocol_or_a_limit() {
    let stored = legacy(|_| {}).decode();
    let is_spared = |edit: Edit| stored.spared(Some(&edited(monitored(), edit))).is_some();
    assert!(is_spared(|spec| server(spec, FIRST).weight = 0));
    assert!(!is_spared(add_dns));
    assert!(!is_spared(|spec| listener(spec).allowed_cidrs.extend(["192.0.2.0/24".parse::<ipnet::IpNet>().unwrap()])));
}

#[test]
fn rows_that_cannot_be_decoded_still_name_their_vip_ports() {
    let mut world = legacy(|_| {});
    world.set_key("external_ids", "neutron:additional_vip_port_ids", Some(&format!("garbage,{}", id(1020))));
    assert!(matches!(world.decode(), Stored::Damaged(_)));
    assert_eq!(world.nb.vip_ports(LB), [id(1010), id(1020)].map(PortId).into());
}

#[test]
fn a_request_adopts_the_row_and_its_check() {
    let mut world = legacy(|_| {});
    let before = (world.uuid(), world.row().uuids("health_check"), world.entries("vips"));
    world.converge(&monitored());
    assert_eq!(world.decode(), Stored::Marked(monitored()));
    assert_eq!((world.uuid(), world.row().uuids("health_check"), world.entries("vips")), before);
}

#[test]
fn a_repair_marks_only_what_it_must_write_anyway_or_what_needs_the_marker() {
    let cases: &[(&str, Edit, bool)] = &[
        ("intact", |_| {}, false),
        ("a member is missing", |spec| drop(pool(spec).members.insert(THIRD, member(BACK, 13))), true),
        ("a member is surplus", |spec| drop(pool(spec).members.remove(&FIRST)), true),
        ("equal weights", |spec| pool(spec).members.values_mut().for_each(|member| member.weight = 5), true),
        ("only backups", |spec| pool(spec).members.values_mut().for_each(|member| member.backup = true), true),
    ];
    for (name, edit, is_marked) in cases {
        let (mut world, spec) = (legacy(|_| {}), edited(monitored(), edit));
        world.mandate.authority = Authority::Repair;
        assert_eq!(!world.plan(&spec).is_empty(), *is_marked, "{name}");
        world.converge(&spec);
        assert_eq!(world.decode() == Stored::Marked(spec), *is_marked, "{name}");
    }
}

#[test]
fn additional_vips_keep_their_own_ports_whatever_order_they_were_stored_in() {
    let spec = edited(monitored(), |spec| spec.additional_vips.extend([vip(20), vip(21)]));
    let (first, second) = (id(1020), id(1021));
    for ports in [None, Some(format!("{second},{first}")), Some(format!("{first},{second}"))] {
        let mut world = legacy(|_| {});
        world.set_key("external_ids", "neutron:additional_vips", Some("10.0.1.21,10.0.1.20"));
        world.set_key("external_ids", "neutron:additional_vip_port_ids", ports.as_deref());
        world.converge(&spec);
        assert_eq!(world.decode(), Stored::Marked(spec.clone()), "{ports:?}");
    }
}

#[test]
fn a_strangers_row_is_not_a_load_balancer() {
    let mut world = legacy(|_| {});
    world.cloud.nb.update(TABLE, world.uuid(), row([("external_ids", Datum::Map(vec![]))]));
    world.set_key("ip_port_mappings", "fd00::1", Some("port:fd00::2"));
    world.sync();
    assert!(!world.nb.has_provider_rows(LB) && bracket_mappings(&world.nb, LB).is_empty());
    world.cloud.nb.update(TABLE, world.uuid(), row([("name", format!("pf-floatingip-{LB}-tcp").into())]));
    world.sync();
    assert_eq!(world.nb.load_balancers(), [].into());
}

#[test]
fn a_row_that_took_its_state_from_a_disabled_child_stays_silent_beside_one_that_serves() {
    let mut world = legacy(|_| {});
    let udp = world.cloud.add_legacy_balancer(&LegacyBalancer {
        id: LB.0,
        protocol: "udp",
        vip: vip(10).address,
        vip_port: port(FRONT, 10).id,
        vip_network: id(FRONT),
        listeners: vec![LegacyListener { id: id(201), port: 53, pool: None }],
        pools: Vec::new(),
        networks: [FRONT, BACK, SIDE].map(id).into(),
        routers: vec![id(ROUTER)],
    });
    world.cloud.nb.set_key("Load_Balancer", udp, "external_ids", "enabled", Some("False"));
    let spec = unmarked(&mut world);
    let states = [spec.enabled, spec.listeners[&LISTENER].enabled, spec.listeners[&ListenerId(id(201))].enabled];
    assert_eq!(states, [true, true, false]);
    assert_eq!(world.plan(&spec).findings(), [Finding::Flush]);
}

#[test]
fn the_projects_of_a_whole_cloud_wake_less_urgently_than_one() {
    for (others, work) in [(0, Work::Event), (1000, Work::Rescan)] {
        let mut controller = Controller::new(legacy(|_| {}).cloud, None);
        let (own, now) = (Query::LoadBalancer(LB), controller.now);
        controller.world.learn_owners([(own, Fact::Untold)], now);
        controller.run(Job::new(LB, Cause::Event)).unwrap();
        controller.world.take_wakeups();

        let others = (0..others).map(|n| (Query::LoadBalancer(LoadBalancerId(id(10_000 + n))), Fact::Untold));
        controller.world.learn_owners(others.chain([(own, Fact::of(&owned(web())))]), now);
        assert_eq!(controller.world.take_wakeups(), [Wakeup { at: now, id: LB, work }]);
    }
}
