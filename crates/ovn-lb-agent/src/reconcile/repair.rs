//! Makes a load balancer's rows and statuses agree with Octavia. The leader and the sync utility both come here.

use std::time::Duration;

use ovn_lb_core::api::Graph;
use ovn_lb_core::{
    Authority, Fingerprint, LoadBalancer, LoadBalancerId, Object, Provisioning, Statuses, Stored, Wanted, health_report,
};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::converge::{Goal, Scope};
use super::tidy::Leftovers;
use super::{REPLANS, Reconciler, Setback, backoff};
use crate::queue::Lane;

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
    /// Leave the Python provider's rows as they ask to be, and compare only statuses with Octavia.
    pub spare_unmarked: bool,
}

#[derive(Debug)]
pub(crate) enum Verdict {
    /// Octavia has no such load balancer.
    Gone,
    /// A request holds it.
    Pending,
    Skipped(&'static str),
    Compared(Box<Comparison>),
}

#[derive(Debug)]
pub(crate) struct Comparison {
    /// What was wrong, in an operator's words.
    pub differences: Vec<String>,
    /// There were no rows. `withdraw_if_deleted` must follow, as no guard covers a deletion that ran meanwhile.
    pub inserted: bool,
    pub spec: LoadBalancer,
    pub wanted: Wanted,
    /// Why the statuses did not reach Octavia.
    pub untold: Option<Setback>,
}

impl Reconciler {
    /// The leader's repair, at the start of its term and whenever rows cannot be trusted.
    pub(super) async fn heal(&self, id: LoadBalancerId, reading: Option<Reading>) -> Result<(), Setback> {
        if let Some(at) = self.world.quiet_at(id) {
            self.world.queue.schedule(id, Lane::Repair, at);
            return Ok(());
        }
        let stored = self.stored(id).1;
        match self.repair(id, reading, Mode { spare_unmarked: true, ..Mode::default() }).await? {
            Verdict::Compared(comparison) => {
                if let Stored::Damaged(damage) = stored {
                    warn!("its rows could not be decoded, and were rebuilt from Octavia: {damage}");
                } else if !comparison.differences.is_empty() {
                    info!("repaired from Octavia: {}", comparison.differences.join("; "));
                }
                self.metrics.repairs.inc_by(u64::from(!comparison.differences.is_empty()));
                self.read_back_later(id);
                if comparison.inserted {
                    self.withdraw_if_deleted(&[id]).await?;
                }
                comparison.untold.map_or(Ok(()), Err)
            }
            Verdict::Pending => {
                self.suspects.lock().insert(id);
                Err(Setback::Stale)
            }
            Verdict::Skipped(reason) => {
                warn!("not repaired: {reason}");
                Ok(())
            }
            Verdict::Gone => match stored {
                // After a rollback, the Python provider deletes a load balancer and leaves its ACLs.
                Stored::Absent => {
                    self.converge(&Goal::new(id, None, Fingerprint::default(), Scope::Differences)).await.map(drop)
                }
                Stored::Damaged(damage) if self.world.read(|context| context.northbound.has_provider_rows(id)) => {
                    warn!("its rows cannot be decoded, and Octavia does not have it: {damage}");
                    Ok(())
                }
                _ => Ok(()),
            },
        }
    }

    pub(crate) async fn repair(
        &self,
        id: LoadBalancerId,
        mut reading: Option<Reading>,
        mode: Mode,
    ) -> Result<Verdict, Setback> {
        for _ in 0..REPLANS {
            self.require_northbound()?;
            let reading = match reading.take() {
                Some(reading) => reading,
                None => {
                    let (basis, started) = (self.stored(id).0, Instant::now());
                    let Some(graph) = self.services.octavia.graph(id).await? else { return Ok(Verdict::Gone) };
                    Reading { basis, started, graph }
                }
            };
            match self.compare(reading, mode).await {
                Err(Setback::Stale) => {}
                outcome => return outcome,
            }
        }
        Err(Setback::Stale)
    }

    async fn compare(&self, Reading { basis, started, graph }: Reading, mode: Mode) -> Result<Verdict, Setback> {
        let id = graph.id;
        if graph.is_pending() {
            return Ok(Verdict::Pending);
        }
        let stored = self.stored(id).1;
        let (spec, authority) = match (&stored, graph.spec) {
            (Stored::Newer(_), _) => return Ok(Verdict::Skipped("a later release wrote its rows")),
            (Stored::Unmarked(spec), _) if mode.spare_unmarked => (spec.clone(), Authority::Rows),
            (_, Ok(Some(spec))) => (spec, Authority::Repair),
            (_, Ok(None)) => return Ok(Verdict::Pending),
            (_, Err(refusal)) => return Err(Setback::Refusal(refusal.to_string())),
        };
        // The Python provider deletes the port of a load balancer that it failed to make.
        let has_port = |port| self.world.read(|context| context.northbound.port_labels(port).is_some());
        let has_failed = graph.provisioning.get(&Object::LoadBalancer(id)) == Some(&Provisioning::Error);
        if has_failed && stored == Stored::Absent && !spec.vip.port.is_some_and(has_port) {
            return Ok(Verdict::Skipped("it is in ERROR and its VIP port is gone, so the address may be another's"));
        }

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
        let inserted = !mode.dry_run && stored == Stored::Absent;
        Ok(Verdict::Compared(Box::new(Comparison { differences, inserted, spec, wanted, untold })))
    }

    /// Takes back rows that were inserted for load balancers which Octavia has begun to delete since it was read.
    pub(crate) async fn withdraw_if_deleted(&self, ids: &[LoadBalancerId]) -> Result<(), Setback> {
        let mut pauses = backoff(Duration::from_secs(10)).take(16);
        loop {
            let attempt = async {
                for id in self.services.octavia.leaving(ids).await? {
                    self.remove(id, false).await?;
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
        let ((basis, stored), mut leftovers) = (self.stored(id), Leftovers::default());
        let scope = if dry_run { Scope::DryRun } else { Scope::Differences };
        let reached = self.converge(&Goal::new(id, None, basis, scope)).await?;
        leftovers.note(stored.spec().filter(|_| !dry_run));
        self.tidy_members(None, &leftovers).await?;
        Ok(reached.findings.iter().map(ToString::to_string).collect())
    }
}
