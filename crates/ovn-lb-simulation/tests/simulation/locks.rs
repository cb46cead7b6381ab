//! The databases' locks, by which agents elect their leader and hear the prober.

use std::sync::Arc;
use std::time::Duration;

use ovn_lb_runtime::ovn::LEADER_LOCK;
use ovn_lb_runtime::services::Claim;
use tokio::sync::watch;
use tokio::time::sleep;

use super::rig::{Rig, State};

/// A process's wish for a lock. Of those whose process is connected, the first in the list holds it.
pub struct Wish {
    lock: String,
    process: u64,
    held: watch::Sender<bool>,
}

/// Ends a wish. It may be dropped while the rig is locked, so it only tells `Rig::grant_locks`.
struct Release(Arc<tokio::sync::Notify>);

impl Drop for Release {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

impl State {
    pub fn claim(&mut self, process: u64, lock: String, steals: bool) -> Claim {
        let (held, receiver) = watch::channel(false);
        self.wishes.insert(if steals { 0 } else { self.wishes.len() }, Wish { lock, process, held });
        self.grant_locks();
        Claim::new(receiver, Release(self.lock_released.clone()))
    }

    fn holder(&self, lock: &str) -> Option<usize> {
        let is_connected = |process| self.links.iter().any(|link| link.process.number == process);
        self.wishes.iter().position(|wish| wish.lock == lock && is_connected(wish.process))
    }

    pub fn grant_locks(&mut self) {
        self.wishes.retain(|wish| !wish.held.is_closed());
        for (position, wish) in self.wishes.iter().enumerate().filter(|(_, wish)| Some(wish.process) != self.deaf) {
            let holds = self.holder(&wish.lock) == Some(position);
            wish.held.send_if_modified(|held| std::mem::replace(held, holds) != holds);
        }
    }

    /// Its wishes go to the end of each queue, as on a new connection.
    pub fn requeue(&mut self, process: u64) {
        self.wishes.sort_by_key(|wish| wish.process == process);
    }

    /// The process that holds the leader's lock.
    pub fn leader(&self) -> Option<u64> {
        self.holder(LEADER_LOCK).map(|position| self.wishes[position].process)
    }
}

impl Rig {
    pub async fn grant_locks(self) {
        let released = self.lock().lock_released.clone();
        loop {
            released.notified().await;
            self.lock().grant_locks();
        }
    }

    /// Gives the lock to another agent. The old leader hears of it only after `overlap`.
    pub async fn depose(&self, overlap: Duration) {
        let Some(old) = self.lock().leader() else { return };
        self.with(|state| {
            state.note("the leader is deposed");
            state.deaf = Some(old);
            state.requeue(old);
            state.grant_locks();
        });
        sleep(overlap).await;
        self.with(|state| {
            state.deaf.take_if(|deaf| *deaf == old);
            state.grant_locks();
        });
    }
}
