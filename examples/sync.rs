//! Octavia's JSON and a Northbound database in, operations and statuses out.
//!
//! `cargo run -p ovn-lb-examples --bin sync`

use ovn_lb_core::api::Graph;
use ovn_lb_core::ovsdb_proto::Updates;
use ovn_lb_core::{Answer, Cause, Context, Decision, Evidence, Northbound, Reading, decide, plan};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let northbound = Northbound::load(Updates::from_json(include_str!("northbound.json")))?;
    let graph = Graph::from_json(include_str!("octavia.json"))?;
    let id = graph.id;
    let reading = Reading::new(northbound.fingerprint(id), Answer::Graph(graph));

    match decide(id, Cause::Sync, Evidence::new(&northbound, Some(&reading))) {
        Decision::Proceed(intent) => {
            let planned = plan(&intent, &Context::new(&northbound))?;
            println!("{}", serde_json::to_string(&planned.operations())?);
            planned.statuses().iter().for_each(|(object, status)| println!("{object} is {status}"));
        }
        other => println!("nothing may be written: {other:?}"),
    }
    Ok(())
}
