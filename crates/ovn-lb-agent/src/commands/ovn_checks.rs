//! The checks that load OVN's databases.

use std::sync::Arc;

use ovn_lb_core::Northbound;
use ovn_lb_core::diagnosis::is_behind;
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::config::Config;
use ovn_lb_runtime::openstack::OctaviaClient;
use ovn_lb_runtime::ovn::loaded;
use ovn_lb_runtime::world::no_alarm;
use tokio::time::{Instant, sleep};

use crate::inspector::{Inspector, LASTING, LOOK_AGAIN};

pub(super) struct Findings {
    pub northd: Result<String, String>,
    /// Why some networks cannot be served.
    pub networks: Option<String>,
}

impl Findings {
    pub fn not_tried(cause: &str) -> Self {
        Self { northd: Ok(format!("not tried, since {cause}")), networks: None }
    }
}

pub(super) async fn run(config: &Config) -> Findings {
    let cloud = Cloud::connect(config, no_alarm(), Arc::new(OctaviaClient::new(config)));
    let inspector = Inspector::connect(config);
    // A database that cannot be read fails a check of its own.
    if !inspector.loaded().await.is_empty() || loaded(&cloud.services).await.is_err() {
        return Findings::not_tried("it takes both databases");
    }
    Findings { northd: northd_keeps_up(&cloud, &inspector).await, networks: cloud.world.northbound(unserved_networks) }
}

fn unserved_networks(northbound: &Northbound) -> Option<String> {
    let switches = northbound.segment_switches();
    Some(format!(
        "Neutron has made {} switch(es) for single VLAN segments, such as {:?}; load balancers cannot use their networks",
        switches.len(),
        switches.first()?
    ))
}

/// It only reads, so an idle cloud cannot show a stopped `ovn-northd`.
async fn northd_keeps_up(cloud: &Cloud, inspector: &Inspector) -> Result<String, String> {
    let numbers = || inspector.filters.read(|filters| filters.map(|it| it.sequence_numbers()).unwrap_or_default());
    let (asked, deadline) = (numbers().0, Instant::now() + LASTING);
    let mut behind = cloud.world.northbound(|northbound| northbound.load_balancers());
    loop {
        cloud.world.northbound(|northbound| {
            inspector
                .delivery
                .read(|delivery| behind.retain(|id| delivery.is_some_and(|it| is_behind(northbound, it, *id))));
        });
        let (confirmed, is_late) = (numbers().1, Instant::now() >= deadline);
        match behind.first() {
            None if confirmed >= asked => return Ok("no change waits for it".into()),
            None if is_late => return Err(format!("after {LASTING:?}, sb_cfg is {confirmed} and not yet {asked}")),
            Some(id) if is_late => {
                return Err(format!(
                    "after {LASTING:?}, Southbound lacks changes to {} load balancer(s), such as {id}",
                    behind.len()
                ));
            }
            _ => sleep(LOOK_AGAIN).await,
        }
    }
}
