//! The one row in Northbound that says which meters there are, and how far each has been counted.

use serde::{Deserialize, Serialize};

use super::message::{Losses, Meter, Traffic};
use crate::ovn::Northbound;
use crate::ovn::prober_rows::ProberRows;
use crate::ovn::prober_rows::records::RowName;

/// The prefixes of the keys that each meter has.
pub(super) const METER: &str = "meter:";
pub(super) const COUNTED: &str = "counted:";
/// Names the last batch. Each new one is written on condition that this has not changed.
pub(super) const BATCH: &str = "batch";
/// The sum of that batch, until Octavia has taken it.
pub(super) const UNCONFIRMED: &str = "unconfirmed";
pub(super) const SHORTFALL: &str = "shortfall";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    #[serde(flatten)]
    pub meter: Meter,
    /// When the leader found it silent.
    pub silent_since: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Counted {
    pub number: u64,
    /// Of all its reports so far.
    pub losses: Losses,
}

/// What meters have reported, and Octavia's totals may lack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortfall {
    /// Its client's port or router was unknown when it was counted.
    pub unmatched: Traffic,
    /// It was on its way to Octavia when an agent or the database failed. It is not sent again.
    pub doubtful: Traffic,
}

#[derive(Clone, Copy)]
pub struct Checkpoint<'a>(&'a ProberRows);

impl<'a> Checkpoint<'a> {
    pub fn of(northbound: &'a Northbound) -> Self {
        Self(northbound.prober_rows())
    }

    /// Those that were heard within the last day.
    pub fn meters(self) -> impl Iterator<Item = Listed> {
        self.0.values_under::<String, Listed>(RowName::Meters, METER).map(|(_, listed)| listed)
    }

    pub fn losses_of(self, chassis: &str) -> Losses {
        self.counted(chassis).unwrap_or_default().losses
    }

    pub fn shortfall(self) -> Shortfall {
        self.0.value(RowName::Meters, SHORTFALL).unwrap_or_default()
    }

    pub(super) fn exists(self) -> bool {
        self.0.has(RowName::Meters)
    }

    pub(super) fn listed(self, chassis: &str) -> Option<Listed> {
        self.0.value(RowName::Meters, &format!("{METER}{chassis}"))
    }

    pub(super) fn counted(self, chassis: &str) -> Option<Counted> {
        self.0.value(RowName::Meters, &format!("{COUNTED}{chassis}"))
    }

    pub(super) fn all_counted(self) -> impl Iterator<Item = (String, Counted)> {
        self.0.values_under(RowName::Meters, COUNTED)
    }

    pub(super) fn batch(self) -> Option<u64> {
        self.0.value(RowName::Meters, BATCH)
    }

    pub(super) fn unconfirmed(self) -> Option<Traffic> {
        self.0.value(RowName::Meters, UNCONFIRMED)
    }
}
