//! Work by load balancer: one job at a time for each, several load balancers at once.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use ovn_lb_core::LoadBalancerId;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::reconcile::{Reading, Request};

/// New calls are refused while this many requests wait.
pub(crate) const MAX_REQUESTS: usize = 4096;

#[derive(Debug)]
pub(crate) enum Job {
    /// Carry out a committed request.
    Request(Box<Request>),
    /// Finish what is pending in Octavia, if it still has this `Graph::progress`.
    Recover(u64),
    /// Something that the load balancer depends on has changed.
    Follow,
    /// The same work, as part of a look at all load balancers.
    Survey,
    /// Compare with Octavia, using this reading if it is still good.
    Repair(Option<Box<Reading>>),
}

/// The kinds of job, most urgent first. Each has its own limit, so that a flood of one cannot hold up another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Lane {
    Request,
    Recover,
    Follow,
    Survey,
    Repair,
}

const LANES: [Lane; 5] = [Lane::Request, Lane::Recover, Lane::Follow, Lane::Survey, Lane::Repair];

impl Lane {
    fn limit(self) -> usize {
        match self {
            Self::Request => 256,
            Self::Recover => 16,
            // Jobs that run together share a transaction, so this is how many one router change attaches at once.
            Self::Follow => 4096,
            // Each step of another job waits for the running ones to have their turn, so these are kept few.
            Self::Survey => 256,
            Self::Repair => 4,
        }
    }
}

impl Job {
    pub fn lane(&self) -> Lane {
        match self {
            Self::Request(_) => Lane::Request,
            Self::Recover(_) => Lane::Recover,
            Self::Follow => Lane::Follow,
            Self::Survey => Lane::Survey,
            Self::Repair(_) => Lane::Repair,
        }
    }
}

#[derive(Default)]
struct Entry {
    jobs: Vec<(Job, Instant)>,
    /// The lanes whose `ready` list names this load balancer.
    listed: [bool; LANES.len()],
    running: Option<(Lane, Instant)>,
}

#[derive(Default)]
struct State {
    entries: HashMap<LoadBalancerId, Entry>,
    ready: [VecDeque<LoadBalancerId>; LANES.len()],
    waiting: [usize; LANES.len()],
    running: [usize; LANES.len()],
    timers: BTreeSet<(Instant, LoadBalancerId, Lane)>,
    due: HashMap<(LoadBalancerId, Lane), Instant>,
}

impl State {
    fn push(&mut self, id: LoadBalancerId, job: Job) {
        let (lane, entry) = (job.lane(), self.entries.entry(id).or_default());
        // Requests carry data and keep their order. All else merges.
        match entry.jobs.iter_mut().find(|(other, _)| lane != Lane::Request && other.lane() == lane) {
            Some((other, _)) => *other = job,
            None => {
                entry.jobs.push((job, Instant::now()));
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
pub(crate) struct Backlog {
    pub requests: usize,
    pub others: usize,
    pub running: usize,
    pub oldest: Option<(LoadBalancerId, Duration)>,
}

#[derive(Default)]
pub(crate) struct Queue {
    state: Mutex<State>,
    changed: Notify,
}

impl Queue {
    pub fn push(&self, id: LoadBalancerId, job: Job) {
        self.state.lock().push(id, job);
        self.changed.notify_one();
    }

    /// All become ready in one step, so that they can share a transaction.
    pub fn wake(&self, ids: impl IntoIterator<Item = LoadBalancerId>) {
        let mut state = self.state.lock();
        ids.into_iter().for_each(|id| state.push(id, Job::Follow));
        self.changed.notify_one();
    }

    /// Looks at these in the order given, behind requests and events.
    pub fn survey(&self, ids: impl IntoIterator<Item = LoadBalancerId>) {
        let mut state = self.state.lock();
        ids.into_iter().for_each(|id| state.push(id, Job::Survey));
        self.changed.notify_one();
    }

    /// Queues a `Repair` in that lane, and a `Follow` in any other. The earliest time wins.
    pub fn schedule(&self, id: LoadBalancerId, lane: Lane, at: Instant) {
        let mut state = self.state.lock();
        if state.due.get(&(id, lane)).is_some_and(|due| *due <= at) {
            return;
        }
        if let Some(later) = state.due.insert((id, lane), at) {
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
            state.due.remove(&(id, lane));
            state.push(id, if lane == Lane::Repair { Job::Repair(None) } else { Job::Follow });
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

    /// Whether this agent is working on a request for the load balancer.
    pub fn has_request_for(&self, id: LoadBalancerId) -> bool {
        self.state.lock().entries.get(&id).is_some_and(|entry| {
            let lanes = entry.jobs.iter().map(|(job, _)| job.lane());
            lanes.chain(entry.running.map(|(lane, _)| lane)).any(|lane| lane <= Lane::Recover)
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
            others: state.waiting[Lane::Recover as usize..].iter().sum(),
            running: state.running.iter().sum(),
            oldest: ages.max_by_key(|(_, age)| *age),
        }
    }
}

#[cfg(test)]
mod tests;
