//! The kinds of work on one load balancer.

use ovn_lb_core::{Call, LoadBalancerId, Reading, Work};
use tokio::time::Instant;

use crate::queue::{Lane, Laned};

#[derive(Debug)]
pub enum Job {
    /// Carry out a committed request.
    Request(Box<Request>),
    /// Finish what is pending in Octavia, if it still has this `Graph::progress`.
    Recovery(u64),
    /// Something that the load balancer depends on has changed.
    Event,
    /// The same work, as part of a look at all load balancers.
    Rescan,
    /// Compare with Octavia, using this reading if it is still good.
    Repair(Option<Box<Reading>>),
    /// Take back the rows that a repair has just made, if Octavia is deleting the load balancer.
    Removal,
}

#[derive(Debug)]
pub struct Request {
    pub id: LoadBalancerId,
    /// The driver's method.
    pub method: String,
    pub call: Call,
    /// Octavia's id for the API call.
    pub request_id: Option<String>,
    pub committed: Instant,
}

impl From<Work> for Job {
    fn from(work: Work) -> Self {
        match work {
            Work::Event => Self::Event,
            Work::Rescan => Self::Rescan,
            Work::Repair => Self::Repair(None),
            Work::Removal => Self::Removal,
        }
    }
}

impl Laned for Job {
    fn lane(&self) -> Lane {
        match self {
            Self::Request(_) => Lane::Request,
            Self::Recovery(_) => Lane::Recovery,
            Self::Event => Lane::Event,
            Self::Rescan => Lane::Rescan,
            Self::Repair(_) => Lane::Repair,
            Self::Removal => Lane::Removal,
        }
    }
}
