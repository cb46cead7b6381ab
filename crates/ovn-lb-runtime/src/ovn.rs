//! The connections to OVN's two databases.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ovn_lb_core::{Northbound, Southbound};
use ovsdb_proto::{Client, ConnectionState, Monitor, Operation, Replica, Schema, TransactError, Updates};

use crate::config::Config;
use crate::repair::Baseline;
use crate::replicas::Replicas;
use crate::services::Database;

/// The lock on Northbound that the leading agent holds.
pub const LEADER_LOCK: &str = "octavia_ovn_agent_leader";
/// How long a command keeps trying a database that has refused it, which is enough for an election.
const PATIENCE: Duration = Duration::from_secs(10);

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

struct NorthboundFeed(Arc<Replicas>, fn() -> Vec<Monitor>);

impl Replica for NorthboundFeed {
    fn monitors(&mut self, schema: &Schema) -> Vec<Monitor> {
        self.0.follow_schema(schema);
        (self.1)()
    }

    fn replace(&mut self, snapshot: Updates<'_>) -> Outcome {
        Ok(self.0.replace_northbound(snapshot)?)
    }

    fn update(&mut self, changes: Updates<'_>) -> Outcome {
        Ok(self.0.update_northbound(changes)?)
    }
}

struct SouthboundFeed(Arc<Replicas>);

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
    fn readiness(&self) -> Result<(), String> {
        remote_of(self).map(drop)
    }

    async fn transact(&self, operations: Vec<Operation>) -> Result<(), TransactError> {
        Client::transact(self, operations).await.map(drop)
    }
}

/// The server that the client follows, or why there is none.
pub fn remote_of(client: &Client) -> Result<String, String> {
    match client.state().borrow().clone() {
        ConnectionState::Ready { remote } => Ok(remote),
        ConnectionState::Connecting { last_error } => Err(last_error.unwrap_or_else(|| "still loading".into())),
    }
}

/// Waits until the client is ready, or has failed for `patience`.
pub async fn connected(client: &Client, patience: Duration) -> Result<String, String> {
    let is_ready = |state: &ConnectionState| matches!(state, ConnectionState::Ready { .. });
    let is_loading = |state: &ConnectionState| matches!(state, ConnectionState::Connecting { last_error: None });
    let mut state = client.state();
    let _ = state.wait_for(|state| !is_loading(state)).await;
    let _ = tokio::time::timeout(patience, state.wait_for(is_ready)).await;
    remote_of(client)
}

async fn northbound_loaded(client: &Client) -> Result<(), String> {
    connected(client, PATIENCE).await.map(drop).map_err(|cause| format!("cannot read Northbound: {cause}"))
}

/// For a command: loads the load balancers' own rows alone, so that Octavia can be read while all the rest loads.
pub async fn early_baseline(config: &Config) -> Result<Baseline, String> {
    let replicas = Arc::new(Replicas::new(config.agent.settings, Arc::new(())));
    let feed = NorthboundFeed(replicas.clone(), Northbound::fingerprint_monitors);
    northbound_loaded(&Client::spawn(config.northbound.client_config(), feed)).await?;
    Ok(Baseline::take(&replicas))
}

#[derive(Clone)]
pub struct Ovn {
    pub northbound: Client,
    pub southbound: Client,
}

impl Ovn {
    pub fn connect(config: &Config, replicas: &Arc<Replicas>) -> Self {
        let northbound =
            Client::spawn(config.northbound.client_config(), NorthboundFeed(replicas.clone(), Northbound::monitors));
        let southbound = Client::spawn(config.southbound.client_config(), SouthboundFeed(replicas.clone()));
        let (mut state, replicas) = (southbound.state(), replicas.clone());
        tokio::spawn(async move {
            while state.changed().await.is_ok() {
                let is_ready = matches!(*state.borrow_and_update(), ConnectionState::Ready { .. });
                replicas.set_southbound_current(is_ready);
            }
        });
        Self { northbound, southbound }
    }

    /// For a command: waits for both replicas. Without Southbound it goes on, and members stay as they were.
    pub async fn loaded(&self) -> Result<(), String> {
        let southbound = async {
            if let Err(cause) = connected(&self.southbound, PATIENCE).await {
                tracing::warn!("cannot read Southbound, so members' health is taken as Octavia shows it: {cause}");
            }
            Ok(())
        };
        tokio::try_join!(northbound_loaded(&self.northbound), southbound).map(drop)
    }
}
