//! Schedules all members' probes, hands each its frames, and keeps their verdicts. Nothing here waits for a member.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use ovn_lb_core::prober::{Hearing, LinkPort, Mac, Response, Tally, Verdict};
use ovn_lb_core::{LoadBalancerId, MemberId};
use rustls::ClientConfig;

use crate::frames::{self, Content, Frame, Sink};
use crate::probe::{End, Probe, Step};
pub use crate::probe::{Location, Target};

/// First probes are spread over their delay, but no longer than this.
const SPREAD: Duration = Duration::from_secs(5);
/// Frames get their turn after this many timers.
const BURST: usize = 64;
const FIRST_PORT: u16 = 1024;

/// A VLAN, a member's address on it, and our port.
type Flow = (u16, IpAddr, u16);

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
}

impl Member {
    fn flow(&self, port: u16) -> Flow {
        (self.target.link.vlan, self.target.address.ip(), port)
    }
}

struct Subnet {
    port: LinkPort,
    members: usize,
    /// When a probe last got a frame here, which proves that the way is open.
    heard: Duration,
}

pub struct Engine {
    members: HashMap<MemberId, Member>,
    load_balancers: HashMap<LoadBalancerId, Vec<MemberId>>,
    subnets: HashMap<u16, Subnet>,
    flows: BTreeMap<Flow, MemberId>,
    timers: BTreeSet<(Duration, MemberId)>,
    changed: BTreeSet<LoadBalancerId>,
    hearing: Hearing,
    /// Until when the hosts of `hearing` count as current.
    hosts_hold_until: Duration,
    tls: Arc<ClientConfig>,
}

fn delay(target: &Target) -> Duration {
    Duration::from_secs(target.probing.timing.interval.max(1).into())
}

impl Engine {
    pub fn new() -> Result<Self, rustls::Error> {
        let (members, load_balancers, subnets, flows, timers, changed, hearing, hosts_hold_until) = Default::default();
        Ok(Self {
            members,
            load_balancers,
            subnets,
            flows,
            timers,
            changed,
            hearing,
            hosts_hold_until,
            tls: crate::tls::config()?,
        })
    }

    pub fn clear(&mut self) {
        self.hearing = Hearing::default();
        self.hosts_hold_until = Duration::ZERO;
        for id in self.load_balancers.keys().copied().collect::<Vec<_>>() {
            self.set(id, BTreeMap::new(), Duration::ZERO);
        }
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
                (old.link, old.address, &old.probing) == (target.link, target.address, &target.probing)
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
        let subnet = Subnet { port: target.link, members: 0, heard: Duration::ZERO };
        let subnet = self.subnets.entry(target.link.vlan).or_insert(subnet);
        (subnet.port, subnet.members) = (target.link, subnet.members + 1);
        let dice = rand::random::<u64>();
        let timer = now + delay(&target).min(SPREAD) * u32::from(dice as u16) / (1 << 16);
        self.timers.insert((timer, id));
        let member = Member {
            load_balancer,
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
        if let Some(subnet) = self.subnets.get_mut(&member.target.link.vlan) {
            subnet.members -= 1;
            if subnet.members == 0 {
                self.subnets.remove(&member.target.link.vlan);
            }
        }
    }

    /// The load balancers with a new verdict since the last call.
    pub fn take_changed(&mut self) -> BTreeSet<LoadBalancerId> {
        std::mem::take(&mut self.changed)
    }

    /// Says whether another prober is alive.
    pub fn set_standby(&mut self, has_standby: bool) {
        self.hearing.has_standby = has_standby;
    }

    /// Whether it has stopped hearing other hosts, so that another prober should take over.
    pub fn makes_way(&self) -> bool {
        self.hearing.makes_way()
    }

    pub fn verdicts(&self, id: LoadBalancerId) -> Vec<(MemberId, Verdict)> {
        let members = self.load_balancers.get(&id).into_iter().flatten();
        members.filter_map(|id| Some((*id, self.members.get(id)?.tally.verdict()?.clone()))).collect()
    }

    /// Takes a frame from the TAP. One that no probe waits for gets no reply, unless it asks for our MAC address.
    pub fn receive(&mut self, bytes: &[u8], now: Duration, send: Sink<'_>) {
        let Ok(Some(frame)) = catch_unwind(|| Frame::parse(bytes)) else { return };
        let Some(subnet) = self.subnets.get_mut(&frame.vlan) else { return };
        let (first, last) = match frame.content {
            _ if frame.destination != subnet.port.address.addr() => return,
            Content::Solicitation => return frames::advertise(&subnet.port, frame.mac, frame.source, send),
            Content::Advertisement => (0, u16::MAX),
            Content::EchoReply { ident: port } | Content::Tcp { port, .. } => (port, port),
        };
        let flows = self.flows.range((frame.vlan, frame.source, first)..=(frame.vlan, frame.source, last));
        let waiting: Vec<_> = flows.map(|(_, id)| *id).collect();
        if !waiting.is_empty() {
            subnet.heard = now;
        }
        for id in waiting {
            self.step(id, now, send, |probe, step| probe.as_mut()?.receive(&frame, step));
        }
    }

    /// Does some of what is due, and returns when to call again.
    pub fn advance(&mut self, now: Duration, send: Sink<'_>) -> Option<Duration> {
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
        send: Sink<'_>,
        action: impl FnOnce(&mut Option<Probe>, &mut Step<'_>) -> Option<End>,
    ) {
        let Some(member) = self.members.get_mut(&id) else { return };
        let mut step = Step { target: &member.target, tls: &self.tls, now, send };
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
        let is_answered = matches!(end, End::Answered(_));
        if !is_answered {
            self.take_stock(now);
        }
        let Some(member) = self.members.get_mut(&id) else { return };
        let probe = member.probe.take();
        self.flows.remove(&member.flow(member.last_port));
        member.mac = probe.as_ref().and_then(|probe| probe.mac).filter(|_| is_answered);
        // An answer at the very start of a first silent probe may be from before the tunnels failed.
        let halfway = probe.as_ref().map_or(now, |probe| (probe.started + now) / 2);
        let silent_since = member.last_silence.unwrap_or(halfway);
        let was_silent = member.last_silence.is_some();
        member.last_silence = (!is_answered).then_some(now);
        let is_doubted = match &member.target.location {
            Location::Remote(_) if is_answered => {
                self.hearing.note_answer(now);
                false
            }
            Location::Remote(host) => self.hearing.doubts(host.as_deref(), silent_since),
            Location::Local => false,
        };
        if is_doubted && was_silent {
            self.hearing.note_repeated_doubt();
        }
        let since = member.unresolved_since.or(probe.map(|probe| probe.started));
        member.unresolved_since = since.filter(|_| matches!(end, End::Unresolved));
        let heard = self.subnets.get(&member.target.link.vlan).map(|subnet| subnet.heard);
        let is_sure = member.target.location == Location::Local || self.hearing.has_heard_since(silent_since);
        let answer = match end {
            End::Answered(answer) => answer,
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
        if now >= self.hosts_hold_until {
            let expected = self.members.values().filter(|member| member.tally.is_expected_to_answer());
            self.hearing.set_hosts(expected.filter_map(|member| match &member.target.location {
                Location::Remote(host) => Some(host.as_deref()),
                Location::Local => None,
            }));
            self.hosts_hold_until = now + Duration::from_millis(250);
        }
    }
}
