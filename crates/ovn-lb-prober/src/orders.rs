//! The prober's replica of Northbound, and the members that it finds there.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;

use ovn_lb_core::prober::{Changed, Prober, ProberRows, Readiness, RowName};
use ovn_lb_core::{LoadBalancerId, MemberId};
use ovsdb_proto::{Monitor, Replica, Schema, Updates};
use parking_lot::Mutex;

use crate::engine::{Location, Medium, Standing, Target};
use crate::switch::Duties;

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Default)]
pub struct Shared {
    pub rows: ProberRows,
    /// Load balancers whose orders the engine has yet to get.
    pub new_orders: BTreeSet<LoadBalancerId>,
    /// Those whose stored verdicts may differ from the engine's.
    pub to_compare: BTreeSet<LoadBalancerId>,
}

pub struct Feed(pub Arc<Mutex<Shared>>);

impl Replica for Feed {
    fn monitors(&mut self, _: &Schema) -> Vec<Monitor> {
        vec![ProberRows::monitor()]
    }

    fn replace(&mut self, snapshot: Updates<'_>) -> Result<(), Failure> {
        let mut loaded = ProberRows::default();
        loaded.update(snapshot)?;
        let Shared { rows, new_orders, .. } = &mut *self.0.lock();
        new_orders.extend(rows.load_balancers().chain(loaded.load_balancers()));
        *rows = loaded;
        Ok(())
    }

    fn update(&mut self, changes: Updates<'_>) -> Result<(), Failure> {
        let Shared { rows, new_orders, to_compare } = &mut *self.0.lock();
        for Changed { name, only_verdicts } in rows.update(changes)? {
            match name {
                RowName::Orders(id) if only_verdicts => to_compare.extend([id]),
                RowName::Orders(id) => new_orders.extend([id]),
                RowName::Link(subnet) => new_orders.extend(rows.users_of(subnet)),
                RowName::Prober(_) | RowName::Trunk(_) | RowName::Addresses(..) | RowName::Meters => {}
            }
        }
        Ok(())
    }
}

pub fn duties(rows: &ProberRows, own: &Prober) -> Duties {
    rows.duties_of(&own.chassis).filter_map(|number| Some((number, rows.trunk(number)?.parent))).collect()
}

pub fn standing(rows: &ProberRows, own: &Prober, duties: &Duties) -> Standing {
    let subnets = rows.linked_subnets().filter(|subnet| duties.contains_key(&rows.trunk_of(*subnet)));
    let networks: BTreeSet<_> = subnets.filter_map(|subnet| rows.physical_network_of(subnet)).collect();
    let could_take_over = |(other, is_alive): (Prober, bool)| {
        is_alive
            && other.chassis != own.chassis
            && other.readiness != Readiness::Leaving
            && networks.iter().all(|network| other.reaches(Some(network)))
    };
    Standing {
        has_standby: rows.probers().any(could_take_over),
        is_on_trial: duties.keys().any(|number| rows.is_on_trial(*number)),
    }
}

/// Those of a load balancer's members that are this prober's to probe.
pub fn targets(rows: &ProberRows, id: LoadBalancerId, own: &Prober, duties: &Duties) -> BTreeMap<MemberId, Target> {
    let pools: BTreeMap<_, _> = rows.pools(id).map(|(pool, probing)| (pool, Arc::new(probing))).collect();
    let way_to = |subnet| {
        let (trunk, medium) = (rows.trunk_of(subnet), rows.physical_network_of(subnet));
        let is_ours = duties.contains_key(&trunk) && own.reaches(medium.as_deref());
        let medium: Medium = medium.map(Arc::from);
        Some((trunk, medium, rows.link_port(subnet).filter(|_| is_ours)?))
    };
    let mut ways = BTreeMap::new();
    let targets = rows.orders(id).filter_map(|(member, order)| {
        let (trunk, medium, link) = ways.entry(order.subnet).or_insert_with(|| way_to(order.subnet)).clone()?;
        let (address, probing) = (SocketAddr::new(order.address, order.port), pools.get(&order.pool)?.clone());
        let location = match order.host {
            Some(host) if host == own.host => Location::Local,
            host => Location::Remote(host),
        };
        Some((member, Target { trunk, medium, link, address, probing, location, stored: rows.verdict(id, member) }))
    });
    targets.collect()
}
