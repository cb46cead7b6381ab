//! Runs the queue's jobs, and tries those that fail again later.

use std::collections::HashMap;
use std::time::Duration;

use backon::BackoffBuilder;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use ovn_lb_core::LoadBalancerId;
use ovn_lb_runtime::errors::{Setback, backoff};
use tokio::time::Instant;
use tracing::{Instrument, debug, info_span, warn};

use crate::agent::Agent;
use crate::job::Job;
use crate::jobs::{event, recovery, removal, repair, request};
use crate::outbox;
use crate::queue::{Lane, Laned};

/// Each step of a report or a commit waits for the end of a turn, so a look at all load balancers takes short ones.
const RESCANS_PER_TURN: usize = 8;

/// Works for ever.
pub async fn work(agent: &Agent) {
    // Reports come first. A long run of jobs uses up each turn's budget, and would leave them none until it ends.
    tokio::join!(biased; outbox::deliver(agent), run_jobs(agent));
}

/// The jobs share one task, so those that are ready together commit together.
async fn run_jobs(agent: &Agent) {
    // Apart, so that a job's next step does not wait for the turns of many that are less urgent.
    let [mut requests, mut others, mut rescans] = std::array::from_fn(|_| FuturesUnordered::new());
    let mut failures = Failures::default();
    let mut rescans_in_turn = 0;
    loop {
        for (id, job) in agent.queue.take() {
            let running = match job.lane() {
                Lane::Request => &requests,
                Lane::Recovery | Lane::Event | Lane::Removal | Lane::Repair => &others,
                Lane::Rescan => &rescans,
            };
            running.push(async move {
                (id, job.lane(), run(agent, id, job).instrument(info_span!("job", loadbalancer = %id)).await)
            });
        }
        let finished = tokio::select! {
            biased;
            Some(finished) = requests.next() => Some(finished),
            Some(finished) = others.next() => Some(finished),
            Some(finished) = rescans.next() => Some(finished),
            () = agent.queue.changed() => None,
        };
        if let Some((id, lane, is_done)) = finished {
            agent.queue.finish(id);
            failures.note(agent, id, lane, is_done);
            if lane == Lane::Rescan {
                rescans_in_turn += 1;
            }
        }
        if rescans_in_turn == RESCANS_PER_TURN {
            rescans_in_turn = 0;
            tokio::task::yield_now().await;
        }
        tokio::task::coop::consume_budget().await;
    }
}

/// Returns whether the job is done.
async fn run(agent: &Agent, id: LoadBalancerId, job: Job) -> bool {
    let outcome = match job {
        Job::Request(it) => {
            Box::pin(request::run(agent, &it)).await;
            Ok(())
        }
        Job::Event | Job::Rescan => Box::pin(event::run(agent, id)).await,
        Job::Removal => Box::pin(removal::run(agent, id)).await,
        Job::Recovery(progress) => Box::pin(recovery::run(agent, id, progress)).await,
        Job::Repair(reading) => Box::pin(repair::run(agent, id, reading.map(|reading| *reading))).await,
    };
    match &outcome {
        Ok(()) => {}
        Err(setback @ Setback::Stale) => debug!("will look again: {setback}"),
        Err(setback) => warn!(peer = setback.peer(), "cannot bring it up to date yet: {setback}"),
    }
    outcome.is_ok()
}

/// How often in a row each job has failed.
#[derive(Default)]
struct Failures(HashMap<(LoadBalancerId, Lane), usize>);

impl Failures {
    fn note(&mut self, agent: &Agent, id: LoadBalancerId, lane: Lane, is_done: bool) {
        let (job, longest_pause) = match lane {
            Lane::Event | Lane::Rescan => (Job::Event, Duration::from_secs(10)),
            Lane::Repair => (Job::Repair(None), Duration::from_secs(30)),
            Lane::Removal => (Job::Removal, Duration::from_secs(10)),
            // The search for stuck requests comes back to these.
            Lane::Request | Lane::Recovery => return,
        };
        let count = self.0.remove(&(id, job.lane())).unwrap_or_default();
        if !is_done {
            self.0.insert((id, job.lane()), (count + 1).min(16));
            agent.queue.schedule(
                id,
                job,
                Instant::now() + backoff(longest_pause).build().nth(count).unwrap_or_default(),
            );
        }
    }
}
