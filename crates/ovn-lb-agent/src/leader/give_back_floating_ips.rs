//! Has Neutron distribute former members' floating IPs again, where the change that removed the member could not.
//! Northbound itself shows what is owed, so no outage or crash loses it.

use std::collections::BTreeSet;
use std::time::Duration;

use ovn_lb_core::FloatingIpId;
use ovn_lb_runtime::errors::Setback;
use ovn_lb_runtime::services::unless_refused;
use tracing::info;

use super::task::{Next, Task};
use crate::agent::Agent;

#[derive(Default)]
pub(super) struct GiveBackFloatingIps {
    asked: BTreeSet<FloatingIpId>,
}

impl Task for GiveBackFloatingIps {
    const PERIOD: Duration = Duration::from_secs(20);
    /// The repairs at the start of a term must first put back the members that rows had lost.
    const DELAY: Duration = Duration::from_secs(22);

    fn name(&self) -> &'static str {
        "give_back_floating_ips"
    }

    fn complaint(&self) -> String {
        "cannot give back former members' floating IPs yet".into()
    }

    async fn run(&mut self, Agent { cloud, .. }: &Agent) -> Result<Next, Setback> {
        let owed = cloud.world.northbound(|northbound| northbound.floating_ips_owed());
        self.asked.retain(|id| owed.contains(id));
        for id in &owed - &self.asked {
            let outcome = cloud.services.neutron.refresh_floating_ip(id).await;
            let outcome = outcome.inspect(|()| info!("gave back the floating IP {id} of a former member"));
            unless_refused(outcome, format_args!("give back the floating IP {id}"))?;
            self.asked.insert(id);
        }
        Ok(Next::AfterPeriod)
    }
}
