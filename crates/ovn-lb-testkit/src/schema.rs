//! The parts of OVN's schemas that load balancers touch.

use serde_json::{Map, Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    Integer,
    Optional(&'static str),
    Texts,
    Pairs,
    /// A map from text to integers.
    Numbers,
    Strong(&'static str),
    Weak(&'static str),
}

#[derive(Debug)]
pub struct Table {
    pub name: &'static str,
    /// Rows of other tables last only while something refers to them.
    pub is_root: bool,
    pub has_unique_names: bool,
    pub columns: &'static [(&'static str, Kind)],
}

impl Table {
    pub fn kind(&self, column: &str) -> Option<Kind> {
        self.columns.iter().find(|(name, _)| *name == column).map(|(_, kind)| *kind)
    }
}

use Kind::{Integer, Numbers, Optional, Pairs, Strong, Text, Texts, Weak};

const NAME: (&str, Kind) = ("name", Text);
const IDS: (&str, Kind) = ("external_ids", Pairs);
const OPTIONS: (&str, Kind) = ("options", Pairs);
const PROTOCOL: (&str, Kind) = ("protocol", Optional("string"));
const CARRIED: (&str, Kind) = ("load_balancer", Weak("Load_Balancer"));

const fn root(name: &'static str, columns: &'static [(&'static str, Kind)]) -> Table {
    Table { name, is_root: true, has_unique_names: false, columns }
}

const fn child(name: &'static str, columns: &'static [(&'static str, Kind)]) -> Table {
    Table { is_root: false, ..root(name, columns) }
}

pub const NORTHBOUND: &[Table] = &[
    root("NB_Global", &[OPTIONS, IDS]),
    root(
        "Load_Balancer",
        &[
            NAME,
            PROTOCOL,
            ("vips", Pairs),
            ("ip_port_mappings", Pairs),
            ("selection_fields", Texts),
            ("health_check", Strong("Load_Balancer_Health_Check")),
            OPTIONS,
            IDS,
        ],
    ),
    child("Load_Balancer_Health_Check", &[("vip", Text), OPTIONS, IDS]),
    root(
        "Logical_Switch",
        &[NAME, ("ports", Strong("Logical_Switch_Port")), ("qos_rules", Strong("QoS")), CARRIED, IDS],
    ),
    root(
        "Logical_Router",
        &[
            NAME,
            ("ports", Strong("Logical_Router_Port")),
            ("nat", Strong("NAT")),
            ("policies", Strong("Logical_Router_Policy")),
            CARRIED,
            IDS,
        ],
    ),
    child("Logical_Router_Policy", &[("priority", Integer), ("match", Text), ("action", Text), IDS]),
    child("QoS", &[("priority", Integer), ("direction", Text), ("match", Text), ("action", Numbers), IDS]),
    child(
        "Logical_Switch_Port",
        &[
            NAME,
            ("type", Text),
            ("parent_name", Optional("string")),
            ("enabled", Optional("boolean")),
            ("up", Optional("boolean")),
            ("addresses", Texts),
            ("port_security", Texts),
            OPTIONS,
            IDS,
        ],
    ),
    child("Logical_Router_Port", &[NAME, ("networks", Texts), IDS]),
    child(
        "NAT",
        &[
            ("type", Text),
            ("external_ip", Text),
            ("logical_ip", Text),
            ("logical_port", Optional("string")),
            ("external_mac", Optional("string")),
            IDS,
        ],
    ),
    Table { has_unique_names: true, ..root("Address_Set", &[NAME, ("addresses", Texts), IDS]) },
    root("DHCP_Options", &[("cidr", Text), OPTIONS, IDS]),
    Table {
        has_unique_names: true,
        ..root("Port_Group", &[NAME, ("ports", Weak("Logical_Switch_Port")), ("acls", Strong("ACL")), IDS])
    },
    child(
        "ACL",
        &[
            ("direction", Text),
            ("action", Text),
            ("match", Text),
            ("priority", Integer),
            ("tier", Integer),
            OPTIONS,
            IDS,
        ],
    ),
];

pub const SOUTHBOUND: &[Table] = &[
    root("Load_Balancer", &[NAME, PROTOCOL, ("vips", Pairs)]),
    root(
        "Service_Monitor",
        &[
            ("logical_port", Text),
            ("ip", Text),
            ("port", Integer),
            PROTOCOL,
            ("src_ip", Text),
            ("status", Optional("string")),
            ("type", Optional("string")),
            OPTIONS,
        ],
    ),
];

pub fn to_json(name: &str, tables: &[Table]) -> Value {
    let many = |key: Value| json!({"key": key, "min": 0, "max": "unlimited"});
    let column = |kind| match kind {
        Text => json!("string"),
        Integer => json!("integer"),
        Optional(atom) => json!({"key": atom, "min": 0, "max": 1}),
        Texts => many(json!("string")),
        Pairs => json!({"key": "string", "value": "string", "min": 0, "max": "unlimited"}),
        Numbers => json!({"key": "string", "value": "integer", "min": 0, "max": "unlimited"}),
        Strong(table) => many(json!({"type": "uuid", "refTable": table, "refType": "strong"})),
        Weak(table) => many(json!({"type": "uuid", "refTable": table, "refType": "weak"})),
    };
    let table = |table: &Table| {
        let columns = table.columns.iter().map(|(name, kind)| (name.to_string(), json!({"type": column(*kind)})));
        let indexes: &[[&str; 1]] = if table.has_unique_names { &[["name"]] } else { &[] };
        let columns: Map<_, _> = columns.collect();
        (table.name.to_owned(), json!({"isRoot": table.is_root, "columns": columns, "indexes": indexes}))
    };
    json!({"name": name, "version": "1.0.0", "tables": tables.iter().map(table).collect::<Map<_, _>>()})
}
