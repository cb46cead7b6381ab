//! Logs an outage as one line at its start and one at its end.

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::errors::Peer;

/// Whether one service can be used.
pub(crate) struct Outage {
    subject: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    since: Option<Instant>,
    failures: usize,
    /// Those whose failure has been announced. A call to one service can also fail at Keystone.
    announced: Vec<Peer>,
}

impl Outage {
    pub fn of(subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), state: Mutex::default() }
    }

    /// A call failed. The outage begins once `enough` have in a row. Until its end, the log leaves out the warnings
    /// whose field `peer` names the same peer.
    pub fn failed(&self, peer: Peer, cause: &impl std::fmt::Display, enough: usize) {
        let mut state = self.state.lock();
        state.since.get_or_insert_with(Instant::now);
        state.failures += 1;
        if state.failures >= enough && !state.announced.contains(&peer) {
            state.announced.push(peer);
            let peer: &str = peer.into();
            tracing::warn!(parent: None, outage = self.subject, peer, "{} cannot be used: {cause}", self.subject);
        }
    }

    pub fn note<T>(&self, peer: Peer, outcome: &Result<T, impl std::fmt::Display>) {
        match outcome {
            Ok(_) => self.worked(),
            Err(cause) => self.failed(peer, cause, 1),
        }
    }

    /// Whether the last call failed.
    pub fn is_failing(&self) -> bool {
        self.state.lock().since.is_some()
    }

    pub fn worked(&self) {
        let State { since, announced, .. } = std::mem::take(&mut *self.state.lock());
        if let Some(since) = since.filter(|_| !announced.is_empty()) {
            let seconds = since.elapsed().as_secs();
            tracing::info!(parent: None, outage = self.subject, "{} works again, {seconds} s after it first failed", self.subject);
        }
    }
}
