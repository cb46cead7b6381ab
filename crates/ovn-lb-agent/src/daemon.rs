//! The running agent: its parts, and its start and end.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use crate::cloud::Cloud;
use crate::config::Config;
use crate::leader::Leader;
use crate::operate::{Observer, endpoint};
use crate::server::{Desk, Server};

/// How long accepted requests get to finish at the end. The sweep takes over any that do not.
const DRAIN: Duration = Duration::from_secs(3);

/// Runs until SIGTERM or SIGINT, or with `exit_with_stdin` until standard input closes.
pub(crate) async fn run(config: &Config, exit_with_stdin: bool) -> Result<(), String> {
    let told_to_stop = stop_request(exit_with_stdin).map_err(|error| format!("cannot handle signals: {error}"))?;
    let path = &config.sockets.agent;
    let server = Server::bind(path).map_err(|error| format!("cannot listen on {}: {error}", path.display()))?;
    let metrics = match config.agent.metrics_address {
        Some(address) => Some(TcpListener::bind(address).await.map_err(|error| {
            format!("cannot listen on {address}, which [ovn] metrics_host and metrics_port name: {error}")
        })?),
        None => None,
    };
    info!("version {} is listening on {}", env!("CARGO_PKG_VERSION"), path.display());

    let Cloud { reconciler, ovn } = Cloud::new(config);
    let observer = Arc::new(Observer::new(reconciler.clone(), ovn.clone()));
    let status = observer.clone();
    let desk = Arc::new(Desk::new(reconciler.clone(), move || serde_json::json!(status.status())));
    let leader = Leader {
        reconciler: &reconciler,
        standing: &observer.standing,
        maintenance_interval: config.agent.maintenance_interval,
    };
    let (leading, sessions) = (watch::Sender::new(false), TaskTracker::new());
    if let Some(listener) = metrics {
        tokio::spawn(endpoint::serve(listener, observer.clone()));
    }

    let duties = async {
        let ready = async {
            let _ = ovn
                .northbound
                .state()
                .wait_for(|state| matches!(state, ovsdb_proto::ConnectionState::Ready { .. }))
                .await;
            let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
        };
        let election = ovn.stand_for_election(&leading);
        tokio::join!(server.serve(&desk, &sessions), election, leader.serve(leading.subscribe()), ready);
    };
    let lifetime = async {
        tokio::select! {
            () = duties => {}
            () = told_to_stop => {}
        }
        info!("stopping");
        let _ = sd_notify::notify(&[sd_notify::NotifyState::Stopping]);
        reconciler.set_leading(false);
        let drained = async {
            while !sessions.is_empty() || reconciler.world.queue.requests() > 0 || desk.has_rollbacks() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        if tokio::time::timeout(DRAIN, drained).await.is_err() {
            warn!("unfinished requests are left to the next leader's sweep");
        }
    };
    tokio::select! {
        () = lifetime => {}
        _ = async { tokio::join!(reconciler.work(), desk.clean_up_abandoned()) } => {}
    }
    Ok(())
}

fn stop_request(exit_with_stdin: bool) -> std::io::Result<impl Future<Output = ()>> {
    let signalled = crate::cli::stop_signal()?;
    // Log rotation sends it to all of Octavia's processes. The log file is reopened without it.
    let _ = signal(SignalKind::hangup())?;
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
