//! Tokens and the catalog.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::HeaderValue;
use reqwest::{Method, Url};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::catalog::{Catalog, Endpoint};
use super::http::{Http, Request, excerpt, versioned};
use crate::config::service::{Credentials, Domain, Login, Named, Scope};
use crate::errors::{CallError, Fault, Peer};

const RENEW_BEFORE: Duration = Duration::from_secs(120);
/// How long a failed login answers for later ones, so that callers in a queue do not each wait out a timeout.
const FAILURE_STANDS: Duration = Duration::from_secs(1);
/// The least time between two readings of the catalog.
const CATALOG_STANDS: Duration = Duration::from_secs(5);
const MAX_LIFETIME: Duration = Duration::from_secs(86_400);

/// A token, and what came with it.
#[derive(Clone)]
pub(super) struct Session {
    pub token: Option<HeaderValue>,
    pub endpoint: Endpoint,
    pub roles: Vec<String>,
    pub project_id: Option<String>,
}

struct Lease {
    session: Arc<Session>,
    renew_at: Instant,
    expires_at: Instant,
    catalog_read_at: Instant,
}

#[derive(Default)]
struct State {
    lease: Option<Lease>,
    failure: Option<(Instant, CallError)>,
}

pub(super) struct Keystone {
    login: Login,
    service_type: &'static str,
    /// Held during a login, so that there is one at a time.
    state: Mutex<State>,
    /// Whether the last call did not reach the service.
    is_endpoint_in_doubt: AtomicBool,
}

impl Keystone {
    pub fn new(login: Login, service_type: &'static str) -> Self {
        Self { login, service_type, state: Mutex::default(), is_endpoint_in_doubt: AtomicBool::new(false) }
    }

    /// An endpoint that fails may have moved, so a later session looks it up again.
    pub fn note_call(&self, reached: bool) {
        self.is_endpoint_in_doubt.store(!reached && self.login.endpoint.is_none(), Relaxed);
    }

    /// A live session other than `rejected`.
    pub async fn session(&self, http: &Http, rejected: Option<&Arc<Session>>) -> Result<Arc<Session>, CallError> {
        let mut state = self.state.lock().await;
        state.lease.take_if(|lease| rejected.is_some_and(|rejected| Arc::ptr_eq(rejected, &lease.session)));
        if let Some(lease) = state.lease.as_mut().filter(|lease| Instant::now() < lease.renew_at) {
            if lease.catalog_read_at.elapsed() >= CATALOG_STANDS && self.is_endpoint_in_doubt.swap(false, Relaxed) {
                self.follow_catalog(http, lease).await;
            }
            return Ok(lease.session.clone());
        }
        let error = match state.failure.as_ref().filter(|(when, _)| when.elapsed() < FAILURE_STANDS) {
            Some((_, error)) => error.clone(),
            None => match self.log_in(http).await {
                Ok(lease) => return Ok(state.lease.insert(lease).session.clone()),
                Err(error) => state.failure.insert((Instant::now(), error)).1.clone(),
            },
        };
        // The old token serves for as long as it lasts.
        let lease = state.lease.as_ref().filter(|lease| Instant::now() < lease.expires_at);
        lease.map(|lease| lease.session.clone()).ok_or(error)
    }

    fn url(&self, path: &str) -> Url {
        let mut url = versioned(&self.login.auth_url, "v3", &[]);
        url.set_path(&format!("{}/{path}", url.path()));
        url
    }

    /// Keeps the old endpoint unless Keystone names another.
    async fn follow_catalog(&self, http: &Http, lease: &mut Lease) {
        let request = Request { peer: Peer::Keystone, method: Method::GET, url: self.url("auth/catalog"), body: None };
        let reply = tokio::time::timeout(CATALOG_STANDS, http.send(&request, lease.session.token.as_ref())).await;
        lease.catalog_read_at = Instant::now();
        if let Ok(Ok(reply)) = reply
            && let Ok(catalog) = serde_json::from_slice::<Catalog>(&reply.body)
            && let Ok(endpoint) = catalog.find(self.service_type, &self.login.preference)
            && endpoint != lease.session.endpoint
        {
            tracing::info!("the {} endpoint has moved to {}", self.service_type, endpoint.url);
            lease.session = Arc::new(Session { endpoint, ..Session::clone(&lease.session) });
        }
    }

    async fn log_in(&self, http: &Http) -> Result<Lease, CallError> {
        let mut streak = self.login.refusals.turn().await.map_err(refused)?;
        let url = self.url("auth/tokens");
        let body = token_request(&self.login.credentials);
        let request = Request { peer: Peer::Keystone, method: Method::POST, url, body: Some(&body) };
        let asked_at = Instant::now();
        let reply = http.send(&request, None).await?;
        if !reply.status.is_success() {
            let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
            let said = match (reply.status.as_u16(), body["error"]["message"].as_str()) {
                (401, _) => ": check the credentials, and the user's role on the project".to_owned(),
                // A complaint about the request's form may quote the request, in any escaping.
                (400, _) => ": check the user, project and domain options".to_owned(),
                (_, Some(message)) => format!(": {}", excerpt(&message.replace(self.secret(), "***"))),
                (_, None) => String::new(),
            };
            let fault = if reply.status == 400 { Fault::LoginOptions } else { reply.fault() };
            let error = request.failed(fault, reply.describe() + &said);
            return Err(if reply.status == 401 { refused(streak.refused(error)) } else { error });
        }
        streak.accepted();
        let mut header = reply.headers.get("X-Subject-Token").ok_or_else(|| request.unavailable("no token"))?.clone();
        header.set_sensitive(true);
        let TokenReply { token } = serde_json::from_slice(&reply.body)
            .map_err(|error| request.unavailable(format!("unreadable reply: {}", excerpt(&error.to_string()))))?;

        let lifetime = token.lifetime().ok_or_else(|| request.unavailable("the token's expiry is unreadable"))?;
        let endpoint = match self.login.endpoint.clone() {
            Some(url) => Endpoint::configured(url),
            None => token.catalog.find(self.service_type, &self.login.preference).map_err(|message| {
                CallError::Unavailable { peer: Peer::Keystone, fault: Fault::NoEndpoint, message }
            })?,
        };
        let session = Session {
            token: Some(header),
            endpoint,
            roles: token.roles.into_iter().map(|role| role.name).collect(),
            project_id: token.project.map(|project| project.id),
        };
        let expires_at = asked_at + lifetime;
        let renew_at = expires_at - RENEW_BEFORE.min(lifetime / 2);
        Ok(Lease { session: Arc::new(session), renew_at, expires_at, catalog_read_at: asked_at })
    }

    fn secret(&self) -> &str {
        match &self.login.credentials {
            Credentials::Password { password: secret, .. }
            | Credentials::ApplicationId { secret, .. }
            | Credentials::ApplicationName { secret, .. } => secret.expose(),
        }
    }
}

fn refused(message: String) -> CallError {
    CallError::Unavailable { peer: Peer::Keystone, fault: Fault::Credentials, message }
}

fn token_request(credentials: &Credentials) -> Value {
    let domain = |domain: &Domain| match domain {
        Domain::Id(id) => json!({"id": id}),
        Domain::Name(name) => json!({"name": name}),
    };
    let named = |named: &Named| match named {
        Named::Id(id) => json!({"id": id}),
        Named::Name(name, within) => json!({"name": name, "domain": domain(within)}),
    };
    let auth = |method: &str, proof: Value| json!({"auth": {"identity": {"methods": [method], method: proof}}});
    match credentials {
        Credentials::ApplicationId { id, secret } => {
            auth("application_credential", json!({"id": id, "secret": secret.expose()}))
        }
        Credentials::ApplicationName { name, user, secret } => {
            auth("application_credential", json!({"name": name, "user": named(user), "secret": secret.expose()}))
        }
        Credentials::Password { user, password, scope } => {
            let mut user = named(user);
            user["password"] = json!(password.expose());
            let mut request = auth("password", json!({"user": user}));
            request["auth"]["scope"] = match scope {
                Scope::Default => return request,
                Scope::Project(project) => json!({"project": named(project)}),
                Scope::Domain(within) => json!({"domain": domain(within)}),
                Scope::Trust(id) => json!({"OS-TRUST:trust": {"id": id}}),
                Scope::System => json!({"system": {"all": true}}),
            };
            request
        }
    }
}

#[derive(Deserialize)]
struct TokenReply {
    token: Token,
}

#[derive(Deserialize)]
struct Token {
    issued_at: Option<String>,
    expires_at: String,
    #[serde(flatten)]
    catalog: Catalog,
    #[serde(default)]
    roles: Vec<Role>,
    project: Option<Project>,
}

impl Token {
    /// By Keystone's clock where possible, since ours may differ.
    fn lifetime(&self) -> Option<Duration> {
        // An application credential's own expiry comes without a zone.
        let parse = |text: &str| text.parse::<Timestamp>().or_else(|_| format!("{text}Z").parse()).ok();
        let issued = self.issued_at.as_deref().and_then(parse).unwrap_or_else(Timestamp::now);
        let lifetime = Duration::try_from(parse(&self.expires_at)?.duration_since(issued)).unwrap_or_default();
        Some(lifetime.min(MAX_LIFETIME))
    }
}

#[derive(Deserialize)]
struct Role {
    name: String,
}

#[derive(Deserialize)]
struct Project {
    id: String,
}
