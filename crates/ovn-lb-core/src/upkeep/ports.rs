//! The edits that the provider's own Neutron ports need. Any tenant can give a port our labels, so a port counts as
//! ours only if rows use it too. And a guest on a network never gets a port without port security.

use std::collections::{BTreeMap, BTreeSet};

use crate::ovn::PortLabels;
use crate::spec::{LoadBalancerId, PortId};
use crate::topic::Query;
use crate::world::Context;
use crate::world::asker::Asker;

/// How a VIP's port is kept from being announced by its switch, which would cut off the clients on its network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Silence {
    /// Switch off port security. The network's owner could do that itself.
    NoPortSecurity,
    /// Leave `device_owner` empty, so that Neutron gives the port no addresses in OVN.
    NoOwner,
}

impl Silence {
    /// The way for a port of the project `port` on a network of the project `network`.
    pub fn of(port: &str, network: &str) -> Self {
        if port == network { Self::NoPortSecurity } else { Self::NoOwner }
    }

    /// What a new VIP port needs, if anything. `network` is `None` if Neutron does not say whose it is.
    ///
    /// OVN answers ARP for a port that has both an owner and port security, if it ignores that the port is down.
    pub fn for_new_port(context: &Context<'_>, port: &str, network: Option<&str>) -> Option<Self> {
        if context.settings.for_bgp_agent {
            Some(Self::NoOwner)
        } else if context.northbound.announces_ports_that_are_down() {
            Some(network.map_or(Self::NoOwner, |network| Self::of(port, network)))
        } else {
            None
        }
    }
}

/// A change to one port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortEdit {
    /// Its switch answers ARP for the VIP.
    Silence(Silence),
    /// It is a guest's, and has no port security: switch that on.
    Secure,
    /// The same for a VIP's port that its switch would then announce, so it loses its owner in the same step.
    SecureAndSilence,
}

/// The edits that are due, and the facts that more of them wait for. It reads whole indexes.
pub fn port_edits(context: &Context<'_>) -> (BTreeMap<PortId, PortEdit>, BTreeSet<Query>) {
    let northbound = context.northbound;
    let announces = northbound.announces_ports_that_are_down();
    let mut asker = Asker::new(context);
    let mut edits = BTreeMap::new();
    for port in northbound.labelled_ports().filter(|port| !port.is_neutrons()) {
        let must_be_silent = announces && port.vip_of().is_some();
        let is_announced = must_be_silent && port.is_announced();
        if !is_announced && port.has_port_security() {
            continue;
        }
        let (Some(id), Some(network)) = (port.id, port.network()) else { continue };
        let Some(network) = asker.network(network) else { continue };
        let silence = Silence::of(port.project(), network.project.as_str());
        let edit = if is_announced {
            PortEdit::Silence(silence)
        } else if silence == Silence::NoOwner && network.has_port_security {
            if must_be_silent { PortEdit::SecureAndSilence } else { PortEdit::Secure }
        } else {
            continue;
        };
        if northbound.is_in_use(port) {
            edits.insert(id, edit);
        }
    }
    (edits, asker.doubts.queries)
}

/// Whether a port is deleted with this load balancer. Anyone can give a port our labels, also that of a server, so a
/// bound one goes only if the load balancer names it.
pub fn goes_with(id: LoadBalancerId, labels: &PortLabels, is_named: bool, is_bound: bool) -> bool {
    labels.is_deleted_with(id, is_named) && (is_named || !is_bound)
}

/// A project in which a probe port may be made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProbePortHome {
    /// That of the network, whose owner may have ports without port security.
    NetworkOwner(String),
    /// That of our own credentials.
    Own,
}

/// The projects to try, in order. The port serves every project on the network, so no guest may own it.
pub fn probe_port_homes(network_owner: Option<String>) -> Vec<ProbePortHome> {
    network_owner.map(ProbePortHome::NetworkOwner).into_iter().chain([ProbePortHome::Own]).collect()
}

/// A guest can give its own port a probe port's labels, and could then stop everybody's probes by deleting it.
pub fn is_trusted_probe_port(project: &str, network_owner: Option<&str>, own_project: Option<&str>) -> bool {
    [network_owner, own_project].contains(&Some(project))
}
