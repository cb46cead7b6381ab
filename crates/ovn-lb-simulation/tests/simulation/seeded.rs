//! Random requests among random faults.

use futures::future::join_all;

use super::rig::Rig;

const DEFAULT_RUNS: u64 = 24;
const CLIENTS: usize = 3;

struct Run {
    violations: Vec<String>,
    trace: Vec<String>,
    requests: u64,
}

fn simulate(seed: u64, unguarded: bool) -> Run {
    Rig::run(seed, async |rig| {
        // Some runs are calm and some stormy: a storm alone would keep requests from meeting each other.
        let (pace, requests, kinds) = rig.with(|state| {
            state.faults.unguarded = unguarded;
            state.faults.loss = state.dice.one_of([0, 2, 8]);
            state.faults.lag = state.dice.one_of([20, 500, 3000]);
            (state.dice.one_of([300, 1000, 4000]), state.dice.one_of([3, 5, 10]), state.choose_upsets())
        });
        (0..3).for_each(|host| rig.start(host));
        rig.start_prober();
        let clients: Vec<_> = (0..CLIENTS).map(|_| rig.spawn(rig.clone().client(requests))).collect();
        let mut upsets = Vec::new();
        while !clients.iter().all(|client| client.is_finished()) {
            rig.pause(pace).await;
            if upsets.len() < 120 {
                let upset = kinds[rig.lock().dice.below(kinds.len())];
                upsets.push(rig.spawn(rig.clone().upset(upset)));
            } else {
                (0..3).for_each(|host| rig.start(host));
            }
        }
        join_all(upsets).await;
        rig.settle().await;
        rig.with(|state| {
            let (violations, trace) = (std::mem::take(&mut state.violations), std::mem::take(&mut state.trace));
            Run { violations, trace, requests: state.store.requests }
        })
    })
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[test]
fn the_cloud_converges_whatever_happens() {
    let first = setting("SIMULATION_SEED");
    let runs = setting("SIMULATION_RUNS").unwrap_or(if first.is_some() { 1 } else { DEFAULT_RUNS });
    let (mut failures, mut requests) = (Vec::new(), 0);
    for seed in (first.unwrap_or(0)..).take(runs as usize) {
        let run = std::panic::catch_unwind(|| simulate(seed, false));
        let run = run.unwrap_or_else(|_| panic!("SIMULATION_SEED={seed} panicked"));
        if runs == 1 {
            println!("{}", run.trace.join("\n"));
        }
        requests += run.requests;
        if let Some(violation) = run.violations.first() {
            println!("SIMULATION_SEED={seed}: {violation}");
            failures.push(seed);
        }
    }
    assert!(failures.is_empty(), "of {runs} seeds, these failed: {failures:?}");
    assert!(requests >= 5 * runs, "only {requests} requests got through, which proves little");
}

/// Octavia's API lags during a restore of Northbound, or a recovery. A probe begins offline on a dead chassis, or
/// for a server that is off. An orphaned VIP port is deleted from under a port group.
#[test]
fn it_converges_after_rare_pairs_of_faults() {
    for seed in [110, 369, 375, 334, 485, 301] {
        assert_eq!(simulate(seed, false).violations, [""; 0], "seed {seed}");
    }
}

#[test]
fn a_seed_repeats_itself() {
    assert!(simulate(1, false).trace == simulate(1, false).trace);
}

#[test]
fn it_fails_without_the_guards() {
    let is_about_rows = |violation: &String| violation.starts_with("vips of") || violation.starts_with("rows of");
    let seed = (0..100).find(|seed| simulate(*seed, true).violations.iter().any(is_about_rows));
    let seed = seed.expect("no run noticed that the guards are gone");
    assert_eq!(simulate(seed, false).violations, [""; 0], "seed {seed} fails with the guards too");
}
