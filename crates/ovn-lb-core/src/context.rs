//! Everything besides the spec that rendering reads.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;

use crate::northbound::rows::{BALANCER, QOS};
use crate::tenancy::NOTHING_KNOWN;
use crate::{
    Limits, Liveness, LoadBalancer, NetworkId, Northbound, PortId, Southbound, Statuses, SubnetId, Tenancy, Vip,
};

/// The operator's choices, and what the live schema offers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// Accept `ROUND_ROBIN`, and serve it as `SOURCE_IP_PORT`.
    pub allow_round_robin: bool,
    /// Attach load balancers to external networks too.
    pub attach_to_provider_networks: bool,
    /// `selection_fields` may hold `ipv6_src` and `ipv6_dst`, as from OVN 25.03.
    pub hash_ipv6: bool,
    /// A QoS rule may set `pkt.mark`, which OVN 23.03 cannot.
    pub can_mark: bool,
    /// Write only what the Python provider handles: one row for each protocol, and no helper rows or policies.
    pub plain_form: bool,
    /// In the plain form, remove the ACLs of `allowed_cidrs` too, which opens those listeners to everyone.
    pub drops_acls: bool,
    /// Write rows and make VIP ports in the way that `ovn-bgp-agent` watches for.
    pub for_bgp_agent: bool,
    /// What one list may cost.
    pub limits: Limits,
    /// Accept the monitors that need `octavia-ovn-prober`. Calls must then be applied by [`decide`](crate::decide).
    pub has_prober: bool,
}

impl Settings {
    /// Takes note of what Northbound's schema offers. `allows` says whether a table's column may hold a value.
    pub fn follow_schema(&mut self, allows: impl Fn(&str, &str, &str) -> bool) {
        self.hash_ipv6 = allows(BALANCER, "selection_fields", "ipv6_src");
        self.can_mark = allows(QOS, "action", "mark");
    }
}

/// A subnet as Neutron describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[non_exhaustive]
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

/// Neutron's answers about subnets that Northbound does not show. `None` means that the subnet is gone.
pub type Subnets = HashMap<SubnetId, Option<Subnet>>;

/// The addresses of probe ports that Northbound does not show yet. `None` means that Neutron refused to make the port.
pub type ProbeSources = BTreeMap<SubnetId, Option<IpAddr>>;

/// A fact that must be fetched from Neutron before planning. A caller has to answer each kind, so the list is closed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// An entry of [`Context::subnets`].
    Subnet(SubnetId),
    /// An entry of [`Context::probe_sources`]: find the port, or make it.
    ProbePort {
        /// The subnet to probe.
        subnet: SubnetId,
        /// Its network.
        network: NetworkId,
        /// The address that probes come from now, which a new port should have too.
        address: Option<IpAddr>,
    },
}

/// The facts without which a load balancer cannot be planned. Add them to the [`Context`], and ask again.
///
/// ```
/// use ovn_lb_core::{Context, LoadBalancer, Member, MemberAddress, Need, Northbound, Pool, Protocol};
/// use ovn_lb_core::{Subnet, Subnets, Vip, render};
///
/// let id = |number: u8| format!("5a1d0c1e-0000-4000-8000-{number:012}");
/// let vip = Vip::new("10.0.0.10".parse()?, id(1).parse()?, id(2).parse()?, id(3).parse()?);
/// let (mut pool, back) = (Pool::new(Protocol::Tcp), id(4).parse()?);
/// pool.members.insert(id(5).parse()?, Member::new("10.0.1.21".parse::<MemberAddress>()?, 8080, Some(back)));
/// let mut spec = LoadBalancer::new(id(6).parse()?, vip);
/// spec.pools.insert(id(7).parse()?, pool);
///
/// let northbound = Northbound::default();
/// let mut context = Context::new(&northbound);
/// let needs = render(&spec, &context).unwrap_err();
/// assert!(needs.into_iter().eq([Need::Subnet(back)]));
///
/// let subnets = Subnets::from([(back, Some(Subnet::new(id(8).parse()?, "10.0.1.0/24".parse()?)))]);
/// context.subnets = Some(&subnets);
/// assert_eq!(render(&spec, &context)?.duties.len(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error("Neutron must first be asked for {0:?}")]
pub struct Needs(BTreeSet<Need>);

impl FromIterator<Need> for Needs {
    fn from_iter<I: IntoIterator<Item = Need>>(needs: I) -> Self {
        Self(needs.into_iter().collect())
    }
}

impl IntoIterator for Needs {
    type Item = Need;
    type IntoIter = std::collections::btree_set::IntoIter<Need>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// Where a spec came from, which decides how much of the rows it may rewrite.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Authority {
    /// A request, or marked rows: everything is written, the marker too.
    #[default]
    Full,
    /// Octavia, outside a request: the marker comes only with a repair, or if the spec needs it.
    Repair,
    /// Unmarked rows: only what is derived may change.
    DerivedOnly,
    /// Rows that someone else has edited, and that may be wrong: only their attachments may change.
    AttachmentsOnly,
}

/// The world around one load balancer.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Context<'a> {
    /// Rows and topology.
    pub northbound: &'a Northbound,
    /// Probe results. Without them, members stay as they were.
    pub southbound: Option<&'a Southbound>,
    /// Subnets fetched for a [`Need::Subnet`].
    pub subnets: Option<&'a Subnets>,
    /// Addresses fetched for a [`Need::ProbePort`].
    pub probe_sources: Option<&'a ProbeSources>,
    /// Whether Neutron has each port that a [`Question::Port`](crate::Question::Port) named.
    pub ports: Option<&'a BTreeMap<PortId, bool>>,
    /// Whether each network that a [`Question::Network`](crate::Question::Network) named is external. Without this
    /// map nothing is asked, and only a network with a router's gateway on it counts as external.
    pub external_networks: Option<&'a BTreeMap<NetworkId, bool>>,
    /// Who owns what. Whatever depends on a fact that it lacks is left as it is.
    pub tenancy: &'a Tenancy,
    /// Which chassis are dead. Without it, none is.
    pub chassis: Option<&'a Liveness>,
    /// The statuses that Octavia shows. Without them, those stored in the rows stand in.
    pub shown: Option<&'a Statuses>,
    /// Whether the caller has been following this load balancer, and so has seen any port go that is gone now.
    pub watched: bool,
    /// Whether the caller acts on [`Planned::needs_second_look`](crate::Planned::needs_second_look). That spares most
    /// requests a guard for which the server reads the whole table.
    pub takes_second_look: bool,
    /// The operator's choices.
    pub settings: Settings,
    /// Where the spec came from.
    pub authority: Authority,
    /// Also detach from switches and routers that are connected but not called for.
    pub prune: bool,
    /// The time, on any clock that never goes back.
    pub now: Duration,
}

impl<'a> Context<'a> {
    /// A context that knows Northbound alone.
    ///
    /// **It claims [`Authority::Full`].** [`plan`](crate::plan) does not mind, but [`render`](crate::render) does.
    pub fn new(northbound: &'a Northbound) -> Self {
        Self {
            northbound,
            southbound: None,
            subnets: None,
            probe_sources: None,
            ports: None,
            external_networks: None,
            tenancy: &NOTHING_KNOWN,
            chassis: None,
            shown: None,
            watched: false,
            takes_second_look: false,
            settings: Settings::default(),
            authority: Authority::default(),
            prune: false,
            now: Duration::ZERO,
        }
    }

    fn fetched(&self, subnet: SubnetId) -> Result<Option<Subnet>, SubnetId> {
        self.subnets.and_then(|subnets| subnets.get(&subnet)).copied().ok_or(subnet)
    }

    pub(crate) fn network_of(&self, subnet: SubnetId) -> Result<Option<NetworkId>, Need> {
        match self.northbound.network_of(subnet) {
            Some(network) => Ok(Some(network)),
            None => Ok(self.fetched(subnet).map_err(Need::Subnet)?.map(|subnet| subnet.network)),
        }
    }

    pub(crate) fn cidr_of(&self, subnet: SubnetId) -> Result<Option<IpNet>, SubnetId> {
        match self.northbound.cidr_of(subnet) {
            Some(cidr) => Ok(Some(cidr)),
            None => Ok(self.fetched(subnet)?.map(|subnet| subnet.cidr)),
        }
    }

    /// All VIPs are on one network.
    pub(crate) fn vip_network(&self, spec: &LoadBalancer) -> Option<NetworkId> {
        let of_port = |vip: &Vip| self.northbound.port(vip.port?)?.1.network();
        let in_octavia = || self.tenancy.vips_of(spec.id).iter().find_map(|vip| vip.network);
        spec.vips().find_map(|vip| vip.network).or_else(|| spec.vips().find_map(of_port)).or_else(in_octavia)
    }

    /// Whether the VIP's port still reserves its address. A tenant can delete that port, or give it another.
    pub(crate) fn is_reserved(&self, vip: &Vip) -> bool {
        let holds_it = |port| self.northbound.port(port).is_some_and(|(_, row)| row.ips().any(|ip| ip == vip.address));
        vip.port.is_none_or(holds_it)
    }

    /// The port that has a VIP's address now, as its own or as a floating IP, if that is not the VIP's port.
    pub(crate) fn rival_of(&self, spec: &LoadBalancer, vip: &Vip) -> Option<PortId> {
        if self.is_reserved(vip) {
            return None;
        }
        let network = self.vip_network(spec)?;
        let port = self.northbound.port_at(network, vip.address).map(|(id, _)| id);
        port.or_else(|| self.northbound.port_behind(network, vip.address))
    }

    /// The subnet of a VIP whose range holds the address. Fails with a subnet that must be fetched.
    pub(crate) fn vip_subnet_for(&self, spec: &LoadBalancer, address: IpAddr) -> Result<Option<SubnetId>, SubnetId> {
        for subnet in spec.vips().filter_map(|vip| vip.subnet) {
            if self.cidr_of(subnet)?.is_some_and(|cidr| cidr.contains(&address)) {
                return Ok(Some(subnet));
            }
        }
        Ok(None)
    }
}
