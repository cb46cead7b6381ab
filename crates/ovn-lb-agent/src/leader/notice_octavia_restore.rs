//! Notices that Octavia's database has gone back in time, at the cost of one small call now and then.

use std::time::Duration;

use ovn_lb_core::upkeep::{LatestUpdate, has_gone_back};
use ovn_lb_runtime::errors::Setback;
use tracing::warn;

use super::task::{Next, Task};
use crate::agent::Agent;

#[derive(Default)]
pub(super) struct NoticeOctaviaRestore {
    has_asked: bool,
    earlier: Option<LatestUpdate>,
}

impl Task for NoticeOctaviaRestore {
    const PERIOD: Duration = Duration::from_secs(10);

    fn name(&self) -> &'static str {
        "notice_octavia_restore"
    }

    fn complaint(&self) -> String {
        "cannot tell whether Octavia's database was restored".into()
    }

    async fn run(&mut self, Agent { cloud, progress, .. }: &Agent) -> Result<Next, Setback> {
        let latest = cloud.services.octavia.latest_update().await?;
        if self.has_asked && cloud.world.northbound(|rows| has_gone_back(self.earlier.as_ref(), latest.as_ref(), rows))
        {
            warn!("Octavia's database seems to have been restored from a backup; comparing everything again");
            let mut progress = progress.lock();
            progress.has_seen_restore = true;
            progress.has_compared_all = false;
        }
        *self = Self { has_asked: true, earlier: latest };
        Ok(Next::AfterPeriod)
    }
}
