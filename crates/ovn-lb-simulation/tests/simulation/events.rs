//! What the leader does, and leaves undone, when no request is involved.

use std::time::Duration;

use ovn_lb_core::ovn::PortLabels;
use ovn_lb_core::upkeep::VIP_PORT_GRACE;
use ovn_lb_core::{
    Answer, Cause, Job, LoadBalancerId, NetworkId, Object, OperatingStatus, PortId, ProvisioningStatus, Record, Skip,
};
use ovn_lb_testkit::Columns;
use serde_json::json;
use tokio::time::sleep;

use super::api::{Fate, Order};
use super::neutron::{address, network, router, subnet};
use super::rig::{Rig, Service, State, seconds};
use super::store::merged;
use ovn_lb_runtime::ovn::LEADER_LOCK;
use ovn_lb_runtime::reconcile::Ended;
use ovn_lb_runtime::services::{Database, FixedIp, NewPort};

const TABLE: &str = "Load_Balancer";

fn make_port(state: &mut State, labels: PortLabels, on: usize) -> PortId {
    let (network_id, fixed_ips) = (NetworkId(network(on)), [FixedIp { subnet_id: subnet(on), ip_address: None }]);
    let port = NewPort { network_id, project_id: String::new(), labels, fixed_ips, port_security_enabled: None };
    state.make_port(&port).unwrap().id
}

#[test]
fn one_router_change_attaches_a_thousand_in_one_transaction() {
    Rig::run(0, async |rig| {
        rig.with(|state| {
            for host in 1000..2000 {
                let (id, (object, fields)) = state.new_balancer(0);
                let vip = json!({"vip_address": address(0, host), "vip_port_id": state.fresh_id()});
                state.commit(id, &Order::Create(vec![(object, merged(fields, &vip))]));
                let (provisioning, operating) = (Some(ProvisioningStatus::Active), Some(OperatingStatus::Online));
                state.store.apply(Record { object, provisioning, operating }, 0);
            }
            // Only while the leader makes the rows, since the fake database is slow at a guard on a name.
            state.faults.unguarded = true;
        });
        rig.start(0);
        sleep(seconds(300)).await;
        rig.with(|state| {
            assert_eq!(state.cloud.nb.rows(TABLE).count(), 1000);
            (state.faults.unguarded, state.transactions) = (false, 0);
            state.toggle_interface(0, 0);
        });
        sleep(seconds(20)).await;
        let state = rig.lock();
        let routers = state.cloud.nb.named("Logical_Router", &format!("neutron-{}", router(0)));
        assert_eq!((routers[0].1.uuids("load_balancer").len(), state.transactions), (1000, 1));
    });
}

#[test]
fn a_restart_on_a_consistent_cloud_writes_nothing() {
    Rig::stage(async |rig| {
        rig.with(|state| {
            state.toggle_interface(0, 0);
            state.toggle_health((0, 12));
        });
        // One member works, one fails, one loses its port, and one never had any.
        let (id, ..) = rig.create(4).await;
        rig.with(|state| {
            state.toggle_server((0, 13));
            state.toggle_floating_ip(super::store::parsed(&state.store.balancers[&id].vips()[0]["port_id"]));
        });
        sleep(seconds(60)).await;

        let writes = |state: &mut State| (state.transactions, state.reports.len(), state.neutron_writes);
        let before = rig.with(writes);
        (0..3).for_each(|host| rig.kill(host));
        (0..3).for_each(|host| rig.start(host));
        sleep(seconds(700)).await;
        assert!(rig.lock().leader().is_some());
        assert_eq!(rig.with(writes), before);
    });
}

#[test]
fn a_foreign_edit_delays_its_repair_and_nothing_else() {
    Rig::stage(async |rig| {
        let (id, ..) = rig.create(2).await;
        let (row, key) = rig.with(|state| {
            let (uuid, row) = state.cloud.nb.rows(TABLE).next().unwrap();
            (uuid, row.map("vips").into_keys().next().unwrap().to_owned())
        });
        let edit = |to| rig.lock().edit(|cloud| cloud.nb.set_key(TABLE, row, "vips", &key, Some(to)));
        let backends = || rig.lock().cloud.nb.row(TABLE, row).unwrap().map("vips")[key.as_str()].to_owned();

        edit("10.0.0.11:8080,10.0.0.99:1");
        rig.lock().toggle_interface(0, 0);
        rig.lock().toggle_health((0, 11));
        sleep(seconds(2)).await;
        assert_eq!(rig.lock().cloud.carriers(row), [network(0), router(0)]);
        assert_eq!(rig.lock().store.entity(Object::LoadBalancer(id)).unwrap().operating, OperatingStatus::Degraded);

        // Each edit starts the wait afresh.
        edit("10.0.0.11:8080");
        sleep(Duration::from_millis(4900)).await;
        assert_eq!(backends(), "10.0.0.11:8080");
        sleep(Duration::from_millis(600)).await;
        assert_eq!(backends().split(',').count(), 2);
    });
}

#[test]
fn a_repair_ends_with_the_term_of_its_leader() {
    Rig::stage(async |rig| {
        rig.create(2).await;
        let (thief, rows) = (rig.agent(1).unwrap().process, || rig.lock().cloud.nb.rows(TABLE).count());
        let reads = rig.with(|state| {
            let (row, _) = state.cloud.nb.rows(TABLE).next().unwrap();
            state.edit(|cloud| cloud.nb.delete(TABLE, row));
            state.rest_reads
        });
        while rig.lock().rest_reads == reads {
            sleep(Duration::from_millis(1)).await;
        }
        // As the sync utility does for a rollback.
        let lock = thief.steal(LEADER_LOCK);
        sleep(seconds(30)).await;
        assert_eq!(rows(), 0);
        drop(lock);
        sleep(seconds(10)).await;
        assert_eq!(rows(), 1);
    });
}

#[test]
fn a_repair_does_not_bring_back_rows_that_came_and_went_while_octavia_was_read() {
    Rig::stage(async |rig| {
        let cloud = &rig.agent(2).unwrap().running.cloud;
        let baseline = cloud.world.baseline();
        let (id, ..) = rig.create(2).await;
        let reading = baseline.reading(id, Answer::Graph(cloud.services.octavia.graph(id).await.unwrap().unwrap()));
        rig.request(1, id, Order::Delete(Object::LoadBalancer(id)), Fate::Committed).await.unwrap();
        sleep(seconds(5)).await;

        let outcome = cloud.reconcile(&mut Job::new(id, Cause::Sync).with_reading(Some(reading))).await;
        assert!(matches!(outcome, Ok(Ended::Skipped(Skip::Gone))), "{outcome:?}");
        assert_eq!(rig.lock().cloud.nb.rows(TABLE).count(), 0);
    });
}

#[test]
fn maintenance_does_not_cut_short_the_wait_after_a_foreign_edit() {
    Rig::stage(async |rig| {
        let (id, ..) = rig.create(2).await;
        let row = rig.lock().cloud.nb.rows(TABLE).next().unwrap().0;
        let mappings = || rig.lock().cloud.nb.row(TABLE, row).unwrap().map("ip_port_mappings").len();
        rig.lock().edit(|cloud| cloud.nb.set_key(TABLE, row, "ip_port_mappings", "fd00::9", Some("port:fd00::2")));
        sleep(seconds(1)).await;

        rig.agent(0).unwrap().running.cloud.reconcile(&mut Job::bracket_mappings(id)).await.unwrap();
        rig.lock().toggle_interface(0, 0);
        sleep(seconds(3)).await;
        assert!(rig.lock().cloud.nb.row(TABLE, row).unwrap().map("ip_port_mappings").contains_key("[fd00::9]"));
        sleep(seconds(3)).await;
        assert_eq!(mappings(), 2);
    });
}

#[test]
fn maintenance_goes_past_a_refused_port_and_comes_back_to_it() {
    Rig::run(0, async |rig| {
        let ports = [0, 1].map(|number| {
            let labels =
                PortLabels { device_owner: PortLabels::LEGACY_PROBE_OWNER.into(), ..PortLabels::probe(subnet(number)) };
            make_port(&mut rig.lock(), labels, number)
        });
        let are_legacy = || ports.map(|id| rig.lock().ports[&id].labels.device_owner == PortLabels::LEGACY_PROBE_OWNER);
        // The leader finds unused ports in Northbound.
        rig.with(|state| ports.into_iter().for_each(|id| state.edit(|cloud| cloud.remove_port(id.0))));
        rig.lock().faults.refused = Some(ports[0].0);
        rig.start(0);
        sleep(seconds(30)).await;
        assert_eq!(are_legacy(), [true, false]);
        rig.lock().faults.refused = None;
        sleep(seconds(600)).await;
        assert_eq!(are_legacy(), [false, false]);
    });
}

#[test]
fn an_outage_does_not_restart_the_wait_for_an_orphaned_port() {
    Rig::stage(async |rig| {
        rig.with(|state| {
            let labels = PortLabels::vip(LoadBalancerId(state.fresh_id()), 0);
            make_port(state, labels, 0);
            state.take_down(Service::Neutron, VIP_PORT_GRACE + seconds(100));
        });
        sleep(VIP_PORT_GRACE + seconds(99)).await;
        assert_eq!(rig.lock().ports.len(), 1);
        sleep(seconds(40)).await;
        assert_eq!(rig.lock().ports.len(), 0);
    });
}

#[test]
fn lost_rows_come_back_without_the_api() {
    Rig::stage(async |rig| {
        rig.create(2).await;
        let vips = || rig.lock().cloud.nb.rows(TABLE).map(|(_, row)| row.map("vips").len()).sum::<usize>();
        rig.with(|state| {
            state.take_down(Service::Rest, seconds(100));
            let (row, _) = state.cloud.nb.rows(TABLE).next().unwrap();
            state.edit(|cloud| cloud.nb.delete(TABLE, row));
        });
        assert_eq!(vips(), 0);
        sleep(seconds(20)).await;
        assert_eq!(vips(), 1);
    });
}

#[test]
fn what_cannot_be_served_is_not_read_again_and_again() {
    Rig::run(0, async |rig| {
        (0..2).for_each(|host| rig.start(host));
        sleep(seconds(5)).await;
        let (id, pool, _) = rig.create(2).await;
        rig.with(|state| {
            let objects = &mut state.store.balancers.get_mut(&id).unwrap().objects;
            objects.get_mut(&Object::Pool(pool)).unwrap().fields["protocol"] = json!("HTTP");
        });
        rig.kill(0);
        sleep(seconds(200)).await;
        let reads = rig.lock().rest_reads;
        sleep(seconds(600)).await;
        // The comparison that runs every ten minutes.
        assert_eq!(rig.lock().rest_reads, reads + 1);
        assert_eq!(rig.lock().cloud.nb.rows(TABLE).count(), 1);
    });
}

#[test]
fn a_comparison_goes_on_where_the_last_term_left_it() {
    Rig::run(0, async |rig| {
        rig.with(|state| {
            for host in 1000..1100 {
                let (id, (object, fields)) = state.new_balancer(0);
                let vip = json!({"vip_address": address(0, host), "vip_port_id": state.fresh_id()});
                let (_, pool) = state.new_pool(id, "TCP");
                let objects = vec![(object, merged(fields, &vip)), pool];
                state.commit(id, &Order::Create(objects.clone()));
                for (object, _) in objects {
                    state
                        .store
                        .apply(Record { object, provisioning: Some(ProvisioningStatus::Active), operating: None }, 0);
                }
            }
        });
        rig.start(0);
        // Reading all takes about 10 s, and no term lasts half of that.
        for _ in 0..15 {
            sleep(seconds(4)).await;
            rig.lock().take_down(Service::Ovn, seconds(1));
        }
        assert_eq!(rig.lock().cloud.nb.rows(TABLE).count(), 100);
    });
}
