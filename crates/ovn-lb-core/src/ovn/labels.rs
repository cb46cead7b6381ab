//! The Neutron ports that the provider makes, and how it knows them again.

use crate::spec::{LoadBalancerId, SubnetId};

const VIP_OWNER: &str = "ovn-lb:vip";
const VIP_PREFIX: &str = "ovn-lb-vip-";
const PROBE_OWNER: &str = "ovn-lb-hm:distributed";
const PROBE_PREFIX: &str = "ovn-lb-hm";

/// The labels of a Neutron port that say whose it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct PortLabels {
    /// The port's name.
    pub name: String,
    /// Its `device_owner`.
    pub device_owner: String,
    /// Its `device_id`.
    pub device_id: String,
}

impl PortLabels {
    /// The owner that old releases of the Python provider gave probe ports. Neutron's metadata ports have it too.
    pub const LEGACY_PROBE_OWNER: &str = "network:distributed";

    /// The owner of the VIP ports that the provider makes.
    pub const VIP_OWNER: &str = VIP_OWNER;

    /// The labels of a load balancer's VIP port. Number 0 is the primary VIP's.
    pub fn vip(id: LoadBalancerId, number: usize) -> Self {
        let name = match number {
            0 => format!("{VIP_PREFIX}{id}"),
            _ => format!("{VIP_PREFIX}additional-{number}-{id}"),
        };
        Self { name, device_owner: VIP_OWNER.into(), device_id: format!("lb-{id}") }
    }

    /// The labels of the port from which a subnet's members are probed.
    pub fn probe(subnet: SubnetId) -> Self {
        let name = format!("{PROBE_PREFIX}-{subnet}");
        Self { device_id: name.clone(), device_owner: PROBE_OWNER.into(), name }
    }

    /// The load balancer for which the provider made this port, by its owner and device.
    pub fn vip_of(&self) -> Option<LoadBalancerId> {
        vip_balancer(&self.device_owner, &self.device_id)
    }

    /// The same for a port that was left without an owner.
    pub fn ownerless_vip_of(&self) -> Option<LoadBalancerId> {
        ownerless_vip_balancer(&self.name, &self.device_owner, &self.device_id)
    }

    /// The same labels without an owner. Neutron then gives a VIP's port no addresses in OVN.
    #[must_use]
    pub fn ownerless(self) -> Self {
        Self { device_owner: String::new(), ..self }
    }

    /// Whether the port has the name of a VIP port of that load balancer.
    pub fn is_named_for(&self, id: LoadBalancerId) -> bool {
        self.name.starts_with(VIP_PREFIX) && self.name.ends_with(&id.to_string())
    }

    /// Whether an old release made this port for that load balancer and did not claim it.
    pub fn is_legacy_vip_of(&self, id: LoadBalancerId) -> bool {
        let unclaimed = self.device_id.is_empty() || self.device_id == format!("lb-{id}");
        self.is_named_for(id) && unclaimed && self.vip_of().is_none()
    }

    /// Whether the port goes with the load balancer. `is_its_vip` says that the load balancer names this port.
    pub fn is_deleted_with(&self, id: LoadBalancerId, is_its_vip: bool) -> bool {
        self.vip_of() == Some(id) || (self.is_legacy_vip_of(id) && (is_its_vip || !self.device_id.is_empty()))
    }

    /// The subnet that is probed from this port.
    pub fn probe_of(&self) -> Option<SubnetId> {
        probed_subnet(&self.name, &self.device_owner, &self.device_id)
    }

    /// The labels that a probe port of an old release should have; `None` for any other port.
    pub fn modern_probe(&self) -> Option<Self> {
        (self.device_owner == Self::LEGACY_PROBE_OWNER && self.name.starts_with(PROBE_PREFIX)).then(|| Self {
            name: self.name.clone(),
            device_owner: PROBE_OWNER.into(),
            device_id: self.name.clone(),
        })
    }
}

pub(crate) fn vip_balancer(device_owner: &str, device_id: &str) -> Option<LoadBalancerId> {
    device_id.strip_prefix("lb-").filter(|_| device_owner == VIP_OWNER)?.parse().ok()
}

/// The load balancer of a VIP port that was left without an owner.
pub(crate) fn ownerless_vip_balancer(name: &str, device_owner: &str, device_id: &str) -> Option<LoadBalancerId> {
    let id = device_id.strip_prefix("lb-")?;
    (device_owner.is_empty() && name.starts_with(VIP_PREFIX) && name.ends_with(id)).then(|| id.parse().ok())?
}

pub(crate) fn probed_subnet(name: &str, device_owner: &str, device_id: &str) -> Option<SubnetId> {
    let label = match device_owner {
        PROBE_OWNER => device_id,
        PortLabels::LEGACY_PROBE_OWNER => name,
        _ => return None,
    };
    label.strip_prefix(PROBE_PREFIX)?.strip_prefix('-')?.parse().ok()
}
