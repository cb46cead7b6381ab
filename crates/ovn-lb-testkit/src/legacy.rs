//! Rows as the Python provider writes them.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use ovsdb_proto::{Atom, Datum, Mutator, Operation, Uuid};

use crate::neutron::link;
use crate::{Cloud, row};

/// One `Load_Balancer` row of the Python provider's.
#[derive(Clone, Debug)]
pub struct LegacyBalancer {
    pub id: Uuid,
    pub protocol: &'static str,
    pub vip: IpAddr,
    pub vip_port: Uuid,
    pub vip_network: Uuid,
    pub listeners: Vec<LegacyListener>,
    pub pools: Vec<LegacyPool>,
    /// The networks whose switches carry the row.
    pub networks: Vec<Uuid>,
    pub routers: Vec<Uuid>,
}

#[derive(Clone, Debug)]
pub struct LegacyListener {
    pub id: Uuid,
    pub port: u16,
    pub pool: Option<Uuid>,
}

#[derive(Clone, Debug)]
pub struct LegacyPool {
    pub id: Uuid,
    pub members: Vec<LegacyMember>,
    /// It probes every 5 s with a timeout of 3 s, and both thresholds are 1.
    pub monitor: Option<Uuid>,
}

#[derive(Clone, Debug)]
pub struct LegacyMember {
    pub id: Uuid,
    pub address: SocketAddr,
    pub subnet: Uuid,
    pub network: Uuid,
    /// As stored. An `OFFLINE` member is left out of `vips`.
    pub status: &'static str,
    /// Its Neutron port and the source of its probes, if it is mapped.
    pub mapping: Option<(Uuid, IpAddr)>,
}

fn joined(items: impl Iterator<Item = String>, separator: &str) -> String {
    items.collect::<Vec<_>>().join(separator)
}

fn host(address: IpAddr) -> String {
    if address.is_ipv4() { address.to_string() } else { format!("[{address}]") }
}

impl LegacyBalancer {
    fn members(&self) -> impl Iterator<Item = &LegacyMember> {
        self.pools.iter().flat_map(|pool| &pool.members)
    }

    /// Python's JSON has a space after each comma and colon.
    fn external_ids(&self) -> BTreeMap<String, String> {
        let mut counts = BTreeMap::from([(self.vip_network, 1)]);
        self.members().for_each(|member| *counts.entry(member.network).or_default() += 1);
        let counts = joined(counts.iter().map(|(network, count)| format!(r#""neutron-{network}": {count}"#)), ", ");
        let statuses = joined(self.members().map(|member| format!(r#""{}": "{}""#, member.id, member.status)), ", ");
        let monitors = joined(self.pools.iter().filter_map(|pool| Some(format!(r#""{}""#, pool.monitor?))), ", ");
        let fixed = [
            ("enabled", "True".into()),
            ("neutron:vip", self.vip.to_string()),
            ("neutron:vip_port_id", self.vip_port.to_string()),
            ("ls_refs", format!("{{{counts}}}")),
            ("lr_ref", joined(self.routers.iter().map(|router| format!("neutron-{router}")), ",")),
            ("neutron:member_status", format!("{{{statuses}}}")),
            ("octavia:healthmonitors", format!("[{monitors}]")),
        ];
        let present = fixed.into_iter().filter(|(_, value)| !["", "{}", "[]"].contains(&value.as_str()));
        let mut ids: BTreeMap<_, _> = present.map(|(key, value)| (key.to_owned(), value)).collect();
        for LegacyListener { id, port, pool } in &self.listeners {
            let pool = pool.map(|pool| format!("pool_{pool}")).unwrap_or_default();
            ids.insert(format!("listener_{id}"), format!("{port}:{pool}"));
        }
        for pool in &self.pools {
            let entry =
                |m: &LegacyMember| format!("member_{}_{}:{}_{}", m.id, m.address.ip(), m.address.port(), m.subnet);
            ids.insert(format!("pool_{}", pool.id), joined(pool.members.iter().map(entry), ","));
        }
        ids
    }
}

impl Cloud {
    /// Inserts and attaches the row with its checks, and returns its uuid.
    pub fn add_legacy_balancer(&mut self, balancer: &LegacyBalancer) -> Uuid {
        let (mut operations, mut checks, mut vips) = (Vec::new(), Vec::new(), Vec::new());
        for pool in &balancer.pools {
            let listeners = balancer.listeners.iter().filter(|listener| listener.pool == Some(pool.id));
            let keys: Vec<_> = listeners.map(|listener| format!("{}:{}", host(balancer.vip), listener.port)).collect();
            let serving = pool.members.iter().filter(|member| member.status != "OFFLINE");
            let backends = joined(serving.map(|member| member.address.to_string()), ",");
            vips.extend(keys.iter().filter(|_| !backends.is_empty()).map(|key| (key.clone(), backends.clone())));
            let Some(monitor) = pool.monitor else { continue };
            let ids = [
                ("octavia:healthmonitor", monitor.to_string()),
                ("octavia:pool_id", pool.id.to_string()),
                ("octavia:vip", balancer.vip.to_string()),
            ];
            let options = [("interval", "5"), ("timeout", "3"), ("success_count", "1"), ("failure_count", "1")];
            // Only the first listener of a shared pool gets a check.
            let vip = keys.first().cloned().unwrap_or_default();
            let row = row([("vip", vip.into()), ("options", Datum::map(options)), ("external_ids", Datum::map(ids))]);
            let name = format!("check{}", checks.len());
            checks.push(Atom::NamedUuid(name.clone()));
            operations.push(Operation::Insert {
                table: "Load_Balancer_Health_Check".into(),
                row,
                uuid_name: Some(name),
            });
        }
        let mappings = balancer.members().filter_map(|member| {
            let (port, source) = member.mapping?;
            Some((host(member.address.ip()), format!("{port}:{}", host(source))))
        });
        let row = row([
            ("name", balancer.id.to_string().into()),
            ("protocol", Datum::set(Some(balancer.protocol).filter(|protocol| !protocol.is_empty()))),
            ("selection_fields", Datum::set(["ip_dst", "ip_src", "tp_dst", "tp_src"])),
            ("vips", Datum::map(vips)),
            ("ip_port_mappings", Datum::map(mappings.collect::<BTreeMap<_, _>>())),
            ("health_check", Datum::Set(checks)),
            ("external_ids", Datum::map(balancer.external_ids())),
        ]);
        let position = operations.len();
        operations.push(Operation::Insert { table: "Load_Balancer".into(), row, uuid_name: Some("row".into()) });
        for (table, carriers) in [("Logical_Switch", &balancer.networks), ("Logical_Router", &balancer.routers)] {
            let attach = |id: &Uuid| link(table, *id, "load_balancer", Mutator::Insert, Atom::NamedUuid("row".into()));
            operations.extend(carriers.iter().map(attach));
        }
        self.nb.transact(&operations).unwrap().results[position].uuid.unwrap()
    }
}
