//! `allowed_cidrs` as ACLs. They sit on port groups, because Neutron's sync removes ACLs from switches.
//!
//! A group's ACLs act on the whole switch of each of its ports. The inner group has a port on every switch that carries
//! the load balancer. The edge group has our routers' ports on all other switches, such as a shared external network,
//! and its ACLs match only what leaves through those ports. Carriers that get only some addresses have groups of their
//! own.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use super::attachments::Attachment;
use super::clients::Clients;
use crate::ovn::Northbound;
use crate::ovn::format::keys;
use crate::ovn::northbound::gate::Group;
use crate::ovn::northbound::query::RouterLink;
use crate::ovn::northbound::rows::AclRow;
use crate::spec::{Listener, LoadBalancer, LoadBalancerId, NetworkId, PortId};
use crate::topic::About;

/// Above Neutron's rules. Ours only ever drop there, so they cannot let through what a security group stops.
pub(super) const DROP_PRIORITY: i64 = 30_000;
/// The lowest pair, so that our `allow` hides no rule of an operator's.
pub(super) const PAIR_ALLOW_PRIORITY: i64 = 2;
pub(super) const PAIR_DROP_PRIORITY: i64 = 1;

/// How many switches get the rules of a load balancer's `allowed_cidrs`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Footprint {
    pub inner: usize,
    edge: usize,
    gateways: usize,
}

impl Footprint {
    pub fn of(attachments: &[Attachment], northbound: &Northbound) -> Self {
        let switches = attachments.iter().filter_map(|it| northbound.switch(it.uuid)?.network());
        let inner: BTreeSet<_> = switches.collect();
        let links = || attachments.iter().flat_map(|it| northbound.links_of(it.uuid));
        let edge = links().filter(|link| !inner.contains(&link.network)).count();
        Self { inner: inner.len(), edge, gateways: links().filter(|link| !link.is_interface).count() }
    }
}

/// About how many flows a listener's rules cost a chassis that has all its networks.
pub(crate) fn acl_flows(spec: &LoadBalancer, listener: &Listener, footprint: Footprint) -> usize {
    let lists = Clients::of(&listener.allowed_cidrs).filter(|it| spec.vips().any(|vip| it.has_family_of(vip.address)));
    // OVN makes two flows of each range in an ACL. The pair names two registers, and a gateway also has a mark.
    let flows = |Clients { admitted, refused, .. }: Clients| {
        footprint.inner * (2 * refused.len() + 4 * admitted.len())
            + (2 * footprint.edge + footprint.gateways) * refused.len()
    };
    lists.map(flows).sum()
}

/// One listener's limit on the clients of one IP version, at the addresses that some carriers get.
pub(super) struct Limit<'a> {
    listener: &'a Listener,
    clients: &'a Clients,
    addresses: String,
}

/// Every limit of a load balancer, worked out once.
pub(super) struct Limited<'a>(Vec<(&'a Listener, Clients)>);

impl<'a> Limited<'a> {
    pub fn of(spec: &'a LoadBalancer) -> Self {
        let limited = spec.listeners.values().filter(|listener| !listener.allowed_cidrs.is_empty());
        let lists = limited.flat_map(|listener| Clients::of(&listener.allowed_cidrs).map(move |it| (listener, it)));
        Self(lists.filter(|(_, clients)| !clients.refused.is_empty()).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn at(&self, addresses: &BTreeSet<IpAddr>) -> Vec<Limit<'_>> {
        let mut limits = Vec::new();
        for (listener, clients) in &self.0 {
            let addresses = keys::list(addresses.iter().filter(|address| clients.has_family_of(**address)));
            if !addresses.is_empty() {
                limits.push(Limit { listener, clients, addresses });
            }
        }
        limits
    }
}

impl Limit<'_> {
    fn from(&self, ranges: &[IpNet]) -> String {
        format!("{}.src == {{{}}}", self.clients.field(), keys::list(ranges))
    }

    fn refusal(&self, port: &str) -> String {
        let to = format!("{}.dst == {{{}}} && {port}", self.clients.field(), self.addresses);
        if self.clients.admitted.is_empty() { to } else { format!("{to} && {}", self.from(&self.clients.refused)) }
    }

    /// Matches what refused clients send to the listener through these ports of our routers.
    ///
    /// Nothing has put fragments together there, and Open vSwitch shows each with the port number 0.
    pub fn at_the_edge(&self, ports: &BTreeSet<PortId>) -> String {
        let Listener { protocol, port, .. } = self.listener;
        // By name, since some releases of OVN skip a rule whose port group has just been made again.
        let ports = keys::list(ports.iter().map(|port| format!("\"{port}\"")));
        let refusal = self.refusal(&format!("({protocol}.dst == {port} || {protocol}.dst == 0)"));
        format!("outport == {{{ports}}} && {refusal}")
    }

    fn inner_acls(&self) -> Vec<AclRow> {
        let Listener { protocol, port, .. } = self.listener;
        let mut acls = vec![drop("from-lport", self.refusal(&format!("{protocol}.dst == {port}")))];

        // The packets of an open connection are translated before any ACL sees them. Only registers still hold the VIP
        // and its port then, and releases of OVN differ in which one holds an IPv4 address.
        let addresses = &self.addresses;
        let vip = match self.clients.is_ipv4 {
            true => format!("ip4 && (reg1 == {{{addresses}}} || reg4 == {{{addresses}}})"),
            false => format!("ip6 && xxreg1 == {{{addresses}}}"),
        };
        let balanced = format!("{vip} && {protocol} && reg2[0..15] == {port}");
        let after_balancing = |action: &str, priority, condition| AclRow {
            action: action.into(),
            priority,
            is_after_balancing: true,
            ..drop("from-lport", condition)
        };
        if !self.clients.admitted.is_empty() {
            let admitted = format!("{balanced} && {}", self.from(&self.clients.admitted));
            acls.push(after_balancing("allow", PAIR_ALLOW_PRIORITY, admitted));
        }
        acls.push(after_balancing("drop", PAIR_DROP_PRIORITY, balanced));
        acls
    }
}

fn drop(direction: &str, condition: String) -> AclRow {
    AclRow {
        direction: direction.into(),
        action: "drop".into(),
        condition,
        priority: DROP_PRIORITY,
        ..AclRow::default()
    }
}

/// The carriers that get the same addresses.
#[derive(Default)]
struct Scope {
    inner: BTreeMap<NetworkId, BTreeSet<Uuid>>,
    edge: BTreeMap<Uuid, PortId>,
}

/// What the groups are made from.
pub(super) struct Access<'a> {
    pub spec: &'a LoadBalancer,
    pub northbound: &'a Northbound,
    pub limited: &'a Limited<'a>,
    pub attachments: &'a [Attachment],
    pub addresses: &'a BTreeSet<IpAddr>,
}

impl<'a> Access<'a> {
    pub fn given(&self, attachment: &'a Attachment) -> &'a BTreeSet<IpAddr> {
        attachment.only.as_ref().unwrap_or(self.addresses)
    }

    pub fn groups(&self, vip_network: Option<NetworkId>, topics: &mut Vec<About>) -> Vec<Group> {
        let mut groups = Vec::new();
        for (addresses, scope) in self.scopes() {
            let limits = self.limited.at(addresses);
            if limits.is_empty() {
                continue;
            }
            let name = |side| group_name(self.spec.id, side, Some(addresses).filter(|it| *it != self.addresses));
            let mut ports = BTreeSet::new();
            for (network, mut own) in scope.inner {
                if Some(network) == vip_network {
                    own.extend(self.spec.vips().filter_map(|vip| Some(self.northbound.port(vip.port?)?.0)));
                }
                if own.is_empty() {
                    topics.push(About::AnyPortOn(network));
                    own.extend(self.northbound.first_port_on(network));
                }
                ports.append(&mut own);
            }
            groups.push(Group {
                name: name("inner"),
                ports,
                acls: limits.iter().flat_map(Limit::inner_acls).collect(),
            });
            if !scope.edge.is_empty() {
                let names = scope.edge.values().copied().collect();
                let acls = limits.iter().map(|limit| drop("to-lport", limit.at_the_edge(&names))).collect();
                groups.push(Group { name: name("edge"), ports: scope.edge.into_keys().collect(), acls });
            }
        }
        groups
    }

    fn scopes(&self) -> BTreeMap<&'a BTreeSet<IpAddr>, Scope> {
        // The whole load balancer has its group even while nothing carries it, which shows that it has a limit.
        let mut scopes = BTreeMap::from([(self.addresses, Scope::default())]);
        let mut switches = BTreeMap::new();
        for attachment in self.attachments {
            if let Some(network) = self.northbound.switch(attachment.uuid).and_then(|switch| switch.network()) {
                switches.insert(network, self.given(attachment));
                scopes.entry(self.given(attachment)).or_default().inner.entry(network).or_default();
            }
        }
        for router in self.attachments {
            for RouterLink { network, peer, row, .. } in self.northbound.links_of(router.uuid) {
                let (Some(peer), Some(name)) = (peer, row.port) else { continue };
                let on_switch = switches.get(&network).copied();
                if let Some(addresses) = on_switch {
                    scopes.entry(addresses).or_default().inner.entry(network).or_default().insert(peer);
                }
                if !on_switch.is_some_and(|addresses| addresses.is_superset(self.given(router))) {
                    scopes.entry(self.given(router)).or_default().edge.insert(peer, name);
                }
            }
        }
        scopes
    }
}

fn group_name(id: LoadBalancerId, side: &str, only: Option<&BTreeSet<IpAddr>>) -> String {
    let name = format!("octavia_{}_{side}", id.0.simple());
    match only {
        Some(addresses) => format!("{name}_{:016x}", xxh3_64(keys::list(addresses).as_bytes())),
        None => name,
    }
}
