//! A security group's ingress rule, read back from the match that Neutron wrote for it.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use uuid::Uuid;

use super::filters::security_group;
use crate::spec::Protocol;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Source {
    /// Also what cannot be told, such as an address group.
    #[default]
    Anyone,
    Range(IpNet),
    /// The ports of a security group.
    Group(Uuid),
}

/// The default admits everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Rule {
    is_ipv4: Option<bool>,
    /// `Some(None)` is a protocol that no listener has.
    protocol: Option<Option<Protocol>>,
    lowest_port: Option<u16>,
    highest_port: Option<u16>,
    pub source: Source,
}

impl Rule {
    /// A term that is not understood narrows nothing.
    pub fn parse(text: &str) -> Self {
        let mut rule = Self::default();
        if text.contains(['|', '(', '!']) {
            return rule;
        }
        for term in text.split("&&") {
            match term.split_whitespace().collect::<Vec<_>>()[..] {
                [family @ ("ip4" | "ip6")] => rule.is_ipv4 = Some(family == "ip4"),
                [name @ ("tcp" | "udp" | "sctp" | "icmp4" | "icmp6")] => rule.protocol = Some(name.parse().ok()),
                ["ip.proto", "==", number]
                    if !matches!(number, "0" | "6" | "17" | "132") && number.parse::<u8>().is_ok() =>
                {
                    rule.protocol = Some(None);
                }
                ["ip4.src" | "ip6.src", "==", source] => rule.source = Source::parse(source).unwrap_or_default(),
                ["tcp.dst" | "udp.dst" | "sctp.dst", relation, port] => {
                    if matches!(relation, "==" | ">=") {
                        rule.lowest_port = port.parse().ok();
                    }
                    if matches!(relation, "==" | "<=") {
                        rule.highest_port = port.parse().ok();
                    }
                }
                _ => {}
            }
        }
        rule
    }

    pub fn covers(&self, protocol: Protocol, member: SocketAddr) -> bool {
        self.is_ipv4.is_none_or(|is_ipv4| is_ipv4 == member.is_ipv4())
            && self.protocol.is_none_or(|own| own == Some(protocol))
            && (self.lowest_port.unwrap_or(0)..=self.highest_port.unwrap_or(u16::MAX)).contains(&member.port())
    }
}

impl Source {
    fn parse(text: &str) -> Option<Self> {
        match text.strip_prefix('$') {
            Some(set) => security_group(set.rsplit_once('_')?.0).map(Self::Group),
            None => text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from)).map(Self::Range),
        }
    }
}
