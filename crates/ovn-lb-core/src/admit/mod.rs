//! The checks on a call that need its load balancer.
//!
//! This module serves the provider's own programs, and may change in any release.

mod costs;

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::member::whereabouts::subnets_behind_routers;
use crate::octavia::{Change, Refusal};
use crate::spec::address::is_unicast;
use crate::spec::{LoadBalancer, Member, MemberId, ProjectId, SubnetId};
use crate::world::asker::Asker;
use crate::world::{Context, Question, Source, SubnetFacts};

const ON_NO_SUBNET: &str =
    "outside the subnets of the VIPs and the project's own on their routers, a member needs a subnet_id";

/// The load balancer before a change, and where that knowledge is from.
#[derive(Clone, Copy, Debug)]
pub enum Base<'a> {
    /// What the rows describe, if anything. The Python provider's do not name the VIP's subnet.
    Rows(Option<&'a LoadBalancer>),
    /// What Octavia has.
    Octavia(&'a LoadBalancer),
}

/// The verdict of [`admit`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission {
    /// The change may go ahead, provided that its caller may see these subnets. Octavia has not checked them.
    Accepted(BTreeSet<SubnetId>),
    /// It may not.
    Refused(Refusal),
    /// There is no verdict without an answer to this.
    Ask(Question),
}

impl Admission {
    /// Ask again with [`Base::Octavia`].
    pub const ASK_OCTAVIA: Self = Self::Ask(Question::Octavia(Source::GetSocket));
}

/// Checks an address that a project has picked for a VIP whose port the provider is to make.
pub fn admit_vip_address(project: &ProjectId, address: IpAddr, subnet: &SubnetFacts) -> Result<(), Refusal> {
    if subnet.keeps_from(project, address) {
        return Err(Refusal::Unsupported(format!(
            "the VIP {address} on another project's subnet, since it lies in no allocation pool; leave the address \
             out, or have the subnet's owner make a port and give that as vip_port_id"
        )));
    }
    Ok(())
}

/// Checks that the pool and the members that a change brings can be reached, and that OVN can take them.
pub fn admit(change: &Change, base: Base<'_>, context: &Context<'_>) -> Admission {
    if let Some(objection) = check_vips(change).or_else(|| check_listener(change, base)) {
        return objection;
    }
    match check_members(change, base, context) {
        Admission::Accepted(subnets) => costs::objection(change, base, context).unwrap_or(Admission::Accepted(subnets)),
        objection => objection,
    }
}

fn check_vips(change: &Change) -> Option<Admission> {
    let Change::CreateLoadBalancer(spec) = change else { return None };
    let address = spec.vips().find(|vip| !is_unicast(vip.address))?.address;
    Some(Admission::Refused(Refusal::Unsupported(format!("the VIP {address}; use a unicast address"))))
}

fn check_members(change: &Change, base: Base<'_>, context: &Context<'_>) -> Admission {
    let (base, may_lack_subnet) = match base {
        Base::Rows(spec) => (spec, !matches!(change, Change::CreateLoadBalancer(_))),
        Base::Octavia(spec) => (Some(spec), false),
    };
    let (spec, members): (_, Vec<(MemberId, &Member)>) = match change {
        Change::CreateLoadBalancer(spec) => (Some(&**spec), spec.members().collect()),
        Change::CreatePool(_, pool, _) => (base, pool.members.iter().map(|(id, member)| (*id, member)).collect()),
        Change::ReplaceMembers { members, .. } => (base, members.iter().map(|(id, member)| (*id, member)).collect()),
        Change::CreateMember(_, id, member) => (base, vec![(*id, member)]),
        _ => (base, Vec::new()),
    };
    let present = change.pool().and_then(|pool| base?.pools.get(&pool));
    let mut unchecked = BTreeSet::new();
    for (id, member) in members {
        let Some(spec) = spec else { return Admission::ASK_OCTAVIA };
        let (address, old) = (member.address.ip(), present.and_then(|pool| pool.members.get(&id)));
        let is_cleared =
            matches!(change, Change::ReplaceMembers { without_subnet, .. } if without_subnet.contains(&id));
        let stays_put = |old: &Member| match member.subnet {
            None if is_cleared => old.subnet.is_none() || spec.vips().any(|vip| vip.subnet == old.subnet),
            None => true,
            named => named == old.subnet,
        };
        if old.is_some_and(stays_put) {
            continue;
        }
        let refused = |why| Admission::Refused(Refusal::Unsupported(format!("the member {address}: {why}")));
        if !is_unicast(address) {
            return refused("no server can have that address; use a unicast address");
        }
        if !spec.has_family_of(address) {
            return refused("no VIP of the load balancer has its IP version; use one with such a VIP");
        }
        match member.subnet {
            Some(_) if matches!(change, Change::CreateMember(..)) => {}
            Some(subnet) if spec.vips().any(|vip| vip.subnet == Some(subnet)) => {}
            Some(subnet) => drop(unchecked.insert(subnet)),
            None if spec.vip.subnet.is_none() && may_lack_subnet => return Admission::ASK_OCTAVIA,
            None if spec.vip.subnet.is_none() => return refused("without a VIP subnet, a member needs a subnet_id"),
            None => match context.vip_subnet_for(spec, address) {
                Ok(Some(_)) => {}
                Ok(None) => {
                    let mut asker = Asker::new(context);
                    match subnets_behind_routers(spec, address, None, context, &mut asker).map(|found| found.len()) {
                        Err(question) => return Admission::Ask(question),
                        Ok(0) if !asker.doubts.queries.is_empty() => {
                            return Admission::Ask(Question::Owners(asker.doubts.queries));
                        }
                        Ok(0) => return refused(ON_NO_SUBNET),
                        Ok(1) => {}
                        Ok(_) => {
                            return refused("several subnets on the VIP's routers hold it, so it needs a subnet_id");
                        }
                    }
                }
                Err(question) => return Admission::Ask(question),
            },
        }
    }
    Admission::Accepted(unchecked)
}

/// Octavia does not hold a new pool against its listener if the request names the load balancer too.
fn check_listener(change: &Change, base: Base<'_>) -> Option<Admission> {
    let Change::CreatePool(_, pool, Some(id)) = change else { return None };
    let protocol = |spec: &LoadBalancer| spec.listeners.get(id).map(|listener| listener.protocol);
    let why = match base {
        Base::Rows(spec) if spec.and_then(protocol) == Some(pool.protocol) => return None,
        Base::Rows(_) => return Some(Admission::ASK_OCTAVIA),
        Base::Octavia(spec) => match protocol(spec) {
            Some(protocol) if protocol == pool.protocol => return None,
            Some(protocol) => {
                format!("a {} pool behind the {protocol} listener {id}; use the same protocol", pool.protocol)
            }
            None => format!("a pool behind the listener {id}, which is another load balancer's; use one of its own"),
        },
    };
    Some(Admission::Refused(Refusal::Unsupported(why)))
}
