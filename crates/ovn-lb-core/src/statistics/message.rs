//! What a meter and the leader say to each other.

use std::net::SocketAddr;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::spec::Protocol;

/// The most entries in each list of a message. A meter keeps the rest of its traffic for the next.
pub const MOST_DESTINATIONS: usize = 20_000;

/// What a meter says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meter {
    pub chassis: String,
    /// Neutron's name for the chassis.
    pub host: String,
    pub version: String,
    pub datapath: Datapath,
    pub interval_seconds: u32,
    /// In milliseconds since 1970, like all times here.
    pub started_at: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Datapath {
    Kernel,
    /// It counts no bytes.
    Userspace,
}

/// Where clients have connected to. An address alone means nothing, since projects' ranges overlap.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Destination {
    /// OVN's name of the zone of the connection table: the client's port, or the router that it came in by.
    pub zone: String,
    pub protocol: Protocol,
    pub address: SocketAddr,
}

/// Bytes are those of whole IP packets. `bytes_in` come from the clients.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub connections: u64,
}

impl Traffic {
    pub fn bytes(self) -> u64 {
        self.bytes_in.saturating_add(self.bytes_out)
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.bytes_in = self.bytes_in.saturating_add(other.bytes_in);
        self.bytes_out = self.bytes_out.saturating_add(other.bytes_out);
        self.connections = self.connections.saturating_add(other.connections);
    }
}

/// What a meter knows that it has missed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Losses {
    /// The times that the kernel dropped events, since the meter did not read them in time.
    pub overruns: u64,
    /// The connections whose last bytes it did not see.
    pub unfinished: u64,
}

impl AddAssign for Losses {
    fn add_assign(&mut self, other: Self) {
        self.overruns = self.overruns.saturating_add(other.overruns);
        self.unfinished = self.unfinished.saturating_add(other.unfinished);
    }
}

/// The traffic since the report before. A meter sends it unchanged until it has been counted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// The time at which it was made, or one more than the number before if that is higher.
    pub number: u64,
    pub traffic: Vec<(Destination, Traffic)>,
    pub losses: Losses,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub meter: Meter,
    pub sent_at: u64,
    pub report: Option<Report>,
    /// The connections that are open now. A message that only asks for a receipt has none.
    pub active: Option<Vec<(Destination, u32)>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Receipt {
    /// No report of this meter's up to this number will be counted from now on.
    CountedUpTo(u64),
    /// Another agent leads.
    NotLeading,
    /// The meter's clock is far from the leader's, or the message is an old one.
    Untimely,
}
