//! Which probers are alive. The leader decides that, and `shares.rs` what each of them does.

use std::time::Duration;

use ovsdb_proto::{Condition, Operation};

use super::shares::reassign;
use crate::ovn::Northbound;
use crate::ovn::northbound::rows::GROUP;
use crate::ovn::prober_rows::ProberRows;
use crate::ovn::prober_rows::records::{LOST, ON_DUTY, RowName, TrunkNumber, probe_group_name};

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
    operations.extend(reassign(rows, &alive));
    operations
}

/// A guard for verdicts. A prober that wakes from a stall may have lost its ports without knowing it yet.
pub fn still_on_duty(number: TrunkNumber, chassis: &str) -> Operation {
    RowName::Trunk(number).still_has(ON_DUTY, &chassis)
}

/// Removes the orders and ACLs of load balancers that another program has deleted, so that their ports can go.
pub fn delete_orphaned_orders(northbound: &Northbound) -> Vec<Operation> {
    let mut operations = Vec::new();
    for name in northbound.prober_rows().all_names() {
        let (RowName::Orders(id) | RowName::Addresses(id, _)) = name else { continue };
        if northbound.rows_of(id).is_empty() {
            let conditions = vec![Condition::equal("name", probe_group_name(id))];
            operations.extend([name.delete(), Operation::Delete { table: GROUP.into(), conditions }]);
        }
    }
    operations
}
