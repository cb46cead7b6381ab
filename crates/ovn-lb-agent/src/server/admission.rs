//! Decides on a call while Octavia waits, before anything is written.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use ovn_lb_core::api::{Admission, Base, Call, Refusal, Target, admit};
use ovn_lb_core::{LoadBalancer, LoadBalancerId, SubnetId, decode};
use tracing::info;

use super::protocol::{Failure, Kind};
use super::vip_ports::VipPorts;
use crate::agent::Agent;
use crate::metrics::Ending;
use crate::queue::MAX_REQUESTS;

const DIRECTORY_PATIENCE: Duration = Duration::from_secs(10);

pub struct Admissions {
    pub(super) agent: Arc<Agent>,
    /// Answers the call `status`.
    pub(super) status: Box<dyn Fn() -> BoxFuture<'static, serde_json::Value> + Send + Sync>,
    pub vip_ports: VipPorts,
}

impl Admissions {
    pub fn new(
        agent: Arc<Agent>,
        status: impl Fn() -> BoxFuture<'static, serde_json::Value> + Send + Sync + 'static,
    ) -> Self {
        Self { vip_ports: VipPorts::new(&agent.cloud), agent, status: Box::new(status) }
    }

    /// Returns the load balancer, the call, and the subnets that the driver must check against the caller.
    pub(super) async fn admit(
        &self,
        method: &str,
        arguments: &str,
    ) -> Result<(LoadBalancerId, Call, BTreeSet<SubnetId>), Failure> {
        let (replicas, octavia) = (&self.agent.cloud.replicas, &self.agent.cloud.services.octavia);
        if self.agent.queue.requests() >= MAX_REQUESTS {
            return Err(Failure::new(format!("the OVN provider has {MAX_REQUESTS} requests waiting; try again")));
        }
        let call = Call::parse(method, arguments, replicas.read(|context| context.settings))?;
        if call.needs_prober() && !self.agent.cloud.cleanup.prober_ports.are_possible().await? {
            let what = "this health monitor type without Neutron's trunk plugin, which octavia-ovn-prober needs";
            return Err(Refusal::Unsupported(what.into()).into());
        }
        let unknown = || Failure::new("Octavia does not show the OVN provider this load balancer");
        let id = match call.target {
            Target::LoadBalancer(id) => id,
            Target::Pool(pool) => match replicas.read(|context| context.northbound.load_balancer_of(pool)) {
                Some(id) => id,
                None => octavia.owner_of(pool).await?.ok_or_else(unknown)?,
            },
        };
        let mut from_octavia: Option<LoadBalancer> = None;
        loop {
            let admission = replicas.read(|context| match &from_octavia {
                Some(base) => admit(&call.change, Base::Octavia(base), &context),
                None => admit(&call.change, Base::Rows(decode(context.northbound, id).spec()), &context),
            });
            match admission {
                Admission::Accepted(subnets) => return Ok((id, call, subnets)),
                Admission::Refused(refusal) => return Err(refusal.into()),
                Admission::NeedsSubnet(subnet) => self.agent.cloud.executor.fetch_subnet(subnet).await?,
                Admission::NeedsFacts(queries) => {
                    if !self.agent.cloud.directory.ask_and_wait(&queries, DIRECTORY_PATIENCE).await {
                        return Err(Failure::new("the OVN provider cannot reach a service that it needs; try again"));
                    }
                }
                Admission::NeedsOctavia => from_octavia = Some(octavia.spec(id).await?.ok_or_else(unknown)??),
            }
        }
    }

    pub(super) fn count_refusal(&self, method: &str, failure: &Failure) {
        info!("{method:?} was not accepted: {}", failure.message);
        let ending = if failure.kind == Kind::Failed { Ending::Failed } else { Ending::Refused };
        // A label takes text as it is, and each new one costs memory for good.
        let is_plain = method.len() <= 32 && method.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
        self.agent.metrics.request_ended(if is_plain { method } else { "other" }, ending, None);
    }
}
