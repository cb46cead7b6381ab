//! What outlives a connection, and how things stand for those who watch.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use tokio::sync::{mpsc, oneshot, watch};

use super::link::now;
use super::locks::{Change, Locks};
use super::replica::Feed;
use super::rotation::Rotation;
use super::server::Vetting;
use super::transaction::Outcome;
use super::{ClientConfig, ConnectionState, Fault};

/// An encoded transaction on its way to a session.
#[derive(Debug)]
pub(super) struct Submission {
    pub params: String,
    pub operations: usize,
    pub outcome: oneshot::Sender<Outcome>,
}

/// Where transactions go while a session is ready.
pub(super) type Submitter = Option<mpsc::UnboundedSender<Submission>>;

/// Bounds the memory of what was logged, against a server whose error differs each time.
const MAX_LOGGED: usize = 256;

/// Everything that outlives a connection.
pub(super) struct ClientState {
    pub config: ClientConfig,
    /// Never contended: the mutex only lets a blocking thread borrow the feed.
    pub feed: Arc<Mutex<Feed>>,
    pub locks: Locks,
    pub lock_changes: mpsc::UnboundedReceiver<Change>,
    pub rotation: Rotation,
    pub vetting: Vetting,
    pub state: watch::Sender<ConnectionState>,
    pub submitter: watch::Sender<Submitter>,
    /// The latest fault of each remote since the client was last ready.
    faults: BTreeMap<String, Fault>,
    /// The faults logged since the last stable connection.
    logged: BTreeSet<String>,
}

impl ClientState {
    pub(super) fn new(config: ClientConfig, feed: Feed, lock_changes: mpsc::UnboundedReceiver<Change>) -> Self {
        Self {
            rotation: Rotation::new(config.remotes.list.len(), config.max_backoff),
            config,
            feed: Arc::new(Mutex::new(feed)),
            locks: Locks::default(),
            lock_changes,
            vetting: Vetting::default(),
            state: watch::Sender::new(ConnectionState::Connecting { last_error: None }),
            submitter: watch::Sender::new(None),
            faults: BTreeMap::new(),
            logged: BTreeSet::new(),
        }
    }

    pub(super) fn ready(&mut self, remote: &str, resumed: bool, submitter: mpsc::UnboundedSender<Submission>) {
        tracing::info!(remote, resumed, "connected");
        self.rotation.ready(now());
        self.faults.clear();
        self.take_lock_changes();
        self.submitter.send_replace(Some(submitter));
        self.state.send_replace(ConnectionState::Ready { remote: remote.to_owned() });
    }

    pub(super) fn failed(&mut self, remote: &str, fault: &Fault) {
        if self.rotation.was_stable(now()) || self.logged.len() >= MAX_LOGGED {
            self.logged.clear();
        }
        if !self.logged.insert(format!("{remote}: {fault}")) {
            tracing::debug!(remote, %fault, "still cannot use this server");
        } else if self.rotation.was_ready() {
            tracing::warn!(remote, %fault, "disconnected");
        } else if fault.0 == super::server::NOT_LEADER {
            // Most members of a healthy cluster say this.
            tracing::info!(remote, %fault, "cannot use this server");
        } else {
            tracing::warn!(remote, %fault, "cannot use this server");
        }
        self.faults.insert(remote.to_owned(), fault.clone());
        let faults: Vec<_> = self.faults.iter().map(|(remote, fault)| format!("{remote}: {fault}")).collect();
        self.disconnected(faults.join("; "));
        self.take_lock_changes();
    }

    fn disconnected(&mut self, error: String) {
        self.submitter.send_replace(None);
        self.locks.disconnected();
        let state = ConnectionState::Connecting { last_error: Some(error) };
        self.state.send_if_modified(|current| std::mem::replace(current, state.clone()) != state);
    }

    /// Notes changes without asking a server, so that a lock dropped during an outage is never stolen afterwards.
    fn take_lock_changes(&mut self) {
        while let Ok(change) = self.lock_changes.try_recv() {
            self.locks.change(change, |_: &'static str, _: &str| None);
        }
    }
}

impl Drop for ClientState {
    /// Watchers outlive the task, and must not go on seeing `Ready` or a held lock.
    fn drop(&mut self) {
        self.disconnected("the client has stopped".to_owned());
    }
}
