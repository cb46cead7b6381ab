//! The one loop that carries out a job, whatever its cause, and its twin that only looks.

use std::time::Duration;

use ovn_lb_core::{
    Answers, Cause, Deferred, Finding, Halt, Job, LoadBalancerId, Look, Outcome, Question, Report, Skip, Source,
    SubnetId, View, Wanted,
};
use ovsdb_proto::Operation;
use tokio::time::timeout;
use tracing::{debug, error, info, warn};

use crate::answers::Asking;
use crate::cloud::Cloud;
use crate::deferred::send_in_turn;
use crate::errors::{CallError, Setback};

/// How often a job plans again at once, before its caller backs off.
const REPLANS: usize = 5;
const SOUTHBOUND_PATIENCE: Duration = Duration::from_secs(1);

/// How a job or a look has ended.
#[derive(Debug)]
pub enum Ended<T> {
    Skipped(Skip),
    Done(Box<T>),
}

impl<T> Ended<T> {
    pub fn done(self) -> Result<T, Skip> {
        match self {
            Self::Skipped(skip) => Err(skip),
            Self::Done(done) => Ok(*done),
        }
    }
}

/// A job that has been committed, and whose chores are done.
#[derive(Debug)]
pub struct Done {
    pub view: View,
    /// The caller must send it.
    pub report: Option<Report>,
}

/// What a job would do.
#[derive(Debug)]
pub struct Seen {
    pub view: View,
    /// The subnets for which it would make a probe port.
    pub missing_probe_ports: Vec<SubnetId>,
}

impl Seen {
    /// All that differs, in an operator's words.
    pub fn differences(&self) -> Vec<String> {
        let missing = self.missing_probe_ports.iter().map(|subnet| format!("subnet {subnet} has no probe port"));
        // What is wrong in Octavia comes last.
        let (mut differences, in_ovn) = (self.view.differences(), self.view.findings.len());
        differences.splice(in_ovn..in_ovn, missing);
        differences
    }
}

/// Counts the attempts that found the rows changed.
#[derive(Default)]
struct Replans(usize);

impl Replans {
    fn note(&mut self) -> Result<(), Setback> {
        self.0 += 1;
        if self.0 < REPLANS { Ok(()) } else { Err(Setback::Stale) }
    }
}

impl Cloud {
    /// Runs a job up to its report. After a setback that is not final, the same job may be run again.
    pub async fn reconcile(&self, job: &mut Job<'_>) -> Result<Ended<Done>, Setback> {
        let outcome = self.try_to_reconcile(job).await;
        if outcome.as_ref().is_err_and(|setback| !setback.is_final()) {
            job.start_over();
        }
        outcome
    }

    async fn try_to_reconcile(&self, job: &mut Job<'_>) -> Result<Ended<Done>, Setback> {
        let is_thorough = matches!(job.cause(), Some(Cause::Sync | Cause::SyncAndPrune));
        let mut asking = Asking { id: job.id(), is_thorough, missing_probe_ports: None };
        let mut replans = Replans::default();
        loop {
            self.committer.require_northbound()?;
            let plan = match self.world.edit(|world, now| world.step(job, now)) {
                Ok(plan) => plan,
                Err(Halt::Ask(questions)) => {
                    for question in questions {
                        Box::pin(self.answer_for_job(question, &mut asking, job)).await?;
                    }
                    continue;
                }
                Err(halt) => match ended(halt, &mut replans)? {
                    Some(skip) => return Ok(Ended::Skipped(skip)),
                    None => continue,
                },
            };
            if self.committer.commit(plan).await?
                && let Some(outcome) = self.world.edit(|world, now| world.committed(job, now))
            {
                return Box::pin(self.follow_up(job.id(), outcome)).await.map(|done| Ended::Done(Box::new(done)));
            }
            replans.note()?;
        }
    }

    /// Some jobs can make do with Octavia's get socket while its REST API cannot be used.
    async fn answer_for_job(
        &self,
        question: Question,
        asking: &mut Asking,
        job: &mut Job<'_>,
    ) -> Result<(), CallError> {
        let Err(cause) = self.answer(&question, asking, job.answers()).await else { return Ok(()) };
        let has_second_source = question == Question::Octavia(Source::RestApi)
            && self.world.read(|world, now| world.may_use_get_socket(job, cause.is_refusal(), now));
        // An error may concern this one load balancer only.
        let is_repair = matches!(job.cause(), Some(Cause::Repair));
        if !has_second_source || (is_repair && self.services.octavia.sees_all_projects().await.is_ok()) {
            return Err(cause);
        }
        warn!(peer = cause.peer(), "reading Octavia's get socket, since its API cannot be used: {cause}");
        self.answer(&Question::Octavia(Source::GetSocket), asking, job.answers()).await
    }

    async fn follow_up(&self, id: LoadBalancerId, outcome: Outcome) -> Result<Done, Setback> {
        log(&outcome);
        let Outcome { southbound, deferred, queries, chores, chores_come_first, report, view, .. } = outcome;
        self.directory.ask(&queries);
        self.defer(deferred);
        self.adjust_probes(southbound).await;
        match self.do_chores(id, chores).await {
            Err(cause) if chores_come_first => return Err(cause.into()),
            Err(cause) => warn!(peer = cause.peer(), "the leader will clean up after its former members: {cause}"),
            Ok(()) => {}
        }
        Ok(Done { view, report })
    }

    /// Sends them in the background, each at its time.
    pub fn defer(&self, transactions: Vec<Deferred>) {
        if transactions.is_empty() {
            return;
        }
        let (services, world) = (self.services.clone(), self.world.clone());
        tokio::spawn(async move {
            let world = &world;
            let steps = transactions
                .iter()
                .map(|it| (it.after, move || world.northbound(|northbound| it.operations(northbound))))
                .collect();
            send_in_turn(&*services.northbound, &*services.southbound, steps).await;
        });
    }

    /// A failure leaves things as OVN would have them, so it stops nothing.
    async fn adjust_probes(&self, operations: Vec<Operation>) {
        if !operations.is_empty()
            && let Ok(Err(cause)) = timeout(SOUTHBOUND_PATIENCE, self.services.southbound.transact(operations)).await
        {
            debug!("cannot set the status of probes that have no result: {cause}");
        }
    }

    /// Finds out what a job would do. It writes nothing, and makes nothing in Neutron either.
    pub async fn view(
        &self,
        id: LoadBalancerId,
        look: Look<'_>,
        answers: &mut Answers,
    ) -> Result<Ended<Seen>, Setback> {
        let mut asking = Asking { id, is_thorough: true, missing_probe_ports: Some(Vec::new()) };
        let mut replans = Replans::default();
        loop {
            self.committer.require_northbound()?;
            match self.world.read(|world, now| world.view(id, look, answers, now)) {
                Ok(view) => {
                    let missing_probe_ports = asking.missing_probe_ports.unwrap_or_default();
                    return Ok(Ended::Done(Box::new(Seen { view, missing_probe_ports })));
                }
                Err(Halt::Ask(questions)) => {
                    for question in questions {
                        Box::pin(self.answer(&question, &mut asking, answers)).await?;
                    }
                }
                Err(halt) => match ended(halt, &mut replans)? {
                    Some(skip) => return Ok(Ended::Skipped(skip)),
                    None => asking.missing_probe_ports = Some(Vec::new()),
                },
            }
        }
    }
}

/// The one policy for halts. `None` means that it is worth stepping again at once.
fn ended(halt: Halt, replans: &mut Replans) -> Result<Option<Skip>, Setback> {
    match halt {
        Halt::Ask(_) | Halt::Stale => replans.note().map(|()| None),
        Halt::NotLoaded => Err(CallError::of_northbound("still loading").into()),
        Halt::Skip(skip) => Ok(Some(skip)),
        Halt::Refuse(obstacle) => Err(Setback::Obstacle(obstacle)),
    }
}

fn log(Outcome { view, health_changes, is_disputed, .. }: &Outcome) {
    if *is_disputed {
        warn!(
            "Octavia contradicts its rows, and may be reading a database that lags; if Octavia is right, run the sync utility"
        );
    }
    if view.findings.contains(&Finding::AclsRemoved) {
        warn!("its ACLs had been removed and are back; some releases of Neutron's sync utility do that");
    }
    // A failure is no warning, since the log holds back a repeated one, and a recovery would stand as the last word.
    for change in health_changes {
        info!("{change}");
    }
    if let Some((spec, Wanted { displaced_by: Some(rival), .. })) = &view.state {
        let vip = spec.vip.address;
        error!("its VIP {vip} now belongs to the port {rival}, so it gets no rows; delete it and create it again");
    }
    for finding in &view.findings {
        debug!("put right: {finding}");
    }
}
