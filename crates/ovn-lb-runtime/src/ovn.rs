//! The connections to OVN's two databases.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ovn_lb_core::world::Baseline;
use ovn_lb_core::{Northbound, Southbound};
use ovsdb_proto::{Client, ConnectionState, Monitor, Operation, Replica, Schema, TransactError, Updates};
use tokio::sync::watch;

use crate::config::Config;
use crate::services::{Claim, Database, Services};
use crate::world::{SharedWorld, no_alarm};

/// The lock on Northbound that the leading agent holds.
pub const LEADER_LOCK: &str = "octavia_ovn_agent_leader";
/// How long a command keeps trying a database that has refused it, which is enough for an election.
const PATIENCE: Duration = Duration::from_secs(10);

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

struct NorthboundFeed {
    world: Arc<SharedWorld>,
    /// Only what a fingerprint reads, which loads much sooner.
    is_for_fingerprints: bool,
}

impl Replica for NorthboundFeed {
    fn monitors(&mut self, schema: &Schema) -> Vec<Monitor> {
        if self.is_for_fingerprints {
            return Northbound::fingerprint_monitors();
        }
        self.world.edit(|world, _| {
            world.northbound_monitors(schema.version(), |table, column, value| schema.allows(table, column, value))
        })
    }

    fn replace(&mut self, snapshot: Updates<'_>) -> Outcome {
        Ok(self.world.replace_northbound(snapshot)?)
    }

    fn update(&mut self, changes: Updates<'_>) -> Outcome {
        Ok(self.world.update_northbound(changes)?)
    }
}

struct SouthboundFeed(Arc<SharedWorld>);

impl Replica for SouthboundFeed {
    fn monitors(&mut self, _: &Schema) -> Vec<Monitor> {
        Southbound::monitors()
    }

    fn replace(&mut self, snapshot: Updates<'_>) -> Outcome {
        Ok(self.0.replace_southbound(snapshot)?)
    }

    fn update(&mut self, changes: Updates<'_>) -> Outcome {
        Ok(self.0.update_southbound(changes)?)
    }
}

#[async_trait]
impl Database for Client {
    fn state(&self) -> watch::Receiver<ConnectionState> {
        Client::state(self)
    }

    fn lock(&self, name: &str) -> Claim {
        let lock = Client::lock(self, name);
        Claim::new(lock.held(), lock)
    }

    fn steal(&self, name: &str) -> Claim {
        let lock = Client::steal(self, name);
        Claim::new(lock.held(), lock)
    }

    async fn transact(&self, operations: Vec<Operation>) -> Result<(), TransactError> {
        Client::transact(self, operations).await.map(drop)
    }
}

/// The server that a connection follows, or why there is none.
pub fn remote_of(database: &dyn Database) -> Result<String, String> {
    match database.state().borrow().clone() {
        ConnectionState::Ready { remote } => Ok(remote),
        ConnectionState::Connecting { last_error } => Err(last_error.unwrap_or_else(|| "still loading".into())),
    }
}

/// Waits until the connection is ready, or until it is not.
pub async fn becomes(database: &dyn Database, is_ready: bool) {
    let _ = database.state().wait_for(|state| matches!(state, ConnectionState::Ready { .. }) == is_ready).await;
}

/// Waits until the connection is ready, or has failed for `patience`.
pub async fn connected(database: &dyn Database, patience: Duration) -> Result<String, String> {
    let is_loading = |state: &ConnectionState| matches!(state, ConnectionState::Connecting { last_error: None });
    let _ = database.state().wait_for(|state| !is_loading(state)).await;
    let _ = tokio::time::timeout(patience, becomes(database, true)).await;
    remote_of(database)
}

async fn northbound_loaded(database: &dyn Database) -> Result<(), String> {
    connected(database, PATIENCE).await.map(drop).map_err(|cause| format!("cannot read Northbound: {cause}"))
}

/// For a command: loads the load balancers' own rows alone, so that Octavia can be read while all the rest loads.
pub async fn early_baseline(config: &Config) -> Result<Baseline, String> {
    let world = Arc::new(SharedWorld::new(config.agent.settings, no_alarm()));
    let feed = NorthboundFeed { world: world.clone(), is_for_fingerprints: true };
    northbound_loaded(&Client::spawn(config.northbound.client_config(), feed)).await?;
    // It is older than all that the command's own world will see.
    Ok(world.northbound(|northbound| Baseline::take(northbound, Duration::ZERO)))
}

pub(crate) fn follow_northbound(config: &Config, world: &Arc<SharedWorld>) -> Client {
    Client::spawn(
        config.northbound.client_config(),
        NorthboundFeed { world: world.clone(), is_for_fingerprints: false },
    )
}

pub(crate) fn follow_southbound(config: &Config, world: &Arc<SharedWorld>) -> Client {
    let client = Client::spawn(config.southbound.client_config(), SouthboundFeed(world.clone()));
    let (mut state, world) = (client.state(), world.clone());
    tokio::spawn(async move {
        while state.changed().await.is_ok() {
            let is_ready = matches!(*state.borrow_and_update(), ConnectionState::Ready { .. });
            world.edit(|world, now| world.set_southbound_current(is_ready, now));
        }
    });
    client
}

/// For a command: waits for both replicas. Without Southbound it goes on, and members stay as they were.
pub async fn loaded(services: &Services) -> Result<(), String> {
    let southbound = async {
        if let Err(cause) = connected(&*services.southbound, PATIENCE).await {
            tracing::warn!("cannot read Southbound, so members' health is taken as Octavia shows it: {cause}");
        }
        Ok(())
    };
    tokio::try_join!(northbound_loaded(&*services.northbound), southbound).map(drop)
}
