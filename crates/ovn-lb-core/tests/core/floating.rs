//! The floating IPs of VIPs and of members.

use std::time::Duration;

use ovn_lb_testkit::{Columns, FloatingIp, id};

use crate::stage::*;

fn published() -> Stage {
    let mut world = Stage::new();
    world.cloud.put_floating_ip(&floating(1, FRONT, 10));
    world.cloud.put_floating_ip(&floating(11, BACK, 11));
    world.converge(&monitored());
    world
}

fn is_centralised(world: &Stage) -> bool {
    let nat = world.cloud.nat(id(811)).unwrap();
    nat.text("logical_port").is_empty() && nat.text("external_mac").is_empty()
}

#[test]
fn each_floating_ip_gets_an_entry_a_check_and_its_key() {
    let mut world = published();
    world.cloud.put_floating_ip(&floating(2, FRONT, 20));
    world.converge(&edited(monitored(), |spec| spec.additional_vips.extend([vip(20)])));
    let addresses = ["10.0.1.10:80", "10.0.1.20:80", "172.24.4.1:80", "172.24.4.2:80"];
    assert_eq!(world.entries("vips"), addresses.map(|vip| format!("{vip}=10.0.2.11:8080,10.0.2.12:8080")));
    assert_eq!(world.checks(), addresses);
    assert_eq!(world.key("neutron:vip_fip"), Some("172.24.4.1"));
    assert_eq!(world.key("neutron:additional_vip_fips"), Some("172.24.4.2"));
}

#[test]
fn a_floating_ip_of_another_address_of_the_port_is_not_the_vips() {
    let mut world = Stage::new();
    world.cloud.put_floating_ip(&FloatingIp { fixed: "10.0.1.99".into(), ..floating(1, FRONT, 10) });
    world.converge(&web());
    assert_eq!(world.key("neutron:vip_fip"), None);
}

#[test]
fn a_disappearance_counts_after_five_seconds() {
    let mut world = published();
    world.cloud.remove_floating_ip(id(801));
    assert_eq!(world.render(&monitored()).expires, Some(Duration::from_secs(5)));
    world.now = Duration::from_millis(4999);
    assert!(world.plan(&monitored()).is_empty());
    world.now = Duration::from_secs(5);
    assert_eq!(world.converge(&monitored()).expires, None);
    assert_eq!((world.key("neutron:vip_fip"), world.checks()), (None, vec!["10.0.1.10:80"]));
}

#[test]
fn a_floating_ip_that_moves_goes_at_once() {
    let mut world = published();
    world.cloud.remove_floating_ip(id(801));
    world.cloud.put_floating_ip(&floating(1, BACK, 13));
    world.converge(&monitored());
    assert_eq!(world.key("neutron:vip_fip"), None);
}

#[test]
fn members_are_centralised_only_behind_a_floating_ip() {
    let mut world = published();
    assert!(is_centralised(&world));
    world.cloud.put_floating_ip(&floating(11, BACK, 11));
    world.converge(&monitored());
    assert!(is_centralised(&world), "Neutron's rewrite is undone");
    world.cloud.remove_floating_ip(id(801));
    world.cloud.put_floating_ip(&floating(11, BACK, 11));
    world.converge(&monitored());
    assert!(!is_centralised(&world));
}

#[test]
fn a_floating_ip_is_given_back_when_its_address_leaves_the_last_pool() {
    let mut world = published();
    world.cloud.put_floating_ip(&floating(13, BACK, 13));
    let other = edited(web(), |spec| (spec.id, spec.vip) = (LoadBalancerId(id(101)), vip(20)));
    world.converge(&other);
    // Of these, one has no floating IP, and one's is still distributed.
    let mut former = Leftovers::default();
    former.add_spec(Some(&edited(web(), |spec| drop(pool(spec).members.insert(THIRD, member(BACK, 13))))));
    let given_back = |world: &mut Stage| {
        let of_floating_ip = |chore| if let Chore::GiveBackFloatingIp(id) = chore { Some(id) } else { None };
        chores(&former, &world.context()).into_iter().filter_map(of_floating_ip).collect::<Vec<_>>()
    };
    world.converge(&edited(web(), |spec| pool(spec).members.clear()));
    assert_eq!(given_back(&mut world), []);
    world.commit(&diff_deletion(&world.nb, other.id));
    assert_eq!(given_back(&mut world), [FloatingIpId(id(811))]);
}
