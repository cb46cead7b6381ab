//! What happened in the last seconds, which no row shows.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use compact_str::CompactString;

use super::Northbound;
use super::gate::ACL_DELIVERY;
use super::port::PortRow;
use super::probes::LONGEST_INTERRUPTION;
use super::rows::NatRow;
use crate::spec::{LoadBalancerId, NetworkId, PortId};

/// Neutron removes and re-adds a floating IP's NAT row on any update, so its absence counts only after this long.
const FLOATING_IP_GRACE: Duration = Duration::from_secs(5);

/// A floating IP without a NAT row, which may still come back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lingering {
    pub until: Duration,
    pub network: Option<NetworkId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Recent {
    /// Floating IPs whose NAT row went, by port, fixed address and floating address.
    pub departed: BTreeMap<(PortId, IpAddr, IpAddr), Lingering>,
    /// When the chassis will have the ACLs of each load balancer whose port groups have gained a port.
    pub acls_arrive_at: BTreeMap<LoadBalancerId, Duration>,
    /// When each server's port went down or ended a migration.
    pub interrupted: BTreeMap<PortId, Duration>,
}

/// Where and whether a port was at work before a change.
pub(super) struct Presence {
    is_up: bool,
    is_migrating: bool,
    host: CompactString,
}

impl Presence {
    pub fn of(port: &PortRow) -> Self {
        Self { is_up: port.is_up == Some(true), is_migrating: port.is_migrating(), host: port.host().into() }
    }
}

impl Recent {
    pub fn expire(&mut self, now: Duration) {
        self.departed.retain(|_, lingering| now < lingering.until);
        self.acls_arrive_at.retain(|_, at| now < *at);
        self.interrupted.retain(|_, since| now < *since + LONGEST_INTERRUPTION);
    }

    pub fn port_changed(&mut self, before: &Presence, port: &PortRow, now: Duration) {
        let went_down = before.is_up && port.is_up == Some(false);
        let ended_migration = before.is_migrating && !port.is_migrating();
        // That is all that shows of a migration while the connection was down.
        let moved = before.is_up && !before.host.is_empty() && before.host != port.host();
        if (went_down || ended_migration || moved) && port.is_a_servers() {
            self.interrupted.extend(port.id.map(|id| (id, now)));
        }
    }

    pub fn nat_went(&mut self, nat: &NatRow, now: Duration) {
        if let (Some(port), Some(fixed), Some(floating)) = (nat.port(), nat.logical_ip, nat.external_ip) {
            let lingering = Lingering { until: now + FLOATING_IP_GRACE, network: nat.network() };
            self.departed.insert((port, fixed, floating), lingering);
        }
    }

    pub fn group_grew(&mut self, id: LoadBalancerId, now: Duration) {
        self.acls_arrive_at.insert(id, now + ACL_DELIVERY);
    }
}

impl Northbound {
    /// Makes a whole new copy know what it would know if it had been notified of its differences from the old one.
    pub(crate) fn continue_from(&mut self, old: &Self, now: Duration) {
        let Self { tables, columns, recent, .. } = self;
        recent.clone_from(&old.recent);
        recent.expire(now);
        for port in tables.ports.values() {
            if let Some((_, before)) = port.id.and_then(|id| old.port(id)) {
                recent.port_changed(&Presence::of(before), port, now);
            }
        }
        for (uuid, nat) in old.tables.nats.iter() {
            if tables.nats.get(uuid) != Some(nat) {
                recent.nat_went(nat, now);
            }
        }
        for (&uuid, group) in tables.groups.iter() {
            let mut ports = columns.group_ports.children.get(uuid);
            if let Some(id) = group.balancer()
                && ports.any(|port| !old.columns.group_ports.has(uuid, port))
            {
                recent.group_grew(id, now);
            }
        }
    }
}
