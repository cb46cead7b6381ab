//! Octavia's sockets and REST API, as agents use them. Reports are judged here as they arrive.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use ovn_lb_core::octavia::{Graph, LoadBalancerModel, Refusal, Tree};
use ovn_lb_core::upkeep::LatestUpdate;
use ovn_lb_core::{LoadBalancer, LoadBalancerId, Object, PoolId, ProvisioningStatus, Record};
use tokio::time::{Instant, sleep};

use super::process::Process;
use super::rig::{Rig, Service, State, Step};
use super::store::{Balancer, Store, parsed};
use ovn_lb_runtime::errors::{CallError, Peer, ReportError};
use ovn_lb_runtime::services::{Octavia, ReportRoute};

impl Process {
    async fn read<T>(&self, service: Service, read: impl FnOnce(&Store) -> T) -> Result<T, CallError> {
        self.rig.pause(100).await;
        let outcome = self.rig.with(|state| {
            let is_answered = !state.is_down(service) && (service == Service::Rest || !state.loses());
            let frozen = state.faults.frozen.as_ref().filter(|_| service == Service::Rest);
            is_answered.then(|| read(frozen.unwrap_or(&state.store)))
        });
        self.rig.pause(100).await;
        outcome.ok_or_else(|| CallError::no_answer(Peer::Octavia, format!("{service:?} does not answer")))
    }

    async fn copy(&self, id: LoadBalancerId) -> Result<Option<Balancer>, CallError> {
        self.rig.lock().rest_reads += 1;
        self.read(Service::Rest, |store| store.balancers.get(&id).cloned()).await
    }

    pub fn learn(&self, id: LoadBalancerId, request: u64) {
        let mut known = self.known.lock();
        let latest = known.entry(id).or_default();
        *latest = request.max(*latest);
    }

    async fn having(
        &self,
        test: fn(Object, ProvisioningStatus) -> bool,
    ) -> Result<BTreeSet<LoadBalancerId>, CallError> {
        let has = |it: &&Balancer| it.objects.iter().any(|(object, entity)| test(*object, entity.provisioning));
        self.read(Service::Rest, |store| store.balancers.values().filter(has).map(|it| it.id).collect()).await
    }
}

type Known = BTreeMap<LoadBalancerId, u64>;

impl State {
    /// `known` is what the sender could know when the message left.
    fn judge(&mut self, sender: &str, record: Record, known: &Known) {
        let (Some(status), Some(&id)) = (record.provisioning, self.store.owners.get(&record.object)) else { return };
        let is_pending = self.store.entity(record.object).is_some_and(|entity| entity.provisioning.is_pending());
        let latest = self.store.balancers.get(&id).map(|balancer| balancer.request);
        if is_pending && known.get(&id).copied() < latest {
            self.violate(format!("{sender} unlocked {} with {status} for an older request", record.object));
        } else if !is_pending && record.object == Object::LoadBalancer(id) {
            self.violate(format!("{sender} finished a request for {id} that was finished already"));
        } else if record.object == Object::LoadBalancer(id) && !self.damaged.contains(&id.to_string()) {
            self.check_children(id);
        }
    }
}

impl Rig {
    /// Each record commits by itself, and the first that fails ends the message.
    async fn take_report(self, sender: String, records: Vec<Record>, known: Known) -> Result<(), ReportError> {
        self.pause(if self.with(State::loses) { 4000 } else { 300 }).await;
        for record in records {
            let is_deletion = record.provisioning == Some(ProvisioningStatus::Deleted);
            sleep(Duration::from_millis(if is_deletion { 100 } else { 2 })).await;
            while matches!(record.object, Object::LoadBalancer(id) if self.lock().store.locked.contains(&id)) {
                sleep(Duration::from_millis(20)).await;
            }
            let state = &mut *self.lock();
            let is_refused = state.faults.refused == Some(record.object.uuid());
            state.note(format_args!("{sender}: {} {:?} {:?}", record.object, record.provisioning, record.operating));
            if !is_refused {
                state.judge(&sender, record, &known);
            }
            if is_refused || !state.store.apply(record, state.epoch.elapsed().as_secs()) {
                let cause = if is_refused { "Deadlock found when trying to get lock" } else { "Listener not found." };
                return Err(ReportError::Refused { id: record.object.uuid(), cause: cause.into() });
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Octavia for Process {
    async fn spec(&self, id: LoadBalancerId) -> Result<Option<Result<LoadBalancer, Refusal>>, CallError> {
        let model = |store: &Store| Some(store.balancers.get(&id)?.model(Object::LoadBalancer(id)));
        Ok(self.read(Service::GetSocket, model).await?.map(|model| parsed::<LoadBalancerModel>(&model).spec()))
    }

    async fn bare_specs(&self) -> Result<Vec<LoadBalancer>, CallError> {
        let models =
            |store: &Store| Vec::from_iter(store.balancers.iter().map(|(id, it)| it.model(Object::LoadBalancer(*id))));
        Ok(self
            .read(Service::Rest, models)
            .await?
            .iter()
            .flat_map(|it| parsed::<LoadBalancerModel>(it).spec())
            .collect())
    }

    async fn owner_of(&self, pool: PoolId) -> Result<Option<LoadBalancerId>, CallError> {
        let pool = Object::Pool(pool);
        self.read(Service::GetSocket, |store| store.entity(pool).map(|_| store.owners[&pool])).await
    }

    async fn report(&self, records: &[Record]) -> Result<(), ReportError> {
        if records.iter().any(|record| record.provisioning.is_some()) && self.dies_at(Step::BeforeReport) {
            std::future::pending::<()>().await;
        }
        let unanswered = self.rig.with(|state| {
            let host = state.agents.iter().find(|(_, agent)| std::ptr::eq(&*agent.process, self));
            if state.is_down(Service::StatusSocket)
                || host.is_some_and(|it| state.is_down(Service::StatusSocketOf(*it.0)))
            {
                return Err(ReportError::not_sent("connection refused"));
            }
            state.reports.push((Instant::now(), records.to_vec()));
            let by_chance = state.loses().then(|| state.dice.below(records.len() + 1));
            Ok(state.faults.unanswered_report.take().map(|all| if all { records.len() } else { 0 }).or(by_chance))
        })?;
        let mut records = records.to_vec();
        records.sort_by_key(|record| record.object);
        records.truncate(unanswered.unwrap_or(usize::MAX));
        let work = self.rig.clone().take_report(self.name.clone(), records, self.known.lock().clone());
        let outcome = self.rig.spawn(work).await.unwrap().unwrap();
        self.rig.pause(50).await;
        if unanswered.is_some() { Err(ReportError::Unknown("no reply".into())) } else { outcome }
    }

    async fn report_route(&self) -> ReportRoute {
        ReportRoute::StatusSocket("there is no other".into())
    }

    async fn sees_all_projects(&self) -> Result<(), CallError> {
        self.read(Service::Rest, |_| ()).await
    }

    async fn graph(&self, id: LoadBalancerId) -> Result<Option<Graph>, CallError> {
        let Some(first) = self.copy(id).await? else { return Ok(None) };
        let emptied = || Balancer { objects: BTreeMap::new(), ..first };
        let second = self.copy(id).await?.unwrap_or_else(emptied);
        let graph = self.complete(first.tree(&second)).await?;
        self.learn(id, first.request);
        Ok(Some(graph))
    }

    async fn trees(&self, _: Option<&str>) -> Result<Vec<Tree>, CallError> {
        self.read(Service::Rest, |store| store.balancers.values().map(|it| it.tree(it)).collect()).await
    }

    async fn complete(&self, mut tree: Tree) -> Result<Graph, CallError> {
        if !tree.pools.is_empty()
            && let Some(latest) = self.copy(tree.id()).await?
        {
            for pool in &tree.pools {
                tree.members.insert(
                    pool.id,
                    latest.members(pool.id).iter().map(|(member, _)| latest.listed(*member)).collect(),
                );
            }
        }
        Graph::new(&tree).map_err(|cause| CallError::no_answer(Peer::Octavia, cause.to_string()))
    }

    async fn pending(&self) -> Result<BTreeSet<LoadBalancerId>, CallError> {
        self.having(|object, status| status.is_pending() && matches!(object, Object::LoadBalancer(_))).await
    }

    async fn with_pending_children(&self) -> Result<BTreeSet<LoadBalancerId>, CallError> {
        self.having(|it, status| status.is_pending() && !matches!(it, Object::LoadBalancer(_) | Object::Member(_)))
            .await
    }

    async fn latest_update(&self) -> Result<Option<LatestUpdate>, CallError> {
        let latest = |store: &Store| {
            let it = store.balancers.values().max_by_key(|it| it.own().updated_at)?;
            let (updated_at, provider) = (Some(format!("{:09}", it.own().updated_at)), Some("ovn".into()));
            Some(LatestUpdate { id: it.id, updated_at, provider, provisioning_status: it.own().provisioning })
        };
        self.read(Service::Rest, latest).await
    }

    async fn leaving(&self, ids: &[LoadBalancerId]) -> Result<Vec<LoadBalancerId>, CallError> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let leaves = |store: &Store, id| {
            store
                .balancers
                .get(id)
                .is_none_or(|it: &Balancer| it.own().provisioning == ProvisioningStatus::PendingDelete)
        };
        self.read(Service::Rest, |store| ids.iter().filter(|id| leaves(store, *id)).copied().collect()).await
    }
}
