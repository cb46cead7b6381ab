//! The calls to Neutron for the prober's trunk. All its parts belong to our own project, where no tenant can edit them.

use async_trait::async_trait;
use ovn_lb_core::prober::{LinkPort, Mac, Trunk, free_vlan};
use ovn_lb_core::{IpNet, NetworkId, PortId, Subnet, SubnetId};
use ovsdb_proto::Uuid;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::NeutronClient;
use super::service::found;
use crate::errors::CallError;
use crate::services::{FixedIp, Subports, Trunks};

/// Of the trunk, its parent port and that port's network.
const NAME: &str = "ovn-lb-prober";
/// The description of that network, unless the operator has provided one with a larger MTU.
const MADE_BY_US: &str = "Made by octavia-ovn-agent for the parent port of its prober";

#[derive(Deserialize)]
struct Identified<Id> {
    id: Id,
}

#[derive(Deserialize)]
struct Port {
    id: PortId,
    network_id: NetworkId,
    mac_address: Mac,
    #[serde(default)]
    fixed_ips: Vec<FixedIp>,
    #[serde(rename = "binding:host_id")]
    host: Option<String>,
}

#[derive(Deserialize)]
struct Subport {
    port_id: PortId,
    segmentation_id: u16,
}

#[derive(Deserialize)]
struct TrunkFields {
    id: Uuid,
    port_id: PortId,
    #[serde(default)]
    sub_ports: Vec<Subport>,
}

fn refused(message: &str) -> CallError {
    CallError::Refused { status: 409, kind: String::new(), message: message.into() }
}

fn link_name(subnet: SubnetId) -> String {
    format!("{NAME}-{subnet}")
}

impl NeutronClient {
    /// Anyone can give an object this name, so the project counts too.
    async fn ours<T: DeserializeOwned>(&self, kind: &str, name: &str) -> Result<Vec<T>, CallError> {
        let project = self.0.identity().await?.project_id;
        let project = project.ok_or_else(|| refused("the prober's ports need credentials with a project"))?;
        let all = format!("{kind}s");
        self.0.list(&all, &all, &[("name", name), ("project_id", &project)]).await
    }

    async fn find_or_make<T: DeserializeOwned>(&self, kind: &str, name: &str, mut body: Value) -> Result<T, CallError> {
        if let Some(found) = self.ours(kind, name).await?.into_iter().next() {
            return Ok(found);
        }
        body["name"] = name.into();
        self.0.post(&format!("{kind}s"), kind, &body).await
    }
}

#[async_trait]
impl Trunks for NeutronClient {
    async fn are_offered(&self) -> Result<bool, CallError> {
        // The 404 for a single extension looks like a proxy's.
        let extensions: Vec<Value> = self.0.get("extensions", "extensions").await?;
        Ok(extensions.iter().any(|extension| extension["alias"] == "trunk"))
    }

    async fn ensure(&self, host: &str) -> Result<(Trunk, Subports), CallError> {
        let trunk = match self.ours::<TrunkFields>("trunk", NAME).await?.into_iter().min_by_key(|trunk| trunk.id) {
            Some(trunk) => trunk,
            None => {
                let network = json!({"description": MADE_BY_US});
                let network: Identified<NetworkId> = self.find_or_make("network", NAME, network).await?;
                let parent = json!({"network_id": network.id, "fixed_ips": [], "security_groups": [],
                    "device_owner": "ovn-lb:prober", "device_id": NAME});
                let parent: Identified<PortId> = self.find_or_make("port", NAME, parent).await?;
                self.0.post("trunks", "trunk", &json!({"name": NAME, "port_id": parent.id})).await?
            }
        };
        let parent = format!("ports/{}", trunk.port_id);
        if self.0.get::<Port>(&parent, "port").await?.host.as_deref() != Some(host) {
            self.0.put::<IgnoredAny>(&parent, "port", &json!({"binding:host_id": host})).await?;
        }
        let subports = trunk.sub_ports.iter().map(|subport| (subport.port_id, subport.segmentation_id)).collect();
        Ok((Trunk { id: trunk.id, parent: trunk.port_id, host: host.into() }, subports))
    }

    async fn link(&self, trunk: Uuid, subports: &mut Subports, id: SubnetId) -> Result<LinkPort, CallError> {
        let subnet: Subnet = self.0.get(&format!("subnets/{id}"), "subnet").await?;
        let body = json!({"network_id": subnet.network, "fixed_ips": [{"subnet_id": id}],
            "port_security_enabled": true, "security_groups": []});
        let port: Port = self.find_or_make("port", &link_name(id), body).await?;
        let address = port.fixed_ips.iter().find(|ip| ip.subnet_id == id).and_then(|ip| ip.ip_address);
        let address = address.and_then(|address| IpNet::new(address, subnet.cidr.prefix_len()).ok());
        let address = address.ok_or_else(|| refused("the port has no address on the subnet"))?;
        let vlan = match subports.get(&port.id) {
            Some(vlan) => *vlan,
            None => {
                let free = free_vlan(port.id, &subports.values().copied().collect());
                let vlan = free.ok_or_else(|| refused("the prober's trunk has no free VLAN"))?;
                let added = json!([{"port_id": port.id, "segmentation_type": "vlan", "segmentation_id": vlan}]);
                self.0.put::<IgnoredAny>(&format!("trunks/{trunk}/add_subports"), "sub_ports", &added).await?;
                subports.insert(port.id, vlan);
                vlan
            }
        };
        Ok(LinkPort { id: port.id, network: port.network_id, vlan, mac: port.mac_address, address })
    }

    async fn unlink(&self, subnet: SubnetId) -> Result<(), CallError> {
        for port in self.ours::<Identified<PortId>>("port", &link_name(subnet)).await? {
            self.delete_subport(port.id).await?;
        }
        Ok(())
    }

    async fn delete_subport(&self, port: PortId) -> Result<(), CallError> {
        for trunk in self.ours::<TrunkFields>("trunk", NAME).await? {
            if trunk.sub_ports.iter().any(|subport| subport.port_id == port) {
                let path = format!("trunks/{}/remove_subports", trunk.id);
                found(self.0.put::<IgnoredAny>(&path, "sub_ports", &json!([{"port_id": port}])).await)?;
            }
        }
        self.0.delete(&format!("ports/{port}")).await
    }

    async fn delete_trunk(&self) -> Result<(), CallError> {
        #[derive(Deserialize)]
        struct Network {
            id: NetworkId,
            description: Option<String>,
        }
        for trunk in self.ours::<TrunkFields>("trunk", NAME).await? {
            for subport in trunk.sub_ports {
                self.delete_subport(subport.port_id).await?;
            }
            self.0.delete(&format!("trunks/{}", trunk.id)).await?;
        }
        for port in self.ours::<Identified<PortId>>("port", NAME).await? {
            self.0.delete(&format!("ports/{}", port.id)).await?;
        }
        for network in self.ours::<Network>("network", NAME).await? {
            if network.description.as_deref() == Some(MADE_BY_US) {
                self.0.delete(&format!("networks/{}", network.id)).await?;
            }
        }
        Ok(())
    }
}
