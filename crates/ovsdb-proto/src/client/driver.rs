//! The task behind a client: it tries one server after another.

use tokio::time::{sleep, timeout};

use super::link::{Link, now};
use super::remotes::Remote;
use super::session::Session;
use super::state::ClientState;
use super::{Fault, transport};

pub(super) async fn run(mut state: ClientState) {
    // Shuffling and jitter keep many clients from arriving at one server together.
    let mut remotes = state.config.remotes.list.clone();
    fastrand::shuffle(&mut remotes);
    while let Some(remote) = remotes.get(state.rotation.current()) {
        visit(&mut state, remote).await;
        if let Some(pause) = state.rotation.advance(now()) {
            sleep(pause.mul_f64(1.0 - fastrand::f64() / 4.0)).await;
        }
    }
}

/// Tries each address of a remote until one has served.
async fn visit(state: &mut ClientState, remote: &Remote) {
    let name = remote.to_string();
    let mut endpoints = match transport::resolve(remote).await {
        Ok(endpoints) => endpoints,
        Err(fault) => return state.failed(&name, &fault),
    };
    fastrand::shuffle(&mut endpoints);
    let has_alternatives = endpoints.len() > 1 || state.config.remotes.list.len() > 1;
    for endpoint in &endpoints {
        match timeout(state.rotation.patience(), transport::connect(endpoint, state.config.tls.as_ref())).await {
            Ok(Ok(stream)) => {
                let link = Link::spawn(stream, &state.config);
                Session::run(state, link, &name, has_alternatives).await;
            }
            Ok(Err(fault)) => state.failed(&name, &fault),
            Err(_) => state.failed(&name, &Fault::new("the server does not answer")),
        }
        if state.rotation.was_ready() {
            break;
        }
    }
}
