//! Makes a load balancer's rows and statuses agree with Octavia. The leader and the sync utility both come here.

use std::time::Duration;

use ovn_lb_core::api::{Graph, Refusal};
use ovn_lb_core::{
    Authority, Fingerprint, LoadBalancer, LoadBalancerId, Object, ProvisioningStatus, Statuses, Stored, Wanted,
    health_report,
};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::converge::{Goal, LOST_VIP, Scope};
use super::tidy::Leftovers;
use super::{Reconciler, Setback, backoff, replanning};

/// What Octavia had, and the rows as they were before it was asked.
#[derive(Debug)]
pub(crate) struct Reading {
    pub basis: Fingerprint,
    pub started: Instant,
    pub graph: Graph,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mode {
    pub dry_run: bool,
    /// Also detach what is not called for.
    pub prune: bool,
    /// Nobody asked for the repair. It ends with the leader's term, and leaves the Python provider's rows as they ask
    /// to be, comparing only their statuses with Octavia.
    pub as_leader: bool,
}

#[derive(Debug)]
pub(crate) enum Verdict {
    /// Octavia has no such load balancer.
    Gone,
    /// A request holds it.
    Pending,
    Skipped(&'static str),
    /// Octavia has something that cannot be served. Only a request can change that, so it is not tried again.
    Unsupported(Refusal),
    Compared(Box<Comparison>),
}

#[derive(Debug)]
pub(crate) struct Comparison {
    /// What was wrong, in an operator's words.
    pub differences: Vec<String>,
    pub spec: LoadBalancer,
    pub wanted: Wanted,
    /// Why the statuses did not reach Octavia.
    pub untold: Option<Setback>,
}

impl Reconciler {
    pub(crate) async fn repair(
        &self,
        id: LoadBalancerId,
        mut reading: Option<Reading>,
        mode: Mode,
    ) -> Result<Verdict, Setback> {
        replanning(async || {
            self.require_northbound()?;
            let reading = match reading.take() {
                Some(reading) => reading,
                None => {
                    let (basis, started) =
                        (self.world.read(|context| context.northbound.fingerprint(id)), Instant::now());
                    let Some(graph) = self.services.octavia.graph(id).await? else { return Ok(Verdict::Gone) };
                    Reading { basis, started, graph }
                }
            };
            // Reading takes long enough for a term to end.
            if mode.as_leader && !self.world.is_leading() {
                return Ok(Verdict::Skipped("this agent is no longer the leader"));
            }
            self.compare(reading, mode).await
        })
        .await
    }

    async fn compare(&self, Reading { basis, started, graph }: Reading, mode: Mode) -> Result<Verdict, Setback> {
        let id = graph.id;
        if graph.is_pending() {
            return Ok(Verdict::Pending);
        }
        let stored = self.world.stored(id).1;
        let spared = stored.spared(graph.spec.as_ref().ok().and_then(Option::as_ref)).filter(|_| mode.as_leader);
        let (spec, authority) = match (spared, graph.spec) {
            _ if matches!(stored, Stored::Newer(_)) => return Ok(Verdict::Skipped("a later release wrote its rows")),
            (Some(spec), _) => (spec.clone(), stored.authority()),
            (None, Ok(Some(spec))) => (spec, Authority::Repair),
            (None, Ok(None)) => return Ok(Verdict::Pending),
            (None, Err(refusal)) => return Ok(Verdict::Unsupported(refusal)),
        };
        let has_failed = graph.provisioning.get(&Object::LoadBalancer(id)) == Some(&ProvisioningStatus::Error);
        if has_failed && self.has_lost_its_vip(&spec, basis).await? {
            return Ok(Verdict::Skipped(LOST_VIP));
        }
        self.unconfirmed.lock().extend((stored == Stored::Absent && !mode.dry_run).then_some(id));

        let shown = self.shown.since(id, &graph.shown, started);
        let scope = if mode.dry_run { Scope::DryRun } else { Scope::Differences };
        let goal =
            Goal { authority, shown: Some(&shown), prune: mode.prune, ..Goal::new(id, Some(&spec), basis, scope) };
        let reached = self.converge(&goal).await?;
        let wanted = reached.wanted.ok_or(Setback::Stale)?;
        let mut now: Statuses = wanted.statuses.clone();
        now.retain(|object, _| graph.shown.contains_key(object));

        let probe_ports = reached.missing_probe_ports.iter().map(|subnet| format!("subnet {subnet} has no probe port"));
        let statuses = health_report(&shown, &now).into_iter().filter_map(|record| {
            let (object, was, is) = (record.object, shown.get(&record.object)?, record.operating?);
            Some(format!("Octavia shows {object} as {was} instead of {is}"))
        });
        let differences = reached.findings.iter().map(ToString::to_string).chain(probe_ports).chain(statuses).collect();
        let mut untold = None;
        if !mode.dry_run {
            untold = self.tell(id, shown, now).await.err();
            let mut leftovers = Leftovers::default();
            leftovers.note(stored.spec().filter(|_| !reached.findings.is_empty()));
            if let Err(setback) = self.tidy(id, Some(&spec), &leftovers).await {
                warn!("cannot clean up after its former members: {setback}");
            }
        }
        Ok(Verdict::Compared(Box::new(Comparison { differences, spec, wanted, untold })))
    }

    /// Takes back rows that were inserted for load balancers which Octavia has begun to delete since it was read.
    pub(crate) async fn withdraw_if_deleted(&self, ids: &[LoadBalancerId]) -> Result<(), Setback> {
        let mut pauses = backoff(Duration::from_secs(10)).take(16);
        loop {
            let attempt = async {
                for id in self.services.octavia.leaving(ids).await? {
                    self.remove(id, false).await?;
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

    /// Removes the rows of a load balancer that Octavia does not have, and returns what there was.
    pub(crate) async fn remove(&self, id: LoadBalancerId, dry_run: bool) -> Result<Vec<String>, Setback> {
        let ((basis, stored), mut leftovers) = (self.world.stored(id), Leftovers::default());
        let scope = if dry_run { Scope::DryRun } else { Scope::Differences };
        let reached = self.converge(&Goal::new(id, None, basis, scope)).await?;
        leftovers.note(stored.spec().filter(|_| !dry_run));
        self.tidy_members(None, &leftovers).await?;
        Ok(reached.findings.iter().map(ToString::to_string).collect())
    }
}
