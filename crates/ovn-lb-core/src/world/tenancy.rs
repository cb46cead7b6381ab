//! Who owns what, and who has opened what to whom. OVN's rows do not say, so Neutron and Octavia are asked.
//!
//! Planning never waits for these facts. It leaves as it is whatever depends on a missing one, and names the
//! [`Query`] in its result.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use ipnet::IpNet;

use crate::spec::address::same_family;
use crate::spec::{LoadBalancer, LoadBalancerId, ProjectId, Protocol, Vip};
use crate::topic::{About, Query, Topic};

/// A fact that can change is believed for this many of its refresh periods.
const PERIODS_BELIEVED: u32 = 6;
/// The longest pause between two questions about an object that its service does not show.
const LONGEST_PAUSE: Duration = Duration::from_secs(1200);
/// How soon a plan is made again while a service owes it an answer.
const RETRY: Duration = Duration::from_secs(10);
/// What each load balancer that waits for a first answer adds to the pause of all, so that their plans leave time for
/// events however large the cloud is.
const RETRY_PER_WAITER: Duration = Duration::from_millis(1);
/// Facts are forgotten beyond this number, so that those of deleted objects do not pile up.
const MAX_FACTS: usize = 200_000;

/// The answer to a [`Query`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fact {
    /// What never changes about a load balancer.
    LoadBalancer(Box<Home>),
    /// The router's project.
    Router(ProjectId),
    /// See [`NetworkFacts`].
    Network(NetworkFacts),
    /// Whether the network is external for all projects.
    Public(bool),
    /// See [`SubnetFacts`].
    Subnet(Box<SubnetFacts>),
    /// The group's ingress rules that name no other group.
    SecurityGroup(Vec<IngressRule>),
    /// The service answered, and did not show the object.
    Untold,
}

/// A load balancer's project and VIPs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home {
    pub(super) project: ProjectId,
    vips: Vec<Vip>,
}

/// What matters of a network.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
pub struct NetworkFacts {
    /// Its owner.
    #[serde(rename = "project_id")]
    pub project: ProjectId,
    /// Whether new ports get port security, which only the network's owner may then switch off.
    #[serde(rename = "port_security_enabled", default)]
    pub has_port_security: bool,
}

/// What matters of a subnet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubnetFacts {
    /// Its owner.
    pub project: ProjectId,
    /// Its `gateway_ip`.
    pub gateway: Option<IpAddr>,
    /// The addresses that Neutron gives out.
    pub allocation_pools: Vec<RangeInclusive<IpAddr>>,
}

/// A rule of a security group that admits clients by their addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IngressRule {
    /// The clients. A rule for everyone has the whole range of its IP version.
    pub clients: IpNet,
    /// `None` stands for every protocol.
    pub protocol: Option<Protocol>,
    /// The port numbers.
    pub ports: RangeInclusive<u16>,
}

impl Fact {
    /// What a spec from Octavia says of its load balancer.
    pub fn of(spec: &LoadBalancer) -> Self {
        match &spec.project {
            Some(project) => {
                Self::LoadBalancer(Box::new(Home { project: project.clone(), vips: spec.vips().copied().collect() }))
            }
            None => Self::Untold,
        }
    }
}

impl SubnetFacts {
    /// Whether the subnet is another project's, and keeps this address for machines that Neutron does not know.
    pub fn keeps_from(&self, project: &ProjectId, address: IpAddr) -> bool {
        self.project != *project && !self.allocation_pools.iter().any(|pool| pool.contains(&address))
    }
}

impl IngressRule {
    pub(crate) fn admits_all_of(&self, subnet: IpNet, protocol: Protocol, server: SocketAddr) -> bool {
        same_family(self.clients.addr(), server.ip())
            && self.clients.contains(&subnet)
            && self.protocol.is_none_or(|own| own == protocol)
            && self.ports.contains(&server.port())
    }
}

#[derive(Clone, Debug)]
struct Learnt {
    fact: Fact,
    at: Duration,
    /// Since when every answer has been this one.
    since: Duration,
}

impl Learnt {
    /// How often it is asked for again while a plan uses it. An owner never changes.
    fn refresh_period(&self) -> Option<Duration> {
        match self.fact {
            Fact::LoadBalancer(_) | Fact::Router(_) | Fact::Network(_) => None,
            Fact::SecurityGroup(_) => Some(Duration::from_secs(10)),
            Fact::Public(_) | Fact::Subnet(_) => Some(Duration::from_secs(60)),
            // A slow replica soon catches up. Rows that were left behind in OVN stay unknown for good.
            Fact::Untold => {
                Some((self.at.saturating_sub(self.since) * 3).clamp(Duration::from_secs(30), LONGEST_PAUSE))
            }
        }
    }
}

/// The facts that have been learnt, each with its time on the clock of [`Context::now`](crate::Context::now).
#[derive(Clone, Debug, Default)]
pub struct Tenancy {
    facts: BTreeMap<Query, Learnt>,
    /// The load balancers whose latest plans had a question that was never answered.
    waiters: BTreeSet<LoadBalancerId>,
}

impl Tenancy {
    /// Takes an answer. If it is news, returns the topic of the load balancers that need another look.
    pub fn learn(&mut self, query: Query, fact: Fact, now: Duration) -> Option<Topic> {
        if self.facts.len() >= MAX_FACTS {
            self.facts.clear();
        }
        let is_news = self.believed(query, now) != Some(&fact);
        let since = self.facts.get(&query).filter(|_| !is_news).map_or(now, |earlier| earlier.since);
        self.facts.insert(query, Learnt { fact, at: now, since });
        is_news.then_some(Topic(About::Fact(query)))
    }

    /// Whether the question has no answer, or one that should be renewed.
    pub fn is_due(&self, query: Query, now: Duration) -> bool {
        !self.facts.contains_key(&query) || self.renewal(query).is_some_and(|at| at <= now)
    }

    /// Takes the questions of the leader's latest plan for a load balancer.
    pub(crate) fn note_queries(&mut self, id: LoadBalancerId, queries: &BTreeSet<Query>) {
        if queries.iter().all(|query| self.facts.contains_key(query)) {
            self.waiters.remove(&id);
        } else {
            self.waiters.insert(id);
        }
    }

    pub(super) fn forget_waiters(&mut self) {
        self.waiters.clear();
    }

    /// How long a plan lasts that has asked this. An answer that is news ends it sooner.
    pub(super) fn retry_pause(&self, query: Query) -> Duration {
        if self.facts.contains_key(&query) {
            return RETRY;
        }
        RETRY_PER_WAITER.saturating_mul(self.waiters.len().try_into().unwrap_or(u32::MAX)).max(RETRY)
    }

    pub(super) fn renewal(&self, query: Query) -> Option<Duration> {
        let learnt = self.facts.get(&query)?;
        Some(learnt.at + learnt.refresh_period()?)
    }

    pub(super) fn believed(&self, query: Query, now: Duration) -> Option<&Fact> {
        let learnt = self.facts.get(&query)?;
        let is_too_old = learnt.refresh_period().is_some_and(|period| now > learnt.at + period * PERIODS_BELIEVED);
        (!is_too_old).then_some(&learnt.fact)
    }

    /// The VIPs as Octavia has them. The Python provider's rows lack their subnets and network.
    pub(crate) fn vips_of(&self, id: LoadBalancerId) -> &[Vip] {
        match self.facts.get(&Query::LoadBalancer(id)) {
            Some(Learnt { fact: Fact::LoadBalancer(home), .. }) => &home.vips,
            _ => &[],
        }
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    #[test]
    fn many_waiters_lengthen_the_pause_before_a_first_answer_and_no_renewal() {
        let id = |number| LoadBalancerId(Uuid::from_u128(number));
        let (unanswered, answered) = (Query::LoadBalancer(id(0)), Query::LoadBalancer(id(1)));
        let mut tenancy = Tenancy::default();
        tenancy.learn(answered, Fact::Untold, Duration::ZERO);
        let mut pauses_after = |numbers: std::ops::Range<u128>, query| {
            numbers.for_each(|number| tenancy.note_queries(id(number), &[query].into()));
            [unanswered, answered].map(|query| tenancy.retry_pause(query).as_secs())
        };

        assert_eq!(pauses_after(0..10_000, unanswered), [10, 10]);
        // One that is planned again counts once.
        assert_eq!(pauses_after(0..30_000, unanswered), [30, 10]);
        assert_eq!(pauses_after(0..10_000, answered), [20, 10]);
        assert_eq!(pauses_after(0..30_000, answered), [10, 10]);
    }
}
