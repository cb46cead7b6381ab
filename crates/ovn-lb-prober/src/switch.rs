//! The local Open vSwitch: which chassis this is, and the TAP's place on the integration bridge.

use std::error::Error;
use std::path::PathBuf;

use ovn_lb_core::PortId;
use ovn_lb_core::prober::Prober;
use ovsdb_proto::{
    Atom, Client, ClientConfig, Condition, Datum, Lock, Monitor, Mutation, Mutator, Operation, Replica, Row, Schema,
    Updates,
};

/// On the ports that a prober has added.
const MARK: (&str, &str) = ("octavia:owner", "ovn-prober");

type Failure = Box<dyn Error + Send + Sync>;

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
    tap: String,
}

fn select(table: &str, conditions: Vec<Condition>, columns: &[&str]) -> Operation {
    Operation::Select { table: table.into(), conditions, columns: columns.iter().map(|&name| name.into()).collect() }
}

fn external_id<'a>(row: &'a Row, key: &str) -> Option<&'a str> {
    row.get("external_ids")?.pairs().iter().find(|(name, _)| name.as_str() == Some(key))?.1.as_str()
}

fn edit_ports(conditions: Vec<Condition>, mutator: Mutator, ports: Vec<Atom>) -> Operation {
    let mutations = vec![Mutation { column: "ports".into(), mutator, value: Datum::Set(ports) }];
    Operation::Mutate { table: "Bridge".into(), conditions, mutations }
}

impl Switch {
    pub fn connect(tap: String) -> Result<Self, String> {
        let folder = std::env::var_os("OVS_RUNDIR").map_or_else(|| "/var/run/openvswitch".into(), PathBuf::from);
        let remote = format!("unix:{}", folder.join("db.sock").display());
        let remotes = remote.parse().map_err(|error| format!("OVS_RUNDIR: {error}"))?;
        let client = Client::spawn(ClientConfig::new("Open_vSwitch", remotes), NoReplica);
        Ok(Self { client, tap })
    }

    /// Only its holder may `plug`, since two probers on one chassis would remove each other's port.
    pub fn lock(&self) -> Lock {
        self.client.lock("octavia_ovn_prober")
    }

    fn named(&self) -> Vec<Condition> {
        vec![Condition::equal("name", self.tap.as_str())]
    }

    pub async fn set_parent(&self, parent: Option<PortId>) -> Result<(), Failure> {
        let row = [("external_ids".into(), Datum::map(parent.map(|port| ("iface-id", port.to_string()))))].into();
        let update = Operation::Update { table: "Interface".into(), conditions: self.named(), row };
        Ok(self.client.transact(vec![update]).await.map(drop)?)
    }

    /// Puts the TAP on the bridge as this logical port, or as none. Succeeds once Open vSwitch has taken it.
    pub async fn plug(&self, parent: Option<PortId>, lock: &Lock) -> Result<Prober, Failure> {
        ovn_lb_runtime::ovn::remote_of(&self.client)?;
        let reads = vec![
            select("Open_vSwitch", vec![], &["external_ids"]),
            select("Interface", self.named(), &["external_ids", "ofport"]),
        ];
        let results = self.client.transact(reads).await?;
        if !*lock.held().borrow() {
            return Err("another prober runs on this chassis".into());
        }
        let first_row = |result: usize| results.get(result).and_then(|result| result.rows.first());
        let setting = |key| first_row(0).and_then(|row| external_id(row, key));
        let chassis = setting("system-id").ok_or("external_ids:system-id is not set, so this is no OVN chassis")?;
        // As ovn-controller looks them up.
        let own_setting = |key: &str| {
            first_row(0).and_then(|row| external_id(row, &format!("{key}-{chassis}")).or_else(|| external_id(row, key)))
        };

        let Some(interface) = first_row(1) else {
            let bridge = own_setting("ovn-bridge").unwrap_or("br-int");
            self.add_port(bridge).await?;
            return Err(format!("the TAP is not on {bridge} yet").into());
        };
        if external_id(interface, "iface-id") != parent.map(|port| port.to_string()).as_deref() {
            self.set_parent(parent).await?;
        }
        if interface.get("ofport").and_then(|port| port.atoms().first()?.as_integer()).is_none_or(|port| port < 1) {
            return Err(format!("ovs-vswitchd has not taken the TAP {}", self.tap).into());
        }
        let system_name = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let host = own_setting("hostname").map_or_else(system_name, str::to_owned);
        Ok(Prober { chassis: chassis.into(), host, version: env!("CARGO_PKG_VERSION").into() })
    }

    /// Removes any port that an earlier prober has left, too.
    async fn add_port(&self, bridge: &str) -> Result<(), Failure> {
        self.remove_ports(vec![Condition::includes("external_ids", Datum::map([MARK]))]).await?;
        let name = || ("name".to_owned(), Datum::from(self.tap.as_str()));
        let insert = |table: &str, row| Operation::Insert { table: table.into(), row, uuid_name: Some(table.into()) };
        let interfaces = ("interfaces".into(), Atom::NamedUuid("Interface".into()).into());
        let operations = vec![
            insert("Interface", [name()].into()),
            insert("Port", [name(), interfaces, ("external_ids".into(), Datum::map([MARK]))].into()),
            edit_ports(vec![Condition::equal("name", bridge)], Mutator::Insert, vec![Atom::NamedUuid("Port".into())]),
        ];
        Ok(self.client.transact(operations).await.map(drop)?)
    }

    pub async fn unplug(&self) -> Result<(), Failure> {
        self.remove_ports(self.named()).await
    }

    async fn remove_ports(&self, conditions: Vec<Condition>) -> Result<(), Failure> {
        let found = self.client.transact(vec![select("Port", conditions, &["_uuid"])]).await?;
        let rows = found.iter().flat_map(|result| &result.rows);
        let ports = rows.filter_map(|row| row.get("_uuid")?.atoms().first().cloned()).collect();
        Ok(self.client.transact(vec![edit_ports(vec![], Mutator::Delete, ports)]).await.map(drop)?)
    }
}
