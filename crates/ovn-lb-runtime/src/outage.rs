//! Logs an outage as one line at its start and one at its end.

use parking_lot::Mutex;
use tokio::time::Instant;

/// Whether one service can be used.
pub(crate) struct Outage {
    subject: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    since: Option<Instant>,
    failures: usize,
    /// How the messages of this outage begin.
    signs: Vec<String>,
}

/// More kinds of failure than this in one outage are not announced.
const MAX_SIGNS: usize = 4;

impl Outage {
    pub fn of(subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), state: Mutex::default() }
    }

    /// A call failed. The outage begins once `enough` have in a row.
    ///
    /// `cause` starts with the peer's name and a colon. Until the end, the log leaves out warnings that quote that.
    pub fn failed(&self, cause: &impl std::fmt::Display, enough: usize) {
        let (cause, mut state) = (cause.to_string(), self.state.lock());
        state.since.get_or_insert_with(Instant::now);
        state.failures += 1;
        let sign = cause.split_inclusive(": ").next().unwrap_or_default();
        if state.failures >= enough && state.signs.len() < MAX_SIGNS && !state.signs.iter().any(|known| known == sign) {
            state.signs.push(sign.into());
            tracing::warn!(parent: None, outage = self.subject, sign, "{} cannot be used: {cause}", self.subject);
        }
    }

    pub fn note<T>(&self, outcome: &Result<T, impl std::fmt::Display>) {
        match outcome {
            Ok(_) => self.worked(),
            Err(cause) => self.failed(cause, 1),
        }
    }

    pub fn worked(&self) {
        let State { since, signs, .. } = std::mem::take(&mut *self.state.lock());
        if let Some(since) = since.filter(|_| !signs.is_empty()) {
            let seconds = since.elapsed().as_secs();
            tracing::info!(parent: None, outage = self.subject, "{} works again, {seconds} s after it first failed", self.subject);
        }
    }
}
