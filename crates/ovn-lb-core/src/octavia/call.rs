//! A call to the provider driver, as a typed change.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Refusal;
use super::change::Change;
use super::fields::{ListenerFields, LoadBalancerFields, MemberFields, PoolFields, first, required};
use super::models::{ListenerModel, LoadBalancerModel, MemberModel, MonitorModel, PoolModel};
use super::monitor_fields::MonitorFields;
use super::premise::Premise;
use crate::settings::Settings;
use crate::spec::{Check, HealthMonitor, LoadBalancerId, Pool, PoolId, PortId, Probe};

/// How a call names its load balancer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// By its id.
    LoadBalancer(LoadBalancerId),
    /// By one of its pools: Octavia gives no more for members and monitors.
    Pool(PoolId),
}

/// A driver call that asks for nothing unsupported. [`World::admit`](crate::World::admit) checks it against its load balancer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// The load balancer.
    pub target: Target,
    /// What is to change.
    pub change: Change,
    /// The VIP ports that the deletion of a load balancer names.
    pub ports: BTreeSet<PortId>,
    pub(crate) premises: Vec<Premise>,
}

#[derive(Deserialize)]
struct One<T> {
    #[serde(rename = "loadbalancer", alias = "listener", alias = "pool", alias = "member", alias = "healthmonitor")]
    model: T,
}

#[derive(Deserialize)]
struct Update<Old, New> {
    old: Old,
    new: New,
}

#[derive(Deserialize)]
struct Failover {
    loadbalancer_id: LoadBalancerId,
}

#[derive(Deserialize)]
struct Batch {
    pool_id: PoolId,
    members: Vec<MemberModel>,
}

fn read<T: DeserializeOwned>(arguments: &str) -> Result<T, Refusal> {
    serde_json::from_str(arguments).map_err(|error| Refusal::Malformed(error.to_string()))
}

fn one<T: DeserializeOwned>(arguments: &str) -> Result<T, Refusal> {
    read(arguments).map(|One { model }| model)
}

impl Call {
    /// Parses and validates a call, given the driver method's name and its arguments as a JSON object.
    ///
    /// ```
    /// use ovn_lb_core::{Call, Settings};
    ///
    /// let id = "5a1d0c1e-0000-4000-8000-000000000001";
    /// let arguments = format!(r#"{{"listener": {{"listener_id": "{id}", "loadbalancer_id": "{id}",
    ///     "protocol": "HTTP", "protocol_port": 80}}}}"#);
    /// let refusal = Call::parse("listener_create", &arguments, Settings::default()).unwrap_err();
    /// assert!(refusal.to_string().contains("the protocol HTTP"));
    /// ```
    pub fn parse(method: &str, arguments: &str, settings: Settings) -> Result<Self, Refusal> {
        let call = |target, change| Ok(Self { target, change, ports: BTreeSet::new(), premises: Vec::new() });
        let given = |premises, call: Result<Self, Refusal>| Ok(Self { premises, ..call? });
        let on = |id, change| call(Target::LoadBalancer(required(id, "loadbalancer_id")?), change);
        let in_pool = |pool, change: &dyn Fn(PoolId) -> Change| {
            let pool = required(pool, "pool_id")?;
            call(Target::Pool(pool), change(pool))
        };
        match method {
            "loadbalancer_create" => {
                let model: LoadBalancerModel = one(arguments)?;
                let spec = model.spec()?;
                model.vet(settings)?;
                on(Some(spec.id), Change::CreateLoadBalancer(Box::new(spec)))
            }
            "loadbalancer_update" => {
                let Update::<LoadBalancerModel, LoadBalancerFields> { old, new } = read(arguments)?;
                let change = Change::UpdateLoadBalancer { enabled: new.admin_state_up };
                given(old.premises(), on(Some(old.loadbalancer_id), change))
            }
            "loadbalancer_delete" => {
                let model: LoadBalancerModel = one(arguments)?;
                let call = on(Some(model.loadbalancer_id), Change::DeleteLoadBalancer(model.descendants()))?;
                Ok(Self { ports: model.ports(), ..call })
            }
            "loadbalancer_failover" => on(Some(read::<Failover>(arguments)?.loadbalancer_id), Change::Failover),
            "listener_create" => {
                let model: ListenerModel = one(arguments)?;
                let listener = model.build()?;
                first(model.fields.objections())?;
                on(model.loadbalancer_id, Change::CreateListener(model.listener_id, listener))
            }
            "listener_update" => {
                let Update::<ListenerModel, ListenerFields> { old, new } = read(arguments)?;
                let change = Change::UpdateListener(old.listener_id, new.update()?);
                given(Premise::of_listener(&old), on(old.loadbalancer_id, change))
            }
            "listener_delete" => {
                let model: ListenerModel = one(arguments)?;
                given(
                    Premise::of_listener(&model),
                    on(model.loadbalancer_id, Change::DeleteListener(model.listener_id)),
                )
            }
            "pool_create" => {
                let model: PoolModel = one(arguments)?;
                let pool = model.build()?;
                model.vet(settings)?;
                on(model.loadbalancer_id, Change::CreatePool(model.pool_id, pool, model.listener_id))
            }
            "pool_update" => {
                let Update::<PoolModel, PoolFields> { old, mut new } = read(arguments)?;
                // A client that sends every field again must be able to update a pool that has this already.
                new.tls_enabled.take_if(|_| old.fields.tls_enabled == Some(true));
                first(new.objections(settings))?;
                given(Premise::of_pool(&old), on(old.loadbalancer_id, Change::UpdatePool(old.pool_id, new.update()?)))
            }
            "pool_delete" => {
                let model: PoolModel = one(arguments)?;
                let change = Change::DeletePool(model.pool_id, model.children().collect());
                given(Premise::of_pool(&model), on(model.loadbalancer_id, change))
            }
            "member_create" => {
                let model: MemberModel = one(arguments)?;
                first(model.fields.objections())?;
                let member = model.fields.build()?;
                in_pool(model.pool_id, &|pool| Change::CreateMember(pool, model.member_id, member.clone()))
            }
            "member_update" => {
                let Update::<MemberModel, MemberFields> { old, new } = read(arguments)?;
                first(new.objections())?;
                let change = |pool| Change::UpdateMember(pool, old.member_id, new.update());
                given(Premise::of_member(&old), in_pool(old.pool_id, &change))
            }
            "member_delete" => {
                let model: MemberModel = one(arguments)?;
                let change = |pool| Change::DeleteMember(pool, model.member_id);
                given(Premise::of_member(&model), in_pool(model.pool_id, &change))
            }
            "member_batch_update" => {
                let Batch { pool_id, members } = read(arguments)?;
                let build = |model: &MemberModel| {
                    let member = model.fields.build()?;
                    first(model.fields.objections())?;
                    Ok((model.member_id, member))
                };
                let nulled = members
                    .iter()
                    .filter(|model| model.fields.has_null_subnet())
                    .map(|model| model.member_id)
                    .collect();
                let members = members.iter().map(build).collect::<Result<_, _>>()?;
                call(Target::Pool(pool_id), Change::ReplaceMembers { pool: pool_id, members, without_subnet: nulled })
            }
            "health_monitor_create" => {
                let model: MonitorModel = one(arguments)?;
                first(model.fields.objections())?;
                let monitor = model.fields.build(model.healthmonitor_id)?;
                in_pool(model.pool_id, &|pool| Change::SetMonitor(pool, monitor.clone()))
            }
            "health_monitor_update" => {
                let Update::<MonitorModel, MonitorFields> { old, new } = read(arguments)?;
                first(new.objections())?;
                let before = old.fields.build(old.healthmonitor_id)?;
                let call = in_pool(old.pool_id, &|pool| Change::SetMonitor(pool, new.over(before.clone())));
                given(vec![Premise::Monitor(before)], call)
            }
            "health_monitor_delete" => {
                let model: MonitorModel = one(arguments)?;
                in_pool(model.pool_id, &|pool| Change::DeleteMonitor(pool, model.healthmonitor_id))
            }
            _ => Err(Refusal::Unsupported(format!("the call {method:?}"))),
        }
    }

    /// What a new monitor that it brings asks of the prober.
    pub fn new_check(&self) -> Option<&Check> {
        match &self.change {
            Change::CreateLoadBalancer(spec) => spec.pools.values().find_map(Pool::check),
            Change::CreatePool(_, pool, _) => pool.check(),
            Change::SetMonitor(_, HealthMonitor { probe: Probe::Check(check), .. }) if self.premises.is_empty() => {
                Some(check)
            }
            _ => None,
        }
    }
}
