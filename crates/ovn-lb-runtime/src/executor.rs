//! Carries out an intent in Northbound: plans it, asks Neutron for what the plan lacks, and commits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ovn_lb_core::{
    Fault, Finding, Intent, LoadBalancer, Locks, Need, Object, Obstacle, OperatingStatus, Planned, PortId,
    ProbeSources, Query, Question, Record, Statuses, Stored, SubnetId, Wanted, plan,
};
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, info, warn};

use crate::committer::Committer;
use crate::directory::Directory;
use crate::probe_ports::ProbePorts;
use crate::replicas::Replicas;
use crate::retry::Setback;
use crate::services::{CallError, Database, Neutron, PortFilter, SECOND_OPINION};

const SOUTHBOUND_PATIENCE: Duration = Duration::from_secs(1);
/// How long a job waits to learn an owner, before it does all that it can without.
const DIRECTORY_PATIENCE: Duration = Duration::from_secs(3);
/// The same for a command, which has no later chance.
pub const COMMAND_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// Write nothing, and make nothing in Neutron either.
    pub dry_run: bool,
    /// What Octavia is believed to show.
    pub shown: Option<&'a Statuses>,
    /// That belief comes from following the load balancer.
    pub watched: bool,
    /// Wait for every owner, also for those that could only take something away.
    pub is_thorough: bool,
}

impl<'a> Options<'a> {
    /// For a leader, which may have a belief.
    pub fn believing(shown: Option<&'a Statuses>) -> Self {
        Self { dry_run: false, shown, watched: shown.is_some(), is_thorough: false }
    }
}

pub struct Done {
    pub wanted: Option<Wanted>,
    /// What was wrong.
    pub findings: Vec<Finding>,
    /// The probe ports that a dry run did not make.
    pub missing_probe_ports: Vec<SubnetId>,
}

impl Done {
    /// The records that end the request, and the statuses that Octavia shows after them.
    pub fn report(self, locks: &Locks, shown: &Statuses) -> (Vec<Record>, Statuses) {
        let (statuses, impaired) = self.wanted.map(|wanted| (wanted.statuses, wanted.impaired)).unwrap_or_default();
        (locks.success(shown, &statuses, &impaired), statuses)
    }
}

/// Neutron's answers that hold for one intent only.
#[derive(Default)]
struct Answers {
    probe_sources: ProbeSources,
    ports: BTreeMap<PortId, bool>,
    missing_probe_ports: Vec<SubnetId>,
    /// What has been waited for once.
    queried: BTreeSet<Query>,
}

pub struct Executor {
    pub(crate) replicas: Arc<Replicas>,
    pub(crate) neutron: Arc<dyn Neutron>,
    pub(crate) directory: Arc<Directory>,
    pub(crate) southbound: Option<Arc<dyn Database>>,
    pub(crate) probe_ports: Arc<ProbePorts>,
    pub committer: Committer,
}

impl Executor {
    pub async fn carry_out(&self, intent: &Intent, options: Options<'_>) -> Result<Done, Setback> {
        let (mut answers, started) = (Answers::default(), Instant::now());
        let Planned { plan, wanted, must_be_sent, needs_second_look, .. } = loop {
            self.committer.require_northbound()?;
            match self.plan(intent, options, &answers) {
                Ok(planned) => {
                    if !Box::pin(self.wait_for_owners(planned.wanted.as_ref(), options, &mut answers)).await {
                        break planned;
                    }
                }
                Err(Obstacle::NeedsNeutron(questions)) => {
                    for question in questions {
                        Box::pin(self.ask(question, &mut answers, options.dry_run)).await?;
                    }
                }
                Err(Obstacle::RowsChanged) => return Err(Setback::Stale),
                Err(obstacle) => return Err(Setback::Obstacle(obstacle)),
            }
        };
        let findings = plan.findings().to_vec();
        if must_be_sent && !options.dry_run {
            let members = wanted.as_ref().map_or(0, |wanted| wanted.duties.len());
            self.committer.commit(plan, members, intent.is_awaited()).await?;
            if needs_second_look && !matches!(self.replicas.stored(intent.id()), Stored::Marked(_)) {
                return Err(Setback::Stale);
            }
            if findings.iter().any(|finding| *finding.fault() == Fault::AclsRemoved) {
                warn!("its ACLs had been removed and are back; some releases of Neutron's sync utility do that");
            }
            if let Some((spec, wanted)) = intent.spec().zip(wanted.as_ref())
                && findings.iter().any(|finding| *finding.fault() == Fault::MemberStatuses)
            {
                log_member_changes(spec, wanted);
            }
            findings.iter().for_each(|finding| debug!("put right: {finding}"));
            if !intent.is_provisional() {
                self.replicas.observer.rewrote(intent.id());
            }
        }
        if !options.dry_run {
            if !intent.is_provisional() {
                self.replicas.settle_doubt(intent.id(), started);
            }
            Box::pin(self.adjust_probes(wanted.as_ref())).await;
        }
        Ok(Done { wanted, findings, missing_probe_ports: answers.missing_probe_ports })
    }

    /// Returns whether it has waited, so that the plan is out of date. An answer that comes later wakes the leader.
    async fn wait_for_owners(&self, wanted: Option<&Wanted>, options: Options<'_>, answers: &mut Answers) -> bool {
        let Some(doubts) = wanted.map(|wanted| &wanted.doubts) else { return false };
        let new = &doubts.queries - &answers.queried;
        if new.is_empty() || !(doubts.withholds || (options.is_thorough && doubts.is_undecided)) {
            self.directory.ask(&new);
            return false;
        }
        let patience = if options.is_thorough { COMMAND_PATIENCE } else { DIRECTORY_PATIENCE };
        self.directory.ask_and_wait(&new, patience).await;
        answers.queried.extend(new);
        true
    }

    /// A failure leaves things as OVN would have them, so it stops nothing.
    async fn adjust_probes(&self, wanted: Option<&Wanted>) {
        let operations = wanted.map(Wanted::southbound_operations).unwrap_or_default();
        if let Some(southbound) = self.southbound.as_ref().filter(|_| !operations.is_empty())
            && let Ok(Err(cause)) = timeout(SOUTHBOUND_PATIENCE, southbound.transact(operations)).await
        {
            debug!("cannot set the status of probes that have no result: {cause}");
        }
    }

    async fn port_exists(&self, id: PortId) -> Result<bool, CallError> {
        if self.neutron.ports(PortFilter::Ids(&[id])).await?.is_empty() {
            sleep(SECOND_OPINION).await;
            return Ok(!self.neutron.ports(PortFilter::Ids(&[id])).await?.is_empty());
        }
        Ok(true)
    }

    fn plan(&self, intent: &Intent, options: Options<'_>, answers: &Answers) -> Result<Planned, Obstacle> {
        self.replicas.read(|context| {
            let mut context = context;
            context.probe_sources = Some(&answers.probe_sources);
            context.ports = Some(&answers.ports);
            context.shown = options.shown;
            context.watched = options.watched;
            context.takes_second_look = true;
            let planned = plan(intent, &context)?;
            if let Some(wanted) = &planned.wanted {
                self.replicas.observer.rendered(intent.id(), wanted, &context);
            }
            Ok(planned)
        })
    }

    async fn ask(&self, question: Question, answers: &mut Answers, dry_run: bool) -> Result<(), Setback> {
        match question {
            Question::Need(Need::Subnet(id)) => self.fetch_subnet(id).await?,
            Question::Need(Need::ProbePort { subnet, network, address }) => {
                let missing = dry_run.then_some(&mut answers.missing_probe_ports);
                let source = self.probe_ports.address(subnet, network, address, missing).await?;
                answers.probe_sources.insert(subnet, source);
            }
            Question::Port(id) => {
                answers.ports.insert(id, self.port_exists(id).await?);
            }
            Question::Network(id) => {
                self.replicas.learn_network(id, self.neutron.network(id).await?.is_some_and(|it| it.is_external));
            }
            other => return Err(Setback::Obstacle(Obstacle::NeedsNeutron([other].into()))),
        }
        Ok(())
    }

    pub async fn fetch_subnet(&self, id: SubnetId) -> Result<(), CallError> {
        self.replicas.learn_subnet(id, self.neutron.subnet(id).await?);
        Ok(())
    }
}

/// The rows store each member's last verdict, so whoever commits a new one logs it, and nobody else.
///
/// A failure is no warning, since the log holds back a repeated one, and a recovery would stand as the last word.
fn log_member_changes(spec: &LoadBalancer, wanted: &Wanted) {
    for (id, member) in spec.members() {
        let (Some(duty), Some(before)) = (wanted.duties.get(&id), wanted.presumed.get(&Object::Member(id))) else {
            continue;
        };
        let address = std::net::SocketAddr::new(member.address.ip(), member.port);
        match (before, duty.has_failed()) {
            (OperatingStatus::Online | OperatingStatus::NoMonitor, true) => {
                info!(loadbalancer = %spec.id, "member {id} at {address} has failed, and {duty}")
            }
            (OperatingStatus::Error, false) => {
                info!(loadbalancer = %spec.id, "member {id} at {address} no longer counts as failed, and {duty}")
            }
            _ => {}
        }
    }
}
