//! The copies of OVN's two databases, and what Neutron has said besides.

use std::sync::Arc;

use ovn_lb_core::{
    Affected, Context, Fingerprint, LoadBalancerId, Northbound, ReplicaError, Settings, Southbound, Stored, Subnet,
    SubnetId, Subnets, Wanted, decode,
};
use ovsdb_proto::{Schema, Updates};
use parking_lot::RwLock;
use tokio::time::Instant;

/// Fetched subnets are forgotten beyond this number, so that deleted ones do not pile up.
const MAX_SUBNETS: usize = 200_000;

/// Hears of what may call for work. All but `rewrote` come while the replicas are locked, so that no change falls
/// between a rendering and the note of what it read.
pub trait Observer: Send + Sync {
    /// A database has changed.
    fn changed(&self, _: Affected) {}
    /// A database was loaded afresh, so anything may have changed.
    fn reloaded(&self, _: &Context<'_>) {}
    /// This process has worked out what a load balancer should be.
    fn rendered(&self, _: LoadBalancerId, _: &Wanted, _: &Context<'_>) {}
    /// This process has brought a load balancer's rows wholly up to date.
    fn rewrote(&self, _: LoadBalancerId) {}
}

/// For a program that follows no events.
impl Observer for () {}

#[derive(Default)]
struct Models {
    northbound: Northbound,
    southbound: Southbound,
    subnets: Subnets,
    settings: Settings,
}

pub struct Replicas {
    models: RwLock<Models>,
    epoch: Instant,
    pub observer: Arc<dyn Observer>,
}

impl Replicas {
    pub fn new(settings: Settings, observer: Arc<dyn Observer>) -> Self {
        Self { models: RwLock::new(Models { settings, ..Models::default() }), epoch: Instant::now(), observer }
    }

    /// Runs `read` on one consistent state of both databases.
    pub fn read<T>(&self, read: impl FnOnce(Context<'_>) -> T) -> T {
        let models = self.models.read();
        let mut context = Context::new(&models.northbound);
        context.southbound = Some(&models.southbound);
        context.subnets = Some(&models.subnets);
        context.settings = models.settings;
        context.now = self.epoch.elapsed();
        read(context)
    }

    pub fn northbound<T>(&self, read: impl FnOnce(&Northbound) -> T) -> T {
        read(&self.models.read().northbound)
    }

    /// What a load balancer's rows say.
    pub fn stored(&self, id: LoadBalancerId) -> Stored {
        self.northbound(|northbound| decode(northbound, id))
    }

    /// The state of a load balancer's rows, to be taken before Octavia is read.
    pub fn fingerprint(&self, id: LoadBalancerId) -> Fingerprint {
        self.northbound(|northbound| northbound.fingerprint(id))
    }

    pub fn follow_schema(&self, schema: &Schema) {
        self.models.write().settings.follow_schema(|table, column, value| schema.allows(table, column, value));
    }

    pub fn learn_subnet(&self, id: SubnetId, subnet: Option<Subnet>) {
        let subnets = &mut self.models.write().subnets;
        if subnets.len() >= MAX_SUBNETS {
            subnets.clear();
        }
        subnets.insert(id, subnet);
    }

    pub fn replace_northbound(&self, snapshot: Updates<'_>) -> Result<(), ReplicaError> {
        let model = Northbound::load(snapshot)?;
        let old = std::mem::replace(&mut self.models.write().northbound, model);
        drop(old);
        self.read(|context| self.observer.reloaded(&context));
        Ok(())
    }

    pub fn replace_southbound(&self, snapshot: Updates<'_>) -> Result<(), ReplicaError> {
        self.models.write().southbound = Southbound::load(snapshot)?;
        self.read(|context| self.observer.reloaded(&context));
        Ok(())
    }

    pub fn update_northbound(&self, updates: Updates<'_>) -> Result<(), ReplicaError> {
        let mut models = self.models.write();
        self.observer.changed(models.northbound.update(updates, self.epoch.elapsed())?);
        Ok(())
    }

    pub fn update_southbound(&self, updates: Updates<'_>) -> Result<(), ReplicaError> {
        let mut models = self.models.write();
        self.observer.changed(models.southbound.update(updates, self.epoch.elapsed())?);
        Ok(())
    }
}
