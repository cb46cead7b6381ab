//! What the sync utility may remove of a load balancer that Octavia does not have.

use crate::ovn::{Northbound, Stored, decode};
use crate::spec::LoadBalancerId;

/// Rows that a provider wrote, or our additions without rows. A stranger's row may be named like a load balancer too.
pub fn has_leftover_rows(northbound: &Northbound, id: LoadBalancerId) -> bool {
    northbound.has_provider_rows(id) || (northbound.has_additions(id) && decode(northbound, id) == Stored::Absent)
}

/// Those rows, or VIP ports.
pub fn has_remains(northbound: &Northbound, id: LoadBalancerId) -> bool {
    has_leftover_rows(northbound, id) || northbound.load_balancers_with_ports_only().contains(&id)
}
