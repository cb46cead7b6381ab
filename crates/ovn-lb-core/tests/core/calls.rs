//! Driver calls as typed changes.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::net::IpAddr;

use ovn_lb_testkit::id;
use serde_json::{Value, json};

use crate::controller::Controller;
use crate::generate::{Dice, check, steps};
use crate::stage::*;

pub fn parse(method: &str, arguments: &Value) -> Result<Call, Refusal> {
    Call::parse(method, &arguments.to_string(), Settings::default())
}

/// A part of `monitored()` without its children, as the driver sends it.
pub fn model(kind: &str) -> Value {
    match kind {
        "loadbalancer" => json!({"loadbalancer_id": LB, "vip_address": "10.0.1.10", "vip_port_id": id(1010),
            "vip_subnet_id": subnet(FRONT), "vip_network_id": id(FRONT), "flavor": null, "availability_zone": {}}),
        "listener" => json!({"listener_id": LISTENER, "loadbalancer_id": LB, "protocol": "TCP", "protocol_port": 80,
            "l7policies": [], "allowed_cidrs": null}),
        "pool" => json!({"pool_id": POOL, "loadbalancer_id": LB, "protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT"}),
        "member" => json!({"member_id": FIRST, "pool_id": POOL, "address": "10.0.2.11", "protocol_port": 8080,
            "subnet_id": subnet(BACK), "monitor_port": null}),
        _ => json!({"healthmonitor_id": MONITOR, "pool_id": POOL, "type": "TCP", "delay": 5, "timeout": 3,
            "max_retries": 1, "max_retries_down": 1}),
    }
}

pub fn with(mut model: Value, field: &str, value: Value) -> Value {
    model[field] = value;
    model
}

/// The arguments of `loadbalancer_create` for a whole graph.
pub fn graph(model: impl Fn(&str) -> Value) -> Value {
    let pool = with(with(model("pool"), "members", json!([model("member")])), "healthmonitor", model("healthmonitor"));
    let listener = with(model("listener"), "default_pool", pool);
    json!({"loadbalancer": with(model("loadbalancer"), "listeners", json!([listener]))})
}

fn listener_update(edit: fn(&mut ListenerUpdate)) -> Change {
    let mut update = ListenerUpdate::default();
    edit(&mut update);
    Change::UpdateListener(LISTENER, update)
}

fn calls() -> Vec<(&'static str, Value, Change)> {
    let one = |kind: &str| json!({kind: model(kind)});
    let update = |kind, new| json!({"old": model(kind), "new": new});
    let spec = edited(monitored(), |spec| drop(pool(spec).members.remove(&SECOND)));
    let children = [Object::Member(FIRST), Object::Monitor(MONITOR), Object::Pool(POOL), Object::Listener(LISTENER)];
    let (mut no_persistence, mut drain) = (PoolUpdate::default(), MemberUpdate::default());
    (no_persistence.persistence, drain.weight) = (Some(None), Some(0));
    let monitor = |interval| Change::SetMonitor(POOL, tcp_monitor(MONITOR, Timing { interval, ..Timing::default() }));
    let ranges =
        listener_update(|it| it.allowed_cidrs = Some(["10.0.0.0/8", "::1/128"].map(|net| net.parse().unwrap()).into()));
    let batch = json!({"pool_id": POOL, "members": [model("member")]});
    vec![
        ("loadbalancer_create", graph(model), Change::CreateLoadBalancer(Box::new(spec))),
        (
            "loadbalancer_update",
            update("loadbalancer", json!({"name": "x"})),
            Change::UpdateLoadBalancer { enabled: None },
        ),
        ("loadbalancer_delete", graph(model), Change::DeleteLoadBalancer(children.into())),
        ("loadbalancer_failover", json!({"loadbalancer_id": LB}), Change::Failover),
        ("listener_create", one("listener"), Change::CreateListener(LISTENER, Listener::new(Protocol::Tcp, 80, None))),
        ("listener_update", update("listener", json!({})), listener_update(|_| {})),
        ("listener_update", update("listener", json!({"allowed_cidrs": ["10.1.2.3/8", "::1"]})), ranges),
        (
            "listener_update",
            update("listener", json!({"allowed_cidrs": null, "default_pool_id": null})),
            listener_update(|it| (it.allowed_cidrs, it.default_pool) = (Some([].into()), Some(None))),
        ),
        ("listener_delete", one("listener"), Change::DeleteListener(LISTENER)),
        ("pool_create", one("pool"), Change::CreatePool(POOL, Pool::new(Protocol::Tcp), None)),
        ("pool_update", update("pool", json!({"session_persistence": null})), Change::UpdatePool(POOL, no_persistence)),
        ("pool_delete", one("pool"), Change::DeletePool(POOL, [].into())),
        ("member_create", one("member"), Change::CreateMember(POOL, FIRST, member(BACK, 11))),
        ("member_update", update("member", json!({"weight": 0})), Change::UpdateMember(POOL, FIRST, drain)),
        ("member_delete", one("member"), Change::DeleteMember(POOL, FIRST)),
        ("member_batch_update", batch, replace_members(POOL, [(FIRST, member(BACK, 11))].into())),
        ("health_monitor_create", one("healthmonitor"), monitor(5)),
        ("health_monitor_update", update("healthmonitor", json!({"delay": 9})), monitor(9)),
        ("health_monitor_delete", one("healthmonitor"), Change::DeleteMonitor(POOL, MONITOR)),
    ]
}

#[test]
fn each_method_gives_its_change() {
    for (method, arguments, change) in calls() {
        let call = parse(method, &arguments).unwrap();
        let names_pool = method.starts_with("member") || method.starts_with("health");
        assert_eq!(call.target, if names_pool { Target::Pool(POOL) } else { Target::LoadBalancer(LB) }, "{method}");
        assert_eq!(call.change, change, "{method}");
        assert_eq!(call.ports.contains(&PortId(id(1010))), method == "loadbalancer_delete");
    }
}

#[test]
fn unsupported_values_are_named_alone_and_inside_a_graph() {
    let cases = [
        ("listener", "protocol", json!("HTTP"), "HTTP"),
        ("listener", "allowed_cidrs", json!(["10.0.0.0/8 || 1"]), "allowed_cidrs"),
        ("pool", "protocol", json!("PROXY"), "PROXY"),
        ("pool", "lb_algorithm", json!("LEAST_CONNECTIONS"), "LEAST_CONNECTIONS"),
        ("pool", "lb_algorithm", json!("ROUND_ROBIN"), "[ovn] allow_round_robin"),
        ("pool", "session_persistence", json!({"type": "APP_COOKIE"}), "APP_COOKIE"),
        ("member", "weight", json!(257), "weight"),
        ("member", "address", json!("fe80::1%eth0"), "fe80::1%eth0"),
        ("member", "monitor_address", json!("224.0.0.1"), "monitor_address"),
        ("pool", "tls_enabled", json!(true), "tls_enabled"),
        ("listener", "protocol", json!("TERMINATED_HTTPS"), "use HTTPS"),
    ];
    for (kind, field, value, name) in cases {
        let odd = |asked: &str| if asked == kind { with(model(kind), field, value.clone()) } else { model(asked) };
        let method = format!("{}_create", kind.replace("healthm", "health_m"));
        for outcome in [parse(&method, &json!({kind: odd(kind)})), parse("loadbalancer_create", &graph(odd))] {
            assert!(matches!(&outcome, Err(Refusal::Unsupported(what)) if what.contains(name)), "{name}: {outcome:?}");
        }
        // What could not be created can still be deleted.
        assert!(parse("loadbalancer_delete", &graph(odd)).is_ok(), "{name}");
    }
    assert!(matches!(parse("l7policy_create", &json!({})), Err(Refusal::Unsupported(_))));
}

#[test]
fn round_robin_is_served_by_hash_where_it_is_allowed() {
    let mut settings = Settings::default();
    settings.allow_round_robin = true;
    let arguments = json!({"pool": with(model("pool"), "lb_algorithm", json!("ROUND_ROBIN"))}).to_string();
    let pool = Pool { algorithm: Algorithm::RoundRobin, ..Pool::new(Protocol::Tcp) };
    assert_eq!(Call::parse("pool_create", &arguments, settings).unwrap().change, Change::CreatePool(POOL, pool, None));
}

/// Replaces one value somewhere in the tree.
fn garble(value: &mut Value, dice: &mut Dice) {
    let is_leaf = dice.one_in(8);
    let child = match value {
        Value::Object(map) if !is_leaf => dice.pick(map.values_mut()),
        Value::Array(items) if !is_leaf => dice.pick(items),
        _ => None,
    };
    let odd = [
        json!(null),
        json!(-1),
        json!(u64::MAX),
        json!(0),
        json!("\0"),
        json!([]),
        json!({}),
        json!(id(7)),
        json!("::"),
    ];
    match child {
        Some(child) => garble(child, dice),
        None => *value = dice.of(odd),
    }
}

#[test]
fn any_call_is_refused_or_gives_a_transaction_that_the_database_takes() {
    let mut start = Stage::with(&monitored());
    start.start_prober("a");
    let (calls, refused, committed) = (calls(), Cell::new(0), Cell::new(0));
    check(400, steps(4), |mut steps| {
        let (method, mut arguments, _) = steps[0].pick(&calls).unwrap().clone();
        steps.iter_mut().for_each(|dice| garble(&mut arguments, dice));
        let mut controller = Controller::new(start.cloud.clone(), Some(monitored()));
        let is_committed = parse(method, &arguments).is_ok_and(|call| controller.request(&call).is_ok());
        let count = if is_committed { &committed } else { &refused };
        count.set(count.get() + 1);
        controller.settle();
    });
    assert!(refused.get() >= 100 && committed.get() >= 25, "{refused:?} refused, {committed:?} committed");
}

#[test]
fn values_that_ovn_can_serve_are_accepted() {
    for (kind, field, value) in
        [("listener", "protocol", "HTTPS"), ("pool", "protocol", "HTTPS"), ("member", "monitor_address", "10.0.2.11")]
    {
        let create = |model| parse(&format!("{kind}_create"), &json!({kind: model})).unwrap();
        assert_eq!(create(with(model(kind), field, json!(value))), create(model(kind)), "{field}");
    }
    let encrypted = with(model("pool"), "tls_enabled", json!(true));
    assert!(parse("pool_update", &json!({"old": encrypted, "new": {"tls_enabled": true}})).is_ok());
}

#[test]
fn allowed_cidrs_are_limited_by_their_cost_and_may_stay_above_the_limit() {
    let scattered = |ipv4: u32, ipv6: u128| {
        let four = (0..ipv4).map(|it| IpAddr::from(it.wrapping_mul(0x9e37_79b9).to_be_bytes()));
        let six = (0..ipv6).map(|it| IpAddr::from(it.wrapping_mul(u128::MAX / 23).to_be_bytes()));
        four.chain(six).map(IpNet::from).collect::<BTreeSet<_>>()
    };
    let mut world = Stage::new();
    for (before, after, limit, is_admitted) in [
        (0, (100, 20), None, true),
        (0, (1000, 0), None, false),
        (0, (1000, 0), Some(30_000), true),
        (1000, (999, 0), None, true),
        (1000, (1001, 0), None, false),
    ] {
        let base = edited(web(), |spec| listener(spec).allowed_cidrs = scattered(before, 0));
        let update = edited(ListenerUpdate::default(), |it| it.allowed_cidrs = Some(scattered(after.0, after.1)));
        world.settings.limits = Limits::default();
        if let Some(ranges) = limit {
            (world.settings.limits.refused_ranges, world.settings.limits.acl_flows) = (ranges, 10 * ranges);
        }
        let admission = admit(&Change::UpdateListener(LISTENER, update), Base::Rows(Some(&base)), &world.context());
        assert_eq!(matches!(admission, Admission::Accepted(_)), is_admitted, "{before} to {after:?}: {admission:?}");
    }
}
