//! From a spec and its surroundings to everything that Northbound should hold for it.

mod access;
mod attachments;
mod clients;
mod floating;
mod gates;
mod helpers;
mod row;
mod trust;
mod weights;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use ovsdb_proto::Operation;
use uuid::Uuid;

use self::access::{Access, Limited};
pub(crate) use self::access::{Footprint, Group, acl_flows};
pub use self::attachments::{Attachment, AttachmentReason, KeptOff};
pub(crate) use self::attachments::{Carriers, Site};
pub(crate) use self::clients::refused_ranges;
pub use self::floating::floating_ips_to_give_back;
pub(crate) use self::row::WantedRow;
pub(crate) use self::trust::Address;
use crate::assess::Assessment;
use crate::format::layout;
use crate::format::marker::Marker;
use crate::northbound::gate::Gate;
use crate::prober::Orders;
use crate::replica::About;
use crate::{
    Authority, Context, Doubts, Duty, LoadBalancer, LoadBalancerId, MemberId, Needs, NetworkId, Object, PortId,
    Protocol, Statuses, Topic, southbound, status,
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
    /// Those of other projects that do not get all its addresses.
    pub kept_off: Vec<KeptOff>,
    /// What was left as it is because an owner is unknown, and what to ask.
    pub doubts: Doubts,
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
    pub(crate) addresses: Vec<Address>,
    pub(crate) groups: Vec<Group>,
    /// Each with the router or switch that holds it.
    pub(crate) gates: BTreeSet<(Uuid, Gate)>,
    pub(crate) plain_form: bool,
    pub(crate) orders: Orders,
    /// NAT rows of members that must stop being distributed, with their floating IPs.
    pub(crate) centralise: BTreeMap<Uuid, IpAddr>,
}

impl Wanted {
    pub(crate) fn needs_excerpts(&self) -> bool {
        self.attachments.iter().any(|attachment| attachment.only.is_some())
    }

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
    let site = Site {
        vip_network: assessment.vip_network,
        member_networks: assessment.members().filter_map(|placed| placed.place.network).collect(),
        addresses: floating.located(),
    };
    let Carriers { mut attachments, kept_off, doubtful_networks, mut topics } =
        Carriers::of(spec, &site, context, &mut assessment.asker);
    if settings.plain_form {
        attachments.retain(|attachment| attachment.only.is_none());
    }

    let (limited, addresses) = (&Limited::of(spec), &floating.addresses());
    let access = Access { spec, northbound: context.northbound, limited, attachments: &attachments, addresses };
    let (mut groups, mut gates) = (Vec::new(), BTreeSet::new());
    if !limited.is_empty() && !(settings.plain_form && settings.drops_acls) {
        groups = access.groups(assessment.vip_network, &mut topics);
    }
    // Without an agent, gates would keep a router's new ports closed for good.
    if !limited.is_empty() && !settings.plain_form {
        gates = access.gates(settings.can_mark, &mut topics);
    }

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
        rows.extend(routed.filter_map(|protocol| helpers::draining(spec.id, &assessment, protocol, settings.limits)));
    }
    let conflicts = |protocol: &Protocol| settings.plain_form && layout::hashings(spec, *protocol).len() > 1;

    topics.extend(spec.vips().filter_map(|vip| vip.port).map(About::Port));
    topics.extend(&assessment.asker.topics);
    assessment.deadlines.extend(assessment.asker.deadline);
    Ok(Wanted {
        statuses: status::current(spec, &assessment, context),
        presumed: status::presumed(spec, &assessment, context),
        duties: assessment.members().map(|placed| (placed.id, placed.duty)).collect(),
        probe_reasons: std::mem::take(&mut assessment.orders.reasons),
        floating_ips: floating.by_vip,
        attachments,
        kept_off,
        doubts: assessment.asker.doubts,
        conflicts: spec.protocols().into_iter().filter(conflicts).collect(),
        topics: assessment.topics.into_iter().chain(topics).map(Topic).collect(),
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
        addresses: site.addresses,
        groups,
        gates,
        plain_form: settings.plain_form,
        orders: assessment.orders,
        centralise: floating.centralise,
    })
}
