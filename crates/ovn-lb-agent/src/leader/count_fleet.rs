//! Counts statuses and problems over all load balancers, for the leader's metrics.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use ovn_lb_core::OperatingStatus;
use ovn_lb_core::diagnosis::{Code, PENDING_TOO_LONG};
use ovn_lb_runtime::config::Config;
use ovn_lb_runtime::errors::Setback;

use super::task::{Next, Task};
use crate::agent::Agent;
use crate::inspector::Inspector;

/// Added to the pause for each load balancer, so that counting takes a few percent of a core in any cloud.
const PER_LOAD_BALANCER: Duration = Duration::from_millis(5);

/// The last count. A load balancer counts once for each kind of problem that it has.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fleet {
    pub load_balancers: HashMap<OperatingStatus, usize>,
    pub members: HashMap<OperatingStatus, usize>,
    pub problems: HashMap<Code, usize>,
}

pub(super) struct CountFleet {
    inspector: Inspector,
}

impl CountFleet {
    pub fn connect(config: &Config) -> Self {
        Self { inspector: Inspector::connect(config) }
    }
}

impl Task for CountFleet {
    const PERIOD: Duration = Duration::from_secs(10);
    const DELAY: Duration = Duration::ZERO;

    fn name(&self) -> &'static str {
        "count_fleet"
    }

    fn complaint(&self) -> String {
        "cannot count the load balancers".into()
    }

    async fn run(&mut self, Agent { cloud, progress, .. }: &Agent) -> Result<Next, Setback> {
        self.inspector.loaded().await;
        let _ = self.inspector.ask_for_chassis(cloud).await;
        let has_rows = |id| cloud.world.northbound(|northbound| northbound.has_provider_rows(id));
        let ids: Vec<_> = cloud
            .world
            .northbound(|northbound| northbound.load_balancers())
            .into_iter()
            .filter(|id| has_rows(*id))
            .collect();
        let pause = Self::PERIOD + PER_LOAD_BALANCER.saturating_mul(ids.len().try_into().unwrap_or(u32::MAX));
        let mut fleet = Fleet::default();
        for (id, examination) in self.inspector.examine(cloud, ids).await {
            // It may have been deleted meanwhile.
            if has_rows(id) {
                tally(&mut fleet.load_balancers, examination.status);
                tally(&mut fleet.members, examination.members);
                tally(&mut fleet.problems, examination.problems.iter().map(|it| it.code).collect::<BTreeSet<_>>());
            }
        }
        let now = cloud.world.now();
        let mut progress = progress.lock();
        let stuck = progress.pending.values().filter(|since| now >= **since + PENDING_TOO_LONG).count();
        fleet.problems.insert(Code::StuckRequest, stuck);
        progress.fleet = Some(fleet);
        Ok(Next::After(pause))
    }
}

fn tally<K: Eq + std::hash::Hash>(counts: &mut HashMap<K, usize>, keys: impl IntoIterator<Item = K>) {
    for key in keys {
        *counts.entry(key).or_default() += 1;
    }
}
