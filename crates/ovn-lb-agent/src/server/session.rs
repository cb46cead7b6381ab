//! One connection, which stands for one of Octavia's database transactions.

use std::sync::Arc;
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use ovn_lb_core::LoadBalancerId;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::UnixStream;
use tokio::time::{Instant, timeout};
use tokio_util::codec::{Framed, LinesCodec, LinesCodecError};
use tracing::{Instrument, info, info_span, warn};

use super::admission::Admissions;
use super::protocol::{self, Failure, MAX_LINE, Message};
use super::vip_ports::{Abandoned, VipRequest};
use crate::job::{Job, Request};
use crate::metrics::Ending;

/// How long Octavia may take between two words. Creating thousands of members takes it minutes.
const IDLE: Duration = Duration::from_secs(600);
const WRITE: Duration = Duration::from_secs(10);
/// Octavia makes one call in a transaction.
const MAX_CALLS: usize = 16;

/// What has been accepted and waits for Octavia's commit.
pub struct Session {
    admissions: Arc<Admissions>,
    requests: Vec<Request>,
    /// The load balancers for which ports were asked for, and whether Neutron answered every time.
    ports: Vec<(LoadBalancerId, bool)>,
}

pub(super) async fn run(admissions: Arc<Admissions>, stream: UnixStream) {
    let mut lines = Framed::new(stream, LinesCodec::new_with_max_length(MAX_LINE));
    let mut session = Session::new(admissions);
    while let Ok(Some(line)) = timeout(IDLE, lines.next()).await {
        let reply = match &line {
            Ok(line) => session.handle(line).await,
            Err(LinesCodecError::Io(_)) => break,
            Err(LinesCodecError::MaxLineLengthExceeded) => {
                let message = format!("the request is larger than the OVN provider's limit of {} MiB", MAX_LINE >> 20);
                Some(protocol::reply(Err(Failure::new(message))))
            }
        };
        let Some(reply) = reply else { return };
        if !matches!(timeout(WRITE, lines.send(reply)).await, Ok(Ok(()))) {
            break;
        }
        if line.is_err() {
            // The peer reads only when it has written all, so the rest is taken and thrown away.
            let _ = timeout(WRITE, tokio::io::copy(&mut lines.into_inner(), &mut tokio::io::sink())).await;
            break;
        }
    }
    session.hang_up();
}

pub(super) fn turn_away(stream: &UnixStream, limit: usize) {
    let message = format!("the OVN provider's agent is serving {limit} calls already; try again");
    warn!("{message}");
    let _ = socket2::SockRef::from(stream).send((protocol::reply(Err(Failure::new(message))) + "\n").as_bytes());
}

impl Session {
    pub fn new(admissions: Arc<Admissions>) -> Self {
        Self { admissions, requests: Vec::new(), ports: Vec::new() }
    }

    /// Returns the reply, or `None` when the transaction has ended.
    pub async fn handle(&mut self, line: &str) -> Option<String> {
        let message = match Message::parse(line) {
            Ok(message) => message,
            Err(failure) => return Some(protocol::reply(Err(failure))),
        };
        match message.call.as_str() {
            "commit" => self.commit(Instant::now() - message.age().min(IDLE)),
            "rollback" => self.roll_back(),
            _ => {
                let span = info_span!("call", request_id = message.request_id.as_deref());
                return Some(protocol::reply(self.call(&message).instrument(span).await));
            }
        }
        None
    }

    async fn call(&mut self, message: &Message<'_>) -> Result<Value, Failure> {
        #[derive(Deserialize)]
        struct Release {
            loadbalancer_id: LoadBalancerId,
        }
        if self.requests.len() + self.ports.len() >= MAX_CALLS {
            return Err(Failure::new(format!("more than {MAX_CALLS} calls in one transaction")));
        }
        match message.call.as_str() {
            "status" => Ok((self.admissions.status)().await),
            "release_vip_ports" => {
                let Release { loadbalancer_id } = serde_json::from_str(message.arguments())?;
                self.admissions.vip_ports.abandon(loadbalancer_id, Abandoned::Unanswered);
                Ok(json!({}))
            }
            "create_vip_port" => {
                let request: VipRequest = serde_json::from_str(message.arguments())?;
                let outcome = self.admissions.vip_ports.create(&request).await;
                let was_answered = outcome.as_ref().err().is_none_or(|error| error.is_refusal());
                self.ports.push((request.loadbalancer_id, was_answered));
                outcome
                    .map_err(Failure::from)
                    .inspect_err(|failure| self.admissions.count_refusal(&message.call, failure))
            }
            method => {
                let admitted = self.admissions.admit(method, message.arguments()).await;
                let (id, call, subnets) =
                    admitted.inspect_err(|failure| self.admissions.count_refusal(method, failure))?;
                let (method, request_id) = (method.into(), message.request_id.clone());
                self.requests.push(Request { id, method, call, request_id, committed: Instant::now() });
                Ok(json!({"check_subnets": subnets}))
            }
        }
    }

    fn commit(&mut self, committed: Instant) {
        self.ports.clear();
        for request in self.requests.drain(..) {
            let request = Request { committed, ..request };
            self.admissions.agent.queue.push(request.id, Job::Request(Box::new(request)));
        }
    }

    fn roll_back(&mut self) {
        for request in self.requests.drain(..) {
            info!("Octavia rolled back {} for load balancer {}", request.method, request.id);
            self.admissions.agent.metrics.request_ended(&request.method, Ending::RolledBack, None);
        }
        self.abandon_ports(Abandoned::RolledBack);
    }

    /// The driver went without a word. If Octavia did commit, the leader finds the request.
    pub fn hang_up(mut self) {
        for request in self.requests.drain(..) {
            warn!("no word whether Octavia committed {} for load balancer {}", request.method, request.id);
            self.admissions.agent.metrics.request_ended(&request.method, Ending::GivenUp, None);
        }
        self.abandon_ports(Abandoned::Unanswered);
    }

    fn abandon_ports(&mut self, how: Abandoned) {
        for (id, was_answered) in self.ports.drain(..) {
            self.admissions.vip_ports.abandon(id, if was_answered { how } else { Abandoned::Unanswered });
        }
    }
}
