//! Raft clusters and relays.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::server::Server;
use crate::support::*;

fn remotes(members: &[Server]) -> String {
    members.iter().map(Server::remote).collect::<Vec<_>>().join(",")
}

/// Harms the leader while several writers are at work. Every write must land exactly once.
async fn survives(harm: fn(&mut Server)) {
    let mut members = Server::cluster(3);
    let (client, items) = connect(&remotes(&members)).await;
    let stop = Arc::new(AtomicBool::new(false));
    let mut writers = tokio::task::JoinSet::new();
    for writer in 0..4 {
        let (client, stop) = (client.clone(), Arc::clone(&stop));
        writers.spawn(async move {
            let mut written = Vec::new();
            while !stop.load(Ordering::Relaxed) {
                let name = format!("{writer}-{}", written.len());
                ensure(&client, &name).await;
                written.push(name);
            }
            written
        });
    }
    until(|| items.names().len() >= 20).await;
    let leader = ready(&client).await;
    harm(members.iter_mut().find(|member| member.remote() == leader).unwrap());
    let before = items.names().len();
    until(|| items.names().len() >= before + 20).await;
    stop.store(true, Ordering::Relaxed);

    let mut written = writers.join_all().await.concat();
    written.sort();
    assert_ne!(ready(&client).await, leader);
    assert_eq!(items.names(), written);
    let (_fresh, stored) = connect(&remotes(&members)).await;
    until(|| stored.names() == written).await;
}

#[tokio::test]
async fn writes_survive_a_killed_leader() {
    survives(Server::kill).await;
}

#[tokio::test]
async fn writes_survive_a_paused_leader() {
    survives(|leader| leader.signal("STOP")).await;
}

#[tokio::test]
async fn a_follower_serves_only_on_request_and_only_with_its_cluster() {
    let mut members = Server::cluster(2);
    let leader = ready(&connect(&remotes(&members)).await.0).await;
    members.sort_by_key(|member| member.remote() != leader);
    let follower = members[1].remote();
    fails_with(&spawn(config(&follower)).0, "not the cluster's leader").await;
    let mut config = config(&follower);
    config.leader_only = false;
    let (client, _) = spawn(config);
    ensure(&client, "a").await;
    members[0].kill();
    fails_with(&client, "cut off").await;
}

#[tokio::test]
async fn a_monitor_resumes_unless_the_replica_failed() {
    let server = Server::cluster(1).remove(0);
    let (client, items) = connect(&server.remote()).await;
    // The server keeps no more history than it has data.
    client.transact((0..50).map(|index| insert(&index.to_string())).collect()).await.unwrap();
    ensure(&client, "a").await;
    server.drop_clients();
    // The client shares this thread, so it misses this write.
    let write = serde_json::json!(["Shop", insert("b")]).to_string();
    server.run(&["ovsdb-client", "transact", &server.remote(), &write]);
    until(|| items.names().len() == 52).await;
    assert_eq!(items.get().snapshots, 1);

    items.get().before_update = Some(|| Err("unknown row"));
    ensure(&client, "c").await;
    items.get().before_update = Some(|| panic!("a bug in the replica"));
    ensure(&client, "d").await;
    assert_eq!((items.names().len(), items.get().snapshots), (54, 3));
}

#[tokio::test]
async fn stale_data_is_refused_but_a_rebuilt_cluster_is_not() {
    let mut server = Server::cluster(1).remove(0);
    let cid = server.run(&["ovsdb-tool", "db-cid", "db"]);
    let (client, items) = connect(&server.remote()).await;
    let (pinned, _) = connect(&format!("{},cid:{cid}", server.remote())).await;
    std::fs::copy(server.path("db"), server.path("old")).unwrap();
    for index in 0..10 {
        ensure(&client, &index.to_string()).await;
    }
    server.kill();
    std::fs::copy(server.path("old"), server.path("db")).unwrap();
    server.start(&[]);
    fails_with(&client, "older").await;

    server.found_cluster();
    ensure(&client, "new").await;
    assert_eq!(items.names(), ["new"]);
    fails_with(&pinned, "belongs to cluster").await;
}

#[tokio::test]
async fn a_cluster_that_is_restored_under_its_old_id_is_followed_again() {
    let mut server = Server::cluster(1).remove(0);
    let mut config = config(&server.remote());
    config.restore_patience = std::time::Duration::from_millis(500);
    let (client, items) = spawn(config);
    ensure(&client, "kept").await;
    std::fs::copy(server.path("db"), server.path("old")).unwrap();
    for index in 0..10 {
        ensure(&client, &index.to_string()).await;
    }
    server.kill();
    std::fs::copy(server.path("old"), server.path("db")).unwrap();
    server.start(&[]);
    ensure(&client, "new").await;
    assert_eq!(items.names(), ["kept", "new"]);
}

#[tokio::test]
async fn a_relay_serves_only_on_request() {
    let source = Server::standalone(&[]);
    let mut relay = Server::new();
    relay.start(&[&format!("relay:Shop:{}", source.remote())]);
    let mut config = config(&relay.remote());
    fails_with(&spawn(config.clone()).0, "is a relay").await;
    config.leader_only = false;
    let (client, items) = spawn(config);
    ensure(&client, "a").await;
    assert_eq!(items.names(), ["a"]);
}
