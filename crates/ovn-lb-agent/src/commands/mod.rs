//! The operator's commands, a file each, and their parts.

pub mod check;
pub mod explain;
pub(crate) mod find;
pub mod list;
pub mod movable;
mod ovn_checks;
mod remedies;
mod shared;
pub mod status;
