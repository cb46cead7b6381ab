//! Which of a load balancer's members the prober is sent to, and the ACLs that let it through to those alone.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ovsdb_proto::{Condition, Operation};
use uuid::Uuid;

use super::model::ProberRows;
use super::records::{Link, MEMBER, Order, Outcome, POOL, Probing, RowName, SUBNET, VERDICT, json};
use crate::format::keys;
use crate::northbound::port::{PortRow, PortType};
use crate::northbound::rows::{AclRow, GROUP};
use crate::place::{Mapping, Place};
use crate::render::Group;
use crate::replica::About;
use crate::{Check, LoadBalancer, LoadBalancerId, MemberId, Northbound, Pool, PoolId, PortId};

/// Above the rules of security groups, and below those of `allowed_cidrs`.
const PRIORITY: i64 = 1100;

pub(crate) fn group_name(id: LoadBalancerId) -> String {
    format!("octavia_{}_probes", id.0.simple())
}

/// Removes the orders and ACLs of load balancers that another program has deleted, so that their ports can go.
pub fn delete_orphaned_orders(northbound: &Northbound) -> Vec<Operation> {
    let orphans = northbound.prober_rows().load_balancers().filter(|id| northbound.rows_of(*id).is_empty());
    let group =
        |id| Operation::Delete { table: GROUP.into(), conditions: vec![Condition::equal("name", group_name(id))] };
    orphans.flat_map(|id| [RowName::Orders(id).delete(), group(id)]).collect()
}

/// What a load balancer wants of the prober. The default is nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Orders {
    entries: BTreeMap<String, String>,
    links: BTreeSet<Uuid>,
    /// Why members fail, or are not probed.
    pub reasons: BTreeMap<MemberId, String>,
    /// The members' addresses by the prober's port and their own, which a ping lacks.
    destinations: BTreeMap<(PortId, Option<u16>), BTreeSet<IpAddr>>,
}

impl Orders {
    /// Sends the prober to a member, if its pool's monitor needs that. Returns its verdict so far, or why it cannot go.
    pub fn add(
        &mut self,
        spec: &LoadBalancer,
        (id, pool): (PoolId, &Pool),
        member: MemberId,
        place: &Place<'_>,
        northbound: &Northbound,
        topics: &mut Vec<About>,
    ) -> Option<Result<Option<Outcome>, String>> {
        let (check, timing, server) = (pool.check.as_ref()?, pool.monitor?.timing, pool.members.get(&member)?);
        let (address, port) = (server.address.ip(), server.monitor_port.unwrap_or(server.port));
        let found = match (place.subnet, place.port) {
            (Some(subnet), Some((_, row))) => {
                let host = Some(row.host().to_owned()).filter(|host| !host.is_empty());
                let order = Order { pool: id, subnet, address, port, host, is_down: row.is_up == Some(false) };
                self.order(spec, (member, order, row), &Probing { check: check.clone(), timing }, northbound, topics)
            }
            _ if matches!(place.mapping, Mapping::OffLimits(_)) => Err("its port belongs to another project".into()),
            _ => Err("no port has its address".into()),
        };
        let reason = match &found {
            Ok(Some(Outcome::Failing(reason))) | Err(reason) => reason,
            Ok(Some(Outcome::Unreachable)) => "nothing answers, and the fault may be the prober's",
            Ok(Some(Outcome::Passing) | None) => return Some(found),
        };
        self.reasons.insert(member, reason.into());
        Some(found)
    }

    fn order(
        &mut self,
        spec: &LoadBalancer,
        (member, order, port): (MemberId, Order, &PortRow),
        probing: &Probing,
        northbound: &Northbound,
        topics: &mut Vec<About>,
    ) -> Result<Option<Outcome>, String> {
        // A metadata port ends on the prober's own host.
        if port.kind == PortType::Localport || port.vip_of().is_some() || port.is_neutrons() {
            return Err("its port is no server's".into());
        }
        let rows = northbound.prober_rows();
        topics.extend([About::Probers, About::Link(order.subnet)]);
        self.entries.insert(format!("{SUBNET}{}", order.subnet), json(&true));
        let link = match rows.link(order.subnet) {
            _ if !rows.has_probers() => return Err("no octavia-ovn-prober runs".into()),
            Some(Link::Ready(link)) => link,
            Some(Link::Refused(why)) => return Err(format!("Neutron refuses the prober a port on its subnet: {why}")),
            Some(Link::Begun) | None => return Ok(None),
        };
        if !link.address.contains(&order.address) || port.network() != Some(link.network) {
            return Err("its address is outside its subnet".into());
        }
        topics.push(About::Port(link.id));
        let Some((uuid, _)) = northbound.port(link.id) else { return Ok(None) };

        self.links.insert(uuid);
        let number = (probing.check != Check::Ping).then_some(order.port);
        self.destinations.entry((link.id, number)).or_default().insert(order.address);
        self.entries.entry(format!("{POOL}{}", order.pool)).or_insert_with(|| json(probing));
        self.entries.insert(format!("{MEMBER}{member}"), json(&order));
        Ok(rows.verdict(spec.id, member))
    }

    /// Each match is needed both ways: out of the prober's port, which is in no security group, and into the member's.
    pub fn group(&self, id: LoadBalancerId) -> Option<Group> {
        let acls = self.destinations.iter().flat_map(|((link, port), addresses)| {
            let (ip, echo) = match addresses.first() {
                Some(IpAddr::V4(_)) => ("ip4", "icmp4.type == 8"),
                _ => ("ip6", "icmp6.type == 128"),
            };
            let service = port.map_or(echo.into(), |port| format!("tcp.dst == {port}"));
            let condition = format!("inport == \"{link}\" && {ip}.dst == {{{}}} && {service}", keys::list(addresses));
            ["from-lport", "to-lport"].map(|direction| AclRow {
                direction: direction.into(),
                action: "allow-related".into(),
                condition: condition.clone(),
                priority: PRIORITY,
                ..AclRow::default()
            })
        });
        (!self.links.is_empty()).then(|| Group {
            name: group_name(id),
            ports: self.links.clone(),
            acls: acls.collect(),
        })
    }

    /// What makes the load balancer's row hold these orders. A verdict goes with its order, so none is ever stale.
    pub fn operation(&self, id: LoadBalancerId, rows: &ProberRows) -> Option<Operation> {
        let name = RowName::Orders(id);
        let Some(stored) = rows.entries(name) else {
            return (!self.entries.is_empty()).then(|| name.insert(self.entries.clone().into_iter().collect()));
        };
        if self.entries.is_empty() {
            return Some(name.delete());
        }
        let is_surplus = |key: &&String| match key.strip_prefix(VERDICT) {
            Some(member) => !self.entries.contains_key(&format!("{MEMBER}{member}")),
            None => [SUBNET, POOL, MEMBER].iter().any(|ours| key.starts_with(ours)) && !self.entries.contains_key(*key),
        };
        let remove: Vec<_> = stored.keys().filter(is_surplus).cloned().collect();
        let wrong = self.entries.iter().filter(|(key, value)| stored.get(*key) != Some(value));
        let set: Vec<_> = wrong.map(|(key, value)| (key.clone(), value.clone())).collect();
        (!set.is_empty() || !remove.is_empty()).then(|| name.edit(set, remove))
    }
}
