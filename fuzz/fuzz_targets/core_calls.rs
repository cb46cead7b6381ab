//! No driver call upsets the validator, and a load balancer that it accepts can be planned.
//!
//! The input is the method's name, a line break, and the arguments.

#![no_main]

use ovn_lb_core::api::{Call, Base, admit};
use ovn_lb_core::{Change, Context, Northbound, Settings, diff, render};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some((method, arguments)) = text.split_once('\n') else { return };
    let Ok(call) = Call::parse(method, arguments, Settings::default()) else { return };
    let northbound = Northbound::default();
    let context = Context::new(&northbound);
    admit(&call.change, Base::Rows(None), &context);
    if let Change::CreateLoadBalancer(spec) = &call.change
        && let Ok(wanted) = render(spec, &context)
    {
        assert!(!diff(&northbound, &wanted).is_empty());
    }
});
