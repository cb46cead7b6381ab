//! The engine against members that have a real TCP stack and real TLS, on a simulated wire and clock.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use openssl::pkey::PKey;
use openssl::ssl::{Ssl, SslContext, SslContextBuilder, SslMethod, SslVerifyMode, SslVersion};
use openssl::x509::X509;
use ovn_lb_core::prober::{LinkPort, Mac, Method, Probing, TrunkNumber, Verdict};
use ovn_lb_core::{HttpCheck, IpNet, LoadBalancerId, MemberId, NetworkId, PortId, Timing, Uuid};
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{Device, DeviceCapabilities, RxToken, TxToken};
use smoltcp::socket::tcp::{Socket, SocketBuffer};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, IpCidr};

use crate::engine::{Engine, Location, Standing, Target};
use crate::reply::Reply;
use crate::tls::Session;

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
    /// It answers for its address, and drops all else.
    Firewalled,
    Unplugged,
}

struct Server {
    vlan: u16,
    mood: Mood,
    cable: Cable,
    interface: Interface,
    sockets: SocketSet<'static>,
    socket: SocketHandle,
    tls: Option<(SslContext, Session)>,
    unsent: Vec<u8>,
    request: Vec<u8>,
}

fn accept(context: &SslContext) -> Session {
    let mut ssl = Ssl::new(context).unwrap();
    ssl.set_accept_state();
    Session::new(ssl).unwrap()
}

impl Server {
    fn serve(&mut self, now: Instant) {
        let socket = self.sockets.get_mut::<Socket>(self.socket);
        if !socket.is_open() && self.mood != Mood::Closed {
            socket.listen(80).unwrap();
            self.unsent.clear();
            if let Some((context, session)) = &mut self.tls {
                *session = accept(context);
            }
        }
        self.interface.poll(now, &mut self.cable, &mut self.sockets);
        let socket = self.sockets.get_mut::<Socket>(self.socket);
        let mut heard = socket.recv(|bytes| (bytes.len(), bytes.to_vec())).unwrap_or_default();
        if let Some((_, session)) = self.tls.as_mut().filter(|_| !heard.is_empty()) {
            let _ = session.exchange(&std::mem::take(&mut heard), &mut self.unsent, &mut heard);
        }
        let mut said = match self.mood {
            Mood::Says(text) if !heard.is_empty() => text.to_vec(),
            Mood::Repeats(text) => text.to_vec(),
            _ => Vec::new(),
        };
        if let Some((_, session)) = &mut self.tls {
            session.say(&std::mem::take(&mut said));
            let _ = session.exchange(&[], &mut self.unsent, &mut Vec::new());
            self.unsent.drain(..socket.send_slice(&self.unsent).unwrap_or_default());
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
    /// That of the members that are added next.
    medium: Option<&'static str>,
}

impl Rig {
    fn new() -> Self {
        Self { engine: Engine::new().unwrap(), servers: Vec::new(), now: Duration::ZERO, medium: None }
    }

    fn add(&mut self, method: Method, mood: Mood, ipv6: bool, stored: Option<Verdict>) -> usize {
        self.add_at(Location::Local, method, mood, ipv6, stored)
    }

    fn add_at(&mut self, location: Location, method: Method, mood: Mood, ipv6: bool, stored: Option<Verdict>) -> usize {
        let (own, member) = if ipv6 { ("fd00::2/64", "fd00::9") } else { ("10.0.0.2/24", "10.0.0.9") };
        let (own, member): (IpNet, IpAddr) = (own.parse().unwrap(), member.parse().unwrap());
        let (number, mut cable) = (self.servers.len(), Cable::default());
        let (id, vlan) = (Uuid::from_u128(number as u128), number as u16 + 1);
        let config = Config::new(EthernetAddress([2, 0, 0, 0, 0, 9]).into());
        let mut interface = Interface::new(config, &mut cable, Instant::ZERO);
        interface.update_ip_addrs(|addresses| addresses.extend([IpCidr::new(member.into(), own.prefix_len())]));
        let mut sockets = SocketSet::new(Vec::new());
        let socket = sockets.add(Socket::new(SocketBuffer::new(vec![0; 8192]), SocketBuffer::new(vec![0; 8192])));
        self.servers.push(Server {
            vlan,
            mood,
            cable,
            interface,
            sockets,
            socket,
            tls: None,
            unsent: Vec::new(),
            request: Vec::new(),
        });

        let link =
            LinkPort { id: PortId(id), network: NetworkId(id), vlan, mac: Mac([2, 0, 0, 0, 0, 2]), address: own };
        let timing = Timing { interval: 2, timeout: 1, success_count: 3, failure_count: 2 };
        let target = Target {
            trunk: TrunkNumber(number as u8 % 2),
            medium: self.medium.map(Into::into),
            link,
            address: SocketAddr::new(member, 80),
            probing: Probing { method, timing }.into(),
            location,
            stored,
        };
        self.engine.set(LoadBalancerId(id), BTreeMap::from([(MemberId(id), target)]), self.now);
        number
    }

    /// Its certificate has about 50 bytes for each of `names`.
    fn serve_tls(&mut self, server: usize, names: usize, adjust: impl Fn(&mut SslContextBuilder)) {
        let names: Vec<_> = (0..names).map(|number| format!("{number:05}.{}.example", "x".repeat(34))).collect();
        let made = rcgen::generate_simple_self_signed(names).unwrap();
        let mut builder = SslContext::builder(SslMethod::tls_server()).unwrap();
        builder.set_certificate(&X509::from_der(made.cert.der()).unwrap()).unwrap();
        builder.set_private_key(&PKey::private_key_from_der(&made.signing_key.serialize_der()).unwrap()).unwrap();
        adjust(&mut builder);
        let context = builder.build();
        self.servers[server].tls = Some((context.clone(), accept(&context)));
    }

    fn run(&mut self, seconds: u64) {
        let (end, mut wire) = (self.now + Duration::from_secs(seconds), Vec::<Vec<u8>>::new());
        while self.now < end || !wire.is_empty() {
            self.now += TICK;
            self.engine.advance(self.now, &mut |_, frame| wire.push(frame.to_vec()));
            for frame in wire.drain(..) {
                let server = &mut self.servers[usize::from(frame[15]) - 1];
                let asks_for_address =
                    frame[16..18] == [8, 6] || (frame[16] == 0x86 && frame[24] == 58 && frame[58] == 135);
                let arrives = match server.mood {
                    Mood::Unplugged => false,
                    Mood::Hung => frame[..6] == [0xff; 6],
                    Mood::Firewalled => asks_for_address,
                    _ => true,
                };
                if arrives {
                    server.cable.incoming.push([&frame[..12], &frame[16..]].concat());
                }
            }
            for server in &mut self.servers {
                server.serve(Instant::from_millis(self.now.as_millis() as i64));
                for frame in server.cable.outgoing.drain(..) {
                    let frame = [&frame[..12], &[0x81, 0], &server.vlan.to_be_bytes(), &frame[12..]].concat();
                    self.engine.receive(TrunkNumber((server.vlan as u8 - 1) % 2), &frame, self.now, &mut |_, frame| {
                        wire.push(frame.to_vec())
                    });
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

fn http() -> Method {
    Method::Http(HttpCheck::default())
}

fn failing(reason: &str) -> Option<Verdict> {
    Some(Verdict::Failing(reason.into()))
}

#[test]
fn each_kind_of_check_gives_its_reason_over_both_ip_versions() {
    let https = || Method::Https(HttpCheck::default());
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
        (Method::TlsHello, true, Mood::Says(b""), passing()),
        (Method::TlsHello, false, Mood::Says(OK), failing("the reply is not TLS")),
        (Method::Ping, false, Mood::Closed, passing()),
        (Method::Tcp, false, Mood::Says(b""), passing()),
        (Method::Tcp, false, Mood::Closed, failing("connection refused")),
        (Method::UdpConnect, false, Mood::Closed, failing("port unreachable")),
        (Method::UdpConnect, false, Mood::Firewalled, passing()),
    ];
    for ipv6 in [false, true] {
        let mut rig = Rig::new();
        for (check, tls, mood, _) in &cases {
            let server = rig.add(check.clone(), *mood, ipv6, None);
            if *tls {
                rig.serve_tls(server, 1, |_| {});
            }
        }
        rig.run(8);
        for (server, (check, _, _, verdict)) in cases.iter().enumerate() {
            assert_eq!(rig.verdict(server), *verdict, "case {server}: {check:?}, IPv6: {ipv6}");
        }
    }
}

#[test]
fn tls_servers_pass_whatever_they_offer() {
    fn old(builder: &mut SslContextBuilder) {
        builder.set_max_proto_version(Some(SslVersion::TLS1_2)).unwrap();
    }
    fn with_cbc(builder: &mut SslContextBuilder) {
        old(builder);
        builder.set_cipher_list("ECDHE-ECDSA-AES256-SHA384").unwrap();
    }
    fn choosy(builder: &mut SslContextBuilder) {
        old(builder);
        builder.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
    }
    let https = || Method::Https(HttpCheck::default());
    let cases: [(_, _, fn(&mut SslContextBuilder), _); 6] = [
        (https(), 1, with_cbc, true),
        (https(), 1, |builder| builder.set_groups_list("P-521").unwrap(), true),
        (https(), (64 << 10) / 50, |_| {}, true),
        (https(), (140 << 10) / 50, |_| {}, false),
        (https(), 1, choosy, false),
        (Method::TlsHello, 1, choosy, true),
    ];
    let mut rig = Rig::new();
    for (method, names, adjust, _) in &cases {
        let server = rig.add(method.clone(), Mood::Says(OK), false, None);
        rig.serve_tls(server, *names, adjust);
    }
    rig.run(8);
    for (server, (.., passes)) in cases.iter().enumerate() {
        let verdict = rig.verdict(server).unwrap();
        assert_eq!(verdict == Verdict::Passing, *passes, "case {server}: {verdict:?}");
    }
}

#[test]
fn a_load_balancer_with_costly_handshakes_waits_and_others_do_not() {
    let mut rig = Rig::new();
    let [costly, other] = [(); 2].map(|()| rig.add(Method::Https(HttpCheck::default()), Mood::Says(OK), false, None));
    [costly, other].into_iter().for_each(|server| rig.serve_tls(server, 1, |_| {}));
    rig.engine.charge(LoadBalancerId(Uuid::from_u128(costly as u128)), Duration::from_millis(1200), rig.now);
    rig.run(15);
    assert_eq!([rig.verdict(costly), rig.verdict(other)], [None, Some(Verdict::Passing)]);
    rig.run(10);
    assert_eq!(rig.verdict(costly), Some(Verdict::Passing));
}

#[test]
fn a_udp_member_that_nothing_reaches_fails() {
    let mut rig = Rig::new();
    let server = rig.add(Method::UdpConnect, Mood::Firewalled, false, None);
    rig.run(5);
    rig.servers[server].mood = Mood::Hung;
    rig.run(15);
    assert_eq!(rig.verdict(server), failing("timed out"));
}

#[test]
fn answers_over_a_physical_network_do_not_vouch_for_the_tunnels() {
    let mut rig = Rig::new();
    let tunnelled = ["east", "west"].map(|host| rig.add_at(on(host), Method::Ping, Mood::Closed, false, None));
    rig.medium = Some("public");
    rig.add_at(on("east"), Method::Ping, Mood::Closed, false, None);
    rig.run(5);
    tunnelled.iter().for_each(|server| rig.servers[*server].mood = Mood::Hung);
    rig.run(30);
    assert_eq!(tunnelled.map(|server| rig.verdict(server)), [Some(Verdict::Passing), Some(Verdict::Passing)]);
}

#[test]
fn a_prober_that_is_given_a_share_and_hears_nobody_gives_it_back() {
    let mut rig = Rig::new();
    rig.engine.set_standing(Standing { has_standby: true, is_on_trial: true });
    let server = rig.add_at(on("east"), Method::Ping, Mood::Hung, false, Some(Verdict::Passing));
    rig.run(30);
    assert_eq!((rig.engine.makes_way(), rig.verdict(server)), (true, Some(Verdict::Passing)));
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
    let local = rig.add(Method::Ping, Mood::Closed, false, None);
    let hosts = ["east", "west"].into_iter().cycle().take(20);
    let servers: Vec<_> = hosts.map(|host| rig.add_at(on(host), Method::Ping, Mood::Closed, false, None)).collect();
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
        rig.engine.set_standing(Standing { has_standby: true, is_on_trial: false });
        let mood = if has_heard { Mood::Closed } else { Mood::Hung };
        let server = rig.add_at(on("east"), Method::Ping, mood, false, Some(Verdict::Passing));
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
        let mut add = |location: &Location| rig.add_at(location.clone(), Method::Ping, Mood::Closed, false, None);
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
    let [hung, other] = ["east", "west"].map(|host| rig.add_at(on(host), Method::Ping, Mood::Closed, false, None));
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
    let server = rig.add(Method::Http(check), Mood::Says(OK), false, None);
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
