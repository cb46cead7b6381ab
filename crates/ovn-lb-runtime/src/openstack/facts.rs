//! Neutron's answers to the core's queries. Each kind takes one call for many ids.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ovn_lb_core::{
    Fact, IngressRule, IpNet, NetworkFacts, NetworkId, ProjectId, Protocol, Query, RouterId, SecurityGroupId,
    SubnetFacts, SubnetId, Uuid,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::service::Service;
use crate::errors::CallError;

/// Keeps a URL well under the 4 KiB that some servers take.
pub(super) const IDS_PER_CALL: usize = 64;

#[derive(Deserialize)]
struct Router {
    id: RouterId,
    project_id: ProjectId,
}

#[derive(Deserialize)]
struct Network {
    id: NetworkId,
    #[serde(flatten)]
    facts: NetworkFacts,
    #[serde(rename = "router:external", default)]
    is_external: bool,
}

#[derive(Deserialize)]
struct Policy {
    object_id: NetworkId,
    action: String,
    target_tenant: Option<String>,
    target_project: Option<String>,
}

#[derive(Deserialize)]
struct Subnet {
    id: SubnetId,
    project_id: ProjectId,
    gateway_ip: Option<IpAddr>,
    allocation_pools: Vec<AllocationPool>,
}

#[derive(Deserialize)]
struct AllocationPool {
    start: IpAddr,
    end: IpAddr,
}

#[derive(Deserialize)]
struct SecurityGroup {
    id: SecurityGroupId,
    security_group_rules: Vec<Rule>,
}

#[derive(Deserialize)]
struct Rule {
    direction: String,
    ethertype: String,
    protocol: Option<String>,
    port_range_min: Option<u16>,
    port_range_max: Option<u16>,
    remote_ip_prefix: Option<String>,
    remote_group_id: Option<String>,
    remote_address_group_id: Option<String>,
}

impl Rule {
    /// `None` for a rule that lets no neighbour connect by its address alone.
    fn ingress(&self) -> Option<IngressRule> {
        if self.direction != "ingress" || self.remote_group_id.is_some() || self.remote_address_group_id.is_some() {
            return None;
        }
        let everyone = if self.ethertype == "IPv6" { "::/0" } else { "0.0.0.0/0" };
        let clients = self.remote_ip_prefix.as_deref().unwrap_or(everyone).parse::<IpNet>().ok()?.trunc();
        let protocol = match self.protocol.as_deref().map(str::to_lowercase).as_deref() {
            None => None,
            Some("tcp" | "6") => Some(Protocol::Tcp),
            Some("udp" | "17") => Some(Protocol::Udp),
            Some("sctp" | "132") => Some(Protocol::Sctp),
            Some(_) => return None,
        };
        let ports = self.port_range_min.unwrap_or(0)..=self.port_range_max.unwrap_or(u16::MAX);
        Some(IngressRule { clients, protocol, ports })
    }
}

/// The ids that are asked about, by kind.
#[derive(Default)]
struct Ids {
    routers: Vec<Uuid>,
    networks: BTreeSet<Uuid>,
    public: BTreeSet<NetworkId>,
    subnets: Vec<Uuid>,
    groups: Vec<Uuid>,
}

pub(super) async fn fetch(neutron: &Service, queries: &BTreeSet<Query>) -> Result<BTreeMap<Query, Fact>, CallError> {
    let mut ids = Ids::default();
    for query in queries {
        match *query {
            Query::Router(id) => ids.routers.push(id.0),
            Query::Network(id) => drop(ids.networks.insert(id.0)),
            Query::Public(id) => {
                ids.networks.insert(id.0);
                ids.public.insert(id);
            }
            Query::Subnet(id) => ids.subnets.push(id.0),
            Query::SecurityGroup(id) => ids.groups.push(id.0),
            Query::LoadBalancer(_) => {}
        }
    }

    let mut facts = BTreeMap::new();
    for router in list::<Router>(neutron, "routers", "id", &ids.routers, &["id", "project_id"]).await? {
        facts.insert(Query::Router(router.id), Fact::Router(router.project_id));
    }

    let (networks, mut external) = (Vec::from_iter(ids.networks), Vec::new());
    let fields = ["id", "project_id", "port_security_enabled", "router:external"];
    for network in list::<Network>(neutron, "networks", "id", &networks, &fields).await? {
        facts.insert(Query::Network(network.id), Fact::Network(network.facts));
        if !network.is_external {
            facts.insert(Query::Public(network.id), Fact::Public(false));
        } else if ids.public.contains(&network.id) {
            external.push(network.id.0);
        }
    }
    // An external network has a policy. If none shows, our credentials may not see it, and the question stays open.
    for policy in list::<Policy>(neutron, "rbac-policies", "object_id", &external, &[]).await? {
        if policy.action == "access_as_external" && external.contains(&policy.object_id.0) {
            let is_for_all = policy.target_project.or(policy.target_tenant).as_deref() == Some("*");
            let fact = facts.entry(Query::Public(policy.object_id)).or_insert(Fact::Public(false));
            if is_for_all {
                *fact = Fact::Public(true);
            }
        }
    }

    let fields = ["id", "project_id", "gateway_ip", "allocation_pools"];
    for subnet in list::<Subnet>(neutron, "subnets", "id", &ids.subnets, &fields).await? {
        let allocation_pools = subnet.allocation_pools.iter().map(|pool| pool.start..=pool.end).collect();
        let found = SubnetFacts { project: subnet.project_id, gateway: subnet.gateway_ip, allocation_pools };
        facts.insert(Query::Subnet(subnet.id), Fact::Subnet(Box::new(found)));
    }

    let fields = ["id", "security_group_rules"];
    for group in list::<SecurityGroup>(neutron, "security-groups", "id", &ids.groups, &fields).await? {
        let rules = group.security_group_rules.iter().filter_map(Rule::ingress).collect();
        facts.insert(Query::SecurityGroup(group.id), Fact::SecurityGroup(rules));
    }
    Ok(facts)
}

/// The objects of a collection whose `field` has any of these ids.
async fn list<T: DeserializeOwned>(
    neutron: &Service,
    collection: &str,
    field: &str,
    ids: &[Uuid],
    fields: &[&str],
) -> Result<Vec<T>, CallError> {
    let mut found = Vec::new();
    for chunk in ids.chunks(IDS_PER_CALL) {
        let ids: Vec<_> = chunk.iter().map(Uuid::to_string).collect();
        let filters = ids.iter().map(|id| (field, id.as_str()));
        let query: Vec<_> = filters.chain(fields.iter().map(|name| ("fields", *name))).collect();
        found.extend(neutron.list(collection, &collection.replace('-', "_"), &query).await?);
    }
    Ok(found)
}
