//! Asks Neutron which chassis are alive.

use std::time::Duration;

use tokio::time::sleep;
use tracing::{info, warn};

use crate::cloud::Cloud;
use crate::errors::CallError;
use crate::ovn::remote_of;

const INTERVAL: Duration = Duration::from_secs(10);

/// Asks once, unless no load balancer has a monitor.
pub async fn ask(Cloud { world, services, .. }: &Cloud) -> Result<(), CallError> {
    if !world.northbound(|northbound| northbound.has_monitors()) {
        world.edit(|world, now| world.learn_chassis(Vec::new(), now));
        return Ok(());
    }
    let agents = match services.neutron.chassis().await {
        Ok(agents) => agents,
        Err(refusal @ CallError::Refused { .. }) => {
            // No answer will ever come, so members must be able to recover without one.
            world.edit(|world, now| world.learn_chassis(Vec::new(), now));
            return Err(refusal);
        }
        Err(outage) => return Err(outage),
    };
    let dead: Vec<_> = agents.iter().filter(|(_, is_alive)| !is_alive).map(|(host, _)| host.clone()).collect();
    match world.edit(|world, now| world.learn_chassis(agents, now)) {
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
        if remote_of(&*cloud.services.northbound).is_err() {
            sleep(INTERVAL / 20).await;
            continue;
        }
        match ask(cloud).await {
            Ok(()) => is_failing = false,
            Err(cause) if !std::mem::replace(&mut is_failing, true) => {
                warn!(peer = cause.peer(), "cannot tell which chassis are dead: {cause}")
            }
            Err(_) => {}
        }
        sleep(INTERVAL).await;
    }
}
