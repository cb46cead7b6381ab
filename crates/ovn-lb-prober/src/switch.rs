//! The TAPs' places on the integration bridge of the local Open vSwitch.

use std::collections::BTreeMap;
use std::error::Error;

use ovn_lb_core::PortId;
use ovn_lb_core::prober::TrunkNumber;
use ovn_lb_runtime::local_switch::{self, Chassis, external_id, select};
use ovsdb_proto::{
    Atom, Client, Condition, Datum, Lock, Monitor, Mutation, Mutator, Operation, Replica, Row, Schema, Updates,
};

use crate::tap::{all_trunks, name_of};

/// On the ports that a prober has added.
const MARK: (&str, &str) = ("octavia:owner", "ovn-prober");

type Failure = Box<dyn Error + Send + Sync>;

/// The parent port of each trunk whose work a prober has.
pub type Duties = BTreeMap<TrunkNumber, PortId>;

/// The few rows are read when needed.
struct NoReplica;

impl Replica for NoReplica {
    fn monitors(&mut self, _: &Schema) -> Vec<Monitor> {
        vec![Monitor::new("Open_vSwitch", &["ovs_version"])]
    }

    fn replace(&mut self, _: Updates<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn update(&mut self, _: Updates<'_>) -> Result<(), Failure> {
        Ok(())
    }
}

pub struct Switch {
    client: Client,
    stem: String,
}

fn named(name: &str) -> Vec<Condition> {
    vec![Condition::equal("name", name)]
}

fn set_parent(tap: &str, parent: Option<PortId>) -> Operation {
    let row = [("external_ids".into(), Datum::map(parent.map(|port| ("iface-id", port.to_string()))))].into();
    Operation::Update { table: "Interface".into(), conditions: named(tap), row }
}

fn edit_ports(conditions: Vec<Condition>, mutator: Mutator, ports: Vec<Atom>) -> Operation {
    let mutations = vec![Mutation { column: "ports".into(), mutator, value: Datum::Set(ports) }];
    Operation::Mutate { table: "Bridge".into(), conditions, mutations }
}

impl Switch {
    /// `stem` is what the names of this prober's TAPs begin with.
    pub fn connect(stem: String) -> Result<Self, String> {
        Ok(Self { client: Client::spawn(local_switch::client_config()?, NoReplica), stem })
    }

    /// Only its holder may `plug`, since two probers on one chassis would remove each other's ports.
    pub fn lock(&self) -> Lock {
        self.client.lock("octavia_ovn_prober")
    }

    /// Takes every TAP's place in OVN away.
    pub async fn clear_parents(&self) -> Result<(), Failure> {
        let updates = all_trunks().map(|trunk| set_parent(&name_of(&self.stem, trunk), None)).collect();
        Ok(self.client.transact(updates).await.map(drop)?)
    }

    /// Puts the TAPs of these trunks on the bridge as their parents. The first is there in any case, and the call
    /// succeeds once Open vSwitch has taken that.
    pub async fn plug(&self, duties: &Duties, lock: &Lock) -> Result<Chassis, Failure> {
        ovn_lb_runtime::ovn::remote_of(&self.client)?;
        let interface = |trunk| select("Interface", named(&name_of(&self.stem, trunk)), &["external_ids", "ofport"]);
        let results =
            self.client.transact([Chassis::query()].into_iter().chain(all_trunks().map(interface)).collect()).await?;
        if !*lock.held().borrow() {
            return Err("another prober runs on this chassis".into());
        }
        let mut rows = results.iter().map(|result| result.rows.first());
        let chassis = Chassis::of(rows.next().flatten())?;
        let mut outcome = Ok(());
        for (trunk, interface) in all_trunks().zip(rows) {
            let (tap, parent, is_first) =
                (name_of(&self.stem, trunk), duties.get(&trunk).copied(), trunk == TrunkNumber(0));
            match interface {
                None if is_first || parent.is_some() => self.add_port(&chassis.bridge, &tap, parent).await?,
                Some(row) if external_id(row, "iface-id") != parent.map(|port| port.to_string()).as_deref() => {
                    self.client.transact(vec![set_parent(&tap, parent)]).await?;
                }
                _ => {}
            }
            let number = interface.and_then(|row| row.get("ofport")?.atoms().first()?.as_integer());
            if number.map_or(is_first, |number| number < 1) {
                outcome = Err(format!("ovs-vswitchd has not taken the TAP {tap} on {}", chassis.bridge));
            }
        }
        Ok(outcome.map(|()| chassis)?)
    }

    /// Removes any port that an earlier prober has left, too.
    async fn add_port(&self, bridge: &str, tap: &str, parent: Option<PortId>) -> Result<(), Failure> {
        self.remove_ports(|name| !name.starts_with(&self.stem)).await?;
        let name = || ("name".to_owned(), Datum::from(tap));
        let insert = |table: &str, row| Operation::Insert { table: table.into(), row, uuid_name: Some(table.into()) };
        let interfaces = ("interfaces".into(), Atom::NamedUuid("Interface".into()).into());
        let operations = vec![
            insert("Interface", [name()].into()),
            insert("Port", [name(), interfaces, ("external_ids".into(), Datum::map([MARK]))].into()),
            edit_ports(named(bridge), Mutator::Insert, vec![Atom::NamedUuid("Port".into())]),
            set_parent(tap, parent),
        ];
        Ok(self.client.transact(operations).await.map(drop)?)
    }

    pub async fn unplug(&self) -> Result<(), Failure> {
        self.remove_ports(|name| name.starts_with(&self.stem)).await
    }

    async fn remove_ports(&self, is_chosen: impl Fn(&str) -> bool) -> Result<(), Failure> {
        let marked = vec![Condition::includes("external_ids", Datum::map([MARK]))];
        let found = self.client.transact(vec![select("Port", marked, &["_uuid", "name"])]).await?;
        let first = |row: &Row, column: &str| row.get(column)?.atoms().first().cloned();
        let rows = found.iter().flat_map(|result| &result.rows);
        let chosen = rows.filter(|row| first(row, "name").is_some_and(|name| name.as_str().is_some_and(&is_chosen)));
        let ports = chosen.filter_map(|row| first(row, "_uuid")).collect();
        Ok(self.client.transact(vec![edit_ports(vec![], Mutator::Delete, ports)]).await.map(drop)?)
    }
}
