//! Why a call or a job failed, and how long to wait before the next try.

use std::time::Duration;

use backon::ExponentialBuilder;
use ovn_lb_core::Obstacle;
use ovsdb_proto::Uuid;

/// Whom a call went to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr)]
pub enum Peer {
    Keystone,
    Neutron,
    Octavia,
    GetSocket,
    StatusSocket,
    Northbound,
}

/// What went wrong, as far as the remedy differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Its section of the configuration is missing or wrong.
    NotConfigured,
    /// The catalog does not lead to it.
    NoEndpoint,
    /// Keystone refuses the credentials.
    Credentials,
    /// Keystone cannot make sense of the user, project or domain.
    LoginOptions,
    /// A file or socket may not be opened.
    Permission,
    Certificate,
    Redirect,
    /// It has asked for a pause.
    Overloaded,
    /// It runs, and fails.
    ServerError,
    /// It refuses Keystone's token.
    TokenRejected,
    /// It does not answer, or not in a way that can be used.
    NoAnswer,
}

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// No usable answer. A change may or may not have been made, and a later try may work.
    #[error("{message}")]
    Unavailable { peer: Peer, fault: Fault, message: String },
    /// The service said no.
    #[error("{message} (HTTP {status})")]
    Refused {
        status: u16,
        /// Neutron's name for the error, or empty.
        kind: String,
        message: String,
    },
}

impl CallError {
    pub fn no_answer(peer: Peer, message: impl Into<String>) -> Self {
        Self::Unavailable { peer, fault: Fault::NoAnswer, message: message.into() }
    }

    pub fn of_northbound(cause: impl std::fmt::Display) -> Self {
        Self::no_answer(Peer::Northbound, format!("Northbound: {cause}"))
    }

    /// `None` for a refusal.
    pub fn fault(&self) -> Option<Fault> {
        match self {
            Self::Unavailable { fault, .. } => Some(*fault),
            Self::Refused { .. } => None,
        }
    }

    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused { .. })
    }

    /// For the field `peer` of a warning. The log leaves out such a warning while that peer's outage is announced.
    pub fn peer(&self) -> Option<&'static str> {
        match self {
            Self::Unavailable { peer, .. } => Some(peer.into()),
            Self::Refused { .. } => None,
        }
    }
}

/// Why a report did not arrive whole.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReportError {
    /// Octavia did not get it, and never will.
    #[error("{message}")]
    NotSent { fault: Fault, message: String },
    /// Octavia may have applied any part of it, or may yet.
    #[error("{0}")]
    Unknown(String),
    /// Octavia applied the records before this one, in its order, and none after.
    #[error("Octavia refused the status of {id}: {cause}")]
    Refused { id: Uuid, cause: String },
}

impl ReportError {
    pub fn not_sent(message: impl Into<String>) -> Self {
        Self::NotSent { fault: Fault::NoAnswer, message: message.into() }
    }

    /// Whether Octavia does not have the object, as happens when rows name a listener that it has deleted. Octavia's
    /// words are the only sign of that.
    pub fn is_unknown_object(&self) -> bool {
        matches!(self, Self::Refused { cause, .. } if cause.contains("not found"))
    }

    /// See [`CallError::peer`].
    pub fn peer(&self) -> Option<&'static str> {
        match self {
            Self::NotSent { .. } | Self::Unknown(_) => Some(Peer::StatusSocket.into()),
            Self::Refused { .. } => None,
        }
    }
}

impl From<ReportError> for CallError {
    fn from(error: ReportError) -> Self {
        let fault = if let ReportError::NotSent { fault, .. } = error { fault } else { Fault::NoAnswer };
        Self::Unavailable { peer: Peer::StatusSocket, fault, message: error.to_string() }
    }
}

/// Why a job did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Setback {
    /// Try again soon.
    #[error("its rows keep changing")]
    Stale,
    /// Try again later. Even a refused read is an operator's mistake or a race, and no fault of the job.
    #[error(transparent)]
    Outage(#[from] CallError),
    /// Trying again would not help.
    #[error("{0}")]
    Refusal(String),
    /// Nor would it here, where the core finds no plan.
    #[error(transparent)]
    Obstacle(Obstacle),
}

impl Setback {
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Refusal(_) | Self::Obstacle(_))
    }

    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Outage(_))
    }

    /// See [`CallError::peer`].
    pub fn peer(&self) -> Option<&'static str> {
        if let Self::Outage(error) = self { error.peer() } else { None }
    }
}

/// Growing pauses up to about `longest`, without end.
pub fn backoff(longest: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(longest / 2)
        .without_max_times()
        .with_jitter()
}
