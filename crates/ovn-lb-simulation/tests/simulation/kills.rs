//! Requests that are cut short: by the agent's death, by a rollback, or by a Neutron that answers too late.

use ovn_lb_core::{LoadBalancerId, Object, ProvisioningStatus};
use serde_json::json;
use tokio::time::sleep;

use super::api::{Fate, Order};
use super::rig::{Rig, Step, seconds};

/// Kills the leader, and then an agent that does not lead, at each step of the request that `prepare` gives.
fn kill_at_each_step(
    prepare: impl AsyncFn(&Rig) -> (LoadBalancerId, Order),
    (status, quota, ports): (Option<ProvisioningStatus>, usize, usize),
) {
    for step in [Step::BeforeCommit, Step::AfterCommit, Step::AfterTransaction, Step::BeforeReport] {
        for host in [0, 1] {
            Rig::stage(async |rig| {
                let (id, order) = prepare(rig).await;
                let earlier = rig.releases(id).len();
                rig.lock().faults.trap = Some(step);
                rig.request(host, id, order, Fate::Committed).await.unwrap();
                sleep(seconds(10)).await;
                assert!(rig.agent(host).is_none(), "agent {host} outlived {step:?}");
                assert!(rig.provisioning(id).unwrap().is_pending());

                rig.start(host);
                sleep(seconds(50)).await;
                assert_eq!(rig.provisioning(id), status, "{step:?} on agent {host}");
                sleep(seconds(60)).await;
                assert_eq!(rig.releases(id).len(), earlier + 1, "{step:?} on agent {host}");
                assert_eq!(rig.with(|state| (state.store.quota, state.ports.len())), (quota, ports));
            });
        }
    }
}

#[test]
fn a_create_is_finished_once() {
    let prepare = async |rig: &Rig| {
        let (id, _, objects) = rig.lock().whole(2);
        (id, Order::Create(objects))
    };
    kill_at_each_step(prepare, (Some(ProvisioningStatus::Active), 6, 2));
}

#[test]
fn a_batch_update_is_finished_once() {
    let prepare = async |rig: &Rig| {
        let (id, pool, mut objects) = rig.create(3).await;
        let mut kept = objects.remove(4);
        kept.1["weight"] = json!(2);
        (id, Order::Batch(pool, vec![rig.lock().new_member(pool, (2, 11)), kept]))
    };
    kill_at_each_step(prepare, (Some(ProvisioningStatus::Active), 6, 3));
}

#[test]
fn a_cascade_delete_is_finished_once() {
    let prepare = async |rig: &Rig| {
        let (id, ..) = rig.create(2).await;
        (id, Order::Delete(Object::LoadBalancer(id)))
    };
    kill_at_each_step(prepare, (None, 0, 0));
}

async fn create_at_fixed_address(rig: &Rig, host: usize, fate: Fate) -> Result<LoadBalancerId, String> {
    let (id, mut own) = rig.lock().new_balancer(0);
    own.1["vip_address"] = json!("10.0.0.200");
    rig.request(host, id, Order::Create(vec![own]), fate).await.map(|()| id)
}

fn port_owners(rig: &Rig) -> Vec<LoadBalancerId> {
    rig.lock().ports.values().filter_map(|port| port.labels.vip_of()).collect()
}

#[test]
fn a_retry_gets_the_address_of_a_port_that_came_too_late() {
    // The same agent frees the address on demand. Another must wait until the first has looked.
    for (host, wait) in [(1, 2), (2, 10)] {
        Rig::stage(async |rig| {
            rig.lock().faults.late_port = true;
            create_at_fixed_address(rig, 1, Fate::Committed).await.unwrap_err();
            assert_eq!(port_owners(rig), []);
            sleep(seconds(2)).await;
            assert_eq!(port_owners(rig).len(), 1);

            sleep(seconds(wait - 2)).await;
            let id = create_at_fixed_address(rig, host, Fate::Committed).await.unwrap();
            sleep(seconds(5)).await;
            assert_eq!((rig.provisioning(id), port_owners(rig)), (Some(ProvisioningStatus::Active), vec![id]));
        });
    }
}

#[test]
fn a_create_that_is_not_committed_leaves_no_port() {
    for fate in [Fate::RolledBack, Fate::DiesBeforeCommit] {
        Rig::stage(async |rig| {
            create_at_fixed_address(rig, 1, fate).await.unwrap_err();
            assert_eq!(port_owners(rig).len(), 1);
            sleep(seconds(5)).await;
            assert_eq!(port_owners(rig), []);
            assert_eq!(rig.lock().transactions, 0);
        });
    }
}

#[test]
fn a_neutron_that_has_just_started_keeps_no_vip_port() {
    for fate in [Fate::RolledBack, Fate::Committed] {
        Rig::stage(async |rig| {
            if let Ok(id) = create_at_fixed_address(rig, 1, fate).await {
                sleep(seconds(5)).await;
                rig.request(1, id, Order::Delete(Object::LoadBalancer(id)), Fate::Committed).await.unwrap();
            }
            assert_eq!(port_owners(rig).len(), 1);
            rig.lock().faults.lists_nothing_until = Some(tokio::time::Instant::now() + seconds(1));
            sleep(seconds(5)).await;
            assert_eq!(port_owners(rig), []);
        });
    }
}

#[test]
fn a_create_that_is_committed_unannounced_keeps_its_port() {
    for fate in [Fate::Misreported, Fate::DiesAfterCommit] {
        Rig::stage(async |rig| {
            let id = create_at_fixed_address(rig, 1, fate).await.unwrap();
            sleep(seconds(60)).await;
            assert_eq!((rig.provisioning(id), port_owners(rig)), (Some(ProvisioningStatus::Active), vec![id]));
        });
    }
}
