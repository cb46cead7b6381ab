//! Which carriers may be given an address. A tenant can give its VIP any address, so the address means something only
//! to those who route to its subnet already.
//!
//! | Carrier | Gets an address that lies on |
//! |---|---|
//! | The project's own | any subnet |
//! | Another project's router | a subnet where it has an interface or its gateway |
//! | Another project's network | one of its own subnets, or one where a router that it relies on has a port |
//! | Any | a network that is external for all projects |
//!
//! A network relies on a router that belongs to its owner, or that holds the `gateway_ip` of one of its subnets.

use std::collections::BTreeMap;
use std::net::IpAddr;

use uuid::Uuid;

use crate::ovn::Northbound;
use crate::ovn::northbound::query::RouterLink;
use crate::spec::{LoadBalancer, NetworkId, ProjectId};
use crate::world::asker::{Asker, Truth};

/// A VIP or floating IP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    pub ip: IpAddr,
    pub network: Option<NetworkId>,
}

/// Each rule looks at Northbound first, which settles the usual cases without a call to Neutron.
pub(super) struct Trust<'a, 'b> {
    spec: &'a LoadBalancer,
    northbound: &'a Northbound,
    pub asker: &'b mut Asker<'a>,
    on_subnet: BTreeMap<(Uuid, Address), bool>,
}

impl<'a, 'b> Trust<'a, 'b> {
    pub fn new(spec: &'a LoadBalancer, northbound: &'a Northbound, asker: &'b mut Asker<'a>) -> Self {
        Self { spec, northbound, asker, on_subnet: BTreeMap::new() }
    }

    pub fn router_gets(&mut self, router: Uuid, address: Address) -> Truth {
        if self.is_on_subnet(router, address) {
            return Truth::Yes;
        }
        let is_own = self.is_own_router(router);
        if is_own == Truth::Yes {
            return Truth::Yes;
        }
        is_own.or(self.is_public(address))
    }

    pub fn network_gets(&mut self, network: NetworkId, address: Address) -> Truth {
        if address.network == Some(network) {
            return Truth::Yes;
        }
        let northbound = self.northbound;
        let ways: Vec<_> =
            northbound.interfaces_on(network).filter(|it| self.is_on_subnet(it.router, address)).collect();
        if ways.iter().any(|link| northbound.is_default_gateway(link)) {
            return Truth::Yes;
        }

        let owner = self.asker.network(network).map(|facts| &facts.project);
        let mut truth = Truth::same(owner, self.asker.project_of(self.spec));
        for link in &ways {
            if truth != Truth::Yes {
                truth = truth.or(Truth::same(owner, self.router_owner(link.router)));
            }
        }
        // Owners never change, but the facts below must be renewed for as long as anything rests on them.
        for link in &ways {
            if truth != Truth::Yes {
                truth = truth.or(self.holds_gateway_ip(link));
            }
        }
        if truth == Truth::Yes { truth } else { truth.or(self.is_public(address)) }
    }

    pub fn is_own_router(&mut self, router: Uuid) -> Truth {
        Truth::same(self.router_owner(router), self.asker.project_of(self.spec))
    }

    pub fn is_own_network(&mut self, network: NetworkId) -> Truth {
        Truth::same(self.asker.network(network).map(|facts| &facts.project), self.asker.project_of(self.spec))
    }

    /// Whether the network of this interface relies on its router.
    pub fn is_relied_on(&mut self, link: &RouterLink<'_>) -> Truth {
        if self.northbound.is_default_gateway(link) {
            return Truth::Yes;
        }
        let owner = self.asker.network(link.network).map(|facts| &facts.project);
        let is_owners = Truth::same(owner, self.router_owner(link.router));
        if is_owners == Truth::Yes { is_owners } else { is_owners.or(self.holds_gateway_ip(link)) }
    }

    /// Whether the router has an interface or its gateway on the address's subnet.
    pub fn is_on_subnet(&mut self, router: Uuid, address: Address) -> bool {
        let is_there = |link: RouterLink<'_>| Some(link.network) == address.network && link.row.covers(address.ip);
        *self.on_subnet.entry((router, address)).or_insert_with(|| self.northbound.links_of(router).any(is_there))
    }

    fn router_owner(&mut self, router: Uuid) -> Option<&'a ProjectId> {
        self.asker.router_owner(self.northbound.router(router)?.router()?)
    }

    fn holds_gateway_ip(&mut self, link: &RouterLink<'_>) -> Truth {
        let mut truth = Truth::No;
        for subnet in link.row.subnets() {
            let holds = self.asker.subnet(subnet).map(|facts| link.row.ips().any(|ip| Some(ip) == facts.gateway));
            truth = truth.or(holds.into());
        }
        truth
    }

    fn is_public(&mut self, address: Address) -> Truth {
        address.network.map_or(Truth::Unknown, |network| self.asker.is_public(network))
    }
}
