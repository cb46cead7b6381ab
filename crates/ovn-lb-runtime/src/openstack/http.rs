//! One HTTP exchange, bounded in time and size.

use std::error::Error;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use reqwest::header::{ACCEPT, HeaderMap, HeaderValue, LOCATION};
use reqwest::{Client, Method, StatusCode, Url};

use super::retry_after::{Pauses, SHORT};
use super::tls;
use crate::config::service::Https;
use crate::errors::{CallError, Fault, Peer};

pub(super) const MAX_REPLY_MIB: usize = 128;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Request<'a> {
    pub peer: Peer,
    pub method: Method,
    pub url: Url,
    pub body: Option<&'a serde_json::Value>,
}

impl Request<'_> {
    pub fn unavailable(&self, cause: impl std::fmt::Display) -> CallError {
        self.failed(Fault::NoAnswer, cause)
    }

    pub fn failed(&self, fault: Fault, cause: impl std::fmt::Display) -> CallError {
        // Without the query, so that one fault reads the same for every call.
        let place = format!("{}{}", self.url.origin().ascii_serialization(), self.url.path());
        CallError::Unavailable {
            peer: self.peer,
            fault,
            message: format!("{}: {} {place}: {cause}", self.peer, self.method),
        }
    }
}

pub(super) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    /// What an unusable reply says is wrong.
    pub fn fault(&self) -> Fault {
        match self.status {
            status if status.is_redirection() => Fault::Redirect,
            StatusCode::UNAUTHORIZED => Fault::TokenRejected,
            StatusCode::TOO_MANY_REQUESTS => Fault::Overloaded,
            StatusCode::INTERNAL_SERVER_ERROR => Fault::ServerError,
            _ => Fault::NoAnswer,
        }
    }

    /// The status in words, with the target of a redirect.
    pub fn describe(&self) -> String {
        match self.headers.get(LOCATION).and_then(|location| location.to_str().ok()) {
            Some(location) => format!("HTTP {} to {}; redirects are not followed", self.status, excerpt(location)),
            None => format!("HTTP {}", self.status),
        }
    }
}

/// As much of a peer's text as belongs in a message.
pub(super) fn excerpt(text: &str) -> String {
    text.trim().chars().take(1000).collect()
}

/// A pool of connections.
pub(super) struct Http {
    tls: Https,
    timeout: Duration,
    client: Mutex<Option<(tls::Stamp, Client)>>,
    pauses: Pauses,
}

impl Http {
    pub fn new(tls: Https, timeout: Duration) -> Self {
        Self { tls, timeout, client: Mutex::new(None), pauses: Pauses::default() }
    }

    /// Built at first use, and again when a certificate or key has been replaced.
    fn client(&self) -> Result<Client, String> {
        let stamp = tls::stamp(&self.tls);
        let mut slot = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, client)) = slot.as_ref().filter(|(built_from, _)| *built_from == stamp) {
            return Ok(client.clone());
        }
        let builder = Client::builder()
            .tls_backend_preconfigured(tls::client_config(&self.tls)?)
            .user_agent(concat!("octavia-ovn-agent/", env!("CARGO_PKG_VERSION")))
            // A redirect could carry the token or the password to another host.
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(self.timeout);
        let client = builder.build().map_err(|error| causes(&error))?;
        *slot = Some((stamp, client.clone()));
        Ok(client)
    }

    /// Obeys `Retry-After`. After a short pause it asks once more, unless the peer may have acted.
    pub async fn send(&self, request: &Request<'_>, token: Option<&HeaderValue>) -> Result<Reply, CallError> {
        let mut is_repeat = false;
        loop {
            if !self.pauses.sit_out(request.peer.into()).await {
                return Err(
                    request.failed(Fault::Overloaded, "not sent: the server has asked for a pause with Retry-After")
                );
            }
            let reply = self.exchange(request, token).await?;
            let is_short =
                self.pauses.note(request.peer.into(), reply.status, &reply.headers).is_some_and(|it| it <= SHORT);
            let is_harmless = request.method.is_idempotent() || reply.status == StatusCode::TOO_MANY_REQUESTS;
            if is_repeat || !is_short || !is_harmless {
                return Ok(reply);
            }
            is_repeat = true;
        }
    }

    async fn exchange(&self, request: &Request<'_>, token: Option<&HeaderValue>) -> Result<Reply, CallError> {
        let client = self.client().map_err(|cause| request.failed(Fault::Certificate, cause))?;
        let attempt = || {
            let mut builder = client.request(request.method.clone(), request.url.clone());
            builder = builder.header(ACCEPT, "application/json");
            if let Some(token) = token {
                builder = builder.header("X-Auth-Token", token);
            }
            if let Some(body) = request.body {
                builder = builder.json(body);
            }
            builder.send()
        };
        let failed = |error: reqwest::Error| {
            if error.is_timeout() && !error.is_connect() {
                return request.unavailable(format!("no answer within {:?}", self.timeout));
            }
            request.failed(if is_about_tls(&error) { Fault::Certificate } else { Fault::NoAnswer }, causes(&error))
        };

        let started = Instant::now();
        let mut outcome = attempt().await;
        // A server may close an idle connection just as we use it.
        if request.method.is_idempotent() && outcome.as_ref().is_err_and(|e| !e.is_timeout() && !e.is_connect()) {
            outcome = attempt().await;
        }
        let mut response = outcome.map_err(failed)?;

        let limit = MAX_REPLY_MIB << 20;
        let too_large = || request.unavailable(format!("the reply is larger than {MAX_REPLY_MIB} MiB"));
        if response.content_length().is_some_and(|length| length > limit as u64) {
            return Err(too_large());
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            if body.len() + chunk.len() > limit {
                return Err(too_large());
            }
            body.extend_from_slice(&chunk);
        }
        let status = response.status();
        tracing::debug!("{} {}: {status} in {:.0?}", request.method, request.url, started.elapsed());
        Ok(Reply { status, headers: std::mem::take(response.headers_mut()), body })
    }
}

fn is_about_tls(error: &(dyn Error + 'static)) -> bool {
    // An I/O error does not name what it wraps as its source.
    let wrapped = error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref);
    error.is::<rustls::Error>()
        || wrapped.is_some_and(|inner| is_about_tls(inner))
        || error.source().is_some_and(is_about_tls)
}

/// reqwest's own text only repeats the URL; the reason is further down the chain.
fn causes(error: &reqwest::Error) -> String {
    let chain: Vec<_> = std::iter::successors(error.source(), |&cause| cause.source()).map(|c| c.to_string()).collect();
    if chain.is_empty() { error.to_string() } else { chain.join(": ") }
}

/// `base` with `version` as its last segment, unless it ends in one of `accepted` already.
pub(super) fn versioned(base: &Url, version: &str, accepted: &[&str]) -> Url {
    let path = base.path().trim_end_matches('/');
    let present = path.rsplit('/').next().is_some_and(|last| last == version || accepted.contains(&last));
    let mut url = base.clone();
    url.set_path(&if present { path.to_owned() } else { format!("{path}/{version}") });
    url
}
