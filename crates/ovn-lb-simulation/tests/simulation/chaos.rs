//! Everything that happens to a cloud besides requests.

use ovn_lb_testkit::{Columns, Database, row};
use ovsdb_proto::Datum;

use super::neutron::{IPV6_SUBNET, NEIGHBOURS_ROUTER, NETWORKS, ROUTERS, SHARED_NETWORK, servers, subnet};
use super::rig::{Rig, Service, State, Step};
use super::store::Balancer;
use ovn_lb_sync::options::Options;

const TABLE: &str = "Load_Balancer";

#[derive(Clone, Copy)]
pub enum Upset {
    Kill,
    /// Kill the next agent that reaches some step of a request.
    Trap,
    Restart,
    Depose,
    Outage,
    Sync,
    Damage,
    Health,
    Server,
    Power,
    Node,
    /// Northbound goes back to what it held some seconds ago.
    Restore,
    /// Octavia's API reads a database node that lags, for less than the grace period.
    StaleReads,
    /// One load balancer goes back, in Octavia, to what it was some seconds ago.
    OctaviaRestore,
    /// One agent loses Southbound alone.
    LostSouthbound,
    Interface,
    FloatingIp,
}

impl State {
    /// Someone with `ovn-nbctl`.
    fn damage(&mut self) -> Option<()> {
        let (uuid, found) = self.dice.pick(self.cloud.nb.rows(TABLE))?;
        let ids = found.map("external_ids");
        let children = ids.into_keys().filter(|key| key.starts_with("pool_") || key.starts_with("listener_"));
        let key = self.dice.pick(children).map(String::from);
        let carrier = self.dice.pick(self.cloud.carriers(uuid));
        let group = self.dice.pick(self.cloud.nb.rows("Port_Group")).map(|(group, _)| group);
        let (kind, name) = (self.dice.below(8), found.text("name").to_owned());
        self.note(format_args!("damage of kind {kind} to a row of {name}"));
        self.damaged.insert(name);
        self.edit(|cloud| {
            match kind {
                0 => cloud.nb.delete(TABLE, uuid),
                1 => cloud.nb.set_key(TABLE, uuid, "vips", "10.9.9.9:1", Some("10.9.9.8:1")),
                2 => cloud.nb.update(TABLE, uuid, row([("vips", Datum::Map(Vec::new()))])),
                3 => cloud.nb.set_key(TABLE, uuid, "external_ids", &key?, None),
                4 => cloud.nb.set_key(TABLE, uuid, "external_ids", &key?, Some("nonsense")),
                5 => cloud.nb.update(TABLE, uuid, row([("health_check", Datum::Set(Vec::new()))])),
                6 => cloud.set_attached(carrier?, uuid, false),
                _ => cloud.nb.delete("Port_Group", group?),
            }
            Some(())
        })
    }

    pub fn restore(&mut self, backup: &Database) {
        self.note("Northbound is restored");
        self.damaged.extend(self.store.balancers.keys().map(ToString::to_string));
        self.edit(|cloud| cloud.restore(backup));
    }

    /// Returns false if it is frozen already.
    fn freeze_api(&mut self) -> bool {
        if self.faults.frozen.is_some() {
            return false;
        }
        self.note("Octavia's API reads a node that lags");
        // Nothing tells a failover or a recovery that the pending request which it reads is an old one.
        let pending = self.store.balancers.values().filter(|it| it.own().provisioning.is_pending());
        self.damaged.extend(pending.map(|it| it.id.to_string()));
        self.faults.frozen = Some(self.store.clone());
        true
    }

    /// An operator stops the API first, so no request is under way.
    fn restore_in_octavia(&mut self, backup: Balancer) {
        let is_settled = |it: &Balancer| it.objects.values().all(|entity| !entity.provisioning.is_pending());
        let (id, is_locked) = (backup.id, self.store.locked.contains(&backup.id));
        let Some(now) =
            self.store.balancers.get_mut(&id).filter(|now| is_settled(now) && is_settled(&backup) && !is_locked)
        else {
            return;
        };
        self.store.quota = self.store.quota + backup.objects.len() - now.objects.len();
        now.objects = backup.objects;
        self.note(format_args!("Octavia's {id} is restored"));
        self.damaged.insert(id.to_string());
        self.was_octavia_restored = true;
    }

    fn toggle_some_floating_ip(&mut self) {
        let vips = self.ports.values().filter(|port| port.labels.vip_of().is_some());
        let vips = vips.filter(|port| port.fixed_ips[0].subnet_id != subnet(IPV6_SUBNET)).map(|port| port.id);
        if let Some(port) = self.dice.pick(vips) {
            self.toggle_floating_ip(port);
        }
    }

    /// Each run gets only some kinds, since one kind hides another's harm: a new leader repairs everything.
    pub fn choose_upsets(&mut self) -> Vec<Upset> {
        use Upset::*;
        let shares = [
            (Kill, 1),
            (Trap, 1),
            (Depose, 1),
            (Outage, 2),
            (Sync, 2),
            (Damage, 4),
            (Health, 8),
            (Server, 1),
            (Power, 3),
            (Node, 1),
            (Restore, 1),
            (StaleReads, 1),
            (OctaviaRestore, 1),
            (LostSouthbound, 1),
            (Interface, 2),
            (FloatingIp, 2),
        ];
        let chosen = shares.into_iter().filter(|_| self.dice.chance(60)).chain([(Restart, 4)]);
        chosen.flat_map(|(upset, share)| std::iter::repeat_n(upset, share)).collect()
    }
}

impl Rig {
    /// One event, which may take a while to end.
    pub async fn upset(self, upset: Upset) {
        use Service::{GetSocket, Neutron, Ovn, Rest, StatusSocket, StatusSocketOf};
        let (host, server) = self.with(|State { dice, .. }| (dice.below(3), dice.pick(servers()).unwrap()));
        match upset {
            Upset::Kill => self.kill(host),
            Upset::Trap => self.with(|State { dice, faults, .. }| {
                let steps = [Step::BeforeCommit, Step::AfterCommit, Step::AfterTransaction, Step::BeforeReport];
                faults.trap = Some(dice.one_of(steps));
            }),
            Upset::Restart => (0..3).for_each(|host| self.start(host)),
            Upset::Depose => self.depose(self.with(|state| state.dice.millis(3000))).await,
            Upset::Outage => self.with(|state| {
                let service = state.dice.one_of([Ovn, Neutron, Rest, StatusSocket, StatusSocketOf(host), GetSocket]);
                let most = state.dice.one_of([4000, 45_000]);
                let time = state.dice.millis(most);
                state.take_down(service, time);
            }),
            // The sync utility is the operator's word that Octavia is right.
            Upset::Sync if self.lock().faults.frozen.is_some() => {}
            Upset::Sync => drop(self.sync(Options { prune: host == 0, ..Options::default() }).await),
            Upset::Damage => self.lock().damage().unwrap_or_default(),
            Upset::Health => self.lock().toggle_health(server),
            Upset::Server => self.lock().toggle_server(server),
            Upset::Power => self.lock().toggle_power(server),
            Upset::Node => self.lock().toggle_node(),
            Upset::Restore => {
                let backup = self.lock().cloud.nb.clone();
                self.pause(20_000).await;
                self.lock().restore(&backup);
            }
            Upset::StaleReads => {
                if self.lock().freeze_api() {
                    self.pause(15_000).await;
                    self.lock().note("Octavia's API reads current data again");
                    self.lock().faults.frozen = None;
                }
            }
            Upset::OctaviaRestore => {
                let backup = self.with(|State { dice, store, .. }| dice.pick(store.balancers.values()).cloned());
                self.pause(20_000).await;
                if let Some(backup) = backup {
                    self.lock().restore_in_octavia(backup);
                }
            }
            Upset::LostSouthbound => {
                let Some(agent) = self.agent(host) else { return };
                agent.process.set_southbound(false);
                self.pause(20_000).await;
                agent.process.set_southbound(true);
            }
            Upset::Interface => self.with(|state| {
                let (router, network) = (state.dice.below(ROUTERS), state.dice.below(NETWORKS));
                state.toggle_interface(router, network);
                if state.dice.chance(30) {
                    state.toggle_interface(NEIGHBOURS_ROUTER, SHARED_NETWORK);
                }
            }),
            Upset::FloatingIp => self.lock().toggle_some_floating_ip(),
        }
    }
}
