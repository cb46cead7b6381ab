//! Decides from the `_Server` database whether a server is fit to use.

use std::collections::HashMap;
use std::time::Instant;

use serde_json::{Value, json};
use uuid::Uuid;

use super::{ClientConfig, Fault};
use crate::{Atom, Condition, Row, RowUpdate, Updates};

pub(super) const DATABASE: &str = "_Server";
pub(super) const NOT_LEADER: &str = "the server is not the cluster's leader";

/// The monitor request for what a server says about this database.
pub(super) fn request(database: &str) -> Value {
    let columns = ["model", "connected", "leader", "schema", "cid", "index"];
    json!({ "Database": [{ "columns": columns, "where": [Condition::equal("name", database)] }] })
}

/// The server's row for our database, if it has one.
#[derive(Debug, Default)]
pub(super) struct Status(Option<(Uuid, Row)>);

impl Status {
    /// Returns whether the updates touched the schema.
    pub(super) fn apply(&mut self, updates: Updates<'_>) -> Result<bool, Fault> {
        let mut schema_changed = false;
        let result = updates.for_each(|_table, uuid, update| {
            schema_changed |= !matches!(&update, RowUpdate::Modify(changes) if !changes.contains_key("schema"));
            match (update, &mut self.0) {
                (RowUpdate::Insert(row), _) => self.0 = Some((uuid, row)),
                // No column holds more than one value, so a difference is simply the new value.
                (RowUpdate::Modify(changes), Some((known, row))) if *known == uuid => row.extend(changes),
                (RowUpdate::Delete, Some((known, _))) if *known == uuid => self.0 = None,
                _ => {}
            }
        });
        result.map(|()| schema_changed).map_err(Fault::new)
    }

    pub(super) fn is_clustered(&self) -> bool {
        self.text("model") == "clustered"
    }

    fn get(&self, column: &str) -> Option<&Atom> {
        self.0.as_ref()?.1.get(column)?.atoms().first()
    }

    fn text(&self, column: &str) -> &str {
        self.get(column).and_then(Atom::as_str).unwrap_or_default()
    }

    fn flag(&self, column: &str) -> bool {
        self.get(column).and_then(Atom::as_bool).unwrap_or_default()
    }
}

/// What is remembered from one server to the next.
#[derive(Debug, Default)]
pub(super) struct Vetting {
    /// By cluster id, because a rebuilt cluster starts counting again.
    highest_index: HashMap<Uuid, i64>,
    /// When a member first showed older data, if none has been fit since.
    older_since: Option<Instant>,
}

impl Vetting {
    pub(super) fn check(&mut self, status: &Status, config: &ClientConfig, now: Instant) -> Result<(), Fault> {
        let database = &config.database;
        let unfit = |cause| Err(Fault::new(cause));
        if status.0.is_none() {
            return Err(Fault(format!("the server has no database {database}")));
        }
        if status.text("schema").is_empty() {
            return Err(Fault(format!("the server has not yet received database {database}")));
        }
        match status.text("model") {
            "relay" if config.leader_only => unfit("the server is a relay, not the cluster's leader"),
            "relay" if !status.flag("connected") => unfit("the relay is cut off from its source"),
            "clustered" => self.check_member(status, config, now),
            _ => Ok(()),
        }
    }

    fn check_member(&mut self, status: &Status, config: &ClientConfig, now: Instant) -> Result<(), Fault> {
        let cluster = status.get("cid").and_then(Atom::as_uuid).unwrap_or_default();
        if let Some(wanted) = config.remotes.cluster.filter(|&wanted| wanted != cluster) {
            return Err(Fault(format!("the server belongs to cluster {cluster}, not {wanted}")));
        }
        if !status.flag("connected") {
            return Err(Fault::new("the server is cut off from its cluster"));
        }
        if config.leader_only && !status.flag("leader") {
            return Err(Fault::new(NOT_LEADER));
        }
        let index = status.get("index").and_then(Atom::as_integer).unwrap_or_default();
        let highest = self.highest_index.entry(cluster).or_insert(index);
        if index < *highest {
            // A member that merely lags catches up, or finds that it is cut off.
            if now.saturating_duration_since(*self.older_since.get_or_insert(now)) < config.restore_patience {
                return Err(Fault::new("the server's data is older than what another member has shown"));
            }
            tracing::warn!(%cluster, "the cluster has gone back to older data, as after a restore; following it");
        }
        *highest = index;
        self.older_since = None;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Datum;

    fn status(model: &str, connected: bool, leader: bool, cluster: u128, index: i64) -> Status {
        let columns: [(&str, Datum); 6] = [
            ("model", model.into()),
            ("connected", connected.into()),
            ("leader", leader.into()),
            ("cid", Uuid::from_u128(cluster).into()),
            ("index", index.into()),
            ("schema", "{}".into()),
        ];
        Status(Some((Uuid::nil(), columns.map(|(name, value)| (name.to_owned(), value)).into())))
    }

    #[test]
    fn servers_are_vetted_in_turn() {
        let mut config = ClientConfig::new("D", "tcp:a".parse().unwrap());
        let (mut vetting, now) = (Vetting::default(), Instant::now());
        for (status, leader_only, expected) in [
            (Status::default(), true, "no database"),
            (Status(Some(Default::default())), true, "not yet"),
            (status("standalone", false, false, 0, 0), true, "Ok"),
            (status("relay", true, false, 0, 0), true, "is a relay"),
            (status("relay", true, false, 0, 0), false, "Ok"),
            (status("relay", false, false, 0, 0), false, "cut off"),
            (status("clustered", false, true, 1, 9), true, "cut off"),
            (status("clustered", true, false, 1, 9), true, "not the cluster's leader"),
            (status("clustered", true, false, 1, 9), false, "Ok"),
            (status("clustered", true, true, 1, 8), true, "older"),
            (status("clustered", true, true, 2, 1), true, "Ok"),
            (status("clustered", true, true, 1, 8), true, "older"),
        ] {
            config.leader_only = leader_only;
            let verdict = format!("{:?}", vetting.check(&status, &config, now));
            assert!(verdict.contains(expected), "{status:?}: {verdict}");
        }
        config.remotes.cluster = Some(Uuid::from_u128(1));
        assert!(vetting.check(&status("clustered", true, true, 1, 9), &config, now).is_ok());
        assert!(vetting.check(&status("clustered", true, true, 2, 9), &config, now).is_err());
    }

    #[test]
    fn older_data_is_followed_only_when_nothing_newer_shows_for_a_while() {
        let (config, mut vetting) = (ClientConfig::new("D", "tcp:a".parse().unwrap()), Vetting::default());
        let start = Instant::now();
        for (seconds, index, is_fit) in
            [(0, 9, true), (1, 5, false), (10, 9, true), (20, 5, false), (34, 5, false), (35, 5, true), (36, 4, false)]
        {
            let now = start + std::time::Duration::from_secs(seconds);
            assert_eq!(
                vetting.check(&status("clustered", true, true, 1, index), &config, now).is_ok(),
                is_fit,
                "{seconds}"
            );
        }
    }
}
