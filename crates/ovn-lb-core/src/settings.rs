//! The operator's choices, and what the release of OVN offers.

use std::time::Duration;

/// The operator's choices, and what the live schema offers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// Accept `ROUND_ROBIN`, which is served by a hash and not in turn.
    pub allow_round_robin: bool,
    /// Attach load balancers to external networks too.
    pub attach_to_provider_networks: bool,
    /// Write rows and make VIP ports in the way that `ovn-bgp-agent` watches for.
    pub for_bgp_agent: bool,
    /// Who sends the probes of `TCP` and `UDP-CONNECT` monitors.
    pub probe_with: ProbeWith,
    /// What one list may cost.
    pub limits: Limits,
    /// How long Octavia must contradict rows with a good marker before the leader follows it.
    pub restore_grace_period: GracePeriod,
    /// Which rows may be written.
    pub form: Form,
    /// Until [`follow_schema`](Self::follow_schema) has been called, rows get what they need or have already.
    pub(crate) offers: Option<Offers>,
    /// A backend under a check gets no traffic before its first probe has passed, as after OVN 26.03.
    pub(crate) probes_start_offline: bool,
}

/// Who sends the probes that both OVN and the prober can send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum ProbeWith {
    /// Each member's own chassis.
    #[default]
    Ovn,
    /// `octavia-ovn-prober`, wherever it can reach the member.
    Prober,
}

/// A time to wait. The default is ten minutes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GracePeriod(pub Duration);

impl Default for GracePeriod {
    fn default() -> Self {
        Self(Duration::from_secs(600))
    }
}

/// What not every supported release of OVN has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offers {
    /// `selection_fields` may hold `ipv6_src` and `ipv6_dst`, as from OVN 25.03.
    pub ipv6_hashing: bool,
    /// A QoS rule may set `pkt.mark`, which OVN 23.03 cannot.
    pub marks: bool,
}

/// The version of Northbound's schema in OVN 26.03, without its last number.
const SCHEMA_OF_26_03: [u32; 2] = [7, 18];

impl Settings {
    /// Takes note of Northbound's schema, by whether it `allows` a table's column to hold a value.
    pub fn follow_schema(&mut self, allows: impl Fn(&str, &str, &str) -> bool) {
        self.offers = Some(Offers {
            ipv6_hashing: allows("Load_Balancer", "selection_fields", "ipv6_src"),
            marks: allows("QoS", "action", "mark"),
        });
    }

    /// Takes note of that schema's version, which tells how OVN's probes begin.
    pub fn follow_schema_version(&mut self, version: &str) {
        let numbers = version.split('.').take(2).map_while(|number| number.parse::<u32>().ok());
        self.probes_start_offline = numbers.gt(SCHEMA_OF_26_03);
    }

    /// Without the schema, an OVN that is too old refuses a sticky row. That is better than all clients on one member.
    pub(crate) fn lacks_ipv6_hashing(&self) -> bool {
        self.offers.is_some_and(|offers| !offers.ipv6_hashing)
    }
}

/// Which rows may be written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    /// All that the features need.
    #[default]
    Full,
    /// Only what the Python provider handles: one row for each protocol, and no helper rows or policies.
    Plain,
    /// The same without the ACLs of `allowed_cidrs`, which opens those listeners to everyone.
    PlainWithoutAcls,
}

impl Form {
    pub(crate) fn is_plain(self) -> bool {
        self != Self::Full
    }
}

/// The operator's limits on what one list may cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The entries of one list of backends. Open vSwitch cannot describe more than 681 of IPv6, or 817 of IPv4.
    pub list_entries: usize,
    /// The ranges that one listener's `allowed_cidrs` shut out.
    pub refused_ranges: usize,
    /// The flows of one listener's `allowed_cidrs`, over all switches that get its rules.
    pub acl_flows: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { list_entries: 640, refused_ranges: 5000, acl_flows: 50_000 }
    }
}
