use futures::FutureExt;
use ovn_lb_core::Uuid;

use super::*;

type Job = (Lane, &'static str);
const EVENT: Job = (Lane::Event, "event");
const REPAIR: Job = (Lane::Repair, "repair");

impl Laned for Job {
    fn lane(&self) -> Lane {
        self.0
    }
}

fn id(number: u128) -> LoadBalancerId {
    LoadBalancerId(Uuid::from_u128(number))
}

fn started(queue: &Queue<Job>) -> Vec<(LoadBalancerId, Lane)> {
    queue.take().iter().map(|(id, job)| (*id, job.lane())).collect()
}

#[tokio::test(start_paused = true)]
async fn one_load_balancer_runs_its_requests_first_and_in_order_and_merges_the_rest() {
    let queue = Queue::default();
    queue.push(id(1), REPAIR);
    queue.push_all([id(1), id(1)].map(|id| (id, EVENT)));
    for (name, progress) in [("first", "older"), ("second", "newer")] {
        queue.push(id(1), (Lane::Request, name));
        queue.push(id(1), (Lane::Recovery, progress));
    }
    let mut order = Vec::new();
    while let [(_, job)] = &queue.take()[..] {
        order.push(job.1);
        assert_eq!(started(&queue), []);
        queue.finish(id(1));
    }
    assert_eq!(order, ["first", "second", "newer", "event", "repair"]);
    assert!(queue.state.lock().entries.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_wake_up_during_a_job_runs_after_it() {
    let queue = Queue::default();
    queue.push_all([id(1)].map(|id| (id, EVENT)));
    assert_eq!(started(&queue), [(id(1), Lane::Event)]);
    queue.push_all([id(1), id(2)].map(|id| (id, EVENT)));
    assert_eq!(started(&queue), [(id(2), Lane::Event)]);
    queue.finish(id(1));
    assert_eq!(started(&queue), [(id(1), Lane::Event)]);
}

#[tokio::test(start_paused = true)]
async fn a_full_lane_holds_up_no_other() {
    let queue = Queue::default();
    (0..10).for_each(|number| queue.push(id(number), REPAIR));
    assert_eq!(started(&queue).len(), 4);
    queue.push(id(9), (Lane::Request, "urgent"));
    assert_eq!(started(&queue), [(id(9), Lane::Request)]);
    assert!(queue.has_request_for(id(9)) && !queue.has_request_for(id(0)));
    queue.finish(id(0));
    assert_eq!(started(&queue), [(id(4), Lane::Repair)]);
    let backlog = queue.backlog();
    assert_eq!((queue.requests(), backlog.requests, backlog.others, backlog.running), (1, 0, 5, 5));
}

#[tokio::test(start_paused = true)]
async fn of_several_timers_only_the_earliest_fires() {
    let (queue, start) = (Queue::default(), Instant::now());
    for seconds in [5, 2, 9] {
        queue.schedule(id(1), REPAIR, start + Duration::from_secs(seconds));
    }
    while started(&queue).is_empty() {
        queue.changed().await;
    }
    assert_eq!(start.elapsed(), Duration::from_secs(2));
    queue.finish(id(1));
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert_eq!(started(&queue), []);
    assert_eq!(queue.changed().now_or_never(), None);
}

#[tokio::test(start_paused = true)]
async fn a_rescan_keeps_its_order_and_lets_events_pass() {
    let queue = Queue::default();
    queue.push_all([999].into_iter().chain(0..1000).map(|number| (id(number), (Lane::Rescan, "rescan"))));
    let first = started(&queue);
    assert_eq!((first.len(), &first[..2]), (256, &[(id(999), Lane::Rescan), (id(0), Lane::Rescan)][..]));
    queue.push_all([id(900)].map(|id| (id, EVENT)));
    assert_eq!(started(&queue), [(id(900), Lane::Event)]);
    assert_eq!(queue.backlog().others, 1000 - 256);
}
