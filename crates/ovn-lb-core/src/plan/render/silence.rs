//! Which routers must not answer ARP and neighbour solicitations for a load balancer. A router answers for every address
//! that it carries and that one of its ports' ranges covers, and whoever answers gets the neighbours' packets.

use std::net::IpAddr;

use uuid::Uuid;

use super::attachments::{Attachment, AttachmentReason, Site};
use super::trust::{Address, Trust};
use crate::ovn::Northbound;
use crate::spec::{LoadBalancer, NetworkId};
use crate::world::asker::Truth;

pub(super) struct Silence<'a, 'b, 'c> {
    pub spec: &'a LoadBalancer,
    pub site: &'c Site,
    pub northbound: &'a Northbound,
    pub trust: &'c mut Trust<'a, 'b>,
    /// An older switch still sends the requests to a silent router, and to no other. So that must lose the addresses.
    pub is_before_25_03: bool,
}

impl Silence<'_, '_, '_> {
    pub fn impose_on(&mut self, attachments: &mut Vec<Attachment>) {
        let is_needed = |it: &Attachment| it.is_router && it.reason != AttachmentReason::Extra;
        let routers: Vec<_> = attachments.iter().filter(|it| is_needed(it)).map(|it| it.uuid).collect();
        for attachment in attachments.iter_mut().filter(|it| it.is_router) {
            let is_given = |address: &&Address| attachment.only.as_ref().is_none_or(|only| only.contains(&address.ip));
            let addresses: Vec<_> = self.site.addresses.iter().filter(is_given).copied().collect();
            let router = attachment.uuid;
            let must_be_silent = if addresses.iter().any(|address| self.would_pose_as(router, *address)) {
                Truth::Yes
            } else if is_needed(attachment) {
                self.must_yield(router, &addresses, &routers)
            } else {
                Truth::No
            };
            if self.is_before_25_03 {
                self.withhold(attachment, &addresses, must_be_silent);
            } else if must_be_silent == Truth::Unknown {
                self.trust.asker.doubts.is_undecided = true;
                attachment.is_silent = self.northbound.is_silent_on(self.spec.id, router);
            } else {
                attachment.is_silent = must_be_silent == Truth::Yes;
            }
        }
        attachments.retain(|it| it.only.as_ref().is_none_or(|only| !only.is_empty()));
    }

    /// Leaves the router only the addresses for which it would not answer.
    fn withhold(&mut self, attachment: &mut Attachment, addresses: &[Address], must_be_silent: Truth) {
        let (northbound, id, router) = (self.northbound, self.spec.id, attachment.uuid);
        let is_covered = |ip: &IpAddr| northbound.links_of(router).any(|link| link.row.covers(*ip));
        let ips = || addresses.iter().map(|address| address.ip);
        let answers_now = || ips().filter(is_covered).any(|ip| northbound.gives_address(id, router, ip));
        if !self.trust.asker.settle(!must_be_silent, answers_now) {
            attachment.only = Some(ips().filter(|ip| !is_covered(ip)).collect());
        }
    }

    /// Whether it would answer on another project's network, where the address is somebody else's.
    fn would_pose_as(&mut self, router: Uuid, address: Address) -> bool {
        let mut covering = self.northbound.links_of(router).filter(|link| link.row.covers(address.ip));
        match address.network {
            Some(home) => covering.any(|it| it.network != home && self.trust.is_own_network(it.network) != Truth::Yes),
            None => covering.next().is_some() && self.northbound.is_silent_on(self.spec.id, router),
        }
    }

    /// A row is silent for all its addresses or for none, so each VIP must keep a router that answers. A floating IP
    /// has its own router's NAT rule for that.
    fn must_yield(&mut self, router: Uuid, addresses: &[Address], routers: &[Uuid]) -> Truth {
        let (mut for_any, mut for_every_vip) = (Truth::No, Truth::Yes);
        for &address in addresses {
            if !self.trust.is_on_subnet(router, address) {
                continue;
            }
            let mut is_outranked = Truth::No;
            for &rival in routers.iter().filter(|rival| **rival != router) {
                if is_outranked != Truth::Yes && self.trust.is_on_subnet(rival, address) {
                    is_outranked = is_outranked.or(self.outranks(rival, router));
                }
            }
            for_any = for_any.or(is_outranked);
            if self.spec.vips().any(|vip| vip.address == address.ip) {
                for_every_vip = for_every_vip.and(is_outranked);
            }
        }
        for_any.and(for_every_vip)
    }

    /// First comes a router that the network relies on, then one of the load balancer's own project.
    fn outranks(&mut self, rival: Uuid, router: Uuid) -> Truth {
        let is_guest = !self.is_relied_on(router);
        if is_guest == Truth::No {
            return Truth::No;
        }
        let mut is_better = self.is_relied_on(rival);
        if is_better != Truth::Yes {
            is_better = is_better.or(self.trust.is_own_router(rival).and(!self.trust.is_own_router(router)));
        }
        is_guest.and(is_better)
    }

    /// By the VIP's network, or if the router has no interface there, by a member's.
    fn is_relied_on(&mut self, router: Uuid) -> Truth {
        let interfaces: Vec<_> = self.northbound.links_of(router).filter(|link| link.is_interface).collect();
        let is_vips = |network: NetworkId| Some(network) == self.site.vip_network;
        let is_at_vip = interfaces.iter().any(|link| is_vips(link.network));
        let mut truth = Truth::No;
        for link in &interfaces {
            let counts =
                if is_at_vip { is_vips(link.network) } else { self.site.member_networks.contains(&link.network) };
            if counts && truth != Truth::Yes {
                truth = truth.or(self.trust.is_relied_on(link));
            }
        }
        truth
    }
}
