//! The way to one service, which is made afresh when its credentials change.

use std::sync::Arc;

use parking_lot::Mutex;
use tracing::{info, warn};

use super::api::Api;
use super::catalog::Endpoint;
use super::http::Http;
use super::keystone::{Keystone, Session};
use crate::config::service::Access;
use crate::config::{Config, ConfigError, LoginSource, Logins, ServiceConfig};
use crate::errors::{CallError, Fault};

enum Sessions {
    Fixed(Arc<Session>),
    Keystone(Box<Keystone>),
}

pub(super) struct Connection {
    pub http: Http,
    sessions: Sessions,
    config: ServiceConfig,
}

impl Connection {
    fn new(api: Api, config: ServiceConfig) -> Self {
        let sessions = match config.access.clone() {
            Access::Anonymous(url) => {
                let endpoint = Endpoint::configured(url);
                Sessions::Fixed(Arc::new(Session { token: None, endpoint, roles: Vec::new(), project_id: None }))
            }
            Access::Keystone(login) => Sessions::Keystone(Box::new(Keystone::new(*login, api.service_type()))),
        };
        Self { http: Http::new(config.tls.clone(), config.timeout), sessions, config }
    }

    async fn session(&self, rejected: Option<&Arc<Session>>) -> Result<Arc<Session>, CallError> {
        match &self.sessions {
            Sessions::Fixed(session) => Ok(session.clone()),
            Sessions::Keystone(keystone) => keystone.session(&self.http, rejected).await,
        }
    }

    /// Says whether a call has reached the service.
    pub fn note_call(&self, reached: bool) {
        if let Sessions::Keystone(keystone) = &self.sessions {
            keystone.note_call(reached);
        }
    }
}

pub(super) struct Connector {
    api: Api,
    source: Arc<LoginSource>,
    state: Mutex<State>,
}

struct State {
    connection: Result<Arc<Connection>, ConfigError>,
    /// The reading that has been looked at last.
    seen: Option<Arc<Logins>>,
}

impl Connector {
    pub fn new(api: Api, config: &Config) -> Self {
        let connection =
            api.pick(&config.neutron, &config.octavia).clone().map(|it| Arc::new(Connection::new(api, it)));
        Self { api, source: config.logins.clone(), state: Mutex::new(State { connection, seen: None }) }
    }

    /// A live session other than `rejected`. `is_failing` says whether the last call failed.
    pub async fn session(
        &self,
        rejected: Option<&Arc<Session>>,
        is_failing: bool,
    ) -> Result<(Arc<Connection>, Arc<Session>), CallError> {
        let attempt = async || {
            let connection = self.connection(is_failing)?;
            let session = connection.session(rejected).await?;
            Ok::<_, CallError>((connection, session))
        };
        let outcome = attempt().await;
        let fault = outcome.as_ref().err().and_then(CallError::fault);
        if !matches!(fault, Some(Fault::Credentials | Fault::NotConfigured)) {
            return outcome;
        }
        // With the same credentials, the pause after the refusal answers at once.
        self.source.read_after_refusal();
        attempt().await
    }

    fn connection(&self, is_failing: bool) -> Result<Arc<Connection>, CallError> {
        let (mut state, peer) = (self.state.lock(), self.api.peer());
        if let Some(latest) = self.source.latest()
            && !state.seen.replace(latest.clone()).is_some_and(|seen| Arc::ptr_eq(&seen, &latest))
        {
            match self.api.pick(&latest.neutron, &latest.octavia) {
                Ok(new) => {
                    let is_same = state.connection.as_ref().is_ok_and(|old| old.config == *new);
                    // A token that works is kept, since Keystone may be away.
                    if !is_same || (latest.was_asked_for && is_failing) {
                        info!("using the credentials for {peer} that were read just now");
                        state.connection = Ok(Arc::new(Connection::new(self.api, new.clone())));
                    }
                }
                Err(error) if state.connection.is_ok() => warn!("keeping the credentials for {peer}: {error}"),
                Err(error) => state.connection = Err(error.clone()),
            }
        }
        state.connection.clone().map_err(|error| CallError::Unavailable {
            peer,
            fault: Fault::NotConfigured,
            message: format!("{peer}'s API is not configured: {error}"),
        })
    }
}
