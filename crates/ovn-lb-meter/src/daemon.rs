//! The running meter: it follows events and zones, and reads the table and reports once in each interval.

use std::convert::Infallible;
use std::error::Error;
use std::time::Duration;

use ovn_lb_core::statistics::{Datapath, Destination, Meter, Report};
use ovn_lb_runtime::config::MeterConfig;
use ovn_lb_runtime::program::{VERSION, stop_signal, unix_millis};
use parking_lot::Mutex;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tracing::{info, warn};

use crate::courier::Courier;
use crate::kernel::Kernel;
use crate::store::{State, Store};
use crate::switch::{Bridge, Switch};
use crate::tally::Tally;

/// Events are taken in heaps, which costs less than waking for each.
const EVENT_PERIOD: Duration = Duration::from_millis(100);
/// A connection that has carried nothing for this long no longer counts as open.
const IDLE: Duration = Duration::from_secs(300);
const START: Duration = Duration::from_secs(30);
const FAREWELL: Duration = Duration::from_secs(3);

/// What the three loops share.
struct Counter {
    /// `None` on the userspace datapath.
    kernel: Option<Kernel>,
    tally: Tally,
}

impl Counter {
    fn read_events(&mut self) -> Result<(), String> {
        let Some(kernel) = &mut self.kernel else { return Ok(()) };
        kernel
            .read_events(&mut self.tally)
            .map_err(|error| format!("cannot read the connection table's events: {error}"))
    }

    fn read_table(&mut self) -> Result<Vec<(Destination, u32)>, String> {
        let Some(kernel) = &mut self.kernel else { return Ok(Vec::new()) };
        self.tally.begin_reading();
        kernel.read_table(&mut self.tally).map_err(|error| format!("cannot read the connection table: {error}"))?;
        Ok(self.tally.end_reading())
    }
}

struct Reporter<'a> {
    counter: &'a Mutex<Counter>,
    store: Store,
    courier: Courier,
    /// It has no receipt yet.
    report: Option<Report>,
    /// The number up to which the leader has counted, once it has said so.
    counted: Option<u64>,
    is_heard: bool,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(config: &MeterConfig) -> Result<(), Box<dyn Error>> {
    let told_to_stop = stop_signal()?;
    // Log rotation sends it. The log file is reopened without it.
    let _ = signal(SignalKind::hangup())?;
    let (store, switch) = (Store::open(&config.state_dir)?, Switch::connect()?);
    let bridge = first_bridge(&switch).await?;
    let meter = Meter {
        chassis: bridge.chassis.name.clone(),
        host: bridge.chassis.host.clone(),
        version: VERSION.into(),
        datapath: bridge.datapath(),
        interval_seconds: config.interval.as_secs().try_into()?,
        started_at: unix_millis(),
    };
    let kernel = (meter.datapath == Datapath::Kernel).then(Kernel::open).transpose()?;
    if kernel.is_none() {
        warn!("this chassis has the userspace datapath, which counts no bytes");
    }
    let State { tally, report } = store.load();
    let idle_readings = IDLE.as_secs().div_ceil(config.interval.as_secs()).max(2).try_into()?;
    let mut counter = Counter { kernel, tally: Tally::new(tally, idle_readings) };
    counter.tally.zones.update(bridge.external_ids());
    counter.read_table()?;
    info!("version {VERSION} counts on the chassis {}", meter.chassis);
    let _ = sd_notify::notify(&[NotifyState::Ready]);

    let (counter, courier) = (&Mutex::new(counter), Courier::new(meter, config));
    let mut reporter = Reporter { counter, store, courier, report, counted: None, is_heard: false };
    tokio::select! {
        () = told_to_stop => {}
        Err(cause) = follow_events(counter) => return Err(cause.into()),
        Err(cause) = reporter.keep_reporting(config.interval) => return Err(cause.into()),
        () = follow_zones(&switch, counter) => {}
    }
    info!("stopping");
    counter.lock().read_table()?;
    reporter.save()?;
    // The host may be about to restart, and the saved state goes with it.
    let _ = timeout(FAREWELL, reporter.round()).await;
    Ok(())
}

async fn first_bridge(switch: &Switch) -> Result<Bridge, String> {
    let deadline = Instant::now() + START;
    loop {
        match switch.bridge().await {
            Ok(bridge) => return Ok(bridge),
            Err(cause) if Instant::now() >= deadline => return Err(format!("Open vSwitch: {cause}")),
            Err(_) => sleep(EVENT_PERIOD).await,
        }
    }
}

async fn follow_events(counter: &Mutex<Counter>) -> Result<Infallible, String> {
    loop {
        sleep(EVENT_PERIOD).await;
        counter.lock().read_events()?;
    }
}

/// While Open vSwitch is away, the names stay as they were.
async fn follow_zones(switch: &Switch, counter: &Mutex<Counter>) {
    loop {
        switch.changed().await;
        let bridge = loop {
            match switch.bridge().await {
                Ok(bridge) => break bridge,
                Err(_) => sleep(Duration::from_secs(1)).await,
            }
        };
        let mut counter = counter.lock();
        // Those that wait are from the time of the former names. A failure shows at the next reading.
        let _ = counter.read_events();
        counter.tally.zones.update(bridge.external_ids());
    }
}

impl Reporter<'_> {
    async fn keep_reporting(&mut self, period: Duration) -> Result<Infallible, String> {
        let mut ticks = interval(period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            self.round().await?;
        }
    }

    /// A new report is made only when the last has been counted. Until then the traffic adds up in the tally.
    async fn round(&mut self) -> Result<(), String> {
        let mut is_reachable = true;
        if self.report.is_some() || self.counted.is_none() {
            is_reachable = self.send(self.report.clone(), None).await;
        }
        let (active, mut new) = (self.counter.lock().read_table()?, None);
        if let (None, Some(counted)) = (&self.report, self.counted) {
            new = self.counter.lock().tally.report(unix_millis().max(counted.saturating_add(1)));
            self.report.clone_from(&new);
        }
        self.save()?;
        if is_reachable {
            self.send(new, Some(active)).await;
        }
        Ok(())
    }

    /// With an older file, the next start would count again what is sent after this.
    fn save(&self) -> Result<(), String> {
        let state = State { tally: Some(self.counter.lock().tally.saved()), report: self.report.clone() };
        self.store.save(state).map_err(|error| format!("cannot write to [ovn] meter_state_dir: {error}"))
    }

    /// Returns whether the leader has answered.
    async fn send(&mut self, report: Option<Report>, active: Option<Vec<(Destination, u32)>>) -> bool {
        let outcome = self.courier.send(report, active).await;
        match &outcome {
            Ok(counted) => {
                self.counted = self.counted.max(Some(*counted));
                self.report.take_if(|report| report.number <= *counted);
                if !self.is_heard {
                    info!("the leading agent takes the reports");
                }
            }
            Err(answers) => warn!("no agent takes the reports, so they wait: {answers}"),
        }
        self.is_heard = outcome.is_ok();
        self.is_heard
    }
}
