//! Makes a Northbound database hold one load balancer. A second run finds nothing to do.
//!
//! `cargo run -p ovn-lb-examples --bin apply -- unix:/path/to/scratch-nb.sock`

use std::error::Error;
use std::time::{Duration, Instant};

use ovn_lb_core::{Context, Listener, LoadBalancer, Member, MemberAddress, Northbound, Pool, Protocol, Settings, Vip};
use ovn_lb_core::{diff, render, transaction};
use ovsdb_proto::{Client, ClientConfig, ConnectionState, Monitor, Replica, Schema, TransactError, Updates};
use tokio::sync::watch;

type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

/// Keeps the model in step with the server.
struct Feed {
    model: watch::Sender<Northbound>,
    settings: watch::Sender<Settings>,
    start: Instant,
}

impl Replica for Feed {
    fn monitors(&mut self, schema: &Schema) -> Vec<Monitor> {
        self.settings.send_modify(|it| it.follow_schema(|table, column, value| schema.allows(table, column, value)));
        Northbound::monitors()
    }

    fn replace(&mut self, snapshot: Updates<'_>) -> Outcome {
        self.model.send_replace(Northbound::load(snapshot)?);
        Ok(())
    }

    fn update(&mut self, changes: Updates<'_>) -> Outcome {
        let mut outcome = Ok(());
        self.model.send_modify(|model| outcome = model.update(changes, self.start.elapsed()).map(drop));
        Ok(outcome?)
    }
}

fn spec() -> Outcome<LoadBalancer> {
    let id = |number: u8| format!("5a1d0c1e-0000-4000-8000-{number:012}");
    let (network, subnet, pool_id) = (id(1).parse()?, id(2).parse()?, id(3).parse()?);
    let mut pool = Pool::new(Protocol::Tcp);
    pool.members.insert(id(21).parse()?, Member::new("10.0.0.21".parse::<MemberAddress>()?, 8080, Some(subnet)));
    let mut listener = Listener::new(Protocol::Tcp, 80, Some(pool_id));
    listener.allowed_cidrs.insert("10.0.0.0/8".parse()?);
    let mut spec = LoadBalancer::new(id(4).parse()?, Vip::new("10.0.0.10".parse()?, id(5).parse()?, subnet, network));
    spec.pools.insert(pool_id, pool);
    spec.listeners.insert(id(6).parse()?, listener);
    Ok(spec)
}

#[tokio::main]
async fn main() -> Outcome {
    let remote = std::env::args().nth(1).ok_or("usage: apply REMOTE, such as unix:nb.sock")?;
    let (spec, start) = (spec()?, Instant::now());
    let feed = Feed { model: watch::Sender::default(), settings: watch::Sender::default(), start };
    let (model, settings) = (feed.model.subscribe(), feed.settings.subscribe());
    let client = Client::spawn(ClientConfig::new("OVN_Northbound", remote.parse()?), feed);

    for _ in 0..5 {
        let mut state = client.state();
        let ready = state.wait_for(|state| matches!(state, ConnectionState::Ready { .. }));
        tokio::time::timeout(Duration::from_secs(30), ready).await.map_err(|_| format!("cannot use {remote}"))??;

        let plan = {
            let northbound = model.borrow();
            let mut context = Context::new(&northbound);
            context.settings = *settings.borrow();
            context.now = start.elapsed();
            diff(&northbound, &render(&spec, &context)?)
        };
        if plan.is_empty() {
            println!("load balancer {} is as wanted", spec.id);
            return Ok(());
        }
        plan.findings().iter().for_each(|finding| println!("to do: {finding}"));
        // The model shows a commit by the time it returns. After a lost race or connection, plan again.
        if let Err(error @ TransactError::Refused { .. }) = client.transact(transaction([&plan])).await {
            return Err(error.into());
        }
    }
    Err("someone else keeps changing the rows".into())
}
