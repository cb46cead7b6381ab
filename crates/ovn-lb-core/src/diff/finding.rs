//! Differences in an operator's words.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// One thing that is wrong in Northbound. Text taken from rows is printed quoted, so it stays on one line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Finding(pub(super) Fault);

impl Finding {
    /// What is wrong, as data.
    pub fn fault(&self) -> &Fault {
        &self.0
    }
}

/// The kinds of [`Finding`]. Their fields hold Northbound's own text: `found` as it is, and `wanted` as it should be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the sentences of `Finding` below say what each one means")]
pub enum Fault {
    MissingRow { protocol: String },
    SurplusRow { protocol: String },
    Protocol { found: String, wanted: String },
    Backends { vip: String, found: Option<String>, wanted: Option<String> },
    Key { key: String, found: Option<String>, wanted: Option<String> },
    Mapping { member: String, found: Option<String>, wanted: Option<String> },
    MemberStatuses,
    Hashing,
    MissingCheck { vip: String },
    WrongCheck { vip: String },
    SurplusCheck { vip: String },
    Detached { carrier: String },
    Misattached { carrier: String },
    Access,
    Distributed { floating_ip: IpAddr },
    Marker,
    MissingHelper { role: String },
    SurplusHelper { role: String },
    Refusal,
    ServesWhileDisabled,
    AclsRemoved,
    Orders,
    Intrudes { carrier: String },
    Excerpts,
}

/// A value that may be absent, or very long.
struct Shown<'a>(&'a Option<String>);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_deref().map(|text| (text, text.char_indices().nth(160))) {
            None => f.write_str("nothing"),
            Some((text, None)) => write!(f, "{text:?}"),
            Some((text, Some((end, _)))) => write!(f, "{:?}...", &text[..end]),
        }
    }
}

fn row(protocol: &str) -> String {
    if protocol.is_empty() { "row".into() } else { format!("{} row", protocol.to_uppercase()) }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Fault::MissingRow { protocol } => write!(f, "its {} is missing from OVN", row(protocol)),
            Fault::SurplusRow { protocol } => write!(f, "OVN has a {} that it does not need", row(protocol)),
            Fault::Protocol { found, wanted } => write!(f, "a row has the protocol {found:?} instead of {wanted:?}"),
            Fault::Backends { vip, found, wanted } => {
                write!(f, "{vip:?} leads to {} instead of {}", Shown(found), Shown(wanted))
            }
            Fault::Key { key, found, wanted } => {
                write!(f, "the key {key:?} holds {} instead of {}", Shown(found), Shown(wanted))
            }
            Fault::Mapping { member, found, wanted } => {
                write!(f, "probes of {member:?} are mapped to {} instead of {}", Shown(found), Shown(wanted))
            }
            Fault::MemberStatuses => f.write_str("the member statuses stored in OVN are out of date"),
            Fault::Hashing => f.write_str("its algorithm or session persistence is not as asked"),
            Fault::MissingCheck { vip } => write!(f, "the health check of {vip:?} is missing"),
            Fault::WrongCheck { vip } => write!(f, "the health check of {vip:?} has wrong settings"),
            Fault::SurplusCheck { vip } => write!(f, "no health monitor calls for the check of {vip:?}"),
            Fault::Detached { carrier } => write!(f, "it is not attached to {carrier}"),
            Fault::Misattached { carrier } => write!(f, "it is attached to {carrier}, where it does not belong"),
            Fault::Intrudes { carrier } => {
                write!(f, "it is attached to {carrier}, which is another project's and does not route to its address")
            }
            Fault::Excerpts => f.write_str("its rows for carriers that get only some of its addresses are out of date"),
            Fault::Access => f.write_str("its ACLs do not match its allowed CIDRs"),
            Fault::Distributed { floating_ip: address } => {
                write!(f, "the floating IP {address} of a member is not centralised")
            }
            Fault::MissingHelper { role } => write!(f, "its helper row for {role} is missing from OVN"),
            Fault::SurplusHelper { role } => write!(f, "OVN has a helper row for {role} that it does not need"),
            Fault::Refusal => f.write_str("it is not set to refuse connections while no member serves"),
            Fault::ServesWhileDisabled => f.write_str("it is disabled and still serves; a repair ends that traffic"),
            Fault::AclsRemoved => f.write_str("its ACLs were removed, so clients outside its allowed CIDRs get in"),
            Fault::Orders => f.write_str("the prober's orders or ACLs do not match its monitors"),
            Fault::Marker => f.write_str("the record of its weights, backups and other settings is missing or stale"),
        }
    }
}
