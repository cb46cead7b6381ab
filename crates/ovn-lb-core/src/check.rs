//! The kinds of probe that OVN cannot send, and `octavia-ovn-prober` can.

use std::fmt::{self, Write};
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// What a monitor asks of each member, where that is more than a connection or a datagram.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "SCREAMING-KEBAB-CASE")]
#[non_exhaustive]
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
#[non_exhaustive]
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
        let (method, path, expected_codes) = ("GET".into(), "/".into(), "200".into());
        Self { method, path, is_http_1_1: false, domain_name: None, expected_codes }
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
    #[doc(hidden)]
    pub fn request(&self, member: SocketAddr) -> String {
        let (method, path) = (Word(&self.method), Word(&self.path));
        if !self.is_http_1_1 {
            return format!("{method} {path} HTTP/1.0\r\n\r\n");
        }
        // HTTP/1.1 obliges a server to refuse a request without a host.
        let host = self.domain_name.clone().unwrap_or_else(|| member.to_string());
        format!("{method} {path} HTTP/1.1\r\nHost: {}\r\nConnection: close\r\n\r\n", Word(&host))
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
