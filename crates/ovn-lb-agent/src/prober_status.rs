//! The probers, as `status`, `check` and the metrics show them.

use std::fmt;

use ovn_lb_core::prober::{Link, ProberRows};
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Probers {
    /// Those that are alive.
    pub probers: Vec<Prober>,
    /// The subnets that have members for a prober.
    pub prober_subnets: usize,
    /// Those of them on which it has no port.
    pub prober_subnets_without_port: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Prober {
    chassis: String,
    host: String,
    version: String,
    on_duty: bool,
}

impl Probers {
    pub fn of(rows: &ProberRows) -> Self {
        let subnets = rows.wanted_subnets();
        let alive = rows.probers().filter(|(_, is_alive)| *is_alive).map(|(it, _)| Prober {
            on_duty: rows.trunk_numbers().filter_map(|number| rows.on_duty(number)).any(|other| other == it),
            chassis: it.chassis,
            host: it.host,
            version: it.version,
        });
        let unlinked = subnets.iter().filter(|subnet| !matches!(rows.link(**subnet), Some(Link::Ready(_))));
        Self { probers: alive.collect(), prober_subnets: subnets.len(), prober_subnets_without_port: unlinked.count() }
    }

    /// `None` in a cloud that neither has nor needs a prober.
    pub fn verdict(&self) -> Option<Result<String, String>> {
        let name = |it: &Prober| format!("{}{}", it.chassis, if it.on_duty { " (on duty)" } else { "" });
        let names = Vec::from_iter(self.probers.iter().map(name)).join(", ");
        Some(match (self.probers.len(), self.prober_subnets, self.prober_subnets_without_port) {
            (0, 0, _) => return None,
            (0, ..) => Err("monitors need octavia-ovn-prober, and none runs; start one on any chassis".into()),
            (_, _, 0) => Ok(names),
            (_, all, some) => Err(format!("{names}; no port on {some} of {all} subnets; the leader's log says why")),
        })
    }
}

impl fmt::Display for Probers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.verdict().iter().try_for_each(|(Ok(text) | Err(text))| writeln!(f, "probers      {text}"))
    }
}
