//! Shows a run as it goes, and sums it up.

use std::fmt::Write;

use indicatif::{ProgressBar, ProgressStyle};
use ovn_lb_runtime::program::{Format, print};
use ovn_lb_sync::entry::{Entry, Outcome, Progress};
use serde_json::json;

/// Without a terminal, progress is a line after each so many load balancers.
const LINE_EVERY: usize = 100;

pub struct Report {
    format: Format,
    dry_run: bool,
    /// Hidden unless standard error is a terminal.
    bar: ProgressBar,
    entries: Vec<Entry>,
}

impl Progress for Report {
    fn expect(&mut self, count: usize) {
        self.bar.inc_length(count as u64);
    }

    fn visited(&mut self, entry: Entry) {
        if self.format == Format::Text && (entry.outcome != Outcome::Intact || !entry.notes.is_empty()) {
            let mut text = format!("{} {}\n", entry.id, entry.outcome);
            for line in entry.differences.iter().chain(&entry.notes) {
                let _ = writeln!(text, "  {line}");
            }
            self.bar.suspend(|| print(text));
        }
        self.entries.push(entry);
        self.bar.inc(1);
        if self.bar.is_hidden() && self.entries.len().is_multiple_of(LINE_EVERY) {
            eprintln!("{} of {} load balancers", self.entries.len(), self.bar.length().unwrap_or_default());
        }
    }
}

impl Report {
    pub fn new(format: Format, dry_run: bool) -> Self {
        let style = ProgressStyle::with_template("{bar:40} {pos} of {len} load balancers, {eta} left");
        let bar = ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self { format, dry_run, bar, entries: Vec::new() }
    }

    /// Prints the closing count, and returns the exit code. `error` is why the run did not start or finish.
    pub fn close(mut self, error: Option<String>) -> u8 {
        self.bar.finish_and_clear();
        self.entries.sort_by_key(|entry| entry.id);
        let count = |outcome| self.entries.iter().filter(|entry| entry.outcome == outcome).count();
        let [intact, repaired, differs, skipped, failed] =
            [Outcome::Intact, Outcome::Repaired, Outcome::Differs, Outcome::Skipped, Outcome::Failed].map(count);
        match self.format {
            Format::Json => {
                let counts = json!({"intact": intact, "repaired": repaired, "differs": differs, "skipped": skipped, "failed": failed});
                let whole =
                    json!({"dry_run": self.dry_run, "error": error, "counts": counts, "loadbalancers": self.entries});
                print(format!("{whole:#}\n"));
            }
            Format::Text if error.is_some() && self.entries.is_empty() => {}
            Format::Text => {
                let changed =
                    if self.dry_run { format!("{differs} to be repaired") } else { format!("{repaired} repaired") };
                print(format!("{intact} intact, {changed}, {skipped} skipped, {failed} failed\n"));
            }
        }
        match (error, failed, differs) {
            (Some(_), _, _) => 2,
            (None, 1.., _) => 1,
            (None, 0, 1..) => 3,
            (None, 0, 0) => 0,
        }
    }
}
