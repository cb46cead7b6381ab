//! Reads who owns what for one plan, and notes what is missing.

use std::collections::BTreeSet;
use std::time::Duration;

use super::context::Context;
use super::tenancy::{Fact, IngressRule, NetworkFacts, SubnetFacts, Tenancy};
use crate::spec::{LoadBalancer, LoadBalancerId, NetworkId, ProjectId, RouterId, SecurityGroupId, SubnetId};
use crate::topic::{About, Query};

/// The answer to a question that may depend on a missing fact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Truth {
    No,
    Unknown,
    Yes,
}

impl Truth {
    pub fn or(self, other: Self) -> Self {
        self.max(other)
    }

    pub fn and(self, other: Self) -> Self {
        self.min(other)
    }

    pub fn same(a: Option<&ProjectId>, b: Option<&ProjectId>) -> Self {
        a.zip(b).map(|(a, b)| a == b).into()
    }
}

impl std::ops::Not for Truth {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::No => Self::Yes,
            Self::Unknown => Self::Unknown,
            Self::Yes => Self::No,
        }
    }
}

impl From<Option<bool>> for Truth {
    fn from(answer: Option<bool>) -> Self {
        match answer {
            Some(true) => Self::Yes,
            Some(false) => Self::No,
            None => Self::Unknown,
        }
    }
}

/// What a result lacks of the [`Tenancy`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Doubts {
    /// What should be asked now.
    pub queries: BTreeSet<Query>,
    /// Something was left as it is, for want of an answer.
    pub is_undecided: bool,
    /// That includes something which would be added if the answer allowed it.
    pub withholds: bool,
}

/// Reads the [`Tenancy`] for one result, and notes what that result depends on.
pub(crate) struct Asker<'a> {
    tenancy: &'a Tenancy,
    now: Duration,
    pub doubts: Doubts,
    pub topics: BTreeSet<About>,
    pub deadline: Option<Duration>,
}

impl<'a> Asker<'a> {
    pub fn new(context: &Context<'a>) -> Self {
        Self {
            tenancy: &context.knowledge.tenancy,
            now: context.now,
            doubts: Doubts::default(),
            topics: BTreeSet::new(),
            deadline: None,
        }
    }

    /// Decides whether something is to be there. In doubt, it stays as it is.
    pub fn settle(&mut self, is_allowed: Truth, is_there: impl FnOnce() -> bool) -> bool {
        if is_allowed != Truth::Unknown {
            return is_allowed == Truth::Yes;
        }
        let is_there = is_there();
        self.doubts.is_undecided = true;
        self.doubts.withholds |= !is_there;
        is_there
    }

    fn ask(&mut self, query: Query) -> Option<&'a Fact> {
        let look_again = if self.tenancy.is_due(query, self.now) {
            self.doubts.queries.insert(query);
            Some(self.now + self.tenancy.retry_pause(query))
        } else {
            self.tenancy.renewal(query)
        };
        if let Some(at) = look_again {
            self.topics.insert(About::Fact(query));
            self.deadline = Some(self.deadline.map_or(at, |earlier| earlier.min(at)));
        }
        self.tenancy.believed(query, self.now)
    }

    pub fn project_of(&mut self, spec: &'a LoadBalancer) -> Option<&'a ProjectId> {
        spec.project.as_ref().or_else(|| self.project_in_octavia(spec.id))
    }

    pub fn project_in_octavia(&mut self, id: LoadBalancerId) -> Option<&'a ProjectId> {
        match self.ask(Query::LoadBalancer(id))? {
            Fact::LoadBalancer(home) => Some(&home.project),
            _ => None,
        }
    }

    /// Whether a port of this project is the load balancer's own.
    pub fn is_own(&mut self, spec: &'a LoadBalancer, project: &str) -> Truth {
        self.project_of(spec).map(|own| own.as_str() == project).into()
    }

    pub fn router_owner(&mut self, id: RouterId) -> Option<&'a ProjectId> {
        match self.ask(Query::Router(id))? {
            Fact::Router(project) => Some(project),
            _ => None,
        }
    }

    pub fn network(&mut self, id: NetworkId) -> Option<&'a NetworkFacts> {
        match self.ask(Query::Network(id))? {
            Fact::Network(facts) => Some(facts),
            _ => None,
        }
    }

    pub fn is_public(&mut self, id: NetworkId) -> Truth {
        match self.ask(Query::Public(id)) {
            Some(Fact::Public(is_public)) => Some(*is_public).into(),
            _ => Truth::Unknown,
        }
    }

    pub fn subnet(&mut self, id: SubnetId) -> Option<&'a SubnetFacts> {
        match self.ask(Query::Subnet(id))? {
            Fact::Subnet(facts) => Some(facts),
            _ => None,
        }
    }

    pub fn ingress_rules(&mut self, id: SecurityGroupId) -> Option<&'a [IngressRule]> {
        match self.ask(Query::SecurityGroup(id))? {
            Fact::SecurityGroup(rules) => Some(rules),
            _ => None,
        }
    }
}
