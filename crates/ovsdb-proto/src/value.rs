//! Column values and their wire form.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

/// Values by column name.
pub type Row = BTreeMap<String, Datum>;

/// One element of a [`Datum`].
#[derive(Clone, Debug, PartialEq)]
pub enum Atom {
    /// An integer. The server also writes a real without a fraction this way.
    Integer(i64),
    /// A floating-point number.
    Real(f64),
    /// True or false.
    Boolean(bool),
    /// Text. The server accepts anything but NUL.
    String(String),
    /// A uuid, usually that of a row.
    Uuid(Uuid),
    /// The row that the same transaction inserts under this `uuid_name`.
    NamedUuid(String),
}

impl Atom {
    /// The text, if this is a string.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// The uuid, if this is one.
    pub fn as_uuid(&self) -> Option<Uuid> {
        if let Self::Uuid(uuid) = self { Some(*uuid) } else { None }
    }

    /// The boolean, if this is one.
    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Boolean(value) = self { Some(*value) } else { None }
    }

    /// The integer, if this is one.
    pub fn as_integer(&self) -> Option<i64> {
        if let Self::Integer(value) = self { Some(*value) } else { None }
    }
}

impl From<&str> for Atom {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl From<String> for Atom {
    fn from(text: String) -> Self {
        Self::String(text)
    }
}

impl From<i64> for Atom {
    fn from(value: i64) -> Self {
        Self::Integer(value)
    }
}

impl From<bool> for Atom {
    fn from(value: bool) -> Self {
        Self::Boolean(value)
    }
}

impl From<Uuid> for Atom {
    fn from(uuid: Uuid) -> Self {
        Self::Uuid(uuid)
    }
}

/// The value of a column.
///
/// A scalar is a set of one and an optional value is a set of at most one, since the wire does not tell them apart.
/// Order means nothing to the server, but `==` compares it.
#[derive(Clone, Debug, PartialEq)]
pub enum Datum {
    /// A set, a scalar or an optional value. The server refuses duplicates.
    Set(Vec<Atom>),
    /// Keys and their values. The server refuses duplicate keys.
    Map(Vec<(Atom, Atom)>),
}

impl Datum {
    /// A set of these elements.
    pub fn set(atoms: impl IntoIterator<Item: Into<Atom>>) -> Self {
        Self::Set(atoms.into_iter().map(Into::into).collect())
    }

    /// A map of these keys and values.
    pub fn map(pairs: impl IntoIterator<Item = (impl Into<Atom>, impl Into<Atom>)>) -> Self {
        Self::Map(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }

    /// The elements of a set; empty for a map.
    pub fn atoms(&self) -> &[Atom] {
        if let Self::Set(atoms) = self { atoms } else { &[] }
    }

    /// The entries of a map; empty for a set.
    pub fn pairs(&self) -> &[(Atom, Atom)] {
        if let Self::Map(pairs) = self { pairs } else { &[] }
    }
}

impl<T: Into<Atom>> From<T> for Datum {
    fn from(scalar: T) -> Self {
        Self::Set(vec![scalar.into()])
    }
}

impl Serialize for Atom {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Integer(value) => value.serialize(serializer),
            Self::Real(value) => value.serialize(serializer),
            Self::Boolean(value) => value.serialize(serializer),
            Self::String(text) => text.serialize(serializer),
            Self::Uuid(uuid) => ("uuid", uuid).serialize(serializer),
            Self::NamedUuid(name) => ("named-uuid", name).serialize(serializer),
        }
    }
}

impl Serialize for Datum {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Set(atoms) => match atoms.as_slice() {
                [scalar] => scalar.serialize(serializer),
                _ => ("set", atoms).serialize(serializer),
            },
            Self::Map(pairs) => ("map", pairs).serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Atom {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.deserialize_any(WireVisitor { collections: false })? {
            Wire::Atom(atom) => Ok(atom),
            Wire::Collection(_) => Err(de::Error::custom(NESTED)),
        }
    }
}

impl<'de> Deserialize<'de> for Datum {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match deserializer.deserialize_any(WireVisitor { collections: true })? {
            Wire::Atom(atom) => Ok(atom.into()),
            Wire::Collection(datum) => Ok(datum),
        }
    }
}

const NESTED: &str = "a set or map where a single value belongs";

#[derive(Deserialize)]
#[serde(variant_identifier, rename_all = "kebab-case")]
enum Tag {
    Uuid,
    NamedUuid,
    Set,
    Map,
}

enum Wire {
    Atom(Atom),
    Collection(Datum),
}

/// Reads either kind of value in one pass; an untagged enum would buffer each one.
struct WireVisitor {
    /// False inside a set or map, which also bounds the recursion.
    collections: bool,
}

impl<'de> Visitor<'de> for WireVisitor {
    type Value = Wire;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an OVSDB value")
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Wire, E> {
        Ok(Wire::Atom(value.into()))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Wire, E> {
        Ok(Wire::Atom(value.into()))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Wire, E> {
        // Only a real column can hold a number this large.
        Ok(Wire::Atom(i64::try_from(value).map_or(Atom::Real(value as f64), Atom::Integer)))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Wire, E> {
        Ok(Wire::Atom(Atom::Real(value)))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Wire, E> {
        Ok(Wire::Atom(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Wire, A::Error> {
        Ok(match element(&mut seq)? {
            Tag::Uuid => Wire::Atom(Atom::Uuid(element(&mut seq)?)),
            Tag::NamedUuid => Wire::Atom(Atom::NamedUuid(element(&mut seq)?)),
            Tag::Set | Tag::Map if !self.collections => return Err(de::Error::custom(NESTED)),
            Tag::Set => Wire::Collection(Datum::Set(element(&mut seq)?)),
            Tag::Map => Wire::Collection(Datum::Map(element(&mut seq)?)),
        })
    }
}

fn element<'de, A: SeqAccess<'de>, T: Deserialize<'de>>(seq: &mut A) -> Result<T, A::Error> {
    seq.next_element()?.ok_or_else(|| de::Error::custom("an array that is not a tag and a value"))
}
