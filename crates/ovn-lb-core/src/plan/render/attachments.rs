//! Which switches and routers carry a load balancer, and which of its addresses each one gets.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use uuid::Uuid;

use super::silence::Silence;
use super::trust::{Address, Trust};
use crate::ovn::Northbound;
use crate::ovn::northbound::query::RouterLink;
use crate::spec::{LoadBalancer, NetworkId};
use crate::topic::About;
use crate::world::Context;
use crate::world::asker::{Asker, Truth};

/// A switch or router that carries a load balancer.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Attachment {
    /// Its name in Northbound.
    pub name: String,
    /// Whether it is a router, and not a switch.
    pub is_router: bool,
    /// Why it carries the load balancer.
    pub reason: AttachmentReason,
    /// The addresses that it gets, if it is another project's and may not have them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only: Option<BTreeSet<IpAddr>>,
    /// Whether it is a router that balances, and leaves it to others to answer ARP for the addresses.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_silent: bool,
    #[serde(skip)]
    pub(crate) uuid: Uuid,
    #[serde(skip)]
    pub(crate) has_gateway: bool,
}

impl Attachment {
    pub(crate) fn needs_excerpt(&self) -> bool {
        self.only.is_some() || self.is_silent
    }
}

/// A switch or router that would carry a load balancer, and does not get some of its addresses.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct KeptOff {
    /// Its name in Northbound.
    pub name: String,
    /// Whether it is a router, and not a switch.
    pub is_router: bool,
    /// The addresses that it does not get.
    pub addresses: BTreeSet<IpAddr>,
    /// If not, that is only because its owner is not known yet.
    pub is_certain: bool,
    #[serde(skip)]
    pub(crate) uuid: Uuid,
}

/// Why a load balancer is attached somewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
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

/// Where a load balancer's VIPs and members are.
pub(crate) struct Site {
    pub vip_network: Option<NetworkId>,
    pub member_networks: BTreeSet<NetworkId>,
    pub addresses: Vec<Address>,
    /// Whether attachments that are not called for go.
    pub prunes: bool,
}

#[derive(Default)]
pub(crate) struct Carriers {
    pub attachments: Vec<Attachment>,
    pub kept_off: Vec<KeptOff>,
    /// The physical networks that were chosen without knowing whether they are external.
    pub doubtful_networks: BTreeSet<NetworkId>,
    pub topics: Vec<About>,
}

impl Carriers {
    pub fn of<'a>(spec: &'a LoadBalancer, site: &Site, context: &Context<'a>, asker: &mut Asker<'a>) -> Self {
        let northbound = context.northbound;
        let mut this = Self::default();
        let candidates = this.candidates(spec, site, context);
        let mut trust = Trust::new(spec, northbound, asker);
        for (uuid, reason) in candidates {
            let is_router = northbound.router(uuid).is_some();
            let Some(row) = northbound.router(uuid).or(northbound.switch(uuid)) else { continue };
            let mut given = BTreeSet::new();
            let mut kept_off =
                KeptOff { name: row.name.clone(), is_router, addresses: BTreeSet::new(), is_certain: false, uuid };
            for &address in &site.addresses {
                let truth = match row.network() {
                    _ if is_router => trust.router_gets(uuid, address),
                    Some(network) => trust.network_gets(network, address),
                    None => Truth::Unknown,
                };
                if trust.asker.settle(truth, || northbound.gives_address(spec.id, uuid, address.ip)) {
                    given.insert(address.ip);
                } else {
                    kept_off.addresses.insert(address.ip);
                    kept_off.is_certain |= truth == Truth::No;
                }
            }
            let gets_all = kept_off.addresses.is_empty();
            // Nothing calls for an extra, so it is not worth a row of its own.
            if gets_all || (!given.is_empty() && reason != AttachmentReason::Extra) {
                let has_gateway = is_router && northbound.links_of(uuid).any(|link| !link.is_interface);
                let only = if gets_all { None } else { Some(given) };
                this.attachments.push(Attachment {
                    name: row.name.clone(),
                    is_router,
                    reason,
                    only,
                    is_silent: false,
                    uuid,
                    has_gateway,
                });
            } else if !kept_off.is_certain && reason == AttachmentReason::Extra {
                let name = row.name.clone();
                this.attachments.push(Attachment {
                    name,
                    is_router,
                    reason,
                    only: None,
                    is_silent: false,
                    uuid,
                    has_gateway: false,
                });
                continue;
            }
            if !gets_all {
                this.kept_off.push(kept_off);
            }
        }
        if !context.settings.form.is_plain() {
            let is_before_25_03 = context.settings.lacks_ipv6_hashing();
            Silence { spec, site, northbound, trust: &mut trust, is_before_25_03 }.impose_on(&mut this.attachments);
        }
        this.attachments.sort_by(|a, b| (a.reason, &a.name).cmp(&(b.reason, &b.name)));
        this
    }

    /// The switches and routers that would carry the load balancer if all were its own project's.
    fn candidates(
        &mut self,
        spec: &LoadBalancer,
        site: &Site,
        context: &Context<'_>,
    ) -> BTreeMap<Uuid, AttachmentReason> {
        let northbound = context.northbound;
        let mut homes: BTreeMap<_, _> = site.member_networks.iter().map(|it| (*it, AttachmentReason::Member)).collect();
        homes.extend(site.vip_network.map(|network| (network, AttachmentReason::Vip)));
        self.topics.extend(homes.keys().copied().map(About::Network));

        let (mut networks, mut carriers) = (homes.clone(), BTreeMap::new());
        for is_ipv4 in spec.vips().map(|vip| vip.address.is_ipv4()).collect::<BTreeSet<_>>() {
            let routes = |link: &RouterLink<'_>| link.is_interface && link.row.ips().any(|ip| ip.is_ipv4() == is_ipv4);
            let interfaces = homes.keys().flat_map(|network| northbound.interfaces_on(*network)).filter(routes);
            for router in interfaces.map(|link| link.router).collect::<BTreeSet<_>>() {
                carriers.insert(router, AttachmentReason::Router);
                self.topics.push(About::Router(router));
                for link in northbound.links_of(router).filter(routes) {
                    networks.entry(link.network).or_insert(AttachmentReason::Routed);
                }
            }
        }
        let rows = northbound.rows_of(spec.id);
        let serving = rows.iter().filter(|row| row.is_serving());
        let present: BTreeSet<_> = serving.flat_map(|row| northbound.carriers_of(row.uuid)).collect();
        for (network, reason) in networks {
            let Some(switch) = northbound.switch_of(network) else { continue };
            let is_external = is_kept_free(network, context);
            // What is attached stays in any case, so events need not wait for Neutron.
            if is_external.is_none() && (site.prunes || !present.contains(&switch)) {
                self.doubtful_networks.insert(network);
            }
            if is_external != Some(true) {
                carriers.insert(switch, reason);
            }
        }

        let mut extras: BTreeSet<_> = present.into_iter().filter(|carrier| !carriers.contains_key(carrier)).collect();
        // Without the VIP's network, nothing can be shown to be cut off from it.
        if !extras.is_empty() && site.vip_network.is_some() {
            let kept = if site.prunes { BTreeSet::new() } else { connected(&homes, northbound, &mut self.topics) };
            extras.retain(|carrier| kept.contains(carrier));
        }
        carriers.extend(extras.into_iter().map(|carrier| (carrier, AttachmentReason::Extra)));
        carriers
    }
}

/// An external network is kept free of load balancers. `None` if only Neutron knows.
fn is_kept_free(network: NetworkId, context: &Context<'_>) -> Option<bool> {
    if context.settings.attach_to_provider_networks || !context.northbound.is_physical(network) {
        return Some(false);
    }
    if context.northbound.has_gateway_on(network) {
        return Some(true);
    }
    context.knowledge.external_networks.get(&network).copied()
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
