//! Locks between clients of one server.

use ovsdb_proto::{Client, ConnectionState, Lock};

use crate::server::Server;
use crate::support::*;

async fn becomes(lock: &Lock, held: bool) {
    until(|| *lock.held().borrow() == held).await;
}

/// Gives the server time to answer this client's lock requests, which a transaction may overtake.
async fn settle(client: &Client) {
    for _ in 0..3 {
        client.transact(vec![]).await.unwrap();
    }
}

#[tokio::test]
async fn a_lock_passes_on_when_dropped_or_stolen() {
    let server = Server::standalone(&[]);
    let ((a, _), (b, _)) = (connect(&server.remote()).await, connect(&server.remote()).await);
    let first = a.lock("duty");
    becomes(&first, true).await;
    let second = b.lock("duty");
    settle(&b).await;
    assert!(!*second.held().borrow());
    drop(first);
    becomes(&second, true).await;

    let thief = a.steal("duty");
    becomes(&thief, true).await;
    becomes(&second, false).await;
    // A thief that is robbed gets the lock back too, which the server would not do by itself.
    let rival = b.steal("duty");
    becomes(&rival, true).await;
    becomes(&thief, false).await;
    drop((second, rival));
    becomes(&thief, true).await;
}

#[tokio::test]
async fn a_name_can_be_asked_for_again_at_once() {
    let server = Server::standalone(&[]);
    let (client, items) = connect(&server.remote()).await;
    let _bad = [client.lock("no-hyphens"), client.lock("\0")];
    for _ in 0..20 {
        drop(client.lock("duty"));
        becomes(&client.lock("duty"), true).await;
    }
    let (first, second) = (client.lock("duty"), client.lock("duty"));
    becomes(&first, true).await;
    assert!(!*second.held().borrow());
    drop(first);
    becomes(&second, true).await;
    assert_eq!(items.get().snapshots, 1);
}

#[tokio::test]
async fn a_lock_follows_the_connection_and_ends_with_the_client() {
    let mut server = Server::standalone(&[]);
    let (client, _) = spawn(config(&server.remote()));
    let lock = client.lock("duty");
    becomes(&lock, true).await;
    server.kill();
    becomes(&lock, false).await;
    server.start(&[]);
    becomes(&lock, true).await;

    let state = client.state();
    drop(client);
    becomes(&lock, false).await;
    assert!(matches!(*state.borrow(), ConnectionState::Connecting { .. }));
    let (other, _) = connect(&server.remote()).await;
    becomes(&other.lock("duty"), true).await;
}
