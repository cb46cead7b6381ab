//! Old releases of the Python provider wrote IPv6 addresses into `ip_port_mappings` without the brackets that OVN needs.

use compact_str::format_compact;

use super::finding::Finding;
use super::{Plan, operations};
use crate::ovn::Northbound;
use crate::ovn::format::keys;
use crate::ovn::northbound::rows::BALANCER;
use crate::ovn::replica::{Text, TextMap};
use crate::spec::LoadBalancerId;

/// The plan that brackets every IPv6 key and source of a load balancer's mappings, whatever else its rows hold.
pub fn bracket_mappings(northbound: &Northbound, id: LoadBalancerId) -> Plan {
    let rows = northbound.rows_of(id);
    let mut plan = Plan::new(id, &rows);
    for stored in rows.iter().filter(|_| northbound.has_provider_rows(id)) {
        let (found, mut wanted) = (&stored.row.ip_port_mappings, TextMap::new());
        // Bracketed keys sort after digits but before letters; either way an entry that was right already wins.
        let (right, bare): (Vec<_>, Vec<_>) = found.iter().partition(|(key, _)| bracketed(key) == **key);
        for (key, value) in bare.into_iter().chain(right) {
            let target = value.split_once(':').map(|(port, source)| format_compact!("{port}:{}", bracketed(source)));
            wanted.insert(bracketed(key), target.unwrap_or_else(|| value.clone()));
        }
        if *found != wanted {
            let column = |map| operations::row([("ip_port_mappings", operations::map(map))]);
            plan.guards.push(operations::unchanged(BALANCER, stored.uuid, column(found)));
            plan.operations.push(operations::update(BALANCER, stored.uuid, column(&wanted)));
            plan.note(wanted.iter().filter(|(key, value)| found.get(*key) != Some(value)).map(|(key, value)| {
                Finding::Mapping {
                    member: key.to_string(),
                    found: found.get(key).map(Text::to_string),
                    wanted: Some(value.to_string()),
                }
            }));
        }
    }
    plan
}

fn bracketed(text: &str) -> Text {
    text.parse().map_or_else(|_| text.into(), keys::host)
}
