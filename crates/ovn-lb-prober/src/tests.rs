//! The engine against members that have a real TCP stack and real TLS, on a simulated wire and clock.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use ovn_lb_core::prober::{LinkPort, Mac, Probing, Verdict};
use ovn_lb_core::{Check, HttpCheck, IpNet, LoadBalancerId, MemberId, NetworkId, PortId, Timing, Uuid};
use rustls::{ServerConfig, ServerConnection};
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{Device, DeviceCapabilities, RxToken, TxToken};
use smoltcp::socket::tcp::{Socket, SocketBuffer};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, IpCidr};

use crate::engine::{Engine, Location, Target};
use crate::reply::Reply;

const OK: &[u8] = b"HTTP/1.1 200 OK\r\n\r\n";
const BUSY: &[u8] = b"HTTP/1.1 503 Busy\r\n\r\n";
const TICK: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Cable {
    incoming: Vec<Vec<u8>>,
    outgoing: Vec<Vec<u8>>,
}

struct Received(Vec<u8>);
struct Sent<'a>(&'a mut Vec<Vec<u8>>);

impl RxToken for Received {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl TxToken for Sent<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, size: usize, fill: F) -> R {
        self.0.push(vec![0; size]);
        fill(self.0.last_mut().unwrap())
    }
}

impl Device for Cable {
    type RxToken<'a> = Received;
    type TxToken<'a> = Sent<'a>;

    fn receive(&mut self, _: Instant) -> Option<(Received, Sent<'_>)> {
        (!self.incoming.is_empty()).then(|| (Received(self.incoming.remove(0)), Sent(&mut self.outgoing)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Sent<'_>> {
        Some(Sent(&mut self.outgoing))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = 1442;
        capabilities
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mood {
    Says(&'static [u8]),
    Repeats(&'static [u8]),
    Closed,
    /// Only its address is answered for, as OVN does for a server that hangs.
    Hung,
    Unplugged,
}

struct Server {
    vlan: u16,
    mood: Mood,
    cable: Cable,
    interface: Interface,
    sockets: SocketSet<'static>,
    socket: SocketHandle,
    tls: Option<(Arc<ServerConfig>, ServerConnection)>,
    request: Vec<u8>,
}

impl Server {
    fn serve(&mut self, now: Instant) {
        let socket = self.sockets.get_mut::<Socket>(self.socket);
        if !socket.is_open() && self.mood != Mood::Closed {
            socket.listen(80).unwrap();
            if let Some((config, session)) = &mut self.tls {
                *session = ServerConnection::new(config.clone()).unwrap();
            }
        }
        self.interface.poll(now, &mut self.cable, &mut self.sockets);
        let socket = self.sockets.get_mut::<Socket>(self.socket);
        let mut heard = socket.recv(|bytes| (bytes.len(), bytes.to_vec())).unwrap_or_default();
        if let Some((_, session)) = self.tls.as_mut().filter(|_| !heard.is_empty()) {
            session.read_tls(&mut &std::mem::take(&mut heard)[..]).unwrap();
            session.process_new_packets().unwrap();
            let _ = session.reader().read_to_end(&mut heard);
        }
        let mut said = match self.mood {
            Mood::Says(text) if !heard.is_empty() => text.to_vec(),
            Mood::Repeats(text) => text.to_vec(),
            _ => Vec::new(),
        };
        if let Some((_, session)) = &mut self.tls {
            session.writer().write_all(&std::mem::take(&mut said)).unwrap();
            while session.wants_write() {
                session.write_tls(&mut said).unwrap();
            }
        }
        let _ = socket.send_slice(&said);
        if !heard.is_empty() {
            self.request = heard;
        }
        self.interface.poll(now, &mut self.cable, &mut self.sockets);
    }
}

/// Each member has a load balancer and a VLAN of its own, and all have the same address.
struct Rig {
    engine: Engine,
    servers: Vec<Server>,
    now: Duration,
}

impl Rig {
    fn new() -> Self {
        Self { engine: Engine::new().unwrap(), servers: Vec::new(), now: Duration::ZERO }
    }

    fn add(&mut self, check: Check, mood: Mood, ipv6: bool, stored: Option<Verdict>) -> usize {
        self.add_at(Location::Local, check, mood, ipv6, stored)
    }

    fn add_at(&mut self, location: Location, check: Check, mood: Mood, ipv6: bool, stored: Option<Verdict>) -> usize {
        let (own, member) = if ipv6 { ("fd00::2/64", "fd00::9") } else { ("10.0.0.2/24", "10.0.0.9") };
        let (own, member): (IpNet, IpAddr) = (own.parse().unwrap(), member.parse().unwrap());
        let (number, mut cable) = (self.servers.len(), Cable::default());
        let (id, vlan) = (Uuid::from_u128(number as u128), number as u16 + 1);
        let config = Config::new(EthernetAddress([2, 0, 0, 0, 0, 9]).into());
        let mut interface = Interface::new(config, &mut cable, Instant::ZERO);
        interface.update_ip_addrs(|addresses| addresses.extend([IpCidr::new(member.into(), own.prefix_len())]));
        let mut sockets = SocketSet::new(Vec::new());
        let socket = sockets.add(Socket::new(SocketBuffer::new(vec![0; 8192]), SocketBuffer::new(vec![0; 8192])));
        self.servers.push(Server { vlan, mood, cable, interface, sockets, socket, tls: None, request: Vec::new() });

        let link =
            LinkPort { id: PortId(id), network: NetworkId(id), vlan, mac: Mac([2, 0, 0, 0, 0, 2]), address: own };
        let timing = Timing { interval: 2, timeout: 1, success_count: 3, failure_count: 2 };
        let target = Target {
            link,
            address: SocketAddr::new(member, 80),
            probing: Probing { check, timing }.into(),
            location,
            stored,
        };
        self.engine.set(LoadBalancerId(id), BTreeMap::from([(MemberId(id), target)]), self.now);
        number
    }

    fn serve_tls(&mut self, server: usize) {
        let made = rcgen::generate_simple_self_signed(["nobody".into()]).unwrap();
        let key = made.signing_key.serialize_der().try_into().unwrap();
        let builder = ServerConfig::builder_with_provider(crate::tls::config().unwrap().crypto_provider().clone());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = Arc::new(builder.with_single_cert(vec![made.cert.der().clone()], key).unwrap());
        self.servers[server].tls = Some((config.clone(), ServerConnection::new(config).unwrap()));
    }

    fn run(&mut self, seconds: u64) {
        let (end, mut wire) = (self.now + Duration::from_secs(seconds), Vec::<Vec<u8>>::new());
        while self.now < end || !wire.is_empty() {
            self.now += TICK;
            self.engine.advance(self.now, &mut |frame| wire.push(frame.to_vec()));
            for frame in wire.drain(..) {
                let server = &mut self.servers[usize::from(frame[15]) - 1];
                if server.mood != Mood::Unplugged && (server.mood != Mood::Hung || frame[16..18] == [8, 6]) {
                    server.cable.incoming.push([&frame[..12], &frame[16..]].concat());
                }
            }
            for server in &mut self.servers {
                server.serve(Instant::from_millis(self.now.as_millis() as i64));
                for frame in server.cable.outgoing.drain(..) {
                    let frame = [&frame[..12], &[0x81, 0], &server.vlan.to_be_bytes(), &frame[12..]].concat();
                    self.engine.receive(&frame, self.now, &mut |frame| wire.push(frame.to_vec()));
                }
            }
            if self.now > end + Duration::from_secs(1) {
                break;
            }
        }
    }

    fn verdict(&self, server: usize) -> Option<Verdict> {
        self.engine.verdicts(LoadBalancerId(Uuid::from_u128(server as u128))).pop().map(|(_, verdict)| verdict)
    }
}

fn http() -> Check {
    Check::Http(HttpCheck::default())
}

fn failing(reason: &str) -> Option<Verdict> {
    Some(Verdict::Failing(reason.into()))
}

#[test]
fn each_kind_of_check_gives_its_reason_over_both_ip_versions() {
    let https = || Check::Https(HttpCheck::default());
    let passing = || Some(Verdict::Passing);
    let cases = [
        (http(), false, Mood::Says(OK), passing()),
        (http(), false, Mood::Says(BUSY), failing("503")),
        (http(), false, Mood::Says(b"HTTP/1.1 302 Found\r\nLocation: /\r\n\r\n"), failing("302")),
        (http(), false, Mood::Says(b"SSH-2.0\r\n"), failing("the reply is not HTTP")),
        (http(), false, Mood::Says(b""), failing("timed out")),
        (http(), false, Mood::Repeats(b"\n"), failing("timed out")),
        (http(), false, Mood::Repeats(&[b'\n'; 4000]), failing("the reply is too long")),
        (http(), false, Mood::Closed, failing("connection refused")),
        (https(), true, Mood::Says(OK), passing()),
        (https(), true, Mood::Says(BUSY), failing("503")),
        (Check::TlsHello, true, Mood::Says(b""), passing()),
        (Check::TlsHello, false, Mood::Says(OK), failing("the reply is not TLS")),
        (Check::Ping, false, Mood::Closed, passing()),
    ];
    for ipv6 in [false, true] {
        let mut rig = Rig::new();
        for (check, tls, mood, _) in &cases {
            let server = rig.add(check.clone(), *mood, ipv6, None);
            if *tls {
                rig.serve_tls(server);
            }
        }
        rig.run(8);
        for (server, (check, _, _, verdict)) in cases.iter().enumerate() {
            assert_eq!(rig.verdict(server), *verdict, "case {server}: {check}, IPv6: {ipv6}");
        }
    }
}

#[test]
fn a_verdict_changes_only_after_its_count_and_then_stays_unwritten() {
    let mut rig = Rig::new();
    let server = rig.add(http(), Mood::Says(OK), false, failing("503"));
    rig.run(3);
    assert_eq!(rig.verdict(server), failing("503"));
    rig.run(4);
    assert_eq!((rig.verdict(server), rig.engine.take_changed().len()), (Some(Verdict::Passing), 1));
    rig.run(120);
    assert!(rig.engine.take_changed().is_empty());
    rig.servers[server].mood = Mood::Says(BUSY);
    rig.run(1);
    assert_eq!(rig.verdict(server), Some(Verdict::Passing));
    rig.run(4);
    assert_eq!(rig.verdict(server), failing("503"));
}

#[test]
fn silence_counts_only_once_the_way_is_known_to_be_open() {
    let mut rig = Rig::new();
    let [hung, unplugged] =
        [Mood::Hung, Mood::Unplugged].map(|mood| rig.add(http(), mood, false, Some(Verdict::Passing)));
    rig.run(10);
    assert_eq!(rig.verdict(hung), Some(Verdict::Passing));
    rig.run(10);
    assert_eq!((rig.verdict(hung), rig.verdict(unplugged)), (failing("timed out"), Some(Verdict::Passing)));
    rig.run(50);
    assert_eq!(rig.verdict(unplugged), Some(Verdict::Unreachable));
}

fn on(host: &str) -> Location {
    Location::Remote(Some(host.into()))
}

#[test]
fn a_prober_that_loses_its_tunnels_fails_nobody() {
    let mut rig = Rig::new();
    let local = rig.add(Check::Ping, Mood::Closed, false, None);
    let hosts = ["east", "west"].into_iter().cycle().take(20);
    let servers: Vec<_> = hosts.map(|host| rig.add_at(on(host), Check::Ping, Mood::Closed, false, None)).collect();
    rig.run(5);
    servers.iter().for_each(|server| rig.servers[*server].mood = Mood::Hung);
    rig.run(30);
    assert!(servers.iter().all(|server| rig.verdict(*server) == Some(Verdict::Passing)));
    rig.run(40);
    assert!(servers.iter().all(|server| rig.verdict(*server) == Some(Verdict::Unreachable)));
    assert_eq!(rig.verdict(local), Some(Verdict::Passing));
}

#[test]
fn a_prober_that_stops_hearing_its_only_other_host_makes_way_and_the_next_one_judges() {
    for has_heard in [true, false] {
        let mut rig = Rig::new();
        rig.engine.set_standby(true);
        let mood = if has_heard { Mood::Closed } else { Mood::Hung };
        let server = rig.add_at(on("east"), Check::Ping, mood, false, Some(Verdict::Passing));
        rig.run(5);
        rig.servers[server].mood = Mood::Hung;
        rig.run(30);
        let expected = if has_heard { Some(Verdict::Passing) } else { Some(Verdict::Unheard) };
        assert_eq!((rig.engine.makes_way(), rig.verdict(server)), (has_heard, expected));
    }
}

#[test]
fn another_projects_silent_servers_neither_bring_back_nor_shield_a_hung_member() {
    for (theirs, ours) in [(on("west"), on("east")), (on("west"), Location::Local)] {
        let mut rig = Rig::new();
        let mut add = |location: &Location| rig.add_at(location.clone(), Check::Ping, Mood::Closed, false, None);
        let [well, early, late] = [(); 3].map(|()| add(&ours));
        let others: Vec<_> = (0..20).map(|_| add(&theirs)).collect();
        rig.run(5);
        rig.servers[early].mood = Mood::Hung;
        rig.run(10);
        others.iter().chain([&late]).for_each(|server| rig.servers[*server].mood = Mood::Hung);
        rig.run(80);
        let verdicts = [well, early, late].map(|server| rig.verdict(server));
        assert_eq!(verdicts, [Some(Verdict::Passing), failing("timed out"), failing("timed out")], "{theirs:?}");
    }
}

#[test]
fn a_member_that_has_failed_stays_out_while_the_prober_is_in_doubt() {
    let mut rig = Rig::new();
    let [hung, other] = ["east", "west"].map(|host| rig.add_at(on(host), Check::Ping, Mood::Closed, false, None));
    rig.run(5);
    rig.servers[hung].mood = Mood::Hung;
    rig.run(10);
    rig.servers[other].mood = Mood::Hung;
    rig.run(80);
    assert_eq!([rig.verdict(hung), rig.verdict(other)], [failing("timed out"), Some(Verdict::Unreachable)]);
}

#[test]
fn a_tenants_text_adds_no_line_to_the_request() {
    let mut check = HttpCheck::default();
    (check.path, check.is_http_1_1) = ("/a b\r\nX: é".into(), true);
    check.domain_name = Some("web\r\n\r\nGET /".into());
    let mut rig = Rig::new();
    let server = rig.add(Check::Http(check), Mood::Says(OK), false, None);
    rig.run(3);
    let expected = "GET /a%20b%0D%0AX:%20%C3%A9 HTTP/1.1\r\nHost: web%0D%0A%0D%0AGET%20/\r\nConnection: close\r\n\r\n";
    assert_eq!(String::from_utf8_lossy(&rig.servers[server].request), expected);
}

#[test]
fn a_method_that_takes_a_body_says_that_it_has_none() {
    let request =
        |method: &str| HttpCheck { method: method.into(), ..HttpCheck::default() }.request(([10, 0, 0, 1], 80).into());
    assert_eq!(request("POST"), "POST / HTTP/1.0\r\nContent-Length: 0\r\n\r\n");
    assert_eq!(request("HEAD"), "HEAD / HTTP/1.0\r\n\r\n");
}

#[test]
fn the_status_is_found_however_the_reply_is_cut() {
    let cases: [(&[u8], _); 6] = [
        (b"HTTP/1.1  200  OK\r\n", Ok(Some(200))),
        (b"HTTP/1.0 204\r\n", Ok(Some(204))),
        (b"HTTP/1.1 200 OK\r\nbad header\r\n\r\n", Ok(Some(200))),
        (b"HTTP/1.1 103 Hints\r\nLink: x\r\n\r\nHTTP/1.1 503 No\r\n", Ok(Some(503))),
        (b"HTTP/1.1 2000 OK\r\n", Err("the reply is not HTTP")),
        (b"HTTP/1.1 200", Ok(None)),
    ];
    for (text, expected) in cases {
        for size in 1..=text.len() {
            let mut reply = Reply::default();
            let outcome = text.chunks(size).map(|chunk| reply.feed(chunk)).find(|outcome| *outcome != Ok(None));
            assert_eq!(outcome.unwrap_or(Ok(None)), expected, "{text:?} in chunks of {size}");
        }
    }
}
