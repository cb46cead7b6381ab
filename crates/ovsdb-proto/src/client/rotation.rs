//! Decides which remote is tried next, after what pause and for how long.

use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const FIRST_PATIENCE: Duration = Duration::from_secs(2);
/// A connection that ends sooner does not reset the backoff, or a fault that follows each snapshot would hammer the
/// server.
const STABLE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Rotation {
    remotes: usize,
    max_pause: Duration,
    current: usize,
    /// Remotes that have failed since the last stable connection, that one included.
    failures: usize,
    ready_since: Option<Instant>,
}

impl Rotation {
    pub(super) fn new(remotes: usize, max_pause: Duration) -> Self {
        Self { remotes: remotes.max(1), max_pause, current: 0, failures: 0, ready_since: None }
    }

    pub(super) fn current(&self) -> usize {
        self.current
    }

    /// How long each step of a handshake may take. It starts short, so that a hung server does not hold up failover,
    /// and grows, so that a server which is only busy is reached in the end.
    pub(super) fn patience(&self) -> Duration {
        let most_doublings = if self.remotes == 1 { 4 } else { 2 };
        FIRST_PATIENCE * (1 << (self.failures / self.remotes / 2).min(most_doublings))
    }

    pub(super) fn ready(&mut self, now: Instant) {
        self.ready_since = Some(now);
    }

    pub(super) fn was_ready(&self) -> bool {
        self.ready_since.is_some()
    }

    pub(super) fn was_stable(&self, now: Instant) -> bool {
        self.ready_since.is_some_and(|since| now.saturating_duration_since(since) >= STABLE)
    }

    /// Moves on to the next remote. Returns a pause once all of them have had their turn.
    pub(super) fn advance(&mut self, now: Instant) -> Option<Duration> {
        self.failures = if self.was_stable(now) { 1 } else { self.failures.saturating_add(1) };
        self.ready_since = None;
        self.current = (self.current + 1) % self.remotes;
        self.failures.is_multiple_of(self.remotes).then(|| {
            let doublings = (self.failures / self.remotes - 1).min(16);
            (FIRST_PAUSE * (1 << doublings)).min(self.max_pause)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_remotes_are_tried_between_pauses_that_grow_to_the_cap() {
        let (mut rotation, now) = (Rotation::new(2, Duration::from_millis(300)), Instant::now());
        let steps: Vec<_> =
            (0..6).map(|_| (rotation.current(), rotation.advance(now).map(|pause| pause.as_millis()))).collect();
        assert_eq!(steps, [(0, None), (1, Some(100)), (0, None), (1, Some(200)), (0, None), (1, Some(300))]);
    }

    #[test]
    fn only_a_stable_connection_resets_the_backoff() {
        let (mut rotation, now) = (Rotation::new(1, Duration::from_secs(4)), Instant::now());
        for _ in 0..100 {
            rotation.advance(now);
        }
        assert_eq!(rotation.patience(), Duration::from_secs(32));
        rotation.ready(now);
        assert_eq!(rotation.advance(now), Some(Duration::from_secs(4)));
        rotation.ready(now);
        assert_eq!(rotation.advance(now + STABLE), Some(FIRST_PAUSE));
        assert_eq!(rotation.patience(), FIRST_PATIENCE);
    }
}
