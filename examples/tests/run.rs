//! Runs the examples. Set `OVN_NB_SCHEMA` to the path of `ovn-nb.ovsschema` to use OVN's own schema.

#![allow(clippy::unwrap_used)]

use std::path::Path;
use std::process::{Child, Command};

use ovn_lb_testkit::Database;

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
    let real = std::env::var_os("OVN_NB_SCHEMA").map(|path| std::fs::read_to_string(path).unwrap());
    std::fs::write(directory.path().join("schema"), real.unwrap_or_else(|| Database::northbound().schema())).unwrap();
    run("ovsdb-tool", &["create", "nb.db", "schema"]);
    let remote = format!("unix:{}", directory.path().join("nb.sock").display());
    let arguments = ["nb.db", &format!("--remote=p{remote}"), "-vconsole:off", "-vsyslog:off"];
    let _server = Server(command(directory.path(), "ovsdb-server").args(arguments).spawn().unwrap());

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
