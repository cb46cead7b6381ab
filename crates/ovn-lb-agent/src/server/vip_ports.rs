//! Makes a new load balancer's VIP ports, and deletes them if Octavia never commits it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ovn_lb_core::admit::admit_vip_address;
use ovn_lb_core::ovn::PortLabels;
use ovn_lb_core::upkeep::Silence;
use ovn_lb_core::{Fact, LoadBalancerId, NetworkId, PortId, Query, SubnetId};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use tracing::warn;

use ovn_lb_runtime::errors::{CallError, Peer};
use ovn_lb_runtime::services::{FixedIp, Neutron, NewPort, PortFilter};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::agent::Agent;

/// For how long a port may still appear after Neutron failed to answer, and failed deletions are retried.
const KEEP_LOOKING: Duration = Duration::from_secs(600);
/// Time for a commit that nobody confirmed to show on every database node.
const FIRST_LOOK: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
pub(super) struct VipRequest {
    pub loadbalancer_id: LoadBalancerId,
    project_id: String,
    vip: Primary,
    #[serde(default)]
    additional_vips: Vec<Additional>,
}

#[derive(Deserialize)]
struct Primary {
    vip_network_id: NetworkId,
    vip_subnet_id: SubnetId,
    vip_address: Option<IpAddr>,
    /// The user's own port.
    vip_port_id: Option<PortId>,
}

#[derive(Deserialize)]
struct Additional {
    subnet_id: SubnetId,
    ip_address: Option<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Abandoned {
    RolledBack,
    /// Neutron or the driver went silent, so a port may yet appear.
    Unanswered,
}

#[derive(Clone, Copy)]
struct Abandonment {
    how: Abandoned,
    since: Instant,
    next: Instant,
}

pub struct VipPorts {
    neutron: Arc<dyn Neutron>,
    agent: Arc<Agent>,
    /// Load balancers that were never committed, and may have VIP ports.
    abandoned: Mutex<BTreeMap<LoadBalancerId, Abandonment>>,
    newly_abandoned: Notify,
}

impl VipPorts {
    pub(super) fn new(agent: Arc<Agent>) -> Self {
        Self {
            neutron: agent.cloud.services.neutron.clone(),
            agent,
            abandoned: Mutex::default(),
            newly_abandoned: Notify::new(),
        }
    }

    pub(super) async fn create(&self, request: &VipRequest) -> Result<Value, CallError> {
        let Primary { vip_network_id: network, vip_subnet_id, vip_address, vip_port_id } = request.vip;
        let own_port = self.neutron.ports(PortFilter::Ids(vip_port_id.as_slice())).await?;
        let additional = request.additional_vips.iter().map(|vip| (vip.subnet_id, vip.ip_address));
        let silence = self.silence(request).await?;
        let labels = |number| match PortLabels::vip(request.loadbalancer_id, number) {
            labels if silence == Some(Silence::NoOwner) => labels.ownerless(),
            labels => labels,
        };
        let mut vips = Vec::new();
        for (number, (subnet_id, ip_address)) in
            [(vip_subnet_id, vip_address)].into_iter().chain(additional).enumerate()
        {
            let fits = |address: &IpAddr| ip_address.is_none_or(|wanted| wanted == *address);
            let on_own_port =
                own_port.iter().find_map(|port| Some((port.id, port.addresses_on(subnet_id).find(fits)?)));
            let (port, address) = match on_own_port {
                Some(found) => found,
                None if number == 0 && vip_port_id.is_some() => {
                    let message = "the port of vip_port_id does not have the VIP's address".into();
                    return Err(CallError::Refused { status: 400, kind: String::new(), message });
                }
                None => {
                    if let Some(address) = ip_address {
                        self.vet_address(request, subnet_id, address).await?;
                    }
                    let port = NewPort {
                        network_id: network,
                        project_id: request.project_id.clone(),
                        labels: labels(number),
                        fixed_ips: [FixedIp { subnet_id, ip_address }],
                        port_security_enabled: (silence == Some(Silence::NoPortSecurity)).then_some(false),
                    };
                    self.create_port(&port, subnet_id).await?
                }
            };
            vips.push(match number {
                0 => json!({"vip_address": address, "vip_port_id": port, "vip_network_id": network, "vip_subnet_id": subnet_id}),
                _ => json!({"ip_address": address, "port_id": port, "network_id": network, "subnet_id": subnet_id}),
            });
        }
        Ok(json!({"vip": vips.first(), "additional_vips": vips.get(1..)}))
    }

    async fn silence(&self, request: &VipRequest) -> Result<Option<Silence>, CallError> {
        let world = &self.agent.cloud.world;
        // The network's owner matters in few clouds, and costs a call.
        let mut owner = None;
        if world.northbound(|northbound| northbound.announces_ports_that_are_down()) {
            owner = self.neutron.network(request.vip.vip_network_id).await?.map(|network| network.project_id);
        }
        Ok(world.context(|context| Silence::for_new_port(&context, &request.project_id, owner.as_deref())))
    }

    /// Our credentials may pick any address, which the tenant's own could not.
    async fn vet_address(&self, request: &VipRequest, subnet: SubnetId, address: IpAddr) -> Result<(), CallError> {
        let query = Query::Subnet(subnet);
        let Some(Fact::Subnet(facts)) = self.neutron.facts(&[query].into()).await?.remove(&query) else {
            return Err(CallError::no_answer(Peer::Neutron, format!("Neutron does not show the subnet {subnet}")));
        };
        admit_vip_address(&request.project_id.as_str().into(), address, &facts).map_err(|refusal| CallError::Refused {
            status: 400,
            kind: String::new(),
            message: refusal.to_string(),
        })
    }

    async fn create_port(&self, port: &NewPort, subnet: SubnetId) -> Result<(PortId, IpAddr), CallError> {
        let neutron = &self.neutron;
        let abandoned = || self.abandoned.lock().keys().copied().collect::<Vec<_>>();
        let mut rivals = abandoned();
        let mut outcome = neutron.create_port(port).await;
        // The address may be held by an earlier try that Octavia rolled back.
        rivals.extend(abandoned());
        rivals.sort_unstable();
        rivals.dedup();
        if matches!(outcome, Err(CallError::Refused { status: 409, .. })) && !rivals.is_empty() {
            futures::future::join_all(rivals.into_iter().map(|id| self.clean_up(id))).await;
            outcome = neutron.create_port(port).await;
        }
        let port = outcome?;
        let address = port.addresses_on(subnet).next();
        Ok((
            port.id,
            address.ok_or_else(|| {
                CallError::no_answer(Peer::Neutron, format!("Neutron gave port {} no address", port.id))
            })?,
        ))
    }

    pub(super) fn abandon(&self, id: LoadBalancerId, how: Abandoned) {
        let since = Instant::now();
        let next = if how == Abandoned::RolledBack { since } else { since + FIRST_LOOK };
        self.abandoned.lock().insert(id, Abandonment { how, since, next });
        self.newly_abandoned.notify_one();
    }

    /// Deletes the ports of abandoned load balancers, for ever. What this agent misses, the leader finds later.
    pub async fn clean_up_abandoned(&self) {
        loop {
            let first = self.abandoned.lock().iter().map(|(id, it)| (it.next, *id)).min();
            match first {
                None => self.newly_abandoned.notified().await,
                Some((at, id)) => {
                    if timeout_at(at, self.newly_abandoned.notified()).await.is_err() {
                        self.clean_up(id).await;
                    }
                }
            }
        }
    }

    /// Whether the ports of a rolled-back load balancer still wait to be deleted.
    pub fn has_rollbacks(&self) -> bool {
        self.abandoned.lock().values().any(|it| it.how == Abandoned::RolledBack)
    }

    async fn clean_up(&self, id: LoadBalancerId) {
        // A commit that failed for the driver may still have gone through.
        let outcome = self.agent.cloud.delete_orphan_vip_ports(id).await;
        if let Err(cause) = &outcome {
            warn!(peer = cause.peer(), "cannot delete the ports of the uncommitted load balancer {id} yet: {cause}");
        }
        let mut abandoned = self.abandoned.lock();
        let Some(abandonment) = abandoned.get_mut(&id) else { return };
        let age = abandonment.since.elapsed();
        abandonment.next = Instant::now() + age.clamp(Duration::from_secs(1), LONGEST_PAUSE);
        if age > KEEP_LOOKING || outcome == Ok(false) || (outcome.is_ok() && abandonment.how == Abandoned::RolledBack) {
            abandoned.remove(&id);
        }
    }
}
