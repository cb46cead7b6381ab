//! Work by load balancer: one job at a time for each, several load balancers at once.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use ovn_lb_core::LoadBalancerId;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

/// New calls are refused while this many requests wait.
pub const MAX_REQUESTS: usize = 4096;

/// The kinds of job, most urgent first. Each has its own limit, so that a flood of one cannot hold up another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    Request,
    Recovery,
    Event,
    Rescan,
    Removal,
    Repair,
}

const LANES: [Lane; 6] = [Lane::Request, Lane::Recovery, Lane::Event, Lane::Rescan, Lane::Removal, Lane::Repair];

impl Lane {
    fn limit(self) -> usize {
        match self {
            Self::Request => 256,
            Self::Recovery => 16,
            // Jobs that run together share a transaction, so this is how many one router change attaches at once.
            Self::Event => 4096,
            // Each step of another job waits for the running ones to have their turn, so these are kept few.
            Self::Rescan => 256,
            Self::Removal | Self::Repair => 4,
        }
    }
}

/// All that the queue knows of a job.
pub trait Laned {
    fn lane(&self) -> Lane;
}

struct Entry<Job> {
    jobs: Vec<(Job, Instant)>,
    /// The lanes whose `ready` list names this load balancer.
    listed: [bool; LANES.len()],
    running: Option<(Lane, Instant)>,
}

struct State<Job> {
    entries: HashMap<LoadBalancerId, Entry<Job>>,
    ready: [VecDeque<LoadBalancerId>; LANES.len()],
    waiting: [usize; LANES.len()],
    running: [usize; LANES.len()],
    timers: BTreeSet<(Instant, LoadBalancerId, Lane)>,
    due: HashMap<(LoadBalancerId, Lane), (Instant, Job)>,
}

impl<Job: Laned> State<Job> {
    fn push(&mut self, id: LoadBalancerId, job: Job, now: Instant) {
        let idle = || Entry { jobs: Vec::with_capacity(1), listed: [false; LANES.len()], running: None };
        let (lane, entry) = (job.lane(), self.entries.entry(id).or_insert_with(idle));
        // Requests carry data and keep their order. All else merges.
        match entry.jobs.iter_mut().find(|(other, _)| lane != Lane::Request && other.lane() == lane) {
            Some((other, _)) => *other = job,
            None => {
                entry.jobs.push((job, now));
                self.waiting[lane as usize] += 1;
            }
        }
        self.list(id);
    }

    fn list(&mut self, id: LoadBalancerId) {
        let Some(entry) = self.entries.get_mut(&id).filter(|entry| entry.running.is_none()) else { return };
        for lane in entry.jobs.iter().map(|(job, _)| job.lane() as usize) {
            if !std::mem::replace(&mut entry.listed[lane], true) {
                self.ready[lane].push_back(id);
            }
        }
        if entry.listed == [false; LANES.len()] {
            self.entries.remove(&id);
        }
    }

    fn start(&mut self, id: LoadBalancerId, lane: Lane) -> Option<Job> {
        let entry = self.entries.get_mut(&id)?;
        entry.listed[lane as usize] = false;
        let position = entry.jobs.iter().position(|(job, _)| job.lane() == lane).filter(|_| entry.running.is_none())?;
        let (job, since) = entry.jobs.remove(position);
        entry.running = Some((lane, since));
        self.waiting[lane as usize] -= 1;
        self.running[lane as usize] += 1;
        Some(job)
    }
}

/// The queue's length and age.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    pub requests: usize,
    pub others: usize,
    pub running: usize,
    pub oldest: Option<(LoadBalancerId, Duration)>,
}

pub struct Queue<Job> {
    state: Mutex<State<Job>>,
    changed: Notify,
}

impl<Job> Default for Queue<Job> {
    fn default() -> Self {
        let (entries, ready, waiting, running, timers, due) = Default::default();
        Self { state: Mutex::new(State { entries, ready, waiting, running, timers, due }), changed: Notify::new() }
    }
}

impl<Job: Laned> Queue<Job> {
    pub fn push(&self, id: LoadBalancerId, job: Job) {
        self.push_all([(id, job)]);
    }

    /// All become ready in one step, so that they can share a transaction.
    pub fn push_all(&self, jobs: impl IntoIterator<Item = (LoadBalancerId, Job)>) {
        let (mut state, jobs) = (self.state.lock(), jobs.into_iter());
        // A new leader adds every load balancer, and its first event waits while the map grows.
        state.entries.reserve(jobs.size_hint().0);
        let now = Instant::now();
        for (id, job) in jobs {
            state.push(id, job, now);
        }
        self.changed.notify_one();
    }

    /// Queues the job later. Of those for one load balancer and lane, the earliest wins.
    pub fn schedule(&self, id: LoadBalancerId, job: Job, at: Instant) {
        let (mut state, lane) = (self.state.lock(), job.lane());
        if state.due.get(&(id, lane)).is_some_and(|(due, _)| *due <= at) {
            return;
        }
        if let Some((later, _)) = state.due.insert((id, lane), (at, job)) {
            state.timers.remove(&(later, id, lane));
        }
        state.timers.insert((at, id, lane));
        self.changed.notify_one();
    }

    /// Starts every job that may run now. Each must be followed by `finish`.
    pub fn take(&self) -> Vec<(LoadBalancerId, Job)> {
        let (state, now, mut jobs) = (&mut *self.state.lock(), Instant::now(), Vec::new());
        while let Some(&(_, id, lane)) = state.timers.first().filter(|(at, ..)| *at <= now) {
            state.timers.pop_first();
            if let Some((_, job)) = state.due.remove(&(id, lane)) {
                state.push(id, job, now);
            }
        }
        for lane in LANES {
            while state.running[lane as usize] < lane.limit()
                && let Some(id) = state.ready[lane as usize].pop_front()
            {
                jobs.extend(state.start(id, lane).map(|job| (id, job)));
            }
        }
        jobs
    }

    pub fn finish(&self, id: LoadBalancerId) {
        let mut state = self.state.lock();
        if let Some((lane, _)) = state.entries.get_mut(&id).and_then(|entry| entry.running.take()) {
            state.running[lane as usize] -= 1;
        }
        state.list(id);
    }

    /// Waits until `take` may have something new.
    pub async fn changed(&self) {
        let next = self.state.lock().timers.first().map(|(at, ..)| *at);
        match next {
            Some(at) => drop(tokio::time::timeout_at(at, self.changed.notified()).await),
            None => self.changed.notified().await,
        }
    }

    /// Requests that wait or run.
    pub fn requests(&self) -> usize {
        let state = self.state.lock();
        state.waiting[Lane::Request as usize] + state.running[Lane::Request as usize]
    }

    /// Whether any job for the load balancer waits or runs.
    pub fn has_job_for(&self, id: LoadBalancerId) -> bool {
        self.state.lock().entries.get(&id).is_some_and(|entry| entry.running.is_some() || !entry.jobs.is_empty())
    }

    /// Whether this agent is working on a request for the load balancer.
    pub fn has_request_for(&self, id: LoadBalancerId) -> bool {
        self.state.lock().entries.get(&id).is_some_and(|entry| {
            let lanes = entry.jobs.iter().map(|(job, _)| job.lane());
            lanes.chain(entry.running.map(|(lane, _)| lane)).any(|lane| lane <= Lane::Recovery)
        })
    }

    pub fn backlog(&self) -> Backlog {
        let state = self.state.lock();
        let ages = state.entries.iter().flat_map(|(id, entry)| {
            let since = entry.jobs.iter().map(|(_, since)| *since).chain(entry.running.map(|(_, since)| since));
            since.map(|since| (*id, since.elapsed()))
        });
        Backlog {
            requests: state.waiting[Lane::Request as usize],
            others: state.waiting[Lane::Recovery as usize..].iter().sum(),
            running: state.running.iter().sum(),
            oldest: ages.max_by_key(|(_, age)| *age),
        }
    }
}

#[cfg(test)]
mod tests;
