//! Finds requests that nobody is working on, and has them finished. Octavia's database is the only journal.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ovn_lb_core::api::Graph;
use ovn_lb_core::{LoadBalancerId, Object, ProvisioningStatus};
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::progress::Progress;
use crate::agent::Agent;
use crate::job::Job;
use ovn_lb_runtime::lease::STUCK_AFTER;
use ovn_lb_runtime::services::CallError;
use parking_lot::Mutex;

const INTERVAL: Duration = Duration::from_secs(10);
/// Listeners, pools and monitors can be stuck under an `ACTIVE` load balancer. They are listed in every sixth round.
const ROUNDS_PER_CHILDREN: usize = 6;

struct Sighting {
    since: Instant,
    progress: u64,
    provisioning: BTreeMap<Object, ProvisioningStatus>,
    /// Only its timestamps move. Health reports do that, so they are held back until it is clear whether it is stuck.
    is_restless: bool,
}

type Sightings = BTreeMap<LoadBalancerId, Sighting>;

pub async fn run(agent: &Agent, progress: &Mutex<Progress>) {
    let (mut sightings, mut round) = (Sightings::new(), 0);
    loop {
        let started = Instant::now();
        let outcome = search(agent, &mut sightings, round % ROUNDS_PER_CHILDREN == 0).await;
        round += 1;
        if let Err(cause) = &outcome {
            warn!("recovery of stuck requests is off: {cause}");
            // Receivers keep their requests while the API is away, so the clock starts again when it is back.
            agent.found_pending.lock().extend(std::mem::take(&mut sightings).into_keys());
            round = 0;
        }
        let restless = sightings.iter().filter(|(_, it)| it.is_restless).map(|(id, _)| *id).collect();
        agent.queue.push_all(agent.cloud.health.hold_back(restless).into_iter().map(|id| (id, Job::Event)));
        {
            let mut progress = progress.lock();
            progress.recovery = Some(outcome.map_err(|cause| cause.to_string()));
            progress.pending = sightings.iter().map(|(id, sighting)| (*id, sighting.since)).collect();
        }
        let due = sightings.values().map(|sighting| sighting.since + STUCK_AFTER).filter(|due| *due > started);
        // A little after the first is due, so that those of one round stay together.
        sleep_until(due.map(|due| due + INTERVAL / 10).fold(started + INTERVAL, Instant::min)).await;
    }
}

async fn search(agent: &Agent, sightings: &mut Sightings, with_children: bool) -> Result<(), CallError> {
    let (queue, octavia) = (&agent.queue, &agent.cloud.services.octavia);
    let mut suspects = BTreeSet::new();
    if with_children {
        octavia.sees_all_projects().await?;
        match octavia.with_pending_children().await {
            Ok(found) => suspects = found,
            Err(cause) => warn!("cannot list pending listeners, pools and monitors: {cause}"),
        }
    }
    let pending = octavia.pending().await?;
    let mut has_moved_on = BTreeSet::new();
    for (id, sighting) in sightings.iter() {
        let was_locked = sighting.provisioning.get(&Object::LoadBalancer(*id)).is_some_and(|it| it.is_pending());
        has_moved_on.extend((was_locked && !pending.contains(id)).then_some(*id));
    }
    // Such a one is read once more, in case a member stayed behind.
    sightings.retain(|id, _| !has_moved_on.contains(id));
    suspects.extend(pending.into_iter().chain(has_moved_on).chain(sightings.keys().copied()));
    suspects.append(&mut agent.found_pending.lock());

    for id in suspects {
        let is_waiting = sightings.get(&id).is_some_and(|sighting| sighting.since.elapsed() < STUCK_AFTER);
        if is_waiting || queue.has_request_for(id) {
            continue;
        }
        match octavia.graph(id).await {
            Ok(graph) => judge(agent, sightings, id, graph.filter(Graph::is_pending)),
            Err(cause) => {
                warn!("cannot read the pending load balancer {id}: {cause}");
                sightings.remove(&id);
                agent.found_pending.lock().insert(id);
            }
        }
    }
    Ok(())
}

fn judge(agent: &Agent, sightings: &mut Sightings, id: LoadBalancerId, graph: Option<Graph>) {
    let Some(Graph { progress, provisioning, .. }) = graph else { return drop(sightings.remove(&id)) };
    match sightings.get(&id) {
        Some(last) if last.progress == progress => agent.queue.push(id, Job::Recovery(progress)),
        last => {
            let is_restless = last.is_some_and(|last| last.provisioning == provisioning);
            sightings.insert(id, Sighting { since: Instant::now(), progress, provisioning, is_restless });
        }
    }
}
