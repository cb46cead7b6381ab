//! Load balancers of any provider, as Octavia's REST API lists them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use serde::Deserialize;

use super::Refusal;
use super::fields::{ListenerFields, LoadBalancerFields, MemberFields, PoolFields};
use super::monitor_fields::MonitorFields;
use super::provider::Provider;
use super::status::{OperatingStatus, ProvisioningStatus};
use crate::spec::{ListenerId, LoadBalancer, LoadBalancerId, MemberId, MonitorId, Object, PoolId, ProjectId};

/// An entry of one of Octavia's REST collections.
#[derive(Clone, Debug, Deserialize)]
pub struct Listed<Id, Rest> {
    /// Its id.
    pub id: Id,
    /// Its name, which is a user's text.
    pub name: Option<String>,
    /// Its provisioning status.
    pub provisioning_status: ProvisioningStatus,
    /// Its operating status.
    pub operating_status: OperatingStatus,
    /// When it was last changed, in a form that sorts.
    pub updated_at: Option<String>,
    created_at: Option<String>,
    #[serde(flatten)]
    pub(super) rest: Rest,
}

#[derive(Clone, Debug, Deserialize)]
struct Reference<Id> {
    id: Id,
}

#[derive(Clone, Debug, Deserialize)]
pub struct OfLoadBalancer {
    provider: Option<String>,
    listeners: Vec<Reference<ListenerId>>,
    pools: Vec<Reference<PoolId>>,
    #[serde(flatten)]
    pub(super) fields: LoadBalancerFields,
}

#[derive(Clone, Debug, Deserialize)]
pub struct OfListener {
    loadbalancers: Vec<Reference<LoadBalancerId>>,
    #[serde(flatten)]
    pub(super) fields: ListenerFields,
}

#[derive(Clone, Debug, Deserialize)]
pub struct OfPool {
    loadbalancers: Vec<Reference<LoadBalancerId>>,
    members: Vec<Reference<MemberId>>,
    healthmonitor_id: Option<MonitorId>,
    #[serde(flatten)]
    pub(super) fields: PoolFields,
}

#[derive(Clone, Debug, Deserialize)]
pub struct OfMonitor {
    pools: Vec<Reference<PoolId>>,
    #[serde(flatten)]
    pub(super) fields: MonitorFields,
}

/// An entry of `/loadbalancers`.
pub type ListedLoadBalancer = Listed<LoadBalancerId, OfLoadBalancer>;
/// An entry of `/listeners`.
pub type ListedListener = Listed<ListenerId, OfListener>;
/// An entry of `/pools`.
pub type ListedPool = Listed<PoolId, OfPool>;
/// An entry of `/pools/{id}/members`.
pub type ListedMember = Listed<MemberId, MemberFields>;
/// An entry of `/healthmonitors`.
pub type ListedMonitor = Listed<MonitorId, OfMonitor>;

impl<Id, Rest> Listed<Id, Rest> {
    fn summary(&self, object: Object) -> Summary<'_> {
        Summary {
            object,
            name: self.name.as_deref(),
            provisioning: self.provisioning_status,
            operating: self.operating_status,
            changed_at: self.updated_at.as_deref().or(self.created_at.as_deref()),
        }
    }
}

impl ListedLoadBalancer {
    /// Its project, which is also that of its descendants.
    pub fn project(&self) -> &str {
        self.rest.fields.project_id.as_ref().map_or("", ProjectId::as_str)
    }

    /// The name of its provider.
    pub fn provider(&self) -> &str {
        self.rest.provider.as_deref().unwrap_or_default()
    }

    /// The name that it knows us by. `None` if it is another provider's.
    pub fn our_name(&self) -> Option<Provider> {
        Provider::named(self.provider())
    }

    /// Whether it is this provider's. Octavia can be set to ignore filters, so a filtered list proves nothing.
    pub fn is_ours(&self) -> bool {
        self.our_name().is_some()
    }

    /// The primary VIP.
    pub fn vip_address(&self) -> Option<IpAddr> {
        self.rest.fields.vip_address
    }

    /// The listeners that it names.
    pub fn listeners(&self) -> impl Iterator<Item = ListenerId> {
        self.rest.listeners.iter().map(|listener| listener.id)
    }

    /// The spec without listeners and pools.
    pub fn bare_spec(&self) -> Result<LoadBalancer, Refusal> {
        self.rest.fields.build(self.id)
    }
}

impl ListedListener {
    /// Its load balancer.
    pub fn parent(&self) -> Option<LoadBalancerId> {
        self.rest.loadbalancers.first().map(|parent| parent.id)
    }

    /// Whether it has a `connection_limit`.
    pub fn limits_connections(&self) -> bool {
        self.rest.fields.connection_limit > Some(0)
    }
}

impl ListedPool {
    /// Its load balancer.
    pub fn parent(&self) -> Option<LoadBalancerId> {
        self.rest.loadbalancers.first().map(|parent| parent.id)
    }

    /// Whether it has members, which can only be listed pool by pool.
    pub fn has_members(&self) -> bool {
        !self.rest.members.is_empty()
    }

    /// Its health monitor.
    pub fn monitor(&self) -> Option<MonitorId> {
        self.rest.healthmonitor_id
    }

    /// Whether it has `tls_enabled`.
    pub fn asks_for_tls(&self) -> bool {
        self.rest.fields.tls_enabled == Some(true)
    }
}

impl ListedMonitor {
    /// Its pool.
    pub fn parent(&self) -> Option<PoolId> {
        self.rest.pools.first().map(|parent| parent.id)
    }
}

/// What objects of every kind have.
#[derive(Clone, Copy, Debug)]
pub struct Summary<'a> {
    /// Its kind and id.
    pub object: Object,
    /// Its name.
    pub name: Option<&'a str>,
    /// Its provisioning status.
    pub provisioning: ProvisioningStatus,
    /// Its operating status.
    pub operating: OperatingStatus,
    /// When it was last changed, or else made.
    pub changed_at: Option<&'a str>,
}

/// A field that promises a limit or protection which OVN does not give.
#[derive(Clone, Copy, Debug)]
pub struct Ineffective {
    /// The object that has it.
    pub object: Object,
    /// The field.
    pub field: &'static str,
    /// What its owner does not get.
    pub reason: &'static str,
    /// The words of the `openstack loadbalancer` command that clears it.
    pub command: &'static str,
}

/// A load balancer with those of its descendants that were read.
#[derive(Clone, Debug, Deserialize)]
#[allow(missing_docs, reason = "Octavia's own names")]
pub struct Tree {
    pub loadbalancer: ListedLoadBalancer,
    #[serde(default)]
    pub listeners: Vec<ListedListener>,
    #[serde(default)]
    pub pools: Vec<ListedPool>,
    #[serde(default)]
    pub healthmonitors: Vec<ListedMonitor>,
    #[serde(default)]
    pub members: BTreeMap<PoolId, Vec<ListedMember>>,
}

impl Tree {
    /// Sorts the entries of Octavia's collections by load balancer. Those of no given one are left out.
    pub fn join(
        balancers: Vec<ListedLoadBalancer>,
        listeners: Vec<ListedListener>,
        pools: Vec<ListedPool>,
        monitors: Vec<ListedMonitor>,
    ) -> Vec<Self> {
        let mut listeners = by_parent(listeners, ListedListener::parent);
        let mut pools = by_parent(pools, ListedPool::parent);
        let mut monitors: HashMap<_, _> = monitors.into_iter().map(|monitor| (monitor.id, monitor)).collect();
        let mut trees = Vec::with_capacity(balancers.len());
        for loadbalancer in balancers {
            let pools = pools.remove(&loadbalancer.id).unwrap_or_default();
            trees.push(Self {
                listeners: listeners.remove(&loadbalancer.id).unwrap_or_default(),
                healthmonitors: pools.iter().filter_map(|pool| monitors.remove(&pool.monitor()?)).collect(),
                pools,
                members: BTreeMap::new(),
                loadbalancer,
            });
        }
        trees
    }

    /// The load balancer's id.
    pub fn id(&self) -> LoadBalancerId {
        self.loadbalancer.id
    }

    /// Every object, parents before their children.
    pub fn summaries(&self) -> impl Iterator<Item = Summary<'_>> {
        std::iter::once(self.loadbalancer.summary(Object::LoadBalancer(self.id())))
            .chain(self.listeners.iter().map(|it| it.summary(Object::Listener(it.id))))
            .chain(self.pools.iter().map(|it| it.summary(Object::Pool(it.id))))
            .chain(self.healthmonitors.iter().map(|it| it.summary(Object::Monitor(it.id))))
            .chain(self.members.values().flatten().map(|it| it.summary(Object::Member(it.id))))
    }

    /// A child that its parent names, and that is not here.
    pub(super) fn missing_child(&self) -> Option<Object> {
        let own = &self.loadbalancer.rest;
        let mut named: Vec<_> = own.listeners.iter().map(|it| Object::Listener(it.id)).collect();
        named.extend(own.pools.iter().map(|it| Object::Pool(it.id)));
        for pool in &self.pools {
            named.extend(pool.monitor().map(Object::Monitor));
            named.extend(pool.rest.members.iter().map(|it| Object::Member(it.id)));
        }
        let given: BTreeSet<_> = self.summaries().map(|summary| summary.object).collect();
        named.into_iter().find(|object| !given.contains(object))
    }

    /// The fields that are set, and have no effect.
    pub fn ineffective_fields(&self) -> Vec<Ineffective> {
        let (object, fields) = (Object::LoadBalancer(self.id()), &self.loadbalancer.rest.fields);
        let mut found = Vec::new();
        if fields.has_security_groups() {
            let reason = "it shuts out nobody; use allowed_cidrs";
            found.push(Ineffective { object, field: "vip_sg_ids", reason, command: "unset --vip-sg-id" });
        }
        if fields.vip_qos_policy_id.is_some() {
            let reason = "no packet passes through the VIP's port";
            found.push(Ineffective {
                object,
                field: "vip_qos_policy_id",
                reason,
                command: "unset --vip-qos-policy-id",
            });
        }
        for listener in self.listeners.iter().filter(|listener| listener.limits_connections()) {
            found.push(Ineffective {
                object: Object::Listener(listener.id),
                field: "connection_limit",
                reason: "OVN does not count connections",
                command: "listener unset --connection-limit",
            });
        }
        for pool in self.pools.iter().filter(|pool| pool.asks_for_tls()) {
            found.push(Ineffective {
                object: Object::Pool(pool.id),
                field: "tls_enabled",
                reason: "nothing is encrypted on the way to members",
                command: "pool set --disable-tls",
            });
        }
        found
    }
}

fn by_parent<T>(entries: Vec<T>, parent: impl Fn(&T) -> Option<LoadBalancerId>) -> HashMap<LoadBalancerId, Vec<T>> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for entry in entries {
        if let Some(parent) = parent(&entry) {
            groups.entry(parent).or_default().push(entry);
        }
    }
    groups
}
