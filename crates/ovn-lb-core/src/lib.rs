//! Turns Octavia load balancers into rows of OVN's Northbound database, and OVN's probe results into statuses.
//!
//! The crate does no I/O and reads no clock. A controller keeps one [`World`], and takes every request, event and
//! repair the same way:
//!
//! 1. Feed the world both of OVN's databases, and make a [`Job`] for each request and each [`Wakeup`].
//! 2. [`World::step`] gives the job's transaction, or a [`Halt`]. Answer a halt's [`Question`]s, and step again.
//! 3. Send the transaction. If one of its guards fails, step again.
//! 4. [`World::committed`] gives the [`Outcome`]: writes to Southbound, chores in Neutron, and the [`Report`].
//!
//! `examples/controller.rs` is a whole controller. This program only prints what a sync would do:
//!
//! ```
//! use std::time::Duration;
//!
//! use ovn_lb_core::api::Graph;
//! use ovn_lb_core::ovsdb_proto::Updates;
//! use ovn_lb_core::{Answer, Cause, Halt, Job, Northbound, Question, Reply, Settings, World};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let (mut world, now) = (World::new(Settings::default()), Duration::ZERO);
//! let snapshot = Updates::from_json(include_str!("../../../examples/northbound.json"));
//! world.replace_northbound(Northbound::load(snapshot)?, now);
//!
//! let mut job = Job::new("5a1d0c1e-0000-4000-8000-000000000004".parse()?, Cause::Sync);
//! let plan = loop {
//!     let questions = match world.step(&mut job, now) {
//!         Ok(plan) => break plan,
//!         Err(Halt::Ask(questions)) => questions,
//!         Err(halt) => return Err(halt.into()),
//!     };
//!     for question in questions {
//!         let reply = match question {
//!             Question::Octavia(_) => {
//!                 Reply::Octavia(Answer::Graph(Graph::from_json(include_str!("../../../examples/octavia.json"))?))
//!             }
//!             Question::CatchUp => Reply::CatchUp,
//!             other => return Err(format!("only Neutron can answer {other:?}").into()),
//!         };
//!         world.learn(job.answers(), reply, now);
//!     }
//! };
//! println!("{}", serde_json::to_string(&plan.operations())?);
//! # assert!(!plan.is_empty());
//! # Ok(())
//! # }
//! ```
//!
//! The steps inside `step` can be called by themselves. [`decide()`] chooses whom to believe, the rows or Octavia, and
//! gives an [`Intent`]. [`plan()`] turns that into operations and statuses, through [`render`] and [`diff`]. With a
//! [`Context::new`] they know Northbound alone, so they leave members' health and whatever depends on an owner as it is.
//!
//! The items at the crate's root and in [`api`] are its interface. The other modules serve the provider's own programs.

#![warn(missing_docs)]

pub mod admit;
pub mod decide;
pub mod diagnosis;
pub mod member;
pub mod octavia;
pub mod ovn;
pub mod plan;
pub mod prober;
mod settings;
mod spec;
pub mod statistics;
mod step;
mod topic;
pub mod upkeep;
pub mod world;

/// What Octavia's REST API has for a load balancer.
pub mod api {
    pub use crate::octavia::Graph;
}

pub use ipnet::IpNet;
pub use ovsdb_proto;
pub use uuid::Uuid;

pub use self::decide::{Cause, Decision, Evidence, Intent, Skip, decide};
pub use self::member::Duty;
pub use self::octavia::{Call, OperatingStatus, ProvisioningStatus, Record, Refusal, Statuses, Target};
pub use self::ovn::{Fingerprint, Northbound, ReplicaError, Southbound};
pub use self::plan::{
    Attachment, AttachmentReason, Chore, Deferred, Finding, KeptOff, Obstacle, Plan, Planned, Wanted, diff, plan,
    render, transaction,
};
pub use self::settings::{Form, GracePeriod, Limits, ProbeWith, Settings};
pub use self::spec::{
    Algorithm, Check, FloatingIpId, HealthMonitor, HttpCheck, Listener, ListenerId, LoadBalancer, LoadBalancerId,
    Member, MemberAddress, MemberId, MonitorId, NetworkId, Object, Persistence, Pool, PoolId, PortId, Probe, ProjectId,
    Protocol, RouterId, SecurityGroupId, SubnetId, Timing, Vip,
};
pub use self::step::{Halt, HealthChange, Job, Look, Outcome, Report, View};
pub use self::topic::{Affected, Query, Topic};
pub use self::world::{
    Answer, Answers, Context, Fact, IngressRule, NetworkFacts, Question, Questions, Reading, Reply, Source, Subnet,
    SubnetFacts, Wakeup, Work, World,
};
