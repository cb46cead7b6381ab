//! What callers hold: the client and its locks.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::driver;
use super::locks::{Change, Claim};
use super::replica::Feed;
use super::state::{ClientState, Submission, Submitter};
use super::{ClientConfig, Replica, transaction};
use crate::{Operation, OperationResult, TransactError};

/// Whether a [`Client`] can be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConnectionState {
    /// Looking for a server or loading from one. The replica may be stale.
    Connecting {
        /// What last went wrong with each remote that has been tried since the client was ready.
        last_error: Option<String>,
    },
    /// The replica is current and transactions are accepted.
    Ready {
        /// The remote in use.
        remote: String,
    },
}

/// A connection to one database that mends itself. Clones share it, and it ends when the last is dropped.
///
/// ```no_run
/// use std::error::Error;
/// use ovsdb_proto::{Client, ClientConfig, ConnectionState, Monitor, Operation, Replica, Schema, Updates};
///
/// struct Printer;
///
/// impl Replica for Printer {
///     fn monitors(&mut self, _: &Schema) -> Vec<Monitor> {
///         vec![Monitor::new("Item", &["name"])]
///     }
///     fn replace(&mut self, snapshot: Updates<'_>) -> Result<(), Box<dyn Error + Send + Sync>> {
///         self.update(snapshot)
///     }
///     fn update(&mut self, changes: Updates<'_>) -> Result<(), Box<dyn Error + Send + Sync>> {
///         Ok(changes.for_each(|table, uuid, update| println!("{table} {uuid} {update:?}"))?)
///     }
/// }
///
/// # async fn example() -> Result<(), Box<dyn Error>> {
/// let client = Client::spawn(ClientConfig::new("Shop", "unix:/run/shop.sock".parse()?), Printer);
/// client.state().wait_for(|state| matches!(state, ConnectionState::Ready { .. })).await?;
/// let row = [("name".to_owned(), "kettle".into())].into();
/// client.transact(vec![Operation::Insert { table: "Item".into(), row, uuid_name: None }]).await?;
/// // The new row has been printed by now.
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Client(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    database: String,
    state: watch::Receiver<ConnectionState>,
    submitter: watch::Receiver<Submitter>,
    lock_changes: mpsc::UnboundedSender<Change>,
    _task: AbortOnDropHandle<()>,
}

impl Client {
    /// Starts connecting in the background, and never gives up.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn spawn(config: ClientConfig, replica: impl Replica) -> Self {
        let database = config.database.clone();
        let (lock_changes, receiver) = mpsc::unbounded_channel();
        let client = ClientState::new(config.bounded(), Feed::new(replica), receiver);
        let (state, submitter) = (client.state.subscribe(), client.submitter.subscribe());
        // At the highest level, so that warnings name their database whatever the filter.
        let span = tracing::error_span!(parent: None, "ovsdb", database);
        let task = AbortOnDropHandle::new(tokio::spawn(driver::run(client).instrument(span)));
        Self(Arc::new(Shared { database, state, submitter, lock_changes, _task: task }))
    }

    /// The state of the connection, now and as it changes.
    pub fn state(&self) -> watch::Receiver<ConnectionState> {
        let mut state = self.0.state.clone();
        state.mark_unchanged();
        state
    }

    /// Runs the operations as one transaction and returns one result for each.
    ///
    /// By the time this resolves, the replica has been given every earlier update, the transaction's own included.
    /// Dropping the future harms nothing, though the transaction may still commit.
    ///
    /// # Errors
    /// [`TransactError::NotConnected`] at once unless the state is [`Ready`](ConnectionState::Ready). A transaction is
    /// never held for a later connection, or sent twice.
    pub async fn transact(&self, operations: Vec<Operation>) -> Result<Vec<OperationResult>, TransactError> {
        let submitter = self.0.submitter.borrow().clone().ok_or(TransactError::NotConnected)?;
        let params = transaction::encode(&self.0.database, &operations)?;
        let (outcome, receiver) = oneshot::channel();
        let submission = Submission { params, operations: operations.len(), outcome };
        drop(operations);
        submitter.send(submission).map_err(|_| TransactError::NotConnected)?;
        receiver.await.unwrap_or_else(|_| Err(TransactError::Unknown("the client has stopped".to_owned())))
    }

    /// Queues for a lock. The name must match `[A-Za-z_][A-Za-z0-9_]*`; any other is logged and never held.
    pub fn lock(&self, name: &str) -> Lock {
        self.claim(name, false)
    }

    /// Takes a lock from its owner, now and on each new connection. If it is stolen in turn, this queues for it.
    pub fn steal(&self, name: &str) -> Lock {
        self.claim(name, true)
    }

    fn claim(&self, name: &str, steal: bool) -> Lock {
        let lock =
            Lock { name: name.to_owned(), held: watch::Sender::new(false), changes: self.0.lock_changes.clone() };
        let _ = lock.changes.send(Change::Add(lock.name.clone(), Claim { steal, held: lock.held.clone() }));
        lock
    }
}

/// A claim on a named lock, renewed on every connection and given up when dropped.
///
/// A lock lives in one server process, not in the cluster, so two clients may both hold it around an election. Use it
/// to save duplicate work, and guards for correctness. Claims of one client on the same name exclude each other too.
#[derive(Debug)]
#[must_use = "dropping a lock releases it"]
pub struct Lock {
    name: String,
    held: watch::Sender<bool>,
    changes: mpsc::UnboundedSender<Change>,
}

impl Lock {
    /// Whether the lock is held, now and as it changes. It is not while the client is disconnected.
    pub fn held(&self) -> watch::Receiver<bool> {
        self.held.subscribe()
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.held.send_replace(false);
        let _ = self.changes.send(Change::Remove(std::mem::take(&mut self.name), self.held.clone()));
    }
}
