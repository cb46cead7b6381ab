//! The difference between one stored row and the wanted one.

use itertools::{EitherOrBoth, Itertools};
use ovsdb_proto::Atom;
use uuid::Uuid;

use super::finding::Finding;
use super::{Plan, Rewrite, operations};
use crate::octavia::OperatingStatus;
use crate::ovn::Authority;
use crate::ovn::format::keys;
use crate::ovn::format::keys::KeyRole;
use crate::ovn::format::layout::RowRole;
use crate::ovn::northbound::query::StoredRow;
use crate::ovn::northbound::rows::{BALANCER, BalancerRow, CHECK, CheckRow};
use crate::ovn::replica::TextMap;
use crate::plan::render::Wanted;
use crate::plan::render::row::WantedRow;

/// A row as it should become: ours over what others put there, and the stored text wherever it means the same.
pub(super) struct Edit<'a> {
    stored: Option<&'a StoredRow<'a>>,
    row: BalancerRow,
    checks: Vec<(Option<(Uuid, &'a CheckRow)>, CheckRow)>,
    /// Differences that affect traffic, statuses or a rollback.
    pub faults: Vec<Finding>,
    /// Differences that are worth a write only in rows that are ours, or beside a fault.
    pub blemishes: Vec<Finding>,
}

/// Brings `map` to `wanted` for the keys in scope, and reports each key whose meaning changes.
fn align(
    map: &mut TextMap,
    wanted: &TextMap,
    in_scope: impl Fn(&str) -> bool,
    means_the_same: impl Fn(&str, Option<&str>, Option<&str>) -> bool,
    mut report: impl FnMut(String, Option<String>, Option<String>),
) {
    let mut changed = Vec::new();
    for entries in map.iter().merge_join_by(wanted.iter(), |old, new| old.0.cmp(new.0)) {
        let (key, old, new) = match entries {
            EitherOrBoth::Both((key, old), (_, new)) => (key, Some(old.as_str()), Some(new.as_str())),
            EitherOrBoth::Left((key, old)) => (key, Some(old.as_str()), None),
            EitherOrBoth::Right((key, new)) => (key, None, Some(new.as_str())),
        };
        if old != new && in_scope(key) && !means_the_same(key, old, new) {
            changed.push(key.clone());
        }
    }
    for key in changed {
        let value = wanted.get(&key);
        let found = match value {
            Some(value) => map.insert(key.clone(), value.clone()),
            None => map.remove(&key),
        };
        report(key.into(), found.map(String::from), value.map(|value| value.as_str().into()));
    }
}

/// For values that have one spelling, and of which an empty one is as good as none.
fn have_same_text(_: &str, old: Option<&str>, new: Option<&str>) -> bool {
    old.unwrap_or_default() == new.unwrap_or_default()
}

impl<'a> Edit<'a> {
    pub fn new(stored: Option<&'a StoredRow<'a>>, wanted: &WantedRow, whole: &Wanted) -> Self {
        let authority = whole.authority;
        let row = stored.map(|stored| stored.row.clone()).unwrap_or_default();
        let mut edit = Self { stored, row, checks: Vec::new(), faults: Vec::new(), blemishes: Vec::new() };
        edit.columns(&wanted.row);
        if authority != Authority::DerivedOnly {
            edit.hashing(&wanted.row);
        }
        edit.options(&wanted.row, authority);
        edit.keys(&wanted.row.external_ids, authority);
        edit.project(&wanted.row, whole);
        edit.dispute(whole);
        edit.checks(&wanted.checks);
        if stored.is_none() {
            edit.faults = vec![match edit.role().text() {
                None => Finding::MissingRow { protocol: wanted.row.protocol.clone() },
                Some(role) => Finding::MissingHelper { role: role.into() },
            }];
            edit.blemishes.clear();
            if whole.names_routers_later {
                edit.row.external_ids.remove(keys::ROUTERS);
            }
        }
        edit
    }

    pub fn role(&self) -> RowRole {
        self.row.role()
    }

    pub fn uuid(&self) -> Option<Uuid> {
        self.stored.map(|stored| stored.uuid)
    }

    /// The row and its checks as they will be.
    pub fn result(&self) -> WantedRow {
        WantedRow { row: self.row.clone(), checks: self.checks.iter().map(|(_, check)| check.clone()).collect() }
    }

    /// A row that lacks its project gets it with the next write. That alone is worth none.
    fn project(&mut self, wanted: &BalancerRow, whole: &Wanted) {
        let (found, wanted) = (self.row.project().map(String::from), wanted.project().map(String::from));
        match &wanted {
            Some(project) => drop(self.row.external_ids.insert(keys::PROJECT.into(), project.into())),
            None if whole.form.is_plain() => drop(self.row.external_ids.remove(keys::PROJECT)),
            None => return,
        }
        if found.is_some() && found != wanted {
            self.faults.push(Finding::Key { key: keys::PROJECT.into(), found, wanted });
        }
    }

    fn dispute(&mut self, whole: &Wanted) {
        let Some(is_disputed) = whole.is_disputed.or(whole.form.is_plain().then_some(false)) else { return };
        let was_disputed = self.row.external_ids.remove(keys::DISPUTED).is_some();
        let is_disputed = is_disputed && self.role() == RowRole::Serving;
        if is_disputed {
            self.row.external_ids.insert(keys::DISPUTED.into(), keys::bool_text(true).into());
        }
        if is_disputed != was_disputed {
            self.blemishes.push(Finding::Dispute);
        }
    }

    fn columns(&mut self, wanted: &BalancerRow) {
        let Self { row, faults, blemishes, .. } = self;
        if let Some(role) = wanted.role().text().filter(|_| row.name != wanted.name) {
            blemishes.push(Finding::HelperName { role: role.into() });
        }
        row.name.clone_from(&wanted.name);
        if row.protocol != wanted.protocol {
            // On a row of another protocol, it would reset connections.
            row.options.remove(keys::FLUSH);
            let found = std::mem::replace(&mut row.protocol, wanted.protocol.clone());
            faults.push(Finding::Protocol { found, wanted: wanted.protocol.clone() });
        }
        let is_disabled = |row: &BalancerRow| row.external_ids.get(keys::ENABLED).is_some_and(|it| it == "False");
        if is_disabled(row) && is_disabled(wanted) && row.has_backends() && !wanted.has_backends() {
            faults.push(Finding::ServesWhileDisabled);
        }
        // A VIP without backends refuses connections, so it differs from an absent one.
        let backends = |_: &str, old: Option<&str>, new: Option<&str>| {
            old.zip(new).is_some_and(|(old, new)| keys::items(old).eq(keys::items(new)))
        };
        align(
            &mut row.vips,
            &wanted.vips,
            |_| true,
            backends,
            |vip, found, wanted| match found.iter().chain(&wanted).all(String::is_empty) {
                true => blemishes.push(Finding::Refusal),
                false => faults.push(Finding::Backends { vip, found, wanted }),
            },
        );
        align(
            &mut row.ip_port_mappings,
            &wanted.ip_port_mappings,
            |_| true,
            |_, old, new| old == new,
            |member, found, wanted| {
                faults.push(Finding::Mapping { member, found, wanted });
            },
        );
    }

    fn hashing(&mut self, wanted: &BalancerRow) {
        let Self { row, faults, blemishes, .. } = self;
        let has_same_affinity = row.options.get(keys::AFFINITY) == wanted.options.get(keys::AFFINITY);
        if has_same_affinity && row.selection_fields == wanted.selection_fields {
            return;
        }
        let hashes_ports = |row: &BalancerRow| row.selection_fields.iter().any(|field| field == "tp_src");
        let only_spreads_better =
            has_same_affinity && hashes_ports(row) && (hashes_ports(wanted) || wanted.selection_fields.is_empty());
        if only_spreads_better || !wanted.has_backends() {
            blemishes.push(Finding::Hashing);
        } else {
            faults.push(Finding::Hashing);
        }
        row.selection_fields.clone_from(&wanted.selection_fields);
        align(&mut row.options, &wanted.options, |key| key == keys::AFFINITY, have_same_text, |_, _, _| {});
    }

    /// An operator's own value for one of these options stands.
    fn options(&mut self, wanted: &BalancerRow, authority: Authority) {
        let Self { row, faults, blemishes, .. } = self;
        for (key, value) in wanted.options.iter() {
            if row.options.contains_key(key) {
                continue;
            }
            match (key.as_str(), authority) {
                // It acts only on later changes, so the Python provider's rows need it before the request that adopts them.
                (keys::FLUSH, Authority::DerivedOnly) => faults.push(Finding::Flush),
                (keys::FLUSH, _) => blemishes.push(Finding::Flush),
                (_, Authority::DerivedOnly) => continue,
                _ => blemishes.push(Finding::Refusal),
            }
            row.options.insert(key.clone(), value.clone());
        }
        blemishes.dedup();
    }

    fn keys(&mut self, wanted: &TextMap, authority: Authority) {
        let Self { row, faults, blemishes, .. } = self;
        let out_of_service = |ids: &TextMap| {
            let mut statuses = keys::member_statuses(ids)?;
            statuses.retain(|_, status| matches!(status, OperatingStatus::Offline | OperatingStatus::Error));
            Some(statuses)
        };
        let service_differs = row.external_ids.get(keys::MEMBER_STATUS) != wanted.get(keys::MEMBER_STATUS)
            && out_of_service(&row.external_ids) != out_of_service(wanted);
        let in_scope = |key: &str| match keys::role(key) {
            KeyRole::Foreign => false,
            KeyRole::Intent | KeyRole::Marker => authority != Authority::DerivedOnly,
            KeyRole::Derived | KeyRole::Bookkeeping => true,
        };
        align(&mut row.external_ids, wanted, in_scope, keys::mean_the_same, |key, found, wanted| {
            match keys::role(&key) {
                KeyRole::Marker => blemishes.push(Finding::Marker),
                KeyRole::Bookkeeping if key == keys::MEMBER_STATUS && service_differs => {
                    faults.push(Finding::MemberStatuses)
                }
                KeyRole::Bookkeeping if [keys::MEMBER_STATUS, keys::BACKUP_STATUS].contains(&key.as_str()) => {
                    blemishes.push(Finding::MemberStatuses)
                }
                KeyRole::Bookkeeping => blemishes.push(Finding::Key { key, found, wanted }),
                _ => faults.push(Finding::Key { key, found, wanted }),
            }
        });
        // Each list may be right as a set while the two do not line up.
        if authority != Authority::DerivedOnly
            && keys::additional_vips(&row.external_ids) != keys::additional_vips(wanted)
        {
            let is_list = |key: &str| [keys::ADDITIONAL_VIPS, keys::ADDITIONAL_PORTS].contains(&key);
            let report = |key, found, wanted| faults.push(Finding::Key { key, found, wanted });
            align(&mut row.external_ids, wanted, is_list, have_same_text, report);
        }
    }

    /// Checks are edited in place, best match first: replacing one would make OVN forget its verdicts.
    fn checks(&mut self, wanted: &[CheckRow]) {
        let mut spare = self.stored.map(|stored| stored.checks.clone()).unwrap_or_default();
        let mut matches = vec![None; wanted.len()];
        let same = |a: &CheckRow, b: &CheckRow, key| a.external_ids.get(key) == b.external_ids.get(key);
        for (needs_vip, needs_address) in [(true, true), (true, false), (false, true), (false, false)] {
            for (check, slot) in wanted.iter().zip(&mut matches).filter(|(_, slot)| slot.is_none()) {
                let fits = |(_, found): &(Uuid, &CheckRow)| {
                    same(found, check, keys::CHECK_MONITOR)
                        && (!needs_vip || found.vip == check.vip)
                        && (!needs_address || same(found, check, keys::CHECK_ADDRESS))
                };
                *slot = spare.iter().position(fits).map(|position| spare.remove(position));
            }
        }
        self.faults.extend(spare.iter().map(|(_, check)| Finding::SurplusCheck { vip: check.vip.clone() }));
        for (wanted, found) in wanted.iter().zip(matches) {
            let mut check: CheckRow = found.map(|(_, found)| found.clone()).unwrap_or_default();
            if check != *wanted {
                check.vip.clone_from(&wanted.vip);
                check.options.extend(wanted.options.clone());
                check.external_ids.extend(wanted.external_ids.clone());
            }
            let vip = wanted.vip.clone();
            match found {
                None => self.faults.push(Finding::MissingCheck { vip }),
                Some((_, found)) if *found != check => self.faults.push(Finding::WrongCheck { vip }),
                Some(_) => {}
            }
            self.checks.push((found, check));
        }
    }

    /// Adds the operations, and returns a reference to the row.
    pub fn write(self, plan: &mut Plan) -> Atom {
        let mut checks = Vec::new();
        for (found, check) in &self.checks {
            checks.push(match found {
                None => plan.insert(CHECK, operations::check_columns(check)),
                Some((uuid, found)) => {
                    if *found != check {
                        plan.operations.push(operations::update(CHECK, *uuid, operations::check_columns(check)));
                    }
                    Atom::Uuid(*uuid)
                }
            });
        }
        let Some(stored) = self.stored else {
            plan.needs_census = true;
            return plan.insert(BALANCER, operations::balancer_columns(&self.row, checks));
        };
        if self.row.id().is_some() {
            plan.leavers.note(stored.row, &self.row);
        }
        let keeps_checks = checks.len() == stored.checks.len() && checks.iter().all(|check| check.as_uuid().is_some());
        if !keeps_checks || self.row != *stored.row {
            plan.rewrites.push(Rewrite { uuid: stored.uuid, row: self.row, checks });
        }
        Atom::Uuid(stored.uuid)
    }
}
