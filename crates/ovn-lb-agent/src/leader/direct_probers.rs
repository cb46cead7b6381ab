//! Listens to the probers' heartbeats, puts one on duty, and provides its ports.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ovn_lb_core::prober::{ProberRows, RowName, review_probers};
use ovn_lb_runtime::prober_ports::ProberPorts;
use ovn_lb_runtime::services::CallError;
use ovsdb_proto::{Client, Lock};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

const ROUND: Duration = Duration::from_millis(500);
/// How often the ports are compared with Neutron, and how long an idle trunk stays.
const REVIEW: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(5);

/// Works while `leading` is true.
pub async fn run(northbound: &Client, ports: &ProberPorts, mut leading: watch::Receiver<bool>) {
    while leading.wait_for(|leading| *leading).await.is_ok() {
        tokio::select! {
            biased;
            _ = leading.changed() => {}
            // Side by side, so that a slow Neutron delays no takeover.
            _ = async { tokio::join!(listen(northbound, ports), keep_ports(ports)) } => {}
        }
    }
}

/// A heartbeat is the prober's theft of a lock that the leader holds.
struct Heartbeat {
    _lock: Lock,
    held: watch::Receiver<bool>,
    is_armed: bool,
    was_heard: bool,
    since: Instant,
}

impl Heartbeat {
    fn new(lock: Lock) -> Self {
        Self { held: lock.held(), _lock: lock, is_armed: false, was_heard: false, since: Instant::now() }
    }

    fn check(&mut self) {
        // The first change is only the grant of the lock.
        if self.held.has_changed().unwrap_or(false) && std::mem::replace(&mut self.is_armed, true) {
            (self.was_heard, self.since) = (true, Instant::now());
        }
        self.held.mark_unchanged();
    }
}

async fn listen(northbound: &Client, ports: &ProberPorts) {
    let (mut heartbeats, mut on_duty) = (BTreeMap::new(), None);
    loop {
        let operations = ports.rows(|rows| {
            let names: BTreeSet<_> = rows.probers().map(|(prober, _)| RowName::of_chassis(&prober.chassis)).collect();
            heartbeats.retain(|name, _| names.contains(name));
            for name in names {
                heartbeats.entry(name).or_insert_with(|| Heartbeat::new(northbound.lock(&name.to_string()))).check();
            }
            review_probers(rows, |name| {
                heartbeats.get(&name).map(|it| (it.since.elapsed(), it.was_heard)).unwrap_or_default()
            })
        });
        if let Err(cause) = ports.write(operations).await {
            warn!("cannot record which probers are alive: {cause}");
        }
        let now = ports.rows(|rows| rows.has_work().then(|| rows.on_duty().map(|prober| prober.chassis)));
        match &now {
            _ if now == on_duty => {}
            Some(Some(chassis)) => info!("the prober on {chassis} is on duty"),
            Some(None) if ports.rows(ProberRows::has_probers) => {}
            Some(None) => warn!("no prober runs, so the members of its monitors are not probed"),
            None => {}
        }
        on_duty = now;
        sleep(ROUND).await;
    }
}

async fn keep_ports(ports: &ProberPorts) {
    let (mut reviewed, mut busy) = (None::<Instant>, Instant::now());
    loop {
        let thorough = reviewed.is_none_or(|at| at.elapsed() >= REVIEW);
        if ports.rows(ProberRows::has_work) {
            busy = Instant::now();
        }
        match keep_ports_once(ports, thorough, busy.elapsed() >= REVIEW).await {
            Ok(()) if thorough => reviewed = Some(Instant::now()),
            Ok(()) => {}
            Err(cause) => {
                warn!("cannot provide the prober's ports yet: {cause}");
                sleep(RETRY).await;
            }
        }
        sleep(ROUND).await;
    }
}

async fn keep_ports_once(ports: &ProberPorts, thorough: bool, is_idle: bool) -> Result<(), CallError> {
    if is_idle {
        return ports.delete_trunk().await;
    }
    if thorough {
        ports.delete_orphaned_orders().await?;
    }
    let provided = ports.provide(thorough).await;
    // A request deletes the ports that it frees. These are the rest.
    let linked = if thorough { ports.rows(|rows| rows.linked_subnets().collect()) } else { BTreeSet::new() };
    provided.and(ports.delete_unused(linked).await)
}
