//! Has Neutron distribute former members' floating IPs again, where the change that removed the member could not.
//! Northbound itself shows what is owed, so no outage or crash loses it.

use std::collections::BTreeSet;
use std::time::Duration;

use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::services::unless_refused;
use tokio::time::sleep;
use tracing::{info, warn};

const INTERVAL: Duration = Duration::from_secs(20);

pub async fn run(cloud: &Cloud) {
    let mut asked = BTreeSet::new();
    loop {
        // First, so that the repairs at the start of a term have put back the members that rows had lost.
        sleep(INTERVAL).await;
        let owed = cloud.replicas.northbound(|northbound| northbound.floating_ips_owed());
        asked = &asked & &owed;
        for id in &owed - &asked {
            let outcome = cloud.services.neutron.refresh_floating_ip(id).await;
            let outcome = outcome.inspect(|()| info!("gave back the floating IP {id} of a former member"));
            if let Err(cause) = unless_refused(outcome, format_args!("give back the floating IP {id}")) {
                warn!("cannot give back former members' floating IPs yet: {cause}");
                break;
            }
            asked.insert(id);
        }
    }
}
