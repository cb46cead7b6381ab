//! The part of Southbound that only a diagnosis needs: what `ovn-northd` has passed on, and where gateways are.

use ovsdb_proto::{Atom, Condition, Datum, Monitor, Updates};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_64;

use crate::ovn::ReplicaError;
use crate::ovn::northbound::rows::{BALANCER, BalancerRow, CarrierRow, GROUP};
use crate::ovn::replica::{Columns, Index, Table, each_row, text, update_indexed_row, update_row};
use crate::spec::{LoadBalancerId, PortId};

const BINDING: &str = "Port_Binding";
const CHASSIS: &str = "Chassis";

#[derive(Clone, Debug, Default, PartialEq)]
struct Gateway {
    port: Option<PortId>,
    chassis: Option<Uuid>,
}

impl Columns for Gateway {
    fn merge(&mut self, column: &str, diff: &Datum) {
        match column {
            "logical_port" => self.port = text(diff).strip_prefix("cr-lrp-").and_then(|id| id.parse().ok()),
            "chassis" => self.chassis = diff.atoms().first().and_then(Atom::as_uuid),
            _ => {}
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Chassis {
    hostname: String,
}

impl Columns for Chassis {
    fn merge(&mut self, column: &str, diff: &Datum) {
        if column == "hostname" {
            self.hostname = text(diff).into();
        }
    }
}

/// A replica of its own, so that an agent that diagnoses nothing does not pay for it.
#[derive(Clone, Debug, Default)]
pub struct Delivery {
    balancers: Table<BalancerRow>,
    by_id: Index<LoadBalancerId>,
    gateways: Table<Gateway>,
    by_port: Index<PortId>,
    chassis: Table<Chassis>,
    groups: Table<CarrierRow>,
    by_name: Index<u64>,
}

impl Delivery {
    /// The tables and columns to monitor.
    pub fn monitors() -> Vec<Monitor> {
        let mut gateways = Monitor::new(BINDING, &["logical_port", "chassis"]);
        gateways.conditions.push(Condition::equal("type", "chassisredirect"));
        vec![
            Monitor::new(BALANCER, &["name", "protocol", "vips"]),
            Monitor::new(CHASSIS, &["hostname"]),
            Monitor::new(GROUP, &["name"]),
            gateways,
        ]
    }

    /// Applies a notification, or a snapshot to the default.
    pub fn update(&mut self, updates: Updates<'_>) -> Result<(), ReplicaError> {
        each_row(updates, |table, uuid, update| match table {
            BALANCER => reindex(&mut self.balancers, &mut self.by_id, BalancerRow::id, uuid, update),
            BINDING => reindex(&mut self.gateways, &mut self.by_port, |gateway| gateway.port, uuid, update),
            GROUP => {
                // Each switch has its own copy, whose name begins with the switch's number.
                let name = |group: &CarrierRow| Some(xxh3_64(group.name.split_once('_')?.1.as_bytes()));
                reindex(&mut self.groups, &mut self.by_name, name, uuid, update)
            }
            CHASSIS => update_row(&mut self.chassis, uuid, update),
            _ => Ok(()),
        })
    }

    pub(super) fn rows_of(&self, id: LoadBalancerId) -> impl Iterator<Item = &BalancerRow> {
        self.by_id.get(id).filter_map(|uuid| self.balancers.get(&uuid))
    }

    pub(super) fn has_group(&self, name: &str) -> bool {
        self.by_name.contains(xxh3_64(name.as_bytes()))
    }

    /// The host that a router's gateway port is bound to. `None` if the port needs none.
    pub(super) fn host_of_gateway(&self, port: PortId) -> Option<Option<&str>> {
        let gateway = self.by_port.get(port).find_map(|uuid| self.gateways.get(&uuid))?;
        Some(gateway.chassis.and_then(|uuid| self.chassis.get(&uuid)).map(|chassis| chassis.hostname.as_str()))
    }
}

fn reindex<T: Columns, K: Ord + Copy>(
    table: &mut Table<T>,
    index: &mut Index<K>,
    key: impl Fn(&T) -> Option<K>,
    uuid: Uuid,
    update: &ovsdb_proto::RowUpdate,
) -> Result<(), ReplicaError> {
    update_indexed_row(table, uuid, update, |row, is_present| {
        if let Some(key) = key(row) {
            index.set(key, uuid, is_present);
        }
    })
}
