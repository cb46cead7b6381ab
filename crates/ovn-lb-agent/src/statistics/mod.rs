//! Takes the meters' messages, and adds their counts to Octavia's totals.

pub(crate) mod listener;
pub(crate) mod metrics;
pub(crate) mod status;

use std::sync::Arc;

use ovn_lb_core::statistics::{Clock, Ledger, Message, Receipt};
use ovn_lb_runtime::cloud::Cloud;
use ovn_lb_runtime::errors::{CallError, Peer, ReportError};
use ovn_lb_runtime::openstack::OctaviaClient;
use ovn_lb_runtime::program::unix_millis;
use ovn_lb_runtime::services::{Database, Octavia, ReportRoute};
use ovn_lb_runtime::world::SharedWorld;
use ovsdb_proto::Operation;
use parking_lot::Mutex;

/// It outlasts a term, so that a change of Northbound's own leader loses nothing.
pub struct Books {
    world: Arc<SharedWorld>,
    northbound: Arc<dyn Database>,
    octavia: Arc<OctaviaClient>,
    pub(crate) ledger: Mutex<Ledger>,
    /// Held from a batch's checkpoint until Octavia has it.
    posting: tokio::sync::Mutex<()>,
}

impl Books {
    pub(crate) fn new(cloud: &Cloud, octavia: Arc<OctaviaClient>) -> Arc<Self> {
        let (world, northbound) = (cloud.world.clone(), cloud.services.northbound.clone());
        Arc::new(Self { world, northbound, octavia, ledger: Mutex::default(), posting: Default::default() })
    }

    fn clock(&self) -> Clock {
        Clock { now: self.world.now(), millis: unix_millis() }
    }

    pub(crate) fn begin_term(&self) {
        self.ledger.lock().begin_term(self.world.now());
    }

    pub(crate) fn is_posting(&self) -> bool {
        self.posting.try_lock().is_err()
    }

    fn receive(&self, message: Message) -> Receipt {
        if !self.world.is_leading() {
            return Receipt::NotLeading;
        }
        self.world.northbound(|northbound| self.ledger.lock().receive(message, northbound, self.clock()))
    }

    async fn write(&self, operations: Vec<Operation>) -> Result<(), CallError> {
        if operations.is_empty() {
            return Ok(());
        }
        self.northbound.transact(operations).await.map_err(CallError::of_northbound)
    }

    pub(crate) async fn review_meters(&self) -> Result<(), CallError> {
        self.write(self.world.northbound(|northbound| self.ledger.lock().review_meters(northbound, self.clock()))).await
    }

    /// Counts the reports that wait. It must not be cancelled.
    pub(crate) async fn post(&self) -> Result<(), CallError> {
        let _posting = self.posting.lock().await;
        // While Octavia can take nothing, the counts are safer with the meters.
        if let ReportRoute::StatusSocket(cause) = self.octavia.report_route().await {
            return Err(CallError::no_answer(
                Peer::StatusSocket,
                format!("statistics need the resident reporter: {cause}"),
            ));
        }
        let name = rand::random::<u64>();
        self.write(self.world.context(|context| self.ledger.lock().close_batch(name, &context, self.clock()))).await?;
        let additions = self.world.northbound(|northbound| self.ledger.lock().additions(northbound, self.world.now()));
        if additions.is_empty() {
            return Ok(());
        }
        let outcome = self.octavia.add_statistics(&additions).await;
        if matches!(outcome, Err(ReportError::Unknown(_))) {
            self.ledger.lock().give_up();
        }
        outcome?;
        let confirmation = self.ledger.lock().confirm(&additions);
        self.write(confirmation).await
    }
}
