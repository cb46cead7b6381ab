//! One connection, from the first request to the reason it ended.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, PoisonError};
use std::time::Instant;

use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;
use uuid::Uuid;

use super::link::{Link, now, sleep_until};
use super::locks::Ask;
use super::message::{self, Json, Message, Reply};
use super::probe::Pace;
use super::replica::Feed;
use super::server::{self, Status};
use super::state::{ClientState, Submission};
use super::transaction::{self, Outcome, Verdict};
use super::{BIG_FRAME, Fault};
use crate::{TransactError, Updates};

const STATUS_MONITOR: &str = "status";
const REPLICA_MONITOR: &str = "replica";

struct Pending {
    operations: usize,
    deadline: Instant,
    outcome: oneshot::Sender<Outcome>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Vetting { request: Option<u64>, deadline: Instant },
    FetchingSchema { request: Option<u64>, deadline: Instant },
    Loading { request: Option<u64>, deadline: Instant, resuming: bool },
    Ready,
}

pub(super) struct Session<'a> {
    client: &'a mut ClientState,
    link: Link,
    remote: &'a str,
    has_alternatives: bool,
    phase: Phase,
    status: Status,
    /// Belongs to this session alone, so a transaction planned against one connection never goes out on the next.
    submissions: mpsc::UnboundedReceiver<Submission>,
    submitter: mpsc::UnboundedSender<Submission>,
    /// By request id, and so also by deadline.
    pending: BTreeMap<u64, Pending>,
    /// The transaction whose reply ended the session.
    last_word: Option<(oneshot::Sender<Outcome>, Outcome)>,
}

impl<'a> Session<'a> {
    /// Uses the connection for as long as it is good, then notes the fault in the client's state.
    pub(super) async fn run(client: &'a mut ClientState, link: Link, remote: &'a str, has_alternatives: bool) {
        let (submitter, submissions) = mpsc::unbounded_channel();
        let mut session = Self {
            phase: Phase::Vetting { request: None, deadline: now() },
            client,
            link,
            remote,
            has_alternatives,
            status: Status::default(),
            submissions,
            submitter,
            pending: BTreeMap::new(),
            last_word: None,
        };
        let Err(fault) = session.serve().await;
        session.finish(&fault);
    }

    async fn serve(&mut self) -> Result<Infallible, Fault> {
        let tables = server::request(&self.client.config.database);
        let request = monitor(&mut self.link, server::DATABASE, STATUS_MONITOR, &tables, Uuid::nil())?;
        self.phase = Phase::Vetting { request, deadline: now() + self.client.rotation.patience() };
        loop {
            self.link.set_pace(self.pace());
            let (deadline, late) = match self.phase {
                Phase::Vetting { deadline, .. } | Phase::FetchingSchema { deadline, .. } => {
                    (Some(deadline), "the server does not answer")
                }
                Phase::Loading { deadline, .. } => (Some(deadline), "the snapshot did not arrive in time"),
                Phase::Ready => {
                    let oldest = self.pending.values().next();
                    (oldest.map(|pending| pending.deadline), "a transaction was not answered in time")
                }
            };
            tokio::select! {
                message = self.link.receive() => self.handle(message?).await?,
                Some(submission) = self.submissions.recv() => self.submit(submission),
                Some(change) = self.client.lock_changes.recv(), if self.phase == Phase::Ready => {
                    self.client.locks.change(change, ask(&mut self.link));
                }
                () = sleep_until(deadline) => return Err(Fault::new(late)),
            }
        }
    }

    /// The state changes before any caller is answered, so one that waits for `Ready` gets a fresh replica.
    fn finish(mut self, fault: &Fault) {
        self.client.failed(self.remote, fault);
        if let Some((caller, outcome)) = self.last_word {
            let _ = caller.send(outcome);
        }
        for pending in self.pending.into_values() {
            let _ = pending.outcome.send(Err(TransactError::Unknown(fault.to_string())));
        }
        self.submissions.close();
        while let Ok(unsent) = self.submissions.try_recv() {
            let _ = unsent.outcome.send(Err(TransactError::NotConnected));
        }
    }

    fn pace(&self) -> Pace {
        if self.phase != Phase::Ready || !self.has_alternatives {
            Pace::Patient
        } else if !self.pending.is_empty() {
            Pace::Urgent
        } else if self.status.is_clustered() {
            Pace::Watchful
        } else {
            Pace::Patient
        }
    }

    fn submit(&mut self, Submission { params, operations, outcome }: Submission) {
        if outcome.is_closed() {
            return;
        }
        match self.link.request("transact", &params) {
            Some(id) => {
                let deadline = now() + self.client.config.timeout;
                self.pending.insert(id, Pending { operations, deadline, outcome });
            }
            None => drop(outcome.send(Err(TransactError::NotConnected))),
        }
    }

    /// Finishes with each message before the next, so a transaction's reply follows the updates that it caused.
    async fn handle(&mut self, message: Message) -> Result<(), Fault> {
        match message {
            Message::Reply { id, reply } => self.on_reply(id, reply).await,
            Message::Notification { method, params } => self.on_notification(&method, params).await,
            Message::Echo(_) | Message::Other => Ok(()),
        }
    }

    async fn on_reply(&mut self, id: u64, reply: Reply) -> Result<(), Fault> {
        match self.phase {
            Phase::Vetting { request, .. } if request == Some(id) => {
                let [_, _, updates] = monitor_result(reply)?;
                self.vet(&updates)?;
                // `_Server` has a copy of the schema, but a standalone server does not update it on conversion.
                let request = self.link.request("get_schema", &message::encode(&[&self.client.config.database])?);
                self.phase = Phase::FetchingSchema { request, deadline: now() + self.client.rotation.patience() };
                Ok(())
            }
            Phase::FetchingSchema { request, .. } if request == Some(id) => match reply {
                Reply::Object(schema) => self.subscribe(schema).await,
                Reply::Array(_) => Err(message::malformed("the schema is not an object")),
                Reply::Error(error) => Err(Fault(format!("the server gave no schema: {error}"))),
            },
            Phase::Loading { request, resuming, .. } if request == Some(id) => {
                let [found, position, updates] = monitor_result(reply)?;
                let resumed = resuming && found.parse()?;
                self.apply(updates, !resumed, position.parse()?).await?;
                self.phase = Phase::Ready;
                self.client.ready(self.remote, resumed, self.submitter.clone());
                self.client.locks.connected(ask(&mut self.link));
                Ok(())
            }
            _ => match self.pending.remove(&id) {
                Some(pending) => self.conclude(pending, reply).await,
                None => {
                    self.client.locks.reply(id, &reply);
                    Ok(())
                }
            },
        }
    }

    async fn on_notification(&mut self, method: &str, params: Vec<Json>) -> Result<(), Fault> {
        match (method, params.as_slice()) {
            ("update3", [monitor, position, updates]) => match monitor.parse::<&str>()? {
                STATUS_MONITOR => return self.vet(updates),
                REPLICA_MONITOR if self.phase == Phase::Ready => {
                    return self.apply(updates.clone(), false, position.parse()?).await;
                }
                _ => return Err(message::malformed("an update for no monitor of ours")),
            },
            // Skipping an update would corrupt the replica silently.
            ("update" | "update2" | "update3", _) => return Err(message::malformed("an update of the wrong shape")),
            ("monitor_canceled", _) => return Err(Fault::new("the server cancelled the monitor")),
            ("locked", [name]) => self.client.locks.granted(&name.parse::<String>()?),
            ("stolen", [name]) => self.client.locks.stolen(&name.parse::<String>()?, ask(&mut self.link)),
            _ => tracing::debug!(method, "ignoring a notification"),
        }
        Ok(())
    }

    fn vet(&mut self, updates: &Json) -> Result<(), Fault> {
        let schema_changed = self.status.apply(Updates::from_json(updates.text()?))?;
        self.client.vetting.check(&self.status, &self.client.config, now())?;
        if schema_changed && !matches!(self.phase, Phase::Vetting { .. }) {
            return Err(Fault::new("the database's schema has changed"));
        }
        Ok(())
    }

    async fn subscribe(&mut self, schema: String) -> Result<(), Fault> {
        let (tables, position) = offload(true, self.with_feed(move |feed| feed.subscribe(&schema))).await??;
        let config = &self.client.config;
        let request = monitor(&mut self.link, &config.database, REPLICA_MONITOR, &tables, position)?;
        self.phase = Phase::Loading { request, deadline: now() + config.timeout, resuming: !position.is_nil() };
        Ok(())
    }

    async fn apply(&mut self, updates: Json, is_snapshot: bool, position: Uuid) -> Result<(), Fault> {
        // Even a small snapshot may replace a large replica.
        let slow = is_snapshot || updates.len() >= BIG_FRAME;
        let work = self.with_feed(move |feed| feed.apply(Updates::from_json(updates.text()?), is_snapshot, position));
        offload(slow, work).await?
    }

    fn with_feed<T, F: FnOnce(&mut Feed) -> T>(&self, f: F) -> impl FnOnce() -> T + use<T, F> {
        let feed = Arc::clone(&self.client.feed);
        move || f(&mut feed.lock().unwrap_or_else(PoisonError::into_inner))
    }

    async fn conclude(&mut self, pending: Pending, reply: Reply) -> Result<(), Fault> {
        let slow = matches!(&reply, Reply::Array(items) if items.iter().map(Json::len).sum::<usize>() >= BIG_FRAME);
        let operations = pending.operations;
        let Verdict { outcome, leave } = offload(slow, move || transaction::judge(reply, operations)).await?;
        if let Some(fault) = leave {
            self.last_word = Some((pending.outcome, outcome));
            return Err(fault);
        }
        let _ = pending.outcome.send(outcome);
        Ok(())
    }
}

async fn offload<T: Send + 'static>(slow: bool, work: impl FnOnce() -> T + Send + 'static) -> Result<T, Fault> {
    if slow { spawn_blocking(work).await.map_err(Fault::new) } else { Ok(work()) }
}

fn monitor(link: &mut Link, database: &str, name: &str, tables: &Value, since: Uuid) -> Result<Option<u64>, Fault> {
    Ok(link.request("monitor_cond_since", &message::encode(&(database, name, tables, since))?))
}

/// Whether the position was found, the new position, and the updates.
fn monitor_result(reply: Reply) -> Result<[Json; 3], Fault> {
    let wrong = || message::malformed("a monitor's result has the wrong shape");
    match reply {
        Reply::Array(items) => items.try_into().map_err(|_| wrong()),
        Reply::Object(_) => Err(wrong()),
        Reply::Error(error) if error.error == "unknown method" => {
            Err(Fault::new("the server lacks monitor_cond_since; Open vSwitch 2.12 or later is needed"))
        }
        Reply::Error(error) => Err(Fault(format!("the server refused the monitor: {error}"))),
    }
}

fn ask(link: &mut Link) -> impl Ask {
    |method: &'static str, name: &str| {
        let params = message::encode(&[name]).inspect_err(|error| tracing::warn!(%error, "bad lock name")).ok()?;
        link.request(method, &params)
    }
}
