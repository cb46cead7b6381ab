//! What Octavia shows. Only statuses that differ from it are sent.

use std::collections::HashMap;
use std::time::Duration;

use crate::octavia::Statuses;
use crate::spec::LoadBalancerId;

/// The operating statuses that Octavia shows for one load balancer. One that is missing is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shown {
    /// The statuses.
    pub statuses: Statuses,
    /// They come from following the load balancer, so any port that is gone now was seen to go.
    pub is_followed: bool,
}

impl Shown {
    /// Statuses that were read from Octavia.
    pub fn read(statuses: Statuses) -> Self {
        Self { statuses, is_followed: false }
    }

    /// Forgets the statuses on which the two differ.
    #[must_use]
    pub(crate) fn agreeing_with(mut self, other: &Statuses) -> Self {
        self.statuses.retain(|object, status| other.get(object) == Some(status));
        self
    }
}

#[derive(Debug, Default)]
struct Belief {
    shown: Option<Shown>,
    /// When a report for it last ended.
    reported_at: Option<Duration>,
    /// Rises with each commit, which tells a report that it has been overtaken.
    commits: u64,
}

/// What this process believes Octavia shows, for every load balancer that it has followed.
#[derive(Debug, Default)]
pub(crate) struct Beliefs(HashMap<LoadBalancerId, Belief>);

impl Beliefs {
    pub fn of(&self, id: LoadBalancerId) -> Option<&Shown> {
        self.0.get(&id)?.shown.as_ref()
    }

    pub fn reported_at(&self, id: LoadBalancerId) -> Option<Duration> {
        self.0.get(&id)?.reported_at
    }

    /// What is still certain of statuses that Octavia was asked for at `asked_at`.
    pub fn still_certain(&self, id: LoadBalancerId, read: &Statuses, asked_at: Duration) -> Shown {
        let read = Shown::read(read.clone());
        match self.of(id) {
            Some(belief) if self.reported_at(id) >= Some(asked_at) => read.agreeing_with(&belief.statuses),
            _ => read,
        }
    }

    pub fn set(&mut self, id: LoadBalancerId, statuses: Statuses) {
        self.0.entry(id).or_default().shown = Some(Shown { statuses, is_followed: true });
    }

    /// Returns the number of this commit.
    pub fn note_commit(&mut self, id: LoadBalancerId) -> u64 {
        let belief = self.0.entry(id).or_default();
        belief.commits += 1;
        belief.commits
    }

    /// Returns whether the report is of the latest commit.
    pub fn note_report(&mut self, id: LoadBalancerId, commit: u64, now: Duration) -> bool {
        let belief = self.0.entry(id).or_default();
        belief.reported_at = Some(now);
        belief.commits == commit
    }

    pub fn forget(&mut self, id: LoadBalancerId) {
        self.0.remove(&id);
    }
}
