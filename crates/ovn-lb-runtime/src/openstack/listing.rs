//! Reads load balancers with their descendants from Octavia's REST API.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};
use ovn_lb_core::LoadBalancerId;
use ovn_lb_core::octavia::{Listed, ListedListener, ListedLoadBalancer, ListedPool, Provider, Tree};
use ovsdb_proto::Uuid;
use serde::de::DeserializeOwned;
use strum::VariantArray;

use super::OctaviaClient;
use super::service::found;
use crate::errors::CallError;

/// How many listeners or pools with an unusual field are expected at most.
const FEW: usize = 20;
const READERS: usize = 4;

type Filters<'a> = &'a [(&'a str, &'a str)];

fn of_project(project: Option<&str>) -> Vec<(&str, &str)> {
    Vec::from_iter(project.map(|project| ("project_id", project)))
}

impl OctaviaClient {
    pub(super) async fn show<T: DeserializeOwned>(&self, kind: &str, id: Uuid) -> Result<Option<T>, CallError> {
        found(self.api.get(&format!("lbaas/{kind}s/{id}"), kind).await)
    }

    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        kinds: &str,
        filters: Filters<'_>,
    ) -> Result<Vec<T>, CallError> {
        self.api.list(&format!("lbaas/{kinds}"), kinds, filters).await
    }

    /// Our load balancers among the few that the filters leave. Octavia can be set to ignore filters, so the caller must
    /// apply its own again.
    pub async fn find_ours(&self, filters: Filters<'_>) -> Result<Vec<ListedLoadBalancer>, CallError> {
        let mut found = self.list("loadbalancers", filters).await?;
        found.retain(ListedLoadBalancer::is_ours);
        Ok(found)
    }

    /// One of our load balancers, without its descendants.
    pub async fn balancer(&self, id: LoadBalancerId) -> Result<Option<ListedLoadBalancer>, CallError> {
        Ok(self.show("loadbalancer", id.0).await?.filter(ListedLoadBalancer::is_ours))
    }

    /// One of our load balancers, with all its descendants.
    pub async fn tree(&self, id: LoadBalancerId) -> Result<Option<Tree>, CallError> {
        let Some(balancer) = self.balancer(id).await? else { return Ok(None) };
        // Naming the project turns a silently narrowed list, which would read as "no children", into a refusal.
        let (parent, project) = (id.to_string(), balancer.project().to_owned());
        let filters = [("loadbalancer_id", parent.as_str()), ("project_id", project.as_str())];
        let (listeners, pools) = (self.list("listeners", &filters).await?, self.list("pools", &filters).await?);
        let Some(mut tree) = Tree::join(vec![balancer], listeners, pools, Vec::new()).pop() else { return Ok(None) };
        for monitor in tree.pools.iter().filter_map(ListedPool::monitor) {
            tree.healthmonitors.extend(self.show("healthmonitor", monitor.0).await?);
        }
        self.with_members(tree).await.map(Some)
    }

    /// Gives these load balancers their listeners, pools and monitors.
    pub(super) async fn with_children(
        &self,
        mut balancers: Vec<ListedLoadBalancer>,
        project: Option<&str>,
    ) -> Result<Vec<Tree>, CallError> {
        let filters = of_project(project);
        // One after another, since a worker of the API keeps the memory of all that it has built at once.
        let listeners = self.list("listeners", &filters).await?;
        let pools = self.list("pools", &filters).await?;
        let monitors = self.list("healthmonitors", &filters).await?;
        balancers.retain(|balancer| project.is_none_or(|project| balancer.project() == project));
        Ok(Tree::join(balancers, listeners, pools, monitors))
    }

    /// It asks for each of our names, since other providers may have many more.
    pub(super) async fn of_ours(&self, project: Option<&str>) -> Result<Vec<ListedLoadBalancer>, CallError> {
        let mut ours = Vec::new();
        for provider in Provider::VARIANTS {
            let name = provider.to_string();
            ours.extend(self.find_ours(&[of_project(project), vec![("provider", &name)]].concat()).await?);
        }
        // One comes twice if it is renamed meanwhile, or if Octavia ignores filters.
        let mut seen = HashSet::new();
        ours.retain(|it| project.is_none_or(|project| it.project() == project) && seen.insert(it.id));
        Ok(ours)
    }

    pub(super) async fn with_members(&self, mut tree: Tree) -> Result<Tree, CallError> {
        for pool in tree.pools.iter().filter(|pool| pool.has_members()) {
            let members = found(self.api.list(&format!("lbaas/pools/{}/members", pool.id), "members", &[]).await)?;
            tree.members.insert(pool.id, members.unwrap_or_default());
        }
        Ok(tree)
    }

    /// Our load balancers, with only those listeners and pools that have a field without effect.
    pub async fn overview(&self, project: Option<&str>) -> Result<Vec<Tree>, CallError> {
        let filters = of_project(project);
        let (balancers, listeners, pools) = tokio::try_join!(
            self.of_ours(project),
            self.where_set("listeners", "connection_limit", ListedListener::limits_connections, &filters),
            self.where_set("pools", "tls_enabled", ListedPool::asks_for_tls, &filters),
        )?;
        Ok(Tree::join(balancers, listeners, pools, Vec::new()))
    }

    /// Octavia has no filter for "is set". Sorting by the field spares it from listing everything.
    async fn where_set<Id: DeserializeOwned, Rest: DeserializeOwned>(
        &self,
        kinds: &str,
        field: &str,
        is_set: fn(&Listed<Id, Rest>) -> bool,
        filters: Filters<'_>,
    ) -> Result<Vec<Listed<Id, Rest>>, CallError> {
        let (order, limit) = (format!("{field}:desc"), FEW.to_string());
        let sorted = [filters, &[("sort", order.as_str()), ("limit", limit.as_str())]].concat();
        let mut entries: Vec<_> = self.api.get_where(&format!("lbaas/{kinds}"), kinds, &sorted).await?;
        if entries.last().is_some_and(is_set) {
            entries = self.list(kinds, filters).await?;
        }
        entries.retain(is_set);
        Ok(entries)
    }

    /// The load balancers of all other providers, whole.
    pub async fn of_other_providers(&self, project: Option<&str>) -> Result<Vec<Tree>, CallError> {
        let balancers = self.list("loadbalancers", &of_project(project)).await?;
        let mut trees = self.with_children(balancers, project).await?;
        trees.retain(|tree| !tree.loadbalancer.is_ours());
        stream::iter(trees).map(|tree| self.with_members(tree)).buffered(READERS).try_collect().await
    }
}
