//! Differences in an operator's words.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// One thing that is wrong in Northbound. Text taken from rows is printed quoted, so it stays on one line.
///
/// The fields hold Northbound's own text: `found` as it is, and `wanted` as it should be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[allow(missing_docs, reason = "the sentences below say what each one means")]
pub enum Finding {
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
    HelperName { role: String },
    Flush,
    Dispute,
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
        match self {
            Self::MissingRow { protocol } => write!(f, "its {} is missing from OVN", row(protocol)),
            Self::SurplusRow { protocol } => write!(f, "OVN has a {} that it does not need", row(protocol)),
            Self::Protocol { found, wanted } => write!(f, "a row has the protocol {found:?} instead of {wanted:?}"),
            Self::Backends { vip, found, wanted } => {
                write!(f, "{vip:?} leads to {} instead of {}", Shown(found), Shown(wanted))
            }
            Self::Key { key, found, wanted } => {
                write!(f, "the key {key:?} holds {} instead of {}", Shown(found), Shown(wanted))
            }
            Self::Mapping { member, found, wanted } => {
                write!(f, "probes of {member:?} are mapped to {} instead of {}", Shown(found), Shown(wanted))
            }
            Self::MemberStatuses => f.write_str("the member statuses stored in OVN are out of date"),
            Self::Hashing => f.write_str("its algorithm or session persistence is not as asked"),
            Self::MissingCheck { vip } => write!(f, "the health check of {vip:?} is missing"),
            Self::WrongCheck { vip } => write!(f, "the health check of {vip:?} has wrong settings"),
            Self::SurplusCheck { vip } => write!(f, "no health monitor calls for the check of {vip:?}"),
            Self::Detached { carrier } => write!(f, "it is not attached to {carrier}"),
            Self::Misattached { carrier } => write!(f, "it is attached to {carrier}, where it does not belong"),
            Self::Intrudes { carrier } => {
                write!(f, "it is attached to {carrier}, which is another project's and does not route to its address")
            }
            Self::Excerpts => f.write_str("the copies of its rows for other projects' carriers are out of date"),
            Self::Access => f.write_str("its ACLs do not match its allowed CIDRs"),
            Self::Distributed { floating_ip: address } => {
                write!(f, "the floating IP {address} of a member is not centralised")
            }
            Self::MissingHelper { role } => write!(f, "its helper row for {role} is missing from OVN"),
            Self::SurplusHelper { role } => write!(f, "OVN has a helper row for {role} that it does not need"),
            Self::HelperName { role } => write!(f, "its helper row for {role} has the name of a row that serves"),
            Self::Flush => f.write_str("it is not set to move the UDP flows of a member that leaves"),
            Self::Dispute => f.write_str("the note of whether Octavia contradicts its rows is out of date"),
            Self::Refusal => f.write_str("it is not set to refuse connections while no member serves"),
            Self::ServesWhileDisabled => f.write_str("it is disabled and still serves; a repair ends that traffic"),
            Self::AclsRemoved => f.write_str("its ACLs were removed, so clients outside its allowed CIDRs get in"),
            Self::Orders => f.write_str("the prober's orders or ACLs do not match its monitors"),
            Self::Marker => f.write_str("the record of its weights, backups and other settings is missing or stale"),
        }
    }
}
