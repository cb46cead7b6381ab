//! Holds a change against the limits. What is past one already may change in any way that costs no more.

use super::{Admission, Base};
use crate::octavia::{Change, Refusal};
use crate::plan::costs::{Costs, Excess, Measure};
use crate::plan::render::access::Footprint;
use crate::plan::render::attachments::{Carriers, Site};
use crate::plan::render::trust::Address;
use crate::spec::LoadBalancer;
use crate::world::asker::Asker;
use crate::world::{Context, Doubts, Question};

pub(super) fn objection(change: &Change, base: Base<'_>, context: &Context<'_>) -> Option<Admission> {
    if !can_cost_more(change) {
        return None;
    }
    let (before, is_octavias) = match base {
        Base::Rows(spec) => (spec, false),
        Base::Octavia(spec) => (Some(spec), true),
    };
    let (before, after) = match change {
        Change::CreateLoadBalancer(spec) => (None, LoadBalancer::clone(spec)),
        _ => match before.and_then(|spec| change.apply(spec.id, Some(spec.clone())).ok()?.spec) {
            Some(after) => (before, after),
            None if is_octavias => return None,
            None => return Some(Admission::ASK_OCTAVIA),
        },
    };

    let grown = |count_undecided| {
        let (footprint, doubts) = footprint_of(&after, context, count_undecided);
        let mut excesses = Costs::of(&after, footprint).excesses(context.settings.limits);
        if let Some(before) = before.filter(|_| !excesses.is_empty()) {
            let earlier = Costs::of(before, footprint_of(before, context, count_undecided).0);
            excesses.retain(|excess| excess.amount > earlier.amount(excess.measure));
        }
        excesses.first().map(|excess| (*excess, doubts))
    };
    let (_, doubts) = grown(true)?;
    match grown(false) {
        Some((excess, _)) => Some(Admission::Refused(refusal(excess))),
        // Neutron is asked only where its answer can make the difference.
        None if !doubts.queries.is_empty() => Some(Admission::Ask(Question::Owners(doubts.queries))),
        None => None,
    }
}

fn can_cost_more(change: &Change) -> bool {
    match change {
        Change::CreateLoadBalancer(_) | Change::CreateMember(..) | Change::ReplaceMembers { .. } => true,
        Change::CreatePool(_, pool, _) => !pool.members.is_empty(),
        Change::UpdateMember(_, _, update) => update.enabled == Some(true) || update.weight > Some(0),
        Change::CreateListener(_, listener) => !listener.allowed_cidrs.is_empty(),
        Change::UpdateListener(_, update) => update.allowed_cidrs.as_ref().is_some_and(|list| !list.is_empty()),
        _ => false,
    }
}

/// `count_undecided` also counts the switches that wait for word about their owners.
fn footprint_of(spec: &LoadBalancer, context: &Context<'_>, count_undecided: bool) -> (Footprint, Doubts) {
    if !spec.limits_clients() {
        return Default::default();
    }
    let vip_network = context.vip_network(spec);
    let site = Site {
        vip_network,
        member_networks: spec.members().filter_map(|(_, it)| context.network_of(it.subnet?).ok().flatten()).collect(),
        addresses: spec.vips().map(|vip| Address { ip: vip.address, network: vip_network }).collect(),
        prunes: false,
    };
    let mut asker = Asker::new(context);
    let carriers = Carriers::of(spec, &site, context, &mut asker);
    let mut footprint = Footprint::of(&carriers.attachments, context.northbound);
    if count_undecided {
        footprint.inner += carriers.kept_off.iter().filter(|it| !it.is_router && !it.is_certain).count();
    }
    (footprint, asker.doubts)
}

fn refusal(excess: Excess) -> Refusal {
    let instead = match excess.measure {
        Measure::Members { .. } => "spread them over several listeners or load balancers",
        Measure::RefusedRanges(_) | Measure::AclFlows(_) => {
            "use fewer and wider ranges or the members' security groups, or ask the operator to raise the limit"
        }
    };
    Refusal::Unsupported(format!("{excess}; {instead}"))
}
