//! Plans a load balancer with no I/O, and prints the transaction that would create it.
//!
//! `cargo run -p ovn-lb-examples --bin plan`

use std::error::Error;

use ovn_lb_core::{Context, Listener, LoadBalancer, Member, MemberAddress, Northbound, Pool, Protocol, Vip};
use ovn_lb_core::{diff, render, transaction};
use ovsdb_proto::Updates;

/// A monitor's first reply: the switch of one Neutron network.
const SNAPSHOT: &str = r#"{"Logical_Switch": {"11111111-1111-4111-8111-111111111111":
    {"initial": {"name": "neutron-5a1d0c1e-0000-4000-8000-000000000001"}}}}"#;

fn main() -> Result<(), Box<dyn Error>> {
    let id = |number: u8| format!("5a1d0c1e-0000-4000-8000-{number:012}");
    let (network, subnet, pool_id) = (id(1).parse()?, id(2).parse()?, id(3).parse()?);

    let mut pool = Pool::new(Protocol::Tcp);
    for (host, weight) in [(21, 20), (22, 10)] {
        let mut member = Member::new(format!("10.0.0.{host}").parse::<MemberAddress>()?, 8080, Some(subnet));
        member.weight = weight;
        pool.members.insert(id(host).parse()?, member);
    }
    let mut spec = LoadBalancer::new(id(4).parse()?, Vip::new("10.0.0.10".parse()?, id(5).parse()?, subnet, network));
    spec.pools.insert(pool_id, pool);
    spec.listeners.insert(id(6).parse()?, Listener::new(Protocol::Tcp, 80, Some(pool_id)));

    let northbound = Northbound::load(Updates::from_json(SNAPSHOT))?;
    let wanted = render(&spec, &Context::new(&northbound))?;
    let plan = diff(&northbound, &wanted);

    plan.findings().iter().for_each(|finding| println!("to do: {finding}"));
    wanted.attachments.iter().for_each(|attachment| println!("goes on {}: {}", attachment.name, attachment.reason));
    wanted.statuses.iter().for_each(|(object, status)| println!("{object} will be {status}"));
    for operation in transaction([&plan]) {
        println!("{}", serde_json::to_string(&operation)?);
    }
    Ok(())
}
