//! Tries, again and again, what the running agent must be able to use. A command cannot do that for it: the command
//! reads the configuration afresh, and may run as another user.

use std::collections::BTreeMap;
use std::time::Duration;

use ovn_lb_core::LoadBalancerId;
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::errors::{CallError, Peer};
use ovn_lb_runtime::ovn::becomes;
use ovsdb_proto::{TransactError, Uuid};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::state::Health;

const PERIOD: Duration = Duration::from_secs(20);
/// After this long a trial counts as failed, though it is still waited for.
const PATIENCE: Duration = Duration::from_secs(15);
/// How long `status` waits to see whether a failure is over.
const SECOND_LOOK: Duration = Duration::from_secs(3);

/// Something that the agent must be able to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Need {
    Keystone,
    Neutron,
    NeutronAgents,
    OctaviaApi,
    OctaviaDatabase,
    SouthboundWrites,
}

impl Need {
    /// What is lost without it.
    pub fn consequence(self) -> &'static str {
        match self {
            Self::Keystone => "without Keystone, neither Neutron nor Octavia's API can be used",
            Self::Neutron => "without Neutron, no load balancer can be made or deleted",
            Self::NeutronAgents => "without Neutron's agents, members on a dead chassis keep their traffic",
            Self::OctaviaApi => "without Octavia's API, lost requests stay pending",
            Self::OctaviaDatabase => "without Octavia's database, no request ends and no status changes",
            Self::SouthboundWrites => "without writing to Southbound, probes cannot be held back or restarted",
        }
    }
}

/// A call that shows several needs at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Trial {
    Neutron,
    OctaviaApi,
    OctaviaDatabase,
    Southbound,
}

/// The need that is not met, and why.
type Unmet = (Need, String);

impl Trial {
    fn need(self) -> Need {
        match self {
            Self::Neutron => Need::Neutron,
            Self::OctaviaApi => Need::OctaviaApi,
            Self::OctaviaDatabase => Need::OctaviaDatabase,
            Self::Southbound => Need::SouthboundWrites,
        }
    }

    /// Each depends on those before it.
    fn needs(self) -> &'static [Need] {
        match self {
            Self::Neutron => &[Need::Keystone, Need::Neutron, Need::NeutronAgents],
            Self::OctaviaApi => &[Need::Keystone, Need::OctaviaApi],
            Self::OctaviaDatabase => &[Need::OctaviaDatabase],
            Self::Southbound => &[Need::SouthboundWrites],
        }
    }

    async fn run(self, Cloud { world, services, .. }: &Cloud) -> Result<(), Unmet> {
        let blame = |error: CallError| match error {
            CallError::Unavailable { peer: Peer::Keystone, .. } => (Need::Keystone, error.to_string()),
            _ => (self.need(), error.to_string()),
        };
        match self {
            Self::Neutron => match services.neutron.chassis().await {
                Ok(agents) if agents.is_empty() => {
                    Err((Need::NeutronAgents, "Neutron lists no ovn-controller; its user needs the role admin".into()))
                }
                Ok(_) => Ok(()),
                Err(refusal @ CallError::Refused { .. }) => Err((Need::NeutronAgents, refusal.to_string())),
                Err(error) => Err(blame(error)),
            },
            Self::OctaviaApi => services.octavia.sees_all_projects().await.map_err(blame),
            Self::OctaviaDatabase => services.octavia.spec(LoadBalancerId(Uuid::nil())).await.map(drop).map_err(blame),
            Self::Southbound => {
                let trial = world.context(|context| context.knowledge.southbound.trial_write());
                if trial.is_empty() {
                    return Ok(());
                }
                match services.southbound.transact(trial).await {
                    Ok(()) | Err(TransactError::Conflict { .. }) => Ok(()),
                    Err(error) => Err((self.need(), error.to_string())),
                }
            }
        }
    }
}

struct Tried {
    began: Instant,
    outcome: Result<(), Unmet>,
}

/// How the latest trials have ended.
#[derive(Default)]
pub(crate) struct Access {
    tried: watch::Sender<BTreeMap<Trial, Tried>>,
    try_again: Notify,
}

impl Access {
    /// Runs for ever.
    pub async fn keep_trying(&self, cloud: &Cloud) {
        // Loading gets the processor first.
        let _ = timeout(PERIOD, becomes(&*cloud.services.northbound, true)).await;
        let trials = [Trial::Neutron, Trial::OctaviaApi, Trial::OctaviaDatabase, Trial::Southbound];
        futures::future::join_all(trials.map(|trial| self.repeat(trial, cloud))).await;
    }

    async fn repeat(&self, trial: Trial, cloud: &Cloud) {
        loop {
            let (began, asked_again) = (Instant::now(), self.try_again.notified());
            let record = |outcome| self.tried.send_modify(|tried| drop(tried.insert(trial, Tried { began, outcome })));
            let mut running = std::pin::pin!(trial.run(cloud));
            let outcome = match timeout(PATIENCE, &mut running).await {
                Ok(outcome) => outcome,
                Err(_) => {
                    record(Err((trial.need(), format!("no answer in {PATIENCE:?}"))));
                    running.await
                }
            };
            let has_failed = outcome.is_err();
            record(outcome);
            tokio::select! {
                () = sleep(PERIOD) => {}
                () = asked_again, if has_failed => {}
            }
        }
    }

    /// Tries again what has failed, so that an operator who has just mended it sees that.
    pub async fn look_again(&self) {
        let (asked, mut tried) = (Instant::now(), self.tried.subscribe());
        self.try_again.notify_waiters();
        let is_fresh = |tried: &Tried| tried.outcome.is_ok() || tried.began >= asked;
        let _ = timeout(SECOND_LOOK, tried.wait_for(|tried| tried.values().all(is_fresh))).await;
    }

    /// A need is left out while it has not been tried, as when one that it depends on is not met.
    pub fn needs(&self) -> BTreeMap<Need, Health> {
        let (mut needs, tried) = (BTreeMap::new(), self.tried.borrow());
        for (trial, Tried { outcome, .. }) in tried.iter() {
            let is_met = |need: &&Need| outcome.as_ref().err().is_none_or(|(unmet, _)| unmet != *need);
            for need in trial.needs().iter().take_while(is_met) {
                needs.entry(*need).or_insert_with(|| Ok("works".to_owned()).into());
            }
            if let Err((need, cause)) = outcome {
                needs.insert(*need, Err(cause.clone()).into());
            }
        }
        needs
    }
}
