//! Turns Octavia load balancers into rows of OVN's Northbound database, and OVN's probe results into statuses.
//!
//! The crate does no I/O and reads no clock. Requests, events and repairs all take one path:
//!
//! ```text
//! spec   = apply(decode(rows) or Octavia's graph, change)
//! wanted = render(spec, topology, health)      includes roll_up's statuses
//! plan   = diff(rows, wanted)                  empty when nothing is wrong
//! ```
//!
//! Keep a [`Northbound`] model in step with an OVSDB monitor, and send each [`transaction`] on the same connection.
//!
//! ```
//! use ovn_lb_core::{Context, Listener, LoadBalancer, Member, Northbound, Pool, Protocol, Vip};
//! use ovn_lb_core::{diff, render, transaction};
//!
//! let id = |number: u8| format!("5a1d0c1e-0000-4000-8000-{number:012}");
//! let (subnet, pool_id) = (id(1).parse()?, id(2).parse()?);
//! let vip = Vip::new("10.0.0.10".parse()?, id(3).parse()?, subnet, id(4).parse()?);
//!
//! let mut pool = Pool::new(Protocol::Tcp);
//! pool.members.insert(id(5).parse()?, Member::new("10.0.0.21".parse::<std::net::IpAddr>()?, 8080, Some(subnet)));
//! let mut spec = LoadBalancer::new(id(6).parse()?, vip);
//! spec.pools.insert(pool_id, pool);
//! spec.listeners.insert(id(7).parse()?, Listener::new(Protocol::Tcp, 80, Some(pool_id)));
//!
//! let northbound = Northbound::default();
//! let wanted = render(&spec, &Context::new(&northbound))?;
//! let plan = diff(&northbound, &wanted);
//! assert_eq!(plan.findings()[0].to_string(), "its TCP row is missing from OVN");
//! assert!(serde_json::to_string(&transaction([&plan]))?.contains(r#"["10.0.0.10:80","10.0.0.21:8080"]"#));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Items that are hidden from this documentation serve `octavia-ovn-agent` alone, and may change in any release.

#![warn(missing_docs)]

pub mod api;
mod assess;
mod change;
mod context;
mod decide;
mod diff;
mod duty;
mod format;
mod health;
mod ids;
mod intent;
mod liveness;
mod northbound;
mod place;
mod plan;
mod ports;
mod render;
mod replica;
mod report;
mod rollback;
mod southbound;
mod spec;
mod status;

pub use ipnet::IpNet;
pub use ovsdb_proto;
pub use uuid::Uuid;

pub use self::change::{
    Applied, Change, ListenerUpdate, LoadBalancerUpdate, MemberUpdate, PoolUpdate, UnknownObject, apply,
};
pub use self::context::{Authority, Context, Need, Needs, ProbeSources, Settings, Subnet, Subnets};
pub use self::decide::{Answer, Cause, Decision, Evidence, Reading, Skip, Source, decide};
#[doc(hidden)]
pub use self::diff::bracket_mappings;
pub use self::diff::{Fault, Finding, Plan, diff, diff_attachments, diff_deletion, transaction};
pub use self::duty::Duty;
pub use self::format::{Damage, Stored, decode};
pub use self::ids::{
    FloatingIpId, ListenerId, LoadBalancerId, MemberId, MonitorId, NetworkId, Object, PoolId, PortId, SubnetId,
};
pub use self::intent::{Intent, Leftovers};
pub use self::liveness::Liveness;
pub use self::northbound::{Fingerprint, Northbound};
pub use self::plan::{Obstacle, Planned, Question, plan};
pub use self::ports::PortLabels;
pub use self::render::{Attachment, AttachmentReason, Wanted, floating_ips_to_give_back, render};
pub use self::replica::{Affected, ReplicaError, Topic};
pub use self::report::{Locks, OperatingStatus, ProvisioningStatus, Record, Statuses, health_report};
#[doc(hidden)]
pub use self::rollback::{Loss, losses_in_rollback};
pub use self::southbound::Southbound;
pub use self::spec::{
    Algorithm, HealthMonitor, Listener, LoadBalancer, Member, MemberAddress, Persistence, Pool, Protocol, Timing, Vip,
};
pub use self::status::roll_up;
