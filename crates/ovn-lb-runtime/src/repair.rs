//! Makes a load balancer's rows and statuses agree with Octavia. The leader and the sync utility both come here.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use ovn_lb_core::api::Graph;
use ovn_lb_core::{
    Answer, Cause, Decision, Evidence, Fact, Fingerprint, Intent, LoadBalancer, LoadBalancerId, Query, Reading, Skip,
    Wanted, decide, health_report,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tracing::{error, warn};

use crate::cleanup::Cleanup;
use crate::executor::{Done, Executor, Options};
use crate::health_reports::HealthReports;
use crate::replicas::Replicas;
use crate::retry::{Setback, backoff};
use crate::services::{CallError, Octavia};

/// What Octavia said, and when it was asked.
#[derive(Debug)]
pub struct TimedReading {
    pub reading: Reading,
    asked: Instant,
}

/// The state of all rows, taken before a bulk read of Octavia.
pub struct Baseline {
    pub fingerprints: HashMap<LoadBalancerId, Fingerprint>,
    taken: Instant,
}

impl Baseline {
    pub fn take(replicas: &Replicas) -> Self {
        let fingerprints = replicas.northbound(|northbound| {
            northbound.load_balancers().into_iter().map(|id| (id, northbound.fingerprint(id))).collect()
        });
        Self { fingerprints, taken: Instant::now() }
    }

    pub fn reading(&self, graph: Graph) -> TimedReading {
        let basis = self.fingerprints.get(&graph.id).copied().unwrap_or_default();
        TimedReading { reading: Reading::new(basis, Answer::Graph(graph)), asked: self.taken }
    }
}

#[derive(Debug)]
pub enum Repair {
    Skipped(Skip),
    /// Octavia does not have it. These are the findings about what there was.
    Removed(Vec<String>),
    Compared(Box<Comparison>),
}

#[derive(Debug)]
pub struct Comparison {
    /// What was wrong, in an operator's words.
    pub differences: Vec<String>,
    pub spec: LoadBalancer,
    pub wanted: Wanted,
    pub has_https: bool,
    /// Why the statuses did not reach Octavia.
    pub unreported: Option<Setback>,
}

pub struct Repairer {
    pub(crate) replicas: Arc<Replicas>,
    pub(crate) octavia: Arc<dyn Octavia>,
    pub(crate) executor: Arc<Executor>,
    pub(crate) health: Arc<HealthReports>,
    pub(crate) cleanup: Cleanup,
    /// Load balancers that a repair may have given their first rows. No guard covers a deletion that ran meanwhile, so
    /// `withdraw_if_deleted` must follow.
    pub unconfirmed: Mutex<BTreeSet<LoadBalancerId>>,
}

impl Repairer {
    /// Asks the REST API.
    pub async fn read_graph(&self, id: LoadBalancerId) -> Result<TimedReading, CallError> {
        self.read(id, async { Ok(self.octavia.graph(id).await?.map(Answer::Graph)) }).await
    }

    /// Asks the get socket.
    pub async fn read_spec(&self, id: LoadBalancerId) -> Result<TimedReading, CallError> {
        self.read(id, async { Ok(self.octavia.spec(id).await?.map(Answer::Spec)) }).await
    }

    async fn read(
        &self,
        id: LoadBalancerId,
        answer: impl Future<Output = Result<Option<Answer>, CallError>>,
    ) -> Result<TimedReading, CallError> {
        let (basis, asked) = (self.replicas.fingerprint(id), Instant::now());
        Ok(TimedReading { reading: Reading::new(basis, answer.await?.unwrap_or(Answer::Gone)), asked })
    }

    /// Without a reading, it asks the REST API. `Setback::Stale` means that the rows have changed since.
    pub async fn repair(
        &self,
        id: LoadBalancerId,
        cause: Cause<'_>,
        reading: Option<TimedReading>,
        dry_run: bool,
    ) -> Result<Repair, Setback> {
        self.executor.committer.require_northbound()?;
        let TimedReading { reading, asked } = match reading {
            Some(reading) => reading,
            None => self.read_graph(id).await?,
        };
        if let Answer::Graph(Graph { spec: Ok(Some(spec)), .. }) = &reading.answer
            && self.replicas.northbound(|northbound| northbound.lacks_project(id))
        {
            // Such rows would need a question of their own at the next event.
            self.replicas.learn([(Query::LoadBalancer(id), Fact::of(spec))]);
        }
        match self.replicas.northbound(|northbound| decide(id, cause, Evidence::new(northbound, Some(&reading)))) {
            Decision::Proceed(intent) => {
                let inserts = intent.spec().is_some() && reading.basis == Fingerprint::default() && !dry_run;
                if inserts {
                    // The replica may lag behind both its creation and its deletion, which no guard would show.
                    self.executor.committer.catch_up().await?;
                    if self.replicas.rows_went_after(id, asked) {
                        return Err(Setback::Stale);
                    }
                    self.unconfirmed.lock().insert(id);
                }
                let has_https = matches!(&reading.answer, Answer::Graph(graph) if graph.has_https);
                let is_thorough = matches!(cause, Cause::Sync | Cause::SyncAndPrune);
                self.carry_out(&intent, asked, has_https, Options { dry_run, is_thorough, ..Options::default() }).await
            }
            Decision::Skip(skip) => Ok(Repair::Skipped(skip)),
            _ => Err(Setback::Stale),
        }
    }

    async fn carry_out(
        &self,
        intent: &Intent,
        asked: Instant,
        has_https: bool,
        options: Options<'_>,
    ) -> Result<Repair, Setback> {
        let (id, dry_run) = (intent.id(), options.dry_run);
        let shown = intent.shown().map(|read| self.health.still_certain(id, read, asked));
        let options = Options { shown: shown.as_ref(), ..options };
        let Done { wanted, findings, missing_probe_ports } = self.executor.carry_out(intent, options).await?;
        let mut differences: Vec<_> = findings.iter().map(ToString::to_string).collect();
        let (Some(spec), Some(wanted)) = (intent.spec().cloned(), wanted) else {
            if !dry_run {
                self.cleanup.clear(id, intent.leftovers()).await?;
            }
            return Ok(Repair::Removed(differences));
        };
        if let Some(rival) = wanted.displaced_by.filter(|_| !dry_run) {
            let vip = spec.vip.address;
            error!("its VIP {vip} now belongs to the port {rival}, so it gets no rows; delete it and create it again");
        }
        differences.extend(missing_probe_ports.iter().map(|subnet| format!("subnet {subnet} has no probe port")));

        let mut unreported = None;
        if let (Some(read), Some(shown)) = (intent.shown(), shown) {
            let mut now = wanted.statuses.clone();
            now.retain(|object, _| read.contains_key(object));
            differences.extend(health_report(&shown, &now).into_iter().filter_map(|record| {
                let (object, was, is) = (record.object, shown.get(&record.object)?, record.operating?);
                Some(format!("Octavia shows {object} as {was} instead of {is}"))
            }));
            if !dry_run {
                unreported = self.health.send(id, shown, now).await.err();
            }
        }
        if !dry_run
            && !findings.is_empty()
            && let Err(cause) = self.cleanup.clear(id, intent.leftovers()).await
        {
            warn!("the leader will clean up after its former members: {cause}");
        }
        Ok(Repair::Compared(Box::new(Comparison { differences, spec, wanted, has_https, unreported })))
    }

    /// Takes back rows that were inserted for load balancers which Octavia has begun to delete since it was read.
    pub async fn withdraw_if_deleted(&self, ids: &[LoadBalancerId]) -> Result<(), Setback> {
        let mut pauses = backoff(Duration::from_secs(10)).take(16);
        loop {
            let attempt = async {
                for id in self.octavia.leaving(ids).await? {
                    let gone = self.read(id, async { Ok(None) }).await?;
                    self.repair(id, Cause::Removal, Some(gone), false).await?;
                }
                for id in ids {
                    self.unconfirmed.lock().remove(id);
                }
                Ok(())
            };
            match (attempt.await, pauses.next()) {
                (Err(_), Some(pause)) => sleep(pause).await,
                (outcome, _) => return outcome,
            }
        }
    }
}
