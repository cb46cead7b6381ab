//! The verdict on a call while Octavia waits, before anything is written.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Halt;
use crate::admit::{Admission, Base, admit};
use crate::decide::Skip;
use crate::octavia::Call;
use crate::octavia::monitor_fields::without_prober;
use crate::ovn::decode;
use crate::plan::Obstacle;
use crate::spec::{LoadBalancerId, SubnetId};
use crate::world::{Answer, Answers, Question, World};

impl World {
    /// Checks a call against its load balancer. Returns the subnets that the call's user must be allowed to see, which
    /// Octavia has not checked. [`Halt::Refuse`] has the words for the tenant.
    pub fn admit(
        &self,
        id: LoadBalancerId,
        call: &Call,
        answers: &mut Answers,
        now: Duration,
    ) -> Result<BTreeSet<SubnetId>, Halt> {
        // An empty replica would say that no prober runs, and a refusal is final to clients.
        if !self.is_loaded && call.new_check().is_some() {
            return Err(Halt::NotLoaded);
        }
        let refuse = |refusal| Halt::Refuse(Obstacle::Unsupported(refusal));
        if let Some(check) = call.new_check().filter(|_| !self.northbound.prober_rows().has_probers()) {
            return Err(refuse(without_prober(check)));
        }
        let stored = decode(&self.northbound, id);
        let base = match answers.reading.as_ref().map(|reading| &reading.answer) {
            None => Base::Rows(stored.unverified_spec()),
            Some(Answer::Spec(Ok(spec))) => Base::Octavia(spec),
            Some(Answer::Spec(Err(refusal))) => return Err(refuse(refusal.clone())),
            Some(_) => return Err(Halt::Skip(Skip::Gone)),
        };
        match admit(&call.change, base, &self.context(now)) {
            Admission::Accepted(subnets) => Ok(subnets),
            Admission::Refused(refusal) => Err(refuse(refusal)),
            Admission::Ask(Question::Octavia(source)) => Err(self.ask_octavia(id, source, answers, now)),
            Admission::Ask(question) => Err(question.into()),
        }
    }
}
