//! Keeps a wrong password from locking out the user that all of Octavia shares.

use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;

/// Seconds after the first, second, third and any later refusal in a row.
const PAUSES: [u64; 4] = [60, 300, 900, 1800];

/// How Keystone has answered one set of credentials.
#[derive(Debug, Default)]
pub(crate) struct Refusals(Mutex<Streak>);

#[derive(Debug, Default)]
pub(crate) struct Streak {
    count: usize,
    last: Option<(Instant, String)>,
}

impl Refusals {
    /// The turn to log in, for one client at a time. During a pause, the last refusal.
    pub async fn turn(&self) -> Result<MutexGuard<'_, Streak>, String> {
        let streak = self.0.lock().await;
        match &streak.last {
            Some((until, message)) if Instant::now() < *until => Err(message.clone()),
            _ => Ok(streak),
        }
    }
}

impl Streak {
    /// Starts a pause, and returns the message that stands for it.
    pub fn refused(&mut self, cause: impl std::fmt::Display) -> String {
        let pause = PAUSES[self.count.min(PAUSES.len() - 1)];
        let message = format!("{cause}; logins pause for {pause} s, so that Keystone does not lock the user out");
        *self =
            Self { count: self.count + 1, last: Some((Instant::now() + Duration::from_secs(pause), message.clone())) };
        message
    }

    pub fn accepted(&mut self) {
        *self = Self::default();
    }
}
