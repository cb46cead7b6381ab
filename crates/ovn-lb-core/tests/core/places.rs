//! The order and length of lists, which decide who meets which member.

use std::collections::BTreeMap;

use ovn_lb_testkit::{Columns, id};

use crate::stage::*;

const FRONT_DOOR: &str = "10.0.1.10:80";

fn member_id(host: u64) -> MemberId {
    MemberId(id(400 + host))
}

/// A monitored pool of these hosts on `BACK`.
fn pool_of(algorithm: Algorithm, hosts: &[u64]) -> LoadBalancer {
    edited(monitored(), |spec| {
        pool(spec).algorithm = algorithm;
        pool(spec).members = hosts.iter().map(|host| (member_id(*host), member(BACK, *host))).collect();
    })
}

fn cloud() -> Stage {
    edited(Stage::new(), |world| (14..=18).for_each(|host| world.cloud.put_port(&port(BACK, host))))
}

/// Lets every probe but those of `dead` pass, and returns the hosts in the order of their places.
fn settle(world: &mut Stage, spec: &LoadBalancer, dead: &[u64]) -> Vec<u64> {
    world.converge(spec);
    let hosts = spec.members().map(|(_, member)| member.address.to_string()[7..].parse().unwrap());
    world.probe(&Vec::from_iter(hosts.map(|host| (host, !dead.contains(&host)))));
    world.converge(spec);
    hosts_in_place(world, &spec.pools[&POOL].protocol.to_string())
}

fn hosts_in_place(world: &mut Stage, protocol: &str) -> Vec<u64> {
    world.buckets(protocol, FRONT_DOOR).iter().map(|it| it.ip().to_string()[7..].parse().unwrap()).collect()
}

#[test]
fn sticky_members_keep_their_places_and_the_last_fills_a_gap() {
    for protocol in [Protocol::Tcp, Protocol::Udp] {
        let steps: [(&[u64], &[u64], &[u64]); 8] = [
            (&[12, 13, 14, 15], &[], &[12, 13, 14, 15]),
            (&[11, 12, 13, 14, 15], &[], &[12, 13, 14, 15, 11]),
            (&[11, 12, 13, 14, 15], &[13], &[12, 11, 14, 15]),
            (&[11, 12, 13, 14, 15], &[13, 12], &[15, 11, 14]),
            (&[11, 12, 13, 14, 15], &[12], &[11, 13, 14, 15]),
            (&[11, 12, 13, 14, 15], &[], &[12, 13, 14, 15, 11]),
            (&[11, 13, 14, 15], &[], &[11, 13, 14, 15]),
            (&[11, 13, 14, 15, 16], &[16], &[11, 13, 14, 15]),
        ];
        let mut world = cloud();
        for (hosts, dead, expected) in steps {
            let mut spec = pool_of(Algorithm::SourceIp, hosts);
            (pool(&mut spec).protocol, listener(&mut spec).protocol) = (protocol, protocol);
            set_probe(&mut spec, Probe::Connect(protocol));
            assert_eq!(settle(&mut world, &spec, dead), expected, "{protocol} {hosts:?} without {dead:?}");
        }
    }
}

#[test]
fn a_failed_sticky_member_comes_back_with_no_agent_and_shuffles_nobody() {
    let (mut world, spec) = (cloud(), pool_of(Algorithm::SourceIp, &[11, 12, 13, 14]));
    assert_eq!(settle(&mut world, &spec, &[11]), [14, 12, 13]);
    world.probe(&[(11, true)]);
    assert_eq!(hosts_in_place(&mut world, "tcp"), [14, 12, 13, 11]);
}

#[test]
fn a_list_whose_failed_member_was_left_in_place_moves_no_client() {
    let (mut world, spec) = (cloud(), pool_of(Algorithm::SourceIp, &[11, 12, 13, 14]));
    world.settings.form = Form::Plain;
    assert_eq!(settle(&mut world, &spec, &[11]), [12, 13, 14]);
    world.settings.form = Form::Full;
    assert_eq!(settle(&mut world, &spec, &[11]), [12, 13, 14]);
}

#[test]
fn a_sticky_list_keeps_its_scale_when_its_lightest_member_goes() {
    let mut spec = pool_of(Algorithm::SourceIp, &[11, 12, 13]).unmonitored();
    [12, 13].into_iter().for_each(|host| server(&mut spec, member_id(host)).weight = 2);
    let mut world = Stage::with(&spec);
    pool(&mut spec).members.remove(&member_id(11));
    world.converge(&spec);
    assert_eq!(hosts_in_place(&mut world, "tcp"), [13, 12, 12, 13]);
}

#[test]
fn round_robin_fills_the_datapaths_slots_with_those_that_serve() {
    let (mut world, spec) = (cloud(), pool_of(Algorithm::RoundRobin, &[11, 12, 13, 14]));
    for (dead, expected) in [(&[][..], &[1, 1, 1, 1][..]), (&[12], &[11, 11, 10]), (&[12, 14], &[1, 1])] {
        let mut slots = BTreeMap::<_, usize>::new();
        settle(&mut world, &spec, dead).into_iter().for_each(|host| *slots.entry(host).or_default() += 1);
        assert_eq!(Vec::from_iter(slots.into_values()), expected);
        assert!(world.row().texts("selection_fields").is_empty());
    }
    assert_eq!(world.decode(), Stored::Marked(spec));
    assert!(world.key(MARKER).unwrap().starts_with(r#"{"version":1"#) && !world.key(MARKER).unwrap().contains("ROUND"));
}

#[test]
fn round_robin_that_no_slots_would_serve_fairly_hashes_addresses_and_ports() {
    let hosts = Vec::from_iter(100..200);
    let world = Stage::with(&pool_of(Algorithm::RoundRobin, &hosts).unmonitored());
    assert_eq!(world.row().texts("selection_fields").len(), 4);
    assert_eq!(world.row().map("vips")[FRONT_DOOR].split(',').count(), 100);
}

#[test]
fn ipv6_clients_are_told_apart_on_every_release() {
    let describe = |world: &Stage| {
        let rows = world.cloud.nb.rows(TABLE).map(|(_, row)| {
            let fronts = Vec::from_iter(row.map("vips").into_keys()).join(" ");
            let affinity = row.map("options").get("affinity_timeout").copied().unwrap_or("-");
            format!("{fronts} {} {affinity}", row.texts("selection_fields").len())
        });
        edited(Vec::from_iter(rows), |rows| rows.sort())
    };
    let cases: [(bool, Algorithm, bool, &[&str]); 5] = [
        (true, Algorithm::SourceIpPort, true, &["10.0.1.10:80 [fd00:1::10]:80 6 -"]),
        (true, Algorithm::SourceIp, true, &["10.0.1.10:80 [fd00:1::10]:80 4 -"]),
        (false, Algorithm::SourceIpPort, true, &["10.0.1.10:80 [fd00:1::10]:80 0 -"]),
        (false, Algorithm::SourceIp, true, &["10.0.1.10:80 2 -", "[fd00:1::10]:80 0 360"]),
        (false, Algorithm::SourceIp, false, &["[fd00:1::10]:80 0 360"]),
    ];
    for (hashes_ipv6, algorithm, has_ipv4, expected) in cases {
        let mut spec = LoadBalancer { vip: vip6(10), ..web() };
        spec.additional_vips.extend(has_ipv4.then(|| vip(10)));
        pool(&mut spec).algorithm = algorithm;
        pool(&mut spec).members.insert(THIRD, member6(BACK, 13));
        let mut world = Stage::new();
        world.offer(hashes_ipv6, false);
        world.converge(&spec);
        assert_eq!(describe(&world), expected);
        assert_eq!(world.decode(), Stored::Marked(spec));
    }
}
