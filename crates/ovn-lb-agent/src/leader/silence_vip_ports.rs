//! Stops switches from answering ARP for VIP ports. They do under `ignore_lsp_down`, and then no client on the VIP's
//! own network gets through. Elsewhere the ports keep their security groups, which admit a member that reaches itself.

use std::collections::BTreeSet;
use std::time::Duration;

use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::services::unless_refused;
use tokio::time::sleep;
use tracing::{info, warn};

const INTERVAL: Duration = Duration::from_secs(2);

pub async fn run(cloud: &Cloud) {
    let mut asked = BTreeSet::new();
    loop {
        let announced = cloud.replicas.northbound(|northbound| northbound.announced_vip_ports());
        asked = &asked & &announced;
        for port in &announced - &asked {
            let outcome = cloud.services.neutron.silence_port(port).await;
            let outcome = outcome.inspect(|()| info!("switched off port security on the VIP port {port}"));
            if let Err(cause) = unless_refused(outcome, format_args!("switch off port security on {port}")) {
                warn!("cannot stop OVN from answering ARP for VIPs yet: {cause}");
                break;
            }
            asked.insert(port);
        }
        sleep(INTERVAL).await;
    }
}
