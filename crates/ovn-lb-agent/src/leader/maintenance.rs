//! Brings up to date what old releases of the Python provider left behind.

use std::collections::BTreeMap;
use std::time::Duration;

use ovn_lb_core::ovn::PortLabels;
use ovn_lb_core::upkeep::{PortEdit, Silence};
use ovn_lb_core::{Job, LoadBalancerId, PortId};
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::errors::{CallError, Setback};
use ovn_lb_runtime::services::{Port, PortFilter};
use tokio::time::sleep;
use tracing::{info, warn};

use super::task::{Next, Task, drive};
use crate::agent::Agent;

/// The Python provider's names for them.
pub const NAMES: [&str; 3] =
    ["change_device_owner_lb_hm_ports", "add_device_owner_lb_vip_ports", "format_ip_port_mappings_ipv6"];
/// Ample time for Neutron's write to Northbound, which precedes its reply, to reach the replica.
const REPLICA_LAG: Duration = Duration::from_secs(2);
/// A service that was merely down is tried again sooner than the interval.
const OUTAGE_RETRY: Duration = Duration::from_secs(15);

/// A task that met any has not finished.
#[derive(Default)]
struct Refusals(Vec<String>);

impl Refusals {
    fn outcome(self) -> Result<(), Setback> {
        match self.0.as_slice() {
            [] => Ok(()),
            [only] => Err(Setback::Refusal(only.clone())),
            [first, rest @ ..] => Err(Setback::Refusal(format!("{first}; and {} more", rest.len()))),
        }
    }
}

#[derive(Clone, Copy)]
enum Work {
    ProbePorts,
    VipPorts,
    Mappings,
}

/// Runs until it has finished once.
struct Maintenance {
    work: Work,
    interval: Duration,
}

impl Task for Maintenance {
    const PERIOD: Duration = OUTAGE_RETRY;

    fn name(&self) -> &'static str {
        NAMES[self.work as usize]
    }

    fn complaint(&self) -> String {
        format!("the maintenance task {} will run again", self.name())
    }

    async fn run(&mut self, Agent { cloud, .. }: &Agent) -> Result<Next, Setback> {
        match self.work {
            Work::ProbePorts => claim_probe_ports(cloud).await?,
            Work::VipPorts => claim_vip_ports(cloud).await?,
            Work::Mappings => bracket_all_mappings(cloud).await?,
        }
        info!("the maintenance task {} has finished", self.name());
        Ok(Next::Finished)
    }

    fn pause_after(&self, setback: &Setback) -> Duration {
        if setback.is_outage() { OUTAGE_RETRY.min(self.interval) } else { self.interval }
    }
}

pub(super) async fn run(agent: &Agent, interval: Duration) {
    let mut tasks = [Work::ProbePorts, Work::VipPorts, Work::Mappings].map(|work| Maintenance { work, interval });
    futures::future::join_all(tasks.iter_mut().map(|task| drive(agent, task))).await;
}

/// Returns whether Neutron made the change. One port that it refuses does not hold up the others.
async fn claim(cloud: &Cloud, port: PortId, labels: &PortLabels, refusals: &mut Refusals) -> Result<bool, CallError> {
    match cloud.services.neutron.claim_port(port, labels).await {
        Ok(()) => {
            info!("gave the port {port} the owner {:?} and the device {}", labels.device_owner, labels.device_id);
            Ok(true)
        }
        Err(refusal @ CallError::Refused { .. }) => {
            refusals.0.push(format!("Neutron refuses to change the owner of the port {port}: {refusal}"));
            Ok(false)
        }
        Err(outage) => Err(outage),
    }
}

async fn claim_probe_ports(cloud: &Cloud) -> Result<(), Setback> {
    let (neutron, mut refusals) = (&cloud.services.neutron, Refusals::default());
    // An earlier run may have ended before it could undo its try.
    for (port, labels) in cloud.world.northbound(|northbound| northbound.unsupported_probe_ports()) {
        let legacy = PortLabels { device_owner: PortLabels::LEGACY_PROBE_OWNER.into(), ..labels };
        claim(cloud, port, &legacy, &mut refusals).await?;
    }
    let mut is_proven = false;
    for port in neutron.ports(PortFilter::Owner(PortLabels::LEGACY_PROBE_OWNER)).await? {
        let Some(labels) = port.labels.modern_probe() else { continue };
        if claim(cloud, port.id, &labels, &mut refusals).await? && !is_proven {
            sleep(REPLICA_LAG).await;
            match cloud.world.northbound(|northbound| northbound.is_localport(port.id)) {
                Some(false) => {
                    claim(cloud, port.id, &port.labels, &mut refusals).await?;
                    return Err(Setback::Refusal("Neutron is too old for the probe ports' new owner".into()));
                }
                found => is_proven = found.is_some(),
            }
        }
    }
    refusals.outcome()
}

async fn claim_vip_ports(cloud: &Cloud) -> Result<(), Setback> {
    if cloud.world.context(|context| context.settings.for_bgp_agent) {
        return Ok(());
    }
    let mut doubtful = BTreeMap::<PortId, LoadBalancerId>::new();
    for id in cloud.world.northbound(|northbound| northbound.load_balancers()) {
        // Northbound shows the labels too, so Neutron is asked only about ports that look wrong.
        cloud.world.northbound(|northbound| {
            let is_settled = |labels: PortLabels| labels.vip_of() == Some(id) || !labels.is_named_for(id);
            let ports = northbound.vip_ports(id).into_iter();
            let ports = ports.filter(|port| !northbound.port_labels(*port).is_some_and(is_settled));
            doubtful.extend(ports.map(|port| (port, id)));
        });
        tokio::task::coop::consume_budget().await;
    }
    let (neutron, mut refusals) = (&cloud.services.neutron, Refusals::default());
    for port in neutron.ports(PortFilter::Ids(&doubtful.keys().copied().collect::<Vec<_>>())).await? {
        let Some(&id) = doubtful.get(&port.id) else { continue };
        if port.labels.is_legacy_vip_of(id) {
            claim_vip_port(cloud, &port, id, &mut refusals).await?;
        } else if port.labels.is_named_for(id) && port.labels.vip_of() != Some(id) {
            let device = &port.labels.device_id;
            warn!("the VIP port {} of load balancer {id} belongs to the device {device:?}; left alone", port.id);
        }
    }
    refusals.outcome()
}

/// With an owner, Neutron gives the port addresses in OVN, for which its switch might answer ARP.
async fn claim_vip_port(
    cloud: &Cloud,
    port: &Port,
    id: LoadBalancerId,
    refusals: &mut Refusals,
) -> Result<(), CallError> {
    let (neutron, mut labels) = (&cloud.services.neutron, PortLabels::vip(id, 0));
    if cloud.world.northbound(|northbound| northbound.announces_ports_that_are_down()) {
        let owner = neutron.network(port.network_id).await?.map(|network| network.project_id);
        match owner.map_or(Silence::NoOwner, |owner| Silence::of(&port.project_id, &owner)) {
            Silence::NoOwner if port.labels.device_id == labels.device_id => return Ok(()),
            Silence::NoOwner => labels = labels.ownerless(),
            silence @ Silence::NoPortSecurity => match neutron.edit_port(port.id, PortEdit::Silence(silence)).await {
                Err(refusal @ CallError::Refused { .. }) => {
                    refusals.0.push(format!("Neutron refuses to switch off port security on {}: {refusal}", port.id));
                    return Ok(());
                }
                outcome => outcome?,
            },
        }
    }
    claim(cloud, port.id, &labels, refusals).await.map(drop)
}

async fn bracket_all_mappings(cloud: &Cloud) -> Result<(), Setback> {
    let mut outcome = Ok(());
    for id in cloud.world.northbound(|northbound| northbound.load_balancers()) {
        outcome = outcome.and(cloud.reconcile(&mut Job::bracket_mappings(id)).await.map(drop));
        tokio::task::coop::consume_budget().await;
    }
    outcome
}
