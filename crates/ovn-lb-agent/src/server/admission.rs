//! Decides on a call while Octavia waits, before anything is written.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use ovn_lb_core::prober::ProberRows;
use ovn_lb_core::{Answers, Call, Halt, LoadBalancerId, Obstacle, Question, Refusal, SubnetId, Target};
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
        Self { vip_ports: VipPorts::new(agent.clone()), agent, status: Box::new(status) }
    }

    /// Returns the load balancer, the call, and the subnets that the driver must check against the caller.
    pub(super) async fn admit(
        &self,
        method: &str,
        arguments: &str,
    ) -> Result<(LoadBalancerId, Call, BTreeSet<SubnetId>), Failure> {
        let cloud = &self.agent.cloud;
        if self.agent.requests() >= MAX_REQUESTS {
            return Err(Failure::new(format!("the OVN provider has {MAX_REQUESTS} requests waiting; try again")));
        }
        let call = Call::parse(method, arguments, cloud.world.context(|context| context.settings))?;
        if call.new_check().is_some()
            && cloud.prober_ports.rows(ProberRows::has_probers)
            && !cloud.services.trunks.are_offered().await?
        {
            let what = "this health monitor type without Neutron's trunk plugin, which octavia-ovn-prober needs";
            return Err(Refusal::Unsupported(what.into()).into());
        }
        let unknown = || Failure::new("Octavia does not show the OVN provider this load balancer");
        let id = match call.target {
            Target::LoadBalancer(id) => id,
            Target::Pool(pool) => match cloud.world.northbound(|northbound| northbound.load_balancer_of(pool)) {
                Some(id) => id,
                None => cloud.services.octavia.owner_of(pool).await?.ok_or_else(unknown)?,
            },
        };
        let mut answers = Answers::default();
        loop {
            let questions = match cloud.world.read(|world, now| world.admit(id, &call, &mut answers, now)) {
                Ok(subnets) => return Ok((id, call, subnets)),
                Err(Halt::Ask(questions)) => questions,
                Err(Halt::Refuse(Obstacle::Unsupported(refusal))) => return Err(refusal.into()),
                Err(Halt::NotLoaded) => return Err(Failure::new("the OVN provider is still starting; try again")),
                Err(_) => return Err(unknown()),
            };
            for question in questions {
                if let Question::Owners(queries) = &question {
                    if !cloud.directory.ask_and_wait(queries, DIRECTORY_PATIENCE).await {
                        return Err(Failure::new("the OVN provider cannot reach a service that it needs; try again"));
                    }
                } else {
                    cloud.answer_for_call(id, &question, &mut answers).await?;
                }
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
