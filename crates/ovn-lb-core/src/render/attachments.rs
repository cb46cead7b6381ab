//! Which switches and routers carry a load balancer.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use uuid::Uuid;

use crate::assess::Assessment;
use crate::northbound::Link;
use crate::replica::About;
use crate::{Context, LoadBalancer, NetworkId, Northbound};

/// A switch or router that carries a load balancer.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Attachment {
    /// Its name in Northbound.
    pub name: String,
    /// Whether it is a router, and not a switch.
    pub is_router: bool,
    /// Why it carries the load balancer.
    pub reason: AttachmentReason,
    #[serde(skip)]
    pub(crate) uuid: Uuid,
    #[serde(skip)]
    pub(crate) has_gateway: bool,
}

/// Why a load balancer is attached somewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AttachmentReason {
    /// The VIPs are on this switch.
    Vip,
    /// A member is on this switch.
    Member,
    /// This router has an interface on the switch of a VIP or member.
    Router,
    /// This switch is on such a router.
    Routed,
    /// Someone else attached it. It stays while routers connect it to a VIP or member.
    Extra,
}

impl fmt::Display for AttachmentReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Vip => "the VIP's network",
            Self::Member => "a member's network",
            Self::Router => "has an interface on the network of the VIP or a member",
            Self::Routed => "a network of such a router",
            Self::Extra => "not needed, but kept since routers connect it",
        })
    }
}

/// Also returns the physical networks that were attached without knowing whether they are external.
pub(super) fn of(
    spec: &LoadBalancer,
    assessment: &mut Assessment<'_>,
    context: &Context<'_>,
) -> (Vec<Attachment>, BTreeSet<NetworkId>) {
    let northbound = context.northbound;
    let mut homes: BTreeMap<_, _> =
        assessment.members().filter_map(|m| Some((m.place.network?, AttachmentReason::Member))).collect();
    homes.extend(assessment.vip_network.map(|network| (network, AttachmentReason::Vip)));
    assessment.topics.extend(homes.keys().copied().map(About::Network));

    let (mut networks, mut carriers) = (homes.clone(), BTreeMap::new());
    for is_ipv4 in spec.vips().map(|vip| vip.address.is_ipv4()).collect::<BTreeSet<_>>() {
        let routes = |link: &Link<'_>| link.is_interface && link.row.ips().any(|ip| ip.is_ipv4() == is_ipv4);
        let interfaces = homes.keys().flat_map(|network| northbound.interfaces_on(*network)).filter(routes);
        for router in interfaces.map(|link| link.router).collect::<BTreeSet<_>>() {
            carriers.insert(router, AttachmentReason::Router);
            assessment.topics.push(About::Router(router));
            for link in northbound.links_of(router).filter(routes) {
                networks.entry(link.network).or_insert(AttachmentReason::Routed);
            }
        }
    }
    let present: BTreeSet<_> = assessment.rows.iter().flat_map(|row| northbound.carriers_of(row.uuid)).collect();
    let mut doubtful = BTreeSet::new();
    for (network, reason) in networks {
        let Some(switch) = northbound.switch_of(network) else { continue };
        let is_external = is_kept_free(network, context);
        // What is attached stays in any case, so events need not wait for Neutron.
        doubtful.extend((is_external.is_none() && (context.prune || !present.contains(&switch))).then_some(network));
        carriers.extend((is_external != Some(true)).then_some((switch, reason)));
    }

    let mut extras: BTreeSet<_> = present.into_iter().filter(|carrier| !carriers.contains_key(carrier)).collect();
    // Without the VIP's network, nothing can be shown to be cut off from it.
    if !extras.is_empty() && assessment.vip_network.is_some() {
        let kept = if context.prune { BTreeSet::new() } else { connected(&homes, northbound, &mut assessment.topics) };
        extras.retain(|carrier| kept.contains(carrier));
    }
    carriers.extend(extras.into_iter().map(|carrier| (carrier, AttachmentReason::Extra)));

    let attachment = |(uuid, reason)| {
        let (row, is_router) =
            northbound.router(uuid).map(|row| (row, true)).or(northbound.switch(uuid).zip(Some(false)))?;
        let has_gateway = is_router && northbound.links_of(uuid).any(|link| !link.is_interface);
        Some(Attachment { name: row.name.clone(), is_router, reason, uuid, has_gateway })
    };
    let mut attachments: Vec<_> = carriers.into_iter().filter_map(attachment).collect();
    attachments.sort_by(|a, b| (a.reason, &a.name).cmp(&(b.reason, &b.name)));
    (attachments, doubtful)
}

/// An external network is kept free of load balancers. `None` if only Neutron knows.
fn is_kept_free(network: NetworkId, context: &Context<'_>) -> Option<bool> {
    if context.settings.attach_to_provider_networks || !context.northbound.is_physical(network) {
        return Some(false);
    }
    context
        .northbound
        .has_gateway_on(network)
        .then_some(true)
        .or_else(|| context.external_networks?.get(&network).copied())
}

/// The switches and routers that interfaces lead to from `homes`, and those routers' gateway switches.
///
/// The Python provider attaches load balancers to the latter. Nothing is followed beyond them.
fn connected(
    homes: &BTreeMap<NetworkId, AttachmentReason>,
    northbound: &Northbound,
    topics: &mut Vec<About>,
) -> BTreeSet<Uuid> {
    let mut seen: BTreeSet<_> = homes.keys().copied().collect();
    let (mut unvisited, mut carriers): (Vec<_>, _) = (seen.iter().copied().collect(), BTreeSet::new());
    while let Some(network) = unvisited.pop() {
        topics.push(About::Network(network));
        carriers.extend(northbound.switch_of(network));
        for router in northbound.interfaces_on(network).map(|link| link.router) {
            if !carriers.insert(router) {
                continue;
            }
            topics.push(About::Router(router));
            for link in northbound.links_of(router) {
                carriers.extend(northbound.switch_of(link.network));
                if link.is_interface && seen.insert(link.network) {
                    unvisited.push(link.network);
                }
            }
        }
    }
    carriers
}
