//! What an operator asks the agent: `check`, `status`, `explain`, and the metrics.

pub(crate) mod check;
pub(crate) mod endpoint;
pub(crate) mod explain;
pub(crate) mod status;

pub(crate) use self::status::Observer;
