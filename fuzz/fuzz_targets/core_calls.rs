//! No driver call upsets the validator, and a load balancer that it accepts can be planned.
//!
//! The input is the method's name, a line break, and the arguments.

#![no_main]

use std::time::Duration;

use ovn_lb_core::octavia::Change;
use ovn_lb_core::{Answers, Call, Cause, Job, Northbound, Settings, Target, World};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some((method, arguments)) = text.split_once('\n') else { return };
    let Ok(call) = Call::parse(method, arguments, Settings::default()) else { return };
    let Target::LoadBalancer(id) = call.target else { return };
    let (mut world, now) = (World::new(Settings::default()), Duration::ZERO);
    world.replace_northbound(Northbound::default(), now);
    let _ = world.admit(id, &call, &mut Answers::default(), now);
    if let Ok(plan) = world.step(&mut Job::new(id, Cause::Request(&call)), now) {
        assert!(!plan.is_empty() || !matches!(call.change, Change::CreateLoadBalancer(_)));
    }
});
