//! Puts the parts together.

use std::sync::Arc;

use crate::committer::Committer;
use crate::config::Config;
use crate::directory::Directory;
use crate::openstack::{NeutronClient, OctaviaClient, Service};
use crate::ovn;
use crate::probe_ports::ProbePorts;
use crate::prober_ports::ProberPorts;
use crate::reporter::Reporter;
use crate::services::Services;
use crate::world::{Alarm, SharedWorld};

/// One process's hold on a cloud.
pub struct Cloud {
    pub world: Arc<SharedWorld>,
    pub services: Services,
    pub directory: Arc<Directory>,
    pub committer: Committer,
    pub probe_ports: ProbePorts,
    pub prober_ports: ProberPorts,
    pub reporter: Reporter,
}

impl Cloud {
    /// Returns at once. The connections are made, and remade, in the background.
    pub fn connect(config: &Config, alarm: Alarm, octavia: Arc<OctaviaClient>) -> Self {
        let world = Arc::new(SharedWorld::new(config.agent.settings, alarm));
        let neutron = Arc::new(NeutronClient(Service::neutron(config)));
        let services = Services {
            northbound: Arc::new(ovn::follow_northbound(config, &world)),
            southbound: Arc::new(ovn::follow_southbound(config, &world)),
            trunks: neutron.clone(),
            neutron,
            octavia,
        };
        Self::new(world, services)
    }

    pub fn new(world: Arc<SharedWorld>, services: Services) -> Self {
        Self {
            directory: Arc::new(Directory::new(world.clone(), services.neutron.clone(), services.octavia.clone())),
            committer: Committer::new(services.northbound.clone()),
            probe_ports: ProbePorts::new(world.clone(), services.neutron.clone()),
            prober_ports: ProberPorts::new(world.clone(), services.clone()),
            reporter: Reporter::new(services.octavia.clone()),
            world,
            services,
        }
    }
}
