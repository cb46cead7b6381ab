//! Octavia's driver calls, parsed into typed values and validated.

mod admit;
mod call;
mod costs;
mod fields;
mod graph;
mod models;
mod movable;
mod premise;

pub use self::admit::{Admission, Base, admit, admit_vip_address};
pub use self::call::{Call, Target};
pub use self::graph::Graph;
#[doc(hidden)]
pub use self::graph::{Listed, ListedListener, ListedLoadBalancer, ListedMember, ListedMonitor, ListedPool};
#[doc(hidden)]
pub use self::models::LoadBalancerModel;
#[doc(hidden)]
pub use self::movable::{Hindrance, hindrances};

/// Why a call or a load balancer cannot be served. The text is meant for the tenant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// It asks for something that OVN cannot do.
    #[error("the OVN provider does not support {0}")]
    Unsupported(String),
    /// It is not what Octavia sends.
    #[error("the OVN provider cannot read the request: {0}")]
    Malformed(String),
}
