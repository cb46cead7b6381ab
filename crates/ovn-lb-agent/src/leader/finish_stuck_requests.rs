//! Finds requests that nobody is working on, and has them finished. Octavia's database is the only journal.

use std::collections::BTreeSet;
use std::time::Duration;

use ovn_lb_core::upkeep::{STUCK_AFTER, Sightings};
use ovn_lb_runtime::errors::{CallError, Setback};
use tracing::warn;

use super::task::{Next, Task};
use crate::agent::Agent;
use crate::job::Job;

pub const NAME: &str = "finish_stuck_requests";
/// Listeners, pools and monitors can be stuck under an `ACTIVE` load balancer. They are listed in every sixth round.
const ROUNDS_PER_CHILDREN: usize = 6;

#[derive(Default)]
pub(super) struct FinishStuckRequests {
    sightings: Sightings,
    round: usize,
}

impl Task for FinishStuckRequests {
    const PERIOD: Duration = Duration::from_secs(10);
    const DELAY: Duration = Duration::ZERO;

    fn name(&self) -> &'static str {
        NAME
    }

    fn complaint(&self) -> String {
        "recovery of stuck requests is off".into()
    }

    async fn run(&mut self, agent: &Agent) -> Result<Next, Setback> {
        let world = &agent.cloud.world;
        let started = world.now();
        let outcome = self.search(agent).await;
        self.round += 1;
        if outcome.is_err() {
            // Receivers keep their requests while the API is away, so the clock starts again when it is back.
            agent.found_pending.lock().extend(std::mem::take(self).sightings.since().into_keys());
        }
        world.edit(|world, now| world.hold_back_health(self.sightings.restless(), now));
        let pending = self.sightings.since();
        // A little after the first is due, so that those of one round stay together.
        let due = pending.values().map(|since| *since + STUCK_AFTER).filter(|due| *due > started);
        let next = due.map(|due| due + Self::PERIOD / 10).fold(started + Self::PERIOD, Duration::min);
        agent.progress.lock().pending = pending;
        outcome?;
        Ok(Next::After(next.saturating_sub(world.now())))
    }
}

impl FinishStuckRequests {
    async fn search(&mut self, agent: &Agent) -> Result<(), CallError> {
        let (world, octavia) = (&agent.cloud.world, &agent.cloud.services.octavia);
        let mut suspects = BTreeSet::new();
        if self.round.is_multiple_of(ROUNDS_PER_CHILDREN) {
            octavia.sees_all_projects().await?;
            match octavia.with_pending_children().await {
                Ok(found) => suspects = found,
                Err(cause) => warn!(peer = cause.peer(), "cannot list pending listeners, pools and monitors: {cause}"),
            }
        }
        let pending = octavia.pending().await?;
        suspects.append(&mut agent.found_pending.lock());

        let doubted_until = world.context(|context| context.now + context.settings.restore_grace_period.0);
        for (id, progress) in std::mem::take(&mut agent.progress.lock().recovered) {
            self.sightings.note_finished(id, progress, doubted_until);
        }

        for id in self.sightings.due(pending, suspects, world.now()) {
            if agent.has_request_for(id) {
                continue;
            }
            match octavia.graph(id).await {
                Ok(graph) => {
                    if let Some(progress) = self.sightings.judge(id, graph, world.now()) {
                        agent.queue.push(id, Job::Recovery(progress));
                    }
                }
                Err(cause) => {
                    warn!(peer = cause.peer(), "cannot read the pending load balancer {id}: {cause}");
                    self.sightings.forget(id);
                    agent.found_pending.lock().insert(id);
                }
            }
        }
        Ok(())
    }
}
