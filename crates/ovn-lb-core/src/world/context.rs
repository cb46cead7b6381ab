//! Everything besides the spec that planning reads.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use ipnet::IpNet;

use super::knowledge::{Knowledge, Subnet};
use super::questions::{PortAnswers, Question};
use crate::ovn::{Northbound, Southbound};
use crate::settings::Settings;
use crate::spec::{LoadBalancer, NetworkId, PortId, SubnetId, Vip};

/// Later than any deadline. Without a clock, nothing is waited for.
const NO_CLOCK: Duration = Duration::from_secs(u32::MAX as u64);

static NO_KNOWLEDGE: LazyLock<Knowledge> = LazyLock::new(Knowledge::default);
static NO_ANSWERS: LazyLock<PortAnswers> = LazyLock::new(PortAnswers::default);

/// The surroundings of one load balancer. What they do not tell is asked for, or left as it is.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    /// Rows and topology.
    pub northbound: &'a Northbound,
    /// What Southbound, Neutron and Octavia have said.
    pub knowledge: &'a Knowledge,
    /// What Neutron has said about ports for this one plan.
    pub answers: &'a PortAnswers,
    /// The operator's choices.
    pub settings: Settings,
    /// The time, on any clock that never goes back.
    pub now: Duration,
}

impl<'a> Context<'a> {
    /// A context that knows Northbound alone, so members' health stays as it is.
    pub fn new(northbound: &'a Northbound) -> Self {
        Self {
            northbound,
            knowledge: &NO_KNOWLEDGE,
            answers: &NO_ANSWERS,
            settings: Settings::default(),
            now: NO_CLOCK,
        }
    }

    /// Probe results, unless Southbound is away.
    pub(crate) fn southbound(&self) -> Option<&'a Southbound> {
        self.knowledge.is_southbound_current.then_some(&self.knowledge.southbound)
    }

    fn fetched(&self, subnet: SubnetId) -> Result<Option<Subnet>, Question> {
        self.knowledge.subnets.get(&subnet).copied().ok_or(Question::Subnet(subnet))
    }

    pub(crate) fn network_of(&self, subnet: SubnetId) -> Result<Option<NetworkId>, Question> {
        match self.northbound.network_of(subnet) {
            Some(network) => Ok(Some(network)),
            None => Ok(self.fetched(subnet)?.map(|subnet| subnet.network)),
        }
    }

    pub(crate) fn cidr_of(&self, subnet: SubnetId) -> Result<Option<IpNet>, Question> {
        match self.northbound.cidr_of(subnet) {
            Some(cidr) => Ok(Some(cidr)),
            None => Ok(self.fetched(subnet)?.map(|subnet| subnet.cidr)),
        }
    }

    /// All VIPs are on one network.
    pub(crate) fn vip_network(&self, spec: &LoadBalancer) -> Option<NetworkId> {
        let of_port = |vip: &Vip| self.northbound.port(vip.port?)?.1.network();
        let in_octavia = || self.knowledge.tenancy.vips_of(spec.id).iter().find_map(|vip| vip.network);
        spec.vips().find_map(|vip| vip.network).or_else(|| spec.vips().find_map(of_port)).or_else(in_octavia)
    }

    /// Whether the VIP's port still reserves its address. A tenant can delete that port, or give it another.
    pub(crate) fn is_reserved(&self, vip: &Vip) -> bool {
        let holds_it = |port| self.northbound.port(port).is_some_and(|(_, row)| row.ips().any(|ip| ip == vip.address));
        vip.port.is_none_or(holds_it)
    }

    /// The port that has a VIP's address now, as its own or as a floating IP, if that is not the VIP's port.
    pub(crate) fn rival_of(&self, spec: &LoadBalancer, vip: &Vip) -> Option<PortId> {
        if self.is_reserved(vip) {
            return None;
        }
        let network = self.vip_network(spec)?;
        let port = self.northbound.port_at(network, vip.address).map(|(id, _)| id);
        port.or_else(|| self.northbound.port_behind(network, vip.address))
    }

    /// The subnet of a VIP whose range holds the address.
    pub(crate) fn vip_subnet_for(&self, spec: &LoadBalancer, address: IpAddr) -> Result<Option<SubnetId>, Question> {
        for subnet in spec.vips().filter_map(|vip| vip.subnet) {
            if self.cidr_of(subnet)?.is_some_and(|cidr| cidr.contains(&address)) {
                return Ok(Some(subnet));
            }
        }
        Ok(None)
    }
}
