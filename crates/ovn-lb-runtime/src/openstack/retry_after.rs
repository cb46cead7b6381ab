//! The pauses that an overloaded service, or the proxy before it, asks for.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;
use reqwest::StatusCode;
use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};
use tokio::time::Instant;

/// A call sits out a pause of up to this length. During a longer one it fails, and its caller decides.
pub(super) const SHORT: Duration = Duration::from_secs(5);
/// A mistaken header must not stop the provider for a day.
const LONGEST: Duration = Duration::from_secs(600);

/// Until when each peer wants to be left alone.
#[derive(Default)]
pub(super) struct Pauses(Mutex<HashMap<&'static str, Instant>>);

impl Pauses {
    /// Returns the pause that a reply asks for, if any.
    pub fn note(&self, peer: &'static str, status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
        let is_overload = matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        let pause = asked_for(headers).filter(|_| is_overload)?.min(LONGEST);
        let until = Instant::now() + pause;
        self.0.lock().entry(peer).and_modify(|known| *known = until.max(*known)).or_insert(until);
        Some(pause)
    }

    /// Whether the peer may be called on return.
    pub async fn sit_out(&self, peer: &str) -> bool {
        let deadline = Instant::now() + SHORT;
        loop {
            let until = self.0.lock().get(peer).copied().filter(|until| Instant::now() < *until);
            match until {
                None => return true,
                Some(until) if until > deadline => return false,
                Some(until) => tokio::time::sleep_until(until).await,
            }
        }
    }
}

fn asked_for(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |text: &str| DateTimeParser::new().parse_timestamp(text).ok();
    let value = text(RETRY_AFTER)?;
    value.parse().map(Duration::from_secs).ok().or_else(|| {
        // By the peer's clock where possible, since ours may differ.
        let now = text(DATE).and_then(date).unwrap_or_else(Timestamp::now);
        date(value)?.duration_since(now).try_into().ok()
    })
}
