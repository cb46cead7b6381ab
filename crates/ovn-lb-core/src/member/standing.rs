//! The one table from a member's role and health to its traffic and its status. `docs/features.md` has the same.

use super::duty::Duty;
use crate::octavia::OperatingStatus;

/// What is asked of a member. The first that fits counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Its `admin_state_up` is false.
    Disabled,
    /// Its address is no unicast address.
    Unusable,
    /// Its weight is 0.
    Draining,
    /// No enabled listener, pool and VIP of its IP version lead to it.
    Unreached,
    /// A backup, while some ordinary member of its pool and IP version is enabled, has a weight and has not failed.
    WaitingBackup,
    /// Any other backup.
    ActingBackup,
    Ordinary,
}

/// What is seen of a member. `health.rs` works it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    /// No enabled monitor watches it.
    Unmonitored,
    /// It is monitored, and nothing can probe it, for this reason.
    Unprobeable(Duty),
    /// Its probes pass.
    Passing,
    /// It has had no probe yet.
    New(Newcomer),
    /// Its probes have begun afresh and have no result yet. It was `ONLINE` before.
    PassedBefore,
    /// The same for one that was in `ERROR`.
    FailedBefore,
    /// Its probes fail. That counts before the state of its chassis does.
    Failing,
    /// Its probes fail, and the fault may be theirs: the prober hears no other host, or they ask a UDP or SCTP server
    /// over TCP.
    Suspect,
    /// It had failed when the last prober stopped.
    FailedUnattended,
    /// Its server's port is down.
    ServerOff,
    /// No enabled port has its address.
    NoPort,
    /// The same, and the port was seen to go.
    PortGone,
    /// Its chassis is dead or deleted, and no probe has failed. It may still forward.
    ChassisDead,
    /// It serves as a last resort, and Neutron has not yet told this process whether its chassis is back.
    StillLastResort,
}

/// How a member that has had no probe stands in OVN at this moment. The table says how it goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Newcomer {
    /// It is among the backends. Under OVN's own check the agent puts it on hold as soon as another member passes,
    /// unless its pool is sticky.
    Serving,
    /// It is not among the backends yet. Every member that is added to a monitored pool begins so.
    Outside,
    /// It was put on hold while another member passed. Only its first probe ends that.
    Held,
}

/// The other members of its pool that have its IP version.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Others {
    /// One of them is [`Health::Passing`].
    pub one_passes: bool,
    /// One of them gets new connections, other than as a last resort.
    pub one_serves: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NewConnections {
    Yes,
    No,
}

/// What becomes of the connections that it has. It is the same for clients inside the cloud and outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OpenConnections {
    /// All go on.
    Stay,
    /// UDP flows move to other members. TCP and SCTP go on for as long as it answers and this row holds.
    UdpMoves,
    /// UDP flows move, or end where nothing serves. TCP and SCTP go on for an hour at least, as they do for a member
    /// that is deleted.
    Fade,
}

/// A row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Standing {
    pub connections: NewConnections,
    pub open: OpenConnections,
    pub status: OperatingStatus,
    /// What `explain` gives as the reason.
    pub duty: Duty,
}

/// The first row that fits counts.
#[rustfmt::skip]
pub(crate) fn standing(role: Role, health: Health, others: Others) -> Standing {
    use {Health::*, NewConnections::*, OpenConnections::*, OperatingStatus as Status, Role::*};
    let serving = if role == ActingBackup { Duty::StandingIn } else { Duty::Serving };
    let row = |connections, open, status, duty| Standing { connections, open, status, duty };
    match (role, health) {
        //  role and health                                  new and open connections, status, reason
        (Disabled, _)                                     => row(No,  Fade,     Status::Offline,   Duty::Disabled),
        (Unusable, _)                                     => row(No,  Fade,     Status::Error,     Duty::Unusable),
        (Draining, _)                                     => row(No,  Stay,     Status::Draining,  Duty::Draining),
        (Unreached, _)                                    => row(No,  Fade,     Status::NoMonitor, Duty::Unreached),

        (WaitingBackup, Passing | PassedBefore)           => row(No,  Fade,     Status::Online,    Duty::StandingBy),
        (WaitingBackup, _) if health.has_failed()         => row(No,  Fade,     Status::Error,     Duty::FailedBackup),
        (WaitingBackup, _)                                => row(No,  Fade,     Status::NoMonitor, Duty::StandingBy),

        (_, Unmonitored)                                  => row(Yes, Stay,     Status::NoMonitor, serving),
        (_, Unprobeable(why))                             => row(Yes, Stay,     Status::NoMonitor, why),
        (_, Passing | PassedBefore)                       => row(Yes, Stay,     Status::Online,    serving),

        (_, New(Newcomer::Held))                          => row(No,  Stay,     Status::NoMonitor, Duty::Waiting),
        (_, New(Newcomer::Outside)) if others.one_passes  => row(No,  Stay,     Status::NoMonitor, Duty::Waiting),
        (_, New(Newcomer::Outside | Newcomer::Serving))   => row(Yes, Stay,     Status::NoMonitor, serving),

        (_, Failing | FailedBefore)                       => row(No,  UdpMoves, Status::Error,     Duty::Failing),
        (_, ServerOff)                                    => row(No,  Fade,     Status::Error,     Duty::ServerOff),
        (_, NoPort)                                       => row(No,  Fade,     Status::Error,     Duty::NoPort),
        (_, PortGone)                                     => row(No,  Fade,     Status::Offline,   Duty::NoPort),

        (_, ChassisDead) if others.one_serves             => row(No,  UdpMoves, Status::Error,     Duty::ChassisDead),
        (_, ChassisDead | StillLastResort)                => row(Yes, Stay,     Status::Error,     Duty::LastResort),
        (_, Suspect) if others.one_serves                 => row(No,  UdpMoves, Status::Error,     Duty::Failing),
        (_, Suspect)                                      => row(Yes, Stay,     Status::Error,     Duty::GivenTheBenefit),
        (_, FailedUnattended) if others.one_serves        => row(No,  UdpMoves, Status::NoMonitor, Duty::AwaitsProber),
        (_, FailedUnattended)                             => row(Yes, Stay,     Status::NoMonitor, Duty::BeyondProber),
    }
}

impl Health {
    pub fn has_failed(self) -> bool {
        use Health::*;
        matches!(self, Failing | FailedBefore | Suspect | ServerOff | NoPort | PortGone | ChassisDead | StillLastResort)
    }

    /// Whether it waits for a probe, and is not known to have passed an earlier one.
    pub fn is_unproven(self) -> bool {
        matches!(self, Self::New(_) | Self::FailedBefore)
    }
}
