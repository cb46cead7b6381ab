//! From single probes to a verdict. Silence counts against a member only where the prober is sure of its own network.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::ovn::prober_rows::records::Verdict;
use crate::spec::Timing;

/// The time that OVN gets to open the way to a member that has never answered.
const WARM_UP: Duration = Duration::from_secs(10);
/// How long a member counts as passing while the prober is in doubt.
const DOUBT: Duration = Duration::from_secs(60);
/// A new reason for the same verdict is worth a write no more often than this.
const NEW_REASON: Duration = Duration::from_secs(60);

/// How one probe ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Response {
    Good,
    /// The member answered, but not as it should.
    Bad(String),
    /// Nothing came from the member, while the prober's network works.
    Silence(&'static str),
    /// Nothing came, and there is no other host by which to test the prober's network.
    Unheard,
    /// Nothing came, and the fault may be the prober's.
    Doubt,
}

/// One member's recent probes.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    verdict: Option<Verdict>,
    changed_at: Duration,
    /// Probes in a row that speak against the verdict.
    against: u32,
    has_answered: bool,
    began_well: bool,
    first_silence: Option<Duration>,
    in_doubt_since: Option<Duration>,
}

impl Tally {
    /// Goes on from the stored verdict, so that neither a restart nor a takeover changes it.
    pub fn resuming(verdict: Option<Verdict>) -> Self {
        let began_well = matches!(verdict, Some(Verdict::Passing | Verdict::Unreachable));
        Self { verdict, began_well, ..Self::default() }
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        self.verdict.as_ref()
    }

    /// Whether the member has ever answered, this prober or its predecessor.
    pub fn is_expected_to_answer(&self) -> bool {
        self.has_answered || self.began_well
    }

    /// Returns whether the verdict has changed.
    pub fn count(&mut self, answer: Response, timing: Timing, now: Duration) -> bool {
        self.has_answered |= matches!(answer, Response::Good | Response::Bad(_));
        self.in_doubt_since = (answer == Response::Doubt).then(|| self.in_doubt_since.unwrap_or(now));
        let seen = match answer {
            Response::Good => Verdict::Passing,
            Response::Bad(reason) => Verdict::Failing(reason),
            Response::Silence(_) | Response::Unheard
                if !self.has_answered && now < *self.first_silence.get_or_insert(now) + WARM_UP =>
            {
                return false;
            }
            Response::Silence(reason) => Verdict::Failing(reason.into()),
            // It failed on good evidence, and a doubt is none that it has recovered.
            Response::Unheard | Response::Doubt if matches!(self.verdict, Some(Verdict::Failing(_))) => return false,
            Response::Doubt if self.verdict == Some(Verdict::Unheard) => return false,
            Response::Unheard => Verdict::Unheard,
            Response::Doubt if self.in_doubt_since.is_some_and(|since| now >= since + DOUBT) => Verdict::Unreachable,
            Response::Doubt => return false,
        };
        let needed = match (&self.verdict, &seen) {
            (Some(Verdict::Failing(_)), Verdict::Failing(_)) => (now >= self.changed_at + NEW_REASON).then_some(1),
            (Some(Verdict::Failing(_) | Verdict::Unheard), Verdict::Passing) => Some(timing.success_count),
            (_, Verdict::Failing(_) | Verdict::Unheard) => Some(timing.failure_count),
            _ => Some(1),
        };
        let Some(needed) = needed.filter(|_| self.verdict.as_ref() != Some(&seen)) else {
            self.against = 0;
            return false;
        };
        self.against += 1;
        if self.against < needed {
            return false;
        }
        (self.verdict, self.changed_at, self.against) = (Some(seen), now, 0);
        true
    }
}

/// What the prober hears from other hosts than its own, which tells whether its tunnels work. Each
/// physical network has one of its own.
///
/// One answer proves that they do. So no number of silent servers makes it doubt the silence of another project's.
#[derive(Clone, Debug, Default)]
pub struct Hearing {
    last_answer: Option<Duration>,
    /// Whether another prober is alive.
    pub has_standby: bool,
    /// Whether it has its work from a prober that was doing it well.
    pub is_on_trial: bool,
    /// A member has been silent for two probes in a row, and nobody else has answered meanwhile.
    is_deaf: bool,
    /// Two at most, which is enough to find one that is not a given member's. An unknown host is `None`.
    hosts: BTreeSet<Option<String>>,
}

impl Hearing {
    /// A member on another host has answered.
    pub fn note_answer(&mut self, now: Duration) {
        self.last_answer = Some(now);
        self.is_deaf = false;
    }

    /// A member has been silent again, and that silence was doubted.
    pub fn note_repeated_doubt(&mut self) {
        self.is_deaf = true;
    }

    /// Whether another prober should take over. One that has never heard anyone does not pass on the work of a prober
    /// that was lost: it is the second opinion.
    pub fn makes_way(&self) -> bool {
        self.is_deaf && self.could_make_way()
    }

    fn could_make_way(&self) -> bool {
        self.has_standby && (self.last_answer.is_some() || (self.is_on_trial && !self.hosts.is_empty()))
    }

    /// Takes the other hosts with a member that could be heard: it has answered before.
    pub fn set_hosts<'a>(&mut self, hosts: impl IntoIterator<Item = Option<&'a str>>) {
        let mut distinct = BTreeSet::new();
        for host in hosts {
            distinct.insert(host);
            if distinct.len() == 2 {
                break;
            }
        }
        self.hosts = distinct.into_iter().map(|host| host.map(String::from)).collect();
    }

    /// Whether the silence of a member on `host` may be the prober's own fault: nobody has answered `since` then,
    /// although a third host could have, or another prober can try.
    pub fn doubts(&self, host: Option<&str>, since: Duration) -> bool {
        let has_third_host = self.hosts.iter().any(|other| other.as_deref() != host);
        !self.has_heard_since(since) && (has_third_host || self.could_make_way())
    }

    /// Whether a member on another host has answered since then.
    pub fn has_heard_since(&self, since: Duration) -> bool {
        self.last_answer >= Some(since)
    }
}
