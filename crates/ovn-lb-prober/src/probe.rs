//! One probe of one member, from finding its MAC address to the answer or the deadline.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use openssl::ssl::SslContext;
use ovn_lb_core::prober::{LinkPort, Mac, Method, Probing, Response, TrunkNumber, Verdict};

use crate::connection::Connection;
use crate::frames::{self, Content, Frame, Sink};

/// The most frames that one probe takes, which bounds the work that a member can cause.
const FRAMES: u32 = 512;

pub type Medium = Option<Arc<str>>;

/// A member to probe.
#[derive(Clone, Debug)]
pub struct Target {
    pub trunk: TrunkNumber,
    /// The physical network that probes cross, or `None` for the tunnels.
    pub medium: Medium,
    pub link: LinkPort,
    pub address: SocketAddr,
    pub probing: Arc<Probing>,
    pub location: Location,
    /// The verdict in Northbound.
    pub stored: Option<Verdict>,
}

/// Where a member is, seen from the prober.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// On its own host, which it reaches without a tunnel.
    Local,
    /// On that host, if Neutron names one.
    Remote(Option<String>),
}

/// What each step of a probe works with.
pub struct Step<'a> {
    pub target: &'a Target,
    pub tls: &'a SslContext,
    pub now: Duration,
    pub send: Sink<'a>,
}

pub enum End {
    Answered(Response),
    /// A UDP member passes by an answer to ARP alone, which an old OVN may have given in its stead.
    Presumed,
    /// The address has an owner, for whom OVN usually speaks, but nothing came from the member itself.
    Silent,
    /// Not even that.
    Unresolved,
}

pub struct Probe {
    /// The source port, or the echo's identifier.
    pub port: u16,
    pub started: Duration,
    pub mac: Option<Mac>,
    deadline: Duration,
    /// When to ask for the MAC address again, should the member still be silent.
    ask_at: Duration,
    is_resolved: bool,
    is_heard: bool,
    /// Its MAC address was asked for at that address, and confirmed.
    is_confirmed: bool,
    frames: u32,
    connection: Option<Box<Connection>>,
}

impl Probe {
    /// `mac` is where the member answered last time. Asking each time would cost a trip through `ovs-vswitchd`.
    pub fn start(port: u16, mac: Option<Mac>, step: &mut Step<'_>) -> Self {
        let timeout = Duration::from_secs(step.target.probing.timing.timeout.max(1).into());
        let mut this = Self {
            port,
            started: step.now,
            mac,
            deadline: step.now + timeout,
            ask_at: step.now + Duration::from_millis(500),
            is_resolved: false,
            is_heard: false,
            is_confirmed: false,
            frames: 0,
            connection: None,
        };
        this.open(step);
        this
    }

    fn open(&mut self, step: &mut Step<'_>) {
        let Target { link, address, probing, .. } = step.target;
        match (self.mac, &probing.method) {
            (None, _) => frames::solicit(link, address.ip(), None, step.send),
            (Some(mac), Method::Ping) => frames::ping(link, mac, address.ip(), self.port, step.send),
            // A server may take a datagram in silence, so two more questions show that the way to it works.
            (Some(mac), Method::UdpConnect) => {
                frames::datagram(link, mac, *address, self.port, step.send);
                frames::ping(link, mac, address.ip(), self.port, step.send);
                frames::solicit(link, address.ip(), Some(mac), step.send);
            }
            (Some(_), method) => {
                let local = SocketAddr::new(link.address.addr(), self.port);
                self.connection = Some(Box::new(Connection::new(local, *address, method, step.now)));
                self.poll(None, step);
            }
        }
    }

    fn poll(&mut self, packet: Option<&[u8]>, step: &mut Step<'_>) -> Option<End> {
        let (mac, Step { target, tls, now, send }) = (self.mac?, step);
        let send = &mut |packet: &[u8]| frames::send_ip(&target.link, mac, packet, *send);
        self.connection.as_mut()?.poll(packet, &target.probing.method, tls, *now, send).map(End::Answered)
    }

    /// Takes a frame from the member's address to ours.
    pub fn receive(&mut self, frame: &Frame<'_>, step: &mut Step<'_>) -> Option<End> {
        self.frames += 1;
        let is_udp = step.target.probing.method == Method::UdpConnect;
        match frame.content {
            _ if self.frames > FRAMES => return Some(End::Answered(Response::Bad("too many packets".into()))),
            Content::Advertisement if !self.is_heard => {
                self.is_resolved = true;
                if self.mac.replace(frame.mac) != Some(frame.mac) {
                    self.open(step);
                } else {
                    self.is_confirmed = is_udp;
                }
            }
            Content::Datagram { .. } if is_udp => return Some(End::Answered(Response::Good)),
            Content::Unreachable { .. } if is_udp => {
                return Some(End::Answered(Response::Bad("port unreachable".into())));
            }
            Content::EchoReply { .. } if is_udp => self.is_heard = true,
            Content::EchoReply { .. } if step.target.probing.method == Method::Ping => {
                return Some(End::Answered(Response::Good));
            }
            Content::Tcp { packet, .. } if self.connection.is_some() => {
                self.is_heard = true;
                return self.poll(Some(packet), step);
            }
            _ => {}
        }
        None
    }

    /// Does what is due.
    pub fn wake(&mut self, step: &mut Step<'_>) -> Option<End> {
        let is_udp = step.target.probing.method == Method::UdpConnect;
        if step.now >= self.deadline {
            return Some(match (self.is_heard, self.is_resolved) {
                (true, _) if is_udp => End::Answered(Response::Good),
                _ if self.is_confirmed => End::Presumed,
                (true, _) => End::Answered(Response::Bad("timed out".into())),
                (false, true) => End::Silent,
                (false, false) => End::Unresolved,
            });
        }
        if self.is_asking() && step.now >= self.ask_at {
            // Each wait is as long as all before it.
            self.ask_at = step.now + (step.now - self.started);
            frames::solicit(&step.target.link, step.target.address.ip(), self.mac.filter(|_| is_udp), step.send);
        }
        self.poll(None, step)
    }

    fn is_asking(&self) -> bool {
        !self.is_heard && !self.is_resolved
    }

    pub fn due(&mut self, now: Duration) -> Duration {
        let stack = self.connection.as_mut().and_then(|connection| connection.due(now));
        stack.into_iter().chain(self.is_asking().then_some(self.ask_at)).fold(self.deadline, Duration::min)
    }

    pub fn close(&mut self, step: &mut Step<'_>) {
        if let (Some(mac), Some(connection)) = (self.mac, &mut self.connection) {
            connection.abort(step.now, &mut |packet| frames::send_ip(&step.target.link, mac, packet, step.send));
        }
    }
}
