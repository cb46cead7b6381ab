//! The edits that the provider's own Neutron ports need. Any tenant can give a port our labels, so a port counts as
//! ours only if rows use it too. And a guest on a network never gets a port without port security.

use std::collections::{BTreeMap, BTreeSet};

use crate::tenancy::Asker;
use crate::{Context, PortId, Query};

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
    let mut asker = Asker::new(context.tenancy, context.now);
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
