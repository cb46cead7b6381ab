//! What the agent counts. Nothing is labelled by load balancer.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

/// How a driver call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Done,
    /// It ended in `ERROR`, or the call itself failed.
    Failed,
    /// It was left for the leader to finish.
    GivenUp,
    /// It was not accepted.
    Refused,
    RolledBack,
}

#[derive(Clone)]
pub(crate) struct Metrics {
    pub requests: Family<[(&'static str, String); 2], Counter>,
    pub latency: Histogram,
    pub updates: Counter,
    pub repairs: Counter,
    pub recoveries: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        let (requests, updates, repairs, recoveries) = Default::default();
        Self { requests, latency: Histogram::new(exponential_buckets(0.05, 2.0, 11)), updates, repairs, recoveries }
    }
}

impl Metrics {
    pub fn request_ended(&self, method: &str, ending: Ending, latency: Option<Duration>) {
        let result = match ending {
            Ending::Done => "done",
            Ending::Failed => "failed",
            Ending::GivenUp => "given_up",
            Ending::Refused => "refused",
            Ending::RolledBack => "rolled_back",
        };
        self.requests.get_or_create(&[("kind", method.into()), ("result", result.into())]).inc();
        if let Some(latency) = latency {
            self.latency.observe(latency.as_secs_f64());
        }
    }
}
