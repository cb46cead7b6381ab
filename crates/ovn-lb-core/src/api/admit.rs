//! The checks on a call that need its load balancer.

use std::collections::BTreeSet;

use super::Refusal;
use crate::{Change, Context, LoadBalancer, Member, MemberId, Need, SubnetId};

/// The verdict of [`admit`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission {
    /// The change may go ahead, provided that its caller may see these subnets. Octavia has not checked them.
    Accepted(BTreeSet<SubnetId>),
    /// It may not.
    Refused(Refusal),
    /// Ask again with the load balancer as Octavia has it.
    NeedsOctavia,
    /// Ask again with this fact in the context.
    Needs(Need),
}

/// Checks that the members that a change brings can be reached. `base` is the load balancer before it, if known.
pub fn admit(change: &Change, base: Option<&LoadBalancer>, context: &Context<'_>) -> Admission {
    let (spec, members): (_, Vec<(MemberId, &Member)>) = match change {
        Change::CreateLoadBalancer(spec) => (Some(&**spec), spec.members().collect()),
        Change::CreatePool(_, pool, _) => (base, pool.members.iter().map(|(id, member)| (*id, member)).collect()),
        Change::ReplaceMembers(_, members, _) => (base, members.iter().map(|(id, member)| (*id, member)).collect()),
        Change::CreateMember(_, id, member) => (base, vec![(*id, member)]),
        _ => (base, Vec::new()),
    };
    let present = change.pool().and_then(|pool| base?.pools.get(&pool));
    let mut unchecked = BTreeSet::new();
    for (id, member) in members {
        let Some(spec) = spec else { return Admission::NeedsOctavia };
        let (address, old) = (member.address.ip(), present.and_then(|pool| pool.members.get(&id)));
        let is_cleared = matches!(change, Change::ReplaceMembers(.., without_subnet) if without_subnet.contains(&id));
        let stays_put = |old: &Member| match member.subnet {
            None if is_cleared => old.subnet.is_none() || spec.vips().any(|vip| vip.subnet == old.subnet),
            None => true,
            named => named == old.subnet,
        };
        if old.is_some_and(stays_put) {
            continue;
        }
        let refused = |why| Admission::Refused(Refusal::Unsupported(format!("the member {address}: {why}")));
        if !spec.has_family_of(address) {
            return refused("no VIP of the load balancer has its IP version");
        }
        match member.subnet {
            Some(_) if matches!(change, Change::CreateMember(..)) => {}
            Some(subnet) => unchecked.extend(spec.vips().all(|vip| vip.subnet != Some(subnet)).then_some(subnet)),
            None if spec.vip.subnet.is_none() => return Admission::NeedsOctavia,
            None => match context.vip_subnet_for(spec, address) {
                Ok(Some(_)) => {}
                Ok(None) => return refused("outside the subnets of the VIPs, a member needs a subnet_id"),
                Err(need) => return Admission::Needs(need),
            },
        }
    }
    Admission::Accepted(unchecked)
}
