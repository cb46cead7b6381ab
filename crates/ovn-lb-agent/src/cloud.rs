//! Puts a reconciler in front of the real services.

use std::sync::Arc;
use std::time::Duration;

use ovn_lb_core::Settings;

use crate::config::Config;
use crate::openstack::{NeutronClient, OctaviaClient, Service};
use crate::ovn::{Ovn, connected};
use crate::reconcile::Reconciler;
use crate::services::Services;
use crate::world::World;

/// How long a command keeps trying a database that has refused it, which is enough for an election.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Cloud {
    pub reconciler: Arc<Reconciler>,
    pub ovn: Ovn,
}

impl Cloud {
    /// Returns at once. The connections are made, and remade, in the background.
    pub fn new(config: &Config) -> Self {
        let mut settings = Settings::default();
        settings.allow_round_robin = config.agent.allow_round_robin;
        settings.attach_to_provider_networks = config.agent.attach_to_provider_networks;
        let world = Arc::new(World::new(settings));
        let ovn = Ovn::connect(config, &world);
        let services = Services {
            northbound: Arc::new(ovn.northbound.clone()),
            neutron: Arc::new(NeutronClient(Service::neutron(config))),
            octavia: Arc::new(OctaviaClient::new(config)),
        };
        Self { reconciler: Arc::new(Reconciler::new(world, services)), ovn }
    }

    /// For a command: waits for both replicas. Without Southbound it goes on, and members stay as they were.
    pub async fn loaded(&self) -> Result<(), String> {
        let northbound = async {
            connected(&self.ovn.northbound, PATIENCE).await.map_err(|cause| format!("cannot read Northbound: {cause}"))
        };
        let southbound = async {
            if let Err(cause) = connected(&self.ovn.southbound, PATIENCE).await {
                tracing::warn!("cannot read Southbound, so members' health is taken as Octavia shows it: {cause}");
            }
            Ok(())
        };
        tokio::try_join!(northbound, southbound).map(drop)
    }
}
