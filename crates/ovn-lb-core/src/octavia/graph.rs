//! What Octavia has for one load balancer, as a spec with its statuses.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::Refusal;
use super::listed::{ListedLoadBalancer, ListedMember, Summary, Tree};
use super::locks::Locks;
use super::provider::Provider;
use super::status::{ProvisioningStatus, Statuses};
use crate::spec::address::same_family;
use crate::spec::{LoadBalancer, LoadBalancerId, Member, Object, PortId};

/// What Octavia has for one load balancer.
#[derive(Clone, Debug)]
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
    pub operating: Statuses,
    /// The provisioning statuses.
    pub provisioning: BTreeMap<Object, ProvisioningStatus>,
    /// Changes when a request starts, advances or ends.
    pub progress: u64,
    /// Whether a listener or pool has the protocol `HTTPS`, which the spec shows as TCP.
    pub has_https: bool,
    /// The name that it knows this provider by.
    pub provider: Option<Provider>,
    deleted: BTreeSet<Object>,
}

impl Graph {
    /// Reads the replies of Octavia's REST API for one load balancer, joined into one JSON object.
    ///
    /// `loadbalancer`, `listeners`, `pools` and `healthmonitors` are as the API returns them, and `members` maps a
    /// pool's id to its list. A child that is named and not given is an error, since its rows would be removed.
    pub fn from_json(json: &str) -> Result<Self, Refusal> {
        let mut tree: Tree = serde_json::from_str(json).map_err(|error| Refusal::Malformed(error.to_string()))?;
        let id = Some(tree.id());
        tree.listeners.retain(|listener| listener.parent() == id);
        tree.pools.retain(|pool| pool.parent() == id);
        tree.healthmonitors.retain(|monitor| tree.pools.iter().any(|pool| pool.monitor() == Some(monitor.id)));
        tree.members.retain(|parent, _| tree.pools.iter().any(|pool| pool.id == *parent));
        Self::new(&tree)
    }

    /// The same from entries that are parsed already.
    pub fn new(tree: &Tree) -> Result<Self, Refusal> {
        if let Some(child) = tree.missing_child() {
            return Err(Refusal::Malformed(format!("{child} is named, and not given")));
        }
        let deleted = deleted(tree);
        let leaving = tree.members.values().flatten().filter(|member| deleted.contains(&Object::Member(member.id)));
        let has_https_listener = tree.listeners.iter().any(|listener| listener.rest.fields.is_https());
        Ok(Self {
            id: tree.id(),
            spec: if deleted.contains(&Object::LoadBalancer(tree.id())) {
                Ok(None)
            } else {
                spec(tree, &deleted).map(Some)
            },
            leaving: leaving.filter_map(|member| with_subnet(member, &tree.loadbalancer)).collect(),
            ports: tree.loadbalancer.rest.fields.ports(),
            operating: tree.summaries().map(|it| (it.object, it.operating)).collect(),
            provisioning: tree.summaries().map(|it| (it.object, it.provisioning)).collect(),
            progress: progress(tree),
            has_https: has_https_listener || tree.pools.iter().any(|pool| pool.rest.fields.is_https()),
            provider: tree.loadbalancer.our_name(),
            deleted,
        })
    }

    /// Whether a request holds the load balancer or any of its descendants.
    pub fn is_pending(&self) -> bool {
        self.provisioning.values().any(|status| status.is_pending())
    }

    /// The objects whose provisioning status is `ERROR`.
    pub fn failed(&self) -> impl Iterator<Item = Object> {
        self.provisioning.iter().filter(|(_, status)| **status == ProvisioningStatus::Error).map(|(object, _)| *object)
    }

    /// Whether the load balancer itself is `PENDING_UPDATE`.
    pub(crate) fn is_being_updated(&self) -> bool {
        self.provisioning.get(&Object::LoadBalancer(self.id)) == Some(&ProvisioningStatus::PendingUpdate)
    }

    /// What the unfinished requests have locked.
    pub fn locks(&self) -> Locks {
        let mut locks = Locks { deleted: self.deleted.clone(), ..Locks::default() };
        let pending: Vec<_> = self.provisioning.iter().filter(|(_, status)| status.is_pending()).collect();
        for &(&object, &status) in &pending {
            // Locked for a child's sake, as far as can be told.
            let can_be_parent = !matches!(object, Object::Member(_) | Object::Monitor(_));
            if can_be_parent && status == ProvisioningStatus::PendingUpdate && pending.len() > 1 {
                locks.parents.insert(object);
            } else {
                locks.changed.insert(object);
            }
        }
        locks
    }

    /// What a failover releases: the pending objects, and those in `ERROR`, which it has rebuilt.
    pub fn failover_locks(&self) -> Locks {
        let mut locks = self.locks();
        locks.changed.extend(self.failed());
        locks
    }
}

/// The objects that are being deleted, themselves or with a parent.
fn deleted(tree: &Tree) -> BTreeSet<Object> {
    let goes_whole = tree.loadbalancer.provisioning_status == ProvisioningStatus::PendingDelete;
    let going = tree.summaries().filter(|it| goes_whole || it.provisioning == ProvisioningStatus::PendingDelete);
    let mut deleted: BTreeSet<_> = going.map(|it| it.object).collect();
    for pool in tree.pools.iter().filter(|pool| pool.provisioning_status == ProvisioningStatus::PendingDelete) {
        deleted.extend(pool.monitor().map(Object::Monitor));
        deleted.extend(tree.members.get(&pool.id).into_iter().flatten().map(|member| Object::Member(member.id)));
    }
    deleted
}

fn progress(tree: &Tree) -> u64 {
    let mut progress = 0;
    for Summary { object, provisioning, changed_at, .. } in tree.summaries() {
        let mut hasher = DefaultHasher::new();
        (object, provisioning).hash(&mut hasher);
        // A health report changes `updated_at` too, so it counts only where every request writes it.
        if matches!(object, Object::LoadBalancer(_)) && provisioning.is_pending() {
            changed_at.hash(&mut hasher);
        }
        progress ^= hasher.finish();
    }
    progress
}

fn spec(tree: &Tree, deleted: &BTreeSet<Object>) -> Result<LoadBalancer, Refusal> {
    let stays = |object| !deleted.contains(&object);
    let mut spec = tree.loadbalancer.bare_spec()?;
    for listed in tree.pools.iter().filter(|pool| stays(Object::Pool(pool.id))) {
        let mut pool = listed.rest.fields.build()?;
        if let Some(monitor) = tree.healthmonitors.iter().find(|monitor| Some(monitor.id) == listed.monitor())
            && stays(Object::Monitor(monitor.id))
        {
            pool.monitor = Some(monitor.rest.fields.build(monitor.id)?);
        }
        for member in tree.members.get(&listed.id).into_iter().flatten() {
            if stays(Object::Member(member.id)) {
                pool.members.insert(member.id, member.rest.build()?);
            }
        }
        spec.pools.insert(listed.id, pool);
    }
    for listed in tree.listeners.iter().filter(|listener| stays(Object::Listener(listener.id))) {
        let mut listener = listed.rest.fields.build()?;
        // The Python provider accepts a pool of another protocol, and does not serve it either.
        listener.default_pool.take_if(|id| spec.pools.get(id).is_none_or(|pool| pool.protocol != listener.protocol));
        spec.listeners.insert(listed.id, listener);
    }
    Ok(spec)
}

/// Once a member has left the rows, nothing else says where it was.
fn with_subnet(listed: &ListedMember, balancer: &ListedLoadBalancer) -> Option<Member> {
    let mut member = listed.rest.build().ok()?;
    if let (None, Ok(spec)) = (member.subnet, balancer.bare_spec()) {
        let vip = spec.vips().find(|vip| same_family(vip.address, member.address.ip()));
        member.subnet = vip.and_then(|vip| vip.subnet);
    }
    Some(member)
}
