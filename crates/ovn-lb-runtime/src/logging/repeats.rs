//! Keeps a lasting fault from filling the log.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::time::{Duration, Instant};

const QUIET: Duration = Duration::from_secs(60);
/// Room for a few faults on each of 10,000 load balancers, in about 2 MiB.
pub(super) const CAPACITY: usize = 50_000;

/// When each message, known by its hash, was last written, and how often it has come since.
#[derive(Default)]
pub(super) struct Repeats(pub HashMap<u64, (Instant, u64)>);

impl Repeats {
    /// `None` if the message is to be left out; else the number left out since it was last written.
    pub fn admit(&mut self, message: impl Hash, now: Instant) -> Option<u64> {
        let key = self.0.hasher().hash_one(message);
        if let Some((written, suppressed)) = self.0.get_mut(&key) {
            if now.duration_since(*written) < QUIET {
                *suppressed += 1;
                return None;
            }
            *written = now;
            return Some(std::mem::take(suppressed));
        }
        if self.0.len() >= CAPACITY {
            self.0.retain(|_, (written, _)| now.duration_since(*written) < QUIET);
            // Forgetting costs only a repeated line; a table that stayed full would cost a scan per message.
            if self.0.len() > CAPACITY * 3 / 4 {
                self.0.clear();
            }
        }
        self.0.insert(key, (now, 0));
        Some(0)
    }
}
