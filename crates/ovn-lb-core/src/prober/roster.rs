//! Which probers are alive, and which of them does the work. The leader decides both.

use std::collections::BTreeSet;
use std::time::Duration;

use ovsdb_proto::{Condition, Datum, Operation};

use crate::ovn::Northbound;
use crate::ovn::format::keys::json;
use crate::ovn::northbound::rows::GROUP;
use crate::ovn::prober_rows::records::{LOST, ON_DUTY, RowName, probe_group_name};
use crate::ovn::prober_rows::{PROBER_TABLE, ProberRows};
use crate::spec::PortId;

/// The time between two heartbeats.
pub const BEAT: Duration = Duration::from_secs(2);
/// After this much silence a prober's work moves.
pub const LOST_AFTER: Duration = Duration::from_secs(10);
/// After this much its row goes, and with the last such row go all verdicts.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);

/// What the leader must write. `silence` says how long it has listened to a prober in vain, and whether it has ever
/// heard it.
pub fn review_probers(rows: &ProberRows, silence: impl Fn(RowName) -> (Duration, bool)) -> Vec<Operation> {
    let (mut operations, mut alive) = (Vec::new(), Vec::new());
    for (prober, was_alive) in rows.probers() {
        let name = RowName::of_chassis(&prober.chassis);
        let (silence, was_heard) = silence(name);
        let is_alive = silence < LOST_AFTER && (was_heard || was_alive);
        if silence >= FORGOTTEN_AFTER {
            operations.push(name.delete());
        } else if is_alive != was_alive {
            operations.extend(rows.set(name, LOST, &!is_alive));
        }
        if is_alive {
            alive.push(prober);
        }
    }
    // Until the first monitor, probers cost one row each and no more.
    if (rows.has(RowName::Trunk) || rows.has_work()) && !rows.on_duty().is_some_and(|prober| alive.contains(&prober)) {
        operations.extend(alive.first().and_then(|prober| rows.set(RowName::Trunk, ON_DUTY, &prober.chassis)));
    }
    operations
}

/// A guard for verdicts. A prober that wakes from a stall may have lost its ports without knowing it yet.
pub fn still_on_duty(chassis: &str) -> Operation {
    let named = Condition::equal("name", RowName::Trunk.to_string());
    Operation::Wait {
        table: PROBER_TABLE.into(),
        conditions: vec![named, Condition::includes("external_ids", Datum::map([(ON_DUTY, json(&chassis))]))],
        columns: vec!["name".into()],
        rows: vec![[("name".into(), RowName::Trunk.to_string().into())].into()],
    }
}

/// Removes the orders and ACLs of load balancers that another program has deleted, so that their ports can go.
pub fn delete_orphaned_orders(northbound: &Northbound) -> Vec<Operation> {
    let orphans = northbound.prober_rows().load_balancers().filter(|id| northbound.rows_of(*id).is_empty());
    let group = |id| Operation::Delete {
        table: GROUP.into(),
        conditions: vec![Condition::equal("name", probe_group_name(id))],
    };
    orphans.flat_map(|id| [RowName::Orders(id).delete(), group(id)]).collect()
}

/// The VLAN for a new subport of the trunk. Starting anywhere makes it rare that one tenant's number goes straight to
/// another.
pub fn free_vlan(port: PortId, used: &BTreeSet<u16>) -> Option<u16> {
    const VLANS: u16 = 4094;
    let start = port.0.as_fields().1 % VLANS;
    (0..VLANS).map(|step| 1 + (start + step) % VLANS).find(|vlan| !used.contains(vlan))
}
