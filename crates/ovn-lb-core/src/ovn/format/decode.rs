//! From rows back to the spec.

use std::collections::BTreeSet;
use std::str::FromStr;

use super::keys;
use super::keys::Key;
use super::marker::{Marker, MarkerState};
use crate::octavia::OperatingStatus;
use crate::ovn::northbound::Northbound;
use crate::ovn::northbound::query::StoredRow;
use crate::ovn::replica::{Text, TextMap};
use crate::spec::address::is_unicast;
use crate::spec::{HealthMonitor, Listener, LoadBalancer, LoadBalancerId, MemberId, Pool, Probe, Vip};

/// What Northbound says about a load balancer, and how far that can be trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stored {
    /// There are no rows.
    Absent,
    /// The rows are as this crate wrote them, and hold the whole spec.
    Marked(LoadBalancer),
    /// The rows are the Python provider's: good for keeping traffic as it is, but without weights and the like.
    Unmarked(LoadBalancer),
    /// Someone else has changed what the rows ask for. Only Octavia knows whether rightly.
    Edited(LoadBalancer),
    /// The rows cannot be decoded.
    Damaged(Damage),
    /// A later release wrote the rows, in this version of the marker.
    Newer(u32),
}

impl Stored {
    /// Whether the rows must be rebuilt from Octavia.
    pub fn needs_octavia(&self) -> bool {
        matches!(self, Self::Absent | Self::Edited(_) | Self::Damaged(_))
    }

    /// How much of the rows their own spec may rewrite.
    pub fn authority(&self) -> Authority {
        if matches!(self, Self::Unmarked(_)) { Authority::DerivedOnly } else { Authority::Full }
    }

    /// The spec of the Python provider's rows, if a repair may leave them as they ask to be.
    ///
    /// It may not where Octavia has `allowed_cidrs`: rows rebuilt after a rollback would leave that listener open.
    /// Nor may it where the row of one protocol is lost, which the others do not show.
    pub fn spared(&self, in_octavia: Option<&LoadBalancer>) -> Option<&LoadBalancer> {
        let Self::Unmarked(spec) = self else { return None };
        let falls_short =
            |whole: &LoadBalancer| whole.limits_clients() || !whole.protocols().is_subset(&spec.protocols());
        (!in_octavia.is_some_and(falls_short)).then_some(spec)
    }

    /// What the rows describe, trustworthy or not. It may lack `allowed_cidrs`, so a plan made from it can open them.
    pub fn unverified_spec(&self) -> Option<&LoadBalancer> {
        match self {
            Self::Marked(spec) | Self::Unmarked(spec) | Self::Edited(spec) => Some(spec),
            Self::Absent | Self::Damaged(_) | Self::Newer(_) => None,
        }
    }
}

/// Where a spec came from, which decides how much of the rows it may rewrite.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Authority {
    /// A request, or rows with a marker: everything is written, the marker too.
    #[default]
    Full,
    /// Octavia, outside a request: the marker comes only with a repair, or if the spec needs it.
    Repair,
    /// Unmarked rows: only what is derived may change.
    DerivedOnly,
}

/// Why rows cannot be decoded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    /// A key of `external_ids`.
    #[error("the key {0:?} is missing or malformed")]
    Key(String),
    /// A health check row.
    #[error("a health check is missing, or has malformed ids or options")]
    Check,
    /// What is there twice, or differs between the rows.
    #[error("the rows disagree about {0}")]
    Contradiction(&'static str),
}

/// Reads a load balancer's rows. No content makes it fail or panic.
pub fn decode(northbound: &Northbound, id: LoadBalancerId) -> Stored {
    let (rows, helpers): (Vec<_>, Vec<_>) = northbound.rows_of(id).into_iter().partition(StoredRow::is_serving);
    let read = |row: &StoredRow<'_>| Marker::read(row.row, row.checks.iter().map(|check| check.1));
    let [readings, of_helpers] = [&rows, &helpers].map(|rows| rows.iter().map(read).collect::<Vec<_>>());
    if let Some(MarkerState::Newer(version)) =
        readings.iter().chain(&of_helpers).find(|reading| matches!(reading, MarkerState::Newer(_)))
    {
        return Stored::Newer(*version);
    }
    let spec = match whole(id, &rows, &readings) {
        Ok(Some(spec)) => spec,
        Ok(None) => return Stored::Absent,
        Err(damage) => return Stored::Damaged(damage),
    };
    // An ACL is never removed on the rows' word alone.
    let has_unexplained_acls = northbound.has_access_rules(id) && !spec.limits_clients();
    let protocols = spec.protocols();
    let is_current = |(row, reading): (&StoredRow<'_>, &MarkerState)| {
        let siblings = rows.iter().filter(|other| other.row.protocol == row.row.protocol).count();
        matches!(reading, MarkerState::Current(it) if it.protocols == protocols && it.siblings.unwrap_or(1) == siblings)
    };
    if has_unexplained_acls {
        Stored::Edited(spec)
    } else if helpers.is_empty() && readings.iter().all(|reading| matches!(reading, MarkerState::Absent)) {
        Stored::Unmarked(spec)
    } else if rows.iter().zip(&readings).all(is_current) {
        Stored::Marked(spec)
    } else {
        Stored::Edited(spec)
    }
}

/// The monitored members that the Python provider's rows do not list as backends, nor as disabled.
///
/// Its release 6.0.1 overwrites a disabled member's status with a probe's result, so only Octavia knows which they are.
pub(crate) fn unlisted_members(northbound: &Northbound, spec: &LoadBalancer) -> BTreeSet<MemberId> {
    let (rows, mut unlisted) = (northbound.rows_of(spec.id), BTreeSet::new());
    for (id, pool) in spec.pools.iter().filter(|(_, pool)| spec.enabled && pool.enabled && pool.monitor.is_some()) {
        if spec.listeners_of(*id).any(|(_, listener)| listener.enabled) {
            let of_protocol = rows.iter().filter(|row| row.protocol() == pool.protocol);
            let listed: BTreeSet<_> = of_protocol.flat_map(StoredRow::backends).collect();
            let is_due = |address| is_unicast(address) && spec.has_family_of(address);
            let members = pool.members.iter().filter(|(_, it)| it.enabled && is_due(it.address.ip()));
            unlisted.extend(members.filter(|(_, it)| !listed.contains(&it.socket())).map(|(id, _)| *id));
        }
    }
    unlisted
}

fn whole(id: LoadBalancerId, rows: &[StoredRow<'_>], readings: &[MarkerState]) -> Result<Option<LoadBalancer>, Damage> {
    let mut whole: Option<LoadBalancer> = None;
    for (row, reading) in rows.iter().zip(readings) {
        let mut part = part(id, row)?;
        match reading {
            MarkerState::Current(marker) | MarkerState::Stale(marker) => marker.restore(&mut part),
            MarkerState::Malformed => return Err(Damage::Key(keys::MARKER.into())),
            MarkerState::Absent | MarkerState::Newer(_) => {}
        }
        match &mut whole {
            Some(whole) => {
                if whole.enabled != part.enabled && readings.iter().all(|it| matches!(it, MarkerState::Absent)) {
                    // The Python provider gives a new protocol's row the state of its first child, and serves it so.
                    let disabled = if part.enabled { &mut *whole } else { &mut part };
                    disabled.enabled = true;
                    disabled.listeners.values_mut().for_each(|listener| listener.enabled = false);
                }
                let is_split =
                    matches!(reading, MarkerState::Current(it) | MarkerState::Stale(it) if it.siblings.is_some());
                join(whole, part, is_split)?;
            }
            None => whole = Some(part),
        }
    }
    Ok(whole)
}

fn join(whole: &mut LoadBalancer, part: LoadBalancer, is_split: bool) -> Result<(), Damage> {
    let addresses = |spec: &LoadBalancer| spec.vips().map(|vip| vip.address).collect::<Vec<_>>();
    let contradiction = if whole.enabled != part.enabled {
        "the administrative state"
    } else if addresses(whole) != addresses(&part) {
        "the VIPs"
    } else if !is_split && !whole.protocols().is_disjoint(&part.protocols()) {
        "which of them serves a protocol"
    } else if part.listeners.keys().any(|id| whole.listeners.contains_key(id))
        || part.pools.keys().any(|id| whole.pools.contains_key(id))
    {
        "the protocol of a listener or pool"
    } else {
        whole.project = whole.project.take().or(part.project);
        whole.listeners.extend(part.listeners);
        whole.pools.extend(part.pools);
        return Ok(());
    };
    Err(Damage::Contradiction(contradiction))
}

fn bad(key: &str) -> Damage {
    Damage::Key(key.chars().take(80).collect())
}

fn values<T: FromStr>(ids: &TextMap, key: &str) -> Result<Vec<T>, Damage> {
    keys::items(ids.get(key).map_or("", Text::as_str)).map(|item| item.parse().map_err(|_| bad(key))).collect()
}

/// What one row says in the Python provider's format.
fn part(id: LoadBalancerId, stored: &StoredRow<'_>) -> Result<LoadBalancer, Damage> {
    let ids = &stored.row.external_ids;
    let vip = |address, port| Vip { address, port, subnet: None, network: None };
    let address = values(ids, keys::VIP)?.pop().ok_or_else(|| bad(keys::VIP))?;
    let mut part = LoadBalancer::new(id, vip(address, values(ids, keys::VIP_PORT)?.pop()));
    part.project = stored.row.project().map(Into::into);
    let mut ports = values(ids, keys::ADDITIONAL_PORTS)?.into_iter();
    part.additional_vips = values(ids, keys::ADDITIONAL_VIPS)?.into_iter().map(|ip| vip(ip, ports.next())).collect();
    part.enabled = ids.get(keys::ENABLED).and_then(|text| keys::parse_bool(text)).ok_or_else(|| bad(keys::ENABLED))?;

    let protocol = stored.protocol();
    let statuses = keys::member_statuses(ids).ok_or_else(|| bad(keys::MEMBER_STATUS))?;
    for (key, value) in ids {
        let is_repeat = match Key::parse(key) {
            Some(Ok(Key::Listener(id, enabled))) => {
                let (port, pool) = keys::parse_listener(value).ok_or_else(|| bad(key))?;
                part.listeners.insert(id, Listener { enabled, ..Listener::new(protocol, port, pool) }).is_some()
            }
            Some(Ok(Key::Pool(id, enabled))) => {
                let members = keys::parse_members(value).collect::<Option<_>>().ok_or_else(|| bad(key))?;
                let mut pool = Pool { enabled, members, ..Pool::new(protocol) };
                for (id, member) in &mut pool.members {
                    member.enabled = statuses.get(id) != Some(&OperatingStatus::Offline);
                }
                part.pools.insert(id, pool).is_some()
            }
            Some(Err(_)) | None => false,
        };
        if is_repeat {
            return Err(Damage::Contradiction("whether a listener or pool is enabled"));
        }
    }
    for listener in part.listeners.values_mut() {
        listener.default_pool.take_if(|pool| !part.pools.contains_key(pool));
    }
    add_monitors(&mut part, stored)?;
    Ok(part)
}

fn add_monitors(part: &mut LoadBalancer, stored: &StoredRow<'_>) -> Result<(), Damage> {
    let mut unseen: BTreeSet<_> = keys::monitors(&stored.row.external_ids).ok_or_else(|| bad(keys::MONITORS))?;
    let checked_ports = stored.checked_ports();
    for (_, check) in stored.checks.iter().filter(|(_, check)| check.is_a_monitors()) {
        let id = |key| check.external_ids.get(key).map_or("", Text::as_str);
        let (Ok(monitor), Ok(pool), Some(timing)) =
            (id(keys::CHECK_MONITOR).parse(), id(keys::CHECK_POOL).parse(), keys::parse_timing(&check.options))
        else {
            return Err(Damage::Check);
        };
        unseen.remove(&monitor);
        // The Python provider leaves checks where they are when a listener changes its pool.
        let ports: BTreeSet<_> = part.listeners_of(pool).map(|(_, listener)| listener.port).collect();
        let enabled = ports.is_empty() || !ports.is_disjoint(&checked_ports);
        let slot = &mut part.pools.get_mut(&pool).ok_or(Damage::Check)?.monitor;
        let known = slot.get_or_insert(HealthMonitor {
            id: monitor,
            enabled,
            probe: Probe::Connect(stored.protocol()),
            timing,
        });
        if (known.id, known.timing) != (monitor, timing) {
            return Err(Damage::Contradiction("a pool's health monitor"));
        }
    }
    if unseen.is_empty() { Ok(()) } else { Err(Damage::Check) }
}
