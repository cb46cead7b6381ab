//! What keeps `allowed_cidrs` closed where the ACLs are missing: on a router's new port, and after Neutron's sync has
//! deleted the port groups. That sync leaves policies and QoS rules alone.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use uuid::Uuid;

use super::access::{Access, DROP_PRIORITY, PAIR_ALLOW_PRIORITY, PAIR_DROP_PRIORITY};
use crate::ovn::format::keys;
use crate::ovn::northbound::gate::{Effect, Gate, REFUSED_MARK};
use crate::spec::LoadBalancerId;
use crate::topic::About;

/// What keeps a router's port closed for now.
pub(super) struct Waits<'a> {
    /// `None` where no later job would open the port, so that it must open along with its ACLs.
    pub now: Option<Duration>,
    pub topics: &'a mut Vec<About>,
    pub deadlines: Vec<Duration>,
}

impl Access<'_> {
    /// Each gate with the router or switch that holds it.
    pub fn gates(&self, can_mark: bool, waits: &mut Waits<'_>) -> BTreeSet<(Uuid, Gate)> {
        let mut gates = BTreeSet::new();
        for router in self.attachments.iter().filter(|attachment| attachment.is_router) {
            let limits = self.limited.at(self.given(router));
            if limits.is_empty() {
                continue;
            }
            let policy = |effect, priority, condition| (router.uuid, Gate { effect, priority, condition });
            gates.insert(policy(Effect::Drop, PAIR_DROP_PRIORITY, balanced(self.given(router))));
            let open = self.open_ports(router.uuid, waits);
            if !open.is_empty() {
                gates.insert(policy(Effect::Allow, PAIR_ALLOW_PRIORITY, format!("inport == {{{}}}", keys::list(open))));
            }

            // A router sees only the member, so the external switch marks what it is to drop.
            for link in self.northbound.links_of(router.uuid).filter(|link| can_mark && !link.is_interface) {
                let (Some(switch), Some(port)) = (self.northbound.switch_of(link.network), link.row.port) else {
                    continue;
                };
                for limit in &limits {
                    let condition = limit.at_the_edge(&[port].into());
                    gates.insert((switch, Gate { effect: Effect::Mark, priority: DROP_PRIORITY, condition }));
                }
                gates.insert(policy(Effect::Drop, DROP_PRIORITY, format!("pkt.mark == {REFUSED_MARK}")));
            }
        }
        gates
    }

    /// The router's ports through which balanced traffic may come, as quoted names.
    ///
    /// One load balancer's `allow` opens a port for all on the router, so it waits until all have ACLs there.
    fn open_ports(&self, router: Uuid, waits: &mut Waits<'_>) -> BTreeSet<String> {
        let (northbound, id) = (self.northbound, self.spec.id);
        let mut open = BTreeSet::new();
        for (port, peer) in northbound.ports_of_router(router) {
            let name = keys::json(&port.name());
            let is_open = match peer {
                // It is not Neutron's, so no ACL can ever be put before it.
                _ if port.port.is_none() => true,
                None => false,
                Some(_) if northbound.opens_port(id, router, &name) => true,
                Some(peer) => northbound
                    .gatekeepers_of(router)
                    .all(|keeper| northbound.opens_port(keeper, router, &name) || self.guards(keeper, peer, waits)),
            };
            if is_open {
                open.insert(name);
            }
        }
        open
    }

    /// Whether the load balancer's ACLs stand before a port that is closed so far.
    ///
    /// A datapath does not apply one transaction at once. A packet could pass the switch before the ACL is there, and the
    /// router after the port has opened.
    fn guards(&self, keeper: LoadBalancerId, peer: Uuid, waits: &mut Waits<'_>) -> bool {
        let is_own = keeper == self.spec.id;
        if is_own && waits.now.is_none() {
            return true;
        }
        if !self.northbound.has_acls_at(keeper, peer) {
            waits.topics.push(About::Access(keeper));
            return false;
        }
        let arrival = self.northbound.acls_arrive_at(keeper);
        waits.deadlines.push(arrival);
        waits.now.is_none_or(|now| now >= arrival)
    }
}

/// What a router has balanced, or will balance once it has looped through the gateway.
///
/// It names no member, since each change of a policy makes `ovn-northd` recompute everything.
fn balanced(addresses: &BTreeSet<IpAddr>) -> String {
    let mut condition = "(ct.trk && !ct.rpl && ct_mark.natted == 1)".to_owned();
    for (field, is_ipv4) in [("ip4", true), ("ip6", false)] {
        let listed = keys::list(addresses.iter().filter(|address| address.is_ipv4() == is_ipv4));
        if !listed.is_empty() {
            condition += &format!(" || {field}.dst == {{{listed}}}");
        }
    }
    condition
}
