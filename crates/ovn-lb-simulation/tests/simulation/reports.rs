//! Who owns a request, and how its report reaches Octavia.

use futures::future::join_all;
use ovn_lb_core::Call;
use ovn_lb_core::{LoadBalancerId, Object, OperatingStatus, ProvisioningStatus, Record, Settings};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::api::{Fate, Order, line};
use super::rig::{Rig, Service, seconds};
use ovn_lb_agent::job::{Job, Request};
use ovn_lb_agent::queue::MAX_REQUESTS;
use ovn_lb_agent::server::Session;

const ACTIVE: Option<ProvisioningStatus> = Some(ProvisioningStatus::Active);
const PENDING: Option<ProvisioningStatus> = Some(ProvisioningStatus::PendingUpdate);

async fn reweigh(rig: &Rig, id: LoadBalancerId, member: Object, fate: Fate) {
    rig.request(1, id, Order::Update(member, json!({"weight": 2})), fate).await.unwrap();
}

fn requests_held(rig: &Rig) -> usize {
    rig.agent(1).unwrap().running.requests()
}

#[test]
fn a_receiver_keeps_its_request_while_the_api_is_unusable() {
    for service in [Service::Ovn, Service::StatusSocket] {
        Rig::stage(async |rig| {
            let (id, _, objects) = rig.create(2).await;
            rig.lock().take_down(Service::Rest, seconds(300));
            rig.lock().take_down(service, seconds(100));
            reweigh(rig, id, objects[4].0, Fate::Committed).await;
            sleep(seconds(99)).await;
            assert_eq!((requests_held(rig), rig.provisioning(id)), (1, PENDING));
            sleep(seconds(6)).await;
            assert_eq!((requests_held(rig), rig.provisioning(id)), (0, ACTIVE));
        });
    }
}

#[test]
fn a_receiver_gives_its_request_up_after_twenty_seconds() {
    for service in [Service::Ovn, Service::StatusSocket] {
        Rig::stage(async |rig| {
            let (id, _, objects) = rig.create(2).await;
            rig.lock().take_down(service, seconds(21));
            reweigh(rig, id, objects[4].0, Fate::Committed).await;
            sleep(seconds(19)).await;
            assert_eq!(requests_held(rig), 1);
            sleep(seconds(10)).await;
            assert_eq!((requests_held(rig), rig.provisioning(id)), (0, PENDING));
            sleep(seconds(40)).await;
            assert_eq!((rig.releases(id).len(), rig.provisioning(id)), (2, ACTIVE));
        });
    }
}

#[test]
fn a_failover_clears_errors_however_long_the_api_is_away() {
    for outage in [5, 300] {
        Rig::run(0, async |rig| {
            (0..2).for_each(|host| rig.start(host));
            sleep(seconds(5)).await;
            let (id, pool, _) = rig.create(2).await;
            let object = Object::Pool(pool);
            rig.with(|state| {
                state.store.apply(Record { object, provisioning: Some(ProvisioningStatus::Error), operating: None }, 0);
                state.take_down(Service::Rest, seconds(outage));
            });
            rig.request(1, id, Order::Failover, Fate::Committed).await.unwrap();
            sleep(seconds(15)).await;
            assert_eq!(rig.provisioning(id), ACTIVE);
            assert_eq!(rig.lock().store.entity(object).unwrap().provisioning, ProvisioningStatus::Active);
        });
    }
}

#[test]
fn a_request_that_outstayed_its_time_in_the_queue_writes_nothing() {
    Rig::stage(async |rig| {
        let (id, _, objects) = rig.create(2).await;
        let before = rig.lock().transactions;
        // What an agent holds when it wakes from a stall, while Octavia has long moved on.
        let arguments = json!({"old": objects[4].1, "new": {"weight": 4}}).to_string();
        let call = Call::parse("member_update", &arguments, Settings::default()).unwrap();
        let committed = Instant::now() - seconds(60);
        let request = Request { id, method: "member_update".into(), call, request_id: None, committed };
        rig.agent(1).unwrap().running.queue.push(id, Job::Request(Box::new(request)));
        sleep(seconds(5)).await;
        assert_eq!((requests_held(rig), rig.releases(id).len()), (0, 1));
        assert_eq!(rig.lock().transactions, before);
    });
}

#[test]
fn a_report_with_an_unknown_outcome_is_not_resent() {
    for did_arrive in [true, false] {
        Rig::stage(async |rig| {
            let (id, _, objects) = rig.create(2).await;
            rig.lock().faults.unanswered_report = Some(did_arrive);
            reweigh(rig, id, objects[4].0, Fate::Committed).await;
            sleep(seconds(29)).await;
            assert_eq!((rig.releases(id).len(), rig.provisioning(id)), (2, if did_arrive { ACTIVE } else { PENDING }));
            // Only the leader, which has seen that nothing arrived, reports again.
            sleep(seconds(60)).await;
            assert_eq!((rig.releases(id).len(), rig.provisioning(id)), (if did_arrive { 2 } else { 3 }, ACTIVE));
        });
    }
}

#[test]
fn a_report_that_overtakes_the_leaders_is_corrected_though_its_sender_dies() {
    Rig::stage(async |rig| {
        let (id, _, objects) = rig.create(2).await;
        let shown = || rig.lock().store.balancers[&id].own().operating;
        rig.lock().take_down(Service::StatusSocketOf(1), seconds(10));
        reweigh(rig, id, objects[4].0, Fate::Committed).await;
        sleep(seconds(1)).await;
        rig.lock().toggle_health((0, 11));
        sleep(seconds(3)).await;
        assert_eq!(shown(), OperatingStatus::Degraded);

        while rig.provisioning(id) == PENDING {
            sleep(seconds(1) / 10).await;
        }
        rig.kill(1);
        assert_eq!(shown(), OperatingStatus::Online);
        sleep(seconds(90)).await;
        assert_eq!(shown(), OperatingStatus::Degraded);
    });
}

#[test]
fn a_refused_record_does_not_block_other_load_balancers() {
    Rig::stage(async |rig| {
        let created = join_all((0..12).map(|_| rig.create(1))).await;
        let mut members: Vec<_> = created.iter().map(|(id, _, objects)| (objects[4].0, *id)).collect();
        // The refused record is then the first of any message.
        members.sort_unstable();
        let (refused, others) = members.split_first().unwrap();
        let was_shared = || {
            let is_shared = |records: &[Record]| records[0].object == refused.0 && records.len() > 5;
            rig.lock().reports.drain(..).any(|(_, records)| is_shared(&records))
        };
        rig.lock().faults.refused = Some(refused.0.uuid());
        rig.lock().reports.clear();

        rig.lock().toggle_health((0, 11));
        sleep(seconds(3)).await;
        assert!(was_shared());
        for (_, id) in others {
            assert_eq!(rig.lock().store.balancers[id].own().operating, OperatingStatus::Error);
        }

        join_all(members.iter().map(|(member, id)| reweigh(rig, *id, *member, Fate::Committed))).await;
        sleep(seconds(5)).await;
        assert!(others.iter().all(|(_, id)| rig.provisioning(*id) == ACTIVE));
        assert_eq!(rig.provisioning(refused.1), PENDING, "a parent was released over a locked child");
    });
}

#[test]
fn a_large_report_goes_in_pieces_with_the_parents_last() {
    Rig::stage(async |rig| {
        // Octavia takes longer over these than the leader waits, so only their progress keeps it away.
        let (id, pool, objects) = rig.create(500).await;
        rig.lock().reports.clear();
        rig.request(1, id, Order::Delete(Object::LoadBalancer(id)), Fate::Committed).await.unwrap();
        sleep(seconds(120)).await;

        let state = rig.lock();
        assert!(state.reports.iter().all(|(_, records)| records.len() <= 50));
        let sent: Vec<_> = state.reports.iter().flat_map(|(_, records)| records).map(|it| it.object).collect();
        assert_eq!(sent.len(), objects.len());
        assert_eq!(sent[501..], [Object::Pool(pool), objects[1].0, Object::LoadBalancer(id)]);
        assert_eq!(state.store.quota, 0);
    });
}

#[test]
fn members_are_reported_two_pieces_at_a_time_and_parents_after_all_of_them() {
    Rig::stage(async |rig| {
        let (id, ..) = rig.create(100).await;
        rig.lock().reports.clear();
        rig.request(1, id, Order::Delete(Object::LoadBalancer(id)), Fate::Committed).await.unwrap();
        sleep(seconds(60)).await;

        let state = rig.lock();
        let together = state.reports.chunk_by(|first, second| first.0 == second.0);
        let sizes: Vec<Vec<_>> = together.map(|pieces| pieces.iter().map(|it| it.1.len()).collect()).collect();
        assert_eq!(sizes, [vec![25, 25], vec![25, 25], vec![4]]);
    });
}

#[test]
fn a_refusal_in_either_of_two_pieces_keeps_the_parents_locked_and_repeats_nothing() {
    for position in [10, 40] {
        Rig::stage(async |rig| {
            let (id, _, objects) = rig.create(60).await;
            let mut members: Vec<_> = objects[4..].iter().map(|(member, _)| *member).collect();
            members.sort_unstable();
            rig.with(|state| {
                state.reports.clear();
                state.faults.refused = Some(members[position].uuid());
            });
            rig.request(1, id, Order::Delete(Object::LoadBalancer(id)), Fate::Committed).await.unwrap();
            sleep(seconds(10)).await;
            assert_eq!(rig.provisioning(id), Some(ProvisioningStatus::PendingDelete));

            rig.lock().faults.refused = None;
            sleep(seconds(10)).await;
            let state = rig.lock();
            let sent = |object| state.reports.iter().flat_map(|it| &it.1).filter(|it| it.object == object).count();
            // Only what followed the refused record in its own piece is sent again.
            let mut others = members[..position].iter().chain(members.iter().take(50).skip(position / 25 * 25 + 25));
            assert!(others.all(|member| sent(*member) == 1));
            assert_eq!(state.store.quota, 0);
        });
    }
}

#[test]
fn a_flapping_member_cannot_keep_a_request_stuck() {
    Rig::stage(async |rig| {
        let (id, _, objects) = rig.create(2).await;
        reweigh(rig, id, objects[4].0, Fate::DiesAfterCommit).await;
        let start = Instant::now();
        while rig.provisioning(id) == PENDING {
            // Three waits of the leader: to see that only timestamps move, for a report under way, and to be sure.
            assert!(start.elapsed() < seconds(110));
            rig.lock().toggle_health((0, 11));
            sleep(seconds(2)).await;
        }
        assert_eq!((rig.releases(id).len(), rig.provisioning(id)), (2, ACTIVE));
    });
}

#[test]
fn a_full_queue_refuses_clearly_until_it_has_room() {
    Rig::run(0, async |rig| {
        rig.lock().take_down(Service::Ovn, seconds(600));
        rig.start(1);
        let ask = async || {
            let (mut session, id) = (Session::new(rig.agent(1).unwrap().admissions), rig.lock().fresh_id());
            let reply = session.handle(&line("loadbalancer_failover", &json!({"loadbalancer_id": id}))).await.unwrap();
            session.handle(&line("commit", &json!({}))).await;
            reply
        };
        for _ in 0..MAX_REQUESTS {
            assert!(ask().await.contains(r#""ok""#));
        }
        assert!(ask().await.contains("4096 requests waiting; try again"));
        assert_eq!(requests_held(rig), MAX_REQUESTS);
        sleep(seconds(25)).await;
        assert!(ask().await.contains(r#""ok""#));
    });
}

#[test]
fn forty_cascades_at_once_all_end_within_their_leases() {
    Rig::stage(async |rig| {
        let mut ids = Vec::new();
        for _ in 0..40 {
            let (id, _, mut objects) = rig.lock().whole(40);
            objects.retain(|(object, _)| !matches!(object, Object::Monitor(_)));
            rig.request(1, id, Order::Create(objects), Fate::Committed).await.unwrap();
            ids.push(id);
        }
        sleep(seconds(30)).await;
        let delete = |id: &_| rig.request(1, *id, Order::Delete(Object::LoadBalancer(*id)), Fate::Committed);
        futures::future::try_join_all(ids.iter().map(delete)).await.unwrap();
        while requests_held(rig) > 0 {
            sleep(seconds(1)).await;
        }
        assert_eq!(rig.lock().store.balancers.len(), 0, "some were left for the leader");
    });
}
