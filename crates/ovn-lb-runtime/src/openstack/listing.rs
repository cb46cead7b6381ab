//! Octavia's objects with all their fields, for the operator's commands.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use ovn_lb_core::LoadBalancerId;
use ovn_lb_core::diagnosis::{Entry, Tree};
use ovsdb_proto::Uuid;

use super::service::{Service, found};
use crate::config::Config;
use crate::services::CallError;

/// How many listeners or pools with an unusual field are expected at most.
const FEW: usize = 20;
const READERS: usize = 4;

type Query<'a> = &'a [(&'a str, &'a str)];

pub struct Listing(Service);

fn is_ours(balancer: &Entry) -> bool {
    balancer.text("provider") == Some("ovn")
}

impl Listing {
    pub fn new(config: &Config) -> Self {
        Self(Service::octavia(config))
    }

    async fn list(&self, kinds: &str, query: Query<'_>) -> Result<Vec<Entry>, CallError> {
        self.0.list(&format!("lbaas/{kinds}"), kinds, query).await
    }

    /// Octavia can be set to ignore filters, so they are applied here too.
    async fn balancers(&self, query: Query<'_>) -> Result<Vec<Entry>, CallError> {
        let mut all = self.list("loadbalancers", query).await?;
        all.retain(|entry| query.iter().all(|(field, value)| entry.text(field) == Some(value)));
        Ok(all)
    }

    /// The `ovn` load balancers whose field has this value.
    pub async fn ours_with(&self, field: &str, value: &str) -> Result<Vec<Entry>, CallError> {
        self.balancers(&[("provider", "ovn"), (field, value)]).await
    }

    /// An `ovn` load balancer without its descendants.
    pub async fn balancer(&self, id: LoadBalancerId) -> Result<Option<Entry>, CallError> {
        Ok(found(self.0.get(&format!("lbaas/loadbalancers/{id}"), "loadbalancer").await)?.filter(is_ours))
    }

    /// An `ovn` load balancer with all its descendants.
    pub async fn tree(&self, id: LoadBalancerId) -> Result<Option<Tree>, CallError> {
        let Some(balancer) = self.balancer(id).await? else { return Ok(None) };
        let parent = id.to_string();
        let query = [("loadbalancer_id", parent.as_str())];
        let (listeners, pools) = tokio::try_join!(self.list("listeners", &query), self.list("pools", &query))?;
        let Some(mut tree) = join(vec![balancer], listeners, pools).pop() else { return Ok(None) };
        for monitor in tree.pools.iter().filter_map(|pool| pool.text("healthmonitor_id")) {
            let monitor = self.0.get(&format!("lbaas/healthmonitors/{monitor}"), "healthmonitor").await;
            tree.healthmonitors.extend(found(monitor)?);
        }
        self.with_members(tree).await.map(Some)
    }

    /// The `ovn` load balancers, with only those listeners and pools that have a field without effect.
    pub async fn overview(&self, project: Option<&str>) -> Result<Vec<Tree>, CallError> {
        let query: Vec<_> = project.map(|project| ("project_id", project)).into_iter().collect();
        let ours = [&query[..], &[("provider", "ovn")]].concat();
        let (balancers, listeners, pools) = tokio::try_join!(
            self.balancers(&ours),
            self.where_set("listeners", "connection_limit", &query),
            self.where_set("pools", "tls_enabled", &query),
        )?;
        Ok(join(balancers, listeners, pools))
    }

    /// Octavia has no filter for "is set". Sorting by the field spares it from listing everything.
    async fn where_set(&self, kinds: &str, field: &str, query: Query<'_>) -> Result<Vec<Entry>, CallError> {
        let (order, limit) = (format!("{field}:desc"), FEW.to_string());
        let sorted = [query, &[("sort", order.as_str()), ("limit", limit.as_str())]].concat();
        let mut entries: Vec<Entry> = self.0.get_where(&format!("lbaas/{kinds}"), kinds, &sorted).await?;
        if entries.last().is_some_and(|last| last.is_set(field)) {
            entries = self.list(kinds, query).await?;
        }
        entries.retain(|entry| entry.is_set(field));
        Ok(entries)
    }

    /// The load balancers of all other providers, whole. Octavia lists members only pool by pool.
    pub async fn of_other_providers(&self, project: Option<&str>) -> Result<Vec<Tree>, CallError> {
        let query: Vec<_> = project.map(|project| ("project_id", project)).into_iter().collect();
        let (mut balancers, listeners, pools, monitors) = tokio::try_join!(
            self.balancers(&query),
            self.list("listeners", &query),
            self.list("pools", &query),
            self.list("healthmonitors", &query),
        )?;
        balancers.retain(|balancer| !is_ours(balancer));
        let mut monitors = by_parent(monitors, "pools");
        let mut trees = join(balancers, listeners, pools);
        for tree in &mut trees {
            tree.healthmonitors = tree.pools.iter().filter_map(|pool| monitors.remove(&pool.id)).flatten().collect();
        }
        stream::iter(trees).map(|tree| self.with_members(tree)).buffered(READERS).try_collect().await
    }

    async fn with_members(&self, mut tree: Tree) -> Result<Tree, CallError> {
        for pool in tree.pools.iter().filter(|pool| pool.is_set("members")) {
            let members = found(self.0.list(&format!("lbaas/pools/{}/members", pool.id), "members", &[]).await)?;
            tree.members.insert(pool.id, members.unwrap_or_default());
        }
        Ok(tree)
    }
}

fn by_parent(entries: Vec<Entry>, field: &str) -> BTreeMap<Uuid, Vec<Entry>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for entry in entries {
        let Some(parent) = entry.references(field).next() else { continue };
        groups.entry(parent).or_default().push(entry);
    }
    groups
}

fn join(balancers: Vec<Entry>, listeners: Vec<Entry>, pools: Vec<Entry>) -> Vec<Tree> {
    let (mut listeners, mut pools) = (by_parent(listeners, "loadbalancers"), by_parent(pools, "loadbalancers"));
    let tree = |balancer: Entry| Tree {
        listeners: listeners.remove(&balancer.id).unwrap_or_default(),
        pools: pools.remove(&balancer.id).unwrap_or_default(),
        ..Tree::new(balancer)
    };
    balancers.into_iter().map(tree).collect()
}
