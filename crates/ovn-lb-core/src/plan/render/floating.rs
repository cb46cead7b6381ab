//! Floating IPs: those of the VIPs, and those of members, which must not be distributed meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use uuid::Uuid;

use super::trust::Address;
use crate::member::assess::{Assessment, Subject};
use crate::ovn::format::keys;
use crate::spec::NetworkId;
use crate::topic::About;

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

pub(super) fn of(assessment: &mut Assessment<'_>) -> Floating {
    let Subject { spec, context, vip_network, .. } = assessment.subject;
    let northbound = context.northbound;
    let lists = assessment.subject.rows.iter().flat_map(|stored| {
        [keys::VIP_FLOATING, keys::ADDITIONAL_FLOATING].into_iter().filter_map(|key| stored.row.external_ids.get(key))
    });
    let in_rows: BTreeSet<IpAddr> = lists.flat_map(|list| keys::items(list)).filter_map(|ip| ip.parse().ok()).collect();

    let (mut by_vip, mut networks, mut has_nat) = (BTreeMap::new(), BTreeMap::new(), false);
    for vip in spec.vips() {
        assessment.notes.topics.extend(vip_network.map(|network| About::Address(network, vip.address)));
        if !context.is_reserved(vip) {
            assessment.notes.topics.push(About::FloatingIp(vip.address));
        }
        if *vip != spec.vip && context.rival_of(spec, vip).is_some() {
            continue;
        }
        let floating: &mut BTreeSet<_> = by_vip.entry(vip.address).or_default();
        networks.extend(vip_network.map(|network| (vip.address, network)));
        let by_address = || Some(northbound.port_at(vip_network?, vip.address)?.0);
        let Some(port) = vip.port.or_else(by_address) else { continue };
        assessment.notes.topics.push(About::Port(port));
        for (_, nat) in northbound.nats_of(port, vip.address) {
            floating.extend(nat.external_ip);
            networks.extend(nat.external_ip.zip(nat.network()));
        }
        has_nat |= !floating.is_empty();
        for &address in &in_rows {
            if let Some(lingering) =
                northbound.lingering(port, vip.address, address).filter(|it| it.until > context.now)
            {
                floating.insert(address);
                networks.extend(lingering.network.map(|network| (address, network)));
                assessment.notes.deadlines.push(lingering.until);
                assessment.notes.topics.push(About::FloatingIp(address));
            }
        }
    }

    // Not for a lingering address: Neutron has just given the members' own back, and nothing would do so again.
    let mut centralise = BTreeMap::new();
    let members = assessment.pools.values().flat_map(|pool| &pool.members).filter(|_| has_nat);
    for (placed, (port, row)) in members.filter_map(|placed| Some((placed, placed.place.port?))) {
        assessment.notes.topics.push(About::Port(port));
        let distributed = northbound.nats_of(port, placed.member.address.ip()).filter(|(_, nat)| nat.has_external_mac);
        for (uuid, nat) in distributed {
            // Anyone can name a neighbour as a member, and must not move its traffic to the gateway by that.
            let is_own = assessment.notes.asker.is_own(spec, row.project());
            if assessment.notes.asker.settle(is_own, || false) {
                centralise.extend(nat.external_ip.map(|address| (uuid, address)));
            }
        }
    }
    Floating { by_vip, centralise, networks }
}
