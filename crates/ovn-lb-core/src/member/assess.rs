//! Assesses every pool of a load balancer. Rows and statuses both follow from this.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use uuid::Uuid;

use super::orders::Orders;
use super::place::{Placer, ProbePorts};
use super::pool::{AssessedPool, Placed};
use super::reach::Ways;
use crate::decide::Mandate;
use crate::octavia::OperatingStatus;
use crate::ovn::Authority;
use crate::ovn::format::keys;
use crate::ovn::format::keys::MemberStatuses;
use crate::ovn::northbound::query::StoredRow;
use crate::settings::ProbeWith;
use crate::spec::{LoadBalancer, MemberId, NetworkId, Object, Pool, PoolId, Protocol, SubnetId};
use crate::topic::About;
use crate::world::asker::Asker;
use crate::world::{Context, Question, Questions};

/// What an assessment has found besides the members' standing.
pub(crate) struct Notes<'a> {
    /// Monitors and members that do not work as asked, for want of a probe port.
    pub impaired: BTreeSet<Object>,
    /// The `Service_Monitor` rows of members that should get no traffic before their first probe.
    pub holds: BTreeSet<Uuid>,
    /// Those that keep traffic from a member although no probe will ever come.
    pub releases: BTreeSet<Uuid>,
    /// Those that may fail only because their chassis still probes from a former address.
    pub restarts: BTreeSet<Uuid>,
    pub orders: Orders,
    /// What the result depends on.
    pub topics: Vec<About>,
    pub asker: Asker<'a>,
    /// The moments at which the result changes by the passing of time alone.
    pub deadlines: Vec<Duration>,
}

/// A load balancer as it is asked for, and as its rows have it now.
pub(crate) struct Subject<'a> {
    pub spec: &'a LoadBalancer,
    pub mandate: &'a Mandate,
    pub context: &'a Context<'a>,
    /// The rows that lead clients to members.
    pub rows: Vec<StoredRow<'a>>,
    /// The other rows.
    pub helpers: Vec<StoredRow<'a>>,
    /// The members' statuses in those rows, as the Python provider reads them.
    pub stored: MemberStatuses,
    /// Those of waiting backups that have one.
    of_backups: MemberStatuses,
    pub vip_network: Option<NetworkId>,
    /// Whether the load balancer as a whole takes connections.
    pub is_open: bool,
}

impl<'a> Subject<'a> {
    fn new(spec: &'a LoadBalancer, mandate: &'a Mandate, context: &'a Context<'a>) -> Self {
        let (rows, helpers): (Vec<_>, Vec<_>) =
            context.northbound.rows_of(spec.id).into_iter().partition(|stored| stored.row.role().leads_clients());
        let of_backups = rows
            .iter()
            .flat_map(|it| keys::map_at::<MemberStatuses>(&it.row.external_ids, keys::BACKUP_STATUS))
            .collect();
        let mut stored = MemberStatuses::new();
        for mut of_row in rows.iter().filter_map(|row| keys::member_statuses(&row.row.external_ids)) {
            stored.append(&mut of_row);
        }
        // Old Python providers go on serving a load balancer that is disabled. Only its adoption may end that.
        let serves_on = mandate.authority == Authority::DerivedOnly && rows.iter().any(|it| it.row.has_backends());
        Self {
            spec,
            mandate,
            context,
            rows,
            helpers,
            stored,
            of_backups,
            vip_network: context.vip_network(spec),
            is_open: spec.enabled || serves_on,
        }
    }

    /// Whether the rows may hold more than the Python provider's do, such as helper rows.
    pub fn is_in_full_form(&self) -> bool {
        self.mandate.authority != Authority::DerivedOnly && !self.context.settings.form.is_plain()
    }

    /// Whether the prober is to take a monitor that OVN could run, for the members that it can reach.
    fn offers_to_prober(&self, pool: &Pool, topics: &mut Vec<About>) -> bool {
        let is_enabled = pool.monitor.as_ref().is_some_and(|monitor| monitor.enabled);
        if self.context.settings.probe_with != ProbeWith::Prober || !self.is_in_full_form() || !is_enabled {
            return false;
        }
        topics.push(About::Probers);
        self.context.northbound.prober_rows().probers().any(|(prober, _)| prober.knows_tcp_and_udp())
    }

    /// The status that the rows last recorded for a member.
    pub fn recorded(&self, id: MemberId) -> Option<OperatingStatus> {
        match self.stored.get(&id) {
            Some(OperatingStatus::Offline) => Some(*self.of_backups.get(&id).unwrap_or(&OperatingStatus::Offline)),
            other => other.copied(),
        }
    }

    pub fn rows_of(&self, protocol: Protocol) -> impl Iterator<Item = &StoredRow<'a>> {
        self.rows.iter().filter(move |stored| stored.protocol() == protocol)
    }
}

pub(crate) struct Assessment<'a> {
    pub subject: Subject<'a>,
    pub pools: BTreeMap<PoolId, AssessedPool<'a>>,
    pub notes: Notes<'a>,
}

impl<'a> Assessment<'a> {
    pub fn of(spec: &'a LoadBalancer, mandate: &'a Mandate, context: &'a Context<'a>) -> Result<Self, Questions> {
        let subject = Subject::new(spec, mandate, context);
        let mut notes = Notes {
            impaired: BTreeSet::new(),
            holds: BTreeSet::new(),
            releases: BTreeSet::new(),
            restarts: BTreeSet::new(),
            orders: Orders::default(),
            topics: Vec::new(),
            asker: Asker::new(context),
            deadlines: Vec::new(),
        };
        if subject.vip_network.is_none() {
            notes.asker.project_in_octavia(spec.id);
        }

        // One question for each subnet, so that it gets one probe port.
        let mut questions = BTreeMap::new();
        let (mut pools, mut ways, mut probe_ports) = (BTreeMap::new(), Ways::default(), ProbePorts::default());
        for (&pool_id, pool) in &spec.pools {
            let is_offered = subject.offers_to_prober(pool, &mut notes.topics);
            let mut places = Vec::with_capacity(pool.members.len());
            for (&id, member) in &pool.members {
                let mut placer = Placer {
                    subject: &subject,
                    pool,
                    is_offered,
                    id,
                    member,
                    topics: &mut notes.topics,
                    asker: &mut notes.asker,
                    ways: &mut ways,
                    probe_ports: &mut probe_ports,
                };
                match placer.places() {
                    Ok((place, watched)) => places.push(Placed::new(id, member, place, watched)),
                    Err(question) => drop(questions.entry(subnet_of(&question)).or_insert(question)),
                }
            }
            pools.insert(pool_id, AssessedPool::of(&subject, pool_id, pool, places, is_offered, &mut notes));
        }
        if !questions.is_empty() {
            return Err(Questions(questions.into_values().collect()));
        }
        Ok(Self { subject, pools, notes })
    }

    pub fn members(&self) -> impl Iterator<Item = &Placed<'a>> {
        self.pools.values().flat_map(|pool| &pool.members)
    }
}

fn subnet_of(question: &Question) -> Option<SubnetId> {
    match question {
        Question::Subnet(subnet) | Question::ProbePort { subnet, .. } => Some(*subnet),
        _ => None,
    }
}
