//! No snapshot upsets the model, and whatever its rows decode to can be planned.

#![no_main]

use ovn_lb_core::{Authority, Context, Northbound, bracket_mappings, decode, diff, diff_deletion, render, transaction};
use ovsdb_proto::Updates;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(northbound) = Northbound::load(Updates::from_json(text)) else { return };
    for id in northbound.load_balancers() {
        let mut plans = vec![bracket_mappings(&northbound, id), diff_deletion(&northbound, id)];
        let stored = decode(&northbound, id);
        for authority in [Authority::Full, Authority::Repair, Authority::DerivedOnly] {
            let mut context = Context::new(&northbound);
            context.authority = authority;
            let wanted = stored.spec().and_then(|spec| render(spec, &context).ok());
            plans.extend(wanted.map(|wanted| diff(&northbound, &wanted)));
        }
        for plan in &plans {
            assert!(plan.findings().iter().all(|finding| !finding.to_string().is_empty()));
            serde_json::to_string(&transaction([plan])).expect("a plan can be sent");
        }
    }
});
