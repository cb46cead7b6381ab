//! Plays the files of `tests/scenarios/`: calls and events in; rows, statuses and `explain`'s reasons out.
//!
//! A line that begins with `>` is a command, one with `#` a comment, and all others are what the commands print.
//! `UPDATE_SCENARIOS=1` writes that part afresh. The cloud is that of `stage.rs`, and members are named by their host
//! number on `BACK`. After `unheard` come events, parted by `;`, that the controller sees only in a whole new copy.

use std::fmt::Write;
use std::path::Path;

use ovn_lb_testkit::{Columns, Port, id};
use serde_json::{Value, json};

use crate::calls::{model, parse, with};
use crate::controller::Controller;
use crate::stage::*;

fn server_port(host: u64) -> Port {
    Port { host: format!("node{host}"), up: Some(true), ..port(BACK, host) }
}

/// `11` or `11,weight=2,backup=true`.
fn member_model(words: &str) -> Value {
    let (host, fields) = words.split_once(',').unwrap_or((words, ""));
    let mut member = with(model("member"), "address", json!(format!("10.0.2.{host}")));
    member["member_id"] = json!(id(400 + host.parse::<u64>().unwrap()));
    for (field, value) in fields.split(',').filter_map(|field| field.split_once('=')) {
        member[field] = serde_json::from_str(value).unwrap();
    }
    member
}

fn name_of(object: Object) -> String {
    match object {
        Object::Member(member) => format!("member {}", &member.to_string()[34..]),
        other => other.kind().into(),
    }
}

fn call(controller: &mut Controller, method: &str, arguments: Value) -> String {
    let outcome = parse(method, &arguments).map_err(|refusal| refusal.to_string());
    let outcome = outcome.and_then(|call| controller.request(&call).map_err(|halt| halt.to_string()));
    outcome.err().map(|cause| format!("refused: {cause}\n")).unwrap_or_default()
}

fn rows(Controller { cloud, .. }: &Controller) -> String {
    let mut lines = Vec::new();
    for (uuid, row) in cloud.nb.rows(TABLE) {
        let role = row.map("external_ids").get("octavia:role").copied().unwrap_or("serving");
        for (front, backends) in row.map("vips") {
            lines.push(format!("{role} row on {} carriers: {front} -> [{backends}]\n", cloud.carriers(uuid).len()));
        }
    }
    for (_, probe) in cloud.sb.rows("Service_Monitor") {
        lines.push(format!("the probe of {} says {:?}\n", probe.text("ip"), probe.text("status")));
    }
    lines.sort();
    lines.concat()
}

fn explain(controller: &mut Controller) -> String {
    let (view, mut text) = (controller.view(), String::new());
    for (member, duty) in &view.state.as_ref().unwrap().1.duties {
        writeln!(text, "{}: {duty}", name_of(Object::Member(*member))).unwrap();
    }
    view.differences().iter().for_each(|difference| writeln!(text, "differs: {difference}").unwrap());
    text
}

fn play(controller: &mut Controller, command: &str) -> String {
    let words: Vec<_> = command.split_whitespace().collect();
    let number = |word: &str| word.parse::<u64>().unwrap();
    let cloud = &mut controller.cloud;
    match words[..] {
        ["create", monitor, ref members @ ..] => {
            let protocol = json!(if monitor == "UDP-CONNECT" { "UDP" } else { "TCP" });
            let mut pool = with(model("pool"), "members", members.iter().map(|it| member_model(it)).collect());
            pool["protocol"] = protocol.clone();
            if monitor != "unmonitored" {
                pool["healthmonitor"] = with(model("healthmonitor"), "type", json!(monitor));
            }
            let listener = with(with(model("listener"), "protocol", protocol), "default_pool", pool);
            let balancer = with(model("loadbalancer"), "listeners", json!([listener]));
            return call(
                controller,
                "loadbalancer_create",
                json!({"loadbalancer": with(balancer, "project_id", json!(PROJECT))}),
            );
        }
        ["add", member] => return call(controller, "member_create", json!({"member": member_model(member)})),
        ["update", old, new] => {
            return call(controller, "member_update", json!({"old": member_model(old), "new": member_model(new)}));
        }
        ["remove", member] => return call(controller, "member_delete", json!({"member": member_model(member)})),
        ["delete"] => return call(controller, "loadbalancer_delete", json!({"loadbalancer": model("loadbalancer")})),
        ["probe", host, verdict] => assert_ne!(cloud.probe(&format!("10.0.2.{host}"), verdict == "passes"), 0),
        ["probes-start-offline"] => cloud.monitors_start_offline = true,
        ["server", host, "off"] => cloud.put_port(&Port { up: Some(false), ..server_port(number(host)) }),
        ["server", host, "on"] => cloud.put_port(&server_port(number(host))),
        ["server", host, "deleted"] => cloud.remove_port(server_port(number(host)).id),
        ["dead-chassis", ref hosts @ ..] => {
            let agents = (11..20).map(|host| (format!("node{host}"), !hosts.contains(&host.to_string().as_str())));
            controller.world.learn_chassis(agents.collect(), controller.now);
        }
        ["chassis-of", host, chassis] => {
            let port = cloud.nb.named("Logical_Switch_Port", &server_port(number(host)).id.to_string())[0].0;
            cloud.nb.set_key("Logical_Switch_Port", port, "options", "requested-chassis", Some(chassis));
        }
        ["probe-source", address] => {
            cloud.put_port(&Port { cidrs: format!("{address}/24"), ..probe_port(BACK, false) });
        }
        ["allow", ranges] => {
            let old = with(model("listener"), "default_pool_id", json!(POOL));
            return call(
                controller,
                "listener_update",
                json!({"old": old, "new": {"allowed_cidrs": Vec::from_iter(ranges.split(','))}}),
            );
        }
        ["octavia-loses", "allowed_cidrs"] => listener(controller.spec.as_mut().unwrap()).allowed_cidrs.clear(),
        ["octavia-loses", host] => {
            drop(pool(controller.spec.as_mut().unwrap()).members.remove(&MemberId(id(400 + number(host)))))
        }
        ["compare"] => controller.run(Job::new(LB, Cause::Repair)).unwrap(),
        ["connect-island"] => cloud.add_interface(id(ROUTER), &port(ISLAND, ROUTER), &[subnet(ISLAND).0]),
        ["floating-ip"] => cloud.put_floating_ip(&floating(10, FRONT, 10)),
        ["edit", column, key, value] => {
            let (row, _) = cloud.nb.rows(TABLE).next().unwrap();
            cloud.nb.set_key(TABLE, row, column, key, Some(value));
        }
        ["no-floating-ip"] => cloud.remove_floating_ip(floating(10, FRONT, 10).id),
        ["reconnect"] => controller.reconnect(),
        ["unheard", ..] => {
            let events = command.trim().trim_start_matches("unheard").split(';');
            let printed = events.map(|event| play(controller, event)).collect();
            controller.reconnect();
            return printed;
        }
        ["wait", seconds] => controller.wait(number(seconds)),
        ["rows"] => return rows(controller),
        ["statuses"] => {
            let statuses = controller.told.iter().map(|(object, status)| format!("{} {status}", name_of(*object)));
            return statuses.collect::<Vec<_>>().join(", ") + "\n";
        }
        ["disputed"] => return format!("{}\n", controller.world.northbound().is_disputed(LB)),
        ["explain"] => return explain(controller),
        _ => panic!("no such command: {command}"),
    }
    String::new()
}

#[test]
fn every_scenario_prints_what_its_file_says() {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/scenarios").read_dir().unwrap();
    let files: Vec<_> = files.map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty());
    for file in files {
        let mut cloud = Stage::new().cloud;
        (11..=14).for_each(|host| cloud.put_port(&server_port(host)));
        let (mut controller, mut played) = (Controller::new(cloud, None), String::new());
        let script = std::fs::read_to_string(&file).unwrap();
        for line in script.lines().filter(|line| line.is_empty() || line.starts_with(['#', '>'])) {
            writeln!(played, "{line}").unwrap();
            if let Some(command) = line.strip_prefix('>') {
                played += &play(&mut controller, command);
                controller.settle();
            }
        }
        if std::env::var_os("UPDATE_SCENARIOS").is_some() {
            std::fs::write(&file, &played).unwrap();
        } else {
            assert!(played == script, "{} now plays as:\n{played}", file.display());
        }
    }
}
