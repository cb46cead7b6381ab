//! Answers the core's questions, each from the service that knows.

use std::time::Duration;

use ovn_lb_core::{
    Answer, Answers, LoadBalancerId, MemberId, Object, OperatingStatus, Question, Record, Reply, Source, SubnetId,
};
use ovsdb_proto::Uuid;

use crate::cloud::Cloud;
use crate::directory::COMMAND_PATIENCE;
use crate::errors::CallError;
use crate::services::{PortFilter, with_second_opinion};

/// How long a job waits to learn an owner, before it does all that it can without.
const JOB_PATIENCE: Duration = Duration::from_secs(3);

/// On whose behalf questions are asked.
pub(crate) struct Asking {
    pub id: LoadBalancerId,
    /// A command has no later chance, so it waits longer.
    pub is_thorough: bool,
    /// If this is given, a probe port that does not exist is listed here instead of being made.
    pub missing_probe_ports: Option<Vec<SubnetId>>,
}

impl Cloud {
    /// Answers a question that comes up while a call is admitted.
    pub async fn answer_for_call(
        &self,
        id: LoadBalancerId,
        question: &Question,
        answers: &mut Answers,
    ) -> Result<(), CallError> {
        self.answer(question, &mut Asking { id, is_thorough: false, missing_probe_ports: None }, answers).await
    }

    pub(crate) async fn answer(
        &self,
        question: &Question,
        asking: &mut Asking,
        answers: &mut Answers,
    ) -> Result<(), CallError> {
        let neutron = &self.services.neutron;
        let reply = match *question {
            Question::Octavia(source) => Reply::Octavia(self.read_octavia(asking.id, source).await?),
            Question::Confirmation => {
                self.write_to_octavia().await?;
                Reply::Confirmation(self.read_octavia(asking.id, Source::GetSocket).await?)
            }
            Question::Subnet(id) => Reply::Subnet(id, neutron.subnet(id).await?),
            Question::Network(id) => Reply::Network(id, neutron.network(id).await?.is_some_and(|it| it.is_external)),
            Question::Port(id) => {
                let ids = [id];
                let found = with_second_opinion(
                    || neutron.ports(PortFilter::Ids(&ids)),
                    |it| it.as_ref().is_ok_and(Vec::is_empty),
                );
                Reply::Port(id, !found.await?.is_empty())
            }
            Question::ProbePort { subnet, network, address } => {
                let missing = asking.missing_probe_ports.as_mut();
                Reply::ProbePort(subnet, self.probe_ports.address(subnet, network, address, missing).await?)
            }
            Question::Owners(ref queries) => {
                // The directory tells the world itself, also of answers that come too late for this job.
                let patience = if asking.is_thorough { COMMAND_PATIENCE } else { JOB_PATIENCE };
                self.directory.ask_and_wait(queries, patience).await;
                return Ok(());
            }
            Question::CatchUp => {
                self.committer.catch_up().await?;
                Reply::CatchUp
            }
        };
        self.world.edit(|world, now| world.learn(answers, reply, now));
        Ok(())
    }

    /// It changes nothing, since no member has that id.
    async fn write_to_octavia(&self) -> Result<(), CallError> {
        let object = Object::Member(MemberId(Uuid::nil()));
        let record = Record { object, provisioning: None, operating: Some(OperatingStatus::Offline) };
        Ok(self.reporter.send_health(vec![record]).await?)
    }

    async fn read_octavia(&self, id: LoadBalancerId, source: Source) -> Result<Answer, CallError> {
        let octavia = &self.services.octavia;
        Ok(match source {
            Source::RestApi => octavia.graph(id).await?.map_or(Answer::Gone, Answer::Graph),
            Source::GetSocket => octavia.spec(id).await?.map_or(Answer::Gone, Answer::Spec),
            Source::Existence if octavia.leaving(&[id]).await?.is_empty() => Answer::Exists,
            Source::Existence => Answer::Gone,
        })
    }
}
