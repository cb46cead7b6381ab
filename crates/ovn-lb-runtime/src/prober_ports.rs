//! The life of the prober's ports in Neutron: a trunk, and a subport for each subnet that has members to probe.

use std::collections::BTreeSet;
use std::sync::Arc;

use ovn_lb_core::SubnetId;
use ovn_lb_core::prober::{Link, ProberRows, RowName, delete_orphaned_orders};
use ovsdb_proto::Operation;
use tracing::{info, warn};

use crate::errors::CallError;
use crate::services::{Services, Subports, unless_refused};
use crate::world::SharedWorld;

pub struct ProberPorts {
    world: Arc<SharedWorld>,
    services: Services,
    /// Making and deleting take turns.
    turn: tokio::sync::Mutex<()>,
}

impl ProberPorts {
    pub fn new(world: Arc<SharedWorld>, services: Services) -> Self {
        Self { world, services, turn: Default::default() }
    }

    pub fn rows<T>(&self, read: impl FnOnce(&ProberRows) -> T) -> T {
        self.world.northbound(|northbound| read(northbound.prober_rows()))
    }

    pub async fn write(&self, operations: impl IntoIterator<Item = Operation>) -> Result<(), CallError> {
        let operations = Vec::from_iter(operations);
        if operations.is_empty() {
            return Ok(());
        }
        let outcome = self.services.northbound.transact(operations).await;
        outcome.map_err(CallError::of_northbound)
    }

    /// For the leader: makes what the rows show to be missing. `thorough` compares with Neutron, and asks again for
    /// what it has refused.
    pub async fn provide(&self, thorough: bool) -> Result<(), CallError> {
        let Some(prober) = self.rows(ProberRows::on_duty) else { return Ok(()) };
        let wanted = self.rows(ProberRows::wanted_subnets);
        let is_settled = self.rows(|rows| {
            let is_decided = |subnet: &SubnetId| matches!(rows.link(*subnet), Some(Link::Ready(_) | Link::Refused(_)));
            rows.trunk().is_some_and(|trunk| trunk.host == prober.host) && wanted.iter().all(is_decided)
        });
        if wanted.is_empty() || (is_settled && !thorough) {
            return Ok(());
        }
        let (trunk, mut subports) = self.services.trunks.ensure(&prober.host).await?;
        self.write(self.rows(|rows| rows.record(RowName::Trunk, &trunk))).await?;
        // One subnet that fails must not starve those after it.
        let mut outcome = Ok(());
        for subnet in wanted {
            let is_due = match self.rows(|rows| rows.link(subnet)) {
                Some(Link::Ready(port)) => subports.get(&port.id) != Some(&port.vlan),
                Some(Link::Refused(_)) => thorough,
                Some(Link::Begun) | None => true,
            };
            if is_due {
                outcome = outcome.and(self.link(trunk.id, &mut subports, subnet).await);
            }
        }
        outcome?;
        // Left by a Northbound database that was restored from a backup.
        self.rows(|rows| {
            for port in rows.linked_subnets().filter_map(|subnet| rows.link_port(subnet)) {
                subports.remove(&port.id);
            }
        });
        for port in subports.into_keys() {
            unless_refused(self.services.trunks.delete_subport(port).await, format_args!("delete the subport {port}"))?;
        }
        Ok(())
    }

    async fn link(&self, trunk: ovsdb_proto::Uuid, subports: &mut Subports, subnet: SubnetId) -> Result<(), CallError> {
        let (_turn, name) = (self.turn.lock().await, RowName::Link(subnet));
        if self.rows(|rows| rows.users_of(subnet).next().is_none()) {
            return Ok(());
        }
        self.write(self.rows(|rows| rows.record(name, &Link::Begun).filter(|_| !rows.has(name)))).await?;
        let link = match self.services.trunks.link(trunk, subports, subnet).await {
            Ok(port) => {
                info!("the prober reaches subnet {subnet} through the port {}", port.id);
                Link::Ready(port)
            }
            Err(ref refusal @ CallError::Refused { status, ref kind, .. }) => {
                warn!("Neutron refuses the prober a port on subnet {subnet}: {refusal}");
                self.services.trunks.unlink(subnet).await?;
                // The message names a new port each time, and would be a write each time.
                Link::Refused(format!("HTTP {status} {kind}").trim_end().into())
            }
            Err(outage) => return Err(outage),
        };
        self.write(self.rows(|rows| rows.record(name, &link))).await
    }

    /// Deletes the subports of those subnets that nobody probes any more. While one exists, its network cannot be deleted.
    pub async fn delete_unused(&self, subnets: BTreeSet<SubnetId>) -> Result<(), CallError> {
        for subnet in subnets {
            if self.rows(|rows| rows.is_unused(subnet)) {
                let _turn = self.turn.lock().await;
                if self.rows(|rows| rows.is_unused(subnet)) {
                    let outcome = self.unlink(subnet).await;
                    unless_refused(outcome, format_args!("delete the prober's port on subnet {subnet}"))?;
                }
            }
        }
        Ok(())
    }

    async fn unlink(&self, subnet: SubnetId) -> Result<(), CallError> {
        self.services.trunks.unlink(subnet).await?;
        info!("deleted the prober's port on subnet {subnet}");
        self.write([RowName::Link(subnet).delete()]).await
    }

    pub async fn delete_orphaned_orders(&self) -> Result<(), CallError> {
        self.write(self.world.northbound(delete_orphaned_orders)).await
    }

    /// Deletes the trunk and all its ports, if there is one.
    pub async fn delete_trunk(&self) -> Result<(), CallError> {
        let _turn = self.turn.lock().await;
        for subnet in self.rows(|rows| Vec::from_iter(rows.linked_subnets())) {
            self.unlink(subnet).await?;
        }
        if self.rows(|rows| rows.has(RowName::Trunk)) {
            self.services.trunks.delete_trunk().await?;
            self.write([RowName::Trunk.delete()]).await?;
            info!("deleted the prober's trunk");
        }
        Ok(())
    }

    /// For a rollback. With the last user go the trunk and the probers' own rows, which any that runs makes again.
    pub async fn delete_all_unused(&self) -> Result<(), CallError> {
        self.delete_orphaned_orders().await?;
        if self.rows(ProberRows::has_work) {
            return self.delete_unused(self.rows(|rows| rows.linked_subnets().collect())).await;
        }
        self.delete_trunk().await?;
        self.write(self.rows(|rows| Vec::from_iter(rows.all_names().map(RowName::delete)))).await
    }
}
