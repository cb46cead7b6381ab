//! What must hold once all is quiet, worked out from Octavia's objects and the topology, without the planner.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::net::SocketAddr;

use ovn_lb_core::OperatingStatus::{self, Degraded, Draining, Error, NoMonitor, Offline, Online};
use ovn_lb_core::{LoadBalancerId, Object, PoolId, PortId, ProvisioningStatus, SubnetId};
use ovn_lb_testkit::Columns;
use ovsdb_proto::Uuid;
use serde_json::Value;
use tokio::time::sleep;

use super::neutron::{NEIGHBOURS_ROUTER, SHARED_NETWORK, address, network, number_of, router};
use super::rig::{Faults, Rig, State, seconds};
use super::store::{Balancer, Entity, parsed};
use ovn_lb_sync::entry::Outcome;
use ovn_lb_sync::options::Options;

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn socket(address: &str, port: &Value) -> SocketAddr {
    SocketAddr::new(address.parse().unwrap(), parsed(port))
}

fn weight(member: &Entity) -> usize {
    parsed(&member.fields["weight"])
}

fn is_ipv6(member: &Entity) -> bool {
    text(&member.fields["address"]).contains(':')
}

fn backend(member: &Entity) -> SocketAddr {
    socket(text(&member.fields["address"]), &member.fields["protocol_port"])
}

/// Each backend's part of the new connections. Weights are powers of two here, so the least is their common divisor.
fn shares(entries: impl Iterator<Item = (SocketAddr, usize)>) -> Shares {
    let mut shares = Shares::new();
    entries.for_each(|(backend, count)| *shares.entry(backend).or_default() += count as f64);
    let least = shares.values().copied().fold(f64::MAX, f64::min);
    shares.values_mut().for_each(|share| *share /= least);
    shares
}

type Shares = BTreeMap<SocketAddr, f64>;

fn is_able(member: &Entity) -> bool {
    member.is_enabled() && weight(member) > 0
}

#[derive(Default)]
struct Complaints(Vec<String>);

impl Complaints {
    fn compare<T: PartialEq + Debug>(&mut self, what: impl std::fmt::Display, found: T, wanted: T) {
        self.0.extend((found != wanted).then(|| format!("{what}: found {found:?}, wanted {wanted:?}")));
    }
}

fn transport(entity: &Entity) -> Option<String> {
    Some(entity.fields.get("protocol")?.as_str()?.replace("HTTPS", "TCP").to_lowercase())
}

fn needs_prober(monitor: &Entity) -> bool {
    monitor.fields["type"] == "HTTP"
}

/// One pool as traffic and probes meet it.
struct Served<'a> {
    members: Vec<(Object, &'a Entity)>,
    /// The members that would get connections if they were healthy.
    on_duty: Vec<&'a Entity>,
    pool: &'a Entity,
    /// If it is at work.
    monitor: Option<&'a Entity>,
}

impl Served<'_> {
    /// The protocol and port number of a member's probes; `None` if there are none.
    fn target(&self, member: &Entity) -> Option<(String, u64)> {
        let kind = text(&self.monitor?.fields["type"]).to_lowercase();
        let target = match member.fields["monitor_port"].as_u64() {
            Some(port) => (kind.clone(), port),
            None if kind == "tcp" => (kind.clone(), parsed(&member.fields["protocol_port"])),
            None => (transport(self.pool)?, parsed(&member.fields["protocol_port"])),
        };
        Some(target).filter(|(protocol, _)| protocol != "sctp" && kind != "sctp")
    }

    /// Whether OVN itself keeps traffic from the members that fail their probes, and gives it back to them.
    fn is_left_to_ovn(&self) -> bool {
        let is_plain = |it: &Entity| self.target(it).is_some() && it.fields["monitor_port"].is_null();
        transport(self.pool).as_deref() == Some("tcp")
            && !self.monitor.is_some_and(needs_prober)
            && self.members.iter().all(|(_, it)| is_plain(it))
    }

    /// Whether a failed probe may only mean that the members never listened on TCP.
    fn is_asked_in_another_protocol(&self) -> bool {
        transport(self.pool).as_deref() != Some("tcp")
            && self.monitor.is_some_and(|monitor| monitor.fields["type"] == "TCP")
            && self.members.iter().all(|(_, it)| it.fields["monitor_port"].is_null())
    }
}

impl State {
    fn has_port(&self, member: &Entity) -> bool {
        self.topology.present.contains(text(&member.fields["address"]))
    }

    fn is_off(&self, member: &Entity) -> bool {
        self.has_port(member) && self.topology.off.contains(text(&member.fields["address"]))
    }

    fn is_on_dead_node(&self, member: &Entity) -> bool {
        self.has_port(member) && self.topology.is_on_dead_node(text(&member.fields["address"]))
    }

    /// Whether its monitor must know that it does not answer. So every member that is ONLINE answers.
    fn fails(&self, served: &Served<'_>, member: &Entity) -> bool {
        let is_silent = !self.has_port(member) || self.topology.failing.contains(text(&member.fields["address"]));
        let is_down = self.is_off(member) || self.is_on_dead_node(member);
        served.monitor.is_some() && (is_down || (is_silent && served.target(member).is_some()))
    }

    /// The members of one IP version that must get new connections.
    fn serving<'a>(&self, served: &Served<'a>, of_ipv6: bool) -> Vec<&'a Entity> {
        let family = served.on_duty.iter().copied().filter(|it| is_ipv6(it) == of_ipv6);
        let well: Vec<_> = family.clone().filter(|member| !self.fails(served, member)).collect();
        let protocol = transport(served.pool).unwrap();
        let is_last_resort = |member: &&Entity| {
            let has_failed_a_probe = served.target(member).is_some_and(|(protocol, port)| {
                self.cloud.is_offline(&protocol, SocketAddr::new(backend(member).ip(), port as u16))
            });
            if served.monitor.is_some_and(needs_prober) || self.is_off(member) || !self.has_port(member) {
                false
            } else if served.is_asked_in_another_protocol() {
                !self.cloud.is_offline(&protocol, backend(member)) || protocol == "sctp"
            } else {
                self.is_on_dead_node(member) && !has_failed_a_probe
            }
        };
        if well.is_empty() { family.filter(is_last_resort).collect() } else { well }
    }

    fn served<'a>(&self, balancer: &'a Balancer, id: PoolId) -> Served<'a> {
        let (pool, members) = (&balancer.objects[&Object::Pool(id)], balancer.members(id));
        let is_reached = balancer.own().is_enabled()
            && pool.is_enabled()
            && balancer.listeners_of(id).iter().any(|(_, listener)| listener.is_enabled());
        let monitor = balancer.monitor(id).map(|(_, monitor)| monitor).filter(|it| is_reached && it.is_enabled());
        let able = members.iter().map(|(_, member)| *member).filter(|member| is_able(member));
        let (backups, on_duty): (Vec<_>, Vec<_>) = able.partition(|member| member.fields["backup"] == true);
        let mut served = Served { members, on_duty, pool, monitor };
        for of_ipv6 in [false, true] {
            if served.on_duty.iter().filter(|it| is_ipv6(it) == of_ipv6).all(|member| self.fails(&served, member)) {
                served.on_duty.extend(backups.iter().filter(|it| is_ipv6(it) == of_ipv6));
            }
        }
        served
    }

    fn check_statuses(&self, balancer: &Balancer, complaints: &mut Complaints) {
        let mut truth = BTreeMap::new();
        for (id, pool) in balancer.pools() {
            let (served, mut failed) = (self.served(balancer, id), 0);
            let members = &served.members;
            for (object, member) in members {
                let status = match member {
                    _ if !member.is_enabled() => Offline,
                    _ if weight(member) == 0 => Draining,
                    _ if self.fails(&served, member) => Error,
                    _ if served.target(member).is_none() => NoMonitor,
                    _ => Online,
                };
                failed += usize::from(status == Error);
                // Which of the two a member without a port shows depends on whether the port was seen to go.
                let went = status == Error && !self.has_port(member) && member.operating == Offline;
                truth.insert(*object, if went { Offline } else { status });
            }
            let status = match failed {
                _ if !pool.is_enabled() || balancer.listeners_of(id).is_empty() => Offline,
                0 => Online,
                _ if failed == members.iter().filter(|(_, member)| is_able(member)).count() => Error,
                _ => Degraded,
            };
            truth.insert(Object::Pool(id), status);
            truth.extend(
                balancer.monitor(id).map(|(it, monitor)| (it, if monitor.is_enabled() { Online } else { Offline })),
            );
        }
        let over = |entity: &Entity, below: &[OperatingStatus]| match entity.is_enabled() {
            true => [Error, Degraded].into_iter().find(|status| below.contains(status)).unwrap_or(Online),
            false => Offline,
        };
        let mut listeners = Vec::new();
        for (object, listener) in balancer.listeners() {
            let status = over(listener, listener.pool().map(|pool| truth[&Object::Pool(pool)]).as_slice());
            listeners.push(status);
            truth.insert(object, status);
        }
        truth.insert(Object::LoadBalancer(balancer.id), over(balancer.own(), &listeners));
        for (object, entity) in &balancer.objects {
            complaints.compare(
                format_args!("provisioning of {object}"),
                entity.provisioning,
                ProvisioningStatus::Active,
            );
            complaints.compare(format_args!("operating status of {object}"), entity.operating, truth[object]);
        }
    }

    /// For each protocol and address, who must get new connections, and who else must be listed.
    fn wanted_vips(&self, balancer: &Balancer) -> BTreeMap<(String, SocketAddr), (Shares, BTreeSet<SocketAddr>)> {
        let (mut fronts, mut wanted) = (Vec::new(), BTreeMap::new());
        for vip in balancer.vips() {
            fronts.push(text(&vip["ip_address"]).to_owned());
            fronts.extend(self.topology.floating.get(&parsed(&vip["port_id"])).map(|it| it.address.clone()));
        }
        for (_, listener) in balancer.listeners() {
            let (protocol, is_open) =
                (transport(listener).unwrap(), listener.is_enabled() && balancer.own().is_enabled());
            let is_enabled = |pool: &PoolId| is_open && balancer.objects[&Object::Pool(*pool)].is_enabled();
            let served = listener.pool().filter(is_enabled).map(|pool| self.served(balancer, pool));
            for front in fronts.iter().map(|address| socket(address, &listener.fields["protocol_port"])) {
                let serving = served.iter().flat_map(|it| self.serving(it, front.is_ipv6()));
                let on_duty = served.iter().filter(|it| it.is_left_to_ovn()).flat_map(|it| &it.on_duty);
                let avoided = on_duty.filter(|it| self.has_port(it) && !self.is_off(it)).map(|it| backend(it));
                let avoided = avoided.filter(|it| it.is_ipv6() == front.is_ipv6() && self.cloud.is_offline("tcp", *it));
                if is_open || protocol == "udp" {
                    let serving = shares(serving.map(|member| (backend(member), weight(member))));
                    wanted.insert((protocol.clone(), front), (serving, avoided.collect()));
                }
            }
        }
        wanted
    }

    /// The switches and routers that must carry it, and those that may.
    fn wanted_carriers(&self, balancer: &Balancer) -> [BTreeSet<Uuid>; 2] {
        let subnets =
            balancer.objects.values().filter_map(|it| it.fields.get("subnet_id").or(it.fields.get("vip_subnet_id")));
        let homes: BTreeSet<_> = subnets.map(|subnet| network(number_of(parsed(subnet)))).collect();
        let spread = |mut reached: BTreeSet<Uuid>| {
            let links = self
                .topology
                .interfaces
                .iter()
                .filter(|(owner, _)| *owner != NEIGHBOURS_ROUTER)
                .map(|(owner, number)| (router(*owner), network(*number)));
            let routers: Vec<_> = links.clone().filter(|link| reached.contains(&link.1)).map(|link| link.0).collect();
            reached.extend(links.filter(|link| routers.contains(&link.0)).flat_map(<[Uuid; 2]>::from));
            reached
        };
        [spread(homes.clone()), spread(spread(homes))]
    }

    fn check_rows(&self, balancer: &Balancer, complaints: &mut Complaints) {
        let (id, mut vips) = (balancer.id, BTreeMap::new());
        let mut rows = self.cloud.nb.named("Load_Balancer", &id.to_string());
        let in_use = balancer.pools().into_iter().filter(|(pool, _)| !balancer.listeners_of(*pool).is_empty());
        let ways: BTreeSet<_> =
            in_use.map(|(_, it)| (transport(it), it.fields["lb_algorithm"] == "SOURCE_IP")).collect();
        let protocols: BTreeSet<_> = balancer.objects.values().filter_map(transport).collect();
        let count = |protocol: String| ways.iter().filter(|way| way.0.as_ref() == Some(&protocol)).count().max(1);
        complaints.compare(
            format_args!("rows of {id}"),
            rows.len(),
            protocols.into_iter().map(count).sum::<usize>().max(1),
        );
        let [must, may] = self.wanted_carriers(balancer);
        let helpers = self.cloud.nb.named("Load_Balancer", &format!("{id}-helper"));
        rows.extend(helpers.into_iter().filter(|(_, row)| row.map("external_ids")["octavia:role"] == "ipv6"));
        let wanted = self.wanted_vips(balancer);
        for (uuid, row) in rows {
            for (front, backends) in row.map("vips") {
                let key = (row.text("protocol").to_owned(), front.parse().unwrap());
                let mut listed: BTreeSet<SocketAddr> =
                    backends.split_terminator(',').map(|it| it.parse().unwrap()).collect();
                listed.retain(|backend| wanted.get(&key).is_some_and(|(_, avoided)| avoided.contains(backend)));
                let serving = shares(self.cloud.buckets(row, front).into_iter().map(|backend| (backend, 1)));
                if vips.insert(key, (serving, listed)).is_some() {
                    complaints.0.push(format!("rows of {id}: two have {front}"));
                }
            }
            let carriers: BTreeSet<_> =
                self.cloud.carriers(uuid).into_iter().filter(|it| *it != router(NEIGHBOURS_ROUTER)).collect();
            complaints.compare(format_args!("carriers of {id}"), &carriers, &(&must | &(&carriers & &may)));
        }
        complaints.compare(format_args!("vips of {id}"), vips, wanted);
    }

    /// At the end of a request, before any repair can cover up a lost change: the rows have what Octavia has.
    pub fn check_children(&mut self, id: LoadBalancerId) {
        let mut found = BTreeSet::new();
        for (_, row) in self.cloud.nb.named("Load_Balancer", &id.to_string()) {
            for (key, value) in row.map("external_ids") {
                let members = value.split(',').filter(|_| key.starts_with("pool_"));
                for name in members.chain([key]) {
                    let child = ["listener_", "pool_", "member_"].iter().find_map(|kind| name.strip_prefix(kind));
                    found.extend(child.map(|child| child[..36].parse::<Uuid>().unwrap()));
                }
            }
        }
        let objects = self.store.balancers[&id].objects.iter();
        let children = objects.filter(|(it, _)| !matches!(it, Object::LoadBalancer(_) | Object::Monitor(_)));
        let wanted: BTreeSet<_> = children.map(|(child, _)| child.uuid()).collect();
        if found != wanted {
            self.violate(format!("rows of {id} at the end of a request: wrong about {:?}", &found ^ &wanted));
        }
    }

    /// Nothing in Northbound or in the quota belongs to what is gone.
    fn check_leaks(&self, complaints: &mut Complaints) {
        let (northbound, balancers) = (&self.cloud.nb, &self.store.balancers);
        let names = |table| northbound.rows(table).map(|(_, row)| row.text("name").to_owned()).collect::<BTreeSet<_>>();
        let mut strays = names("Load_Balancer");
        strays.retain(|name| balancers.keys().all(|id| !name.contains(&id.to_string())));
        complaints.compare("rows without a load balancer", strays, BTreeSet::new());
        let is_limited = |it: &&Balancer| it.listeners().iter().any(|(_, it)| it.fields["allowed_cidrs"].is_array());
        let groups = balancers.values().filter(is_limited).map(|it| format!("octavia_{}_inner", it.id.0.simple()));
        let mut found = names("Port_Group");
        for balancer in balancers.values() {
            if balancer.pools().iter().filter_map(|(pool, _)| balancer.monitor(*pool)).any(|(_, it)| needs_prober(it)) {
                found.remove(&format!("octavia_{}_probes", balancer.id.0.simple()));
            }
            // The neighbour's router may get groups of its own.
            if is_limited(&balancer) && self.topology.interfaces.contains(&(NEIGHBOURS_ROUTER, SHARED_NETWORK)) {
                let whole = format!("octavia_{}_inner", balancer.id.0.simple());
                found.retain(|name| *name == whole || !name.contains(&balancer.id.0.simple().to_string()));
            }
        }
        complaints.compare("groups of ACLs", found, groups.collect());
        complaints.compare("quota", self.store.quota, balancers.values().map(|it| it.objects.len()).sum());
    }

    /// Another project's router answers for no address but those of the subnet that it is on, and public ones.
    fn check_neighbour(&self, complaints: &mut Complaints) {
        let is_plugged = self.topology.interfaces.contains(&(NEIGHBOURS_ROUTER, SHARED_NETWORK));
        let shared = address(SHARED_NETWORK, 0).replace("0.0", "");
        let mut taken = Vec::new();
        for (uuid, row) in self.cloud.nb.rows("Load_Balancer") {
            if self.cloud.carriers(uuid).contains(&router(NEIGHBOURS_ROUTER)) {
                let is_harmless =
                    |front: &&str| is_plugged && (front.starts_with(&shared) || front.starts_with("172.24."));
                taken.extend(row.map("vips").into_keys().filter(|front| !is_harmless(front)));
            }
        }
        complaints.compare("addresses taken on the neighbour's router", taken, Vec::new());
    }

    fn check_ports(&self, complaints: &mut Complaints) {
        let balancers = || self.store.balancers.values();
        let vips: BTreeSet<PortId> = balancers().flat_map(Balancer::vips).map(|vip| parsed(&vip["port_id"])).collect();
        let found = self.ports.values().filter(|port| port.labels.probe_of().is_none());
        complaints.compare("VIP ports", found.map(|port| port.id).collect(), vips);
        let (mut probed, mut for_prober) = (BTreeSet::<SubnetId>::new(), BTreeSet::new());
        for balancer in balancers() {
            for (pool, _) in balancer.pools() {
                let Some((_, monitor)) = balancer.monitor(pool) else { continue };
                let members = balancer.members(pool).into_iter().filter(|(_, it)| self.has_port(it));
                let subnets = members.map(|(_, member)| parsed::<SubnetId>(&member.fields["subnet_id"]));
                if needs_prober(monitor) { for_prober.extend(subnets) } else { probed.extend(subnets) }
            }
        }
        let needless: Vec<_> = self.subports.keys().filter(|subnet| !for_prober.contains(*subnet)).collect();
        complaints.compare("needless ports of the prober", needless, Vec::new());
        let mut found: Vec<_> = self.ports.values().filter_map(|port| port.labels.probe_of()).collect();
        found.sort_unstable();
        complaints.compare("probe ports", found, probed.into_iter().collect());
    }

    fn check(&mut self, with_ports: bool) {
        let mut complaints = Complaints::default();
        for balancer in self.store.balancers.values() {
            self.check_statuses(balancer, &mut complaints);
            self.check_rows(balancer, &mut complaints);
        }
        self.check_leaks(&mut complaints);
        self.check_neighbour(&mut complaints);
        if with_ports {
            self.check_ports(&mut complaints);
        }
        complaints.0.into_iter().for_each(|complaint| self.violate(complaint));
    }
}

impl Rig {
    /// Ends all faults, lets time pass, and records whatever is still wrong as a violation.
    pub async fn settle(&self) {
        self.with(|state| {
            state.note("faults end");
            state.faults = Faults { unguarded: state.faults.unguarded, ..Faults::default() };
        });
        (0..3).for_each(|host| self.start(host));
        // Of one load balancer's restore in Octavia, only the routine comparison learns.
        sleep(seconds(if self.lock().was_octavia_restored { 800 } else { 180 })).await;
        self.lock().check(false);
        if !self.lock().violations.is_empty() {
            return;
        }
        let (transactions, reports) = self.with(|state| (state.transactions, state.reports.len()));
        let grouped: Vec<Uuid> =
            self.lock().cloud.nb.rows("Port_Group").flat_map(|(_, group)| group.uuids("ports")).collect();
        // Only age tells that a VIP port whose agent died is an orphan.
        sleep(seconds(600)).await;
        self.lock().check(true);
        let entries = self.sync(Options { dry_run: true, ..Options::default() }).await.unwrap();
        let state = &mut *self.lock();
        for entry in entries.iter().filter(|entry| entry.outcome != Outcome::Intact) {
            state.violate(format!("the sync utility finds {entry:?}"));
        }
        // An orphan may have been the port that brought a group's ACLs to its switch. Another must take its place.
        let replaced =
            grouped.iter().filter(|port| state.cloud.nb.row("Logical_Switch_Port", **port).is_none()).count();
        if state.transactions > transactions + replaced || state.reports.len() != reports {
            state.violate("agents kept writing to a quiet cloud".into());
        }
    }
}
