//! Has the chassis forget the UDP flows of a former backend once more.
//!
//! OVN forgets them when the backend leaves `vips`, but a moment before the datapath forgets the backend. A flow that
//! sends in that moment is bound to it again, for good. Southbound's copy of `vips` decides what the chassis forget,
//! and not where they send anything. So the backend is put there for a moment, under another spelling of its VIP.

use std::collections::BTreeSet;
use std::time::Duration;

use ovsdb_proto::{Condition, Datum, Mutation, Mutator, Operation};

use crate::ovn::format::keys;
use crate::ovn::northbound::rows::{BALANCER, BalancerRow};
use crate::spec::{LoadBalancerId, Protocol};

/// The seconds after the commit at which it is put there and taken out. The second time is for a slow `ovn-northd`.
const TIMES: [(u64, u64); 2] = [(2, 5), (20, 25)];

/// A transaction for Southbound that is due some time after a commit. Nothing else depends on its success.
#[derive(Clone, Debug)]
pub struct Deferred {
    /// How long after the commit.
    pub after: Duration,
    /// The transaction.
    pub operations: Vec<Operation>,
}

/// Each VIP in its other spelling, with the backends that leave it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reflush(Vec<(String, String)>);

impl Reflush {
    pub fn note(&mut self, old: &BalancerRow, new: &BalancerRow) {
        if [old, new].iter().any(|row| row.options.get(keys::FLUSH).is_none_or(|value| value != "true")) {
            return;
        }
        for (vip, list) in &old.vips {
            let staying: BTreeSet<_> = new.vips.get(vip).into_iter().flat_map(|list| keys::items(list)).collect();
            let leaving: BTreeSet<_> = keys::items(list).filter(|backend| !staying.contains(backend)).collect();
            if let (Some(respelt), false) = (keys::respelt(vip), leaving.is_empty()) {
                self.0.push((respelt, keys::list(leaving)));
            }
        }
    }

    pub fn transactions(&self, id: LoadBalancerId) -> Vec<Deferred> {
        let mutation = |mutator, value| Mutation { column: "vips".into(), mutator, value };
        let take_out = || mutation(Mutator::Delete, Datum::set(self.0.iter().map(|(vip, _)| vip.as_str())));
        let put_in = || mutation(Mutator::Insert, Datum::map(self.0.iter().cloned()));
        let after = |seconds, mutations| {
            let conditions =
                vec![Condition::equal("name", id.to_string()), Condition::equal("protocol", Protocol::Udp.to_string())];
            let operations = vec![Operation::Mutate { table: BALANCER.into(), conditions, mutations }];
            Deferred { after: Duration::from_secs(seconds), operations }
        };
        let times = TIMES.into_iter().filter(|_| !self.0.is_empty());
        times
            .flat_map(|(from, until)| [after(from, vec![take_out(), put_in()]), after(until, vec![take_out()])])
            .collect()
    }
}
