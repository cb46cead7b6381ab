//! Listeners' statistics in Octavia. Its own socket can only replace them, so they are added by the resident reporter.

use ovn_lb_core::Object;
use ovn_lb_core::statistics::Addition;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::OctaviaClient;
use super::octavia::SOCKET_TIMEOUT;
use super::socket::SocketError;
use crate::errors::{CallError, Fault, ReportError};

/// The reporter's transaction was rolled back.
const NOT_APPLIED: u16 = 503;

/// What Octavia shows for a listener or a load balancer.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Totals {
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub total_connections: u64,
    pub active_connections: u64,
}

#[derive(Deserialize)]
struct Reply {
    status_code: u16,
    #[serde(default)]
    fault_string: String,
    added: Option<usize>,
}

impl OctaviaClient {
    pub async fn totals(&self, object: Object) -> Result<Totals, CallError> {
        self.api.get(&format!("lbaas/{}s/{}/stats", object.kind(), object.uuid()), "stats").await
    }

    /// Applies all of them or none.
    pub async fn add_statistics(&self, additions: &[Addition]) -> Result<(), ReportError> {
        let not_sent = |message| ReportError::NotSent { fault: Fault::NoAnswer, message };
        let body = json!({"statistics": additions}).to_string();
        let reply = match self.resident.exchange(body.as_bytes(), SOCKET_TIMEOUT).await {
            Some(Ok(reply)) => reply,
            Some(Err(SocketError::Unknown(cause))) => return Err(ReportError::Unknown(cause)),
            Some(Err(SocketError::NotSent { message, .. })) => return Err(not_sent(message)),
            None => return Err(not_sent("the resident reporter takes nothing".into())),
        };
        match serde_json::from_slice(&reply) {
            Ok(Reply { added: Some(_), .. }) => Ok(()),
            Ok(Reply { status_code: NOT_APPLIED, fault_string, .. }) => Err(not_sent(fault_string)),
            Ok(Reply { status_code: 200, .. }) => {
                Err(not_sent("the resident reporter is an older release's; restart octavia-driver-agent".into()))
            }
            Ok(Reply { fault_string, .. }) => Err(ReportError::Unknown(fault_string)),
            Err(error) => Err(ReportError::Unknown(format!("cannot read the resident reporter's reply: {error}"))),
        }
    }
}
