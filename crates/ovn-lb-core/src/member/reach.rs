//! Whether the prober may be sent to an address, and by which port.

use std::collections::BTreeMap;
use std::net::IpAddr;

use uuid::Uuid;

use crate::ovn::Northbound;
use crate::ovn::northbound::port::{PortRow, PortType};
use crate::ovn::prober_rows::records::{Link, LinkPort};
use crate::spec::{NetworkId, SubnetId};
use crate::topic::About;

pub(super) const ANOTHER_PROJECTS: &str = "its port belongs to another project";

#[derive(Clone, Debug)]
pub(crate) enum Reach {
    /// The prober has no business there.
    NotNeeded,
    /// With the reason.
    Barred(&'static str),
    Via(Route),
}

#[derive(Clone, Debug)]
pub(crate) struct Route {
    pub subnet: SubnetId,
    pub way: Way,
    /// Where the server runs, if that is one known host.
    pub host: Option<String>,
    /// Every server that could answer is switched off.
    pub is_off: bool,
}

/// The prober's way into a subnet.
#[derive(Clone, Debug)]
pub(crate) enum Way {
    NoProber,
    /// With the reason.
    Closed(String),
    /// Its port is being made.
    Pending,
    /// With the row of that port.
    Open(Uuid, LinkPort),
}

/// Each subnet's way is looked up once for a load balancer.
#[derive(Default)]
pub(crate) struct Ways(BTreeMap<SubnetId, Way>);

impl Ways {
    pub fn to(&mut self, subnet: SubnetId, northbound: &Northbound, topics: &mut Vec<About>) -> Way {
        self.0.entry(subnet).or_insert_with(|| Way::to(subnet, northbound, topics)).clone()
    }
}

impl Way {
    fn to(subnet: SubnetId, northbound: &Northbound, topics: &mut Vec<About>) -> Self {
        let rows = northbound.prober_rows();
        topics.extend([About::Probers, About::Link(subnet)]);
        if !rows.has_probers() {
            return Self::NoProber;
        }
        if let Some(network) = rows.physical_network_of(subnet)
            && !rows.probers().any(|(prober, _)| prober.reaches(Some(&network)))
        {
            return match rows.link_port(subnet) {
                Some(_) => Self::NoProber,
                None => Self::Closed(format!("no prober's chassis has the physical network {network:?}")),
            };
        }
        match rows.link(subnet) {
            Some(Link::Ready(link)) => {
                topics.push(About::Port(link.id));
                northbound.port(link.id).map_or(Self::Pending, |(row, _)| Self::Open(row, link))
            }
            Some(Link::Refused(why)) => Self::Closed(format!("Neutron refuses the prober a port on its subnet: {why}")),
            Some(Link::Begun) | None => Self::Pending,
        }
    }
}

/// The ports that may answer at an address: the one that has it, and those with a pair for it unless that is a server's.
pub(super) fn answering_at<'a>(
    northbound: &'a Northbound,
    network: NetworkId,
    address: IpAddr,
    port: Option<&'a PortRow>,
    topics: &mut Vec<About>,
) -> Result<Vec<&'a PortRow>, &'static str> {
    // A metadata port ends on the prober's own host.
    if port.is_some_and(|port| port.kind == PortType::Localport || port.vip_of().is_some() || port.is_neutrons()) {
        return Err("its port is no server's");
    }
    let mut ports = Vec::from_iter(port);
    if !port.is_some_and(PortRow::is_a_servers) {
        topics.push(About::AddressPairs(network));
        ports.extend(northbound.ports_with_pair(network, address));
    }
    if ports.is_empty() { Err("no port has its address") } else { Ok(ports) }
}

impl Route {
    pub(super) fn new(subnet: SubnetId, way: Way, ports: &[&PortRow]) -> Self {
        let mut hosts = ports.iter().map(|port| port.host()).filter(|host| !host.is_empty());
        let host = hosts.next().filter(|first| hosts.all(|other| other == *first)).map(String::from);
        let is_off = matches!(ports, [port] if port.is_a_servers() && port.is_up == Some(false));
        Self { subnet, way, host, is_off }
    }
}
