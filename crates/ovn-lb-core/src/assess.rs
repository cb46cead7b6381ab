//! Where each member is, whether it serves, and how it is doing. Rows and statuses both follow from this.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use crate::format::keys::{self, MemberStatuses};
use crate::northbound::StoredRow;
use crate::northbound::rows::PortRow;
use crate::replica::About;
use crate::southbound::{Backend, Verdict};
use crate::spec::same_family;
use crate::{
    Authority, Context, Listener, LoadBalancer, Member, MemberId, Need, Needs, NetworkId, Object, OperatingStatus,
    Pool, PoolId, PortId, Protocol, SubnetId, Timing,
};

/// Whether a member gets new connections, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Duty {
    /// It is among the backends, and nothing is known against it.
    Serving,
    /// It is a backup that serves, because no ordinary member can.
    StandingIn,
    /// It is a backup that is not needed.
    StandingBy,
    /// It is disabled.
    Disabled,
    /// Its weight is 0.
    Draining,
    /// Its pool or the load balancer is disabled, or no enabled listener or VIP of its family leads to it.
    Unreached,
    /// It is monitored, and no enabled Neutron port has its address.
    NoPort,
    /// It is monitored, and its subnet has no port to probe from.
    NoProbePort,
    /// Its probes fail.
    Failing,
}

impl fmt::Display for Duty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Serving => "serves",
            Self::StandingIn => "serves as a backup, since no ordinary member can",
            Self::StandingBy => "does not serve: a backup, and an ordinary member can serve",
            Self::Disabled => "does not serve: disabled",
            Self::Draining => "does not serve: weight 0",
            Self::Unreached => "does not serve: no enabled listener, pool and VIP of its family lead to it",
            Self::NoPort => "does not serve: monitored, and no enabled Neutron port has its address",
            Self::NoProbePort => "does not serve: monitored, and Neutron refused a probe port on its subnet",
            Self::Failing => "does not serve: its probes fail",
        })
    }
}

pub(crate) struct Placed<'a> {
    pub id: MemberId,
    /// With its subnet filled in.
    pub member: Member,
    pub network: Option<NetworkId>,
    pub port: Option<(PortId, &'a PortRow)>,
    pub probe_source: Option<IpAddr>,
    /// Whether it belongs in `vips`. Health removes nobody: OVN does that itself.
    pub is_backend: bool,
    pub duty: Duty,
    pub status: OperatingStatus,
}

impl Placed<'_> {
    pub fn has_failed(&self) -> bool {
        matches!(self.duty, Duty::NoPort | Duty::NoProbePort | Duty::Failing)
    }

    /// The Python provider leaves out exactly the members that are stored as `OFFLINE`.
    pub fn stored_status(&self) -> OperatingStatus {
        match (self.is_backend, self.has_failed()) {
            (false, _) => OperatingStatus::Offline,
            (true, true) => OperatingStatus::Error,
            (true, false) => self.status,
        }
    }
}

pub(crate) struct AssessedPool<'a> {
    pub pool: &'a Pool,
    pub members: Vec<Placed<'a>>,
    /// The listener ports that get a live check.
    pub checked_ports: BTreeSet<u16>,
}

pub(crate) struct Assessment<'a> {
    pub rows: Vec<StoredRow<'a>>,
    pub vip_network: Option<NetworkId>,
    pub pools: BTreeMap<PoolId, AssessedPool<'a>>,
    pub stored: MemberStatuses,
    /// Monitors and members that do not work as asked, for want of a probe port.
    pub impaired: BTreeSet<Object>,
    pub topics: Vec<About>,
    /// The moments at which the result changes by the passing of time alone.
    pub deadlines: Vec<Duration>,
}

impl<'a> Assessment<'a> {
    pub fn of(spec: &'a LoadBalancer, context: &Context<'a>) -> Result<Self, Needs> {
        let rows = context.northbound.rows_of(spec.id);
        let stored = rows.iter().filter_map(|row| keys::member_statuses(&row.row.external_ids)).flatten().collect();
        let (pools, impaired, topics, deadlines) = Default::default();
        let vip_network = context.vip_network(spec);
        let mut this = Self { rows, vip_network, pools, stored, impaired, topics, deadlines };
        let mut needs = BTreeMap::new();
        for (id, pool) in &spec.pools {
            let mut members = Vec::with_capacity(pool.members.len());
            for (id, member) in &pool.members {
                match this.place(spec, pool, *id, member, context) {
                    Ok(placed) => members.push(placed),
                    Err(need @ (Need::Subnet(subnet) | Need::ProbePort { subnet, .. })) => {
                        needs.entry(subnet).or_insert(need);
                    }
                }
            }
            let assessed = this.judge_pool(spec, *id, pool, members, context);
            this.pools.insert(*id, assessed);
        }
        if needs.is_empty() { Ok(this) } else { Err(needs.into_values().collect()) }
    }

    pub fn members(&self) -> impl Iterator<Item = &Placed<'a>> {
        self.pools.values().flat_map(|pool| &pool.members)
    }

    fn place(
        &mut self,
        spec: &LoadBalancer,
        pool: &Pool,
        id: MemberId,
        member: &Member,
        context: &Context<'a>,
    ) -> Result<Placed<'a>, Need> {
        let address = member.address.ip();
        let subnet = match member.subnet {
            Some(subnet) => Some(subnet),
            None => context.vip_subnet_for(spec, address).map_err(Need::Subnet)?.or(spec.vip.subnet),
        };
        let network = match subnet {
            Some(subnet) if spec.vips().all(|vip| vip.subnet != Some(subnet)) => context.network_of(subnet)?,
            _ => self.vip_network,
        };
        let port = network.and_then(|network| context.northbound.port_at(network, address));
        self.topics.extend(network.map(|network| About::Address(network, address)));
        let mut probe_source = None;
        if let (Some(_), Some(subnet), Some(network), Some((_, row))) = (pool.monitor, subnet, network, port) {
            self.topics.push(About::Subnet(subnet));
            probe_source =
                probe_source_on(subnet, network, address, row, context)?.or_else(|| self.stored_source(address));
        }
        let member = Member { subnet, ..member.clone() };
        let (duty, status) = (Duty::StandingBy, OperatingStatus::NoMonitor);
        Ok(Placed { id, member, network, port, probe_source, is_backend: false, duty, status })
    }

    /// If Neutron refuses a new probe port, probes that work go on from the address that they have.
    fn stored_source(&self, member: IpAddr) -> Option<IpAddr> {
        let target = self.rows.iter().find_map(|stored| stored.row.ip_port_mappings.get(&keys::host(member)))?;
        let source = target.split_once(':')?.1.trim_matches(['[', ']']).parse().ok();
        source.filter(|source| same_family(*source, member))
    }

    fn judge_pool(
        &mut self,
        spec: &LoadBalancer,
        id: PoolId,
        pool: &'a Pool,
        mut members: Vec<Placed<'a>>,
        context: &Context<'a>,
    ) -> AssessedPool<'a> {
        let listeners: Vec<&Listener> = spec.listeners_of(id).map(|(_, listener)| listener).collect();
        let mut checked_ports = BTreeSet::new();
        if let Some(monitor) = pool.monitor {
            let unmapped = members.iter().filter(|placed| placed.port.is_some() && placed.probe_source.is_none());
            let unmapped: Vec<_> = unmapped.map(|placed| Object::Member(placed.id)).collect();
            // A check with no mapping at all would cut off a pool that works.
            let is_hopeless = !unmapped.is_empty() && members.iter().all(|placed| placed.probe_source.is_none());
            if !unmapped.is_empty() {
                self.impaired.extend(unmapped.into_iter().chain([Object::Monitor(monitor.id)]));
            }
            if monitor.enabled && !is_hopeless {
                checked_ports = self.ports_to_check(pool.protocol, &listeners, context);
            }
        }
        let mut open = listeners.iter().filter(|listener| listener.enabled && pool.enabled && spec.enabled);
        let is_reached = open.clone().next().is_some();
        let is_probed = open.any(|listener| checked_ports.contains(&listener.port)) && pool.protocol != Protocol::Sctp;
        let timing = pool.monitor.filter(|_| is_probed).map(|monitor| monitor.timing);

        for backups in [false, true] {
            let on_duty = !backups || members.iter().all(|placed| !placed.is_backend || placed.has_failed());
            for placed in members.iter_mut().filter(|placed| placed.member.backup == backups) {
                placed.is_backend = on_duty && placed.member.could_serve();
                let is_reached = is_reached && spec.has_family_of(placed.member.address.ip());
                (placed.duty, placed.status) = match timing {
                    _ if !placed.member.enabled => (Duty::Disabled, OperatingStatus::Offline),
                    _ if placed.member.weight == 0 => (Duty::Draining, OperatingStatus::Draining),
                    _ if !on_duty => (Duty::StandingBy, OperatingStatus::NoMonitor),
                    _ if !is_reached => (Duty::Unreached, OperatingStatus::NoMonitor),
                    None => (Duty::Serving, OperatingStatus::NoMonitor),
                    Some(timing) => self.health(placed, pool.protocol, timing, context),
                };
                if backups && placed.duty == Duty::Serving {
                    placed.duty = Duty::StandingIn;
                }
            }
        }
        AssessedPool { pool, members, checked_ports }
    }

    /// The Python provider leaves some listeners of a monitored pool unchecked. A new check could cut off members there.
    fn ports_to_check(&self, protocol: Protocol, listeners: &[&Listener], context: &Context<'_>) -> BTreeSet<u16> {
        let all: BTreeSet<_> = listeners.iter().map(|listener| listener.port).collect();
        if context.authority != Authority::DerivedOnly {
            return all;
        }
        let rows = self.rows.iter().filter(|stored| stored.protocol() == protocol);
        rows.flat_map(StoredRow::checked_ports).filter(|port| all.contains(port)).collect()
    }

    fn health(
        &mut self,
        placed: &Placed<'_>,
        protocol: Protocol,
        timing: Timing,
        context: &Context<'_>,
    ) -> (Duty, OperatingStatus) {
        let (address, port) = (placed.member.address.ip(), placed.member.port);
        let stored_as_failed = self.stored.get(&placed.id) == Some(&OperatingStatus::Error);
        let shown = context.shown.and_then(|shown| shown.get(&Object::Member(placed.id))).copied();
        let shown_as_gone = stored_as_failed && shown == Some(OperatingStatus::Offline);
        let Some((logical_port, row)) = placed.port else {
            let was_mapped = self.rows.iter().any(|row| row.row.ip_port_mappings.contains_key(&keys::host(address)));
            // A comparison cannot tell whether the port was seen to go, so it accepts either status.
            let went =
                if context.watched { shown_as_gone || was_mapped } else { shown == Some(OperatingStatus::Offline) };
            return (Duty::NoPort, if went { OperatingStatus::Offline } else { OperatingStatus::Error });
        };
        if row.disabled {
            return (Duty::NoPort, OperatingStatus::Error);
        }
        if placed.probe_source.is_none() {
            return (Duty::NoProbePort, OperatingStatus::Error);
        }
        if !row.can_be_probed() {
            return (Duty::Serving, OperatingStatus::NoMonitor);
        }
        self.topics.push(About::Probes(logical_port, port));
        let had_failed = shown.map_or(stored_as_failed, |shown| shown == OperatingStatus::Error || shown_as_gone);
        let backend = Backend { logical_port, address, port, protocol };
        let has_failed = match context.southbound.map(|southbound| southbound.verdict(backend)).unwrap_or_default() {
            Verdict::Up => false,
            Verdict::Down => true,
            Verdict::NotProbed => had_failed,
            Verdict::DownFromBirth(since) => {
                let first_verdict = u64::from(timing.success_count) * u64::from(timing.interval);
                let due = since.saturating_add(Duration::from_secs(first_verdict + u64::from(timing.timeout)));
                self.deadlines.push(due);
                had_failed || context.now >= due
            }
        };
        if has_failed { (Duty::Failing, OperatingStatus::Error) } else { (Duty::Serving, OperatingStatus::Online) }
    }
}

fn probe_source_on(
    subnet: SubnetId,
    network: NetworkId,
    address: IpAddr,
    port: &PortRow,
    context: &Context<'_>,
) -> Result<Option<IpAddr>, Need> {
    let source = match context.northbound.probe_port(subnet, network) {
        // On a network with SLAAC subnets, Neutron gives the port an address in each of them too.
        Some(probe) => probe.ips().filter(|ip| same_family(*ip, address)).min_by_key(|ip| distance(*ip, address)),
        None => *context.probe_sources.and_then(|sources| sources.get(&subnet)).ok_or_else(|| Need::ProbePort {
            subnet,
            network,
            project: port.project().into(),
        })?,
    };
    Ok(source.filter(|source| same_family(*source, address)))
}

fn distance(a: IpAddr, b: IpAddr) -> u128 {
    let bits = |ip| match ip {
        IpAddr::V4(ip) => u128::from(ip.to_bits()),
        IpAddr::V6(ip) => ip.to_bits(),
    };
    bits(a) ^ bits(b)
}
