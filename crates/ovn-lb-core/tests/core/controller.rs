//! A whole controller around a `World`, with an Octavia and a Neutron that answer at once.

use std::collections::BTreeSet;
use std::time::Duration;

use ovn_lb_testkit::Cloud;
use ovsdb_proto::Updates;

use crate::stage::*;

pub struct Controller {
    pub cloud: Cloud,
    pub world: World,
    pub now: Duration,
    /// What Octavia has for `LB`.
    pub spec: Option<LoadBalancer>,
    /// What the REST API shows instead, while its database node is frozen.
    pub frozen: Option<Graph>,
    /// The operating statuses that Octavia has been told.
    pub told: Statuses,
    wakeups: BTreeSet<Wakeup>,
}

impl Controller {
    /// It leads, and has looked at what there is.
    pub fn new(mut cloud: Cloud, spec: Option<LoadBalancer>) -> Self {
        let (mut world, now) = (World::new(Settings::default()), Duration::from_secs(100));
        cloud.nb.take_updates();
        cloud.sb.take_updates();
        world.northbound_monitors("7.11.0", |_, _, _| true);
        world.replace_northbound(Northbound::load(Updates::from_json(&cloud.nb.snapshot())).unwrap(), now);
        world.replace_southbound(Southbound::load(Updates::from_json(&cloud.sb.snapshot())).unwrap(), now);
        world.learn_chassis(Vec::new(), now);
        world.set_leading(true, now);
        let mut this = Self { cloud, world, now, spec, frozen: None, told: Statuses::new(), wakeups: BTreeSet::new() };
        this.settle();
        this
    }

    /// Gets whole new copies, and hears nothing of the changes since the last [`feed`](Self::feed).
    pub fn reconnect(&mut self) {
        let Self { cloud, world, now, .. } = self;
        cloud.run_northd();
        cloud.nb.take_updates();
        cloud.sb.take_updates();
        world.replace_northbound(Northbound::load(Updates::from_json(&cloud.nb.snapshot())).unwrap(), *now);
        world.replace_southbound(Southbound::load(Updates::from_json(&cloud.sb.snapshot())).unwrap(), *now);
    }

    /// Lets northd follow, and tells the world of all that has changed.
    pub fn feed(&mut self) {
        self.cloud.run_northd();
        for json in self.cloud.nb.take_updates() {
            self.world.update_northbound(Updates::from_json(&json), self.now).unwrap();
        }
        for json in self.cloud.sb.take_updates() {
            self.world.update_southbound(Updates::from_json(&json), self.now).unwrap();
        }
    }

    fn reply(&mut self, question: Question) -> Reply {
        if let (Question::Octavia(Source::RestApi), Some(graph)) = (&question, &self.frozen) {
            return Reply::Octavia(Answer::Graph(graph.clone()));
        }
        match question {
            Question::Octavia(source) => Reply::Octavia(match (self.spec.clone(), source) {
                (None, _) => Answer::Gone,
                (Some(_), Source::Existence) => Answer::Exists,
                (Some(spec), Source::GetSocket) => Answer::Spec(Ok(spec)),
                (Some(spec), Source::RestApi) => {
                    let mut graph = crate::graph::graph([""; 5], "");
                    graph.spec = Ok(Some(spec));
                    graph.operating = self.told.clone();
                    Answer::Graph(graph)
                }
            }),
            Question::Confirmation => Reply::Confirmation(self.spec.clone().map(Ok).map_or(Answer::Gone, Answer::Spec)),
            Question::Subnet(id) => Reply::Subnet(id, None),
            Question::Network(id) => Reply::Network(id, true),
            Question::Port(id) => Reply::Port(id, self.cloud.port(id.0).is_some()),
            Question::ProbePort { subnet, .. } => Reply::ProbePort(subnet, None),
            Question::Owners(queries) => Reply::Owners(queries.into_iter().map(|query| (query, fact(query))).collect()),
            Question::CatchUp => Reply::CatchUp,
        }
    }

    fn answer(&mut self, questions: Questions, answers: &mut Answers) {
        for question in questions {
            let reply = self.reply(question);
            self.world.learn(answers, reply, self.now);
        }
    }

    pub fn plan(&mut self, job: &mut Job<'_>) -> Result<Plan, Halt> {
        self.feed();
        loop {
            match self.world.step(job, self.now) {
                Err(Halt::Ask(questions)) => self.answer(questions, job.answers()),
                other => return other,
            }
        }
    }

    /// What `explain` starts from.
    pub fn view(&mut self) -> View {
        let mut answers = Answers::default();
        loop {
            match self.world.view(LB, Look::Octavia { prunes: false }, &mut answers, self.now) {
                Err(Halt::Ask(questions)) => self.answer(questions, &mut answers),
                other => return other.unwrap(),
            }
        }
    }

    pub fn run(&mut self, mut job: Job<'_>) -> Result<(), Halt> {
        let plan = self.plan(&mut job)?;
        self.cloud.nb.transact(&plan.operations()).unwrap();
        self.feed();
        let outcome = self.world.committed(&mut job, self.now).unwrap();
        self.cloud.sb.transact(&outcome.southbound).unwrap();
        self.world.learn_owners(outcome.queries.into_iter().map(|query| (query, fact(query))), self.now);
        if let Some(report) = outcome.report {
            for record in &report.records {
                self.told.extend(record.operating.map(|status| (record.object, status)));
                if record.provisioning == Some(ProvisioningStatus::Deleted) {
                    self.told.remove(&record.object);
                }
            }
            self.world.reported(report, true, self.now);
        }
        Ok(())
    }

    /// Admits a call, commits it in Octavia, and carries it out.
    pub fn request(&mut self, call: &Call) -> Result<(), Halt> {
        let mut answers = Answers::default();
        self.feed();
        while let Err(halt) = self.world.admit(LB, call, &mut answers, self.now) {
            let Halt::Ask(questions) = halt else { return Err(halt) };
            self.answer(questions, &mut answers);
        }
        self.spec = call.change.apply(LB, self.spec.clone()).map_err(|_| Halt::Skip(Skip::Gone))?.spec;
        self.run(Job::new(LB, Cause::Request(call)))
    }

    /// Runs every job that is due.
    pub fn settle(&mut self) {
        for _ in 0..100 {
            self.feed();
            self.wakeups.extend(self.world.take_wakeups());
            let Some(Wakeup { id, work, .. }) = self.wakeups.first().copied().filter(|it| it.at <= self.now) else {
                return;
            };
            self.wakeups.retain(|it| it.at > self.now || (it.id, it.work) != (id, work));
            let _ = self.run(Job::new(id, work.cause()));
        }
        panic!("the jobs keep waking each other: {:?}", self.wakeups);
    }

    pub fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
            self.settle();
        }
    }
}

/// One project owns everything.
fn fact(query: Query) -> Fact {
    match query {
        Query::Router(_) => Fact::Router(PROJECT.into()),
        Query::Network(_) => Fact::Network(NetworkFacts { project: PROJECT.into(), has_port_security: true }),
        Query::LoadBalancer(_) => Fact::of(&owned(web())),
        Query::Public(_) => Fact::Public(true),
        Query::Subnet(_) | Query::SecurityGroup(_) => Fact::Untold,
    }
}
