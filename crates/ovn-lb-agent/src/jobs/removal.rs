//! Takes back the rows that a repair has made, if Octavia has begun to delete their load balancer since it was read.

use ovn_lb_core::{Cause, Job, LoadBalancerId};
use ovn_lb_runtime::errors::Setback;

use crate::agent::Agent;

pub async fn run(agent: &Agent, id: LoadBalancerId) -> Result<(), Setback> {
    agent.cloud.reconcile(&mut Job::new(id, Cause::Removal)).await.map(drop)
}
