//! Whether a member gets new connections, and why.

use std::fmt;

/// Whether a member gets new connections, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Duty {
    /// It is among the backends, and nothing is known against it.
    Serving,
    /// It is a backup that serves, because no ordinary member can.
    StandingIn,
    /// It is a backup that is not needed.
    StandingBy,
    /// It is a backup that is not needed, and has failed.
    FailedBackup,
    /// It is disabled.
    Disabled,
    /// Its weight is 0.
    Draining,
    /// Its pool or the load balancer is disabled, or no enabled listener or VIP of its family leads to it.
    Unreached,
    /// It is monitored, and no enabled Neutron port has its address.
    NoPort,
    /// It serves unprobed, because its subnet has no port to probe from.
    NoProbePort,
    /// Its probes fail.
    Failing,
    /// It serves, and OVN has no way to probe its address.
    Unprobed,
    /// It serves, and OVN cannot probe SCTP.
    UnprobedSctp,
    /// It is new, and waits for its first probe while others serve.
    Waiting,
    /// It is monitored, and its server's port is down.
    ServerOff,
    /// It is monitored, and its chassis is dead or deleted.
    ChassisDead,
    /// Its chassis is dead or deleted, but it serves, since no other member can.
    LastResort,
    /// Its probes fail for a reason that may not be its own, and it serves, since no other member can.
    GivenTheBenefit,
    /// It had failed when the last prober stopped, and stays out while another member serves.
    AwaitsProber,
    /// It serves unprobed: its chassis is silent, but so are most.
    ChassisSilent,
    /// It serves unprobed: its monitor needs the prober, which cannot probe it.
    BeyondProber,
    /// It serves unprobed: it is another project's server, which OVN may not probe for this load balancer.
    OtherProject,
    /// Its address is no unicast address.
    Unusable,
}

impl Duty {
    /// Whether the member gets new connections.
    pub fn serves(self) -> bool {
        matches!(
            self,
            Self::Serving
                | Self::StandingIn
                | Self::NoProbePort
                | Self::Unprobed
                | Self::UnprobedSctp
                | Self::LastResort
                | Self::GivenTheBenefit
                | Self::ChassisSilent
                | Self::BeyondProber
                | Self::OtherProject
        )
    }

    /// Whether it serves without the probes that its monitor asks for, and will not get them by waiting.
    pub(crate) fn is_unprobed(self) -> bool {
        matches!(
            self,
            Self::NoProbePort | Self::Unprobed | Self::UnprobedSctp | Self::BeyondProber | Self::OtherProject
        )
    }

    /// Whether its monitor counts it as failed.
    pub fn has_failed(self) -> bool {
        matches!(
            self,
            Self::NoPort
                | Self::Failing
                | Self::FailedBackup
                | Self::ServerOff
                | Self::ChassisDead
                | Self::LastResort
                | Self::GivenTheBenefit
                | Self::Unusable
        )
    }

    /// For one that serves a whole phrase, and for any other the cause alone.
    pub(crate) fn words(self) -> &'static str {
        match self {
            Self::Serving => "serves",
            Self::StandingIn => "serves as a backup, since no ordinary member can",
            Self::StandingBy => "a backup, and an ordinary member can serve",
            Self::FailedBackup => "a backup that has failed, and an ordinary member can serve",
            Self::Disabled => "disabled",
            Self::Draining => "weight 0",
            Self::Unreached => "no enabled listener, pool and VIP of its family lead to it",
            Self::NoPort => "monitored, and no enabled Neutron port has its address",
            Self::NoProbePort => "serves unprobed: Neutron refused a probe port on its subnet",
            Self::Failing => "its probes fail",
            Self::Unprobed => "serves unprobed: OVN probes only the own address of a port that a chassis has bound",
            Self::UnprobedSctp => "serves unprobed: OVN cannot probe SCTP",
            Self::Waiting => "it waits for its first probe",
            Self::ServerOff => "its server's port is down",
            Self::ChassisDead => "its chassis is dead or was deleted",
            Self::LastResort => "serves although its chassis is dead or was deleted, since no other member can",
            Self::GivenTheBenefit => {
                "serves although its probes fail, since they may be at fault and no other member can"
            }
            Self::AwaitsProber => "it had failed when the last prober stopped",
            Self::ChassisSilent => "serves unprobed: its chassis is silent, but so are most",
            Self::BeyondProber => "serves unprobed: the prober cannot probe it",
            Self::OtherProject => {
                "serves unprobed: it is another project's, and is closed to its subnet or monitored at another pace"
            }
            Self::Unusable => "its address is no unicast address",
        }
    }
}

impl fmt::Display for Duty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lead = match self {
            _ if self.serves() => "",
            Self::Waiting => "does not serve yet: ",
            _ => "does not serve: ",
        };
        write!(f, "{lead}{}", self.words())
    }
}
