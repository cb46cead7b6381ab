//! The messages of the driver's socket: one JSON object on each line.

use std::time::{Duration, UNIX_EPOCH};

use ovn_lb_core::Refusal;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use ovn_lb_runtime::errors::CallError;

/// Raised only for a change that an older peer would misread. Unknown fields are ignored on both sides.
pub const VERSION: u32 = 1;
/// A create of 5,000 members, each repeated under its listener, takes about 4 MiB.
pub const MAX_LINE: usize = 32 << 20;

#[derive(Deserialize)]
pub(crate) struct Message<'a> {
    pub call: String,
    pub request_id: Option<String>,
    /// Seconds since the epoch.
    sent_at: Option<f64>,
    #[serde(borrow)]
    args: Option<&'a RawValue>,
}

impl<'a> Message<'a> {
    pub fn parse(line: &'a str) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Versioned { version } = serde_json::from_str(line)?;
        if version != VERSION {
            let message = format!(
                "the OVN provider's driver speaks version {version} of the protocol and its agent {VERSION}; \
                 restart both octavia-api and octavia-driver-agent after an upgrade"
            );
            return Err(Failure { kind: Kind::Version, message });
        }
        Ok(serde_json::from_str(line)?)
    }

    /// How long the message has lain unread. Both ends are on one host, and so share a clock.
    pub fn age(&self) -> Duration {
        let sent = self.sent_at.and_then(|seconds| UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?));
        sent.and_then(|sent| sent.elapsed().ok()).unwrap_or_default()
    }

    pub fn arguments(&self) -> &'a str {
        self.args.map_or("{}", RawValue::get)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    /// 501.
    Unsupported,
    /// 409.
    Conflict,
    /// 500.
    Failed,
    Version,
}

/// An error for the tenant to read.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Failure {
    pub kind: Kind,
    pub message: String,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { kind: Kind::Failed, message: message.into() }
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Refusal::Malformed(error.to_string()).into()
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let kind = if matches!(refusal, Refusal::Unsupported(_)) { Kind::Unsupported } else { Kind::Failed };
        Self { kind, message: refusal.to_string() }
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        match error {
            // Octavia shows every conflict as an address that is in use.
            CallError::Refused { kind, .. } if kind == "OverQuota" => {
                Self::new("the project's quota of ports in Neutron is full, and each VIP needs a port")
            }
            CallError::Refused { status: 409, message, .. } => Self { kind: Kind::Conflict, message },
            CallError::Refused { status: 400, message, .. } => Self { kind: Kind::Unsupported, message },
            CallError::Refused { message, .. } => Self::new(message),
            // The cause names internal hosts and paths, so only the operator gets it.
            CallError::Unavailable { .. } => {
                tracing::warn!(peer = error.peer(), "a call failed: {error}");
                Self::new("the OVN provider cannot reach a service that it needs; try again")
            }
        }
    }
}

pub(crate) fn reply(outcome: Result<Value, Failure>) -> String {
    match outcome {
        Ok(ok) => json!({"version": VERSION, "ok": ok}),
        Err(error) => json!({"version": VERSION, "error": error}),
    }
    .to_string()
}
