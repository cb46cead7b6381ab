//! The fields of a health monitor.

use serde::Deserialize;
use serde_with::rust::double_option;

use super::Refusal;
use super::change::set;
use super::fields::{Objection, refuse, required};
use crate::spec::monitor::PROBE_SECONDS;
use crate::spec::{Check, HealthMonitor, HttpCheck, MonitorId, Probe, Protocol, Timing};

#[derive(Clone, Debug, Deserialize)]
pub struct MonitorFields {
    admin_state_up: Option<bool>,
    #[serde(rename = "type")]
    kind: Option<String>,
    delay: Option<u32>,
    timeout: Option<u32>,
    max_retries: Option<u32>,
    max_retries_down: Option<u32>,
    http_method: Option<String>,
    url_path: Option<String>,
    expected_codes: Option<String>,
    #[serde(default, with = "double_option")]
    http_version: Option<Option<f64>>,
    #[serde(default, with = "double_option")]
    domain_name: Option<Option<String>>,
}

impl MonitorFields {
    pub fn objections(&self) -> Vec<Objection> {
        let mut found = Vec::new();
        for (field, seconds) in [("delay", self.delay), ("timeout", self.timeout)] {
            if let Some(seconds) = seconds.filter(|seconds| !PROBE_SECONDS.contains(seconds)) {
                let (least, most) = PROBE_SECONDS.into_inner();
                found.push(Objection::new(field, format!("a {field} of {seconds} s; use {least} to {most}")));
            }
        }
        found.extend(Objection::to("type", self.probe()));
        found
    }

    /// The kind of probe, with the defaults of its type.
    pub fn probe(&self) -> Result<Probe, Refusal> {
        Ok(match required(self.kind.as_deref(), "type")? {
            "TCP" => Probe::Connect(Protocol::Tcp),
            "UDP-CONNECT" => Probe::Connect(Protocol::Udp),
            "SCTP" => Probe::Connect(Protocol::Sctp),
            "HTTP" => Probe::Check(Check::Http(HttpCheck::default())),
            "HTTPS" => Probe::Check(Check::Https(HttpCheck::default())),
            "TLS-HELLO" => Probe::Check(Check::TlsHello),
            "PING" => Probe::Check(Check::Ping),
            other => return refuse(format!("the health monitor type {other}; use TCP or UDP-CONNECT")),
        })
    }

    pub fn build(&self, id: MonitorId) -> Result<HealthMonitor, Refusal> {
        Ok(self.over(HealthMonitor::new(id, self.probe()?, Timing::default())))
    }

    /// The monitor with the values that are given here.
    pub fn over(&self, mut monitor: HealthMonitor) -> HealthMonitor {
        set(&mut monitor.enabled, &self.admin_state_up);
        set(&mut monitor.timing.interval, &self.delay);
        set(&mut monitor.timing.timeout, &self.timeout);
        set(&mut monitor.timing.success_count, &self.max_retries);
        set(&mut monitor.timing.failure_count, &self.max_retries_down);
        if let Probe::Check(Check::Http(http) | Check::Https(http)) = &mut monitor.probe {
            set(&mut http.method, &self.http_method);
            set(&mut http.path, &self.url_path);
            set(&mut http.expected_codes, &self.expected_codes);
            set(&mut http.domain_name, &self.domain_name);
            http.domain_name.take_if(|name| name.is_empty());
            if let Some(version) = self.http_version {
                http.is_http_1_1 = version > Some(1.05);
            }
        }
        monitor
    }
}

/// The refusal of a monitor that nothing could probe for.
pub(crate) fn without_prober(check: &Check) -> Refusal {
    Refusal::Unsupported(format!(
        "the health monitor type {check} while no octavia-ovn-prober runs; \
         use TCP or UDP-CONNECT, or ask the operator to start one"
    ))
}
