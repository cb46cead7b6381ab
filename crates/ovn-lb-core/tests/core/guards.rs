//! Plans that were made from a replica that lags.

use ovn_lb_testkit::{id, row};
use ovsdb_proto::{Datum, Operation, TransactError};
use serde_json::json;

use crate::calls::model;
use crate::controller::Controller;
use crate::stage::*;

fn conflicts(world: &mut Stage, plan: &Plan) -> bool {
    let before = world.cloud.nb.snapshot();
    match world.cloud.nb.transact(&transaction([plan])) {
        Ok(_) => false,
        Err(TransactError::Conflict { .. }) => world.cloud.nb.snapshot() == before,
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn of_two_creations_one_wins() {
    let mut world = Stage::new();
    let plan = world.plan(&web());
    assert!(!conflicts(&mut world, &plan));
    assert!(conflicts(&mut world, &plan));
}

#[test]
fn a_plan_fails_if_what_it_read_has_changed() {
    type Case = (&'static str, fn(&mut Stage), bool);
    let cases: &[Case] = &[
        ("a key", |world| world.set_key("external_ids", "enabled", Some("False")), true),
        ("an option", |world| world.set_key("options", "hairpin_snat_ip", Some("10.0.1.9")), true),
        ("the row's existence", |world| world.cloud.nb.delete(TABLE, world.uuid()), true),
        ("another request", |world| drop(world.converge(&edited(monitored(), add_dns))), true),
        (
            "a check",
            |world| {
                let check = world.cloud.nb.rows(CHECKS).next().unwrap().0;
                world.cloud.nb.set_key(CHECKS, check, "options", "interval", Some("9"));
            },
            true,
        ),
        ("a neighbour", |world| drop(world.converge(&edited(web(), |spec| spec.id = LoadBalancerId(id(101))))), false),
        ("a port", |world| world.cloud.put_port(&port(BACK, 50)), false),
    ];
    let mut start = Stage::with(&monitored());
    let change = start.plan(&edited(monitored(), |spec| server(spec, FIRST).weight = 2));
    let call = crate::calls::parse("member_update", &json!({"old": model("member"), "new": {"name": "x"}})).unwrap();
    let nothing = start.carry_out(Cause::Request(&call), None).unwrap().plan;
    assert!(nothing.is_empty());
    let deletion = diff_deletion(&start.nb, LB);
    for (name, event, expected) in cases {
        for plan in [&change, &nothing, &deletion] {
            let mut world = start.clone();
            event(&mut world);
            assert_eq!(conflicts(&mut world, plan), *expected, "{name}");
        }
    }
}

#[test]
fn a_deletion_does_not_miss_rows_that_the_replica_lacks() {
    let plan = diff_deletion(&Northbound::default(), LB);
    assert!(plan.is_empty() && conflicts(&mut Stage::with(&web()), &plan));
}

#[test]
fn plans_share_a_transaction_and_one_mutation_for_each_carrier() {
    let mut world = Stage::new();
    let specs = [101, 102, 103].map(|number| edited(monitored(), |spec| spec.id = LoadBalancerId(id(number))));
    let plans = specs.each_ref().map(|spec| world.plan(spec));
    let operations = transaction(&plans);
    assert_eq!(operations.iter().filter(|operation| matches!(operation, Operation::Mutate { .. })).count(), 4);
    world.cloud.nb.transact(&operations).unwrap();
    assert!(specs.iter().all(|spec| world.plan(spec).is_empty()));
}

#[test]
fn a_request_notices_a_row_that_the_python_provider_has_added_unseen() {
    let call = crate::calls::parse("member_update", &json!({"old": model("member"), "new": {"weight": 3}})).unwrap();
    let mut start = Stage::with(&web());
    let ids = Datum::map([("enabled", "True"), ("neutron:vip", start.key("neutron:vip").unwrap())]);
    let columns = row([("name", LB.to_string().into()), ("protocol", "udp".into()), ("external_ids", ids)]);
    let insert = [Operation::Insert { table: TABLE.into(), row: columns, uuid_name: None }];

    // The steps by themselves have a guard for it.
    let mut world = start.clone();
    let Decision::Proceed(intent) = decide(LB, Cause::Request(&call), Evidence::new(&world.nb, None)) else {
        panic!("no intent")
    };
    let planned = plan(&intent, &world.context()).unwrap();
    world.cloud.nb.transact(&insert).unwrap();
    assert!(conflicts(&mut world, &planned.plan) && world.decode().needs_octavia());

    // A world looks after the commit instead, which spares the server a scan.
    start.sync();
    let (mut controller, mut job) = (Controller::new(start.cloud, Some(web())), Job::new(LB, Cause::Request(&call)));
    let plan = controller.plan(&mut job).unwrap();
    controller.cloud.nb.transact(&insert).unwrap();
    controller.cloud.nb.transact(&plan.operations()).unwrap();
    controller.feed();
    assert!(controller.world.committed(&mut job, controller.now).is_none());
    assert_eq!(
        controller.world.step(&mut job, controller.now).err(),
        Some(Question::Octavia(Source::GetSocket).into())
    );
}
