//! The copies of OVN's two databases, and what Neutron has said besides.

use std::collections::BTreeMap;
use std::sync::Arc;

use ovn_lb_core::{
    Affected, Context, Fact, Fingerprint, Liveness, LoadBalancerId, NetworkId, Northbound, Query, ReplicaError,
    Settings, Southbound, Stored, Subnet, SubnetId, Subnets, Tenancy, Wanted, decode,
};
use ovsdb_proto::{Schema, Updates};
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

/// Fetched subnets are forgotten beyond this number, so that deleted ones do not pile up.
const MAX_SUBNETS: usize = 200_000;
/// The same for load balancers whose rows have gone.
const MAX_VANISHED: usize = 100_000;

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
    is_southbound_current: bool,
    subnets: Subnets,
    external_networks: BTreeMap<NetworkId, bool>,
    tenancy: Tenancy,
    chassis: Liveness,
    settings: Settings,
    has_loaded: bool,
    /// When each load balancer's last row went.
    vanished: BTreeMap<LoadBalancerId, Instant>,
}

pub struct Replicas {
    models: RwLock<Models>,
    /// Load balancers whose rows may be from a backup, until this process has held them against Octavia.
    doubted: Mutex<BTreeMap<LoadBalancerId, Instant>>,
    epoch: Instant,
    pub observer: Arc<dyn Observer>,
}

impl Replicas {
    pub fn new(settings: Settings, observer: Arc<dyn Observer>) -> Self {
        let models = RwLock::new(Models { settings, chassis: Liveness::unknown(), ..Models::default() });
        Self { models, doubted: Mutex::default(), epoch: Instant::now(), observer }
    }

    /// Runs `read` on one consistent state of both databases.
    pub fn read<T>(&self, read: impl FnOnce(Context<'_>) -> T) -> T {
        let models = self.models.read();
        let mut context = Context::new(&models.northbound);
        context.southbound = models.is_southbound_current.then_some(&models.southbound);
        context.external_networks = Some(&models.external_networks);
        context.tenancy = &models.tenancy;
        context.chassis = Some(&models.chassis);
        context.subnets = Some(&models.subnets);
        context.settings = models.settings;
        context.settings.has_prober = models.northbound.prober_rows().has_probers();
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

    /// A fingerprint cannot tell "no rows" from "no rows again".
    pub fn rows_went_after(&self, id: LoadBalancerId, time: Instant) -> bool {
        self.models.read().vanished.get(&id).is_some_and(|went| *went > time)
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

    pub fn learn(&self, facts: impl IntoIterator<Item = (Query, Fact)>) {
        let (mut models, mut affected) = (self.models.write(), Affected::default());
        for (query, fact) in facts {
            affected.topics.extend(models.tenancy.learn(query, fact, self.epoch.elapsed()));
        }
        self.observer.changed(affected);
    }

    pub fn learn_network(&self, id: NetworkId, is_external: bool) {
        self.models.write().external_networks.insert(id, is_external);
    }

    /// Takes the host of each `ovn-controller`, and whether it is alive. Returns the state if it is news.
    pub fn learn_chassis(&self, agents: Vec<(String, bool)>) -> Option<Liveness> {
        let now = self.northbound(|northbound| Liveness::new(agents, northbound));
        let mut models = self.models.write();
        let earlier = std::mem::replace(&mut models.chassis, now.clone());
        self.observer.changed(now.changes_since(&earlier));
        (now != earlier && (now != Liveness::default() || earlier != Liveness::unknown())).then_some(now)
    }

    pub fn doubted(&self) -> Vec<LoadBalancerId> {
        self.doubted.lock().keys().copied().collect()
    }

    pub fn is_doubted(&self, id: LoadBalancerId) -> bool {
        self.doubted.lock().contains_key(&id)
    }

    /// A restore after `planned_at` has undone what was written, so that doubt stays.
    pub fn settle_doubt(&self, id: LoadBalancerId, planned_at: Instant) {
        let mut doubted = self.doubted.lock();
        if doubted.get(&id).is_some_and(|since| *since <= planned_at) {
            doubted.remove(&id);
        }
    }

    /// While Southbound is away, its last results are not acted on.
    pub fn set_southbound_current(&self, is_current: bool) {
        let was_current = std::mem::replace(&mut self.models.write().is_southbound_current, is_current);
        if is_current && !was_current {
            self.read(|context| self.observer.reloaded(&context));
        }
    }

    pub fn replace_northbound(&self, snapshot: Updates<'_>) -> Result<(), ReplicaError> {
        let model = Northbound::load(snapshot)?;
        // A server that cannot say what has changed may have been restored from a file.
        if self.models.read().has_loaded {
            let changed = self.northbound(|old| model.marked_differently_from(old));
            self.doubted.lock().extend(changed.into_iter().map(|id| (id, Instant::now())));
        }
        let old = {
            let mut models = self.models.write();
            models.has_loaded = true;
            std::mem::replace(&mut models.northbound, model)
        };
        drop(old);
        // Some of these have no rows now, and so nothing else would lead to them.
        let mut affected = Affected::default();
        affected.touched.extend(self.doubted());
        self.observer.changed(affected);
        self.read(|context| self.observer.reloaded(&context));
        Ok(())
    }

    pub fn replace_southbound(&self, snapshot: Updates<'_>) -> Result<(), ReplicaError> {
        let model = Southbound::load(snapshot)?;
        {
            let mut models = self.models.write();
            (models.southbound, models.is_southbound_current) = (model, true);
        }
        self.read(|context| self.observer.reloaded(&context));
        Ok(())
    }

    pub fn update_northbound(&self, updates: Updates<'_>) -> Result<(), ReplicaError> {
        let mut models = self.models.write();
        let affected = models.northbound.update(updates, self.epoch.elapsed())?;
        let Models { northbound, vanished, .. } = &mut *models;
        if vanished.len() >= MAX_VANISHED {
            vanished.clear();
        }
        let gone = affected.edited.iter().filter(|id| !northbound.has_provider_rows(**id));
        vanished.extend(gone.map(|id| (*id, Instant::now())));
        if !affected.restored.is_empty() {
            let count = affected.restored.len();
            tracing::warn!("Northbound was restored from a backup; {count} load balancers differ from before");
            self.doubted.lock().extend(affected.restored.iter().map(|id| (*id, Instant::now())));
        }
        self.observer.changed(affected);
        Ok(())
    }

    pub fn update_southbound(&self, updates: Updates<'_>) -> Result<(), ReplicaError> {
        let mut models = self.models.write();
        self.observer.changed(models.southbound.update(updates, self.epoch.elapsed())?);
        Ok(())
    }
}
