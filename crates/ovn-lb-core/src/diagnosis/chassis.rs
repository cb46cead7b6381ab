//! Members and gateways on a chassis that has fallen silent.

use super::problem::{Code, Problem};
use super::{Case, by_cause, named};
use crate::member::Duty;

pub(super) fn problems(case: &Case<'_>) -> Vec<Problem> {
    let hosts = by_cause(case.targets.iter().chain(&case.stranded), |target| {
        let (_, port) = target.port.filter(|(_, port)| port.is_a_servers())?;
        let was_deleted =
            matches!(target.duty, Duty::ChassisDead | Duty::LastResort) && case.context.southbound().is_some();
        (is_dead(case, port.host()) || was_deleted).then(|| port.host())
    });
    let of_members = hosts.into_iter().map(|(host, targets)| {
        let problem = silent(case, host, &named(&targets));
        // A server that is being switched off looks the same for a moment.
        if is_dead(case, host) { problem } else { problem.if_it_lasts() }
    });
    of_members.chain(gateways(case)).collect()
}

fn is_dead(case: &Case<'_>, host: &str) -> bool {
    case.surroundings.chassis.is_some_and(|liveness| liveness.is_dead(host))
}

fn silent(case: &Case<'_>, host: &str, what: &str) -> Problem {
    let is_general = case.surroundings.chassis.is_some_and(|liveness| liveness.is_mostly_silent());
    let hint = if is_general { "; so are most, which points to ovn-northd or Southbound" } else { "" };
    let is_word =
        host.starts_with(char::is_alphanumeric) && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    let filter = if is_word { format!(" --host {host}") } else { String::new() };
    let remedy = format!("openstack network agent list{filter}  # then start that host, or its ovn-controller");
    Problem::new(Code::ChassisDown, format!("the chassis of {what}, on host {host:?}, is silent{hint}"), remedy)
}

/// Only clients from outside pass through a gateway.
fn gateways(case: &Case<'_>) -> Vec<Problem> {
    let (Some(delivery), Some(home)) = (case.surroundings.delivery, case.vip_network) else { return Vec::new() };
    let (has_floating_ip, northbound) = (case.floating_ip().is_some(), case.northbound);
    if !has_floating_ip && !northbound.has_gateway_on(home) {
        return Vec::new();
    }
    let problem = |router| {
        let serves_floating_ip = has_floating_ip && northbound.interfaces_on(home).any(|link| link.router == router);
        let links = northbound
            .links_of(router)
            .filter(|link| !link.is_interface && (serves_floating_ip || link.network == home));
        let mut chassis: Vec<_> = links.filter_map(|link| delivery.host_of_gateway(link.row.port?)).collect();
        // Of several gateways, one may do.
        if chassis.iter().flatten().any(|host| !is_dead(case, host)) {
            return None;
        }
        let id = case.router_id(router)?;
        Some(match chassis.pop()? {
            Some(host) => silent(case, host, &format!("the gateway of router {id}")),
            None => {
                let remedy = "openstack network agent list  # an OVN Controller Gateway agent must be alive";
                Problem::new(Code::ChassisDown, format!("no chassis has the gateway of router {id}"), remedy.into())
                    .if_it_lasts()
            }
        })
    };
    case.routers().filter_map(problem).collect()
}
