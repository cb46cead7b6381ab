//! OVN's databases as each process sees them: late, in order, and not at all between two connections.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ovn_lb_testkit::{Cloud, Columns, row};
use ovsdb_proto::{ConnectionState, Operation, TransactError, Updates};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::process::Process;
use super::rig::{Rig, Service, State, Step};
use ovn_lb_runtime::services::{Claim, Database};

pub fn not_connected() -> ConnectionState {
    ConnectionState::Connecting { last_error: Some("not connected".into()) }
}

fn ready() -> ConnectionState {
    ConnectionState::Ready { remote: "unix:fake".into() }
}

enum Message {
    Updates(String),
    Reply(oneshot::Sender<()>),
}

/// A process's connections to Northbound and Southbound.
pub struct Link {
    pub process: Arc<Process>,
    feeds: [mpsc::UnboundedSender<(Instant, Message)>; 2],
    cut: CancellationToken,
}

impl State {
    /// Changes the databases, lets northd follow, and tells every replica.
    pub fn edit<T>(&mut self, change: impl FnOnce(&mut Cloud) -> T) -> T {
        let cloud = &mut self.cloud;
        let outcome = change(cloud);
        let northbound = cloud.nb.take_updates();
        let mut probing = cloud.nb.rows("Load_Balancer_Health_Check").chain(cloud.sb.rows("Service_Monitor"));
        let is_probing = probing.next().is_some();
        drop(probing);
        if is_probing && !northbound.is_empty() {
            cloud.run_northd();
            self.cloud_changed.notify_one();
        }
        for (feed, updates) in [northbound, self.cloud.sb.take_updates()].into_iter().enumerate() {
            for (text, link) in updates.iter().flat_map(|text| self.links.iter().map(move |link| (text, link))) {
                let due = Instant::now() + self.dice.millis(self.faults.lag);
                let _ = link.feeds[feed].send((due, Message::Updates(text.clone())));
            }
        }
        outcome
    }

    /// Locks go with the connection.
    pub fn disconnect(&mut self, is_hit: impl Fn(&Process) -> bool) {
        for link in self.links.extract_if(.., |link| is_hit(&link.process)).collect::<Vec<_>>() {
            link.cut.cancel();
            link.process.northbound.send_replace(not_connected());
            link.process.southbound.send_replace(not_connected());
            self.deaf.take_if(|deaf| *deaf == link.process.number);
        }
        self.grant_locks();
    }

    fn link_of(&self, process: &Process) -> Option<&Link> {
        self.links.iter().find(|link| std::ptr::eq(&*link.process, process))
    }
}

impl Rig {
    /// What ovn-controller does: a little after any change, every address that can be probed has its verdict.
    pub async fn probe(self) {
        let changed = self.lock().cloud_changed.clone();
        loop {
            changed.notified().await;
            sleep(Duration::from_millis(500)).await;
            let state = &mut *self.lock();
            let wrong = state.cloud.sb.rows("Service_Monitor").filter_map(|(uuid, row)| {
                let (address, topology) = (row.text("ip"), &state.topology);
                // northd fails what was online on a port that is down. Only a living chassis probes, and none has a VIP's port.
                let is_unbound = row.text("logical_port").parse().is_ok_and(|port| state.ports.contains_key(&port));
                let status = match row.text("status") {
                    status if is_unbound => status,
                    "online" if topology.off.contains(address) => "offline",
                    status if topology.off.contains(address) || topology.is_on_dead_node(address) => status,
                    _ if topology.failing.contains(address) => "offline",
                    _ => "online",
                };
                (row.text("status") != status).then(|| (uuid, status.to_owned()))
            });
            let wrong: Vec<_> = wrong.collect();
            state.edit(|cloud| {
                wrong
                    .into_iter()
                    .for_each(|(uuid, it)| cloud.sb.update("Service_Monitor", uuid, row([("status", it.into())])));
            });
        }
    }
}

impl Process {
    /// Keeps the replicas following, for ever.
    pub async fn replicate(self: &Arc<Self>) {
        loop {
            if !self.rig.lock().is_down(Service::Ovn) {
                self.follow_connection().await;
            }
            sleep(Duration::from_millis(400)).await;
        }
    }

    /// Cuts or mends the connection to Southbound alone.
    pub fn set_southbound(&self, is_up: bool) {
        if self.rig.lock().link_of(self).is_some() {
            self.southbound.send_replace(if is_up { ready() } else { not_connected() });
        }
        self.world.edit(|world, now| world.set_southbound_current(is_up, now));
    }

    async fn follow_connection(self: &Arc<Self>) {
        let ((to_north, north), (to_south, south)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let cut = CancellationToken::new();
        self.rig.with(|state| {
            self.world.replace_northbound(Updates::from_json(&state.cloud.nb.snapshot())).unwrap();
            self.world.replace_southbound(Updates::from_json(&state.cloud.sb.snapshot())).unwrap();
            state.links.push(Link { process: self.clone(), feeds: [to_north, to_south], cut: cut.clone() });
            self.northbound.send_replace(ready());
            self.southbound.send_replace(ready());
            state.requeue(self.number);
            state.grant_locks();
        });
        tokio::select! {
            biased;
            () = cut.cancelled() => {}
            () = deliver(north, |updates| self.world.update_northbound(updates).unwrap()) => {}
            () = deliver(south, |updates| self.world.update_southbound(updates).unwrap()) => {}
        }
    }
}

async fn deliver(mut feed: mpsc::UnboundedReceiver<(Instant, Message)>, apply: impl Fn(Updates<'_>)) {
    while let Some((due, message)) = feed.recv().await {
        sleep_until(due).await;
        match message {
            Message::Updates(text) => apply(Updates::from_json(&text)),
            Message::Reply(reply) => drop(reply.send(())),
        }
    }
}

#[async_trait]
impl Database for Process {
    fn state(&self) -> watch::Receiver<ConnectionState> {
        self.northbound.subscribe()
    }

    fn lock(&self, name: &str) -> Claim {
        self.rig.lock().claim(self.number, name.into(), false)
    }

    fn steal(&self, name: &str) -> Claim {
        self.rig.lock().claim(self.number, name.into(), true)
    }

    async fn transact(&self, mut operations: Vec<Operation>) -> Result<(), TransactError> {
        let cut = self.rig.lock().link_of(self).ok_or(TransactError::NotConnected)?.cut.clone();
        let lost = || TransactError::Unknown("the connection was lost".into());
        self.rig.pause(30).await;
        let (reply, replied) = oneshot::channel();
        let outcome = self.rig.with(|state| {
            let is_lost = state.loses();
            let mut outcome = Err(lost());
            if !cut.is_cancelled() && (!is_lost || state.dice.chance(50)) {
                operations.retain(|operation| !(state.faults.unguarded && matches!(operation, Operation::Wait { .. })));
                state.transactions += 1;
                outcome = state.edit(|cloud| cloud.nb.transact(&operations)).map(|commit| commit.updates);
                state.note(format_args!("{} transacts: {outcome:?}", self.name).to_string().replace('\\', ""));
            }
            if is_lost {
                state.note(format_args!("{} loses its connection", self.name));
                state.disconnect(|process| std::ptr::eq(process, self));
            } else if let Some(link) = state.link_of(self) {
                // Behind the updates, as on a real connection.
                let _ = link.feeds[0].send((Instant::now(), Message::Reply(reply)));
            }
            outcome
        });
        if outcome.is_ok() && self.dies_at(Step::AfterTransaction) {
            std::future::pending::<()>().await;
        }
        replied.await.map_err(|_| lost()).and(outcome.map(drop))
    }
}

pub struct Southbound(pub Arc<Process>);

#[async_trait]
impl Database for Southbound {
    fn state(&self) -> watch::Receiver<ConnectionState> {
        self.0.southbound.subscribe()
    }

    fn lock(&self, name: &str) -> Claim {
        self.0.lock(&format!("southbound {name}"))
    }

    fn steal(&self, name: &str) -> Claim {
        self.0.steal(&format!("southbound {name}"))
    }

    async fn transact(&self, operations: Vec<Operation>) -> Result<(), TransactError> {
        let state = &mut *self.0.rig.lock();
        state.link_of(&self.0).ok_or(TransactError::NotConnected)?;
        state.cloud_changed.notify_one();
        state.edit(|cloud| cloud.sb.transact(&operations)).map(drop)
    }
}
