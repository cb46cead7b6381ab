//! The running agent: its parts, and its start and end.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use crate::agent::Agent;
use crate::leader::Duties;
use crate::server::{Admissions, Server};
use crate::state::State;
use crate::statistics::{self, Books};
use crate::{leader, metrics_endpoint, worker};
use ovn_lb_runtime::chassis;
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::config::{Config, MeterConfig};
use ovn_lb_runtime::openstack::OctaviaClient;
use ovn_lb_runtime::ovn::becomes;
use ovn_lb_runtime::program::VERSION;

/// How long accepted requests get to finish at the end. The leader takes over any that do not.
const DRAIN: Duration = Duration::from_secs(3);

/// Runs until SIGTERM or SIGINT, or with `exit_with_stdin` until standard input closes.
pub(crate) async fn run(config: &Config, exit_with_stdin: bool) -> Result<(), String> {
    let told_to_stop = stop_request(exit_with_stdin).map_err(|error| format!("cannot handle signals: {error}"))?;
    let mut hangups = signal(SignalKind::hangup()).map_err(|error| format!("cannot handle signals: {error}"))?;
    let path = &config.sockets.agent;
    let mut server = Server::bind(path).map_err(|error| format!("cannot listen on {}: {error}", path.display()))?;
    let metrics = match config.agent.metrics_address {
        Some(address) => Some(TcpListener::bind(address).await.map_err(|error| {
            format!("cannot listen on {address}, which [ovn] metrics_host and metrics_port name: {error}")
        })?),
        None => None,
    };
    let mut for_meters = None;
    if let MeterConfig { keys, address, .. } = &config.meters
        && !keys.is_empty()
    {
        for_meters = Some(TcpListener::bind(address).await.map_err(|error| {
            format!("cannot listen on {address}, which [ovn] meter_host and meter_port name: {error}")
        })?);
    }
    info!("version {VERSION} is listening on {}", path.display());

    let octavia = Arc::new(OctaviaClient::new(config));
    let agent = Agent::new(|alarm| Cloud::connect(config, alarm, octavia.clone()));
    let books = Books::new(&agent.cloud, octavia);
    let state = Arc::new(State::new(agent.clone(), books.clone()));
    let shown = state.clone();
    let admissions = Arc::new(Admissions::new(agent.clone(), move || {
        let shown = shown.clone();
        Box::pin(async move { serde_json::json!(shown.fresh_status().await) })
    }));
    let sessions = TaskTracker::new();
    let leaders_duties = Duties {
        maintenance_interval: config.agent.maintenance_interval,
        count_with: metrics.is_some().then_some(config),
        books: for_meters.is_some().then(|| books.clone()),
    };
    if let Some(listener) = for_meters {
        tokio::spawn(statistics::listener::serve(listener, config.meters.keys.clone().into(), books.clone()));
    }
    if let Some(listener) = metrics {
        tokio::spawn(metrics_endpoint::serve(listener, state.clone()));
    }

    let duties = async {
        let ready = async {
            becomes(&*agent.cloud.services.northbound, true).await;
            let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
        };
        let read_credentials = async {
            while hangups.recv().await.is_some() {
                config.logins.read_again();
                state.access.look_again().await;
            }
        };
        tokio::join!(
            read_credentials,
            state.access.keep_trying(&agent.cloud),
            server.serve(&admissions, &sessions),
            leader::run(&agent, leaders_duties),
            ready,
            chassis::follow(&agent.cloud)
        );
    };
    let lifetime = async {
        tokio::select! {
            () = duties => {}
            () = told_to_stop => {}
        }
        info!("stopping");
        let _ = sd_notify::notify(&[sd_notify::NotifyState::Stopping]);
        agent.set_leading(false);
        let drained = async {
            while !sessions.is_empty()
                || agent.requests() > 0
                || admissions.vip_ports.has_rollbacks()
                || books.is_posting()
            {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        if tokio::time::timeout(DRAIN, drained).await.is_err() {
            warn!("unfinished requests are left for the next leader to finish");
        }
    };
    tokio::select! {
        () = lifetime => {}
        _ = async { tokio::join!(worker::work(&agent), admissions.vip_ports.clean_up_abandoned()) } => {}
    }
    Ok(())
}

fn stop_request(exit_with_stdin: bool) -> std::io::Result<impl Future<Output = ()>> {
    let signalled = ovn_lb_runtime::program::stop_signal()?;
    let (tell_closed, closed) = oneshot::channel();
    if exit_with_stdin {
        std::thread::Builder::new().spawn(|| {
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            let _ = tell_closed.send(());
        })?;
    }
    Ok(async move {
        tokio::select! {
            () = signalled => {}
            Ok(()) = closed => {}
        }
    })
}
