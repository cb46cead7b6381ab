//! The addresses of members and VIPs.

use std::fmt;
use std::net::{AddrParseError, IpAddr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// An IP address that prints as the tenant spelt it, since the Python provider finds members by that text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct MemberAddress {
    ip: IpAddr,
    spelling: Option<Box<str>>,
}

impl MemberAddress {
    /// The address itself.
    pub fn ip(&self) -> IpAddr {
        self.ip
    }
}

impl From<IpAddr> for MemberAddress {
    fn from(ip: IpAddr) -> Self {
        Self { ip, spelling: None }
    }
}

impl FromStr for MemberAddress {
    type Err = AddrParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let ip: IpAddr = text.parse()?;
        Ok(Self { ip, spelling: (ip.is_ipv6() && ip.to_string() != text).then(|| text.into()) })
    }
}

impl TryFrom<String> for MemberAddress {
    type Error = AddrParseError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<MemberAddress> for String {
    fn from(address: MemberAddress) -> Self {
        address.to_string()
    }
}

impl fmt::Display for MemberAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.spelling {
            Some(text) => f.write_str(text),
            None => self.ip.fmt(f),
        }
    }
}

pub(crate) fn same_family(a: IpAddr, b: IpAddr) -> bool {
    a.is_ipv4() == b.is_ipv4()
}

/// Whether a server or a VIP can have this address. A backend `0.0.0.0` or `::` makes a chassis reject all its flows.
pub(crate) fn is_unicast(address: IpAddr) -> bool {
    /// `100::/64`, which holds the made-up VIP of helper rows.
    fn is_discarded(address: Ipv6Addr) -> bool {
        address.segments()[..4] == [0x100, 0, 0, 0]
    }
    let is_special = match address {
        IpAddr::V4(address) => address.octets()[0] == 0 || address.is_broadcast(),
        // OVN reads an address that is mapped from IPv4 as one of IPv4.
        IpAddr::V6(address) => address.to_ipv4().is_some() || is_discarded(address),
    };
    !is_special && !address.is_loopback() && !address.is_multicast()
}
