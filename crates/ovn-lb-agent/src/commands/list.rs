//! `octavia-ovn-agent list`: every load balancer and its problems, from lists and rows.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use ovn_lb_core::diagnosis::{Code, Problem, disputed, missing_listener, unknown_to_octavia};
use ovn_lb_core::octavia::Tree;
use ovn_lb_core::{Answers, Fact, LoadBalancerId, Look, Object, OperatingStatus, ProvisioningStatus, Query};
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::config::Config;
use ovn_lb_runtime::errors::CallError;
use ovn_lb_runtime::openstack::{OctaviaClient, Totals};
use ovn_lb_runtime::ovn::early_baseline;
use ovn_lb_runtime::services::Octavia;
use serde::Serialize;

use super::shared::{Loaded, listed_problems, write_problem, write_table, write_unchecked};
use crate::inspector::{Examination, OWNERS_UNCHECKED};

#[derive(Serialize)]
pub(crate) struct List {
    load_balancers: Vec<Line>,
    unchecked: Vec<String>,
    #[serde(skip)]
    only_problems: bool,
    #[serde(skip)]
    order: Order,
}

/// The value of `--sort`.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Order {
    /// By project and name
    #[default]
    Name,
    /// By the bytes in Octavia's statistics, the most first
    Traffic,
}

/// Octavia gives the statistics of one load balancer at a time.
const READERS: usize = 4;

#[derive(Serialize)]
struct Line {
    id: LoadBalancerId,
    name: Option<String>,
    project_id: Option<String>,
    provisioning_status: Option<ProvisioningStatus>,
    /// By OVN's rows and probes.
    status: Option<OperatingStatus>,
    vips: Vec<IpAddr>,
    floating_ips: Vec<IpAddr>,
    members: usize,
    serving: usize,
    problems: Vec<Problem>,
    #[serde(skip_serializing_if = "Option::is_none")]
    statistics: Option<Totals>,
}

pub(crate) async fn run(
    config: &Config,
    project: Option<&str>,
    only_problems: bool,
    order: Order,
) -> Result<List, String> {
    // Octavia's list takes a while, so it is held only against rows that stay the same meanwhile.
    let before = early_baseline(config).await?.fingerprints;
    let octavia = Arc::new(OctaviaClient::new(config));
    let listed = async { Ok(tokio::try_join!(octavia.sees_all_projects(), octavia.overview(project))) };
    let (loaded, listed) = tokio::try_join!(Loaded::load(config, &octavia), listed)?;
    let loaded = Arc::new(loaded);
    let (cloud, mut unchecked) = (&loaded.cloud, loaded.unchecked.clone());
    let is_steady = |id| {
        before.get(&id).copied().unwrap_or_default() == cloud.world.northbound(|northbound| northbound.fingerprint(id))
    };
    let trees: Option<BTreeMap<_, _>> = match &listed {
        Ok(((), trees)) => Some(trees.iter().map(|tree| (tree.id(), tree)).collect()),
        Err(cause) if project.is_some() => return Err(format!("only Octavia knows the projects: {cause}")),
        Err(cause) => {
            unchecked.push(format!("names, requests and fields, as Octavia cannot be read: {cause}"));
            None
        }
    };
    let has_rows = |id| cloud.world.northbound(|northbound| northbound.has_provider_rows(id));
    let tree_of = |id| trees.as_ref().and_then(|trees| trees.get(&id).copied());
    let unlisted = before.keys().copied().filter(|id| project.is_none() && tree_of(*id).is_none() && has_rows(*id));
    let ids: Vec<_> = trees.iter().flat_map(BTreeMap::keys).copied().chain(unlisted).collect();
    // Rows come and go with a request.
    let is_examined = |id: &LoadBalancerId| {
        has_rows(*id)
            || (is_steady(*id) && tree_of(*id).is_some_and(|tree| !tree.loadbalancer.provisioning_status.is_pending()))
    };
    if let Some(trees) = &trees {
        learn_owners(cloud, &ids, trees);
    }
    let mut examinations = loaded.examine(&Vec::from_iter(ids.iter().copied().filter(is_examined))).await?;
    if examinations.values().any(|examination| !examination.queries.is_empty()) {
        unchecked.push(OWNERS_UNCHECKED.into());
    }

    let mut lines = Vec::new();
    for id in ids {
        let (mut examination, tree) = (examinations.remove(&id).unwrap_or_default(), tree_of(id));
        let (problems, is_steady) = (&mut examination.problems, is_steady(id));
        if !is_steady && !has_rows(id) {
            continue;
        }
        match tree {
            Some(tree) => {
                if is_steady && problems.iter().all(|it| it.code != Code::DiffersFromOctavia) {
                    problems
                        .extend(cloud.world.northbound(|northbound| missing_listener(&tree.loadbalancer, northbound)));
                }
                if problems.iter().all(|it| it.code != Code::DiffersFromOctavia) {
                    problems.extend(dispute(cloud, id).await);
                }
                problems.extend(listed_problems(tree));
            }
            None if trees.is_some() && is_steady => *problems = vec![unknown_to_octavia(id)],
            None => {}
        }
        problems.sort_by_key(|problem| problem.code);
        if !only_problems || !problems.is_empty() {
            lines.push(Line::new(id, tree, examination));
        }
    }
    lines.sort_by(|a, b| (&a.project_id, &a.name, a.id).cmp(&(&b.project_id, &b.name, b.id)));
    if order == Order::Traffic {
        sort_by_traffic(&mut lines, &octavia)
            .await
            .map_err(|cause| format!("only Octavia has the statistics: {cause}"))?;
    }
    Ok(List { load_balancers: lines, unchecked, only_problems, order })
}

/// The Python provider's rows name no project. Octavia's list has told all that it will, so nothing is asked again.
fn learn_owners(cloud: &Cloud, ids: &[LoadBalancerId], trees: &BTreeMap<LoadBalancerId, &Tree>) {
    let mut facts = Vec::new();
    for &id in ids.iter().filter(|id| cloud.world.northbound(|northbound| northbound.lacks_project(**id))) {
        let fact = match trees.get(&id).map(|tree| tree.loadbalancer.bare_spec()) {
            Some(Ok(spec)) => Fact::of(&spec),
            Some(Err(_)) | None => Fact::Untold,
        };
        facts.push((Query::LoadBalancer(id), fact));
    }
    cloud.world.edit(|world, now| world.learn_owners(facts, now));
}

async fn sort_by_traffic(lines: &mut [Line], octavia: &OctaviaClient) -> Result<(), CallError> {
    let read = async |line: &mut Line| {
        line.statistics = match octavia.totals(Object::LoadBalancer(line.id)).await {
            Err(CallError::Refused { status: 404, .. }) => None,
            outcome => Some(outcome?),
        };
        Ok(())
    };
    stream::iter(lines.iter_mut()).map(Ok::<_, CallError>).try_for_each_concurrent(READERS, read).await?;
    lines.sort_by_key(|line| Reverse(line.statistics.map(|it| it.bytes_in.saturating_add(it.bytes_out))));
    Ok(())
}

/// Octavia is read only for the few that the leader has marked, since the mark may be a minute old.
async fn dispute(cloud: &Cloud, id: LoadBalancerId) -> Option<Problem> {
    if !cloud.world.northbound(|northbound| northbound.is_disputed(id)) {
        return None;
    }
    let seen = cloud.view(id, Look::Octavia { prunes: false }, &mut Answers::default()).await.ok()?.done().ok()?;
    disputed(id, &seen.view.findings)
}

impl Line {
    fn new(id: LoadBalancerId, tree: Option<&Tree>, examination: Examination) -> Self {
        let listed = tree.map(|tree| &tree.loadbalancer);
        let Examination { status, mut vips, floating_ips, members, serving, problems, .. } = examination;
        if vips.is_empty() {
            vips.extend(listed.and_then(|listed| listed.vip_address()));
        }
        Self {
            id,
            name: listed.and_then(|listed| listed.name.clone()),
            project_id: listed.map(|listed| listed.project().into()),
            provisioning_status: listed.map(|listed| listed.provisioning_status),
            status,
            vips,
            floating_ips,
            members: members.len(),
            serving,
            problems,
            statistics: None,
        }
    }

    fn cells(&self) -> [String; 7] {
        let addresses: Vec<_> = self.vips.iter().chain(&self.floating_ips).map(IpAddr::to_string).collect();
        let mut codes: Vec<_> = self.problems.iter().map(|problem| problem.code.to_string()).collect();
        codes.dedup();
        let unsettled = self.provisioning_status.filter(|status| status.is_pending()).map(|status| status.to_string());
        [
            self.id.to_string(),
            self.name.clone().unwrap_or_default(),
            self.project_id.clone().unwrap_or_default(),
            addresses.join(","),
            unsettled.or(self.status.map(|status| status.to_string())).unwrap_or_default(),
            format!("{}/{}", self.serving, self.members),
            codes.join(","),
        ]
    }

    fn cells_with_traffic(&self) -> [String; 8] {
        let [id, name, project, .., problems] = self.cells();
        let figure = |pick: fn(Totals) -> u64| self.statistics.map(|it| pick(it).to_string()).unwrap_or_default();
        let (bytes_in, bytes_out) = (figure(|it| it.bytes_in), figure(|it| it.bytes_out));
        let (total, active) = (figure(|it| it.total_connections), figure(|it| it.active_connections));
        [id, name, project, bytes_in, bytes_out, total, active, problems]
    }
}

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let below = |f: &mut fmt::Formatter<'_>, number: usize| {
            let problems = self.load_balancers[number].problems.iter();
            problems.filter(|_| self.only_problems).try_for_each(|problem| write_problem(f, "  ", problem))
        };
        if self.load_balancers.is_empty() {
            writeln!(f, "{}", if self.only_problems { "no problems found" } else { "no load balancers" })?;
        } else if self.order == Order::Traffic {
            let headings = ["ID", "NAME", "PROJECT", "BYTES IN", "BYTES OUT", "CONNECTIONS", "OPEN", "PROBLEMS"];
            write_table(f, headings, self.load_balancers.iter().map(Line::cells_with_traffic), below)?;
        } else {
            let headings = ["ID", "NAME", "PROJECT", "ADDRESSES", "STATUS", "SERVING", "PROBLEMS"];
            write_table(f, headings, self.load_balancers.iter().map(Line::cells), below)?;
        }
        write_unchecked(f, &self.unchecked)
    }
}
