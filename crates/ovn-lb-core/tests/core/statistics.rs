//! From meters' reports to Octavia's totals, with every way in which a report could count twice or be lost unseen.

use std::time::Duration;

use ovn_lb_core::statistics::{Report, *};
use ovn_lb_testkit::id;
use proptest::prelude::*;

use crate::stage::*;

const EPOCH: u64 = 1_800_000_000_000;

fn clock(world: &Stage) -> Clock {
    Clock { now: world.now, millis: EPOCH + world.now.as_millis() as u64 }
}

fn at(zone: impl ToString, address: &str) -> Destination {
    Destination { zone: zone.to_string(), protocol: Protocol::Tcp, address: address.parse().unwrap() }
}

fn from_inside() -> Destination {
    at(port(BACK, 13).id, "10.0.1.10:80")
}

fn bytes(bytes_in: u64) -> Traffic {
    Traffic { bytes_in, bytes_out: 0, connections: 1 }
}

fn message(world: &mut Stage, number: u64, traffic: Vec<(Destination, Traffic)>) -> Message {
    world.now += Duration::from_millis(1);
    let (chassis, host, version) = ("east".into(), "east".into(), "1".into());
    let meter = Meter { chassis, host, version, datapath: Datapath::Kernel, interval_seconds: 10, started_at: 0 };
    let report = Report { number: EPOCH + number, traffic, losses: Losses::default() };
    Message { meter, sent_at: clock(world).millis, report: Some(report), active: Some(Vec::new()) }
}

fn receive(world: &mut Stage, ledger: &mut Ledger, message: Message) -> Receipt {
    let receipt = ledger.receive(message, &world.nb, clock(world));
    world.write(ledger.review_meters(&world.nb, clock(world)));
    receipt
}

fn close(world: &mut Stage, ledger: &mut Ledger) -> Vec<ovsdb_proto::Operation> {
    world.now += Duration::from_millis(1);
    ledger.close_batch(clock(world).millis, &Context::new(&world.nb), clock(world))
}

/// A whole round. Only its confirmation may fail, when another agent has closed a later batch.
fn post(world: &mut Stage, ledger: &mut Ledger) -> Vec<Addition> {
    let operations = close(world, ledger);
    world.write(operations);
    let additions = ledger.additions(&world.nb, world.now);
    let _ = world.cloud.nb.transact(&ledger.confirm(&additions));
    world.sync();
    additions
}

#[test]
fn traffic_counts_for_the_listener_that_its_zone_leads_to() {
    let (mut world, mut ledger) = (Stage::new(), Ledger::default());
    world.cloud.put_port(&port(ISLAND, 11));
    world.cloud.put_floating_ip(&floating(5, FRONT, 10));
    world.converge(&web());
    let (router, outside) = (format!("neutron-{}", id(ROUTER)), format!("{}:80", floating(5, FRONT, 10).address));
    let traffic = vec![
        (from_inside(), bytes(1)),
        (at(format!("{router}_dnat"), &outside), bytes(2)),
        (at(format!("{router}_snat"), &outside), bytes(4)),
        (at(port(ISLAND, 11).id, "10.0.1.10:80"), bytes(8)),
        (at(port(BACK, 13).id, "10.0.1.10:81"), bytes(16)),
        (Destination { protocol: Protocol::Udp, ..from_inside() }, bytes(32)),
        (at(id(999), "10.0.1.10:80"), bytes(64)),
    ];
    let message = message(&mut world, 1, traffic);
    receive(&mut world, &mut ledger, message);
    let traffic = Traffic { bytes_in: 3, bytes_out: 0, connections: 2 };
    assert_eq!(post(&mut world, &mut ledger), [Addition { id: LISTENER, traffic, active: Some(0) }]);
    assert_eq!(Checkpoint::of(&world.nb).shortfall(), Shortfall { unmatched: bytes(64), ..Shortfall::default() });
    assert_eq!(post(&mut world, &mut ledger), []);
}

#[test]
fn open_connections_are_written_when_they_change_and_go_with_a_silent_meter() {
    let (mut world, mut ledger) = (Stage::with(&web()), Ledger::default());
    let active =
        |world: &mut Stage, ledger: &mut Ledger| Vec::from_iter(post(world, ledger).iter().map(|it| it.active));
    let open = Message { report: None, active: Some(vec![(from_inside(), 5)]), ..message(&mut world, 1, Vec::new()) };
    receive(&mut world, &mut ledger, open.clone());
    assert_eq!([active(&mut world, &mut ledger), active(&mut world, &mut ledger)], [vec![Some(5)], vec![]]);

    // A new leader has heard nobody yet, which does not mean that nothing is open.
    ledger = Ledger::default();
    ledger.begin_term(world.now);
    assert_eq!(active(&mut world, &mut ledger), []);
    receive(&mut world, &mut ledger, open.clone());
    assert_eq!(active(&mut world, &mut ledger), [Some(5)]);

    world.now += Duration::from_secs(61);
    receive(&mut world, &mut ledger, open.clone());
    assert_eq!(active(&mut world, &mut ledger), [Some(0)]);
    assert!(Checkpoint::of(&world.nb).meters().all(|listed| listed.silent_since.is_some()));
    world.now += Duration::from_secs(600);
    assert_eq!(receive(&mut world, &mut ledger, open), Receipt::Untimely);
}

#[test]
fn udp_flows_that_go_on_at_another_chassis_count_once() {
    let spec = edited(web(), |spec| (listener(spec).protocol, pool(spec).protocol) = (Protocol::Udp, Protocol::Udp));
    let (mut world, mut ledger) = (Stage::with(&spec), Ledger::default());
    let destination = Destination { protocol: Protocol::Udp, ..from_inside() };
    // The seconds that pass, the chassis, its new and its open flows, and how many count.
    let steps = [
        (0, "east", 3, 3, 3),
        (10, "east", 0, 0, 0),
        (10, "west", 2, 2, 0),
        (10, "west", 2, 4, 1),
        (10, "west", 5, 9, 5),
        (10, "east", 10, 10, 1),
        (170, "east", 1, 11, 1),
        (10, "west", 11, 11, 0),
        (180, "west", 4, 15, 4),
    ];
    for (number, (seconds, chassis, connections, open, expected)) in (1..).zip(steps) {
        world.now += Duration::from_secs(seconds);
        let mut message = message(&mut world, number, vec![(destination.clone(), Traffic { connections, ..bytes(9) })]);
        message.meter.chassis = chassis.into();
        message.active = Some(if open == 0 { Vec::new() } else { vec![(destination.clone(), open)] });
        receive(&mut world, &mut ledger, message);
        // A batch that does not commit uses nothing up.
        close(&mut world, &mut ledger);
        let counted = post(&mut world, &mut ledger)[0].traffic;
        assert_eq!(counted, Traffic { connections: expected, ..bytes(9) }, "step {number}");
    }
    assert_eq!(Checkpoint::of(&world.nb).shortfall().doubtful, Traffic { connections: 23, ..Traffic::default() });
}

#[test]
fn a_cloud_without_meters_gets_no_row_and_no_statistics() {
    let (mut world, mut ledger) = (Stage::with(&web()), Ledger::default());
    assert!(ledger.review_meters(&world.nb, clock(&world)).is_empty());
    assert_eq!((post(&mut world, &mut ledger), world.nb.prober_rows().all_names().count()), (vec![], 0));
}

/// Two agents both believe that they lead. Messages come again, transactions are late or lost, and agents die.
#[test]
fn nothing_counts_twice_and_what_is_missing_is_shown() {
    crate::generate::check(200, prop::collection::vec((0..8u8, 0..2usize), 0..80), |moves| {
        let (mut world, mut ledgers) = (Stage::with(&web()), [Ledger::default(), Ledger::default()]);
        let (mut number, mut total, mut late) = (1, 0, Vec::new());
        let report = |world: &mut Stage, ledger: &mut Ledger, number: &mut u64| {
            let message = message(world, *number, vec![(from_inside(), bytes(1))]);
            if matches!(receive(world, ledger, message), Receipt::CountedUpTo(counted) if counted >= EPOCH + *number) {
                *number += 1;
            }
        };
        let sum = |additions: &[Addition]| additions.iter().map(|it| it.traffic.bytes_in).sum::<u64>();
        for (kind, agent) in moves {
            let ledger = &mut ledgers[agent];
            match kind {
                0 | 1 => report(&mut world, ledger, &mut number),
                2 => total += sum(&post(&mut world, ledger)),
                3 => late.push(close(&mut world, ledger)),
                4 => drop(late.pop().map(|operations| world.cloud.nb.transact(&operations))),
                5 => *ledger = Ledger::default(),
                6 => report(&mut world, ledger, &mut (number - 1).max(1)),
                _ => {
                    ledger.additions(&world.nb, world.now);
                    ledger.give_up();
                }
            }
            world.sync();
        }
        let (last, ledger) = (number, &mut Ledger::default());
        while number == last {
            total += sum(&post(&mut world, ledger));
            report(&mut world, ledger, &mut number);
        }
        post(&mut world, ledger);
        let doubtful = Checkpoint::of(&world.nb).shortfall().doubtful.bytes_in;
        assert!(total <= last && total + doubtful >= last, "{total} and {doubtful} of {last}");
    });
}
