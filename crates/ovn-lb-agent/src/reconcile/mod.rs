//! The one path from a spec to rows, and the jobs that take it.

mod commit;
mod converge;
mod examine;
mod follow;
mod heal;
mod health;
mod lease;
mod mappings;
mod probe_ports;
mod recover;
mod repair;
mod report;
mod request;
mod shown;
mod tidy;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use ovn_lb_core::LoadBalancerId;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{Instrument, debug, info_span, warn};

use self::commit::Committer;
pub(crate) use self::lease::STUCK_AFTER;
pub(crate) use self::repair::{Mode, Reading, Verdict};
use self::report::Reporter;
pub(crate) use self::request::Request;
use self::shown::Shown;
use crate::metrics::Metrics;
use crate::queue::{Job, Lane};
use crate::services::{CallError, Services};
use crate::world::World;

/// Why a step did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Setback {
    /// Plan again from the replica.
    #[error("its rows keep changing")]
    Stale,
    /// Try again later.
    #[error("{0}")]
    Outage(String),
    /// Trying again would not help.
    #[error("{0}")]
    Refusal(String),
}

impl From<CallError> for Setback {
    /// Even a refused read is an operator's mistake or a race, and no fault of the request.
    fn from(error: CallError) -> Self {
        Self::Outage(error.to_string())
    }
}

/// How often a job plans again at once, before it backs off.
const REPLANS: usize = 5;

/// Makes an attempt again while it finds that the rows have changed under it.
async fn replanning<T>(mut attempt: impl AsyncFnMut() -> Result<T, Setback>) -> Result<T, Setback> {
    for _ in 0..REPLANS {
        match attempt().await {
            Err(Setback::Stale) => {}
            outcome => return outcome,
        }
    }
    Err(Setback::Stale)
}

/// Growing pauses up to about `longest`, without end.
pub(crate) fn backoff(longest: Duration) -> impl Iterator<Item = Duration> {
    let builder = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_delay(longest / 2);
    let builder = builder.without_max_times().with_jitter();
    // A seeded simulation must repeat itself.
    if cfg!(test) { builder.with_jitter_seed(0) } else { builder }.build()
}

pub(crate) struct Reconciler {
    pub world: Arc<World>,
    pub services: Services,
    pub metrics: Metrics,
    /// Load balancers that were found pending outside the sweep, for the sweep to watch.
    pub suspects: Mutex<BTreeSet<LoadBalancerId>>,
    /// Load balancers that a repair may have given their first rows. No guard covers a deletion that ran meanwhile, so
    /// `withdraw_if_deleted` must follow.
    pub unconfirmed: Mutex<BTreeSet<LoadBalancerId>>,
    shown: Shown,
    committer: Committer,
    reporter: Reporter,
    /// Finding, making and deleting one subnet's probe port take turns.
    probe_turns: [tokio::sync::Mutex<()>; 16],
    failures: Mutex<HashMap<(LoadBalancerId, Lane), usize>>,
}

impl Reconciler {
    pub fn new(world: Arc<World>, services: Services) -> Self {
        Self {
            committer: Committer::new(services.northbound.clone()),
            reporter: Reporter::new(services.octavia.clone()),
            world,
            services,
            metrics: Metrics::default(),
            suspects: Mutex::default(),
            unconfirmed: Mutex::default(),
            shown: Shown::default(),
            probe_turns: Default::default(),
            failures: Mutex::default(),
        }
    }

    /// Runs the queue's jobs, for ever. They share one task, so those that are ready together commit together.
    pub async fn work(&self) {
        let (queue, mut running) = (&self.world.queue, FuturesUnordered::new());
        loop {
            running.extend(queue.take().into_iter().map(|(id, job)| self.run(id, job)));
            tokio::select! {
                biased;
                Some(id) = running.next() => queue.finish(id),
                () = queue.changed() => {}
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Starts or ends a term as leader.
    pub fn set_leading(&self, leading: bool) {
        self.shown.clear();
        self.failures.lock().clear();
        self.world.set_leading(leading);
    }

    /// Holds back health reports for these load balancers.
    pub fn hush(&self, ids: BTreeSet<LoadBalancerId>) {
        self.world.queue.wake(self.shown.hush(ids));
    }

    async fn run(&self, id: LoadBalancerId, job: Job) -> LoadBalancerId {
        // A survey that fails is tried again like an event.
        let lane = if matches!(job, Job::Survey) { Lane::Follow } else { job.lane() };
        let work = async {
            let outcome = match job {
                Job::Request(request) => return Box::pin(self.serve(*request)).await,
                Job::Follow | Job::Survey => Box::pin(self.follow(id)).await,
                _ if !self.world.is_leading() => Ok(()),
                Job::Recover(progress) => Box::pin(self.recover(id, progress)).await,
                Job::Repair(reading) => Box::pin(self.heal(id, reading.map(|reading| *reading))).await,
            };
            match outcome {
                Ok(()) => drop(self.failures.lock().remove(&(id, lane))),
                Err(setback) if lane == Lane::Recover => warn!("cannot finish the pending request yet: {setback}"),
                Err(setback) => {
                    match setback {
                        Setback::Stale => debug!("will look again: {setback}"),
                        _ => warn!("cannot bring it up to date yet: {setback}"),
                    }
                    self.retry_later(id, lane);
                }
            }
        };
        work.instrument(info_span!("job", loadbalancer = %id)).await;
        id
    }

    fn retry_later(&self, id: LoadBalancerId, lane: Lane) {
        let mut failures = self.failures.lock();
        let count = failures.entry((id, lane)).or_default();
        let pause = backoff(Duration::from_secs(if lane == Lane::Repair { 30 } else { 10 })).nth(*count);
        *count = (*count + 1).min(16);
        self.world.queue.schedule(id, lane, Instant::now() + pause.unwrap_or_default());
    }

    fn require_northbound(&self) -> Result<(), Setback> {
        self.services.northbound.readiness().map_err(|cause| Setback::Outage(format!("Northbound: {cause}")))
    }
}
