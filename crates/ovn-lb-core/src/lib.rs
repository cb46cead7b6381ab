//! Turns Octavia load balancers into rows of OVN's Northbound database, and OVN's probe results into statuses.
//!
//! The crate does no I/O and reads no clock. Requests, events and repairs all take one path:
//!
//! 1. [`decide`] chooses whom to believe, the rows or Octavia, and what may be removed on that word.
//! 2. [`plan`] turns its [`Intent`] into one guarded transaction, and the statuses to report after it.
//!
//! Keep a [`Northbound`] model in step with an OVSDB monitor, and send each transaction on the same connection. If a
//! guard fails, decide again.
//!
//! ```
//! use ovn_lb_core::api::Graph;
//! use ovn_lb_core::ovsdb_proto::Updates;
//! use ovn_lb_core::{Answer, Cause, Context, Decision, Evidence, Northbound, Reading, decide, plan};
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let northbound = Northbound::load(Updates::from_json(include_str!("../../../examples/northbound.json")))?;
//!     let graph = Graph::from_json(include_str!("../../../examples/octavia.json"))?;
//!     let id = graph.id;
//!     let reading = Reading::new(northbound.fingerprint(id), Answer::Graph(graph));
//!
//!     match decide(id, Cause::Sync, Evidence::new(&northbound, Some(&reading))) {
//!         Decision::Proceed(intent) => {
//!             let planned = plan(&intent, &Context::new(&northbound))?;
//!             println!("{}", serde_json::to_string(&planned.operations())?);
//!             planned.statuses().iter().for_each(|(object, status)| println!("{object} is {status}"));
//!         }
//!         other => println!("nothing may be written: {other:?}"),
//!     }
//!     Ok(())
//! }
//! ```
//!
//! [`render`] and [`diff`] are the steps inside `plan`. Called directly, they remove whatever the given spec lacks.
//!
//! Items that are hidden from this documentation serve `octavia-ovn-agent` alone, and may change in any release.

#![warn(missing_docs)]

pub mod api;
mod assess;
mod change;
mod check;
mod context;
mod decide;
#[doc(hidden)]
pub mod diagnosis;
mod diff;
mod duty;
mod format;
mod health;
mod ids;
mod intent;
mod limits;
mod liveness;
mod neighbour;
mod northbound;
mod place;
mod plan;
mod port_care;
mod ports;
#[doc(hidden)]
pub mod prober;
mod render;
mod replica;
mod report;
mod rollback;
mod southbound;
mod spec;
mod status;
mod tenancy;

pub use ipnet::IpNet;
pub use ovsdb_proto;
pub use uuid::Uuid;

pub use self::change::{
    Applied, Change, ListenerUpdate, LoadBalancerUpdate, MemberUpdate, PoolUpdate, UnknownObject, apply,
};
pub use self::check::{Check, HttpCheck};
pub use self::context::{Authority, Context, Need, Needs, ProbeSources, Settings, Subnet, Subnets};
pub use self::decide::{Answer, Cause, Decision, Evidence, Reading, Skip, Source, decide};
#[doc(hidden)]
pub use self::diff::bracket_mappings;
pub use self::diff::{Fault, Finding, Plan, diff, diff_attachments, diff_deletion, transaction};
pub use self::duty::Duty;
pub use self::format::{Damage, Stored, decode};
pub use self::ids::{
    FloatingIpId, ListenerId, LoadBalancerId, MemberId, MonitorId, NetworkId, Object, PoolId, PortId, ProjectId,
    RouterId, SecurityGroupId, SubnetId,
};
pub use self::intent::{Intent, Leftovers};
pub use self::limits::Limits;
pub use self::liveness::Liveness;
pub use self::northbound::{Fingerprint, Northbound};
pub use self::plan::{Obstacle, Planned, Question, plan};
pub use self::port_care::{PortEdit, Silence, port_edits};
pub use self::ports::PortLabels;
pub use self::render::{Attachment, AttachmentReason, KeptOff, Wanted, floating_ips_to_give_back, render};
pub use self::replica::{Affected, ReplicaError, Topic};
pub use self::report::{Locks, OperatingStatus, ProvisioningStatus, Record, Statuses, health_report};
#[doc(hidden)]
pub use self::rollback::{Loss, losses_in_rollback};
pub use self::southbound::Southbound;
pub use self::spec::{
    Algorithm, HealthMonitor, Listener, LoadBalancer, Member, MemberAddress, Persistence, Pool, Protocol, Timing, Vip,
};
pub use self::status::roll_up;
pub use self::tenancy::{Doubts, Fact, Home, IngressRule, NetworkFacts, Query, SubnetFacts, Tenancy};
