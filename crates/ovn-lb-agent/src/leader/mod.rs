//! What one agent does for the whole cloud, besides following events. Each task has a file.

mod compare_with_octavia;
pub(crate) mod count_fleet;
mod count_traffic;
mod delete_unused_ports;
mod election;
pub(crate) mod finish_stuck_requests;
mod flush_for_others;
mod give_back_floating_ips;
mod listen_to_probers;
pub(crate) mod maintenance;
mod notice_octavia_restore;
mod provide_prober_ports;
mod task;
mod tend_ports;

use std::sync::Arc;
use std::time::Duration;

use ovn_lb_runtime::config::Config;
use tokio::sync::watch;
use tracing::info;

use self::compare_with_octavia::CompareWithOctavia;
use self::count_fleet::CountFleet;
use self::count_traffic::{CountTraffic, ReviewMeters};
use self::delete_unused_ports::DeleteUnusedPorts;
use self::finish_stuck_requests::FinishStuckRequests;
use self::flush_for_others::FlushForOthers;
use self::give_back_floating_ips::GiveBackFloatingIps;
use self::listen_to_probers::ListenToProbers;
use self::notice_octavia_restore::NoticeOctaviaRestore;
use self::provide_prober_ports::ProvideProberPorts;
use self::task::drive;
pub use self::task::{LastRun, Progress};
use self::tend_ports::TendPorts;
use crate::agent::Agent;
use crate::statistics::Books;

pub struct Duties<'a> {
    /// The pause before a maintenance task that was refused runs again.
    pub maintenance_interval: Duration,
    /// Given where metrics are served. Counting for them takes connections of its own.
    pub count_with: Option<&'a Config>,
    /// Given where meters may report.
    pub books: Option<Arc<Books>>,
}

/// Stands for election for ever, and serves each term that it wins.
pub async fn run(agent: &Agent, duties: Duties<'_>) {
    let leading = watch::Sender::new(false);
    tokio::join!(biased; election::run(&agent.cloud.services, &leading), serve_terms(agent, duties, leading.subscribe()));
}

/// Any change of `leading` ends a term.
async fn serve_terms(agent: &Agent, duties: Duties<'_>, mut leading: watch::Receiver<bool>) {
    // In a large cloud a comparison outlasts many elections, so these two keep their state between terms.
    let (mut comparison, mut restores) = (CompareWithOctavia::default(), NoticeOctaviaRestore::default());
    while leading.wait_for(|leading| *leading).await.is_ok() {
        info!("this agent is the leader now");
        agent.set_leading(true);
        let lasting = async { tokio::join!(biased; drive(agent, &mut comparison), drive(agent, &mut restores)) };
        tokio::select! {
            biased;
            _ = leading.changed() => {}
            _ = async { tokio::join!(biased; tasks_of_one_term(agent, &duties), lasting) } => {}
        }
        agent.set_leading(false);
        *agent.progress.lock() = Progress::default();
        info!("this agent is no longer the leader");
    }
}

async fn tasks_of_one_term(agent: &Agent, duties: &Duties<'_>) {
    async fn fresh(agent: &Agent, mut task: impl task::Task) {
        drive(agent, &mut task).await;
    }
    let count = async {
        if let Some(config) = duties.count_with {
            fresh(agent, CountFleet::connect(config)).await;
        }
    };
    let meters = async {
        if let Some(books) = &duties.books {
            books.begin_term();
            tokio::join!(biased; fresh(agent, ReviewMeters(books)), fresh(agent, CountTraffic(books.clone())));
        }
    };
    tokio::join!(
        biased;
        fresh(agent, FinishStuckRequests::default()),
        fresh(agent, ListenToProbers::default()),
        fresh(agent, ProvideProberPorts::new()),
        maintenance::run(agent, duties.maintenance_interval),
        fresh(agent, DeleteUnusedPorts::new()),
        fresh(agent, GiveBackFloatingIps::default()),
        fresh(agent, FlushForOthers),
        fresh(agent, TendPorts::default()),
        count,
        meters,
    );
}
