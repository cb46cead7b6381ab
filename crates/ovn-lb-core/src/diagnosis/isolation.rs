//! What a load balancer asks for, and may not have for other projects' sake.

use std::net::IpAddr;

use super::Case;
use super::problem::{Code, Problem};
use crate::ovn::northbound::query::RouterLink;
use crate::plan::KeptOff;
use crate::plan::costs::{Costs, Measure};
use crate::plan::render::access::Footprint;
use crate::spec::address::is_unicast;
use crate::spec::{LoadBalancer, Vip};
use crate::world::Context;
use crate::world::asker::Asker;

pub(super) fn problems(case: &Case<'_>) -> Vec<Problem> {
    let mut asker = Asker::new(case.context);
    let mut problems = unusable_addresses(case);
    problems.extend(excesses(case));
    problems.extend(case.wanted.kept_off.iter().filter_map(|carrier| kept_apart(case, carrier)));
    for vip in outside_allocation_pools(case.spec, case.context, &mut asker) {
        let message = format!(
            "the VIP {} is outside the allocation pools of another project's subnet, so a machine there may have it too",
            vip.address
        );
        problems.push(Problem::new(Code::VipOutsidePool, message, remake(case)));
    }
    problems
}

fn remake(case: &Case<'_>) -> String {
    format!("openstack loadbalancer delete --cascade {}  # and make it again at another address", case.spec.id)
}

fn unusable_addresses(case: &Case<'_>) -> Vec<Problem> {
    let mut problems = Vec::new();
    for vip in case.spec.vips().filter(|vip| !is_unicast(vip.address)) {
        let message = format!("the VIP {} is no unicast address, so OVN is not given it", vip.address);
        problems.push(Problem::new(Code::UnusableAddress, message, remake(case)));
    }
    for (pool_id, pool) in &case.spec.pools {
        for (id, member) in pool.members.iter().filter(|(_, member)| !is_unicast(member.address.ip())) {
            let message = format!("member {} ({id}) has no unicast address, so OVN is not given it", member.socket());
            let remedy = format!("openstack loadbalancer member delete {pool_id} {id}");
            problems.push(Problem::new(Code::UnusableAddress, message, remedy));
        }
    }
    problems
}

fn excesses(case: &Case<'_>) -> Vec<Problem> {
    let footprint = match case.spec.limits_clients() {
        true => Footprint::of(&case.wanted.attachments, case.northbound),
        false => Footprint::default(),
    };
    let mut problems = Vec::new();
    for excess in Costs::of(case.spec, footprint).excesses(case.context.settings.limits) {
        let remedy = match excess.measure {
            Measure::Members { pool, .. } => {
                format!("openstack loadbalancer member delete {pool} MEMBER  # until the pool is within the limit")
            }
            Measure::RefusedRanges(listener) | Measure::AclFlows(listener) => {
                format!("openstack loadbalancer listener set --allowed-cidr RANGE {listener}  # fewer and wider ranges")
            }
        };
        problems.push(Problem::new(Code::OverLimit, format!("it has {excess}"), remedy));
    }
    problems
}

/// A private VIP beside a shared network works, and is kept off that network. It is a problem if it names an address
/// that clients there can reach already.
fn kept_apart(case: &Case<'_>, carrier: &KeptOff) -> Option<Problem> {
    let northbound = case.northbound;
    let routers: Vec<_> = match northbound.switch(carrier.uuid).and_then(|switch| switch.network()) {
        Some(network) => northbound.interfaces_on(network).map(|link| link.router).collect(),
        None => vec![carrier.uuid],
    };
    let is_taken = |address: &&IpAddr| {
        let own = case.wanted.addresses.iter().find(|own| own.ip == **address).and_then(|own| own.network);
        let leads_elsewhere = |link: RouterLink<'_>| Some(link.network) != own && link.row.covers(**address);
        routers.iter().any(|router| northbound.links_of(*router).any(leads_elsewhere))
    };
    let is_given = |address: &&IpAddr| northbound.gives_address(case.spec.id, carrier.uuid, **address);
    let whose = format!("another project's {} {:?}", if carrier.is_router { "router" } else { "switch" }, carrier.name);
    if !carrier.is_certain {
        None
    } else if let Some(address) = carrier.addresses.iter().find(is_given) {
        let message = format!("{whose} balances {address}, although it does not route to that address's subnet");
        let remedy =
            format!("octavia-ovn-db-sync-util --loadbalancer {}  # a leading agent does this by itself", case.spec.id);
        Some(Problem::new(Code::KeptApart, message, remedy).if_it_lasts())
    } else {
        let address = carrier.addresses.iter().find(is_taken)?;
        let message = format!("{whose} is not given {address}, which is an address of another network there");
        Some(Problem::new(Code::KeptApart, message, remake(case)))
    }
}

/// The VIPs whose ports the provider made for a guest, at addresses that the subnet keeps for other machines.
pub(super) fn outside_allocation_pools<'a>(
    spec: &'a LoadBalancer,
    context: &Context<'a>,
    asker: &mut Asker<'a>,
) -> Vec<&'a Vip> {
    let northbound = context.northbound;
    let mut is_outside = |vip: &Vip| {
        let (_, port) = northbound.port(vip.port?).filter(|(_, port)| port.vip_of() == Some(spec.id))?;
        // This spares Neutron a question about nearly every subnet.
        if northbound.is_gateway_project(port.network()?, port.project()) {
            return None;
        }
        let project = asker.project_of(spec)?;
        let in_octavia =
            || context.knowledge.tenancy.vips_of(spec.id).iter().find(|it| it.address == vip.address)?.subnet;
        Some(asker.subnet(vip.subnet.or_else(in_octavia)?)?.keeps_from(project, vip.address))
    };
    spec.vips().filter(|vip| is_outside(vip) == Some(true)).collect()
}
