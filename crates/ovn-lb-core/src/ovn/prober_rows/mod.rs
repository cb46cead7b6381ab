//! A replica of the rows that agents and probers share, and of the meters' checkpoint.
//!
//! They are address sets, most of them without addresses: of the tables with unique names, that one costs OVN the least.

#![allow(missing_docs, reason = "docs/prober.md has the format")]

pub(crate) mod records;

use std::collections::BTreeSet;
use std::str::FromStr;

use ovsdb_proto::{Condition, Datum, Monitor, Operation, RowUpdate, Updates};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use uuid::Uuid;

use self::records::{
    LOST, Link, LinkPort, MEMBER, ON_DUTY, ON_TRIAL, Order, PHYSICAL_NETWORK, POOL, Prober, Probing, RECORD, RowName,
    SUBNET, TRUNK, Trunk, TrunkNumber, VERDICT, Verdict,
};
use super::format::keys::{OWNER, json};
use super::replica::{Columns, ReplicaError, Table, Text, TextMap, each_row, merge_map, take_row, text, toggle_texts};
use crate::spec::{LoadBalancerId, MemberId, PoolId, SubnetId};

pub(crate) const PROBER_TABLE: &str = "Address_Set";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct SharedRow {
    name: Option<RowName>,
    entries: TextMap,
    addresses: Vec<String>,
}

impl Columns for SharedRow {
    fn merge(&mut self, column: &str, diff: &Datum) {
        match column {
            "name" => self.name = RowName::parse(text(diff)),
            "external_ids" => merge_map(&mut self.entries, diff),
            "addresses" => toggle_texts(&mut self.addresses, diff),
            _ => {}
        }
    }
}

impl SharedRow {
    /// What cannot be read, such as a later release's kind of check, is left out.
    fn under<K: FromStr, V: DeserializeOwned>(&self, prefix: &str) -> impl Iterator<Item = (K, V)> {
        self.entries.iter().filter_map(move |(key, value)| {
            Some((key.strip_prefix(prefix)?.parse().ok()?, serde_json::from_str(value).ok()?))
        })
    }

    fn apart_from_verdicts(&self) -> impl Iterator<Item = (&Text, &Text)> {
        self.entries.iter().filter(|(key, _)| !key.starts_with(VERDICT))
    }
}

/// A row that an update touched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Changed {
    pub name: RowName,
    pub only_verdicts: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProberRows {
    rows: Table<SharedRow>,
    /// With the uuid, since one notification can remove a row and add another of its name, in either order.
    by_name: BTreeSet<(RowName, Uuid)>,
    users: BTreeSet<(SubnetId, Uuid)>,
}

impl ProberRows {
    pub fn monitor() -> Monitor {
        let mut monitor = Monitor::new(PROBER_TABLE, &["name", "addresses", "external_ids"]);
        monitor.conditions.push(Condition::includes("external_ids", Datum::map([OWNER])));
        monitor
    }

    pub fn update(&mut self, updates: Updates<'_>) -> Result<Vec<Changed>, ReplicaError> {
        let mut changes = Vec::new();
        each_row(updates, |_, uuid, update| self.apply(uuid, update).map(|changed| changes.extend(changed)))?;
        Ok(changes)
    }

    pub(crate) fn apply(&mut self, uuid: Uuid, update: &RowUpdate) -> Result<Vec<Changed>, ReplicaError> {
        let (old, new) = take_row(&mut self.rows, uuid, update)?;
        let only_verdicts = old
            .as_ref()
            .zip(new.as_ref())
            .is_some_and(|(old, new)| old.name == new.name && old.apart_from_verdicts().eq(new.apart_from_verdicts()));
        let mut changes = Vec::new();
        for (row, present) in [(&old, false), (&new, true)] {
            let Some((row, name)) = row.as_ref().and_then(|row| Some((row, row.name?))) else { continue };
            changes.push(Changed { name, only_verdicts });
            let subnets = row.under::<SubnetId, IgnoredAny>(SUBNET).map(|(subnet, _)| (subnet, uuid));
            if present {
                self.by_name.insert((name, uuid));
                self.users.extend(subnets);
            } else {
                self.by_name.remove(&(name, uuid));
                for user in subnets {
                    self.users.remove(&user);
                }
            }
        }
        changes.dedup();
        if let Some(row) = new {
            self.rows.insert(uuid, row);
        }
        Ok(changes)
    }

    fn names(&self, first: RowName, last: RowName) -> impl Iterator<Item = (RowName, Uuid)> {
        self.by_name.range((first, Uuid::nil())..=(last, Uuid::max())).copied()
    }

    fn row(&self, name: RowName) -> Option<&SharedRow> {
        self.rows.get(&self.names(name, name).next()?.1)
    }

    pub(crate) fn entries(&self, name: RowName) -> Option<&TextMap> {
        self.row(name).map(|row| &row.entries)
    }

    pub(crate) fn value<T: DeserializeOwned>(&self, name: RowName, key: &str) -> Option<T> {
        serde_json::from_str(self.entries(name)?.get(key)?).ok()
    }

    pub(crate) fn values_under<K: FromStr, V: DeserializeOwned>(
        &self,
        name: RowName,
        prefix: &str,
    ) -> impl Iterator<Item = (K, V)> {
        self.row(name).into_iter().flat_map(move |row| row.under(prefix))
    }

    /// The operation that gives a key this value, if it has another. It makes the row where needed.
    pub(crate) fn set(&self, name: RowName, key: &str, value: &impl Serialize) -> Option<Operation> {
        let value = json(value);
        match self.entries(name) {
            None => Some(name.insert(vec![(key.into(), value)])),
            Some(entries) if entries.get(key).is_some_and(|stored| *stored == value) => None,
            Some(_) => Some(name.edit(vec![(key.into(), value)], Vec::new())),
        }
    }

    /// The operation that stores a [`Prober`], [`Trunk`] or [`Link`], unless it is stored.
    pub fn record(&self, name: RowName, record: &impl Serialize) -> Option<Operation> {
        self.set(name, RECORD, record)
    }

    pub fn has(&self, name: RowName) -> bool {
        self.row(name).is_some()
    }

    pub fn all_names(&self) -> impl Iterator<Item = RowName> {
        self.by_name.iter().map(|(name, _)| *name)
    }

    /// Each prober that was heard in the last minute, and whether it still is.
    pub fn probers(&self) -> impl Iterator<Item = (Prober, bool)> {
        self.names(RowName::Prober(0), RowName::Prober(u64::MAX))
            .filter_map(|(name, _)| Some((self.value(name, RECORD)?, self.value(name, LOST) != Some(true))))
    }

    pub fn has_probers(&self) -> bool {
        self.names(RowName::Prober(0), RowName::Prober(u64::MAX)).next().is_some()
    }

    pub fn trunk_numbers(&self) -> impl Iterator<Item = TrunkNumber> {
        let all = self.names(RowName::Trunk(TrunkNumber(0)), RowName::Trunk(TrunkNumber(u8::MAX)));
        all.filter_map(|(name, _)| if let RowName::Trunk(number) = name { Some(number) } else { None })
    }

    pub fn on_duty(&self, number: TrunkNumber) -> Option<Prober> {
        self.value(RowName::of_chassis(&self.value::<String>(RowName::Trunk(number), ON_DUTY)?), RECORD)
    }

    /// The trunks whose work the prober on this chassis has.
    pub fn duties_of(&self, chassis: &str) -> impl Iterator<Item = TrunkNumber> {
        self.trunk_numbers().filter(move |number| self.on_duty(*number).is_some_and(|it| it.chassis == chassis))
    }

    /// Whether its prober has the work from one that was doing it well.
    pub fn is_on_trial(&self, number: TrunkNumber) -> bool {
        self.value(RowName::Trunk(number), ON_TRIAL).unwrap_or(false)
    }

    pub fn trunk(&self, number: TrunkNumber) -> Option<Trunk> {
        self.value(RowName::Trunk(number), RECORD)
    }

    /// The trunk that has the subnet's port, or is to get it.
    pub fn trunk_of(&self, subnet: SubnetId) -> TrunkNumber {
        self.value(RowName::Link(subnet), TRUNK).unwrap_or_default()
    }

    /// `None` for a subnet that is reached through tunnels.
    pub fn physical_network_of(&self, subnet: SubnetId) -> Option<String> {
        self.value(RowName::Link(subnet), PHYSICAL_NETWORK)
    }

    /// The one that it was made for.
    pub fn physical_network_of_trunk(&self, number: TrunkNumber) -> Option<String> {
        self.value(RowName::Trunk(number), PHYSICAL_NETWORK)
    }

    pub fn link(&self, subnet: SubnetId) -> Option<Link> {
        self.value(RowName::Link(subnet), RECORD)
    }

    pub fn link_port(&self, subnet: SubnetId) -> Option<LinkPort> {
        if let Link::Ready(port) = self.link(subnet)? { Some(port) } else { None }
    }

    pub fn linked_subnets(&self) -> impl Iterator<Item = SubnetId> {
        let all = self.names(RowName::Link(SubnetId(Uuid::nil())), RowName::Link(SubnetId(Uuid::max())));
        all.filter_map(|(name, _)| if let RowName::Link(subnet) = name { Some(subnet) } else { None })
    }

    pub fn has_work(&self) -> bool {
        !self.users.is_empty()
    }

    /// The subnets that have members to probe.
    pub fn wanted_subnets(&self) -> BTreeSet<SubnetId> {
        self.users.iter().map(|(subnet, _)| *subnet).collect()
    }

    pub fn is_unused(&self, subnet: SubnetId) -> bool {
        self.has(RowName::Link(subnet)) && self.users_of(subnet).next().is_none()
    }

    pub fn users_of(&self, subnet: SubnetId) -> impl Iterator<Item = LoadBalancerId> {
        let rows = self.users.range((subnet, Uuid::nil())..=(subnet, Uuid::max()));
        rows.filter_map(|(_, row)| match self.rows.get(row)?.name? {
            RowName::Orders(id) => Some(id),
            _ => None,
        })
    }

    pub fn load_balancers(&self) -> impl Iterator<Item = LoadBalancerId> {
        self.all_names().filter_map(|name| if let RowName::Orders(id) = name { Some(id) } else { None })
    }

    /// The subnets on which a load balancer wants the prober.
    pub(crate) fn subnets_of(&self, id: LoadBalancerId) -> impl Iterator<Item = SubnetId> {
        self.values_under::<SubnetId, IgnoredAny>(RowName::Orders(id), SUBNET).map(|(subnet, _)| subnet)
    }

    /// Each of a load balancer's sets of addresses, which are sorted as text.
    pub(crate) fn address_sets(&self, id: LoadBalancerId) -> impl Iterator<Item = (RowName, &[String])> {
        let [first, last] = [Uuid::nil(), Uuid::max()].map(|subnet| RowName::Addresses(id, SubnetId(subnet)));
        self.names(first, last).filter_map(|(name, row)| Some((name, self.rows.get(&row)?.addresses.as_slice())))
    }

    pub fn pools(&self, id: LoadBalancerId) -> impl Iterator<Item = (PoolId, Probing)> {
        self.values_under(RowName::Orders(id), POOL)
    }

    pub fn orders(&self, id: LoadBalancerId) -> impl Iterator<Item = (MemberId, Order)> {
        self.values_under(RowName::Orders(id), MEMBER)
    }

    pub(crate) fn has_order(&self, id: LoadBalancerId, member: MemberId) -> bool {
        self.entries(RowName::Orders(id))
            .is_some_and(|entries| entries.contains_key(format!("{MEMBER}{member}").as_str()))
    }

    pub fn verdict(&self, id: LoadBalancerId, member: MemberId) -> Option<Verdict> {
        self.value(RowName::Orders(id), &format!("{VERDICT}{member}"))
    }
}
