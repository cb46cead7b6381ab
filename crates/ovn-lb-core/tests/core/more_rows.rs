//! Split rows and helper rows: made when needed, and gone or emptied when the need goes.

use ovn_lb_testkit::{Columns, id};

use crate::marker::needing_more_rows;
use crate::stage::*;

/// Each row as its role, marker version, number of hashed fields, `vips` and number of carriers.
fn rows(world: &Stage) -> Vec<String> {
    let describe = |(uuid, row): (_, &ovsdb_proto::Row)| {
        let ids = row.map("external_ids");
        let (role, version) = (ids.get("octavia:role").unwrap_or(&"serving"), &ids[MARKER][11..12]);
        let vips: Vec<_> = row.map("vips").iter().map(|(vip, backends)| format!("{vip}={backends}")).collect();
        let (fields, carriers) = (row.texts("selection_fields").len(), world.cloud.carriers(uuid).len());
        format!("{role} v{version} {fields} {} on {carriers}", vips.join(" "))
    };
    edited(world.cloud.nb.rows(TABLE).map(describe).collect(), |rows: &mut Vec<_>| rows.sort())
}

#[test]
fn they_come_and_go_with_the_need() {
    let mut world = Stage::with(&monitored());
    let (plain, uuid) = (world.picture(), world.uuid());
    world.converge(&needing_more_rows());
    let expected = [
        "draining v2 0 0.0.0.1:1=10.0.2.12:8080 on 1",
        "probes v2 0 0.0.0.1:1=10.0.2.11:9000 on 0",
        "serving v2 2 10.0.1.10:81=10.0.2.13:8080 on 4",
        "serving v2 4 10.0.1.10:80=10.0.2.11:8080 on 4",
    ];
    assert_eq!(rows(&world), expected);
    assert_eq!(world.decode(), Stored::Marked(needing_more_rows()));
    world.converge(&monitored());
    let expected = [
        "draining v2 0 0.0.0.1:1=10.0.2.13:8080 on 1",
        "probes v2 0  on 0",
        "serving v1 4 10.0.1.10:80=10.0.2.11:8080,10.0.2.12:8080 on 4",
    ];
    assert_eq!(rows(&world), expected);
    world.forget_history();
    world.converge(&monitored());
    assert_eq!((world.picture(), world.uuid()), (plain, uuid));
}

#[test]
fn the_plain_form_has_none_and_names_what_is_lost() {
    let mut world = Stage::with(&needing_more_rows());
    world.settings.form = Form::Plain;
    world.converge(&needing_more_rows());
    assert_eq!(rows(&world), ["serving v1 2 10.0.1.10:80=10.0.2.11:8080 10.0.1.10:81=10.0.2.13:8080 on 4"]);
    let lost = [Loss::Hashing(Protocol::Tcp), Loss::MonitorPort(FIRST), Loss::Draining(SECOND)];
    let mut losses = |spec: LoadBalancer| {
        let reading = world.reading(&spec);
        losses_in_rollback(reading.graph().unwrap(), &world.render(&spec))
    };
    assert_eq!(losses(needing_more_rows()), lost);
    assert_eq!(losses(monitored()), []);
}

#[test]
fn a_lost_helper_is_put_back_from_the_rows_and_a_lost_share_from_octavia() {
    let start = Stage::with(&needing_more_rows());
    for (uuid, row) in start.cloud.nb.rows(TABLE) {
        let (mut world, is_helper) = (start.clone(), row.map("external_ids").contains_key("octavia:role"));
        world.cloud.nb.delete(TABLE, uuid);
        assert_eq!(world.decode().needs_octavia(), !is_helper);
        world.converge(&needing_more_rows());
        assert_eq!(world.picture(), start.picture());
    }
}

#[test]
fn a_failed_monitor_port_takes_the_member_out_and_keeps_its_connections() {
    let spec = edited(monitored(), |spec| server(spec, FIRST).monitor_port = Some(9000));
    let mut world = Stage::with(&spec);
    world.probe(&[(11, false), (12, true)]);
    assert_eq!(world.converge(&spec).duties[&FIRST], Duty::Failing);
    let expected = [
        "draining v2 0 0.0.0.1:1=10.0.2.11:8080 on 1",
        "probes v2 0 0.0.0.1:1=10.0.2.11:9000,10.0.2.12:8080 on 0",
        "serving v2 4 10.0.1.10:80=10.0.2.12:8080 on 4",
    ];
    assert_eq!(rows(&world), expected);
    world.probe(&[(11, true)]);
    assert_eq!(world.converge(&spec).duties[&FIRST], Duty::Serving);
    assert_eq!(rows(&world)[0], "draining v2 0  on 1");
}

#[test]
fn a_monitor_port_is_probed_with_the_protocol_of_the_monitor() {
    let spec = edited(monitored(), |spec| {
        (pool(spec).protocol, listener(spec).protocol) = (Protocol::Udp, Protocol::Udp);
        set_probe(spec, Probe::Connect(Protocol::Tcp));
        server(spec, FIRST).monitor_port = Some(9000);
    });
    let mut world = Stage::with(&spec);
    world.probe(&[]);
    let probes = world.cloud.sb.rows("Service_Monitor").map(|(_, row)| (row.text("ip"), row.text("protocol")));
    assert_eq!(
        probes.collect::<std::collections::BTreeMap<_, _>>(),
        [("10.0.2.11", "tcp"), ("10.0.2.12", "tcp")].into()
    );
    assert_eq!(world.decode(), Stored::Marked(spec));
}

#[test]
fn nothing_is_added_for_a_pool_without_a_listener_or_a_router_without_a_gateway() {
    let spec = edited(needing_more_rows(), |spec| {
        spec.listeners.remove(&ListenerId(id(202)));
        server(spec, FIRST).monitor_port = None;
    });
    let mut world = Stage::new();
    world.disconnect(ROUTER, EXTERNAL);
    world.converge(&spec);
    assert_eq!(rows(&world), ["serving v1 4 10.0.1.10:80=10.0.2.11:8080 on 4"]);
}
