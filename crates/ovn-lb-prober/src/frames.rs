//! Frames on the trunk: VLAN tags, ARP, neighbour discovery, echoes and datagrams. All else but TCP is dropped here.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ovn_lb_core::prober::{LinkPort, Mac};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, Icmpv4DstUnreachable, Icmpv4Packet, Icmpv4Repr,
    Icmpv6DstUnreachable, Icmpv6Packet, Icmpv6Repr, IpProtocol, IpRepr, Ipv4Packet, Ipv6Packet, Ipv6Repr,
    NdiscNeighborFlags, NdiscRepr, TcpPacket, UdpPacket, UdpRepr,
};

const VLAN: [u8; 2] = [0x81, 0x00];
const ARP: [u8; 2] = [0x08, 0x06];
const IPV4: [u8; 2] = [0x08, 0x00];
const IPV6: [u8; 2] = [0x86, 0xdd];
const ECHO: &[u8] = b"octavia-ovn-prober";

/// Takes each frame or packet to send.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8]);

pub struct Frame<'a> {
    pub vlan: u16,
    pub mac: Mac,
    pub source: IpAddr,
    /// For a solicitation, the address that is asked for.
    pub destination: IpAddr,
    pub content: Content<'a>,
}

pub enum Content<'a> {
    /// Who has the destination?
    Solicitation,
    /// The source is at this MAC address.
    Advertisement,
    EchoReply {
        ident: u16,
    },
    /// With its destination port.
    Datagram {
        port: u16,
    },
    /// Nothing listens where the datagram from this port went.
    Unreachable {
        port: u16,
    },
    /// With its destination port, and the whole IP packet.
    Tcp {
        port: u16,
        packet: &'a [u8],
    },
}

impl<'a> Frame<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (&[_, _, _, _, _, _, mac @ .., a, b, high, low, c, d], payload) = bytes.split_first_chunk::<18>()?;
        if [a, b] != VLAN || !EthernetAddress(mac).is_unicast() {
            return None;
        }
        let (source, destination, content) = match [c, d] {
            ARP => parse_arp(payload),
            IPV4 => parse_ipv4(payload),
            IPV6 => parse_ipv6(payload),
            _ => None,
        }?;
        Some(Self { vlan: u16::from_be_bytes([high, low]) & 0xfff, mac: Mac(mac), source, destination, content })
    }
}

type Parsed<'a> = Option<(IpAddr, IpAddr, Content<'a>)>;

fn parse_arp(bytes: &[u8]) -> Parsed<'_> {
    let ArpRepr::EthernetIpv4 { operation, source_protocol_addr, target_protocol_addr, .. } =
        ArpRepr::parse(&ArpPacket::new_checked(bytes).ok()?).ok()?
    else {
        return None;
    };
    let content = if operation == ArpOperation::Request { Content::Solicitation } else { Content::Advertisement };
    Some((source_protocol_addr.into(), target_protocol_addr.into(), content))
}

fn parse_ipv4(packet: &[u8]) -> Parsed<'_> {
    let ip = Ipv4Packet::new_checked(packet).ok().filter(|ip| !ip.more_frags() && ip.frag_offset() == 0)?;
    let content = match ip.next_header() {
        IpProtocol::Tcp => Content::Tcp { port: TcpPacket::new_checked(ip.payload()).ok()?.dst_port(), packet },
        IpProtocol::Udp => Content::Datagram { port: UdpPacket::new_checked(ip.payload()).ok()?.dst_port() },
        IpProtocol::Icmp => {
            match Icmpv4Repr::parse(&Icmpv4Packet::new_checked(ip.payload()).ok()?, &ChecksumCapabilities::default()) {
                Ok(Icmpv4Repr::EchoReply { ident, data: ECHO, .. }) => Content::EchoReply { ident },
                Ok(Icmpv4Repr::DstUnreachable { reason: Icmpv4DstUnreachable::PortUnreachable, data, .. }) => {
                    unreachable(data)?
                }
                _ => return None,
            }
        }
        _ => return None,
    };
    Some((ip.src_addr().into(), ip.dst_addr().into(), content))
}

fn parse_ipv6(packet: &[u8]) -> Parsed<'_> {
    let ip = Ipv6Packet::new_checked(packet).ok()?;
    let (mut source, mut destination) = (ip.src_addr(), ip.dst_addr());
    let content = match ip.next_header() {
        IpProtocol::Tcp => Content::Tcp { port: TcpPacket::new_checked(ip.payload()).ok()?.dst_port(), packet },
        IpProtocol::Udp => Content::Datagram { port: UdpPacket::new_checked(ip.payload()).ok()?.dst_port() },
        IpProtocol::Icmpv6 => {
            let icmp = Icmpv6Packet::new_checked(ip.payload()).ok()?;
            match Icmpv6Repr::parse(&source, &destination, &icmp, &ChecksumCapabilities::default()).ok()? {
                Icmpv6Repr::EchoReply { ident, data: ECHO, .. } => Content::EchoReply { ident },
                Icmpv6Repr::DstUnreachable { reason: Icmpv6DstUnreachable::PortUnreachable, data, .. } => {
                    unreachable(data)?
                }
                Icmpv6Repr::Ndisc(NdiscRepr::NeighborSolicit { target_addr, .. }) if ip.hop_limit() == 255 => {
                    destination = target_addr;
                    Content::Solicitation
                }
                Icmpv6Repr::Ndisc(NdiscRepr::NeighborAdvert { target_addr, .. }) if ip.hop_limit() == 255 => {
                    source = target_addr;
                    Content::Advertisement
                }
                _ => return None,
            }
        }
        _ => return None,
    };
    Some((source.into(), destination.into(), content))
}

fn unreachable(datagram: &[u8]) -> Option<Content<'static>> {
    Some(Content::Unreachable { port: u16::from_be_bytes(*datagram.first_chunk()?) })
}

fn send_frame(link: &LinkPort, to: Mac, kind: [u8; 2], payload: &[u8], send: Sink<'_>) {
    send(&[&to.0[..], &link.mac.0, &VLAN, &link.vlan.to_be_bytes(), &kind, payload].concat());
}

pub fn send_ip(link: &LinkPort, to: Mac, packet: &[u8], send: Sink<'_>) {
    send_frame(link, to, if link.address.addr().is_ipv4() { IPV4 } else { IPV6 }, packet, send);
}

fn arp(operation: ArpOperation, link: &LinkPort, own: Ipv4Addr, peer: (Mac, Ipv4Addr)) -> Vec<u8> {
    let arp = ArpRepr::EthernetIpv4 {
        operation,
        source_hardware_addr: EthernetAddress(link.mac.0),
        source_protocol_addr: own,
        target_hardware_addr: EthernetAddress(peer.0.0),
        target_protocol_addr: peer.1,
    };
    let mut bytes = vec![0; arp.buffer_len()];
    arp.emit(&mut ArpPacket::new_unchecked(&mut bytes));
    bytes
}

fn icmpv6(src_addr: Ipv6Addr, dst_addr: Ipv6Addr, icmp: Icmpv6Repr<'_>) -> Vec<u8> {
    let ip = Ipv6Repr {
        src_addr,
        dst_addr,
        next_header: IpProtocol::Icmpv6,
        payload_len: icmp.buffer_len(),
        hop_limit: 255,
    };
    let mut bytes = vec![0; ip.buffer_len() + ip.payload_len];
    let mut packet = Ipv6Packet::new_unchecked(&mut bytes);
    ip.emit(&mut packet);
    let checksums = ChecksumCapabilities::default();
    icmp.emit(&src_addr, &dst_addr, &mut Icmpv6Packet::new_unchecked(packet.payload_mut()), &checksums);
    bytes
}

/// Asks for a member's MAC address. OVN answers a broadcast itself, and passes on what is sent `at` one address.
pub fn solicit(link: &LinkPort, member: IpAddr, at: Option<Mac>, send: Sink<'_>) {
    match (link.address.addr(), member) {
        (IpAddr::V4(own), IpAddr::V4(member)) => {
            let question = arp(ArpOperation::Request, link, own, (Mac([0; 6]), member));
            send_frame(link, at.unwrap_or(Mac([0xff; 6])), ARP, &question, send);
        }
        (IpAddr::V6(own), IpAddr::V6(target_addr)) => {
            let [.., a, b, c] = target_addr.octets();
            let group = Ipv6Addr::from([0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, a, b, c]);
            let question = NdiscRepr::NeighborSolicit { target_addr, lladdr: Some(EthernetAddress(link.mac.0).into()) };
            let (mac, to) = at.map_or((Mac([0x33, 0x33, 0xff, a, b, c]), group), |mac| (mac, target_addr));
            send_ip(link, mac, &icmpv6(own, to, Icmpv6Repr::Ndisc(question)), send);
        }
        _ => {}
    }
}

/// Answers a solicitation. OVN does that itself, except towards a physical network.
pub fn advertise(link: &LinkPort, mac: Mac, asker: IpAddr, send: Sink<'_>) {
    match (link.address.addr(), asker) {
        (IpAddr::V4(own), IpAddr::V4(asker)) => {
            send_frame(link, mac, ARP, &arp(ArpOperation::Reply, link, own, (mac, asker)), send);
        }
        (IpAddr::V6(own), IpAddr::V6(asker)) if !asker.is_unspecified() && !asker.is_multicast() => {
            let flags = NdiscNeighborFlags::SOLICITED | NdiscNeighborFlags::OVERRIDE;
            let lladdr = Some(EthernetAddress(link.mac.0).into());
            let answer = NdiscRepr::NeighborAdvert { flags, target_addr: own, lladdr };
            send_ip(link, mac, &icmpv6(own, asker, Icmpv6Repr::Ndisc(answer)), send);
        }
        _ => {}
    }
}

pub fn ping(link: &LinkPort, mac: Mac, member: IpAddr, ident: u16, send: Sink<'_>) {
    match (link.address.addr(), member) {
        (own @ IpAddr::V4(_), IpAddr::V4(_)) => {
            let (icmp, checksums) = (Icmpv4Repr::EchoRequest { ident, seq_no: 1, data: ECHO }, Default::default());
            let ip = IpRepr::new(own.into(), member.into(), IpProtocol::Icmp, icmp.buffer_len(), 64);
            let mut bytes = vec![0; ip.buffer_len()];
            ip.emit(&mut bytes[..], &checksums);
            icmp.emit(&mut Icmpv4Packet::new_unchecked(&mut bytes[ip.header_len()..]), &checksums);
            send_ip(link, mac, &bytes, send);
        }
        (IpAddr::V6(own), IpAddr::V6(member)) => {
            send_ip(link, mac, &icmpv6(own, member, Icmpv6Repr::EchoRequest { ident, seq_no: 1, data: ECHO }), send);
        }
        _ => {}
    }
}

/// Sends an empty one, as OVN's own probe does.
pub fn datagram(link: &LinkPort, mac: Mac, member: SocketAddr, src_port: u16, send: Sink<'_>) {
    let (own, udp, checksums) =
        (link.address.addr(), UdpRepr { src_port, dst_port: member.port() }, Default::default());
    if own.is_ipv4() == member.is_ipv4() {
        let ip = IpRepr::new(own.into(), member.ip().into(), IpProtocol::Udp, udp.header_len(), 64);
        let mut bytes = vec![0; ip.buffer_len()];
        ip.emit(&mut bytes[..], &checksums);
        let mut packet = UdpPacket::new_unchecked(&mut bytes[ip.header_len()..]);
        udp.emit(&mut packet, &ip.src_addr(), &ip.dst_addr(), 0, |_| {}, &checksums);
        send_ip(link, mac, &bytes, send);
    }
}
