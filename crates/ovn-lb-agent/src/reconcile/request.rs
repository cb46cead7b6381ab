//! Carries out a request that Octavia has committed.

use std::time::Duration;

use ovn_lb_core::api::Call;
use ovn_lb_core::{Applied, Change, LoadBalancer, LoadBalancerId, Locks, Record, Statuses, Stored, apply, render};
use tokio::time::{Instant, sleep};
use tracing::{Instrument, error, info, info_span, warn};

use super::converge::{Goal, Scope};
use super::lease::Lease;
use super::shown::agreement;
use super::tidy::Leftovers;
use super::{REPLANS, Reconciler, Setback, backoff};
use crate::metrics::Ending;
use crate::queue::Lane;
use crate::services::CallError;

/// An agent that does not lead looks at the statuses once more after this long: its report may have overtaken a newer
/// one of the leader's.
const SECOND_LOOK: Duration = Duration::from_secs(2);
/// How long a failover waits for the REST API. It does not wait for good, since the API may be misconfigured.
const FAILOVER_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct Request {
    pub id: LoadBalancerId,
    /// The driver's method.
    pub method: String,
    pub call: Call,
    /// Octavia's id for the API call.
    pub request_id: Option<String>,
    pub committed: Instant,
}

/// What must outlast an attempt, whose commit may have gone through unseen.
#[derive(Default)]
struct Notes {
    locks: Locks,
    leftovers: Leftovers,
    /// What Octavia showed before the request.
    shown: Option<Statuses>,
}

enum Attempt {
    Done(Vec<Record>, Statuses),
    /// It is no longer ours, or Octavia does not have what it is about, so any report could do harm.
    Obsolete,
}

impl Reconciler {
    pub(super) async fn serve(&self, request: Request) {
        let span = info_span!("request", request_id = request.request_id.as_deref());
        let ending = self.see_through(&request).instrument(span).await;
        self.metrics.request_ended(&request.method, ending, Some(request.committed.elapsed()));
    }

    async fn see_through(&self, request: &Request) -> Ending {
        let (id, method) = (request.id, &request.method);
        let mut lease = Lease::since(request.committed);
        let mut notes = Notes { locks: request.call.change.locks(id), ..Notes::default() };
        let outcome = tokio::select! {
            biased;
            () = lease.lapse(&*self.services.octavia) => None,
            outcome = self.persist(request, &mut notes) => Some(outcome),
        };
        let (records, statuses, ending) = match outcome {
            Some(Ok(Attempt::Done(records, statuses))) => (records, Some(statuses), Ending::Done),
            Some(Err(refusal)) => {
                error!("{method} failed: {refusal}");
                (notes.locks.failure(), None, Ending::Failed)
            }
            Some(Ok(Attempt::Obsolete)) | None => {
                warn!("{method} is left to the leader's sweep");
                return Ending::GivenUp;
            }
        };
        if let Err(cause) = self.reporter.release(records, &mut lease).await {
            warn!("the report of {method} is left to the leader's sweep: {cause}");
            self.world.queue.schedule(id, Lane::Repair, Instant::now() + SECOND_LOOK);
            return Ending::GivenUp;
        }
        if let Some(statuses) = statuses {
            info!("{method} done in {:.2?}", request.committed.elapsed());
            self.shown.set(id, statuses, true);
            self.world.queue.schedule(id, Lane::Follow, Instant::now() + SECOND_LOOK);
        }
        ending
    }

    /// Tries until it succeeds or is refused for good.
    async fn persist(&self, request: &Request, notes: &mut Notes) -> Result<Attempt, Setback> {
        let (mut pauses, mut replans) = (backoff(Duration::from_secs(2)), 0);
        let mut lease = Lease::since(request.committed);
        loop {
            // After a stall, newer requests may have run. The guards stop only a plan that was made before it.
            if !lease.holds(&*self.services.octavia).await {
                return Ok(Attempt::Obsolete);
            }
            match self.attempt(request, notes).await {
                Err(Setback::Stale) if replans < REPLANS => replans += 1,
                Err(setback @ (Setback::Stale | Setback::Outage(_))) => {
                    warn!("{} has to wait: {setback}", request.method);
                    sleep(pauses.next().unwrap_or_default()).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn attempt(&self, request: &Request, notes: &mut Notes) -> Result<Attempt, Setback> {
        let id = request.id;
        self.require_northbound()?;
        let (basis, stored) = self.world.stored(id);
        let believed = self.shown.get(id).filter(|_| self.world.is_leading());
        if notes.shown.is_none() {
            let presumed = self.presumed(&stored);
            notes.shown = Some(believed.clone().map_or_else(|| presumed.clone(), |it| agreement(it, &presumed)));
        }
        notes.leftovers.note(stored.spec());

        let Some(Applied { spec, locks, .. }) = self.applied(request, stored, notes).await? else {
            return Ok(Attempt::Obsolete);
        };
        notes.locks.merge(locks);
        let goal = Goal::new(id, spec.as_ref(), basis, Scope::Request);
        let reached = self.converge(&Goal { shown: believed.as_ref(), watched: believed.is_some(), ..goal }).await?;
        notes.leftovers.vip_ports.extend(&request.call.ports);
        self.tidy(id, spec.as_ref(), &notes.leftovers).await?;

        let (records, statuses) = reached.report(&notes.locks, &notes.shown.take().unwrap_or_default());
        Ok(Attempt::Done(records, statuses))
    }

    /// Applies the change to the rows where they can be trusted, which costs nothing, and else to Octavia's graph.
    async fn applied(&self, request: &Request, stored: Stored, notes: &mut Notes) -> Result<Option<Applied>, Setback> {
        let (id, change) = (request.id, &request.call.change);
        let refused = |refusal: ovn_lb_core::api::Refusal| Setback::Refusal(refusal.to_string());
        let octavia = &self.services.octavia;
        match (change, stored) {
            (Change::CreateLoadBalancer(_) | Change::DeleteLoadBalancer(_), stored) => {
                return Ok(apply(id, stored.spec().cloned(), change).ok());
            }
            // Only the REST API shows which children are in ERROR.
            (Change::Failover, _) => {
                match octavia.graph(id).await {
                    Ok(Some(graph)) => {
                        notes.locks.merge(graph.failover_locks());
                        notes.shown = Some(graph.shown);
                        notes.leftovers.members.extend(graph.leaving);
                        return Ok(apply(id, graph.spec.map_err(refused)?, change).ok());
                    }
                    Ok(None) => {}
                    Err(outage @ CallError::Unavailable(_)) if request.committed.elapsed() < FAILOVER_PATIENCE => {
                        return Err(outage.into());
                    }
                    Err(cause) => warn!("the failover leaves children in ERROR as they are: {cause}"),
                }
                notes.shown = Some(Statuses::new());
            }
            (_, Stored::Marked(spec)) => {
                if let Ok(applied) = apply(id, Some(spec), change) {
                    return Ok(Some(applied));
                }
            }
            (_, Stored::Newer(version)) => warn!("a request rewrites rows with the later marker version {version}"),
            _ => {}
        }
        let base: Option<LoadBalancer> = octavia.spec(id).await?.transpose().map_err(refused)?;
        notes.leftovers.note(base.as_ref());
        Ok(apply(id, base, change).ok())
    }

    /// The statuses that go with trustworthy rows. Empty where nothing can be presumed.
    fn presumed(&self, stored: &Stored) -> Statuses {
        let Some(spec) = stored.spec().filter(|_| !stored.needs_octavia()) else { return Statuses::new() };
        self.world.read(|mut context| {
            context.authority = stored.authority();
            render(spec, &context).map(|wanted| wanted.presumed).unwrap_or_default()
        })
    }
}
