//! Runs `ovsdb-server` in a temporary directory.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::PATIENCE;

pub fn schema() -> Value {
    let many = |key: Value| json!({"type": {"key": key, "min": 0, "max": "unlimited"}});
    json!({"name": "Shop", "version": "1.0.0", "tables": {
        "Item": {"isRoot": true, "columns": {
            "name": {"type": "string"},
            "size": {"type": {"key": {"type": "string", "enum": ["set", ["small", "large"]]}, "min": 0, "max": 1}},
            "tags": many(json!("string")),
            "parts": many(json!({"type": "uuid", "refTable": "Part"})),
        }},
        "Part": {"columns": {"code": {"type": "integer"}}, "indexes": [["code"]]},
    }})
}

fn command(dir: &Path, program: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(dir).envs(["OVS_RUNDIR", "OVS_LOGDIR", "OVS_DBDIR", "OVS_SYSCONFDIR"].map(|name| (name, dir)));
    command
}

pub fn try_run(dir: &Path, words: &[&str]) -> Result<String, String> {
    let output = command(dir, words[0]).args(&words[1..]).output().map_err(|error| format!("{words:?}: {error}"))?;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(format!("{words:?}: {}", text(&output.stderr))) }
}

pub fn run(dir: &Path, words: &[&str]) -> String {
    try_run(dir, words).unwrap()
}

fn poll<T>(what: &str, mut f: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = f() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub struct Server {
    dir: TempDir,
    child: Option<Child>,
}

impl Server {
    /// A directory with the schema, but no database or process yet.
    pub fn new() -> Self {
        let server = Self { dir: TempDir::new().unwrap(), child: None };
        std::fs::write(server.path("schema"), schema().to_string()).unwrap();
        server
    }

    pub fn standalone(options: &[&str]) -> Self {
        let mut server = Self::new();
        server.run(&["ovsdb-tool", "create", "db", "schema"]);
        server.start(options);
        server
    }

    pub fn cluster(size: usize) -> Vec<Self> {
        let mut members: Vec<_> = (0..size).map(|_| Self::new()).collect();
        let founder = members[0].raft();
        members[0].found_cluster();
        for member in &mut members[1..] {
            member.run(&["ovsdb-tool", "join-cluster", "db", "Shop", &member.raft(), &founder]);
            member.start(&[]);
            member.run(&["ovsdb-client", "--timeout=60", "wait", &member.remote(), "Shop", "connected"]);
        }
        members
    }

    /// Starts a new cluster of one, in place of any earlier database.
    pub fn found_cluster(&mut self) {
        self.kill();
        let _ = std::fs::remove_file(self.path("db"));
        self.run(&["ovsdb-tool", "create-cluster", "db", "schema", &self.raft()]);
        self.start(&[]);
    }

    pub fn start(&mut self, options: &[&str]) {
        let database = self.path("db").exists().then_some("db");
        let child = command(self.dir.path(), "ovsdb-server")
            .args(["--unixctl=control", "--log-file=log", "--remote=punix:socket"])
            .args(options)
            .args(database)
            .stdin(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        self.child = Some(child.expect("ovsdb-server must be on PATH"));
        poll("the server to listen", || std::os::unix::net::UnixStream::connect(self.path("socket")).ok());
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    pub fn signal(&self, name: &str) {
        self.run(&["sh", "-c", &format!("kill -{name} {}", self.child.as_ref().unwrap().id())]);
    }

    pub fn run(&self, words: &[&str]) -> String {
        run(self.dir.path(), words)
    }

    /// Makes the server hang up on its clients.
    pub fn drop_clients(&self) {
        self.run(&["ovs-appctl", "-t", self.path("control").to_str().unwrap(), "ovsdb-server/reconnect"]);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn remote(&self) -> String {
        format!("unix:{}", self.path("socket").display())
    }

    fn raft(&self) -> String {
        format!("unix:{}", self.path("raft").display())
    }

    /// The port that the kernel chose for a `ptcp:0` or `pssl:0` remote.
    pub fn port(&self) -> u16 {
        poll("the port", || {
            let log = std::fs::read_to_string(self.path("log")).ok()?;
            log.split_once("listening on port ")?.1.split_once('\n')?.0.parse().ok()
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
