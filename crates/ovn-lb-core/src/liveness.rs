//! Which chassis have fallen silent. OVN probes a member from its own chassis, so it never notices that one die.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_64;

use crate::replica::About;
use crate::{Affected, Northbound, Topic};

/// What Neutron's list of agents says about the chassis.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Liveness {
    dead: BTreeSet<String>,
    is_mostly_silent: bool,
}

impl Liveness {
    /// Takes the host of each `ovn-controller`, and whether it is alive.
    pub fn new(agents: impl IntoIterator<Item = (String, bool)>, northbound: &Northbound) -> Self {
        let (alive, dead): (Vec<_>, Vec<_>) = agents.into_iter().partition(|(_, is_alive)| *is_alive);
        let alive: BTreeSet<_> = alive.into_iter().map(|(host, _)| host).collect();
        // A host that was installed again has a dead agent beside its live one.
        let dead: BTreeSet<_> = dead.into_iter().map(|(host, _)| host).filter(|it| !alive.contains(it)).collect();
        // Neutron goes on listing hosts that were retired long ago. They have no ports.
        let is_mostly_silent = dead.len() > alive.len() && northbound.hosts_in_use(&dead).len() > alive.len();
        Self { dead, is_mostly_silent }
    }

    /// Whether Neutron reports the chassis on this host dead.
    pub fn is_dead(&self, host: &str) -> bool {
        self.dead.contains(host)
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
        Affected { topics: hosts.iter().map(|host| Topic(about_host(host))).collect(), ..Affected::default() }
    }
}

pub(crate) fn about_host(host: &str) -> About {
    About::Host(xxh3_64(host.as_bytes()))
}
