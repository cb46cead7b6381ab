//! A serving `Load_Balancer` row with its checks.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use super::attachments::Attachment;
use super::floating::Floating;
use super::hashing;
use super::lists::{Candidate, Lineup, Presence};
use super::parking::Parking;
use crate::member::assess::Assessment;
use crate::member::place::Place;
use crate::member::pool::{AssessedPool, Placed};
use crate::octavia::OperatingStatus;
use crate::ovn::format::keys;
use crate::ovn::format::keys::Key;
use crate::ovn::format::layout::{HashedBy, Share};
use crate::ovn::format::marker::Marker;
use crate::ovn::northbound::rows::{BalancerRow, CheckRow};
use crate::ovn::replica::TextMap;
use crate::spec::address::{is_unicast, same_family};
use crate::spec::{HealthMonitor, LoadBalancer, PoolId, Protocol};
use crate::topic::About;

/// Holds our own keys and options only.
#[derive(Clone, Debug)]
pub(crate) struct WantedRow {
    pub row: BalancerRow,
    pub checks: Vec<CheckRow>,
}

pub(super) struct Renderer<'a> {
    pub spec: &'a LoadBalancer,
    pub assessment: &'a Assessment<'a>,
    pub floating: &'a Floating,
    pub attachments: &'a [Attachment],
}

pub(super) type Pools<'a> = BTreeMap<PoolId, &'a AssessedPool<'a>>;

/// For each VIP, its list.
type Lists = BTreeMap<String, String>;

impl Renderer<'_> {
    /// The share's serving row, and any helper row that leads clients too. Without a marker, the row stays as the
    /// Python provider would write it.
    pub fn rows(&self, share: &Share, marker: Option<&Marker>, topics: &mut Vec<About>) -> Vec<WantedRow> {
        let subject = &self.assessment.subject;
        let pools = self.assessment.pools.iter().filter(|(id, _)| share.pools.contains(id));
        let pools: Pools<'_> = pools.map(|(id, assessed)| (*id, assessed)).collect();
        let addresses = self.floating.addresses();
        let parking = Parking::of(subject, share.protocol, &pools);
        topics.extend(parking.stand_in_ports().map(About::Port));

        let row = BalancerRow {
            name: self.spec.id.to_string(),
            protocol: share.protocol.map(|protocol| protocol.to_string()).unwrap_or_default(),
            ip_port_mappings: mappings(pools.values().flat_map(|assessed| &assessed.members).map(|it| &it.place)),
            external_ids: self.external_ids(share, &pools),
            ..BalancerRow::default()
        };
        let checks = pools.iter().flat_map(|(id, assessed)| checks(*id, assessed, &addresses)).collect();
        let mut wanted = WantedRow { row, checks };
        parking.adjust(&mut wanted.row.ip_port_mappings);
        self.add_vips(&mut wanted, share, &pools, &parking);
        // Switching it off flushes every flow, so a rollback leaves it as it is.
        if share.protocol == Some(Protocol::Udp) && !subject.context.settings.form.is_plain() {
            wanted.row.options.insert(keys::FLUSH.into(), "true".into());
        }
        let Some(marker) = marker else {
            wanted.row.vips.retain(|_, backends| !backends.is_empty());
            return vec![wanted];
        };

        wanted.row.options.insert(keys::REJECT.into(), "true".into());
        let for_ipv6 = hashing::apply(&mut wanted, share.hashing, subject);
        if let Some(project) = self.spec.project.as_ref().filter(|_| subject.is_in_full_form()) {
            wanted.row.external_ids.insert(keys::PROJECT.into(), project.as_str().into());
        }
        wanted.row.external_ids.insert(keys::MARKER.into(), marker.seal(&wanted.row, wanted.checks.iter()).into());
        [wanted].into_iter().chain(for_ipv6).collect()
    }

    /// A key without backends refuses new connections at once, and keeps the old ones going.
    fn add_vips(&self, wanted: &mut WantedRow, share: &Share, pools: &Pools<'_>, parking: &Parking) {
        let subject = &self.assessment.subject;
        let addresses: Vec<_> = self.floating.addresses().into_iter().filter(|it| is_unicast(*it)).collect();
        let mut places = Lists::new();
        for listener in share.listeners.iter().filter_map(|id| self.spec.listeners.get(id)) {
            let is_open = listener.enabled && subject.is_open;
            // OVN would track a UDP flow to an address without a key as one that is not to be balanced, for good.
            let needs_key_anyway = listener.protocol == Protocol::Udp && subject.is_in_full_form();
            if !is_open && !needs_key_anyway {
                continue;
            }
            let pool = listener.default_pool.and_then(|id| pools.get_key_value(&id));
            for vip in addresses.iter().map(|address| SocketAddr::new(*address, listener.port)) {
                let mut list = String::new();
                if let Some((id, assessed)) = pool.filter(|(_, assessed)| is_open && assessed.pool.enabled) {
                    list = self.list(vip, share.hashing.by, assessed, parking.parked_in(*id), &mut places);
                    wanted.checks.extend(parking.check(*id, vip));
                }
                wanted.row.vips.insert(vip.to_string().into(), list.into());
            }
        }
        if !places.is_empty() {
            wanted.row.external_ids.insert(keys::PLACES.into(), keys::json(&places).into());
        }
    }

    /// The backends of one VIP. `places` gets the order to which they return, if that is another.
    fn list(
        &self,
        vip: SocketAddr,
        hashed_by: HashedBy,
        assessed: &AssessedPool<'_>,
        parked: &[SocketAddr],
        places: &mut Lists,
    ) -> String {
        let (subject, key) = (&self.assessment.subject, vip.to_string());
        let rows = || subject.rows_of(assessed.pool.protocol).map(|stored| stored.row);
        let members = assessed.members.iter().filter(|placed| same_family(placed.member.address.ip(), vip.ip()));
        let candidates: Vec<_> = members.filter_map(|placed| self.candidate(placed)).collect();
        let stored = rows().find_map(|row| row.vips.get(key.as_str())).map(|list| keys::items(list).collect());
        let limit = subject.context.settings.limits.list_entries;
        let lineup = Lineup { candidates: &candidates, stored: stored.unwrap_or_default(), limit };

        let stored_places;
        let mut entries = match hashed_by {
            HashedBy::Datapath => lineup.for_slots(),
            HashedBy::Addresses if subject.is_in_full_form() => {
                stored_places =
                    rows().find_map(|row| keys::map_at::<Lists>(&row.external_ids, keys::PLACES).remove(&key));
                let sticky = lineup.sticky(stored_places.as_deref().map(|list| keys::items(list).collect()));
                if sticky.places != sticky.entries {
                    places.insert(key, sticky.places.join(","));
                }
                sticky.entries
            }
            HashedBy::Addresses | HashedBy::AddressesAndPorts => lineup.plain(),
        };
        let parked = parked.iter().filter(|backend| same_family(backend.ip(), vip.ip()));
        let parked: Vec<_> = parked.take(limit.saturating_sub(entries.len())).map(SocketAddr::to_string).collect();
        entries.extend(parked.iter().map(String::as_str));
        entries.join(",")
    }

    fn candidate(&self, placed: &Placed<'_>) -> Option<Candidate> {
        let presence = if placed.serves() {
            Presence::Serving
        } else if placed.is_backend() {
            Presence::Avoided
        } else if placed.is_on_duty {
            Presence::Absent
        } else {
            return None;
        };
        let had_failed = self.assessment.subject.recorded(placed.id) == Some(OperatingStatus::Error);
        Some(Candidate {
            backend: placed.member.socket().to_string(),
            weight: placed.member.weight,
            presence,
            had_failed,
        })
    }

    fn external_ids(&self, share: &Share, pools: &Pools<'_>) -> TextMap {
        let Self { spec, assessment, floating, attachments } = self;
        let members = || pools.values().flat_map(|assessed| &assessed.members);
        let statuses: keys::MemberStatuses = members().map(|placed| (placed.id, placed.stored_status())).collect();
        let of_backups: keys::MemberStatuses = members().filter_map(|it| Some((it.id, it.backup_status()?))).collect();
        let monitors: Vec<_> = pools.values().filter_map(|assessed| Some(assessed.pool.monitor.as_ref()?.id)).collect();
        let mut switches = BTreeMap::<_, usize>::new();
        for network in
            spec.vips().map(|_| assessment.subject.vip_network).chain(members().map(|m| m.place.network)).flatten()
        {
            *switches.entry(format!("neutron-{network}")).or_default() += 1;
        }
        // The Python provider has room for one floating IP of the primary VIP. It serves any in the other key too.
        let primary = floating.by_vip.get(&spec.vip.address).and_then(BTreeSet::first);
        let other_floating = floating.by_vip.values().flatten().filter(|address| Some(*address) != primary);
        let routers = attachments.iter().filter(|it| it.is_router && !it.needs_excerpt());
        let additional = || spec.additional_vips.iter();

        let fixed = [
            (keys::ENABLED, keys::bool_text(spec.enabled).into()),
            (keys::VIP, spec.vip.address.to_string()),
            (keys::VIP_PORT, keys::list(spec.vip.port)),
            (keys::VIP_FLOATING, keys::list(primary)),
            (keys::ADDITIONAL_VIPS, keys::list(additional().map(|vip| vip.address))),
            (keys::ADDITIONAL_PORTS, keys::list(additional().filter_map(|vip| vip.port))),
            (keys::ADDITIONAL_FLOATING, keys::list(other_floating)),
            (keys::MEMBER_STATUS, if statuses.is_empty() { String::new() } else { keys::json(&statuses) }),
            (keys::BACKUP_STATUS, if of_backups.is_empty() { String::new() } else { keys::json(&of_backups) }),
            (keys::MONITORS, if monitors.is_empty() { String::new() } else { keys::json(&monitors) }),
            (keys::SWITCHES, keys::json(&switches)),
            (keys::ROUTERS, keys::list(routers.map(|router| &router.name))),
        ];
        let present = fixed.into_iter().filter(|(_, value)| !value.is_empty());
        let mut ids: TextMap = present.map(|(key, value)| (key.into(), value.into())).collect();
        for (id, listener) in spec.listeners.iter().filter(|(id, _)| share.listeners.contains(id)) {
            ids.insert(Key::Listener(*id, listener.enabled).text().into(), keys::listener_value(listener).into());
        }
        for (id, assessed) in pools {
            let members = assessed.members.iter().map(|placed| (placed.id, &placed.member));
            ids.insert(Key::Pool(*id, assessed.pool.enabled).text().into(), keys::members_value(members).into());
        }
        ids
    }
}

pub(super) fn mappings<'a>(places: impl Iterator<Item = &'a Place<'a>>) -> TextMap {
    // Members share a few sources, and spelling an address is among the dearest steps of a plan.
    let mut sources = BTreeMap::new();
    let entries = places.filter_map(|place| {
        let (port, source) = place.mapping.target(place.address)?;
        let source = sources.entry(source).or_insert_with(|| keys::host(source));
        Some((keys::host(place.address), format!("{port}:{source}").into()))
    });
    entries.collect()
}

/// An idle monitor keeps rows with an empty `vip`, since the Python provider hangs on a monitor without rows.
fn checks(id: PoolId, assessed: &AssessedPool<'_>, addresses: &BTreeSet<IpAddr>) -> Vec<CheckRow> {
    let Some(monitor) = &assessed.pool.monitor else { return Vec::new() };
    let live = assessed.checked_ports.iter().copied().map(Some);
    let ports = live.chain(assessed.checked_ports.is_empty().then_some(None));
    ports.flat_map(|port| addresses.iter().map(move |address| check(id, monitor, *address, port))).collect()
}

fn check(pool: PoolId, monitor: &HealthMonitor, address: IpAddr, port: Option<u16>) -> CheckRow {
    let ids = [
        (keys::CHECK_MONITOR, monitor.id.to_string()),
        (keys::CHECK_POOL, pool.to_string()),
        (keys::CHECK_ADDRESS, address.to_string()),
    ];
    CheckRow {
        vip: port.map(|port| SocketAddr::new(address, port).to_string()).unwrap_or_default(),
        options: keys::timing_options(monitor.timing.within_limits()),
        external_ids: ids.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
    }
}
