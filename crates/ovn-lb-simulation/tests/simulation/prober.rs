//! A prober that knows the truth without sending a packet, and the trunk that Neutron keeps for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use ovn_lb_core::prober::{
    BEAT, LinkPort, Mac, Prober, ProberRows, RowName, TRUNKS, Trunk, TrunkNumber, Verdict, still_on_duty,
};
use ovn_lb_core::{NetworkId, PortId, SubnetId};
use ovn_lb_runtime::errors::CallError;
use ovn_lb_runtime::services::{Database, Subports, Trunks};
use ovn_lb_runtime::world::no_alarm;
use ovn_lb_testkit::{self as testkit, id};
use ovsdb_proto::Operation;
use tokio::time::sleep;

use super::neutron::{address, cidr, network, number_of};
use super::process::Process;
use super::rig::{Rig, State};

const CHASSIS: &str = "gateway";

impl State {
    fn verdicts(&self, rows: &ProberRows) -> Vec<Operation> {
        let mut operations = Vec::new();
        for id in rows.load_balancers() {
            let mut news = BTreeMap::new();
            for (member, order) in rows.orders(id).filter(|(_, order)| rows.link_port(order.subnet).is_some()) {
                let (topology, address) = (&self.topology, order.address.to_string());
                let is_silent = topology.failing.contains(&address)
                    || topology.off.contains(&address)
                    || topology.is_on_dead_node(&address);
                let verdict = if is_silent { Verdict::Failing("timed out".into()) } else { Verdict::Passing };
                if rows.verdict(id, member).as_ref() != Some(&verdict) {
                    news.insert(member, verdict);
                }
            }
            if !news.is_empty() {
                operations.push(Verdict::write(id, news.iter().map(|(member, verdict)| (*member, verdict))));
            }
        }
        operations
    }

    fn delete_subports(&mut self, is_hit: impl Fn(SubnetId, PortId) -> bool) {
        let hit: BTreeMap<_, _>;
        (hit, self.subports) =
            std::mem::take(&mut self.subports).into_iter().partition(|(subnet, port)| is_hit(*subnet, port.id));
        self.edit(|cloud| hit.values().for_each(|port| cloud.remove_port(port.id.0)));
    }
}

impl Rig {
    pub fn start_prober(&self) {
        let (_, process) = Process::new(self, "prober".into(), false, no_alarm());
        self.spawn(async move { tokio::join!(biased; process.replicate(), process.beat(), process.probe()) });
    }
}

impl Process {
    async fn beat(&self) {
        loop {
            let theft = self.steal(&RowName::of_chassis(CHASSIS).to_string());
            sleep(BEAT / 2).await;
            drop(theft);
            sleep(BEAT / 2).await;
        }
    }

    async fn probe(self: &Arc<Self>) {
        let prober = Prober::new(CHASSIS, CHASSIS, "1", TRUNKS);
        loop {
            sleep(BEAT / 2).await;
            let operations = self.world.northbound(|northbound| {
                let rows = northbound.prober_rows();
                if let Some(record) = rows.record(RowName::of_chassis(CHASSIS), &prober) {
                    return vec![record];
                }
                let mut verdicts = self.rig.lock().verdicts(rows);
                if !verdicts.is_empty() {
                    verdicts.insert(0, still_on_duty(TrunkNumber(0), CHASSIS));
                }
                verdicts
            });
            if !operations.is_empty() {
                let _ = self.transact(operations).await;
            }
        }
    }
}

#[async_trait]
impl Trunks for Process {
    async fn are_offered(&self) -> Result<bool, CallError> {
        Ok(true)
    }

    async fn physical_network(&self, _: SubnetId) -> Result<Option<String>, CallError> {
        Ok(None)
    }

    async fn ensure(&self, _: TrunkNumber, host: &str, _: Option<&str>) -> Result<(Trunk, Subports), CallError> {
        let trunk = Trunk { id: id(40), parent: PortId(id(41)), host: host.into() };
        self.ask_neutron(false, |state| Ok((trunk, state.subports.values().map(|port| (port.id, port.vlan)).collect())))
            .await
    }

    async fn link(&self, _: &Trunk, subports: &mut Subports, subnet: SubnetId) -> Result<LinkPort, CallError> {
        let make = move |state: &mut State| {
            if let Some(port) = state.subports.get(&subnet) {
                return Ok(*port);
            }
            let (number, id) = (number_of(subnet), PortId(state.fresh_id()));
            let address = cidr(number, &address(number, 7));
            state.edit(|cloud| cloud.put_port(&testkit::Port::new(id.0, network(number), &address)));
            let (network, address) = (NetworkId(network(number)), address.parse().unwrap());
            let port = LinkPort { id, network, vlan: 1 + number as u16, mac: Mac([2; 6]), address };
            state.subports.insert(subnet, port);
            Ok(port)
        };
        let port = self.ask_neutron(false, make).await?;
        subports.insert(port.id, port.vlan);
        Ok(port)
    }

    async fn unlink(&self, subnet: SubnetId) -> Result<(), CallError> {
        self.delete_subports(move |other, _| other == subnet).await
    }

    async fn delete_subport(&self, port: PortId) -> Result<(), CallError> {
        self.delete_subports(move |_, other| other == port).await
    }

    async fn delete_trunks(&self) -> Result<(), CallError> {
        self.delete_subports(|_, _| true).await
    }
}

impl Process {
    async fn delete_subports(
        &self,
        is_hit: impl Fn(SubnetId, PortId) -> bool + Send + 'static,
    ) -> Result<(), CallError> {
        let delete = move |state: &mut State| {
            state.delete_subports(is_hit);
            Ok(())
        };
        self.ask_neutron(false, delete).await
    }
}
