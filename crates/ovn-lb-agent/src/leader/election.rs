//! Which agent leads is decided by locks on OVN's databases.

use std::time::Duration;

use ovn_lb_runtime::ovn::{LEADER_LOCK, becomes};
use ovn_lb_runtime::services::Services;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::warn;

/// The Python provider's agents handle events only while they hold this one.
const EVENT_LOCK: &str = "neutron_ovn_octavia_event_lock";
/// Every agent that follows Southbound holds this one on Northbound, or waits for it.
const SOUTHBOUND_LOCK: &str = "octavia_ovn_agent_has_southbound";
/// Long enough for an election in Southbound's cluster.
const SOUTHBOUND_PATIENCE: Duration = Duration::from_secs(8);
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

/// Keeps `leading` true while this agent holds both its own lock and the Python provider's.
pub async fn run(ovn: &Services, leading: &watch::Sender<bool>) {
    tokio::join!(stand_for_election(ovn, leading), show_southbound(ovn));
}

async fn stand_for_election(ovn: &Services, leading: &watch::Sender<bool>) {
    loop {
        let own = ovn.northbound.lock(LEADER_LOCK);
        let mut elected = own.held.clone();
        while elected.wait_for(|held| *held).await.is_ok() {
            let makes_way = tokio::select! {
                biased;
                _ = elected.changed() => false,
                () = hold_events(ovn, leading) => false,
                () = another_agent_sees_more(ovn) => true,
            };
            leading.send_replace(false);
            if makes_way {
                warn!("making way for an agent that can read Southbound");
                break;
            }
        }
    }
}

async fn hold_events(ovn: &Services, leading: &watch::Sender<bool>) {
    let (events, _southbound) = (ovn.northbound.steal(EVENT_LOCK), ovn.southbound.steal(EVENT_LOCK));
    let mut has_events = events.held.clone();
    loop {
        // Sent even if it was true before: a gap too short to see still needs a new term.
        leading.send_replace(*has_events.borrow_and_update());
        if has_events.changed().await.is_err() {
            return;
        }
    }
}

async fn show_southbound(ovn: &Services) {
    loop {
        becomes(&*ovn.southbound, true).await;
        let _claim = ovn.northbound.lock(SOUTHBOUND_LOCK);
        becomes(&*ovn.southbound, false).await;
    }
}

/// Returns when this agent has been without Southbound for a while, and another has it.
async fn another_agent_sees_more(ovn: &Services) {
    loop {
        becomes(&*ovn.southbound, false).await;
        let is_taken = async {
            sleep(SOUTHBOUND_PATIENCE).await;
            let mut claim = ovn.northbound.lock(SOUTHBOUND_LOCK);
            timeout(LOCK_PATIENCE, claim.held.wait_for(|held| *held)).await.is_err()
        };
        tokio::select! {
            biased;
            () = becomes(&*ovn.southbound, true) => {}
            is_taken = is_taken => if is_taken { return },
        }
    }
}
