//! Asks Neutron which chassis are alive.

use std::time::Duration;

use tokio::time::sleep;
use tracing::{info, warn};

use crate::cloud::Cloud;
use crate::services::CallError;

const INTERVAL: Duration = Duration::from_secs(10);

/// Asks once, unless no load balancer has a monitor.
pub async fn ask(Cloud { replicas, services, .. }: &Cloud) -> Result<(), CallError> {
    if !replicas.northbound(|northbound| northbound.has_monitors()) {
        replicas.learn_chassis(Vec::new());
        return Ok(());
    }
    let agents = match services.neutron.chassis().await {
        Ok(agents) => agents,
        Err(refusal @ CallError::Refused { .. }) => {
            // No answer will ever come, so members must be able to recover without one.
            replicas.learn_chassis(Vec::new());
            return Err(refusal);
        }
        Err(outage) => return Err(outage),
    };
    let dead: Vec<_> = agents.iter().filter(|(_, is_alive)| !is_alive).map(|(host, _)| host.clone()).collect();
    match replicas.learn_chassis(agents) {
        Some(now) if now.is_mostly_silent() => warn!("most chassis are silent, so no member is failed for that"),
        Some(_) if dead.is_empty() => info!("Neutron reports every chassis alive"),
        Some(_) => warn!("Neutron reports the chassis on these hosts dead: {dead:?}"),
        None => {}
    }
    Ok(())
}

/// Asks for ever. While Neutron is away, its last answer stands.
pub async fn follow(cloud: &Cloud) {
    let mut is_failing = false;
    loop {
        if cloud.services.northbound.readiness().is_err() {
            sleep(INTERVAL / 20).await;
            continue;
        }
        match ask(cloud).await {
            Ok(()) => is_failing = false,
            Err(cause) if !std::mem::replace(&mut is_failing, true) => {
                warn!("cannot tell which chassis are dead: {cause}")
            }
            Err(_) => {}
        }
        sleep(INTERVAL).await;
    }
}
