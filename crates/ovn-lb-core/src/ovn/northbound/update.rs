//! Keeps the model and its indexes in step with a monitor, and works out what each change concerns.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ovsdb_proto::{RowUpdate, Updates};
use uuid::Uuid;

use super::gate::GateRow;
use super::leavers::Leavers;
use super::port::{PortRow, PortType};
use super::recent::{Presence, Recent};
use super::rows::{BalancerRow, CarrierRow, DhcpRow, GroupRow, NatRow, RouterPortRow};
use super::{Indexes, Northbound, rows};
use crate::ovn::format::keys;
use crate::ovn::format::keys::Key;
use crate::ovn::format::layout::made_up;
use crate::ovn::prober_rows::PROBER_TABLE;
use crate::ovn::prober_rows::records::RowName;
use crate::ovn::replica::{ReplicaError, each_row, update_indexed_row, update_row};
use crate::spec::LoadBalancerId;
use crate::topic::{About, Affected, Topic};

/// What a notification touched. References are followed only when all of it is applied.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Touch {
    About(About),
    Edited(LoadBalancerId),
    Marked(LoadBalancerId),
    /// The hash of a row's marker before the update, or after it.
    Marker(LoadBalancerId, Uuid, bool, u64),
    /// A restore replaces every row, this one too.
    GlobalRowWent,
    Access(LoadBalancerId),
    Check(Uuid),
    Carried(Uuid),
    Switch(Uuid),
    RouterPort(Uuid),
    Group(Uuid),
    Acl(Uuid),
    Gate(Uuid),
}

/// `None` while a snapshot loads, when everything is new anyway.
struct Touches(Option<BTreeSet<Touch>>);

impl Touches {
    fn add(&mut self, touch: Touch) {
        if let Some(touches) = &mut self.0 {
            touches.insert(touch);
        }
    }

    fn about(&mut self, about: About) {
        self.add(Touch::About(about));
    }
}

impl Northbound {
    /// Builds the model from a monitor's first reply.
    pub fn load(snapshot: Updates<'_>) -> Result<Self, ReplicaError> {
        let (mut model, mut touches) = (Self::default(), Touches(None));
        each_row(snapshot, |table, uuid, update| model.apply(table, uuid, update, Duration::ZERO, &mut touches))?;
        model.recent = Recent::default();
        Ok(model)
    }

    /// Applies a monitor's notification, received at `now` on the clock of [`Context::now`](crate::Context::now).
    pub fn update(&mut self, updates: Updates<'_>, now: Duration) -> Result<Affected, ReplicaError> {
        self.update_noting_leavers(updates, now, &mut Vec::new())
    }

    pub(crate) fn update_noting_leavers(
        &mut self,
        updates: Updates<'_>,
        now: Duration,
        leavers: &mut Vec<(LoadBalancerId, Leavers)>,
    ) -> Result<Affected, ReplicaError> {
        let mut touches = Touches(Some(BTreeSet::new()));
        self.recent.expire(now);
        each_row(updates, |table, uuid, update| {
            let before = self.tables.balancers.get(&uuid).filter(|row| Leavers::matter_in(row)).cloned();
            self.apply(table, uuid, update, now, &mut touches)?;
            leavers.extend(before.and_then(|before| self.leavers_since(&before, uuid)));
            Ok(())
        })?;
        Ok(self.resolve(touches.0.unwrap_or_default()))
    }

    fn leavers_since(&self, before: &BalancerRow, uuid: Uuid) -> Option<(LoadBalancerId, Leavers)> {
        let (row, mut leavers) = (self.tables.balancers.get(&uuid)?, Leavers::default());
        leavers.note(before, row);
        row.id().filter(|_| !leavers.is_empty()).map(|id| (id, leavers))
    }

    fn apply(
        &mut self,
        table: &str,
        uuid: Uuid,
        update: &RowUpdate,
        now: Duration,
        touches: &mut Touches,
    ) -> Result<(), ReplicaError> {
        let Self { tables, columns, by, prober, recent } = self;
        match table {
            rows::GLOBAL => {
                update_row(&mut tables.global, uuid, update)?;
                if matches!(update, RowUpdate::Delete) {
                    touches.add(Touch::GlobalRowWent);
                }
            }
            rows::BALANCER => {
                update_row(&mut tables.balancer_versions, uuid, update)?;
                let mut marker = None;
                update_indexed_row(&mut tables.balancers, uuid, update, |row, present| {
                    if let Some(id) = keys::excerpt_of(&row.name) {
                        by.excerpt_balancer.set(id, uuid, present);
                        touches.add(Touch::Access(id));
                    }
                    let Some(id) = by.balancer(uuid, row, present, touches) else { return };
                    touches.add(Touch::Edited(id));
                    touches.add(Touch::Marker(id, uuid, present, row.marker_hash()));
                    let own = row.external_ids.get(keys::MARKER);
                    if present && own.is_some() && own != marker.as_ref() {
                        touches.add(Touch::Marked(id));
                    }
                    marker = own.filter(|_| !present).cloned();
                })?;
                if !columns.checks.follow(uuid, "health_check", update).is_empty() {
                    touches.add(Touch::Carried(uuid));
                    if let Some(id) = tables.balancers.get(&uuid).and_then(BalancerRow::id) {
                        touches.add(Touch::Edited(id));
                    }
                }
            }
            rows::CHECK => {
                update_indexed_row(&mut tables.checks, uuid, update, |_, _| touches.add(Touch::Check(uuid)))?
            }
            rows::SWITCH => {
                update_indexed_row(&mut tables.switches, uuid, update, |row, present| {
                    by.switch(uuid, row, present, touches)
                })?;
                for row in columns.carried.follow(uuid, "load_balancer", update) {
                    touches.add(Touch::Carried(row));
                }
                for gate in columns.gates.follow(uuid, "qos_rules", update) {
                    touches.add(Touch::Gate(gate));
                }
                for port in columns.switch_ports.follow(uuid, "ports", update) {
                    self.index_localnet(uuid, port, touches);
                }
            }
            rows::ROUTER => {
                update_indexed_row(&mut tables.routers, uuid, update, |_, _| touches.about(About::Router(uuid)))?;
                for row in columns.carried.follow(uuid, "load_balancer", update) {
                    touches.add(Touch::Carried(row));
                }
                for gate in columns.gates.follow(uuid, "policies", update) {
                    touches.add(Touch::Gate(gate));
                }
                for port in columns.router_ports.follow(uuid, "ports", update) {
                    touches.about(About::Router(uuid));
                    touches.add(Touch::RouterPort(port));
                }
            }
            rows::SWITCH_PORT => {
                let before = tables.ports.get(&uuid).map(Presence::of);
                update_indexed_row(&mut tables.ports, uuid, update, |row, present| {
                    by.port(uuid, row, present, touches)
                })?;
                if let Some((before, port)) = before.zip(tables.ports.get(&uuid)) {
                    recent.port_changed(&before, port, now);
                }
                for switch in columns.switch_ports.parents.get(uuid).collect::<Vec<_>>() {
                    self.index_localnet(switch, uuid, touches);
                }
            }
            rows::ROUTER_PORT => update_indexed_row(&mut tables.router_ports, uuid, update, |row, present| {
                by.router_port(uuid, row, present, touches);
            })?,
            rows::NAT => update_indexed_row(&mut tables.nats, uuid, update, |row, present| {
                by.nat(uuid, row, present, touches);
                if !present {
                    recent.nat_went(row, now);
                }
            })?,
            rows::DHCP => {
                update_indexed_row(&mut tables.dhcp, uuid, update, |row, present| by.dhcp(uuid, row, present, touches))?
            }
            rows::GROUP => {
                update_indexed_row(&mut tables.groups, uuid, update, |row, present| {
                    by.group(uuid, row, present, touches)
                })?;
                let changed = columns.group_ports.follow(uuid, "ports", update);
                if let Some(id) = tables.groups.get(&uuid).and_then(GroupRow::balancer)
                    && changed.into_iter().any(|port| columns.group_ports.has(uuid, port))
                {
                    recent.group_grew(id, now);
                }
                columns.group_acls.follow(uuid, "acls", update);
                touches.add(Touch::Group(uuid));
            }
            rows::ACL => update_indexed_row(&mut tables.acls, uuid, update, |_, _| touches.add(Touch::Acl(uuid)))?,
            rows::POLICY | rows::QOS => update_indexed_row(&mut tables.gates, uuid, update, |row, present| {
                if let Some(id) = row.balancer() {
                    by.gate_balancer.set(id, uuid, present);
                    touches.add(Touch::Access(id));
                }
            })?,
            PROBER_TABLE => {
                for changed in prober.apply(uuid, update)? {
                    match changed.name {
                        RowName::Orders(id) | RowName::Addresses(id, _) => touches.add(Touch::Access(id)),
                        RowName::Link(subnet) => touches.about(About::Link(subnet)),
                        RowName::Prober(_) => touches.about(About::Probers),
                        RowName::Trunk(_) | RowName::Meters => {}
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Called for a change on either side, so the last call sees both as they end up.
    fn index_localnet(&mut self, switch: Uuid, port: Uuid, touches: &mut Touches) {
        let is_localnet = self.tables.ports.get(&port).is_some_and(|row| row.kind == PortType::Localnet);
        let present = is_localnet && self.columns.switch_ports.has(switch, port);
        if present != self.by.localnet.has(switch, port) {
            self.by.localnet.set(switch, port, present);
            touches.add(Touch::Switch(switch));
        }
    }

    fn resolve(&self, touches: BTreeSet<Touch>) -> Affected {
        let Self { tables, columns, by, .. } = self;
        let balancer = |row: Uuid| tables.balancers.get(&row).and_then(BalancerRow::id);
        let with_excerpts = |row: Uuid| balancer(row).or_else(|| keys::excerpt_of(&tables.balancers.get(&row)?.name));
        let owner = |group: Uuid| tables.groups.get(&group).and_then(GroupRow::balancer);
        let routers = |port: Uuid| columns.router_ports.parents.get(port).map(About::Router);
        let (mut changes, mut topics, mut marked) = (Affected::default(), Vec::new(), Vec::new());
        let (mut markers, mut is_restore) = (BTreeMap::<_, u64>::new(), false);
        for touch in touches {
            match touch {
                Touch::About(about) => topics.push(about),
                Touch::Edited(id) => changes.edited.extend([id]),
                Touch::Marked(id) => marked.push(id),
                Touch::Marker(id, _, _, hash) => *markers.entry(id).or_default() ^= hash,
                Touch::GlobalRowWent => is_restore = true,
                Touch::Access(id) => changes.touched.extend([id]),
                Touch::Check(check) => {
                    changes.edited.extend(columns.checks.parents.get(check).filter_map(balancer));
                    changes.touched.extend(columns.checks.parents.get(check).filter_map(with_excerpts));
                }
                Touch::Carried(row) => changes.touched.extend(with_excerpts(row)),
                Touch::Gate(gate) => changes.touched.extend(tables.gates.get(&gate).and_then(GateRow::balancer)),
                Touch::Group(group) => changes.touched.extend(owner(group)),
                Touch::Acl(acl) => changes.touched.extend(columns.group_acls.parents.get(acl).filter_map(owner)),
                Touch::Switch(switch) => {
                    if let Some(network) = tables.switches.get(&switch).and_then(CarrierRow::network) {
                        topics.push(About::Network(network));
                        topics.extend(by.router_port_network.get(network).flat_map(routers));
                    }
                }
                Touch::RouterPort(port) => {
                    let interface = tables.router_ports.get(&port).filter(|row| row.is_gateway() != Some(true));
                    topics.extend(interface.and_then(RouterPortRow::network).map(About::Network));
                    topics.extend(routers(port));
                }
            }
        }
        changes.touched.extend(&changes.edited);
        topics.extend(changes.touched.iter().copied().map(About::Access));
        changes.topics = topics.into_iter().map(Topic).collect();
        changes.restored = markers.into_iter().filter(|it| is_restore && it.1 != 0).map(|(id, _)| id).collect();
        for id in marked {
            changes.edited.remove(&id);
        }
        changes
    }
}

impl Indexes {
    fn balancer(
        &mut self,
        uuid: Uuid,
        row: &BalancerRow,
        present: bool,
        touches: &mut Touches,
    ) -> Option<LoadBalancerId> {
        let id = row.id()?;
        self.balancer_id.set(id, uuid, present);
        for port in row.ip_port_mappings.values().filter_map(|target| keys::mapped_port(target)) {
            self.balancer_mapped_port.set(port, uuid, present);
            touches.about(About::MonitorsOf(port));
        }
        for (address, subnet) in keys::map_at::<keys::MonitorSubnets>(&row.external_ids, keys::MONITOR_SUBNETS) {
            if let Some(source) = row.ip_port_mappings.get(&keys::host(address)).and_then(|it| keys::probe_source(it)) {
                self.balancer_probe_source.set((subnet, source), uuid, present);
            }
        }
        for (key, value) in &row.external_ids {
            let Some(Ok(Key::Pool(pool, _))) = Key::parse(key) else { continue };
            self.balancer_pool.set(pool, uuid, present);
            for (_, member) in keys::parse_members(value).flatten() {
                let Some(subnet) = member.subnet else { continue };
                self.balancer_member.set((subnet, member.address.ip()), uuid, present);
                if row.ip_port_mappings.is_empty() {
                    continue;
                }
                // An old release's IPv6 key has no brackets, and its probe port is in use all the same.
                let bare = member.address.ip().is_ipv6().then(|| member.address.to_string().into());
                let spellings = [keys::host(member.address.ip())].into_iter().chain(bare);
                let sources = spellings.filter_map(|key| keys::probe_source(row.ip_port_mappings.get(&key)?));
                for source in sources.filter(|source| *source != made_up(member.address.ip())) {
                    self.balancer_probe_source.set((subnet, source), uuid, present);
                }
            }
        }
        Some(id)
    }

    fn switch(&mut self, uuid: Uuid, row: &CarrierRow, present: bool, touches: &mut Touches) {
        if let Some(network) = row.network() {
            self.switch_network.set(network, uuid, present);
            touches.about(About::Network(network));
            touches.add(Touch::Switch(uuid));
        }
    }

    fn port(&mut self, uuid: Uuid, row: &PortRow, present: bool, touches: &mut Touches) {
        let Some(id) = row.id else { return };
        self.port_id.set(id, uuid, present);
        touches.about(About::Port(id));
        self.router_port_id.get(id).for_each(|peer| touches.add(Touch::RouterPort(peer)));
        if let Some(balancer) = row.vip_of() {
            self.port_balancer.set(balancer, uuid, present);
        }
        if let Some(subnet) = row.probe_of() {
            self.port_probed_subnet.set(subnet, uuid, present);
            touches.about(About::Subnet(subnet));
        }
        let Some(network) = row.network() else { return };
        touches.about(About::AnyPortOn(network));
        if row.is_gateway() {
            self.gateway_network.set(network, uuid, present);
        }
        if row.address_pairs().next().is_some() {
            self.port_with_pairs.set(network, uuid, present);
            touches.about(About::AddressPairs(network));
        }
        for address in row.ips() {
            self.port_address.set((network, address), uuid, present);
            touches.about(About::Address(network, address));
        }
    }

    fn router_port(&mut self, uuid: Uuid, row: &RouterPortRow, present: bool, touches: &mut Touches) {
        touches.add(Touch::RouterPort(uuid));
        if let Some(port) = row.port {
            self.router_port_id.set(port, uuid, present);
        }
        if let Some(network) = row.network().filter(|_| row.is_gateway() != Some(true)) {
            self.router_port_network.set(network, uuid, present);
            touches.about(About::Network(network));
        }
        row.subnets().for_each(|subnet| self.router_port_subnet.set(subnet, uuid, present));
    }

    fn nat(&mut self, uuid: Uuid, row: &NatRow, present: bool, touches: &mut Touches) {
        if let (Some(port), Some(address)) = (row.port(), row.external_ip) {
            self.nat_port.set(port, uuid, present);
            self.nat_external_ip.set(address, uuid, present);
            touches.about(About::Port(port));
            touches.about(About::FloatingIp(address));
        }
    }

    fn dhcp(&mut self, uuid: Uuid, row: &DhcpRow, present: bool, touches: &mut Touches) {
        if let Some(subnet) = row.subnet() {
            self.dhcp_subnet.set(subnet, uuid, present);
            // Its gateway tells which router the network relies on.
            self.router_port_subnet.get(subnet).for_each(|port| touches.add(Touch::RouterPort(port)));
            touches.about(About::Subnet(subnet));
        }
    }

    fn group(&mut self, uuid: Uuid, row: &GroupRow, present: bool, touches: &mut Touches) {
        if let Some(id) = row.balancer() {
            self.group_balancer.set(id, uuid, present);
            touches.add(Touch::Access(id));
        }
    }
}
