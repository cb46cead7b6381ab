//! `octavia-ovn-agent explain`: one load balancer: its problems, then a tree with the reason for everything.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use std::sync::Arc;

use ovn_lb_core::diagnosis::{self, Problem};
use ovn_lb_core::octavia::Tree;
use ovn_lb_core::ovn::{Stored, decode};
use ovn_lb_core::statistics::Checkpoint;
use ovn_lb_core::{
    Algorithm, Answers, Attachment, Duty, IpNet, KeptOff, ListenerId, LoadBalancer, LoadBalancerId, Look, MemberId,
    MonitorId, Object, OperatingStatus, Persistence, PoolId, Protocol, Skip, Uuid, Wanted,
};
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::config::Config;
use ovn_lb_runtime::directory::COMMAND_PATIENCE;
use ovn_lb_runtime::openstack::{OctaviaClient, Totals};
use ovn_lb_runtime::reconcile::Ended;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::find;
use super::shared::{Loaded, listed_problems, write_problem, write_unchecked};
use crate::inspector::{LASTING, LOOK_AGAIN, OWNERS_UNCHECKED, glance, keep_lasting};

const NOT_IN_OCTAVIA: &str = "Octavia has no such ovn load balancer";

#[derive(Serialize)]
pub(crate) struct Explanation {
    id: LoadBalancerId,
    name: Option<String>,
    project_id: Option<String>,
    problems: Vec<Problem>,
    /// What could not be looked for, and why.
    unchecked: Vec<String>,
    /// `octavia`, or `ovn` where only the rows could be read.
    source: &'static str,
    enabled: bool,
    status: Option<OperatingStatus>,
    vips: Vec<Vip>,
    listeners: Vec<Listener>,
    pools: Vec<Pool>,
    attachments: Vec<Attachment>,
    kept_off: Vec<KeptOff>,
    differences: Vec<String>,
}

#[derive(Serialize)]
struct Vip {
    address: IpAddr,
    floating_ips: BTreeSet<IpAddr>,
}

#[derive(Serialize)]
struct Listener {
    id: ListenerId,
    name: Option<String>,
    protocol: Protocol,
    port: u16,
    enabled: bool,
    status: Option<OperatingStatus>,
    allowed_cidrs: BTreeSet<IpNet>,
    default_pool: Option<PoolId>,
    /// Only in a cloud that has meters.
    #[serde(skip_serializing_if = "Option::is_none")]
    statistics: Option<Totals>,
}

#[derive(Serialize)]
struct Pool {
    id: PoolId,
    name: Option<String>,
    enabled: bool,
    status: Option<OperatingStatus>,
    algorithm: Algorithm,
    persistence: Option<Persistence>,
    monitor: Option<Monitor>,
    members: Vec<Member>,
}

#[derive(Serialize)]
struct Monitor {
    id: MonitorId,
    name: Option<String>,
    enabled: bool,
    interval: u32,
}

#[derive(Serialize)]
struct Member {
    id: MemberId,
    name: Option<String>,
    address: SocketAddr,
    weight: u16,
    backup: bool,
    status: Option<OperatingStatus>,
    serves: bool,
    reason: Duty,
    /// What the prober has against it.
    #[serde(skip_serializing_if = "Option::is_none")]
    probe: Option<String>,
}

/// What a load balancer should be, and what OVN lacks of that.
struct Picture {
    spec: LoadBalancer,
    wanted: Wanted,
    differences: Vec<String>,
    source: &'static str,
    /// Octavia has said that it does not have it.
    is_gone: bool,
}

pub(crate) async fn run(config: &Config, handle: &str) -> Result<Explanation, Box<dyn Error>> {
    let octavia = Arc::new(OctaviaClient::new(config));
    let Loaded { cloud, inspector, unchecked } = &Loaded::load(config, &octavia).await?;
    let id = find::load_balancer(cloud, &octavia, handle).await?;
    let vip_ports = cloud.world.northbound(diagnosis::vip_ports);
    let examine = async {
        let (deadline, mut earlier) = (Instant::now() + LASTING, None::<Vec<Problem>>);
        loop {
            let picture = picture(cloud, id).await?;
            let queries = cloud.world.context(|context| diagnosis::queries(&picture.spec, &picture.wanted, &context));
            let knows_owners = cloud.directory.ask_and_wait(&queries, COMMAND_PATIENCE).await;
            let mut problems = inspector.diagnose(cloud, &picture.spec, &picture.wanted, &vip_ports);
            if picture.is_gone {
                problems.push(diagnosis::unknown_to_octavia(id));
            }
            if let Some(earlier) = &earlier {
                keep_lasting(&mut problems, earlier);
            }
            if Instant::now() >= deadline || problems.iter().all(|problem| !problem.may_pass) {
                return Ok::<_, String>((picture, problems, knows_owners));
            }
            earlier = Some(problems);
            sleep(LOOK_AGAIN).await;
        }
    };
    let (tree, examined) = tokio::join!(octavia.tree(id), examine);
    let mut unchecked = unchecked.clone();
    let tree = tree.unwrap_or_else(|cause| {
        unchecked.push(format!("names, requests and fields, as Octavia cannot be read: {cause}"));
        None
    });
    let listed = tree.as_ref().map(listed_problems).unwrap_or_default();
    let (picture, mut problems, knows_owners) = examined.map_err(|cause| {
        listed.iter().fold(cause, |text, it| format!("{text}\n{}: {}\n  remedy: {}", it.code, it.message, it.remedy))
    })?;
    if !knows_owners {
        unchecked.push(OWNERS_UNCHECKED.into());
    }
    problems.extend(listed);
    problems.sort_by_key(|problem| problem.code);
    let mut explanation = Explanation { problems, unchecked, ..Explanation::new(picture, tree.as_ref()) };
    if tree.is_some() && cloud.world.northbound(|northbound| Checkpoint::of(northbound).meters().next().is_some()) {
        for listener in &mut explanation.listeners {
            listener.statistics = octavia.totals(Object::Listener(listener.id)).await.ok();
        }
    }
    Ok(explanation)
}

/// A dry run that tells as much as can be told, even without Octavia.
async fn picture(cloud: &Cloud, id: LoadBalancerId) -> Result<Picture, String> {
    let mut is_gone = false;
    let obstacle = match cloud.view(id, Look::Octavia { prunes: false }, &mut Answers::default()).await {
        Ok(Ended::Done(seen)) => {
            let differences = seen.differences();
            if let Some((spec, mut wanted)) = seen.view.state {
                // The dry run takes it that a missing probe port can be made. Until it is, those members are unprobed.
                if !seen.missing_probe_ports.is_empty()
                    && let Some((_, as_it_is)) = glance(cloud, id, Look::Spec(&spec)).await
                {
                    wanted = as_it_is;
                }
                return Ok(Picture { spec, wanted, differences, source: "octavia", is_gone });
            }
            is_gone = true;
            NOT_IN_OCTAVIA.into()
        }
        Ok(Ended::Skipped(Skip::Gone)) => {
            is_gone = true;
            NOT_IN_OCTAVIA.into()
        }
        Ok(Ended::Skipped(Skip::Pending)) => "a request for it is pending in Octavia".into(),
        Ok(Ended::Skipped(reason)) => format!("it cannot be compared with Octavia: {reason}"),
        Err(setback) => format!("it cannot be compared with Octavia: {setback}"),
    };
    let seen =
        cloud.view(id, Look::Rows, &mut Answers::default()).await.map_err(|setback| format!("{id}: {setback}"))?;
    let Ended::Done(seen) = seen else {
        return Err(match cloud.world.northbound(|northbound| decode(northbound, id)) {
            Stored::Damaged(damage) => format!("{id}: {obstacle}, and its rows cannot be decoded: {damage}"),
            Stored::Absent => format!("{id}: {obstacle}, and OVN has no rows for it"),
            _ => format!("{id}: {obstacle}"),
        });
    };
    let differences = [obstacle].into_iter().chain(seen.view.differences()).collect();
    let (spec, wanted) = seen.view.state.ok_or_else(|| format!("{id}: nothing to show"))?;
    Ok(Picture { spec, wanted, differences, source: "ovn", is_gone })
}

impl Explanation {
    fn new(Picture { spec, wanted, differences, source, .. }: Picture, tree: Option<&Tree>) -> Self {
        let names: BTreeMap<_, _> =
            tree.iter().flat_map(|it| it.summaries()).map(|it| (it.object.uuid(), it.name)).collect();
        let name = |id: Uuid| names.get(&id).copied().flatten().map(String::from);
        let status = |object| wanted.statuses.get(&object).copied();
        let member = |(id, member): (&MemberId, &ovn_lb_core::Member)| {
            let reason = *wanted.duties.get(id)?;
            Some(Member {
                id: *id,
                name: name(id.0),
                address: SocketAddr::new(member.address.ip(), member.port),
                weight: member.weight,
                backup: member.backup,
                status: status(Object::Member(*id)),
                serves: reason.serves(),
                reason,
                probe: wanted.probe_reasons.get(id).cloned(),
            })
        };
        let pools = spec.pools.iter().map(|(id, pool)| {
            let mut members: Vec<_> = pool.members.iter().filter_map(member).collect();
            members.sort_by_key(|member| member.address);
            Pool {
                id: *id,
                name: name(id.0),
                enabled: pool.enabled,
                status: status(Object::Pool(*id)),
                algorithm: pool.algorithm,
                persistence: pool.persistence,
                monitor: pool.monitor.as_ref().map(|it| Monitor {
                    id: it.id,
                    name: name(it.id.0),
                    enabled: it.enabled,
                    interval: it.timing.interval,
                }),
                members,
            }
        });
        let listeners = spec.listeners.iter().map(|(id, listener)| Listener {
            id: *id,
            name: name(id.0),
            protocol: listener.protocol,
            port: listener.port,
            enabled: listener.enabled,
            status: status(Object::Listener(*id)),
            allowed_cidrs: listener.allowed_cidrs.clone(),
            default_pool: listener.default_pool,
            statistics: None,
        });
        let mut listeners: Vec<_> = listeners.collect();
        listeners.sort_by_key(|listener| (listener.protocol, listener.port));
        let floating = |address| wanted.floating_ips.get(&address).cloned().unwrap_or_default();
        Self {
            id: spec.id,
            name: name(spec.id.0),
            project_id: tree.map(|tree| tree.loadbalancer.project().into()),
            problems: Vec::new(),
            unchecked: Vec::new(),
            source,
            enabled: spec.enabled,
            status: status(Object::LoadBalancer(spec.id)),
            vips: spec.vips().map(|vip| Vip { address: vip.address, floating_ips: floating(vip.address) }).collect(),
            listeners,
            pools: pools.collect(),
            attachments: wanted.attachments.clone(),
            kept_off: wanted.kept_off.clone(),
            differences,
        }
    }
}

type Node = termtree::Tree<String>;

fn state(enabled: bool, status: Option<OperatingStatus>) -> String {
    let status = status.map(|status| format!(" {status}")).unwrap_or_default();
    if enabled { status } else { format!("{status} (disabled)") }
}

fn called(id: impl fmt::Display, name: &Option<String>) -> String {
    name.as_ref().filter(|name| !name.is_empty()).map_or(id.to_string(), |name| format!("{id} {name:?}"))
}

fn listed<T: ToString>(lead: &str, items: &BTreeSet<T>) -> String {
    let items: Vec<_> = items.iter().map(T::to_string).collect();
    if items.is_empty() { String::new() } else { format!(", {lead} {}", items.join(", ")) }
}

impl Pool {
    fn node(&self, note: &str) -> Node {
        let is_sticky = self.algorithm == Algorithm::SourceIp || self.persistence.is_some();
        let hashing = if is_sticky { "by client address" } else { "by client address and port" };
        let monitor = self.monitor.iter().map(|Monitor { id, name, enabled, interval }| {
            let id = called(id, name);
            Node::new(format!("health monitor {id}{}, every {interval} s", state(*enabled, None)))
        });
        let members = self.members.iter().map(|member| {
            let weight = if member.weight == 1 { String::new() } else { format!(", weight {}", member.weight) };
            let Member { id, name, address, status, reason, .. } = member;
            let id = called(id, name);
            let reason = member.probe.as_ref().map_or(reason.to_string(), |probe| format!("{reason} ({probe})"));
            Node::new(format!("member {id} {address}{}{weight}, {reason}", state(true, *status)))
        });
        let text = format!("pool {}{}, {hashing}{note}", called(self.id, &self.name), state(self.enabled, self.status));
        Node::new(text).with_leaves(monitor.chain(members))
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problems.iter().try_for_each(|problem| write_problem(f, "", problem))?;
        write_unchecked(f, &self.unchecked)?;
        writeln!(f, "{}", if self.problems.is_empty() { "no problems found\n" } else { "" })?;
        let vips =
            self.vips.iter().map(|vip| format!("VIP {}{}", vip.address, listed("floating IP", &vip.floating_ips)));
        let mut parts: Vec<_> = vips.map(Node::new).collect();
        for listener in &self.listeners {
            let Listener { id, name, protocol, port, enabled, status, allowed_cidrs, default_pool, statistics } =
                listener;
            let id = called(id, name);
            let text = format!(
                "listener {id} {protocol}:{port}{}{}",
                state(*enabled, *status),
                listed("only from", allowed_cidrs)
            );
            let pool = self.pools.iter().find(|pool| Some(pool.id) == *default_pool).map(|pool| pool.node(""));
            let totals = statistics.map(|Totals { bytes_in, bytes_out, total_connections, active_connections }| {
                let connections = format!("{total_connections} connections, {active_connections} of them open");
                Node::new(format!("{bytes_in} bytes in, {bytes_out} bytes out, {connections}"))
            });
            let pool = pool.unwrap_or_else(|| Node::new("no pool".into()));
            parts.push(Node::new(text).with_leaves(totals.into_iter().chain([pool])));
        }
        let is_unused = |pool: &&Pool| self.listeners.iter().all(|listener| listener.default_pool != Some(pool.id));
        parts.extend(self.pools.iter().filter(is_unused).map(|pool| pool.node(", without a listener")));
        let section = |title: &str, lines: Vec<String>, if_none: &str| {
            let title = if lines.is_empty() { if_none } else { title };
            Node::new(title.into()).with_leaves(lines)
        };
        let carrier =
            |is_router, name: &str| format!("{} {}", if is_router { "router" } else { "switch" }, name.escape_debug());
        let attachments = self.attachments.iter().map(|it| {
            let only = it.only.as_ref().map(|addresses| listed("only for", addresses)).unwrap_or_default();
            let silent = if it.is_silent { "; it answers no ARP requests" } else { "" };
            format!("{}: {}{only}{silent}", carrier(it.is_router, &it.name), it.reason)
        });
        parts.push(section("attached to", attachments.collect(), "attached nowhere: no switch or router may carry it"));
        let kept_off = self.kept_off.iter().map(|it| {
            let why = if it.is_certain { "another project's" } else { "its owner is not known yet" };
            Node::new(format!("{}: {why}{}", carrier(it.is_router, &it.name), listed("so it lacks", &it.addresses)))
        });
        if !self.kept_off.is_empty() {
            parts.push(Node::new("kept off".into()).with_leaves(kept_off));
        }
        parts.push(section("differs from Octavia", self.differences.clone(), "OVN agrees with Octavia"));
        let root = format!("load balancer {}{}", called(self.id, &self.name), state(self.enabled, self.status));
        Node::new(root).with_leaves(parts).fmt(f)
    }
}
