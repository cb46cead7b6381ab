//! The row format that the Python provider, Neutron and this crate share.

pub(crate) mod decode;
pub(crate) mod keys;
pub(crate) mod layout;
pub(crate) mod marker;
pub(crate) mod slots;
