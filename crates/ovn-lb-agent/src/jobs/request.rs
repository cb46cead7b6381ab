//! Carries out a request that Octavia has committed.

use std::time::Duration;

use ovn_lb_core::{Cause, Decision, Intent, Leftovers, Locks, Reading, Record, Skip, Source, Statuses, render};
use ovn_lb_runtime::executor::Options;
use ovn_lb_runtime::health_reports::agreement;
use ovn_lb_runtime::lease::Lease;
use ovn_lb_runtime::retry::{REPLANS, Setback, backoff};
use ovn_lb_runtime::services::CallError;
use tokio::time::{Instant, sleep};
use tracing::{Instrument, error, info, info_span, warn};

use crate::agent::Agent;
use crate::job::{Job, Request};
use crate::metrics::Ending;

/// An agent that does not lead looks at the statuses once more after this long: its report may have overtaken a newer
/// one of the leader's.
const SECOND_LOOK: Duration = Duration::from_secs(2);
/// How long a request waits for the REST API. It does not wait for good, since the API may be misconfigured.
const API_PATIENCE: Duration = Duration::from_secs(10);

pub async fn run(agent: &Agent, request: &Request) {
    let span = info_span!("request", request_id = request.request_id.as_deref());
    let locks = request.call.change.locks(request.id);
    let run = Run { agent, request, locks, leftovers: Leftovers::default(), shown: None };
    let ending = run.see_through().instrument(span).await;
    agent.metrics.request_ended(&request.method, ending, Some(request.committed.elapsed()));
}

/// One request, with what must outlast an attempt, whose commit may have gone through unseen.
struct Run<'a> {
    agent: &'a Agent,
    request: &'a Request,
    locks: Locks,
    leftovers: Leftovers,
    /// What Octavia showed before the request.
    shown: Option<Statuses>,
}

/// `None` if the request is no longer ours, or Octavia does not have what it is about, so any report could do harm.
type Report = Option<(Vec<Record>, Statuses)>;

impl Run<'_> {
    async fn see_through(mut self) -> Ending {
        let (Agent { cloud, queue, .. }, &Request { id, ref method, committed, .. }) = (self.agent, self.request);
        let mut lease = Lease::since(committed);
        let outcome = tokio::select! {
            biased;
            () = lease.lapse(&*cloud.services.octavia) => Ok(None),
            outcome = self.try_until_done() => outcome,
        };
        let (records, statuses, ending) = match outcome {
            Ok(Some((records, statuses))) => (records, Some(statuses), Ending::Done),
            Err(refusal) => {
                error!("{method} failed: {refusal}");
                (self.locks.failure(), None, Ending::Failed)
            }
            Ok(None) => {
                warn!("{method} is left for the leader to finish");
                return Ending::GivenUp;
            }
        };
        if let Err(cause) = cloud.reporter.release(records, &mut lease).await {
            warn!("the report of {method} is left for the leader to finish: {cause}");
            queue.schedule(id, Job::Repair(None), Instant::now() + SECOND_LOOK);
            return Ending::GivenUp;
        }
        if let Some(statuses) = statuses {
            info!("{method} done in {:.2?}", committed.elapsed());
            cloud.health.note_sent(id, statuses);
            queue.schedule(id, Job::Event, Instant::now() + SECOND_LOOK);
        }
        ending
    }

    async fn try_until_done(&mut self) -> Result<Report, Setback> {
        let (mut pauses, mut replans) = (backoff(Duration::from_secs(2)), 0);
        let mut lease = Lease::since(self.request.committed);
        // After a stall, newer requests may have run. The guards stop only a plan that was made before it.
        while lease.holds(&*self.agent.cloud.services.octavia).await {
            match self.attempt().await {
                Err(Setback::Stale) if replans < REPLANS => replans += 1,
                Err(setback) if !setback.is_final() => {
                    warn!("{} has to wait: {setback}", self.request.method);
                    sleep(pauses.next().unwrap_or_default()).await;
                }
                outcome => return outcome,
            }
        }
        Ok(None)
    }

    async fn attempt(&mut self) -> Result<Report, Setback> {
        let (cloud, id) = (&self.agent.cloud, self.request.id);
        cloud.executor.committer.require_northbound()?;
        let believed = cloud.health.believed(id).filter(|_| self.agent.events.is_leading());
        if self.shown.is_none() {
            let presumed = self.presumed();
            self.shown = Some(believed.clone().map_or_else(|| presumed.clone(), |it| agreement(it, &presumed)));
        }
        let Some(intent) = self.decide().await? else { return Ok(None) };
        self.locks.merge(intent.locks().clone());
        self.leftovers.merge(intent.leftovers());

        let done = cloud.executor.carry_out(&intent, Options::believing(believed.as_ref())).await?;
        cloud.cleanup.clear(id, &self.leftovers).await?;
        let shown = intent.shown().cloned().or(self.shown.take()).unwrap_or_default();
        Ok(Some(done.report(&self.locks, &shown)))
    }

    async fn decide(&self) -> Result<Option<Box<Intent>>, Setback> {
        let mut reading = None;
        loop {
            match self.agent.decide(self.request.id, Cause::Request(&self.request.call), reading.as_ref()) {
                Decision::Proceed(intent) => return Ok(Some(intent)),
                Decision::NeedsOctavia(source) => reading = Some(self.read_octavia(source).await?),
                Decision::Skip(Skip::Unsupported(refusal)) => return Err(Setback::Refusal(refusal.to_string())),
                _ => return Ok(None),
            }
        }
    }

    async fn read_octavia(&self, source: Source) -> Result<Reading, CallError> {
        let (repairer, id) = (&self.agent.cloud.repairer, self.request.id);
        if source == Source::RestApi {
            match repairer.read_graph(id).await {
                Ok(found) if matches!(found.reading.answer, ovn_lb_core::Answer::Gone) => {}
                Ok(found) => return Ok(found.reading),
                Err(outage @ CallError::Unavailable(_)) if self.request.committed.elapsed() < API_PATIENCE => {
                    return Err(outage);
                }
                Err(cause) => warn!("the failover reads the get socket, since the REST API cannot be used: {cause}"),
            }
        }
        Ok(repairer.read_spec(id).await?.reading)
    }

    /// The statuses that go with trustworthy rows. Empty where nothing can be presumed.
    fn presumed(&self) -> Statuses {
        let replicas = &self.agent.cloud.replicas;
        let stored = replicas.stored(self.request.id);
        let Some(spec) = stored.spec().filter(|_| !stored.needs_octavia()) else { return Statuses::new() };
        replicas.read(|mut context| {
            context.authority = stored.authority();
            render(spec, &context).map(|wanted| wanted.presumed).unwrap_or_default()
        })
    }
}
