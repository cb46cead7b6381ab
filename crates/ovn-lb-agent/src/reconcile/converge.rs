//! Fetch the facts, render, diff, commit.

use std::time::Duration;

use ovn_lb_core::{
    Authority, Finding, Fingerprint, LoadBalancer, LoadBalancerId, Locks, Need, Needs, Plan, ProbeSources, Record,
    Statuses, SubnetId, Wanted, diff, diff_attachments, diff_deletion, render,
};
use tokio::time::Instant;
use tracing::{debug, warn};

use super::{Reconciler, Setback};
use crate::queue::Lane;
use crate::services::{CallError, PortFilter};

pub(super) const LOST_VIP: &str = "its VIP port is gone, so the address may be another's; it can only be deleted";
/// How soon Neutron is asked again for a probe port that it refused.
const PROBE_RETRY: Duration = Duration::from_secs(60);

/// How much of a plan is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    /// Nothing, and nothing is made in Neutron either.
    DryRun,
    Attachments,
    /// All, if there is a difference.
    Differences,
    /// All, and the guards even without a difference, since the replica may lag.
    Request,
}

pub(super) struct Goal<'a> {
    pub id: LoadBalancerId,
    /// `None` deletes the rows.
    pub spec: Option<&'a LoadBalancer>,
    /// The rows as they were before the spec was read.
    pub basis: Fingerprint,
    pub authority: Authority,
    pub scope: Scope,
    pub shown: Option<&'a Statuses>,
    pub watched: bool,
    pub prune: bool,
}

impl<'a> Goal<'a> {
    pub fn new(id: LoadBalancerId, spec: Option<&'a LoadBalancer>, basis: Fingerprint, scope: Scope) -> Self {
        Self { id, spec, basis, authority: Authority::Full, scope, shown: None, watched: false, prune: false }
    }
}

pub(super) struct Reached {
    pub wanted: Option<Wanted>,
    pub findings: Vec<Finding>,
    /// The probe ports that a dry run did not make.
    pub missing_probe_ports: Vec<SubnetId>,
}

impl Reached {
    /// The records that end the request, and the statuses that Octavia shows after them.
    pub fn report(self, locks: &Locks, shown: &Statuses) -> (Vec<Record>, Statuses) {
        let (statuses, impaired) = self.wanted.map(|wanted| (wanted.statuses, wanted.impaired)).unwrap_or_default();
        (locks.success(shown, &statuses, &impaired), statuses)
    }
}

enum Step {
    Fetch(Needs),
    Commit(Box<(Plan, Option<Wanted>)>),
}

impl Reconciler {
    pub(super) async fn converge(&self, goal: &Goal<'_>) -> Result<Reached, Setback> {
        if let (Scope::Request, Some(spec)) = (goal.scope, goal.spec)
            && self.has_lost_its_vip(spec, goal.basis).await?
        {
            return Err(Setback::Refusal(LOST_VIP.into()));
        }
        let (mut sources, mut missing_probe_ports) = (ProbeSources::new(), Vec::new());
        let (plan, wanted) = loop {
            self.require_northbound()?;
            match self.plan(goal, &sources)? {
                Step::Commit(planned) => break *planned,
                Step::Fetch(needs) => {
                    let missing = (goal.scope == Scope::DryRun).then_some(&mut missing_probe_ports);
                    Box::pin(self.fetch(needs, &mut sources, missing)).await?;
                }
            }
        };
        let findings = plan.findings().to_vec();
        if goal.scope == Scope::Request || (goal.scope != Scope::DryRun && !plan.is_empty()) {
            let plan = if goal.scope == Scope::Request { plan.guard_row_set() } else { plan };
            let members = wanted.as_ref().map_or(0, |wanted| wanted.duties.len());
            let outcome = self.committer.commit(plan, members).await;
            self.metrics.replans.inc_by(u64::from(outcome == Err(Setback::Stale)));
            outcome?;
            findings.iter().for_each(|finding| debug!("put right: {finding}"));
            if goal.scope != Scope::Attachments && goal.authority != Authority::AttachmentsOnly {
                self.world.claim_edit(goal.id);
            }
        }
        if let Some(wanted) = &wanted {
            self.follow_up(goal, wanted);
        }
        Ok(Reached { wanted, findings, missing_probe_ports })
    }

    fn plan(&self, goal: &Goal<'_>, sources: &ProbeSources) -> Result<Step, Setback> {
        self.world.read(|context| {
            let (mut context, northbound) = (context, context.northbound);
            if northbound.fingerprint(goal.id) != goal.basis {
                return Err(Setback::Stale);
            }
            let Some(spec) = goal.spec else {
                return Ok(Step::Commit(Box::new((diff_deletion(northbound, goal.id), None))));
            };
            context.probe_sources = Some(sources);
            context.shown = goal.shown;
            context.watched = goal.watched;
            context.authority = goal.authority;
            context.prune = goal.prune;
            Ok(match render(spec, &context) {
                Err(needs) => Step::Fetch(needs),
                Ok(wanted) => {
                    self.world.watch(goal.id, &wanted.topics);
                    let compare = if goal.scope == Scope::Attachments { diff_attachments } else { diff };
                    Step::Commit(Box::new((compare(northbound, &wanted), Some(wanted))))
                }
            })
        })
    }

    fn follow_up(&self, goal: &Goal<'_>, wanted: &Wanted) {
        for protocol in wanted.conflicts.iter().filter(|_| goal.scope == Scope::Request) {
            warn!("its {protocol} pools ask for different algorithms or persistence; all get the stickiest");
        }
        let expiry = wanted.expires.and_then(|time| self.world.instant(time));
        let retry = (!wanted.impaired.is_empty()).then(|| Instant::now() + PROBE_RETRY);
        if let Some(at) = expiry.into_iter().chain(retry).min().filter(|_| self.world.is_leading()) {
            self.world.queue.schedule(goal.id, Lane::Follow, at);
        }
    }

    /// With `missing`, probe ports are listed there instead of being made.
    async fn fetch(
        &self,
        needs: Needs,
        sources: &mut ProbeSources,
        mut missing: Option<&mut Vec<SubnetId>>,
    ) -> Result<(), CallError> {
        for need in needs {
            match need {
                Need::Subnet(id) => self.fetch_subnet(id).await?,
                Need::ProbePort { subnet, network, project } => {
                    sources.insert(subnet, self.probe_source(subnet, network, project, missing.as_deref_mut()).await?);
                }
            }
        }
        Ok(())
    }

    /// Whether the load balancer has neither rows nor its VIP port, so that the address may be another's by now.
    ///
    /// The Python provider deletes the port of a load balancer that it failed to make.
    pub(super) async fn has_lost_its_vip(&self, spec: &LoadBalancer, basis: Fingerprint) -> Result<bool, CallError> {
        let is_missing = |port: &_| self.world.read(|context| context.northbound.port_labels(*port).is_none());
        match spec.vip.port.filter(|port| basis == Fingerprint::default() && is_missing(port)) {
            Some(port) => Ok(self.services.neutron.ports(PortFilter::Ids(&[port])).await?.is_empty()),
            None => Ok(false),
        }
    }

    pub(crate) async fn fetch_subnet(&self, id: SubnetId) -> Result<(), CallError> {
        self.world.learn_subnet(id, self.services.neutron.subnet(id).await?);
        Ok(())
    }
}
