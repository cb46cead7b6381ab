//! One TCP connection, in a stack of its own: it shares no state with any other member's, and listens to nothing.

use std::net::SocketAddr;
use std::time::Duration;

use openssl::ssl::SslContext;
use ovn_lb_core::prober::{Method, Response};
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{Device, DeviceCapabilities, Medium, RxToken, TxToken};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::time::Instant;
use smoltcp::wire::{HardwareAddress, IpCidr};

use crate::conversation::Conversation;
use crate::frames::Sink;

/// IPv6's least, which fits any tenant's network.
const MTU: usize = 1280;

/// Offers the stack at most one IP packet, and hands on those that it sends.
struct Wire<'a> {
    incoming: Option<&'a [u8]>,
    send: Sink<'a>,
}

struct Incoming<'a>(&'a [u8]);
struct Outgoing<'a>(Sink<'a>);

impl Device for Wire<'_> {
    type RxToken<'a>
        = Incoming<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = Outgoing<'a>
    where
        Self: 'a;

    fn receive(&mut self, _: Instant) -> Option<(Incoming<'_>, Outgoing<'_>)> {
        Some((Incoming(self.incoming.take()?), Outgoing(self.send)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Outgoing<'_>> {
        Some(Outgoing(self.send))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = MTU;
        capabilities
    }
}

impl RxToken for Incoming<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl TxToken for Outgoing<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, size: usize, fill: F) -> R {
        let mut packet = vec![0; size];
        let result = fill(&mut packet);
        (self.0)(&packet);
        result
    }
}

fn instant(now: Duration) -> Instant {
    Instant::from_micros(i64::try_from(now.as_micros()).unwrap_or(i64::MAX))
}

pub struct Connection {
    interface: Interface,
    sockets: SocketSet<'static>,
    handle: SocketHandle,
    member: SocketAddr,
    /// It begins once the member has accepted, so that a dead one costs no TLS key.
    conversation: Option<Conversation>,
}

impl Connection {
    pub fn new(local: SocketAddr, member: SocketAddr, method: &Method, now: Duration) -> Self {
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = rand::random::<u64>();
        let mut interface = Interface::new(config, &mut Wire { incoming: None, send: &mut |_| {} }, instant(now));
        interface.update_ip_addrs(|addresses| addresses.extend([IpCidr::new(local.ip().into(), 0)]));
        // Every silent member holds its buffers until the timeout. Only certificates need a wide window.
        let window = if method.uses_tls() { 8192 } else { 1024 };
        let mut socket = Socket::new(SocketBuffer::new(vec![0; window]), SocketBuffer::new(vec![0; 1024]));
        socket.set_nagle_enabled(false);
        // Port 0 leaves it closed, which reads as a refusal.
        let _ = socket.connect(interface.context(), member, local);
        let mut sockets = SocketSet::new(Vec::with_capacity(1));
        Self { interface, handle: sockets.add(socket), sockets, member, conversation: None }
    }

    /// Takes a packet, or only the time. Returns the answer once it is known.
    pub fn poll(
        &mut self,
        incoming: Option<&[u8]>,
        method: &Method,
        tls: &SslContext,
        now: Duration,
        send: Sink<'_>,
    ) -> Option<Response> {
        let mut wire = Wire { incoming, send };
        self.interface.poll_ingress_single(instant(now), &mut wire, &mut self.sockets);
        let answer = self.converse(method, tls);
        self.interface.poll(instant(now), &mut wire, &mut self.sockets);
        answer
    }

    fn converse(&mut self, method: &Method, tls: &SslContext) -> Option<Response> {
        let socket = self.sockets.get_mut::<Socket>(self.handle);
        let conversation = match (&mut self.conversation, socket.state()) {
            (Some(conversation), _) => conversation,
            (None, State::SynSent | State::SynReceived) => return None,
            (None, State::Closed) => return Some(Response::Bad("connection refused".into())),
            (none, _) => match Conversation::open(method, self.member, tls) {
                Ok(conversation) => none.insert(conversation),
                Err(reason) => return Some(Response::Bad(reason)),
            },
        };
        let mut answer = (*method == Method::Tcp).then_some(Response::Good);
        while answer.is_none() && socket.can_recv() {
            let Ok(heard) = socket.recv(|bytes| (bytes.len(), conversation.hear(bytes, method))) else { break };
            answer = heard;
        }
        let sent = socket.send_slice(&conversation.unsent).unwrap_or_default();
        conversation.unsent.drain(..sent);
        answer.or_else(|| (!socket.may_recv()).then(|| Response::Bad("closed without an answer".into())))
    }

    /// When the stack next has something to send.
    pub fn due(&mut self, now: Duration) -> Option<Duration> {
        let delay = self.interface.poll_delay(instant(now), &self.sockets)?;
        Some(now + Duration::from_micros(delay.total_micros()).max(Duration::from_millis(1)))
    }

    /// Ends with a reset, as HAProxy's checks do, which leaves no state in the member or in OVN.
    pub fn abort(&mut self, now: Duration, send: Sink<'_>) {
        if self.conversation.is_some() {
            self.sockets.get_mut::<Socket>(self.handle).abort();
            self.interface.poll(instant(now), &mut Wire { incoming: None, send }, &mut self.sockets);
        }
    }
}
