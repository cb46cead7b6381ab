use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};

use super::mock::{HANG_UP, HUGE, Mock, SILENCE, Seen};
use crate::config::Config;
use crate::errors::CallError;
use crate::openstack::Service;

const GONE: &str = r#"{"NeutronError": {"type": "PortNotFound", "message": "gone"}}"#;

pub async fn neutron(handler: impl Fn(&Seen, usize) -> (u16, String) + Send + Sync + 'static) -> (Arc<Mock>, Service) {
    let mock = Mock::start(None, handler).await;
    let service = Service::neutron(&mock.config(""));
    (mock, service)
}

pub fn port(_: &Seen, _: usize) -> (u16, String) {
    (200, r#"{"port": 1}"#.into())
}

pub async fn get(service: &Service) -> Result<u32, CallError> {
    service.get("ports/a", "port").await
}

#[track_caller]
pub fn assert_unavailable<T: std::fmt::Debug>(outcome: Result<T, CallError>, expected: &str) {
    let Err(CallError::Unavailable { message, .. }) = outcome else { panic!("{outcome:?}") };
    assert!(message.contains(expected) && !message.contains("hunter2") && !message.contains("token-"), "{message}");
}

pub async fn skip(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

#[tokio::test]
async fn calls_share_a_login_and_a_connection() {
    let (mock, service) = neutron(port).await;
    assert_eq!(service.post("ports", "port", &json!({"a": 1})).await, Ok(1));
    assert_eq!(service.put("ports/a?b", "port", &json!({})).await, Ok(1));
    assert_eq!(mock.lines(), ["POST /net/v2.0/ports", "PUT /net/v2.0/ports/a%3Fb"]);
    assert_eq!(mock.calls.lock().unwrap()[0].body, json!({"port": {"a": 1}}));
    assert_eq!((mock.login_count(), mock.connections.load(SeqCst)), (1, 1));
    assert_eq!(mock.logins.lock().unwrap()[0].body["auth"]["scope"], json!({"project": {"id": "p"}}));
    for path in ["ports/", "ports/../networks", "ports/.\t."] {
        assert_unavailable(service.delete(path).await, "invalid id");
    }
    let identity = Service::octavia(&mock.config("")).identity().await.unwrap();
    assert_eq!((identity.roles, identity.endpoint), (vec!["admin".into()], format!("{}/lb/v2.0", mock.url)));
}

#[tokio::test]
async fn a_revoked_token_is_replaced_once_for_all_callers() {
    let (mock, service) =
        neutron(|seen, n| if seen.token == "token-1" { (401, "".into()) } else { port(seen, n) }).await;
    assert!(join_all((0..30).map(|_| get(&service))).await.iter().all(Result::is_ok));
    assert_eq!(mock.login_count(), 2);

    let (mock, service) = neutron(|_, _| (401, "".into())).await;
    assert_unavailable(get(&service).await, "401");
    assert_eq!(mock.lines().len(), 2);
}

#[tokio::test]
async fn a_token_is_renewed_early_and_used_up_if_keystone_fails() {
    let (mock, service) = neutron(port).await;
    for (seconds, logins) in [(0, 1), (3400, 1), (100, 2)] {
        skip(seconds).await;
        assert_eq!((get(&service).await, mock.login_count()), (Ok(1), logins));
    }
    *mock.login_status.lock().unwrap() = 503;
    skip(3500).await;
    assert_eq!(get(&service).await, Ok(1));
    skip(200).await;
    for outcome in join_all((0..30).map(|_| get(&service))).await {
        assert_unavailable(outcome, "Keystone");
    }
    assert_eq!(mock.login_count(), 4);
}

#[tokio::test]
async fn endpoints_come_from_the_catalog_unless_overridden() {
    let (mock, _) = neutron(port).await;
    assert_unavailable(get(&Service::neutron(&mock.config("region_name = Three"))).await, "internal in One");
    assert_unavailable(get(&Service::octavia(&Config::from_text("").unwrap())).await, "[service_auth]: auth_type");
    assert_unavailable(get(&Service::octavia(&mock.config("region_name ="))).await, "several regions");
    for auth in ["region_name = Three", "auth_type = none"] {
        let config = mock.config(&format!("[neutron]\n{auth}\nendpoint_override = {}/v2.0/", mock.url));
        assert_eq!(get(&Service::neutron(&config)).await, Ok(1));
    }
    assert_eq!(mock.lines(), ["GET /v2.0/ports/a"; 2]);
}

#[tokio::test]
async fn only_the_service_can_refuse_or_prove_absence() {
    let (_, service) = neutron(|_, _| (404, GONE.into())).await;
    let gone = CallError::Refused { status: 404, kind: "PortNotFound".into(), message: "gone".into() };
    assert_eq!((get(&service).await, service.delete("ports/a").await), (Err(gone.clone()), Err(gone)));
    let (_, service) = neutron(|_, _| (403, "<html>".into())).await;
    assert!(matches!(get(&service).await, Err(CallError::Refused { status: 403, .. })));
    for (status, body) in [(404, "<html>"), (404, "{}"), (502, "<html>"), (500, GONE), (429, ""), (302, "")] {
        let (_, service) = neutron(move |_, _| (status, body.into())).await;
        assert_unavailable(service.delete("ports/a").await, &format!("HTTP {status}"));
    }
    for (status, body, expected) in [(200, "<html>", "unreadable"), (200, "{}", "no \"port\""), (HUGE, "", "larger")] {
        let (_, service) = neutron(move |_, _| (status, body.into())).await;
        assert_unavailable(get(&service).await, expected);
    }
}

#[tokio::test]
async fn a_dropped_call_is_repeated_unless_it_creates() {
    let (mock, service) = neutron(|seen, n| if n < 2 { (HANG_UP, "".into()) } else { port(seen, n) }).await;
    assert_unavailable(service.post::<Value>("ports", "port", &json!({})).await, "POST");
    assert_eq!((get(&service).await, mock.lines().len()), (Ok(1), 3));
}

#[tokio::test]
async fn a_silent_service_gets_eight_calls_and_times_out() {
    let (mock, service) = neutron(|_, _| (SILENCE, "".into())).await;
    let eight = async {
        while mock.lines().len() < 8 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
        assert_eq!(mock.lines().len(), 8);
        tokio::time::pause();
    };
    let (mut outcomes, ()) = tokio::join!(join_all((0..12).map(|_| get(&service))), eight);
    assert_unavailable(outcomes.remove(0), "no answer within 60s");
}

fn page(items: &[u32], marker: Option<&str>) -> (u16, String) {
    let link = |rel, marker| json!({"rel": rel, "href": format!("/elsewhere?limit=2&marker={marker}")});
    let links: Vec<_> = [link("previous", "x")].into_iter().chain(marker.map(|marker| link("next", marker))).collect();
    (200, json!({"ports": items, "ports_links": links}).to_string())
}

#[tokio::test]
async fn a_list_keeps_its_filters_and_starts_again_when_the_marker_is_gone() {
    let (mock, service) = neutron(|_, n| match n {
        0 => page(&[1, 2], Some("2")),
        1 => (404, GONE.into()),
        2 => page(&[1, 3], Some("a%26b")),
        _ => page(&[], None),
    })
    .await;
    assert_eq!(service.list("ports", "ports", &[("name", "x y")]).await, Ok(vec![1, 3]));
    assert_eq!(mock.lines()[3], "GET /net/v2.0/ports?name=x+y&marker=a%26b");
}

#[tokio::test]
async fn a_list_always_ends() {
    let (_, service) = neutron(|_, n| page(&[1], Some(["a", "b"][n % 2]))).await;
    assert_unavailable(service.list::<u32>("ports", "ports", &[]).await, "circle");
    let (_, service) = neutron(|_, n| if n % 2 == 0 { page(&[1], Some("a")) } else { (400, "".into()) }).await;
    assert_unavailable(service.list::<u32>("ports", "ports", &[]).await, "4 attempts");
}

#[tokio::test]
async fn neutron_must_deny_twice_that_something_exists() {
    use crate::services::Neutron;
    let port = ovn_lb_core::PortId(ovsdb_proto::Uuid::nil());
    for second in [(404, GONE), (204, "")] {
        let answer = move |_: &_, before| if before == 0 { (404, GONE.into()) } else { (second.0, second.1.into()) };
        let (mock, service) = neutron(answer).await;
        assert_eq!(crate::openstack::NeutronClient(service).delete_port(port).await, Ok(()));
        assert_eq!(mock.lines().len(), 2);
    }
}
