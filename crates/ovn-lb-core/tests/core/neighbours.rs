//! What a guest on a shared network can do to its neighbours' servers, and with the provider's labels.

use std::collections::BTreeMap;
use std::time::Duration;

use ovn_lb_testkit::{Columns, FloatingIp, Port, id};

use crate::isolation::{TENANT, shared_cloud, tenants};
use crate::stage::*;

const GROUP: SecurityGroupId = SecurityGroupId(Uuid::from_u128(0x700));

fn rule(clients: &str, protocol: Option<Protocol>, port: u16) -> IngressRule {
    IngressRule { clients: clients.parse().unwrap(), protocol, ports: port..=port }
}

/// The tenant monitors one server of the operator's, whose group has these rules.
fn watching(rules: Vec<IngressRule>) -> (Stage, LoadBalancer) {
    let mut world = shared_cloud();
    let mut spec = tenants(&mut world, BACK, "10.0.2.50");
    pool(&mut spec).members.remove(&SECOND);
    pool(&mut spec).monitor = Some(tcp_monitor(MONITOR, Timing::default()));
    world.cloud.put_port(&Port { security_groups: GROUP.to_string(), ..port(BACK, 11) });
    world.learn(Query::SecurityGroup(GROUP), Fact::SecurityGroup(rules));
    (world, spec)
}

fn open() -> Vec<IngressRule> {
    vec![IngressRule { ports: 0..=u16::MAX, ..rule("0.0.0.0/0", None, 0) }]
}

fn is_probed(world: &Stage) -> bool {
    world.row().map("ip_port_mappings")["10.0.2.11"].starts_with(&id(2011).to_string())
}

#[test]
fn another_projects_server_is_probed_only_where_its_whole_subnet_could_connect() {
    for (rules, expected) in [
        (open(), true),
        (vec![rule("10.0.2.0/24", Some(Protocol::Tcp), 8080)], true),
        (vec![], false),
        (vec![rule("10.0.2.0/25", Some(Protocol::Tcp), 8080)], false),
        (vec![rule("10.0.2.0/24", Some(Protocol::Udp), 8080)], false),
        (vec![rule("10.0.2.0/24", Some(Protocol::Tcp), 22)], false),
        (vec![rule("::/0", None, 8080)], false),
    ] {
        let (mut world, spec) = watching(rules.clone());
        let wanted = world.converge(&spec);
        assert_eq!(
            (is_probed(&world), wanted.duties[&FIRST] == Duty::OtherProject),
            (expected, !expected),
            "{rules:?}"
        );
        assert_eq!(world.entries("vips"), ["10.0.2.50:80=10.0.2.11:8080"]);
    }
}

#[test]
fn one_open_port_does_not_get_a_closed_one_probed() {
    let (mut world, mut spec) = watching(vec![rule("0.0.0.0/0", Some(Protocol::Tcp), 8080)]);
    pool(&mut spec).members.insert(SECOND, edited(member(BACK, 11), |it| it.port = 22));
    world.converge(&spec);
    assert!(!is_probed(&world));
    let (mut world, mut spec) = watching(vec![rule("0.0.0.0/0", Some(Protocol::Tcp), 8080)]);
    server(&mut spec, FIRST).monitor_port = Some(22);
    world.converge(&spec);
    assert!(world.cloud.nb.rows(TABLE).all(|(_, row)| !row.map("ip_port_mappings")["10.0.2.11"].ends_with("10.0.2.4")));
}

#[test]
fn the_status_of_a_closed_server_does_not_tell_that_it_is_off() {
    for probe in [Probe::Connect(Protocol::Tcp), Probe::Check(Check::Ping)] {
        let (mut world, mut spec) = watching(Vec::new());
        set_probe(&mut spec, probe);
        world.cloud.put_port(&Port { up: Some(false), enabled: false, ..port(BACK, 11) });
        assert_eq!(world.converge(&spec).statuses[&Object::Member(FIRST)], OperatingStatus::NoMonitor);
        assert_eq!(world.cloud.nb.rows("Address_Set").count(), 0);
    }
}

#[test]
fn a_groups_rules_are_asked_for_again_and_the_probes_stay_meanwhile() {
    let (mut world, spec) = watching(open());
    assert_eq!(world.converge(&spec).expires, Some(Duration::from_secs(10)));
    world.now = Duration::from_secs(3600);
    let doubts = world.converge(&spec).doubts;
    assert!(is_probed(&world) && doubts.queries == [Query::SecurityGroup(GROUP)].into() && !doubts.withholds);
    world.learn(Query::SecurityGroup(GROUP), Fact::SecurityGroup(Vec::new()));
    world.converge(&spec);
    assert!(!is_probed(&world));
}

#[test]
fn a_guest_makes_way_for_the_pace_of_the_servers_own_project() {
    let (mut world, spec) = watching(open());
    let topics = world.converge(&spec).topics;
    let theirs = |interval| {
        let (mut own, mut pool) = (LoadBalancer::new(LoadBalancerId(id(101)), vip(10)), Pool::new(Protocol::Tcp));
        pool.members.insert(MemberId(id(421)), member(BACK, 11));
        pool.monitor = Some(tcp_monitor(MonitorId(id(510)), Timing { interval, ..Timing::default() }));
        own.pools.insert(PoolId(id(310)), pool);
        own.listeners.insert(ListenerId(id(210)), Listener::new(Protocol::Tcp, 90, Some(PoolId(id(310)))));
        owned(own)
    };
    for (interval, may_share) in [(5, true), (1, false), (5, true)] {
        world.changes = Affected::default();
        assert_eq!(world.converge(&theirs(interval)).duties[&MemberId(id(421))], Duty::Serving);
        assert!(!world.changes.topics.is_disjoint(&topics));
        world.converge(&spec);
        assert_eq!(is_probed(&world), may_share, "every {interval} s");
    }
}

#[test]
fn a_neighbours_floating_ip_is_not_centralised() {
    let mut world = shared_cloud();
    let spec = tenants(&mut world, BACK, "10.0.2.50");
    world.cloud.put_port(&Port { project: TENANT.into(), ..port(BACK, 12) });
    let (theirs, own) = (floating(11, BACK, 11), floating(12, BACK, 12));
    for floating in [&theirs, &own, &FloatingIp { port: id(7000), ..floating(1, BACK, 50) }] {
        world.cloud.put_floating_ip(floating);
    }
    world.converge(&spec);
    let is_distributed = |it: &FloatingIp| !world.cloud.nat(it.id).unwrap().text("external_mac").is_empty();
    assert_eq!([is_distributed(&theirs), is_distributed(&own)], [true, false]);
}

#[test]
fn a_guests_port_with_the_labels_of_a_probe_port_is_not_probed_from() {
    let mut world = Stage::new();
    let fake = Port { project: TENANT.into(), ..port(BACK, 2).probe_of(subnet(BACK).0) };
    world.cloud.put_port(&fake);
    world.converge(&monitored());
    assert!(world.entries("ip_port_mappings").iter().all(|entry| entry.ends_with(":10.0.2.4")));
    assert_eq!(world.nb.spare_probe_ports(subnet(BACK)), [PortId(fake.id)]);

    world.cloud.put_port(&Port { host: "node".into(), ..fake });
    world.cloud.remove_port(probe_port(BACK, false).id);
    let need =
        Question::ProbePort { subnet: subnet(BACK), network: NetworkId(id(BACK)), address: "10.0.2.4".parse().ok() };
    assert_eq!(render(&monitored(), &world.context()).err(), Some(need.into()));
    assert_eq!(world.nb.spare_probe_ports(subnet(BACK)), []);
}

#[test]
fn only_ports_that_rows_use_are_edited_and_a_guests_keeps_its_port_security() {
    let vip =
        |project: &str| Port { project: project.into(), ..Port::new(id(7000), id(BACK), "10.0.2.50/24").vip_of(LB.0) };
    let open = |port: Port| Port { has_port_security: false, has_mac: false, ..port };
    let probe = |project: &str| Port { project: project.into(), ..open(probe_port(BACK, false)) };
    let made_up = Port { project: TENANT.into(), ..port(BACK, 60).vip_of(id(999)) };
    for (announces, port, expected) in [
        (true, vip(PROJECT), Some(PortEdit::Silence(Silence::NoPortSecurity))),
        (true, vip(TENANT), Some(PortEdit::Silence(Silence::NoOwner))),
        (true, open(vip(PROJECT)), None),
        (true, open(vip(TENANT)), Some(PortEdit::SecureAndSilence)),
        (false, open(vip(TENANT)), Some(PortEdit::Secure)),
        (false, vip(TENANT), None),
        (false, probe(TENANT), Some(PortEdit::Secure)),
        (false, probe(PROJECT), None),
        (true, made_up.clone(), None),
        (true, Port { project: PROJECT.into(), ..made_up }, None),
    ] {
        let (mut world, spec) = watching(self::open());
        world.converge(&spec);
        // The VIP's port as the provider makes it for a guest.
        world.cloud.put_port(&Port { device_owner: String::new(), has_mac: false, ..vip(TENANT) });
        world.cloud.put_port(&port);
        let options = ovsdb_proto::Datum::map([("ignore_lsp_down", announces.to_string())]);
        let row = ovn_lb_testkit::row([("options", options)]);
        world
            .cloud
            .nb
            .transact(&[ovsdb_proto::Operation::Insert { table: "NB_Global".into(), row, uuid_name: None }])
            .unwrap();
        let expected = BTreeMap::from_iter(expected.map(|edit| (PortId(port.id), edit)));
        assert_eq!(port_edits(&world.context()).0, expected, "{port:?}");
    }
}
