//! Sends reports apart from the jobs that made them, so that a slow Octavia holds up no change in OVN.

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use ovn_lb_core::Report;
use ovn_lb_runtime::errors::ReportError;
use ovn_lb_runtime::lease::Lease;
use tokio::time::Instant;
use tracing::{Instrument, Span, info, warn};

use crate::agent::Agent;
use crate::metrics::Ending;
use crate::queue::{Lane, Laned, Queue};

/// What a report is for.
pub(crate) enum Occasion {
    Health,
    Request {
        method: String,
        committed: Instant,
        ending: Ending,
        lease: Lease,
    },
    /// With the `Graph::progress` at which the request was stuck.
    Recovery {
        progress: u64,
    },
}

pub(crate) struct Letter {
    report: Report,
    occasion: Occasion,
    span: Span,
}

impl Laned for Letter {
    fn lane(&self) -> Lane {
        if self.report.ends_request() { Lane::Request } else { Lane::Event }
    }
}

/// One report at a time for each load balancer.
#[derive(Default)]
pub(crate) struct Outbox {
    pub queue: Queue<Letter>,
}

impl Outbox {
    /// Health does not wait behind another report. The end of that one wakes the load balancer, for fresher statuses.
    pub fn post(&self, report: Report, occasion: Occasion) {
        if report.ends_request() || !self.queue.has_job_for(report.id) {
            self.queue.push(report.id, Letter { report, occasion, span: Span::current() });
        }
    }
}

/// Sends for ever.
pub(crate) async fn deliver(agent: &Agent) {
    let (queue, mut sending) = (&agent.outbox.queue, FuturesUnordered::new());
    loop {
        for (id, Letter { report, occasion, span }) in queue.take() {
            sending.push(async move {
                let is_delivered = send(agent, &report, occasion).instrument(span).await;
                queue.finish(id);
                agent.cloud.world.edit(|world, now| world.reported(report, is_delivered, now));
            });
        }
        tokio::select! {
            biased;
            Some(()) = sending.next() => {}
            () = queue.changed() => {}
        }
        tokio::task::coop::consume_budget().await;
    }
}

/// Returns whether the report has arrived.
async fn send(agent: &Agent, report: &Report, occasion: Occasion) -> bool {
    let Agent { cloud, metrics, .. } = agent;
    let records = report.records.clone();
    let complain = |what: &str, cause: &ReportError| warn!(peer = cause.peer(), "{what}: {cause}");
    match occasion {
        Occasion::Health => {
            let outcome = cloud.reporter.send_health(records).await;
            outcome.inspect_err(|cause| complain("cannot report its statuses yet", cause)).is_ok()
        }
        Occasion::Request { method, committed, mut ending, mut lease } => {
            let outcome = cloud.reporter.release(records, &mut lease).await;
            if let Err(cause) = &outcome {
                complain(&format!("the report of {method} is left for the leader to finish"), cause);
                ending = Ending::GivenUp;
            } else if ending == Ending::Done {
                info!("{method} done in {:.2?}", committed.elapsed());
            }
            metrics.request_ended(&method, ending, Some(committed.elapsed()));
            outcome.is_ok()
        }
        Occasion::Recovery { progress } => {
            let outcome = cloud.reporter.release(records, &mut Lease::since(Instant::now())).await;
            if outcome.is_ok() {
                agent.progress.lock().recovered.push((report.id, progress));
                metrics.recoveries.inc();
                warn!("finished a request that nobody else had finished");
            }
            outcome.inspect_err(|cause| complain("cannot finish its stuck request yet", cause)).is_ok()
        }
    }
}
