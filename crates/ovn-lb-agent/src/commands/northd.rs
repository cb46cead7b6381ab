//! Whether `ovn-northd` passes changes on. The test only reads, so an idle cloud cannot show a stopped one.

use std::sync::Arc;

use ovn_lb_core::diagnosis::is_behind;
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::config::Config;
use ovn_lb_runtime::openstack::OctaviaClient;
use ovn_lb_runtime::ovn::loaded;
use ovn_lb_runtime::world::no_alarm;
use tokio::time::{Instant, sleep};

use crate::inspector::{Inspector, LASTING, LOOK_AGAIN};

pub(super) async fn keeps_up(config: &Config) -> Result<String, String> {
    let cloud = Cloud::connect(config, no_alarm(), Arc::new(OctaviaClient::new(config)));
    let inspector = Inspector::connect(config);
    // A database that cannot be read fails a check of its own.
    if !inspector.loaded().await.is_empty() || loaded(&cloud.services).await.is_err() {
        return Ok("not tried, since it takes both databases".into());
    }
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
