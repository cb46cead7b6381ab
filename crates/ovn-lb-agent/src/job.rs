//! The kinds of work on one load balancer.

use ovn_lb_core::LoadBalancerId;
use ovn_lb_core::api::Call;
use ovn_lb_runtime::repair::TimedReading;
use tokio::time::Instant;

use crate::queue::{Lane, Work};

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
    Repair(Option<Box<TimedReading>>),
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

impl Work for Job {
    fn lane(&self) -> Lane {
        match self {
            Self::Request(_) => Lane::Request,
            Self::Recovery(_) => Lane::Recovery,
            Self::Event => Lane::Event,
            Self::Rescan => Lane::Rescan,
            Self::Repair(_) => Lane::Repair,
        }
    }
}
