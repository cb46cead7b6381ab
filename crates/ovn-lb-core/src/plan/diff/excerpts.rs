//! An excerpt is a copy of a serving row for the carriers that may not have all its addresses, or not answer for them.
//!
//! It is made from the row as that will be, so it balances alike whoever wrote the row. Its name is its own, so the
//! Python provider and earlier releases never take it for the load balancer.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use ovsdb_proto::{Atom, Condition, Operation};
use uuid::Uuid;

use super::finding::Finding;
use super::{Plan, operations};
use crate::ovn::Northbound;
use crate::ovn::format::keys;
use crate::ovn::northbound::query::StoredRow;
use crate::ovn::northbound::rows::{BALANCER, BalancerRow, CHECK, CheckRow};
use crate::plan::render::attachments::Attachment;
use crate::plan::render::row::WantedRow;
use crate::plan::render::trust::Address;
use crate::spec::LoadBalancerId;

/// What some carriers get of a load balancer.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Share {
    addresses: BTreeSet<IpAddr>,
    is_silent: bool,
}

impl Plan {
    pub(super) fn excerpts(
        &mut self,
        northbound: &Northbound,
        serving: &[WantedRow],
        attachments: &[Attachment],
        all: &[Address],
    ) {
        let mut carriers = BTreeMap::<_, BTreeSet<_>>::new();
        for attachment in attachments.iter().filter(|it| it.needs_excerpt()) {
            let addresses = attachment.only.clone().unwrap_or_else(|| all.iter().map(|address| address.ip).collect());
            carriers.entry(Share { addresses, is_silent: attachment.is_silent }).or_default().insert(attachment.uuid);
        }
        let written = (self.operations.len(), self.moves.len());
        let mut spare = northbound.excerpts_of(self.id);
        for (share, carriers) in carriers {
            for whole in serving {
                let wanted = excerpt(self.id, whole, &share);
                let stored = best_match(&spare, &wanted.row).map(|position| spare.remove(position));
                let row = self.write_excerpt(stored.as_ref(), &wanted);
                let present = stored.iter().flat_map(|stored| northbound.carriers_of(stored.uuid)).collect();
                for &carrier in carriers.symmetric_difference(&present) {
                    self.move_row(northbound, &row, carrier, carriers.contains(&carrier));
                }
            }
        }
        for stored in spare {
            let conditions = vec![Condition::uuid(stored.uuid)];
            self.operations.push(Operation::Delete { table: BALANCER.into(), conditions });
        }
        if (self.operations.len(), self.moves.len()) != written {
            self.note([Finding::Excerpts]);
        }
    }

    fn write_excerpt(&mut self, stored: Option<&StoredRow<'_>>, wanted: &WantedRow) -> Atom {
        let mut spare: Vec<(Uuid, &CheckRow)> = stored.map(|stored| stored.checks.clone()).unwrap_or_default();
        let mut checks = Vec::new();
        for check in &wanted.checks {
            checks.push(match spare.iter().position(|(_, found)| *found == check) {
                Some(position) => Atom::Uuid(spare.remove(position).0),
                None => self.insert(CHECK, operations::check_columns(check)),
            });
        }
        let keeps_checks = spare.is_empty() && checks.iter().all(|check| check.as_uuid().is_some());
        let Some(stored) = stored else {
            return self.insert(BALANCER, operations::balancer_columns(&wanted.row, checks));
        };
        if !keeps_checks || *stored.row != wanted.row {
            self.operations.push(operations::update(
                BALANCER,
                stored.uuid,
                operations::balancer_columns(&wanted.row, checks),
            ));
        }
        Atom::Uuid(stored.uuid)
    }
}

fn excerpt(id: LoadBalancerId, whole: &WantedRow, Share { addresses, is_silent }: &Share) -> WantedRow {
    let is_given = |vip: &str| vip.parse::<SocketAddr>().is_ok_and(|vip| addresses.contains(&vip.ip()));
    let mut row = whole.row.clone();
    row.name = keys::excerpt_name(id);
    row.vips.retain(|vip, _| is_given(vip));
    row.external_ids = [(keys::ADDRESSES.into(), keys::list(addresses).into())].into_iter().collect();
    if *is_silent {
        row.options.insert(keys::SILENT.0.into(), keys::SILENT.1.into());
    }
    let checks = whole.checks.iter().filter(|check| is_given(&check.vip));
    let checks = checks.map(|check| CheckRow { external_ids: Default::default(), ..check.clone() }).collect();
    WantedRow { row, checks }
}

/// A row that is kept costs `ovn-northd` less than one that is replaced.
fn best_match(spare: &[StoredRow<'_>], wanted: &BalancerRow) -> Option<usize> {
    let is_alike = |stored: &StoredRow<'_>| {
        stored.row.protocol == wanted.protocol && stored.row.external_ids == wanted.external_ids
    };
    let hashes_alike = |stored: &StoredRow<'_>| {
        stored.row.selection_fields == wanted.selection_fields && stored.row.options == wanted.options
    };
    spare.iter().position(|stored| is_alike(stored) && hashes_alike(stored)).or_else(|| spare.iter().position(is_alike))
}
