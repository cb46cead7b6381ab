//! The calls to Neutron.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use ovn_lb_core::ovn::PortLabels;
use ovn_lb_core::upkeep::{PortEdit, Silence};
use ovn_lb_core::{Fact, FloatingIpId, NetworkId, PortId, Query, Subnet, SubnetId};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::facts::{self, IDS_PER_CALL};
use super::service::{Service, found};
use crate::errors::CallError;
use crate::services::{Network, Neutron, NewPort, Port, PortFilter, with_second_opinion};

const PORT_FIELDS: [&str; 9] = [
    "id",
    "network_id",
    "project_id",
    "binding:host_id",
    "name",
    "device_owner",
    "device_id",
    "fixed_ips",
    "created_at",
];
const CONTROLLER: &str = "ovn-controller";

pub struct NeutronClient(pub Service);

/// Believes "not found" only the second time.
async fn insisting<T, Reply: Future<Output = Result<T, CallError>>>(call: impl Fn() -> Reply) -> Result<T, CallError> {
    with_second_opinion(call, |outcome| matches!(outcome, Err(CallError::Refused { status: 404, .. }))).await
}

impl NeutronClient {
    async fn update(&self, path: &str, key: &str, body: &Value) -> Result<(), CallError> {
        found(insisting(|| self.0.put::<IgnoredAny>(path, key, body)).await).map(drop)
    }

    async fn ports_where(&self, field: &str, any_of: &[String]) -> Result<Vec<Port>, CallError> {
        let filters = any_of.iter().map(|value| (field, value.as_str()));
        let query: Vec<_> = filters.chain(PORT_FIELDS.map(|name| ("fields", name))).collect();
        self.0.list("ports", "ports", &query).await
    }
}

#[async_trait]
impl Neutron for NeutronClient {
    async fn subnet(&self, id: SubnetId) -> Result<Option<Subnet>, CallError> {
        let path = format!("subnets/{id}");
        match insisting(|| self.0.get(&path, "subnet")).await {
            Err(CallError::Refused { kind, .. }) if kind == "SubnetNotFound" => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    async fn network(&self, id: NetworkId) -> Result<Option<Network>, CallError> {
        let path = format!("networks/{id}");
        found(insisting(|| self.0.get(&path, "network")).await)
    }

    async fn facts(&self, queries: &BTreeSet<Query>) -> Result<BTreeMap<Query, Fact>, CallError> {
        let is_partial = |found: &BTreeMap<Query, Fact>| queries.iter().any(|query| !found.contains_key(query));
        with_second_opinion(|| facts::fetch(&self.0, queries), |outcome| outcome.as_ref().is_ok_and(is_partial)).await
    }

    async fn own_project(&self) -> Result<Option<String>, CallError> {
        Ok(self.0.identity().await?.project_id)
    }

    async fn chassis(&self) -> Result<Vec<(String, bool)>, CallError> {
        #[derive(Deserialize)]
        struct Agent {
            binary: String,
            host: String,
            alive: bool,
        }
        let agents: Vec<Agent> = self.0.list("agents", "agents", &[("binary", CONTROLLER)]).await?;
        Ok(agents.into_iter().filter(|it| it.binary == CONTROLLER).map(|it| (it.host, it.alive)).collect())
    }

    async fn ports(&self, filter: PortFilter<'_>) -> Result<Vec<Port>, CallError> {
        match filter {
            PortFilter::Name(name) => self.ports_where("name", &[name.into()]).await,
            PortFilter::Owner(owner) => self.ports_where("device_owner", &[owner.into()]).await,
            PortFilter::Device(device) => self.ports_where("device_id", &[device.into()]).await,
            PortFilter::Ids(ids) => {
                let mut ports = Vec::new();
                for chunk in ids.chunks(IDS_PER_CALL) {
                    ports.extend(
                        self.ports_where("id", &chunk.iter().map(PortId::to_string).collect::<Vec<_>>()).await?,
                    );
                }
                Ok(ports)
            }
        }
    }

    async fn create_port(&self, port: &NewPort) -> Result<Port, CallError> {
        self.0.post("ports", "port", &json!(port)).await
    }

    async fn claim_port(&self, id: PortId, labels: &PortLabels) -> Result<(), CallError> {
        let body = json!({"device_owner": labels.device_owner, "device_id": labels.device_id});
        self.update(&format!("ports/{id}"), "port", &body).await
    }

    async fn edit_port(&self, id: PortId, edit: PortEdit) -> Result<(), CallError> {
        let body = match edit {
            PortEdit::Silence(Silence::NoPortSecurity) => {
                json!({"security_groups": [], "allowed_address_pairs": [], "port_security_enabled": false})
            }
            PortEdit::Silence(Silence::NoOwner) => json!({"device_owner": ""}),
            PortEdit::Secure => json!({"port_security_enabled": true}),
            PortEdit::SecureAndSilence => json!({"port_security_enabled": true, "device_owner": ""}),
        };
        self.update(&format!("ports/{id}"), "port", &body).await
    }

    async fn delete_port(&self, id: PortId) -> Result<(), CallError> {
        let path = format!("ports/{id}");
        found(insisting(|| self.0.delete(&path)).await).map(drop)
    }

    async fn refresh_floating_ip(&self, id: FloatingIpId) -> Result<(), CallError> {
        #[derive(Deserialize)]
        struct FloatingIp {
            description: Option<String>,
        }
        // An empty body would disassociate it, so the description is written back.
        let path = format!("floatingips/{id}");
        let Some(FloatingIp { description }) = found(insisting(|| self.0.get(&path, "floatingip")).await)? else {
            return Ok(());
        };
        let body = json!({"description": description.unwrap_or_default()});
        self.update(&path, "floatingip", &body).await
    }
}
