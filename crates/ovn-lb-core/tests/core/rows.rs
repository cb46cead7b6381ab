//! The keys, `vips`, weights and hashing of a row.

use std::collections::BTreeMap;

use ovn_lb_testkit::{Columns, id};
use proptest::prelude::*;

use crate::generate::check;
use crate::stage::*;

#[test]
fn keys_are_in_the_python_providers_format() {
    let spec = edited(monitored(), |spec| {
        spec.additional_vips.insert(vip6(10));
        server(spec, SECOND).address = "FD00:2:0::12".parse().unwrap();
        server(spec, SECOND).subnet = Some(subnet6(BACK));
    });
    let mut world = Stage::with(&spec);
    world.probe(&[(11, true)]);
    world.converge(&spec);
    let members = format!("member_{FIRST}_10.0.2.11:8080_{},member_{SECOND}_FD00:2:0::12:8080_{}", id(12), id(22));
    let keys: Vec<_> = world.entries("external_ids").into_iter().filter(|it| !it.starts_with(MARKER)).collect();
    let expected = [
        "enabled=True".to_owned(),
        format!("listener_{LISTENER}=80:pool_{POOL}"),
        format!("lr_ref=neutron-{}", id(ROUTER)),
        format!(r#"ls_refs={{"neutron-{}":2,"neutron-{}":2}}"#, id(FRONT), id(BACK)),
        format!("neutron:additional_vip_port_ids={}", id(1010)),
        "neutron:additional_vips=fd00:1::10".into(),
        format!(r#"neutron:member_status={{"{FIRST}":"ONLINE","{SECOND}":"NO_MONITOR"}}"#),
        "neutron:vip=10.0.1.10".into(),
        format!("neutron:vip_port_id={}", id(1010)),
        format!(r#"octavia:healthmonitors=["{MONITOR}"]"#),
        format!("pool_{POOL}={members}"),
    ];
    assert_eq!(keys, expected);
    assert_eq!(world.entries("vips"), ["10.0.1.10:80=10.0.2.11:8080", "[fd00:1::10]:80=[fd00:2::12]:8080"]);
}

#[test]
fn disabled_and_unlinked_children_keep_their_keys() {
    let mut spec =
        edited(web(), |spec| (spec.enabled, listener(spec).enabled, pool(spec).enabled) = (false, false, false));
    let mut world = Stage::with(&spec);
    assert_eq!(world.key("enabled"), Some("False"));
    assert_eq!(world.key(&format!("listener_{LISTENER}:D")), Some(&*format!("80:pool_{POOL}")));
    assert!(world.key(&format!("pool_{POOL}:D")).is_some() && world.key(&format!("pool_{POOL}")).is_none());
    listener(&mut spec).default_pool = None;
    pool(&mut spec).members.clear();
    world.converge(&spec);
    assert_eq!(world.key(&format!("listener_{LISTENER}:D")), Some("80:"));
    assert_eq!(world.key(&format!("pool_{POOL}:D")), Some(""));
}

#[test]
fn each_protocol_has_a_row_and_none_has_one_without() {
    let bare = LoadBalancer::new(LB, vip(10));
    let mut world = Stage::with(&bare);
    let first = world.row_of("").0;
    world.converge(&web());
    assert_eq!(world.uuid(), first);
    world.converge(&edited(web(), add_dns));
    assert_eq!(world.row_of("udp").1.map("vips"), [("10.0.1.10:53", "10.0.2.13:8080")].into());
    assert_eq!(world.entries("vips"), ["10.0.1.10:80=10.0.2.11:8080,10.0.2.12:8080"]);
    world.converge(&bare);
    assert_eq!(world.cloud.nb.rows(TABLE).map(|(_, row)| row.text("protocol")).collect::<Vec<_>>(), [""]);
}

/// The hosts behind the VIP, and the members that are stored as `OFFLINE`.
fn service(world: &Stage) -> (Vec<u8>, Vec<MemberId>) {
    let vips = world.row().map("vips");
    assert_eq!(world.entries("options"), ["reject=true"]);
    let hosts = vips.values().flat_map(|list| list.split_terminator(',')).map(|backend| backend[7..9].parse().unwrap());
    let statuses: BTreeMap<MemberId, OperatingStatus> =
        serde_json::from_str(world.key("neutron:member_status").unwrap()).unwrap();
    (
        hosts.collect(),
        statuses.into_iter().filter(|(_, it)| *it == OperatingStatus::Offline).map(|(id, _)| id).collect(),
    )
}

#[test]
fn vips_hold_the_serving_members_and_the_others_are_stored_as_offline() {
    let cases: &[(&str, Edit, &[u8], &[MemberId])] = &[
        ("plain", |_| {}, &[11, 12], &[]),
        ("disabled load balancer", |spec| spec.enabled = false, &[], &[]),
        ("disabled listener", |spec| listener(spec).enabled = false, &[], &[]),
        ("disabled pool", |spec| pool(spec).enabled = false, &[], &[]),
        ("no default pool", |spec| listener(spec).default_pool = None, &[], &[]),
        ("disabled member", |spec| server(spec, FIRST).enabled = false, &[12], &[FIRST]),
        ("weight 0", |spec| server(spec, FIRST).weight = 0, &[12], &[FIRST]),
        ("other family", |spec| *server(spec, FIRST) = member6(BACK, 11), &[12], &[]),
        ("nobody", |spec| (server(spec, FIRST).weight, server(spec, SECOND).weight) = (0, 0), &[], &[FIRST, SECOND]),
        ("weights", |spec| (server(spec, FIRST).weight, server(spec, SECOND).weight) = (20, 10), &[11, 11, 12], &[]),
        ("idle backup", |spec| server(spec, SECOND).backup = true, &[11], &[SECOND]),
        ("backup", |spec| (server(spec, FIRST).weight, server(spec, SECOND).backup) = (0, true), &[12], &[FIRST]),
        (
            "only backups",
            |spec| (server(spec, FIRST).backup, server(spec, SECOND).backup) = (true, true),
            &[12, 11],
            &[],
        ),
    ];
    let mut world = Stage::new();
    for (name, edit, hosts, offline) in cases {
        world.converge(&edited(web(), edit));
        assert_eq!(service(&world), (hosts.to_vec(), offline.to_vec()), "{name}");
    }
}

#[test]
fn backups_join_failed_members_and_step_back() {
    let spec = edited(monitored(), |spec| server(spec, SECOND).backup = true);
    let mut world = Stage::with(&spec);
    world.probe(&[(11, false)]);
    assert_eq!(world.converge(&spec).duties, [(FIRST, Duty::Failing), (SECOND, Duty::StandingIn)].into());
    assert_eq!(service(&world), (vec![11, 12], vec![]));
    world.probe(&[(11, true)]);
    assert_eq!(world.converge(&spec).duties, [(FIRST, Duty::Serving), (SECOND, Duty::StandingBy)].into());
    assert_eq!(service(&world), (vec![11], vec![SECOND]));
}

#[test]
fn weights_are_exact_up_to_the_cap_and_within_the_stated_error_beyond() {
    let start = Stage::new();
    let weights = prop_oneof![prop::collection::vec(1..=256_u16, 1..8), prop::collection::vec(1..=256_u16, 8..80)];
    check(60, weights, |weights| {
        let (mut world, mut spec) = (start.clone(), web());
        pool(&mut spec).members.clear();
        for (host, weight) in (100..).zip(&weights) {
            pool(&mut spec).members.insert(MemberId(id(host)), member(BACK, host));
            server(&mut spec, MemberId(id(host))).weight = *weight;
        }
        let plan = world.plan(&spec);
        world.commit(&plan);
        let list = world.row().map("vips")["10.0.1.10:80"];
        let (length, members) = (list.split(',').count() as f64, weights.len() as f64);
        let (total, cap) = (weights.iter().copied().map(f64::from).sum::<f64>(), 512.0);
        assert!(length <= cap + members);
        for (host, weight) in (100..).zip(&weights) {
            let (repeats, share) = (list.matches(&format!(".{host}:")).count() as f64, f64::from(*weight) / total);
            let allowed = if total <= cap { 1e-9 } else { (1.0 + share * members) / (cap - members / 2.0) };
            assert!(repeats >= 1.0 && (repeats / length - share).abs() <= allowed, "{repeats} of {length} for {share}");
        }
    });
}

#[test]
fn in_the_plain_form_the_stickiest_pool_decides_hashing_and_persistence() {
    let (spread, sticky) = ((Algorithm::SourceIpPort, None), (Algorithm::SourceIp, None));
    let remembering = |timeout| (Algorithm::SourceIpPort, Some(Persistence { timeout }));
    let cases = [
        ([spread, spread], false, "ip_dst ip_src tp_dst tp_src", None, false),
        ([sticky, sticky], true, "ip_dst ip_src ipv6_dst ipv6_src", None, false),
        ([spread, sticky], false, "ip_dst ip_src", None, true),
        ([remembering(None), sticky], false, "ip_dst ip_src", None, false),
        ([remembering(Some(9)), remembering(Some(30))], false, "ip_dst ip_src", Some("30"), true),
        ([remembering(Some(70_000)), spread], false, "ip_dst ip_src", Some("65535"), true),
        ([spread, spread], true, "ip_dst ip_src tp_dst tp_src", None, false),
    ];
    let mut world = Stage::new();
    for (choices, hash_ipv6, fields, affinity, conflicts) in cases {
        let mut spec = edited(web(), |spec| drop(spec.pools.insert(PoolId(id(302)), Pool::new(Protocol::Tcp))));
        spec.pools.values_mut().zip(choices).for_each(|(pool, choice)| (pool.algorithm, pool.persistence) = choice);
        spec.listeners.insert(ListenerId(id(202)), Listener::new(Protocol::Tcp, 81, Some(PoolId(id(302)))));
        add_dns(&mut spec);
        world.settings.form = Form::Plain;
        world.offer(hash_ipv6, false);
        let (wanted, reading) = (world.converge(&spec), world.reading(&spec));
        let losses = losses_in_rollback(reading.graph().unwrap(), &wanted);
        assert_eq!(losses.contains(&Loss::Hashing(Protocol::Tcp)), conflicts, "{choices:?}");
        assert_eq!(world.row().texts("selection_fields").join(" "), fields, "{choices:?}");
        assert_eq!(world.row().map("options").get("affinity_timeout").copied(), affinity, "{choices:?}");
        assert_eq!(world.row_of("udp").1.texts("selection_fields").len(), 4);
    }
}

#[test]
fn unknown_keys_and_options_are_kept() {
    let mut world = Stage::with(&web());
    world.set_key("external_ids", "operator:note", Some("keep"));
    world.set_key("options", "reject", Some("false"));
    assert_eq!(world.decode(), Stored::Marked(web()));
    world.converge(&monitored());
    assert_eq!((world.key("operator:note"), world.entries("options")), (Some("keep"), vec!["reject=false".into()]));
}

#[test]
fn a_member_without_a_subnet_gets_that_of_the_vip_that_holds_it() {
    let mut spec = edited(web(), |spec| {
        spec.additional_vips.insert(vip6(10));
        *server(spec, FIRST) = member6(FRONT, 11);
        server(spec, FIRST).subnet = None;
    });
    let mut world = Stage::with(&spec);
    server(&mut spec, FIRST).subnet = Some(subnet6(FRONT));
    assert_eq!(world.decode(), Stored::Marked(spec));
}

#[test]
fn neutron_is_asked_only_for_subnets_that_northbound_does_not_show() {
    let mut world = Stage::new();
    world.cloud.remove_subnet(subnet(BACK).0);
    assert!(render(&web(), &world.context()).is_ok(), "the router's interface names the subnet");
    world.disconnect(ROUTER, BACK);
    assert_eq!(render(&web(), &world.context()).err(), Some(Question::Subnet(subnet(BACK)).into()));
    let answer = Subnet::new(NetworkId(id(BACK)), "10.0.2.0/24".parse().unwrap());
    world.knowledge.subnets.insert(subnet(BACK), Some(answer));
    world.converge(&web());
    assert!(world.cloud.carriers(world.uuid()).contains(&id(BACK)));
}

#[test]
fn only_an_enabled_listener_refuses_when_nobody_serves() {
    let cases: &[(Edit, &[&str])] = &[
        (|spec| pool(spec).members.clear(), &["10.0.1.10:80="]),
        (|spec| pool(spec).enabled = false, &["10.0.1.10:80="]),
        (|spec| listener(spec).default_pool = None, &["10.0.1.10:80="]),
        (|spec| listener(spec).enabled = false, &[]),
        (|spec| spec.enabled = false, &[]),
    ];
    for (edit, expected) in cases {
        assert_eq!(Stage::with(&edited(web(), edit)).entries("vips"), *expected);
    }
}

#[test]
fn for_the_bgp_agent_a_new_row_names_its_router_in_a_second_step() {
    let mut world = Stage::new();
    world.settings.for_bgp_agent = true;
    let first = world.plan(&web());
    world.commit(&first);
    assert_eq!(world.key("lr_ref"), None);
    world.converge(&web());
    assert_eq!(world.key("lr_ref"), Some(&*format!("neutron-{}", id(ROUTER))));
}
