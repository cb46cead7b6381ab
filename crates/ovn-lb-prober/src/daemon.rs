//! The running prober: its heartbeat, its orders from Northbound, and its verdicts back.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ovn_lb_core::prober::{BEAT, Changed, Prober, ProberRows, RowName, Verdict, still_on_duty};
use ovn_lb_core::{LoadBalancerId, MemberId, PortId};
use ovn_lb_runtime::config::Config;
use ovn_lb_runtime::ovn::remote_of;
use ovn_lb_runtime::program::stop_signal;
use ovsdb_proto::{Client, Lock, Monitor, Replica, Schema, Updates};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};

use crate::engine::{Engine, Location, Target};
use crate::switch::Switch;
use crate::tap::Tap;
use crate::watchdog::Watchdog;

/// Verdicts of this long go into one transaction.
const ROUND: Duration = Duration::from_millis(200);
/// A start takes a moment, which is worth no warning.
const START: Duration = Duration::from_secs(3);

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Default)]
struct Shared {
    rows: ProberRows,
    /// Load balancers whose orders the engine has yet to get.
    new_orders: BTreeSet<LoadBalancerId>,
    /// Those whose stored verdicts may differ from the engine's.
    to_compare: BTreeSet<LoadBalancerId>,
}

struct Feed(Arc<Mutex<Shared>>);

impl Replica for Feed {
    fn monitors(&mut self, _: &Schema) -> Vec<Monitor> {
        vec![ProberRows::monitor()]
    }

    fn replace(&mut self, snapshot: Updates<'_>) -> Result<(), Failure> {
        let mut loaded = ProberRows::default();
        loaded.update(snapshot)?;
        let Shared { rows, new_orders, .. } = &mut *self.0.lock();
        new_orders.extend(rows.load_balancers().chain(loaded.load_balancers()));
        *rows = loaded;
        Ok(())
    }

    fn update(&mut self, changes: Updates<'_>) -> Result<(), Failure> {
        let Shared { rows, new_orders, to_compare } = &mut *self.0.lock();
        for Changed { name, only_verdicts } in rows.update(changes)? {
            match name {
                RowName::Orders(id) if only_verdicts => to_compare.extend([id]),
                RowName::Orders(id) => new_orders.extend([id]),
                RowName::Link(subnet) => new_orders.extend(rows.users_of(subnet)),
                RowName::Prober(_) | RowName::Trunk => {}
            }
        }
        Ok(())
    }
}

struct Daemon {
    northbound: Client,
    switch: Switch,
    watchdog: Watchdog,
    shared: Arc<Mutex<Shared>>,
    engine: Arc<Mutex<Engine>>,
    epoch: Instant,
    /// Known once Open vSwitch has the TAP.
    identity: Mutex<Option<Prober>>,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(config: &Config, tap: Tap) -> Result<(), Box<dyn Error>> {
    let told_to_stop = stop_signal()?;
    // Log rotation sends it. The log file is reopened without it.
    let _ = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?;
    info!("version {} has made the TAP {}", env!("CARGO_PKG_VERSION"), tap.name);
    let shared = Arc::<Mutex<Shared>>::default();
    let daemon = Daemon {
        northbound: Client::spawn(config.northbound.client_config(), Feed(shared.clone())),
        switch: Switch::connect(tap.name.clone())?,
        watchdog: Watchdog::start(&tap.name).map_err(|error| format!("cannot start the watchdog: {error}"))?,
        shared,
        engine: Arc::new(Mutex::new(Engine::new()?)),
        epoch: Instant::now(),
        identity: Mutex::default(),
    };
    let (engine, epoch, (tell_end, ended)) = (daemon.engine.clone(), daemon.epoch, tokio::sync::oneshot::channel());
    std::thread::Builder::new().name("frames".into()).spawn(move || tell_end.send(tap.serve(&engine, epoch)))?;

    let outcome = tokio::select! {
        () = told_to_stop => Ok(()),
        end = ended => Err(format!("the TAP has failed: {}", end.map_or("a panic".into(), |error| error.to_string()))),
        _ = async { tokio::join!(daemon.stay_alive(), daemon.work()) } => Ok(()),
    };
    info!("stopping");
    let _ = timeout(Duration::from_secs(1), daemon.switch.unplug()).await;
    Ok(outcome?)
}

impl Daemon {
    async fn stay_alive(&self) {
        let (only_prober, mut was_well) = (self.switch.lock(), false);
        loop {
            let outcome = self.beat(&only_prober).await;
            match &outcome {
                Ok(chassis) if !was_well => {
                    info!("ready on the chassis {chassis}");
                    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
                }
                Err(cause) if self.epoch.elapsed() > START => warn!("cannot work: {cause}"),
                _ => {}
            }
            was_well = outcome.is_ok();
            sleep(if was_well { BEAT } else { ROUND }).await;
        }
    }

    /// Only a prober that could work sends a heartbeat, so that one that cannot makes way.
    async fn beat(&self, only_prober: &Lock) -> Result<String, String> {
        remote_of(&self.northbound).map_err(|cause| format!("Northbound: {cause}"))?;
        let identity =
            self.switch.plug(self.parent(), only_prober).await.map_err(|cause| format!("Open vSwitch: {cause}"))?;
        *self.identity.lock() = Some(identity.clone());
        let name = RowName::of_chassis(&identity.chassis);
        let record = self.shared.lock().rows.record(name, &identity);
        if let Some(record) = record {
            self.northbound.transact(vec![record]).await.map_err(|cause| format!("Northbound: {cause}"))?;
        }
        if self.engine.lock().makes_way() {
            warn!("no member on another host answers any more, so this prober makes way for another");
        } else {
            // The leader holds this lock and notices its theft. No row changes, so ovn-northd sleeps on.
            let lock = self.northbound.steal(&name.to_string());
            let _ = timeout(BEAT, lock.held().wait_for(|held| *held)).await;
        }
        if let Err(cause) = self.watchdog.reassure() {
            warn!("the watchdog has ended; restart the prober: {cause}");
        }
        Ok(identity.chassis)
    }

    /// The trunk's parent port, while this prober is known to be on duty.
    fn parent(&self) -> Option<PortId> {
        remote_of(&self.northbound).ok()?;
        let (chassis, rows) = (self.identity.lock().clone()?.chassis, &self.shared.lock().rows);
        rows.on_duty().filter(|prober| prober.chassis == chassis).and(rows.trunk()).map(|trunk| trunk.parent)
    }

    async fn work(&self) {
        let mut parent = None;
        loop {
            sleep(ROUND).await;
            if parent != self.parent() {
                parent = self.parent();
                info!("{}", if parent.is_some() { "on duty" } else { "standing by" });
                self.engine.lock().clear();
                let Shared { rows, new_orders, .. } = &mut *self.shared.lock();
                new_orders.extend(rows.load_balancers());
            }
            let new_orders = std::mem::take(&mut self.shared.lock().new_orders);
            let mut to_compare = std::mem::take(&mut self.shared.lock().to_compare);
            if parent.is_none() {
                continue;
            }
            let alive = self.shared.lock().rows.probers().filter(|(_, is_alive)| *is_alive).count();
            self.engine.lock().set_standby(alive > 1);
            for &id in &new_orders {
                let targets = targets(&self.shared.lock().rows, id);
                self.engine.lock().set(id, targets, self.epoch.elapsed());
            }
            to_compare.extend(new_orders.into_iter().chain(self.engine.lock().take_changed()));
            if let Err(cause) = self.write_verdicts(&to_compare).await {
                warn!("cannot write verdicts yet: {cause}");
                self.shared.lock().to_compare.extend(to_compare);
                sleep(BEAT).await;
            }
        }
    }

    async fn write_verdicts(&self, ids: &BTreeSet<LoadBalancerId>) -> Result<(), Failure> {
        let mut operations = Vec::new();
        for &id in ids {
            let mut verdicts = self.engine.lock().verdicts(id);
            let Shared { rows, new_orders, .. } = &*self.shared.lock();
            // Agents remove verdicts that are not called for, and would only have to do so again.
            if new_orders.contains(&id) {
                continue;
            }
            verdicts.retain(|(member, verdict)| rows.verdict(id, *member).as_ref() != Some(verdict));
            verdicts.iter().for_each(|(member, verdict)| debug!(loadbalancer = %id, "member {member}: {verdict:?}"));
            let entries = verdicts.iter().map(|(member, verdict)| (*member, verdict));
            operations.extend((!verdicts.is_empty()).then(|| Verdict::write(id, entries)));
        }
        let chassis = self.identity.lock().as_ref().map(|identity| identity.chassis.clone());
        if let Some(chassis) = chassis.filter(|_| !operations.is_empty()) {
            operations.insert(0, still_on_duty(&chassis));
            self.northbound.transact(operations).await?;
        }
        Ok(())
    }
}

fn targets(rows: &ProberRows, id: LoadBalancerId) -> BTreeMap<MemberId, Target> {
    let pools: BTreeMap<_, _> = rows.pools(id).map(|(pool, probing)| (pool, Arc::new(probing))).collect();
    let (own_host, mut links) = (rows.on_duty().map(|prober| prober.host), BTreeMap::new());
    let targets = rows.orders(id).filter_map(|(member, order)| {
        let link = (*links.entry(order.subnet).or_insert_with(|| rows.link_port(order.subnet)))?;
        let (address, probing) = (SocketAddr::new(order.address, order.port), pools.get(&order.pool)?.clone());
        let location = match order.host {
            host if host.is_some() && host == own_host => Location::Local,
            host => Location::Remote(host),
        };
        Some((member, Target { link, address, probing, location, stored: rows.verdict(id, member) }))
    });
    targets.collect()
}
