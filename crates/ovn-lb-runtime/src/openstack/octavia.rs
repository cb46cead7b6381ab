//! The calls to Octavia: its two sockets on this host, and its REST API.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use ovn_lb_core::api::{
    Graph, ListedListener, ListedLoadBalancer, ListedMonitor, ListedPool, LoadBalancerModel, Refusal,
};
use ovn_lb_core::{LoadBalancer, LoadBalancerId, Object, OperatingStatus, PoolId, ProvisioningStatus, Record};
use ovsdb_proto::Uuid;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Semaphore;

use super::resident::ResidentReporter;
use super::service::{Service, found};
use super::socket::{SocketError, exchange};
use crate::config::{Config, Sockets};
use crate::outage::Outage;
use crate::services::{CallError, Graphs, LatestUpdate, Octavia, ReportError, ReportRoute};

const SOCKET_TIMEOUT: Duration = Duration::from_secs(60);
/// Octavia forks for each, and stops accepting at 50.
const MAX_GETS: usize = 8;
const PENDING: [&str; 3] = ["PENDING_CREATE", "PENDING_UPDATE", "PENDING_DELETE"];
/// Up to this many load balancers are asked for one by one, and more with one list.
const FEW: usize = 50;

pub struct OctaviaClient {
    api: Service,
    sockets: Sockets,
    resident: ResidentReporter,
    gets: Semaphore,
    get_outage: Outage,
    status_outage: Outage,
}

#[derive(Serialize)]
struct WireRecord {
    id: Uuid,
    #[serde(skip_serializing_if = "Option::is_none")]
    provisioning_status: Option<ProvisioningStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    operating_status: Option<OperatingStatus>,
}

#[derive(Deserialize)]
struct StatusReply {
    status_code: u16,
    fault_string: Option<String>,
    status_object_id: Option<Uuid>,
}

fn collection(object: Object) -> &'static str {
    match object {
        Object::Member(_) => "members",
        Object::Monitor(_) => "healthmonitors",
        Object::Pool(_) => "pools",
        Object::Listener(_) => "listeners",
        Object::LoadBalancer(_) => "loadbalancers",
    }
}

fn by_parent<T>(entries: Vec<T>, parent: impl Fn(&T) -> Option<LoadBalancerId>) -> HashMap<LoadBalancerId, Vec<T>> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for (parent, entry) in entries.into_iter().filter_map(|entry| Some((parent(&entry)?, entry))) {
        groups.entry(parent).or_default().push(entry);
    }
    groups
}

impl OctaviaClient {
    pub fn new(config: &Config) -> Self {
        Self {
            api: Service::octavia(config),
            sockets: config.sockets.clone(),
            resident: ResidentReporter::new(config.sockets.reporter.clone()),
            gets: Semaphore::new(MAX_GETS),
            get_outage: Outage::of("Octavia's get socket"),
            status_outage: Outage::of("Octavia's status socket"),
        }
    }

    /// Reports then go to Octavia's own socket in any case.
    pub fn without_resident_reporter(self) -> Self {
        Self { resident: ResidentReporter::new(None), ..self }
    }

    /// The providers that the running API offers, which leaves out a driver that it could not load.
    pub async fn providers(&self) -> Result<Vec<String>, CallError> {
        #[derive(Deserialize)]
        struct Provider {
            name: String,
        }
        Ok(self.list::<Provider>("providers", &[]).await?.into_iter().map(|provider| provider.name).collect())
    }

    async fn get<T: DeserializeOwned>(&self, object: Object) -> Result<Option<T>, CallError> {
        let _turn = self.gets.acquire().await;
        let request = json!({"object": collection(object), "id": object.uuid()}).to_string();
        let reply = exchange(&self.sockets.get, request.into_bytes(), SOCKET_TIMEOUT).await;
        self.get_outage.note(&reply);
        let reply = reply.map_err(|error| CallError::Unavailable(error.to_string()))?;
        if reply.trim_ascii() == b"{}" {
            return Ok(None);
        }
        let unreadable = |error| CallError::Unavailable(format!("cannot read {object} from the get socket: {error}"));
        serde_json::from_slice(&reply).map_err(unreadable)
    }

    async fn show<T: DeserializeOwned>(&self, kind: &str, id: Uuid) -> Result<Option<T>, CallError> {
        found(self.api.get(&format!("lbaas/{kind}s/{id}"), kind).await)
    }

    async fn list<T: DeserializeOwned>(&self, kinds: &str, query: &[(&str, &str)]) -> Result<Vec<T>, CallError> {
        self.api.list(&format!("lbaas/{kinds}"), kinds, query).await
    }

    async fn list_ours(&self, query: &[(&str, &str)]) -> Result<Vec<ListedLoadBalancer>, CallError> {
        let all = self.list("loadbalancers", &[query, &[("provider", "ovn")]].concat()).await?;
        Ok(all.into_iter().filter(ListedLoadBalancer::is_ours).collect())
    }

    async fn balancer(&self, id: LoadBalancerId) -> Result<Option<ListedLoadBalancer>, CallError> {
        Ok(self.show("loadbalancer", id.0).await?.filter(ListedLoadBalancer::is_ours))
    }

    async fn complete(
        &self,
        balancer: ListedLoadBalancer,
        listeners: Vec<ListedListener>,
        pools: Vec<(ListedPool, Option<ListedMonitor>)>,
    ) -> Result<Graph, CallError> {
        let mut whole = Vec::new();
        for (pool, monitor) in pools {
            let path = format!("lbaas/pools/{}/members", pool.id);
            let members = if pool.has_members() { self.api.list(&path, "members", &[]).await? } else { Vec::new() };
            whole.push((pool, monitor, members));
        }
        Ok(Graph::new(&balancer, &listeners, &whole))
    }
}

#[async_trait]
impl Octavia for OctaviaClient {
    async fn spec(&self, id: LoadBalancerId) -> Result<Option<Result<LoadBalancer, Refusal>>, CallError> {
        Ok(self.get(Object::LoadBalancer(id)).await?.as_ref().map(LoadBalancerModel::spec))
    }

    async fn bare_specs(&self) -> Result<Vec<LoadBalancer>, CallError> {
        Ok(self.list_ours(&[]).await?.iter().filter_map(|listed| listed.bare_spec().ok()).collect())
    }

    async fn owner_of(&self, pool: PoolId) -> Result<Option<LoadBalancerId>, CallError> {
        #[derive(Deserialize)]
        struct Pool {
            loadbalancer_id: LoadBalancerId,
        }
        Ok(self.get(Object::Pool(pool)).await?.map(|pool: Pool| pool.loadbalancer_id))
    }

    async fn report(&self, records: &[Record]) -> Result<(), ReportError> {
        let mut message = BTreeMap::<_, Vec<_>>::new();
        for &Record { object, provisioning: provisioning_status, operating: operating_status } in records {
            let record = WireRecord { id: object.uuid(), provisioning_status, operating_status };
            message.entry(collection(object)).or_default().push(record);
        }
        let body = json!(message).to_string().into_bytes();
        let outcome = match self.resident.exchange(&body, SOCKET_TIMEOUT).await {
            Some(outcome) => outcome,
            None => exchange(&self.sockets.status, body, SOCKET_TIMEOUT).await,
        };
        self.status_outage.note(&outcome);
        let reply = match outcome {
            Ok(reply) => reply,
            Err(SocketError::NotSent(cause)) => return Err(ReportError::NotSent(cause)),
            Err(SocketError::Unknown(cause)) => return Err(ReportError::Unknown(cause)),
        };
        match serde_json::from_slice(&reply) {
            Ok(StatusReply { status_code: 200, .. }) => Ok(()),
            Ok(StatusReply { status_object_id: Some(id), fault_string, .. }) => {
                Err(ReportError::Refused { id, cause: fault_string.unwrap_or_default() })
            }
            Ok(reply) => {
                Err(ReportError::Unknown(format!("Octavia failed: {}", reply.fault_string.unwrap_or_default())))
            }
            Err(error) => Err(ReportError::Unknown(format!("cannot read the status socket's reply: {error}"))),
        }
    }

    async fn report_route(&self) -> ReportRoute {
        self.resident.probe().await.map_or_else(ReportRoute::StatusSocket, ReportRoute::ResidentReporter)
    }

    async fn sees_all_projects(&self) -> Result<(), CallError> {
        // Without the right, a plain list is narrowed in silence, but one for another project is refused.
        let stranger = [("project_id", "00000000000000000000000000000000"), ("fields", "id")];
        match self.list::<IgnoredAny>("loadbalancers", &stranger).await {
            Err(CallError::Refused { status: status @ 403, kind, .. }) => {
                let message = "the user of [service_auth] may not list other projects' load balancers; \
                               give it the role admin on its project";
                Err(CallError::Refused { status, kind, message: message.into() })
            }
            outcome => outcome.map(drop),
        }
    }

    async fn graph(&self, id: LoadBalancerId) -> Result<Option<Graph>, CallError> {
        let Some(balancer) = self.balancer(id).await? else { return Ok(None) };
        // Naming the project turns a silently narrowed list, which would read as "no children", into a refusal.
        let (parent, project) = (id.to_string(), balancer.project().to_owned());
        let query = [("loadbalancer_id", parent.as_str()), ("project_id", project.as_str())];
        let mut listeners: Vec<ListedListener> = self.list("listeners", &query).await?;
        listeners.retain(|listener| listener.parent() == Some(id));
        let mut pools = Vec::new();
        for pool in self.list::<ListedPool>("pools", &query).await?.into_iter().filter(|it| it.parent() == Some(id)) {
            let monitor = match pool.monitor() {
                Some(monitor) => self.show("healthmonitor", monitor.0).await?,
                None => None,
            };
            pools.push((pool, monitor));
        }
        self.complete(balancer, listeners, pools).await.map(Some)
    }

    async fn graphs<'a>(
        &'a self,
        project: Option<&str>,
        readers: usize,
        last: &BTreeSet<LoadBalancerId>,
    ) -> Result<Graphs<'a>, CallError> {
        let query: Vec<_> = project.map(|project| ("project_id", project)).into_iter().collect();
        let (mut balancers, listeners, pools, monitors) = tokio::try_join!(
            self.list_ours(&query),
            self.list("listeners", &query),
            self.list("pools", &query),
            self.list::<ListedMonitor>("healthmonitors", &query),
        )?;
        balancers.retain(|balancer| project.is_none_or(|project| balancer.project() == project));
        balancers.sort_by_cached_key(|it| (last.contains(&it.id), Reverse(it.updated_at.clone())));
        let mut listeners = by_parent(listeners, ListedListener::parent);
        let mut pools = by_parent(pools, ListedPool::parent);
        let mut monitors: HashMap<_, _> = monitors.into_iter().map(|monitor| (monitor.id, monitor)).collect();

        let ids = balancers.iter().map(|balancer| balancer.id).collect();
        let graphs = stream::iter(balancers).map(move |balancer| {
            let id = balancer.id;
            let with_monitor = |pool: ListedPool| {
                let monitor = pool.monitor().and_then(|monitor| monitors.remove(&monitor));
                (pool, monitor)
            };
            let pools = pools.remove(&id).unwrap_or_default().into_iter().map(with_monitor).collect();
            let graph = self.complete(balancer, listeners.remove(&id).unwrap_or_default(), pools);
            async move { (id, graph.await) }
        });
        Ok(Graphs { ids, stream: graphs.buffer_unordered(readers).boxed() })
    }

    async fn pending(&self) -> Result<BTreeSet<LoadBalancerId>, CallError> {
        let mut ids = BTreeSet::new();
        for state in PENDING {
            let listed = self.list_ours(&[("provisioning_status", state)]).await?;
            ids.extend(listed.iter().filter(|it| it.provisioning_status.is_pending()).map(|it| it.id));
        }
        Ok(ids)
    }

    async fn with_pending_children(&self) -> Result<BTreeSet<LoadBalancerId>, CallError> {
        let mut ids = BTreeSet::new();
        for state in PENDING {
            let query = [("provisioning_status", state)];
            let listeners: Vec<ListedListener> = self.list("listeners", &query).await?;
            ids.extend(listeners.iter().filter(|it| it.provisioning_status.is_pending()).filter_map(|it| it.parent()));
            let mut pools: Vec<ListedPool> = self.list("pools", &query).await?;
            pools.retain(|pool| pool.provisioning_status.is_pending());
            for monitor in self.list::<ListedMonitor>("healthmonitors", &query).await? {
                if let Some(pool) = monitor.parent().filter(|_| monitor.provisioning_status.is_pending()) {
                    pools.extend(self.show("pool", pool.0).await?);
                }
            }
            ids.extend(pools.iter().filter_map(ListedPool::parent));
        }
        Ok(ids)
    }

    async fn latest_update(&self) -> Result<Option<LatestUpdate>, CallError> {
        let query = [("sort", "updated_at:desc"), ("limit", "1")];
        Ok(self.api.get_where::<Vec<_>>("lbaas/loadbalancers", "loadbalancers", &query).await?.pop())
    }

    async fn leaving(&self, ids: &[LoadBalancerId]) -> Result<Vec<LoadBalancerId>, CallError> {
        let stays = |it: &ListedLoadBalancer| it.provisioning_status != ProvisioningStatus::PendingDelete;
        let listed = if ids.len() > FEW { self.list_ours(&[]).await? } else { Vec::new() };
        let staying: BTreeSet<_> = listed.iter().filter(|it| stays(it)).map(|it| it.id).collect();
        let mut leaving = Vec::new();
        for &id in ids.iter().filter(|id| !staying.contains(id)) {
            if !self.balancer(id).await?.is_some_and(|it| stays(&it)) {
                leaving.push(id);
            }
        }
        Ok(leaving)
    }
}
