//! What the provider needs from the services around it. The simulation puts fakes behind these traits.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ovn_lb_core::octavia::{Graph, Tree};
use ovn_lb_core::ovn::PortLabels;
use ovn_lb_core::prober::{LinkPort, Trunk, TrunkNumber};
use ovn_lb_core::upkeep::{LatestUpdate, PortEdit};
use ovn_lb_core::{
    Fact, FloatingIpId, LoadBalancer, LoadBalancerId, NetworkId, PoolId, PortId, Query, Record, Refusal, Subnet,
    SubnetId,
};
use ovsdb_proto::{ConnectionState, Operation, TransactError};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::errors::{CallError, ReportError};

/// A Neutron that has just started denies that objects exist, until it has loaded its policy. So a denial is believed
/// only when it is repeated a second later.
pub(crate) async fn with_second_opinion<T, Reply: Future<Output = T>>(
    call: impl Fn() -> Reply,
    is_denial: impl Fn(&T) -> bool,
) -> T {
    let first = call().await;
    if !is_denial(&first) {
        return first;
    }
    tokio::time::sleep(Duration::from_secs(1)).await;
    call().await
}

#[derive(Clone)]
pub struct Services {
    pub northbound: Arc<dyn Database>,
    pub southbound: Arc<dyn Database>,
    pub neutron: Arc<dyn Neutron>,
    pub trunks: Arc<dyn Trunks>,
    pub octavia: Arc<dyn Octavia>,
}

#[async_trait]
pub trait Database: Send + Sync {
    fn state(&self) -> watch::Receiver<ConnectionState>;

    /// Queues for a lock.
    fn lock(&self, name: &str) -> Claim;

    /// Takes a lock from whoever has it.
    fn steal(&self, name: &str) -> Claim;

    /// Returns once the replica shows the result.
    async fn transact(&self, operations: Vec<Operation>) -> Result<(), TransactError>;
}

/// A claim to a database's lock. Dropping it ends the claim.
pub struct Claim {
    pub held: watch::Receiver<bool>,
    _guard: Box<dyn Send + Sync>,
}

impl Claim {
    pub fn new(held: watch::Receiver<bool>, guard: impl Send + Sync + 'static) -> Self {
        Self { held, _guard: Box::new(guard) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FixedIp {
    pub subnet_id: SubnetId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ip_address: Option<IpAddr>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Port {
    pub id: PortId,
    pub network_id: NetworkId,
    #[serde(default)]
    pub project_id: String,
    #[serde(rename = "binding:host_id")]
    pub host: Option<String>,
    #[serde(flatten)]
    pub labels: PortLabels,
    #[serde(default)]
    pub fixed_ips: Vec<FixedIp>,
    pub created_at: Option<jiff::Timestamp>,
}

impl Port {
    pub fn is_bound(&self) -> bool {
        self.host.as_ref().is_some_and(|host| !host.is_empty())
    }

    pub fn addresses_on(&self, subnet: SubnetId) -> impl Iterator<Item = IpAddr> {
        self.fixed_ips.iter().filter(move |ip| ip.subnet_id == subnet).filter_map(|ip| ip.ip_address)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct NewPort {
    pub network_id: NetworkId,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub project_id: String,
    #[serde(flatten)]
    pub labels: PortLabels,
    pub fixed_ips: [FixedIp; 1],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port_security_enabled: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Network {
    pub project_id: String,
    #[serde(rename = "router:external")]
    pub is_external: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum PortFilter<'a> {
    Ids(&'a [PortId]),
    Name(&'a str),
    Owner(&'a str),
    Device(&'a str),
}

#[async_trait]
pub trait Neutron: Send + Sync {
    async fn subnet(&self, id: SubnetId) -> Result<Option<Subnet>, CallError>;

    async fn network(&self, id: NetworkId) -> Result<Option<Network>, CallError>;

    /// The answers to those queries whose objects it shows.
    async fn facts(&self, queries: &BTreeSet<Query>) -> Result<BTreeMap<Query, Fact>, CallError>;

    /// The project of our credentials, in which no tenant can make or edit a port.
    async fn own_project(&self) -> Result<Option<String>, CallError>;

    /// The host of each `ovn-controller`, and whether it is alive.
    async fn chassis(&self) -> Result<Vec<(String, bool)>, CallError>;

    async fn ports(&self, filter: PortFilter<'_>) -> Result<Vec<Port>, CallError>;

    async fn create_port(&self, port: &NewPort) -> Result<Port, CallError>;

    /// Sets the owner and the device. A port that is gone is no error, here and below.
    async fn claim_port(&self, id: PortId, labels: &PortLabels) -> Result<(), CallError>;

    async fn edit_port(&self, id: PortId, edit: PortEdit) -> Result<(), CallError>;

    async fn delete_port(&self, id: PortId) -> Result<(), CallError>;

    /// An update without a change, which makes Neutron write the NAT row afresh.
    async fn refresh_floating_ip(&self, id: FloatingIpId) -> Result<(), CallError>;
}

/// The VLAN of each subport.
pub type Subports = BTreeMap<PortId, u16>;

/// The calls to Neutron for the probers' trunks.
#[async_trait]
pub trait Trunks: Send + Sync {
    /// Whether Neutron has the `trunk` plugin.
    async fn are_offered(&self) -> Result<bool, CallError>;

    /// The physical network that a subnet is on, if any.
    async fn physical_network(&self, subnet: SubnetId) -> Result<Option<String>, CallError>;

    /// Makes what is missing of a trunk, and binds its parent to `host`. A new one suits that physical network.
    async fn ensure(
        &self,
        number: TrunkNumber,
        host: &str,
        physical_network: Option<&str>,
    ) -> Result<(Trunk, Subports), CallError>;

    /// Makes what is missing of a subnet's subport. It is in no security group, so only our ACLs let anything through.
    async fn link(&self, trunk: &Trunk, subports: &mut Subports, subnet: SubnetId) -> Result<LinkPort, CallError>;

    /// Deletes a subnet's subport, however much of it was made.
    async fn unlink(&self, subnet: SubnetId) -> Result<(), CallError>;

    async fn delete_subport(&self, port: PortId) -> Result<(), CallError>;

    /// Deletes all trunks and their ports. A network of the operator's stays.
    async fn delete_trunks(&self) -> Result<(), CallError>;
}

/// For housekeeping, which Neutron's refusal must not hold up for ever.
pub fn unless_refused(outcome: Result<(), CallError>, what: std::fmt::Arguments<'_>) -> Result<(), CallError> {
    match outcome {
        Err(refusal @ CallError::Refused { .. }) => {
            tracing::warn!("Neutron refuses to {what}: {refusal}");
            Ok(())
        }
        outcome => outcome,
    }
}

/// `kind` names the port's use, for the log.
pub(crate) async fn delete_port(neutron: &dyn Neutron, id: PortId, kind: &str) -> Result<(), CallError> {
    let outcome = neutron.delete_port(id).await.inspect(|()| tracing::info!("deleted the {kind} port {id}"));
    unless_refused(outcome, format_args!("delete the {kind} port {id}"))
}

/// The way that reports take.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "via", content = "detail", rename_all = "kebab-case")]
pub enum ReportRoute {
    /// With its socket.
    ResidentReporter(String),
    /// With the reason.
    StatusSocket(String),
}

impl std::fmt::Display for ReportRoute {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::ResidentReporter(socket) => write!(f, "resident reporter: {socket}"),
            Self::StatusSocket(reason) => write!(f, "Octavia's status socket: {reason}"),
        }
    }
}

#[async_trait]
pub trait Octavia: Send + Sync {
    /// From the get socket. `None` also while the load balancer's creation is not committed.
    async fn spec(&self, id: LoadBalancerId) -> Result<Option<Result<LoadBalancer, Refusal>>, CallError>;

    /// Every `ovn` load balancer that our credentials may see, without its listeners and pools.
    async fn bare_specs(&self) -> Result<Vec<LoadBalancer>, CallError>;

    /// From the get socket.
    async fn owner_of(&self, pool: PoolId) -> Result<Option<LoadBalancerId>, CallError>;

    /// One message, to the resident reporter or the status socket. The records are sorted by object.
    async fn report(&self, records: &[Record]) -> Result<(), ReportError>;

    /// The way that a report would take now.
    async fn report_route(&self) -> ReportRoute;

    /// Proves that the REST API answers, and that its lists are not narrowed to our own project.
    async fn sees_all_projects(&self) -> Result<(), CallError>;

    /// `None` if Octavia says that it has no such `ovn` load balancer.
    async fn graph(&self, id: LoadBalancerId) -> Result<Option<Graph>, CallError>;

    /// All `ovn` load balancers, or one project's, without their members.
    async fn trees(&self, project: Option<&str>) -> Result<Vec<Tree>, CallError>;

    /// Reads the members too, which Octavia lists only pool by pool.
    async fn complete(&self, tree: Tree) -> Result<Graph, CallError>;

    /// The `ovn` load balancers that are pending themselves.
    async fn pending(&self) -> Result<BTreeSet<LoadBalancerId>, CallError>;

    /// The load balancers, of any provider, with a pending listener, pool or monitor.
    async fn with_pending_children(&self) -> Result<BTreeSet<LoadBalancerId>, CallError>;

    /// The load balancer, of any provider, that was updated last.
    async fn latest_update(&self) -> Result<Option<LatestUpdate>, CallError>;

    /// Those of `ids` that are deleted, or being deleted.
    async fn leaving(&self, ids: &[LoadBalancerId]) -> Result<Vec<LoadBalancerId>, CallError>;
}
