//! From a spec and its surroundings to everything that Northbound should hold for it.

mod access;
mod attachments;
mod floating;
mod row;
mod weights;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use uuid::Uuid;

pub(crate) use self::access::{Group, group_names};
pub use self::attachments::{Attachment, AttachmentReason};
pub use self::floating::floating_ips_to_give_back;
pub(crate) use self::row::WantedRow;
use crate::assess::Assessment;
use crate::format::marker::Marker;
use crate::replica::About;
use crate::{
    Authority, Context, Duty, LoadBalancer, LoadBalancerId, MemberId, Needs, Object, Protocol, Statuses, Topic, status,
};

/// The state that a load balancer should be in. [`diff`](crate::diff) turns it into operations.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Wanted {
    /// The operating statuses.
    pub statuses: Statuses,
    /// The statuses with the members' health as the rows store it: what Octavia shows if no report was lost.
    pub presumed: Statuses,
    /// Whether each member serves, and why.
    pub duties: BTreeMap<MemberId, Duty>,
    /// The floating IPs of each VIP.
    pub floating_ips: BTreeMap<IpAddr, BTreeSet<IpAddr>>,
    /// The switches and routers that carry the load balancer, and why.
    pub attachments: Vec<Attachment>,
    /// Monitors and members that do not work as asked, because Neutron refused a probe port.
    pub impaired: BTreeSet<Object>,
    /// Protocols whose pools ask for different hashing or persistence. A row has only one, so the stickiest wins.
    pub conflicts: BTreeSet<Protocol>,
    /// What this result depends on, besides the load balancer's own rows.
    pub topics: BTreeSet<Topic>,
    /// When, on the clock of [`Context::now`], this result goes out of date even if nothing happens.
    pub expires: Option<Duration>,
    pub(crate) id: LoadBalancerId,
    pub(crate) authority: Authority,
    pub(crate) needs_marker: bool,
    pub(crate) rows: Vec<WantedRow>,
    pub(crate) groups: Vec<Group>,
    /// NAT rows of members that must stop being distributed, with their floating IPs.
    pub(crate) centralise: BTreeMap<Uuid, IpAddr>,
}

/// Derives rows, checks, attachments, ACLs and statuses. Fails with the facts that it lacks.
///
/// # What it may remove
/// Under [`Authority::Full`], which [`Context::new`] sets, the spec is taken for the whole truth, and
/// [`diff`](crate::diff) removes all that it lacks. A spec that was [decoded](crate::decode) from rows without a good
/// marker lacks `allowed_cidrs`, weights and backups, so **its plan deletes the load balancer's ACLs**. Either use
/// [`decide`](crate::decide) and [`plan`](crate::plan), or set [`Context::authority`] from
/// [`Stored::authority`](crate::Stored::authority).
pub fn render(spec: &LoadBalancer, context: &Context<'_>) -> Result<Wanted, Needs> {
    let mut assessment = Assessment::of(spec, context)?;
    let floating = floating::of(spec, &mut assessment, context);
    let attachments = attachments::of(spec, &mut assessment, context);
    let groups = access::groups(spec, &floating, &attachments, &mut assessment, context);

    let protocols = spec.protocols();
    let slots: Vec<_> = if protocols.is_empty() { vec![None] } else { protocols.iter().copied().map(Some).collect() };
    let (mut rows, mut needs_marker) = (Vec::new(), false);
    let renderer = row::Renderer { spec, assessment: &assessment, floating: &floating, attachments: &attachments };
    for protocol in slots {
        let marker = Marker::of(spec, protocol);
        needs_marker |= marker.is_needed();
        rows.push(renderer.row(
            protocol,
            (context.authority != Authority::DerivedOnly).then_some(&marker),
            context.settings,
        ));
    }

    let vip_ports = spec.vips().filter_map(|vip| vip.port).map(About::Port);
    Ok(Wanted {
        statuses: status::current(spec, &assessment, context),
        presumed: status::presumed(spec, &assessment, context),
        duties: assessment.members().map(|placed| (placed.id, placed.duty)).collect(),
        floating_ips: floating.by_vip,
        attachments,
        conflicts: protocols.into_iter().filter(|protocol| row::pools_conflict(spec, *protocol)).collect(),
        topics: assessment.topics.into_iter().chain(vip_ports).map(Topic).collect(),
        expires: assessment.deadlines.into_iter().filter(|deadline| *deadline > context.now).min(),
        impaired: assessment.impaired,
        id: spec.id,
        authority: context.authority,
        needs_marker,
        rows,
        groups,
        centralise: floating.centralise,
    })
}
