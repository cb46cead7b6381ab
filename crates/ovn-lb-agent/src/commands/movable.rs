//! `octavia-ovn-agent list --movable`: whether this provider could serve the load balancers of the others.

use std::fmt;
use std::sync::Arc;

use ovn_lb_core::diagnosis::{self, Code, Problem};
use ovn_lb_core::octavia::{Graph, Hindrance, Tree, hindrances};
use ovn_lb_core::prober::ProberRows;
use ovn_lb_core::{LoadBalancer, LoadBalancerId, Look};
use ovn_lb_runtime::config::Config;
use ovn_lb_runtime::openstack::OctaviaClient;
use ovn_lb_runtime::services::Octavia;
use serde::Serialize;

use super::shared::{Loaded, write_problem, write_table, write_unchecked};
use crate::inspector::glance;

/// The problems that a proxy does not have, and that a move would therefore bring.
const NEW_PROBLEMS: [Code; 6] =
    [Code::NoRouter, Code::MemberUnrouted, Code::MemberIsVip, Code::SecurityGroup, Code::Hairpin, Code::UdpPersistence];

#[derive(Serialize)]
pub(crate) struct Candidates {
    load_balancers: Vec<Candidate>,
    unchecked: Vec<String>,
}

#[derive(Serialize)]
struct Candidate {
    id: LoadBalancerId,
    name: String,
    project_id: String,
    provider: String,
    movable: bool,
    obstacles: Vec<Hindrance>,
    problems: Vec<Problem>,
}

pub(crate) async fn run(config: &Config, project: Option<&str>) -> Result<Candidates, String> {
    let octavia = Arc::new(OctaviaClient::new(config));
    let Loaded { cloud, inspector, unchecked } = &Loaded::load(config, &octavia).await?;
    let has_prober = cloud.prober_ports.rows(ProberRows::has_probers);
    let listed = tokio::try_join!(octavia.sees_all_projects(), octavia.of_other_providers(project));
    let ((), trees) = listed.map_err(|cause| cause.to_string())?;
    let (settings, vip_ports) = cloud.world.context(|it| (it.settings, diagnosis::vip_ports(it.northbound)));
    let (mut candidates, mut unchecked) = (Vec::new(), unchecked.clone());
    for tree in trees {
        let (obstacles, mut problems) = (hindrances(&tree, settings, has_prober), Vec::new());
        if let Some(spec) = unmonitored_spec(&tree)
            && let Some((_, wanted)) = glance(cloud, spec.id, Look::Spec(&spec)).await
        {
            problems = inspector.diagnose(cloud, &spec, &wanted, &vip_ports);
            problems.retain(|problem| NEW_PROBLEMS.contains(&problem.code));
        } else if obstacles.is_empty() {
            unchecked.push(format!("the networks of {}, which is changing or needs an answer from Neutron", tree.id()));
        }
        let listed = &tree.loadbalancer;
        candidates.push(Candidate {
            id: listed.id,
            name: listed.name.clone().unwrap_or_default(),
            project_id: listed.project().into(),
            provider: listed.provider().into(),
            movable: obstacles.is_empty() && problems.is_empty(),
            obstacles,
            problems,
        });
    }
    candidates.sort_by(|a, b| (&a.project_id, &a.name, a.id).cmp(&(&b.project_id, &b.name, b.id)));
    Ok(Candidates { load_balancers: candidates, unchecked })
}

/// OVN has not probed these members, so all are taken to serve.
fn unmonitored_spec(tree: &Tree) -> Option<LoadBalancer> {
    let mut spec = Graph::new(tree).ok()?.spec.ok()??;
    spec.pools.values_mut().for_each(|pool| pool.monitor = None);
    Some(spec)
}

impl fmt::Display for Candidates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cells = |it: &Candidate| {
            let movable = if it.movable { "yes" } else { "no" };
            [it.id.to_string(), it.name.clone(), it.project_id.clone(), it.provider.clone(), movable.into()]
        };
        write_table(
            f,
            ["ID", "NAME", "PROJECT", "PROVIDER", "MOVABLE"],
            self.load_balancers.iter().map(cells),
            |f, number| {
                let Candidate { obstacles, problems, .. } = &self.load_balancers[number];
                for Hindrance { object, id, field, reason, .. } in obstacles {
                    writeln!(f, "  {} of {object} {id}: {reason}", field.escape_debug())?;
                }
                problems.iter().try_for_each(|problem| write_problem(f, "  ", problem))
            },
        )?;
        write_unchecked(f, &self.unchecked)
    }
}
