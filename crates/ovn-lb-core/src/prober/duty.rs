//! Which probers are alive, and which of them does the work. The leader decides both.

use std::time::Duration;

use ovsdb_proto::{Condition, Datum, Operation};

use super::model::{ProberRows, TABLE};
use super::records::{LOST, ON_DUTY, RowName, json};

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
        alive.extend(is_alive.then_some(prober));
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
        table: TABLE.into(),
        conditions: vec![named, Condition::includes("external_ids", Datum::map([(ON_DUTY, json(&chassis))]))],
        columns: vec!["name".into()],
        rows: vec![[("name".into(), RowName::Trunk.to_string().into())].into()],
    }
}
