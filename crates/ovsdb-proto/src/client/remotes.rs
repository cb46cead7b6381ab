//! Connection strings.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use uuid::Uuid;

use crate::ParseError;

const DEFAULT_PORT: u16 = 6640;

/// The servers of one database: at least one of `tcp:HOST[:PORT]`, `ssl:HOST[:PORT]` and `unix:PATH`, and optionally
/// `cid:UUID` to accept only that cluster, separated by commas.
///
/// ```
/// let remotes: ovsdb_proto::Remotes = "tcp:db.example, ssl:[::1]:6641".parse()?;
/// assert_eq!(remotes.to_string(), "tcp:db.example:6640,ssl:[::1]:6641");
/// assert!(remotes.uses_tls());
/// # Ok::<(), ovsdb_proto::ParseError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remotes {
    pub(super) list: Vec<Remote>,
    pub(super) cluster: Option<Uuid>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Remote {
    Unix(String),
    Inet { host: String, port: u16, tls: bool },
}

impl Remotes {
    /// Whether any remote is `ssl:`.
    pub fn uses_tls(&self) -> bool {
        self.list.iter().any(|remote| matches!(remote, Remote::Inet { tls: true, .. }))
    }
}

impl FromStr for Remotes {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut remotes = Self { list: Vec::new(), cluster: None };
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            remotes.add(item).map_err(|cause| ParseError::new("remote", format!("{item:?}: {cause}")))?;
        }
        if remotes.list.is_empty() {
            return Err(ParseError::new("remote", format!("{text:?} names no server")));
        }
        Ok(remotes)
    }
}

impl Remotes {
    fn add(&mut self, item: &str) -> Result<(), &'static str> {
        match item.split_once(':') {
            Some(("unix", "")) => return Err("the path is missing"),
            Some(("unix", path)) => self.list.push(Remote::Unix(path.to_owned())),
            Some((scheme @ ("tcp" | "ssl"), address)) => {
                let (host, port) = host_and_port(address)?;
                self.list.push(Remote::Inet { host: host.to_owned(), port, tls: scheme == "ssl" });
            }
            Some(("cid", id)) => {
                let id = id.parse().map_err(|_| "the cluster id is not a uuid")?;
                if self.cluster.replace(id).is_some_and(|earlier| earlier != id) {
                    return Err("another cluster id is already given");
                }
            }
            Some(("ptcp" | "pssl" | "punix", _)) => return Err("that form is for listening; use tcp:, ssl: or unix:"),
            _ => return Err("expected tcp:HOST:PORT, ssl:HOST:PORT, unix:PATH or cid:UUID"),
        }
        Ok(())
    }
}

fn host_and_port(address: &str) -> Result<(&str, u16), &'static str> {
    let (host, rest) = if let Some(bracketed) = address.strip_prefix('[') {
        let (host, rest) = bracketed.split_once(']').ok_or("the closing bracket is missing")?;
        let unscoped = host.split_once('%').map_or(host, |(ip, _scope)| ip);
        unscoped.parse::<Ipv6Addr>().map_err(|_| "what is in brackets is not an IPv6 address")?;
        (host, rest)
    } else if address.matches(':').count() > 1 {
        return Err("too many colons; put IPv6 addresses in brackets, and commas between remotes");
    } else {
        address.split_at(address.find(':').unwrap_or(address.len()))
    };
    if host.is_empty() || !host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:%".contains(c)) {
        return Err("the host is neither a name nor an address");
    }
    if rest.is_empty() {
        return Ok((host, DEFAULT_PORT));
    }
    let port = rest.strip_prefix(':').and_then(|port| port.parse().ok()).filter(|&port| port != 0);
    Ok((host, port.ok_or("the port is not a number from 1 to 65535")?))
}

impl fmt::Display for Remote {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(formatter, "unix:{path}"),
            Self::Inet { host, port, tls } => {
                let scheme = if *tls { "ssl" } else { "tcp" };
                let (open, close) = if host.contains(':') { ("[", "]") } else { ("", "") };
                write!(formatter, "{scheme}:{open}{host}{close}:{port}")
            }
        }
    }
}

impl fmt::Display for Remotes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items = self.list.iter().map(Remote::to_string).chain(self.cluster.map(|id| format!("cid:{id}")));
        formatter.write_str(&items.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_prints_as_it_was_read() {
        let text = "tcp:a:6641,ssl:[fe80::1%eth0]:6641,unix:/a b/c,cid:6f1c3c1e-52b5-4d0a-9c41-0d5a8e0b7a11";
        assert_eq!(text.parse::<Remotes>().unwrap().to_string(), text);
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            (" , ", "no server"),
            ("a:6641", "expected tcp:"),
            ("ptcp:6641", "listening"),
            ("unix:", "path"),
            ("tcp::6641", "host"),
            ("tcp:a:70000", "port"),
            ("tcp:[::1]6641", "port"),
            ("tcp:::1:6641", "brackets"),
            ("tcp:[::1:6641", "closing"),
            ("tcp:a:1,cid:7", "uuid"),
        ] {
            assert!(text.parse::<Remotes>().unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}
