//! Finds the subnet of a member that names none, or a wrong one. Cluster API and Kubernetes send such members.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::ovn::northbound::query::RouterLink;
use crate::spec::{LoadBalancer, SubnetId};
use crate::world::asker::{Asker, Truth};
use crate::world::{Context, Question};

/// The project's own subnets on the VIP's routers that hold the address. It is empty where `named` holds it too, and
/// while an owner is unknown.
pub(crate) fn subnets_behind_routers<'a>(
    spec: &'a LoadBalancer,
    address: IpAddr,
    named: Option<SubnetId>,
    context: &Context<'a>,
    asker: &mut Asker<'a>,
) -> Result<BTreeSet<SubnetId>, Question> {
    let (northbound, mut found) = (context.northbound, BTreeSet::new());
    let known_range = named.and_then(|subnet| northbound.cidr_of(subnet));
    if known_range.is_some_and(|cidr| cidr.contains(&address)) {
        return Ok(found);
    }
    let interfaces = context.vip_network(spec).into_iter().flat_map(|network| northbound.interfaces_on(network));
    let mut links: Vec<_> = interfaces.flat_map(|link| northbound.links_of(link.router)).collect();
    links.retain(|link| link.is_interface && link.row.covers(address));
    // That spares a question to Neutron for each subnet without DHCP.
    let is_on_named = known_range.is_none() && links.iter().any(|it| it.row.subnets().any(|own| Some(own) == named));
    if links.is_empty() || is_on_named || holds(named, address, context)? {
        return Ok(found);
    }
    for link in links {
        let is_own = Truth::same(asker.project_of(spec), asker.network(link.network).map(|facts| &facts.project));
        if asker.settle(is_own, || false) {
            found.extend(subnet_of(&link, address, context)?);
        } else if is_own == Truth::Unknown {
            return Ok(BTreeSet::new());
        }
    }
    Ok(found)
}

pub(super) fn holds(subnet: Option<SubnetId>, address: IpAddr, context: &Context<'_>) -> Result<bool, Question> {
    let Some(subnet) = subnet else { return Ok(false) };
    Ok(context.cidr_of(subnet)?.is_some_and(|cidr| cidr.contains(&address)))
}

fn subnet_of(link: &RouterLink<'_>, address: IpAddr, context: &Context<'_>) -> Result<Option<SubnetId>, Question> {
    for subnet in link.row.subnets() {
        if link.row.subnets().count() == 1 || holds(Some(subnet), address, context)? {
            return Ok(Some(subnet));
        }
    }
    Ok(None)
}
