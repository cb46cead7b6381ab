//! The calls to Neutron for the probers' trunks. All their parts belong to our own project, where no tenant can edit them.

use async_trait::async_trait;
use ovn_lb_core::prober::{LinkPort, Mac, TRUNKS, Trunk, TrunkNumber, free_vlan};
use ovn_lb_core::{IpNet, NetworkId, PortId, Subnet, SubnetId};
use ovsdb_proto::Uuid;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::NeutronClient;
use super::service::found;
use crate::errors::CallError;
use crate::services::{FixedIp, Subports, Trunks};

/// Of the first trunk, its parent port and the network of the parents that serve tunnels.
const NAME: &str = "ovn-lb-prober";
const OWNER: &str = "ovn-lb:prober";
/// The description of that network, unless it is the operator's own.
const MADE_BY_US: &str = "Made by octavia-ovn-agent for the parent port of its prober";
/// Neutron's refusal of a subport whose network has a larger MTU than the parent's, as a VLAN has beside Geneve.
const LARGER_MTU: &str = "SubPortMtuGreaterThanTrunkPortMtu";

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
    #[serde(rename = "binding:profile")]
    profile: Option<Profile>,
}

/// OVN's own way to put a port behind a parent, which Neutron's trunks are built on.
#[derive(Deserialize)]
struct Profile {
    parent_name: Option<PortId>,
    tag: Option<u16>,
}

/// A network, or one of its segments.
#[derive(Deserialize)]
struct Medium {
    #[serde(alias = "provider:physical_network")]
    physical_network: Option<String>,
    #[serde(default)]
    segments: Vec<Medium>,
}

#[derive(Deserialize)]
struct Subport {
    port_id: PortId,
    segmentation_id: u16,
}

#[derive(Deserialize)]
struct TrunkFields {
    id: Uuid,
    name: String,
    port_id: PortId,
    #[serde(default)]
    sub_ports: Vec<Subport>,
}

fn refused(message: &str) -> CallError {
    CallError::Refused { status: 409, kind: String::new(), message: message.into() }
}

fn trunk_name(TrunkNumber(number): TrunkNumber) -> String {
    if number == 0 { NAME.into() } else { format!("{NAME}-{number}") }
}

fn link_name(subnet: SubnetId) -> String {
    format!("{NAME}-{subnet}")
}

impl NeutronClient {
    /// Anyone can give an object our labels, so the project counts too.
    async fn of_our_project<T: DeserializeOwned>(
        &self,
        kind: &str,
        filters: &[(&str, &str)],
    ) -> Result<Vec<T>, CallError> {
        let project = self.0.identity().await?.project_id;
        let project = project.ok_or_else(|| refused("the prober's ports need credentials with a project"))?;
        let all = format!("{kind}s");
        self.0.list(&all, &all, &[filters, &[("project_id", &project)]].concat()).await
    }

    async fn ours<T: DeserializeOwned>(&self, kind: &str, name: &str) -> Result<Vec<T>, CallError> {
        self.of_our_project(kind, &[("name", name)]).await
    }

    async fn our_trunks(&self) -> Result<Vec<TrunkFields>, CallError> {
        let mut trunks: Vec<TrunkFields> = self.of_our_project("trunk", &[]).await?;
        trunks.retain(|trunk| (0..TRUNKS).any(|number| trunk.name == trunk_name(TrunkNumber(number))));
        Ok(trunks)
    }

    /// The parents, and the ports that were put behind one without its trunk.
    async fn ports_of_our_device(&self) -> Result<Vec<Port>, CallError> {
        self.of_our_project("port", &[("device_id", NAME)]).await
    }

    /// A VLAN of the subports' own physical network has an MTU that none of theirs exceeds.
    async fn network_for_parent(&self, physical_network: Option<&str>) -> Result<NetworkId, CallError> {
        if let Some(physical) = physical_network {
            let body = json!({"description": MADE_BY_US, "provider:network_type": "vlan",
                "provider:physical_network": physical});
            match self.find_or_make::<Identified<NetworkId>>("network", &format!("{NAME}-{physical}"), body).await {
                Err(CallError::Refused { .. }) => {}
                outcome => return Ok(outcome?.id),
            }
        }
        Ok(self.find_or_make::<Identified<NetworkId>>("network", NAME, json!({"description": MADE_BY_US})).await?.id)
    }

    /// The prober's packets fit any network, so a larger MTU is no reason to leave a port out. Neutron allows the way
    /// around that only to the role `service`.
    async fn put_behind(&self, trunk: &Trunk, port: PortId, vlan: u16) -> Result<(), CallError> {
        let added = json!([{"port_id": port, "segmentation_type": "vlan", "segmentation_id": vlan}]);
        match self.0.put::<IgnoredAny>(&format!("trunks/{}/add_subports", trunk.id), "sub_ports", &added).await {
            Err(CallError::Refused { kind, .. }) if kind == LARGER_MTU => {
                let profile = json!({"parent_name": trunk.parent, "tag": vlan});
                let body = json!({"binding:profile": profile, "device_owner": OWNER, "device_id": NAME});
                self.0.put::<IgnoredAny>(&format!("ports/{port}"), "port", &body).await.map(drop)
            }
            outcome => outcome.map(drop),
        }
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

    async fn physical_network(&self, id: SubnetId) -> Result<Option<String>, CallError> {
        #[derive(Deserialize)]
        struct Located {
            network_id: NetworkId,
            segment_id: Option<Uuid>,
        }
        let subnet: Located = self.0.get(&format!("subnets/{id}"), "subnet").await?;
        let medium: Medium = match subnet.segment_id {
            Some(segment) => self.0.get(&format!("segments/{segment}"), "segment").await?,
            None => self.0.get(&format!("networks/{}", subnet.network_id), "network").await?,
        };
        Ok(medium.physical_network.or_else(|| medium.segments.into_iter().find_map(|it| it.physical_network)))
    }

    async fn ensure(
        &self,
        number: TrunkNumber,
        host: &str,
        physical_network: Option<&str>,
    ) -> Result<(Trunk, Subports), CallError> {
        let name = trunk_name(number);
        let trunk = match self.ours::<TrunkFields>("trunk", &name).await?.into_iter().min_by_key(|trunk| trunk.id) {
            Some(trunk) => trunk,
            None => {
                let network = self.network_for_parent(physical_network).await?;
                let parent = json!({"network_id": network, "fixed_ips": [], "security_groups": [],
                    "device_owner": OWNER, "device_id": NAME});
                let parent: Identified<PortId> = self.find_or_make("port", &name, parent).await?;
                self.0.post("trunks", "trunk", &json!({"name": name, "port_id": parent.id})).await?
            }
        };
        let parent = format!("ports/{}", trunk.port_id);
        if self.0.get::<Port>(&parent, "port").await?.host.as_deref() != Some(host) {
            self.0.put::<IgnoredAny>(&parent, "port", &json!({"binding:host_id": host})).await?;
        }
        let mut subports: Subports = trunk.sub_ports.iter().map(|it| (it.port_id, it.segmentation_id)).collect();
        for port in self.ports_of_our_device().await? {
            if let Some(Profile { parent_name: Some(parent), tag: Some(vlan) }) = port.profile
                && parent == trunk.port_id
            {
                subports.insert(port.id, vlan);
            }
        }
        Ok((Trunk { id: trunk.id, parent: trunk.port_id, host: host.into() }, subports))
    }

    async fn link(&self, trunk: &Trunk, subports: &mut Subports, id: SubnetId) -> Result<LinkPort, CallError> {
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
                self.put_behind(trunk, port.id, vlan).await?;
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
        for trunk in self.our_trunks().await? {
            if trunk.sub_ports.iter().any(|subport| subport.port_id == port) {
                let path = format!("trunks/{}/remove_subports", trunk.id);
                found(self.0.put::<IgnoredAny>(&path, "sub_ports", &json!([{"port_id": port}])).await)?;
            }
        }
        self.0.delete(&format!("ports/{port}")).await
    }

    async fn delete_trunks(&self) -> Result<(), CallError> {
        #[derive(Deserialize)]
        struct Network {
            id: NetworkId,
            description: Option<String>,
        }
        for trunk in self.our_trunks().await? {
            for subport in trunk.sub_ports {
                self.delete_subport(subport.port_id).await?;
            }
            self.0.delete(&format!("trunks/{}", trunk.id)).await?;
        }
        let mut ports = self.ports_of_our_device().await?;
        ports.sort_by_key(|port| port.profile.as_ref().is_none_or(|profile| profile.parent_name.is_none()));
        for port in ports {
            self.0.delete(&format!("ports/{}", port.id)).await?;
        }
        for network in self.of_our_project::<Network>("network", &[("description", MADE_BY_US)]).await? {
            if network.description.as_deref() == Some(MADE_BY_US) {
                self.0.delete(&format!("networks/{}", network.id)).await?;
            }
        }
        Ok(())
    }
}
