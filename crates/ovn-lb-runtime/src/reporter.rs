//! Gets records to Octavia: many load balancers in one message, one large report in several.

use std::sync::Arc;
use std::time::Duration;

use backon::BackoffBuilder;
use futures::future::join_all;
use ovn_lb_core::{Object, ProvisioningStatus, Record};
use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::batch::Batcher;
use crate::errors::{ReportError, backoff};
use crate::lease::Lease;
use crate::services::Octavia;

/// Roughly the milliseconds that Octavia spends on one message, and on each kind of record.
/// These are its own socket's, which any message may have to take. To the resident reporter, size hardly matters.
const MESSAGE_COST: usize = 5000;
const DELETION_COST: usize = 200;
const UPDATE_COST: usize = 4;
const PARALLEL_MESSAGES: usize = 4;
/// One request takes half of them at most, so that others need not wait for it.
const PARALLEL_PIECES: usize = PARALLEL_MESSAGES / 2;

struct Piece {
    records: Vec<Record>,
    /// It must not leave later.
    deadline: Option<Instant>,
}

/// What is left of a piece, and why.
type Failure = (Vec<Record>, ReportError);
type Outcome = Result<(), Failure>;

pub struct Reporter {
    octavia: Arc<dyn Octavia>,
    /// Apart, so that no request waits behind a storm of health reports.
    releases: Batcher<Piece, Outcome>,
    health: Batcher<Piece, Outcome>,
    /// Each report that needs several messages holds a clone.
    long_reports: Arc<()>,
}

fn cost(record: &Record) -> usize {
    if record.provisioning == Some(ProvisioningStatus::Deleted) { DELETION_COST } else { UPDATE_COST }
}

/// How many of the first records fit in one message.
fn fitting(records: &[Record], budget: usize) -> usize {
    let mut total = 0;
    let fitting = records.iter().take_while(|record| {
        total += cost(record);
        total <= budget
    });
    fitting.count()
}

/// Splits off one message's worth from the front. Parents come last in a report, so they are released last.
fn next_piece(records: &mut Vec<Record>, budget: usize) -> Vec<Record> {
    records.drain(..fitting(records, budget)).collect()
}

/// The pieces that may be under way together. Members come first, and are nobody's parents, so their order is free.
fn next_pieces(records: &mut Vec<Record>, budget: usize) -> Vec<Vec<Record>> {
    let is_member = |record: &Record| matches!(record.object, Object::Member(_));
    let mut pieces = vec![next_piece(records, budget)];
    while pieces.len() < PARALLEL_PIECES && records[..fitting(records, budget)].last().is_some_and(is_member) {
        pieces.push(next_piece(records, budget));
    }
    pieces
}

impl Reporter {
    pub fn new(octavia: Arc<dyn Octavia>) -> Self {
        let batcher = || Batcher::new(PARALLEL_MESSAGES, MESSAGE_COST);
        Self { octavia, releases: batcher(), health: batcher(), long_reports: Arc::new(()) }
    }

    /// Sends operating statuses. They may be sent again, so the caller retries.
    pub async fn send_health(&self, mut records: Vec<Record>) -> Result<(), ReportError> {
        while !records.is_empty() {
            match self.submit(next_piece(&mut records, MESSAGE_COST), None).await {
                Ok(()) => {}
                Err((rest, error)) if error.is_unknown_object() => {
                    warn!("{error}");
                    records.splice(..0, rest.into_iter().skip(1));
                }
                Err((_, error)) => return Err(error),
            }
        }
        Ok(())
    }

    /// Ends a request. On an error the rest is left to the leader: what may have arrived is never sent again.
    pub async fn release(&self, mut records: Vec<Record>, lease: &mut Lease) -> Result<(), ReportError> {
        let mut pauses = backoff(Duration::from_secs(2)).build();
        let mut last_error = ReportError::not_sent("the time for the request ran out");
        let _counted = (records.iter().map(cost).sum::<usize>() > 2 * DELETION_COST).then(|| self.long_reports.clone());
        while !records.is_empty() {
            if !lease.holds(&*self.octavia).await {
                return Err(last_error);
            }
            let mut must_wait = false;
            for (rest, error) in
                self.submit_together(next_pieces(&mut records, self.fair_share()), lease).await.into_iter().rev()
            {
                if matches!(error, ReportError::Unknown(_)) {
                    return Err(error);
                }
                warn!(peer = error.peer(), "cannot report yet: {error}");
                if error.is_unknown_object() {
                    records.splice(..0, rest.into_iter().skip(1));
                } else {
                    // A fault of Octavia's database. Parents are not released over a child that stays locked.
                    records.splice(..0, rest);
                    (last_error, must_wait) = (error, true);
                }
            }
            if must_wait {
                sleep(pauses.next().unwrap_or_default()).await;
            }
        }
        Ok(())
    }

    /// The size of a piece with which every report under way gets a turn well within its lease.
    fn fair_share(&self) -> usize {
        let pieces = PARALLEL_PIECES * (Arc::strong_count(&self.long_reports) - 1).max(1);
        (MESSAGE_COST * PARALLEL_MESSAGES / pieces).clamp(DELETION_COST, MESSAGE_COST)
    }

    /// Returns what is left of the pieces that failed. The lease counts from the last one that was accepted.
    async fn submit_together(&self, pieces: Vec<Vec<Record>>, lease: &mut Lease) -> Vec<Failure> {
        let deadline = Some(lease.ends);
        let submit = async |piece| self.submit(piece, deadline).await.map(|()| Instant::now());
        let outcomes = join_all(pieces.into_iter().map(submit)).await;
        if let Some(accepted) = outcomes.iter().flatten().max() {
            *lease = Lease::since(*accepted);
        }
        outcomes.into_iter().filter_map(Result::err).collect()
    }

    async fn submit(&self, records: Vec<Record>, deadline: Option<Instant>) -> Outcome {
        let weight = records.iter().map(cost).sum();
        let batcher = if deadline.is_some() { &self.releases } else { &self.health };
        let outcome = batcher.submit(Piece { records, deadline }, weight, |pieces| self.send(pieces)).await;
        outcome.unwrap_or_else(|| Err((Vec::new(), ReportError::Unknown("the sender was stopped".into()))))
    }

    /// Octavia stops at the first record that it refuses. That record's piece fails, and the others go on.
    async fn send(&self, mut pieces: Vec<Piece>) -> Vec<Outcome> {
        let mut errors: Vec<Option<ReportError>> = vec![None; pieces.len()];
        loop {
            let mut message = Vec::new();
            for (piece, error) in pieces.iter().zip(&mut errors).filter(|(_, error)| error.is_none()) {
                if piece.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                    *error = Some(ReportError::not_sent("the report waited too long"));
                } else {
                    message.extend(&piece.records);
                }
            }
            message.sort_by_key(|record: &Record| record.object);
            let outcome = if message.is_empty() { Ok(()) } else { self.octavia.report(&message).await };
            let refused = match &outcome {
                Err(ReportError::Refused { id, .. }) => message.iter().map(|it| it.object).find(|it| it.uuid() == *id),
                _ => None,
            };
            for (piece, error) in pieces.iter_mut().zip(&mut errors).filter(|(_, error)| error.is_none()) {
                match (refused, &outcome) {
                    (Some(refused), _) => {
                        piece.records.retain(|record| record.object >= refused);
                        if piece.records.first().is_some_and(|record| record.object == refused) {
                            *error = outcome.clone().err();
                        }
                    }
                    (None, Ok(())) => piece.records.clear(),
                    (None, Err(stray @ ReportError::Refused { .. })) => {
                        *error = Some(ReportError::Unknown(stray.to_string()))
                    }
                    (None, Err(failure)) => *error = Some(failure.clone()),
                }
            }
            if refused.is_none() {
                let outcome = |(piece, error): (Piece, Option<_>)| match error {
                    Some(error) if !piece.records.is_empty() => Err((piece.records, error)),
                    _ => Ok(()),
                };
                return pieces.into_iter().zip(errors).map(outcome).collect();
            }
        }
    }
}
