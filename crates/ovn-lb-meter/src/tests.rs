//! The tally, with sightings in every order that the kernel can give them.

use ovn_lb_core::Protocol;
use ovn_lb_core::statistics::{Losses, MOST_DESTINATIONS, Traffic};

use crate::entry::Sighting::{Began, Ended, Listed};
use crate::entry::{Entry, Sighting};
use crate::tally::{Saved, Tally};

fn entry(sighting: Sighting, id: u32, bytes: u64) -> Entry {
    Entry {
        sighting,
        id,
        zone: 7,
        protocol: Protocol::Tcp,
        client: "10.0.0.5:40000".parse().unwrap(),
        destination: "10.0.0.10:80".parse().unwrap(),
        bytes: [bytes, bytes * 10],
        is_open: true,
        is_taken_over: false,
    }
}

fn started(saved: Option<Saved>) -> Tally {
    let mut tally = Tally::new(saved, 3);
    tally.zones.update([("ct-zone-alice", "7"), ("other", "8")]);
    tally
}

fn running() -> Tally {
    started(Some(Saved::default()))
}

/// Returns the open connections.
fn read(tally: &mut Tally, entries: &[Entry]) -> u32 {
    tally.begin_reading();
    entries.iter().for_each(|entry| tally.see(entry));
    tally.end_reading().iter().map(|(_, count)| count).sum()
}

/// Each zone's connections and bytes in.
fn counted(tally: &mut Tally) -> Vec<(String, u64, u64)> {
    let traffic = tally.report(1).into_iter().flat_map(|report| report.traffic);
    let figures = |(to, Traffic { bytes_in, bytes_out, connections }): (ovn_lb_core::statistics::Destination, _)| {
        assert_eq!(bytes_out, bytes_in * 10);
        (to.zone, connections, bytes_in)
    };
    let mut all: Vec<_> = traffic.map(figures).collect();
    all.sort();
    all
}

fn of_alice(connections: u64, bytes: u64) -> Vec<(String, u64, u64)> {
    vec![("alice".into(), connections, bytes)]
}

#[test]
fn a_connection_counts_once_in_whatever_order_it_is_seen() {
    let orders: [&[(Sighting, u64)]; 5] = [
        &[(Began, 0), (Listed, 40), (Ended, 100)],
        &[(Listed, 40), (Began, 0), (Ended, 100)],
        &[(Began, 0), (Ended, 100), (Listed, 40)],
        &[(Listed, 40), (Listed, 40), (Ended, 100)],
        &[(Ended, 100)],
    ];
    for order in orders {
        let mut tally = running();
        read(&mut tally, &Vec::from_iter(order.iter().map(|(sighting, bytes)| entry(*sighting, 1, *bytes))));
        assert_eq!(counted(&mut tally), of_alice(1, 100), "{order:?}");
        (0..3).for_each(|_| assert_eq!(read(&mut tally, &[]), 0));
        assert_eq!(tally.report(2), None, "{order:?}");
    }
}

#[test]
fn an_id_that_is_used_again_is_a_new_connection() {
    let mut tally = running();
    read(&mut tally, &[entry(Began, 1, 0), entry(Ended, 1, 100), entry(Began, 1, 0), entry(Listed, 1, 30)]);
    assert_eq!(counted(&mut tally), of_alice(2, 130));
}

#[test]
fn a_restart_goes_on_from_the_saved_state_and_without_one_from_now() {
    let mut before = running();
    read(&mut before, &[entry(Listed, 1, 100)]);
    assert_eq!(counted(&mut before), of_alice(1, 100));
    read(&mut before, &[entry(Listed, 1, 110)]);
    let saved = serde_json::from_str(&serde_json::to_string(&before.saved()).unwrap()).unwrap();
    for (saved, expected) in [(Some(saved), of_alice(1, 56)), (None, of_alice(0, 1))] {
        let mut tally = started(saved);
        assert_eq!(read(&mut tally, &[entry(Listed, 1, 150), entry(Listed, 2, 5)]), 2);
        tally.see(&entry(Ended, 1, 151));
        assert_eq!(counted(&mut tally), expected);
    }
}

#[test]
fn a_connection_that_is_taken_over_brings_only_its_bytes() {
    let mut tally = running();
    read(&mut tally, &[Entry { is_taken_over: true, ..entry(Began, 1, 0) }, entry(Listed, 1, 70)]);
    assert_eq!(counted(&mut tally), of_alice(0, 70));
}

#[test]
fn a_zone_that_goes_to_another_port_keeps_its_last_counts() {
    let mut tally = running();
    tally.see(&entry(Began, 1, 0));
    tally.zones.update([]);
    tally.see(&entry(Began, 2, 0));
    tally.zones.update([("ct-zone-bob", "7")]);
    read(&mut tally, &[entry(Ended, 1, 100), entry(Listed, 2, 5)]);
    assert_eq!(counted(&mut tally), [("alice".into(), 1, 100), ("bob".into(), 1, 5)]);
}

#[test]
fn an_idle_connection_stops_counting_as_open_until_it_carries_something() {
    let mut tally = running();
    let open = [9, 9, 9, 9, 10].map(|bytes| read(&mut tally, &[entry(Listed, 1, bytes)]));
    assert_eq!(open, [1, 1, 1, 0, 1]);
}

#[test]
fn lost_events_are_reported() {
    let mut tally = running();
    read(&mut tally, &[entry(Listed, 1, 5), entry(Listed, 2, 5)]);
    tally.note_overrun();
    read(&mut tally, &[]);
    read(&mut tally, &[entry(Listed, 2, 5)]);
    let report = tally.report(1).unwrap();
    assert_eq!((report.losses, report.traffic[0].1.connections), (Losses { overruns: 1, unfinished: 1 }, 2));
}

#[test]
fn what_does_not_fit_into_a_report_waits_for_the_next() {
    let mut tally = running();
    for port in 0..=MOST_DESTINATIONS as u16 {
        tally.see(&Entry { destination: ([10, 0, 0, 10], port).into(), ..entry(Ended, 1, 1) });
    }
    assert_eq!([(); 3].map(|()| counted(&mut tally).len()), [MOST_DESTINATIONS, 1, 0]);
}
