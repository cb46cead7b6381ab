//! Keeps the UDP flows of members that get no new ones.
//!
//! A UDP row has OVN forget the flows of every backend that leaves `vips`. So a member that drains stays there, *parked*:
//! under a check, OVN gives nothing new to an address without a mapping. A pool without a check gets one that probes
//! nobody. Mappings are by address, so a member cannot be parked while its address serves under a check of the same row.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use super::helpers::role_key;
use super::row::Pools;
use crate::member::assess::Subject;
use crate::member::place::stand_in;
use crate::member::pool::{AssessedPool, Placed};
use crate::member::standing::OpenConnections;
use crate::ovn::format::keys;
use crate::ovn::format::layout::{RowRole, made_up};
use crate::ovn::northbound::query::StoredRow;
use crate::ovn::northbound::rows::CheckRow;
use crate::ovn::replica::TextMap;
use crate::spec::{PoolId, PortId, Protocol, Timing};

/// The parked members of one row.
#[derive(Default)]
pub(super) struct Parking {
    parked: BTreeMap<PoolId, Vec<SocketAddr>>,
    /// The pools that have a check only for this.
    screened: BTreeSet<PoolId>,
    /// The addresses that serve in those, each with a port that does not have it.
    stand_ins: BTreeMap<IpAddr, PortId>,
}

impl Parking {
    pub fn of(subject: &Subject<'_>, protocol: Option<Protocol>, pools: &Pools<'_>) -> Self {
        let mut parking = Self::default();
        let drains = |it: &&Placed<'_>| it.standing.open == OpenConnections::Stay && !it.is_backend();
        let any_drains = pools.values().flat_map(|pool| &pool.members).any(|placed| drains(&placed));
        if protocol != Some(Protocol::Udp) || !subject.is_in_full_form() || !any_drains {
            return parking;
        }
        let listed: BTreeSet<_> = subject.rows_of(Protocol::Udp).flat_map(StoredRow::backends).collect();
        let is_checked = |pool: &&&AssessedPool<'_>| !pool.checked_ports.is_empty();
        let probed: BTreeSet<_> = pools.values().filter(is_checked).flat_map(|pool| addresses(pool)).collect();

        for (id, pool) in pools.iter().filter(|(_, pool)| pool.is_reached) {
            let serving: BTreeSet<_> = addresses(pool).collect();
            let is_mapped = |ip| serving.contains(&ip) || probed.contains(&ip) || parking.stand_ins.contains_key(&ip);
            let mut parked: Vec<_> = pool.members.iter().filter(drains).map(|it| it.member.socket()).collect();
            parked.retain(|backend| listed.contains(backend) && !is_mapped(backend.ip()));
            if parked.is_empty() {
                continue;
            }
            if pool.checked_ports.is_empty() {
                let is_taken = |ip: &IpAddr| probed.contains(ip) || parking.has_parked(*ip);
                // Where probes start offline, even a check that probes nobody would stop the pool for a moment.
                let is_safe = !subject.context.settings.probes_start_offline && !serving.iter().any(is_taken);
                let Some(stand_ins) = stand_ins(subject, pool).filter(|_| is_safe) else { continue };
                parking.stand_ins.extend(stand_ins);
                parking.screened.insert(*id);
            }
            parking.parked.insert(*id, parked);
        }
        parking
    }

    fn has_parked(&self, address: IpAddr) -> bool {
        self.parked.values().flatten().any(|backend| backend.ip() == address)
    }

    pub fn parked_in(&self, pool: PoolId) -> &[SocketAddr] {
        self.parked.get(&pool).map_or(&[], Vec::as_slice)
    }

    pub fn stand_in_ports(&self) -> impl Iterator<Item = PortId> {
        self.stand_ins.values().copied()
    }

    pub fn adjust(&self, mappings: &mut TextMap) {
        for backend in self.parked.values().flatten() {
            mappings.remove(&keys::host(backend.ip()));
        }
        for (address, port) in &self.stand_ins {
            mappings.insert(keys::host(*address), format!("{port}:{}", keys::host(made_up(*address))).into());
        }
    }

    /// The check that a VIP which leads to this pool needs, if it has no monitor's.
    pub fn check(&self, pool: PoolId, vip: SocketAddr) -> Option<CheckRow> {
        self.screened.contains(&pool).then(|| CheckRow {
            vip: vip.to_string(),
            options: keys::timing_options(Timing::default()),
            external_ids: role_key(RowRole::Draining),
        })
    }
}

fn addresses(pool: &AssessedPool<'_>) -> impl Iterator<Item = IpAddr> {
    pool.members.iter().filter(|placed| placed.is_backend()).map(|placed| placed.member.address.ip())
}

/// `None` unless every backend has one.
fn stand_ins(subject: &Subject<'_>, pool: &AssessedPool<'_>) -> Option<BTreeMap<IpAddr, PortId>> {
    let backends = pool.members.iter().filter(|placed| placed.is_backend());
    backends.map(|it| Some((it.member.address.ip(), stand_in(subject, it.place.port.map(|(id, _)| id))?))).collect()
}
