//! The operator's commands, a file each.

pub mod check;
pub mod explain;
pub mod status;
