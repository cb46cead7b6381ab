//! The local Open vSwitch: which chassis this is, its datapath, and the names of the zones.

use std::error::Error;
use std::sync::Arc;

use ovn_lb_core::statistics::Datapath;
use ovn_lb_runtime::local_switch::{self, Chassis, select};
use ovn_lb_runtime::ovn::remote_of;
use ovsdb_proto::{Client, Condition, Datum, Monitor, Replica, Row, Schema, Updates};
use tokio::sync::Notify;

type Failure = Box<dyn Error + Send + Sync>;

/// The two rows are read when they have changed.
struct Bell(Arc<Notify>);

impl Replica for Bell {
    fn monitors(&mut self, _: &Schema) -> Vec<Monitor> {
        vec![Monitor::new("Bridge", &["external_ids"])]
    }

    fn replace(&mut self, snapshot: Updates<'_>) -> Result<(), Failure> {
        self.update(snapshot)
    }

    fn update(&mut self, _: Updates<'_>) -> Result<(), Failure> {
        self.0.notify_one();
        Ok(())
    }
}

pub struct Switch {
    client: Client,
    changed: Arc<Notify>,
}

/// The integration bridge.
pub struct Bridge {
    pub chassis: Chassis,
    row: Row,
}

impl Switch {
    pub fn connect() -> Result<Self, String> {
        let changed = Arc::<Notify>::default();
        Ok(Self { client: Client::spawn(local_switch::client_config()?, Bell(changed.clone())), changed })
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub async fn bridge(&self) -> Result<Bridge, Failure> {
        remote_of(&self.client)?;
        let first = async |query| {
            Ok::<_, Failure>(self.client.transact(vec![query]).await?.pop().and_then(|mut it| it.rows.pop()))
        };
        let chassis = Chassis::of(first(Chassis::query()).await?.as_ref())?;
        let named = vec![Condition::equal("name", chassis.bridge.as_str())];
        let row = first(select("Bridge", named, &["datapath_type", "external_ids"])).await?;
        Ok(Bridge { row: row.ok_or_else(|| format!("there is no bridge {}", chassis.bridge))?, chassis })
    }
}

impl Bridge {
    pub fn datapath(&self) -> Datapath {
        match self.row.get("datapath_type").and_then(|it| it.atoms().first()?.as_str()) {
            None | Some("" | "system") => Datapath::Kernel,
            Some(_) => Datapath::Userspace,
        }
    }

    pub fn external_ids(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs = self.row.get("external_ids").into_iter().flat_map(Datum::pairs);
        pairs.filter_map(|(key, value)| Some((key.as_str()?, value.as_str()?)))
    }
}
