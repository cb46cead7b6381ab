//! From a spec and its surroundings to everything that Northbound should hold for it.

pub(crate) mod access;
pub(crate) mod attachments;
pub(crate) mod clients;
mod floating;
mod gates;
mod hashing;
mod helpers;
mod lists;
mod parking;
pub(crate) mod row;
mod silence;
pub(crate) mod trust;
mod weights;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use ovsdb_proto::Operation;
use uuid::Uuid;

use self::access::{Access, Limited};
use self::attachments::{Attachment, Carriers, KeptOff, Site};
use self::helpers::Helpers;
use self::row::WantedRow;
use self::trust::Address;
use crate::decide::Mandate;
use crate::member::Duty;
use crate::member::assess::Assessment;
use crate::member::orders::Orders;
use crate::octavia::{OperatingStatus, Statuses};
use crate::ovn::format::layout;
use crate::ovn::format::marker::Marker;
use crate::ovn::northbound::gate::{Effect, Gate, Group};
use crate::ovn::{Authority, southbound};
use crate::settings::Form;
use crate::spec::{Algorithm, HealthMonitor, LoadBalancer, LoadBalancerId, MemberId, Object, PortId, Probe, Protocol};
use crate::topic::{About, Topic};
use crate::world::departures::Departed;
use crate::world::{Context, Doubts, Question, Questions};

/// The state that a load balancer should be in. [`diff`](crate::diff()) turns it into operations.
#[derive(Clone, Debug)]
pub struct Wanted {
    /// The operating statuses.
    pub statuses: Statuses,
    /// The statuses with the members' health as the rows store it: what Octavia shows if no report was lost.
    pub presumed: Statuses,
    /// Whether each member serves, and why.
    pub duties: BTreeMap<MemberId, Duty>,
    /// What the prober has against a member, such as `503`, or why it does not probe it.
    pub probe_reasons: BTreeMap<MemberId, String>,
    /// The floating IPs of each VIP.
    pub floating_ips: BTreeMap<IpAddr, BTreeSet<IpAddr>>,
    /// The switches and routers that carry the load balancer, and why.
    pub attachments: Vec<Attachment>,
    /// Those of other projects that do not get all its addresses.
    pub kept_off: Vec<KeptOff>,
    /// What was left as it is because an owner is unknown, and what to ask.
    pub doubts: Doubts,
    /// Monitors and members that do not work as asked, because Neutron refused a probe port.
    pub impaired: BTreeSet<Object>,
    /// What this result depends on, besides the load balancer's own rows.
    pub topics: BTreeSet<Topic>,
    /// When, on the clock of [`Context::now`], this result goes out of date even if nothing happens.
    pub expires: Option<Duration>,
    /// The port that holds the VIP's address now. If there is one, the load balancer gets no rows.
    pub displaced_by: Option<PortId>,
    pub(crate) id: LoadBalancerId,
    pub(crate) departed: BTreeSet<Departed>,
    pub(crate) holds: BTreeSet<Uuid>,
    pub(crate) releases: BTreeSet<Uuid>,
    pub(crate) restarts: BTreeSet<Uuid>,
    /// New rows come without `lr_ref`, since `ovn-bgp-agent` notices only an update of it.
    pub(crate) names_routers_later: bool,
    pub(crate) authority: Authority,
    pub(crate) is_provisional: bool,
    pub(crate) is_disputed: Option<bool>,
    pub(crate) needs_marker: bool,
    pub(crate) rows: Vec<WantedRow>,
    pub(crate) addresses: Vec<Address>,
    pub(crate) groups: Vec<Group>,
    /// Each with the router or switch that holds it.
    pub(crate) gates: BTreeSet<(Uuid, Gate)>,
    pub(crate) form: Form,
    pub(crate) orders: Orders,
    /// NAT rows of members that must stop being distributed, with their floating IPs.
    pub(crate) centralise: BTreeMap<Uuid, IpAddr>,
}

impl Wanted {
    pub(crate) fn needs_excerpts(&self) -> bool {
        self.attachments.iter().any(Attachment::needs_excerpt)
    }

    /// Rows would take the traffic of the port that has the VIP's address now, so there are none.
    pub(super) fn displaced(mut self, rival: PortId) -> Self {
        self.displaced_by = Some(rival);
        self.rows.clear();
        self.groups.clear();
        self.gates.clear();
        self.centralise.clear();
        self.attachments.clear();
        for (object, status) in &mut self.statuses {
            if !matches!(object, Object::Member(_)) && *status == OperatingStatus::Online {
                *status = OperatingStatus::Error;
            }
        }
        self
    }

    /// A transaction for Southbound that keeps traffic from new members until their first probe, and lets it through
    /// to those that are never probed. It also restarts probes that may come from a former address.
    pub fn southbound_operations(&self) -> Vec<Operation> {
        let holds = self.holds.iter().copied().map(southbound::hold);
        let releases = self.releases.iter().copied().map(southbound::release);
        holds.chain(releases).chain(self.restarts.iter().copied().map(southbound::restart)).collect()
    }
}

/// Derives rows, checks, attachments, ACLs and statuses. Fails with what Neutron must be asked first.
///
/// The spec is taken for the whole truth, so [`diff`](crate::diff()) removes all that it lacks.
pub fn render(spec: &LoadBalancer, context: &Context<'_>) -> Result<Wanted, Questions> {
    render_under(spec, &Mandate::default(), context)
}

/// The same for a spec that may not change everything.
pub fn render_under(spec: &LoadBalancer, mandate: &Mandate, context: &Context<'_>) -> Result<Wanted, Questions> {
    let (northbound, settings) = (context.northbound, context.settings);
    let spec = if settings.form.is_plain() { Cow::Owned(for_python(spec)) } else { Cow::Borrowed(spec) };
    let spec = &*spec;
    let mut assessment = Assessment::of(spec, mandate, context)?;
    let vip_network = assessment.subject.vip_network;
    let floating = floating::of(&mut assessment);

    let site = Site {
        vip_network,
        member_networks: assessment.members().filter_map(|placed| placed.place.network).collect(),
        addresses: floating.located(),
        prunes: mandate.prunes,
    };
    let Carriers { mut attachments, kept_off, doubtful_networks, mut topics } =
        Carriers::of(spec, &site, context, &mut assessment.notes.asker);
    if !doubtful_networks.is_empty() {
        return Err(Questions(doubtful_networks.into_iter().map(Question::Network).collect()));
    }
    if settings.form.is_plain() {
        attachments.retain(|attachment| attachment.only.is_none());
    }

    let (limited, addresses) = (&Limited::of(spec), &floating.addresses());
    let access = Access { spec, northbound, limited, attachments: &attachments, addresses };
    let mut groups = Vec::new();
    if !limited.is_empty() && settings.form != Form::PlainWithoutAcls {
        groups = access.groups(vip_network, &mut topics);
    }
    // Without an agent, gates would keep a router's new ports closed for good.
    let mut gates = BTreeSet::new();
    let mut waits = gates::Waits {
        now: mandate.opens_ports_later.then_some(context.now),
        topics: &mut topics,
        deadlines: Vec::new(),
    };
    if !limited.is_empty() && !settings.form.is_plain() {
        let has_marks = || northbound.gates_of(spec.id).any(|stored| stored.gate.effect == Effect::Mark);
        gates = access.gates(settings.offers.map_or_else(has_marks, |offers| offers.marks), &mut waits);
    }
    let gate_deadlines = waits.deadlines;

    let is_ours = mandate.authority != Authority::DerivedOnly;
    let renderer = row::Renderer { spec, assessment: &assessment, floating: &floating, attachments: &attachments };
    let mut rows = Vec::new();
    let mut needs_marker = false;
    for share in layout::shares(spec, settings.form.is_plain()) {
        let marker = Marker::of(spec, &share);
        needs_marker |= marker.is_needed();
        rows.extend(renderer.rows(&share, is_ours.then_some(&marker), &mut topics));
    }
    let mut helpers = Helpers::default();
    if assessment.subject.is_in_full_form() {
        helpers = Helpers::of(&assessment, &attachments);
    }
    rows.append(&mut helpers.rows);

    let (statuses, presumed) = (assessment.statuses(), assessment.presumed());
    let duties = assessment.members().map(|placed| (placed.id, placed.standing.duty)).collect();
    let mut notes = assessment.notes;
    topics.extend(spec.vips().filter_map(|vip| vip.port).map(About::Port));
    topics.extend(notes.topics.into_iter().chain(notes.asker.topics));
    let deadlines =
        notes.deadlines.into_iter().chain(notes.asker.deadline).chain(gate_deadlines).chain(helpers.deadlines);
    Ok(Wanted {
        statuses,
        presumed,
        duties,
        probe_reasons: std::mem::take(&mut notes.orders.reasons),
        floating_ips: floating.by_vip,
        attachments,
        kept_off,
        doubts: notes.asker.doubts,
        topics: topics.into_iter().map(Topic).collect(),
        expires: deadlines.filter(|deadline| *deadline > context.now).min(),
        impaired: notes.impaired,
        displaced_by: None,
        id: spec.id,
        departed: helpers.departed,
        holds: notes.holds,
        releases: notes.releases,
        restarts: notes.restarts,
        names_routers_later: settings.for_bgp_agent,
        authority: mandate.authority,
        is_provisional: mandate.is_provisional,
        is_disputed: mandate.is_disputed,
        needs_marker,
        rows,
        addresses: site.addresses,
        groups,
        gates,
        form: settings.form,
        orders: notes.orders,
        centralise: floating.centralise,
    })
}

/// The spec without what needs helper rows or the prober.
fn for_python(spec: &LoadBalancer) -> LoadBalancer {
    let mut spec = spec.clone();
    for pool in spec.pools.values_mut() {
        for member in pool.members.values_mut() {
            member.monitor_port = None;
            member.monitor_address = None;
        }
        // It would not keep the list at a length that the datapath's hash spreads fairly.
        if pool.algorithm == Algorithm::RoundRobin {
            pool.algorithm = Algorithm::SourceIpPort;
        }
        // OVN's own probe would ask something else, and could fail members that work.
        if let Some(monitor @ HealthMonitor { probe: Probe::Check(_), .. }) = &mut pool.monitor {
            monitor.probe = Probe::Connect(pool.protocol);
            monitor.enabled = false;
        }
        if let Some(monitor @ HealthMonitor { probe: Probe::Connect(Protocol::Tcp), .. }) = &mut pool.monitor {
            monitor.probe = Probe::Connect(pool.protocol);
        }
    }
    spec
}
