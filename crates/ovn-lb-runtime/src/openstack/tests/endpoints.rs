//! Endpoints that move, ask for a pause, or refuse the password.

use std::sync::atomic::Ordering::SeqCst;

use serde_json::{Value, json};

use super::mock::Mock;
use super::rest::{assert_unavailable, get, neutron, port, skip};
use crate::openstack::Service;

#[tokio::test]
async fn the_choice_of_endpoint_is_explained_and_a_borrowed_one_gives_way() {
    let mock = Mock::start(None, port).await;
    for (extra, path, reason) in [
        ("", "/lb/v2.0", "interface internal from [service_auth] valid_interfaces; region Two from [service_auth]"),
        ("valid_interfaces =\n[neutron]\nendpoint_type = internalURL", "/lb/v2.0", "from [neutron] endpoint_type"),
        ("valid_interfaces =", "/wrong/v2", "interface public by default"),
        ("valid_interfaces =\n[keystone_authtoken]\ninterface = admin", "/wrong/v2", "has none for admin from [keyst"),
    ] {
        let identity = Service::octavia(&mock.config(extra)).identity().await.unwrap();
        assert!(identity.endpoint.ends_with(path) && identity.reason.contains(reason), "{identity:?}");
    }
    assert_unavailable(get(&Service::octavia(&mock.config("valid_interfaces = admin"))).await, "no admin");
    let elsewhere = mock.config("region_name =\n[keystone_authtoken]\nregion_name = Three");
    assert_unavailable(get(&Service::octavia(&elsewhere)).await, "endpoint in Three");
}

#[tokio::test]
async fn a_failing_endpoint_is_looked_up_again_every_five_seconds() {
    let (mock, service) =
        neutron(|seen, n| if seen.line.contains("/new/") { port(seen, n) } else { (502, "".into()) }).await;
    for (seconds, reads) in [(0, 0), (0, 0), (5, 1), (0, 1), (5, 2)] {
        skip(seconds).await;
        assert_unavailable(get(&service).await, "502");
        assert_eq!(mock.catalog_reads.load(SeqCst), reads);
    }
    *mock.neutron_path.lock().unwrap() = "/new/";
    for _ in 0..2 {
        skip(5).await;
        assert_eq!((get(&service).await, mock.catalog_reads.load(SeqCst), mock.login_count()), (Ok(1), 3, 1));
    }
}

#[tokio::test]
async fn nothing_is_sent_during_the_pause_that_a_server_asks_for() {
    for (status, headers, pause) in [
        (429, "\r\nRetry-After: 120", 120),
        (503, "\r\nDate: Mon, 01 Jan 2001 00:00:00 GMT\r\nRetry-After: Mon, 01 Jan 2001 00:02:00 GMT", 120),
        (503, "\r\nRetry-After: 18446744073709551615", 600),
    ] {
        let (mock, service) = neutron(move |seen, n| if n == 0 { (status, "".into()) } else { port(seen, n) }).await;
        *mock.headers.lock().unwrap() = headers;
        assert_unavailable(get(&service).await, &format!("HTTP {status}"));
        skip(pause - 30).await;
        assert_unavailable(get(&service).await, "Retry-After");
        skip(30).await;
        assert_eq!((get(&service).await, mock.lines().len()), (Ok(1), 2));
    }

    let (mock, service) = neutron(port).await;
    (*mock.login_status.lock().unwrap(), *mock.headers.lock().unwrap()) = (503, "\r\nRetry-After: 120");
    for (seconds, logins) in [(0, 1), (90, 1), (30, 2)] {
        skip(seconds).await;
        assert_unavailable(get(&service).await, "Keystone");
        assert_eq!(mock.login_count(), logins);
    }
}

#[tokio::test]
async fn after_a_short_pause_a_call_is_repeated_once_unless_it_may_have_created_something() {
    for (status, header, calls) in
        [(429, "\r\nRetry-After: 0", 4), (503, "\r\nRetry-After: 0", 3), (503, "\r\nRetry-After: x", 2)]
    {
        let (mock, service) = neutron(move |_, _| (status, "".into())).await;
        *mock.headers.lock().unwrap() = header;
        assert_unavailable(get(&service).await, "HTTP");
        assert_unavailable(service.post::<Value>("ports", "port", &json!({})).await, "HTTP");
        assert_eq!(mock.lines().len(), calls);
    }
}

#[tokio::test]
async fn a_refused_password_is_tried_ever_more_seldom_by_both_clients_together() {
    let mock = Mock::start(None, port).await;
    *mock.login_status.lock().unwrap() = 401;
    let config = mock.config("");
    let (neutron, octavia) = (Service::neutron(&config), Service::octavia(&config));
    for (tries, pause) in (1..).zip([60, 300, 900, 1800, 1800]) {
        for seconds in [pause - 20, 20] {
            let outcomes = tokio::join!(get(&neutron), get(&octavia));
            assert_unavailable(outcomes.0, &format!("pause for {pause} s"));
            assert_unavailable(outcomes.1, "check the credentials");
            assert_eq!(mock.login_count(), tries);
            skip(seconds).await;
        }
    }
    *mock.login_status.lock().unwrap() = 201;
    assert_eq!(get(&neutron).await, Ok(1));

    let config = mock.config("[neutron]\nuser_id = another");
    *mock.login_status.lock().unwrap() = 401;
    assert_unavailable(get(&Service::neutron(&config)).await, "401");
    *mock.login_status.lock().unwrap() = 201;
    assert_eq!(get(&Service::octavia(&config)).await, Ok(1));
}
