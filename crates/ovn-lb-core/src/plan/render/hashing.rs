//! The columns that make OVN spread a row's connections as its pools ask.

use compact_str::ToCompactString;

use super::helpers;
use super::row::WantedRow;
use crate::member::assess::Subject;
use crate::ovn::format::keys;
use crate::ovn::format::layout::{HashedBy, Hashing, RowRole};
use crate::ovn::northbound::rows::{BalancerRow, CheckRow};

/// For how many idle seconds OVN remembers a sticky client whose address it cannot hash. The Python provider's is the same.
const REMEMBERED_FOR: u32 = 360;

/// Sets the row's hashing. Where its IPv6 addresses need another, they move into the helper row that is returned.
pub(super) fn apply(wanted: &mut WantedRow, hashing: Hashing, subject: &Subject<'_>) -> Option<WantedRow> {
    let Subject { spec, context, .. } = subject;
    let has_ipv6 = spec.vips().any(|vip| vip.address.is_ipv6());
    let hashes_ipv6 = match (context.settings.offers, hashing.by) {
        (Some(offers), HashedBy::Addresses) => offers.ipv6_hashing,
        (Some(offers), _) => offers.ipv6_hashing && has_ipv6,
        (None, HashedBy::Addresses) => has_ipv6 || has_ipv6_fields(subject),
        (None, _) => has_ipv6 && has_ipv6_fields(subject),
    };
    // Sorted, as the model keeps them. Without fields the datapath hashes addresses of both versions, and ports.
    let fields: &[&str] = match (hashing.by, hashes_ipv6) {
        (HashedBy::Datapath, _) => &[],
        (HashedBy::AddressesAndPorts, true) => &["ip_dst", "ip_src", "ipv6_dst", "ipv6_src", "tp_dst", "tp_src"],
        (HashedBy::AddressesAndPorts, false) if has_ipv6 && context.settings.lacks_ipv6_hashing() => &[],
        (HashedBy::AddressesAndPorts, false) => &["ip_dst", "ip_src", "tp_dst", "tp_src"],
        (HashedBy::Addresses, true) => &["ip_dst", "ip_src", "ipv6_dst", "ipv6_src"],
        (HashedBy::Addresses, false) => &["ip_dst", "ip_src"],
    };
    wanted.row.selection_fields = fields.iter().map(|&field| field.into()).collect();
    wanted.row.options.extend(hashing.affinity.map(|seconds| (keys::AFFINITY.into(), seconds.to_compact_string())));
    if hashing.by != HashedBy::Addresses || hashes_ipv6 || !has_ipv6 {
        return None;
    }

    let remember = |row: &mut BalancerRow| {
        row.selection_fields.clear();
        row.options.insert(keys::AFFINITY.into(), hashing.affinity.unwrap_or(REMEMBERED_FOR).to_compact_string());
    };
    if spec.vips().all(|vip| vip.address.is_ipv6()) {
        remember(&mut wanted.row);
        return None;
    }
    // IPv4 clients keep their hash, and so their members.
    let mut own = subject.is_in_full_form().then(|| take_ipv6(wanted, subject))?;
    remember(&mut own.row);
    Some(helpers::sealed(own))
}

fn has_ipv6_fields(subject: &Subject<'_>) -> bool {
    subject.rows.iter().flat_map(|stored| &stored.row.selection_fields).any(|field| field == "ipv6_src")
}

/// The serving row keeps its checks, which record the monitors.
fn take_ipv6(wanted: &mut WantedRow, subject: &Subject<'_>) -> WantedRow {
    let is_ipv6 = |vip: &str| vip.starts_with('[');
    let mut row = BalancerRow {
        name: keys::helper_name(subject.spec.id),
        external_ids: helpers::role_key(RowRole::Ipv6),
        ..wanted.row.clone()
    };
    row.vips.retain(|vip, _| is_ipv6(vip));
    wanted.row.vips.retain(|vip, _| !is_ipv6(vip));
    let checks = wanted.checks.iter().filter(|check| is_ipv6(&check.vip));
    let checks = checks.map(|check| CheckRow { external_ids: Default::default(), ..check.clone() }).collect();
    WantedRow { row, checks }
}
