//! The checks on a call that need its load balancer.

use std::collections::BTreeSet;

use super::Refusal;
use crate::render::refused_ranges;
use crate::{Change, Context, LoadBalancer, Member, MemberId, Settings, SubnetId};

/// Enough for 100 IPv4 and 20 IPv6 addresses that have nothing in common.
const MAX_REFUSED_RANGES: u32 = 5000;

/// The load balancer before a change, and where that knowledge is from.
#[derive(Clone, Copy, Debug)]
pub enum Base<'a> {
    /// What the rows describe, if anything. The Python provider's do not name the VIP's subnet.
    Rows(Option<&'a LoadBalancer>),
    /// What Octavia has.
    Octavia(&'a LoadBalancer),
}

/// The verdict of [`admit`]. A caller has to act on each kind, so the list is closed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission {
    /// The change may go ahead, provided that its caller may see these subnets. Octavia has not checked them.
    Accepted(BTreeSet<SubnetId>),
    /// It may not.
    Refused(Refusal),
    /// Ask again with [`Base::Octavia`].
    NeedsOctavia,
    /// Ask again with this subnet in [`Context::subnets`].
    NeedsSubnet(SubnetId),
}

/// Checks that the pool and the members that a change brings can be reached.
///
/// ```
/// use ovn_lb_core::api::{Admission, Base, admit};
/// use ovn_lb_core::{Change, Context, LoadBalancer, Member, MemberAddress, Northbound, Vip};
///
/// let id = |number: u8| format!("5a1d0c1e-0000-4000-8000-{number:012}");
/// let vip = Vip::new("10.0.0.10".parse()?, id(1).parse()?, id(2).parse()?, id(3).parse()?);
/// let ipv4_only = LoadBalancer::new(id(4).parse()?, vip);
/// let member = Member::new("fd00::21".parse::<MemberAddress>()?, 8080, Some(id(5).parse()?));
/// let change = Change::CreateMember(id(6).parse()?, id(7).parse()?, member);
///
/// let northbound = Northbound::default();
/// let context = Context::new(&northbound);
/// assert_eq!(admit(&change, Base::Rows(None), &context), Admission::NeedsOctavia);
/// assert!(matches!(admit(&change, Base::Octavia(&ipv4_only), &context), Admission::Refused(_)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn admit(change: &Change, base: Base<'_>, context: &Context<'_>) -> Admission {
    if let Some(objection) = check_listener(change, base).or_else(|| check_cidrs(change, base, context.settings)) {
        return objection;
    }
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
        let Some(spec) = spec else { return Admission::NeedsOctavia };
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
        if !spec.has_family_of(address) {
            return refused("no VIP of the load balancer has its IP version; use one with such a VIP");
        }
        match member.subnet {
            Some(_) if matches!(change, Change::CreateMember(..)) => {}
            Some(subnet) => unchecked.extend(spec.vips().all(|vip| vip.subnet != Some(subnet)).then_some(subnet)),
            None if spec.vip.subnet.is_none() && may_lack_subnet => return Admission::NeedsOctavia,
            None if spec.vip.subnet.is_none() => return refused("without a VIP subnet, a member needs a subnet_id"),
            None => match context.vip_subnet_for(spec, address) {
                Ok(Some(_)) => {}
                Ok(None) => return refused("outside the subnets of the VIPs, a member needs a subnet_id"),
                Err(subnet) => return Admission::NeedsSubnet(subnet),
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
        Base::Rows(spec) => return (spec.and_then(protocol) != Some(pool.protocol)).then_some(Admission::NeedsOctavia),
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

/// A list that is over the limit already may change, as long as it does not cost more.
fn check_cidrs(change: &Change, base: Base<'_>, settings: Settings) -> Option<Admission> {
    let lists: Vec<_> = match change {
        Change::CreateLoadBalancer(spec) => spec.listeners.iter().map(|(id, it)| (id, &it.allowed_cidrs)).collect(),
        Change::CreateListener(id, listener) => vec![(id, &listener.allowed_cidrs)],
        Change::UpdateListener(id, update) => vec![(id, update.allowed_cidrs.as_ref()?)],
        _ => return None,
    };
    let limit = settings.max_refused_ranges.unwrap_or(MAX_REFUSED_RANGES) as usize;
    let (id, cost) = lists.into_iter().map(|(id, list)| (id, refused_ranges(list))).find(|(_, cost)| *cost > limit)?;
    let spec = match base {
        Base::Rows(spec) => spec,
        Base::Octavia(spec) => Some(spec),
    };
    let before = spec.and_then(|spec| spec.listeners.get(id)).map_or(0, |it| refused_ranges(&it.allowed_cidrs));
    (cost > before).then(|| {
        Admission::Refused(Refusal::Unsupported(format!(
            "these allowed_cidrs: they leave {cost} ranges to shut out, and the limit is {limit}; use fewer and wider \
             ranges or the members' security groups, or ask the operator to raise [ovn] max_refused_ranges"
        )))
    })
}
