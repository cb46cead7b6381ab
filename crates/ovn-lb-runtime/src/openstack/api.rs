//! How Neutron's and Octavia's REST APIs differ.

use reqwest::Url;
use serde_json::Value;

use super::http::{Reply, Request, excerpt, versioned};
use crate::errors::{CallError, Peer};

#[derive(Clone, Copy)]
pub(super) enum Api {
    Neutron,
    Octavia,
}

impl Api {
    pub fn peer(self) -> Peer {
        match self {
            Self::Neutron => Peer::Neutron,
            Self::Octavia => Peer::Octavia,
        }
    }

    pub fn pick<T>(self, of_neutron: T, of_octavia: T) -> T {
        match self {
            Self::Neutron => of_neutron,
            Self::Octavia => of_octavia,
        }
    }

    pub fn service_type(self) -> &'static str {
        match self {
            Self::Neutron => "network",
            Self::Octavia => "load-balancer",
        }
    }

    pub fn root(self, endpoint: &Url) -> Url {
        match self {
            Self::Neutron => versioned(endpoint, "v2.0", &[]),
            Self::Octavia => versioned(endpoint, "v2", &["v2.0"]),
        }
    }

    /// The kind and the message, if the body is an error of this service's own making.
    pub fn fault(self, body: &[u8]) -> Option<(String, String)> {
        let body: Value = serde_json::from_slice(body).ok()?;
        let (kind, message) = match self {
            Self::Neutron => {
                let error = &body["NeutronError"];
                (error["type"].as_str().unwrap_or(""), error["message"].as_str().or(error.as_str())?)
            }
            Self::Octavia => ("", body["faultstring"].as_str()?),
        };
        Some((excerpt(kind), excerpt(message)))
    }

    pub fn failure(self, request: &Request, reply: &Reply) -> CallError {
        let status = reply.status.as_u16();
        let refusal = reply.status.is_client_error() && !matches!(status, 401 | 408 | 429);
        match self.fault(&reply.body) {
            // Neutron says 503 when it has no VLAN left, which is no outage.
            Some((kind, message)) if refusal || kind == "NoNetworkAvailable" => {
                CallError::Refused { status, kind, message }
            }
            Some((_, message)) => request.failed(reply.fault(), format!("{}: {message}", reply.describe())),
            // A proxy that has lost its route says nothing about whether the object exists.
            None if status == 404 => request.unavailable(format!("{}, but not from {}", reply.describe(), self.peer())),
            None if refusal => {
                let message = format!("{} refused {} {}", self.peer(), request.method, request.url.path());
                CallError::Refused { status, kind: String::new(), message }
            }
            None => request.failed(reply.fault(), reply.describe()),
        }
    }
}
