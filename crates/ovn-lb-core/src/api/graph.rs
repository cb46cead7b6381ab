//! A load balancer as Octavia's REST API shows it, with its statuses.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Refusal;
use super::fields::{ListenerFields, LoadBalancerFields, MemberFields, MonitorFields, PoolFields};
use crate::spec::same_family;
use crate::{
    ListenerId, LoadBalancer, LoadBalancerId, Locks, Member, MemberId, MonitorId, Object, OperatingStatus, PoolId,
    PortId, ProjectId, ProvisioningStatus, Statuses,
};

/// An entry of one of Octavia's REST collections.
#[derive(Clone, Debug, Deserialize)]
pub struct Listed<Id, Rest> {
    /// Its id.
    pub id: Id,
    /// Its provisioning status.
    pub provisioning_status: ProvisioningStatus,
    operating_status: OperatingStatus,
    /// When it was last changed, in a form that sorts.
    pub updated_at: Option<String>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Clone, Debug, Deserialize)]
struct Reference<Id> {
    id: Id,
}

#[derive(Clone, Debug, Deserialize)]
pub struct OfLoadBalancer {
    provider: Option<String>,
    listeners: Option<Vec<IgnoredAny>>,
    pools: Option<Vec<IgnoredAny>>,
    #[serde(flatten)]
    fields: LoadBalancerFields,
}

#[derive(Clone, Debug, Deserialize)]
pub struct OfListener {
    loadbalancers: Vec<Reference<LoadBalancerId>>,
    #[serde(flatten)]
    fields: ListenerFields,
}

#[derive(Clone, Debug, Deserialize)]
pub struct OfPool {
    loadbalancers: Vec<Reference<LoadBalancerId>>,
    members: Vec<IgnoredAny>,
    healthmonitor_id: Option<MonitorId>,
    #[serde(flatten)]
    fields: PoolFields,
}

#[derive(Clone, Debug, Deserialize)]
pub struct OfMonitor {
    pools: Vec<Reference<PoolId>>,
    #[serde(flatten)]
    fields: MonitorFields,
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

impl ListedLoadBalancer {
    /// Its project, which is also that of its descendants.
    pub fn project(&self) -> &str {
        self.rest.fields.project_id.as_ref().map_or("", ProjectId::as_str)
    }

    /// The spec without listeners and pools.
    pub fn bare_spec(&self) -> Result<LoadBalancer, Refusal> {
        self.rest.fields.build(self.id)
    }

    /// Once a member has left the rows, nothing else says where it was.
    fn with_subnet(&self, member: Member) -> Member {
        let of_vip = || {
            let spec = self.rest.fields.build(self.id).ok()?;
            spec.vips().find(|vip| same_family(vip.address, member.address.ip()))?.subnet
        };
        Member { subnet: member.subnet.or_else(of_vip), ..member }
    }

    /// Whether its provider is `ovn`. Octavia can be set to ignore filters, so a filtered list proves nothing.
    pub fn is_ours(&self) -> bool {
        self.rest.provider.as_deref() == Some("ovn")
    }
}

impl ListedListener {
    /// Its load balancer.
    pub fn parent(&self) -> Option<LoadBalancerId> {
        self.rest.loadbalancers.first().map(|parent| parent.id)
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
}

impl ListedMonitor {
    /// Its pool.
    pub fn parent(&self) -> Option<PoolId> {
        self.rest.pools.first().map(|parent| parent.id)
    }
}

/// What Octavia has for one load balancer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Graph {
    /// The load balancer.
    pub id: LoadBalancerId,
    /// The spec, without what is being deleted. `None` if that is the load balancer itself.
    pub spec: Result<Option<LoadBalancer>, Refusal>,
    /// The members that are being deleted. One without a subnet gets that of a VIP.
    pub leaving: Vec<Member>,
    /// The VIP ports.
    pub ports: BTreeSet<PortId>,
    /// The operating statuses.
    pub shown: Statuses,
    /// The provisioning statuses.
    pub provisioning: BTreeMap<Object, ProvisioningStatus>,
    /// Changes when a request starts, advances or ends.
    #[doc(hidden)]
    pub progress: u64,
    /// Whether a listener or pool has the protocol `HTTPS`, which the spec shows as TCP.
    #[doc(hidden)]
    pub has_https: bool,
    deleted: BTreeSet<Object>,
}

impl Graph {
    /// Reads the replies of Octavia's REST API for one load balancer, joined into one JSON object.
    ///
    /// `loadbalancer`, `listeners`, `pools` and `healthmonitors` are as the API returns them, and `members` maps a
    /// pool's id to its list. A child that is named and not given is an error, since its rows would be removed.
    pub fn from_json(json: &str) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Replies {
            loadbalancer: ListedLoadBalancer,
            #[serde(default)]
            listeners: Vec<ListedListener>,
            #[serde(default)]
            pools: Vec<ListedPool>,
            #[serde(default)]
            healthmonitors: Vec<ListedMonitor>,
            #[serde(default)]
            members: BTreeMap<PoolId, Vec<ListedMember>>,
        }
        let Replies { loadbalancer, mut listeners, mut pools, healthmonitors, mut members } =
            serde_json::from_str(json).map_err(|error| Refusal::Malformed(error.to_string()))?;
        listeners.retain(|listener| listener.parent() == Some(loadbalancer.id));
        pools.retain(|pool| pool.parent() == Some(loadbalancer.id));
        let complete = |pool: ListedPool| {
            let monitor = healthmonitors.iter().find(|monitor| Some(monitor.id) == pool.monitor()).cloned();
            let members = members.remove(&pool.id).unwrap_or_default();
            let is_whole = members.len() == pool.rest.members.len() && monitor.is_some() == pool.monitor().is_some();
            is_whole.then_some((pool, monitor, members))
        };
        let has_all = |named: &Option<Vec<IgnoredAny>>, given| named.as_ref().map(Vec::len) == Some(given);
        let is_whole =
            has_all(&loadbalancer.rest.listeners, listeners.len()) && has_all(&loadbalancer.rest.pools, pools.len());
        let pools: Option<Vec<_>> = pools.into_iter().map(complete).collect();
        let incomplete = || Refusal::Malformed("its listeners, pools, monitors and members are not all given".into());
        Ok(Self::new(&loadbalancer, &listeners, &pools.filter(|_| is_whole).ok_or_else(incomplete)?))
    }

    /// Joins the entries that belong to one load balancer.
    #[doc(hidden)]
    pub fn new(
        balancer: &ListedLoadBalancer,
        listeners: &[ListedListener],
        pools: &[(ListedPool, Option<ListedMonitor>, Vec<ListedMember>)],
    ) -> Self {
        let (leaving, shown, provisioning, deleted) = Default::default();
        let (id, ports) = (balancer.id, balancer.rest.fields.ports());
        let has_https =
            listeners.iter().any(|it| it.rest.fields.is_https()) || pools.iter().any(|it| it.0.rest.fields.is_https());
        let mut graph =
            Self { id, spec: Ok(None), leaving, ports, shown, provisioning, progress: 0, has_https, deleted };
        let stays = graph.note(Object::LoadBalancer(id), balancer, true);
        for listener in listeners {
            graph.note(Object::Listener(listener.id), listener, stays);
        }
        for (pool, monitor, members) in pools {
            let stays = graph.note(Object::Pool(pool.id), pool, stays);
            if let Some(monitor) = monitor {
                graph.note(Object::Monitor(monitor.id), monitor, stays);
            }
            for member in members {
                if !graph.note(Object::Member(member.id), member, stays) {
                    graph.leaving.extend(member.rest.build().map(|member| balancer.with_subnet(member)));
                }
            }
        }
        if stays {
            graph.spec = graph.build(balancer, listeners, pools).map(Some);
        }
        graph
    }

    /// Returns whether the object stays.
    fn note<Id, Rest>(&mut self, object: Object, entry: &Listed<Id, Rest>, parent_stays: bool) -> bool {
        // A health report changes `updated_at` too, so it counts only where every request writes it.
        let is_locked = matches!(object, Object::LoadBalancer(_)) && entry.provisioning_status.is_pending();
        let updated_at = entry.updated_at.as_ref().filter(|_| is_locked);
        let mut hasher = DefaultHasher::new();
        (object, entry.provisioning_status, updated_at).hash(&mut hasher);
        self.progress ^= hasher.finish();
        self.shown.insert(object, entry.operating_status);
        self.provisioning.insert(object, entry.provisioning_status);
        let stays = parent_stays && entry.provisioning_status != ProvisioningStatus::PendingDelete;
        self.deleted.extend((!stays).then_some(object));
        stays
    }

    fn build(
        &self,
        balancer: &ListedLoadBalancer,
        listeners: &[ListedListener],
        pools: &[(ListedPool, Option<ListedMonitor>, Vec<ListedMember>)],
    ) -> Result<LoadBalancer, Refusal> {
        let stays = |object| !self.deleted.contains(&object);
        let mut spec = balancer.rest.fields.build(self.id)?;
        for (listed, monitor, members) in pools.iter().filter(|(pool, ..)| stays(Object::Pool(pool.id))) {
            let mut pool = listed.rest.fields.build()?;
            let monitor = monitor.as_ref().filter(|monitor| stays(Object::Monitor(monitor.id)));
            pool.set_monitor(monitor.map(|monitor| monitor.rest.fields.build(monitor.id)));
            pool.check = monitor.and_then(|monitor| monitor.rest.fields.check());
            for member in members.iter().filter(|member| stays(Object::Member(member.id))) {
                pool.members.insert(member.id, member.rest.build()?);
            }
            spec.pools.insert(listed.id, pool);
        }
        for listed in listeners.iter().filter(|listener| stays(Object::Listener(listener.id))) {
            let mut listener = listed.rest.fields.build()?;
            // The Python provider accepts a pool of another protocol, and does not serve it either.
            listener
                .default_pool
                .take_if(|id| spec.pools.get(id).is_none_or(|pool| pool.protocol != listener.protocol));
            spec.listeners.insert(listed.id, listener);
        }
        Ok(spec)
    }

    /// Whether a request holds the load balancer or any of its descendants.
    pub fn is_pending(&self) -> bool {
        self.provisioning.values().any(|status| status.is_pending())
    }

    /// What the unfinished requests have locked.
    pub fn locks(&self) -> Locks {
        let mut locks = Locks { deleted: self.deleted.clone(), ..Locks::default() };
        let pending = self.provisioning.iter().filter(|(_, status)| status.is_pending());
        for (object, status) in pending.clone() {
            // Locked for a child's sake, as far as can be told.
            let is_parent = *status == ProvisioningStatus::PendingUpdate
                && !matches!(object, Object::Member(_) | Object::Monitor(_))
                && pending.clone().nth(1).is_some();
            if is_parent { &mut locks.parents } else { &mut locks.changed }.insert(*object);
        }
        locks
    }

    /// What a failover releases: the pending objects, and those in `ERROR`, which it has rebuilt.
    pub fn failover_locks(&self) -> Locks {
        let mut locks = self.locks();
        let failed = self.provisioning.iter().filter(|(_, status)| **status == ProvisioningStatus::Error);
        locks.changed.extend(failed.map(|(object, _)| *object));
        locks
    }
}
