//! The one driver of the leader's tasks.

use std::collections::BTreeMap;
use std::time::Duration;

use ovn_lb_core::LoadBalancerId;
use ovn_lb_runtime::errors::Setback;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::count_fleet::Fleet;
use crate::agent::Agent;

/// The first look at every load balancer, on which events depend, gets the processor first.
pub(super) const HEAD_START: Duration = Duration::from_secs(2);

/// Something that the leader does again and again. The end of a term stops it at any `await`.
pub(super) trait Task {
    /// The pause after a run, unless the run asks for another.
    const PERIOD: Duration;
    /// How long after the start of a term it first runs.
    const DELAY: Duration = HEAD_START;

    /// As `status` shows it.
    fn name(&self) -> &'static str;

    /// Begins the warning after a failed run.
    fn complaint(&self) -> String;

    fn run(&mut self, agent: &Agent) -> impl Future<Output = Result<Next, Setback>> + Send;

    fn pause_after(&self, _: &Setback) -> Duration {
        Self::PERIOD
    }
}

/// When a task wants to run again.
pub(super) enum Next {
    AfterPeriod,
    After(Duration),
    /// Not before the next term.
    Finished,
}

#[derive(Clone, Debug)]
pub struct LastRun {
    pub period: Duration,
    pub ended: Instant,
    pub outcome: Result<(), String>,
}

/// How the leader's tasks stand, for `status` and the metrics. Each term begins with an empty one.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub tasks: BTreeMap<&'static str, LastRun>,
    /// Pending load balancers, and since when they have not moved, by the world's clock.
    pub pending: BTreeMap<LoadBalancerId, Duration>,
    /// The requests that were finished since the last search for stuck ones, by their `Graph::progress`.
    pub(crate) recovered: Vec<(LoadBalancerId, u64)>,
    pub has_compared_all: bool,
    /// The comparison must begin again.
    pub(super) has_seen_restore: bool,
    pub(crate) fleet: Option<Fleet>,
}

/// Runs the task for the rest of this term.
pub(super) async fn drive<T: Task>(agent: &Agent, task: &mut T) {
    sleep(T::DELAY).await;
    loop {
        let outcome = task.run(agent).await;
        let shown = outcome.as_ref().map(drop).map_err(Setback::to_string);
        agent
            .progress
            .lock()
            .tasks
            .insert(task.name(), LastRun { period: T::PERIOD, ended: Instant::now(), outcome: shown });
        let pause = match outcome {
            Ok(Next::AfterPeriod) => T::PERIOD,
            Ok(Next::After(pause)) => pause,
            Ok(Next::Finished) => return,
            Err(setback) => {
                warn!(peer = setback.peer(), "{}: {setback}", task.complaint());
                task.pause_after(&setback)
            }
        };
        sleep(pause).await;
    }
}
