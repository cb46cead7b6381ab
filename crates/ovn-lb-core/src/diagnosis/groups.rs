//! Members' security groups. They see the client's own address, which surprises those who come from a proxy.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use uuid::Uuid;

use super::filters::Filters;
use super::problem::{Code, Problem};
use super::rule::Source;
use super::{Case, Target, by_cause, named};
use crate::spec::address::same_family;

/// Whom the groups shut out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ShutOut {
    Everyone,
    /// The clients of this floating IP.
    Outside(IpAddr),
    /// The member itself, whose packets come back from this VIP.
    Itself(IpAddr),
}

pub(super) fn problems(case: &Case<'_>) -> Vec<Problem> {
    let Some(filters) = case.surroundings.filters else { return Vec::new() };
    let inside = std::cell::LazyCell::new(|| {
        let links = case.routers().flat_map(|router| case.northbound.links_of(router));
        links.filter(|link| link.is_interface).flat_map(|link| link.row.ranges()).collect::<Vec<_>>()
    });
    let causes = by_cause(&case.targets, |target| {
        let (port, _) = target.port?;
        let (row, _) = case.northbound.port(port).filter(|(row, _)| filters.is_filtered(*row))?;
        let shut_out = shut_out(case, filters, target, row, |range| inside.iter().any(|net| net.contains(range)))?;
        let groups: BTreeSet<_> = filters.security_groups(row).collect();
        let (address, without_group) = (target.address, groups.is_empty().then_some(port));
        Some((shut_out, groups, without_group, target.listener.protocol, address.port(), address.is_ipv4()))
    });
    let problem = |((shut_out, groups, without_group, protocol, port, is_ipv4), targets): (_, Vec<_>)| {
        let groups: BTreeSet<Uuid> = groups;
        let (members, listed) = (named(&targets), groups.iter().map(Uuid::to_string).collect::<Vec<_>>().join(", "));
        let start = format!("the security groups of {members} admit");
        let (code, message) = match shut_out {
            _ if groups.is_empty() => {
                (Code::SecurityGroup, format!("{members} has port security and no security group"))
            }
            ShutOut::Everyone => {
                (Code::SecurityGroup, format!("{start} no client on {protocol} port {port}: {listed}"))
            }
            ShutOut::Outside(floating) => (
                Code::SecurityGroup,
                format!(
                    "{start} nobody from outside on {protocol} port {port}, yet clients of the floating IP {floating} keep their own addresses: {listed}"
                ),
            ),
            ShutOut::Itself(vip) => (
                Code::Hairpin,
                format!(
                    "{start} the member's own address but not {vip}, from which its connections to the VIP seem to come when they lead back to it: {listed}"
                ),
            ),
        };
        let (family, everyone) = if is_ipv4 { ("IPv4", "0.0.0.0/0") } else { ("IPv6", "::/0") };
        let (range, note) = match shut_out {
            ShutOut::Itself(vip) => (IpNet::from(vip).to_string(), ""),
            _ => (everyone.to_owned(), "  # or the clients' range"),
        };
        let remedy = match (groups.first(), without_group) {
            (_, Some(id)) => format!("openstack port set --security-group GROUP {id}  # one that admits the clients"),
            (group, None) => format!(
                "openstack security group rule create --ingress --ethertype {family} --protocol {protocol} \
                 --dst-port {port} --remote-ip {range} {}{note}",
                group.copied().unwrap_or_default()
            ),
        };
        Problem::new(code, message, remedy)
    };
    causes.into_iter().map(problem).collect()
}

fn shut_out(
    case: &Case<'_>,
    filters: &Filters,
    target: &Target<'_>,
    row: Uuid,
    is_inside: impl Fn(&IpNet) -> bool,
) -> Option<ShutOut> {
    let (address, allowed) = (target.address.ip(), &target.listener.allowed_cidrs);
    let allowed_here: Vec<_> = allowed.iter().filter(|range| same_family(range.addr(), address)).collect();
    if allowed_here.is_empty() && !allowed.is_empty() {
        return None;
    }
    let meets_allowed =
        |range: &IpNet| allowed.is_empty() || allowed_here.iter().any(|it| it.contains(range) || range.contains(*it));
    let rules = filters.rules(row).filter(|rule| rule.covers(target.listener.protocol, target.address));
    let sources: Vec<_> = rules.map(|rule| rule.source).collect();
    if sources.contains(&Source::Anyone) {
        return None;
    }
    let useful = || sources.iter().filter(|source| !matches!(source, Source::Range(range) if !meets_allowed(range)));
    if useful().next().is_none() {
        return Some(ShutOut::Everyone);
    }
    // A listener that is itself limited to the inside expects nobody from outside.
    if let Some(floating) = case.floating_ip().filter(|floating| same_family(*floating, address))
        && !useful().any(|source| matches!(source, Source::Range(range) if !is_inside(range)))
        && (allowed.is_empty() || !allowed_here.iter().all(|range| is_inside(range)))
    {
        return Some(ShutOut::Outside(floating));
    }
    let admits = |address: IpAddr, port: Option<Uuid>| {
        sources.iter().any(|source| match source {
            Source::Anyone => true,
            Source::Range(range) => range.contains(&address),
            Source::Group(group) => port.is_some_and(|port| filters.security_groups(port).any(|own| own == *group)),
        })
    };
    let vip = case.spec.vips().find(|vip| same_family(vip.address, address))?;
    let vip_port = vip.port.and_then(|id| case.northbound.port(id)).filter(|(_, row)| row.can_be_probed());
    // Only where the member counts among the clients.
    let is_client = meets_allowed(&address.into()) && admits(address, Some(row));
    (is_client && !admits(vip.address, vip_port.map(|(row, _)| row))).then_some(ShutOut::Itself(vip.address))
}
