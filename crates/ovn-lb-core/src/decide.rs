//! Whom to believe about a load balancer, and what may be removed on that word.

use crate::api::{Call, Graph, Refusal};
use crate::format::unlisted_members;
use crate::{
    Applied, Authority, Change, Fingerprint, Intent, LoadBalancer, LoadBalancerId, Northbound, Object,
    ProvisioningStatus, Statuses, Stored, Vip, decode,
};

/// Why a load balancer is looked at.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Cause<'a> {
    /// Octavia has committed this call.
    Request(&'a Call),
    /// Its rows have changed in OVN, or something that they depend on.
    Event,
    /// A comparison with Octavia that nobody asked for. It leaves the Python provider's rows as they ask to be.
    Repair,
    /// A request is pending in Octavia, and nobody else will finish it.
    Recovery,
    /// An operator asks for a comparison with Octavia.
    Sync,
    /// The same, and attachments that are not called for go too.
    SyncAndPrune,
    /// Its rows are to go, provided that Octavia does not have it.
    Removal,
}

/// What Octavia said about a load balancer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Answer {
    /// It has no such load balancer.
    Gone,
    /// From the REST API.
    Graph(Graph),
    /// From the get socket, which shows no statuses and still lists what is being deleted.
    Spec(Result<LoadBalancer, Refusal>),
}

/// An [`Answer`], and the rows as they were before Octavia was asked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reading {
    /// If the rows have changed since, the answer may be older than they are, and nothing is planned from it.
    pub basis: Fingerprint,
    /// What Octavia said.
    pub answer: Answer,
}

impl Reading {
    /// `basis` must be from before Octavia was asked.
    pub fn new(basis: Fingerprint, answer: Answer) -> Self {
        Self { basis, answer }
    }
}

/// What is known about a load balancer.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Evidence<'a> {
    /// Its rows.
    pub northbound: &'a Northbound,
    /// What Octavia has, if it was read.
    pub octavia: Option<&'a Reading>,
    /// Another program has edited the rows so lately that it may be in the middle of a request.
    pub is_being_edited: bool,
    /// The rows may be from a backup, and so older than Octavia although their marker is good.
    pub is_doubted: bool,
}

impl<'a> Evidence<'a> {
    /// Evidence about rows that nobody else is editing.
    pub fn new(northbound: &'a Northbound, octavia: Option<&'a Reading>) -> Self {
        Self { northbound, octavia, is_being_edited: false, is_doubted: false }
    }
}

/// The result of [`decide`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Decision {
    /// Read Octavia, and decide again.
    NeedsOctavia(Source),
    /// Write nothing.
    Skip(Skip),
    /// [`plan`](crate::plan) this.
    Proceed(Box<Intent>),
}

/// Which of Octavia's interfaces must be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// The REST API, for the statuses.
    RestApi,
    /// The get socket is enough.
    GetSocket,
}

/// Why a load balancer is left alone.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Skip {
    /// A request holds it, or may hold it.
    #[error("a request for it is pending")]
    Pending,
    /// See [`Evidence::is_being_edited`].
    #[error("another program is editing its rows")]
    BeingEdited,
    /// Its rows have a marker of this later version.
    #[error("a later release wrote its rows")]
    NewerMarker(u32),
    /// Octavia does not have the load balancer, or the object that a request is about.
    #[error("it was deleted meanwhile")]
    Gone,
    /// Octavia has the load balancer that was to be removed.
    #[error("it was created meanwhile")]
    Exists,
    /// Octavia has something that cannot be served. Only a request can change that.
    #[error(transparent)]
    Unsupported(Refusal),
}

/// Chooses the spec that a load balancer's rows are to hold, and how much of them it may rewrite.
pub fn decide(id: LoadBalancerId, cause: Cause<'_>, evidence: Evidence<'_>) -> Decision {
    let case = Case { id, evidence, stored: decode(evidence.northbound, id) };
    let outcome = match cause {
        Cause::Request(call) => case.request(call),
        Cause::Event => case.event(),
        Cause::Repair => case.repair(),
        Cause::Recovery => case.recovery(),
        Cause::Sync => case.comparison(),
        Cause::SyncAndPrune => case.comparison().map(|intent| Intent { prune: true, ..intent }),
        Cause::Removal => case.removal(),
    };
    outcome.map_or_else(|decision| decision, |intent| Decision::Proceed(Box::new(intent)))
}

type Outcome = Result<Intent, Decision>;

impl From<Skip> for Decision {
    fn from(skip: Skip) -> Self {
        Self::Skip(skip)
    }
}

fn supported<T: Clone>(spec: &Result<T, Refusal>) -> Result<T, Skip> {
    spec.clone().map_err(Skip::Unsupported)
}

struct Case<'a> {
    id: LoadBalancerId,
    evidence: Evidence<'a>,
    stored: Stored,
}

impl Case<'_> {
    fn answer(&self, source: Source) -> Result<&Answer, Decision> {
        self.evidence.octavia.map(|reading| &reading.answer).ok_or(Decision::NeedsOctavia(source))
    }

    /// Some releases of Octavia leave the ports of additional VIPs out of their replies.
    fn with_ports(&self, mut spec: LoadBalancer) -> LoadBalancer {
        let port_of = |vip: &Vip| {
            let mut stored = self.stored.spec().into_iter().flat_map(|rows| &rows.additional_vips);
            let in_rows = stored.find(|other| other.address == vip.address).and_then(|other| other.port);
            vip.port.or(in_rows).or_else(|| Some(self.evidence.northbound.port_at(vip.network?, vip.address)?.0))
        };
        spec.additional_vips = spec.additional_vips.iter().map(|vip| Vip { port: port_of(vip), ..*vip }).collect();
        spec
    }

    fn intent(&self, spec: Option<LoadBalancer>, authority: Authority) -> Intent {
        let spec = spec.map(|spec| self.with_ports(spec));
        let now = || self.evidence.northbound.fingerprint(self.id);
        let basis = self.evidence.octavia.map_or_else(now, |reading| reading.basis);
        let mut intent = Intent::new(self.id, spec, authority, basis);
        intent.leftovers.add_spec(self.stored.spec());
        intent
    }

    /// An intent whose outcome Octavia waits for.
    fn awaited(&self, spec: Option<LoadBalancer>) -> Intent {
        let mut intent = Intent { is_awaited: true, ..self.intent(spec, Authority::Full) };
        intent.needs_vip_port = self.stored == Stored::Absent;
        intent.leftovers.is_deleted = intent.spec.is_none();
        intent
    }

    fn request(&self, call: &Call) -> Outcome {
        let apply_to = |base| {
            let Applied { spec, locks, .. } = call.apply(self.id, base).ok()?;
            let mut intent = Intent { locks, ..self.awaited(spec) };
            intent.leftovers.vip_ports.extend(&call.ports);
            Some(intent)
        };
        let is_failover = call.change == Change::Failover;
        // The rows cost nothing to read, so they are the base wherever they can be trusted.
        let on_rows = match (&call.change, &self.stored) {
            (Change::CreateLoadBalancer(_) | Change::DeleteLoadBalancer(_), rows) => apply_to(rows.spec().cloned()),
            (_, Stored::Marked(spec)) if !is_failover && !self.evidence.is_doubted => call
                .premises
                .iter()
                .all(|premise| premise.holds_for(spec))
                .then(|| apply_to(Some(spec.clone())))
                .flatten(),
            _ => None,
        };
        if let Some(intent) = on_rows {
            return Ok(intent);
        }
        let (base, graph) = match self.answer(if is_failover { Source::RestApi } else { Source::GetSocket })? {
            Answer::Gone => (None, None),
            Answer::Spec(spec) => (Some(supported(spec)?), None),
            Answer::Graph(graph) => (supported(&graph.spec)?, Some(graph)),
        };
        let mut intent = apply_to(base.clone()).ok_or(Skip::Gone)?;
        intent.leftovers.add_spec(base.as_ref());
        intent.shown = is_failover.then(Statuses::new);
        match graph {
            _ if !is_failover => {}
            Some(graph) => {
                intent.locks.merge(graph.failover_locks());
                intent.take_note_of(graph);
            }
            // Any child may be in ERROR, and all have been rebuilt.
            None => intent.locks.changed.extend(base.iter().flat_map(LoadBalancer::objects)),
        }
        Ok(intent)
    }

    fn event(&self) -> Outcome {
        let Some(spec) = self.stored.spec() else {
            return Err(match self.stored {
                _ if self.evidence.is_being_edited => Skip::BeingEdited.into(),
                Stored::Newer(version) => Skip::NewerMarker(version).into(),
                _ => Decision::NeedsOctavia(Source::RestApi),
            });
        };
        let Evidence { northbound, is_being_edited, is_doubted, .. } = self.evidence;
        let is_unclear = matches!(self.stored, Stored::Unmarked(_)) && !unlisted_members(northbound, spec).is_empty();
        let is_provisional = is_being_edited || is_doubted || is_unclear || self.stored.needs_octavia();
        Ok(Intent { is_provisional, ..self.intent(Some(spec.clone()), self.stored.authority()) })
    }

    fn repair(&self) -> Outcome {
        if self.evidence.is_being_edited {
            return Err(Skip::BeingEdited.into());
        }
        match self.answer(Source::RestApi)? {
            // After a rollback, the Python provider deletes a load balancer and leaves its ACLs.
            Answer::Gone if self.stored == Stored::Absent => self.removal(),
            // A repair that was killed, or a restore, can leave the rows of a deleted load balancer. A deletion takes
            // the VIP port with it, which tells that case from an Octavia that has lost its data.
            Answer::Gone if !matches!(self.stored, Stored::Newer(_)) => {
                let port = self.evidence.northbound.vip_port_of_marked_rows(self.id).ok_or(Skip::Gone)?;
                Ok(Intent { unless_port_exists: Some(port), ..self.removal()? })
            }
            Answer::Graph(graph) if !graph.is_pending() => {
                let in_octavia = graph.spec.as_ref().ok().and_then(Option::as_ref);
                match self.stored.spared(in_octavia) {
                    Some(spec) => {
                        Ok(self.compared(graph, self.without_disabled(spec, in_octavia), Authority::DerivedOnly))
                    }
                    None => self.comparison(),
                }
            }
            _ => self.comparison(),
        }
    }

    /// Keeps out the members that the Python provider has left out because they are disabled.
    fn without_disabled(&self, rows: &LoadBalancer, in_octavia: Option<&LoadBalancer>) -> LoadBalancer {
        let (mut spec, mut disabled) = (rows.clone(), unlisted_members(self.evidence.northbound, rows));
        disabled.retain(|id| in_octavia.is_some_and(|it| it.members().any(|(other, it)| other == *id && !it.enabled)));
        for (id, member) in spec.pools.values_mut().flat_map(|pool| &mut pool.members) {
            member.enabled &= !disabled.contains(id);
        }
        spec
    }

    fn comparison(&self) -> Outcome {
        match (self.answer(Source::RestApi)?, &self.stored) {
            (Answer::Gone, _) => Err(Skip::Gone.into()),
            (Answer::Graph(graph), _) if graph.is_pending() => Err(Skip::Pending.into()),
            (_, Stored::Newer(version)) => Err(Skip::NewerMarker(*version).into()),
            (Answer::Graph(graph), _) => {
                Ok(self.compared(graph, supported(&graph.spec)?.ok_or(Skip::Pending)?, Authority::Repair))
            }
            (Answer::Spec(spec), _) => self.rescue(supported(spec)?),
        }
    }

    fn compared(&self, graph: &Graph, spec: LoadBalancer, authority: Authority) -> Intent {
        let mut intent = self.intent(Some(spec), authority);
        // The Python provider deletes the port of a load balancer that it failed to make.
        let has_failed = graph.provisioning.get(&Object::LoadBalancer(self.id)) == Some(&ProvisioningStatus::Error);
        intent.needs_vip_port = has_failed && self.stored == Stored::Absent;
        intent.take_note_of(graph);
        intent
    }

    /// The get socket cannot tell what is being deleted, so its word only restores rows that are of no use.
    fn rescue(&self, spec: LoadBalancer) -> Outcome {
        // A deletion removes the rows, and then the VIP port if that is ours.
        let labels = spec.vip.port.and_then(|port| self.evidence.northbound.port_labels(port));
        let may_be_deleted = self.stored == Stored::Absent && labels.is_none_or(|it| it.vip_of() != Some(self.id));
        if may_be_deleted || !self.stored.needs_octavia() {
            return Err(Skip::Pending.into());
        }
        Ok(self.intent(Some(spec), Authority::Repair))
    }

    fn recovery(&self) -> Outcome {
        let graph = match self.answer(Source::RestApi)? {
            Answer::Graph(graph) => graph,
            Answer::Gone => return Err(Skip::Gone.into()),
            Answer::Spec(_) => return Err(Decision::NeedsOctavia(Source::RestApi)),
        };
        let mut intent = Intent { locks: graph.locks(), ..self.awaited(supported(&graph.spec)?) };
        intent.take_note_of(graph);
        Ok(intent)
    }

    fn removal(&self) -> Outcome {
        match self.answer(Source::RestApi)? {
            Answer::Gone => Ok(self.intent(None, Authority::Full)),
            Answer::Graph(_) | Answer::Spec(_) => Err(Skip::Exists.into()),
        }
    }
}
