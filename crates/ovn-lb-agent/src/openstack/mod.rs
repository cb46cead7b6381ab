//! Transport to OpenStack: Neutron's and Octavia's REST APIs behind Keystone, and Octavia's Unix sockets.

mod http;
mod keystone;
mod neutron;
mod octavia;
mod service;
pub(crate) mod socket;
mod tls;

#[cfg(test)]
mod tests;

pub(crate) use neutron::NeutronClient;
pub(crate) use octavia::OctaviaClient;
pub(crate) use service::Service;

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum HttpError {
    /// No usable answer. A change may or may not have been made, and a later try may work.
    #[error("{0}")]
    Unavailable(String),
    /// The service said no.
    #[error("{message} (HTTP {status})")]
    Refused {
        status: u16,
        /// Neutron's name for the error, or empty.
        kind: String,
        message: String,
    },
}

/// Turns "not found" into `None`.
fn found<T>(outcome: Result<T, HttpError>) -> Result<Option<T>, HttpError> {
    match outcome {
        Err(HttpError::Refused { status: 404, .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Who we are to a service, and where it is.
#[derive(Clone, Debug, Default)]
pub(crate) struct Identity {
    pub roles: Vec<String>,
    pub project_id: Option<String>,
    /// The versioned root.
    pub endpoint: String,
}
