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
use crate::leader::Leader;
use crate::reconcile::Reconciler;
use crate::server::Desk;
use crate::services::Services;
use crate::sync::{Entry, Options, Progress, Run, SyncError};
use crate::world::World;

/// One process's view of the fakes: it implements the traits of `services`.
pub struct Process {
    pub name: String,
    pub rig: Rig,
    pub world: Arc<World>,
    /// Only agents have one.
    pub leading: Option<watch::Sender<bool>>,
    /// The latest request for each load balancer that the process can know of.
    pub known: Mutex<BTreeMap<LoadBalancerId, u64>>,
    killed: CancellationToken,
}

#[derive(Clone)]
pub struct Agent {
    pub process: Arc<Process>,
    pub reconciler: Arc<Reconciler>,
    pub desk: Arc<Desk>,
}

impl Process {
    fn new(rig: &Rig, name: String, leading: Option<watch::Sender<bool>>) -> (Arc<Self>, Arc<Reconciler>) {
        let (world, (known, killed)) = (Arc::new(World::new(Settings::default())), Default::default());
        let this = Arc::new(Self { name, rig: rig.clone(), world: world.clone(), leading, known, killed });
        let services = Services { northbound: this.clone(), neutron: this.clone(), octavia: this.clone() };
        (this, Arc::new(Reconciler::new(world, services)))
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

impl Progress for Vec<Entry> {
    fn expect(&mut self, _: usize) {}

    fn visited(&mut self, entry: Entry) {
        self.push(entry);
    }
}

impl Rig {
    /// Starts the host's agent, unless it runs.
    pub fn start(&self, host: usize) {
        if self.lock().agents.contains_key(&host) {
            return;
        }
        let (leading, is_leading) = watch::channel(false);
        let (process, reconciler) = Process::new(self, format!("agent {host}"), Some(leading));
        let desk = Arc::new(Desk::new(reconciler.clone(), || "fine".into()));
        self.lock()
            .agents
            .insert(host, Agent { process: process.clone(), reconciler: reconciler.clone(), desk: desk.clone() });
        self.spawn(async move {
            let standing = Mutex::default();
            let leader = Leader { reconciler: &reconciler, standing: &standing, maintenance_interval: seconds(600) };
            let (serve, clean) = (leader.serve(is_leading), desk.clean_up_abandoned());
            let life = async { tokio::join!(biased; process.replicate(), serve, reconciler.work(), clean) };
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
        let ((process, reconciler), mut entries) = (Process::new(self, "sync".into(), None), Vec::new());
        let run = async {
            while reconciler.services.northbound.readiness().is_err() {
                sleep(seconds(1)).await;
            }
            Run { reconciler: &reconciler, options: &options }.all(&mut entries, std::future::pending()).await
        };
        let outcome = tokio::select! {
            biased;
            () = process.replicate() => unreachable!(),
            outcome = run => outcome,
        };
        self.lock().kill(&process);
        outcome.map(|()| entries)
    }
}
