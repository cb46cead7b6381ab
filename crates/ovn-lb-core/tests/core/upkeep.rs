//! The rules of the leader's periodic tasks.

use std::collections::BTreeSet;
use std::time::Duration;

use ovn_lb_testkit::{Port, id};

use crate::graph::graph;
use crate::stage::*;

const PENDING: [&str; 5] = ["PENDING_UPDATE", "", "", "", ""];

fn at(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[test]
fn a_request_is_stuck_once_it_has_not_moved_for_thirty_seconds() {
    let mut sightings = Sightings::default();
    let mut look = |time, seconds| {
        let is_due = sightings.due([LB].into(), [].into(), at(seconds)).contains(&LB);
        let verdict = is_due.then(|| sightings.judge(LB, Some(graph(PENDING, time)), at(seconds)).is_some());
        (verdict, sightings.restless().contains(&LB))
    };
    assert_eq!(look("first", 0), (Some(false), false));
    assert_eq!(look("first", 29), (None, false));
    assert_eq!(look("second", 30), (Some(false), true));
    assert_eq!(look("second", 60), (Some(true), true));
}

#[test]
fn one_that_has_left_the_list_is_read_once_more_and_then_forgotten() {
    let mut sightings = Sightings::default();
    sightings.judge(LB, Some(graph(PENDING, "")), at(0));
    assert_eq!(sightings.due([].into(), [].into(), at(1)), [LB].into());
    assert_eq!(sightings.judge(LB, Some(graph([""; 5], "")), at(1)), None);
    assert_eq!(sightings.due([].into(), [].into(), at(99)), BTreeSet::new());
}

#[test]
fn a_port_that_is_used_again_begins_its_wait_afresh() {
    let mut unused = Unused::new(at(60));
    let rounds = [(vec![1, 2], 0), (vec![1], 30), (vec![1, 2], 60), (vec![2], 120)];
    let overdue = rounds.map(|(ports, seconds)| unused.overdue(ports.into_iter().collect(), at(seconds)));
    assert_eq!(overdue, [vec![], vec![], vec![1], vec![2]]);
}

#[test]
fn only_what_cannot_follow_counts_as_a_restore_of_octavia() {
    let (world, other) = (Stage::with(&web()), LoadBalancerId(id(101)));
    let update = |id, time: &str, provider: &str| {
        let (updated_at, provider) = (Some(time.into()), Some(provider.into()));
        Some(LatestUpdate { id, updated_at, provider, provisioning_status: ProvisioningStatus::Active })
    };
    for (name, earlier, latest, expected) in [
        ("a later update", update(LB, "1", "ovn"), update(LB, "2", "ovn"), false),
        ("an earlier update", update(LB, "2", "ovn"), update(LB, "1", "ovn"), true),
        ("a deletion", update(other, "2", "ovn"), update(LB, "1", "ovn"), false),
        ("one with rows is gone", update(LB, "2", "ovn"), None, true),
        ("one without rows is back", update(LB, "1", "ovn"), update(other, "2", "ovn"), true),
        ("another provider's", update(LB, "1", "ovn"), update(other, "2", "amphora"), false),
    ] {
        assert_eq!(has_gone_back(earlier.as_ref(), latest.as_ref(), &world.nb), expected, "{name}");
    }
}

#[test]
fn only_a_former_members_centralised_floating_ip_is_owed() {
    let mut world = Stage::new();
    world.cloud.put_floating_ip(&floating(10, FRONT, 10));
    world.cloud.put_floating_ip(&floating(11, BACK, 11));
    world.cloud.put_floating_ip(&floating(13, BACK, 13));
    world.converge(&web());
    assert_eq!(world.nb.floating_ips_owed(), BTreeSet::new());
    world.converge(&edited(web(), |spec| drop(pool(spec).members.remove(&FIRST))));
    assert_eq!(world.nb.floating_ips_owed(), [FloatingIpId(id(811))].into());
}

#[test]
fn a_port_that_is_bound_or_anothers_does_not_go_with_a_load_balancer() {
    let (own, others) = (PortLabels::vip(LB, 0), PortLabels::vip(LoadBalancerId(id(101)), 0));
    assert!(goes_with(LB, &own, false, false));
    assert!(!goes_with(LB, &own, false, true));
    assert!(!goes_with(LB, &others, true, false));
}

#[test]
fn a_tenants_port_is_not_edited_for_being_labelled_as_a_vip_port() {
    let mut world = Stage::with(&owned(web()));
    world.cloud.put_port(&Port { project: "tenant".into(), host: "node".into(), ..port(FRONT, 50).vip_of(LB.0) });
    assert_eq!(port_edits(&world.context()).0, [].into());
}
