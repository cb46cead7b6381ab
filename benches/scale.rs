//! How costs grow with the number of Northbound rows: `cargo bench -p ovn-lb-benches`.
//!
//! `framing`, `load` and `comparison` should be linear. `request`, `router_event` and `health_event` should be flat.

#![allow(clippy::unwrap_used)]

mod fixture;

use std::time::Duration;

use criterion::{Bencher, BenchmarkId, Criterion, Throughput};
use ovn_lb_core::octavia::Change;
use ovn_lb_core::*;
use ovn_lb_testkit::id;
use ovsdb_proto::{Updates, fuzzing};

use self::fixture::{Fixture, plan, reconcile};

/// As in the agent. The system's would mostly measure how the fixtures have scattered its free lists.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn wake(cloud: &Fixture, changes: &Affected) -> usize {
    reconcile(cloud, changes.topics.iter().filter_map(|topic| cloud.watchers.get(topic)).flatten().copied().collect())
}

fn framing(bencher: &mut Bencher<'_>, cloud: &mut Fixture) {
    bencher.iter(|| assert_eq!(fuzzing::frames(cloud.snapshot.as_bytes(), 64 << 10, usize::MAX).0.len(), 1));
}

fn load(bencher: &mut Bencher<'_>, cloud: &mut Fixture) {
    bencher.iter(|| Northbound::load(Updates::from_json(&cloud.snapshot)).unwrap());
}

fn comparison(bencher: &mut Bencher<'_>, cloud: &mut Fixture) {
    bencher.iter(|| assert_eq!(reconcile(cloud, cloud.northbound.load_balancers()), 0));
}

fn request(bencher: &mut Bencher<'_>, cloud: &mut Fixture) {
    let (pool, mut member) =
        (*cloud.sample.pools.keys().next().unwrap(), cloud.sample.members().next().unwrap().1.clone());
    member.port += 1;
    let change = Change::CreateMember(pool, MemberId(id(9999)), member);
    bencher.iter(|| {
        let plan = plan(cloud, cloud.northbound.load_balancer_of(pool).unwrap(), &change);
        assert!(!plan.is_empty());
        transaction([&plan])
    });
}

/// Each round ends with the opposite update, so that the next finds the same cloud.
fn router_event(bencher: &mut Bencher<'_>, cloud: &mut Fixture) {
    let [event, undo] = cloud.router_event.clone();
    bencher.iter(|| {
        let changes = cloud.northbound.update(Updates::from_json(&event), Duration::ZERO).unwrap();
        assert_eq!(wake(cloud, &changes), 10);
        cloud.northbound.update(Updates::from_json(&undo), Duration::ZERO).unwrap()
    });
}

fn health_event(bencher: &mut Bencher<'_>, cloud: &mut Fixture) {
    let [event, undo] = cloud.health_event.clone();
    bencher.iter(|| {
        let changes = cloud.knowledge.southbound.update(Updates::from_json(&event), Duration::ZERO).unwrap();
        assert_eq!(wake(cloud, &changes), 1);
        cloud.knowledge.southbound.update(Updates::from_json(&undo), Duration::ZERO).unwrap()
    });
}

fn main() {
    type Case = (&'static str, fn(&mut Bencher<'_>, &mut Fixture), bool);
    let cases: [Case; 6] = [
        ("framing", framing, true),
        ("load", load, true),
        ("comparison", comparison, true),
        ("request", request, false),
        ("router_event", router_event, false),
        ("health_event", health_event, false),
    ];
    let brief = Criterion::default().sample_size(10).warm_up_time(Duration::from_secs(1));
    let mut criterion = brief.measurement_time(Duration::from_secs(3)).configure_from_args();
    let mut clouds = [1_000, 10_000, 100_000].map(|rows| (rows, None));
    for (name, run, is_linear) in cases {
        let mut group = criterion.benchmark_group(name);
        for (rows, cloud) in &mut clouds {
            if is_linear {
                group.throughput(Throughput::Elements(*rows));
            }
            // Built on first use, so that a filter also skips the set-up.
            group.bench_function(BenchmarkId::from_parameter(*rows), |bencher| {
                run(bencher, cloud.get_or_insert_with(|| Fixture::new(*rows)));
            });
        }
    }
    criterion.final_summary();
}
