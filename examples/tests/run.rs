//! Runs the examples. `OVN_NB_SCHEMA` and `OVN_SB_SCHEMA` may name the files of OVN's own schemas.

#![allow(clippy::unwrap_used)]

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use ovn_lb_testkit::{Cloud, Database, Port, id};
use serde_json::{Value, json};

fn command(directory: &Path, program: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(directory).envs(["OVS_RUNDIR", "OVS_LOGDIR", "OVS_DBDIR"].map(|name| (name, directory)));
    command
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Starts an `ovsdb-server` with an empty database, and returns its remote.
fn serve(directory: &Path, name: &str, model: &Database) -> (Server, String) {
    let real = std::env::var_os(format!("OVN_{name}_SCHEMA")).map(|path| std::fs::read_to_string(path).unwrap());
    std::fs::write(directory.join("schema"), real.unwrap_or_else(|| model.schema())).unwrap();
    output(command(directory, "ovsdb-tool").args(["create", name, "schema"]));
    let socket = directory.join(format!("{name}.sock"));
    let remote = format!("unix:{}", socket.display());
    let arguments = [name, &format!("--remote=p{remote}"), "-vconsole:off", "-vsyslog:off"];
    let server = Server(command(directory, "ovsdb-server").args(arguments).spawn().unwrap());
    while std::os::unix::net::UnixStream::connect(&socket).is_err() {
        std::thread::sleep(Duration::from_millis(10));
    }
    (server, remote)
}

#[test]
fn plan_prints_a_transaction() {
    let text = output(&mut Command::new(env!("CARGO_BIN_EXE_plan")));
    assert!(text.contains(r#"["10.0.0.10:80","10.0.0.21:8080,10.0.0.21:8080,10.0.0.22:8080"]"#), "{text}");
    assert!(text.contains(r#"{"op":"mutate","table":"Logical_Switch""#), "{text}");
}

#[test]
fn sync_prints_operations_and_statuses() {
    let text = output(&mut Command::new(env!("CARGO_BIN_EXE_sync")));
    assert!(text.contains(r#"["10.0.0.10:80","10.0.0.21:8080,10.0.0.22:8080"]"#), "{text}");
    assert!(text.contains("load balancer 5a1d0c1e-0000-4000-8000-000000000004 is ONLINE"), "{text}");
}

#[test]
fn apply_creates_the_load_balancer_once_and_repairs_it() {
    let directory = tempfile::tempdir().unwrap();
    let run = |program, arguments: &[&str]| output(command(directory.path(), program).args(arguments));
    let (_server, remote) = serve(directory.path(), "NB", &Database::northbound());

    let apply = || run(env!("CARGO_BIN_EXE_apply"), &[&remote]);
    let transact =
        |operation: &str| run("ovsdb-client", &["transact", &remote, &format!(r#"["OVN_Northbound",{operation}]"#)]);
    let vips = || transact(r#"{"op":"select","table":"Load_Balancer","where":[],"columns":["vips"]}"#);
    assert!(apply().contains("its TCP row is missing"));
    let created = vips();
    assert!(created.contains(r#"["10.0.0.10:80","10.0.0.21:8080"]"#), "{created}");
    assert_eq!(apply(), "load balancer 5a1d0c1e-0000-4000-8000-000000000004 is as wanted\n");

    transact(r#"{"op":"update","table":"Load_Balancer","where":[],"row":{"vips":["map",[]]}}"#);
    transact(r#"{"op":"update","table":"Port_Group","where":[],"row":{"acls":["set",[]]}}"#);
    transact(
        r#"{"op":"insert","table":"Logical_Switch","row":{"name":"neutron-5a1d0c1e-0000-4000-8000-000000000001"}}"#,
    );
    let text = apply();
    assert!(["leads to nothing", "ACLs do not match", "not attached"].iter().all(|it| text.contains(it)), "{text}");
    assert_eq!(vips(), created);
}

/// A network with a router, a VIP port, a probe port and two servers, as Neutron writes it.
fn network() -> Vec<Value> {
    let (mut cloud, port) =
        (Cloud::default(), |host: u64| Port::new(id(100 + host), id(1), &format!("10.0.0.{host}/24")));
    cloud.add_network(id(1));
    cloud.add_subnet(id(2), id(1), "10.0.0.0/24");
    cloud.set_gateway_ip(id(2), Some("10.0.0.1"));
    cloud.add_router(id(9));
    cloud.add_interface(id(9), &port(1), &[id(2)]);
    for port in [port(2).probe_of(id(2)), port(10).vip_of(id(4)), port(21), port(22)] {
        cloud.put_port(&port);
    }
    let tables = ["Logical_Switch", "Logical_Switch_Port", "Logical_Router", "Logical_Router_Port", "DHCP_Options"];
    let inserts = |table| {
        cloud.nb.rows(table).map(move |(uuid, row)| json!({"op": "insert", "table": table, "uuid": uuid, "row": row}))
    };
    tables.into_iter().flat_map(inserts).collect()
}

#[test]
fn the_controller_carries_out_a_request_and_reports_health() {
    let directory = tempfile::tempdir().unwrap();
    let (_north, north) = serve(directory.path(), "NB", &Database::northbound());
    let (_south, south) = serve(directory.path(), "SB", &Database::southbound());
    let transact = |remote: &str, operations: Vec<Value>| {
        let name = json!(if remote == north { "OVN_Northbound" } else { "OVN_Southbound" });
        let request = Value::from_iter([name].into_iter().chain(operations)).to_string();
        let reply = output(command(directory.path(), "ovsdb-client").args(["transact", remote, &request]));
        assert!(!reply.contains("\"error\":"), "{reply}");
        reply
    };
    let select = |remote, table, column| {
        transact(remote, vec![json!({"op": "select", "table": table, "where": [], "columns": [column]})])
    };
    transact(&north, network());

    let mut program = Command::new(env!("CARGO_BIN_EXE_controller"));
    let mut controller =
        Server(program.args([&north, &south]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let (mut input, reports) =
        (controller.0.stdin.take().unwrap(), BufReader::new(controller.0.stdout.take().unwrap()));
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || reports.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    let wait_for = |kinds: &str, number: u64, key: &str, status: &str| loop {
        let report: Value = serde_json::from_str(&receiver.recv_timeout(Duration::from_secs(60)).unwrap()).unwrap();
        if report[kinds].as_array().into_iter().flatten().any(|it| it["id"] == json!(id(number)) && it[key] == status) {
            break;
        }
    };

    let member = |host: u64| json!({"member_id": id(host), "address": format!("10.0.0.{host}"), "protocol_port": 8080, "subnet_id": id(2)});
    let create = |kind: &str| {
        let monitor = json!({"healthmonitor_id": id(7), "type": kind, "delay": 5, "timeout": 3, "max_retries": 1, "max_retries_down": 1});
        let pool = json!({"pool_id": id(3), "protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT", "healthmonitor": monitor,
            "members": [member(21), member(22)]});
        let listener = json!({"listener_id": id(6), "protocol": "TCP", "protocol_port": 80, "default_pool": pool});
        json!({"loadbalancer": {"loadbalancer_id": id(4), "project_id": "project", "vip_address": "10.0.0.10", "vip_port_id": id(110),
            "vip_subnet_id": id(2), "vip_network_id": id(1), "listeners": [listener]}})
    };
    // No prober runs, so the first is refused, and is not served as a TCP monitor.
    writeln!(input, "loadbalancer_create {}", create("HTTP")).unwrap();
    writeln!(input, "loadbalancer_create {}", create("TCP")).unwrap();
    wait_for("loadbalancers", 4, "provisioning_status", "ACTIVE");
    assert!(select(&north, "Load_Balancer", "vips").contains(r#"["10.0.0.10:80","10.0.0.21:8080,10.0.0.22:8080"]"#));
    assert!(select(&north, "Load_Balancer_Health_Check", "vip").contains("10.0.0.10:80"));

    // What ovn-northd and the chassis do: one member passes, and the other has had no probe yet.
    let monitor = |host: u64, status: Value| {
        let row = json!({"ip": format!("10.0.0.{host}"), "port": 8080, "protocol": "tcp", "logical_port": id(100 + host), "status": status});
        json!({"op": "insert", "table": "Service_Monitor", "row": row})
    };
    transact(&south, vec![monitor(21, json!("online")), monitor(22, json!(["set", []]))]);
    wait_for("members", 21, "operating_status", "ONLINE");
    assert!(select(&south, "Service_Monitor", "status").contains("error"), "the new member is not held back");

    transact(
        &south,
        vec![
            json!({"op": "update", "table": "Service_Monitor", "where": [["ip", "==", "10.0.0.21"]], "row": {"status": "offline"}}),
        ],
    );
    wait_for("members", 21, "operating_status", "ERROR");
}
