//! Statuses, and the records that tell Octavia about them.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::spec::Object;

/// Whether an object works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum OperatingStatus {
    /// It works.
    Online,
    /// Some of its members have failed.
    Degraded,
    /// It has failed.
    Error,
    /// It is disabled or unused.
    Offline,
    /// A member that gets no new connections.
    Draining,
    /// A member that is not probed.
    NoMonitor,
}

/// How far a request for an object has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ProvisioningStatus {
    /// Done.
    Active,
    /// Gone.
    Deleted,
    /// Failed.
    Error,
    /// Being created.
    PendingCreate,
    /// Being changed, itself or in a child.
    PendingUpdate,
    /// Being deleted.
    PendingDelete,
}

impl ProvisioningStatus {
    /// Whether a request holds the object.
    pub fn is_pending(self) -> bool {
        matches!(self, Self::PendingCreate | Self::PendingUpdate | Self::PendingDelete)
    }
}

impl fmt::Display for OperatingStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for ProvisioningStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The operating statuses of a load balancer and its descendants.
pub type Statuses = BTreeMap<Object, OperatingStatus>;

/// One entry of a status report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// Whom it is about.
    pub object: Object,
    /// The new provisioning status, if any.
    pub provisioning: Option<ProvisioningStatus>,
    /// The new operating status, if any.
    pub operating: Option<OperatingStatus>,
}

/// The records that bring Octavia from `shown` to `now`. None has a provisioning status.
pub fn changed_statuses(shown: &Statuses, now: &Statuses) -> Vec<Record> {
    let changed = now.iter().filter(|(object, status)| shown.get(object) != Some(status));
    changed.map(|(object, status)| Record { object: *object, provisioning: None, operating: Some(*status) }).collect()
}

/// The message for Octavia's status socket.
pub fn status_message(records: &[Record]) -> String {
    #[derive(Serialize)]
    struct Entry {
        id: Uuid,
        #[serde(skip_serializing_if = "Option::is_none")]
        provisioning_status: Option<ProvisioningStatus>,
        #[serde(skip_serializing_if = "Option::is_none")]
        operating_status: Option<OperatingStatus>,
    }
    let mut message = BTreeMap::<_, Vec<_>>::new();
    for record in records {
        let entry = Entry {
            id: record.object.uuid(),
            provisioning_status: record.provisioning,
            operating_status: record.operating,
        };
        message.entry(format!("{}s", record.object.kind())).or_default().push(entry);
    }
    serde_json::json!(message).to_string()
}
