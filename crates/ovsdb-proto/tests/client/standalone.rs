//! Transactions, monitors and reconnection with one server.

use std::collections::BTreeSet;
use std::time::Duration;

use ovsdb_proto::*;
use serde_json::json;

use crate::server::{Server, schema};
use crate::support::*;

fn part(code: i64, name: &str) -> Operation {
    Operation::Insert { table: "Part".into(), row: row([("code", code.into())]), uuid_name: Some(name.into()) }
}

fn item_with_parts(names: &[&str]) -> Operation {
    let parts = Datum::set(names.iter().map(|&name| Atom::NamedUuid(name.into())));
    Operation::Insert { table: "Item".into(), row: row([("parts", parts)]), uuid_name: None }
}

#[tokio::test]
async fn every_operation_works_and_reaches_the_replica_before_its_reply() {
    let server = Server::standalone(&["--remote=ptcp:0:127.0.0.1"]);
    let (client, items) = connect(&format!("tcp:localhost:{}", server.port())).await;
    let name = "a \"}\\u0000 🦀";
    let comment = Operation::Comment { comment: "why".into() };
    let uuid = client.transact(vec![absent(name), insert(name), comment]).await.unwrap()[1].uuid.unwrap();
    assert_eq!(items.get().names[&uuid], name);

    let (table, this) = (|| "Item".to_owned(), || vec![Condition::uuid(uuid)]);
    let tags = |mutator, value| Mutation { column: "tags".into(), mutator, value };
    let mutations = vec![tags(Mutator::Insert, Datum::set(["x", "y"])), tags(Mutator::Delete, "x".into())];
    let results = client
        .transact(vec![
            Operation::Update { table: table(), conditions: this(), row: row([("size", "small".into())]) },
            Operation::Mutate { table: table(), conditions: this(), mutations },
            Operation::Select {
                table: table(),
                conditions: vec![Condition::includes("tags", "y")],
                columns: vec!["size".into(), "tags".into()],
            },
        ])
        .await
        .unwrap();
    let changed = row([("size", "small".into()), ("tags", "y".into())]);
    assert_eq!((results[0].count, &results[2].rows[0]), (Some(1), &changed));
    assert_eq!(items.get().last_change, Some(RowUpdate::Modify(changed)));

    client.transact(vec![Operation::Delete { table: table(), conditions: this() }]).await.unwrap();
    assert!(items.names().is_empty());
    assert_eq!(client.transact(vec![]).await, Ok(vec![]));
}

#[tokio::test]
async fn the_version_tells_a_row_that_was_changed_back_from_one_that_was_not_changed() {
    let (server, items) = (Server::standalone(&[]), Items::default());
    items.get().more_columns.push("_version".into());
    let client = Client::spawn(config(&server.remote()), items.clone());
    ready(&client).await;
    let rename =
        |name: &str| Operation::Update { table: "Item".into(), conditions: vec![], row: row([("name", name.into())]) };
    let mut versions = BTreeSet::new();
    for operation in [insert("a"), rename("b"), rename("a"), rename("a")] {
        client.transact(vec![operation]).await.unwrap();
        let Some(RowUpdate::Insert(row) | RowUpdate::Modify(row)) = items.get().last_change.clone() else { panic!() };
        versions.insert(row["_version"].atoms()[0].as_uuid().unwrap());
    }
    assert_eq!(versions.len(), 3);
}

#[tokio::test]
async fn failures_are_sorted_and_leave_the_connection_alone() {
    let server = Server::standalone(&[]);
    let (client, items) = connect(&server.remote()).await;
    client.transact(vec![insert("a"), part(1, "p"), item_with_parts(&["p"])]).await.unwrap();
    let with = |row| Operation::Insert { table: "Item".into(), row, uuid_name: None };
    for (operation, expected) in [
        (vec![absent("b"), absent("a"), insert("b")], "Conflict { operation: Some(1)"),
        (vec![part(1, "p"), item_with_parts(&["p"])], "Conflict { operation: None"),
        (vec![Operation::Delete { table: "Part".into(), conditions: vec![] }], "Conflict { operation: None"),
        (vec![with(row([("size", "huge".into())]))], "Refused { operation: Some(0)"),
        (vec![with(row([("colour", "red".into())]))], "Refused { operation: Some(0)"),
        (vec![with(row([("tags", Datum::set(["x", "x"]))]))], "Refused { operation: Some(0)"),
        (vec![insert("b"), insert("\0")], "Refused { operation: Some(1)"),
    ] {
        let error = format!("{:?}", client.transact(operation).await.unwrap_err());
        assert!(error.starts_with(expected), "{error}");
    }
    assert_eq!((items.names(), items.get().snapshots), (vec!["a".to_owned()], 1));
}

#[tokio::test]
async fn large_transactions_and_updates_cross_without_deadlock() {
    let server = Server::standalone(&[]);
    let (client, items) = connect(&server.remote()).await;
    let mut writers = tokio::task::JoinSet::new();
    for index in 0..8 {
        let (client, items) = (client.clone(), items.clone());
        writers.spawn(async move {
            let results = client.transact(vec![insert(&index.to_string().repeat(1 << 20))]).await.unwrap();
            assert!(items.get().names.contains_key(&results[0].uuid.unwrap()));
        });
    }
    writers.join_all().await;
    let select = Operation::Select { table: "Item".into(), conditions: vec![], columns: vec![] };
    assert_eq!(client.transact(vec![select]).await.unwrap()[0].rows.len(), 8);
}

#[tokio::test]
async fn monitor_conditions_are_alternatives() {
    let server = Server::standalone(&[]);
    let items = Items::default();
    items.get().conditions = vec![Condition::equal("name", "a"), Condition::equal("name", "c")];
    let client = Client::spawn(config(&server.remote()), items.clone());
    ready(&client).await;
    client.transact(vec![insert("a"), insert("b"), insert("c")]).await.unwrap();
    assert_eq!(items.names(), ["a", "c"]);
}

#[tokio::test]
async fn a_restart_brings_a_fresh_snapshot() {
    let mut server = Server::standalone(&[]);
    let (client, items) = connect(&server.remote()).await;
    ensure(&client, "a").await;
    server.kill();
    fails_with(&client, &server.remote()).await;
    assert_eq!(client.transact(vec![insert("b")]).await, Err(TransactError::NotConnected));
    server.run(&["ovsdb-tool", "transact", "db", &json!(["Shop", insert("c")]).to_string()]);
    server.start(&[]);
    ready(&client).await;
    assert_eq!(items.names(), ["a", "c"]);
}

#[tokio::test]
async fn a_conversion_brings_the_new_columns() {
    for server in [Server::standalone(&[]), Server::cluster(1).remove(0)] {
        let (client, items) = connect(&server.remote()).await;
        ensure(&client, "a").await;
        let mut schema = schema();
        schema["version"] = json!("2.0.0");
        schema["tables"]["Item"]["columns"]["colour"] = json!({"type": "string"});
        std::fs::write(server.path("schema"), schema.to_string()).unwrap();
        server.run(&["ovsdb-client", "convert", &server.remote(), "schema"]);
        until(|| items.get().schema_version == "2.0.0").await;
        ready(&client).await;
        let red = row([("colour", "red".into())]);
        let paint = Operation::Update { table: "Item".into(), conditions: vec![], row: red.clone() };
        client.transact(vec![paint]).await.unwrap();
        assert_eq!(items.get().last_change, Some(RowUpdate::Modify(red)));
    }
}

#[tokio::test]
async fn an_unanswered_transaction_is_unknown_and_a_cancelled_one_harmless() {
    let server = Server::standalone(&[]);
    let mut config = config(&server.remote());
    config.timeout = Duration::from_secs(2);
    let (client, items) = spawn(config);
    ready(&client).await;
    server.signal("STOP");
    assert!(tokio::time::timeout(Duration::from_millis(20), client.transact(vec![absent("a")])).await.is_err());
    let outcome = client.transact(vec![absent("a"), insert("a")]).await;
    assert!(matches!(outcome, Err(TransactError::Unknown(_))), "{outcome:?}");
    assert!(matches!(*client.state().borrow(), ConnectionState::Connecting { .. }));
    server.signal("CONT");
    ensure(&client, "a").await;
    assert_eq!(items.names(), ["a"]);
}

#[tokio::test]
async fn a_read_only_backup_is_left_for_the_active_server() {
    let mut active = Server::standalone(&[]);
    let backup = Server::standalone(&[&format!("--sync-from={}", active.remote())]);
    active.kill();
    let (client, items) = connect(&format!("{},{}", active.remote(), backup.remote())).await;
    assert_eq!(client.transact(vec![insert("a")]).await, Err(TransactError::NotConnected));
    active.start(&[]);
    ensure(&client, "a").await;
    assert_eq!(ready(&client).await, active.remote());
    assert_eq!(items.names(), ["a"]);
}

#[tokio::test]
async fn a_missing_database_is_named() {
    let server = Server::standalone(&[]);
    let (client, _) = spawn(ClientConfig::new("Attic", server.remote().parse().unwrap()));
    fails_with(&client, "no database Attic").await;
}
