//! Health check rows, mappings and probe ports.

use ovn_lb_testkit::{Columns, Port, id, row};
use ovsdb_proto::Datum;

use crate::stage::*;

#[test]
fn there_is_a_check_for_each_listener_and_address() {
    let second: Edit =
        |spec| drop(spec.listeners.insert(ListenerId(id(201)), Listener::new(Protocol::Tcp, 81, Some(POOL))));
    let cases: &[(&str, Edit, &[&str])] = &[
        ("plain", |_| {}, &["10.0.1.10:80"]),
        ("no members", |spec| pool(spec).members.clear(), &["10.0.1.10:80"]),
        ("shared pool", second, &["10.0.1.10:80", "10.0.1.10:81"]),
        ("two VIPs", |spec| spec.additional_vips.extend([vip6(10)]), &["10.0.1.10:80", "[fd00:1::10]:80"]),
        ("disabled", |spec| pool(spec).monitor.as_mut().unwrap().enabled = false, &[""]),
        ("no listener", |spec| spec.listeners.clear(), &[""]),
        ("no monitor", |spec| pool(spec).monitor = None, &[]),
    ];
    let mut world = Stage::new();
    for (name, edit, vips) in cases {
        world.converge(&edited(monitored(), edit));
        assert_eq!(world.checks(), *vips, "{name}");
    }
    assert_eq!(world.entries("ip_port_mappings"), [""; 0]);
}

#[test]
fn a_check_is_edited_in_place() {
    let mut spec = monitored();
    let mut world = Stage::with(&spec);
    let before = world.row().uuids("health_check");
    let timing = Timing { interval: 7, timeout: 2, success_count: 3, failure_count: 4 };
    for enabled in [false, true] {
        let monitor = pool(&mut spec).monitor.as_mut().unwrap();
        (monitor.enabled, monitor.timing) = (enabled, timing);
        world.converge(&spec);
        assert_eq!(world.row().uuids("health_check"), before);
    }
    let check = world.cloud.nb.row(CHECKS, before[0]).unwrap();
    let options = [("interval", "7"), ("timeout", "2"), ("success_count", "3"), ("failure_count", "4")];
    assert_eq!(check.map("options"), options.into());
    let (monitor, pool) = (MONITOR.to_string(), POOL.to_string());
    let ids = [("octavia:healthmonitor", &*monitor), ("octavia:pool_id", &pool), ("octavia:vip", "10.0.1.10")];
    assert_eq!(check.map("external_ids"), ids.into());
}

#[test]
fn mappings_follow_ports_and_keep_their_probe_port() {
    let spec = edited(monitored(), |spec| *server(spec, SECOND) = member6(BACK, 12));
    let mut world = Stage::with(&spec);
    let ipv6 = format!("[fd00:2::12]={}:[fd00:2::6]", id(2012));
    assert_eq!(world.entries("ip_port_mappings"), [format!("10.0.2.11={}:10.0.2.4", id(2011)), ipv6]);
    world.cloud.remove_port(id(2011));
    world.cloud.remove_port(id(2012));
    world.cloud.put_port(&Port { id: id(2099), has_mac: false, ..port(BACK, 11) });
    world.cloud.put_port(&port(BACK, 3).probe_of(subnet(BACK).0));
    world.cloud.put_port(&port(BACK, 5).probe_of(subnet(BACK).0));
    world.converge(&spec);
    assert_eq!(world.entries("ip_port_mappings"), [format!("10.0.2.11={}:10.0.2.4", id(2099))]);
    world.cloud.remove_port(probe_port(BACK, false).id);
    world.converge(&spec);
    assert_eq!(world.entries("ip_port_mappings"), [format!("10.0.2.11={}:10.0.2.3", id(2099))]);
}

#[test]
fn a_missing_probe_port_is_asked_for_and_its_refusal_cuts_off_nobody() {
    let mut world = Stage::new();
    world.cloud.remove_port(probe_port(BACK, false).id);
    let need = Question::ProbePort { subnet: subnet(BACK), network: NetworkId(id(BACK)), address: None };
    assert_eq!(render(&monitored(), &world.context()).err(), Some(need.into()));
    world.answers.probe_sources.insert(subnet(BACK), None);
    assert!(world.converge(&monitored()).impaired.contains(&Object::Monitor(MONITOR)));
    assert_eq!(world.checks(), [""]);
    world.answers.probe_sources.insert(subnet(BACK), "10.0.2.9".parse().ok());
    assert_eq!(world.converge(&monitored()).impaired, [].into());
    assert_eq!(world.checks(), ["10.0.1.10:80"]);
    assert_eq!(world.entries("ip_port_mappings")[0], format!("10.0.2.11={}:10.0.2.9", id(2011)));
}

#[test]
fn probe_ports_are_spare_when_duplicate_or_unused() {
    let mut world = Stage::with(&monitored());
    assert_eq!(world.nb.spare_probe_ports(subnet(BACK)), []);
    assert_eq!(world.nb.spare_probe_ports(subnet6(BACK)), [PortId(id(2006))]);
    world.cloud.put_port(&port(BACK, 5).labelled(&format!("ovn-lb-hm-{}", subnet(BACK)), "network:distributed", ""));
    // A name alone does not make a port ours.
    world.cloud.put_port(&port(BACK, 7).labelled(&format!("ovn-lb-hm-{}", subnet(BACK)), "compute:nova", ""));
    world.sync();
    assert_eq!(world.nb.spare_probe_ports(subnet(BACK)), [PortId(id(2005))]);
    world.converge(&web());
    assert_eq!(world.nb.spare_probe_ports(subnet(BACK)), [PortId(id(2004)), PortId(id(2005))]);
}

#[test]
fn a_probe_port_stays_while_any_member_is_probed_from_it() {
    let mut world = Stage::with(&monitored());
    world.cloud.remove_port(id(2011));
    world.converge(&monitored());
    assert_eq!(world.nb.spare_probe_ports(subnet(BACK)), []);
}

#[test]
fn a_mapping_without_brackets_keeps_its_probe_port() {
    let mut world = Stage::with(&edited(monitored(), |spec| *server(spec, FIRST) = member6(BACK, 11)));
    world.set_key("ip_port_mappings", "[fd00:2::11]", None);
    world.set_key("ip_port_mappings", "fd00:2::11", Some(&format!("{}:fd00:2::6", id(2011))));
    world.sync();
    assert_eq!(world.nb.spare_probe_ports(subnet6(BACK)), []);
}

#[test]
fn old_ipv6_mappings_get_their_brackets() {
    type Case = (&'static [(&'static str, &'static str)], &'static [&'static str]);
    let cases: &[Case] = &[
        (&[("fd00::1", "p:fd00::2")], &["[fd00::1]=p:[fd00::2]"]),
        (&[("[fd00::1]", "p:fd00::2"), ("10.0.0.1", "q:10.0.0.2")], &["10.0.0.1=q:10.0.0.2", "[fd00::1]=p:[fd00::2]"]),
        (&[("2001:db8::1", "old:2001:db8::2"), ("[2001:db8::1]", "new:[::2]")], &["[2001:db8::1]=new:[::2]"]),
        (&[("fd00::1", "old:fd00::2"), ("[fd00::1]", "new:[fd00::2]")], &["[fd00::1]=new:[fd00::2]"]),
        (&[("fd00::1", "port"), ("junk", "")], &["[fd00::1]=port", "junk="]),
    ];
    let mut world = Stage::with(&web());
    for (found, expected) in cases {
        world.cloud.nb.update(TABLE, world.uuid(), row([("ip_port_mappings", Datum::map(found.iter().copied()))]));
        world.sync();
        world.commit(&bracket_mappings(&world.nb, LB));
        assert_eq!(world.entries("ip_port_mappings"), *expected);
        assert!(bracket_mappings(&world.nb, LB).is_empty());
    }
}

#[test]
fn probes_that_work_go_on_when_their_port_cannot_be_made_again() {
    let mut world = Stage::with(&monitored());
    world.cloud.remove_port(probe_port(BACK, false).id);
    world.answers.probe_sources.insert(subnet(BACK), None);
    assert_eq!(world.plan(&monitored()).findings(), []);
}

#[test]
fn a_probe_port_that_an_old_neutron_did_not_make_local_is_found() {
    let mut world = Stage::with(&monitored());
    // Nothing is probed from this one, so its labels earn it nothing.
    world.cloud.put_port(&Port { kind: String::new(), ..probe_port(BACK, true) });
    assert_eq!(world.context().northbound.unsupported_probe_ports(), []);
    let port = probe_port(BACK, false).id;
    let (uuid, _) = world.cloud.nb.named("Logical_Switch_Port", &port.to_string())[0];
    world.cloud.nb.update("Logical_Switch_Port", uuid, row([("type", "".into())]));
    assert_eq!(world.context().northbound.unsupported_probe_ports(), [(PortId(port), PortLabels::probe(subnet(BACK)))]);
}
