//! `octavia-ovn-agent list --movable`: whether this provider could serve the load balancers of the others.

use std::fmt;

use ovn_lb_core::api::{Graph, Hindrance, hindrances};
use ovn_lb_core::diagnosis::{self, Code, Problem, Tree};
use ovn_lb_core::{Authority, LoadBalancer, LoadBalancerId};
use ovn_lb_runtime::config::Config;
use ovn_lb_runtime::openstack::Listing;
use serde::Serialize;

use super::shared::{View, write_problem, write_table, write_unchecked};
use crate::inspector::rendered;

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
    let (View { cloud, inspector, unchecked, .. }, listing) = (&View::load(config).await?, Listing::new(config));
    let listed = tokio::try_join!(cloud.services.octavia.sees_all_projects(), listing.of_other_providers(project));
    let ((), trees) = listed.map_err(|cause| cause.to_string())?;
    let (settings, vip_ports) = cloud.replicas.read(|it| (it.settings, diagnosis::vip_ports(it.northbound)));
    let (mut candidates, mut unchecked) = (Vec::new(), unchecked.clone());
    for tree in trees {
        let (obstacles, mut problems) = (hindrances(&tree, settings), Vec::new());
        if let Some(spec) = unmonitored_spec(&tree)
            && let Some(wanted) = rendered(cloud, &spec, Authority::Full).await
        {
            problems = inspector.diagnose(cloud, &spec, &wanted, &vip_ports);
            problems.retain(|problem| NEW_PROBLEMS.contains(&problem.code));
        } else if obstacles.is_empty() {
            unchecked.push(format!("the networks of {}, which is changing or needs an answer from Neutron", tree.id()));
        }
        let [name, project_id, provider] = ["name", "project_id", "provider"]
            .map(|field| tree.loadbalancer.text(field).unwrap_or_default().to_owned());
        let movable = obstacles.is_empty() && problems.is_empty();
        candidates.push(Candidate { id: tree.id(), name, project_id, provider, movable, obstacles, problems });
    }
    candidates.sort_by(|a, b| (&a.project_id, &a.name, a.id).cmp(&(&b.project_id, &b.name, b.id)));
    Ok(Candidates { load_balancers: candidates, unchecked })
}

/// OVN has not probed these members, so all are taken to serve.
fn unmonitored_spec(tree: &Tree) -> Option<LoadBalancer> {
    let mut spec = Graph::from_json(&serde_json::to_string(tree).ok()?).ok()?.spec.ok()??;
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
