//! Listens to the probers' heartbeats, and shares the work among those that are alive.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ovn_lb_core::prober::{ProberRows, RowName, review_probers};
use ovn_lb_runtime::errors::Setback;
use ovn_lb_runtime::services::Claim;
use tokio::time::Instant;
use tracing::{info, warn};

use super::task::{Next, Task};
use crate::agent::Agent;

/// A heartbeat is the prober's theft of a lock that the leader holds.
struct Heartbeat {
    claim: Claim,
    is_armed: bool,
    was_heard: bool,
    since: Instant,
}

impl Heartbeat {
    fn new(claim: Claim) -> Self {
        Self { claim, is_armed: false, was_heard: false, since: Instant::now() }
    }

    fn check(&mut self) {
        // The first change is only the grant of the lock.
        if self.claim.held.has_changed().unwrap_or(false) && std::mem::replace(&mut self.is_armed, true) {
            self.was_heard = true;
            self.since = Instant::now();
        }
        self.claim.held.mark_unchanged();
    }
}

#[derive(Default, PartialEq)]
enum OnDuty {
    #[default]
    NoWork,
    Nobody,
    Chassis(BTreeSet<String>),
}

#[derive(Default)]
pub(super) struct ListenToProbers {
    heartbeats: BTreeMap<RowName, Heartbeat>,
    logged: OnDuty,
}

impl Task for ListenToProbers {
    const PERIOD: Duration = Duration::from_millis(500);
    const DELAY: Duration = Duration::ZERO;

    fn name(&self) -> &'static str {
        "listen_to_probers"
    }

    fn complaint(&self) -> String {
        "cannot record which probers are alive".into()
    }

    async fn run(&mut self, Agent { cloud, .. }: &Agent) -> Result<Next, Setback> {
        let (ports, heartbeats) = (&cloud.prober_ports, &mut self.heartbeats);
        let operations = ports.rows(|rows| {
            let names: BTreeSet<_> = rows.probers().map(|(prober, _)| RowName::of_chassis(&prober.chassis)).collect();
            heartbeats.retain(|name, _| names.contains(name));
            for name in names {
                let listen = || Heartbeat::new(cloud.services.northbound.lock(&name.to_string()));
                heartbeats.entry(name).or_insert_with(listen).check();
            }
            review_probers(rows, |name| {
                heartbeats.get(&name).map(|it| (it.since.elapsed(), it.was_heard)).unwrap_or_default()
            })
        });
        ports.write(operations).await?;
        ports.rows(|rows| self.log_duty(rows));
        Ok(Next::AfterPeriod)
    }
}

impl ListenToProbers {
    fn log_duty(&mut self, rows: &ProberRows) {
        let busy: BTreeSet<_> = rows.trunk_numbers().filter_map(|number| Some(rows.on_duty(number)?.chassis)).collect();
        let now = if !rows.has_work() {
            OnDuty::NoWork
        } else if busy.is_empty() {
            OnDuty::Nobody
        } else {
            OnDuty::Chassis(busy)
        };
        if now == self.logged {
            return;
        }
        match &now {
            OnDuty::Chassis(all) => all.iter().for_each(|chassis| info!("the prober on {chassis} is on duty")),
            OnDuty::Nobody if !rows.has_probers() => {
                warn!("no prober runs, so the members of its monitors are not probed")
            }
            OnDuty::Nobody | OnDuty::NoWork => {}
        }
        self.logged = now;
    }
}
