//! A small replica, and ways to wait for things.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ovsdb_proto::*;

/// Only ever reached by a failing test.
pub const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Default)]
pub struct Contents {
    pub names: BTreeMap<Uuid, String>,
    pub last_change: Option<RowUpdate>,
    pub snapshots: usize,
    pub schema_version: String,
    pub conditions: Vec<Condition>,
    pub more_columns: Vec<String>,
    /// Runs at the start of the next update.
    pub before_update: Option<fn() -> Result<(), &'static str>>,
}

#[derive(Clone, Default)]
pub struct Items(Arc<Mutex<Contents>>);

impl Items {
    pub fn get(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap()
    }

    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.get().names.values().cloned().collect();
        names.sort();
        names
    }
}

impl Contents {
    fn apply(&mut self, updates: Updates<'_>) -> Result<(), Box<dyn Error + Send + Sync>> {
        Ok(updates.for_each(|_, uuid, update| {
            match &update {
                RowUpdate::Insert(row) | RowUpdate::Modify(row) => {
                    self.names.extend(row.get("name").map(|name| (uuid, name.atoms()[0].as_str().unwrap().to_owned())));
                }
                RowUpdate::Delete => drop(self.names.remove(&uuid)),
            }
            self.last_change = Some(update);
        })?)
    }
}

impl Replica for Items {
    fn monitors(&mut self, schema: &Schema) -> Vec<Monitor> {
        self.get().schema_version = schema.version().to_owned();
        // The first schema has neither `colour` nor `Shelf`.
        let mut items = Monitor::new("Item", &["name", "size", "tags", "colour"]);
        items.conditions = self.get().conditions.clone();
        items.columns.extend(self.get().more_columns.clone());
        vec![items, Monitor::new("Shelf", &["name"])]
    }

    fn replace(&mut self, snapshot: Updates<'_>) -> Result<(), Box<dyn Error + Send + Sync>> {
        let mut contents = self.get();
        contents.names.clear();
        contents.snapshots += 1;
        contents.apply(snapshot)
    }

    fn update(&mut self, changes: Updates<'_>) -> Result<(), Box<dyn Error + Send + Sync>> {
        let hook = self.get().before_update.take();
        hook.map_or(Ok(()), |hook| hook())?;
        self.get().apply(changes)
    }
}

pub fn config(remotes: &str) -> ClientConfig {
    let mut config = ClientConfig::new("Shop", remotes.parse().unwrap());
    config.max_backoff = Duration::from_millis(200);
    config.probe_interval = Some(Duration::from_secs(60));
    config
}

pub fn spawn(config: ClientConfig) -> (Client, Items) {
    let items = Items::default();
    (Client::spawn(config, items.clone()), items)
}

pub async fn connect(remotes: &str) -> (Client, Items) {
    let (client, items) = spawn(config(remotes));
    ready(&client).await;
    (client, items)
}

async fn state_where(client: &Client, test: impl FnMut(&ConnectionState) -> bool) -> ConnectionState {
    let mut state = client.state();
    let found = tokio::time::timeout(PATIENCE, state.wait_for(test)).await;
    found.unwrap_or_else(|_| panic!("stuck at {:?}", *client.state().borrow())).unwrap().clone()
}

/// Waits for the client and returns its remote.
pub async fn ready(client: &Client) -> String {
    match state_where(client, |state| matches!(state, ConnectionState::Ready { .. })).await {
        ConnectionState::Ready { remote } => remote,
        ConnectionState::Connecting { .. } => unreachable!(),
    }
}

pub async fn fails_with(client: &Client, text: &str) {
    state_where(
        client,
        |state| matches!(state, ConnectionState::Connecting { last_error: Some(e) } if e.contains(text)),
    )
    .await;
}

pub async fn until(mut test: impl FnMut() -> bool) {
    let poll = async {
        while !test() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.expect("the condition never held");
}

pub fn row<const N: usize>(columns: [(&str, Datum); N]) -> Row {
    columns.map(|(name, value)| (name.to_owned(), value)).into()
}

pub fn insert(name: &str) -> Operation {
    Operation::Insert { table: "Item".into(), row: row([("name", name.into())]), uuid_name: None }
}

pub fn absent(name: &str) -> Operation {
    let conditions = vec![Condition::equal("name", name)];
    Operation::Wait { table: "Item".into(), conditions, columns: vec!["_uuid".into()], rows: vec![] }
}

/// Adds an item exactly once, whatever becomes of the connection.
pub async fn ensure(client: &Client, name: &str) {
    loop {
        ready(client).await;
        match client.transact(vec![absent(name), insert(name)]).await {
            Ok(_) | Err(TransactError::Conflict { operation: Some(0), .. }) => return,
            Err(TransactError::NotConnected | TransactError::Unknown(_)) => tokio::task::yield_now().await,
            Err(other) => panic!("{other}"),
        }
    }
}
