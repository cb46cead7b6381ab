//! Whether packets find the VIP, and the way from there to each member.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::problem::{Code, Problem};
use super::{Case, by_cause, named};
use crate::ovn::northbound::port::PortType;
use crate::ovn::northbound::query::RouterLink;
use crate::spec::{NetworkId, Vip};

pub(super) fn problems(case: &Case<'_>) -> Vec<Problem> {
    let Some(home) = case.vip_network else { return Vec::new() };
    let mut problems: Vec<_> = case.spec.vips().filter_map(|vip| answering_port(case, vip)).collect();
    problems.extend(port_forwardings(case, home));
    for is_ipv4 in [true, false] {
        let Some(vip) = case.spec.vips().find(|vip| vip.address.is_ipv4() == is_ipv4) else { continue };
        let routers = routers_on(case, home, is_ipv4);
        if routers.is_empty() {
            problems.extend(no_router(case, vip, home));
        } else {
            problems.extend(unrouted_members(case, home, &routers, is_ipv4));
        }
    }
    problems
}

/// A port forwarding is a load balancer to OVN, which balances a packet only once.
fn port_forwardings(case: &Case<'_>, home: NetworkId) -> Vec<Problem> {
    let mut problems = Vec::new();
    for router in case.northbound.interfaces_on(home).map(|link| link.router).collect::<BTreeSet<_>>() {
        for (front, behind) in case.northbound.port_forwardings_on(router) {
            let Some(vip) = case.spec.vips().find(|vip| vip.address == behind.ip()) else { continue };
            let message = format!(
                "the port forwarding at {front} leads to the VIP {behind}, and OVN balances a packet only once"
            );
            let port = vip.port.map_or("VIP_PORT".into(), |port| port.to_string());
            let remedy =
                format!("openstack floating ip set --port {port} FLOATING_IP  # after deleting the port forwarding");
            problems.push(Problem::new(Code::ForwardedToVip, message, remedy));
        }
    }
    problems
}

fn routes(link: &RouterLink<'_>, is_ipv4: bool) -> bool {
    link.row.ips().any(|ip| ip.is_ipv4() == is_ipv4)
}

/// On an external network, the gateway of a member's router answers for the VIP.
fn routers_on(case: &Case<'_>, network: NetworkId, is_ipv4: bool) -> BTreeSet<Uuid> {
    let mut links: Vec<_> = case.northbound.interfaces_on(network).collect();
    links.retain(|link| routes(link, is_ipv4));
    if links.is_empty() {
        let all = case.routers().flat_map(|router| case.northbound.links_of(router));
        links.extend(all.filter(|link| link.network == network && routes(link, is_ipv4)));
    }
    links.into_iter().map(|link| link.router).collect()
}

fn no_router(case: &Case<'_>, vip: &Vip, network: NetworkId) -> Option<Problem> {
    let is_physical = case.northbound.is_physical(network);
    // There the router comes with the first member, and `no-member` says so.
    if is_physical && case.targets.is_empty() {
        return None;
    }
    let message = format!(
        "no router that carries the load balancer is on network {network}, so nothing there answers for the VIP {}",
        vip.address
    );
    let subnet = vip.subnet.or_else(|| case.northbound.subnet_holding(network, vip.address));
    let subnet = subnet.map_or("VIP_SUBNET".into(), |subnet| subnet.to_string());
    let existing = case.routers().find_map(|router| case.router_id(router));
    let router = existing.map_or(format!("lb-{}", case.spec.id), |id| id.to_string());
    let create = if existing.is_none() { format!("openstack router create {router} && ") } else { String::new() };
    let mut note = format!(
        "  # or, to leave the subnet's gateway as it is, give the router one port at any address: openstack port create \
         --network {network} --fixed-ip subnet={subnet} PORT && openstack router add port {router} PORT"
    );
    if is_physical {
        note += "; if the network is external, make it the gateway of the members' router";
    }
    Some(Problem::new(Code::NoRouter, message, format!("{create}openstack router add subnet {router} {subnet}{note}")))
}

fn unrouted_members(case: &Case<'_>, home: NetworkId, routers: &BTreeSet<Uuid>, is_ipv4: bool) -> Vec<Problem> {
    let reached = std::cell::LazyCell::new(|| Reach::of(case, routers, is_ipv4));
    let causes = by_cause(&case.targets, |target| {
        let network = target.network.filter(|network| *network != home && target.address.is_ipv4() == is_ipv4)?;
        let mut own = case.northbound.interfaces_on(network).filter(|link| routes(link, is_ipv4));
        let is_joined = own.any(|link| routers.contains(&link.router))
            || reached.networks.contains(&network)
            || (reached.has_gateway && case.northbound.is_physical(network));
        (!is_joined).then_some((network, target.subnet?))
    });
    let router = routers.iter().find_map(|router| case.router_id(*router)).map_or("ROUTER".into(), |id| id.to_string());
    let problem = |((network, subnet), targets): (_, Vec<_>)| {
        let message = format!("no router joins network {network} of {} to the VIP's network {home}", named(&targets));
        let other = case.northbound.interfaces_on(network).find(|link| link.row.subnets().any(|own| own == subnet));
        let note = other.and_then(|link| case.router_id(link.router));
        let note = note.map(|other| format!("  # first take it off router {other}, or join the two routers"));
        let remedy = format!("openstack router add subnet {router} {subnet}{}", note.unwrap_or_default());
        Problem::new(Code::MemberUnrouted, message, remedy)
    };
    causes.into_iter().map(problem).collect()
}

/// Where routers lead, directly or in a chain. Whether a chain has its static routes is not known here.
#[derive(Default)]
struct Reach {
    networks: BTreeSet<NetworkId>,
    has_gateway: bool,
}

impl Reach {
    fn of(case: &Case<'_>, routers: &BTreeSet<Uuid>, is_ipv4: bool) -> Self {
        let (mut reach, mut seen, mut unvisited) =
            (Self::default(), routers.clone(), Vec::from_iter(routers.iter().copied()));
        while let Some(router) = unvisited.pop() {
            for link in case.northbound.links_of(router).filter(|link| routes(link, is_ipv4)) {
                reach.has_gateway |= !link.is_interface;
                if reach.networks.insert(link.network) && link.is_interface {
                    let neighbours = case.northbound.interfaces_on(link.network).map(|next| next.router);
                    unvisited.extend(neighbours.filter(|next| seen.insert(*next)));
                }
            }
        }
        reach
    }
}

/// Clients on the VIP's network then send to the port's own MAC address, where nothing listens.
fn answering_port(case: &Case<'_>, vip: &Vip) -> Option<Problem> {
    let id = vip.port?;
    let (_, port) = case.northbound.port(id).filter(|(_, port)| port.kind == PortType::Plain && port.is_announced())?;
    let is_up = port.is_up == Some(true);
    if !is_up && !case.northbound.announces_ports_that_are_down() {
        return None;
    }
    let message = format!(
        "the switch answers ARP for the VIP {} with the MAC address of port {id}, which cuts off clients on that network",
        vip.address
    );
    let note = if is_up { "  # better still, detach the port from its server" } else { "" };
    let remedy = format!("openstack port set --no-security-group --disable-port-security {id}{note}");
    Some(Problem::new(Code::VipPortAnswersArp, message, remedy))
}
