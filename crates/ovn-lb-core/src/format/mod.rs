//! The row format that the Python provider, Neutron and this crate share.

mod decode;
pub(crate) mod keys;
pub(crate) mod marker;

pub use self::decode::{Damage, Stored, decode};
