//! The entries of one VIP's list, and their order. Open vSwitch hashes an entry's place and not its address, so an entry
//! that moves up takes other clients than it had.

use std::collections::{BTreeMap, BTreeSet};

use super::weights;
use crate::ovn::format::slots;

/// A member that has a claim to a place in the list.
pub(super) struct Candidate {
    /// Its address and port number, as the list spells them.
    pub backend: String,
    pub weight: u16,
    pub presence: Presence,
    /// The rows have it as failed already.
    pub had_failed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Presence {
    Serving,
    /// It is listed, and OVN skips it.
    Avoided,
    /// It is out for its health, and may come back.
    Absent,
}

/// One IP version of a pool, and what the rows hold for one of its VIPs.
pub(super) struct Lineup<'a> {
    pub candidates: &'a [Candidate],
    pub stored: Vec<&'a str>,
    /// The most entries.
    pub limit: usize,
}

pub(super) struct StickyList<'a> {
    pub entries: Vec<&'a str>,
    /// The order in which they stand while all are well.
    pub places: Vec<&'a str>,
}

impl<'a> Lineup<'a> {
    fn those(&self, presence: Presence) -> impl Iterator<Item = &'a Candidate> {
        self.candidates.iter().filter(move |candidate| candidate.presence == presence)
    }

    /// For a hash of addresses and ports, under which a failure need not change the list.
    pub fn plain(&self) -> Vec<&'a str> {
        let listed: Vec<_> = self.candidates.iter().filter(|it| it.presence != Presence::Absent).collect();
        let repeats = weights::repeats(listed.iter().map(|it| it.weight), self.limit);
        arrange(&repeated(&listed, &repeats), &[&self.stored])
    }

    /// For the datapath's hash. Members take turns, so that the shares stay near if OVN drops one before an agent acts.
    pub fn for_slots(&self) -> Vec<&'a str> {
        let serving: Vec<_> = self.those(Presence::Serving).collect();
        let avoided: Vec<_> = self.those(Presence::Avoided).map(|it| it.backend.as_str()).collect();
        let weights: Vec<_> = serving.iter().map(|it| it.weight).collect();
        let Some(slots) = slots::fairest(&weights, self.limit.saturating_sub(avoided.len())) else {
            return self.plain();
        };
        let slots = weights::reduce(slots);
        let mut entries = Vec::new();
        for round in 0..slots.iter().copied().max().unwrap_or_default() {
            let due = serving.iter().zip(&slots).filter(|(_, slots)| **slots > round);
            entries.extend(due.map(|(candidate, _)| candidate.backend.as_str()));
        }
        entries.extend(avoided);
        entries
    }

    /// For a hash of addresses. `ovn-northd` closes the gap of a member that it skips, so those stand last.
    pub fn sticky(&self, stored_places: Option<Vec<&'a str>>) -> StickyList<'a> {
        let former = stored_places.unwrap_or_else(|| self.as_ovn_has_it());
        let had_a_place: BTreeSet<_> = former.iter().copied().collect();
        let has_a_place =
            |it: &&Candidate| it.presence != Presence::Absent || had_a_place.contains(it.backend.as_str());
        let placed: Vec<_> = self.candidates.iter().filter(has_a_place).collect();

        let repeats = weights::repeats(placed.iter().map(|it| it.weight), self.limit);
        let least = repeated(&placed, &repeats);
        let room = weights::SCALED_LENGTH.min(self.limit as u64) / (least.len() as u64).max(1);
        let scale = scale_of(&former, &least).min(room).max(1);
        let repeats: Vec<_> = repeats.into_iter().map(|count| count * scale).collect();
        let places = arrange(&repeated(&placed, &repeats), &[&former]);

        let entries_of = |presence| {
            let backends: BTreeSet<_> = self.those(presence).map(|it| it.backend.as_str()).collect();
            places.iter().copied().filter(|backend| backends.contains(backend)).collect::<Vec<_>>()
        };
        let mut entries = arrange(&entries_of(Presence::Serving), &[&places, &self.stored]);
        entries.extend(entries_of(Presence::Avoided));
        StickyList { entries, places }
    }

    /// Clients have settled on the closed gaps of members whose failure was recorded and left in place.
    fn as_ovn_has_it(&self) -> Vec<&'a str> {
        let known = self.candidates.iter().filter(|it| it.had_failed && it.presence != Presence::Serving);
        let skipped: BTreeSet<_> = known.map(|it| it.backend.as_str()).collect();
        let mut list = self.stored.clone();
        list.sort_by_key(|backend| skipped.contains(backend));
        list
    }
}

fn repeated<'a>(candidates: &[&'a Candidate], repeats: &[u64]) -> Vec<&'a str> {
    candidates.iter().zip(repeats).flat_map(|(it, count)| (0..*count).map(|_| it.backend.as_str())).collect()
}

fn counted<'a>(entries: &[&'a str]) -> BTreeMap<&'a str, u64> {
    let mut counts = BTreeMap::new();
    entries.iter().for_each(|entry| *counts.entry(*entry).or_default() += 1);
    counts
}

/// How many times over most members have their entries of `least` in the `former` list. A list that shrank to a lower
/// scale would move most sticky clients.
fn scale_of(former: &[&str], least: &[&str]) -> u64 {
    let before = counted(former);
    let mut scales: Vec<_> =
        counted(least).iter().filter_map(|(entry, count)| Some(before.get(entry)? / count)).collect();
    scales.sort_unstable();
    scales.get(scales.len() / 2).copied().unwrap_or(1)
}

/// Orders the entries so that each stands where one of the `models` has it, the first before the others. The rest fill
/// the gaps.
fn arrange<'a>(entries: &[&'a str], models: &[&[&'a str]]) -> Vec<&'a str> {
    let mut unplaced = counted(entries);
    let mut take = |entry: &&'a str| match unplaced.get_mut(entry) {
        Some(count @ 1..) => {
            *count -= 1;
            true
        }
        _ => false,
    };
    let mut places = vec![None; entries.len()];
    for model in models {
        for (place, entry) in places.iter_mut().zip(*model).filter(|(place, _)| place.is_none()) {
            *place = Some(*entry).filter(&mut take);
        }
    }
    let mut rest = entries.iter().copied().filter(take);
    places.into_iter().filter_map(|place| place.or_else(|| rest.next())).collect()
}
