//! Makes the edits that the provider's own ports need. Under `ignore_lsp_down` a switch answers ARP for a VIP's port,
//! and then no client on that network gets through. And earlier releases left guests' ports without port security.

use std::collections::BTreeMap;
use std::time::Duration;

use ovn_lb_core::PortId;
use ovn_lb_core::upkeep::{PortEdit, Silence, port_edits};
use ovn_lb_runtime::errors::Setback;
use ovn_lb_runtime::services::unless_refused;
use tracing::info;

use super::task::{Next, Task};
use crate::agent::Agent;

#[derive(Default)]
pub(super) struct TendPorts {
    asked: BTreeMap<PortId, PortEdit>,
}

impl Task for TendPorts {
    const PERIOD: Duration = Duration::from_secs(2);

    fn name(&self) -> &'static str {
        "tend_ports"
    }

    fn complaint(&self) -> String {
        "cannot edit the provider's ports yet".into()
    }

    async fn run(&mut self, Agent { cloud, .. }: &Agent) -> Result<Next, Setback> {
        let (edits, queries) = cloud.world.context(|context| port_edits(&context));
        cloud.directory.ask(&queries);
        self.asked.retain(|port, edit| edits.get(port) == Some(edit));
        for (port, edit) in edits {
            if self.asked.contains_key(&port) {
                continue;
            }
            let what = match edit {
                PortEdit::Silence(Silence::NoPortSecurity) => "switch off port security on the VIP port",
                PortEdit::Silence(Silence::NoOwner) => "clear the owner of the VIP port",
                PortEdit::Secure | PortEdit::SecureAndSilence => "switch on port security on a guest's port",
            };
            let outcome = cloud.services.neutron.edit_port(port, edit).await;
            let outcome = outcome.inspect(|()| info!("had Neutron {what} {port}"));
            unless_refused(outcome, format_args!("{what} {port}"))?;
            self.asked.insert(port, edit);
        }
        Ok(Next::AfterPeriod)
    }
}
