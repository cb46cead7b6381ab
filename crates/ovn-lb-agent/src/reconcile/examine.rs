//! A dry run for one load balancer that tells as much as can be told, even without Octavia.

use ovn_lb_core::{Authority, LoadBalancer, LoadBalancerId, Stored, Wanted};

use super::converge::{Goal, Scope};
use super::{Mode, Reconciler, Verdict};

pub(crate) struct Examination {
    pub spec: LoadBalancer,
    pub wanted: Wanted,
    pub differences: Vec<String>,
    /// False where the spec is the rows' own.
    pub is_from_octavia: bool,
}

impl Reconciler {
    pub(crate) async fn examine(&self, id: LoadBalancerId) -> Result<Examination, String> {
        let obstacle = match self.repair(id, None, Mode { dry_run: true, ..Mode::default() }).await {
            Ok(Verdict::Compared(found)) => {
                let (spec, wanted, differences) = (found.spec, found.wanted, found.differences);
                return Ok(Examination { spec, wanted, differences, is_from_octavia: true });
            }
            Ok(Verdict::Gone) => "Octavia has no such ovn load balancer".into(),
            Ok(Verdict::Pending) => "a request for it is pending in Octavia".into(),
            Ok(Verdict::Skipped(reason)) => reason.into(),
            Ok(Verdict::Unsupported(refusal)) => format!("it cannot be compared with Octavia: {refusal}"),
            Err(setback) => format!("it cannot be compared with Octavia: {setback}"),
        };
        let (basis, stored) = self.world.stored(id);
        // Nothing is written, so edited rows can be held against all that they ask for.
        let authority = if matches!(stored, Stored::Edited(_)) { Authority::Full } else { stored.authority() };
        let spec = match stored {
            Stored::Marked(spec) | Stored::Unmarked(spec) | Stored::Edited(spec) => spec,
            Stored::Damaged(damage) => {
                return Err(format!("{id}: {obstacle}, and its rows cannot be decoded: {damage}"));
            }
            Stored::Absent => return Err(format!("{id}: {obstacle}, and OVN has no rows for it")),
            _ => return Err(format!("{id}: {obstacle}")),
        };
        let reached = self.converge(&Goal { authority, ..Goal::new(id, Some(&spec), basis, Scope::DryRun) }).await;
        let reached = reached.map_err(|setback| format!("{id}: {setback}"))?;
        let differences = [obstacle].into_iter().chain(reached.findings.iter().map(ToString::to_string)).collect();
        let wanted = reached.wanted.ok_or_else(|| format!("{id}: nothing to show"))?;
        Ok(Examination { spec, wanted, differences, is_from_octavia: false })
    }
}
