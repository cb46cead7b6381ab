//! The fields of each kind of object, which have the same names in driver calls, the get socket and the REST API.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::Refusal;
use crate::limits::PROBE_SECONDS;
use crate::{
    Algorithm, Check, HealthMonitor, HttpCheck, Listener, ListenerUpdate, LoadBalancer, LoadBalancerId, Member,
    MemberUpdate, MonitorId, NetworkId, Persistence, Pool, PoolId, PoolUpdate, PortId, ProjectId, Protocol, Settings,
    SubnetId, Timing, Vip,
};

const MAX_WEIGHT: u16 = 256;

/// Keeps an absent field (`None`) apart from a null (`Some(None)`).
fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<Option<T>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

pub fn required<T>(value: Option<T>, field: &str) -> Result<T, Refusal> {
    value.ok_or_else(|| Refusal::Malformed(format!("{field} is missing")))
}

fn refuse<T>(what: impl Into<String>) -> Result<T, Refusal> {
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
    Protocol::parse(text).map_or_else(|| refuse(format!("the protocol {text}; {instead}")), Ok)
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
    vip_address: Option<IpAddr>,
    pub vip_port_id: Option<PortId>,
    vip_subnet_id: Option<SubnetId>,
    vip_network_id: Option<NetworkId>,
    additional_vips: Option<Vec<AdditionalVip>>,
    flavor: Option<Value>,
    availability_zone: Option<Value>,
    vip_sg_ids: Option<Vec<IgnoredAny>>,
}

impl LoadBalancerFields {
    pub fn vet(&self) -> Result<(), Refusal> {
        // Octavia sends an empty object where there is none.
        let is_set = |value: &Value| value.as_object().is_none_or(|metadata| !metadata.is_empty());
        match self {
            Self { flavor: Some(flavor), .. } if is_set(flavor) => {
                refuse("a flavor; leave it out, since there is no machine to size")
            }
            Self { availability_zone: Some(zone), .. } if is_set(zone) => {
                refuse("an availability_zone; leave it out, since every chassis serves the load balancer")
            }
            Self { vip_sg_ids: Some(groups), .. } if !groups.is_empty() => {
                refuse("vip_sg_ids, since no packet passes the VIP's port; use allowed_cidrs on the listeners")
            }
            _ => Ok(()),
        }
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
    #[serde(default, deserialize_with = "nullable")]
    default_pool_id: Option<Option<PoolId>>,
    #[serde(default, deserialize_with = "nullable")]
    allowed_cidrs: Option<Option<Vec<String>>>,
    l7policies: Option<Vec<IgnoredAny>>,
}

impl ListenerFields {
    pub fn vet(&self) -> Result<(), Refusal> {
        if self.l7policies.as_ref().is_some_and(|policies| !policies.is_empty()) {
            refuse("l7policies; use a listener for each pool, or the amphora provider")
        } else {
            Ok(())
        }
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
    #[serde(default, deserialize_with = "nullable")]
    session_persistence: Option<Option<SessionPersistence>>,
}

impl PoolFields {
    pub fn vet(&self, settings: Settings) -> Result<(), Refusal> {
        if self.tls_enabled == Some(true) {
            return refuse("tls_enabled, since it encrypts nothing; use an HTTPS listener, which passes TLS through");
        }
        if self.lb_algorithm.as_deref() == Some("ROUND_ROBIN") && !settings.allow_round_robin {
            return refuse(
                "the lb_algorithm ROUND_ROBIN; use SOURCE_IP_PORT, which also spreads connections evenly, \
                 or ask the operator to set [ovn] allow_round_robin",
            );
        }
        Ok(())
    }

    pub fn is_https(&self) -> bool {
        self.protocol.as_deref() == Some("HTTPS")
    }

    pub fn update(&self) -> Result<PoolUpdate, Refusal> {
        let algorithm = match self.lb_algorithm.as_deref() {
            None => None,
            Some("SOURCE_IP_PORT" | "ROUND_ROBIN") => Some(Algorithm::SourceIpPort),
            Some("SOURCE_IP") => Some(Algorithm::SourceIp),
            Some(other) => return refuse(format!("the lb_algorithm {other}; use SOURCE_IP_PORT or SOURCE_IP")),
        };
        let persistence = match &self.session_persistence {
            Some(Some(SessionPersistence { kind: Some(kind), .. })) if kind != "SOURCE_IP" => {
                return refuse(format!("the session_persistence {kind}; use SOURCE_IP"));
            }
            Some(Some(persistence)) => {
                let seconds = persistence.persistence_timeout.filter(|seconds| *seconds > 0);
                Some(Some(Persistence { timeout: seconds.map(|seconds| seconds.try_into().unwrap_or(u32::MAX)) }))
            }
            Some(None) => Some(None),
            None => None,
        };
        Ok(PoolUpdate { enabled: self.admin_state_up, algorithm, persistence })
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
    #[serde(default, deserialize_with = "nullable")]
    subnet_id: Option<Option<SubnetId>>,
    weight: Option<u16>,
    backup: Option<bool>,
    monitor_address: Option<String>,
    #[serde(default, deserialize_with = "nullable")]
    monitor_port: Option<Option<u16>>,
}

impl MemberFields {
    pub fn vet(&self) -> Result<(), Refusal> {
        self.vet_for(self)
    }

    /// `member` has the address, which an update lacks.
    pub fn vet_for(&self, member: &Self) -> Result<(), Refusal> {
        let ip = |text: &Option<String>| text.as_deref().map(str::parse::<IpAddr>);
        match self {
            Self { monitor_address: Some(_), .. } if ip(&self.monitor_address) != ip(&member.address) => {
                refuse("a monitor_address other than the member's own; leave it out, and use monitor_port")
            }
            Self { weight: Some(weight), .. } if *weight > MAX_WEIGHT => {
                refuse(format!("a weight above {MAX_WEIGHT}; scale the weights down"))
            }
            _ => Ok(()),
        }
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
        }
    }

    pub fn build(&self) -> Result<Member, Refusal> {
        let text = required(self.address.as_deref(), "address")?;
        Ok(Member {
            address: text.parse().or_else(|_| refuse(format!("the member address {text:?}; use an IP address")))?,
            port: required(self.protocol_port, "protocol_port")?,
            subnet: self.subnet_id.flatten(),
            enabled: self.admin_state_up.unwrap_or(true),
            weight: self.weight.unwrap_or(1),
            backup: self.backup.unwrap_or(false),
            monitor_port: self.monitor_port.flatten(),
        })
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct MonitorFields {
    admin_state_up: Option<bool>,
    #[serde(rename = "type")]
    kind: Option<String>,
    delay: Option<u32>,
    timeout: Option<u32>,
    max_retries: Option<u32>,
    max_retries_down: Option<u32>,
    http_method: Option<String>,
    url_path: Option<String>,
    expected_codes: Option<String>,
    #[serde(default, deserialize_with = "nullable")]
    http_version: Option<Option<f64>>,
    #[serde(default, deserialize_with = "nullable")]
    domain_name: Option<Option<String>>,
}

impl MonitorFields {
    pub fn vet(&self, settings: Settings) -> Result<(), Refusal> {
        self.vet_timing()?;
        match self.kind.as_deref() {
            None | Some("TCP" | "UDP-CONNECT" | "SCTP") => Ok(()),
            Some(_) if self.check().is_some() && settings.has_prober => Ok(()),
            Some(kind) if self.check().is_some() => refuse(format!(
                "the health monitor type {kind} while no octavia-ovn-prober runs; \
                 use TCP or UDP-CONNECT, or ask the operator to start one"
            )),
            Some(other) => refuse(format!("the health monitor type {other}; use TCP or UDP-CONNECT")),
        }
    }

    pub fn vet_timing(&self) -> Result<(), Refusal> {
        for (field, seconds) in [("delay", self.delay), ("timeout", self.timeout)] {
            if let Some(seconds) = seconds.filter(|seconds| !PROBE_SECONDS.contains(seconds)) {
                let (least, most) = PROBE_SECONDS.into_inner();
                return refuse(format!("a {field} of {seconds} s; use {least} to {most}"));
            }
        }
        Ok(())
    }

    /// What the prober must ask, if the type needs it.
    pub fn check(&self) -> Option<Check> {
        Some(self.check_over(match self.kind.as_deref()? {
            "HTTP" => Check::Http(HttpCheck::default()),
            "HTTPS" => Check::Https(HttpCheck::default()),
            "TLS-HELLO" => Check::TlsHello,
            "PING" => Check::Ping,
            _ => return None,
        }))
    }

    /// The check with the values that are given here.
    pub fn check_over(&self, mut check: Check) -> Check {
        if let Check::Http(old) | Check::Https(old) = &mut check {
            let text = |new: &Option<String>, old: &String| new.as_ref().unwrap_or(old).clone();
            *old = HttpCheck {
                method: text(&self.http_method, &old.method),
                path: text(&self.url_path, &old.path),
                expected_codes: text(&self.expected_codes, &old.expected_codes),
                is_http_1_1: self.http_version.map_or(old.is_http_1_1, |version| version > Some(1.05)),
                domain_name: self.domain_name.as_ref().unwrap_or(&old.domain_name).clone().filter(|it| !it.is_empty()),
            };
        }
        check
    }

    pub fn build(&self, id: MonitorId) -> HealthMonitor {
        self.over(HealthMonitor::new(id, Timing::default()))
    }

    /// The monitor with the values that are given here.
    pub fn over(&self, old: HealthMonitor) -> HealthMonitor {
        let timing = Timing {
            interval: self.delay.unwrap_or(old.timing.interval),
            timeout: self.timeout.unwrap_or(old.timing.timeout),
            success_count: self.max_retries.unwrap_or(old.timing.success_count),
            failure_count: self.max_retries_down.unwrap_or(old.timing.failure_count),
        };
        let protocol = self.kind.as_deref().and_then(|kind| Protocol::parse(kind.trim_end_matches("-CONNECT")));
        let enabled = self.admin_state_up.unwrap_or(old.enabled);
        HealthMonitor { id: old.id, enabled, timing, protocol: protocol.or(old.protocol) }
    }
}
