//! The running prober: its heartbeat, its orders from Northbound, and its verdicts back.

use std::collections::BTreeSet;
use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ovn_lb_core::LoadBalancerId;
use ovn_lb_core::prober::{BEAT, Prober, Readiness, RowName, TRUNKS, Verdict, still_on_duty};
use ovn_lb_runtime::config::Config;
use ovn_lb_runtime::ovn::remote_of;
use ovn_lb_runtime::program::{VERSION, stop_signal};
use ovsdb_proto::{Client, Lock};
use parking_lot::Mutex;
use sd_notify::NotifyState;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};

use crate::engine::Engine;
use crate::orders::{self, Feed, Shared};
use crate::switch::{Duties, Switch};
use crate::tap::Taps;
use crate::watchdog::Watchdog;

/// Verdicts of this long go into one transaction.
const ROUND: Duration = Duration::from_millis(200);
/// A start takes a moment, which is worth no warning.
const START: Duration = Duration::from_secs(3);
/// How long a prober that is told to stop waits for the leader to move its work.
const HANDOVER: Duration = Duration::from_secs(5);
/// How long one that has made way asks for no share of the work.
const REST: Duration = Duration::from_secs(600);

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Default)]
struct Mood {
    made_way_at: Option<Instant>,
    is_leaving: bool,
}

impl Mood {
    fn readiness(&self) -> Readiness {
        if self.is_leaving {
            Readiness::Leaving
        } else if self.made_way_at.is_some_and(|at| at.elapsed() < REST) {
            Readiness::Resting
        } else {
            Readiness::Ready
        }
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
    mood: Mutex<Mood>,
    /// Calls for a heartbeat before its time.
    news: Notify,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(config: &Config, taps: Taps) -> Result<(), Box<dyn Error>> {
    let told_to_stop = stop_signal()?;
    // Log rotation sends it. The log file is reopened without it.
    let _ = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?;
    info!("version {VERSION} has made the TAPs {}*", taps.stem);
    let shared = Arc::<Mutex<Shared>>::default();
    let daemon = Daemon {
        northbound: Client::spawn(config.northbound.client_config(), Feed(shared.clone())),
        switch: Switch::connect(taps.stem.clone())?,
        watchdog: Watchdog::start(&taps.stem).map_err(|error| format!("cannot start the watchdog: {error}"))?,
        shared,
        engine: Arc::new(Mutex::new(Engine::new()?)),
        epoch: Instant::now(),
        identity: Mutex::default(),
        mood: Mutex::default(),
        news: Notify::new(),
    };
    let (engine, epoch, (tell_end, ended)) = (daemon.engine.clone(), daemon.epoch, tokio::sync::oneshot::channel());
    std::thread::Builder::new().name("frames".into()).spawn(move || tell_end.send(taps.serve(&engine, epoch)))?;

    let outcome = tokio::select! {
        () = async { told_to_stop.await; daemon.hand_over().await } => Ok(()),
        end = ended => Err(format!("a TAP has failed: {}", end.map_or("a panic".into(), |error| error.to_string()))),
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
                    let _ = sd_notify::notify(&[NotifyState::Ready, NotifyState::Status("")]);
                }
                Err(cause) if self.epoch.elapsed() > START => {
                    warn!("cannot work: {cause}");
                    let _ = sd_notify::notify(&[NotifyState::Status(&cause.replace('\n', " "))]);
                }
                _ => {}
            }
            was_well = outcome.is_ok();
            let _ = timeout(if was_well { BEAT } else { ROUND }, self.news.notified()).await;
        }
    }

    /// Only a prober that could work sends a heartbeat, so that one that cannot makes way.
    async fn beat(&self, only_prober: &Lock) -> Result<String, String> {
        remote_of(&self.northbound).map_err(|cause| format!("Northbound: {cause}"))?;
        let chassis =
            self.switch.plug(&self.duties(), only_prober).await.map_err(|cause| format!("Open vSwitch: {cause}"))?;
        let makes_way = self.engine.lock().makes_way();
        if makes_way {
            self.mood.lock().made_way_at = Some(Instant::now());
        }
        let identity = Prober {
            physical_networks: Some(chassis.physical_networks.into_iter().collect()),
            readiness: self.mood.lock().readiness(),
            ..Prober::new(&chassis.name, &chassis.host, VERSION, TRUNKS)
        };
        *self.identity.lock() = Some(identity.clone());
        let name = RowName::of_chassis(&identity.chassis);
        let record = self.shared.lock().rows.record(name, &identity);
        if let Some(record) = record {
            self.northbound.transact(vec![record]).await.map_err(|cause| format!("Northbound: {cause}"))?;
        }
        if makes_way {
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

    /// Goes on probing until others have its work, if any can take it.
    async fn hand_over(&self) {
        self.mood.lock().is_leaving = true;
        self.news.notify_one();
        let Some(own) = self.identity.lock().clone() else { return };
        let is_awaited = || {
            let duties = self.duties();
            !duties.is_empty() && orders::standing(&self.shared.lock().rows, &own, &duties).has_standby
        };
        let is_announced = || {
            let rows = &self.shared.lock().rows;
            rows.probers().any(|(it, _)| it.chassis == own.chassis && it.readiness == Readiness::Leaving)
        };
        let deadline = Instant::now() + HANDOVER;
        while Instant::now() < deadline && remote_of(&self.northbound).is_ok() && (is_awaited() || !is_announced()) {
            sleep(ROUND / 4).await;
        }
    }

    /// There are none while Northbound is away, since they may have moved.
    fn duties(&self) -> Duties {
        let own = self.identity.lock().clone().filter(|_| remote_of(&self.northbound).is_ok());
        own.map(|own| orders::duties(&self.shared.lock().rows, &own)).unwrap_or_default()
    }

    async fn work(&self) {
        let (mut duties, mut networks, mut looked_around) = (Duties::new(), None, Instant::now());
        loop {
            sleep(ROUND).await;
            let Some(own) = self.identity.lock().clone() else { continue };
            let latest = self.duties();
            let has_changed = latest != duties || own.physical_networks != networks;
            if has_changed {
                (duties, networks) = (latest, own.physical_networks.clone());
                self.take_up(&duties);
            }
            // It reads every link.
            if has_changed || looked_around.elapsed() >= BEAT {
                looked_around = Instant::now();
                let standing = orders::standing(&self.shared.lock().rows, &own, &duties);
                self.engine.lock().set_standing(standing);
            }
            let new_orders = std::mem::take(&mut self.shared.lock().new_orders);
            let mut to_compare = std::mem::take(&mut self.shared.lock().to_compare);
            for &id in &new_orders {
                let targets = orders::targets(&self.shared.lock().rows, id, &own, &duties);
                self.engine.lock().set(id, targets, self.epoch.elapsed());
            }
            if duties.is_empty() {
                self.engine.lock().forget_hearing();
            }
            to_compare.extend(new_orders.into_iter().chain(self.engine.lock().take_changed()));
            if let Err(cause) = self.write_verdicts(&to_compare, &own, &duties).await {
                warn!("cannot write verdicts yet: {cause}");
                self.shared.lock().to_compare.extend(to_compare);
                sleep(BEAT).await;
            }
        }
    }

    fn take_up(&self, duties: &Duties) {
        match duties.len() {
            0 => info!("standing by"),
            count => info!("on duty, for {count} of the trunks"),
        }
        let Shared { rows, new_orders, .. } = &mut *self.shared.lock();
        new_orders.extend(rows.load_balancers());
        self.news.notify_one();
    }

    async fn write_verdicts(
        &self,
        ids: &BTreeSet<LoadBalancerId>,
        own: &Prober,
        duties: &Duties,
    ) -> Result<(), Failure> {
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
        if !operations.is_empty() {
            let guards = duties.keys().map(|number| still_on_duty(*number, &own.chassis));
            self.northbound.transact(guards.chain(operations).collect()).await?;
        }
        Ok(())
    }
}
