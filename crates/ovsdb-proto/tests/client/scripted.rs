//! Limits, probes and bad input, against a server that the test plays.

use std::error::Error;
use std::sync::mpsc;
use std::time::Duration;

use ovsdb_proto::*;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use crate::server::{Server, schema};
use crate::support::*;

struct Stage {
    listener: UnixListener,
    remote: String,
    _dir: TempDir,
}

impl Stage {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let path = dir.path().join("socket");
        Self { listener: UnixListener::bind(&path).unwrap(), remote: format!("unix:{}", path.display()), _dir: dir }
    }

    /// Accepts a client and returns it with the id of its request for a snapshot.
    async fn greet(&self) -> (Peer, Value) {
        let mut peer = Peer(BufReader::new(self.listener.accept().await.unwrap().0));
        let id = peer.receive().await["id"].take();
        let status = json!({"Database": {Uuid::nil(): {"initial": {"schema": schema().to_string()}}}});
        peer.send(json!({"id": id, "result": [false, Uuid::nil(), status]}).to_string()).await;
        let id = peer.receive().await["id"].take();
        peer.send(json!({"id": id, "result": schema()}).to_string()).await;
        let id = peer.receive().await["id"].take();
        (peer, id)
    }
}

struct Peer(BufReader<UnixStream>);

impl Peer {
    async fn receive(&mut self) -> Value {
        let mut bytes = Vec::new();
        loop {
            bytes.push(tokio::time::timeout(PATIENCE, self.0.read_u8()).await.unwrap().unwrap());
            if let Ok(message) = serde_json::from_slice(&bytes) {
                return message;
            }
        }
    }

    /// Ignores errors, since the client is often meant to hang up.
    async fn send(&mut self, text: impl AsRef<[u8]>) {
        let _ = self.0.write_all(text.as_ref()).await;
    }

    async fn snapshot(&mut self, id: &Value, rows: u128, name: &str) {
        self.send(format!(r#"{{"id":{id},"error":null,"result":[false,"{}",{{"Item":{{"#, Uuid::nil())).await;
        for index in 0..rows {
            let comma = if index == 0 { "" } else { "," };
            self.send(format!(r#"{comma}"{}":{{"initial":{{"name":"{name}"}}}}"#, Uuid::from_u128(index))).await;
        }
        self.send("}}]}").await;
    }
}

#[tokio::test]
async fn a_snapshot_of_100_megabytes_passes() {
    let stage = Stage::new();
    let (client, items) = spawn(config(&stage.remote));
    let (mut peer, id) = stage.greet().await;
    peer.snapshot(&id, 10_000, &"x".repeat(10_500)).await;
    ready(&client).await;
    assert_eq!(items.get().names.len(), 10_000);
}

#[tokio::test]
async fn bad_input_ends_the_connection_with_its_cause() {
    for (input, expected) in [
        (format!(r#"{{"id":"{}"#, "x".repeat(1 << 20)), "limit of 65536 bytes"),
        (format!(r#"{{"id":{}"#, "[".repeat(1000)), "levels deep"),
        ("HTTP/1.1 400 Bad Request".into(), "does not speak JSON-RPC"),
        (r#"{"id":nope}"#.into(), "malformed"),
        (r#"{"id":3,"result":[]}"#.into(), "wrong shape"),
        (r#"{"id":3,"error":"unknown method"}"#.into(), "2.12 or later"),
        (r#"{"id":null,"method":"monitor_canceled","params":["replica"]}"#.into(), "cancelled"),
    ] {
        let stage = Stage::new();
        let mut config = config(&stage.remote);
        config.max_frame = 1 << 16;
        let (client, _) = spawn(config);
        let (mut peer, _) = stage.greet().await;
        peer.send(input).await;
        fails_with(&client, expected).await;
    }
}

/// Stays in `replace` until it is told to go on.
struct Slow {
    entered: tokio::sync::mpsc::UnboundedSender<()>,
    proceed: mpsc::Receiver<()>,
}

impl Replica for Slow {
    fn monitors(&mut self, _: &Schema) -> Vec<Monitor> {
        vec![]
    }

    fn replace(&mut self, _: Updates<'_>) -> Result<(), Box<dyn Error + Send + Sync>> {
        self.entered.send(())?;
        Ok(self.proceed.recv()?)
    }

    fn update(&mut self, _: Updates<'_>) -> Result<(), Box<dyn Error + Send + Sync>> {
        Ok(())
    }
}

#[tokio::test]
async fn probes_are_answered_while_a_snapshot_loads() {
    let stage = Stage::new();
    let ((entered, mut has_entered), (go_on, proceed)) = (tokio::sync::mpsc::unbounded_channel(), mpsc::channel());
    let client = Client::spawn(config(&stage.remote), Slow { entered, proceed });
    let (mut peer, id) = stage.greet().await;
    peer.snapshot(&id, 1, "a").await;
    has_entered.recv().await.unwrap();
    peer.send(r#"{"id":"echo","method":"echo","params":[]}"#).await;
    assert_eq!(peer.receive().await, json!({"id": "echo", "result": [], "error": null}));
    assert_eq!(client.transact(vec![]).await, Err(TransactError::NotConnected));
    go_on.send(()).unwrap();
    ready(&client).await;
}

#[tokio::test]
async fn a_silent_server_is_probed_and_left() {
    let stage = Stage::new();
    let mut config = config(&stage.remote);
    config.probe_interval = Some(Duration::from_millis(500));
    let (client, _) = spawn(config);
    let mut peer = Peer(BufReader::new(stage.listener.accept().await.unwrap().0));
    peer.receive().await;
    assert_eq!(peer.receive().await["method"], "echo");
    fails_with(&client, "does not answer").await;
}

#[tokio::test]
async fn a_silent_server_does_not_keep_the_client_from_a_good_one() {
    let (stage, mut server) = (Stage::new(), Server::standalone(&[]));
    server.kill();
    let (client, _) = spawn(config(&format!("{},{}", stage.remote, server.remote())));
    fails_with(&client, "the server does not answer").await;
    server.start(&[]);
    assert_eq!(ready(&client).await, server.remote());
}

#[tokio::test]
async fn a_reply_just_before_the_hang_up_still_counts() {
    let stage = Stage::new();
    let (client, _) = spawn(config(&stage.remote));
    let (mut peer, id) = stage.greet().await;
    peer.snapshot(&id, 0, "").await;
    ready(&client).await;
    let answer_the_second = async move {
        peer.receive().await;
        let id = peer.receive().await["id"].take();
        peer.send(json!({"id": id, "result": []}).to_string()).await;
    };
    let (first, second, ()) = tokio::join!(client.transact(vec![]), client.transact(vec![]), answer_the_second);
    assert!(matches!((&first, &second), (Err(TransactError::Unknown(_)), Ok(_))), "{first:?} {second:?}");
}
