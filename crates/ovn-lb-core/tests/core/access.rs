//! `allowed_cidrs` as ACLs.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use ovn_lb_testkit::{Columns, id};
use proptest::prelude::*;

use crate::generate::check;
use crate::stage::*;

const POLICIES: &str = "Logical_Router_Policy";

fn limited(cidrs: &[&str]) -> LoadBalancer {
    edited(web(), |spec| listener(spec).allowed_cidrs = cidrs.iter().map(|cidr| cidr.parse().unwrap()).collect())
}

/// A group's ports by name, and its ACLs as `direction action match`.
fn group(world: &Stage, side: &str) -> (Vec<String>, Vec<String>) {
    let nb = &world.cloud.nb;
    let (mut ports, mut acls) = (Vec::new(), Vec::new());
    for (_, group) in nb.named("Port_Group", &format!("octavia_{}_{side}", LB.0.simple())) {
        let name = |port| nb.row("Logical_Switch_Port", port).unwrap().text("name").to_owned();
        ports.extend(group.uuids("ports").into_iter().map(name));
        let text = |acl| ["direction", "action", "match"].map(|it| nb.row("ACL", acl).unwrap().text(it)).join(" ");
        acls.extend(group.uuids("acls").into_iter().map(text));
    }
    ports.sort();
    acls.sort();
    (ports, acls)
}

fn names<const N: usize>(ports: [u64; N]) -> Vec<String> {
    ports.map(|number| id(number).to_string()).into()
}

#[test]
fn every_carrying_switch_is_covered_and_the_external_one_only_towards_our_router() {
    let mut world = Stage::new();
    world.cloud.put_floating_ip(&floating(1, FRONT, 10));
    world.converge(&limited(&["0.0.0.0/2"]));
    let (to, refused) = ("{10.0.1.10,172.24.4.1}", "ip4.src == {64.0.0.0/2,128.0.0.0/1}");
    let balanced = format!("ip4 && (reg1 == {to} || reg4 == {to}) && tcp && reg2[0..15] == 80");
    let inner = vec![
        format!("from-lport allow {balanced} && ip4.src == {{0.0.0.0/2}}"),
        format!("from-lport drop {balanced}"),
        format!("from-lport drop ip4.dst == {to} && tcp.dst == 80 && {refused}"),
    ];
    assert_eq!(group(&world, "inner"), (names([1010, 1031, 2031, 3031]), inner));
    let out = format!("outport == {{\"{}\"}}", id(9031));
    let edge = format!("to-lport drop {out} && ip4.dst == {to} && (tcp.dst == 80 || tcp.dst == 0) && {refused}");
    assert_eq!(group(&world, "edge"), (names([9031]), vec![edge]));
}

#[test]
fn a_switch_without_a_router_is_covered_through_any_port() {
    let (mut world, spec) = (Stage::new(), limited(&["10.0.0.0/8"]));
    world.disconnect(ROUTER, BACK);
    world.converge(&spec);
    assert!(group(&world, "inner").0.contains(&id(2004).to_string()));
    world.cloud.remove_port(id(2004));
    world.converge(&spec);
    assert!(group(&world, "inner").0.contains(&id(2011).to_string()));
}

#[test]
fn a_new_switch_gets_its_acls_with_the_attachment() {
    let spec = limited(&["10.0.0.0/8"]);
    let mut world = Stage::with(&spec);
    world.connect(ROUTER, ISLAND);
    let plan = world.plan_attachments(&spec);
    world.commit(&plan);
    assert!(group(&world, "inner").0.contains(&id(4031).to_string()));
}

#[test]
fn a_routers_new_port_opens_only_after_its_acls_have_had_time_to_arrive() {
    for reconnects in [false, true] {
        let spec = owned(limited(&["10.0.0.0/8"]));
        let mut controller = crate::controller::Controller::new(Stage::with(&spec).cloud, Some(spec));
        controller.cloud.add_interface(id(ROUTER), &port(ISLAND, ROUTER), &[subnet(ISLAND).0]);
        let mut after = |seconds| {
            controller.settle();
            if reconnects {
                controller.reconnect();
            }
            controller.wait(seconds);
            let nb = &controller.cloud.nb;
            let is_open = nb.rows(POLICIES).any(|(_, row)| row.text("match").contains(&id(4031).to_string()));
            (nb.rows("Port_Group").map(|(_, row)| row.uuids("ports").len()).max(), is_open)
        };
        let wanted = [(Some(5), false), (Some(5), false), (Some(5), true)];
        assert_eq!([0, 1, 1].map(&mut after), wanted, "reconnects: {reconnects}");
    }
}

#[test]
fn nothing_is_left_behind() {
    let mut start = edited(Stage::new(), |world| world.offer(true, true));
    start.converge(&limited(&["10.0.0.0/8"]));
    let endings: [fn(&mut Stage); 3] = [
        |world| drop(world.converge(&web())),
        |world| drop(world.converge(&limited(&["0.0.0.0/0"]))),
        |world| world.commit(&diff_deletion(&world.nb, LB)),
    ];
    for end in endings {
        let mut world = start.clone();
        end(&mut world);
        for table in ["Port_Group", "ACL", POLICIES, "QoS"] {
            assert_eq!(world.cloud.nb.rows(table).count(), 0, "{table}");
        }
    }
}

#[test]
fn acls_are_not_removed_on_the_word_of_rows_that_lost_their_marker() {
    let mut world = Stage::with(&limited(&["10.0.0.0/8"]));
    world.set_key("external_ids", MARKER, None);
    assert!(matches!(world.decode(), Stored::Edited(_)));
    world.cloud.nb.delete(TABLE, world.uuid());
    assert_eq!(world.decode(), Stored::Absent);
    assert_eq!(world.nb.load_balancers(), [LB].into());
}

#[test]
fn a_group_that_lost_its_ids_is_replaced() {
    let spec = limited(&["10.0.0.0/8"]);
    let mut world = Stage::with(&spec);
    let (before, uuid) = (world.picture(), world.cloud.nb.rows("Port_Group").next().unwrap().0);
    world.cloud.nb.set_key("Port_Group", uuid, "external_ids", "octavia:owner", None);
    world.converge(&spec);
    assert_eq!(world.picture(), before);
}

fn drops(acl: &str, client: IpAddr) -> bool {
    let family = if client.is_ipv4() { "ip4" } else { "ip6" };
    acl.contains(&format!("{family}.dst")) && lists(acl, client)
}

fn lists(acl: &str, client: IpAddr) -> bool {
    let is_listed = |list: &str| list.split(',').any(|net| net.parse::<IpNet>().unwrap().contains(&client));
    acl.split_once(".src == {").map(|(_, list)| list.trim_end_matches('}')).is_none_or(is_listed)
}

fn drops_after_balancing(acls: &[String], client: IpAddr) -> bool {
    let matches = |action: &str| {
        let start = format!("from-lport {action} {} && ", if client.is_ipv4() { "ip4" } else { "ip6" });
        acls.iter().any(|acl| acl.starts_with(&start) && lists(acl, client))
    };
    matches("drop") && !matches("allow")
}

/// The first and last address of a range, and their neighbours outside it.
fn borders(net: IpNet) -> [IpAddr; 4] {
    let shift = |address, by: i8| match address {
        IpAddr::V4(ip) => IpAddr::V4(Ipv4Addr::from_bits(ip.to_bits().wrapping_add_signed(by.into()))),
        IpAddr::V6(ip) => IpAddr::V6(Ipv6Addr::from_bits(ip.to_bits().wrapping_add_signed(by.into()))),
    };
    [shift(net.network(), -1), net.network(), net.broadcast(), shift(net.broadcast(), 1)]
}

#[test]
fn a_client_is_dropped_exactly_if_it_is_outside_the_ranges() {
    // The masks make ranges nest and touch.
    let ipv4 = (any::<u32>(), 0..=32_u8).prop_map(|(bits, length)| (Ipv4Addr::from(bits & 0xc100_0103).into(), length));
    let ipv6 =
        (any::<u128>(), 0..=128_u8).prop_map(|(bits, length)| (Ipv6Addr::from(bits & (7 << 125 | 3)).into(), length));
    let net =
        prop_oneof![3 => ipv4, 1 => ipv6].prop_map(|(address, length)| IpNet::new(address, length).unwrap().trunc());
    let start = Stage::new();
    check(60, prop::collection::btree_set(net, 1..6), |allowed| {
        let (mut world, mut spec) = (start.clone(), web());
        spec.additional_vips.insert(vip6(10));
        listener(&mut spec).allowed_cidrs.clone_from(&allowed);
        let plan = world.plan(&spec);
        world.commit(&plan);
        let acls = group(&world, "inner").1;
        let others = ["0.0.0.0/0", "::/0", "64.0.0.0/3", "2000::/3"].map(|net| net.parse().unwrap());
        for client in allowed.iter().copied().chain(others).flat_map(borders) {
            let is_allowed = allowed.iter().any(|net| net.contains(&client));
            assert_eq!(acls.iter().any(|acl| drops(acl, client)), !is_allowed, "{client}");
            assert_eq!(drops_after_balancing(&acls, client), !is_allowed, "{client}");
        }
    });
}

#[test]
fn rows_in_doubt_never_narrow_the_acls() {
    let spec = edited(web(), |spec| listener(spec).allowed_cidrs = ["192.0.2.0/24".parse().unwrap()].into());
    let mut world = Stage::with(&spec);
    let before = group(&world, "inner").1;
    world.set_key("external_ids", "neutron:vip", Some("10.0.1.99"));
    let Stored::Edited(doubtful) = world.decode() else { panic!("{:?}", world.decode()) };
    let plan = world.plan_attachments(&doubtful);
    world.commit(&plan);
    let after = group(&world, "inner").1;
    assert!(after.len() == 6 && before.iter().all(|acl| after.contains(acl)), "{after:?}");
    assert!(world.plan_attachments(&doubtful).is_empty());
}

#[test]
fn edited_rows_have_no_authority_to_seal_the_edit() {
    let mut world = Stage::with(&limited(&["192.0.2.0/24"]));
    world.set_key("external_ids", "neutron:vip", Some("10.0.1.99"));
    let (stored, before) = (world.decode(), group(&world, "inner").1);
    world.carry_out(Cause::Event, None).unwrap();
    assert_eq!(world.decode(), stored);
    assert!(matches!(stored, Stored::Edited(_)) && group(&world, "inner").1.contains(&before[0]));
}

#[test]
fn unmarked_rows_are_not_spared_where_octavia_limits_clients() {
    let stored = Stored::Unmarked(web());
    assert_eq!([stored.spared(None), stored.spared(Some(&monitored()))], [Some(&web()); 2]);
    assert_eq!(stored.spared(Some(&limited(&["192.0.2.0/24"]))), None);
    assert_eq!(Stored::Edited(web()).spared(None), None);
}

#[test]
fn a_changed_list_or_a_new_floating_ip_keeps_the_port_groups() {
    let mut world = Stage::with(&limited(&["10.0.0.0/8"]));
    let groups = |world: &Stage| world.cloud.nb.rows("Port_Group").map(|(uuid, _)| uuid).collect::<Vec<_>>();
    let before = groups(&world);
    world.cloud.put_floating_ip(&floating(1, FRONT, 10));
    world.converge(&limited(&["192.0.2.0/24"]));
    assert_eq!((groups(&world), before.len()), (before, 2));
    assert!(group(&world, "edge").1.concat().contains("172.24.4.1"));
}

/// Whether a policy lets balanced traffic in through the router's port on this network.
fn is_open(world: &Stage, network: u64) -> bool {
    let name = format!("\"lrp-{}\"", port(network, ROUTER).id);
    world.cloud.nb.rows(POLICIES).any(|(_, row)| row.text("action") == "allow" && row.text("match").contains(&name))
}

#[test]
fn a_routers_new_port_opens_only_when_every_limited_load_balancer_has_acls_there() {
    let first = owned(limited(&["10.0.0.0/8"]));
    let mut second = LoadBalancer::new(LoadBalancerId(id(101)), vip(20));
    second.listeners.insert(ListenerId(id(210)), first.listeners[&LISTENER].clone());
    second.listeners.values_mut().for_each(|listener| listener.default_pool = None);
    let (mut world, second) = (Stage::with(&first), owned(second));
    world.converge(&second);
    assert_eq!([FRONT, BACK, SIDE, EXTERNAL, ISLAND].map(|it| is_open(&world, it)), [true, true, true, true, false]);

    // Both plan from the same state, so neither sees the other's ACLs.
    world.connect(ROUTER, ISLAND);
    let [one, other] = [&first, &second].map(|spec| world.render(spec));
    world.commit(&diff(&world.nb, &one));
    assert!(!is_open(&world, ISLAND) && is_open(&world, FRONT));
    world.changes = Affected::default();
    world.commit(&diff(&world.nb, &other));
    assert!(!is_open(&world, ISLAND) && !world.changes.topics.is_disjoint(&one.topics));
    world.converge(&first);
    assert!(is_open(&world, ISLAND));
}

#[test]
fn the_external_switch_marks_refused_clients_for_the_router_to_drop() {
    for can_mark in [false, true] {
        let mut world = edited(Stage::new(), |world| world.offer(true, can_mark));
        world.converge(&limited(&["0.0.0.0/1"]));
        let marks: Vec<_> =
            world.cloud.nb.rows("QoS").map(|(_, row)| format!("to-lport drop {}", row.text("match"))).collect();
        let drops = world.cloud.nb.rows(POLICIES).filter(|(_, row)| row.text("match").starts_with("pkt.mark")).count();
        let expected = if can_mark { group(&world, "edge").1 } else { Vec::new() };
        assert_eq!((marks, drops), (expected, usize::from(can_mark)));
    }
}

#[test]
fn a_rollback_removes_the_policies_and_the_acls_only_if_told() {
    for drops_acls in [false, true] {
        let (mut world, spec) = (Stage::new(), owned(limited(&["10.0.0.0/8"])));
        world.offer(true, true);
        world.converge(&spec);
        world.settings.form = if drops_acls { Form::PlainWithoutAcls } else { Form::Plain };
        world.converge(&spec);
        let counts = ["Port_Group", POLICIES, "QoS"].map(|table| world.cloud.nb.rows(table).count());
        assert_eq!((counts, world.key("octavia:project")), ([if drops_acls { 0 } else { 2 }, 0, 0], None));
    }
}

#[test]
fn rows_that_lost_their_list_get_no_new_switch() {
    let mut world = Stage::with(&limited(&["10.0.0.0/8"]));
    world.set_key("external_ids", MARKER, None);
    world.connect(ROUTER, ISLAND);
    world.carry_out(Cause::Event, None).unwrap();
    assert!(!world.cloud.carriers(world.uuid()).contains(&id(ISLAND)) && !is_open(&world, ISLAND));
    assert!(is_open(&world, FRONT));
}
