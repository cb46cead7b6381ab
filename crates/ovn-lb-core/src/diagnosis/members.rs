//! Listeners without a member that serves, and members that cannot answer.

use std::collections::BTreeMap;

use super::problem::{Code, Problem};
use super::{Case, Target, by_cause, named};
use crate::member::Duty;
use crate::octavia::OperatingStatus;
use crate::ovn::northbound::port::PortRow;
use crate::spec::{Listener, ListenerId, MemberId, Object, Protocol};

pub(super) fn problems(case: &Case<'_>) -> Vec<Problem> {
    let listeners = case.spec.listeners.iter().filter(|(_, listener)| listener.enabled);
    let unserved = listeners.filter_map(|(id, listener)| no_member(case, *id, listener));
    let others = [vips_as_members, udp_persistence, servers_that_are_off, idle_monitors];
    unserved.chain(others.iter().flat_map(|find| find(case))).collect()
}

/// Monitors that probe none of their members, so that a tenant is not protected as it believes.
fn idle_monitors(case: &Case<'_>) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (id, targets) in by_cause(&case.targets, |target| target.listener.default_pool) {
        let Some(pool) = case.spec.pools.get(&id) else { continue };
        let Some(monitor) = pool.monitor.as_ref().filter(|monitor| monitor.enabled) else { continue };
        let has_result = |member: &MemberId| {
            case.wanted.statuses.get(&Object::Member(*member)) == Some(&OperatingStatus::Online)
                || matches!(case.wanted.duties.get(member), Some(Duty::Failing | Duty::Waiting))
        };
        let lacks_port = case.wanted.impaired.contains(&Object::Monitor(monitor.id));
        let is_unprobed =
            |it: &&Target<'_>| it.duty.is_unprobed() || case.wanted.impaired.contains(&Object::Member(it.id));
        let Some(first) = targets.first().filter(|_| targets.iter().all(is_unprobed)) else { continue };
        if pool.members.keys().any(has_result) {
            continue;
        }
        let words = if lacks_port { Duty::NoProbePort } else { first.duty }.words();
        let cause = case.wanted.probe_reasons.get(&first.id).map_or(words, String::as_str);
        let message = format!("health monitor {} of pool {id} probes nobody; {}: {cause}", monitor.id, named(&[first]));
        let remedy = format!("openstack loadbalancer healthmonitor delete {}  # or remove that cause", monitor.id);
        problems.push(Problem::new(Code::Unprobed, message, remedy));
    }
    problems
}

fn no_member(case: &Case<'_>, id: ListenerId, listener: &Listener) -> Option<Problem> {
    let Listener { protocol, port, .. } = listener;
    let (cause, remedy) = match listener.default_pool.and_then(|id| case.spec.pools.get_key_value(&id)) {
        None => (
            "it has no pool".into(),
            format!(
                "openstack loadbalancer pool create --listener {id} --protocol {} --lb-algorithm SOURCE_IP_PORT",
                protocol.to_string().to_uppercase()
            ),
        ),
        Some((pool_id, pool)) if !pool.enabled => {
            (format!("its pool {pool_id} is disabled"), format!("openstack loadbalancer pool set --enable {pool_id}"))
        }
        Some((pool_id, pool)) => {
            let duties: Vec<_> =
                pool.members.keys().filter_map(|id| Some((id, *case.wanted.duties.get(id)?))).collect();
            if duties.iter().any(|(_, duty)| duty.serves()) {
                return None;
            }
            let mut counts = BTreeMap::<_, usize>::new();
            duties.iter().for_each(|(_, duty)| *counts.entry(duty.words()).or_default() += 1);
            let reasons =
                counts.iter().map(|(cause, count)| format!("{count}: {cause}")).collect::<Vec<_>>().join("; ");
            let cause = if duties.is_empty() { "is empty".into() } else { format!("has none that serves ({reasons})") };
            let is_chosen = |duty| matches!(duty, Duty::Disabled | Duty::Draining);
            let failed = duties.iter().find(|(_, duty)| !is_chosen(*duty) && *duty != Duty::Unreached);
            let remedy = match (failed, duties.iter().find(|(_, duty)| is_chosen(*duty))) {
                (Some((member, _)), _) => format!(
                    "openstack loadbalancer member show {pool_id} {member}  # then bring up the server and its service"
                ),
                (None, Some((member, Duty::Disabled))) => {
                    format!("openstack loadbalancer member set --enable {pool_id} {member}")
                }
                (None, Some((member, _))) => format!("openstack loadbalancer member set --weight 1 {pool_id} {member}"),
                (None, None) => {
                    format!("openstack loadbalancer member create --address ADDRESS --protocol-port PORT {pool_id}")
                }
            };
            (format!("its pool {pool_id} {cause}"), remedy)
        }
    };
    Some(Problem::new(
        Code::NoMember,
        format!("listener {id} on {protocol} port {port} has no member: {cause}"),
        remedy,
    ))
}

fn vips_as_members(case: &Case<'_>) -> Vec<Problem> {
    let causes = by_cause(&case.targets, |target| {
        Some((*case.surroundings.vip_ports.get(&target.port?.0)?, target.listener.default_pool?, target.id))
    });
    let problem = |((other, pool, member), targets): (_, Vec<_>)| {
        let message =
            format!("{} is a VIP of load balancer {other}, and OVN balances a packet only once", named(&targets));
        let remedy =
            format!("openstack loadbalancer member delete {pool} {member}  # and add the other's members here");
        Problem::new(Code::MemberIsVip, message, remedy)
    };
    causes.into_iter().map(problem).collect()
}

fn udp_persistence(case: &Case<'_>) -> Vec<Problem> {
    let pools = by_cause(&case.targets, |target| {
        let (id, pool) = case.spec.pools.get_key_value(&target.listener.default_pool?)?;
        (pool.protocol == Protocol::Udp && pool.persistence?.timeout.is_some()).then_some(*id)
    });
    let problem = |pool| {
        let message =
            format!("pool {pool} has a persistence_timeout, under which OVN drops each client's first datagram");
        let remedy = format!(
            "openstack loadbalancer pool unset --session-persistence {pool} && openstack loadbalancer pool set --session-persistence type=SOURCE_IP {pool}"
        );
        Problem::new(Code::UdpPersistence, message, remedy)
    };
    pools.into_keys().map(problem).collect()
}

/// A monitor would keep traffic from these.
fn servers_that_are_off(case: &Case<'_>) -> Vec<Problem> {
    let is_off = |port: &PortRow| port.is_a_servers() && port.is_up == Some(false);
    let pools = by_cause(&case.targets, |target| {
        target.port.filter(|(_, port)| is_off(port) && !target.duty.has_failed())?;
        target.listener.default_pool.zip(Some(target.listener.protocol))
    });
    let problem = |((pool, protocol), targets): ((_, Protocol), Vec<_>)| {
        let message = format!(
            "pool {pool} sends traffic to {}, whose port is down, since no monitor takes it out",
            named(&targets)
        );
        let kind = if protocol == Protocol::Udp { "UDP-CONNECT".into() } else { protocol.to_string().to_uppercase() };
        let remedy = match case.spec.pools.get(&pool).and_then(|pool| pool.monitor.as_ref()) {
            Some(monitor) => format!("openstack loadbalancer healthmonitor set --enable {}", monitor.id),
            None => format!(
                "openstack loadbalancer healthmonitor create --type {kind} --delay 5 --timeout 3 --max-retries 2 {pool}"
            ),
        };
        Problem::new(Code::MemberDown, message, remedy + "  # or start the server")
    };
    pools.into_iter().map(problem).collect()
}
