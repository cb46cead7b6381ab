//! No datagram of the kernel upsets a meter, no stranger's frame opens, and no signed message upsets the leader.

#![no_main]

use std::time::Duration;

use futures::executor::block_on;
use ovn_lb_core::Northbound;
use ovn_lb_core::statistics::{Clock, Ledger, Message};
use ovn_lb_runtime::sealed::{self, Key, Purpose};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ovn_lb_meter::entry::items(bytes).for_each(drop);
    assert!(block_on(sealed::receive(&mut &bytes[..], Purpose::Message, &[Key::new("key")])).is_err());
    if let Ok(message) = serde_json::from_slice::<Message>(bytes) {
        let (mut ledger, northbound) = (Ledger::default(), Northbound::default());
        let clock = Clock { now: Duration::ZERO, millis: message.sent_at };
        ledger.receive(message, &northbound, clock);
        ledger.review_meters(&northbound, clock);
        ledger.additions(&northbound, clock.now);
    }
});
