//! Where a member is, who probes it, and how OVN can be told to.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::assess::Subject;
use super::neighbour::Neighbour;
use super::reach::{ANOTHER_PROJECTS, Reach, Route, Way, Ways, answering_at};
use super::whereabouts::{holds, subnets_behind_routers};
use crate::octavia::OperatingStatus;
use crate::ovn::format::keys;
use crate::ovn::format::layout::made_up;
use crate::ovn::northbound::port::{PortRow, PortType};
use crate::ovn::prober_rows::records::Verdict;
use crate::ovn::replica::Text;
use crate::ovn::{Authority, Northbound};
use crate::spec::address::{is_unicast, same_family};
use crate::spec::{Member, MemberId, NetworkId, Pool, PortId, Protocol, SubnetId};
use crate::topic::About;
use crate::world::Question;
use crate::world::asker::{Asker, Truth};

/// Under a check, OVN sends traffic only to addresses that are mapped to a port, so each one that can work is mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mapping {
    /// It is not monitored, or nothing can be at its address.
    None,
    /// To its own port, with the address that probes come from.
    Probed(PortId, IpAddr),
    /// To a port that does not have its address. OVN then sends it traffic and no probe.
    StandIn(PortId),
    /// The same, for want of a probe port.
    NoProbePort(Option<PortId>),
    /// It has a port, and OVN is not the one to probe it.
    NotByOvn,
    /// It is another project's, and nothing may probe it. The port is a stand-in.
    OffLimits(Option<PortId>),
}

impl Mapping {
    /// The port and the source of the entry in `ip_port_mappings`.
    pub fn target(self, member: IpAddr) -> Option<(PortId, IpAddr)> {
        match self {
            Self::Probed(port, source) => Some((port, source)),
            Self::StandIn(port) | Self::NoProbePort(Some(port)) | Self::OffLimits(Some(port)) => {
                Some((port, made_up(member)))
            }
            Self::None | Self::NoProbePort(None) | Self::NotByOvn | Self::OffLimits(None) => None,
        }
    }
}

pub(crate) struct Place<'a> {
    pub address: IpAddr,
    pub subnet: Option<SubnetId>,
    pub network: Option<NetworkId>,
    /// `None` also if it is off limits, since a status must tell nothing about such a server.
    pub port: Option<(PortId, &'a PortRow)>,
    pub mapping: Mapping,
    pub reach: Reach,
    /// Whether the prober's word counts here. It may be sent to an address where OVN's still does.
    pub is_the_probers: bool,
}

/// What a monitor wants at an address.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// It is the member's own, and is probed.
    Member,
    /// It is the member's own, and only its port is looked at.
    UnprobedMember,
    MonitorAddress,
}

/// The addresses of each subnet's probe port, which is looked up once for a load balancer.
#[derive(Default)]
pub(crate) struct ProbePorts(BTreeMap<(SubnetId, NetworkId), Option<Vec<IpAddr>>>);

impl ProbePorts {
    fn addresses(&mut self, subnet: SubnetId, network: NetworkId, northbound: &Northbound) -> Option<&[IpAddr]> {
        let look_up = || Some(northbound.probe_port(subnet, network)?.ips().collect());
        self.0.entry((subnet, network)).or_insert_with(look_up).as_deref()
    }
}

pub(crate) struct Placer<'a, 'b> {
    pub subject: &'b Subject<'a>,
    pub pool: &'a Pool,
    /// Whether the prober is to take the pool's monitor, although OVN could run it.
    pub is_offered: bool,
    pub id: MemberId,
    pub member: &'a Member,
    pub topics: &'b mut Vec<About>,
    pub asker: &'b mut Asker<'a>,
    pub ways: &'b mut Ways,
    pub probe_ports: &'b mut ProbePorts,
}

impl<'a, 'b> Placer<'a, 'b> {
    /// The member's place, and that of its `monitor_address` if that is probed instead.
    pub fn places(&mut self) -> Result<(Place<'a>, Option<Place<'a>>), Question> {
        let Subject { spec, context, .. } = *self.subject;
        let address = self.member.address.ip();
        let named = match self.member.subnet {
            Some(subnet) => Some(subnet),
            None => context.vip_subnet_for(spec, address)?.or(spec.vip.subnet),
        };
        let Some(other) = self.pool.other_probed_address(self.member) else {
            return Ok((self.place(address, named, Purpose::Member)?, None));
        };
        let own = self.place(address, named, Purpose::UnprobedMember)?;
        let mut named = own.subnet;
        if !holds(named, other, context)? {
            named = context.vip_subnet_for(spec, other)?.or(named);
        }
        Ok((own, Some(self.place(other, named, Purpose::MonitorAddress)?)))
    }

    fn place(
        &mut self,
        address: IpAddr,
        mut subnet: Option<SubnetId>,
        purpose: Purpose,
    ) -> Result<Place<'a>, Question> {
        let Subject { spec, context, .. } = *self.subject;
        // What is found must be written down, or its probe port would count as unused.
        if self.subject.mandate.authority != Authority::DerivedOnly {
            let found = subnets_behind_routers(spec, address, subnet, context, self.asker)?;
            if found.len() == 1 {
                subnet = found.first().copied();
            }
        }
        let network = match subnet {
            Some(subnet) if spec.vips().all(|vip| vip.subnet != Some(subnet)) => context.network_of(subnet)?,
            _ => self.subject.vip_network,
        };
        let port = network.and_then(|network| context.northbound.port_at(network, address));
        self.topics.extend(network.map(|network| About::Address(network, address)));

        let is_the_probers = self.pool.check().is_some();
        let reach = if is_the_probers { Reach::Barred("no port has its address") } else { Reach::NotNeeded };
        let mut place = Place { address, subnet, network, port, mapping: Mapping::None, reach, is_the_probers };
        if let (Some(subnet), Some(network), Some(_)) = (subnet, network, &self.pool.monitor)
            && is_unicast(address)
        {
            if purpose != Purpose::UnprobedMember && (is_the_probers || self.is_offered) {
                place.reach = self.reach(&place, subnet, network);
                place.is_the_probers |= self.prober_takes_over(&place);
            }
            place.mapping = self.map(&place, subnet, network, purpose)?;
        }
        place.port = port.filter(|_| !matches!(place.mapping, Mapping::OffLimits(_)));
        Ok(place)
    }

    /// While the project is unknown, what the prober probes stays so.
    fn is_own(&mut self, port: &PortRow) -> bool {
        let Subject { spec, context, .. } = *self.subject;
        let is_own = self.asker.is_own(spec, port.project());
        self.asker.settle(is_own, || context.northbound.prober_rows().has_order(spec.id, self.id))
    }

    fn reach(&mut self, place: &Place<'a>, subnet: SubnetId, network: NetworkId) -> Reach {
        let northbound = self.subject.context.northbound;
        if self.pool.check().is_none() && self.pool.probe_target(self.member).0 == Protocol::Sctp {
            return Reach::NotNeeded;
        }
        let ports = match answering_at(northbound, network, place.address, place.port.map(|it| it.1), self.topics) {
            Ok(ports) => ports,
            Err(why) => return Reach::Barred(why),
        };
        // The prober's ACLs overrule security groups, and on a shared network a tenant can name anyone's address.
        if !ports.iter().all(|port| self.is_own(port)) {
            return Reach::Barred(ANOTHER_PROJECTS);
        }
        match self.ways.to(subnet, northbound, self.topics) {
            Way::Open(_, link) if !link.address.contains(&place.address) || link.network != network => {
                let way = Way::Closed("its address is outside its subnet".into());
                Reach::Via(Route::new(subnet, way, &ports))
            }
            way => Reach::Via(Route::new(subnet, way, &ports)),
        }
    }

    /// Whether the prober's word is to count for a member that OVN could probe too. OVN keeps one that it has a verdict
    /// on until the prober has its own, and gets back one that the prober is in doubt of.
    fn prober_takes_over(&self, place: &Place<'a>) -> bool {
        if !matches!(place.reach, Reach::Via(Route { way: Way::Pending | Way::Open(..), .. })) {
            return false;
        }
        if let Some(verdict) = self.subject.context.northbound.prober_rows().verdict(self.subject.spec.id, self.id) {
            return verdict != Verdict::Unreachable;
        }
        let mut sources = self.stored_targets(place.address).filter_map(|target| keys::probe_source(target));
        let is_probed_by_ovn = sources.any(|source| source != made_up(place.address));
        let has_verdict =
            matches!(self.subject.recorded(self.id), Some(OperatingStatus::Online | OperatingStatus::Error));
        !(is_probed_by_ovn && has_verdict)
    }

    fn map(
        &mut self,
        place: &Place<'a>,
        subnet: SubnetId,
        network: NetworkId,
        purpose: Purpose,
    ) -> Result<Mapping, Question> {
        let (northbound, address) = (self.subject.context.northbound, place.address);
        let Some((id, row)) = place.port else {
            self.topics.push(About::AddressPairs(network));
            let can_work = northbound.is_physical(network)
                || northbound.is_address_pair(network, address)
                || self.subject.context.cidr_of(subnet)?.is_some_and(|cidr| !cidr.contains(&address));
            return Ok(self.stand_in(None).filter(|_| can_work).map_or(Mapping::None, Mapping::StandIn));
        };
        // A probe port beside a machine outside the cloud would take an address there for nothing.
        let is_outside = !row.is_a_servers() && row.is_up == Some(false) && northbound.is_physical(network);
        let only_reserves = row.disabled && !row.is_a_servers() && northbound.is_address_pair(network, address);
        if (place.is_the_probers || purpose != Purpose::Member) && !self.is_own(row) {
            return Ok(Mapping::OffLimits(None));
        }
        if row.kind != PortType::Plain || is_outside || only_reserves {
            return Ok(self.stand_in(Some(id)).map_or(Mapping::None, Mapping::StandIn));
        }
        if place.is_the_probers || purpose == Purpose::UnprobedMember {
            return Ok(Mapping::NotByOvn);
        }
        if !self.may_probe(id, row, address) {
            return Ok(Mapping::OffLimits(self.stand_in(Some(id))));
        }
        self.topics.push(About::Subnet(subnet));
        Ok(match self.probe_source(subnet, network, address)?.or_else(|| self.stored_source(network, address)) {
            Some(source) => Mapping::Probed(id, source),
            None => Mapping::NoProbePort(self.stand_in(Some(id))),
        })
    }

    fn may_probe(&mut self, id: PortId, port: &'a PortRow, address: IpAddr) -> bool {
        let targets = self.stored_targets(address);
        let is_probed = || targets.clone().any(|target| keys::mapped_port(target) == Some(id));
        let mut truth = self.asker.is_own(self.subject.spec, port.project());
        // While the project is unknown, what is probed stays so in any case.
        if truth == Truth::No || (truth == Truth::Unknown && !is_probed()) {
            let (spec, northbound) = (self.subject.spec, self.subject.context.northbound);
            let neighbour = Neighbour { spec, northbound, id, port, address, is_probed: is_probed() };
            truth = truth.or(neighbour.may_be_probed(self.asker, self.topics));
        }
        self.asker.settle(truth, is_probed)
    }

    fn stand_in(&mut self, other_than: Option<PortId>) -> Option<PortId> {
        let port = stand_in(self.subject, other_than)?;
        self.topics.push(About::Port(port));
        Some(port)
    }

    /// What `ip_port_mappings` has for the address, in any of the load balancer's rows.
    fn stored_targets(&self, address: IpAddr) -> impl Iterator<Item = &'b Text> + Clone + use<'a, 'b> {
        let rows = self.subject.rows.iter().chain(&self.subject.helpers);
        rows.filter_map(move |stored| stored.row.ip_port_mappings.get(&keys::host(address)))
    }

    fn probe_source(
        &mut self,
        subnet: SubnetId,
        network: NetworkId,
        address: IpAddr,
    ) -> Result<Option<IpAddr>, Question> {
        let source = match self.probe_ports.addresses(subnet, network, self.subject.context.northbound) {
            // On a network with SLAAC subnets, Neutron gives the port an address in each of them too.
            Some(ips) => {
                ips.iter().copied().filter(|ip| same_family(*ip, address)).min_by_key(|ip| distance(*ip, address))
            }
            None => match self.subject.context.answers.probe_sources.get(&subnet) {
                Some(source) => *source,
                None => {
                    return Err(Question::ProbePort { subnet, network, address: self.stored_source(network, address) });
                }
            },
        };
        Ok(source.filter(|source| same_family(*source, address)))
    }

    /// If Neutron refuses a new probe port, probes go on from the address that they have, while no port takes it.
    fn stored_source(&mut self, network: NetworkId, member: IpAddr) -> Option<IpAddr> {
        let mut sources = self.stored_targets(member).filter_map(|target| keys::probe_source(target));
        let source = sources.find(|it| same_family(*it, member) && *it != made_up(member))?;
        self.topics.push(About::Address(network, source));
        self.subject.context.northbound.port_at(network, source).is_none().then_some(source)
    }
}

/// An enabled port that is never probed at a member's address. A VIP's lasts as long as the load balancer.
pub(crate) fn stand_in(subject: &Subject<'_>, other_than: Option<PortId>) -> Option<PortId> {
    let northbound = subject.context.northbound;
    let fits = |row: &&PortRow| !row.disabled && row.id != other_than;
    let of_vips = subject.spec.vips().filter_map(|vip| Some(northbound.port(vip.port?)?.1)).find(fits);
    of_vips.or_else(|| northbound.ports_on(subject.vip_network?).find(fits))?.id
}

fn distance(a: IpAddr, b: IpAddr) -> u128 {
    let bits = |ip| match ip {
        IpAddr::V4(ip) => u128::from(ip.to_bits()),
        IpAddr::V6(ip) => ip.to_bits(),
    };
    bits(a) ^ bits(b)
}
