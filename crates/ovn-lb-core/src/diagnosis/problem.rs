//! A cause and its remedy.

use std::fmt;

use serde::Serialize;

/// The kinds of problem, the most fundamental first. Their names are released output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs, reason = "docs/operating.md has the table")]
pub enum Code {
    StuckRequest,
    DiffersFromOctavia,
    NotInSouthbound,
    UnusableAddress,
    KeptApart,
    NoRouter,
    VipPortAnswersArp,
    ChassisDown,
    NoMember,
    MemberDown,
    MemberUnrouted,
    MemberIsVip,
    ForwardedToVip,
    SecurityGroup,
    Hairpin,
    Unprobed,
    UdpPersistence,
    OverLimit,
    VipOutsidePool,
    IneffectiveField,
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One reason why a load balancer does not do what its owner expects.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    /// The kind.
    pub code: Code,
    /// What is wrong, and with which object.
    pub message: String,
    /// A line for a shell. It names objects by id, never by a user's text; capitals stand for what the user must choose.
    pub remedy: String,
    /// Every change passes through this state, so it counts only if it lasts.
    #[serde(skip)]
    pub may_pass: bool,
}

impl Problem {
    pub(super) fn new(code: Code, message: String, remedy: String) -> Self {
        Self { code, message, remedy, may_pass: false }
    }

    pub(super) fn if_it_lasts(self) -> Self {
        Self { may_pass: true, ..self }
    }
}
