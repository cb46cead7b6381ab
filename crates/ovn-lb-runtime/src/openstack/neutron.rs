//! The calls to Neutron.

use async_trait::async_trait;
use ovn_lb_core::{FloatingIpId, PortId, PortLabels, Subnet, SubnetId};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::service::{Service, found};
use crate::services::{CallError, Neutron, NewPort, Port, PortFilter};

const PORT_FIELDS: [&str; 7] = ["id", "network_id", "name", "device_owner", "device_id", "fixed_ips", "created_at"];
/// Keeps a URL well under the 4 KiB that some servers take.
const IDS_PER_CALL: usize = 64;

pub struct NeutronClient(pub Service);

impl NeutronClient {
    async fn ports_where(&self, field: &str, any_of: &[String]) -> Result<Vec<Port>, CallError> {
        let filters = any_of.iter().map(|value| (field, value.as_str()));
        let query: Vec<_> = filters.chain(PORT_FIELDS.map(|name| ("fields", name))).collect();
        self.0.list("ports", "ports", &query).await
    }
}

#[async_trait]
impl Neutron for NeutronClient {
    async fn subnet(&self, id: SubnetId) -> Result<Option<Subnet>, CallError> {
        match self.0.get(&format!("subnets/{id}"), "subnet").await {
            Err(CallError::Refused { kind, .. }) if kind == "SubnetNotFound" => Ok(None),
            outcome => outcome.map(Some),
        }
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
        found(self.0.put::<IgnoredAny>(&format!("ports/{id}"), "port", &body).await).map(drop)
    }

    async fn delete_port(&self, id: PortId) -> Result<(), CallError> {
        self.0.delete(&format!("ports/{id}")).await
    }

    async fn refresh_floating_ip(&self, id: FloatingIpId) -> Result<(), CallError> {
        #[derive(Deserialize)]
        struct FloatingIp {
            description: Option<String>,
        }
        // An empty body would disassociate it, so the description is written back.
        let path = format!("floatingips/{id}");
        let Some(FloatingIp { description }) = found(self.0.get(&path, "floatingip").await)? else { return Ok(()) };
        let body = json!({"description": description.unwrap_or_default()});
        found(self.0.put::<IgnoredAny>(&path, "floatingip", &body).await).map(drop)
    }
}
