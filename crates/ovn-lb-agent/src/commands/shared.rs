//! What the commands that diagnose have in common.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use futures::future::try_join_all;
use jiff::Timestamp;
use ovn_lb_core::LoadBalancerId;
use ovn_lb_core::diagnosis::{Problem, problems_in_octavia};
use ovn_lb_core::octavia::Tree;
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::config::Config;
use ovn_lb_runtime::openstack::OctaviaClient;
use ovn_lb_runtime::ovn::loaded;
use ovn_lb_runtime::program::WORKERS;
use ovn_lb_runtime::world::no_alarm;
use unicode_width::UnicodeWidthStr;

use crate::inspector::{Examination, Inspector};

/// Each part asks Neutron its own questions, which a few load balancers are not worth.
const SMALLEST_PART: usize = 1000;

/// The loaded replicas.
pub(super) struct Loaded {
    pub cloud: Cloud,
    pub inspector: Inspector,
    /// What cannot be looked for, and why.
    pub unchecked: Vec<String>,
}

impl Loaded {
    pub async fn load(config: &Config, octavia: &Arc<OctaviaClient>) -> Result<Self, String> {
        let (cloud, inspector) = (Cloud::connect(config, no_alarm(), octavia.clone()), Inspector::connect(config));
        let ((), mut unchecked) = tokio::try_join!(loaded(&cloud.services), async { Ok(inspector.loaded().await) })?;
        match inspector.ask_for_chassis(&cloud).await {
            Ok(agents) => drop(cloud.world.edit(|world, now| world.learn_chassis(agents, now))),
            Err(cause) => unchecked.push(format!("chassis, as Neutron cannot be read: {cause}")),
        }
        Ok(Self { cloud, inspector, unchecked })
    }

    /// A large cloud takes seconds of processor time, so the runtime's threads share it.
    pub async fn examine(
        self: &Arc<Self>,
        ids: &[LoadBalancerId],
    ) -> Result<BTreeMap<LoadBalancerId, Examination>, String> {
        let parts = ids.chunks(ids.len().div_ceil(WORKERS).max(SMALLEST_PART)).map(|part| {
            let (this, part) = (self.clone(), part.to_vec());
            tokio::spawn(async move { this.inspector.examine(&this.cloud, part).await })
        });
        let parts = try_join_all(parts).await.map_err(|cause| format!("cannot examine the load balancers: {cause}"))?;
        Ok(parts.into_iter().flatten().collect())
    }
}

/// The problems that only Octavia shows.
pub(super) fn listed_problems(tree: &Tree) -> Vec<Problem> {
    // Octavia's times are UTC, and do not say so.
    problems_in_octavia(tree, |time| Timestamp::now().duration_since(format!("{time}Z").parse().ok()?).try_into().ok())
}

pub(super) fn write_problem(f: &mut fmt::Formatter<'_>, margin: &str, problem: &Problem) -> fmt::Result {
    writeln!(f, "{margin}{}: {}\n{margin}  remedy: {}", problem.code, problem.message, problem.remedy)
}

pub(super) fn write_unchecked(f: &mut fmt::Formatter<'_>, unchecked: &[String]) -> fmt::Result {
    unchecked.iter().try_for_each(|what| writeln!(f, "not checked: {what}"))
}

/// Writes aligned columns. Cells may hold users' text. `after` adds lines below the row of that number.
pub(super) fn write_table<const N: usize>(
    f: &mut fmt::Formatter<'_>,
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    after: impl Fn(&mut fmt::Formatter<'_>, usize) -> fmt::Result,
) -> fmt::Result {
    // One long name must not widen every line.
    const WIDEST: usize = 40;
    let cell = |text: String| if text.is_empty() { "-".into() } else { text.escape_debug().to_string() };
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows.map(|row| row.map(cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0).min(WIDEST));
    for (number, row) in rows.iter().enumerate() {
        let padded =
            |(text, width): (&String, usize)| format!("{text}{}  ", " ".repeat(width.saturating_sub(text.width())));
        let line: String = row.iter().zip(widths).map(padded).collect();
        writeln!(f, "{}", line.trim_end())?;
        if number > 0 {
            after(f, number - 1)?;
        }
    }
    Ok(())
}
