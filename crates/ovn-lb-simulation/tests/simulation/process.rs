//! Agents and runs of the sync utility: their start, their death, and which agent leads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ovn_lb_core::{LoadBalancerId, Settings};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::rig::{Rig, State, Step, seconds};
use futures::FutureExt;
use ovn_lb_agent::server::Admissions;
use ovn_lb_agent::{agent, leader, worker};
use ovn_lb_runtime::chassis;
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::repair::Baseline;
use ovn_lb_runtime::replicas::{Observer, Replicas};
use ovn_lb_runtime::services::Services;
use ovn_lb_sync::entry::{Entry, Progress, SyncError};
use ovn_lb_sync::options::Options;
use ovn_lb_sync::run::Run;

/// One process's view of the fakes: it implements the traits of `services`.
pub struct Process {
    pub name: String,
    pub rig: Rig,
    pub replicas: Arc<Replicas>,
    /// Only agents have one.
    pub leading: Option<watch::Sender<bool>>,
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
    fn new(
        rig: &Rig,
        name: String,
        leading: Option<watch::Sender<bool>>,
        observer: Arc<dyn Observer>,
    ) -> (Cloud, Arc<Self>) {
        let (replicas, (known, killed)) = (Arc::new(Replicas::new(Settings::default(), observer)), Default::default());
        let this = Arc::new(Self { name, rig: rig.clone(), replicas: replicas.clone(), leading, known, killed });
        let services =
            Services { northbound: this.clone(), southbound: None, neutron: this.clone(), octavia: this.clone() };
        (Cloud::new(replicas, services), this)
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
        let is_trapped = self.leading.is_some() && state.faults.trap.take_if(|trap| *trap == step).is_some();
        if is_trapped {
            state.kill(self);
        }
        is_trapped
    }

    pub fn set_leading(&self, leading: bool) {
        self.leading.iter().for_each(|sender| sender.send_modify(|it| *it = leading));
    }
}

impl State {
    pub fn kill(&mut self, process: &Process) {
        self.note(format_args!("{} is killed", process.name));
        process.killed.cancel();
        self.agents.retain(|_, agent| !std::ptr::eq(&*agent.process, process));
        self.disconnect(|other| std::ptr::eq(other, process));
    }

    /// A free lock goes to the agent that has waited longest.
    pub fn elect(&mut self) {
        let mut candidates = self.links.iter().map(|link| &link.process).filter(|process| process.leading.is_some());
        if self.leader.is_none()
            && let Some(winner) = candidates.next().cloned()
        {
            self.note(format_args!("{} leads", winner.name));
            winner.set_leading(true);
            self.leader = Some(winner);
        }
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
        let (leading, is_leading) = watch::channel(false);
        let (running, process) = agent::Agent::new(|it| Process::new(self, format!("agent {host}"), Some(leading), it));
        let admissions = Arc::new(Admissions::new(running.clone(), || Box::pin(async { "fine".into() })));
        let agent = Agent { process, running, admissions };
        self.lock().agents.insert(host, agent.clone());
        self.spawn(async move {
            let (Agent { process, running, admissions }, progress) = (agent, Mutex::default());
            let serve = leader::serve(&running, &progress, seconds(600), is_leading);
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

    /// Gives the lock to another agent. The old leader hears of it only after `overlap`.
    pub async fn depose(&self, overlap: Duration) {
        let Some(old) = self.with(|state| state.leader.take()) else { return };
        self.with(|state| {
            state.links.sort_by_key(|link| Arc::ptr_eq(&link.process, &old));
            state.elect();
        });
        sleep(overlap).await;
        if !self.lock().leader.as_ref().is_some_and(|leader| Arc::ptr_eq(leader, &old)) {
            old.set_leading(false);
        }
    }

    pub async fn sync(&self, options: Options) -> Result<Vec<Entry>, SyncError> {
        let ((cloud, process), mut entries) =
            (Process::new(self, "sync".into(), None, Arc::new(())), Entries(Vec::new()));
        let run = async {
            while cloud.services.northbound.readiness().is_err() {
                sleep(seconds(1)).await;
            }
            let (baseline, loading) = (Baseline::take(&cloud.replicas), self.pause(1000).map(Ok));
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
