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

use crate::services::CallError;

/// Turns "not found" into `None`.
fn found<T>(outcome: Result<T, CallError>) -> Result<Option<T>, CallError> {
    match outcome {
        Err(CallError::Refused { status: 404, .. }) => Ok(None),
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
