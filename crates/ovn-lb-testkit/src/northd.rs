//! What northd and ovn-controller write to `Service_Monitor`.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use ovsdb_proto::{Condition, Datum, Operation, Row};

use crate::{Cloud, Columns, row};

const TABLE: &str = "Service_Monitor";

fn identity(row: &Row) -> String {
    format!("{:?}", ["logical_port", "ip", "port", "protocol"].map(|column| row.get(column)))
}

impl Cloud {
    /// Gives each checked backend that is mapped to an enabled port a row, and removes all other rows.
    pub fn run_northd(&mut self) {
        let balancers = self.nb.rows("Load_Balancer").flat_map(|(_, balancer)| self.monitors_of(balancer));
        let mut wanted: BTreeMap<_, _> = balancers.map(|row| (identity(&row), row)).collect();
        let mut operations = Vec::new();
        for (uuid, row) in self.sb.rows(TABLE) {
            let (table, conditions) = (TABLE.into(), vec![Condition::uuid(uuid)]);
            match wanted.remove(&identity(row)) {
                None => operations.push(Operation::Delete { table, conditions }),
                Some(new) if new["src_ip"] == row["src_ip"] => {}
                Some(new) => operations.push(Operation::Update {
                    table,
                    conditions,
                    row: [("src_ip".into(), new["src_ip"].clone())].into(),
                }),
            }
        }
        operations.extend(wanted.into_values().map(|row| Operation::Insert {
            table: TABLE.into(),
            row,
            uuid_name: None,
        }));
        self.sb.transact(&operations).unwrap();
    }

    fn monitors_of(&self, balancer: &Row) -> Vec<Row> {
        let (vips, mappings) = (balancer.map("vips"), balancer.map("ip_port_mappings"));
        let protocol = Some(balancer.text("protocol")).filter(|protocol| !protocol.is_empty()).unwrap_or("tcp");
        let checks = balancer.uuids("health_check").into_iter().filter(|_| protocol != "sctp");
        let lists = checks.filter_map(|check| vips.get(self.nb.row("Load_Balancer_Health_Check", check)?.text("vip")));
        let monitor = |text: &str| {
            let backend: SocketAddr = text.parse().ok()?;
            let (port, source) = mappings.get(text.rsplit_once(':')?.0)?.split_once(':')?;
            self.port(port.parse().ok()?).filter(|port| port.get("enabled") != Some(&false.into()))?;
            Some(row([
                ("logical_port", port.into()),
                ("ip", backend.ip().to_string().into()),
                ("port", i64::from(backend.port()).into()),
                ("protocol", protocol.into()),
                ("src_ip", source.trim_matches(['[', ']']).into()),
                ("status", Datum::set(self.monitors_start_offline.then_some("offline"))),
            ]))
        };
        lists.flat_map(|list| list.split(',')).filter_map(monitor).collect()
    }

    /// Whether OVN's probe of this backend keeps traffic from it.
    pub fn is_offline(&self, protocol: &str, backend: SocketAddr) -> bool {
        self.ports_offline(protocol, backend).next().is_some()
    }

    /// The ports at which it is offline. Each load balancer heeds only the port that it maps the address to.
    fn ports_offline(&self, protocol: &str, backend: SocketAddr) -> impl Iterator<Item = &str> {
        let offline = self.sb.rows(TABLE).filter(move |(_, row)| {
            (row.text("ip"), row.text("protocol")) == (&backend.ip().to_string(), protocol)
                && ["offline", "error"].contains(&row.text("status"))
                && row["port"] == i64::from(backend.port()).into()
        });
        offline.map(|(_, row)| row.text("logical_port"))
    }

    /// The entries of one list of `vips` that get new connections, in the order in which Open vSwitch hashes them.
    pub fn buckets(&self, balancer: &Row, front: &str) -> Vec<SocketAddr> {
        let (protocol, mappings) = (balancer.text("protocol"), balancer.map("ip_port_mappings"));
        let has_front = |check| self.nb.row("Load_Balancer_Health_Check", check).unwrap().text("vip") == front;
        let is_checked = protocol != "sctp" && balancer.uuids("health_check").into_iter().any(has_front);
        let is_chosen = |entry: &&str| {
            let mapping = mappings.get(entry.rsplit_once(':').unwrap().0);
            let is_offline =
                |mapping: &&str| self.ports_offline(protocol, entry.parse().unwrap()).any(|it| mapping.starts_with(it));
            !is_checked || mapping.is_some_and(|mapping| !is_offline(mapping))
        };
        let entries = balancer.map("vips")[front].split(',').filter(|entry| !entry.is_empty());
        entries.filter(is_chosen).map(|it| it.parse().unwrap()).collect()
    }

    /// Records the probes' verdict on every monitored port of this address. Returns how many rows that is.
    pub fn probe(&mut self, address: &str, is_up: bool) -> u64 {
        let (conditions, status) = (vec![Condition::equal("ip", address)], if is_up { "online" } else { "offline" });
        let update = Operation::Update { table: TABLE.into(), conditions, row: row([("status", status.into())]) };
        self.sb.transact(&[update]).unwrap().results[0].count.unwrap()
    }
}
