//! Whether each member serves, and how it is doing. Rows and statuses both follow from this.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use uuid::Uuid;

use crate::format::keys::{self, MemberStatuses};
use crate::health::{FirstProbe, Inquiry, Verdict};
use crate::limits::is_unicast;
use crate::northbound::StoredRow;
use crate::place::{Mapping, Place, Placer};
use crate::prober::Orders;
use crate::replica::About;
use crate::tenancy::{Asker, Truth};
use crate::{
    Authority, Context, Duty, Listener, LoadBalancer, Member, MemberId, Need, Needs, NetworkId, Object,
    OperatingStatus, Pool, PoolId, Protocol, Timing, format, southbound,
};

pub(crate) struct Placed<'a> {
    pub id: MemberId,
    /// With its subnet filled in.
    pub member: Member,
    pub place: Place<'a>,
    /// Whether it would serve if it were healthy.
    pub is_on_duty: bool,
    /// It must be left out of `vips`, because OVN would send it traffic that it should not get.
    pub is_withheld: bool,
    verdict: Option<Verdict>,
    pub duty: Duty,
    pub status: OperatingStatus,
}

impl Placed<'_> {
    pub fn has_failed(&self) -> bool {
        self.duty.has_failed()
    }

    fn is_new(&self) -> bool {
        matches!(self.verdict, Some(Verdict::NotYetKnown(_))) && self.status != OperatingStatus::Online
    }

    pub fn is_backend(&self) -> bool {
        self.is_on_duty && !self.is_withheld
    }

    /// The Python provider leaves out exactly the members that are stored as `OFFLINE`.
    pub fn stored_status(&self) -> OperatingStatus {
        match (self.is_on_duty, self.has_failed()) {
            (false, _) => OperatingStatus::Offline,
            (true, true) => OperatingStatus::Error,
            (true, false) => self.status,
        }
    }
}

pub(crate) struct AssessedPool<'a> {
    pub pool: &'a Pool,
    pub members: Vec<Placed<'a>>,
    /// Whether an enabled listener leads to it.
    pub is_reached: bool,
    /// The listener ports that get a live check.
    pub checked_ports: BTreeSet<u16>,
    /// Whether a helper row must probe its members.
    pub needs_probe_row: bool,
}

pub(crate) struct Assessment<'a> {
    pub rows: Vec<StoredRow<'a>>,
    pub vip_network: Option<NetworkId>,
    /// Whether the load balancer as a whole takes connections.
    pub is_open: bool,
    pub pools: BTreeMap<PoolId, AssessedPool<'a>>,
    pub stored: MemberStatuses,
    /// Monitors and members that do not work as asked, for want of a probe port.
    pub impaired: BTreeSet<Object>,
    /// The `Service_Monitor` rows of members that should get no traffic before their first probe.
    pub holds: BTreeSet<Uuid>,
    /// Those that keep traffic from a member although no probe will ever come.
    pub releases: BTreeSet<Uuid>,
    pub orders: Orders,
    pub topics: Vec<About>,
    pub asker: Asker<'a>,
    /// The moments at which the result changes by the passing of time alone.
    pub deadlines: Vec<Duration>,
}

impl<'a> Assessment<'a> {
    pub fn of(spec: &'a LoadBalancer, context: &Context<'a>) -> Result<Self, Needs> {
        let mut rows = context.northbound.rows_of(spec.id);
        rows.retain(StoredRow::is_serving);
        let stored = rows.iter().filter_map(|row| keys::member_statuses(&row.row.external_ids)).flatten().collect();
        // Old Python providers go on serving a load balancer that is disabled. Only its adoption may end that.
        let serves_on = context.authority == Authority::DerivedOnly && rows.iter().any(|it| it.row.has_backends());
        let (pools, impaired, holds, releases, orders, topics, deadlines) = Default::default();
        let (vip_network, is_open) = (context.vip_network(spec), spec.enabled || serves_on);
        let asker = Asker::new(context.tenancy, context.now);
        let mut this = Self {
            rows,
            vip_network,
            is_open,
            pools,
            stored,
            impaired,
            holds,
            releases,
            orders,
            topics,
            asker,
            deadlines,
        };
        if vip_network.is_none() {
            this.asker.project_in_octavia(spec.id);
        }
        let mut needs = BTreeMap::new();
        for (id, pool) in &spec.pools {
            let mut placer = Placer {
                spec,
                context,
                rows: &this.rows,
                vip_network,
                topics: &mut this.topics,
                asker: &mut this.asker,
            };
            let mut members = Vec::with_capacity(pool.members.len());
            for (id, member) in &pool.members {
                match placer.place(*id, member, pool) {
                    Ok(place) => members.push(Placed {
                        id: *id,
                        member: Member { subnet: place.subnet, ..member.clone() },
                        place,
                        is_on_duty: false,
                        is_withheld: false,
                        verdict: None,
                        duty: Duty::StandingBy,
                        status: OperatingStatus::NoMonitor,
                    }),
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

    fn judge_pool(
        &mut self,
        spec: &'a LoadBalancer,
        id: PoolId,
        pool: &'a Pool,
        mut members: Vec<Placed<'a>>,
        context: &Context<'a>,
    ) -> AssessedPool<'a> {
        let listeners: Vec<&Listener> = spec.listeners_of(id).map(|(_, listener)| listener).collect();
        let mut checked_ports = BTreeSet::new();
        if let Some(monitor) = pool.monitor {
            let unmapped = members.iter().filter(|it| matches!(it.place.mapping, Mapping::NoProbePort(_)));
            let unmapped: Vec<_> = unmapped.map(|placed| Object::Member(placed.id)).collect();
            // A check that can probe nobody could only do harm.
            let is_hopeless =
                !unmapped.is_empty() && !members.iter().any(|it| matches!(it.place.mapping, Mapping::Probed(..)));
            if !unmapped.is_empty() {
                self.impaired.extend(unmapped.into_iter().chain([Object::Monitor(monitor.id)]));
            }
            if monitor.enabled && !is_hopeless {
                checked_ports = self.ports_to_check(pool.protocol, &listeners, context);
            }
        }
        let mut open = listeners.iter().filter(|listener| listener.enabled && pool.enabled && self.is_open);
        let is_reached = open.clone().next().is_some();
        let is_probed = open.any(|listener| checked_ports.contains(&listener.port));
        let timing = pool.monitor.filter(|_| is_probed).map(|monitor| monitor.timing);
        let is_elsewhere = pool.is_probed_elsewhere();

        for backups in [false, true] {
            // Backups that serve step back only for a member that has passed a probe.
            let is_standing_in =
                |it: &Placed<'_>| self.stored.get(&it.id).is_some_and(|it| *it != OperatingStatus::Offline);
            let have_taken_over = members.iter().any(|placed| placed.member.backup && is_standing_in(placed));
            let is_out = |it: &Placed<'_>| !it.is_on_duty || it.has_failed() || (have_taken_over && it.is_new());
            let on_duty = !backups || members.iter().all(is_out);
            for placed in members.iter_mut().filter(|placed| placed.member.backup == backups) {
                placed.is_on_duty = on_duty && placed.member.could_serve();
                let is_reached = is_reached && spec.has_family_of(placed.member.address.ip());
                placed.is_withheld = !is_unicast(placed.member.address.ip());
                (placed.duty, placed.status) = match timing {
                    _ if !placed.member.enabled => (Duty::Disabled, OperatingStatus::Offline),
                    _ if placed.is_withheld => (Duty::Unusable, OperatingStatus::Error),
                    _ if placed.member.weight == 0 => (Duty::Draining, OperatingStatus::Draining),
                    _ if !on_duty => (Duty::StandingBy, OperatingStatus::NoMonitor),
                    _ if !is_reached => (Duty::Unreached, OperatingStatus::NoMonitor),
                    None => (Duty::Serving, OperatingStatus::NoMonitor),
                    Some(timing) => self.judge(spec, placed, (id, pool), (timing, is_elsewhere), context),
                };
                if backups && placed.duty == Duty::Serving {
                    placed.duty = Duty::StandingIn;
                }
            }
        }
        for is_ipv4 in [true, false].into_iter().filter(|_| timing.is_some()) {
            let mut family: Vec<_> = members.iter_mut().filter(|it| it.member.socket().is_ipv4() == is_ipv4).collect();
            self.hold_newcomers(spec, &mut family, pool.protocol, is_elsewhere);
            keep_the_last(&mut family);
        }
        if is_elsewhere {
            checked_ports.clear();
        }
        let needs_probe_row = timing.is_some() && is_elsewhere && pool.check.is_none();
        AssessedPool { pool, members, is_reached, checked_ports, needs_probe_row }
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

    fn judge(
        &mut self,
        spec: &LoadBalancer,
        placed: &mut Placed<'a>,
        (pool_id, pool): (PoolId, &Pool),
        (timing, is_elsewhere): (Timing, bool),
        context: &Context<'a>,
    ) -> (Duty, OperatingStatus) {
        let (address, target) = (placed.member.address.ip(), pool.probe_target(&placed.member));
        let stored = self.stored.get(&placed.id).copied();
        let was_failed = stored == Some(OperatingStatus::Error);
        let Self { topics, deadlines, releases, rows, orders, .. } = self;
        let found = orders.add(spec, (pool_id, pool), placed.id, &placed.place, context.northbound, topics);
        let was_listed = || format::backends(rows.iter()).contains(&placed.member.socket());
        let (place, was_listed, prober) = (&placed.place, &was_listed, found.as_ref());
        let mut inquiry = Inquiry {
            context,
            place,
            address,
            target,
            timing,
            was_failed,
            was_listed,
            prober,
            topics,
            deadlines,
            releases,
        };
        let verdict = inquiry.verdict();
        let ovn_avoids_it = match verdict {
            Verdict::Failing(Duty::LastResort) => true,
            _ if is_elsewhere || target.0 == Protocol::Sctp => false,
            Verdict::Failing(Duty::ServerOff | Duty::ChassisDead) => {
                matches!(inquiry.probed(), Some((_, southbound::Verdict::Down)))
            }
            _ => true,
        };

        let shown = context.shown.and_then(|shown| shown.get(&Object::Member(placed.id))).copied();
        let shown_as_gone = stored == Some(OperatingStatus::Error) && shown == Some(OperatingStatus::Offline);
        let before = if shown_as_gone { stored } else { shown.or(stored) };
        let (duty, status) = match verdict {
            Verdict::Passing => (Duty::Serving, OperatingStatus::Online),
            Verdict::CannotBeProbed(duty) => (duty, OperatingStatus::NoMonitor),
            Verdict::Failing(Duty::NoPort) if placed.place.port.is_none() => {
                let was_mapped = self.rows.iter().any(|it| it.row.ip_port_mappings.contains_key(&keys::host(address)));
                // A comparison cannot tell whether the port was seen to go, so it accepts either status.
                let went =
                    if context.watched { shown_as_gone || was_mapped } else { shown == Some(OperatingStatus::Offline) };
                (Duty::NoPort, if went { OperatingStatus::Offline } else { OperatingStatus::Error })
            }
            Verdict::Failing(duty) => (duty, OperatingStatus::Error),
            Verdict::NotYetKnown(first) => match before {
                Some(OperatingStatus::Error) => (Duty::Failing, OperatingStatus::Error),
                _ if first == FirstProbe::Held && !is_elsewhere => (Duty::Waiting, OperatingStatus::NoMonitor),
                Some(OperatingStatus::Online) => (Duty::Serving, OperatingStatus::Online),
                _ => (Duty::Serving, OperatingStatus::NoMonitor),
            },
        };
        placed.verdict = Some(verdict);
        placed.is_withheld = duty.has_failed() && !ovn_avoids_it;
        (duty, status)
    }

    /// A member that has not passed a probe yet gets no traffic, provided that another has.
    fn hold_newcomers(
        &mut self,
        spec: &'a LoadBalancer,
        members: &mut [&mut Placed<'_>],
        protocol: Protocol,
        is_elsewhere: bool,
    ) {
        if !members.iter().any(|it| it.is_new()) || !members.iter().any(|it| it.verdict == Some(Verdict::Passing)) {
            return;
        }
        let listed = format::backends(self.rows.iter().filter(|stored| stored.protocol() == protocol));
        for placed in members.iter_mut().filter(|placed| placed.is_new()) {
            if is_elsewhere && !placed.has_failed() && !listed.contains(&placed.member.socket()) {
                (placed.duty, placed.is_withheld) = (Duty::Waiting, true);
            } else if let (false, Some(Verdict::NotYetKnown(FirstProbe::Open(row)))) = (is_elsewhere, placed.verdict) {
                // The row is shared, so a hold would keep traffic from the load balancers of the server's own project.
                let project = placed.place.port.map_or("", |(_, port)| port.project());
                if self.asker.is_own(spec, project) == Truth::Yes {
                    self.holds.extend(row);
                }
            }
        }
    }
}

/// A silent chassis may still forward, so its members keep their traffic when nobody else would get it.
fn keep_the_last(members: &mut [&mut Placed<'_>]) {
    if members.iter().all(|placed| !placed.duty.serves()) {
        for placed in members.iter_mut().filter(|placed| placed.duty == Duty::ChassisDead && placed.is_withheld) {
            (placed.duty, placed.is_withheld) = (Duty::LastResort, false);
        }
    }
}
