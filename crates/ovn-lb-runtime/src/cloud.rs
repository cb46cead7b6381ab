//! Puts the parts together.

use std::sync::Arc;

use crate::cleanup::Cleanup;
use crate::committer::Committer;
use crate::config::Config;
use crate::directory::Directory;
use crate::executor::Executor;
use crate::health_reports::HealthReports;
use crate::openstack::{NeutronClient, OctaviaClient, Service};
use crate::ovn::Ovn;
use crate::probe_ports::ProbePorts;
use crate::prober_ports::ProberPorts;
use crate::repair::Repairer;
use crate::replicas::{Observer, Replicas};
use crate::reporter::Reporter;
use crate::services::Services;

/// One process's hold on a cloud.
pub struct Cloud {
    pub replicas: Arc<Replicas>,
    pub services: Services,
    pub directory: Arc<Directory>,
    pub executor: Arc<Executor>,
    pub cleanup: Cleanup,
    pub reporter: Arc<Reporter>,
    pub health: Arc<HealthReports>,
    pub repairer: Repairer,
}

impl Cloud {
    /// Returns at once. The connections are made, and remade, in the background.
    pub fn connect(config: &Config, observer: Arc<dyn Observer>) -> (Self, Ovn) {
        Self::connect_with(config, observer, OctaviaClient::new(config))
    }

    /// The same, with a client that may have its token already.
    pub fn connect_with(config: &Config, observer: Arc<dyn Observer>, octavia: OctaviaClient) -> (Self, Ovn) {
        let replicas = Arc::new(Replicas::new(config.agent.settings, observer));
        let ovn = Ovn::connect(config, &replicas);
        let services = Services {
            northbound: Arc::new(ovn.northbound.clone()),
            southbound: Some(Arc::new(ovn.southbound.clone())),
            neutron: Arc::new(NeutronClient(Service::neutron(config))),
            octavia: Arc::new(octavia),
        };
        (Self::new(replicas, services), ovn)
    }

    pub fn new(replicas: Arc<Replicas>, services: Services) -> Self {
        let probe_ports = Arc::new(ProbePorts::new(replicas.clone(), services.neutron.clone()));
        let directory = Arc::new(Directory::new(replicas.clone(), services.neutron.clone(), services.octavia.clone()));
        let executor = Arc::new(Executor {
            directory: directory.clone(),
            replicas: replicas.clone(),
            neutron: services.neutron.clone(),
            southbound: services.southbound.clone(),
            probe_ports: probe_ports.clone(),
            committer: Committer::new(services.northbound.clone()),
        });
        let prober_ports = Arc::new(ProberPorts::new(replicas.clone(), services.clone()));
        let cleanup = Cleanup { replicas: replicas.clone(), services: services.clone(), probe_ports, prober_ports };
        let reporter = Arc::new(Reporter::new(services.octavia.clone()));
        let health = Arc::new(HealthReports::new(reporter.clone()));
        let repairer = Repairer {
            replicas: replicas.clone(),
            octavia: services.octavia.clone(),
            executor: executor.clone(),
            health: health.clone(),
            cleanup: cleanup.clone(),
            unconfirmed: Default::default(),
        };
        Self { replicas, services, directory, executor, cleanup, reporter, health, repairer }
    }
}
