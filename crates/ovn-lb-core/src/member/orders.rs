//! Which of a load balancer's members the prober is sent to, and the ACLs that let it through to those alone.

use std::collections::{BTreeMap, BTreeSet};

use ovsdb_proto::Operation;
use uuid::Uuid;

use super::place::Place;
use super::reach::{Reach, Route, Way};
use crate::ovn::format::keys::json;
use crate::ovn::northbound::gate::Group;
use crate::ovn::northbound::rows::AclRow;
use crate::ovn::prober_rows::ProberRows;
use crate::ovn::prober_rows::records::{
    LinkPort, MEMBER, Method, Order, POOL, Probing, RowName, SUBNET, VERDICT, Verdict, probe_group_name,
};
use crate::ovn::replica::Text;
use crate::spec::{HealthMonitor, LoadBalancerId, MemberId, PoolId, SubnetId};

/// Above the rules of security groups, and below those of `allowed_cidrs`.
const PRIORITY: i64 = 1100;

/// What a load balancer wants of the prober. The default is nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Orders {
    entries: BTreeMap<String, String>,
    openings: BTreeMap<SubnetId, Opening>,
    /// Why members fail, or are not probed.
    pub reasons: BTreeMap<MemberId, String>,
}

/// What the ACLs let through on one subnet. Only `addresses` changes with the members, which costs `ovn-northd` little.
#[derive(Clone, Debug)]
struct Opening {
    row: Uuid,
    link: LinkPort,
    addresses: BTreeSet<String>,
}

/// A member that is to be probed.
pub(super) struct Visit<'a> {
    pub balancer: LoadBalancerId,
    pub pool: PoolId,
    pub monitor: &'a HealthMonitor,
    pub member: MemberId,
    pub place: &'a Place<'a>,
    pub port: u16,
}

/// What the prober can say about a member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ProberNews {
    /// OVN's probes decide.
    NotNeeded,
    /// With the reason.
    CannotGo(String),
    NoneRuns,
    NoVerdictYet,
    Verdict(Verdict),
}

impl Orders {
    /// Sends the prober to a member, if it has any business there.
    pub(super) fn send(&mut self, visit: &Visit<'_>, rows: &ProberRows) -> ProberNews {
        let news = match &visit.place.reach {
            Reach::NotNeeded => ProberNews::NotNeeded,
            Reach::Barred(why) => ProberNews::CannotGo((*why).into()),
            Reach::Via(route) => self.order(visit, route, rows),
        };
        if !visit.place.is_the_probers {
            return ProberNews::NotNeeded;
        }
        let reason = match &news {
            ProberNews::CannotGo(reason) | ProberNews::Verdict(Verdict::Failing(reason)) => reason,
            ProberNews::Verdict(Verdict::Unreachable) => "nothing answers, and the fault may be the prober's",
            ProberNews::Verdict(Verdict::Unheard) => "timed out, and no other host answers the prober",
            ProberNews::NoneRuns => "no octavia-ovn-prober runs that could reach it",
            _ => return news,
        };
        self.reasons.insert(visit.member, reason.into());
        news
    }

    /// Keeps the prober's port and ACLs on the subnet, also for a member that is not probed for now.
    pub(super) fn keep_way(&mut self, route: &Route) {
        self.entries.insert(format!("{SUBNET}{}", route.subnet), json(&true));
        if let Way::Open(row, link) = route.way {
            self.openings.entry(route.subnet).or_insert_with(|| Opening { row, link, addresses: BTreeSet::new() });
        }
    }

    fn order(&mut self, visit: &Visit<'_>, route: &Route, rows: &ProberRows) -> ProberNews {
        self.keep_way(route);
        match &route.way {
            Way::NoProber => return ProberNews::NoneRuns,
            Way::Closed(why) => return ProberNews::CannotGo(why.clone()),
            Way::Pending => return ProberNews::NoVerdictYet,
            Way::Open(..) => {}
        }
        let (Some(method), Some(opening)) = (Method::of(&visit.monitor.probe), self.openings.get_mut(&route.subnet))
        else {
            return ProberNews::NotNeeded;
        };
        let address = visit.place.address;
        opening.addresses.insert(address.to_string());
        let probing = || json(&Probing { method, timing: visit.monitor.timing });
        self.entries.entry(format!("{POOL}{}", visit.pool)).or_insert_with(probing);
        // Its silence would say nothing.
        if route.is_off {
            return ProberNews::NoVerdictYet;
        }
        let order =
            Order { pool: visit.pool, subnet: route.subnet, address, port: visit.port, host: route.host.clone() };
        self.entries.insert(format!("{MEMBER}{}", visit.member), json(&order));
        rows.verdict(visit.balancer, visit.member).map_or(ProberNews::NoVerdictYet, ProberNews::Verdict)
    }

    /// The prober's port is in no security group, so each match is needed both out of a port and into one.
    ///
    /// They are stateless. A member's stateless group would hide half of a tracked connection, and make it invalid.
    pub fn group(&self, id: LoadBalancerId) -> Option<Group> {
        let acls = self.openings.iter().flat_map(|(subnet, Opening { link, .. })| {
            let ip = if link.address.addr().is_ipv4() { "ip4" } else { "ip6" };
            let (members, mac) = (RowName::Addresses(id, *subnet), String::from(link.mac));
            let there = format!("inport == \"{}\" && {ip}.dst == ${members}", link.id);
            let back = format!("eth.dst == {mac} && {ip}.src == ${members}");
            [("from-lport", &there), ("from-lport", &back), ("to-lport", &there), ("to-lport", &back)].map(
                |(direction, condition)| AclRow {
                    direction: direction.into(),
                    action: "allow-stateless".into(),
                    condition: condition.clone(),
                    priority: PRIORITY,
                    ..AclRow::default()
                },
            )
        });
        (!self.openings.is_empty()).then(|| Group {
            name: probe_group_name(id),
            ports: self.openings.values().map(|opening| opening.row).collect(),
            acls: acls.collect(),
        })
    }

    /// What makes the address sets that the ACLs name hold the probed addresses.
    pub fn address_operations(&self, id: LoadBalancerId, rows: &ProberRows) -> Vec<Operation> {
        let (mut stored, mut operations): (BTreeMap<_, _>, _) = (rows.address_sets(id).collect(), Vec::new());
        for (subnet, Opening { addresses, .. }) in &self.openings {
            let name = RowName::Addresses(id, *subnet);
            let found = stored.remove(&name);
            if found.is_none() {
                operations.push(name.insert(Vec::new()));
            }
            if !found.unwrap_or_default().iter().eq(addresses) {
                operations.push(name.set_addresses(addresses));
            }
        }
        operations.extend(stored.into_keys().map(RowName::delete));
        operations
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
        let is_surplus = |key: &&str| match key.strip_prefix(VERDICT) {
            Some(member) => !self.entries.contains_key(&format!("{MEMBER}{member}")),
            None => [SUBNET, POOL, MEMBER].iter().any(|ours| key.starts_with(ours)) && !self.entries.contains_key(*key),
        };
        let remove: Vec<_> = stored.keys().map(Text::as_str).filter(is_surplus).map(String::from).collect();
        let wrong = self.entries.iter().filter(|(key, value)| stored.get(key.as_str()).is_none_or(|it| it != value));
        let set: Vec<_> = wrong.map(|(key, value)| (key.clone(), value.clone())).collect();
        (!set.is_empty() || !remove.is_empty()).then(|| name.edit(set, remove))
    }
}
