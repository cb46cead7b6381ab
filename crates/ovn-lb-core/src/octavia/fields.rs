//! The fields of each kind of object, which have the same names in driver calls, the get socket and the REST API.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_with::rust::double_option;

use super::Refusal;
use super::change::{ListenerUpdate, MemberUpdate, PoolUpdate};
use crate::settings::Settings;
use crate::spec::address::is_unicast;
use crate::spec::{
    Algorithm, Listener, LoadBalancer, LoadBalancerId, Member, NetworkId, Persistence, Pool, PoolId, PortId, ProjectId,
    Protocol, SubnetId, Vip,
};

const MAX_WEIGHT: u16 = 256;

pub fn required<T>(value: Option<T>, field: &str) -> Result<T, Refusal> {
    value.ok_or_else(|| Refusal::Malformed(format!("{field} is missing")))
}

/// A field whose value is refused.
#[derive(Clone, Debug)]
pub struct Objection {
    /// As the REST API names it.
    pub field: &'static str,
    /// What is not supported, and what to use instead.
    pub what: String,
}

impl Objection {
    pub fn new(field: &'static str, what: impl Into<String>) -> Self {
        Self { field, what: what.into() }
    }

    /// A field that is merely absent, as most are in an update, is no objection.
    pub fn to<T>(field: &'static str, parsed: Result<T, Refusal>) -> Option<Self> {
        match parsed {
            Err(Refusal::Unsupported(what)) => Some(Self { field, what }),
            Ok(_) | Err(Refusal::Malformed(_)) => None,
        }
    }
}

/// A request stops at its first objection.
pub fn first(objections: Vec<Objection>) -> Result<(), Refusal> {
    objections.into_iter().next().map_or(Ok(()), |objection| refuse(objection.what))
}

pub fn refuse<T>(what: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::Unsupported(what.into()))
}

fn protocol(text: Option<&str>) -> Result<Protocol, Refusal> {
    let text = required(text, "protocol")?;
    let instead = match text {
        // In Octavia, HTTPS means that TLS passes through.
        "HTTPS" => return Ok(Protocol::Tcp),
        "HTTP" => "use TCP, which passes HTTP through, or the amphora provider",
        "TERMINATED_HTTPS" => "use HTTPS and end TLS on the members, or use the amphora provider",
        "PROXY" | "PROXYV2" => "use TCP, with which members see the client's own address anyway",
        _ => "use TCP, HTTPS, UDP or SCTP",
    };
    text.parse().or_else(|_| refuse(format!("the protocol {text}; {instead}")))
}

#[derive(Clone, Debug, Deserialize)]
struct AdditionalVip {
    ip_address: Option<IpAddr>,
    port_id: Option<PortId>,
    subnet_id: Option<SubnetId>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct LoadBalancerFields {
    pub admin_state_up: Option<bool>,
    pub project_id: Option<ProjectId>,
    pub vip_address: Option<IpAddr>,
    pub vip_port_id: Option<PortId>,
    vip_subnet_id: Option<SubnetId>,
    vip_network_id: Option<NetworkId>,
    additional_vips: Option<Vec<AdditionalVip>>,
    /// Drivers get the first, and the REST API shows the second.
    flavor: Option<Value>,
    flavor_id: Option<Value>,
    pub vip_qos_policy_id: Option<IgnoredAny>,
    availability_zone: Option<Value>,
    vip_sg_ids: Option<Vec<IgnoredAny>>,
}

impl LoadBalancerFields {
    pub fn objections(&self) -> Vec<Objection> {
        // Octavia sends an empty object where there is none.
        let is_set = |field: &Option<Value>| {
            field.as_ref().is_some_and(|value| value.as_object().is_none_or(|it| !it.is_empty()))
        };
        let mut found = Vec::new();
        if is_set(&self.flavor) || is_set(&self.flavor_id) {
            found.push(Objection::new("flavor_id", "a flavor; leave it out, since there is no machine to size"));
        }
        if is_set(&self.availability_zone) {
            let what = "an availability_zone; leave it out, since every chassis serves the load balancer";
            found.push(Objection::new("availability_zone", what));
        }
        if self.has_security_groups() {
            let what = "vip_sg_ids, since no packet passes the VIP's port; use allowed_cidrs on the listeners";
            found.push(Objection::new("vip_sg_ids", what));
        }
        found
    }

    pub fn has_security_groups(&self) -> bool {
        self.vip_sg_ids.as_ref().is_some_and(|groups| !groups.is_empty())
    }

    pub fn ports(&self) -> BTreeSet<PortId> {
        self.additional_vips.iter().flatten().filter_map(|vip| vip.port_id).chain(self.vip_port_id).collect()
    }

    pub fn build(&self, id: LoadBalancerId) -> Result<LoadBalancer, Refusal> {
        let vip = |address, port, subnet| {
            Ok(Vip { address: required(address, "a VIP's address")?, port, subnet, network: self.vip_network_id })
        };
        let additional = self.additional_vips.iter().flatten().map(|it| vip(it.ip_address, it.port_id, it.subnet_id));
        Ok(LoadBalancer {
            project: self.project_id.clone(),
            enabled: self.admin_state_up.unwrap_or(true),
            additional_vips: additional.collect::<Result<_, _>>()?,
            ..LoadBalancer::new(id, vip(self.vip_address, self.vip_port_id, self.vip_subnet_id)?)
        })
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct ListenerFields {
    admin_state_up: Option<bool>,
    protocol: Option<String>,
    protocol_port: Option<u16>,
    #[serde(default, with = "double_option")]
    default_pool_id: Option<Option<PoolId>>,
    #[serde(default, with = "double_option")]
    allowed_cidrs: Option<Option<Vec<String>>>,
    l7policies: Option<Vec<IgnoredAny>>,
    pub connection_limit: Option<i64>,
}

impl ListenerFields {
    pub fn objections(&self) -> Vec<Objection> {
        let mut found = Vec::new();
        found.extend(Objection::to("protocol", protocol(self.protocol.as_deref())));
        found.extend(Objection::to("allowed_cidrs", self.update()));
        if self.l7policies.as_ref().is_some_and(|policies| !policies.is_empty()) {
            found.push(Objection::new(
                "l7policies",
                "l7policies; use a listener for each pool, or the amphora provider",
            ));
        }
        found
    }

    pub fn is_https(&self) -> bool {
        self.protocol.as_deref() == Some("HTTPS")
    }

    pub fn update(&self) -> Result<ListenerUpdate, Refusal> {
        let parse = |text: &String| match (text.parse::<IpNet>(), text.parse::<IpAddr>()) {
            (Ok(net), _) => Ok(net.trunc()),
            (_, Ok(address)) => Ok(address.into()),
            _ => refuse(format!("{text:?} in allowed_cidrs; write address/prefix length")),
        };
        let cidrs = self.allowed_cidrs.as_ref().map(|cidrs| cidrs.iter().flatten().map(parse).collect());
        let (enabled, default_pool) = (self.admin_state_up, self.default_pool_id);
        Ok(ListenerUpdate { enabled, default_pool, allowed_cidrs: cidrs.transpose()? })
    }

    pub fn build(&self) -> Result<Listener, Refusal> {
        let (protocol, update) = (protocol(self.protocol.as_deref())?, self.update()?);
        Ok(Listener {
            enabled: update.enabled.unwrap_or(true),
            allowed_cidrs: update.allowed_cidrs.unwrap_or_default(),
            ..Listener::new(protocol, required(self.protocol_port, "protocol_port")?, update.default_pool.flatten())
        })
    }
}

#[derive(Clone, Debug, Deserialize)]
struct SessionPersistence {
    #[serde(rename = "type")]
    kind: Option<String>,
    persistence_timeout: Option<i64>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct PoolFields {
    admin_state_up: Option<bool>,
    protocol: Option<String>,
    lb_algorithm: Option<String>,
    pub tls_enabled: Option<bool>,
    #[serde(default, with = "double_option")]
    session_persistence: Option<Option<SessionPersistence>>,
}

impl PoolFields {
    pub fn objections(&self, settings: Settings) -> Vec<Objection> {
        let mut found = Vec::new();
        found.extend(Objection::to("protocol", protocol(self.protocol.as_deref())));
        found.extend(Objection::to("lb_algorithm", self.algorithm()));
        found.extend(Objection::to("session_persistence", self.persistence()));
        if self.tls_enabled == Some(true) {
            let what = "tls_enabled, since it encrypts nothing; use an HTTPS listener, which passes TLS through";
            found.push(Objection::new("tls_enabled", what));
        }
        if self.lb_algorithm.as_deref() == Some("ROUND_ROBIN") && !settings.allow_round_robin {
            let what = "the lb_algorithm ROUND_ROBIN; use SOURCE_IP_PORT, which also spreads connections evenly, \
                        or ask the operator to set [ovn] allow_round_robin";
            found.push(Objection::new("lb_algorithm", what));
        }
        found
    }

    pub fn is_https(&self) -> bool {
        self.protocol.as_deref() == Some("HTTPS")
    }

    fn algorithm(&self) -> Result<Option<Algorithm>, Refusal> {
        match self.lb_algorithm.as_deref() {
            None => Ok(None),
            Some("SOURCE_IP_PORT") => Ok(Some(Algorithm::SourceIpPort)),
            Some("ROUND_ROBIN") => Ok(Some(Algorithm::RoundRobin)),
            Some("SOURCE_IP") => Ok(Some(Algorithm::SourceIp)),
            Some(other) => refuse(format!("the lb_algorithm {other}; use SOURCE_IP_PORT or SOURCE_IP")),
        }
    }

    fn persistence(&self) -> Result<Option<Option<Persistence>>, Refusal> {
        match &self.session_persistence {
            Some(Some(SessionPersistence { kind: Some(kind), .. })) if kind != "SOURCE_IP" => {
                refuse(format!("the session_persistence {kind}; use SOURCE_IP"))
            }
            Some(Some(persistence)) => {
                let seconds = persistence.persistence_timeout.filter(|seconds| *seconds > 0);
                let timeout = seconds.map(|seconds| seconds.try_into().unwrap_or(u32::MAX));
                Ok(Some(Some(Persistence { timeout })))
            }
            Some(None) => Ok(Some(None)),
            None => Ok(None),
        }
    }

    pub fn update(&self) -> Result<PoolUpdate, Refusal> {
        Ok(PoolUpdate { enabled: self.admin_state_up, algorithm: self.algorithm()?, persistence: self.persistence()? })
    }

    pub fn build(&self) -> Result<Pool, Refusal> {
        let (protocol, update) = (protocol(self.protocol.as_deref())?, self.update()?);
        Ok(Pool {
            enabled: update.enabled.unwrap_or(true),
            algorithm: update.algorithm.unwrap_or_default(),
            persistence: update.persistence.flatten(),
            ..Pool::new(protocol)
        })
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct MemberFields {
    admin_state_up: Option<bool>,
    address: Option<String>,
    protocol_port: Option<u16>,
    #[serde(default, with = "double_option")]
    subnet_id: Option<Option<SubnetId>>,
    weight: Option<u16>,
    backup: Option<bool>,
    #[serde(default, with = "double_option")]
    monitor_address: Option<Option<String>>,
    #[serde(default, with = "double_option")]
    monitor_port: Option<Option<u16>>,
}

impl MemberFields {
    pub fn objections(&self) -> Vec<Objection> {
        let mut found = Vec::new();
        found.extend(Objection::to("address", self.build()));
        if let Some(Some(text)) = &self.monitor_address
            && self.monitor_address().flatten().is_none()
        {
            found.push(Objection::new(
                "monitor_address",
                format!("the monitor_address {text:?}; use a unicast address"),
            ));
        }
        if self.weight > Some(MAX_WEIGHT) {
            found.push(Objection::new("weight", format!("a weight above {MAX_WEIGHT}; scale the weights down")));
        }
        found
    }

    /// One that no server can have counts as none.
    fn monitor_address(&self) -> Option<Option<IpAddr>> {
        let text = self.monitor_address.as_ref()?;
        Some(text.as_deref().and_then(|text| text.parse().ok()).filter(|address| is_unicast(*address)))
    }

    pub fn has_null_subnet(&self) -> bool {
        self.subnet_id == Some(None)
    }

    pub fn update(&self) -> MemberUpdate {
        MemberUpdate {
            enabled: self.admin_state_up,
            weight: self.weight,
            backup: self.backup,
            monitor_port: self.monitor_port,
            monitor_address: self.monitor_address(),
        }
    }

    pub fn build(&self) -> Result<Member, Refusal> {
        let text = required(self.address.as_deref(), "address")?;
        let mut member = Member {
            address: text.parse().or_else(|_| refuse(format!("the member address {text:?}; use an IP address")))?,
            port: required(self.protocol_port, "protocol_port")?,
            subnet: self.subnet_id.flatten(),
            enabled: self.admin_state_up.unwrap_or(true),
            weight: self.weight.unwrap_or(1),
            backup: self.backup.unwrap_or(false),
            monitor_port: self.monitor_port.flatten(),
            monitor_address: None,
        };
        member.set_monitor_address(self.monitor_address().flatten());
        Ok(member)
    }
}
