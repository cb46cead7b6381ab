//! Reads `[neutron]` and `[service_auth]` again, so that a new password needs no restart.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::warn;

use super::{Config, ConfigArgs, ConfigError, ServiceConfig};

/// The least time between two readings that refusals set off.
const PAUSE: Duration = Duration::from_secs(2);

/// What one reading found for both services.
#[derive(Debug)]
pub(crate) struct Logins {
    pub neutron: Result<ServiceConfig, ConfigError>,
    pub octavia: Result<ServiceConfig, ConfigError>,
    /// The operator has asked for it, so even the same credentials are worth another try at once.
    pub was_asked_for: bool,
}

/// Where a configuration came from, and what has been read there since.
#[derive(Debug, Default)]
pub struct LoginSource {
    /// The arguments and the program's name.
    origin: Option<(ConfigArgs, String)>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    latest: Option<Arc<Logins>>,
    read_at: Option<Instant>,
}

impl LoginSource {
    pub(super) fn new(args: &ConfigArgs, program: &str) -> Self {
        Self { origin: Some((args.clone(), program.into())), ..Self::default() }
    }

    /// `None` until the files have been read again.
    pub(crate) fn latest(&self) -> Option<Arc<Logins>> {
        self.state.lock().latest.clone()
    }

    /// For SIGHUP.
    pub fn read_again(&self) {
        self.read(true);
    }

    pub(crate) fn read_after_refusal(&self) {
        if self.state.lock().read_at.is_none_or(|at| at.elapsed() >= PAUSE) {
            self.read(false);
        }
    }

    fn read(&self, was_asked_for: bool) {
        let Some((args, program)) = &self.origin else { return };
        let outcome = Config::load(args, program);
        let mut state = self.state.lock();
        state.read_at = Some(Instant::now());
        match outcome {
            Ok(Config { neutron, octavia, .. }) => {
                state.latest = Some(Arc::new(Logins { neutron, octavia, was_asked_for }))
            }
            Err(error) => warn!("keeping the credentials, since the configuration cannot be read again: {error}"),
        }
    }
}
