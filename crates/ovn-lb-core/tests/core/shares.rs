//! Which prober does what.

use std::time::Duration;

use ovn_lb_core::prober::{Prober, ProberRows, Readiness, RowName, TRUNKS, berth_for, is_misplaced, review_probers};
use ovsdb_proto::Updates;

use crate::probers::http;
use crate::stage::*;

fn announce(world: &mut Stage, chassis: &str, edit: impl FnOnce(&mut Prober)) {
    let prober = edited(Prober::new(chassis, chassis, "1", TRUNKS), edit);
    world.write(world.nb.prober_rows().record(RowName::of_chassis(chassis), &prober));
}

/// Returns who has each network's subnet, after a review in which "east" has been silent for so many seconds.
fn review<const N: usize>(world: &mut Stage, silence_of_east: u64, networks: [u64; N]) -> [String; N] {
    let silence = |name| Duration::from_secs(if name == RowName::of_chassis("east") { silence_of_east } else { 0 });
    world.write(review_probers(world.nb.prober_rows(), |name| (silence(name), true)));
    let rows = world.nb.prober_rows();
    networks.map(|network| rows.on_duty(rows.trunk_of(subnet(network))).unwrap().chassis)
}

fn east_alone() -> Stage {
    let mut world = Stage::new();
    world.start_prober("east");
    world.link_prober(BACK);
    world
}

#[test]
fn the_duty_moves_from_a_silent_prober_and_stays_there() {
    let mut world = east_alone();
    assert_eq!(review(&mut world, 0, [BACK]), ["east"]);
    world.start_prober("west");
    for (silence, expected, listed) in [(9, "east", 2), (10, "west", 2), (0, "west", 2), (60, "west", 1)] {
        assert_eq!(review(&mut world, silence, [BACK]), [expected]);
        assert_eq!(world.nb.prober_rows().probers().count(), listed);
    }
}

#[test]
fn probers_share_the_subnets_and_one_that_returns_gets_a_share_unless_it_rests() {
    let mut world = east_alone();
    world.start_prober("west");
    world.link_prober(SIDE);
    assert_eq!(review(&mut world, 0, [BACK, SIDE]), ["east", "west"]);
    assert_eq!(review(&mut world, 10, [BACK, SIDE]), ["west", "west"]);
    announce(&mut world, "east", |it| it.readiness = Readiness::Resting);
    assert_eq!(review(&mut world, 0, [BACK, SIDE]), ["west", "west"]);
    announce(&mut world, "east", |_| {});
    for _ in 0..2 {
        assert_eq!(review(&mut world, 0, [BACK, SIDE]), ["east", "west"]);
    }
}

#[test]
fn a_prober_that_leaves_hands_over_if_anybody_can_take_over() {
    let mut world = east_alone();
    announce(&mut world, "east", |it| it.readiness = Readiness::Leaving);
    assert_eq!(review(&mut world, 0, [BACK]), ["east"]);
    world.start_prober("west");
    assert_eq!(review(&mut world, 0, [BACK]), ["west"]);
}

#[test]
fn a_subnet_goes_only_to_a_prober_that_has_its_physical_network() {
    let mut world = Stage::new();
    world.start_prober("east");
    world.link_prober(SIDE);
    world.link_prober_over(BACK, Some("public"));
    assert!(world.converge(&http()).probe_reasons[&FIRST].contains(r#"physical network "public""#));
    announce(&mut world, "west", |it| it.physical_networks = Some(["public".into()].into()));
    world.link_prober_over(BACK, Some("public"));
    announce(&mut world, "west", |it| {
        (it.physical_networks, it.readiness) = (Some(["public".into()].into()), Readiness::Leaving)
    });
    assert_eq!(review(&mut world, 0, [SIDE, BACK]), ["east", "west"]);
    assert!(!is_misplaced(world.nb.prober_rows(), subnet(BACK)));
}

#[test]
fn a_trunk_without_subports_is_not_used_for_another_physical_network() {
    let mut world = east_alone();
    announce(&mut world, "east", |it| it.physical_networks = Some(["public".into()].into()));
    world.write([RowName::Link(subnet(BACK)).delete()]);
    world.link_prober_over(SIDE, Some("public"));
    let rows = world.nb.prober_rows();
    assert_eq!(rows.physical_network_of_trunk(rows.trunk_of(subnet(SIDE))).as_deref(), Some("public"));
}

#[test]
fn a_full_trunk_is_followed_by_another() {
    let world = east_alone();
    let mut rows = ProberRows::default();
    let snapshot: serde_json::Value = serde_json::from_str(&world.cloud.nb.snapshot()).unwrap();
    let sets = snapshot["Address_Set"].as_object().unwrap();
    let link = sets.values().find(|row| row["initial"]["name"] == RowName::Link(subnet(BACK)).to_string()).unwrap();
    let mut load = |sets: serde_json::Map<_, _>| {
        rows.update(Updates::from_json(&serde_json::json!({"Address_Set": sets}).to_string())).unwrap();
        berth_for(&rows, None).unwrap().number.0
    };
    let copies = |numbers: std::ops::Range<u64>| {
        let named = |number| {
            edited(link.clone(), |row| row["initial"]["name"] = RowName::Link(subnet(number)).to_string().into())
        };
        numbers.map(|number| (ovn_lb_testkit::id(number).to_string(), named(number))).collect()
    };
    assert_eq!([load(sets.clone()), load(copies(1000..5092)), load(copies(5092..5093))], [0, 0, 1]);
}

/// These values are what the first release with a prober wrote.
#[test]
fn a_prober_of_the_first_release_keeps_the_one_trunk_that_it_knows() {
    let mut world = Stage::new();
    let record = serde_json::json!({"chassis": "east", "host": "east", "version": "0.1.0"});
    world.write(world.nb.prober_rows().record(RowName::of_chassis("east"), &record));
    world.link_prober(BACK);
    world.start_prober("west");
    world.link_prober(SIDE);
    assert_eq!(review(&mut world, 0, [BACK, SIDE]), ["east", "east"]);
    assert!(world.nb.prober_rows().all_names().any(|name| name.to_string() == "octavia_prober_trunk"));
    world.converge(&http());
    let stored = format!("{:?}", Vec::from_iter(world.cloud.nb.rows("Address_Set")));
    assert!(stored.contains(r#"{\"check\":{\"type\":\"HTTP\",\"method\":\"GET\""#), "{stored}");
}
