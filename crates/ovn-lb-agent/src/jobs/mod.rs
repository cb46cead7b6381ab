//! One file for each kind of job. Each asks the core to decide, and the runtime to carry that out.

pub mod event;
pub mod recovery;
pub mod repair;
pub mod request;
