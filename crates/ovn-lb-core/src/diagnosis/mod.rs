//! Why clients get no answer. A load balancer that works has no problem, so every doubt counts in its favour.
//!
//! This module serves the provider's own programs, and may change in any release.

mod chassis;
mod delivery;
mod filters;
mod groups;
mod isolation;
mod listed;
mod members;
mod problem;
mod routes;
mod rows;
mod rule;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use uuid::Uuid;

pub use self::delivery::Delivery;
pub use self::filters::Filters;
pub use self::listed::{PENDING_TOO_LONG, missing_listener, problems_in_octavia};
pub use self::problem::{Code, Problem};
pub use self::rows::{disputed, is_behind, unknown_to_octavia, without_rows};
use crate::member::Duty;
use crate::ovn::northbound::port::PortRow;
use crate::ovn::{Northbound, decode};
use crate::plan::Wanted;
use crate::spec::{Listener, LoadBalancer, LoadBalancerId, MemberId, NetworkId, PortId, SubnetId};
use crate::topic::Query;
use crate::world::asker::Asker;
use crate::world::{Context, Liveness};

/// What a diagnosis reads besides the [`Context`]. A part that is missing raises no alarm.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    /// Security groups, and who answers ARP.
    pub filters: Option<&'a Filters>,
    /// What has reached Southbound.
    pub delivery: Option<&'a Delivery>,
    /// Which chassis are dead. The context knows that only while some pool has a monitor.
    pub chassis: Option<&'a Liveness>,
    /// From [`vip_ports`].
    pub vip_ports: &'a BTreeMap<PortId, LoadBalancerId>,
}

/// The VIP ports of all load balancers.
pub fn vip_ports(northbound: &Northbound) -> BTreeMap<PortId, LoadBalancerId> {
    let ports = |id| northbound.vip_ports(id).into_iter().map(move |port| (port, id));
    northbound.load_balancers().into_iter().flat_map(ports).collect()
}

/// The load balancers that have this VIP or floating IP. Projects' ranges overlap, so there may be several.
pub fn load_balancers_at(northbound: &Northbound, address: IpAddr) -> Vec<LoadBalancerId> {
    let answers = |spec: &LoadBalancer| {
        spec.vips().any(|vip| {
            let mut nats = vip.port.into_iter().flat_map(|port| northbound.nats_of(port, vip.address));
            vip.address == address || nats.any(|(_, nat)| nat.external_ip == Some(address))
        })
    };
    northbound
        .load_balancers()
        .into_iter()
        .filter(|id| decode(northbound, *id).unverified_spec().is_some_and(answers))
        .collect()
}

/// What should be asked before [`diagnose`]. An answer can lead to further questions.
pub fn queries(spec: &LoadBalancer, wanted: &Wanted, context: &Context<'_>) -> BTreeSet<Query> {
    let mut asker = Asker::new(context);
    isolation::outside_allocation_pools(spec, context, &mut asker);
    &asker.doubts.queries | &wanted.doubts.queries
}

/// Everything that OVN shows to stand between clients and members. `wanted` is the rendering of `spec`.
pub fn diagnose(
    spec: &LoadBalancer,
    wanted: &Wanted,
    context: &Context<'_>,
    surroundings: Surroundings<'_>,
) -> Vec<Problem> {
    if let Some(rival) = wanted.displaced_by {
        return vec![rows::displaced(spec.id, rival)];
    }
    let case = Case::new(spec, wanted, context, surroundings);
    let mut problems = rows::problems(&case);
    problems.extend(isolation::problems(&case));
    if spec.enabled {
        problems.extend(
            [routes::problems, chassis::problems, members::problems, groups::problems]
                .iter()
                .flat_map(|find| find(&case)),
        );
    }
    problems.sort_by_key(|problem| problem.code);
    problems
}

/// One load balancer under examination.
struct Case<'a> {
    spec: &'a LoadBalancer,
    wanted: &'a Wanted,
    context: &'a Context<'a>,
    northbound: &'a Northbound,
    surroundings: Surroundings<'a>,
    vip_network: Option<NetworkId>,
    targets: Vec<Target<'a>>,
    /// Those that would be targets if their chassis were alive, of listeners that have no other.
    stranded: Vec<Target<'a>>,
}

/// A member to which a listener sends connections.
struct Target<'a> {
    id: MemberId,
    address: SocketAddr,
    listener: &'a Listener,
    duty: Duty,
    subnet: Option<SubnetId>,
    network: Option<NetworkId>,
    port: Option<(PortId, &'a PortRow)>,
}

impl<'a> Case<'a> {
    fn new(
        spec: &'a LoadBalancer,
        wanted: &'a Wanted,
        context: &'a Context<'a>,
        surroundings: Surroundings<'a>,
    ) -> Self {
        let (northbound, vip_network, mut targets) = (context.northbound, context.vip_network(spec), Vec::new());
        for listener in spec.listeners.values().filter(|listener| listener.enabled) {
            let members =
                listener.default_pool.and_then(|id| spec.pools.get(&id)).into_iter().flat_map(|it| &it.members);
            for (id, member) in members {
                let duty = wanted.duties.get(id).filter(|duty| duty.serves() || **duty == Duty::ChassisDead);
                let Some(&duty) = duty else { continue };
                let network = match member.subnet {
                    Some(subnet) if spec.vips().all(|vip| vip.subnet != Some(subnet)) => {
                        context.network_of(subnet).ok().flatten()
                    }
                    _ => vip_network,
                };
                let address = SocketAddr::new(member.address.ip(), member.port);
                let port = network.and_then(|network| northbound.port_at(network, address.ip()));
                targets.push(Target { id: *id, address, listener, duty, subnet: member.subnet, network, port });
            }
        }
        let (targets, mut stranded): (Vec<_>, Vec<_>) = targets.into_iter().partition(|target| target.duty.serves());
        stranded.retain(|out| !targets.iter().any(|target| std::ptr::eq(target.listener, out.listener)));
        Self { spec, wanted, context, northbound, surroundings, vip_network, targets, stranded }
    }

    fn routers(&self) -> impl Iterator<Item = Uuid> {
        self.wanted.attachments.iter().filter(|it| it.is_router).map(|router| router.uuid)
    }

    /// Neutron's id of a router.
    fn router_id(&self, router: Uuid) -> Option<Uuid> {
        Some(self.northbound.router(router)?.router()?.0)
    }

    fn floating_ip(&self) -> Option<IpAddr> {
        self.wanted.floating_ips.values().flatten().next().copied()
    }
}

/// Up to three of the members, for a message.
fn named(targets: &[&Target<'_>]) -> String {
    let distinct: BTreeMap<_, _> = targets.iter().map(|it| (it.address, it.id)).collect();
    let first: Vec<_> = distinct.iter().take(3).map(|(address, id)| format!("{address} ({id})")).collect();
    match distinct.len() {
        1 => format!("member {}", first.concat()),
        2 | 3 => format!("members {}", first.join(", ")),
        count => format!("members {} and {} more", first.join(", "), count - 3),
    }
}

/// The members that share a cause, so that it makes one problem however large the pool.
fn by_cause<'a, K: Ord>(
    targets: impl IntoIterator<Item = &'a Target<'a>>,
    mut cause: impl FnMut(&Target<'a>) -> Option<K>,
) -> BTreeMap<K, Vec<&'a Target<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (cause, target) in targets.into_iter().filter_map(|target| Some((cause(target)?, target))) {
        groups.entry(cause).or_default().push(target);
    }
    groups
}
