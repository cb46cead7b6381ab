//! Floating IPs: those of the VIPs, and those of members, which must not be distributed meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use uuid::Uuid;

use super::trust::Address;
use crate::assess::Assessment;
use crate::format::keys;
use crate::replica::About;
use crate::{Context, FloatingIpId, LoadBalancer, Member, NetworkId};

pub(super) struct Floating {
    pub by_vip: BTreeMap<IpAddr, BTreeSet<IpAddr>>,
    pub centralise: BTreeMap<Uuid, IpAddr>,
    /// The network of each address, where that is known.
    networks: BTreeMap<IpAddr, NetworkId>,
}

impl Floating {
    /// Every address at which the load balancer answers.
    pub fn addresses(&self) -> BTreeSet<IpAddr> {
        self.by_vip.iter().flat_map(|(vip, floating)| floating.iter().chain([vip])).copied().collect()
    }

    pub fn located(&self) -> Vec<Address> {
        self.addresses().into_iter().map(|ip| Address { ip, network: self.networks.get(&ip).copied() }).collect()
    }
}

pub(super) fn of<'a>(spec: &'a LoadBalancer, assessment: &mut Assessment<'a>, context: &Context<'_>) -> Floating {
    let northbound = context.northbound;
    let lists = assessment.rows.iter().flat_map(|stored| {
        [keys::VIP_FLOATING, keys::ADDITIONAL_FLOATING].into_iter().filter_map(|key| stored.row.external_ids.get(key))
    });
    let in_rows: BTreeSet<IpAddr> = lists.flat_map(|list| keys::items(list)).filter_map(|ip| ip.parse().ok()).collect();

    let (mut by_vip, mut networks, mut has_nat) = (BTreeMap::new(), BTreeMap::new(), false);
    for vip in spec.vips() {
        assessment.topics.extend(assessment.vip_network.map(|network| About::Address(network, vip.address)));
        if !context.is_reserved(vip) {
            assessment.topics.push(About::FloatingIp(vip.address));
        }
        if *vip != spec.vip && context.rival_of(spec, vip).is_some() {
            continue;
        }
        let floating: &mut BTreeSet<_> = by_vip.entry(vip.address).or_default();
        networks.extend(assessment.vip_network.map(|network| (vip.address, network)));
        let by_address = || Some(northbound.port_at(assessment.vip_network?, vip.address)?.0);
        let Some(port) = vip.port.or_else(by_address) else { continue };
        assessment.topics.push(About::Port(port));
        for (_, nat) in northbound.nats_of(port, vip.address) {
            floating.extend(nat.external_ip);
            networks.extend(nat.external_ip.zip(nat.network()));
        }
        has_nat |= !floating.is_empty();
        for &address in &in_rows {
            if let Some(until) = northbound.lingers_until(port, vip.address, address).filter(|at| *at > context.now) {
                floating.insert(address);
                assessment.deadlines.push(until);
                assessment.topics.push(About::FloatingIp(address));
            }
        }
    }

    // Not for a lingering address: Neutron has just given the members' own back, and nothing would do so again.
    let mut centralise = BTreeMap::new();
    let members = assessment.pools.values().flat_map(|pool| &pool.members).filter(|_| has_nat);
    for (placed, (port, row)) in members.filter_map(|placed| Some((placed, placed.place.port?))) {
        assessment.topics.push(About::Port(port));
        let distributed = northbound.nats_of(port, placed.member.address.ip()).filter(|(_, nat)| nat.has_external_mac);
        for (uuid, nat) in distributed {
            // Anyone can name a neighbour as a member, and must not move its traffic to the gateway by that.
            let is_own = assessment.asker.is_own(spec, row.project());
            if assessment.asker.settle(is_own, || false) {
                centralise.extend(nat.external_ip.map(|address| (uuid, address)));
            }
        }
    }
    Floating { by_vip, centralise, networks }
}

/// The centralised floating IPs of former members whose address is now in no pool at all.
///
/// Any update in Neutron makes it distribute such a floating IP again.
pub fn floating_ips_to_give_back<'a>(
    former: impl IntoIterator<Item = &'a Member>,
    context: &Context<'_>,
) -> BTreeSet<FloatingIpId> {
    let northbound = context.northbound;
    let ports = former.into_iter().filter_map(|member| {
        let (subnet, address) = (member.subnet?, member.address.ip());
        let network = context.network_of(subnet).ok().flatten().filter(|_| !northbound.is_member(subnet, address))?;
        Some((northbound.port_at(network, address)?.0, address))
    });
    let nats = ports.flat_map(|(port, address)| northbound.nats_of(port, address));
    nats.filter(|(_, nat)| !nat.has_logical_port).filter_map(|(_, nat)| nat.floating_ip()).collect()
}
