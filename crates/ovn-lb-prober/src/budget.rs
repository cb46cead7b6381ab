//! Keeps one tenant's handshakes from taking the processor from all others. A server chooses the size of its keys, and
//! the largest take a thousand times as long as ordinary ones.

use std::collections::HashMap;
use std::time::Duration;

use ovn_lb_core::LoadBalancerId;

/// No ordinary frame takes this long, so shorter ones are not counted.
pub const COSTLY: Duration = Duration::from_millis(20);
/// Costly frames get one part in so many of a core, for each load balancer.
const PARTS: u32 = 100;
/// How far ahead of that they may be.
const CREDIT: Duration = Duration::from_secs(100);

/// For each load balancer, when it will have paid for its costly frames.
#[derive(Default)]
pub struct Budgets(HashMap<LoadBalancerId, Duration>);

impl Budgets {
    pub fn charge(&mut self, id: LoadBalancerId, cost: Duration, now: Duration) {
        if cost >= COSTLY {
            self.0.retain(|_, paid_at| *paid_at > now);
            *self.0.entry(id).or_insert(now) += cost * PARTS;
        }
    }

    pub fn is_spent(&self, id: LoadBalancerId, now: Duration) -> bool {
        self.0.get(&id).is_some_and(|paid_at| *paid_at > now + CREDIT)
    }
}
