//! Which chassis have fallen silent. OVN probes a member from its own chassis, so it never notices that one die.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_64;

use crate::ovn::Northbound;
use crate::topic::{About, Affected, Topic};

/// What Neutron's list of agents says about the chassis. The default is the state before Neutron has
/// answered: no member fails for it, and none that has failed recovers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Liveness {
    dead: BTreeSet<String>,
    is_mostly_silent: bool,
    is_known: bool,
}

/// Touched when Neutron first answers.
pub(crate) const ANY_HOST: About = About::Host(0);

impl Liveness {
    /// Takes the host of each `ovn-controller`, and whether it is alive.
    pub fn new(agents: impl IntoIterator<Item = (String, bool)>, northbound: &Northbound) -> Self {
        let (alive, dead): (Vec<_>, Vec<_>) = agents.into_iter().partition(|(_, is_alive)| *is_alive);
        let alive: BTreeSet<_> = alive.into_iter().map(|(host, _)| host).collect();
        // A host that was installed again has a dead agent beside its live one.
        let dead: BTreeSet<_> = dead.into_iter().map(|(host, _)| host).filter(|it| !alive.contains(it)).collect();
        // Neutron goes on listing hosts that were retired long ago. They have no ports.
        let is_mostly_silent = dead.len() > alive.len() && northbound.hosts_in_use(&dead).len() > alive.len();
        Self { dead, is_mostly_silent, is_known: true }
    }

    /// Whether Neutron has not answered yet.
    pub fn is_unknown(&self) -> bool {
        !self.is_known
    }

    /// Whether Neutron reports the chassis on this host dead.
    pub fn is_dead(&self, host: &str) -> bool {
        self.dead.contains(host)
    }

    /// The hosts that Neutron reports dead.
    pub fn dead(&self) -> &BTreeSet<String> {
        &self.dead
    }

    /// Whether most chassis are silent, which is more likely the control plane's fault than theirs.
    pub fn is_mostly_silent(&self) -> bool {
        self.is_mostly_silent
    }

    /// What depends on the difference from an earlier state.
    pub fn changes_since(&self, earlier: &Self) -> Affected {
        let hosts = match self.is_mostly_silent == earlier.is_mostly_silent {
            true => &self.dead ^ &earlier.dead,
            false => &self.dead | &earlier.dead,
        };
        let topics = hosts.iter().map(|host| about_host(host)).chain(earlier.is_unknown().then_some(ANY_HOST));
        Affected { topics: topics.map(Topic).collect(), ..Affected::default() }
    }
}

pub(crate) fn about_host(host: &str) -> About {
    About::Host(xxh3_64(host.as_bytes()))
}
