//! What `ovsdb-client restore` does to the rows of load balancers.

use ovsdb_proto::{Atom, Datum, Operation};

use crate::{Cloud, Columns, Database, row};

impl Cloud {
    /// Replaces `NB_Global` and all load balancers with the backup's, in one transaction and under new uuids.
    pub fn restore(&mut self, backup: &Database) {
        let clear = |table: &str| Operation::Delete { table: table.into(), conditions: Vec::new() };
        let insert = |table: &str, row, uuid_name| Operation::Insert { table: table.into(), row, uuid_name };
        let global = row([("options", Datum::map([("ignore_lsp_down", "false")]))]);
        let mut operations = vec![clear("NB_Global"), clear("Load_Balancer"), insert("NB_Global", global, None)];
        for (_, balancer) in backup.rows("Load_Balancer") {
            let (mut balancer, mut checks) = (balancer.clone(), Vec::new());
            for uuid in balancer.uuids("health_check") {
                let (table, name) = ("Load_Balancer_Health_Check", format!("check_{}", uuid.simple()));
                operations.push(insert(table, backup.row(table, uuid).unwrap().clone(), Some(name.clone())));
                checks.push(Atom::NamedUuid(name));
            }
            balancer.retain(|column, _| !column.starts_with('_'));
            balancer.insert("health_check".into(), Datum::Set(checks));
            operations.push(insert("Load_Balancer", balancer, None));
        }
        self.nb.transact(&operations).unwrap();
    }
}
