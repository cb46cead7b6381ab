//! The UDP backends that other processes have taken out. Such a process may end before it has flushed their flows again.

use std::collections::VecDeque;
use std::time::Duration;

use crate::ovn::northbound::leavers::Leavers;
use crate::spec::LoadBalancerId;

/// Long enough for the last of the flushes, and for an election after it.
const KEPT_FOR: Duration = Duration::from_secs(60);

#[derive(Debug)]
struct Change {
    at: Duration,
    id: LoadBalancerId,
    leavers: Leavers,
}

/// The oldest comes first.
#[derive(Debug, Default)]
pub(crate) struct Overheard(VecDeque<Change>);

impl Overheard {
    pub fn note(&mut self, changes: Vec<(LoadBalancerId, Leavers)>, now: Duration) {
        self.expire(now);
        self.0.extend(changes.into_iter().map(|(id, leavers)| Change { at: now, id, leavers }));
    }

    /// The replica also hears of this process's own commit, whose outcome has the transactions.
    pub fn forget_own(&mut self, id: LoadBalancerId, leavers: &Leavers, planned_at: Duration) {
        let mut since = self.0.split_off(self.0.partition_point(|change| change.at < planned_at));
        since.retain(|change| change.id != id || !leavers.include(&change.leavers));
        self.0.append(&mut since);
    }

    pub fn take(&mut self, now: Duration) -> impl Iterator<Item = (LoadBalancerId, Leavers)> {
        self.expire(now);
        self.0.drain(..).map(|change| (change.id, change.leavers))
    }

    fn expire(&mut self, now: Duration) {
        let expired = self.0.partition_point(|change| change.at + KEPT_FOR <= now);
        self.0.drain(..expired);
    }
}
