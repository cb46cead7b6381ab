//! The metrics of the meters and their traffic. A cloud without meters has none.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::Books;
use super::status::Meters;

type Labels = Vec<(&'static str, String)>;

/// The encoder writes a label's value as it is.
fn label(name: &'static str, value: &str) -> (&'static str, String) {
    (name, value.replace(|it: char| it == '"' || it == '\\' || it.is_control(), "?"))
}

pub(crate) fn register(registry: &mut Registry, meters: &Meters, books: &Books) {
    if meters.meters.is_empty() {
        return;
    }
    let reporting = Family::<Labels, Gauge>::default();
    let [overruns, unfinished, shortfall, bytes, connections] = [(); 5].map(|()| Family::<Labels, Counter>::default());
    for shown in &meters.meters {
        let host = vec![label("host", &shown.meter.host)];
        reporting.get_or_create(&host).set((!shown.silent).into());
        overruns.get_or_create(&host).inc_by(shown.losses.overruns);
        unfinished.get_or_create(&host).inc_by(shown.losses.unfinished);
    }
    for (cause, traffic) in [("unmatched", meters.shortfall.unmatched), ("doubtful", meters.shortfall.doubtful)] {
        shortfall.get_or_create(&vec![label("cause", cause)]).inc_by(traffic.bytes());
    }
    for (project, traffic) in books.ledger.lock().by_project() {
        let project = label("project", project.as_ref().map_or("", |project| project.as_str()));
        for (direction, count) in [("in", traffic.bytes_in), ("out", traffic.bytes_out)] {
            bytes.get_or_create(&vec![project.clone(), label("direction", direction)]).inc_by(count);
        }
        connections.get_or_create(&vec![project]).inc_by(traffic.connections);
    }
    registry.register("meter_reporting", "Whether the leader hears a meter", reporting);
    registry.register("meter_overruns", "Times that the kernel dropped a meter's events", overruns);
    registry.register("meter_unfinished_connections", "Connections whose last bytes a meter missed", unfinished);
    registry.register("statistics_shortfall_bytes", "Reported bytes that Octavia's totals may lack", shortfall);
    registry.register("traffic_bytes", "Bytes that this agent has counted as leader", bytes);
    registry.register("traffic_connections", "Connections that this agent has counted as leader", connections);
}
