//! Holds the tables of `docs/features.md` against the validator.

use std::collections::BTreeMap;

use ovn_lb_testkit::id;
use serde_json::{Value, json};

use crate::calls::{graph, model, parse, with};
use crate::stage::*;

/// Every field of Octavia's create and update requests, with a value that differs from the one in `model`.
fn fields(kind: &str) -> BTreeMap<String, Value> {
    let (other, tls) = (id(77), "https://keys.example/secret");
    let own = match kind {
        "loadbalancer" => {
            json!({"description": "x", "provider": "ovn", "vip_address": "10.0.1.77", "vip_port_id": other,
            "vip_subnet_id": other, "vip_network_id": other, "vip_qos_policy_id": other, "vip_sg_ids": [other],
            "additional_vips": [{"ip_address": "fd00::1", "subnet_id": other}], "listeners": [model("listener")],
            "pools": [model("pool")], "flavor_id": {"size": "large"}, "availability_zone": {"zone": "a"}})
        }
        "listener" => json!({"description": "x", "loadbalancer_id": other, "protocol": "UDP", "protocol_port": 81,
            "default_pool_id": other, "default_pool": model("pool"), "allowed_cidrs": ["10.0.0.0/8"],
            "l7policies": [{"action": "REJECT"}], "connection_limit": 5, "insert_headers": {"X-Forwarded-For": "true"},
            "timeout_client_data": 1, "timeout_member_connect": 1, "timeout_member_data": 1, "timeout_tcp_inspect": 1,
            "default_tls_container_ref": tls, "sni_container_refs": [tls], "client_ca_tls_container_ref": tls,
            "client_authentication": "MANDATORY", "client_crl_container_ref": tls, "tls_ciphers": "x",
            "tls_versions": ["TLSv1.3"], "alpn_protocols": ["h2"], "hsts_max_age": 1, "hsts_include_subdomains": true,
            "hsts_preload": true}),
        "pool" => json!({"description": "x", "loadbalancer_id": other, "listener_id": other, "protocol": "SCTP",
            "lb_algorithm": "SOURCE_IP", "session_persistence.type": "SOURCE_IP", "session_persistence.cookie_name": "x",
            "session_persistence.persistence_timeout": 9, "session_persistence.persistence_granularity": "255.0.0.0",
            "members": [model("member")], "healthmonitor": model("healthmonitor"), "tls_enabled": true,
            "tls_container_ref": tls, "ca_tls_container_ref": tls, "crl_container_ref": tls, "tls_ciphers": "x",
            "tls_versions": ["TLSv1.3"], "alpn_protocols": ["h2"]}),
        "member" => {
            json!({"address": "10.0.2.77", "protocol_port": 81, "subnet_id": other, "weight": 2, "backup": true,
            "monitor_address": "10.0.2.78", "monitor_port": 82, "request_sriov": "direct"})
        }
        _ => json!({"pool_id": other, "type": "PING", "delay": 9, "timeout": 9, "max_retries": 9,
            "max_retries_down": 9, "http_method": "HEAD", "url_path": "/x", "expected_codes": "204", "http_version": 1.1,
            "domain_name": "example.org"}),
    };
    let common = json!({"name": "x", "tags": ["x"], "project_id": "x", "admin_state_up": false});
    [own, common].into_iter().flat_map(|fields| fields.as_object().unwrap().clone()).collect()
}

/// The fields under a heading, with their treatment.
fn documented(heading: &str) -> BTreeMap<String, String> {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/features.md")).unwrap();
    let section = page.split("\n### ").find(|section| section.lines().next() == Some(heading)).unwrap();
    let mut table = BTreeMap::new();
    for line in section.lines().take_while(|line| !line.starts_with('#')).filter(|line| line.starts_with("| `")) {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        for field in cells[1].split(", ") {
            assert_eq!(table.insert(field.trim_matches('`').into(), cells[2].into()), None, "{field} is there twice");
        }
    }
    table
}

/// The model without the field, and with it. Octavia renames a few on their way to a driver.
fn models(kind: &str, field: &str, value: Value) -> [Value; 2] {
    let persistent = with(model(kind), "session_persistence", json!({"type": "SOURCE_IP"}));
    match (field, field.split_once('.')) {
        ("flavor_id", _) => [model(kind), with(model(kind), "flavor", value)],
        ("request_sriov", _) => [model(kind), with(model(kind), "vnic_type", value)],
        ("http_method" | "http_version" | "url_path" | "expected_codes" | "domain_name", _) => {
            let http = with(model(kind), "type", json!("HTTP"));
            [http.clone(), with(http, field, value)]
        }
        ("session_persistence.type", _) => [model(kind), persistent],
        (_, Some((outer, inner))) => {
            let changed = with(persistent[outer].clone(), inner, value);
            [persistent.clone(), with(persistent, outer, changed)]
        }
        _ => [model(kind), with(model(kind), field, value)],
    }
}

#[test]
fn every_field_is_treated_as_the_manual_says() {
    let kinds = [
        ("Load balancer", "loadbalancer", "loadbalancer_create"),
        ("Listener", "listener", "listener_create"),
        ("Pool", "pool", "pool_create"),
        ("Member", "member", "member_create"),
        ("Health monitor", "healthmonitor", "health_monitor_create"),
    ];
    for (heading, kind, method) in kinds {
        let treat = |(field, value): (String, Value)| {
            let [plain, changed] = models(kind, &field, value).map(|model| parse(method, &json!({kind: model})));
            let treatment = match (plain.unwrap(), changed) {
                (_, Err(Refusal::Unsupported(what))) if what.contains(field.trim_end_matches("_id")) => "refused",
                (_, Err(refusal)) => panic!("{kind} {field}: {refusal}"),
                (plain, Ok(changed)) if plain != changed => "honoured",
                _ => "no meaning",
            };
            (field, treatment.to_owned())
        };
        assert_eq!(documented(heading), fields(kind).into_iter().map(treat).collect(), "{heading}");
    }
}

#[test]
fn an_update_treats_a_field_as_a_create_does() {
    // Octavia does not tell a driver of new `vip_sg_ids`, so the Python driver looks at the request.
    let updatable = [
        ("Load balancer", "loadbalancer", "name admin_state_up vip_qos_policy_id"),
        ("Listener", "listener", "admin_state_up default_pool_id allowed_cidrs connection_limit timeout_client_data"),
        ("Pool", "pool", "admin_state_up lb_algorithm session_persistence.persistence_timeout tls_enabled"),
        ("Member", "member", "name admin_state_up weight backup monitor_address monitor_port"),
        ("Health monitor", "healthmonitor", "admin_state_up delay timeout max_retries max_retries_down url_path"),
    ];
    for (heading, kind, names) in updatable {
        let method = format!("{}_update", kind.replace("healthm", "health_m"));
        for field in names.split(' ') {
            let models = models(kind, field, fields(kind)[field].clone());
            let old = if kind == "healthmonitor" { models[0].clone() } else { model(kind) };
            let update = |new| parse(&method, &json!({"old": old, "new": new}));
            let treatment = match models.map(update) {
                [_, Err(_)] => "refused",
                [plain, changed] if plain != changed => "honoured",
                _ => "no meaning",
            };
            assert_eq!(documented(heading)[field], treatment, "{kind} {field}");
        }
    }
}

/// What OVN acts on after a load balancer with this model is created. That leaves out the rows' `external_ids`, where a
/// value could be stored without any effect.
fn effect(kind: &str, changed: Value) -> String {
    let model_of = |asked: &str| if asked == kind { changed.clone() } else { model(asked) };
    let Change::CreateLoadBalancer(mut spec) = parse("loadbalancer_create", &graph(model_of)).unwrap().change else {
        panic!()
    };
    pool(&mut spec).members.insert(SECOND, member(BACK, 12));
    let mut world = Stage::new();
    world.start_prober("a");
    world.link_prober(BACK);
    world.knowledge.subnets.insert(SubnetId(id(77)), None);
    world.converge(&spec);
    let mut lines = Vec::new();
    for table in [TABLE, CHECKS, "ACL", "Address_Set"] {
        for (_, row) in world.cloud.nb.rows(table) {
            let acts = |column: &str| table == "Address_Set" || !["external_ids", "health_check"].contains(&column);
            lines.push(format!("{:?}", row.iter().filter(|(column, _)| acts(column)).collect::<Vec<_>>()));
        }
    }
    lines.sort();
    lines.concat()
}

#[test]
fn an_honoured_value_changes_what_ovn_does() {
    let kinds = [
        ("Load balancer", "loadbalancer"),
        ("Listener", "listener"),
        ("Pool", "pool"),
        ("Member", "member"),
        ("Health monitor", "healthmonitor"),
    ];
    // These name or hold other objects, or must agree with another object's field.
    let is_structure = |field: &str| {
        field.ends_with("_id")
            || ["listeners", "pools", "default_pool", "members", "healthmonitor", "protocol"].contains(&field)
    };
    let mut without_effect = Vec::new();
    for (heading, kind) in kinds {
        for (field, _) in documented(heading).into_iter().filter(|(field, it)| it == "honoured" && !is_structure(field))
        {
            let [plain, changed] = models(kind, &field, fields(kind)[&field].clone()).map(|model| effect(kind, model));
            if plain == changed {
                without_effect.push(format!("{kind} {field}"));
            }
        }
    }
    assert_eq!(without_effect, [""; 0]);
}
