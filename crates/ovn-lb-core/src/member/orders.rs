//! Which of a load balancer's members the prober is sent to, and the ACLs that let it through to those alone.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ovsdb_proto::Operation;
use uuid::Uuid;

use super::place::{Mapping, Place};
use crate::ovn::Northbound;
use crate::ovn::format::keys;
use crate::ovn::format::keys::json;
use crate::ovn::northbound::gate::Group;
use crate::ovn::northbound::port::{PortRow, PortType};
use crate::ovn::northbound::rows::AclRow;
use crate::ovn::prober_rows::ProberRows;
use crate::ovn::prober_rows::records::{
    Link, MEMBER, Order, POOL, Probing, RowName, SUBNET, VERDICT, Verdict, probe_group_name,
};
use crate::spec::{Check, HealthMonitor, LoadBalancerId, MemberId, Pool, PoolId, PortId, Probe};
use crate::topic::About;

/// Above the rules of security groups, and below those of `allowed_cidrs`.
const PRIORITY: i64 = 1100;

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

/// A member of a monitored pool.
pub(super) struct Visit<'a> {
    pub balancer: LoadBalancerId,
    pub pool_id: PoolId,
    pub pool: &'a Pool,
    pub member: MemberId,
    pub place: &'a Place<'a>,
}

/// What the prober can say about a member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ProberNews {
    /// OVN runs the monitor itself.
    NotNeeded,
    /// With the reason.
    CannotGo(String),
    NoneRuns,
    NoVerdictYet,
    Verdict(Verdict),
}

impl Orders {
    /// Sends the prober to a member, if its pool's monitor needs that.
    pub(super) fn send(&mut self, visit: &Visit<'_>, northbound: &Northbound, topics: &mut Vec<About>) -> ProberNews {
        let Visit { balancer, pool, member, place, .. } = *visit;
        let Some(HealthMonitor { probe: Probe::Check(check), timing, .. }) = &pool.monitor else {
            return ProberNews::NotNeeded;
        };
        let news = match (place.subnet, place.port, pool.members.get(&member)) {
            (Some(subnet), Some((_, port)), Some(server)) => {
                let order = Order {
                    pool: visit.pool_id,
                    subnet,
                    address: server.address.ip(),
                    port: server.monitor_port.unwrap_or(server.port),
                    host: Some(port.host().to_owned()).filter(|host| !host.is_empty()),
                };
                let probing = Probing { check: check.clone(), timing: *timing };
                self.order(member, &order, port, &probing, northbound, topics).unwrap_or_else(|| {
                    let verdict = northbound.prober_rows().verdict(balancer, member);
                    verdict.map_or(ProberNews::NoVerdictYet, ProberNews::Verdict)
                })
            }
            _ if matches!(place.mapping, Mapping::OffLimits(_)) => {
                ProberNews::CannotGo("its port belongs to another project".into())
            }
            _ => ProberNews::CannotGo("no port has its address".into()),
        };
        let reason = match &news {
            ProberNews::CannotGo(reason) | ProberNews::Verdict(Verdict::Failing(reason)) => reason,
            ProberNews::Verdict(Verdict::Unreachable) => "nothing answers, and the fault may be the prober's",
            ProberNews::Verdict(Verdict::Unheard) => "timed out, and no other host answers the prober",
            ProberNews::NoneRuns => "no octavia-ovn-prober runs",
            _ => return news,
        };
        self.reasons.insert(member, reason.into());
        news
    }

    /// Returns why the member is not probed now, if it is not.
    fn order(
        &mut self,
        member: MemberId,
        order: &Order,
        port: &PortRow,
        probing: &Probing,
        northbound: &Northbound,
        topics: &mut Vec<About>,
    ) -> Option<ProberNews> {
        // A metadata port ends on the prober's own host.
        if port.kind == PortType::Localport || port.vip_of().is_some() || port.is_neutrons() {
            return Some(ProberNews::CannotGo("its port is no server's".into()));
        }
        let rows = northbound.prober_rows();
        topics.extend([About::Probers, About::Link(order.subnet)]);
        self.entries.insert(format!("{SUBNET}{}", order.subnet), json(&true));
        let link = match rows.link(order.subnet) {
            _ if !rows.has_probers() => return Some(ProberNews::NoneRuns),
            Some(Link::Ready(link)) => link,
            Some(Link::Refused(why)) => {
                return Some(ProberNews::CannotGo(format!("Neutron refuses the prober a port on its subnet: {why}")));
            }
            Some(Link::Begun) | None => return Some(ProberNews::NoVerdictYet),
        };
        if !link.address.contains(&order.address) || port.network() != Some(link.network) {
            return Some(ProberNews::CannotGo("its address is outside its subnet".into()));
        }
        topics.push(About::Port(link.id));
        let Some((uuid, _)) = northbound.port(link.id) else { return Some(ProberNews::NoVerdictYet) };

        self.links.insert(uuid);
        let number = (probing.check != Check::Ping).then_some(order.port);
        self.destinations.entry((link.id, number)).or_default().insert(order.address);
        self.entries.entry(format!("{POOL}{}", order.pool)).or_insert_with(|| json(probing));
        // Its silence would say nothing. The ACLs stay, since changing them costs `ovn-northd` much more.
        if port.is_a_servers() && port.is_up == Some(false) {
            return Some(ProberNews::NoVerdictYet);
        }
        self.entries.insert(format!("{MEMBER}{member}"), json(order));
        None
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
            name: probe_group_name(id),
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
