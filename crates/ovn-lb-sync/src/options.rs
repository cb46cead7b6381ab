//! What the operator asked for.

use ovn_lb_core::LoadBalancerId;

/// The Python provider does not maintain ACLs, so neither choice is safe for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acls {
    Keep,
    Drop,
}

/// What to do, and to which load balancers. Without a selection, to all.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Write nothing, anywhere.
    pub dry_run: bool,
    /// Also remove extra attachments, and the rows and ports of load balancers that Octavia confirms to be gone.
    pub prune: bool,
    /// Bring the rows to the plain form that the Python provider handles.
    pub for_rollback: bool,
    /// What a rollback does with the ACLs of `allowed_cidrs`. Without a choice it refuses to run while there are any.
    pub acls: Option<Acls>,
    /// Select these load balancers.
    pub load_balancers: Vec<LoadBalancerId>,
    /// Select the load balancers of these projects.
    pub projects: Vec<String>,
}
