//! `/metrics`, `/healthz` and `/readyz` over HTTP.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use ovn_lb_core::OperatingStatus;
use ovn_lb_core::diagnosis::Code;
use ovn_lb_runtime::program::{COMMIT, RELEASE};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use strum::VariantArray;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::state::{Aged, State};

const MAX_CONNECTIONS: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(5);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) async fn serve(listener: TcpListener, state: Arc<State>) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let state = state.clone();
        let answer =
            service_fn(move |request| std::future::ready(Ok::<_, Infallible>(respond(request.uri().path(), &state))));
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), answer);
        tokio::spawn(async move {
            let _ = tokio::time::timeout(TIMEOUT, connection).await;
            drop(place);
        });
    }
}

fn respond(path: &str, state: &State) -> Response<String> {
    let (status, body) = match path {
        "/metrics" => (StatusCode::OK, metrics(state)),
        "/healthz" => (StatusCode::OK, "alive\n".into()),
        "/readyz" => match state.agent.cloud.committer.require_northbound() {
            Ok(()) => (StatusCode::OK, "ready\n".into()),
            Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "not connected to Northbound\n".into()),
        },
        _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let kind = if path == "/metrics" { OPEN_METRICS } else { "text/plain" };
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}

/// A gauge for each key, so that a count of zero is a series too.
fn by<K: Eq + std::hash::Hash + ToString>(
    label: &'static str,
    keys: &[K],
    counts: &HashMap<K, usize>,
) -> Family<[(&'static str, String); 1], Gauge> {
    let family = Family::<_, Gauge>::default();
    for key in keys {
        let count = counts.get(key).copied().unwrap_or_default();
        family.get_or_create(&[(label, key.to_string())]).set(count.try_into().unwrap_or(i64::MAX));
    }
    family
}

fn metrics(state: &State) -> String {
    let (counted, status) = (state.agent.metrics.clone(), state.status());
    let mut registry = Registry::with_prefix("octavia_ovn");
    registry.register(
        "build",
        "This agent's release and commit",
        Info::new([("version", RELEASE), ("commit", COMMIT)]),
    );
    registry.register("requests", "Driver calls by kind and result", counted.requests);
    registry.register("request_duration_seconds", "From Octavia's commit to the end of a request", counted.latency);
    let replans = ConstCounter::new(state.agent.cloud.committer.failed_guards());
    registry.register("replans", "Transactions that failed a guard and were planned again", replans);
    registry.register("updates", "Load balancers rewritten after an event or drift", counted.updates);
    registry.register("repairs", "Load balancers repaired from Octavia", counted.repairs);
    registry.register("recoveries", "Stuck requests that the leader finished", counted.recoveries);

    let connected = Family::<[(&str, &str); 1], Gauge>::default();
    for (database, health) in [("northbound", &status.northbound), ("southbound", &status.southbound)] {
        connected.get_or_create(&[("database", database)]).set(health.ok.into());
    }
    registry.register("connected", "Whether the replica of a database is current", connected);
    let usable = Family::<[(&str, String); 1], Gauge>::default();
    for (need, health) in &status.access {
        usable.get_or_create(&[("service", need.to_string())]).set(health.ok.into());
    }
    registry.register("service_usable", "Whether this agent's last trial of a service worked", usable);
    let seconds = |aged: &Option<Aged>| aged.as_ref().map_or(0, |aged| aged.seconds);
    let queue = &status.queue;
    let gauges = [
        ("leader", "Whether this agent is the leader", status.leader.into()),
        ("queue_length", "Jobs that wait or run", (queue.requests + queue.other_jobs + queue.running) as u64),
        ("queue_oldest_seconds", "Age of the oldest job", seconds(&queue.oldest)),
        (
            "recovery_up",
            "Whether this agent's last search for stuck requests worked",
            status.recovery.is_some_and(|it| it.ok).into(),
        ),
        ("probers", "Probers that are alive", status.probers.probers.len() as u64),
        ("prober_subnets", "Subnets with members for a prober", status.probers.prober_subnets as u64),
        (
            "prober_subnets_without_port",
            "Those where it has no port",
            status.probers.prober_subnets_without_port as u64,
        ),
        ("pending_oldest_seconds", "Longest time without progress in Octavia", seconds(&status.oldest_pending)),
    ];
    for (name, help, value) in gauges {
        let gauge: Gauge = Gauge::default();
        gauge.set(value.try_into().unwrap_or(i64::MAX));
        registry.register(name, help, gauge);
    }
    if status.leader {
        let mut counts = HashMap::new();
        for object in state.agent.found_failed.lock().values().flatten() {
            *counts.entry(object.kind()).or_default() += 1;
        }
        let failed = by("kind", &["loadbalancer", "listener", "pool", "member", "healthmonitor"], &counts);
        registry.register("provisioning_errors", "Objects in provisioning ERROR at the last comparison", failed);
    }
    if let Some(fleet) = &state.agent.progress.lock().fleet {
        use OperatingStatus::{Degraded, Draining, Error, NoMonitor, Offline, Online};
        let balancers = by("operating_status", &[Online, Degraded, Error, Offline], &fleet.load_balancers);
        registry.register("load_balancers", "Load balancers by operating status", balancers);
        let members = by("operating_status", &[Online, NoMonitor, Draining, Error, Offline], &fleet.members);
        registry.register("members", "Members by operating status", members);
        // Only Octavia knows those fields, and the leader does not ask it for this count.
        let codes: Vec<_> = Code::VARIANTS.iter().copied().filter(|code| *code != Code::IneffectiveField).collect();
        registry.register(
            "problems",
            "Load balancers with a problem, by its code",
            by("code", &codes, &fleet.problems),
        );
    }
    crate::statistics::metrics::register(&mut registry, &status.meters, &state.books);
    let mut text = String::new();
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    text
}
