//! Agents and runs of the sync utility: their start and their death.

use std::collections::BTreeMap;
use std::sync::Arc;

use ovn_lb_core::{GracePeriod, LoadBalancerId, Settings};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::ovn::{Southbound, not_connected};
use super::rig::{Rig, State, Step, seconds};
use futures::FutureExt;
use ovn_lb_agent::server::Admissions;
use ovn_lb_agent::{agent, leader, worker};
use ovn_lb_runtime::chassis;
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::services::Services;
use ovn_lb_runtime::world::{Alarm, SharedWorld, no_alarm};
use ovn_lb_sync::entry::{Entry, Progress, SyncError};
use ovn_lb_sync::options::Options;
use ovn_lb_sync::run::Run;
use ovsdb_proto::ConnectionState;

/// One process's view of the fakes: it implements the traits of `services`.
pub struct Process {
    pub name: String,
    pub rig: Rig,
    /// No other process has had it.
    pub number: u64,
    pub is_agent: bool,
    pub world: Arc<SharedWorld>,
    pub northbound: watch::Sender<ConnectionState>,
    pub southbound: watch::Sender<ConnectionState>,
    /// The latest request for each load balancer that the process can know of.
    pub known: Mutex<BTreeMap<LoadBalancerId, u64>>,
    killed: CancellationToken,
}

#[derive(Clone)]
pub struct Agent {
    pub process: Arc<Process>,
    pub running: Arc<agent::Agent>,
    pub admissions: Arc<Admissions>,
}

impl Process {
    pub fn new(rig: &Rig, name: String, is_agent: bool, alarm: Alarm) -> (Cloud, Arc<Self>) {
        let mut settings = Settings::default();
        settings.restore_grace_period = GracePeriod(seconds(20));
        let world = Arc::new(SharedWorld::new(settings, alarm));
        world.edit(|world, _| world.northbound_monitors("7.11.0", |_, _, _| false));
        let this = Arc::new(Self {
            name,
            rig: rig.clone(),
            number: rig.lock().fresh_number(),
            is_agent,
            world: world.clone(),
            northbound: watch::Sender::new(not_connected()),
            southbound: watch::Sender::new(not_connected()),
            known: Mutex::default(),
            killed: CancellationToken::new(),
        });
        let services = Services {
            northbound: this.clone(),
            southbound: Arc::new(Southbound(this.clone())),
            neutron: this.clone(),
            trunks: this.clone(),
            octavia: this.clone(),
        };
        (Cloud::new(world, services), this)
    }

    /// `work` is dropped, wherever it is, when the process is killed.
    pub async fn while_alive<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.killed.cancelled() => None,
            outcome = work => Some(outcome),
        }
    }

    /// Returns whether the process was killed here.
    pub fn dies_at(&self, step: Step) -> bool {
        let mut state = self.rig.lock();
        let is_trapped = self.is_agent && state.faults.trap.take_if(|trap| *trap == step).is_some();
        if is_trapped {
            state.kill(self);
        }
        is_trapped
    }
}

impl State {
    pub fn kill(&mut self, process: &Process) {
        self.note(format_args!("{} is killed", process.name));
        process.killed.cancel();
        self.agents.retain(|_, agent| !std::ptr::eq(&*agent.process, process));
        self.disconnect(|other| std::ptr::eq(other, process));
    }
}

struct Entries(Vec<Entry>);

impl Progress for Entries {
    fn expect(&mut self, _: usize) {}

    fn visited(&mut self, entry: Entry) {
        self.0.push(entry);
    }
}

impl Rig {
    /// Starts the host's agent, unless it runs.
    pub fn start(&self, host: usize) {
        if self.lock().agents.contains_key(&host) {
            return;
        }
        let mut made = None;
        let running = agent::Agent::new(|alarm| {
            let (cloud, process) = Process::new(self, format!("agent {host}"), true, alarm);
            made = Some(process);
            cloud
        });
        let process = made.unwrap();
        let admissions = Arc::new(Admissions::new(running.clone(), || Box::pin(async { "fine".into() })));
        let agent = Agent { process, running, admissions };
        self.lock().agents.insert(host, agent.clone());
        self.spawn(async move {
            let Agent { process, running, admissions } = agent;
            let serve = leader::run(&running, leader::Duties { maintenance_interval: seconds(600), count_with: None, books: None });
            let clean = admissions.vip_ports.clean_up_abandoned();
            let life = async { tokio::join!(biased; process.replicate(), serve, worker::work(&running), clean, chassis::follow(&running.cloud)) };
            process.while_alive(life).await;
        });
    }

    pub fn agent(&self, host: usize) -> Option<Agent> {
        self.lock().agents.get(&host).cloned()
    }

    pub fn kill(&self, host: usize) {
        self.agent(host).into_iter().for_each(|agent| self.lock().kill(&agent.process));
    }

    pub async fn sync(&self, options: Options) -> Result<Vec<Entry>, SyncError> {
        let ((cloud, process), mut entries) =
            (Process::new(self, "sync".into(), false, no_alarm()), Entries(Vec::new()));
        let run = async {
            while cloud.committer.require_northbound().is_err() {
                sleep(seconds(1)).await;
            }
            let (baseline, loading) = (cloud.world.baseline(), self.pause(1000).map(Ok));
            Run { cloud: &cloud, options: &options }.all(baseline, loading, &mut entries, std::future::pending()).await
        };
        let outcome = tokio::select! {
            biased;
            () = process.replicate() => unreachable!(),
            outcome = run => outcome,
        };
        self.lock().kill(&process);
        outcome.map(|()| entries.0)
    }
}
