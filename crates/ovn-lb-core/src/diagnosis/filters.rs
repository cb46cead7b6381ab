//! The part of Northbound that only a diagnosis needs: security groups, and how far `ovn-northd` has got.

use ovsdb_proto::{Atom, Condition, Datum, Monitor, Updates};
use uuid::Uuid;

use super::rule::Rule;
use crate::ovn::ReplicaError;
use crate::ovn::northbound::rows::{ACL, CarrierRow, GLOBAL, GROUP};
use crate::ovn::replica::{Columns, References, Table, each_row, text, update_row};

/// Neutron's group of all ports that security groups apply to.
const DROP_GROUP: &str = "neutron_pg_drop";

#[derive(Clone, Debug, Default, PartialEq)]
struct Global {
    nb_cfg: i64,
    sb_cfg: i64,
}

impl Columns for Global {
    fn merge(&mut self, column: &str, diff: &Datum) {
        let number = || diff.atoms().first().and_then(Atom::as_integer).unwrap_or_default();
        match column {
            "nb_cfg" => self.nb_cfg = number(),
            "sb_cfg" => self.sb_cfg = number(),
            _ => {}
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Acl {
    allows: bool,
    rule: Rule,
}

impl Columns for Acl {
    fn merge(&mut self, column: &str, diff: &Datum) {
        match column {
            "action" => self.allows = text(diff).starts_with("allow"),
            "match" => self.rule = Rule::parse(text(diff)),
            _ => {}
        }
    }
}

/// A replica of its own, so that an agent that diagnoses nothing does not pay for it.
#[derive(Clone, Debug, Default)]
pub struct Filters {
    global: Table<Global>,
    groups: Table<CarrierRow>,
    acls: Table<Acl>,
    group_ports: References,
    group_acls: References,
}

/// Neutron's id of the security group that a port group stands for.
pub(super) fn security_group(name: &str) -> Option<Uuid> {
    name.strip_prefix("pg_")?.replace('_', "-").parse().ok()
}

impl Filters {
    /// The tables and columns to monitor.
    pub fn monitors() -> Vec<Monitor> {
        let mut inbound = Monitor::new(ACL, &["action", "match"]);
        inbound.conditions.push(Condition::equal("direction", "to-lport"));
        vec![Monitor::new(GLOBAL, &["nb_cfg", "sb_cfg"]), Monitor::new(GROUP, &["name", "ports", "acls"]), inbound]
    }

    /// Applies a notification, or a snapshot to the default.
    pub fn update(&mut self, updates: Updates<'_>) -> Result<(), ReplicaError> {
        each_row(updates, |table, uuid, update| match table {
            GLOBAL => update_row(&mut self.global, uuid, update),
            ACL => update_row(&mut self.acls, uuid, update),
            GROUP => {
                self.group_ports.follow(uuid, "ports", update);
                self.group_acls.follow(uuid, "acls", update);
                update_row(&mut self.groups, uuid, update)
            }
            _ => Ok(()),
        })
    }

    /// The number of the last change that asked `ovn-northd` for a confirmation, and of the last that got one.
    pub fn sequence_numbers(&self) -> (i64, i64) {
        self.global.values().next().map_or((0, 0), |global| (global.nb_cfg, global.sb_cfg))
    }

    fn groups_of(&self, port: Uuid) -> impl Iterator<Item = (Uuid, &str)> {
        self.group_ports.parents.get(port).filter_map(|uuid| Some((uuid, self.groups.get(&uuid)?.name.as_str())))
    }

    /// Whether only what its security groups admit reaches the port.
    pub(super) fn is_filtered(&self, port: Uuid) -> bool {
        self.groups_of(port).any(|(_, name)| name == DROP_GROUP)
    }

    pub(super) fn security_groups(&self, port: Uuid) -> impl Iterator<Item = Uuid> {
        self.groups_of(port).filter_map(|(_, name)| security_group(name))
    }

    /// The ingress rules of the port's security groups.
    pub(super) fn rules(&self, port: Uuid) -> impl Iterator<Item = &Rule> {
        let groups = self.groups_of(port).filter(|(_, name)| security_group(name).is_some());
        let acls = groups.flat_map(|(uuid, _)| self.group_acls.children.get(uuid));
        acls.filter_map(|uuid| self.acls.get(&uuid)).filter(|acl| acl.allows).map(|acl| &acl.rule)
    }
}
