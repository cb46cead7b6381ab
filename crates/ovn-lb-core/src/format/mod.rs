//! The row format that the Python provider, Neutron and this crate share.

mod decode;
pub(crate) mod keys;
pub(crate) mod layout;
pub(crate) mod marker;

pub use self::decode::{Damage, Stored, decode};
pub(crate) use self::decode::{backends, unlisted_members};
