//! Finds the listener that a connection was made to.

use std::collections::HashMap;
use std::net::IpAddr;

use uuid::Uuid;

use super::message::Destination;
use crate::ovn::Northbound;
use crate::ovn::format::keys::Key;
use crate::spec::{ListenerId, LoadBalancerId, Protocol};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Match {
    Listener(LoadBalancerId, ListenerId),
    /// Something else was balanced there, such as a port forwarding.
    Foreign,
    /// The zone's port or router is gone, or has a name that Northbound does not show.
    UnknownZone,
}

/// Keeps what it has looked up, for one batch.
pub(super) struct Listeners<'a> {
    northbound: &'a Northbound,
    carriers: HashMap<&'a str, Uuid>,
    addresses: HashMap<Uuid, HashMap<IpAddr, LoadBalancerId>>,
    listeners: HashMap<LoadBalancerId, HashMap<(Protocol, u16), ListenerId>>,
}

impl<'a> Listeners<'a> {
    pub fn new(northbound: &'a Northbound) -> Self {
        Self {
            northbound,
            carriers: northbound.carriers_by_name(),
            addresses: HashMap::new(),
            listeners: HashMap::new(),
        }
    }

    pub fn at(&mut self, Destination { zone, protocol, address }: &Destination) -> Match {
        // That zone sees a connection for the second time.
        if zone.ends_with("_snat") {
            return Match::Foreign;
        }
        let northbound = self.northbound;
        let carrier = match zone.parse() {
            Ok(port) => northbound.switch_with(port),
            Err(_) => self.carriers.get(zone.strip_suffix("_dnat").unwrap_or(zone)).copied(),
        };
        let Some(carrier) = carrier else { return Match::UnknownZone };
        let addresses = self.addresses.entry(carrier).or_insert_with(|| northbound.addresses_on(carrier).collect());
        let Some(&id) = addresses.get(&address.ip()) else { return Match::Foreign };
        let listeners = self.listeners.entry(id).or_insert_with(|| listeners_of(northbound, id));
        listeners.get(&(*protocol, address.port())).map_or(Match::Foreign, |listener| Match::Listener(id, *listener))
    }
}

/// From the keys alone, which is far quicker than decoding the rows.
pub(super) fn listeners_of(northbound: &Northbound, id: LoadBalancerId) -> HashMap<(Protocol, u16), ListenerId> {
    let mut found = HashMap::new();
    for stored in northbound.rows_of(id) {
        for (key, value) in &stored.row.external_ids {
            if let Some(Ok(Key::Listener(listener, _))) = Key::parse(key)
                && let Some(port) = value.split(':').next().and_then(|port| port.parse().ok())
            {
                found.insert((stored.protocol(), port), listener);
            }
        }
    }
    found
}
