//! The backends that a change takes out of a row whose flows OVN flushes.

use std::collections::BTreeSet;

use super::rows::BalancerRow;
use crate::ovn::format::keys;
use crate::ovn::replica::Text;

/// Each VIP, with the backends that leave it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Leavers(Vec<(Text, BTreeSet<String>)>);

impl Leavers {
    /// Only such a row has any.
    pub fn matter_in(row: &BalancerRow) -> bool {
        row.options.get(keys::FLUSH).is_some_and(|value| value == "true") && row.role().leads_clients()
    }

    pub fn note(&mut self, old: &BalancerRow, new: &BalancerRow) {
        if !Self::matter_in(old) || !Self::matter_in(new) {
            return;
        }
        for (vip, list) in old.vips.iter().filter(|&(vip, list)| new.vips.get(vip) != Some(list)) {
            let staying: BTreeSet<_> = new.vips.get(vip).into_iter().flat_map(|list| keys::items(list)).collect();
            let leaving: BTreeSet<_> =
                keys::items(list).filter(|backend| !staying.contains(backend)).map(String::from).collect();
            if !leaving.is_empty() {
                self.0.push((vip.clone(), leaving));
            }
        }
    }

    pub fn include(&self, others: &Self) -> bool {
        others.0.iter().all(|other| self.0.contains(other))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Text, BTreeSet<String>)> {
        self.0.iter()
    }
}
