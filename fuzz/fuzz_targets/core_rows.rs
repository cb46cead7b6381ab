//! No snapshot upsets the model, and whatever its rows decode to can be planned.

#![no_main]

use ovn_lb_core::decide::Mandate;
use ovn_lb_core::ovn::{Authority, decode};
use ovn_lb_core::plan::{bracket_mappings, diff_deletion, render_under};
use ovn_lb_core::{Context, Northbound, diff, transaction};
use ovsdb_proto::Updates;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(northbound) = Northbound::load(Updates::from_json(text)) else { return };
    for id in northbound.load_balancers() {
        let mut plans = vec![bracket_mappings(&northbound, id), diff_deletion(&northbound, id)];
        let stored = decode(&northbound, id);
        for authority in [Authority::Full, Authority::Repair, Authority::DerivedOnly] {
            let (mandate, context) = (Mandate { authority, ..Mandate::default() }, Context::new(&northbound));
            let wanted = stored.unverified_spec().and_then(|spec| render_under(spec, &mandate, &context).ok());
            plans.extend(wanted.map(|wanted| diff(&northbound, &wanted)));
        }
        for plan in &plans {
            assert!(plan.findings().iter().all(|finding| !finding.to_string().is_empty()));
            serde_json::to_string(&transaction([plan])).expect("a plan can be sent");
        }
    }
});
