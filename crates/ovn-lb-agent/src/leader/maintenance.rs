//! Brings up to date what old releases of the Python provider left behind.

use std::collections::BTreeMap;
use std::time::Duration;

use ovn_lb_core::{LoadBalancerId, PortEdit, PortId, PortLabels, Silence};
use tokio::time::sleep;
use tracing::{info, warn};

use super::progress::Progress;
use crate::agent::Agent;
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::retry::{Setback, replanning};
use ovn_lb_runtime::services::{CallError, Port, PortFilter};
use parking_lot::Mutex;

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

pub(super) async fn run(agent: &Agent, progress: &Mutex<Progress>, interval: Duration) {
    tokio::join!(
        biased;
        until_done("change_device_owner_lb_hm_ports", || claim_probe_ports(&agent.cloud), progress, interval),
        until_done("add_device_owner_lb_vip_ports", || claim_vip_ports(&agent.cloud), progress, interval),
        until_done("format_ip_port_mappings_ipv6", || bracket_all_mappings(agent), progress, interval),
    );
}

async fn until_done<Run: Future<Output = Result<(), Setback>>>(
    name: &'static str,
    task: impl Fn() -> Run,
    progress: &Mutex<Progress>,
    interval: Duration,
) {
    loop {
        let outcome = task().await;
        progress.lock().maintenance.insert(name, outcome.clone().map_err(|setback| setback.to_string()));
        let Err(setback) = outcome else { return info!("the maintenance task {name} has finished") };
        warn!("the maintenance task {name} will run again: {setback}");
        sleep(if matches!(setback, Setback::Outage(_)) { OUTAGE_RETRY.min(interval) } else { interval }).await;
    }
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
    for (port, labels) in cloud.replicas.northbound(|northbound| northbound.unsupported_probe_ports()) {
        let legacy = PortLabels { device_owner: PortLabels::LEGACY_PROBE_OWNER.into(), ..labels };
        claim(cloud, port, &legacy, &mut refusals).await?;
    }
    let mut is_proven = false;
    for port in neutron.ports(PortFilter::Owner(PortLabels::LEGACY_PROBE_OWNER)).await? {
        let Some(labels) = port.labels.modern_probe() else { continue };
        if claim(cloud, port.id, &labels, &mut refusals).await? && !is_proven {
            sleep(REPLICA_LAG).await;
            match cloud.replicas.northbound(|northbound| northbound.is_localport(port.id)) {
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
    if cloud.replicas.read(|context| context.settings.for_bgp_agent) {
        return Ok(());
    }
    let mut doubtful = BTreeMap::<PortId, LoadBalancerId>::new();
    for id in cloud.replicas.northbound(|northbound| northbound.load_balancers()) {
        // Northbound shows the labels too, so Neutron is asked only about ports that look wrong.
        cloud.replicas.northbound(|northbound| {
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
    if cloud.replicas.northbound(|northbound| northbound.announces_ports_that_are_down()) {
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

async fn bracket_all_mappings(agent: &Agent) -> Result<(), Setback> {
    let mut outcome = Ok(());
    for id in agent.cloud.replicas.northbound(|northbound| northbound.load_balancers()) {
        outcome = outcome.and(bracket_mappings(agent, id).await);
        tokio::task::coop::consume_budget().await;
    }
    outcome
}

/// Brackets the IPv6 addresses in a load balancer's `ip_port_mappings`, even if its rows cannot be decoded.
pub async fn bracket_mappings(Agent { cloud, events, .. }: &Agent, id: LoadBalancerId) -> Result<(), Setback> {
    replanning(async || {
        let plan = cloud.replicas.northbound(|northbound| ovn_lb_core::bracket_mappings(northbound, id));
        if plan.is_empty() {
            return Ok(());
        }
        // This write is no repair, so it must not end the wait for another program to finish its edits.
        let is_quiet = events.quiet_at(id).is_none();
        cloud.executor.committer.commit(plan, 0, false).await?;
        if is_quiet {
            cloud.replicas.observer.rewrote(id);
        }
        Ok(())
    })
    .await
}
