//! `allowed_cidrs` as drop ACLs. They sit on port groups, because Neutron's sync removes ACLs from switches.
//!
//! A group's ACLs act on the whole switch of each of its ports. The inner group has a port on every switch that carries
//! the load balancer. The edge group has our routers' ports on all other switches, such as a shared external network,
//! and its ACLs match only what leaves through those ports.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use uuid::Uuid;

use super::Attachment;
use super::floating::Floating;
use crate::assess::Assessment;
use crate::format::keys;
use crate::northbound::rows::AclRow;
use crate::replica::About;
use crate::{Context, Listener, LoadBalancer, LoadBalancerId};

/// Above Neutron's rules. Ours only ever drop, so they cannot let through what a security group stops.
const PRIORITY: i64 = 30_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Group {
    pub name: String,
    pub ports: BTreeSet<Uuid>,
    pub acls: BTreeSet<AclRow>,
}

/// The inner group's and the edge group's.
pub(crate) fn group_names(id: LoadBalancerId) -> [String; 2] {
    ["inner", "edge"].map(|side| format!("octavia_{}_{side}", id.0.simple()))
}

pub(super) fn groups(
    spec: &LoadBalancer,
    floating: &Floating,
    attachments: &[Attachment],
    assessment: &mut Assessment<'_>,
    context: &Context<'_>,
) -> Vec<Group> {
    let limited = spec.listeners.values().filter(|listener| !listener.allowed_cidrs.is_empty());
    let conditions: Vec<_> = limited.flat_map(|listener| refusals(listener, floating.addresses())).collect();
    if conditions.is_empty() {
        return Vec::new();
    }

    let northbound = context.northbound;
    let switches = attachments.iter().filter_map(|attachment| northbound.switch(attachment.uuid)?.network());
    let mut inner: BTreeMap<_, BTreeSet<Uuid>> = switches.map(|network| (network, BTreeSet::new())).collect();
    let mut edge = BTreeSet::new();
    for link in attachments.iter().flat_map(|attachment| northbound.links_of(attachment.uuid)) {
        inner.get_mut(&link.network).unwrap_or(&mut edge).extend(link.peer);
    }
    if let Some(ports) = assessment.vip_network.and_then(|network| inner.get_mut(&network)) {
        ports.extend(spec.vips().filter_map(|vip| Some(northbound.port(vip.port?)?.0)));
    }
    for (network, ports) in inner.iter_mut().filter(|(_, ports)| ports.is_empty()) {
        assessment.topics.push(About::AnyPortOn(*network));
        ports.extend(northbound.first_port_on(*network));
    }

    let group = |name: String, ports, direction: &str, scope: String| {
        let acl = |condition| AclRow {
            direction: direction.into(),
            action: "drop".into(),
            condition: format!("{scope}{condition}"),
            priority: PRIORITY,
            tier: 0,
        };
        Group { name, ports, acls: conditions.iter().map(acl).collect() }
    };
    let [inner_name, edge_name] = group_names(spec.id);
    let only_to_our_routers = format!("outport == @{edge_name} && ");
    let mut groups = vec![group(inner_name, inner.into_values().flatten().collect(), "from-lport", String::new())];
    groups.extend((!edge.is_empty()).then(|| group(edge_name, edge, "to-lport", only_to_our_routers)));
    groups
}

/// How many ranges the ACLs for these `allowed_cidrs` list. Each costs every chassis a few flows.
pub(crate) fn refused_ranges(allowed_cidrs: &BTreeSet<IpNet>) -> usize {
    let mut refused = Vec::new();
    for everyone in [IpNet::V4(Default::default()), IpNet::V6(Default::default())] {
        let allowed: Vec<_> = allowed_cidrs.iter().copied().filter(|net| everyone.contains(net)).collect();
        if !allowed.is_empty() {
            complement(everyone, &allowed, &mut refused);
        }
    }
    refused.len()
}

/// For each address family, a match for the clients that the listener does not admit.
fn refusals(listener: &Listener, addresses: BTreeSet<IpAddr>) -> impl Iterator<Item = String> {
    let families = [("ip4", IpAddr::from(Ipv4Addr::UNSPECIFIED)), ("ip6", Ipv6Addr::UNSPECIFIED.into())];
    families.into_iter().filter_map(move |(field, zero)| {
        let everyone = IpNet::new(zero, 0).ok()?;
        let targets: Vec<_> = addresses.iter().filter(|address| everyone.contains(*address)).collect();
        let allowed: Vec<_> = listener.allowed_cidrs.iter().copied().filter(|net| everyone.contains(net)).collect();
        let mut refused = Vec::new();
        complement(everyone, &allowed, &mut refused);
        if targets.is_empty() || refused.is_empty() {
            return None;
        }
        let (targets, protocol, port) = (keys::list(targets), listener.protocol, listener.port);
        let to = format!("{field}.dst == {{{targets}}} && {protocol}.dst == {port}");
        Some(if allowed.is_empty() { to } else { format!("{to} && {field}.src == {{{}}}", keys::list(refused)) })
    })
}

/// The prefixes within `range` that `allowed` does not cover.
///
/// OVN would expand `!= {a, b, ...}` into the product of each range's bits. This list grows only with their sum.
fn complement(range: IpNet, allowed: &[IpNet], refused: &mut Vec<IpNet>) {
    if allowed.iter().any(|net| net.contains(&range)) {
        return;
    }
    let within: Vec<_> = allowed.iter().copied().filter(|net| range.contains(net)).collect();
    if within.is_empty() {
        return refused.push(range);
    }
    for half in range.subnets(range.prefix_len() + 1).into_iter().flatten() {
        complement(half, &within, refused);
    }
}
