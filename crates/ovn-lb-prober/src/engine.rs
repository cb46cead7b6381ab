//! Schedules all members' probes, hands each its frames, and keeps their verdicts. Nothing here waits for a member.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use openssl::error::ErrorStack;
use openssl::ssl::SslContext;
use ovn_lb_core::prober::{Hearing, LinkPort, Mac, Method, Response, Tally, TrunkNumber, Verdict};
use ovn_lb_core::{LoadBalancerId, MemberId};

use crate::budget::Budgets;
use crate::frames::{self, Content, Frame};
use crate::probe::{End, Probe, Step};
pub use crate::probe::{Location, Medium, Target};

/// First probes are spread over their delay, but no longer than this.
const SPREAD: Duration = Duration::from_secs(5);
/// Frames get their turn after this many timers.
const BURST: usize = 64;
const FIRST_PORT: u16 = 1024;

/// Takes each frame to send, with the trunk whose TAP it is for.
pub type Outlet<'a> = &'a mut dyn FnMut(TrunkNumber, &[u8]);

/// A trunk, and a VLAN of it.
type Channel = (TrunkNumber, u16);
/// A channel, a member's address on it, and our port.
type Flow = (Channel, IpAddr, u16);

struct Member {
    load_balancer: LoadBalancerId,
    target: Target,
    tally: Tally,
    mac: Option<Mac>,
    probe: Option<Probe>,
    next_probe: Duration,
    /// Its entry in `Engine::timers`.
    timer: Duration,
    last_port: u16,
    /// When its last probe ended, if that met silence.
    last_silence: Option<Duration>,
    unresolved_since: Option<Duration>,
    /// Whether an answer of its would prove that the prober's network works.
    can_testify: bool,
}

impl Member {
    fn flow(&self, port: u16) -> Flow {
        (channel(&self.target), self.target.address.ip(), port)
    }
}

fn channel(target: &Target) -> Channel {
    (target.trunk, target.link.vlan)
}

struct Subnet {
    port: LinkPort,
    medium: Medium,
    members: usize,
    /// When a probe last got a frame here, which proves that the way is open.
    heard: Duration,
}

pub struct Engine {
    members: HashMap<MemberId, Member>,
    load_balancers: HashMap<LoadBalancerId, Vec<MemberId>>,
    subnets: HashMap<Channel, Subnet>,
    flows: BTreeMap<Flow, MemberId>,
    timers: BTreeSet<(Duration, MemberId)>,
    changed: BTreeSet<LoadBalancerId>,
    /// An answer over one medium says nothing about another.
    hearings: BTreeMap<Medium, Hearing>,
    standing: Standing,
    budgets: Budgets,
    /// Until when the hosts of `hearings` count as current.
    hosts_hold_until: Duration,
    tls: SslContext,
}

/// How the prober stands among the others.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standing {
    /// Another prober is alive that could do all its work.
    pub has_standby: bool,
    /// It has work from a prober that was doing it well.
    pub is_on_trial: bool,
}

fn delay(target: &Target) -> Duration {
    Duration::from_secs(target.probing.timing.interval.max(1).into())
}

impl Engine {
    pub fn new() -> Result<Self, ErrorStack> {
        Ok(Self {
            members: HashMap::new(),
            load_balancers: HashMap::new(),
            subnets: HashMap::new(),
            flows: BTreeMap::new(),
            timers: BTreeSet::new(),
            changed: BTreeSet::new(),
            hearings: BTreeMap::new(),
            standing: Standing::default(),
            budgets: Budgets::default(),
            hosts_hold_until: Duration::ZERO,
            tls: crate::tls::context()?,
        })
    }

    /// Forgets what it has heard, when it is left without work.
    pub fn forget_hearing(&mut self) {
        self.hearings.clear();
        self.hosts_hold_until = Duration::ZERO;
    }

    /// Replaces a load balancer's members. Those that stay as they are keep their pace and their count.
    pub fn set(&mut self, id: LoadBalancerId, mut targets: BTreeMap<MemberId, Target>, now: Duration) {
        targets.retain(|_, target| target.link.address.contains(&target.address.ip()));
        for member in self.load_balancers.remove(&id).unwrap_or_default() {
            if !targets.contains_key(&member) {
                self.remove(member);
            }
        }
        if !targets.is_empty() {
            self.load_balancers.insert(id, targets.keys().copied().collect());
        }
        for (member, target) in targets {
            let is_same = |Member { target: old, .. }: &Member| {
                (old.trunk, &old.medium, old.link) == (target.trunk, &target.medium, target.link)
                    && (old.address, &old.probing) == (target.address, &target.probing)
            };
            match self.members.get_mut(&member).filter(|known| is_same(known)) {
                Some(known) => known.target.location = target.location,
                None => {
                    self.remove(member);
                    self.add(id, member, target, now);
                }
            }
        }
    }

    fn add(&mut self, load_balancer: LoadBalancerId, id: MemberId, mut target: Target, now: Duration) {
        let subnet = Subnet { port: target.link, medium: None, members: 0, heard: Duration::ZERO };
        let subnet = self.subnets.entry(channel(&target)).or_insert(subnet);
        (subnet.port, subnet.members) = (target.link, subnet.members + 1);
        subnet.medium.clone_from(&target.medium);
        let dice = rand::random::<u64>();
        let timer = now + delay(&target).min(SPREAD) * u32::from(dice as u16) / (1 << 16);
        self.timers.insert((timer, id));
        let member = Member {
            load_balancer,
            can_testify: target.probing.method != Method::UdpConnect,
            tally: Tally::resuming(target.stored.take()),
            target,
            mac: None,
            probe: None,
            next_probe: timer,
            timer,
            last_port: (dice >> 16) as u16,
            last_silence: None,
            unresolved_since: None,
        };
        self.members.insert(id, member);
    }

    fn remove(&mut self, id: MemberId) {
        let Some(member) = self.members.remove(&id) else { return };
        self.timers.remove(&(member.timer, id));
        if let Some(probe) = &member.probe {
            self.flows.remove(&member.flow(probe.port));
        }
        if let Some(subnet) = self.subnets.get_mut(&channel(&member.target)) {
            subnet.members -= 1;
            if subnet.members == 0 {
                self.subnets.remove(&channel(&member.target));
            }
        }
    }

    /// The load balancers with a new verdict since the last call.
    pub fn take_changed(&mut self) -> BTreeSet<LoadBalancerId> {
        std::mem::take(&mut self.changed)
    }

    pub fn set_standing(&mut self, standing: Standing) {
        self.standing = standing;
        for hearing in self.hearings.values_mut() {
            (hearing.has_standby, hearing.is_on_trial) = (standing.has_standby, standing.is_on_trial);
        }
    }

    /// Notes the processor time that one frame for this load balancer took.
    pub fn charge(&mut self, id: LoadBalancerId, cost: Duration, now: Duration) {
        self.budgets.charge(id, cost, now);
    }

    /// Whether it has stopped hearing other hosts, so that another prober should take over.
    pub fn makes_way(&self) -> bool {
        self.hearings.values().any(Hearing::makes_way)
    }

    pub fn verdicts(&self, id: LoadBalancerId) -> Vec<(MemberId, Verdict)> {
        let members = self.load_balancers.get(&id).into_iter().flatten();
        members.filter_map(|id| Some((*id, self.members.get(id)?.tally.verdict()?.clone()))).collect()
    }

    /// Takes a frame from a TAP. One that no probe waits for gets no reply, unless it asks for our MAC address.
    /// Returns the load balancer that it was for.
    pub fn receive(
        &mut self,
        trunk: TrunkNumber,
        bytes: &[u8],
        now: Duration,
        send: Outlet<'_>,
    ) -> Option<LoadBalancerId> {
        let frame = catch_unwind(|| Frame::parse(bytes)).ok()??;
        let channel = (trunk, frame.vlan);
        let subnet = self.subnets.get_mut(&channel).filter(|it| frame.destination == it.port.address.addr())?;
        let (first, last) = match frame.content {
            Content::Solicitation => {
                frames::advertise(&subnet.port, frame.mac, frame.source, &mut |frame| send(trunk, frame));
                return None;
            }
            Content::Advertisement => (0, u16::MAX),
            Content::EchoReply { ident: port }
            | Content::Datagram { port }
            | Content::Unreachable { port }
            | Content::Tcp { port, .. } => (port, port),
        };
        let flows = self.flows.range((channel, frame.source, first)..=(channel, frame.source, last));
        let waiting: Vec<_> = flows.map(|(_, id)| *id).collect();
        let load_balancer = self.members.get(waiting.first()?)?.load_balancer;
        subnet.heard = now;
        for id in waiting {
            if self.is_over_budget(id, now) {
                self.abandon(id, now, send);
            } else {
                self.step(id, now, send, |probe, step| probe.as_mut()?.receive(&frame, step));
            }
        }
        Some(load_balancer)
    }

    fn is_over_budget(&self, id: MemberId, now: Duration) -> bool {
        let member = self.members.get(&id);
        member.is_some_and(|it| it.target.probing.method.uses_tls() && self.budgets.is_spent(it.load_balancer, now))
    }

    /// Ends a probe without a result.
    fn abandon(&mut self, id: MemberId, now: Duration, send: Outlet<'_>) {
        self.step(id, now, send, |probe, step| {
            probe.take()?.close(step);
            None
        });
        if let Some(member) = self.members.get(&id) {
            self.flows.remove(&member.flow(member.last_port));
        }
    }

    /// Does some of what is due, and returns when to call again.
    pub fn advance(&mut self, now: Duration, send: Outlet<'_>) -> Option<Duration> {
        for _ in 0..BURST {
            let Some(&(_, id)) = self.timers.first().filter(|(at, _)| *at <= now) else { break };
            self.timers.pop_first();
            let Some(member) = self.members.get_mut(&id) else { continue };
            if member.probe.is_some() {
                self.step(id, now, send, |probe, step| probe.as_mut()?.wake(step));
                continue;
            }
            // The pace is kept, but probes that were missed are not made up for.
            member.next_probe += delay(&member.target);
            if member.next_probe <= now {
                member.next_probe = now + delay(&member.target);
            }
            let mut ports = (member.last_port..=u16::MAX).skip(1).chain(FIRST_PORT..=u16::MAX);
            let free = ports.find(|port| *port >= FIRST_PORT && !self.flows.contains_key(&member.flow(*port)));
            if let Some(port) = free {
                member.last_port = port;
                self.flows.insert(member.flow(port), id);
            }
            let mac = member.mac;
            self.step(id, now, send, |probe, step| {
                *probe = free.map(|port| Probe::start(port, mac, step));
                None
            });
        }
        self.timers.first().map(|(at, _)| *at)
    }

    /// Runs one step of a member's probe, counts its end, and sets the member's timer.
    fn step(
        &mut self,
        id: MemberId,
        now: Duration,
        send: Outlet<'_>,
        action: impl FnOnce(&mut Option<Probe>, &mut Step<'_>) -> Option<End>,
    ) {
        let Some(member) = self.members.get_mut(&id) else { return };
        let trunk = member.target.trunk;
        let mut step = Step { target: &member.target, tls: &self.tls, now, send: &mut |frame| send(trunk, frame) };
        // A fault in a library, set off by one tenant's packets, must not end all tenants' probes.
        let progress =
            catch_unwind(AssertUnwindSafe(|| match (action(&mut member.probe, &mut step), &mut member.probe) {
                (Some(end), Some(probe)) => {
                    probe.close(&mut step);
                    Err(end)
                }
                (_, probe) => Ok(probe.as_mut().map(|probe| probe.due(now))),
            }));
        let progress = progress.unwrap_or_else(|_| Err(End::Answered(Response::Bad("unreadable packets".into()))));
        self.timers.remove(&(member.timer, id));
        member.timer = progress.as_ref().ok().copied().flatten().unwrap_or(member.next_probe);
        self.timers.insert((member.timer, id));
        if let Err(end) = progress {
            self.finish(id, end, now);
        }
    }

    fn finish(&mut self, id: MemberId, end: End, now: Duration) {
        let is_answered = matches!(end, End::Answered(_) | End::Presumed);
        if !is_answered {
            self.take_stock(now);
        }
        let Some(member) = self.members.get_mut(&id) else { return };
        let hearing = hearing_of(&mut self.hearings, &member.target.medium, self.standing);
        let probe = member.probe.take();
        member.can_testify |= matches!(end, End::Answered(_));
        self.flows.remove(&member.flow(member.last_port));
        member.mac = probe.as_ref().and_then(|probe| probe.mac).filter(|_| is_answered);
        // An answer at the very start of a first silent probe may be from before the tunnels failed.
        let halfway = probe.as_ref().map_or(now, |probe| (probe.started + now) / 2);
        let silent_since = member.last_silence.unwrap_or(halfway);
        let was_silent = member.last_silence.is_some();
        member.last_silence = (!is_answered).then_some(now);
        let is_doubted = match &member.target.location {
            Location::Remote(_) if matches!(end, End::Presumed) => false,
            Location::Remote(_) if is_answered => {
                hearing.note_answer(now);
                false
            }
            Location::Remote(host) => hearing.doubts(host.as_deref(), silent_since),
            Location::Local => false,
        };
        if is_doubted && was_silent {
            hearing.note_repeated_doubt();
        }
        let since = member.unresolved_since.or(probe.map(|probe| probe.started));
        member.unresolved_since = since.filter(|_| matches!(end, End::Unresolved));
        let heard = self.subnets.get(&channel(&member.target)).map(|subnet| subnet.heard);
        let is_sure = member.target.location == Location::Local || hearing.has_heard_since(silent_since);
        let answer = match end {
            End::Answered(answer) => answer,
            End::Presumed => Response::Good,
            _ if is_doubted => Response::Doubt,
            End::Unresolved if heard <= since => Response::Doubt,
            _ if !is_sure => Response::Unheard,
            End::Silent => Response::Silence("timed out"),
            End::Unresolved => Response::Silence("nobody answers for its address"),
        };
        if member.tally.count(answer, member.target.probing.timing, now) {
            self.changed.insert(member.load_balancer);
        }
    }

    /// It may look at every member, so its result is kept for a moment.
    fn take_stock(&mut self, now: Duration) {
        if now < self.hosts_hold_until {
            return;
        }
        let media: BTreeSet<_> = self.subnets.values().map(|subnet| &subnet.medium).collect();
        self.hearings.retain(|medium, _| media.contains(medium));
        for medium in media {
            let expected = self.members.values().filter(|it| it.can_testify && it.tally.is_expected_to_answer());
            let hosts = expected.filter(|it| it.target.medium == *medium).filter_map(|it| match &it.target.location {
                Location::Remote(host) => Some(host.as_deref()),
                Location::Local => None,
            });
            hearing_of(&mut self.hearings, medium, self.standing).set_hosts(hosts);
        }
        self.hosts_hold_until = now + Duration::from_millis(250);
    }
}

fn hearing_of<'a>(hearings: &'a mut BTreeMap<Medium, Hearing>, medium: &Medium, standing: Standing) -> &'a mut Hearing {
    let hearing = hearings.entry(medium.clone()).or_default();
    (hearing.has_standby, hearing.is_on_trial) = (standing.has_standby, standing.is_on_trial);
    hearing
}
