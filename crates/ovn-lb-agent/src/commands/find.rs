//! From what an operator has in hand to a load balancer's id.

use std::error::Error;

use ovn_lb_core::LoadBalancerId;
use ovn_lb_core::diagnosis::load_balancers_at;
use ovn_lb_core::octavia::ListedLoadBalancer;
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::openstack::OctaviaClient;

/// Beyond this many candidates, only ids are shown.
const DESCRIBED: usize = 20;

/// The argument is no id, and nothing has it as a name or an address either.
#[derive(Debug, thiserror::Error)]
#[error("no such ovn load balancer: none has the name, VIP or floating IP {0:?}")]
pub(crate) struct UnknownHandle(String);

/// `handle` is an id, a VIP, a floating IP or a name. The first three need no Octavia.
pub(super) async fn load_balancer(
    cloud: &Cloud,
    octavia: &OctaviaClient,
    handle: &str,
) -> Result<LoadBalancerId, Box<dyn Error>> {
    if let Ok(id) = handle.parse::<LoadBalancerId>() {
        // A name may look like an id.
        let is_known = cloud.world.northbound(|northbound| northbound.has_provider_rows(id));
        if is_known || !matches!(octavia.balancer(id).await, Ok(None)) {
            return Ok(id);
        }
    }
    let address = handle.parse().ok();
    let mut ids =
        address.map(|it| cloud.world.northbound(|northbound| load_balancers_at(northbound, it))).unwrap_or_default();
    let mut entries = Vec::new();
    let fields =
        address.map(|address| ("vip_address", address.to_string())).into_iter().chain([("name", handle.into())]);
    for (field, value) in fields {
        if ids.is_empty() {
            let found = octavia.find_ours(&[(field, &value)]).await;
            entries =
                found.map_err(|cause| format!("cannot look for {handle:?} in Octavia; try its id or VIP: {cause}"))?;
            entries
                .retain(|it| it.name.as_deref() == Some(handle) || (address.is_some() && it.vip_address() == address));
            ids.extend(entries.iter().map(|entry| entry.id));
        }
    }
    match (&ids[..], handle.parse()) {
        ([only], _) => return Ok(*only),
        ([], Ok(id)) => return Ok(id),
        ([], _) => return Err(UnknownHandle(handle.into()).into()),
        _ => {}
    }
    if entries.is_empty() {
        for id in ids.iter().take(DESCRIBED) {
            let Ok(entry) = octavia.balancer(*id).await else { break };
            entries.extend(entry);
        }
    }
    let describe = |entry: &ListedLoadBalancer| {
        let name = entry.name.as_deref().unwrap_or_default();
        let vip = entry.vip_address().map(|address| address.to_string()).unwrap_or_default();
        format!("  {name:?}  project {}  VIP {vip}", entry.project().escape_debug())
    };
    let line = |id: &LoadBalancerId| {
        format!("\n  {id}{}", entries.iter().find(|entry| entry.id == *id).map(describe).unwrap_or_default())
    };
    Err(format!(
        "{handle:?} fits {} load balancers; give one of these ids:{}",
        ids.len(),
        ids.iter().map(line).collect::<String>()
    )
    .into())
}
