//! What a request has locked in Octavia, and the records that release it.

use std::collections::{BTreeMap, BTreeSet};

use super::status::{ProvisioningStatus, Record, Statuses, changed_statuses};
use crate::spec::Object;

/// The objects that wait in Octavia for the end of a request.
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
        let mut records: BTreeMap<_, _> = changed_statuses(shown, now).into_iter().map(|r| (r.object, r)).collect();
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
