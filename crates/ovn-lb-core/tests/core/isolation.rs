//! Which carriers of other projects get a load balancer's addresses.
//!
//! Here `ROUTER` and its networks are the operator's. The tenant has `ISLAND` and `OTHER_ROUTER`, and is a guest on `BACK`.

use std::time::Duration;

use ovn_lb_core::diagnosis::Code;
use ovn_lb_testkit::{Columns, FloatingIp, Port, id};

use crate::diagnosis::codes;
use crate::stage::*;

pub const TENANT: &str = "tenant";

fn network(number: u64) -> NetworkId {
    NetworkId(id(number))
}

fn give_to_tenant(world: &mut Stage, number: u64) {
    let facts = NetworkFacts { project: TENANT.into(), has_port_security: true };
    world.learn(Query::Network(network(number)), Fact::Network(facts));
}

/// OVN is 25.03, and Neutron has answered every question.
pub fn shared_cloud() -> Stage {
    let mut world = Stage::new();
    world.offer(true, false);
    give_to_tenant(&mut world, ISLAND);
    world.learn(Query::Router(RouterId(id(OTHER_ROUTER))), Fact::Router(TENANT.into()));
    for number in [FRONT, BACK, SIDE, ISLAND, EXTERNAL] {
        world.learn(Query::Public(network(number)), Fact::Public(number == EXTERNAL));
        for (subnet, gateway) in
            [(subnet(number), format!("10.0.{number}.31")), (subnet6(number), format!("fd00:{number}::31"))]
        {
            let allocation_pools =
                vec![format!("10.0.{number}.20").parse().unwrap()..=format!("10.0.{number}.99").parse().unwrap()];
            let facts = SubnetFacts { project: PROJECT.into(), gateway: gateway.parse().ok(), allocation_pools };
            world.learn(Query::Subnet(subnet), Fact::Subnet(Box::new(facts)));
        }
    }
    world
}

/// The tenant's load balancer, with its VIP at `address` on this network and its members on `BACK`.
pub fn tenants(world: &mut Stage, number: u64, address: &str) -> LoadBalancer {
    let port =
        Port { project: TENANT.into(), ..Port::new(id(7000), id(number), &format!("{address}/24")).vip_of(LB.0) };
    world.cloud.put_port(&port);
    edited(web(), |spec| {
        spec.project = Some(TENANT.into());
        spec.vip = Vip::new(address.parse().unwrap(), PortId(port.id), subnet(number), network(number));
    })
}

/// The carriers at which this address leads to the members.
fn carriers_of(world: &Stage, address: &str) -> Vec<Uuid> {
    let rows = world.cloud.nb.rows(TABLE).filter(|(_, row)| row.map("vips").contains_key(&*format!("{address}:80")));
    let mut carriers: Vec<_> = rows.flat_map(|(uuid, _)| world.cloud.carriers(uuid)).collect();
    carriers.sort_unstable();
    carriers
}

#[test]
fn a_vip_with_somebody_elses_address_stays_on_the_projects_own_carriers() {
    let mut world = shared_cloud();
    let spec = tenants(&mut world, ISLAND, "10.0.3.50");
    world.cloud.add_interface(id(OTHER_ROUTER), &Port::new(id(7001), id(ISLAND), "10.0.3.1/24"), &[subnet(ISLAND).0]);
    world.connect(OTHER_ROUTER, BACK);
    let wanted = world.converge(&spec);
    assert_eq!(carriers_of(&world, "10.0.3.50"), [ISLAND, OTHER_ROUTER].map(id));
    assert_eq!((wanted.kept_off.len(), wanted.doubts), (4, Doubts::default()));
    assert_eq!(codes(&mut world, &spec, None, None).iter().filter(|it| **it == Code::KeptApart).count(), 4);
}

#[test]
fn a_private_vip_beside_a_shared_network_is_kept_off_it_and_has_no_problem() {
    let mut world = shared_cloud();
    let spec = tenants(&mut world, ISLAND, "10.0.4.50");
    [ISLAND, BACK].into_iter().for_each(|number| world.connect(OTHER_ROUTER, number));
    world.converge(&spec);
    assert_eq!(carriers_of(&world, "10.0.4.50"), [ISLAND, OTHER_ROUTER].map(id));
    assert_eq!(codes(&mut world, &spec, None, None), []);
}

#[test]
fn a_vip_on_a_shared_network_serves_all_who_route_to_it_without_a_word_from_neutron() {
    let mut world = shared_cloud();
    world.knowledge.tenancy = Tenancy::default();
    let spec = tenants(&mut world, BACK, "10.0.2.50");
    assert_eq!(world.converge(&spec).doubts, Doubts::default());
    assert_eq!(carriers_of(&world, "10.0.2.50"), [FRONT, BACK, SIDE, ROUTER].map(id));
}

/// The routers that carry this address, and would answer ARP requests for it.
fn answering(world: &Stage, address: &str) -> Vec<Uuid> {
    let rows = world.cloud.nb.rows(TABLE).filter(|(_, row)| {
        row.map("vips").contains_key(&*format!("{address}:80"))
            && !row.map("options").contains_key("neighbor_responder")
    });
    let carriers: Vec<_> = rows.flat_map(|(uuid, _)| world.cloud.carriers(uuid)).collect();
    [ROUTER, OTHER_ROUTER].map(id).into_iter().filter(|router| carriers.contains(router)).collect()
}

#[test]
fn of_the_routers_on_a_vips_subnet_only_the_most_trusted_answer_for_it() {
    // The owners of the two routers, whether the first is the subnet's gateway, and who answers.
    for (owners, is_gateway, expected) in [
        (["third", "fourth"], true, &[ROUTER][..]),
        (["third", TENANT], true, &[ROUTER]),
        ([PROJECT, TENANT], false, &[ROUTER]),
        (["third", TENANT], false, &[OTHER_ROUTER]),
        (["third", PROJECT], true, &[ROUTER, OTHER_ROUTER]),
        (["third", "fourth"], false, &[ROUTER, OTHER_ROUTER]),
    ] {
        let mut world = shared_cloud();
        let spec = tenants(&mut world, BACK, "10.0.2.50");
        world.connect(OTHER_ROUTER, BACK);
        for (router, owner) in [ROUTER, OTHER_ROUTER].into_iter().zip(owners) {
            world.learn(Query::Router(RouterId(id(router))), Fact::Router(owner.into()));
        }
        if !is_gateway {
            world.cloud.remove_subnet(subnet(BACK).0);
            for subnet in [subnet(BACK), subnet6(BACK)] {
                let facts = SubnetFacts { project: PROJECT.into(), gateway: None, allocation_pools: Vec::new() };
                world.learn(Query::Subnet(subnet), Fact::Subnet(Box::new(facts)));
            }
        }
        let expected: Vec<_> = expected.iter().copied().map(id).collect();
        // The second time, Neutron's answers are forgotten.
        for _ in 0..2 {
            world.converge(&spec);
            assert_eq!(answering(&world, "10.0.2.50"), expected, "{owners:?}, {is_gateway}");
            assert!([ROUTER, OTHER_ROUTER].iter().all(|it| carriers_of(&world, "10.0.2.50").contains(&id(*it))));
            world.knowledge.tenancy = Tenancy::default();
        }
    }
}

#[test]
fn before_ovn_25_03_a_router_that_must_not_answer_loses_the_address() {
    for (network, expected) in [(BACK, &[FRONT, BACK, SIDE, ROUTER][..]), (ISLAND, &[ISLAND])] {
        let mut world = shared_cloud();
        world.offer(false, false);
        let spec = tenants(&mut world, network, "10.0.2.50");
        world.connect(OTHER_ROUTER, BACK);
        // The second time, Neutron's answers are forgotten.
        for _ in 0..2 {
            world.converge(&spec);
            assert_eq!(carriers_of(&world, "10.0.2.50"), Vec::from_iter(expected.iter().copied().map(id)));
            world.knowledge.tenancy = Tenancy::default();
        }
    }
}

#[test]
fn a_projects_own_router_does_not_answer_for_its_vip_on_another_projects_network() {
    for (address, answers) in [("10.0.2.50", false), ("10.0.7.50", true)] {
        let mut world = shared_cloud();
        let spec = tenants(&mut world, ISLAND, address);
        world.connect(OTHER_ROUTER, BACK);
        world.converge(&spec);
        assert_eq!(carriers_of(&world, address), [ISLAND, OTHER_ROUTER].map(id));
        assert_eq!(answering(&world, address) == [id(OTHER_ROUTER)], answers, "{address}");
    }
}

#[test]
fn a_network_relies_on_its_owners_router_and_on_its_gateway_and_on_no_other() {
    for (router_owner, gateway, gets_it) in
        [(PROJECT, "10.0.3.1", true), ("third", "10.0.3.31", true), ("third", "10.0.3.1", false)]
    {
        let mut world = shared_cloud();
        world.cloud.remove_subnet(subnet(SIDE).0);
        world.learn(Query::Router(RouterId(id(ROUTER))), Fact::Router(router_owner.into()));
        for (subnet, gateway) in [(subnet(SIDE), gateway.parse().ok()), (subnet6(SIDE), None)] {
            let facts = SubnetFacts { project: PROJECT.into(), gateway, allocation_pools: Vec::new() };
            world.learn(Query::Subnet(subnet), Fact::Subnet(Box::new(facts)));
        }
        let spec = tenants(&mut world, BACK, "10.0.2.50");
        world.converge(&spec);
        assert_eq!(carriers_of(&world, "10.0.2.50").contains(&id(SIDE)), gets_it, "{router_owner} at {gateway}");
    }
}

/// The VIP is on the shared network. Its floating IP, from `ISLAND`, is an address that `SIDE` has too.
fn with_a_floating_ip_of_its_own_making() -> (Stage, LoadBalancer) {
    let mut world = shared_cloud();
    let mut spec = tenants(&mut world, BACK, "10.0.2.50");
    pool(&mut spec).monitor = Some(tcp_monitor(MONITOR, Timing::default()));
    listener(&mut spec).allowed_cidrs.insert("192.0.2.0/24".parse().unwrap());
    for host in [11, 12] {
        world.cloud.put_port(&Port { project: TENANT.into(), ..port(BACK, host) });
    }
    world.connect(OTHER_ROUTER, BACK);
    world.cloud.add_gateway(id(OTHER_ROUTER), &Port::new(id(7001), id(ISLAND), "10.0.3.2/24"), &[subnet(ISLAND).0]);
    let (address, fixed) = ("10.0.3.50".into(), "10.0.2.50".into());
    let made = FloatingIp {
        router: id(OTHER_ROUTER),
        network: id(ISLAND),
        address,
        port: id(7000),
        fixed,
        ..floating(1, BACK, 50)
    };
    world.cloud.put_floating_ip(&made);
    world.converge(&spec);
    (world, spec)
}

#[test]
fn each_address_is_judged_alone_and_so_are_its_checks_acls_and_policies() {
    let (mut world, spec) = with_a_floating_ip_of_its_own_making();
    assert_eq!(carriers_of(&world, "10.0.2.50"), [FRONT, BACK, SIDE, ROUTER, OTHER_ROUTER].map(id));
    assert_eq!(carriers_of(&world, "10.0.3.50"), [id(OTHER_ROUTER)]);
    assert_eq!(world.checks(), [&["10.0.2.50:80"; 3][..], &["10.0.3.50:80"; 2]].concat());
    assert_eq!(answering(&world, "10.0.2.50"), [id(ROUTER)]);
    assert_eq!(world.decode(), Stored::Marked(spec));

    let nb = &world.cloud.nb;
    let names_it = |table, uuid| nb.row(table, uuid).unwrap().text("match").contains("10.0.3.50");
    for (_, group) in nb.rows("Port_Group").filter(|(_, it)| it.uuids("acls").iter().any(|acl| names_it("ACL", *acl))) {
        let devices = group
            .uuids("ports")
            .into_iter()
            .map(|it| nb.row("Logical_Switch_Port", it).unwrap().map("external_ids")["neutron:device_id"]);
        assert!(devices.into_iter().all(|device| device == id(OTHER_ROUTER).to_string()));
        assert!(group.text("name").ends_with("_edge") || group.uuids("ports").is_empty());
    }
    for (router, has_it) in [(ROUTER, false), (OTHER_ROUTER, true)] {
        let (_, row) = nb.named("Logical_Router", &format!("neutron-{}", id(router)))[0];
        assert_eq!(row.uuids("policies").into_iter().any(|it| names_it("Logical_Router_Policy", it)), has_it);
    }
}

#[test]
fn a_floating_ip_of_its_own_making_is_not_answered_for_on_the_real_network_while_it_lingers() {
    let mut world = shared_cloud();
    let spec = tenants(&mut world, ISLAND, "10.0.4.50");
    [ISLAND, SIDE].into_iter().for_each(|number| world.connect(OTHER_ROUTER, number));
    let (address, fixed) = ("10.0.3.50".into(), "10.0.4.50".into());
    let made = FloatingIp { network: id(ISLAND), address, port: id(7000), fixed, ..floating(1, BACK, 50) };
    world.cloud.put_floating_ip(&made);
    let is_silent = |world: &mut Stage| {
        let wanted = world.converge(&spec);
        wanted.attachments.iter().any(|it| it.is_silent && it.name.ends_with(&id(OTHER_ROUTER).to_string()))
    };
    assert!(is_silent(&mut world));
    world.cloud.remove_floating_ip(made.id);
    assert!(is_silent(&mut world));
    world.now += Duration::from_secs(6);
    assert!(!is_silent(&mut world));
}

#[test]
fn an_excerpt_follows_its_row_and_goes_when_it_is_not_needed() {
    let (start, spec) = with_a_floating_ip_of_its_own_making();
    let excerpt = |world: &Stage| {
        let rows = world.cloud.nb.named(TABLE, &format!("{LB}-excerpt"));
        let mut narrowed = rows.into_iter().filter(|(_, row)| row.map("vips").len() == 1);
        narrowed.next().map(|(uuid, row)| (uuid, row.map("vips").values().copied().collect::<String>()))
    };
    let (uuid, _) = excerpt(&start).unwrap();
    let mut world = start.clone();
    world.converge(&edited(spec.clone(), |spec| server(spec, FIRST).enabled = false));
    assert_eq!(excerpt(&world), Some((uuid, "10.0.2.12:8080".into())));
    world.changes = Affected::default();
    world.cloud.nb.delete(TABLE, uuid);
    world.sync();
    assert_eq!((&world.changes.touched, &world.changes.edited), (&[LB].into(), &[].into()));

    let endings: [&dyn Fn(&mut Stage); 3] = [
        &|world| world.commit(&diff_deletion(&world.nb, LB)),
        &|world| {
            world.settings.form = Form::Plain;
            world.converge(&spec);
        },
        &|world| {
            world.learn(Query::Public(network(ISLAND)), Fact::Public(true));
            world.converge(&spec);
        },
    ];
    // The tenant's router stays silent, and so keeps an excerpt with all addresses.
    for (end, left) in endings.into_iter().zip([0, 0, 1]) {
        let mut world = start.clone();
        end(&mut world);
        assert_eq!(world.cloud.nb.named(TABLE, &format!("{LB}-excerpt")).len(), left);
        assert_eq!(excerpt(&world), None);
    }
}

#[test]
fn while_an_owner_is_unknown_nothing_is_attached_and_nothing_detached() {
    let mut world = shared_cloud();
    let (known, spec) = (std::mem::take(&mut world.knowledge.tenancy), tenants(&mut world, ISLAND, "10.0.4.50"));
    let wanted = world.converge(&spec);
    assert_eq!(carriers_of(&world, "10.0.4.50"), [id(ISLAND)]);
    assert!(wanted.doubts.withholds && wanted.doubts.queries.contains(&Query::Network(network(BACK))));
    assert_eq!(wanted.expires, Some(Duration::from_secs(10)));

    world.cloud.set_attached(id(BACK), world.uuid(), true);
    world.converge(&spec);
    assert_eq!(carriers_of(&world, "10.0.4.50"), [BACK, ISLAND].map(id));
    world.changes = Affected::default();
    give_to_tenant(&mut world, BACK);
    assert!(!world.changes.topics.is_disjoint(&wanted.topics));

    world.knowledge.tenancy = known;
    let findings = world.plan(&spec).findings().to_vec();
    assert!(matches!(findings.iter().collect::<Vec<_>>()[..], [Finding::Intrudes { .. }]), "{findings:?}");
    assert!(codes(&mut world, &spec, None, None).contains(&Code::KeptApart));
}

#[test]
fn the_python_providers_rows_lose_what_intrudes_and_stay_its_own() {
    let mut world = shared_cloud();
    let spec = tenants(&mut world, ISLAND, "10.0.3.50");
    world.converge(&spec);
    world.learn(Query::LoadBalancer(LB), Fact::of(&spec));
    for key in [MARKER, "octavia:project"] {
        world.set_key("external_ids", key, None);
    }
    for carrier in [FRONT, BACK, SIDE, EXTERNAL, ROUTER] {
        world.cloud.set_attached(id(carrier), world.uuid(), true);
    }
    world.carry_out(Cause::Event, None).unwrap();
    assert_eq!(carriers_of(&world, "10.0.3.50"), [id(ISLAND)]);
    assert!(matches!(world.decode(), Stored::Unmarked(_)) && world.key("octavia:project").is_none());
}

#[test]
fn rows_get_their_project_with_the_next_write_and_a_wrong_one_is_put_right() {
    let mut world = Stage::with(&web());
    assert!(world.plan(&owned(web())).is_empty());
    let spec = edited(owned(web()), |spec| server(spec, FIRST).weight = 2);
    world.converge(&spec);
    assert_eq!((world.decode(), world.key("octavia:project")), (Stored::Marked(spec.clone()), Some(PROJECT)));
    assert!(world.key(MARKER).unwrap().starts_with(r#"{"version":1,"#));
    world.set_key("external_ids", "octavia:project", Some(TENANT));
    world.sync_with(&spec).unwrap();
    assert_eq!(world.key("octavia:project"), Some(PROJECT));
}

#[test]
fn a_vip_whose_port_was_moved_loses_its_rows_to_whoever_gets_the_address() {
    let takers: [fn(&mut Stage); 2] = [
        |world| world.cloud.put_port(&port(BACK, 50)),
        |world| {
            let taken = FloatingIp { network: id(BACK), address: "10.0.2.50".into(), ..floating(1, FRONT, 10) };
            world.cloud.put_floating_ip(&taken);
        },
    ];
    for take in takers {
        let mut world = shared_cloud();
        let spec = tenants(&mut world, BACK, "10.0.2.50");
        world.converge(&spec);
        tenants(&mut world, BACK, "10.0.2.51");
        let topics = world.carry_out(Cause::Event, None).unwrap().wanted.unwrap().topics;
        world.changes = Affected::default();
        take(&mut world);
        world.sync();
        assert!(!world.changes.topics.is_disjoint(&topics));
        world.carry_out(Cause::Event, None).unwrap();
        assert_eq!(world.decode(), Stored::Absent);
    }
}

#[test]
fn a_guests_vip_must_lie_in_an_allocation_pool() {
    let allocation_pools = vec!["10.0.2.20".parse().unwrap()..="10.0.2.99".parse().unwrap()];
    let facts = SubnetFacts { project: PROJECT.into(), gateway: None, allocation_pools };
    for (project, address, is_admitted) in [
        (TENANT, "10.0.2.20", true),
        (TENANT, "10.0.2.99", true),
        (TENANT, "10.0.2.19", false),
        (PROJECT, "10.0.2.2", true),
    ] {
        assert_eq!(admit_vip_address(&project.into(), address.parse().unwrap(), &facts).is_ok(), is_admitted);
    }
    for (address, expected) in [("10.0.2.50", vec![]), ("10.0.2.2", vec![Code::VipOutsidePool])] {
        let mut world = shared_cloud();
        let spec = tenants(&mut world, BACK, address);
        world.converge(&spec);
        assert_eq!(codes(&mut world, &spec, None, None), expected);
    }
}

#[test]
fn what_a_service_does_not_show_is_asked_for_ever_more_rarely() {
    let (mut tenancy, query) = (Tenancy::default(), Query::LoadBalancer(LB));
    let mut asked_at = Vec::new();
    for second in 0..3600 {
        let now = Duration::from_secs(second);
        if tenancy.is_due(query, now) {
            tenancy.learn(query, Fact::Untold, now);
            asked_at.push(second);
        }
    }
    assert_eq!(asked_at, [0, 30, 120, 480, 1680, 2880]);
}
