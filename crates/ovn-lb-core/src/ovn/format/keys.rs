//! The keys of `external_ids` and `options`, and the text of their values.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::IpAddr;

use compact_str::ToCompactString;
use itertools::Itertools;
use serde_json::value::RawValue;

use crate::octavia::OperatingStatus;
use crate::ovn::replica::{Text, TextMap};
use crate::spec::{
    Listener, ListenerId, LoadBalancerId, Member, MemberAddress, MemberId, MonitorId, PoolId, PortId, SubnetId, Timing,
};

pub const ENABLED: &str = "enabled";
pub const VIP: &str = "neutron:vip";
pub const VIP_PORT: &str = "neutron:vip_port_id";
pub const VIP_FLOATING: &str = "neutron:vip_fip";
pub const ADDITIONAL_VIPS: &str = "neutron:additional_vips";
pub const ADDITIONAL_PORTS: &str = "neutron:additional_vip_port_ids";
pub const ADDITIONAL_FLOATING: &str = "neutron:additional_vip_fips";
pub const MEMBER_STATUS: &str = "neutron:member_status";
pub const MONITORS: &str = "octavia:healthmonitors";
pub const SWITCHES: &str = "ls_refs";
pub const ROUTERS: &str = "lr_ref";
/// The Python provider takes any key that contains `pool_` or `listener_` for a child.
pub const MARKER: &str = "octavia:intent";

/// Outside the marker, so that earlier releases and the Python provider keep it as a stranger's key.
pub const PROJECT: &str = "octavia:project";
/// What the probes say of waiting backups, which the Python provider must see as `OFFLINE`.
pub const BACKUP_STATUS: &str = "octavia:backup_status";
/// The order that sticky lists return to when their failed members do.
pub const PLACES: &str = "octavia:places";
/// The leader has found Octavia to contradict the rows, and has not followed it. It tells `list` where to look.
pub const DISPUTED: &str = "octavia:disputed";
/// In a helper row, the subnet of each `monitor_address` that it has probed. It keeps that subnet's probe port.
pub const MONITOR_SUBNETS: &str = "octavia:monitor_subnets";
/// The addresses of an excerpt.
pub const ADDRESSES: &str = "octavia:addresses";
const EXCERPT: &str = "-excerpt";
/// The Python provider takes the first row of a load balancer's name and protocol for the one that serves.
const HELPER: &str = "-helper";

/// Only helper rows have it, and checks that are no monitor's.
pub const ROLE: &str = "octavia:role";

pub const AFFINITY: &str = "affinity_timeout";
/// The option with which a router answers no ARP request for a row's addresses.
pub const SILENT: (&str, &str) = ("neighbor_responder", "none");
pub const FLUSH: &str = "ct_flush";
pub const REJECT: &str = "reject";
pub const AFTER_BALANCING: &str = "apply-after-lb";
pub const RESPONDER: &str = "neighbor_responder";

pub const CHECK_MONITOR: &str = "octavia:healthmonitor";
pub const CHECK_POOL: &str = "octavia:pool_id";
pub const CHECK_ADDRESS: &str = "octavia:vip";

/// On our port groups, ACLs, policies and QoS rules, so that a monitor can select them.
pub const OWNER: (&str, &str) = ("octavia:owner", "ovn-provider");
pub const GROUP_BALANCER: &str = "octavia:loadbalancer";

const LISTENER: &str = "listener_";
const POOL: &str = "pool_";
const DISABLED: &str = ":D";

/// What a key of `external_ids` is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyRole {
    /// It says what the tenant asked for.
    Intent,
    /// It follows from the rest, and decides where packets go.
    Derived,
    /// It follows from the rest, and only the Python provider needs it.
    Bookkeeping,
    Marker,
    Foreign,
}

pub fn role(key: &str) -> KeyRole {
    match key {
        ENABLED | VIP | VIP_PORT | ADDITIONAL_VIPS | ADDITIONAL_PORTS | MONITORS | ROLE => KeyRole::Intent,
        VIP_FLOATING | ADDITIONAL_FLOATING | MONITOR_SUBNETS => KeyRole::Derived,
        MEMBER_STATUS | BACKUP_STATUS | PLACES | SWITCHES | ROUTERS => KeyRole::Bookkeeping,
        MARKER => KeyRole::Marker,
        _ if matches!(Key::parse(key), Some(Ok(_))) => KeyRole::Intent,
        _ => KeyRole::Foreign,
    }
}

/// The key of a child, and whether that child is enabled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Listener(ListenerId, bool),
    Pool(PoolId, bool),
}

impl Key {
    /// `None` for a key of another kind.
    pub fn parse(key: &str) -> Option<Result<Self, uuid::Error>> {
        let (name, enabled) = key.strip_suffix(DISABLED).map_or((key, true), |name| (name, false));
        match name.strip_prefix(LISTENER) {
            Some(id) => Some(id.parse().map(|id| Self::Listener(id, enabled))),
            None => Some(name.strip_prefix(POOL)?.parse().map(|id| Self::Pool(id, enabled))),
        }
    }

    pub fn text(self) -> String {
        let suffix = |enabled| if enabled { "" } else { DISABLED };
        match self {
            Self::Listener(id, enabled) => format!("{LISTENER}{id}{}", suffix(enabled)),
            Self::Pool(id, enabled) => format!("{POOL}{id}{}", suffix(enabled)),
        }
    }
}

/// A key of `vips` with a zero before its port number, which OVN reads as the same VIP.
pub fn respelt(vip: &str) -> Option<String> {
    vip.rsplit_once(':').map(|(address, port)| format!("{address}:0{port}"))
}

pub fn is_respelt(vip: &str) -> bool {
    vip.rsplit_once(':').is_some_and(|(_, port)| port.starts_with('0'))
}

pub fn helper_name(id: LoadBalancerId) -> String {
    format!("{id}{HELPER}")
}

/// The part of a serving or helper row's name that is its load balancer's id.
pub fn without_helper_suffix(name: &str) -> &str {
    name.strip_suffix(HELPER).unwrap_or(name)
}

pub fn excerpt_name(id: LoadBalancerId) -> String {
    format!("{id}{EXCERPT}")
}

pub fn excerpt_of(name: &str) -> Option<LoadBalancerId> {
    name.strip_suffix(EXCERPT)?.parse().ok()
}

pub fn bool_text(value: bool) -> &'static str {
    if value { "True" } else { "False" }
}

pub fn parse_bool(text: &str) -> Option<bool> {
    [true, false].into_iter().find(|value| bool_text(*value) == text)
}

pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').filter(|item| !item.is_empty())
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().join(",")
}

pub fn sorted_list(text: &str) -> String {
    let mut sorted: Vec<_> = items(text).collect();
    sorted.sort_unstable();
    sorted.join(",")
}

pub fn listener_value(listener: &Listener) -> String {
    let pool = listener.default_pool.map(|pool| Key::Pool(pool, true).text());
    format!("{}:{}", listener.port, pool.unwrap_or_default())
}

pub fn parse_listener(value: &str) -> Option<(u16, Option<PoolId>)> {
    let (port, pool) = value.split_once(':')?;
    let pool = match Key::parse(pool) {
        Some(Ok(Key::Pool(id, _))) => Some(id),
        // The second is what the Python provider writes when the default pool is cleared.
        _ if ["", "pool_None"].contains(&pool) => None,
        _ => return None,
    };
    Some((port.parse().ok()?, pool))
}

pub fn members_value<'a>(members: impl Iterator<Item = (MemberId, &'a Member)>) -> String {
    let entries = members.format_with(",", |(id, Member { address, port, subnet, .. }), write| match subnet {
        Some(subnet) => write(&format_args!("member_{id}_{address}:{port}_{subnet}")),
        None => write(&format_args!("member_{id}_{address}:{port}_")),
    });
    entries.to_string()
}

/// Each entry as an ordinary member, or `None` if it is malformed.
pub fn parse_members(value: &str) -> impl Iterator<Item = Option<(MemberId, Member)>> {
    items(value).map(|entry| {
        let mut parts = entry.strip_prefix("member_")?.splitn(3, '_');
        let (id, (address, port)) = (parts.next()?, parts.next()?.rsplit_once(':')?);
        let subnet = match parts.next() {
            None | Some("" | "None") => None,
            Some(subnet) => Some(subnet.parse().ok()?),
        };
        let address: MemberAddress = address.parse().ok()?;
        Some((id.parse().ok()?, Member::new(address, port.parse().ok()?, subnet)))
    })
}

/// Each additional VIP with its port. The two lists may be in any order, as long as it is the same.
pub fn additional_vips(external_ids: &TextMap) -> BTreeSet<(&str, &str)> {
    let of = |key| items(external_ids.get(key).map_or("", Text::as_str));
    of(ADDITIONAL_VIPS).zip(of(ADDITIONAL_PORTS)).collect()
}

pub type MemberStatuses = BTreeMap<MemberId, OperatingStatus>;

/// `None` if the key is there and malformed.
pub fn member_statuses(external_ids: &TextMap) -> Option<MemberStatuses> {
    external_ids.get(MEMBER_STATUS).map_or(Some(MemberStatuses::new()), |text| serde_json::from_str(text).ok())
}

/// The members that are stored as `OFFLINE`. There are none if the key is malformed.
pub fn offline_members(external_ids: &TextMap) -> Vec<MemberId> {
    // Most rows have none, and only an escape could hide one from this search.
    if !external_ids.get(MEMBER_STATUS).is_some_and(|text| text.contains("OFFLINE") || text.contains('\\')) {
        return Vec::new();
    }
    let statuses = member_statuses(external_ids).unwrap_or_default();
    statuses.into_iter().filter(|(_, status)| *status == OperatingStatus::Offline).map(|(id, _)| id).collect()
}

/// The JSON map under a key of ours. One that is malformed counts as empty, and is written afresh.
pub fn map_at<M: serde::de::DeserializeOwned + Default>(external_ids: &TextMap, key: &str) -> M {
    external_ids.get(key).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

pub type MonitorSubnets = BTreeMap<IpAddr, SubnetId>;

/// `None` if the key is there and malformed.
pub fn monitors(external_ids: &TextMap) -> Option<BTreeSet<MonitorId>> {
    external_ids.get(MONITORS).map_or(Some(BTreeSet::new()), |text| serde_json::from_str(text).ok())
}

pub fn json(value: &impl serde::Serialize) -> String {
    // Only maps with unprintable keys fail, and ours are keyed by ids and names.
    serde_json::to_string(value).unwrap_or_default()
}

/// Whether two values of a key differ in nothing but order and spacing.
pub fn mean_the_same(key: &str, a: Option<&str>, b: Option<&str>) -> bool {
    if [MEMBER_STATUS, SWITCHES].contains(&key) {
        return a == b || json_entries(a).is_some_and(|of_a| Some(of_a) == json_entries(b));
    }
    let [a, b] = [a, b].map(|value| value.map(|value| canonical(key, value)).unwrap_or_default());
    a == b
}

/// The texts of a JSON map's keys and values. `None` if it is malformed.
fn json_entries(value: Option<&str>) -> Option<Vec<(Text, &str)>> {
    let Some(text) = value.filter(|text| !text.is_empty()) else { return Some(Vec::new()) };
    let entries: BTreeMap<Text, &RawValue> = serde_json::from_str(text).ok()?;
    Some(entries.into_iter().map(|(key, value)| (key, value.get())).collect())
}

/// A value of an [intent](KeyRole::Intent) or a list in one spelling. Empty stands for an absent key too.
pub fn canonical<'a>(key: &str, value: &'a str) -> Cow<'a, str> {
    match key {
        ADDITIONAL_VIPS | ADDITIONAL_PORTS | ADDITIONAL_FLOATING | ROUTERS => sorted_list(value).into(),
        MONITORS => serde_json::from_str::<BTreeSet<String>>(value).map_or(value.into(), |ids| list(ids).into()),
        // The prefix keeps an empty pool apart from an absent one.
        _ if key.starts_with(POOL) => format!("members:{}", sorted_list(value)).into(),
        _ if key.starts_with(LISTENER) => value.strip_suffix(DISABLED).unwrap_or(value).into(),
        _ => value.into(),
    }
}

/// An address as `ip_port_mappings` wants it.
pub fn host(address: IpAddr) -> Text {
    match address {
        IpAddr::V4(address) => address.to_string().into(),
        IpAddr::V6(address) => format!("[{address}]").into(),
    }
}

/// The address in a value of `ip_port_mappings`.
pub fn probe_source(target: &str) -> Option<IpAddr> {
    target.split_once(':')?.1.trim_matches(['[', ']']).parse().ok()
}

/// The port in a value of `ip_port_mappings`.
pub fn mapped_port(target: &str) -> Option<PortId> {
    target.split_once(':')?.0.parse().ok()
}

const TIMING: [&str; 4] = ["interval", "timeout", "success_count", "failure_count"];

pub fn timing_options(timing: Timing) -> TextMap {
    let values = [timing.interval, timing.timeout, timing.success_count, timing.failure_count];
    TIMING.into_iter().zip(values).map(|(key, value)| (key.into(), value.to_compact_string())).collect()
}

pub fn parse_timing(options: &TextMap) -> Option<Timing> {
    let [interval, timeout, success_count, failure_count] = TIMING.map(|key| options.get(key)?.parse().ok());
    Some(Timing {
        interval: interval?,
        timeout: timeout?,
        success_count: success_count?,
        failure_count: failure_count?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_mean_the_same_whatever_their_order_and_spacing() {
        let same = |a, b| mean_the_same(SWITCHES, a, b);
        assert!(same(Some(r#"{"b": 1 , "a": 2}"#), Some(r#"{"a":2,"b":1}"#)));
        assert!(same(Some("{}"), None) && same(None, Some("")));
        assert!(!same(Some(r#"{"a": 1}"#), Some(r#"{"a":2}"#)));
        assert!(!same(Some("broken"), None) && !same(Some("broken"), Some("also broken")));
    }

    #[test]
    fn an_offline_member_is_found_however_its_status_is_spelt() {
        let id = MemberId(uuid::Uuid::max());
        let offline = |status: &str| {
            let statuses = format!(r#"{{"{id}": "{status}"}}"#);
            offline_members(&[(MEMBER_STATUS.into(), statuses.into())].into_iter().collect())
        };
        assert_eq!(offline("OFFLINE"), [id]);
        assert_eq!(offline(r"\u004fFFLINE"), [id]);
        assert_eq!(offline("ONLINE"), []);
    }
}
