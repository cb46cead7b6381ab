//! The fine print of problems. The lab shows that packets really fail for each.

use ovn_lb_core::diagnosis::{self, Code, Delivery, Filters, Surroundings};
use ovn_lb_testkit::{id, row};
use ovsdb_proto::{Datum, Operation, Updates};
use serde_json::{Value, json};

use crate::stage::*;

const GROUP: &str = "pg_00000000_0000_4000_8000_000000000700";

pub fn codes(
    world: &mut Stage,
    spec: &LoadBalancer,
    filters: Option<&Filters>,
    delivery: Option<&Delivery>,
) -> Vec<Code> {
    let wanted = world.render(spec);
    let vip_ports = &diagnosis::vip_ports(&world.nb);
    let problems = diagnosis::diagnose(
        spec,
        &wanted,
        &world.context(),
        Surroundings { filters, delivery, chassis: None, vip_ports },
    );
    problems.into_iter().map(|problem| problem.code).collect()
}

/// Both members are in one security group, which has these ingress rules.
fn group(world: &Stage, rules: &[&str]) -> Filters {
    let row = |host| world.cloud.nb.named("Logical_Switch_Port", &port(BACK, host).id.to_string())[0].0;
    let ports = json!(["set", [["uuid", row(11)], ["uuid", row(12)]]]);
    let acl = |rule| json!({"initial": {"action": "allow-related", "match": format!("outport == @{GROUP} && {rule}")}});
    let acls: serde_json::Map<_, _> = (710..).zip(rules).map(|(n, rule)| (id(n).to_string(), acl(rule))).collect();
    let references: Vec<Value> = acls.keys().map(|uuid| json!(["uuid", uuid])).collect();
    let snapshot = json!({"ACL": acls, "Port_Group": {
        id(700).to_string(): {"initial": {"name": GROUP, "ports": ports, "acls": ["set", references]}},
        id(701).to_string(): {"initial": {"name": "neutron_pg_drop", "ports": ports}},
    }});
    edited(Filters::default(), |filters| filters.update(Updates::from_json(&snapshot.to_string())).unwrap())
}

#[test]
fn a_port_forwarding_is_a_problem_only_if_it_leads_to_the_vip() {
    for (behind, expected) in [("10.0.1.10:80", vec![Code::ForwardedToVip]), ("10.0.2.11:8080", vec![])] {
        let mut world = Stage::with(&web());
        let row = row([("name", "pf-floatingip-1-tcp".into()), ("vips", Datum::map([("172.24.4.7:80", behind)]))]);
        world.write([Operation::Insert { table: TABLE.into(), row, uuid_name: None }]);
        let forwarding = world.cloud.nb.named(TABLE, "pf-floatingip-1-tcp")[0].0;
        world.cloud.set_attached(id(ROUTER), forwarding, true);
        assert_eq!(codes(&mut world, &web(), None, None), expected);
    }
}

#[test]
fn security_groups_raise_an_alarm_only_where_there_is_no_doubt() {
    let (fine, shut, hairpin) = (None, Some(Code::SecurityGroup), Some(Code::Hairpin));
    let own_group = format!("ip4 && ip4.src == ${GROUP}_ip4");
    for (rules, allowed, inside, with_floating_ip) in [
        (&[][..], None, shut, shut),
        (&["ip4"], None, fine, fine),
        (&["ip6", "ip4 && udp", "ip4 && icmp4", "ip4 && ip.proto == 112"], None, shut, shut),
        (&["ip4 && tcp && tcp.dst == 80"], None, shut, shut),
        (&["ip4 && ip4.src == 0.0.0.0/0 && tcp && tcp.dst == 8080"], None, fine, fine),
        (&["ip4 && tcp && tcp.dst >= 8080 && tcp.dst <= 8081"], None, fine, fine),
        (&["ip4 && tcp && tcp.dst >= 1 && tcp.dst <= 8079"], None, shut, shut),
        (&["ip4 && ip4.src == 10.0.1.0/24"], None, fine, shut),
        (&["ip4 && ip4.src == 10.0.1.0/24"], Some("10.0.1.0/25"), fine, fine),
        (&["ip4 && ip4.src == 10.0.1.0/24"], Some("198.51.100.0/24"), shut, shut),
        (&["ip4 && ip4.src == 10.0.0.0/8"], None, fine, fine),
        (&["ip4 && ip4.src == 198.51.100.7/32"], None, fine, fine),
        (&["ip4 && ip4.src == 10.0.2.0/24"], None, hairpin, shut),
        (&[own_group.as_str()], None, hairpin, shut),
        (&[own_group.as_str(), "ip4 && tcp && tcp.dst == 8080"], None, fine, fine),
        (&["ip4 && ip4.src == $ag_1_ip4"], None, fine, fine),
        (&["ip4 && (udp || tcp)"], None, fine, fine),
        (&["ip4 && tcp.dst == many && \u{0}"], None, fine, fine),
    ] {
        let spec =
            edited(web(), |spec| listener(spec).allowed_cidrs.extend(allowed.map(|it| it.parse::<IpNet>().unwrap())));
        let mut world = Stage::with(&spec);
        let filters = group(&world, rules);
        assert_eq!(codes(&mut world, &spec, Some(&filters), None), Vec::from_iter(inside), "{rules:?}");
        world.cloud.put_floating_ip(&floating(5, FRONT, 10));
        world.converge(&spec);
        assert_eq!(codes(&mut world, &spec, Some(&filters), None), Vec::from_iter(with_floating_ip), "{rules:?}");
    }
}

#[test]
fn a_chain_of_routers_may_lead_to_a_member() {
    let spec = edited(web(), |spec| *server(spec, FIRST) = member(ISLAND, 11));
    let mut world = Stage::with(&spec);
    for (network, expected) in [(ISLAND, &[Code::MemberUnrouted][..]), (SIDE, &[])] {
        world.connect(OTHER_ROUTER, network);
        world.converge(&spec);
        assert_eq!(codes(&mut world, &spec, None, None), expected);
    }
}

#[test]
fn what_is_disabled_has_no_problem() {
    let mut spec = edited(web(), |spec| pool(spec).members.clear());
    let mut world = Stage::new();
    world.disconnect(ROUTER, FRONT);
    world.converge(&spec);
    assert_eq!(codes(&mut world, &spec, None, None), [Code::NoRouter, Code::NoMember]);
    spec.enabled = false;
    world.converge(&spec);
    assert_eq!(codes(&mut world, &spec, None, None), []);
}

#[test]
fn southbound_must_follow_both_a_change_and_a_removal() {
    let (mut spec, mut delivery) = (web(), Delivery::default());
    let mut world = Stage::with(&spec);
    assert_eq!(codes(&mut world, &spec, None, Some(&delivery)), [Code::NotInSouthbound]);
    let row =
        json!({"name": LB, "protocol": "tcp", "vips": ["map", [["10.0.1.10:80", "10.0.2.11:8080,10.0.2.12:8080"]]]});
    let passed = json!({"Load_Balancer": {id(900).to_string(): {"insert": row}}});
    delivery.update(Updates::from_json(&passed.to_string())).unwrap();
    assert_eq!(codes(&mut world, &spec, None, Some(&delivery)), []);
    spec.enabled = false;
    world.converge(&spec);
    assert_eq!(codes(&mut world, &spec, None, Some(&delivery)), [Code::NotInSouthbound]);
}

#[test]
fn an_http_monitor_hinders_a_move_only_while_no_prober_runs() {
    let mut tree = crate::graph::tree([""; 5], "now");
    let http = crate::calls::with(crate::calls::model("healthmonitor"), "type", json!("HTTP"));
    tree.healthmonitors = vec![crate::graph::entry(http, json!(MONITOR), "ACTIVE", "now")];
    for (has_prober, expected) in [(false, &["type"][..]), (true, &[])] {
        let found = hindrances(&tree, Settings::default(), has_prober);
        assert_eq!(found.iter().map(|it| it.field).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_port_group_that_southbound_lacks_is_a_problem() {
    let spec = edited(web(), |spec| listener(spec).allowed_cidrs = ["10.0.0.0/8".parse().unwrap()].into());
    let mut world = Stage::with(&spec);
    let vips = json!(["map", [["10.0.1.10:80", "10.0.2.11:8080,10.0.2.12:8080"]]]);
    let row = json!({id(720).to_string(): {"initial": {"name": LB.to_string(), "protocol": "tcp", "vips": vips}}});
    let group = |side| json!({"initial": {"name": format!("7_octavia_{}_{side}", LB.0.simple())}});
    let mut delivery = Delivery::default();
    let snapshot = json!({"Load_Balancer": row, "Port_Group": {id(721).to_string(): group("inner")}});
    delivery.update(Updates::from_json(&snapshot.to_string())).unwrap();
    assert_eq!(codes(&mut world, &spec, None, Some(&delivery)), [Code::NotInSouthbound]);
    delivery
        .update(Updates::from_json(&json!({"Port_Group": {id(722).to_string(): group("edge")}}).to_string()))
        .unwrap();
    assert_eq!(codes(&mut world, &spec, None, Some(&delivery)), []);
}
