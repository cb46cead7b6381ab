//! Which switches and routers carry the rows.

use ovn_lb_testkit::{Port, id};

use crate::stage::*;

type Event = fn(&mut Stage);

fn assert_carriers(world: &Stage, expected: &[u64], case: &str) {
    assert_eq!(world.cloud.carriers(world.uuid()), expected.iter().copied().map(id).collect::<Vec<_>>(), "{case}");
}

fn ipv6_only(world: &mut Stage, router: u64, network: u64) {
    let interface = Port { cidrs: format!("fd00:{network}::{router}/64"), ..port(network, router) };
    world.cloud.add_interface(id(router), &interface, &[subnet6(network).0]);
}

fn make_external(world: &mut Stage, network: u64) {
    world.cloud.add_physical_network(id(network));
    world.cloud.add_gateway(id(OTHER_ROUTER), &port(network, OTHER_ROUTER), &[]);
}

fn chain(world: &mut Stage, first: u64) {
    world.connect(OTHER_ROUTER, first);
    world.connect(OTHER_ROUTER, ISLAND);
}

#[test]
fn a_new_load_balancer_reaches_one_router_deep() {
    let usual = &[FRONT, BACK, SIDE, ROUTER];
    let cases: &[(&str, Event, &[u64])] = &[
        ("plain", |_| {}, usual),
        ("a member's own router", |world| chain(world, BACK), &[FRONT, BACK, SIDE, ISLAND, ROUTER, OTHER_ROUTER]),
        ("two routers deep", |world| chain(world, SIDE), usual),
        ("no router", |world| [FRONT, BACK].into_iter().for_each(|it| world.disconnect(ROUTER, it)), &[FRONT, BACK]),
        ("a switch of another family", |world| ipv6_only(world, ROUTER, ISLAND), usual),
        ("a router of another family", |world| ipv6_only(world, OTHER_ROUTER, FRONT), usual),
        (
            "a gateway on the VIP's network",
            |world| world.cloud.add_gateway(id(OTHER_ROUTER), &port(FRONT, 32), &[]),
            usual,
        ),
        ("a VLAN project network", |world| world.cloud.add_physical_network(id(SIDE)), usual),
        ("an external network", |world| make_external(world, SIDE), &[FRONT, BACK, ROUTER]),
        ("a VIP on one", |world| make_external(world, FRONT), &[BACK, SIDE, ROUTER]),
        (
            "external networks allowed",
            |world| {
                make_external(world, SIDE);
                world.settings.attach_to_provider_networks = true;
            },
            usual,
        ),
        (
            "a gateway of an old Neutron",
            |world| {
                world.cloud.add_gateway(id(OTHER_ROUTER), &port(FRONT, 32), &[]);
                world.cloud.unlabel_router_port(port(FRONT, 32).id);
                world.cloud.unlabel_router_port(port(SIDE, ROUTER).id);
            },
            usual,
        ),
    ];
    let start = Stage::new();
    for (name, event, expected) in cases {
        let mut world = start.clone();
        event(&mut world);
        world.converge(&web());
        assert_carriers(&world, expected, name);
    }
}

#[test]
fn extras_stay_while_routers_connect_them() {
    let mut world = Stage::with(&web());
    chain(&mut world, SIDE);
    for carrier in [ISLAND, EXTERNAL, OTHER_ROUTER] {
        world.cloud.set_attached(id(carrier), world.uuid(), true);
    }
    let wanted = world.converge(&web());
    assert_eq!(wanted.attachments.iter().filter(|it| it.reason == AttachmentReason::Extra).count(), 3);
    assert_carriers(&world, &[FRONT, BACK, SIDE, ISLAND, EXTERNAL, ROUTER, OTHER_ROUTER], "connected");

    let mut pruned = edited(world.clone(), |it| it.mandate.prunes = true);
    pruned.converge(&web());
    assert_carriers(&pruned, &[FRONT, BACK, SIDE, ROUTER], "pruned");

    world.disconnect(ROUTER, SIDE);
    world.converge(&web());
    assert_carriers(&world, &[FRONT, BACK, EXTERNAL, ROUTER], "cut off");
}

#[test]
fn a_shared_external_network_does_not_connect_another_tenants_router() {
    let mut world = Stage::with(&web());
    world.cloud.add_gateway(id(OTHER_ROUTER), &port(EXTERNAL, OTHER_ROUTER), &[]);
    world.cloud.set_attached(id(OTHER_ROUTER), world.uuid(), true);
    world.converge(&web());
    assert_carriers(&world, &[FRONT, BACK, SIDE, ROUTER], "");
}

#[test]
fn attaching_alone_leaves_an_edited_row_as_it_is() {
    let mut world = Stage::with(&web());
    world.set_key("vips", "10.0.1.10:81", Some("10.0.2.13:81"));
    world.connect(ROUTER, ISLAND);
    let (before, plan) = (world.row().clone(), world.plan_attachments(&web()));
    world.commit(&plan);
    assert_eq!(*world.row(), before);
    assert_carriers(&world, &[FRONT, BACK, SIDE, ISLAND, ROUTER], "");
}

#[test]
fn neutron_is_asked_whether_a_physical_network_without_a_gateway_is_external() {
    for (is_external, expected) in [(true, &[FRONT, BACK, ROUTER][..]), (false, &[FRONT, BACK, SIDE, ROUTER])] {
        let (mut world, side) = (Stage::new(), NetworkId(id(SIDE)));
        world.cloud.add_physical_network(side.0);
        world.knowledge.external_networks.clear();
        assert_eq!(world.sync_with(&web()).err(), Some(Obstacle::Ask(Question::Network(side).into())));
        world.knowledge.external_networks = [(side, is_external)].into();
        world.sync_with(&web()).unwrap();
        assert_carriers(&world, expected, "");
    }
}
