//! Values in one spelling: sorted, and absent from their row when at their default.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use ovsdb_proto::{Atom, Datum, Mutator, Row, Uuid};

use crate::schema::Kind;

/// A row of these columns.
pub fn row<const N: usize>(columns: [(&str, Datum); N]) -> Row {
    columns.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

/// Reads a row's columns. An absent column is at its default.
pub trait Columns {
    fn text(&self, column: &str) -> &str;
    fn texts(&self, column: &str) -> Vec<&str>;
    fn uuids(&self, column: &str) -> Vec<Uuid>;
    fn map(&self, column: &str) -> BTreeMap<&str, &str>;
}

impl Columns for Row {
    fn text(&self, column: &str) -> &str {
        self.get(column).and_then(|value| value.atoms().first()?.as_str()).unwrap_or_default()
    }

    fn texts(&self, column: &str) -> Vec<&str> {
        self.get(column).into_iter().flat_map(Datum::atoms).filter_map(Atom::as_str).collect()
    }

    fn uuids(&self, column: &str) -> Vec<Uuid> {
        self.get(column).into_iter().flat_map(Datum::atoms).filter_map(Atom::as_uuid).collect()
    }

    fn map(&self, column: &str) -> BTreeMap<&str, &str> {
        let pairs = self.get(column).into_iter().flat_map(Datum::pairs);
        pairs.filter_map(|(key, value)| Some((key.as_str()?, value.as_str()?))).collect()
    }
}

fn order(a: &Atom, b: &Atom) -> Ordering {
    (a.as_str(), a.as_uuid(), a.as_integer()).cmp(&(b.as_str(), b.as_uuid(), b.as_integer()))
}

pub(crate) fn default(kind: Kind) -> Datum {
    match kind {
        Kind::Text => "".into(),
        Kind::Integer => 0_i64.into(),
        Kind::Pairs | Kind::Numbers => Datum::Map(Vec::new()),
        _ => Datum::Set(Vec::new()),
    }
}

/// Sorts a value and resolves its named uuids. Fails where the server would.
pub(crate) fn normal(value: &Datum, names: &BTreeMap<String, Uuid>) -> Result<Datum, String> {
    let resolve = |atom: &Atom| match atom {
        // The server takes an unknown name for a row that does not exist.
        Atom::NamedUuid(name) => Ok(Atom::Uuid(names.get(name).copied().unwrap_or(Uuid::max()))),
        Atom::String(text) if text.contains('\0') => Err("a string contains NUL".to_owned()),
        _ => Ok(atom.clone()),
    };
    let (value, has_duplicate) = match value {
        Datum::Set(atoms) => {
            let mut atoms = atoms.iter().map(resolve).collect::<Result<Vec<_>, _>>()?;
            atoms.sort_by(order);
            let has_duplicate = atoms.windows(2).any(|two| two[0] == two[1]);
            (Datum::Set(atoms), has_duplicate)
        }
        Datum::Map(pairs) => {
            let pairs = pairs.iter().map(|(key, value)| Ok((resolve(key)?, resolve(value)?)));
            let mut pairs = pairs.collect::<Result<Vec<_>, String>>()?;
            pairs.sort_by(|a, b| order(&a.0, &b.0));
            let has_duplicate = pairs.windows(2).any(|two| two[0].0 == two[1].0);
            (Datum::Map(pairs), has_duplicate)
        }
    };
    if has_duplicate { Err("ovsdb error: a duplicate in a set or map".into()) } else { Ok(value) }
}

pub(crate) fn fits(kind: Kind, value: &Datum) -> bool {
    match (kind, value) {
        (Kind::Pairs | Kind::Numbers, Datum::Map(_)) => true,
        (Kind::Text, Datum::Set(atoms)) => matches!(atoms[..], [Atom::String(_)]),
        (Kind::Integer, Datum::Set(atoms)) => matches!(atoms[..], [Atom::Integer(_)]),
        (Kind::Optional(_), Datum::Set(atoms)) => atoms.len() <= 1,
        (Kind::Texts, Datum::Set(atoms)) => atoms.iter().all(|atom| atom.as_str().is_some()),
        (Kind::Strong(_) | Kind::Weak(_), Datum::Set(atoms)) => atoms.iter().all(|atom| atom.as_uuid().is_some()),
        _ => false,
    }
}

pub(crate) fn has(set: &Datum, atom: &Atom) -> bool {
    set.atoms().binary_search_by(|known| order(known, atom)).is_ok()
}

fn has_key(map: &Datum, key: &Atom) -> bool {
    map.pairs().iter().any(|(known, _)| known == key)
}

/// The result still has to be sorted.
pub(crate) fn mutate(old: &Datum, mutator: Mutator, value: &Datum) -> Datum {
    match (old, mutator) {
        (Datum::Set(atoms), Mutator::Insert) => {
            Datum::set(atoms.iter().chain(value.atoms().iter().filter(|atom| !has(old, atom))).cloned())
        }
        (Datum::Set(atoms), Mutator::Delete) => Datum::set(atoms.iter().filter(|atom| !has(value, atom)).cloned()),
        (Datum::Map(pairs), Mutator::Insert) => {
            Datum::map(pairs.iter().chain(value.pairs().iter().filter(|(key, _)| !has_key(old, key))).cloned())
        }
        (Datum::Map(pairs), Mutator::Delete) => {
            Datum::map(pairs.iter().filter(|pair| !has(value, &pair.0) && !value.pairs().contains(pair)).cloned())
        }
        (_, other) => panic!("the fake database lacks {other:?}"),
    }
}

/// What a `modify` holds for a column that changed.
pub(crate) fn difference(kind: Kind, old: &Datum, new: &Datum) -> Datum {
    match kind {
        Kind::Text | Kind::Integer | Kind::Optional(_) => new.clone(),
        Kind::Pairs | Kind::Numbers => {
            let removed = old.pairs().iter().filter(|(key, _)| !has_key(new, key));
            Datum::map(removed.chain(new.pairs().iter().filter(|pair| !old.pairs().contains(pair))).cloned())
        }
        _ => {
            let removed = old.atoms().iter().filter(|atom| !has(new, atom));
            Datum::set(removed.chain(new.atoms().iter().filter(|atom| !has(old, atom))).cloned())
        }
    }
}
