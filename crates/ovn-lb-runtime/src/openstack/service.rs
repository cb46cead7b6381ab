//! Calls to Neutron's and Octavia's REST APIs.

use std::collections::{HashMap, HashSet};

use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::api::Api;
use super::connection::Connector;
use super::http::{Request, excerpt};
use crate::config::Config;
use crate::errors::CallError;
use crate::outage::Outage;

const MAX_IN_FLIGHT: usize = 8;
/// A service's own error may concern one object only, so it takes this many in a row to make an outage.
const OWN_ERRORS: usize = 3;
const MAX_LIST_ATTEMPTS: usize = 4;
const MAX_PAGES: usize = 100_000;
const MAX_LIST_MIB: usize = 1024;

/// Turns "not found" into `None`.
pub(super) fn found<T>(outcome: Result<T, CallError>) -> Result<Option<T>, CallError> {
    match outcome {
        Err(CallError::Refused { status: 404, .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Who we are to a service, and where it is.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub roles: Vec<String>,
    pub project_id: Option<String>,
    /// The versioned root.
    pub endpoint: String,
    /// Which options led to that endpoint.
    pub reason: String,
}

/// A client for one service. Paths are relative to its versioned root, as in `ports/ID`.
pub struct Service {
    api: Api,
    connector: Connector,
    in_flight: Semaphore,
    outage: Outage,
}

impl std::fmt::Debug for Service {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Service").field(&self.api.peer()).finish()
    }
}

impl Service {
    pub fn neutron(config: &Config) -> Self {
        Self::new(Api::Neutron, config)
    }

    pub fn octavia(config: &Config) -> Self {
        Self::new(Api::Octavia, config)
    }

    fn new(api: Api, config: &Config) -> Self {
        Self {
            api,
            connector: Connector::new(api, config),
            in_flight: Semaphore::new(MAX_IN_FLIGHT),
            outage: Outage::of(format!("{}'s API", api.peer())),
        }
    }

    /// Logs in if need be. The service itself is not called.
    pub async fn identity(&self) -> Result<Identity, CallError> {
        let (_, session) = self.connector.session(None, self.outage.is_failing()).await?;
        let (endpoint, reason) = (self.api.root(&session.endpoint.url).into(), session.endpoint.reason.clone());
        Ok(Identity { roles: session.roles.clone(), project_id: session.project_id.clone(), endpoint, reason })
    }

    /// The object under `key` in the reply.
    pub async fn get<T: DeserializeOwned>(&self, path: &str, key: &str) -> Result<T, CallError> {
        self.get_where(path, key, &[]).await
    }

    /// Of a list, this is the first page alone.
    pub async fn get_where<T: DeserializeOwned>(
        &self,
        path: &str,
        key: &str,
        query: &[(&str, &str)],
    ) -> Result<T, CallError> {
        self.unwrap(path, key, &self.call(Method::GET, path, query, None).await?)
    }

    /// Sends `body` under `key`. Never repeated once the service may have acted on it.
    pub async fn post<T: DeserializeOwned>(&self, path: &str, key: &str, body: &Value) -> Result<T, CallError> {
        self.unwrap(path, key, &self.call(Method::POST, path, &[], Some(&json!({key: body}))).await?)
    }

    /// Sends `body` under `key`.
    pub async fn put<T: DeserializeOwned>(&self, path: &str, key: &str, body: &Value) -> Result<T, CallError> {
        self.unwrap(path, key, &self.call(Method::PUT, path, &[], Some(&json!({key: body}))).await?)
    }

    pub async fn delete(&self, path: &str) -> Result<(), CallError> {
        self.call(Method::DELETE, path, &[], None).await.map(drop)
    }

    /// The items of every page, or an error: never a part of the list.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        key: &str,
        query: &[(&str, &str)],
    ) -> Result<Vec<T>, CallError> {
        for _ in 0..MAX_LIST_ATTEMPTS {
            if let Some(pages) = self.pages(path, key, query).await? {
                let mut items = Vec::new();
                for page in pages {
                    items.extend(self.unwrap::<Vec<T>>(path, key, &page)?);
                }
                return Ok(items);
            }
        }
        Err(self.unusable(path, format!("a page's marker was refused in each of {MAX_LIST_ATTEMPTS} attempts")))
    }

    /// `None` if the row that marked our place was deleted on the way.
    async fn pages(&self, path: &str, key: &str, query: &[(&str, &str)]) -> Result<Option<Vec<Vec<u8>>>, CallError> {
        let (mut pages, mut size) = (Vec::new(), 0);
        let mut seen = HashSet::new();
        let mut marker: Option<String> = None;
        loop {
            let query: Vec<_> = query.iter().copied().chain(marker.as_deref().map(|id| ("marker", id))).collect();
            let page = match self.call(Method::GET, path, &query, None).await {
                // Octavia answers 400 and Neutron 404. Any other reason shows on the first page of the next attempt.
                Err(CallError::Refused { status: 400 | 404, .. }) if marker.is_some() => return Ok(None),
                outcome => outcome?,
            };
            marker = next_marker(&page, key).map_err(|cause| self.unusable(path, cause))?;
            size += page.len();
            pages.push(page);
            let Some(next) = &marker else { return Ok(Some(pages)) };
            if !seen.insert(next.clone()) {
                return Err(self.unusable(path, "the pages lead in a circle"));
            }
            if pages.len() >= MAX_PAGES || size > MAX_LIST_MIB << 20 {
                return Err(self.unusable(path, format!("the list exceeds {MAX_PAGES} pages or {MAX_LIST_MIB} MiB")));
            }
        }
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Vec<u8>, CallError> {
        let down = |error: &CallError| {
            if let CallError::Unavailable { peer, .. } = error {
                self.outage.failed(*peer, error, 1);
            }
        };
        // An empty or odd id must not turn a call on one object into a call on another.
        if path.split('/').any(|segment| matches!(segment, "" | "." | "..") || segment.contains(char::is_control)) {
            return Err(self.unusable(path, "the path holds an invalid id"));
        }
        let _permit = self.in_flight.acquire().await;
        let mut rejected = None;
        loop {
            let (connection, session) =
                self.connector.session(rejected.as_ref(), self.outage.is_failing()).await.inspect_err(down)?;
            let mut url = self.api.root(&session.endpoint.url);
            if let Ok(mut segments) = url.path_segments_mut() {
                segments.extend(path.split('/'));
            }
            if !query.is_empty() {
                url.query_pairs_mut().extend_pairs(query);
            }
            let request = Request { peer: self.api.peer(), method: method.clone(), url, body };
            let reply = connection.http.send(&request, session.token.as_ref()).await;
            let is_own = reply.as_ref().is_ok_and(|it| it.status.is_success() || self.api.fault(&it.body).is_some());
            connection.note_call(is_own);
            let reply = reply.inspect_err(down)?;
            let outcome = match reply.status {
                status if status.is_success() => Ok(reply.body),
                StatusCode::UNAUTHORIZED if rejected.is_none() && session.token.is_some() => {
                    rejected = Some(session);
                    continue;
                }
                _ => Err(self.api.failure(&request, &reply)),
            };
            match &outcome {
                Err(error @ CallError::Unavailable { peer, .. }) => {
                    self.outage.failed(*peer, error, if is_own { OWN_ERRORS } else { 1 })
                }
                _ => self.outage.worked(),
            }
            return outcome;
        }
    }

    fn unwrap<T: DeserializeOwned>(&self, path: &str, key: &str, body: &[u8]) -> Result<T, CallError> {
        let found = member(body, key).map_err(|cause| self.unusable(path, cause))?;
        found.ok_or_else(|| self.unusable(path, format!("the reply has no {key:?}")))
    }

    fn unusable(&self, path: &str, cause: impl std::fmt::Display) -> CallError {
        CallError::no_answer(self.api.peer(), format!("{}: {path}: {cause}", self.api.peer()))
    }
}

/// One member of a JSON object.
fn member<T: DeserializeOwned>(body: &[u8], key: &str) -> Result<Option<T>, String> {
    let unreadable = |error: serde_json::Error| format!("unreadable reply: {}", excerpt(&error.to_string()));
    let members: HashMap<String, &RawValue> = serde_json::from_slice(body).map_err(unreadable)?;
    members.get(key).map(|raw| serde_json::from_str(raw.get()).map_err(unreadable)).transpose()
}

/// The rest of the link is of no use: Octavia's drops the filters, and either may name a host that we cannot reach.
fn next_marker(page: &[u8], key: &str) -> Result<Option<String>, String> {
    #[derive(Deserialize)]
    struct Link {
        rel: String,
        href: String,
    }
    let links: Option<Vec<Link>> = member(page, &format!("{key}_links"))?.flatten();
    let Some(next) = links.into_iter().flatten().find(|link| link.rel == "next") else { return Ok(None) };
    let query = next.href.split_once('?').map_or("", |(_, query)| query);
    let marker = form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| name == "marker").last();
    marker.map(|(_, id)| Some(id.into_owned())).ok_or_else(|| "the link to the next page has no marker".to_owned())
}
