//! All that one process knows: the replicas, Neutron's answers, doubts, what Octavia shows, and who depends on what.
//!
//! What the crate's root does not export from here serves the provider's own programs, and may change in any release.

pub(crate) mod asker;
mod context;
pub(crate) mod departures;
mod knowledge;
pub(crate) mod liveness;
mod overheard;
pub(crate) mod questions;
pub(crate) mod shown;
mod suspicions;
mod tenancy;
mod wakeups;

use std::collections::BTreeSet;
use std::time::Duration;

use ovsdb_proto::{Monitor, Updates};

pub use self::asker::Doubts;
pub use self::context::Context;
pub use self::departures::Departures;
pub use self::knowledge::{Knowledge, Subnet};
pub use self::liveness::Liveness;
use self::overheard::Overheard;
pub use self::questions::{Answer, Answers, Baseline, PortAnswers, Question, Questions, Reading, Reply, Source};
use self::shown::Beliefs;
pub use self::shown::Shown;
pub(crate) use self::suspicions::Dispute;
use self::suspicions::Suspicions;
pub use self::tenancy::{Fact, Home, IngressRule, NetworkFacts, SubnetFacts, Tenancy};
use self::wakeups::Term;
pub use self::wakeups::{Wakeup, Work};
use crate::ovn::{Northbound, ReplicaError, Southbound};
use crate::settings::Settings;
use crate::spec::LoadBalancerId;
use crate::topic::{Affected, Query};

/// Fetched subnets are forgotten beyond this number, so that deleted ones do not pile up.
const MAX_SUBNETS: usize = 200_000;
/// To learn the projects of more load balancers than this at once is to look at the whole cloud.
const MANY_PROJECTS: usize = 100;
/// The pause before Octavia is read again, where its answer may have been an old one.
pub(crate) const READ_AGAIN: Duration = Duration::from_secs(60);
const ANSWERS_LAST: Duration = Duration::from_secs(600);

/// The state of a controller. Feed it OVN's updates, run [`step`](Self::step) for each job, and start a job for each
/// of its [`wakeups`](Self::take_wakeups).
///
/// Every `now` is the time on one clock that never goes back.
#[derive(Debug)]
pub struct World {
    pub(crate) northbound: Northbound,
    pub(crate) is_loaded: bool,
    is_southbound_loaded: bool,
    pub(crate) knowledge: Knowledge,
    pub(crate) settings: Settings,
    pub(crate) suspicions: Suspicions,
    pub(crate) beliefs: Beliefs,
    pub(crate) overheard: Overheard,
    /// `None` unless this process leads.
    pub(crate) term: Option<Term>,
    wakeups: Vec<Wakeup>,
    /// When the answers that can become wrong were last forgotten.
    swept_at: Duration,
}

impl World {
    /// A world that has loaded nothing yet, and does not lead.
    pub fn new(settings: Settings) -> Self {
        Self {
            northbound: Northbound::default(),
            is_loaded: false,
            is_southbound_loaded: false,
            knowledge: Knowledge::default(),
            settings,
            suspicions: Suspicions::default(),
            beliefs: Beliefs::default(),
            overheard: Overheard::default(),
            term: None,
            wakeups: Vec::new(),
            swept_at: Duration::ZERO,
        }
    }

    /// The replica of Northbound.
    pub fn northbound(&self) -> &Northbound {
        &self.northbound
    }

    /// The surroundings of any load balancer.
    pub fn context(&self, now: Duration) -> Context<'_> {
        Context { knowledge: &self.knowledge, settings: self.settings, now, ..Context::new(&self.northbound) }
    }

    /// What to monitor in Northbound. It takes the schema's version, and `allows` as [`Settings::follow_schema`] does.
    pub fn northbound_monitors(&mut self, version: &str, allows: impl Fn(&str, &str, &str) -> bool) -> Vec<Monitor> {
        self.settings.follow_schema(allows);
        self.settings.follow_schema_version(version);
        Northbound::monitors()
    }

    /// Takes a whole new copy of Northbound, and returns the old one.
    pub fn replace_northbound(&mut self, mut northbound: Northbound, now: Duration) -> Northbound {
        if self.is_loaded {
            northbound.continue_from(&self.northbound, now);
            // A server that cannot say what has changed may have been restored from a file.
            self.doubt(northbound.marked_differently_from(&self.northbound), now);
        }
        self.is_loaded = true;
        let old = std::mem::replace(&mut self.northbound, northbound);
        self.wake_all(now);
        old
    }

    /// Applies a monitor's notification. Returns for how many load balancers it is a restore from a backup.
    pub fn update_northbound(&mut self, updates: Updates<'_>, now: Duration) -> Result<usize, ReplicaError> {
        let mut leavers = Vec::new();
        let affected = self.northbound.update_noting_leavers(updates, now, &mut leavers)?;
        self.overheard.note(leavers, now);
        self.sweep_answers(now);
        for &id in affected.edited.iter().filter(|id| !self.northbound.has_provider_rows(**id)) {
            self.suspicions.note_vanished(id, now);
        }
        self.doubt(affected.restored.iter().copied(), now);
        if let Some(term) = &mut self.term {
            term.edits.extend(affected.edited.difference(&affected.restored).map(|id| (*id, now)));
        }
        let restored = affected.restored.len();
        self.wake_affected(affected, Work::Event, now);
        Ok(restored)
    }

    /// Takes a whole new copy of Southbound.
    pub fn replace_southbound(&mut self, mut southbound: Southbound, now: Duration) {
        if self.is_southbound_loaded {
            southbound.continue_from(&self.knowledge.southbound, now);
        }
        self.is_southbound_loaded = true;
        self.knowledge.southbound = southbound;
        self.knowledge.is_southbound_current = true;
        self.wake_all(now);
    }

    /// Applies a monitor's notification.
    pub fn update_southbound(&mut self, updates: Updates<'_>, now: Duration) -> Result<(), ReplicaError> {
        let affected = self.knowledge.southbound.update(updates, now)?;
        self.wake_affected(affected, Work::Event, now);
        Ok(())
    }

    /// Says whether the connection to Southbound is up. While it is not, members' health stays as it is.
    pub fn set_southbound_current(&mut self, is_current: bool, now: Duration) {
        let was_current = std::mem::replace(&mut self.knowledge.is_southbound_current, is_current);
        if is_current && !was_current {
            self.wake_all(now);
        }
    }

    /// Takes the host of each `ovn-controller` that Neutron lists, and whether it is alive. Until the first call, no
    /// member that has failed recovers. Returns the state if it is news.
    pub fn learn_chassis(&mut self, agents: Vec<(String, bool)>, now: Duration) -> Option<Liveness> {
        let latest = Liveness::new(agents, &self.northbound);
        let earlier = std::mem::replace(&mut self.knowledge.chassis, latest.clone());
        self.wake_affected(latest.changes_since(&earlier), Work::Event, now);
        let is_news = if earlier.is_unknown() { !latest.dead().is_empty() } else { latest != earlier };
        is_news.then_some(latest)
    }

    /// Takes the reply to a [`Question`].
    pub fn learn(&mut self, answers: &mut Answers, reply: Reply, now: Duration) {
        match reply {
            Reply::Confirmation(answer) => answers.confirmation = Some(answer),
            Reply::Octavia(answer) => {
                answers.reading = answers.asked.map(|it| Reading { basis: it.basis, asked_at: it.at, answer });
            }
            Reply::Subnet(id, subnet) => {
                if self.knowledge.subnets.len() >= MAX_SUBNETS {
                    self.knowledge.subnets.clear();
                }
                self.knowledge.subnets.insert(id, subnet);
            }
            Reply::Network(id, is_external) => drop(self.knowledge.external_networks.insert(id, is_external)),
            Reply::Port(id, exists) => drop(answers.ports.exists.insert(id, exists)),
            Reply::ProbePort(subnet, address) => drop(answers.ports.probe_sources.insert(subnet, address)),
            Reply::Owners(facts) => self.learn_owners(facts, now),
            Reply::CatchUp => answers.has_caught_up = true,
        }
    }

    /// Takes facts about owners, whenever they come.
    pub fn learn_owners(&mut self, facts: impl IntoIterator<Item = (Query, Fact)>, now: Duration) {
        let (mut affected, mut projects) = (Affected::default(), 0);
        for (query, fact) in facts {
            affected.topics.extend(self.knowledge.tenancy.learn(query, fact, now));
            if matches!(query, Query::LoadBalancer(_)) {
                projects += 1;
            }
        }
        // Octavia's whole list can wake every load balancer, and events must not wait behind those.
        let work = if projects > MANY_PROJECTS { Work::Rescan } else { Work::Event };
        self.wake_affected(affected, work, now);
    }

    /// Starts or ends a term. Only the leader follows events and repairs, and a new one looks at every load balancer.
    pub fn set_leading(&mut self, is_leading: bool, now: Duration) {
        self.beliefs = Beliefs::default();
        self.suspicions.disputes.clear();
        self.knowledge.departures = Departures::default();
        self.knowledge.tenancy.forget_waiters();
        self.term = is_leading.then(Term::default);
        self.wake_all(now);
    }

    /// Whether this process leads.
    pub fn is_leading(&self) -> bool {
        self.term.is_some()
    }

    /// Reports no health for these from now on, and resumes for all others.
    pub fn hold_back_health(&mut self, ids: BTreeSet<LoadBalancerId>, now: Duration) {
        let Some(term) = &mut self.term else { return };
        let resumed = &term.held_back - &ids;
        term.held_back = ids;
        for id in resumed {
            self.wake(id, Work::Event, now);
        }
    }

    /// The load balancers that a comparison has given their first rows, and that need a [`Work::Removal`] for that.
    pub fn unconfirmed(&self) -> &BTreeSet<LoadBalancerId> {
        &self.suspicions.unconfirmed
    }

    /// The jobs that have become necessary since the last call. Any call that takes `now` can add some.
    pub fn take_wakeups(&mut self) -> Vec<Wakeup> {
        std::mem::take(&mut self.wakeups)
    }

    fn doubt(&mut self, ids: impl IntoIterator<Item = LoadBalancerId>, now: Duration) {
        for id in ids {
            self.suspicions.doubt(id, now);
            self.read_again_later(id, now);
        }
    }

    /// Rows that are missing or from a backup follow Octavia at once, although its answer may come from a node that lags.
    pub(crate) fn read_again_later(&mut self, id: LoadBalancerId, now: Duration) {
        if self.is_leading() {
            self.wake(id, Work::Repair, now + READ_AGAIN);
        }
    }

    /// No row shows that a network has become external, or that Neutron was wrong to deny a subnet.
    fn sweep_answers(&mut self, now: Duration) {
        if now >= self.swept_at + ANSWERS_LAST {
            self.swept_at = now;
            self.knowledge.subnets.retain(|_, subnet| subnet.is_some());
            self.knowledge.external_networks.retain(|_, is_external| *is_external);
        }
    }

    pub(crate) fn wake(&mut self, id: LoadBalancerId, work: Work, at: Duration) {
        self.wakeups.push(Wakeup { at, id, work });
    }

    fn wake_affected(&mut self, affected: Affected, work: Work, now: Duration) {
        let Some(term) = &self.term else { return };
        let mut ids = affected.touched;
        ids.extend(affected.topics.into_iter().flat_map(|topic| term.index.dependants(topic)));
        for id in ids {
            self.wake(id, work, now);
        }
    }

    /// Those with a failed member have the most to report, and doubted ones may have no rows that lead to them.
    fn wake_all(&mut self, now: Duration) {
        if !self.is_leading() {
            return;
        }
        let failed = self.context(now).southbound().map(Southbound::failed_addresses).unwrap_or_default();
        let mut urgent = self.northbound.load_balancers_with_members_at(&failed);
        urgent.extend(self.suspicions.doubted());
        for id in urgent {
            self.wake(id, Work::Event, now);
        }
        for id in self.northbound.load_balancers() {
            self.wake(id, Work::Rescan, now);
        }
    }
}
