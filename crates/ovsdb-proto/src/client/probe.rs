//! Decides when a silent server is probed, and when it is given up.

use std::time::{Duration, Instant};

/// How much silence to put up with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pace {
    /// As configured: there is nowhere else to go, or the server is building our snapshot.
    Patient,
    /// A cluster member that others can replace. If it hangs, they move on and our replica goes stale.
    Watchful,
    /// A transaction is waiting, and there are other servers.
    Urgent,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Alarm {
    SendProbe,
    GiveUp,
}

#[derive(Debug)]
pub(super) struct Probe {
    interval: Option<Duration>,
    pace: Pace,
    /// When the current wait began.
    since: Instant,
    sent: bool,
}

impl Probe {
    pub(super) fn new(interval: Option<Duration>, now: Instant) -> Self {
        Self { interval, pace: Pace::Patient, since: now, sent: false }
    }

    /// Any bytes count, since the answer to a probe may be stuck behind a snapshot.
    pub(super) fn heard(&mut self, now: Instant) {
        (self.since, self.sent) = (now, false);
    }

    /// Starts the wait afresh: silence that the old pace allowed is not held against the server.
    pub(super) fn set_pace(&mut self, pace: Pace, now: Instant) {
        (self.pace, self.since) = (pace, now);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let seconds = |before, after| Duration::from_secs(if self.sent { after } else { before });
        let wait = match self.pace {
            Pace::Patient => self.interval?,
            Pace::Watchful => self.interval?.min(seconds(5, 10)),
            Pace::Urgent => self.interval.unwrap_or(Duration::MAX).min(seconds(1, 4)),
        };
        Some(self.since + wait)
    }

    pub(super) fn poll(&mut self, now: Instant) -> Option<Alarm> {
        self.deadline().filter(|&deadline| deadline <= now)?;
        if self.sent {
            return Some(Alarm::GiveUp);
        }
        (self.since, self.sent) = (now, true);
        Some(Alarm::SendProbe)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which a silent server is probed and left.
    fn alarms(interval: Option<u64>, pace: Pace) -> Vec<u64> {
        let start = Instant::now();
        let mut probe = Probe::new(interval.map(Duration::from_secs), start);
        probe.set_pace(pace, start);
        (0..200).filter(|&second| probe.poll(start + Duration::from_secs(second)).is_some()).take(2).collect()
    }

    #[test]
    fn the_pace_only_ever_shortens_the_interval() {
        assert_eq!(alarms(Some(60), Pace::Patient), [60, 120]);
        assert_eq!(alarms(Some(60), Pace::Watchful), [5, 15]);
        assert_eq!(alarms(Some(60), Pace::Urgent), [1, 5]);
        assert_eq!(alarms(Some(2), Pace::Watchful), [2, 4]);
        assert_eq!(alarms(None, Pace::Urgent), [1, 5]);
        assert!(alarms(None, Pace::Watchful).is_empty());
    }

    #[test]
    fn any_bytes_answer_a_probe() {
        let (start, interval) = (Instant::now(), Duration::from_secs(5));
        let mut probe = Probe::new(Some(interval), start);
        assert_eq!(probe.poll(start + interval), Some(Alarm::SendProbe));
        probe.heard(start + interval);
        assert_eq!(probe.poll(start + interval * 2), Some(Alarm::SendProbe));
        assert_eq!(probe.poll(start + interval * 3), Some(Alarm::GiveUp));
    }
}
