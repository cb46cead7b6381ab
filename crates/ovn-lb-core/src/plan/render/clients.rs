//! The clients that a listener's `allowed_cidrs` admit, and those that they refuse.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

/// The clients of one IP version.
pub(super) struct Clients {
    pub is_ipv4: bool,
    pub admitted: Vec<IpNet>,
    pub refused: Vec<IpNet>,
}

impl Clients {
    pub fn of(allowed_cidrs: &BTreeSet<IpNet>) -> impl Iterator<Item = Self> {
        [IpNet::V4(Default::default()), IpNet::V6(Default::default())].into_iter().map(|everyone| {
            let listed: Vec<_> = allowed_cidrs.iter().copied().filter(|range| everyone.contains(range)).collect();
            let mut clients = Self { is_ipv4: everyone.addr().is_ipv4(), admitted: Vec::new(), refused: Vec::new() };
            clients.sort_out(everyone, &listed);
            // Ranges that touch each other would cost flows, and leave nothing to refuse between them.
            clients.admitted = IpNet::aggregate(&clients.admitted);
            clients
        })
    }

    pub fn has_family_of(&self, address: IpAddr) -> bool {
        address.is_ipv4() == self.is_ipv4
    }

    /// OVN's name for the header.
    pub fn field(&self) -> &'static str {
        if self.is_ipv4 { "ip4" } else { "ip6" }
    }

    /// OVN would expand `!= {a, b, ...}` into the product of each range's bits. The refused grow only with their sum.
    fn sort_out(&mut self, range: IpNet, listed: &[IpNet]) {
        if listed.iter().any(|it| it.contains(&range)) {
            return self.admitted.push(range);
        }
        let within: Vec<_> = listed.iter().copied().filter(|it| range.contains(it)).collect();
        if within.is_empty() {
            return self.refused.push(range);
        }
        for half in range.subnets(range.prefix_len() + 1).into_iter().flatten() {
            self.sort_out(half, &within);
        }
    }
}

/// How many ranges the ACLs for these `allowed_cidrs` list. A version that is refused whole needs no list.
pub(crate) fn refused_ranges(allowed_cidrs: &BTreeSet<IpNet>) -> usize {
    Clients::of(allowed_cidrs).filter(|it| !it.admitted.is_empty()).map(|it| it.refused.len()).sum()
}
