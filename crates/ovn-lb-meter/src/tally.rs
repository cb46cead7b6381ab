//! From sightings of entries to traffic. Each byte counts once, since only what an entry has gained is added.

use std::collections::{HashMap, HashSet};
use std::hash::Hasher;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ovn_lb_core::Protocol;
use ovn_lb_core::statistics::{Destination, Losses, MOST_DESTINATIONS, Report, Traffic};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use crate::entry::{Entry, Sighting};
use crate::zones::{Tag, Zones};

/// A reading of the table can miss an entry while others change.
const MISSES_ALLOWED: u32 = 2;

type Key = (Arc<str>, Protocol, SocketAddr);

fn destination((zone, protocol, address): &Key) -> Destination {
    Destination { zone: zone.to_string(), protocol: *protocol, address: *address }
}

/// The kernel's id has only 32 bits. The result is saved, so it must be the same in every release.
fn identity(entry: &Entry) -> u64 {
    let mut hasher = Xxh3Default::new();
    hasher.write(&entry.id.to_be_bytes());
    hasher.write(&entry.zone.to_be_bytes());
    for end in [entry.client, entry.destination] {
        match end.ip() {
            IpAddr::V4(address) => hasher.write(&address.octets()),
            IpAddr::V6(address) => hasher.write(&address.octets()),
        }
        hasher.write(&end.port().to_be_bytes());
    }
    hasher.finish()
}

#[derive(Clone, Copy)]
struct Known {
    zone: Tag,
    /// What has been counted of it.
    bytes: [u64; 2],
    /// The numbers of the readings in which it was last seen, and in which it last carried something.
    seen: u32,
    busy: u32,
}

/// What a meter needs to go on after a restart.
#[derive(Default, Serialize, Deserialize)]
pub struct Saved {
    entries: Vec<(u64, Tag, [u64; 2])>,
    traffic: Vec<(Destination, Traffic)>,
    losses: Losses,
}

#[derive(Default)]
pub struct Tally {
    pub zones: Zones,
    known: HashMap<u64, Known>,
    traffic: HashMap<Key, Traffic>,
    losses: Losses,
    reading: Reading,
    /// Whether an entry that is not known is a new one. At a first start, it may have been counted before.
    knows_the_past: bool,
    /// After so many readings without a byte, a connection no longer counts as open.
    idle_readings: u32,
}

#[derive(Default)]
struct Reading {
    number: u32,
    is_under_way: bool,
    /// The table may still list these.
    ended: HashSet<u64>,
    open: HashMap<Key, u32>,
}

impl Tally {
    pub fn new(saved: Option<Saved>, idle_readings: u32) -> Self {
        let knows_the_past = saved.is_some();
        let Saved { entries, traffic, losses } = saved.unwrap_or_default();
        let known = entries.into_iter().map(|(id, zone, bytes)| (id, Known { zone, bytes, seen: 0, busy: 0 }));
        let traffic = traffic.into_iter().map(|(it, traffic)| ((it.zone.into(), it.protocol, it.address), traffic));
        Self {
            known: known.collect(),
            traffic: traffic.collect(),
            losses,
            knows_the_past,
            idle_readings,
            ..Self::default()
        }
    }

    pub fn saved(&self) -> Saved {
        Saved {
            entries: self.known.iter().map(|(id, known)| (*id, known.zone, known.bytes)).collect(),
            traffic: self.traffic.iter().map(|(key, traffic)| (destination(key), *traffic)).collect(),
            losses: self.losses,
        }
    }

    pub fn note_overrun(&mut self) {
        self.losses.overruns += 1;
    }

    pub fn begin_reading(&mut self) {
        self.reading = Reading { number: self.reading.number + 1, is_under_way: true, ..Reading::default() };
    }

    /// Returns the open connections.
    pub fn end_reading(&mut self) -> Vec<(Destination, u32)> {
        let (number, before) = (self.reading.number, self.known.len());
        self.known.retain(|_, known| number - known.seen < MISSES_ALLOWED);
        self.losses.unfinished += (before - self.known.len()) as u64;
        self.knows_the_past = true;
        let Reading { open, .. } = std::mem::replace(&mut self.reading, Reading { number, ..Reading::default() });
        open.iter().take(MOST_DESTINATIONS).map(|(key, count)| (destination(key), *count)).collect()
    }

    pub fn see(&mut self, entry: &Entry) {
        let (id, number) = (identity(entry), self.reading.number);
        match entry.sighting {
            // The kernel can give a new entry the id of one that has just ended.
            Sighting::Began => drop(self.reading.ended.remove(&id)),
            Sighting::Listed if self.reading.ended.contains(&id) => return,
            Sighting::Ended if self.reading.is_under_way => drop(self.reading.ended.insert(id)),
            Sighting::Listed | Sighting::Ended => {}
        }
        let mut gained = Traffic::default();
        let mut known = match (self.known.remove(&id), self.zones.current(entry.zone)) {
            (Some(known), _) => known,
            (None, zone) if !self.knows_the_past && entry.sighting != Sighting::Began => {
                Known { zone: zone.map_or(0, |zone| zone.tag), bytes: entry.bytes, seen: number, busy: number }
            }
            (None, Some(zone)) => {
                gained.connections = (!entry.is_taken_over).into();
                Known { zone: zone.tag, bytes: [0; 2], seen: number, busy: number }
            }
            // Open vSwitch has not told the name yet, so the entry waits for its next sighting.
            (None, None) => {
                self.losses.unfinished += u64::from(entry.sighting == Sighting::Ended);
                return;
            }
        };
        gained.bytes_in = entry.bytes[0].saturating_sub(known.bytes[0]);
        gained.bytes_out = entry.bytes[1].saturating_sub(known.bytes[1]);
        known.bytes = [known.bytes[0].max(entry.bytes[0]), known.bytes[1].max(entry.bytes[1])];
        known.seen = number;

        if let Some(zone) = self.zones.tagged(entry.zone, known.zone) {
            let key = (zone.name.clone(), entry.protocol, entry.destination);
            if gained != Traffic::default() {
                known.busy = number;
                *self.traffic.entry(key.clone()).or_default() += gained;
            }
            // A former gateway keeps its entries for days.
            if entry.sighting == Sighting::Listed && entry.is_open && number - known.busy < self.idle_readings {
                *self.reading.open.entry(key).or_default() += 1;
            }
        }
        if entry.sighting != Sighting::Ended {
            self.known.insert(id, known);
        }
    }

    /// Takes out what has been counted since the last report, if anything.
    pub fn report(&mut self, number: u64) -> Option<Report> {
        let taken = self.traffic.extract_if(|_, _| true).take(MOST_DESTINATIONS);
        let traffic: Vec<_> = taken.map(|(key, traffic)| (destination(&key), traffic)).collect();
        let losses = std::mem::take(&mut self.losses);
        (!traffic.is_empty() || losses != Losses::default()).then_some(Report { number, traffic, losses })
    }
}
