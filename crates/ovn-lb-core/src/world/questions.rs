//! The one way in which the core asks for what it lacks, and is told.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use super::knowledge::Subnet;
use super::tenancy::Fact;
use crate::octavia::{Graph, Refusal};
use crate::ovn::Northbound;
use crate::ovn::northbound::query::Fingerprint;
use crate::spec::{LoadBalancer, LoadBalancerId, NetworkId, PortId, SubnetId};
use crate::topic::Query;

/// Something that the caller must find out. The [`Reply`] of the same name answers it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    /// What Octavia has for the load balancer.
    Octavia(Source),
    /// What the get socket has for it, after a write to Octavia's database has returned. A frozen node holds that up.
    Confirmation,
    /// A subnet's network and range, from Neutron.
    Subnet(SubnetId),
    /// Whether Neutron has this network as an external one.
    Network(NetworkId),
    /// Whether Neutron has this port.
    Port(PortId),
    /// The address of the port from which a subnet is probed. Find that port in Neutron, or make it.
    ProbePort {
        /// The subnet to probe.
        subnet: SubnetId,
        /// Its network.
        network: NetworkId,
        /// The address that probes come from now, which a new port should have too.
        address: Option<IpAddr>,
    },
    /// Who owns these things. What depends on one that gets no answer is left as it is.
    Owners(BTreeSet<Query>),
    /// Send an empty transaction, after which the replica has seen all that was committed before.
    CatchUp,
}

/// The questions without whose answers there is no plan.
#[derive(Clone, Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error("these must first be answered: {0:?}")]
pub struct Questions(pub BTreeSet<Question>);

impl IntoIterator for Questions {
    type Item = Question;
    type IntoIter = std::collections::btree_set::IntoIter<Question>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl From<Question> for Questions {
    fn from(question: Question) -> Self {
        Self([question].into())
    }
}

/// Which of Octavia's interfaces must be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// The REST API, for the statuses.
    RestApi,
    /// The get socket is enough.
    GetSocket,
    /// The REST API, but only for [`Answer::Gone`] or [`Answer::Exists`]. What is being deleted counts as gone.
    Existence,
}

/// The answer to a [`Question`], for [`World::learn`](crate::World::learn).
#[derive(Clone, Debug)]
pub enum Reply {
    /// What Octavia said.
    Octavia(Answer),
    /// What the get socket said.
    Confirmation(Answer),
    /// `None` if Neutron says that it has no such subnet.
    Subnet(SubnetId, Option<Subnet>),
    /// Whether the network is external.
    Network(NetworkId, bool),
    /// Whether the port exists.
    Port(PortId, bool),
    /// `None` if Neutron refuses to make the port.
    ProbePort(SubnetId, Option<IpAddr>),
    /// As many of the facts as could be had.
    Owners(Vec<(Query, Fact)>),
    /// The empty transaction has returned.
    CatchUp,
}

/// What Octavia said about a load balancer.
#[derive(Clone, Debug)]
pub enum Answer {
    /// It has no such load balancer.
    Gone,
    /// It has, and nothing more was asked.
    Exists,
    /// From the REST API.
    Graph(Graph),
    /// From the get socket, which shows no statuses and still lists what is being deleted.
    Spec(Result<LoadBalancer, Refusal>),
}

/// An [`Answer`], and the rows as they were before Octavia was asked.
#[derive(Clone, Debug)]
pub struct Reading {
    /// If the rows have changed since, the answer may be older than they are, and nothing is planned from it.
    pub(crate) basis: Fingerprint,
    pub(crate) asked_at: Duration,
    pub(crate) answer: Answer,
}

impl Reading {
    /// `basis` must be from before Octavia was asked.
    pub fn new(basis: Fingerprint, answer: Answer) -> Self {
        Self { basis, asked_at: Duration::ZERO, answer }
    }

    /// What the REST API said, if that was read and has the load balancer.
    pub fn graph(&self) -> Option<&Graph> {
        match &self.answer {
            Answer::Graph(graph) => Some(graph),
            _ => None,
        }
    }
}

/// The state of all rows, taken before Octavia is read in bulk.
#[derive(Clone, Debug)]
pub struct Baseline {
    /// Of each load balancer that has anything in Northbound.
    pub fingerprints: HashMap<LoadBalancerId, Fingerprint>,
    taken_at: Duration,
}

impl Baseline {
    /// It reads a whole table.
    pub fn take(northbound: &Northbound, now: Duration) -> Self {
        let fingerprints = northbound.load_balancers().into_iter().map(|id| (id, northbound.fingerprint(id)));
        Self { fingerprints: fingerprints.collect(), taken_at: now }
    }

    /// The reading of an answer that Octavia gave afterwards.
    pub fn reading(&self, id: LoadBalancerId, answer: Answer) -> Reading {
        Reading { basis: self.fingerprints.get(&id).copied().unwrap_or_default(), asked_at: self.taken_at, answer }
    }
}

/// Neutron's answers about ports. Northbound shows the same a moment later, so they hold for one plan only.
#[derive(Clone, Debug, Default)]
pub struct PortAnswers {
    /// The address of each subnet's probe port. `None` means that Neutron refused to make it.
    pub probe_sources: BTreeMap<SubnetId, Option<IpAddr>>,
    /// Whether each port exists.
    pub exists: BTreeMap<PortId, bool>,
}

/// What has been asked and answered for one attempt at one load balancer.
#[derive(Clone, Debug, Default)]
pub struct Answers {
    pub(crate) reading: Option<Reading>,
    /// The last question to Octavia. The core notes it, so that no caller can take the fingerprint too late.
    pub(crate) asked: Option<Asked>,
    pub(crate) confirmation: Option<Answer>,
    pub(crate) ports: PortAnswers,
    pub(crate) awaited_owners: BTreeSet<Query>,
    pub(crate) has_caught_up: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Asked {
    pub source: Source,
    pub basis: Fingerprint,
    pub at: Duration,
}

impl Answers {
    /// Begins with what Octavia has said already.
    pub fn with(reading: Option<Reading>) -> Self {
        Self { reading, ..Self::default() }
    }

    /// What the REST API said, if that was read.
    pub fn graph(&self) -> Option<&Graph> {
        self.reading.as_ref()?.graph()
    }
}
