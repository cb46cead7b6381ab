//! What a load balancer is to become, and on whose word.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::api::Graph;
use crate::{
    Authority, Context, Fingerprint, FloatingIpId, LoadBalancer, LoadBalancerId, Locks, Member, Northbound, PortId,
    Statuses, Stored, SubnetId, decode, floating_ips_to_give_back,
};

/// A spec, and what may be removed on its word. Only [`decide`](crate::decide) makes one.
#[derive(Clone, Debug)]
pub struct Intent {
    pub(crate) id: LoadBalancerId,
    pub(crate) spec: Option<LoadBalancer>,
    pub(crate) authority: Authority,
    pub(crate) basis: Fingerprint,
    pub(crate) is_provisional: bool,
    /// Octavia waits for the outcome, so the guards are sent even without a difference: the replica may lag.
    pub(crate) is_awaited: bool,
    /// There are no rows, and without its port the VIP's address may be another's by now.
    pub(crate) needs_vip_port: bool,
    /// Nothing is done if Neutron has this port.
    pub(crate) unless_port_exists: Option<PortId>,
    pub(crate) prune: bool,
    pub(crate) locks: Locks,
    pub(crate) shown: Option<Statuses>,
    pub(crate) leftovers: Leftovers,
}

impl Intent {
    pub(crate) fn new(
        id: LoadBalancerId,
        spec: Option<LoadBalancer>,
        authority: Authority,
        basis: Fingerprint,
    ) -> Self {
        let (is_provisional, is_awaited, needs_vip_port, unless_port_exists) = Default::default();
        let (prune, locks, shown, leftovers) = Default::default();
        Self {
            id,
            spec,
            authority,
            basis,
            is_provisional,
            is_awaited,
            needs_vip_port,
            unless_port_exists,
            prune,
            locks,
            shown,
            leftovers,
        }
    }

    /// Holds rows against all that they themselves ask for, trustworthy or not. Its plan must never be committed.
    #[doc(hidden)]
    pub fn for_display(northbound: &Northbound, id: LoadBalancerId) -> Option<Self> {
        let stored = decode(northbound, id);
        let authority = if matches!(stored, Stored::Edited(_)) { Authority::Full } else { stored.authority() };
        Some(Self::new(id, Some(stored.spec()?.clone()), authority, northbound.fingerprint(id)))
    }

    pub(crate) fn take_note_of(&mut self, graph: &Graph) {
        self.shown = Some(graph.shown.clone());
        self.leftovers.add_members(&graph.leaving);
        self.leftovers.vip_ports.extend(&graph.ports);
    }

    /// The load balancer.
    pub fn id(&self) -> LoadBalancerId {
        self.id
    }

    /// What the rows are to hold; `None` if they are to go.
    pub fn spec(&self) -> Option<&LoadBalancer> {
        self.spec.as_ref()
    }

    /// Whether the rows may be wrong, so that only their attachments are kept up. A repair must follow.
    pub fn is_provisional(&self) -> bool {
        self.is_provisional
    }

    /// Whether a tenant waits for the outcome.
    pub fn is_awaited(&self) -> bool {
        self.is_awaited
    }

    /// What Octavia has locked, and the report must release.
    pub fn locks(&self) -> &Locks {
        &self.locks
    }

    /// The operating statuses that Octavia shows, if it said so.
    pub fn shown(&self) -> Option<&Statuses> {
        self.shown.as_ref()
    }

    /// What may need cleaning up in Neutron once the plan is committed.
    pub fn leftovers(&self) -> &Leftovers {
        &self.leftovers
    }
}

/// What a load balancer used in Neutron before a change.
#[derive(Clone, Debug, Default)]
pub struct Leftovers {
    members: BTreeMap<(SubnetId, IpAddr), Member>,
    pub(crate) vip_ports: BTreeSet<PortId>,
    pub(crate) is_deleted: bool,
}

impl Leftovers {
    pub(crate) fn add_spec(&mut self, spec: Option<&LoadBalancer>) {
        self.add_members(spec.into_iter().flat_map(LoadBalancer::members).map(|(_, member)| member));
        self.vip_ports.extend(spec.into_iter().flat_map(LoadBalancer::vips).filter_map(|vip| vip.port));
    }

    fn add_members<'a>(&mut self, members: impl IntoIterator<Item = &'a Member>) {
        let placed = |member: &Member| Some(((member.subnet?, member.address.ip()), member.clone()));
        self.members.extend(members.into_iter().filter_map(placed));
    }

    /// Adds those of another attempt. One that follows an unconfirmed commit no longer sees what was removed.
    pub fn merge(&mut self, other: &Self) {
        self.add_members(other.members.values());
        self.vip_ports.extend(&other.vip_ports);
        self.is_deleted |= other.is_deleted;
    }

    /// The floating IPs that Neutron may distribute again, given a replica that shows the commit.
    pub fn floating_ips(&self, context: &Context<'_>) -> BTreeSet<FloatingIpId> {
        floating_ips_to_give_back(self.members.values(), context)
    }

    /// The subnets that may have [spare probe ports](Northbound::spare_probe_ports) now.
    pub fn subnets(&self) -> BTreeSet<SubnetId> {
        self.members.keys().map(|(subnet, _)| *subnet).collect()
    }

    /// The VIP ports that a deleted load balancer named; `None` unless it was deleted. Some may be a user's own.
    pub fn vip_ports(&self) -> Option<&BTreeSet<PortId>> {
        self.is_deleted.then_some(&self.vip_ports)
    }
}
