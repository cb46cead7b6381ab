//! What the two database models share: applying row diffs, and indexes.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use ovsdb_proto::{Atom, Datum, ParseError, RowUpdate, Updates};
use uuid::Uuid;

/// An update could not be applied. The model must be loaded again.
#[derive(Debug, thiserror::Error)]
pub enum ReplicaError {
    /// The text is not a `<table-updates2>` object.
    #[error(transparent)]
    Malformed(#[from] ParseError),
    /// An update was lost or repeated.
    #[error("an update does not fit row {0} of the replica")]
    Inconsistent(Uuid),
}

/// A typed row. An insert is a diff against the default row, so one method serves both.
pub(crate) trait Columns: Clone + Default + PartialEq {
    fn merge(&mut self, column: &str, diff: &Datum);
}

/// Rows are boxed, since up to half of a map's slots stand empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Table<T>(HashMap<Uuid, Box<T>>);

impl<T> Table<T> {
    pub fn get(&self, uuid: &Uuid) -> Option<&T> {
        self.0.get(uuid).map(Box::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Uuid, &T)> {
        self.0.iter().map(|(uuid, row)| (uuid, row.as_ref()))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&Uuid, &mut T)> {
        self.0.iter_mut().map(|(uuid, row)| (uuid, row.as_mut()))
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.values().map(Box::as_ref)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, uuid: Uuid, row: T) {
        self.0.insert(uuid, Box::new(row));
    }

    fn remove(&mut self, uuid: &Uuid) -> Option<T> {
        self.0.remove(uuid).map(|row| *row)
    }
}

/// Takes a row out of its table, and returns it as it was and as the update leaves it.
pub(crate) fn take_row<T: Columns>(
    table: &mut Table<T>,
    uuid: Uuid,
    update: &RowUpdate,
) -> Result<(Option<T>, Option<T>), ReplicaError> {
    let (mut row, diff) = match (update, table.get(&uuid)) {
        (RowUpdate::Insert(diff), None) => (T::default(), diff),
        (RowUpdate::Modify(diff), Some(old)) => (old.clone(), diff),
        (RowUpdate::Delete, Some(_)) => return Ok((table.remove(&uuid), None)),
        _ => return Err(ReplicaError::Inconsistent(uuid)),
    };
    for (column, value) in diff {
        row.merge(column, value);
    }
    Ok((table.remove(&uuid), Some(row)))
}

/// Applies an update to a table that has no index.
pub(crate) fn update_row<T: Columns>(table: &mut Table<T>, uuid: Uuid, update: &RowUpdate) -> Result<(), ReplicaError> {
    update_indexed_row(table, uuid, update, |_, _| {})
}

/// Updates one row. If that changes it, `visit` gets the old row with `false`, then the new one with `true`.
pub(crate) fn update_indexed_row<T: Columns>(
    table: &mut Table<T>,
    uuid: Uuid,
    update: &RowUpdate,
    mut visit: impl FnMut(&T, bool),
) -> Result<(), ReplicaError> {
    let (old, new) = take_row(table, uuid, update)?;
    if old != new {
        if let Some(row) = &old {
            visit(row, false);
        }
        if let Some(row) = &new {
            visit(row, true);
        }
    }
    if let Some(row) = new {
        table.insert(uuid, row);
    }
    Ok(())
}

/// Calls `apply` for each row, up to its first failure.
pub(crate) fn each_row(
    updates: Updates<'_>,
    mut apply: impl FnMut(&str, Uuid, &RowUpdate) -> Result<(), ReplicaError>,
) -> Result<(), ReplicaError> {
    let mut outcome = Ok(());
    updates.for_each(|table, uuid, update| {
        if outcome.is_ok() {
            outcome = apply(table, uuid, &update);
        }
    })?;
    outcome
}

/// A sorted vector: most maps have a few entries, and a tree's first node is several times their size.
pub(crate) type TextMap = litemap::LiteMap<Text, Text>;

/// Most keys and values are short enough to need no allocation in this form.
pub(crate) type Text = compact_str::CompactString;

/// The new value of a scalar or optional string column; empty if it has none.
pub(crate) fn text(diff: &Datum) -> &str {
    diff.atoms().first().and_then(Atom::as_str).unwrap_or_default()
}

pub(crate) fn toggle_texts(set: &mut Vec<String>, diff: &Datum) {
    for element in diff.atoms().iter().filter_map(Atom::as_str) {
        match set.binary_search_by(|known| known.as_str().cmp(element)) {
            Ok(position) => drop(set.remove(position)),
            Err(position) => set.insert(position, element.into()),
        }
    }
}

fn text_pairs(diff: &Datum) -> impl Iterator<Item = (&str, &str)> {
    diff.pairs().iter().filter_map(|(key, value)| Some((key.as_str()?, value.as_str()?)))
}

pub(crate) fn merge_map(map: &mut TextMap, diff: &Datum) {
    if map.is_empty() {
        // Growing would leave room for up to four times the entries.
        *map = TextMap::with_capacity(diff.pairs().len());
    }
    for (key, value) in text_pairs(diff) {
        if map.remove(key).is_none_or(|old| old != value) {
            map.insert(key.into(), value.into());
        }
    }
}

/// Follows some keys of a map column, each in a field of its own. An empty value counts as none.
pub(crate) fn merge_keys<const N: usize>(mut fields: [(&str, &mut Box<str>); N], diff: &Datum) {
    for (key, value) in text_pairs(diff) {
        if let Some((_, field)) = fields.iter_mut().find(|(wanted, _)| *wanted == key) {
            **field = if ***field == *value { Box::default() } else { value.into() };
        }
    }
}

/// Follows `N` keys of a map column as [`merge_keys`] does, in one allocation. It serves rows that a cloud has most of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PackedValues<const N: usize> {
    joined: Box<str>,
    ends: [usize; N],
}

impl<const N: usize> Default for PackedValues<N> {
    fn default() -> Self {
        Self { joined: Box::default(), ends: [0; N] }
    }
}

impl<const N: usize> PackedValues<N> {
    pub fn get(&self, position: usize) -> &str {
        let start = if position == 0 { 0 } else { self.ends[position - 1] };
        &self.joined[start..self.ends[position]]
    }

    /// `position_of` gives each key that is followed a number below `N`.
    pub fn merge(&mut self, position_of: impl Fn(&str) -> Option<usize>, diff: &Datum) {
        let mut values: [&str; N] = std::array::from_fn(|position| self.get(position));
        for (key, value) in text_pairs(diff) {
            if let Some(position) = position_of(key) {
                values[position] = if values[position] == value { "" } else { value };
            }
        }
        let mut end = 0;
        let ends = values.map(|value| {
            end += value.len();
            end
        });
        *self = Self { joined: values.concat().into(), ends };
    }
}

/// Rows by a key that need not be unique.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Index<K>(BTreeSet<(K, Uuid)>);

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<K: Ord + Copy> Index<K> {
    pub fn set(&mut self, key: K, row: Uuid, present: bool) {
        if present {
            self.0.insert((key, row));
        } else {
            self.0.remove(&(key, row));
        }
    }

    pub fn get(&self, key: K) -> impl Iterator<Item = Uuid> + use<'_, K> {
        self.within(key..=key)
    }

    pub fn within(&self, keys: RangeInclusive<K>) -> impl Iterator<Item = Uuid> + use<'_, K> {
        // Most keys have one row, so a second search for the end would cost more than it saves.
        let (first, last) = keys.into_inner();
        self.0.range((first, Uuid::nil())..).take_while(move |(key, _)| *key <= last).map(|(_, row)| *row)
    }

    pub fn has(&self, key: K, row: Uuid) -> bool {
        self.0.contains(&(key, row))
    }

    pub fn contains(&self, key: K) -> bool {
        self.get(key).next().is_some()
    }

    pub fn rows(&self) -> impl Iterator<Item = Uuid> {
        self.0.iter().map(|(_, row)| *row)
    }

    /// Each key once for each of its rows.
    pub fn keys(&self) -> impl Iterator<Item = K> {
        self.0.iter().map(|(key, _)| *key)
    }
}

/// A column of references, readable from both ends. It is edited in place, since such sets can be huge.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct References {
    pub children: Index<Uuid>,
    pub parents: Index<Uuid>,
}

impl References {
    pub fn has(&self, parent: Uuid, child: Uuid) -> bool {
        self.children.has(parent, child)
    }

    pub fn set(&mut self, parent: Uuid, child: Uuid, present: bool) {
        self.children.set(parent, child, present);
        self.parents.set(child, parent, present);
    }

    /// Follows the parent's update, and returns the children that came or went.
    pub fn follow(&mut self, parent: Uuid, column: &str, update: &RowUpdate) -> Vec<Uuid> {
        let toggled: Vec<_> = match update {
            RowUpdate::Delete => self.children.get(parent).collect(),
            RowUpdate::Insert(row) | RowUpdate::Modify(row) => {
                row.get(column).into_iter().flat_map(Datum::atoms).filter_map(Atom::as_uuid).collect()
            }
        };
        for &child in &toggled {
            self.set(parent, child, !self.has(parent, child));
        }
        toggled
    }
}
