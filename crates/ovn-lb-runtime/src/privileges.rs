//! For the programs that run on a chassis.

use std::io;

pub use rustix::thread::CapabilitySet;
use rustix::thread::{CapabilitySets, capabilities, set_capabilities, set_no_new_privs};

/// Gives up all other capabilities, and every way to gain one, for this thread and those that it starts.
pub fn keep_only(wanted: CapabilitySet) -> io::Result<()> {
    let kept = wanted & capabilities(None)?.permitted;
    set_no_new_privs(true)?;
    Ok(set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?)
}
