//! The nested models of `octavia-lib`, as driver calls and the get socket carry them.
//!
//! `vet` holds what is refused only in new requests. What Octavia already has is served as well as OVN can.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::Refusal;
use super::fields::{ListenerFields, LoadBalancerFields, MemberFields, PoolFields, first};
use super::monitor_fields::MonitorFields;
use super::premise::Premise;
use crate::settings::Settings;
use crate::spec::{
    Listener, ListenerId, LoadBalancer, LoadBalancerId, MemberId, MonitorId, Object, Pool, PoolId, PortId,
};

/// A load balancer as Octavia's get socket returns it. It has no statuses, and still holds what is being deleted.
#[derive(Clone, Debug, Deserialize)]
pub struct LoadBalancerModel {
    pub(super) loadbalancer_id: LoadBalancerId,
    #[serde(flatten)]
    pub(super) fields: LoadBalancerFields,
    listeners: Option<Vec<ListenerModel>>,
    pools: Option<Vec<PoolModel>>,
}

impl LoadBalancerModel {
    /// The typed spec.
    pub fn spec(&self) -> Result<LoadBalancer, Refusal> {
        let mut spec = self.fields.build(self.loadbalancer_id)?;
        for listener in self.listeners.iter().flatten() {
            spec.listeners.insert(listener.listener_id, listener.build()?);
        }
        for pool in self.all_pools() {
            spec.pools.insert(pool.pool_id, pool.build()?);
        }
        Ok(spec)
    }

    pub(super) fn ports(&self) -> BTreeSet<PortId> {
        self.fields.ports()
    }

    /// A pool may appear under its listeners, in `pools`, or in both. The entry in `pools` comes last.
    fn all_pools(&self) -> impl Iterator<Item = &PoolModel> {
        let nested = self.listeners.iter().flatten().filter_map(|listener| listener.default_pool.as_ref());
        nested.chain(self.pools.iter().flatten())
    }

    pub(super) fn vet(&self, settings: Settings) -> Result<(), Refusal> {
        first(self.fields.objections())?;
        self.listeners.iter().flatten().try_for_each(|listener| first(listener.fields.objections()))?;
        self.all_pools().try_for_each(|pool| pool.vet(settings))
    }

    pub(super) fn premises(&self) -> Vec<Premise> {
        let listeners = self.listeners.iter().flatten().flat_map(Premise::of_listener);
        listeners.chain(self.pools.iter().flatten().flat_map(Premise::of_pool)).collect()
    }

    pub(super) fn descendants(&self) -> BTreeSet<Object> {
        let listeners = self.listeners.iter().flatten().map(|listener| Object::Listener(listener.listener_id));
        self.all_pools().flat_map(|pool| pool.children().chain([Object::Pool(pool.pool_id)])).chain(listeners).collect()
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct ListenerModel {
    pub listener_id: ListenerId,
    pub loadbalancer_id: Option<LoadBalancerId>,
    #[serde(flatten)]
    pub fields: ListenerFields,
    pub default_pool: Option<PoolModel>,
}

impl ListenerModel {
    pub fn build(&self) -> Result<Listener, Refusal> {
        let mut listener = self.fields.build()?;
        listener.default_pool = listener.default_pool.or(self.default_pool.as_ref().map(|pool| pool.pool_id));
        Ok(listener)
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct PoolModel {
    pub pool_id: PoolId,
    pub loadbalancer_id: Option<LoadBalancerId>,
    pub listener_id: Option<ListenerId>,
    #[serde(flatten)]
    pub fields: PoolFields,
    members: Option<Vec<MemberModel>>,
    healthmonitor: Option<MonitorModel>,
}

impl PoolModel {
    pub fn build(&self) -> Result<Pool, Refusal> {
        let members = self.members.iter().flatten().map(|member| Ok((member.member_id, member.fields.build()?)));
        let monitor = self.healthmonitor.as_ref().map(|monitor| monitor.fields.build(monitor.healthmonitor_id));
        Ok(Pool { members: members.collect::<Result<_, _>>()?, monitor: monitor.transpose()?, ..self.fields.build()? })
    }

    pub fn vet(&self, settings: Settings) -> Result<(), Refusal> {
        first(self.fields.objections(settings))?;
        self.members.iter().flatten().try_for_each(|member| first(member.fields.objections()))?;
        self.healthmonitor.iter().try_for_each(|monitor| first(monitor.fields.objections()))
    }

    pub fn children(&self) -> impl Iterator<Item = Object> {
        let monitor = self.healthmonitor.as_ref().map(|monitor| Object::Monitor(monitor.healthmonitor_id));
        self.members.iter().flatten().map(|member| Object::Member(member.member_id)).chain(monitor)
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct MemberModel {
    pub member_id: MemberId,
    pub pool_id: Option<PoolId>,
    #[serde(flatten)]
    pub fields: MemberFields,
}

#[derive(Clone, Debug, Deserialize)]
pub struct MonitorModel {
    pub healthmonitor_id: MonitorId,
    pub pool_id: Option<PoolId>,
    #[serde(flatten)]
    pub fields: MonitorFields,
}
