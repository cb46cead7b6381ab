//! A new leader compares every load balancer with Octavia, so that nothing that happened before is missed. It does so
//! again after a restore of Octavia's database, and slowly all the time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ovn_lb_core::octavia::{Graph, Tree};
use ovn_lb_core::ovn::{Stored, decode};
use ovn_lb_core::world::Baseline;
use ovn_lb_core::{Answer, LoadBalancerId, Object};
use ovn_lb_runtime::errors::{CallError, Setback};
use tokio::time::Instant;
use tracing::{info, warn};

use super::task::{Next, Task};
use crate::agent::Agent;
use crate::job::Job;

/// After this long, a round rests as long as it reads, and so takes half of one API worker.
const AT_FULL_PACE: Duration = Duration::from_secs(300);
/// The time for each load balancer in later rounds, which gets through 1,000 in under twenty minutes.
const SLOW_PACE: Duration = Duration::from_millis(1150);
/// One with many pools takes longer to read, and the rest after it is at least this many times as long.
const LEAST_REST: u32 = 4;
/// The least time between the starts of two rounds.
const BETWEEN_ROUNDS: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_secs(5);

/// Each run reads one load balancer, which leaves Octavia's API free for tenants.
#[derive(Default)]
pub(super) struct CompareWithOctavia {
    round: Option<Round>,
    last_began: Option<Instant>,
}

struct Round {
    baseline: Baseline,
    started: Instant,
    is_routine: bool,
    listed: usize,
    /// The most urgent is the last.
    unread: Vec<Tree>,
}

impl Task for CompareWithOctavia {
    const PERIOD: Duration = Duration::from_secs(1);

    fn name(&self) -> &'static str {
        "compare_with_octavia"
    }

    fn complaint(&self) -> String {
        "cannot compare OVN with Octavia yet".into()
    }

    async fn run(&mut self, agent: &Agent) -> Result<Next, Setback> {
        if std::mem::take(&mut agent.progress.lock().has_seen_restore) {
            self.round = None;
        }
        let is_routine = agent.progress.lock().has_compared_all;
        // A new term must not wait for a slow round, whose lists are also older than the term.
        self.round.take_if(|round| round.is_routine && !is_routine);
        let Some(round) = &mut self.round else {
            if is_routine && self.last_began.is_some_and(|at| at.elapsed() < BETWEEN_ROUNDS) {
                return Ok(Next::AfterPeriod);
            }
            self.round = Some(Round::begin(agent, is_routine).await?);
            self.last_began = Some(Instant::now());
            return Ok(Next::After(Duration::ZERO));
        };
        if let Some(rest) = round.read_next(agent).await {
            return Ok(Next::After(rest));
        }
        if !is_routine {
            info!("read {} load balancers from Octavia to compare them with OVN", round.listed);
        }
        self.round = None;
        agent.progress.lock().has_compared_all = true;
        Ok(Next::AfterPeriod)
    }

    fn pause_after(&self, _: &Setback) -> Duration {
        RETRY
    }
}

impl Round {
    async fn begin(Agent { cloud, queue, found_failed, .. }: &Agent, is_routine: bool) -> Result<Self, CallError> {
        cloud.services.octavia.sees_all_projects().await?;
        let (baseline, started) = (cloud.world.baseline(), Instant::now());
        let mut marked = BTreeSet::new();
        for &id in baseline.fingerprints.keys() {
            if cloud.world.northbound(|northbound| matches!(decode(northbound, id), Stored::Marked(_))) {
                marked.insert(id);
            }
            tokio::task::coop::consume_budget().await;
        }
        let mut unread = cloud.services.octavia.trees(None).await?;
        // Those without trustworthy rows come first, and then those that were changed last.
        unread.sort_by_cached_key(|tree| (!marked.contains(&tree.id()), tree.loadbalancer.updated_at.clone()));
        let listed: BTreeSet<_> = unread.iter().map(Tree::id).collect();
        found_failed.lock().retain(|id, _| listed.contains(id));
        queue.push_all(marked.difference(&listed).map(|id| (*id, Job::Repair(None))));
        Ok(Self { baseline, started, is_routine, listed: listed.len(), unread })
    }

    /// Returns how long to rest, or `None` if all have been read.
    async fn read_next(&mut self, Agent { cloud, queue, found_failed, .. }: &Agent) -> Option<Duration> {
        let (tree, asked) = (self.unread.last()?.clone(), Instant::now());
        let id = tree.id();
        // A repair without a reading asks for itself.
        let graph = cloud.services.octavia.complete(tree).await.ok();
        self.unread.pop();
        if let Some(graph) = &graph {
            note_failures(graph, &mut found_failed.lock());
        }
        queue.push(id, Job::Repair(graph.map(|graph| Box::new(self.baseline.reading(id, Answer::Graph(graph))))));
        if self.is_routine {
            return Some(SLOW_PACE.saturating_sub(asked.elapsed()).max(asked.elapsed() * LEAST_REST));
        }
        Some(if self.started.elapsed() > AT_FULL_PACE { asked.elapsed() } else { Duration::ZERO })
    }
}

/// Only their owner, or an operator, can clear these, so they are counted for an alert and logged once.
fn note_failures(graph: &Graph, found: &mut BTreeMap<LoadBalancerId, BTreeSet<Object>>) {
    let (failed, known) = (BTreeSet::from_iter(graph.failed()), found.remove(&graph.id).unwrap_or_default());
    if let Some(object) = failed.difference(&known).next() {
        warn!(loadbalancer = %graph.id, "{} object(s) have the provisioning status ERROR, such as {object}", failed.len());
    }
    if !failed.is_empty() {
        found.insert(graph.id, failed);
    }
}
