//! A whole controller: it follows both of OVN's databases, carries out requests, and reports members' health.
//!
//! `cargo run -p ovn-lb-examples --bin controller -- unix:nb.sock unix:sb.sock`
//!
//! Each line of input is a driver call: its method, a space, and its arguments. Each line of output is a report for
//! Octavia's status socket. It has neither Neutron nor Octavia to ask, so it serves what Northbound alone shows.

use std::collections::BTreeSet;
use std::error::Error;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ovn_lb_core::{Answers, Call, Cause, Halt, Job, Northbound, Question, Reply, Settings, Southbound, Target, World};
use ovsdb_proto::{Client, ClientConfig, ConnectionState, Monitor, Replica, Schema, TransactError, Updates};
use tokio::io::{AsyncBufReadExt, BufReader};

type Fallible<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

fn now() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

#[derive(Clone)]
struct Shared(Arc<Mutex<World>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct FeedNorth(Shared);
struct FeedSouth(Shared);

impl Replica for FeedNorth {
    fn monitors(&mut self, schema: &Schema) -> Vec<Monitor> {
        self.0.lock().northbound_monitors(schema.version(), |table, column, value| schema.allows(table, column, value))
    }

    fn replace(&mut self, snapshot: Updates<'_>) -> Fallible {
        self.0.lock().replace_northbound(Northbound::load(snapshot)?, now());
        Ok(())
    }

    fn update(&mut self, changes: Updates<'_>) -> Fallible {
        Ok(self.0.lock().update_northbound(changes, now()).map(drop)?)
    }
}

impl Replica for FeedSouth {
    fn monitors(&mut self, _: &Schema) -> Vec<Monitor> {
        Southbound::monitors()
    }

    fn replace(&mut self, snapshot: Updates<'_>) -> Fallible {
        self.0.lock().replace_southbound(Southbound::load(snapshot)?, now());
        Ok(())
    }

    fn update(&mut self, changes: Updates<'_>) -> Fallible {
        Ok(self.0.lock().update_southbound(changes, now())?)
    }
}

struct Controller {
    world: Shared,
    north: Client,
    south: Client,
}

impl Controller {
    /// A real controller asks Neutron or Octavia here. A guess could do harm, so this one gives the job up.
    async fn answer(&self, halt: Halt, answers: &mut Answers) -> Fallible {
        let Halt::Ask(questions) = halt else { return Err(halt.into()) };
        for question in questions {
            let reply = match question {
                Question::Owners(_) => Reply::Owners(Vec::new()),
                Question::CatchUp => self.north.transact(Vec::new()).await.map(|_| Reply::CatchUp)?,
                other => return Err(format!("nobody here can answer {other:?}").into()),
            };
            self.world.lock().learn(answers, reply, now());
        }
        Ok(())
    }

    async fn run(&self, job: &mut Job<'_>) -> Fallible {
        for _ in 0..20 {
            let step = self.world.lock().step(job, now());
            let plan = match step {
                Ok(plan) => plan,
                Err(Halt::Skip(_)) => return Ok(()),
                Err(Halt::Stale) => continue,
                Err(halt) => {
                    self.answer(halt, job.answers()).await?;
                    continue;
                }
            };
            match self.north.transact(plan.operations()).await {
                Ok(_) => {}
                Err(refusal @ TransactError::Refused { .. }) => return Err(refusal.into()),
                // A guard has failed, or the connection was lost.
                Err(_) => continue,
            }
            let Some(outcome) = self.world.lock().committed(job, now()) else { continue };
            if let Err(cause) = self.south.transact(outcome.southbound).await {
                eprintln!("new members are not held back: {cause}");
            }
            for deferred in outcome.deferred {
                let (south, world) = (self.south.clone(), self.world.clone());
                tokio::spawn(async move {
                    tokio::time::sleep(deferred.after).await;
                    let operations = deferred.operations(world.lock().northbound());
                    south.transact(operations).await
                });
            }
            outcome.chores.iter().for_each(|chore| eprintln!("left to do in Neutron: {chore:?}"));
            if let Some(report) = outcome.report {
                println!("{}", report.to_json());
                self.world.lock().reported(report, true, now());
            }
            return Ok(());
        }
        Err("its transaction keeps failing".into())
    }

    async fn request(&self, line: &str) -> Fallible {
        let (method, arguments) = line.split_once(' ').ok_or("expected a method and its arguments")?;
        let call = Call::parse(method, arguments, Settings::default())?;
        let id = match call.target {
            Target::LoadBalancer(id) => id,
            Target::Pool(pool) => self.world.lock().northbound().load_balancer_of(pool).ok_or("no such pool")?,
        };
        self.world.lock().admit(id, &call, &mut Answers::default(), now())?;
        let mut job = Job::new(id, Cause::Request(&call));
        self.run(&mut job).await.inspect_err(|_| println!("{}", job.failure().to_json()))
    }
}

#[tokio::main]
async fn main() -> Fallible {
    let [_, north, south] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: controller NB SB".into());
    };
    let world = Shared(Arc::new(Mutex::new(World::new(Settings::default()))));
    let north = Client::spawn(ClientConfig::new("OVN_Northbound", north.parse()?), FeedNorth(world.clone()));
    let south = Client::spawn(ClientConfig::new("OVN_Southbound", south.parse()?), FeedSouth(world.clone()));
    let is_ready = |state: &ConnectionState| matches!(state, ConnectionState::Ready { .. });
    north.state().wait_for(is_ready).await?;
    // Without Neutron's list, no chassis counts as dead. Of several controllers, only one may lead.
    world.lock().learn_chassis(Vec::new(), now());
    world.lock().set_leading(true, now());

    let controller = Controller { world, north, south };
    let (mut lines, mut wakeups) = (BufReader::new(tokio::io::stdin()).lines(), BTreeSet::new());
    loop {
        if let Ok(line) = tokio::time::timeout(Duration::from_millis(100), lines.next_line()).await {
            let Some(line) = line? else { return Ok(()) };
            controller.request(&line).await.unwrap_or_else(|cause| eprintln!("the request failed: {cause}"));
        }
        let has_southbound = is_ready(&controller.south.state().borrow());
        controller.world.lock().set_southbound_current(has_southbound, now());
        wakeups.extend(controller.world.lock().take_wakeups());
        while let Some(wakeup) = wakeups.first().copied().filter(|wakeup| wakeup.at <= now()) {
            wakeups.remove(&wakeup);
            if let Err(cause) = controller.run(&mut Job::new(wakeup.id, wakeup.work.cause())).await {
                eprintln!("cannot bring {} up to date: {cause}", wakeup.id);
            }
        }
    }
}
