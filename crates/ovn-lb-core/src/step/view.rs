//! What a job would do, in a form that cannot be committed.

use std::time::Duration;

use super::{Halt, wait_for_owners};
use crate::decide::{Cause, Decision, Intent, Skip};
use crate::octavia::OperatingStatus;
use crate::ovn::{Authority, decode};
use crate::plan::{Finding, Obstacle, Planned, Wanted, plan};
use crate::spec::{LoadBalancer, LoadBalancerId, Object};
use crate::world::{Answers, Context, PortAnswers, Question, Questions, Shown, World};

/// What to hold a load balancer's rows against.
#[derive(Clone, Copy, Debug)]
pub enum Look<'a> {
    /// Octavia, as the sync utility does.
    Octavia {
        /// Whether attachments that are not called for count as differences.
        prunes: bool,
    },
    /// Nothing, provided that Octavia does not have the load balancer.
    Removal,
    /// All that the rows themselves ask for, trustworthy or not.
    Rows,
    /// The same for one of many. It waits for no owner, and takes a missing probe port for refused.
    Glance,
    /// A spec that has no rows, such as another provider's. It asks as little as a glance does.
    Spec(&'a LoadBalancer),
}

/// What a load balancer should be, and what differs from that.
#[derive(Debug)]
pub struct View {
    /// The spec and its rendering; `None` if the rows are to go.
    pub state: Option<(LoadBalancer, Wanted)>,
    /// What is wrong in Northbound.
    pub findings: Vec<Finding>,
    /// What is wrong in Octavia, if that was read.
    wrong_statuses: Vec<WrongStatus>,
}

#[derive(Debug)]
struct WrongStatus {
    object: Object,
    shown: OperatingStatus,
    wanted: OperatingStatus,
}

impl View {
    pub(super) fn new(
        state: Option<(LoadBalancer, Wanted)>,
        mut findings: Vec<Finding>,
        shown: Option<&Shown>,
    ) -> Self {
        // It is the leader's own note, and no repair.
        findings.retain(|finding| *finding != Finding::Dispute);
        let mut wrong_statuses = Vec::new();
        if let (Some((_, wanted)), Some(shown)) = (&state, shown) {
            for (&object, &wanted) in &wanted.statuses {
                if let Some(&shown) = shown.statuses.get(&object).filter(|shown| **shown != wanted) {
                    wrong_statuses.push(WrongStatus { object, shown, wanted });
                }
            }
        }
        Self { state, findings, wrong_statuses }
    }

    /// All that differs, in an operator's words.
    pub fn differences(&self) -> Vec<String> {
        let mut differences: Vec<_> = self.findings.iter().map(Finding::to_string).collect();
        for WrongStatus { object, shown, wanted } in &self.wrong_statuses {
            differences.push(format!("Octavia shows {object} as {shown} instead of {wanted}"));
        }
        differences
    }
}

impl World {
    /// Takes the way of [`step`](Self::step) and changes nothing. A [`Question::ProbePort`] must make no port here.
    pub fn view(&self, id: LoadBalancerId, look: Look<'_>, answers: &mut Answers, now: Duration) -> Result<View, Halt> {
        if !self.is_loaded {
            return Err(Halt::NotLoaded);
        }
        let intent = self.intent_to_show(id, look, answers, now)?;
        let is_brief = matches!(look, Look::Glance | Look::Spec(_));
        let Planned { plan, wanted } = loop {
            let context = Context { answers: &answers.ports, ..self.context(now) };
            match plan(&intent, &context) {
                Err(Obstacle::Ask(Questions(mut questions))) if is_brief => {
                    questions.retain(|question| !assume(question, &mut answers.ports));
                    if !questions.is_empty() {
                        return Err(Halt::Ask(Questions(questions)));
                    }
                }
                Err(Obstacle::RowsChanged) => {
                    *answers = Answers::default();
                    return Err(Halt::Stale);
                }
                outcome => break outcome?,
            }
        };
        if let Some(wanted) = wanted.as_ref().filter(|_| !is_brief) {
            wait_for_owners(&wanted.doubts, true, answers)?;
        }
        Ok(View::new(intent.spec.zip(wanted), plan.findings().to_vec(), Some(&intent.mandate.shown)))
    }

    fn intent_to_show(
        &self,
        id: LoadBalancerId,
        look: Look<'_>,
        answers: &mut Answers,
        now: Duration,
    ) -> Result<Intent, Halt> {
        let of = |spec: &LoadBalancer, authority| {
            Intent::new(id, Some(spec.clone()), authority, self.northbound.fingerprint(id))
        };
        let cause = match look {
            Look::Octavia { prunes: false } => Cause::Sync,
            Look::Octavia { prunes: true } => Cause::SyncAndPrune,
            Look::Removal => Cause::Removal,
            Look::Spec(spec) => return Ok(of(spec, Authority::Full)),
            Look::Rows | Look::Glance => {
                let stored = decode(&self.northbound, id);
                return Ok(of(stored.unverified_spec().ok_or(Halt::Skip(Skip::AwaitsRepair))?, stored.authority()));
            }
        };
        match self.decide(id, cause, answers, now) {
            Decision::Proceed(intent) => Ok(*intent),
            Decision::NeedsOctavia(source) => Err(self.ask_octavia(id, source, answers, now)),
            Decision::Skip(skip) => Err(Halt::Skip(skip)),
        }
    }
}

/// Answers a question about a port from what Northbound shows. Returns false for any other.
fn assume(question: &Question, ports: &mut PortAnswers) -> bool {
    match *question {
        Question::ProbePort { subnet, .. } => drop(ports.probe_sources.insert(subnet, None)),
        Question::Port(id) => drop(ports.exists.insert(id, false)),
        _ => return false,
    }
    true
}
