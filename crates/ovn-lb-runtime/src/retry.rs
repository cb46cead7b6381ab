//! Why a step failed, and when to try it again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use ovn_lb_core::Obstacle;

use crate::services::CallError;

/// Why a step did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Setback {
    /// Plan again from the replica.
    #[error("its rows keep changing")]
    Stale,
    /// Try again later.
    #[error("{0}")]
    Outage(String),
    /// Trying again would not help.
    #[error("{0}")]
    Refusal(String),
    /// Nor would it here, where the core finds no plan.
    #[error(transparent)]
    Obstacle(Obstacle),
}

impl Setback {
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Refusal(_) | Self::Obstacle(_))
    }
}

impl From<CallError> for Setback {
    /// Even a refused read is an operator's mistake or a race, and no fault of the request.
    fn from(error: CallError) -> Self {
        Self::Outage(error.to_string())
    }
}

/// How often a job plans again at once, before it backs off.
pub const REPLANS: usize = 5;

/// Makes an attempt again while it finds that the rows have changed under it.
pub async fn replanning<T>(mut attempt: impl AsyncFnMut() -> Result<T, Setback>) -> Result<T, Setback> {
    for _ in 0..REPLANS {
        match attempt().await {
            Err(Setback::Stale) => {}
            outcome => return outcome,
        }
    }
    Err(Setback::Stale)
}

/// Growing pauses up to about `longest`, without end.
pub fn backoff(longest: Duration) -> impl Iterator<Item = Duration> {
    let builder = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_delay(longest / 2);
    builder.without_max_times().with_jitter().build()
}
