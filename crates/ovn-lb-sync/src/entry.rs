//! The results of a run.

use ovn_lb_core::LoadBalancerId;
use ovn_lb_runtime::errors::CallError;
use serde::Serialize;

/// How one load balancer fared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    /// Nothing was wrong.
    Intact,
    /// Something was wrong, and is not any more.
    Repaired,
    /// Something is wrong, and this is a dry run.
    Differs,
    /// It was left alone on purpose.
    Skipped,
    /// It could not be compared or repaired.
    Failed,
}

/// The result for one load balancer.
#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    /// The load balancer.
    pub id: LoadBalancerId,
    /// How it fared.
    pub outcome: Outcome,
    /// What was wrong.
    pub differences: Vec<String>,
    /// Why it was skipped or failed, and what was noticed and left.
    pub notes: Vec<String>,
}

impl Entry {
    pub(crate) fn noted(id: LoadBalancerId, outcome: Outcome, note: impl ToString) -> Self {
        Self { id, outcome, differences: Vec::new(), notes: vec![note.to_string()] }
    }

    pub(crate) fn compared(id: LoadBalancerId, differences: Vec<String>, dry_run: bool) -> Self {
        let outcome = match (differences.is_empty(), dry_run) {
            (true, _) => Outcome::Intact,
            (false, true) => Outcome::Differs,
            (false, false) => Outcome::Repaired,
        };
        Self { id, outcome, differences, notes: Vec::new() }
    }
}

/// Hears of a run as it goes.
pub trait Progress {
    /// This many more load balancers will be visited.
    fn expect(&mut self, count: usize);
    /// One has been visited.
    fn visited(&mut self, entry: Entry);
}

/// Why a run could not start or finish.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SyncError(pub(crate) String);

impl From<CallError> for SyncError {
    fn from(error: CallError) -> Self {
        Self(error.to_string())
    }
}
