//! Makes the edits that the provider's own ports need. Under `ignore_lsp_down` a switch answers ARP for a VIP's port,
//! and then no client on that network gets through. And earlier releases left guests' ports without port security.

use std::collections::BTreeMap;
use std::time::Duration;

use ovn_lb_core::{PortEdit, Silence, port_edits};
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::services::unless_refused;
use tokio::time::sleep;
use tracing::{info, warn};

const INTERVAL: Duration = Duration::from_secs(2);

pub async fn run(cloud: &Cloud) {
    let mut asked = BTreeMap::new();
    loop {
        let (edits, queries) = cloud.replicas.read(|context| port_edits(&context));
        cloud.directory.ask(&queries);
        asked.retain(|port, edit| edits.get(port) == Some(edit));
        for (port, edit) in edits {
            if asked.contains_key(&port) {
                continue;
            }
            let what = match edit {
                PortEdit::Silence(Silence::NoPortSecurity) => "switch off port security on the VIP port",
                PortEdit::Silence(Silence::NoOwner) => "clear the owner of the VIP port",
                PortEdit::Secure | PortEdit::SecureAndSilence => "switch on port security on a guest's port",
            };
            let outcome = cloud.services.neutron.edit_port(port, edit).await;
            let outcome = outcome.inspect(|()| info!("had Neutron {what} {port}"));
            if let Err(cause) = unless_refused(outcome, format_args!("{what} {port}")) {
                warn!("cannot {what} {port} yet: {cause}");
                break;
            }
            asked.insert(port, edit);
        }
        sleep(INTERVAL).await;
    }
}
