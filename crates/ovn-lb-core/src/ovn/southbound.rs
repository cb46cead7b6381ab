//! The model of OVN's Southbound database: what the probes have found.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use ovsdb_proto::{Atom, Condition, Datum, Monitor, Operation, Updates};
use uuid::Uuid;

use super::replica::{Columns, Index, ReplicaError, Table, each_row, take_row, text};
use crate::spec::{PortId, Protocol};
use crate::topic::{About, Affected, Topic};

const TABLE: &str = "Service_Monitor";
/// A status that keeps traffic away, and that probes overwrite but never write.
const HELD: &str = "error";

/// Keeps traffic from a backend until its first probe ends. It does nothing once there is a result.
pub(crate) fn hold(row: Uuid) -> Operation {
    let conditions = vec![Condition::uuid(row), Condition::equal("status", Datum::Set(Vec::new()))];
    Operation::Update { table: TABLE.into(), conditions, row: [("status".into(), HELD.into())].into() }
}

/// Lets traffic through to a backend that nothing probes.
pub(crate) fn release(row: Uuid) -> Operation {
    let (conditions, status) = (vec![Condition::uuid(row)], Datum::Set(Vec::new()));
    Operation::Update { table: TABLE.into(), conditions, row: [("status".into(), status)].into() }
}

/// Makes `ovn-northd` write the row afresh. Most releases of OVN go on probing from a former address until then.
pub(crate) fn restart(row: Uuid) -> Operation {
    Operation::Delete { table: TABLE.into(), conditions: vec![Condition::uuid(row)] }
}

/// What OVN probes. Load balancers with the same backend share its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Backend {
    pub logical_port: PortId,
    pub address: IpAddr,
    pub port: u16,
    pub protocol: Protocol,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ProbeStatus {
    #[default]
    NotProbed,
    Up,
    Down,
    /// Newer OVN creates rows as `offline`, and so does a [`hold`], so this may only mean "not probed yet".
    DownFromBirth(Duration),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct ServiceMonitor {
    logical_port: Option<PortId>,
    address: Option<IpAddr>,
    port: u16,
    protocol: Box<str>,
    of_other_type: bool,
    status: ProbeStatus,
    is_held: bool,
    source: Option<IpAddr>,
    /// `source` has changed since the row was made.
    has_new_source: bool,
    /// When such a row first failed.
    failed_with_new_source: Option<Duration>,
}

impl Columns for ServiceMonitor {
    fn merge(&mut self, column: &str, diff: &Datum) {
        match column {
            "logical_port" => self.logical_port = text(diff).parse().ok(),
            "ip" => self.address = text(diff).parse().ok(),
            "src_ip" => {
                let former = std::mem::replace(&mut self.source, text(diff).parse().ok());
                self.has_new_source |= former.is_some();
            }
            "port" => {
                let number = diff.atoms().first().and_then(Atom::as_integer);
                self.port = number.and_then(|number| number.try_into().ok()).unwrap_or_default();
            }
            "protocol" => self.protocol = text(diff).into(),
            "type" => self.of_other_type = !matches!(text(diff), "" | "load-balancer"),
            "status" => {
                self.is_held = text(diff) == HELD;
                self.status = match text(diff) {
                    "online" => ProbeStatus::Up,
                    "offline" | HELD => ProbeStatus::Down,
                    _ => ProbeStatus::NotProbed,
                }
            }
            _ => {}
        }
    }
}

impl ServiceMonitor {
    fn backend(&self) -> Option<Backend> {
        let protocol = if self.protocol.is_empty() { Protocol::Tcp } else { self.protocol.parse().ok()? };
        let backend = Backend { logical_port: self.logical_port?, address: self.address?, port: self.port, protocol };
        (!self.of_other_type).then_some(backend)
    }

    /// For a row that has just come or changed.
    fn note_times(&mut self, old: Option<&Self>, now: Duration) {
        let is_unproven = old.is_none_or(|old| old.status == ProbeStatus::NotProbed && self.is_held);
        if is_unproven && self.status == ProbeStatus::Down {
            self.status = ProbeStatus::DownFromBirth(now);
        }
        if self.has_new_source && self.status == ProbeStatus::Down {
            self.failed_with_new_source.get_or_insert(now);
        }
    }

    /// Takes over what the row's columns do not show.
    fn inherit(&mut self, old: &Self) {
        let has_same_status = self.status == ProbeStatus::Down && self.is_held == old.is_held;
        if has_same_status && matches!(old.status, ProbeStatus::DownFromBirth(_)) {
            self.status = old.status;
        }
        self.has_new_source = old.has_new_source || (old.source.is_some() && old.source != self.source);
        self.failed_with_new_source = old.failed_with_new_source;
    }
}

/// A replica of the `Service_Monitor` table. The default one knows of no probe, so members stay as they were.
///
/// ```
/// use ovn_lb_core::Southbound;
/// use ovn_lb_core::ovsdb_proto::Updates;
///
/// let result = r#"{"Service_Monitor": {"11111111-1111-4111-8111-111111111111": {"insert": {
///     "logical_port": "5a1d0c1e-0000-4000-8000-000000000001", "ip": "10.0.0.21", "port": 80, "status": "online"}}}}"#;
/// let affected = Southbound::default().update(Updates::from_json(result), std::time::Duration::ZERO)?;
/// assert_eq!(affected.topics.len(), 1); // Look again at the load balancers that depend on it.
/// # Ok::<(), ovn_lb_core::ReplicaError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Southbound {
    rows: Table<ServiceMonitor>,
    by_backend: Index<Backend>,
}

impl Southbound {
    /// The tables and columns to monitor.
    pub fn monitors() -> Vec<Monitor> {
        vec![Monitor::new(TABLE, &["logical_port", "ip", "port", "protocol", "src_ip", "status", "type"])]
    }

    /// Builds the model from a monitor's first reply.
    pub fn load(snapshot: Updates<'_>) -> Result<Self, ReplicaError> {
        let mut model = Self::default();
        model.apply(snapshot, None, |_| {})?;
        Ok(model)
    }

    /// Applies a monitor's notification, received at `now` on the clock of [`Context::now`](crate::Context::now).
    pub fn update(&mut self, updates: Updates<'_>, now: Duration) -> Result<Affected, ReplicaError> {
        let mut changes = Affected::default();
        self.apply(updates, Some(now), |backend| {
            changes.topics.insert(Topic(About::Probes(backend.logical_port, backend.port)));
        })?;
        Ok(changes)
    }

    /// Makes a whole new copy know what it would know if it had been notified of its differences from the old one.
    pub(crate) fn continue_from(&mut self, old: &Self, now: Duration) {
        for (uuid, row) in self.rows.iter_mut() {
            let before = old.rows.get(uuid);
            if let Some(before) = before {
                row.inherit(before);
            }
            row.note_times(before, now);
        }
    }

    fn apply(
        &mut self,
        updates: Updates<'_>,
        now: Option<Duration>,
        mut touch: impl FnMut(Backend),
    ) -> Result<(), ReplicaError> {
        each_row(updates, |table, uuid, update| {
            if table != TABLE {
                return Ok(());
            }
            let (old, new) = take_row(&mut self.rows, uuid, update)?;
            for (row, present) in [(&old, false), (&new, true)] {
                if let Some(backend) = row.as_ref().and_then(ServiceMonitor::backend) {
                    self.by_backend.set(backend, uuid, present);
                    touch(backend);
                }
            }
            if let Some(mut row) = new {
                if let Some(now) = now {
                    row.note_times(old.as_ref(), now);
                }
                self.rows.insert(uuid, row);
            }
            Ok(())
        })
    }

    /// The addresses whose probes fail.
    pub fn failed_addresses(&self) -> BTreeSet<IpAddr> {
        self.rows.values().filter(|row| row.status == ProbeStatus::Down).filter_map(|row| row.address).collect()
    }

    /// A transaction that meets a conflict if probes' statuses may be written, and changes nothing in any case. It is
    /// empty while there is no probe, and so no need.
    pub fn trial_write(&self) -> Vec<Operation> {
        let Some((uuid, row)) = self.rows.iter().next() else { return Vec::new() };
        // The server checks permissions only for a value that changes.
        let (conditions, status) = (vec![Condition::uuid(*uuid)], if row.is_held { "offline" } else { HELD });
        let write =
            Operation::Update { table: TABLE.into(), conditions, row: [("status".into(), status.into())].into() };
        let impossible = Operation::Wait {
            table: TABLE.into(),
            conditions: vec![Condition::uuid(*uuid)],
            columns: vec!["_uuid".into()],
            rows: vec![[("_uuid".into(), Uuid::nil().into())].into()],
        };
        vec![write, impossible]
    }

    pub(crate) fn failed_with_new_source(&self, row: Uuid) -> Option<Duration> {
        self.rows.get(&row)?.failed_with_new_source
    }

    pub(crate) fn status(&self, backend: Backend) -> Option<(Uuid, ProbeStatus)> {
        self.by_backend.get(backend).find_map(|uuid| Some((uuid, self.rows.get(&uuid)?.status)))
    }
}
