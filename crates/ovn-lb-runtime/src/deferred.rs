//! Sends the transactions for Southbound that are due some time after a commit.

use std::time::Duration;

use ovsdb_proto::{Operation, TransactError};
use tokio::time::{sleep, timeout};
use tracing::debug;

use crate::ovn::becomes;
use crate::services::Database;

/// How long one of them waits for the databases, before it and those after it are given up.
const PATIENCE: Duration = Duration::from_secs(3600);
const RETRY: Duration = Duration::from_secs(1);

/// Each step has its time after the commit. An outage delays all that are left, so they keep their order and pauses.
pub(crate) async fn send_in_turn(
    northbound: &dyn Database,
    southbound: &dyn Database,
    steps: Vec<(Duration, impl Fn() -> Vec<Operation>)>,
) {
    let mut previous = Duration::ZERO;
    for (after, operations) in steps {
        sleep(after.saturating_sub(previous)).await;
        previous = after;
        let sent = timeout(PATIENCE, send(northbound, southbound, operations)).await;
        if let Err(cause) = sent.unwrap_or(Err(TransactError::NotConnected)) {
            debug!("cannot have the flows of former UDP members forgotten once more: {cause}");
            return;
        }
    }
}

/// Sending one twice does no harm.
async fn send(
    northbound: &dyn Database,
    southbound: &dyn Database,
    operations: impl Fn() -> Vec<Operation>,
) -> Result<(), TransactError> {
    loop {
        becomes(southbound, true).await;
        // A stale replica would not show that a member has come back.
        becomes(northbound, true).await;
        match southbound.transact(operations()).await {
            Err(TransactError::NotConnected | TransactError::Unknown(_)) => sleep(RETRY).await,
            outcome => return outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use async_trait::async_trait;
    use ovsdb_proto::ConnectionState;
    use parking_lot::Mutex;
    use tokio::sync::watch;
    use tokio::time::Instant;

    use super::*;
    use crate::ovn::remote_of;
    use crate::services::Claim;

    /// It notes the second of each transaction.
    struct Flaky {
        began: Instant,
        state: watch::Receiver<ConnectionState>,
        taken: Mutex<Vec<u64>>,
    }

    impl Flaky {
        fn new(seconds_away: Range<u64>) -> Self {
            let ready = || ConnectionState::Ready { remote: String::new() };
            let (sender, state) = watch::channel(ready());
            tokio::spawn(async move {
                sleep(Duration::from_secs(seconds_away.start)).await;
                sender.send_replace(ConnectionState::Connecting { last_error: None });
                sleep(Duration::from_secs(seconds_away.end - seconds_away.start)).await;
                sender.send_replace(ready());
                sender.closed().await;
            });
            Self { began: Instant::now(), state, taken: Mutex::default() }
        }
    }

    #[async_trait]
    impl Database for Flaky {
        fn state(&self) -> watch::Receiver<ConnectionState> {
            self.state.clone()
        }

        fn lock(&self, _: &str) -> Claim {
            unreachable!()
        }

        fn steal(&self, _: &str) -> Claim {
            unreachable!()
        }

        async fn transact(&self, _: Vec<Operation>) -> Result<(), TransactError> {
            if remote_of(self).is_err() {
                return Err(TransactError::NotConnected);
            }
            self.taken.lock().push(self.began.elapsed().as_secs());
            Ok(())
        }
    }

    async fn sent_at(northbound_away: Range<u64>, southbound_away: Range<u64>) -> Vec<u64> {
        let (northbound, southbound) = (Flaky::new(northbound_away), Flaky::new(southbound_away));
        let steps = [2, 5, 20, 25].map(|second| (Duration::from_secs(second), Vec::new));
        send_in_turn(&northbound, &southbound, steps.into()).await;
        southbound.taken.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_delays_the_steps_and_keeps_their_pauses() {
        assert_eq!(sent_at(0..0, 0..0).await, [2, 5, 20, 25]);
        assert_eq!(sent_at(0..0, 1..40).await, [40, 43, 58, 63]);
        assert_eq!(sent_at(0..0, 4..10).await, [2, 10, 25, 30]);
        assert_eq!(sent_at(1..50, 1..40).await, [50, 53, 68, 73]);
        assert_eq!(sent_at(0..0, 4..4000).await, [2]);
    }
}
