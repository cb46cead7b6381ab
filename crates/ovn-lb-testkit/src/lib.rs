//! In-memory OVN databases for tests, and what Neutron, northd and the Python provider write to them.
//!
//! It shares no code with the planner, so a mistake there cannot cancel out here. Helpers panic on misuse.
//!
//! ```
//! use ovn_lb_testkit::{Cloud, Port, id};
//!
//! let mut cloud = Cloud::default();
//! cloud.add_network(id(1));
//! cloud.put_port(&Port::new(id(2), id(1), "10.0.0.5/24"));
//! assert_eq!(cloud.nb.take_updates().len(), 2);
//! assert!(cloud.nb.snapshot().contains("10.0.0.5/24"));
//! ```

#![allow(clippy::unwrap_used)]

mod commit;
mod database;
mod legacy;
mod neutron;
mod northd;
mod restore;
mod schema;
mod value;
mod wire;

use ovsdb_proto::Uuid;

pub use self::database::{Commit, Database};
pub use self::legacy::{LegacyBalancer, LegacyListener, LegacyMember, LegacyPool};
pub use self::neutron::{FloatingIp, Port};
pub use self::value::{Columns, row};

/// Both of OVN's databases. Its methods write as Neutron, northd and the Python provider do.
#[derive(Clone, Debug)]
pub struct Cloud {
    pub nb: Database,
    pub sb: Database,
    /// Whether northd creates `Service_Monitor` rows as `offline`, as it does after OVN 26.03.
    pub monitors_start_offline: bool,
}

impl Default for Cloud {
    fn default() -> Self {
        Self { nb: Database::northbound(), sb: Database::southbound(), monitors_start_offline: false }
    }
}

/// An id whose last group is this number in decimal.
pub fn id(number: u64) -> Uuid {
    format!("00000000-0000-4000-8000-{number:012}").parse().unwrap()
}
