//! Decides on a call while Octavia waits, before anything is written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ovn_lb_core::api::{Admission, Base, Call, Target, admit};
use ovn_lb_core::{LoadBalancer, LoadBalancerId, SubnetId, decode};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::info;

use super::protocol::{Failure, Kind};
use super::vip_ports::Cleanup;
use crate::metrics::Ending;
use crate::queue::MAX_REQUESTS;
use crate::reconcile::Reconciler;

pub(crate) struct Desk {
    pub(super) reconciler: Arc<Reconciler>,
    /// Answers the call `status`.
    pub(super) status: Box<dyn Fn() -> serde_json::Value + Send + Sync>,
    /// Load balancers that were never committed, and may have VIP ports.
    pub(super) abandoned: Mutex<BTreeMap<LoadBalancerId, Cleanup>>,
    pub(super) newly_abandoned: Notify,
}

impl Desk {
    pub fn new(reconciler: Arc<Reconciler>, status: impl Fn() -> serde_json::Value + Send + Sync + 'static) -> Self {
        Self { reconciler, status: Box::new(status), abandoned: Mutex::default(), newly_abandoned: Notify::new() }
    }

    /// Returns the load balancer, the call, and the subnets that the driver must check against the caller.
    pub(super) async fn admit(
        &self,
        method: &str,
        arguments: &str,
    ) -> Result<(LoadBalancerId, Call, BTreeSet<SubnetId>), Failure> {
        let (world, octavia) = (&self.reconciler.world, &self.reconciler.services.octavia);
        if world.queue.requests() >= MAX_REQUESTS {
            return Err(Failure::new(format!("the OVN provider has {MAX_REQUESTS} requests waiting; try again")));
        }
        let call = Call::parse(method, arguments, world.read(|context| context.settings))?;
        let unknown = || Failure::new("Octavia does not show the OVN provider this load balancer");
        let id = match call.target {
            Target::LoadBalancer(id) => id,
            Target::Pool(pool) => match world.read(|context| context.northbound.load_balancer_of(pool)) {
                Some(id) => id,
                None => octavia.owner_of(pool).await?.ok_or_else(unknown)?,
            },
        };
        let mut from_octavia: Option<LoadBalancer> = None;
        loop {
            let admission = world.read(|context| match &from_octavia {
                Some(base) => admit(&call.change, Base::Octavia(base), &context),
                None => admit(&call.change, Base::Rows(decode(context.northbound, id).spec()), &context),
            });
            match admission {
                Admission::Accepted(subnets) => return Ok((id, call, subnets)),
                Admission::Refused(refusal) => return Err(refusal.into()),
                Admission::NeedsSubnet(subnet) => self.reconciler.fetch_subnet(subnet).await?,
                Admission::NeedsOctavia => from_octavia = Some(octavia.spec(id).await?.ok_or_else(unknown)??),
            }
        }
    }

    pub(super) fn count_refusal(&self, method: &str, failure: &Failure) {
        info!("{method:?} was not accepted: {}", failure.message);
        let ending = if failure.kind == Kind::Failed { Ending::Failed } else { Ending::Refused };
        // A label takes text as it is, and each new one costs memory for good.
        let is_plain = method.len() <= 32 && method.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
        self.reconciler.metrics.request_ended(if is_plain { method } else { "other" }, ending, None);
    }
}
