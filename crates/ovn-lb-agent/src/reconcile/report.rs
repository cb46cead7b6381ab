//! Gets records to Octavia: many load balancers in one message, one large report in several.

use std::sync::Arc;
use std::time::Duration;

use ovn_lb_core::{Object, Provisioning, Record};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::warn;

use super::backoff;
use crate::batch::Batcher;
use crate::services::{Octavia, ReportError};

/// How long a request stays its owner's without progress. The sweep waits half as long again.
const LEASE: Duration = Duration::from_secs(20);
/// By how much a lease is stretched each time that the sweep proves unable to take over.
const EXTENSION: Duration = Duration::from_secs(5);
/// Roughly the milliseconds that Octavia spends on one message, and on each kind of record.
const MESSAGE_COST: usize = 5000;
const DELETION_COST: usize = 100;
const UPDATE_COST: usize = 4;
const PARALLEL_MESSAGES: usize = 4;
/// A refusal may be a passing fault of Octavia's database, so a record is dropped only after this many.
const REFUSALS: usize = 3;

/// The right to report on a request. A late `ACTIVE` would unlock the next one.
pub(super) struct Lease {
    ends: Instant,
}

impl Lease {
    pub fn since(start: Instant) -> Self {
        Self { ends: start + LEASE }
    }

    /// Past its end it still holds while the REST API cannot be used, since no sweep can take over then.
    pub async fn holds(&mut self, octavia: &dyn Octavia) -> bool {
        if Instant::now() < self.ends {
            return true;
        }
        let Err(cause) = octavia.sees_all_projects().await else { return false };
        warn!("keeping the request, since recovery is off: {cause}");
        self.ends = Instant::now() + EXTENSION;
        true
    }

    pub async fn lapse(&mut self, octavia: &dyn Octavia) {
        while self.holds(octavia).await {
            sleep_until(self.ends).await;
        }
    }
}

struct Piece {
    records: Vec<Record>,
    /// It must not leave later.
    deadline: Option<Instant>,
}

/// What is left of a piece, and why.
type Outcome = Result<(), (Vec<Record>, ReportError)>;

pub(super) struct Reporter {
    octavia: Arc<dyn Octavia>,
    batcher: Batcher<Piece, Outcome>,
}

fn cost(record: &Record) -> usize {
    if record.provisioning == Some(Provisioning::Deleted) { DELETION_COST } else { UPDATE_COST }
}

/// Splits off one message's worth from the front. Parents come last in a report, so they are released last.
fn next_piece(records: &mut Vec<Record>) -> Vec<Record> {
    let mut total = 0;
    let fitting = records.iter().take_while(|record| {
        total += cost(record);
        total <= MESSAGE_COST
    });
    let count = fitting.count();
    records.drain(..count).collect()
}

impl Reporter {
    pub fn new(octavia: Arc<dyn Octavia>) -> Self {
        Self { octavia, batcher: Batcher::new(PARALLEL_MESSAGES, MESSAGE_COST) }
    }

    /// Sends operating statuses. They may be sent again, so the caller retries.
    pub async fn tell(&self, mut records: Vec<Record>) -> Result<(), ReportError> {
        let mut refusal = Ok(());
        while !records.is_empty() {
            match self.submit(next_piece(&mut records), None).await {
                Ok(()) => {}
                Err((mut rest, error @ ReportError::Refused { .. })) => {
                    // Rows may name a listener that Octavia no longer has, and that will not pass.
                    let is_listener = matches!(rest.remove(0).object, Object::Listener(_));
                    if is_listener {
                        warn!("{error}")
                    } else {
                        refusal = Err(error)
                    }
                    records.splice(..0, rest);
                }
                Err((_, error)) => return Err(error),
            }
        }
        refusal
    }

    /// Ends a request. On an error the rest is left to the sweep: what may have arrived is never sent again.
    pub async fn release(&self, mut records: Vec<Record>, lease: &mut Lease) -> Result<(), ReportError> {
        let (mut pauses, mut refusals) = (backoff(Duration::from_secs(2)), 0);
        let mut last_error = ReportError::NotSent("the time for the request ran out".into());
        while !records.is_empty() {
            if !lease.holds(&*self.octavia).await {
                return Err(last_error);
            }
            let (mut rest, error) = match self.submit(next_piece(&mut records), Some(lease.ends)).await {
                Ok(()) => {
                    *lease = Lease::since(Instant::now());
                    continue;
                }
                Err((_, error @ ReportError::Unknown(_))) => return Err(error),
                Err(failure) => failure,
            };
            warn!("cannot report yet: {error}");
            refusals += usize::from(matches!(error, ReportError::Refused { .. }));
            if refusals == REFUSALS {
                // Parents must not be released over a child that stays locked, unless Octavia does not know that child.
                if !matches!(rest.remove(0).object, Object::Listener(_)) {
                    return Err(error);
                }
                refusals = 0;
            }
            records.splice(..0, rest);
            last_error = error;
            sleep(pauses.next().unwrap_or_default()).await;
        }
        Ok(())
    }

    async fn submit(&self, records: Vec<Record>, deadline: Option<Instant>) -> Outcome {
        let weight = records.iter().map(cost).sum();
        let outcome = self.batcher.submit(Piece { records, deadline }, weight, |pieces| self.send(pieces)).await;
        outcome.unwrap_or_else(|| Err((Vec::new(), ReportError::Unknown("the sender was stopped".into()))))
    }

    /// Octavia stops at the first record that it refuses. That record's piece fails, and the others go on.
    async fn send(&self, mut pieces: Vec<Piece>) -> Vec<Outcome> {
        let mut errors: Vec<Option<ReportError>> = vec![None; pieces.len()];
        loop {
            let mut message = Vec::new();
            for (piece, error) in pieces.iter().zip(&mut errors).filter(|(_, error)| error.is_none()) {
                if piece.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                    *error = Some(ReportError::NotSent("the report waited too long".into()));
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
