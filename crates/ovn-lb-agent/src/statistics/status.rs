//! The meters, as `status`, `check` and the metrics show them. Every agent has them from Northbound.

use std::collections::BTreeSet;
use std::fmt;

use ovn_lb_core::Northbound;
use ovn_lb_core::statistics::{Checkpoint, Datapath, Losses, Meter, Shortfall, Traffic};
use serde::{Deserialize, Serialize};

/// How many hosts a line names.
const NAMED: usize = 10;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Meters {
    pub meters: Vec<Shown>,
    pub shortfall: Shortfall,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Shown {
    #[serde(flatten)]
    pub meter: Meter,
    pub silent: bool,
    #[serde(flatten)]
    pub losses: Losses,
}

fn some_of<'a>(hosts: impl IntoIterator<Item = &'a String>) -> Option<String> {
    let hosts: BTreeSet<_> = hosts.into_iter().collect();
    let named: Vec<_> = hosts.iter().take(NAMED).map(|host| host.escape_debug().to_string()).collect();
    match hosts.len() {
        0 => None,
        1..=NAMED => Some(named.join(", ")),
        count => Some(format!("{} and {} more", named.join(", "), count - NAMED)),
    }
}

impl Meters {
    pub fn of(northbound: &Northbound) -> Self {
        let checkpoint = Checkpoint::of(northbound);
        let meters = checkpoint.meters().map(|listed| Shown {
            losses: checkpoint.losses_of(&listed.meter.chassis),
            silent: listed.silent_since.is_some(),
            meter: listed.meter,
        });
        Self { meters: meters.collect(), shortfall: checkpoint.shortfall() }
    }

    /// `hosts` are those of the chassis that are alive.
    pub fn verdict(&self, hosts: &[String]) -> Result<String, String> {
        let reporting = || self.meters.iter().filter(|it| !it.silent).map(|it| &it.meter);
        let metered: BTreeSet<_> = reporting().map(|meter| &meter.host).collect();
        let without = some_of(hosts.iter().filter(|host| !metered.contains(host)));
        let blind = some_of(reporting().filter(|it| it.datapath == Datapath::Userspace).map(|it| &it.host));
        let faults = [
            without.map(|hosts| format!("no meter reports from {hosts}")),
            blind.map(|hosts| format!("the userspace datapath counts no bytes on {hosts}")),
        ];
        match faults.into_iter().flatten().collect::<Vec<_>>().as_slice() {
            [] => Ok(format!("{} report", metered.len())),
            faults => Err(faults.join("; ")),
        }
    }
}

impl fmt::Display for Meters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Shown { meter, silent, losses: Losses { overruns, unfinished } } in &self.meters {
            let state = match meter.datapath {
                _ if *silent => "SILENT",
                Datapath::Userspace => "COUNTS NOTHING, on the userspace datapath",
                Datapath::Kernel => "reports",
            };
            write!(f, "meter        {}: {state}", meter.host.escape_debug())?;
            if *overruns > 0 || *unfinished > 0 {
                write!(f, "; has lost events {overruns} times, and the end of {unfinished} connections")?;
            }
            writeln!(f)?;
        }
        let Shortfall { unmatched, doubtful } = self.shortfall;
        for (cause, traffic) in [("had an unknown client", unmatched), ("may be missing in Octavia", doubtful)] {
            if traffic != Traffic::default() {
                writeln!(f, "statistics   {} bytes and {} connections {cause}", traffic.bytes(), traffic.connections)?;
            }
        }
        Ok(())
    }
}
