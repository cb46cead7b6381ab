//! What Southbound, Neutron and Octavia have said, and is kept between plans.

use std::collections::{BTreeMap, HashMap};

use ipnet::IpNet;

use super::departures::Departures;
use super::liveness::Liveness;
use super::tenancy::Tenancy;
use crate::ovn::Southbound;
use crate::spec::{NetworkId, SubnetId};

/// The default knows nothing.
#[derive(Clone, Debug, Default)]
pub struct Knowledge {
    /// The results of OVN's probes.
    pub southbound: Southbound,
    /// While Southbound is away, its last results are not acted on.
    pub is_southbound_current: bool,
    /// Which chassis are dead.
    pub chassis: Liveness,
    /// Who owns what.
    pub tenancy: Tenancy,
    /// The subnets that Northbound does not show. `None` means that the subnet is gone.
    pub subnets: HashMap<SubnetId, Option<Subnet>>,
    /// Whether each physical network without a gateway on it is external.
    pub external_networks: BTreeMap<NetworkId, bool>,
    /// How long former backends have been gone.
    pub departures: Departures,
}

/// A subnet as Neutron describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
pub struct Subnet {
    /// Its network.
    #[serde(rename = "network_id")]
    pub network: NetworkId,
    /// Its range.
    pub cidr: IpNet,
}

impl Subnet {
    /// A subnet of this network.
    pub fn new(network: NetworkId, cidr: IpNet) -> Self {
        Self { network, cidr }
    }
}
