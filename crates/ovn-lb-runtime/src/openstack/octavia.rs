//! The calls to Octavia: its two sockets on this host, and its REST API.

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;
use ovn_lb_core::octavia::{
    Graph, ListedListener, ListedLoadBalancer, ListedMonitor, ListedPool, LoadBalancerModel, Tree, status_message,
};
use ovn_lb_core::upkeep::LatestUpdate;
use ovn_lb_core::{LoadBalancer, LoadBalancerId, Object, PoolId, ProvisioningStatus, Record, Refusal};
use ovsdb_proto::Uuid;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;
use tokio::sync::{Mutex, Semaphore};

use super::resident::ResidentReporter;
use super::service::Service;
use super::socket::{SocketError, exchange};
use crate::config::{Config, Sockets};
use crate::errors::{CallError, Fault, Peer, ReportError};
use crate::outage::Outage;
use crate::services::{Octavia, ReportRoute};

pub(super) const SOCKET_TIMEOUT: Duration = Duration::from_secs(60);
/// Octavia forks for each, and stops accepting at 50.
const MAX_GETS: usize = 8;
const PENDING: [&str; 3] = ["PENDING_CREATE", "PENDING_UPDATE", "PENDING_DELETE"];
/// Up to this many load balancers are asked for one by one, and more with one list.
const FEW: usize = 50;

pub struct OctaviaClient {
    pub api: Service,
    sockets: Sockets,
    pub(super) resident: ResidentReporter,
    gets: Semaphore,
    /// Held while all load balancers are listed. A worker of the API keeps the memory of all that it builds at once.
    long_lists: Mutex<()>,
    get_outage: Outage,
    status_outage: Outage,
}

#[derive(Deserialize)]
struct StatusReply {
    status_code: u16,
    fault_string: Option<String>,
    status_object_id: Option<Uuid>,
}

/// The entries are from several calls, so a request in between can make them disagree. A later reading will not.
fn graph_of(tree: &Tree) -> Result<Graph, CallError> {
    Graph::new(tree).map_err(|_| CallError::no_answer(Peer::Octavia, "Octavia: its lists lack a child that they name"))
}

impl OctaviaClient {
    pub fn new(config: &Config) -> Self {
        Self {
            api: Service::octavia(config),
            sockets: config.sockets.clone(),
            resident: ResidentReporter::new(config.sockets.reporter.clone()),
            gets: Semaphore::new(MAX_GETS),
            long_lists: Mutex::default(),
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
        let request = json!({"object": format!("{}s", object.kind()), "id": object.uuid()}).to_string();
        let reply = exchange(&self.sockets.get, request.into_bytes(), SOCKET_TIMEOUT).await;
        self.get_outage.note(Peer::GetSocket, &reply);
        let reply = reply.map_err(|error| {
            let fault = if let SocketError::NotSent { fault, .. } = error { fault } else { Fault::NoAnswer };
            CallError::Unavailable { peer: Peer::GetSocket, fault, message: error.to_string() }
        })?;
        if reply.trim_ascii() == b"{}" {
            return Ok(None);
        }
        let unreadable =
            |error| CallError::no_answer(Peer::GetSocket, format!("cannot read {object} from the get socket: {error}"));
        serde_json::from_slice(&reply).map_err(unreadable)
    }
}

#[async_trait]
impl Octavia for OctaviaClient {
    async fn spec(&self, id: LoadBalancerId) -> Result<Option<Result<LoadBalancer, Refusal>>, CallError> {
        Ok(self.get(Object::LoadBalancer(id)).await?.as_ref().map(LoadBalancerModel::spec))
    }

    async fn bare_specs(&self) -> Result<Vec<LoadBalancer>, CallError> {
        let _turn = self.long_lists.lock().await;
        Ok(self.of_ours(None).await?.iter().filter_map(|listed| listed.bare_spec().ok()).collect())
    }

    async fn owner_of(&self, pool: PoolId) -> Result<Option<LoadBalancerId>, CallError> {
        #[derive(Deserialize)]
        struct Pool {
            loadbalancer_id: LoadBalancerId,
        }
        Ok(self.get(Object::Pool(pool)).await?.map(|pool: Pool| pool.loadbalancer_id))
    }

    async fn report(&self, records: &[Record]) -> Result<(), ReportError> {
        let body = status_message(records).into_bytes();
        let outcome = match self.resident.exchange(&body, SOCKET_TIMEOUT).await {
            Some(outcome) => outcome,
            None => exchange(&self.sockets.status, body, SOCKET_TIMEOUT).await,
        };
        self.status_outage.note(Peer::StatusSocket, &outcome);
        let reply = match outcome {
            Ok(reply) => reply,
            Err(SocketError::NotSent { fault, message }) => return Err(ReportError::NotSent { fault, message }),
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
        self.tree(id).await?.as_ref().map(graph_of).transpose()
    }

    async fn trees(&self, project: Option<&str>) -> Result<Vec<Tree>, CallError> {
        let _turn = self.long_lists.lock().await;
        self.with_children(self.of_ours(project).await?, project).await
    }

    async fn complete(&self, tree: Tree) -> Result<Graph, CallError> {
        graph_of(&self.with_members(tree).await?)
    }

    async fn pending(&self) -> Result<BTreeSet<LoadBalancerId>, CallError> {
        let mut ids = BTreeSet::new();
        for state in PENDING {
            let listed = self.find_ours(&[("provisioning_status", state)]).await?;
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
        let listed = if ids.len() > FEW { self.of_ours(None).await? } else { Vec::new() };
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
