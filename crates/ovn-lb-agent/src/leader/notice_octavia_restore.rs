//! Notices that Octavia's database has gone back in time, at the cost of one small call now and then.

use std::time::Duration;

use ovn_lb_core::ProvisioningStatus;
use ovn_lb_runtime::services::LatestUpdate;
use tokio::time::sleep;

use crate::agent::Agent;

const INTERVAL: Duration = Duration::from_secs(10);

/// Returns when the load balancer that was updated last is one that cannot be, unless the database was restored.
pub async fn run(Agent { cloud, events, .. }: &Agent) {
    let has_rows = |it: &LatestUpdate| cloud.replicas.northbound(|northbound| northbound.has_provider_rows(it.id));
    let mut earlier: Option<Option<LatestUpdate>> = None;
    loop {
        if events.is_leading()
            && let Ok(now) = cloud.services.octavia.latest_update().await
        {
            let is_ours = |it: &LatestUpdate| it.provider.as_deref() == Some("ovn");
            let has_changed = earlier.as_ref().is_some_and(|earlier| *earlier != now);
            // Rows are written before the report, and only a deletion takes the latest update away.
            let has_come_back = now
                .as_ref()
                .is_some_and(|it| is_ours(it) && it.provisioning_status == ProvisioningStatus::Active && !has_rows(it));
            let is_undone = earlier.iter().flatten().any(|was| match &now {
                Some(now) if now.id == was.id => now.updated_at < was.updated_at,
                now => has_rows(was) && now.as_ref().is_none_or(|now| now.updated_at < was.updated_at),
            });
            if has_changed && (has_come_back || is_undone) {
                return;
            }
            earlier = Some(now);
        }
        sleep(INTERVAL).await;
    }
}
