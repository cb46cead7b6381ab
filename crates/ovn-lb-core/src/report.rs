//! Statuses, and the records that tell Octavia about them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Object;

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
pub fn health_report(shown: &Statuses, now: &Statuses) -> Vec<Record> {
    let changed = now.iter().filter(|(object, status)| shown.get(object) != Some(status));
    changed.map(|(object, status)| Record { object: *object, provisioning: None, operating: Some(*status) }).collect()
}

/// The objects that wait in Octavia for the end of a request.
///
/// ```
/// use ovn_lb_core::{Change, Context, LoadBalancer, Northbound, Pool, Protocol, ProvisioningStatus, Statuses, Vip};
/// use ovn_lb_core::{Object, apply, render};
///
/// let id = |number: u8| format!("5a1d0c1e-0000-4000-8000-{number:012}");
/// let vip = Vip::new("10.0.0.10".parse()?, id(1).parse()?, id(2).parse()?, id(3).parse()?);
/// let (own, pool) = (id(4).parse()?, id(5).parse()?);
/// let change = Change::CreatePool(pool, Pool::new(Protocol::Tcp), None);
/// let applied = apply(own, Some(LoadBalancer::new(own, vip)), &change)?;
/// let wanted = render(&applied.spec.ok_or("deleted")?, &Context::new(&Northbound::default()))?;
///
/// // Once the plan is committed:
/// let report = applied.locks.success(&Statuses::new(), &wanted.statuses, &wanted.impaired);
/// assert!(report.iter().map(|record| record.object).eq([Object::Pool(pool), Object::LoadBalancer(own)]));
/// assert!(report.iter().all(|record| record.provisioning == Some(ProvisioningStatus::Active)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Locks {
    pub(crate) parents: BTreeSet<Object>,
    pub(crate) changed: BTreeSet<Object>,
    pub(crate) deleted: BTreeSet<Object>,
}

impl Locks {
    /// Adds the locks of another attempt. One that follows an unconfirmed commit no longer sees what was deleted.
    pub fn merge(&mut self, other: Self) {
        self.parents.extend(other.parents);
        self.changed.extend(other.changed);
        self.deleted.extend(other.deleted);
    }

    /// The report of a request that was carried out, children first.
    ///
    /// Of the objects that it created or changed, those in `impaired` end in `ERROR`.
    pub fn success(&self, shown: &Statuses, now: &Statuses, impaired: &BTreeSet<Object>) -> Vec<Record> {
        let mut records: BTreeMap<_, _> = health_report(shown, now).into_iter().map(|r| (r.object, r)).collect();
        for &object in self.parents.iter().chain(&self.changed).chain(&self.deleted) {
            let provisioning = if self.deleted.contains(&object) {
                ProvisioningStatus::Deleted
            } else if self.changed.contains(&object) && impaired.contains(&object) {
                ProvisioningStatus::Error
            } else {
                ProvisioningStatus::Active
            };
            let operating = now.get(&object).copied();
            records.insert(object, Record { object, provisioning: Some(provisioning), operating });
        }
        records.into_values().collect()
    }

    /// The report of a request that cannot be carried out. A child's failure leaves its parents usable.
    pub fn failure(&self) -> Vec<Record> {
        let parents = self.parents.iter().map(|object| (*object, ProvisioningStatus::Active));
        let subjects = self.changed.iter().chain(&self.deleted).map(|object| (*object, ProvisioningStatus::Error));
        let outcomes: BTreeMap<_, _> = parents.chain(subjects).collect();
        let record = |(object, status)| Record { object, provisioning: Some(status), operating: None };
        outcomes.into_iter().map(record).collect()
    }
}
