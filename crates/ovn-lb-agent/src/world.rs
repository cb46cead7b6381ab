//! The replicas, and the index that turns their changes into work.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ovn_lb_core::{
    Affected, Context, Fingerprint, LoadBalancerId, Northbound, ReplicaError, Settings, Southbound, Stored, Subnet,
    SubnetId, Subnets, Topic, decode,
};
use ovsdb_proto::{Schema, Updates, Uuid};
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use crate::queue::Queue;

/// The Python provider may be in mid-request, so its edits are left alone until they have stopped for this long.
const QUIET: Duration = Duration::from_secs(5);
/// Fetched subnets are forgotten beyond this number, so that deleted ones do not pile up.
const MAX_SUBNETS: usize = 200_000;

#[derive(Default)]
struct Models {
    northbound: Northbound,
    southbound: Southbound,
    subnets: Subnets,
    settings: Settings,
}

/// What the leader knows between events.
#[derive(Default)]
struct Watch {
    watchers: BTreeSet<(Topic, LoadBalancerId)>,
    topics: HashMap<LoadBalancerId, Box<[Topic]>>,
    edited: HashMap<LoadBalancerId, Instant>,
}

pub(crate) struct World {
    models: RwLock<Models>,
    watch: Mutex<Watch>,
    leading: AtomicBool,
    epoch: Instant,
    pub queue: Queue,
}

impl World {
    pub fn new(settings: Settings) -> Self {
        let models = RwLock::new(Models { settings, ..Models::default() });
        Self { models, watch: Mutex::default(), leading: false.into(), epoch: Instant::now(), queue: Queue::default() }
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

    /// A load balancer's rows, and what they say.
    pub fn stored(&self, id: LoadBalancerId) -> (Fingerprint, Stored) {
        self.read(|context| (context.northbound.fingerprint(id), decode(context.northbound, id)))
    }

    /// The state of all rows, to be taken before a bulk read of Octavia.
    pub fn fingerprints(&self) -> HashMap<LoadBalancerId, Fingerprint> {
        let northbound = &self.models.read().northbound;
        northbound.load_balancers().into_iter().map(|id| (id, northbound.fingerprint(id))).collect()
    }

    /// The instant of a time on the core's clock.
    pub fn instant(&self, time: Duration) -> Option<Instant> {
        self.epoch.checked_add(time)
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
        self.survey_all();
        Ok(())
    }

    pub fn replace_southbound(&self, snapshot: Updates<'_>) -> Result<(), ReplicaError> {
        self.models.write().southbound = Southbound::load(snapshot)?;
        self.survey_all();
        Ok(())
    }

    pub fn update_northbound(&self, updates: Updates<'_>) -> Result<(), ReplicaError> {
        let mut models = self.models.write();
        self.notice(models.northbound.update(updates, self.epoch.elapsed())?);
        Ok(())
    }

    pub fn update_southbound(&self, updates: Updates<'_>) -> Result<(), ReplicaError> {
        let mut models = self.models.write();
        self.notice(models.southbound.update(updates, self.epoch.elapsed())?);
        Ok(())
    }

    fn notice(&self, changes: Affected) {
        if !self.is_leading() {
            return;
        }
        let (mut watch, mut dirty) = (self.watch.lock(), changes.touched);
        watch.edited.extend(changes.edited.into_iter().map(|id| (id, Instant::now())));
        for topic in changes.topics {
            let all = (topic, LoadBalancerId(Uuid::nil()))..=(topic, LoadBalancerId(Uuid::max()));
            dirty.extend(watch.watchers.range(all).map(|(_, id)| *id));
        }
        if !dirty.is_empty() {
            self.queue.wake(dirty);
        }
    }

    /// Those with a failed member come first, since they have the most to report.
    fn survey_all(&self) {
        if self.is_leading() {
            let Models { northbound, southbound, .. } = &*self.models.read();
            let failing = northbound.load_balancers_with_members_at(&southbound.failed_addresses());
            self.queue.survey(failing.into_iter().chain(northbound.load_balancers()));
        }
    }

    pub fn is_leading(&self) -> bool {
        self.leading.load(Ordering::SeqCst)
    }

    /// A new leader looks at every load balancer once, which also fills the index.
    pub fn set_leading(&self, leading: bool) {
        self.leading.store(leading, Ordering::SeqCst);
        *self.watch.lock() = Watch::default();
        self.survey_all();
    }

    /// Call it inside the `read` that gave the topics, so that no change falls in between.
    pub fn watch(&self, id: LoadBalancerId, topics: &BTreeSet<Topic>) {
        let watch = &mut *self.watch.lock();
        if !self.is_leading() || watch.topics.get(&id).is_some_and(|old| old.iter().eq(topics)) {
            return;
        }
        for topic in watch.topics.remove(&id).unwrap_or_default() {
            watch.watchers.remove(&(topic, id));
        }
        if !topics.is_empty() {
            watch.watchers.extend(topics.iter().map(|topic| (*topic, id)));
            watch.topics.insert(id, topics.iter().copied().collect());
        }
    }

    /// When the rows may be repaired, if someone else has edited them too lately.
    pub fn quiet_at(&self, id: LoadBalancerId) -> Option<Instant> {
        let edited = &mut self.watch.lock().edited;
        let at = *edited.get(&id)? + QUIET;
        if at <= Instant::now() {
            edited.remove(&id);
            return None;
        }
        Some(at)
    }

    /// The latest edit of these rows was our own.
    pub fn claim_edit(&self, id: LoadBalancerId) {
        self.watch.lock().edited.remove(&id);
    }
}
