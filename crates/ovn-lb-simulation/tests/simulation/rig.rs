//! All that the processes of one run share.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use ovn_lb_core::prober::LinkPort;
use ovn_lb_core::{Northbound, PortId, Record, Southbound, SubnetId};
use ovn_lb_testkit::{Cloud, id};
use ovsdb_proto::Uuid;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::task::{JoinHandle, LocalSet};
use tokio::time::{Instant, sleep};

use super::dice::Dice;
use super::locks::Wish;
use super::neutron::Topology;
use super::ovn::Link;
use super::process::Agent;
use super::store::Store;
use ovn_lb_runtime::services::Port;

/// The moments in a request at which its agent can be killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    BeforeCommit,
    AfterCommit,
    AfterTransaction,
    BeforeReport,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Ovn,
    Neutron,
    Rest,
    StatusSocket,
    /// Each host has its own.
    StatusSocketOf(usize),
    GetSocket,
}

#[derive(Default)]
pub struct Faults {
    pub outages: BTreeMap<Service, Instant>,
    /// The percentage of calls that get no answer, whether they took effect or not.
    pub loss: usize,
    /// The most milliseconds by which a replica lags.
    pub lag: usize,
    /// What Octavia's REST API reads instead of its database.
    pub frozen: Option<Store>,
    /// Northbound skips every `wait`.
    pub unguarded: bool,
    /// Kills the next agent to get there.
    pub trap: Option<Step>,
    /// Neutron makes the next port only after its client has given up.
    pub late_port: bool,
    /// Neutron has just started, and lists no port until then.
    pub lists_nothing_until: Option<Instant>,
    /// The next report gets no answer; it is applied if this is true.
    pub unanswered_report: Option<bool>,
    /// Octavia answers 500 to this object's records, or Neutron 409 to a new owner for this port.
    pub refused: Option<Uuid>,
}

pub struct State {
    pub dice: Dice,
    pub faults: Faults,
    pub cloud: Cloud,
    pub links: Vec<Link>,
    pub wishes: Vec<Wish>,
    pub lock_released: Arc<Notify>,
    /// A process that hears nothing of its locks for now.
    pub deaf: Option<u64>,
    pub agents: BTreeMap<usize, Agent>,
    pub store: Store,
    pub topology: Topology,
    pub ports: BTreeMap<PortId, Port>,
    pub subports: BTreeMap<SubnetId, LinkPort>,
    /// The transactions that agents have sent.
    pub transactions: usize,
    /// Their reads of single load balancers from the REST API.
    pub rest_reads: usize,
    /// Their calls that change something in Neutron.
    pub neutron_writes: usize,
    /// Their messages on the status socket.
    pub reports: Vec<(Instant, Vec<Record>)>,
    /// The names of the rows that someone has damaged.
    pub damaged: BTreeSet<String>,
    pub was_octavia_restored: bool,
    pub violations: Vec<String>,
    pub trace: Vec<String>,
    pub cloud_changed: Arc<Notify>,
    pub epoch: Instant,
    ids: u64,
}

impl State {
    /// Scattered like real ids, and still short to read in a trace.
    pub fn fresh_id(&mut self) -> Uuid {
        self.ids += 1;
        id(self.ids + 100_000 * (1 + self.dice.below(9) as u64))
    }

    pub fn fresh_number(&mut self) -> u64 {
        self.ids += 1;
        self.ids
    }

    pub fn note(&mut self, what: impl Display) {
        let line = format!("{:8.3} {what}", self.epoch.elapsed().as_secs_f64());
        self.trace.push(line.replace("00000000-0000-4000-8000-000000", "#"));
    }

    pub fn violate(&mut self, what: String) {
        self.note(format_args!("VIOLATION: {what}"));
        self.violations.push(what);
    }

    pub fn is_down(&self, service: Service) -> bool {
        self.faults.outages.get(&service).is_some_and(|end| Instant::now() < *end)
    }

    pub fn take_down(&mut self, service: Service, time: Duration) {
        self.note(format_args!("{service:?} is down for {time:?}"));
        self.faults.outages.insert(service, Instant::now() + time);
        if service == Service::Ovn {
            self.disconnect(|_| true);
        }
    }

    pub fn loses(&mut self) -> bool {
        self.dice.chance(self.faults.loss)
    }
}

#[derive(Clone)]
pub struct Rig(Arc<Mutex<State>>);

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

impl Rig {
    /// Must be called within a `LocalSet`.
    pub fn new(seed: u64) -> Self {
        let mut cloud = Cloud::default();
        cloud.nb.monitor(Northbound::monitors());
        cloud.sb.monitor(Southbound::monitors());
        let (faults, links, agents, store, topology, ports, reports, violations, trace, cloud_changed) =
            Default::default();
        let rig = Self(Arc::new(Mutex::new(State {
            dice: Dice::new(seed),
            faults,
            cloud,
            links,
            wishes: Vec::new(),
            lock_released: Arc::default(),
            deaf: None,
            subports: BTreeMap::new(),
            agents,
            store,
            topology,
            ports,
            transactions: 0,
            rest_reads: 0,
            neutron_writes: 0,
            reports,
            damaged: BTreeSet::new(),
            was_octavia_restored: false,
            violations,
            trace,
            cloud_changed,
            epoch: Instant::now(),
            ids: 0,
        })));
        rig.lock().lay_out();
        rig.spawn(rig.clone().probe());
        rig.spawn(rig.clone().grant_locks());
        rig
    }

    /// Runs a test on a clock that jumps whenever all tasks wait.
    pub fn run<T>(seed: u64, test: impl AsyncFnOnce(&Rig) -> T) -> T {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        LocalSet::new().block_on(&runtime, async {
            let rig = Self::new(seed);
            let outcome = test(&rig).await;
            // Processes refer back to the rig.
            let state = &mut *rig.lock();
            (state.links, state.agents) = Default::default();
            outcome
        })
    }

    /// Runs a test among three agents, of which number 0 leads. Everything must be right at its end.
    pub fn stage(test: impl AsyncFnOnce(&Rig)) {
        Self::run(0, async |rig| {
            (0..3).for_each(|host| rig.start(host));
            sleep(seconds(5)).await;
            test(rig).await;
            rig.settle().await;
            let state = rig.lock();
            assert!(state.violations.is_empty(), "{}", state.trace.join("\n"));
        });
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn with<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        action(&mut self.lock())
    }

    /// Sleeps for up to this many milliseconds.
    pub async fn pause(&self, most: usize) {
        sleep(self.with(|state| state.dice.millis(most))).await;
    }

    /// The task outlives its caller, and a panic in it fails the run.
    pub fn spawn<T: 'static>(&self, task: impl Future<Output = T> + 'static) -> JoinHandle<Option<T>> {
        tokio::task::spawn_local(self.clone().watch(task))
    }

    pub async fn watch<T>(self, task: impl Future<Output = T>) -> Option<T> {
        let outcome = AssertUnwindSafe(task).catch_unwind().await;
        outcome.inspect_err(|_| self.lock().violate("a task panicked".into())).ok()
    }
}
