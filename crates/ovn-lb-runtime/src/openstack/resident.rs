//! The resident reporter's socket: Octavia's status protocol, after a greeting.
//!
//! The greeting tells a stuck reporter from a slow one while nothing is at stake yet. A message that was written
//! after it is never offered to Octavia's own socket by this call.

use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::{Instant, timeout};
use tracing::{debug, warn};

use super::socket::{SocketError, frame, read_frame};
use crate::errors::Fault;

/// A report may wait this long, and then still has to reach Octavia's socket within its lease.
pub const GREETING_TIMEOUT: Duration = Duration::from_secs(2);
/// How long reports do not wait again for a reporter that has failed one.
const AVOIDED_FOR: Duration = Duration::from_secs(10);
/// The reporter got the message too long after its greeting, and applied none of it.
const TOO_LATE: u16 = 408;

pub(super) struct ResidentReporter {
    /// `None` if it is switched off.
    path: Option<PathBuf>,
    avoided_until: Mutex<Option<Instant>>,
}

#[derive(Deserialize)]
struct Greeting {
    ready: bool,
    #[serde(default)]
    cause: String,
}

#[derive(Deserialize)]
struct Reply {
    status_code: u16,
}

impl ResidentReporter {
    pub fn new(path: Option<PathBuf>) -> Self {
        Self { path, avoided_until: Mutex::default() }
    }

    /// Its socket if it would take a message now, or else why not.
    pub async fn probe(&self) -> Result<String, String> {
        self.greeted().await?;
        Ok(self.path.iter().map(|path| path.display().to_string()).collect())
    }

    /// `None` means that the reporter has not seen `body`, so it can go to Octavia's socket at once.
    pub async fn exchange(&self, body: &[u8], limit: Duration) -> Option<Result<Vec<u8>, SocketError>> {
        if self.path.is_none() || self.avoided_until.lock().is_some_and(|until| Instant::now() < until) {
            return None;
        }
        let mut stream = self.greeted().await.inspect_err(|cause| debug!("using Octavia's socket: {cause}")).ok()?;
        let describe = |cause: &dyn std::fmt::Display| format!("the resident reporter: {cause}");
        let not_sent =
            |cause: &dyn std::fmt::Display| SocketError::NotSent { fault: Fault::NoAnswer, message: describe(cause) };
        let conversation = async {
            // It applies nothing of a message that is cut short.
            stream.write_all(&frame(body)).await.map_err(|error| not_sent(&error))?;
            let reply = read_frame(&mut stream).await.map_err(|error| SocketError::Unknown(describe(&error)))?;
            match serde_json::from_slice(&reply) {
                Ok(Reply { status_code: TOO_LATE }) => Err(not_sent(&"it read the report late")),
                _ => Ok(reply),
            }
        };
        let silent = |_| Err(SocketError::Unknown(describe(&format!("no reply within {limit:?}"))));
        Some(timeout(limit, conversation).await.unwrap_or_else(silent).inspect_err(|_| self.avoid()))
    }

    async fn greeted(&self) -> Result<BufReader<UnixStream>, String> {
        let path = self.path.as_ref().ok_or("[ovn] resident_reporter is off")?;
        let greeting = async {
            let mut stream = BufReader::new(UnixStream::connect(path).await?);
            let greeting: Greeting = serde_json::from_slice(&read_frame(&mut stream).await?)?;
            std::io::Result::Ok((stream, greeting))
        };
        match timeout(GREETING_TIMEOUT, greeting).await {
            Ok(Ok((stream, Greeting { ready: true, .. }))) => {
                *self.avoided_until.lock() = None;
                Ok(stream)
            }
            Ok(Ok((_, Greeting { cause, .. }))) => Err(format!("the resident reporter declines: {cause}")),
            Ok(Err(error)) => Err(format!(
                "no resident reporter answers on {}: {error}; the driver agent's log says why",
                path.display()
            )),
            Err(_) => {
                self.avoid();
                let cause = format!("the resident reporter has not answered within {GREETING_TIMEOUT:?}");
                warn!("{cause}; reports go to Octavia's socket");
                Err(cause)
            }
        }
    }

    fn avoid(&self) {
        *self.avoided_until.lock() = Some(Instant::now() + AVOIDED_FOR);
    }
}
