//! When OVN may probe another project's server. Its probes pass security groups, and all who monitor one port of a
//! server share one probe.

use std::net::{IpAddr, SocketAddr};

use crate::ovn::Northbound;
use crate::ovn::northbound::port::PortRow;
use crate::spec::{LoadBalancer, Member, PortId, Protocol, Timing};
use crate::topic::About;
use crate::world::asker::{Asker, Truth};

/// A server that is not known to be the load balancer's own.
pub(crate) struct Neighbour<'a> {
    pub spec: &'a LoadBalancer,
    pub northbound: &'a Northbound,
    pub id: PortId,
    pub port: &'a PortRow,
    pub address: IpAddr,
    /// Whether the load balancer's rows have it probed now.
    pub is_probed: bool,
}

impl<'a> Neighbour<'a> {
    /// One mapping serves every port number at an address, so each that the load balancer would probe must be fit.
    pub fn may_be_probed(&self, asker: &mut Asker<'a>, topics: &mut Vec<About>) -> Truth {
        topics.push(About::MonitorsOf(self.id));
        let mut truth = Truth::Yes;
        for pool in self.spec.pools.values().filter(|pool| pool.check().is_none()) {
            let Some(monitor) = &pool.monitor else { continue };
            let is_here = |it: &&Member| it.address.ip() == self.address || it.monitor_address == Some(self.address);
            for member in pool.members.values().filter(is_here) {
                let by_own_check = pool.only_borrows_tcp().then_some((pool.protocol, member.port));
                for (protocol, number) in by_own_check.into_iter().chain([pool.probe_target(member)]) {
                    let target = SocketAddr::new(self.address, number);
                    truth = truth.and(self.admits_its_subnet(protocol, target, asker));
                    truth = truth.and(self.disturbs_nobody(protocol, target, monitor.timing.within_limits(), asker));
                }
            }
        }
        truth
    }

    fn admits_its_subnet(&self, protocol: Protocol, target: SocketAddr, asker: &mut Asker<'a>) -> Truth {
        if !self.port.has_port_security() {
            return Truth::Yes;
        }
        let Some(subnet) = self.port.subnet_range_of(self.address) else { return Truth::No };
        let mut truth = Truth::No;
        for group in self.port.security_groups() {
            let rules = asker.ingress_rules(group);
            let admits = rules.map(|rules| rules.iter().any(|rule| rule.admits_all_of(subnet, protocol, target)));
            truth = truth.or(admits.into());
        }
        truth
    }

    /// The server's own project always has its way. Among the others, the first to probe it has.
    fn disturbs_nobody(&self, protocol: Protocol, target: SocketAddr, timing: Timing, asker: &mut Asker<'a>) -> Truth {
        let mut truth = Truth::Yes;
        for other in self.northbound.other_monitors_of(self.spec.id, self.id, protocol, target) {
            if other.timing == timing {
                continue;
            }
            let project = other.project.or_else(|| Some(asker.project_in_octavia(other.balancer)?.as_str()));
            let is_harmless = match project {
                None => Truth::Unknown,
                // Of two that began at the same moment, the lower id stays.
                Some(project) if project != self.port.project() && self.is_probed && self.spec.id < other.balancer => {
                    Truth::Yes
                }
                Some(project) => asker.is_own(self.spec, project),
            };
            truth = truth.and(is_harmless);
        }
        truth
    }
}
