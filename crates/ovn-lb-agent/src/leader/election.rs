//! Which agent leads is decided by locks on OVN's databases.

use tokio::sync::watch;

use ovn_lb_runtime::ovn::Ovn;

const LEADER_LOCK: &str = "octavia_ovn_agent_leader";
/// The Python provider's agents handle events only while they hold this one.
const EVENT_LOCK: &str = "neutron_ovn_octavia_event_lock";

/// Keeps `leading` true while this agent holds both its own lock and the Python provider's.
pub async fn run(ovn: &Ovn, leading: &watch::Sender<bool>) {
    let own = ovn.northbound.lock(LEADER_LOCK);
    let mut elected = own.held();
    while elected.wait_for(|held| *held).await.is_ok() {
        let (events, _southbound) = (ovn.northbound.steal(EVENT_LOCK), ovn.southbound.steal(EVENT_LOCK));
        let mut has_events = events.held();
        loop {
            let held = *has_events.borrow_and_update();
            // Sent even if it was true before: a gap too short to see still needs a new term.
            leading.send_replace(held);
            tokio::select! {
                biased;
                _ = elected.changed() => break,
                Ok(()) = has_events.changed() => {}
            }
        }
        leading.send_replace(false);
    }
}
