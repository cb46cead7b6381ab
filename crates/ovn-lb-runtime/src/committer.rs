//! Sends the plans that are ready together as one transaction.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ovn_lb_core::{Plan, transaction};
use ovsdb_proto::TransactError;

use crate::batch::Batcher;
use crate::errors::{CallError, Peer, Setback};
use crate::outage::Outage;
use crate::ovn::remote_of;
use crate::services::Database;

/// About this many bytes of plans go into one transaction.
const TRANSACTION_SIZE: usize = 16 << 20;

type Outcome = Result<(), TransactError>;

pub struct Committer {
    database: Arc<dyn Database>,
    /// Apart, so that no request waits behind a flood of events.
    awaited: Batcher<Plan, Outcome>,
    others: Batcher<Plan, Outcome>,
    failed_guards: AtomicU64,
    outage: Outage,
}

impl Committer {
    pub fn new(database: Arc<dyn Database>) -> Self {
        let batcher = || Batcher::new(1, TRANSACTION_SIZE);
        Self {
            database,
            awaited: batcher(),
            others: batcher(),
            failed_guards: 0.into(),
            outage: Outage::of("Northbound"),
        }
    }

    pub fn require_northbound(&self) -> Result<(), CallError> {
        let outcome = remote_of(&*self.database).map(drop).map_err(CallError::of_northbound);
        self.outage.note(Peer::Northbound, &outcome);
        outcome
    }

    /// Waits until the replica has seen all that was committed before.
    pub async fn catch_up(&self) -> Result<(), CallError> {
        self.database.transact(Vec::new()).await.map_err(CallError::of_northbound)
    }

    /// How many plans have failed a guard.
    pub fn failed_guards(&self) -> u64 {
        self.failed_guards.load(Ordering::Relaxed)
    }

    /// Returns false if a guard has failed.
    pub async fn commit(&self, plan: Plan) -> Result<bool, Setback> {
        if !plan.must_be_sent() {
            return Ok(true);
        }
        let (batcher, size) = (if plan.is_awaited() { &self.awaited } else { &self.others }, plan.size());
        match batcher.submit(plan, size, |plans| self.send(plans)).await {
            Some(Ok(())) => Ok(true),
            None | Some(Err(TransactError::Conflict { .. })) => {
                self.failed_guards.fetch_add(1, Ordering::Relaxed);
                Ok(false)
            }
            Some(Err(error @ TransactError::Refused { .. })) => Err(Setback::Refusal(format!("Northbound: {error}"))),
            Some(Err(error)) => Err(CallError::of_northbound(error).into()),
        }
    }

    /// A transaction that fails for one plan's sake is halved until that plan stands alone.
    async fn send(&self, plans: Vec<Plan>) -> Vec<Outcome> {
        let (mut outcomes, mut unsent) = (Vec::with_capacity(plans.len()), vec![plans.as_slice()]);
        while let Some(part) = unsent.pop() {
            match self.database.transact(transaction(part)).await {
                Err(TransactError::Conflict { .. } | TransactError::Refused { .. }) if part.len() > 1 => {
                    let (first, second) = part.split_at(part.len() / 2);
                    unsent.extend([second, first]);
                }
                outcome => outcomes.extend(std::iter::repeat_n(outcome, part.len())),
            }
        }
        outcomes
    }
}
