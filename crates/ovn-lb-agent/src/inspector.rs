//! Feeds the core's diagnosis. It has connections of its own, so an agent that makes none pays nothing for it.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ovn_lb_core::diagnosis::{self, Delivery, Filters, Problem, Surroundings, diagnose};
use ovn_lb_core::ovn::decode;
use ovn_lb_core::world::Liveness;
use ovn_lb_core::{
    Answers, LoadBalancer, LoadBalancerId, Look, Object, OperatingStatus, PortId, Query, ReplicaError, Wanted,
};
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::config::{Config, OvsdbConfig};
use ovn_lb_runtime::directory::COMMAND_PATIENCE;
use ovn_lb_runtime::ovn::{connected, remote_of};
use ovn_lb_runtime::reconcile::Ended;
use ovsdb_proto::{Client, Monitor, Replica, Schema, Updates};
use parking_lot::RwLock;
use tokio::time::{Instant, sleep, timeout};

/// How long a state that every change passes through must last to be a problem.
pub(crate) const LASTING: Duration = Duration::from_secs(10);
pub(crate) const LOOK_AGAIN: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(2);

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;
type Update<T> = fn(&mut T, Updates<'_>) -> Result<(), ReplicaError>;

struct Feed<T> {
    model: Arc<RwLock<T>>,
    monitors: fn() -> Vec<Monitor>,
    update: Update<T>,
}

impl<T: Default + Send + Sync + 'static> Replica for Feed<T> {
    fn monitors(&mut self, _: &Schema) -> Vec<Monitor> {
        (self.monitors)()
    }

    fn replace(&mut self, snapshot: Updates<'_>) -> Outcome {
        let mut model = T::default();
        (self.update)(&mut model, snapshot)?;
        *self.model.write() = model;
        Ok(())
    }

    fn update(&mut self, changes: Updates<'_>) -> Outcome {
        Ok((self.update)(&mut self.model.write(), changes)?)
    }
}

pub(crate) struct Followed<T> {
    model: Arc<RwLock<T>>,
    client: Client,
}

impl<T: Default + Send + Sync + 'static> Followed<T> {
    fn new(database: &OvsdbConfig, monitors: fn() -> Vec<Monitor>, update: Update<T>) -> Self {
        let model = Arc::new(RwLock::default());
        Self { client: Client::spawn(database.client_config(), Feed { model: model.clone(), monitors, update }), model }
    }

    /// Without a connection there is no model, since an old one would raise false alarms.
    pub fn read<R>(&self, read: impl FnOnce(Option<&T>) -> R) -> R {
        read(remote_of(&self.client).is_ok().then_some(&*self.model.read()))
    }
}

/// One load balancer as its rows describe it.
#[derive(Default)]
pub(crate) struct Examination {
    pub status: Option<OperatingStatus>,
    pub vips: Vec<IpAddr>,
    pub floating_ips: Vec<IpAddr>,
    pub members: Vec<OperatingStatus>,
    pub serving: usize,
    pub problems: Vec<Problem>,
    /// What Neutron or Octavia must say before all problems can be found.
    pub queries: BTreeSet<Query>,
}

/// What a command says where [`Examination::queries`] stay without an answer.
pub(crate) const OWNERS_UNCHECKED: &str = "what other projects own, as Neutron or Octavia does not say";

pub(crate) type VipPorts = BTreeMap<PortId, LoadBalancerId>;

pub(crate) struct Inspector {
    pub filters: Followed<Filters>,
    pub delivery: Followed<Delivery>,
    chassis: RwLock<Option<Liveness>>,
}

/// Of the problems that may pass, keeps those that the earlier look found too.
pub(crate) fn keep_lasting(problems: &mut Vec<Problem>, earlier: &[Problem]) {
    problems.retain(|it| !it.may_pass || earlier.iter().any(|known| known.may_pass && known.code == it.code));
}

impl Inspector {
    pub fn connect(config: &Config) -> Self {
        Self {
            filters: Followed::new(&config.northbound, Filters::monitors, Filters::update),
            delivery: Followed::new(&config.southbound, Delivery::monitors, Delivery::update),
            chassis: RwLock::default(),
        }
    }

    /// Waits for its replicas. Returns what cannot be looked for, and why.
    pub async fn loaded(&self) -> Vec<String> {
        let (filters, delivery) =
            tokio::join!(connected(&self.filters.client, PATIENCE), connected(&self.delivery.client, PATIENCE));
        let filters = filters.err().map(|cause| format!("security groups, as Northbound cannot be read: {cause}"));
        let delivery =
            delivery.err().map(|cause| format!("ovn-northd and probes, as Southbound cannot be read: {cause}"));
        filters.into_iter().chain(delivery).collect()
    }

    /// Asks Neutron which chassis are alive, and returns its answer.
    pub async fn ask_for_chassis(&self, cloud: &Cloud) -> Result<Vec<(String, bool)>, String> {
        let answer = timeout(LASTING, cloud.services.neutron.chassis()).await;
        let agents =
            answer.map_or(Err(format!("no answer in {LASTING:?}")), |it| it.map_err(|cause| cause.to_string()));
        let liveness = |agents| cloud.world.northbound(|northbound| Liveness::new(agents, northbound));
        *self.chassis.write() = agents.clone().ok().map(liveness);
        agents
    }

    pub fn diagnose(&self, cloud: &Cloud, spec: &LoadBalancer, wanted: &Wanted, vip_ports: &VipPorts) -> Vec<Problem> {
        let chassis = self.chassis.read();
        let chassis = chassis.as_ref();
        cloud.world.context(|context| {
            self.filters.read(|filters| {
                self.delivery.read(|delivery| {
                    diagnose(spec, wanted, &context, Surroundings { filters, delivery, chassis, vip_ports })
                })
            })
        })
    }

    /// Examines load balancers by their rows, without Octavia. It waits only while a problem may still pass.
    pub async fn examine(&self, cloud: &Cloud, ids: Vec<LoadBalancerId>) -> BTreeMap<LoadBalancerId, Examination> {
        let vip_ports = cloud.world.northbound(diagnosis::vip_ports);
        let mut all = BTreeMap::new();
        for id in ids {
            all.insert(id, self.look(cloud, id, &vip_ports).await);
            tokio::task::coop::consume_budget().await;
        }
        let mut asked = BTreeSet::new();
        loop {
            let queries = &all.values().flat_map(|it: &Examination| &it.queries).copied().collect() - &asked;
            if queries.is_empty() || !cloud.directory.ask_and_wait(&queries, COMMAND_PATIENCE).await {
                break;
            }
            asked.extend(queries);
            for (id, earlier) in all.iter_mut().filter(|(_, examination)| !examination.queries.is_empty()) {
                *earlier = self.look(cloud, *id, &vip_ports).await;
                tokio::task::coop::consume_budget().await;
            }
        }
        let deadline = Instant::now() + LASTING;
        let is_in_doubt = |examination: &Examination| examination.problems.iter().any(|problem| problem.may_pass);
        while Instant::now() < deadline && all.values().any(is_in_doubt) {
            sleep(LOOK_AGAIN).await;
            for (id, earlier) in all.iter_mut().filter(|(_, examination)| is_in_doubt(examination)) {
                let mut now = self.look(cloud, *id, &vip_ports).await;
                keep_lasting(&mut now.problems, &earlier.problems);
                *earlier = now;
                tokio::task::coop::consume_budget().await;
            }
        }
        all
    }

    async fn look(&self, cloud: &Cloud, id: LoadBalancerId, vip_ports: &VipPorts) -> Examination {
        let Some((spec, wanted)) = &glance(cloud, id, Look::Glance).await else {
            return cloud.world.northbound(|northbound| match decode(northbound, id).unverified_spec() {
                Some(spec) => {
                    Examination { vips: spec.vips().map(|vip| vip.address).collect(), ..Examination::default() }
                }
                None => Examination {
                    problems: diagnosis::without_rows(northbound, id).into_iter().collect(),
                    ..Examination::default()
                },
            });
        };
        Examination {
            status: wanted.statuses.get(&Object::LoadBalancer(id)).copied(),
            vips: spec.vips().map(|vip| vip.address).collect(),
            floating_ips: wanted.floating_ips.values().flatten().copied().collect(),
            members: spec.members().filter_map(|(id, _)| wanted.statuses.get(&Object::Member(id)).copied()).collect(),
            serving: wanted.duties.values().filter(|duty| duty.serves()).count(),
            problems: self.diagnose(cloud, spec, wanted, vip_ports),
            queries: cloud.world.context(|context| diagnosis::queries(spec, wanted, &context)),
        }
    }
}

/// `None` without a spec, or if Neutron is needed and does not answer.
pub(crate) async fn glance(cloud: &Cloud, id: LoadBalancerId, look: Look<'_>) -> Option<(LoadBalancer, Wanted)> {
    match cloud.view(id, look, &mut Answers::default()).await {
        Ok(Ended::Done(seen)) => seen.view.state,
        Ok(Ended::Skipped(_)) | Err(_) => None,
    }
}
