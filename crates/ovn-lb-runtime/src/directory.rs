//! Asks Neutron and Octavia who owns what. Questions that come together share a call, and no plan waits long for one.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ovn_lb_core::{Fact, LoadBalancerId, Query};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use crate::errors::CallError;
use crate::services::{Neutron, Octavia};
use crate::world::SharedWorld;

/// How long a command waits to learn an owner. It has no later chance.
pub const COMMAND_PATIENCE: Duration = Duration::from_secs(60);
/// Up to this many load balancers are read one by one. For more, one list of all costs Octavia less.
const FEW: usize = 16;
/// Questions that no plan waits for are held this long. More of them then share a call, and a new leader's first
/// reports reach Octavia before its questions do.
const GATHERING: Duration = Duration::from_millis(200);

/// The questions for one service, so that a slow one does not hold up the other's.
#[derive(Default)]
struct Line {
    waiting: Mutex<BTreeSet<Query>>,
    turn: tokio::sync::Mutex<()>,
}

pub struct Directory {
    world: Arc<SharedWorld>,
    neutron: Arc<dyn Neutron>,
    octavia: Arc<dyn Octavia>,
    for_neutron: Line,
    for_octavia: Line,
    /// A task will soon take the questions that wait, so no other is needed.
    is_gathering: AtomicBool,
}

impl Directory {
    pub fn new(world: Arc<SharedWorld>, neutron: Arc<dyn Neutron>, octavia: Arc<dyn Octavia>) -> Self {
        Self {
            world,
            neutron,
            octavia,
            for_neutron: Line::default(),
            for_octavia: Line::default(),
            is_gathering: false.into(),
        }
    }

    /// Asks in the background. An answer wakes the load balancers that wait for it.
    pub fn ask(self: &Arc<Self>, queries: &BTreeSet<Query>) {
        if self.line_up(queries) && !self.is_gathering.swap(true, Ordering::SeqCst) {
            tokio::spawn(self.clone().serve());
        }
    }

    /// Asks, and waits no longer than `patience`. Returns whether all have their answers.
    pub async fn ask_and_wait(self: &Arc<Self>, queries: &BTreeSet<Query>, patience: Duration) -> bool {
        if !queries.is_empty() {
            self.line_up(queries);
            let this = self.clone();
            let (of_octavia, of_neutron) = (queries.iter().any(is_octavias), !queries.iter().all(is_octavias));
            let _ =
                timeout(patience, tokio::spawn(async move { this.serve_lines(of_octavia, of_neutron).await })).await;
        }
        self.world.context(|context| queries.iter().all(|query| !context.knowledge.tenancy.is_due(*query, context.now)))
    }

    /// Returns whether any is new.
    fn line_up(&self, queries: &BTreeSet<Query>) -> bool {
        let mut is_new = false;
        for query in queries {
            let line = if is_octavias(query) { &self.for_octavia } else { &self.for_neutron };
            is_new |= line.waiting.lock().insert(*query);
        }
        is_new
    }

    async fn serve(self: Arc<Self>) {
        sleep(GATHERING).await;
        self.is_gathering.store(false, Ordering::SeqCst);
        let has_questions = |line: &Line| !line.waiting.lock().is_empty();
        self.serve_lines(has_questions(&self.for_octavia), has_questions(&self.for_neutron)).await;
    }

    async fn serve_lines(&self, of_octavia: bool, of_neutron: bool) {
        let octavia = async {
            if of_octavia {
                let _turn = self.for_octavia.turn.lock().await;
                if let Err(cause) = self.ask_octavia(self.take_due(&self.for_octavia)).await {
                    warn!(
                        peer = cause.peer(),
                        "cannot tell yet whose load balancers these are, so what depends on that stays: {cause}"
                    );
                }
            }
        };
        let neutron = async {
            if of_neutron {
                let _turn = self.for_neutron.turn.lock().await;
                if let Err(cause) = self.ask_neutron(self.take_due(&self.for_neutron)).await {
                    warn!(
                        peer = cause.peer(),
                        "cannot tell yet who owns some networks or routers, so what depends on that stays: {cause}"
                    );
                }
            }
        };
        tokio::join!(biased; octavia, neutron);
    }

    fn take_due(&self, line: &Line) -> BTreeSet<Query> {
        let mut queries = std::mem::take(&mut *line.waiting.lock());
        self.world.context(|context| queries.retain(|query| context.knowledge.tenancy.is_due(*query, context.now)));
        queries
    }

    async fn ask_neutron(&self, queries: BTreeSet<Query>) -> Result<(), CallError> {
        if !queries.is_empty() {
            let mut facts = self.neutron.facts(&queries).await?;
            self.world.edit(|world, now| {
                world.learn_owners(
                    queries.into_iter().map(|query| (query, facts.remove(&query).unwrap_or(Fact::Untold))),
                    now,
                )
            });
        }
        Ok(())
    }

    async fn ask_octavia(&self, queries: BTreeSet<Query>) -> Result<(), CallError> {
        let id_of = |query| if let Query::LoadBalancer(id) = query { Some(id) } else { None };
        let mut ids: BTreeSet<LoadBalancerId> = queries.into_iter().filter_map(id_of).collect();
        let mut has_listed = false;
        if ids.len() > FEW {
            has_listed = true;
            // Without an answer, each of them would have all listed again within seconds.
            if self.list_all(&mut ids).await && ids.len() > FEW {
                let unknown = ids.into_iter().map(|id| (Query::LoadBalancer(id), Fact::Untold));
                self.world.edit(|world, now| world.learn_owners(unknown, now));
                return Ok(());
            }
        }
        for id in ids.clone().into_iter().take(FEW) {
            let fact = match self.octavia.spec(id).await {
                Ok(Some(Ok(spec))) => Fact::of(&spec),
                Ok(None) => Fact::Untold,
                // Only the list shows a load balancer that cannot be served, and only it serves on another host.
                outcome => {
                    if !std::mem::replace(&mut has_listed, true) {
                        self.list_all(&mut ids).await;
                    }
                    if !ids.contains(&id) {
                        continue;
                    }
                    outcome.map(|_| Fact::Untold)?
                }
            };
            self.world.edit(|world, now| world.learn_owners([(Query::LoadBalancer(id), fact)], now));
        }
        Ok(())
    }

    /// Learns of every load balancer, and takes those that it finds out of `missing`. Returns whether Octavia answered.
    async fn list_all(&self, missing: &mut BTreeSet<LoadBalancerId>) -> bool {
        match self.octavia.bare_specs().await {
            Ok(specs) => {
                for spec in &specs {
                    missing.remove(&spec.id);
                }
                self.world.edit(|world, now| {
                    world.learn_owners(specs.iter().map(|spec| (Query::LoadBalancer(spec.id), Fact::of(spec))), now)
                });
                true
            }
            Err(cause) => {
                debug!("cannot list the load balancers' projects: {cause}");
                false
            }
        }
    }
}

fn is_octavias(query: &Query) -> bool {
    matches!(query, Query::LoadBalancer(_))
}
