//! The life of the probers' ports in Neutron: some trunks, and a subport for each subnet that has members to probe.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ovn_lb_core::SubnetId;
use ovn_lb_core::prober::{
    Berth, Link, ProberRows, RowName, Trunk, TrunkNumber, begin_link, berth_for, delete_orphaned_orders, is_misplaced,
    links_without_physical_network,
};
use ovsdb_proto::Operation;
use tracing::{info, warn};

use crate::errors::CallError;
use crate::services::{Services, Subports, unless_refused};
use crate::world::SharedWorld;

/// What Neutron has said of some trunks in this round.
type Fetched = BTreeMap<TrunkNumber, (Trunk, Subports)>;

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
        let wanted = self.rows(ProberRows::wanted_subnets);
        if wanted.is_empty() || !self.rows(ProberRows::has_probers) {
            return Ok(());
        }
        let mut fetched = Fetched::new();
        self.bind_trunks(&mut fetched, thorough).await?;
        let due: Vec<_> = wanted.into_iter().filter(|subnet| self.is_due(*subnet, &fetched, thorough)).collect();
        if thorough {
            self.delete_strays(&fetched).await?;
            self.note_physical_networks().await?;
        }
        // One subnet that fails must not starve those after it, nor a long row of them delay a takeover.
        let mut outcome = Ok(());
        for subnet in due {
            self.bind_trunks(&mut fetched, false).await?;
            outcome = outcome.and(self.link(&mut fetched, subnet).await);
        }
        outcome
    }

    /// Binds each trunk to the host of the prober that has its work.
    async fn bind_trunks(&self, fetched: &mut Fetched, even_if_bound: bool) -> Result<(), CallError> {
        for number in self.rows(|rows| Vec::from_iter(rows.trunk_numbers())) {
            let (Some(prober), trunk) = self.rows(|rows| (rows.on_duty(number), rows.trunk(number))) else { continue };
            if even_if_bound || trunk.is_none_or(|trunk| trunk.host != prober.host) {
                self.fetch(fetched, number, &prober.host).await?;
            }
        }
        Ok(())
    }

    async fn fetch(&self, fetched: &mut Fetched, number: TrunkNumber, host: &str) -> Result<(), CallError> {
        let network = self.rows(|rows| rows.physical_network_of_trunk(number));
        let (trunk, subports) = self.services.trunks.ensure(number, host, network.as_deref()).await?;
        self.write(self.rows(|rows| rows.record(RowName::Trunk(number), &trunk))).await?;
        fetched.insert(number, (trunk, subports));
        Ok(())
    }

    fn is_due(&self, subnet: SubnetId, fetched: &Fetched, thorough: bool) -> bool {
        self.rows(|rows| match rows.link(subnet) {
            Some(Link::Ready(port)) => match fetched.get(&rows.trunk_of(subnet)) {
                Some((_, subports)) if subports.get(&port.id) != Some(&port.vlan) => true,
                Some(_) => thorough && is_misplaced(rows, subnet),
                None => !rows.has(RowName::Trunk(rows.trunk_of(subnet))),
            },
            Some(Link::Refused(_)) => thorough,
            Some(Link::Begun) => berth_for(rows, rows.physical_network_of(subnet).as_deref()).is_some(),
            None => true,
        })
    }

    /// Those are left by a Northbound database that was restored from a backup.
    async fn delete_strays(&self, fetched: &Fetched) -> Result<(), CallError> {
        let known: BTreeSet<_> =
            self.rows(|rows| rows.linked_subnets().filter_map(|subnet| Some(rows.link_port(subnet)?.id)).collect());
        for (_, subports) in fetched.values() {
            for port in subports.keys().copied().filter(|port| !known.contains(port)) {
                let outcome = self.services.trunks.delete_subport(port).await;
                unless_refused(outcome, format_args!("delete the subport {port}"))?;
            }
        }
        Ok(())
    }

    /// An earlier release did not record them.
    async fn note_physical_networks(&self) -> Result<(), CallError> {
        for subnet in self.world.northbound(links_without_physical_network) {
            let network = self.services.trunks.physical_network(subnet).await?;
            self.write(self.rows(|rows| begin_link(rows, subnet, network.as_deref(), None))).await?;
        }
        Ok(())
    }

    async fn link(&self, fetched: &mut Fetched, subnet: SubnetId) -> Result<(), CallError> {
        let _turn = self.turn.lock().await;
        if self.rows(|rows| rows.users_of(subnet).next().is_none()) {
            return Ok(());
        }
        let link = match self.make_port(fetched, subnet).await {
            Ok(link) => link,
            Err(ref refusal @ CallError::Refused { status, ref kind, .. }) => {
                warn!("Neutron refuses the prober a port on subnet {subnet}: {refusal}");
                self.services.trunks.unlink(subnet).await?;
                // The message names a new port each time, and would be a write each time.
                Link::Refused(format!("HTTP {status} {kind}").trim_end().into())
            }
            Err(outage) => return Err(outage),
        };
        self.write(self.rows(|rows| rows.record(RowName::Link(subnet), &link))).await
    }

    async fn make_port(&self, fetched: &mut Fetched, subnet: SubnetId) -> Result<Link, CallError> {
        let trunks = &self.services.trunks;
        let network = trunks.physical_network(subnet).await?;
        let (earlier, earlier_trunk) = self.rows(|rows| (rows.link(subnet), rows.trunk_of(subnet)));
        let berth = self.rows(|rows| berth_for(rows, network.as_deref()));
        match earlier {
            // By its id, since a network's owner can rename it. It would keep a VLAN that counts as free.
            Some(Link::Ready(port)) => trunks.delete_subport(port.id).await?,
            Some(Link::Begun) if berth.as_ref().is_none_or(|it| it.number != earlier_trunk) => {
                trunks.unlink(subnet).await?
            }
            _ => {}
        }
        self.write(self.rows(|rows| begin_link(rows, subnet, network.as_deref(), berth.as_ref()))).await?;
        let Some(Berth { number, prober }) = berth else {
            let medium = network.map_or("a tunnel".into(), |name| format!("the physical network {name:?}"));
            warn!("no prober that is alive can take subnet {subnet}, which is reached through {medium}");
            return Ok(Link::Begun);
        };
        if !fetched.contains_key(&number) {
            self.fetch(fetched, number, &prober.host).await?;
        }
        let Some((trunk, subports)) = fetched.get_mut(&number) else { return Ok(Link::Begun) };
        self.rows(|rows| {
            let others = rows.linked_subnets().filter(|other| *other != subnet && rows.trunk_of(*other) == number);
            subports.extend(others.filter_map(|other| rows.link_port(other)).map(|port| (port.id, port.vlan)));
        });
        let port = trunks.link(trunk, subports, subnet).await?;
        info!("the prober on {} reaches subnet {subnet} through the port {}", prober.chassis, port.id);
        Ok(Link::Ready(port))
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

    /// Deletes all trunks and their ports.
    pub async fn delete_trunks(&self) -> Result<(), CallError> {
        let _turn = self.turn.lock().await;
        for subnet in self.rows(|rows| Vec::from_iter(rows.linked_subnets())) {
            self.unlink(subnet).await?;
        }
        let numbers = self.rows(|rows| Vec::from_iter(rows.trunk_numbers()));
        if !numbers.is_empty() {
            self.services.trunks.delete_trunks().await?;
            self.write(numbers.into_iter().map(|number| RowName::Trunk(number).delete())).await?;
            info!("deleted the probers' trunks");
        }
        Ok(())
    }

    /// For a rollback. With the last user go the trunks and the probers' own rows, which any that runs makes again.
    pub async fn delete_all_unused(&self) -> Result<(), CallError> {
        self.delete_orphaned_orders().await?;
        if self.rows(ProberRows::has_work) {
            return self.delete_unused(self.rows(|rows| rows.linked_subnets().collect())).await;
        }
        self.delete_trunks().await?;
        self.write(self.rows(|rows| Vec::from_iter(rows.all_names().map(RowName::delete)))).await
    }
}
