//! Which switch or router a zone of the connection table belongs to, and which addresses that balances.

use std::collections::HashMap;
use std::net::IpAddr;

use uuid::Uuid;

use super::Northbound;
use super::query::rows;
use crate::ovn::format::keys;
use crate::spec::{LoadBalancerId, PortId};

impl Northbound {
    /// The routers by their names, and the switches by the names of their ports to physical networks. It reads a table.
    pub(crate) fn carriers_by_name(&self) -> HashMap<&str, Uuid> {
        let mut found: HashMap<_, _> =
            self.tables.routers.iter().map(|(uuid, row)| (row.name.as_str(), *uuid)).collect();
        for (port, row) in rows(&self.tables.ports, self.by.localnet.children.rows()) {
            found.extend(self.by.localnet.parents.get(port).map(|switch| (&*row.other_name, switch)));
        }
        found
    }

    /// The names of the switches that Neutron has made for one segment each, in place of one for their network.
    pub fn segment_switches(&self) -> Vec<&str> {
        let mut found = Vec::new();
        for (port, row) in rows(&self.tables.ports, self.by.localnet.children.rows()) {
            let Some(segment) = row.other_name.strip_prefix("provnet-") else { continue };
            // Old releases of Neutron named such a port after its network, and so after its switch too.
            for (uuid, switch) in rows(&self.tables.switches, self.by.localnet.parents.get(port)) {
                let mut ports = rows(&self.tables.ports, self.columns.switch_ports.children.get(uuid));
                if switch.name.strip_prefix("neutron-") == Some(segment)
                    && !ports.any(|(_, it)| it.network().is_some() && it.network() == switch.network())
                {
                    found.push(switch.name.as_str());
                }
            }
        }
        found
    }

    pub(crate) fn switch_with(&self, port: PortId) -> Option<Uuid> {
        self.columns.switch_ports.parents.get(self.port(port)?.0).next()
    }

    /// Each VIP and floating IP that the switch or router has, with its load balancer.
    pub(crate) fn addresses_on(&self, carrier: Uuid) -> impl Iterator<Item = (IpAddr, LoadBalancerId)> {
        let carried = rows(&self.tables.balancers, self.columns.carried.children.get(carrier));
        let ours = carried.filter_map(|(_, row)| Some((row, row.id().or_else(|| keys::excerpt_of(&row.name))?)));
        ours.flat_map(|(row, id)| row.addresses().map(move |address| (address, id)))
    }
}
