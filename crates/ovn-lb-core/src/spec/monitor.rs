//! Health monitors, and the kinds of probe that they send.

use std::fmt::{self, Write};
use std::net::SocketAddr;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::Protocol;
use super::ids::MonitorId;

/// The seconds of a monitor's `delay` and `timeout`. With 0 a chassis probes without a pause, and so it does with a
/// value whose milliseconds overflow its 32 bits.
pub(crate) const PROBE_SECONDS: RangeInclusive<u32> = 1..=2_000_000;

/// A health monitor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HealthMonitor {
    /// Octavia's id.
    pub id: MonitorId,
    /// The administrative state.
    pub enabled: bool,
    /// What it asks of each member.
    pub probe: Probe,
    /// How often it asks.
    pub timing: Timing,
}

impl HealthMonitor {
    /// An enabled monitor.
    pub fn new(id: MonitorId, probe: Probe, timing: Timing) -> Self {
        Self { id, enabled: true, probe, timing }
    }
}

/// The kind of probe, which decides who sends it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Probe {
    /// OVN opens a connection or sends a datagram. It cannot do that for SCTP.
    Connect(Protocol),
    /// `octavia-ovn-prober` sends it.
    Check(Check),
}

/// The pace and thresholds of probes. The default is OVN's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timing {
    /// Seconds between probes.
    pub interval: u32,
    /// Seconds to wait for an answer.
    pub timeout: u32,
    /// Answers in a row that bring a member back.
    pub success_count: u32,
    /// Failures in a row that take a member out.
    pub failure_count: u32,
}

impl Default for Timing {
    fn default() -> Self {
        Self { interval: 5, timeout: 3, success_count: 1, failure_count: 1 }
    }
}

impl Timing {
    pub(crate) fn within_limits(self) -> Self {
        let clamp = |seconds: u32| seconds.clamp(*PROBE_SECONDS.start(), *PROBE_SECONDS.end());
        Self { interval: clamp(self.interval), timeout: clamp(self.timeout), ..self }
    }
}

/// What a monitor asks of each member, where that is more than a connection or a datagram.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "SCREAMING-KEBAB-CASE")]
pub enum Check {
    /// An expected status.
    Http(HttpCheck),
    /// The same over TLS. The certificate is not verified.
    Https(HttpCheck),
    /// A TLS handshake.
    TlsHello,
    /// An ICMP echo.
    Ping,
}

impl Check {
    /// The request, if one is sent.
    pub fn http(&self) -> Option<&HttpCheck> {
        match self {
            Self::Http(http) | Self::Https(http) => Some(http),
            Self::TlsHello | Self::Ping => None,
        }
    }
}

/// Octavia's name for the type.
impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Http(_) => "HTTP",
            Self::Https(_) => "HTTPS",
            Self::TlsHello => "TLS-HELLO",
            Self::Ping => "PING",
        })
    }
}

/// An HTTP request and the statuses that pass. The default is Octavia's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HttpCheck {
    /// Such as `GET`.
    pub method: String,
    /// The path, with any query.
    pub path: String,
    /// Whether to speak HTTP/1.1, and not 1.0.
    pub is_http_1_1: bool,
    /// The `Host` of an HTTP/1.1 request, and the server name in TLS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub domain_name: Option<String>,
    /// One status, a list or a range: `200`, `200, 202` or `200-204`.
    pub expected_codes: String,
}

impl Default for HttpCheck {
    fn default() -> Self {
        Self {
            method: "GET".into(),
            path: "/".into(),
            is_http_1_1: false,
            domain_name: None,
            expected_codes: "200".into(),
        }
    }
}

impl HttpCheck {
    /// Whether a reply with this status passes.
    pub fn expects(&self, status: u16) -> bool {
        self.expected_codes.split(',').any(|item| {
            let (low, high) = item.split_once('-').unwrap_or((item, item));
            matches!((low.trim().parse(), high.trim().parse()), (Ok(low), Ok(high)) if (low..=high).contains(&status))
        })
    }

    /// The request to one member. No field can add a line or a word to it.
    pub fn request(&self, member: SocketAddr) -> String {
        let (method, path) = (Word(&self.method), Word(&self.path));
        // Some servers refuse these methods without it.
        let length =
            if ["POST", "PUT", "PATCH"].contains(&self.method.as_str()) { "Content-Length: 0\r\n" } else { "" };
        if !self.is_http_1_1 {
            return format!("{method} {path} HTTP/1.0\r\n{length}\r\n");
        }
        // HTTP/1.1 obliges a server to refuse a request without a host.
        let host = self.domain_name.clone().unwrap_or_else(|| member.to_string());
        format!("{method} {path} HTTP/1.1\r\nHost: {}\r\nConnection: close\r\n{length}\r\n", Word(&host))
    }
}

/// Prints with all but visible ASCII percent-encoded.
struct Word<'a>(&'a str);

impl fmt::Display for Word<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = self.0.bytes();
        bytes.try_for_each(
            |byte| if byte.is_ascii_graphic() { f.write_char(byte.into()) } else { write!(f, "%{byte:02X}") },
        )
    }
}
