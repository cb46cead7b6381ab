//! The leader's books. A report counts once because its number is in Northbound before its traffic goes to Octavia, and
//! because that traffic is *added* to the totals, which are never read.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use ovsdb_proto::Operation;
use serde::Serialize;

use super::checkpoint::{BATCH, COUNTED, Checkpoint, Counted, Listed, METER, SHORTFALL, UNCONFIRMED};
use super::listeners::{Listeners, Match, listeners_of};
use super::message::{Destination, Message, Meter, Receipt, Report, Traffic};
use super::moves::{Moves, OpenFlows};
use crate::ovn::Northbound;
use crate::ovn::format::keys::json;
use crate::ovn::prober_rows::records::RowName;
use crate::spec::{ListenerId, LoadBalancerId, ProjectId};
use crate::world::Context;
use crate::world::asker::Asker;

const MILLIS_OF_A_DAY: u64 = 86_400_000;
/// How far a meter's clock may be from the leader's. It bounds how long a recorded message can stand for a dead meter.
const SKEW_MILLIS: u64 = 600_000;
/// A silent meter leaves the list after this long, and its number after the second. Older reports are never counted.
const LISTED_FOR_MILLIS: u64 = MILLIS_OF_A_DAY;
const REMEMBERED_FOR_MILLIS: u64 = 30 * MILLIS_OF_A_DAY;
const LEAST_PATIENCE: Duration = Duration::from_secs(60);
/// A meter has one report under way, and another after a restart without its state.
const MOST_REPORTS: usize = 4;
const MOST_METERS: usize = 20_000;
/// Batches whose transactions got no answer, and may yet have committed.
const MOST_ATTEMPTS: usize = 8;

/// The time on the world's clock, and in milliseconds since 1970.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub now: Duration,
    pub millis: u64,
}

/// What one listener's statistics are to gain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Addition {
    pub id: ListenerId,
    #[serde(flatten)]
    pub traffic: Traffic,
    /// It replaces the former number. `None` leaves that as it is.
    pub active: Option<u32>,
}

#[derive(Debug)]
struct Heard {
    meter: Meter,
    sent_at: u64,
    at: Duration,
    active: Option<Vec<(Destination, u32)>>,
    reports: BTreeMap<u64, Report>,
    /// The highest that Northbound has shown, which a restore does not take back.
    counted: u64,
}

#[derive(Debug, Default)]
struct Batch {
    traffic: BTreeMap<ListenerId, Traffic>,
    by_project: BTreeMap<Option<ProjectId>, Traffic>,
    /// As they stand once this batch has committed.
    moves: Moves,
}

#[derive(Debug, Default)]
pub struct Ledger {
    heard: BTreeMap<String, Heard>,
    term_began: Duration,
    attempts: Vec<(u64, Batch)>,
    /// The batch that is in the checkpoint, and not yet in Octavia.
    owed: Option<(u64, BTreeMap<ListenerId, Traffic>)>,
    /// The last batch that Octavia has taken.
    confirmed: Option<u64>,
    /// The listeners that have open connections in Octavia. `None` until this term has written them all.
    shown_active: Option<HashMap<ListenerId, u32>>,
    by_project: BTreeMap<Option<ProjectId>, Traffic>,
    open_flows: OpenFlows,
    moves: Moves,
}

fn patience_with(meter: &Meter) -> Duration {
    LEAST_PATIENCE.max(Duration::from_secs(meter.interval_seconds.into()) * 3)
}

fn counted_up_to(checkpoint: Checkpoint<'_>, chassis: &str, clock: Clock) -> u64 {
    checkpoint.counted(chassis).map_or(clock.millis.saturating_sub(REMEMBERED_FOR_MILLIS), |counted| counted.number)
}

impl Ledger {
    /// Another agent may have led meanwhile, so meters get their time afresh, and Octavia's numbers are unknown.
    pub fn begin_term(&mut self, now: Duration) {
        self.term_began = now;
        self.shown_active = None;
        self.heard.values_mut().for_each(|heard| heard.active = None);
    }

    /// What this process has counted for each project.
    pub fn by_project(&self) -> &BTreeMap<Option<ProjectId>, Traffic> {
        &self.by_project
    }

    /// Takes a message whose signature is good.
    pub fn receive(&mut self, message: Message, northbound: &Northbound, clock: Clock) -> Receipt {
        let Message { meter, sent_at, report, active } = message;
        if sent_at.abs_diff(clock.millis) > SKEW_MILLIS {
            return Receipt::Untimely;
        }
        let counted = counted_up_to(Checkpoint::of(northbound), &meter.chassis, clock);
        if self.heard.len() >= MOST_METERS && !self.heard.contains_key(&meter.chassis) {
            return Receipt::CountedUpTo(counted);
        }
        let heard = self.heard.entry(meter.chassis.clone()).or_insert_with(|| Heard {
            meter: meter.clone(),
            sent_at: 0,
            at: clock.now,
            active: None,
            reports: BTreeMap::new(),
            counted,
        });
        heard.counted = heard.counted.max(counted);
        // A message that comes again says nothing of the present.
        if sent_at > heard.sent_at {
            self.open_flows.note(&meter.chassis, active.as_deref().unwrap_or_default(), clock.now);
            (heard.meter, heard.sent_at, heard.at) = (meter, sent_at, clock.now);
            heard.active = active.or(heard.active.take());
        }
        if let Some(report) = report.filter(|it| it.number > heard.counted && heard.reports.len() < MOST_REPORTS) {
            heard.reports.entry(report.number).or_insert(report);
        }
        Receipt::CountedUpTo(heard.counted)
    }

    fn is_silent(&self, meter: &Meter, now: Duration) -> bool {
        let last = self.heard.get(&meter.chassis).map_or(self.term_began, |heard| heard.at.max(self.term_began));
        now >= last + patience_with(meter)
    }

    /// The operations that bring the list of meters up to date. They make the row, which a batch needs.
    pub fn review_meters(&mut self, northbound: &Northbound, clock: Clock) -> Vec<Operation> {
        let (checkpoint, mut set, mut remove) = (Checkpoint::of(northbound), Vec::new(), Vec::new());
        self.heard.retain(|_, it| !it.reports.is_empty() || clock.now < it.at + patience_with(&it.meter));
        for (chassis, heard) in self.heard.iter().filter(|(_, it)| clock.now < it.at + patience_with(&it.meter)) {
            let listed = Listed { meter: heard.meter.clone(), silent_since: None };
            if checkpoint.listed(chassis).as_ref() != Some(&listed) {
                set.push((format!("{METER}{chassis}"), json(&listed)));
            }
        }
        for listed in checkpoint.meters().filter(|listed| self.is_silent(&listed.meter, clock.now)) {
            let key = format!("{METER}{}", listed.meter.chassis);
            match listed.silent_since {
                None => set.push((key, json(&Listed { silent_since: Some(clock.millis), ..listed }))),
                Some(since) if clock.millis > since.saturating_add(LISTED_FOR_MILLIS) => remove.push(key),
                Some(_) => {}
            }
        }
        for (chassis, counted) in checkpoint.all_counted() {
            if clock.millis > counted.number.saturating_add(REMEMBERED_FOR_MILLIS)
                && checkpoint.listed(&chassis).is_none()
            {
                remove.push(format!("{COUNTED}{chassis}"));
            }
        }
        if set.is_empty() && remove.is_empty() {
            Vec::new()
        } else if checkpoint.exists() {
            vec![RowName::Meters.edit(set, remove)]
        } else {
            set.push((BATCH.into(), json(&0)));
            vec![RowName::Meters.insert(set)]
        }
    }

    /// The transaction that marks the waiting reports as counted. `name` must be a number that no batch has had.
    pub fn close_batch(&mut self, name: u64, context: &Context<'_>, clock: Clock) -> Vec<Operation> {
        let (northbound, checkpoint) = (context.northbound, Checkpoint::of(context.northbound));
        self.settle(northbound);
        self.open_flows.forget_old(clock.now);
        let (Some(base), None) = (checkpoint.batch(), &self.owed) else { return Vec::new() };
        let (mut shortfall, mut set) = (checkpoint.shortfall(), Vec::new());
        if let Some(sum) = checkpoint.unconfirmed().filter(|_| self.confirmed != Some(base)) {
            shortfall.doubtful += sum;
        }

        let (mut listeners, mut by_balancer) = (Listeners::new(northbound), BTreeMap::<_, Traffic>::new());
        let mut batch = Batch { moves: self.moves.still_current(&self.open_flows), ..Batch::default() };
        for (chassis, heard) in &mut self.heard {
            heard.counted = heard.counted.max(counted_up_to(checkpoint, chassis, clock));
            heard.reports.retain(|number, _| *number > heard.counted);
            let Some(&number) = heard.reports.keys().next_back() else { continue };
            let mut counted = Counted { number, ..checkpoint.counted(chassis).unwrap_or_default() };
            for report in heard.reports.values() {
                counted.losses += report.losses;
                for (destination, traffic) in &report.traffic {
                    match listeners.at(destination) {
                        Match::Listener(balancer, id) => {
                            let moved = batch.moves.take(chassis, destination, traffic.connections, &self.open_flows);
                            let traffic = Traffic { connections: traffic.connections - moved, ..*traffic };
                            shortfall.doubtful += Traffic { connections: moved, ..Traffic::default() };
                            *batch.traffic.entry(id).or_default() += traffic;
                            *by_balancer.entry(balancer).or_default() += traffic;
                        }
                        Match::UnknownZone => shortfall.unmatched += *traffic,
                        Match::Foreign => {}
                    }
                }
            }
            set.push((format!("{COUNTED}{chassis}"), json(&counted)));
        }
        if set.is_empty() && checkpoint.unconfirmed().is_none() {
            return Vec::new();
        }

        let mut sum = Traffic::default();
        for (id, traffic) in by_balancer {
            *batch.by_project.entry(project_of(id, context)).or_default() += traffic;
            sum += traffic;
        }
        set.extend([(BATCH.into(), json(&name)), (SHORTFALL.into(), json(&shortfall))]);
        set.extend((!batch.traffic.is_empty()).then(|| (UNCONFIRMED.into(), json(&sum))));
        self.attempts.insert(0, (name, batch));
        self.attempts.truncate(MOST_ATTEMPTS);
        vec![RowName::Meters.still_has(BATCH, &base), RowName::Meters.edit(set, vec![UNCONFIRMED.into()])]
    }

    /// Looks whether a batch of its own has committed. Only the checkpoint can tell, since an answer may have been lost.
    fn settle(&mut self, northbound: &Northbound) {
        let committed = Checkpoint::of(northbound).batch();
        let Some((name, batch)) = self.attempts.extract_if(.., |(name, _)| Some(*name) == committed).next() else {
            return;
        };
        self.attempts.clear();
        self.moves = batch.moves;
        for (project, traffic) in batch.by_project {
            *self.by_project.entry(project).or_default() += traffic;
        }
        if !batch.traffic.is_empty() {
            self.owed = Some((name, batch.traffic));
        }
    }

    /// What Octavia is to be told now, which is only what has changed. One of the next two calls must follow, unless it
    /// is certain that Octavia has not taken it.
    pub fn additions(&mut self, northbound: &Northbound, now: Duration) -> Vec<Addition> {
        self.settle(northbound);
        let addition = |id, traffic| (id, Addition { id, traffic, active: None });
        let owed = self.owed.iter().flat_map(|(_, traffic)| traffic);
        let mut additions: BTreeMap<_, _> = owed.map(|(id, traffic)| addition(*id, *traffic)).collect();
        for (id, active) in self.changes_of_active(northbound, now) {
            additions.entry(id).or_insert(addition(id, Traffic::default()).1).active = Some(active);
        }
        additions.into_values().collect()
    }

    /// There are none until every meter has been heard in this term, or has had its time.
    fn changes_of_active(&self, northbound: &Northbound, now: Duration) -> HashMap<ListenerId, u32> {
        let checkpoint = Checkpoint::of(northbound);
        let is_awaited = |listed: Listed| {
            let has_told = self.heard.get(&listed.meter.chassis).is_some_and(|heard| heard.active.is_some());
            listed.silent_since.is_none() && !has_told && !self.is_silent(&listed.meter, now)
        };
        if !checkpoint.exists() || (self.shown_active.is_none() && checkpoint.meters().any(is_awaited)) {
            return HashMap::new();
        }
        let mut active: HashMap<_, u32> = match &self.shown_active {
            Some(shown) => shown.keys().map(|id| (*id, 0)).collect(),
            None => {
                let all = northbound.load_balancers().into_iter().flat_map(|id| listeners_of(northbound, id));
                all.map(|(_, listener)| (listener, 0)).collect()
            }
        };
        let mut listeners = Listeners::new(northbound);
        let current = self.heard.values().filter(|heard| !self.is_silent(&heard.meter, now));
        for (destination, count) in current.flat_map(|heard| heard.active.iter().flatten()) {
            if let Match::Listener(_, id) = listeners.at(destination) {
                let sum = active.entry(id).or_default();
                *sum = sum.saturating_add(*count);
            }
        }
        if let Some(shown) = &self.shown_active {
            active.retain(|id, count| shown.get(id) != Some(count));
        }
        active
    }

    /// Octavia has taken the additions. Returns the transaction that says so in the checkpoint.
    pub fn confirm(&mut self, additions: &[Addition]) -> Vec<Operation> {
        for (id, active) in additions.iter().filter_map(|it| Some((it.id, it.active?))) {
            let shown = self.shown_active.get_or_insert_default();
            if active == 0 {
                shown.remove(&id);
            } else {
                shown.insert(id, active);
            }
        }
        let Some((name, _)) = self.owed.take() else { return Vec::new() };
        self.confirmed = Some(name);
        vec![RowName::Meters.still_has(BATCH, &name), RowName::Meters.edit(Vec::new(), vec![UNCONFIRMED.into()])]
    }

    /// Octavia may or may not have taken them. Sending them again could count them twice, so they show as doubtful.
    pub fn give_up(&mut self) {
        self.owed = None;
        self.shown_active = None;
    }
}

fn project_of(id: LoadBalancerId, context: &Context<'_>) -> Option<ProjectId> {
    let in_rows =
        context.northbound.rows_of(id).into_iter().find_map(|stored| stored.row.project()).map(ProjectId::from);
    in_rows.or_else(|| Asker::new(context).project_in_octavia(id).cloned())
}
