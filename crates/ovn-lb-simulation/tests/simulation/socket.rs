//! The driver's socket, for real, with a simulated agent behind it. Nothing here depends on time.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::task::LocalSet;
use tokio_util::task::TaskTracker;

use super::api::{Order, line};
use super::rig::Rig;
use ovn_lb_agent::server::Server;
use ovn_lb_agent::server::protocol::MAX_LINE;

async fn with_server(test: impl AsyncFnOnce(&Rig, &Path)) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("agent.sock");
    let run = async {
        let (rig, mut server, sessions) = (Rig::new(0), Server::bind(&path).unwrap(), TaskTracker::new());
        rig.start(0);
        let admissions = rig.agent(0).unwrap().admissions;
        tokio::select! {
            () = server.serve(&admissions, &sessions) => unreachable!(),
            () = test(&rig, &path) => {}
        }
    };
    LocalSet::new().run_until(run).await;
}

struct Driver(BufReader<UnixStream>);

impl Driver {
    async fn connect(path: &Path) -> Self {
        Self(BufReader::new(UnixStream::connect(path).await.unwrap()))
    }

    /// Null if the agent hangs up.
    async fn ask(&mut self, line: impl AsRef<[u8]>) -> Value {
        self.0.write_all(&[line.as_ref(), b"\n"].concat()).await.unwrap();
        let mut reply = String::new();
        self.0.read_line(&mut reply).await.unwrap();
        if reply.is_empty() { Value::Null } else { serde_json::from_str(&reply).unwrap() }
    }

    async fn assert_served(&mut self) {
        assert_eq!(self.ask(line("status", &json!({}))).await, json!({"version": 1, "ok": "fine"}));
    }
}

fn message(reply: &Value) -> &str {
    reply["error"]["message"].as_str().unwrap()
}

#[tokio::test]
async fn another_version_is_told_both_numbers() {
    with_server(async |_, path| {
        let reply = Driver::connect(path).await.ask(r#"{"version": 2, "call": {"of": "another shape"}}"#).await;
        assert_eq!(reply["error"]["kind"], "version");
        assert!(message(&reply).contains("version 2 of the protocol and its agent 1"), "{reply}");
    })
    .await;
}

#[tokio::test]
async fn an_oversize_line_is_refused_with_the_limit() {
    with_server(async |_, path| {
        let reply = Driver::connect(path).await.ask(vec![b'x'; MAX_LINE + (1 << 20)]).await;
        assert!(message(&reply).contains("limit of 32 MiB"), "{reply}");
        Driver::connect(path).await.assert_served().await;
    })
    .await;
}

#[tokio::test]
async fn garbage_gets_an_error_and_harms_nobody() {
    with_server(async |_, path| {
        let mut driver = Driver::connect(path).await;
        let (deep, mistyped) = ("[".repeat(100_000), line("member_create", &json!({"member": 7})));
        for garbage in ["", "hello", "[]", r#"{"version": 1}"#, &deep, &mistyped] {
            assert!(message(&driver.ask(garbage).await).contains("cannot read the request"));
        }
        assert_eq!(driver.ask(line("l7policy_create", &json!({}))).await["error"]["kind"], "unsupported");
        driver.assert_served().await;
        assert_eq!(driver.ask(b"\xff\xfe").await, Value::Null);
        Driver::connect(path).await.assert_served().await;
    })
    .await;
}

#[tokio::test]
async fn a_silent_peer_holds_nobody_up() {
    with_server(async |_, path| {
        let (mut silent, mut slow) = (Driver::connect(path).await, Driver::connect(path).await);
        slow.0.write_all(br#"{"version": 1,"#).await.unwrap();
        Driver::connect(path).await.assert_served().await;
        // Both still have their connections, so the third was not served by dropping them.
        assert_eq!(slow.ask(r#""call": "status"}"#).await["ok"], "fine");
        silent.assert_served().await;
    })
    .await;
}

#[tokio::test]
async fn a_second_agent_is_refused_and_leaves_the_socket_alone() {
    with_server(async |_, path| {
        assert_eq!(Server::bind(path).err().unwrap().to_string(), "another agent is running on this host");
        Driver::connect(path).await.assert_served().await;
    })
    .await;
}

#[tokio::test]
async fn the_socket_is_private_replaces_a_stale_one_and_is_removed() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("agent.sock");
    drop(std::os::unix::net::UnixListener::bind(&path).unwrap());
    let server = Server::bind(&path).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    drop(server);
    assert!(!path.exists());
}

#[tokio::test]
async fn a_request_of_five_thousand_members_passes() {
    with_server(async |rig, path| {
        let model = rig.with(|state| {
            let (id, _, mut objects) = state.whole(5000);
            objects[0].1["vip_address"] = json!("10.0.200.1");
            // No more may serve at once.
            objects
                .iter_mut()
                .filter(|it| matches!(it.0, ovn_lb_core::Object::Member(_)))
                .skip(640)
                .for_each(|it| it.1["weight"] = json!(0));
            let own = objects[0].0;
            state.commit(id, &Order::Create(objects));
            let mut model = state.store.balancers.remove(&id).unwrap().model(own);
            model["listeners"][0]["default_pool"] = model["pools"][0].clone();
            model
        });
        let request = line("loadbalancer_create", &json!({"loadbalancer": model}));
        assert_eq!(Driver::connect(path).await.ask(request).await["ok"], json!({"check_subnets": []}));
    })
    .await;
}
