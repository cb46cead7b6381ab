//! Octavia's REST API reads a database node that has stopped following the others.

use serde_json::json;

use crate::calls::{model, parse};
use crate::controller::Controller;
use crate::graph::graph;
use crate::stage::*;

const UPDATE: &str = "PENDING_UPDATE";

fn serving(spec: &LoadBalancer) -> Controller {
    Controller::new(Stage::with(spec).cloud, Some(spec.clone()))
}

fn rows(controller: &Controller) -> Stored {
    decode(controller.world.northbound(), LB)
}

fn recover(controller: &mut Controller, statuses: [&str; 5], shown: &LoadBalancer) -> Result<(), Halt> {
    let mut pending = graph(statuses, "");
    pending.spec = Ok(Some(shown.clone()));
    let cause = Cause::Recovery { progress: pending.progress };
    controller.frozen = Some(pending);
    controller.run(Job::new(LB, cause))
}

#[test]
fn a_pending_request_is_finished_only_if_the_get_socket_has_it_too() {
    let stored = edited(owned(web()), |spec| listener(spec).allowed_cidrs.extend("10.0.0.0/8".parse::<IpNet>()));
    let requests: [([&str; 5], Edit); 3] = [
        ([UPDATE, "", "", "", ""], |spec| spec.enabled = false),
        ([UPDATE, UPDATE, "", "", ""], |spec| listener(spec).allowed_cidrs.clear()),
        ([UPDATE, UPDATE, UPDATE, "", UPDATE], |spec| server(spec, FIRST).weight = 0),
    ];
    for (statuses, edit) in requests {
        let (mut controller, asked) = (serving(&stored), edited(stored.clone(), edit));
        assert_eq!(recover(&mut controller, statuses, &asked), Err(Halt::Skip(Skip::MovedOn)), "{statuses:?}");
        assert_eq!(rows(&controller), Stored::Marked(stored.clone()));

        controller.spec = Some(asked.clone());
        assert_eq!(recover(&mut controller, statuses, &asked), Ok(()));
        assert_eq!(rows(&controller), Stored::Marked(asked));
    }
}

#[test]
fn a_lost_failover_takes_all_that_the_get_socket_has_and_opens_nothing() {
    let weighted = |weight| edited(owned(web()), |spec| server(spec, FIRST).weight = weight);
    let limited =
        |weight| edited(weighted(weight), |spec| listener(spec).allowed_cidrs.extend("10.0.0.0/8".parse::<IpNet>()));
    for in_rest_api in [5, 7] {
        let mut controller = serving(&limited(1));
        controller.spec = Some(weighted(5));
        assert_eq!(recover(&mut controller, [UPDATE, "", "", "", ""], &weighted(in_rest_api)), Ok(()));
        assert_eq!(rows(&controller), Stored::Marked(limited(5)));
    }
}

#[test]
fn a_member_that_was_deleted_since_does_not_come_back() {
    let without = edited(owned(web()), |spec| drop(pool(spec).members.remove(&FIRST)));
    let (mut controller, statuses) = (serving(&without), [UPDATE, UPDATE, UPDATE, "", "PENDING_CREATE"]);
    assert_eq!(recover(&mut controller, statuses, &owned(web())), Err(Halt::Skip(Skip::MovedOn)));
    assert_eq!(rows(&controller), Stored::Marked(without));
}

#[test]
fn a_pending_deletion_is_finished_although_the_get_socket_still_lists_the_member() {
    let without = edited(owned(web()), |spec| drop(pool(spec).members.remove(&FIRST)));
    let (mut controller, statuses) = (serving(&owned(web())), [UPDATE, UPDATE, UPDATE, "", "PENDING_DELETE"]);
    // The second time, only its report is missing.
    for _ in 0..2 {
        assert_eq!(recover(&mut controller, statuses, &without), Ok(()));
        assert_eq!(rows(&controller), Stored::Marked(without.clone()));
    }
}

#[test]
fn a_deleted_load_balancer_comes_back_only_after_the_grace_period() {
    let mut controller = serving(&owned(web()));
    let delete = parse("loadbalancer_delete", &json!({"loadbalancer": model("loadbalancer")})).unwrap();
    controller.request(&delete).unwrap();
    controller.cloud.remove_port(web().vip.port.unwrap().0);
    controller.spec = Some(owned(web()));
    let _ = controller.run(Job::new(LB, Cause::Repair));
    controller.wait(599);
    assert_eq!(rows(&controller), Stored::Absent);
    controller.wait(1);
    assert_eq!(rows(&controller), Stored::Marked(owned(web())));
}
