//! What a load balancer is to become, and on whose word.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::octavia::{Graph, Locks};
use crate::ovn::Authority;
use crate::ovn::northbound::query::Fingerprint;
use crate::spec::{LoadBalancer, LoadBalancerId, Member, PortId, SubnetId};
use crate::world::Shown;

/// What a spec may change.
#[derive(Clone, Debug, Default)]
pub struct Mandate {
    /// Where the spec came from.
    pub authority: Authority,
    /// The rows may be wrong, so only their attachments are kept up. A repair must follow.
    pub is_provisional: bool,
    /// Also detach from switches and routers that are connected but not called for.
    pub prunes: bool,
    /// An event will follow, so a router's closed port can stay so until the ACLs before it are in force.
    pub opens_ports_later: bool,
    /// Whether Octavia contradicts the spec, if a comparison has just shown that either way.
    pub is_disputed: Option<bool>,
    /// A member keeps this status until a probe says otherwise. Where it is unknown, that in the rows stands in.
    pub shown: Shown,
}

/// A spec, and what may be removed on its word. Only [`decide`](crate::decide()) makes one.
#[derive(Clone, Debug)]
pub struct Intent {
    pub(crate) id: LoadBalancerId,
    pub(crate) spec: Option<LoadBalancer>,
    pub(crate) mandate: Mandate,
    pub(crate) basis: Fingerprint,
    /// Octavia waits for the outcome, so the guards are sent even without a difference: the replica may lag.
    pub(crate) is_awaited: bool,
    /// There are no rows, and without its port the VIP's address may be another's by now.
    pub(crate) needs_vip_port: bool,
    /// Nothing is done if Neutron has this port.
    pub(crate) unless_port_exists: Option<PortId>,
    /// What Octavia has locked, and the report must release.
    pub(crate) locks: Locks,
    pub(crate) leftovers: Leftovers,
}

impl Intent {
    pub(crate) fn new(
        id: LoadBalancerId,
        spec: Option<LoadBalancer>,
        authority: Authority,
        basis: Fingerprint,
    ) -> Self {
        Self {
            id,
            spec,
            mandate: Mandate { authority, ..Mandate::default() },
            basis,
            is_awaited: false,
            needs_vip_port: false,
            unless_port_exists: None,
            locks: Locks::default(),
            leftovers: Leftovers::default(),
        }
    }

    pub(super) fn take_note_of(&mut self, graph: &Graph) {
        self.leftovers.add_members(&graph.leaving);
        self.leftovers.vip_ports.extend(&graph.ports);
    }

    /// What the rows are to hold; `None` if they are to go.
    pub fn spec(&self) -> Option<&LoadBalancer> {
        self.spec.as_ref()
    }

    /// What that spec may change.
    pub fn mandate(&self) -> &Mandate {
        &self.mandate
    }
}

/// What a load balancer used in Neutron before a change.
#[derive(Clone, Debug, Default)]
pub struct Leftovers {
    /// Where its members were.
    pub(crate) members: BTreeSet<(SubnetId, IpAddr)>,
    /// Where its probes went, which a `monitor_address` can make another subnet.
    pub(crate) probed_subnets: BTreeSet<SubnetId>,
    /// The VIP ports that it named. Some may be a user's own.
    pub(crate) vip_ports: BTreeSet<PortId>,
    pub(crate) is_deleted: bool,
}

impl Leftovers {
    /// Adds all that a spec uses.
    pub fn add_spec(&mut self, spec: Option<&LoadBalancer>) {
        if let Some(spec) = spec {
            self.add_members(spec.members().map(|(_, member)| member));
            self.vip_ports.extend(spec.vips().filter_map(|vip| vip.port));
        }
    }

    fn add_members<'a>(&mut self, members: impl IntoIterator<Item = &'a Member>) {
        self.members.extend(members.into_iter().filter_map(|member| Some((member.subnet?, member.address.ip()))));
    }

    /// Adds those of another attempt. One that follows an unconfirmed commit no longer sees what was removed.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.members.extend(&other.members);
        self.probed_subnets.extend(&other.probed_subnets);
        self.vip_ports.extend(&other.vip_ports);
        self.is_deleted |= other.is_deleted;
    }
}
