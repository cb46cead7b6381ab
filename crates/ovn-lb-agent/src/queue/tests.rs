use futures::FutureExt;
use ovn_lb_core::Settings;
use ovn_lb_core::api::Call;

use super::*;

fn id(number: u64) -> LoadBalancerId {
    LoadBalancerId(ovn_lb_testkit::id(number))
}

fn request(id: LoadBalancerId, name: &str) -> Job {
    let arguments = format!(r#"{{"loadbalancer_id": "{id}"}}"#);
    let call = Call::parse("loadbalancer_failover", &arguments, Settings::default()).unwrap();
    Job::Request(Box::new(Request { id, method: name.into(), call, request_id: None, committed: Instant::now() }))
}

fn started(queue: &Queue) -> Vec<(LoadBalancerId, Lane)> {
    queue.take().iter().map(|(id, job)| (*id, job.lane())).collect()
}

#[tokio::test(start_paused = true)]
async fn one_load_balancer_runs_its_requests_first_and_in_order_and_merges_the_rest() {
    let queue = Queue::default();
    queue.push(id(1), Job::Repair(None));
    queue.wake([id(1), id(1)]);
    for (name, progress) in [("first", 1), ("second", 2)] {
        queue.push(id(1), request(id(1), name));
        queue.push(id(1), Job::Recover(progress));
    }
    let mut order = Vec::new();
    while let [(_, job)] = &queue.take()[..] {
        order.push(if let Job::Request(request) = job { request.method.clone() } else { format!("{job:?}") });
        assert_eq!(started(&queue), []);
        queue.finish(id(1));
    }
    assert_eq!(order, ["first", "second", "Recover(2)", "Follow", "Repair(None)"]);
    assert!(queue.state.lock().entries.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_wake_up_during_a_job_runs_after_it() {
    let queue = Queue::default();
    queue.wake([id(1)]);
    assert_eq!(started(&queue), [(id(1), Lane::Follow)]);
    queue.wake([id(1), id(2)]);
    assert_eq!(started(&queue), [(id(2), Lane::Follow)]);
    queue.finish(id(1));
    assert_eq!(started(&queue), [(id(1), Lane::Follow)]);
}

#[tokio::test(start_paused = true)]
async fn a_full_lane_holds_up_no_other() {
    let queue = Queue::default();
    (0..10).for_each(|number| queue.push(id(number), Job::Repair(None)));
    assert_eq!(started(&queue).len(), 4);
    queue.push(id(9), request(id(9), "urgent"));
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
        queue.schedule(id(1), Lane::Repair, start + Duration::from_secs(seconds));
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
async fn a_survey_keeps_its_order_and_lets_events_pass() {
    let queue = Queue::default();
    queue.survey([999].into_iter().chain(0..1000).map(id));
    let first = started(&queue);
    assert_eq!((first.len(), &first[..2]), (256, &[(id(999), Lane::Survey), (id(0), Lane::Survey)][..]));
    queue.wake([id(900)]);
    assert_eq!(started(&queue), [(id(900), Lane::Follow)]);
    assert_eq!(queue.backlog().others, 1000 - 256);
}
