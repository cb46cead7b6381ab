//! How the heap grows with the number of Northbound rows: `cargo bench -p ovn-lb-benches --bench memory`.
//!
//! It is a program of its own, since counting allocations would distort the times of `scale`.

#![allow(clippy::unwrap_used)]

#[allow(dead_code, reason = "its events are for `scale`")]
mod fixture;

use ovn_lb_core::Northbound;
use ovsdb_proto::Updates;
use peak_alloc::PeakAlloc;

use self::fixture::{Fixture, reconcile};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// The KiB that `work` needs at its peak, and those that its result keeps.
fn measure<T>(work: impl FnOnce() -> T) -> [usize; 2] {
    HEAP.reset_peak_usage();
    let before = HEAP.current_usage();
    let _result = work();
    [HEAP.peak_usage(), HEAP.current_usage()].map(|bytes| bytes.saturating_sub(before) >> 10)
}

fn main() {
    println!("{:>8} {:>14} {:>14} {:>16}", "rows", "model KiB", "load peak KiB", "compare peak KiB");
    for rows in [1_000, 10_000, 100_000] {
        let cloud = Fixture::new(rows);
        let [load, model] = measure(|| Northbound::load(Updates::from_json(&cloud.snapshot)).unwrap());
        let [comparison, _] = measure(|| reconcile(&cloud, cloud.northbound.load_balancers()));
        println!("{rows:>8} {model:>14} {load:>14} {comparison:>16}");
    }
}
