//! Has OVN forget the UDP flows of the members that another process took out, in case that process has ended.

use std::time::Duration;

use ovn_lb_core::World;
use ovn_lb_runtime::errors::Setback;

use super::task::{Next, Task};
use crate::agent::Agent;

pub(super) struct FlushForOthers;

impl Task for FlushForOthers {
    const PERIOD: Duration = Duration::from_secs(1);

    fn name(&self) -> &'static str {
        "flush_for_others"
    }

    fn complaint(&self) -> String {
        "cannot flush the flows of former UDP members".into()
    }

    async fn run(&mut self, Agent { cloud, .. }: &Agent) -> Result<Next, Setback> {
        for transactions in cloud.world.edit(World::take_deferred_of_others) {
            cloud.defer(transactions);
        }
        Ok(Next::AfterPeriod)
    }
}
