//! Brings up to date what old releases of the Python provider left behind.

use std::collections::BTreeMap;
use std::time::Duration;

use ovn_lb_core::{LoadBalancerId, PortId, PortLabels};
use tokio::time::sleep;
use tracing::{info, warn};

use super::Leader;
use crate::reconcile::Setback;
use crate::services::{CallError, PortFilter};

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

impl Leader<'_> {
    pub(super) async fn maintain(&self) {
        tokio::join!(
            biased;
            self.until_done("change_device_owner_lb_hm_ports", || self.claim_probe_ports()),
            self.until_done("add_device_owner_lb_vip_ports", || self.claim_vip_ports()),
            self.until_done("format_ip_port_mappings_ipv6", || self.bracket_mappings()),
        );
    }

    async fn until_done<Run: Future<Output = Result<(), Setback>>>(&self, name: &'static str, task: impl Fn() -> Run) {
        loop {
            let outcome = task().await;
            self.standing.lock().maintenance.insert(name, outcome.clone().map_err(|setback| setback.to_string()));
            let Err(setback) = outcome else { return info!("the maintenance task {name} has finished") };
            warn!("the maintenance task {name} will run again: {setback}");
            let is_outage = matches!(setback, Setback::Outage(_));
            sleep(if is_outage { OUTAGE_RETRY.min(self.maintenance_interval) } else { self.maintenance_interval })
                .await;
        }
    }

    /// Returns whether Neutron made the change. One port that it refuses does not hold up the others.
    async fn claim(&self, port: PortId, labels: &PortLabels, refusals: &mut Refusals) -> Result<bool, CallError> {
        match self.reconciler.services.neutron.claim_port(port, labels).await {
            Ok(()) => {
                info!("gave the port {port} the owner {}", labels.device_owner);
                Ok(true)
            }
            Err(refusal @ CallError::Refused { .. }) => {
                refusals.0.push(format!("Neutron refuses to change the owner of the port {port}: {refusal}"));
                Ok(false)
            }
            Err(outage) => Err(outage),
        }
    }

    async fn claim_probe_ports(&self) -> Result<(), Setback> {
        let (neutron, mut refusals) = (&self.reconciler.services.neutron, Refusals::default());
        // An earlier run may have ended before it could undo its try.
        for (port, labels) in self.reconciler.world.read(|context| context.northbound.unsupported_probe_ports()) {
            let legacy = PortLabels { device_owner: PortLabels::LEGACY_PROBE_OWNER.into(), ..labels };
            self.claim(port, &legacy, &mut refusals).await?;
        }
        let mut is_proven = false;
        for port in neutron.ports(PortFilter::Owner(PortLabels::LEGACY_PROBE_OWNER)).await? {
            let Some(labels) = port.labels.modern_probe() else { continue };
            if self.claim(port.id, &labels, &mut refusals).await? && !is_proven {
                sleep(REPLICA_LAG).await;
                match self.reconciler.world.read(|context| context.northbound.is_localport(port.id)) {
                    Some(false) => {
                        self.claim(port.id, &port.labels, &mut refusals).await?;
                        return Err(Setback::Refusal("Neutron is too old for the probe ports' new owner".into()));
                    }
                    found => is_proven = found.is_some(),
                }
            }
        }
        refusals.outcome()
    }

    async fn claim_vip_ports(&self) -> Result<(), Setback> {
        let (mut doubtful, world) = (BTreeMap::<PortId, LoadBalancerId>::new(), &self.reconciler.world);
        for id in world.read(|context| context.northbound.load_balancers()) {
            // Northbound shows the labels too, so Neutron is asked only about ports that look wrong.
            world.read(|context| {
                let is_settled = |labels: PortLabels| labels.vip_of() == Some(id) || !labels.is_named_for(id);
                let ports = context.northbound.vip_ports(id).into_iter();
                let ports = ports.filter(|port| !context.northbound.port_labels(*port).is_some_and(is_settled));
                doubtful.extend(ports.map(|port| (port, id)));
            });
            tokio::task::coop::consume_budget().await;
        }
        let (neutron, mut refusals) = (&self.reconciler.services.neutron, Refusals::default());
        for port in neutron.ports(PortFilter::Ids(&doubtful.keys().copied().collect::<Vec<_>>())).await? {
            let Some(&id) = doubtful.get(&port.id) else { continue };
            if port.labels.is_legacy_vip_of(id) {
                self.claim(port.id, &PortLabels::vip(id, 0), &mut refusals).await?;
            } else if port.labels.is_named_for(id) && port.labels.vip_of() != Some(id) {
                let device = &port.labels.device_id;
                warn!("the VIP port {} of load balancer {id} belongs to the device {device:?}; left alone", port.id);
            }
        }
        refusals.outcome()
    }

    async fn bracket_mappings(&self) -> Result<(), Setback> {
        let mut outcome = Ok(());
        for id in self.reconciler.world.read(|context| context.northbound.load_balancers()) {
            outcome = outcome.and(self.reconciler.bracket_mappings(id).await);
            tokio::task::coop::consume_budget().await;
        }
        outcome
    }
}
