//! Has the chassis forget the UDP flows of a former backend once more.
//!
//! OVN forgets them when the backend leaves `vips`, but a moment before the datapath forgets the backend. A flow that
//! sends in that moment is bound to it again, for good. Southbound's copy of `vips` decides what the chassis forget,
//! and not where they send anything. So the backend is put there for a moment, under another spelling of its VIP.

use std::collections::BTreeSet;
use std::time::Duration;

use ovsdb_proto::{Condition, Datum, Mutation, Mutator, Operation};

use crate::ovn::Northbound;
use crate::ovn::format::keys;
use crate::ovn::northbound::leavers::Leavers;
use crate::ovn::northbound::rows::BALANCER;
use crate::spec::{LoadBalancerId, Protocol};

/// The seconds after the commit at which it is put there and taken out. The second time is for a slow `ovn-northd`.
const TIMES: [(u64, u64); 2] = [(2, 5), (20, 25)];

/// A transaction for Southbound that is due some time after a commit. Send those of one commit in their order, since each
/// takes out what the one before has put in. Nothing else depends on their success.
#[derive(Clone, Debug)]
pub struct Deferred {
    /// How long after the commit.
    pub after: Duration,
    id: LoadBalancerId,
    left: Leavers,
    /// Otherwise it only takes out what an earlier one has put in.
    puts_in: bool,
}

impl Deferred {
    pub(crate) fn all_for(id: LoadBalancerId, left: &Leavers) -> Vec<Self> {
        let after = |seconds, puts_in| Self { after: Duration::from_secs(seconds), id, left: left.clone(), puts_in };
        let times = TIMES.into_iter().filter(|_| !left.is_empty());
        times.flat_map(|(from, until)| [after(from, true), after(until, false)]).collect()
    }

    /// The transaction, at the time when it is due. A backend that has come back meanwhile keeps its new flows.
    pub fn operations(&self, northbound: &Northbound) -> Vec<Operation> {
        let (mut fronts, mut entries, rows) = (Vec::new(), Vec::new(), northbound.rows_of(self.id));
        for (vip, left) in self.left.iter() {
            let Some(respelt) = keys::respelt(vip) else { continue };
            let udp_rows = rows.iter().filter(|stored| stored.protocol() == Protocol::Udp);
            let listed: BTreeSet<_> =
                udp_rows.filter_map(|stored| stored.row.vips.get(vip)).flat_map(|list| keys::items(list)).collect();
            let away: Vec<_> = left.iter().map(String::as_str).filter(|backend| !listed.contains(backend)).collect();
            if self.puts_in && !away.is_empty() {
                entries.push((respelt.clone(), keys::list(away)));
            }
            fronts.push(respelt);
        }
        let mutation = |mutator, value| Mutation { column: "vips".into(), mutator, value };
        let mutations =
            vec![mutation(Mutator::Delete, Datum::set(fronts)), mutation(Mutator::Insert, Datum::map(entries))];
        let conditions = vec![
            Condition::equal("name", self.id.to_string()),
            Condition::equal("protocol", Protocol::Udp.to_string()),
        ];
        vec![Operation::Mutate { table: BALANCER.into(), conditions, mutations }]
    }
}
