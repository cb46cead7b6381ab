//! One file for each kind of job. Each runs the runtime's `reconcile`, and says what is logged and tried again.

pub mod event;
pub mod recovery;
pub mod removal;
pub mod repair;
pub mod request;
