//! The one path that every job takes: [`World::step`], a transaction, [`World::committed`], and a report.

mod admission;
mod grace;
mod job;
mod outcome;
mod report;
mod view;

use std::collections::BTreeSet;
use std::time::Duration;

pub use self::job::Job;
use self::job::{Attempt, Task};
pub use self::outcome::{HealthChange, Outcome};
pub use self::report::Report;
pub use self::view::{Look, View};
use crate::decide::{Cause, Decision, Evidence, Intent, Mandate, Skip, decide};
use crate::member::assess::Assessment;
use crate::octavia::{Change, Graph, Statuses};
use crate::ovn::northbound::query::Fingerprint;
use crate::ovn::{Stored, decode};
use crate::plan::{Obstacle, Plan, Planned, Wanted, bracket_mappings, plan, render};
use crate::spec::LoadBalancerId;
use crate::topic::Query;
use crate::world::questions::Asked;
use crate::world::{Answers, Context, Doubts, Fact, Question, Questions, Shown, Source, Work, World};

/// How soon Neutron is asked again for a probe port that it refused.
const PROBE_PORT_RETRY: Duration = Duration::from_secs(60);
/// How long a request waits for the REST API. It does not wait for good, since the API may be misconfigured.
const API_PATIENCE: Duration = Duration::from_secs(10);

/// Why there is no plan, or none yet.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Halt {
    /// Give each answer to [`World::learn`], and step again.
    #[error(transparent)]
    Ask(Questions),
    /// Step again once Northbound has loaded.
    #[error("Northbound has not loaded yet")]
    NotLoaded,
    /// The rows have changed meanwhile. Step again.
    #[error("its rows keep changing")]
    Stale,
    /// The job is over, with nothing to write or to report.
    #[error(transparent)]
    Skip(Skip),
    /// The job cannot be done. If Octavia waits for it, send its [`failure`](Job::failure).
    #[error(transparent)]
    Refuse(Obstacle),
}

impl From<Question> for Halt {
    fn from(question: Question) -> Self {
        Self::Ask(question.into())
    }
}

impl From<Obstacle> for Halt {
    fn from(obstacle: Obstacle) -> Self {
        match obstacle {
            Obstacle::RowsChanged => Self::Stale,
            Obstacle::Ask(questions) => Self::Ask(questions),
            other => Self::Refuse(other),
        }
    }
}

impl World {
    /// Works out the job's transaction. Send its [`operations`](Plan::operations) on the connection that feeds this
    /// world, and then call [`committed`](Self::committed). If the transaction fails, step again.
    ///
    /// Run one job at a time for each load balancer.
    pub fn step(&mut self, job: &mut Job<'_>, now: Duration) -> Result<Plan, Halt> {
        if !self.is_loaded {
            return Err(Halt::NotLoaded);
        }
        if job.attempt.take().is_some() {
            job.start_over();
        }
        job.began.get_or_insert(now);
        let outcome = match job.task {
            Task::BracketMappings => Ok(self.bracket_mappings(job, now)),
            Task::Reconcile(Cause::Event) if !self.is_leading() => self.correct_last_report(job, now),
            Task::Reconcile(Cause::Repair | Cause::Recovery { .. }) if !self.is_leading() => {
                Err(Halt::Skip(Skip::NotLeading))
            }
            Task::Reconcile(cause) => self.reconcile(job, cause, now),
        };
        if matches!(outcome, Err(Halt::Stale)) {
            job.start_over();
        }
        outcome
    }

    /// Whether a job whose [`Source::RestApi`] cannot be read may be given the get socket's answer instead.
    pub fn may_use_get_socket(&self, job: &Job<'_>, was_refused: bool, now: Duration) -> bool {
        match job.task {
            Task::Reconcile(Cause::Request(_)) => was_refused || job.began.is_some_and(|at| now >= at + API_PATIENCE),
            Task::Reconcile(Cause::Repair) => {
                decode(&self.northbound, job.id).needs_octavia() || self.suspicions.is_doubted(job.id)
            }
            _ => false,
        }
    }

    fn reconcile(&mut self, job: &mut Job<'_>, cause: Cause<'_>, now: Duration) -> Result<Plan, Halt> {
        let id = job.id;
        self.learn_project(id, &job.answers, now);
        let mut intent = self.intent(job, cause, now)?;
        if matches!(cause, Cause::Repair) {
            self.spare_marked_rows(job, &mut intent, now);
            self.keep_deleted_away(&mut intent, now);
            intent.mandate.is_disputed = Some(job.is_disputed);
        }
        if matches!(cause, Cause::Recovery { .. }) {
            self.vet_recovery(job, &mut intent)?;
        }
        job.locks.merge(intent.locks.clone());
        job.leftovers.merge(&intent.leftovers);
        job.leftovers.probed_subnets.extend(self.northbound.subnets_probed_for(job.id));
        if matches!(cause, Cause::Repair | Cause::Sync | Cause::SyncAndPrune) {
            self.vet_first_rows(job, &intent, now)?;
        }
        self.fill_in_shown(job, cause, &mut intent, now);
        // The sync utility has no later chance.
        let is_thorough = matches!(cause, Cause::Sync | Cause::SyncAndPrune);
        intent.mandate.opens_ports_later = !is_thorough;

        let Planned { mut plan, wanted } =
            plan(&intent, &Context { answers: &job.answers.ports, ..self.context(now) })?;
        if let Some(wanted) = &wanted {
            self.watch(wanted, now);
            wait_for_owners(&wanted.doubts, is_thorough, &mut job.answers)?;
        }
        // We never add a serving row without changing the markers of the others, which the other guards see.
        plan.is_verified_later = intent.is_awaited
            && wanted.as_ref().is_some_and(|wanted| !wanted.rows.is_empty())
            && matches!(decode(&self.northbound, id), Stored::Marked(_));
        job.attempt = Some(Attempt::new(&plan, Some(intent), wanted, now));
        Ok(plan)
    }

    /// Rows without a project would need a question of their own at the next event.
    fn learn_project(&mut self, id: LoadBalancerId, answers: &Answers, now: Duration) {
        if let Some(Graph { spec: Ok(Some(spec)), .. }) = answers.graph()
            && self.northbound.lacks_project(id)
        {
            self.learn_owners([(Query::LoadBalancer(id), Fact::of(spec))], now);
        }
    }

    fn quiet_at(&self, id: LoadBalancerId, now: Duration) -> Option<Duration> {
        self.term.as_ref()?.quiet_at(id, now)
    }

    fn decide(&self, id: LoadBalancerId, cause: Cause<'_>, answers: &Answers, now: Duration) -> Decision {
        let evidence = Evidence {
            northbound: &self.northbound,
            octavia: answers.reading.as_ref(),
            is_being_edited: self.quiet_at(id, now).is_some(),
            is_doubted: self.suspicions.is_doubted(id),
        };
        decide(id, cause, evidence)
    }

    fn ask_octavia(&self, id: LoadBalancerId, source: Source, answers: &mut Answers, now: Duration) -> Halt {
        answers.reading = None;
        answers.asked = Some(Asked { source, basis: self.northbound.fingerprint(id), at: now });
        Question::Octavia(source).into()
    }

    fn intent(&mut self, job: &mut Job<'_>, cause: Cause<'_>, now: Duration) -> Result<Intent, Halt> {
        let id = job.id;
        let decision = self.decide(id, cause, &job.answers, now);
        if matches!(cause, Cause::Event) {
            self.arrange_repair(id, &decision, now);
        }
        let skip = match decision {
            Decision::Proceed(intent) => return Ok(*intent),
            Decision::NeedsOctavia(_) if matches!(cause, Cause::Event) => Skip::AwaitsRepair,
            Decision::NeedsOctavia(source) => return Err(self.ask_octavia(id, source, &mut job.answers, now)),
            Decision::Skip(skip) => skip,
        };
        let has_read_api = job.answers.asked.is_some_and(|asked| asked.source == Source::RestApi);
        match (cause, &skip) {
            // A request proves that the load balancer exists, so the API is not that of this host's Octavia.
            (Cause::Request(_), Skip::Gone) if has_read_api => {
                return Err(self.ask_octavia(id, Source::GetSocket, &mut job.answers, now));
            }
            (Cause::Request(_) | Cause::Recovery { .. }, Skip::Unsupported(refusal)) => {
                return Err(Halt::Refuse(Obstacle::Unsupported(refusal.clone())));
            }
            (Cause::Event, _) => {
                self.beliefs.forget(id);
                self.knowledge.departures.set(id, &BTreeSet::new(), now);
                self.knowledge.tenancy.note_queries(id, &BTreeSet::new());
                if let Some(term) = &mut self.term {
                    term.index.set(id, &BTreeSet::new());
                }
            }
            (Cause::Repair, Skip::BeingEdited) => self.wake(id, Work::Repair, self.quiet_at(id, now).unwrap_or(now)),
            (Cause::Removal, _) => drop(self.suspicions.unconfirmed.remove(&id)),
            _ => {}
        }
        Err(Halt::Skip(skip))
    }

    /// An event does only what the rows allow. Where they cannot be trusted, a repair must follow.
    fn arrange_repair(&mut self, id: LoadBalancerId, decision: &Decision, now: Duration) {
        if let Some(at) = self.quiet_at(id, now) {
            self.wake(id, Work::Event, at);
            // Whoever edited the rows may have reported statuses too, by other rules.
            self.wake(id, Work::Repair, at);
            return;
        }
        self.forget_edit(id);
        match decision {
            Decision::Proceed(intent) if !intent.mandate.is_provisional => {}
            Decision::Skip(Skip::NewerMarker(_)) => {}
            _ => self.wake(id, Work::Repair, now),
        }
    }

    fn forget_edit(&mut self, id: LoadBalancerId) {
        if let Some(term) = &mut self.term {
            term.edits.remove(&id);
        }
    }

    /// No guard covers rows that a comparison makes from nothing: the replica may lag behind both the creation and the
    /// deletion of their load balancer. So it catches up first, and Octavia is asked once more afterwards.
    fn vet_first_rows(&mut self, job: &Job<'_>, intent: &Intent, now: Duration) -> Result<(), Halt> {
        if intent.spec.is_none() || intent.basis != Fingerprint::default() {
            return Ok(());
        }
        if !job.answers.has_caught_up {
            return Err(Question::CatchUp.into());
        }
        if job.answers.reading.as_ref().is_some_and(|it| self.suspicions.rows_went_after(job.id, it.asked_at)) {
            return Err(Halt::Stale);
        }
        self.suspicions.unconfirmed.insert(job.id);
        self.wake(job.id, Work::Removal, now);
        Ok(())
    }

    /// Settles what Octavia is taken to show, both for the plan and for the report.
    fn fill_in_shown(&self, job: &mut Job<'_>, cause: Cause<'_>, intent: &mut Intent, now: Duration) {
        let believed = self.beliefs.of(job.id).filter(|_| self.is_leading());
        let read = job.answers.reading.as_ref().and_then(|it| Some((&it.graph()?.operating, it.asked_at)));
        match (cause, read) {
            (Cause::Event, _) => {
                intent.mandate.shown = believed.cloned().unwrap_or_default();
                job.shown = believed.cloned();
            }
            (Cause::Request(call), _) => {
                intent.mandate.shown = believed.cloned().unwrap_or_default();
                if call.change == Change::Failover {
                    job.shown = Some(read.map(|(statuses, _)| Shown::read(statuses.clone())).unwrap_or_default());
                } else if job.shown.is_none() {
                    // Only the first attempt sees the rows as they were before the request.
                    let presumed = self.presumed(job.id, now);
                    job.shown = Some(
                        believed
                            .cloned()
                            .map_or_else(|| Shown::read(presumed.clone()), |it| it.agreeing_with(&presumed)),
                    );
                }
            }
            (Cause::Recovery { .. }, Some((statuses, _))) => job.shown = Some(Shown::read(statuses.clone())),
            (_, Some((statuses, asked_at))) => {
                intent.mandate.shown = self.beliefs.still_certain(job.id, statuses, asked_at);
                job.shown = Some(intent.mandate.shown.clone());
            }
            (_, None) => job.shown = None,
        }
    }

    /// The statuses that go with trustworthy rows. Empty where nothing can be presumed.
    fn presumed(&self, id: LoadBalancerId, now: Duration) -> Statuses {
        let stored = decode(&self.northbound, id);
        let (Stored::Marked(spec) | Stored::Unmarked(spec)) = &stored else { return Statuses::new() };
        let (mandate, context) = (Mandate { authority: stored.authority(), ..Mandate::default() }, self.context(now));
        Assessment::of(spec, &mandate, &context).map(|assessment| assessment.presumed()).unwrap_or_default()
    }

    /// Has the load balancer woken by whatever its plan has read, and by the time at which that plan expires.
    fn watch(&mut self, wanted: &Wanted, now: Duration) {
        let Some(term) = &mut self.term else { return };
        term.index.set(wanted.id, &wanted.topics);
        self.knowledge.departures.set(wanted.id, &wanted.departed, now);
        self.knowledge.tenancy.note_queries(wanted.id, &wanted.doubts.queries);
        if let Some(at) = wanted.expires {
            self.wake(wanted.id, Work::Event, at);
        }
        if !wanted.impaired.is_empty() {
            self.wake(wanted.id, Work::Event, now + PROBE_PORT_RETRY);
        }
    }

    /// A process that does not lead looks once more after a request: its report may have overtaken a newer one of the
    /// leader's. It writes nothing.
    fn correct_last_report(&mut self, job: &mut Job<'_>, now: Duration) -> Result<Plan, Halt> {
        // Without a belief in the mandate, what the leader has stored counts for members that are not probed yet.
        if let Some(sent) = self.beliefs.of(job.id)
            && self.knowledge.is_southbound_current
            && let Stored::Marked(spec) = decode(&self.northbound, job.id)
            && let Ok(wanted) = render(&spec, &self.context(now))
        {
            let plan = Plan::new(job.id, &[]);
            job.shown = Some(sent.clone());
            job.attempt = Some(Attempt::new(&plan, None, Some(wanted), now));
            return Ok(plan);
        }
        self.beliefs.forget(job.id);
        Err(Halt::Skip(Skip::NotLeading))
    }

    fn bracket_mappings(&self, job: &mut Job<'_>, now: Duration) -> Plan {
        let plan = bracket_mappings(&self.northbound, job.id);
        let mut attempt = Attempt::new(&plan, None, None, now);
        // This write is no repair, so it must not end the wait for another program to finish its edits.
        attempt.leaves_rows_quiet = self.quiet_at(job.id, now).is_none();
        job.attempt = Some(attempt);
        plan
    }
}

/// An owner is waited for once, where its absence holds something back. A thorough job also waits for one that could
/// only take something away.
fn wait_for_owners(doubts: &Doubts, is_thorough: bool, answers: &mut Answers) -> Result<(), Halt> {
    let new = &doubts.queries - &answers.awaited_owners;
    if new.is_empty() || !(doubts.withholds || (is_thorough && doubts.is_undecided)) {
        return Ok(());
    }
    answers.awaited_owners.extend(&new);
    Err(Question::Owners(new).into())
}
