//! Whom to believe about a load balancer, and what may be removed on that word.
//!
//! What the crate's root does not export from here serves the provider's own programs, and may change in any release.

mod intent;
pub(crate) mod pending;

pub use self::intent::{Intent, Leftovers, Mandate};
use crate::octavia::{Applied, Call, Change, Graph, ProvisioningStatus, Refusal};
use crate::ovn::format::decode::unlisted_members;
use crate::ovn::{Authority, Northbound, Stored, decode};
use crate::spec::{LoadBalancer, LoadBalancerId, Object, Vip};
use crate::world::{Answer, Reading, Shown, Source, Work};

/// Why a load balancer is looked at.
#[derive(Clone, Copy, Debug)]
pub enum Cause<'a> {
    /// Octavia has committed this call.
    Request(&'a Call),
    /// Its rows have changed in OVN, or something that they depend on.
    Event,
    /// A comparison with Octavia that nobody asked for. It leaves the Python provider's rows as they ask to be.
    Repair,
    /// A request is pending in Octavia, and nobody else will finish it.
    Recovery {
        /// The [`Graph::progress`] at which it was seen to be stuck.
        progress: u64,
    },
    /// An operator asks for a comparison with Octavia.
    Sync,
    /// The same, and attachments that are not called for go too.
    SyncAndPrune,
    /// Its rows are to go, provided that Octavia does not have it.
    Removal,
}

impl From<Work> for Cause<'_> {
    fn from(work: Work) -> Self {
        match work {
            Work::Event | Work::Rescan => Self::Event,
            Work::Repair => Self::Repair,
            Work::Removal => Self::Removal,
        }
    }
}

/// What is known about a load balancer.
#[derive(Clone, Copy, Debug)]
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
pub enum Decision {
    /// Read Octavia, and decide again.
    NeedsOctavia(Source),
    /// Write nothing.
    Skip(Skip),
    /// [`plan`](crate::plan) this.
    Proceed(Box<Intent>),
}

/// Why a load balancer is left alone.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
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
    /// Only the leader does this kind of job.
    #[error("this agent is not the leader")]
    NotLeading,
    /// An event found rows that only a repair can make sense of, and one has been asked for.
    #[error("its rows wait for a repair")]
    AwaitsRepair,
    /// The request that seemed stuck has advanced.
    #[error("its request has moved on")]
    MovedOn,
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
        Cause::Recovery { progress } => case.recovery(progress),
        Cause::Sync => case.comparison(),
        Cause::SyncAndPrune => case.comparison().map(|mut intent| {
            intent.mandate.prunes = true;
            intent
        }),
        Cause::Removal => case.removal(),
    };
    match outcome {
        Ok(intent) => Decision::Proceed(Box::new(intent)),
        Err(decision) => decision,
    }
}

type Decided = Result<Intent, Decision>;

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
            let mut stored = self.stored.unverified_spec().into_iter().flat_map(|rows| &rows.additional_vips);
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
        intent.leftovers.add_spec(self.stored.unverified_spec());
        intent
    }

    /// An intent whose outcome Octavia waits for.
    fn awaited(&self, spec: Option<LoadBalancer>) -> Intent {
        let mut intent = Intent { is_awaited: true, ..self.intent(spec, Authority::Full) };
        intent.needs_vip_port = self.stored == Stored::Absent;
        intent.leftovers.is_deleted = intent.spec.is_none();
        intent
    }

    fn request(&self, call: &Call) -> Decided {
        if let Some(intent) = self.request_on_rows(call) {
            return Ok(intent);
        }
        let is_failover = call.change == Change::Failover;
        let source = if is_failover { Source::RestApi } else { Source::GetSocket };
        let answer = self.answer(source)?;
        let base = match answer {
            Answer::Gone => None,
            Answer::Spec(spec) => Some(supported(spec)?),
            // The API reads a database node that has not seen this very request yet.
            Answer::Graph(graph) if is_failover && !graph.is_being_updated() => {
                return Err(Decision::NeedsOctavia(Source::GetSocket));
            }
            Answer::Graph(graph) => supported(&graph.spec)?,
            Answer::Exists => return Err(Decision::NeedsOctavia(source)),
        };
        let mut intent = self.applied(call, base.clone()).ok_or(Skip::Gone)?;
        intent.leftovers.add_spec(base.as_ref());
        if is_failover {
            if let Answer::Graph(graph) = answer {
                intent.locks.merge(graph.failover_locks());
                intent.take_note_of(graph);
            } else {
                // Any child may be in ERROR, and all have been rebuilt.
                intent.locks.changed.extend(base.iter().flat_map(LoadBalancer::objects));
            }
        }
        Ok(intent)
    }

    /// The rows cost nothing to read, so they are the base wherever they can be trusted.
    fn request_on_rows(&self, call: &Call) -> Option<Intent> {
        if matches!(call.change, Change::CreateLoadBalancer(_) | Change::DeleteLoadBalancer(_)) {
            return self.applied(call, self.stored.unverified_spec().cloned());
        }
        let Stored::Marked(spec) = &self.stored else { return None };
        let is_contradicted =
            call.premises.iter().any(|premise| !premise.holds_for(spec)) || call.change.has_twin_in(spec);
        if call.change == Change::Failover || self.evidence.is_doubted || is_contradicted {
            return None;
        }
        self.applied(call, Some(spec.clone()))
    }

    /// `None` if the base lacks what the call is about.
    fn applied(&self, call: &Call, base: Option<LoadBalancer>) -> Option<Intent> {
        let Applied { spec, locks } = call.change.apply(self.id, base).ok()?;
        let mut intent = Intent { locks, ..self.awaited(spec) };
        intent.leftovers.vip_ports.extend(&call.ports);
        Some(intent)
    }

    fn event(&self) -> Decided {
        let Some(spec) = self.stored.unverified_spec() else {
            return Err(match self.stored {
                _ if self.evidence.is_being_edited => Skip::BeingEdited.into(),
                Stored::Newer(version) => Skip::NewerMarker(version).into(),
                _ => Decision::NeedsOctavia(Source::RestApi),
            });
        };
        let Evidence { northbound, is_being_edited, is_doubted, .. } = self.evidence;
        let is_unclear = matches!(self.stored, Stored::Unmarked(_)) && !unlisted_members(northbound, spec).is_empty();
        let mut intent = self.intent(Some(spec.clone()), self.stored.authority());
        intent.mandate.is_provisional = is_being_edited || is_doubted || is_unclear || self.stored.needs_octavia();
        Ok(intent)
    }

    fn repair(&self) -> Decided {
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

    fn comparison(&self) -> Decided {
        match (self.answer(Source::RestApi)?, &self.stored) {
            (Answer::Gone, _) => Err(Skip::Gone.into()),
            (Answer::Graph(graph), _) if graph.is_pending() => Err(Skip::Pending.into()),
            (_, Stored::Newer(version)) => Err(Skip::NewerMarker(*version).into()),
            (Answer::Graph(graph), _) => {
                Ok(self.compared(graph, supported(&graph.spec)?.ok_or(Skip::Pending)?, Authority::Repair))
            }
            (Answer::Spec(spec), _) => self.rescue(supported(spec)?),
            (Answer::Exists, _) => Err(Decision::NeedsOctavia(Source::RestApi)),
        }
    }

    fn compared(&self, graph: &Graph, spec: LoadBalancer, authority: Authority) -> Intent {
        let mut intent = self.intent(Some(spec), authority);
        // The Python provider deletes the port of a load balancer that it failed to make.
        let has_failed = graph.provisioning.get(&Object::LoadBalancer(self.id)) == Some(&ProvisioningStatus::Error);
        intent.needs_vip_port = has_failed && self.stored == Stored::Absent;
        intent.mandate.shown = Shown::read(graph.operating.clone());
        intent.take_note_of(graph);
        intent
    }

    /// The get socket cannot tell what is being deleted, so its word only restores rows that are of no use, or
    /// that may be from a backup.
    fn rescue(&self, spec: LoadBalancer) -> Decided {
        // A deletion removes the rows, and then the VIP port if that is ours.
        let labels = spec.vip.port.and_then(|port| self.evidence.northbound.port_labels(port));
        let may_be_deleted = self.stored == Stored::Absent && labels.is_none_or(|it| it.vip_of() != Some(self.id));
        if may_be_deleted || !(self.stored.needs_octavia() || self.evidence.is_doubted) {
            return Err(Skip::Pending.into());
        }
        Ok(self.intent(Some(spec), Authority::Repair))
    }

    fn recovery(&self, progress: u64) -> Decided {
        let graph = match self.answer(Source::RestApi)? {
            Answer::Graph(graph) => graph,
            Answer::Gone => return Err(Skip::Gone.into()),
            Answer::Spec(_) | Answer::Exists => return Err(Decision::NeedsOctavia(Source::RestApi)),
        };
        if graph.progress != progress {
            return Err(Skip::MovedOn.into());
        }
        let mut spec = supported(&graph.spec)?;
        if let (Stored::Marked(rows), Some(octavia), false) = (&self.stored, &mut spec, self.evidence.is_doubted) {
            *octavia = pending::applied_to(rows, octavia, graph);
        }
        let mut intent = Intent { locks: graph.locks(), ..self.awaited(spec) };
        intent.take_note_of(graph);
        Ok(intent)
    }

    fn removal(&self) -> Decided {
        match self.answer(Source::Existence)? {
            Answer::Gone => Ok(self.intent(None, Authority::Full)),
            Answer::Exists | Answer::Graph(_) | Answer::Spec(_) => Err(Skip::Exists.into()),
        }
    }
}
