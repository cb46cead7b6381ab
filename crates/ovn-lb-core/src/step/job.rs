//! One piece of work on one load balancer, with all that must outlast an attempt.

use std::time::Duration;

use super::report::{Report, ReportKind};
use crate::decide::{Cause, Intent, Leftovers};
use crate::octavia::Locks;
use crate::ovn::northbound::leavers::Leavers;
use crate::plan::{Finding, Plan, Wanted};
use crate::spec::LoadBalancerId;
use crate::world::{Answers, Reading, Shown, Work};

/// One piece of work on one load balancer. Keep it until it is over: an attempt's commit may have gone through unseen,
/// and only the job remembers what the rows were before.
#[derive(Debug)]
pub struct Job<'a> {
    pub(super) id: LoadBalancerId,
    pub(super) task: Task<'a>,
    pub(super) answers: Answers,
    pub(super) began: Option<Duration>,
    pub(super) locks: Locks,
    pub(super) leftovers: Leftovers,
    /// What Octavia showed before the job, where that is known.
    pub(super) shown: Option<Shown>,
    /// Octavia contradicts the rows, and has not been followed.
    pub(super) is_disputed: bool,
    /// The plan that has been handed out.
    pub(super) attempt: Option<Attempt>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Task<'a> {
    Reconcile(Cause<'a>),
    BracketMappings,
}

#[derive(Debug)]
pub(super) struct Attempt {
    pub planned_at: Duration,
    /// `None` where the plan does not bring the rows in line with a spec.
    pub intent: Option<Intent>,
    pub wanted: Option<Wanted>,
    pub findings: Vec<Finding>,
    pub leavers: Leavers,
    pub must_be_verified: bool,
    /// Once it is committed, the rows no longer count as edited by someone else.
    pub leaves_rows_quiet: bool,
}

impl Attempt {
    pub fn new(plan: &Plan, intent: Option<Intent>, wanted: Option<Wanted>, now: Duration) -> Self {
        let is_whole = intent.as_ref().is_some_and(|intent| !intent.mandate.is_provisional);
        Self {
            planned_at: now,
            intent,
            wanted,
            findings: plan.findings().to_vec(),
            leavers: plan.leavers.clone(),
            must_be_verified: plan.is_verified_later,
            leaves_rows_quiet: is_whole && plan.must_be_sent(),
        }
    }
}

impl Work {
    /// The cause to give its [`Job`].
    pub fn cause(self) -> Cause<'static> {
        match self {
            Self::Event | Self::Rescan => Cause::Event,
            Self::Repair => Cause::Repair,
            Self::Removal => Cause::Removal,
        }
    }
}

impl<'a> Job<'a> {
    /// A job that has asked nothing yet.
    pub fn new(id: LoadBalancerId, cause: Cause<'a>) -> Self {
        let mut job = Self::of(id, Task::Reconcile(cause));
        if let Cause::Request(call) = cause {
            job.locks = call.change.locks(id);
        }
        job
    }

    /// Puts brackets around the IPv6 addresses in `ip_port_mappings`, even if the rows cannot be decoded.
    pub fn bracket_mappings(id: LoadBalancerId) -> Self {
        Self::of(id, Task::BracketMappings)
    }

    fn of(id: LoadBalancerId, task: Task<'a>) -> Self {
        Self {
            id,
            task,
            answers: Answers::default(),
            began: None,
            locks: Locks::default(),
            leftovers: Leftovers::default(),
            shown: None,
            is_disputed: false,
            attempt: None,
        }
    }

    /// Begins with what Octavia has said already, as in a bulk read. It is asked again if the rows have changed since.
    #[must_use]
    pub fn with_reading(self, reading: Option<Reading>) -> Self {
        Self { answers: Answers::with(reading), ..self }
    }

    /// The load balancer.
    pub fn id(&self) -> LoadBalancerId {
        self.id
    }

    /// Where [`World::learn`](crate::World::learn) puts the replies.
    pub fn answers(&mut self) -> &mut Answers {
        &mut self.answers
    }

    /// Why the job runs, unless it only brackets mappings.
    pub fn cause(&self) -> Option<Cause<'a>> {
        match self.task {
            Task::Reconcile(cause) => Some(cause),
            Task::BracketMappings => None,
        }
    }

    /// Forgets the answers so far, so that the next step asks afresh. Call it after a pause.
    pub fn start_over(&mut self) {
        self.answers = Answers::default();
        self.attempt = None;
    }

    /// The report of a request that cannot be carried out.
    pub fn failure(&self) -> Report {
        let mut locks = self.locks.clone();
        if let (Some(Cause::Recovery { .. }), Some(graph)) = (self.cause(), self.answers.graph()) {
            locks.merge(graph.locks());
        }
        Report { id: self.id, records: locks.failure(), kind: ReportKind::Failure }
    }
}
