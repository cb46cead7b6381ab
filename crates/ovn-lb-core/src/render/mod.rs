//! From a spec and its surroundings to everything that Northbound should hold for it.

mod access;
mod attachments;
mod floating;
mod helpers;
mod row;
mod weights;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use ovsdb_proto::Operation;
use uuid::Uuid;

pub(crate) use self::access::{Group, group_names, refused_ranges};
pub use self::attachments::{Attachment, AttachmentReason};
pub use self::floating::floating_ips_to_give_back;
pub(crate) use self::row::WantedRow;
use crate::assess::Assessment;
use crate::format::layout;
use crate::format::marker::Marker;
use crate::prober::Orders;
use crate::replica::About;
use crate::{
    Authority, Context, Duty, LoadBalancer, LoadBalancerId, MemberId, Needs, NetworkId, Object, PortId, Protocol,
    Statuses, Topic, southbound, status,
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
    /// What the prober has against a member, such as `503`, or why it does not probe it.
    pub probe_reasons: BTreeMap<MemberId, String>,
    /// The floating IPs of each VIP.
    pub floating_ips: BTreeMap<IpAddr, BTreeSet<IpAddr>>,
    /// The switches and routers that carry the load balancer, and why.
    pub attachments: Vec<Attachment>,
    /// Monitors and members that do not work as asked, because Neutron refused a probe port.
    pub impaired: BTreeSet<Object>,
    /// Protocols whose pools hash differently and share a row all the same, so that the stickiest wins. Only
    /// [`Settings::plain_form`](crate::Settings::plain_form) brings that about.
    pub conflicts: BTreeSet<Protocol>,
    /// What this result depends on, besides the load balancer's own rows.
    pub topics: BTreeSet<Topic>,
    /// When, on the clock of [`Context::now`], this result goes out of date even if nothing happens.
    pub expires: Option<Duration>,
    /// The port that holds the VIP's address now. If there is one, the load balancer gets no rows.
    pub displaced_by: Option<PortId>,
    pub(crate) id: LoadBalancerId,
    pub(crate) holds: BTreeSet<Uuid>,
    pub(crate) releases: BTreeSet<Uuid>,
    /// Physical networks that may be external.
    pub(crate) doubtful_networks: BTreeSet<NetworkId>,
    /// New rows come without `lr_ref`, since `ovn-bgp-agent` notices only an update of it.
    pub(crate) names_routers_later: bool,
    pub(crate) authority: Authority,
    pub(crate) needs_marker: bool,
    pub(crate) rows: Vec<WantedRow>,
    pub(crate) groups: Vec<Group>,
    pub(crate) orders: Orders,
    /// NAT rows of members that must stop being distributed, with their floating IPs.
    pub(crate) centralise: BTreeMap<Uuid, IpAddr>,
}

impl Wanted {
    /// A transaction for Southbound that keeps traffic from new members until their first probe, and lets it through
    /// to those that are never probed.
    pub fn southbound_operations(&self) -> Vec<Operation> {
        let holds = self.holds.iter().copied().map(southbound::hold);
        holds.chain(self.releases.iter().copied().map(southbound::release)).collect()
    }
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
    let (settings, mut spec) = (context.settings, Cow::Borrowed(spec));
    if settings.plain_form {
        for pool in spec.to_mut().pools.values_mut() {
            pool.members.values_mut().for_each(|member| member.monitor_port = None);
            // OVN's own probe would ask something else, and could fail members that work.
            if let (Some(_), Some(monitor)) = (pool.check.take(), &mut pool.monitor) {
                monitor.enabled = false;
            }
        }
    }
    let spec = &*spec;
    let mut assessment = Assessment::of(spec, context)?;
    let floating = floating::of(spec, &mut assessment, context);
    let (attachments, doubtful_networks) = attachments::of(spec, &mut assessment, context);
    let groups = access::groups(spec, &floating, &attachments, &mut assessment, context);

    let (mut rows, mut needs_marker, is_ours) = (Vec::new(), false, context.authority != Authority::DerivedOnly);
    let renderer = row::Renderer { spec, assessment: &assessment, floating: &floating, attachments: &attachments };
    for share in layout::shares(spec, settings.plain_form) {
        let marker = Marker::of(spec, &share);
        needs_marker |= marker.is_needed();
        rows.push(renderer.row(&share, is_ours.then_some(&marker), settings));
    }
    if is_ours && !settings.plain_form {
        let probes = [Protocol::Tcp, Protocol::Udp].map(|protocol| helpers::probes(spec.id, &assessment, protocol));
        rows.extend(probes.into_iter().flatten());
        // A router without a gateway translates every reply anyway.
        let routed = spec.protocols().into_iter().filter(|_| attachments.iter().any(|it| it.has_gateway));
        rows.extend(routed.filter_map(|protocol| helpers::draining(spec.id, &assessment, protocol)));
    }
    let conflicts = |protocol: &Protocol| settings.plain_form && layout::hashings(spec, *protocol).len() > 1;

    let vip_ports = spec.vips().filter_map(|vip| vip.port).map(About::Port);
    Ok(Wanted {
        statuses: status::current(spec, &assessment, context),
        presumed: status::presumed(spec, &assessment, context),
        duties: assessment.members().map(|placed| (placed.id, placed.duty)).collect(),
        probe_reasons: std::mem::take(&mut assessment.orders.reasons),
        floating_ips: floating.by_vip,
        attachments,
        conflicts: spec.protocols().into_iter().filter(conflicts).collect(),
        topics: assessment.topics.into_iter().chain(vip_ports).map(Topic).collect(),
        expires: assessment.deadlines.into_iter().filter(|deadline| *deadline > context.now).min(),
        impaired: assessment.impaired,
        displaced_by: None,
        id: spec.id,
        holds: assessment.holds,
        releases: assessment.releases,
        doubtful_networks,
        names_routers_later: settings.for_bgp_agent,
        authority: context.authority,
        needs_marker,
        rows,
        groups,
        orders: assessment.orders,
        centralise: floating.centralise,
    })
}
