//! The core's `World`, with a lock and a clock.

use std::time::Duration;

use ovn_lb_core::world::Baseline;
use ovn_lb_core::{Context, Northbound, ReplicaError, Settings, Southbound, Wakeup, World};
use ovsdb_proto::Updates;
use parking_lot::RwLock;
use tokio::time::Instant;

/// Hears of the jobs that have become necessary. `Wakeup::at` counts from the given instant.
pub type Alarm = Box<dyn Fn(Vec<Wakeup>, Instant) + Send + Sync>;

/// For a program that follows no events.
pub fn no_alarm() -> Alarm {
    Box::new(|_, _| {})
}

pub struct SharedWorld {
    world: RwLock<World>,
    epoch: Instant,
    alarm: Alarm,
}

impl SharedWorld {
    pub fn new(settings: Settings, alarm: Alarm) -> Self {
        Self { world: RwLock::new(World::new(settings)), epoch: Instant::now(), alarm }
    }

    pub fn now(&self) -> Duration {
        self.epoch.elapsed()
    }

    pub fn read<T>(&self, read: impl FnOnce(&World, Duration) -> T) -> T {
        read(&self.world.read(), self.now())
    }

    pub fn edit<T>(&self, edit: impl FnOnce(&mut World, Duration) -> T) -> T {
        let mut world = self.world.write();
        let outcome = edit(&mut world, self.now());
        let wakeups = world.take_wakeups();
        drop(world);
        if !wakeups.is_empty() {
            (self.alarm)(wakeups, self.epoch);
        }
        outcome
    }

    pub fn context<T>(&self, read: impl FnOnce(Context<'_>) -> T) -> T {
        self.read(|world, now| read(world.context(now)))
    }

    pub fn northbound<T>(&self, read: impl FnOnce(&Northbound) -> T) -> T {
        read(self.world.read().northbound())
    }

    pub fn is_leading(&self) -> bool {
        self.world.read().is_leading()
    }

    /// To be taken before Octavia is read in bulk.
    pub fn baseline(&self) -> Baseline {
        self.read(|world, now| Baseline::take(world.northbound(), now))
    }

    /// Building the new copy and dropping the old one take seconds in a large cloud, so neither holds the lock.
    pub fn replace_northbound(&self, snapshot: Updates<'_>) -> Result<(), ReplicaError> {
        let northbound = Northbound::load(snapshot)?;
        drop(self.edit(|world, now| world.replace_northbound(northbound, now)));
        Ok(())
    }

    pub fn replace_southbound(&self, snapshot: Updates<'_>) -> Result<(), ReplicaError> {
        let southbound = Southbound::load(snapshot)?;
        self.edit(|world, now| world.replace_southbound(southbound, now));
        Ok(())
    }

    pub fn update_northbound(&self, updates: Updates<'_>) -> Result<(), ReplicaError> {
        let restored = self.edit(|world, now| world.update_northbound(updates, now))?;
        if restored > 0 {
            tracing::warn!("Northbound was restored from a backup; {restored} load balancers differ from before");
        }
        Ok(())
    }

    pub fn update_southbound(&self, updates: Updates<'_>) -> Result<(), ReplicaError> {
        self.edit(|world, now| world.update_southbound(updates, now))
    }
}
