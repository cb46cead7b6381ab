//! A serving `Load_Balancer` row with its checks.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use super::attachments::Attachment;
use super::floating::Floating;
use super::weights;
use crate::member::assess::Assessment;
use crate::member::pool::{AssessedPool, Placed};
use crate::ovn::format::keys;
use crate::ovn::format::keys::Key;
use crate::ovn::format::layout::Share;
use crate::ovn::format::marker::Marker;
use crate::ovn::northbound::rows::{BalancerRow, CheckRow};
use crate::ovn::replica::TextMap;
use crate::settings::{Limits, Settings};
use crate::spec::address::{is_unicast, same_family};
use crate::spec::{HealthMonitor, LoadBalancer, PoolId};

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

type Pools<'a> = BTreeMap<PoolId, &'a AssessedPool<'a>>;

impl Renderer<'_> {
    /// Without a marker, the row stays as the Python provider would write it.
    pub fn row(&self, share: &Share, marker: Option<&Marker>, settings: Settings) -> WantedRow {
        let pools = self.assessment.pools.iter().filter(|(id, _)| share.pools.contains(id));
        let pools: Pools<'_> = pools.map(|(id, assessed)| (*id, assessed)).collect();
        let addresses = self.floating.addresses();
        let affinity = share.hashing.affinity.map(|seconds| (keys::AFFINITY.into(), seconds.to_string()));
        let mut row = BalancerRow {
            name: self.spec.id.to_string(),
            protocol: share.protocol.map(|protocol| protocol.to_string()).unwrap_or_default(),
            vips: self.vips(share, &pools, &addresses, settings.limits),
            ip_port_mappings: mappings(pools.values().flat_map(|assessed| &assessed.members)),
            external_ids: self.external_ids(share, &pools),
            options: affinity.into_iter().collect(),
            selection_fields: selection_fields(share.hashing.by_address_alone, self.hashes_ipv6(settings)),
        };
        let checks: Vec<_> = pools.iter().flat_map(|(id, assessed)| checks(*id, assessed, &addresses)).collect();
        match marker {
            Some(marker) => {
                if let Some(project) = self.spec.project.as_ref().filter(|_| !settings.form.is_plain()) {
                    row.external_ids.insert(keys::PROJECT.into(), project.as_str().into());
                }
                row.options.insert(keys::REJECT.into(), "true".into());
                row.external_ids.insert(keys::MARKER.into(), marker.seal(&row, checks.iter()));
            }
            None => row.vips.retain(|_, backends| !backends.is_empty()),
        }
        WantedRow { row, checks }
    }

    /// Without the schema, an OVN that is too old refuses the row. That is better than all clients on one member.
    fn hashes_ipv6(&self, settings: Settings) -> bool {
        if let Some(offers) = settings.offers {
            return offers.ipv6_hashing;
        }
        let mut fields = self.assessment.subject.rows.iter().flat_map(|stored| &stored.row.selection_fields);
        self.spec.vips().any(|vip| vip.address.is_ipv6()) || fields.any(|field| field == "ipv6_src")
    }

    /// A key without backends refuses new connections at once, and keeps the old ones going.
    fn vips(&self, share: &Share, pools: &Pools<'_>, addresses: &BTreeSet<IpAddr>, limits: Limits) -> TextMap {
        let mut vips = TextMap::new();
        let listeners = share.listeners.iter().filter_map(|id| self.spec.listeners.get(id));
        for listener in listeners.filter(|listener| listener.enabled && self.assessment.subject.is_open) {
            let pool = listener.default_pool.and_then(|id| pools.get(&id)).filter(|assessed| assessed.pool.enabled);
            for &address in addresses.iter().filter(|address| is_unicast(**address)) {
                let backends = pool.map(|assessed| backends(assessed, address, limits)).unwrap_or_default();
                vips.insert(SocketAddr::new(address, listener.port).to_string(), backends);
            }
        }
        vips
    }

    fn external_ids(&self, share: &Share, pools: &Pools<'_>) -> TextMap {
        let Self { spec, assessment, floating, attachments } = self;
        let members = || pools.values().flat_map(|assessed| &assessed.members);
        let statuses: keys::MemberStatuses = members().map(|placed| (placed.id, placed.stored_status())).collect();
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
        let routers = attachments.iter().filter(|it| it.is_router && it.only.is_none());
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
            (keys::MONITORS, if monitors.is_empty() { String::new() } else { keys::json(&monitors) }),
            (keys::SWITCHES, keys::json(&switches)),
            (keys::ROUTERS, keys::list(routers.map(|router| &router.name))),
        ];
        let present = fixed.into_iter().filter(|(_, value)| !value.is_empty());
        let mut ids: TextMap = present.map(|(key, value)| (key.into(), value)).collect();
        for (id, listener) in spec.listeners.iter().filter(|(id, _)| share.listeners.contains(id)) {
            ids.insert(Key::Listener(*id, listener.enabled).text(), keys::listener_value(listener));
        }
        for (id, assessed) in pools {
            let members = assessed.members.iter().map(|placed| (placed.id, &placed.member));
            ids.insert(Key::Pool(*id, assessed.pool.enabled).text(), keys::members_value(members));
        }
        ids
    }
}

fn backends(assessed: &AssessedPool<'_>, vip: IpAddr, limits: Limits) -> String {
    let serving = assessed.members.iter().filter(|placed| placed.is_backend()).map(|placed| &placed.member);
    let serving = serving.filter(|member| same_family(member.address.ip(), vip));
    let repeats = weights::repeats(serving.clone().map(|member| member.weight), limits.list_entries);
    let backends = serving.map(|member| member.socket());
    keys::list(backends.zip(repeats).flat_map(|(backend, count)| (0..count).map(move |_| backend)))
}

pub(super) fn mappings<'a>(members: impl Iterator<Item = &'a Placed<'a>>) -> TextMap {
    let entries = members.filter_map(|placed| {
        let address = placed.member.address.ip();
        let (port, source) = placed.place.mapping.target(address)?;
        Some((keys::host(address), format!("{port}:{}", keys::host(source))))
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

pub(super) fn check(pool: PoolId, monitor: &HealthMonitor, address: IpAddr, port: Option<u16>) -> CheckRow {
    let ids = [
        (keys::CHECK_MONITOR, monitor.id.to_string()),
        (keys::CHECK_POOL, pool.to_string()),
        (keys::CHECK_ADDRESS, address.to_string()),
    ];
    CheckRow {
        vip: port.map(|port| SocketAddr::new(address, port).to_string()).unwrap_or_default(),
        options: keys::timing_options(monitor.timing.within_limits()),
        external_ids: ids.into_iter().map(|(key, value)| (key.into(), value)).collect(),
    }
}

/// Sorted, as the model keeps them.
fn selection_fields(is_sticky: bool, hashes_ipv6: bool) -> Vec<String> {
    let fields: &[&str] = match (is_sticky, hashes_ipv6) {
        (false, _) => &["ip_dst", "ip_src", "tp_dst", "tp_src"],
        (true, false) => &["ip_dst", "ip_src"],
        (true, true) => &["ip_dst", "ip_src", "ipv6_dst", "ipv6_src"],
    };
    fields.iter().map(|&field| field.into()).collect()
}
