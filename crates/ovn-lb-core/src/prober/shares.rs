//! How probers share the work. A subnet's port belongs to one trunk, and each trunk to one prober at a time.
//!
//! A trunk's subnets are all on one physical network, or all on none, so that a chassis can serve all or none of them.

use std::collections::{BTreeMap, BTreeSet};

use ovsdb_proto::Operation;

use crate::ovn::Northbound;
use crate::ovn::format::keys::json;
use crate::ovn::prober_rows::ProberRows;
use crate::ovn::prober_rows::records::{
    Link, ON_DUTY, ON_TRIAL, PHYSICAL_NETWORK, Prober, RECORD, Readiness, RowName, TRUNK, TrunkNumber,
};
use crate::spec::{PortId, SubnetId};

/// The most trunks, and so the TAPs of each prober.
pub const TRUNKS: u8 = 16;
/// Beyond this many, a trunk is made only where none has room. The rest are kept for that.
const TRUNKS_FOR_SHARING: usize = 8;
const VLANS: u16 = 4094;

#[derive(Default)]
struct Share {
    chassis: Option<String>,
    subnets: usize,
    /// `None` stands for the tunnels.
    physical_networks: BTreeSet<Option<String>>,
}

impl Share {
    fn is_with(&self, prober: &Prober) -> bool {
        self.chassis.as_ref() == Some(&prober.chassis)
    }

    fn networks_beyond(&self, prober: &Prober) -> usize {
        self.physical_networks.iter().filter(|network| !prober.reaches(network.as_deref())).count()
    }
}

struct Shares(BTreeMap<TrunkNumber, Share>);

impl Shares {
    fn of(rows: &ProberRows) -> Self {
        // A trunk's parent suits one physical network, also while it has no subport.
        let empty = |number| Share {
            chassis: rows.on_duty(number).map(|it| it.chassis),
            subnets: 0,
            physical_networks: [rows.physical_network_of_trunk(number)].into(),
        };
        let mut shares: BTreeMap<_, _> = rows.trunk_numbers().map(|number| (number, empty(number))).collect();
        for subnet in rows.linked_subnets().filter(|subnet| rows.link_port(*subnet).is_some()) {
            if let Some(share) = shares.get_mut(&rows.trunk_of(subnet)) {
                share.subnets += 1;
                share.physical_networks.insert(rows.physical_network_of(subnet));
            }
        }
        Self(shares)
    }

    fn load_of(&self, prober: &Prober) -> usize {
        self.0.values().filter(|share| share.is_with(prober)).map(|share| share.subnets).sum()
    }

    fn can_serve(&self, prober: &Prober) -> bool {
        self.0.keys().all(|number| number.0 < prober.taps.max(1))
    }

    /// Whether the trunk is better off with `other` than with the prober that has it.
    fn is_better_with(&self, share: &Share, holder: &Prober, other: &Prober) -> bool {
        let drawbacks = |prober: &Prober| (share.networks_beyond(prober), prober.readiness == Readiness::Leaving);
        let other_is_idle = other.readiness == Readiness::Ready && self.load_of(other) == 0;
        let holder_has_more = share.subnets > 0 && self.load_of(holder) > share.subnets;
        drawbacks(other) < drawbacks(holder)
            || (drawbacks(other) == drawbacks(holder) && other_is_idle && holder_has_more)
    }
}

/// Moves trunks away from probers that are lost, leaving or unfit for them, and to those that have nothing to do.
pub(super) fn reassign(rows: &ProberRows, alive: &[Prober]) -> Vec<Operation> {
    let (mut shares, mut operations) = (Shares::of(rows), Vec::new());
    let able: Vec<_> = alive.iter().filter(|prober| shares.can_serve(prober)).collect();
    for number in rows.trunk_numbers() {
        let Some(share) = shares.0.get(&number) else { continue };
        let rank = |prober: &&&Prober| (share.networks_beyond(prober), prober.readiness, shares.load_of(prober));
        let Some(best) = able.iter().min_by_key(rank) else { continue };
        let holder = able.iter().find(|prober| share.is_with(prober));
        if holder.is_none_or(|holder| shares.is_better_with(share, holder, best)) {
            let entries = vec![(ON_DUTY.into(), json(&best.chassis)), (ON_TRIAL.into(), json(&holder.is_some()))];
            operations.push(RowName::Trunk(number).edit(entries, Vec::new()));
            shares.0.entry(number).or_default().chassis = Some(best.chassis.clone());
        }
    }
    operations
}

/// The trunk that a subnet's new port is to join.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Berth {
    pub number: TrunkNumber,
    pub prober: Prober,
}

/// `None` while no prober that is alive has the physical network, or no trunk has room.
pub fn berth_for(rows: &ProberRows, physical_network: Option<&str>) -> Option<Berth> {
    let alive: Vec<_> = rows.probers().filter(|(_, is_alive)| *is_alive).map(|(prober, _)| prober).collect();
    if !alive.iter().any(|prober| prober.reaches(physical_network)) {
        return None;
    }
    let shares = Shares::of(rows);
    let able = || alive.iter().filter(|prober| prober.reaches(physical_network) && shares.can_serve(prober));
    let rank = |prober: &Prober| (prober.readiness, shares.load_of(prober));
    let best = able().min_by_key(|prober| rank(prober))?;

    let with_room = shares.0.iter().filter(|(_, share)| share.subnets < VLANS.into());
    let mut with_room: Vec<_> =
        with_room.filter_map(|(number, share)| Some((*number, share, able().find(|it| share.is_with(it))?))).collect();
    with_room.sort_by_key(|(_, _, prober)| rank(prober));
    let is_alike = |share: &Share| share.physical_networks.iter().all(|it| it.as_deref() == physical_network);
    let alike = with_room.iter().find(|(_, share, _)| is_alike(share));

    let taps = alive.iter().map(|prober| prober.taps.clamp(1, TRUNKS)).min()?;
    let new = (0..taps).map(TrunkNumber).find(|number| !shares.0.contains_key(number));
    let shares_more = rank(best) == (Readiness::Ready, 0) && shares.0.len() < TRUNKS_FOR_SHARING;
    let (number, prober) = match (alike, new) {
        (Some((_, _, holder)), Some(new)) if shares_more && shares.load_of(holder) > 0 => (new, best),
        (Some((number, _, holder)), _) => (*number, *holder),
        (None, Some(new)) => (new, best),
        (None, None) => with_room.first().map(|(number, _, holder)| (*number, *holder))?,
    };
    Some(Berth { number, prober: prober.clone() })
}

/// Records where a subnet's port is about to be made, if anywhere, and makes the row of a new trunk.
pub fn begin_link(
    rows: &ProberRows,
    subnet: SubnetId,
    physical_network: Option<&str>,
    berth: Option<&Berth>,
) -> Vec<Operation> {
    let (name, mut operations) = (RowName::Link(subnet), Vec::new());
    if !rows.has(name) {
        operations.push(name.insert(vec![(RECORD.into(), json(&Link::Begun))]));
    }
    if rows.physical_network_of(subnet).as_deref() != physical_network {
        operations.push(name.edit(vec![(PHYSICAL_NETWORK.into(), json(&physical_network))], Vec::new()));
    }
    let Some(Berth { number, prober }) = berth else { return operations };
    if rows.trunk_of(subnet) != *number {
        operations.push(name.edit(vec![(TRUNK.into(), json(number))], Vec::new()));
    }
    if !rows.has(RowName::Trunk(*number)) {
        let entries = vec![(ON_DUTY.into(), json(&prober.chassis)), (PHYSICAL_NETWORK.into(), json(&physical_network))];
        operations.push(RowName::Trunk(*number).insert(entries));
    }
    operations
}

/// Whether a subnet's port is on a trunk whose prober cannot reach it, while another could. That trunk is a mixed one,
/// from before probers told their physical networks.
pub fn is_misplaced(rows: &ProberRows, subnet: SubnetId) -> bool {
    let Some(network) = rows.physical_network_of(subnet) else { return false };
    rows.on_duty(rows.trunk_of(subnet)).is_some_and(|holder| !holder.reaches(Some(&network)))
        && berth_for(rows, Some(&network)).is_some()
}

/// The subnets that have a port on a physical network, and no record of which.
pub fn links_without_physical_network(northbound: &Northbound) -> Vec<SubnetId> {
    let rows = northbound.prober_rows();
    let is_physical =
        |subnet: &SubnetId| rows.link_port(*subnet).is_some_and(|port| northbound.is_physical(port.network));
    rows.linked_subnets().filter(is_physical).filter(|subnet| rows.physical_network_of(*subnet).is_none()).collect()
}

/// The VLAN for a new subport of a trunk. Starting anywhere makes it rare that one tenant's number goes straight to
/// another.
pub fn free_vlan(port: PortId, used: &BTreeSet<u16>) -> Option<u16> {
    let start = port.0.as_fields().1 % VLANS;
    (0..VLANS).map(|step| 1 + (start + step) % VLANS).find(|vlan| !used.contains(vlan))
}
