//! The difference between the rows and what is wanted, as guarded operations.

pub(crate) mod balancer;
mod excerpts;
pub(crate) mod finding;
mod groups;
mod guards;
pub(crate) mod mappings;
mod operations;
pub(crate) mod reflush;
mod row;

use std::collections::BTreeMap;

use ovsdb_proto::{Atom, Condition, Datum, Mutation, Mutator, Operation};
use uuid::Uuid;

use self::finding::Finding;
use self::guards::ReadRow;
use crate::ovn::northbound::leavers::Leavers;
use crate::ovn::northbound::rows::{BALANCER, BalancerRow, ROUTER, SWITCH};
use crate::spec::LoadBalancerId;

/// What must be written for one load balancer. It is empty when nothing is wrong.
#[derive(Clone, Debug)]
pub struct Plan {
    id: LoadBalancerId,
    findings: Vec<Finding>,
    /// The rows must still be as they were read.
    read: Vec<ReadRow>,
    /// What else must still hold.
    guards: Vec<Operation>,
    /// Rows come or go.
    needs_census: bool,
    /// Octavia waits for it, so it is sent even if it is empty: the replica may lag, and only the guards show that.
    pub(crate) is_awaited: bool,
    /// The census is left out, since [`World::committed`](crate::World::committed) looks at the rows afterwards.
    pub(crate) is_verified_later: bool,
    /// How many members the rows hold.
    members: usize,
    operations: Vec<Operation>,
    rewrites: Vec<Rewrite>,
    moves: Vec<Move>,
    pub(crate) leavers: Leavers,
}

/// A row's new columns. They are most of a usual plan, and so are spelt out only for a transaction.
#[derive(Clone, Debug)]
struct Rewrite {
    uuid: Uuid,
    row: BalancerRow,
    checks: Vec<Atom>,
}

impl Rewrite {
    fn operation(&self) -> Operation {
        operations::update(BALANCER, self.uuid, operations::balancer_columns(&self.row, self.checks.clone()))
    }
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
        self.operations.is_empty() && self.rewrites.is_empty() && self.moves.is_empty()
    }

    /// What is wrong, in an operator's words.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// About how many bytes it adds to a transaction.
    pub fn size(&self) -> usize {
        2048 + 256 * self.members
    }

    /// Whether a tenant waits for it.
    pub fn is_awaited(&self) -> bool {
        self.is_awaited
    }

    /// Whether it must be sent. That of a request must be even if it is empty, for its guards.
    pub fn must_be_sent(&self) -> bool {
        self.is_awaited || !self.is_empty()
    }

    /// The transaction for this plan alone. It is empty if nothing must be sent.
    pub fn operations(&self) -> Vec<Operation> {
        if self.must_be_sent() { transaction([self]) } else { Vec::new() }
    }
}

/// The operations that carry out several plans, for different load balancers, all or none.
///
/// If a guard fails, nothing is written: plan again from the updated replica.
pub fn transaction<'a>(plans: impl IntoIterator<Item = &'a Plan>) -> Vec<Operation> {
    let (mut operations, mut writes, mut moves) = (Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for plan in plans {
        operations.extend(plan.read.iter().flat_map(ReadRow::guards));
        operations.extend(plan.guards.iter().cloned());
        if plan.needs_census || (plan.is_awaited && !plan.is_verified_later) {
            operations.push(guards::census(plan.id, &plan.read));
        }
        writes.extend(plan.operations.iter().cloned());
        writes.extend(plan.rewrites.iter().map(Rewrite::operation));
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
