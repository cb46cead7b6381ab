//! Only what OVN can take reaches it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ovn_lb_core::diagnosis::Code;
use ovn_lb_testkit::{Columns, Port, id};

use crate::diagnosis::codes;
use crate::stage::*;

const UNUSABLE: [&str; 12] = [
    "0.0.0.0",
    "0.0.0.1",
    "127.0.0.1",
    "224.0.0.1",
    "255.255.255.255",
    "::",
    "::1",
    "::ffff:0.0.0.0",
    "::ffff:10.0.2.11",
    "::10.0.2.11",
    "ff02::1",
    "100::1",
];

fn at(address: &str) -> Member {
    Member::new(address.parse::<MemberAddress>().unwrap(), 8080, Some(subnet(BACK)))
}

fn dual() -> LoadBalancer {
    edited(monitored(), |spec| spec.additional_vips = [vip6(10)].into())
}

fn refusal(world: &mut Stage, base: &LoadBalancer, change: &Change) -> Option<String> {
    match admit(change, Base::Rows(Some(base)), &world.context()) {
        Admission::Accepted(_) => None,
        Admission::Refused(refusal) => Some(refusal.to_string()),
        other => panic!("{other:?}"),
    }
}

fn lists(world: &Stage) -> Vec<String> {
    world.cloud.nb.rows(TABLE).flat_map(|(_, row)| row.map("vips").into_values().map(String::from)).collect()
}

#[test]
fn an_address_that_is_no_unicast_address_is_refused() {
    let mut world = Stage::new();
    for address in UNUSABLE {
        let with_vip = edited(web(), |spec| spec.vip.address = address.parse().unwrap());
        let changes = [
            Change::CreateMember(POOL, THIRD, at(address)),
            replace_members(POOL, [(THIRD, at(address))].into()),
            Change::CreateLoadBalancer(Box::new(edited(dual(), |spec| *server(spec, FIRST) = at(address)))),
            Change::CreateLoadBalancer(Box::new(with_vip)),
        ];
        for change in changes {
            assert!(refusal(&mut world, &dual(), &change).is_some_and(|text| text.contains("unicast")), "{change:?}");
        }
    }
    for address in ["240.0.0.1", "169.254.0.5", "fe80::5", "64:ff9b::1"] {
        assert_eq!(refusal(&mut world, &dual(), &Change::CreateMember(POOL, THIRD, at(address))), None);
    }
}

#[test]
fn such_a_member_that_exists_reaches_no_list_and_shows_error() {
    let variants: [Edit; 4] = [
        |_| {},
        |spec| pool(spec).monitor = None,
        |spec| server(spec, THIRD).weight = 0,
        |spec| server(spec, THIRD).monitor_port = Some(9000),
    ];
    for (address, edit) in UNUSABLE.into_iter().flat_map(|address| variants.map(|edit| (address, edit))) {
        let spec = edited(edited(dual(), |spec| drop(pool(spec).members.insert(THIRD, at(address)))), edit);
        let mut world = Stage::new();
        assert_eq!(world.converge(&spec).statuses[&Object::Member(THIRD)], OperatingStatus::Error);
        let expected = ["10.0.2.11:8080", "10.0.2.12:8080", ""];
        assert!(lists(&world).iter().flat_map(|list| list.split(',')).all(|it| expected.contains(&it)), "{address}");
        assert_eq!(codes(&mut world, &spec, None, None), [Code::UnusableAddress]);
    }
}

#[test]
fn it_leaves_the_python_providers_rows_at_the_first_event() {
    let mut world = Stage::with(&edited(monitored(), |spec| drop(pool(spec).members.insert(THIRD, at("0.0.0.0")))));
    world.set_key("external_ids", MARKER, None);
    world.set_key("vips", "10.0.1.10:80", Some("10.0.2.11:8080,10.0.2.12:8080,0.0.0.0:8080"));
    let planned = world.carry_out(Cause::Event, None).unwrap();
    assert_eq!(lists(&world), ["10.0.2.11:8080,10.0.2.12:8080"]);
    assert_eq!(planned.statuses()[&Object::Member(THIRD)], OperatingStatus::Error);
    assert!(
        matches!(decide(LB, Cause::Event, Evidence::new(&world.nb, None)), Decision::Proceed(it) if !it.mandate().is_provisional)
    );
}

fn many(count: u64, weight: impl Fn(u64) -> u16) -> BTreeMap<MemberId, Member> {
    let one = |number: u64| {
        edited(at(&format!("10.1.{}.{}", number / 250, 1 + number % 250)), |it| it.weight = weight(number))
    };
    (0..count).map(|number| (MemberId(id(100_000 + number)), one(number))).collect()
}

#[test]
fn a_pool_cannot_grow_past_the_limit_and_one_that_is_past_it_keeps_serving() {
    let (mut world, sized) = (Stage::new(), |count| edited(web(), |spec| pool(spec).members = many(count, |_| 1)));
    for (before, after, is_admitted) in
        [(0, 640, true), (0, 641, false), (900, 900, true), (900, 899, true), (900, 901, false)]
    {
        let outcome = refusal(&mut world, &sized(before), &replace_members(POOL, many(after, |_| 1)));
        assert_eq!(outcome.is_none(), is_admitted, "{before} to {after}");
        assert!(outcome.is_none_or(|text| text.contains("max_list_entries is 640")));
    }
    let one_drained = edited(sized(641), |spec| server(spec, MemberId(id(100_000))).weight = 0);
    let update = edited(MemberUpdate::default(), |it| it.weight = Some(1));
    assert!(refusal(&mut world, &one_drained, &Change::UpdateMember(POOL, MemberId(id(100_000)), update)).is_some());

    world.converge(&sized(900));
    assert_eq!(lists(&world)[0].split(',').count(), 900);
    assert_eq!(codes(&mut world, &sized(900), None, None), [Code::OverLimit]);
}

#[test]
fn neither_weights_nor_draining_members_make_a_list_too_long() {
    let weights: [fn(u64) -> u16; 2] = [|number| if number < 2 { 256 } else { 1 }, |number| u16::from(number < 500)];
    for (count, weight) in [500, 2000].into_iter().zip(weights) {
        let world = Stage::with(&edited(web(), |spec| pool(spec).members = many(count, weight)));
        let lists = lists(&world);
        assert!(lists.iter().all(|list| list.split(',').count() <= 640));
        let listed: std::collections::BTreeSet<_> = lists.iter().flat_map(|list| list.split(',')).collect();
        assert_eq!(listed.len() as u64, count);
    }
}

#[test]
fn the_flows_of_a_list_are_counted_over_its_switches() {
    let scattered = |count: u32| {
        (0..count).map(|it| IpNet::from(IpAddr::from(it.wrapping_mul(0x9e37_79b9).to_be_bytes()))).collect()
    };
    let allow = |count| {
        Change::UpdateListener(
            LISTENER,
            edited(ListenerUpdate::default(), |it| it.allowed_cidrs = Some(scattered(count))),
        )
    };
    let limited = edited(web(), |spec| listener(spec).allowed_cidrs = scattered(200));
    let mut world = Stage::new();
    assert_eq!(refusal(&mut world, &web(), &allow(200)), None);
    world.converge(&limited);

    for network in 5..9 {
        world.cloud.add_network(id(network));
        world.cloud.add_interface(
            id(ROUTER),
            &Port::new(id(network * 1000), id(network), &format!("10.0.{network}.1/24")),
            &[],
        );
    }
    assert!(refusal(&mut world, &web(), &allow(200)).is_some_and(|text| text.contains("max_acl_flows is 50000")));
    assert_eq!(refusal(&mut world, &web(), &allow(20)), None);
    world.converge(&limited);
    assert_eq!(codes(&mut world, &limited, None, None), [Code::OverLimit]);
    assert_eq!([199, 201].map(|count| refusal(&mut world, &limited, &allow(count)).is_some()), [false, true]);

    // Only Neutron can tell whether the new switches will carry it.
    let mut unsure = edited(world, |it| it.knowledge.tenancy = Tenancy::default());
    unsure.commit(&diff_deletion(&unsure.nb, LB));
    assert!(matches!(
        admit(&allow(100), Base::Rows(Some(&web())), &unsure.context()),
        Admission::Ask(Question::Owners(_))
    ));
}

#[test]
fn no_monitor_makes_a_chassis_probe_without_a_pause() {
    for (delay, timeout, is_refused) in
        [(0, 1, true), (1, 0, true), (2_147_484, 1, true), (1, 1, false), (86_400, 600, false)]
    {
        let model = serde_json::json!({"healthmonitor_id": MONITOR, "pool_id": POOL, "type": "TCP", "delay": delay, "timeout": timeout});
        let calls = [
            ("health_monitor_create", serde_json::json!({"healthmonitor": model})),
            ("health_monitor_update", serde_json::json!({"old": model, "new": model})),
        ];
        for (method, arguments) in calls {
            assert_eq!(Call::parse(method, &arguments.to_string(), Settings::default()).is_err(), is_refused);
        }
    }
    let timing = Timing { interval: 0, timeout: u32::MAX, ..Timing::default() };
    let world = Stage::with(&edited(web(), |spec| pool(spec).monitor = Some(tcp_monitor(MONITOR, timing))));
    let options = world.cloud.nb.rows(CHECKS).next().unwrap().1.map("options");
    assert_eq!([options["interval"], options["timeout"]], ["1", "2000000"]);
}
