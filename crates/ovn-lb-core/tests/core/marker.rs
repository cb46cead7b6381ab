//! How far rows are trusted, and the stored format.

use ovn_lb_testkit::{id, row};
use ovsdb_proto::{Datum, Operation, Updates};

use crate::stage::*;

/// Uses every field of the marker.
fn everything() -> LoadBalancer {
    edited(monitored(), |spec| {
        add_dns(spec);
        spec.additional_vips.insert(vip6(10));
        listener(spec).allowed_cidrs.extend(["10.0.0.0/8", "fd00::/8"].map(|net| net.parse::<ipnet::IpNet>().unwrap()));
        (pool(spec).algorithm, pool(spec).persistence) = (Algorithm::SourceIp, Some(Persistence { timeout: Some(30) }));
        (server(spec, FIRST).weight, server(spec, SECOND).backup) = (3, true);
        let dns = spec.pools.get_mut(&PoolId(id(301))).unwrap();
        dns.members.get_mut(&THIRD).unwrap().enabled = false;
        dns.monitor
            .insert(HealthMonitor::new(MonitorId(id(501)), Probe::Connect(Protocol::Udp), Timing::default()))
            .enabled = false;
    })
}

/// Clouds hold rows like these. Never edit the file: a new format gets a new version and a file of its own.
#[test]
fn rows_of_marker_version_1_stay_readable_and_lack_only_the_new_acls_and_helpers() {
    let northbound = Northbound::load(Updates::from_json(include_str!("marker_v1.json"))).unwrap();
    assert_eq!(decode(&northbound, LB), Stored::Marked(everything()));
    // They are from an OVN that can neither hash IPv6 addresses nor mark packets.
    let context = edited(Context::new(&northbound), |context| context.settings.follow_schema(|_, _, _| false));
    let plan = diff(&northbound, &render(&everything(), &context).unwrap());
    let missing = |role: &str| Finding::MissingHelper { role: role.into() };
    assert_eq!(plan.findings(), [missing("ipv6"), missing("probes"), Finding::Access]);
    let mut updates = transaction([&plan]);
    updates.retain(|operation| matches!(operation, Operation::Update { .. }));
    assert!(!serde_json::to_string(&updates).unwrap().contains(r#"version\":2"#));
}

/// Has two ways of hashing, a `monitor_port` and a draining member.
pub fn needing_more_rows() -> LoadBalancer {
    edited(monitored(), |spec| {
        (server(spec, FIRST).monitor_port, server(spec, SECOND).weight) = (Some(9000), 0);
        let mut sticky = Pool::new(Protocol::Tcp);
        (sticky.algorithm, sticky.members) = (Algorithm::SourceIp, [(THIRD, member(BACK, 13))].into());
        spec.pools.insert(PoolId(id(302)), sticky);
        spec.listeners.insert(ListenerId(id(202)), Listener::new(Protocol::Tcp, 81, Some(PoolId(id(302)))));
    })
}

/// Never edit this file either.
#[test]
fn rows_of_marker_version_2_stay_readable_and_only_their_helpers_change() {
    let northbound = Northbound::load(Updates::from_json(include_str!("marker_v2.json"))).unwrap();
    assert_eq!(decode(&northbound, LB), Stored::Marked(needing_more_rows()));
    let wanted = render(&needing_more_rows(), &Context::new(&northbound)).unwrap();
    let (plan, vip) = (diff(&northbound, &wanted), || "0.0.0.1:1".to_owned());
    assert_eq!(plan.findings(), [Finding::SurplusCheck { vip: vip() }, Finding::MissingCheck { vip: vip() }]);
    let renamed = transaction([&plan]).into_iter().filter_map(|operation| match operation {
        Operation::Update { row, .. } => Some(row["name"].clone()),
        _ => None,
    });
    assert_eq!(Vec::from_iter(renamed), vec![format!("{LB}-helper").into(); 2]);
}

/// Nor this one.
#[test]
fn rows_of_marker_version_3_stay_readable() {
    let spec = edited(monitored(), |spec| server(spec, SECOND).monitor_address = Some(member(BACK, 13).address.ip()));
    let northbound = Northbound::load(Updates::from_json(include_str!("marker_v3.json"))).unwrap();
    assert_eq!(decode(&northbound, LB), Stored::Marked(spec));
}

fn replace(world: &mut Stage, key: &str, from: &str, to: &str) {
    let value = world.key(key).unwrap().to_owned();
    assert!(value.contains(from), "{value}");
    world.set_key("external_ids", key, Some(&value.replacen(from, to, 1)));
}

#[test]
fn edits_of_intent_are_noticed_and_edits_of_what_is_derived_are_just_put_back() {
    const STATUS: &str = "neutron:member_status";
    type Case = (&'static str, fn(&mut Stage), &'static str);
    let cases: &[Case] = &[
        ("vips", |world| world.set_key("vips", "10.0.1.10:80", None), "Marked"),
        ("mappings", |world| world.set_key("ip_port_mappings", "10.0.2.11", Some("x")), "Marked"),
        ("a floating IP", |world| world.set_key("external_ids", "neutron:vip_fip", Some("172.24.4.9")), "Marked"),
        ("references", |world| world.set_key("external_ids", "ls_refs", Some("{}")), "Marked"),
        ("a health result", |world| replace(world, STATUS, "ONLINE", "ERROR"), "Marked"),
        ("a member taken out", |world| replace(world, STATUS, "ONLINE", "OFFLINE"), "Edited"),
        ("a backup put in", |world| replace(world, STATUS, "OFFLINE", "NO_MONITOR"), "Edited"),
        ("a member's port", |world| replace(world, &format!("pool_{POOL}"), "8080", "8081"), "Edited"),
        ("a listener", |world| world.set_key("external_ids", &format!("listener_{LISTENER}"), None), "Edited"),
        ("persistence", |world| world.set_key("options", "affinity_timeout", None), "Edited"),
        (
            "hashing",
            |world| world.cloud.nb.update(TABLE, world.uuid(), row([("selection_fields", Datum::set(["ip_src"]))])),
            "Edited",
        ),
        (
            "check options",
            |world| {
                for check in world.cloud.nb.rows(CHECKS).map(|(uuid, _)| uuid).collect::<Vec<_>>() {
                    world.cloud.nb.set_key(CHECKS, check, "options", "interval", Some("9"));
                }
            },
            "Edited",
        ),
        ("a lost row", |world| world.cloud.nb.delete(TABLE, world.row_of("udp").0), "Edited"),
        ("a lost marker", |world| world.set_key("external_ids", MARKER, None), "Edited"),
        ("the marker's own content", |world| replace(world, MARKER, ":3}", ":4}"), "Edited"),
        ("a malformed marker", |world| world.set_key("external_ids", MARKER, Some("{")), "Damaged"),
        ("a malformed member", |world| replace(world, &format!("pool_{POOL}"), "10.0.2.11", "host"), "Damaged"),
        ("no VIP", |world| world.set_key("external_ids", "neutron:vip", None), "Damaged"),
        ("rows that disagree", |world| world.set_key("external_ids", "enabled", Some("False")), "Damaged"),
        (
            "lost checks",
            |world| world.cloud.nb.update(TABLE, world.uuid(), row([("health_check", Datum::Set(vec![]))])),
            "Damaged",
        ),
    ];
    let mut start = Stage::with(&everything());
    start.probe(&[(11, true)]);
    start.converge(&everything());
    for (name, edit, expected) in cases {
        let mut world = edited(start.clone(), |it| it.mandate.authority = Authority::Repair);
        edit(&mut world);
        let stored = format!("{:?}", world.decode());
        assert!(stored.starts_with(expected), "{name}: {stored}");
        assert_ne!(world.nb.fingerprint(LB), start.nb.fingerprint(LB), "{name}");
        world.mandate.shown.statuses = [(Object::Member(FIRST), OperatingStatus::Online)].into();
        world.converge(&everything());
        assert_eq!(world.picture(), start.picture(), "{name}");
    }
}

#[test]
fn respelling_is_no_edit() {
    let mut world = Stage::with(&everything());
    replace(&mut world, "neutron:member_status", ",", ", ");
    let key = format!("pool_{POOL}");
    let reversed = world.key(&key).unwrap().rsplit(',').collect::<Vec<_>>().join(",");
    world.set_key("external_ids", &key, Some(&reversed));
    assert_eq!(world.decode(), Stored::Marked(everything()));
    assert!(world.plan(&everything()).is_empty());
}

#[test]
fn additional_vips_that_swap_their_ports_are_an_edit() {
    let mut world = Stage::with(&edited(web(), |spec| spec.additional_vips.extend([vip(20), vip(21)])));
    world.set_key("external_ids", "neutron:additional_vips", Some("10.0.1.21,10.0.1.20"));
    assert!(matches!(world.decode(), Stored::Edited(_)));
}

#[test]
fn a_newer_marker_is_reported_whatever_else_the_row_holds() {
    let mut world = Stage::with(&everything());
    world.set_key("external_ids", MARKER, Some(r#"{"version":4,"other":[]}"#));
    world.set_key("external_ids", "neutron:vip", None);
    assert_eq!(world.decode(), Stored::Newer(4));
}

#[test]
fn rows_that_were_changed_back_have_a_new_fingerprint_and_no_edit() {
    let mut world = Stage::with(&web());
    let before = world.nb.fingerprint(LB);
    // What a slow reader gets of two changes that cancel out.
    let update = serde_json::json!({TABLE: {world.uuid().to_string(): {"modify": {"_version": ["uuid", POOL]}}}});
    let affected = world.nb.update(ovsdb_proto::Updates::from_json(&update.to_string()), world.now).unwrap();
    assert!(affected.touched.is_empty() && world.nb.fingerprint(LB) != before);
    assert!(Northbound::monitors().iter().any(|it| it.table == TABLE && it.columns.contains(&"_version".into())));
}
