//! The difference between the rows and what is wanted, as guarded operations.

mod balancer;
mod excerpts;
mod finding;
mod groups;
mod mappings;
mod operations;
mod row;

use std::collections::BTreeMap;

use ovsdb_proto::{Atom, Condition, Datum, Mutation, Mutator, Operation};
use uuid::Uuid;

pub use self::balancer::{diff, diff_attachments, diff_deletion};
pub use self::finding::{Fault, Finding};
pub use self::mappings::bracket_mappings;
use crate::LoadBalancerId;
use crate::northbound::rows::{ROUTER, SWITCH};

/// What must be written for one load balancer. It is empty when nothing is wrong.
#[derive(Clone, Debug)]
pub struct Plan {
    id: LoadBalancerId,
    findings: Vec<Finding>,
    /// The rows are as they were read.
    guards: Vec<Operation>,
    /// There are no other rows of this name. The server scans the table for it, so it is sent only where it matters.
    census: Operation,
    sends_census: bool,
    operations: Vec<Operation>,
    moves: Vec<Move>,
}

/// One row joins or leaves one switch or router.
#[derive(Clone, Debug)]
struct Move {
    carrier: Uuid,
    is_router: bool,
    attach: bool,
    row: Atom,
}

impl Plan {
    /// The load balancer.
    pub fn id(&self) -> LoadBalancerId {
        self.id
    }

    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        self.operations.is_empty() && self.moves.is_empty()
    }

    /// What is wrong, in an operator's words.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Makes the transaction fail unless the load balancer has exactly the rows that were read, even if it is empty.
    ///
    /// A request needs this, since the replica that it was planned from may lag.
    #[must_use]
    pub fn guard_row_set(self) -> Self {
        Self { sends_census: true, ..self }
    }
}

/// The operations that carry out several plans, for different load balancers, all or none.
///
/// If a guard fails, nothing is written: plan again from the updated replica.
pub fn transaction<'a>(plans: impl IntoIterator<Item = &'a Plan>) -> Vec<Operation> {
    let (mut operations, mut writes, mut moves) = (Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for plan in plans {
        operations.extend(plan.guards.iter().chain(plan.sends_census.then_some(&plan.census)).cloned());
        writes.extend(plan.operations.iter().cloned());
        for Move { carrier, is_router, attach, row } in &plan.moves {
            moves.entry((*carrier, *is_router, *attach)).or_default().push(row.clone());
        }
    }
    operations.append(&mut writes);
    // By mutation and unguarded: other load balancers and Neutron share this column.
    operations.extend(moves.into_iter().map(|((carrier, is_router, attach), rows)| Operation::Mutate {
        table: if is_router { ROUTER } else { SWITCH }.into(),
        conditions: vec![Condition::uuid(carrier)],
        mutations: vec![Mutation {
            column: "load_balancer".into(),
            mutator: if attach { Mutator::Insert } else { Mutator::Delete },
            value: Datum::Set(rows),
        }],
    }));
    operations
}
