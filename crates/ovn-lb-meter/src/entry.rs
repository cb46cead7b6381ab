//! The messages of the kernel's connection table. The numbers are those of `linux/netfilter/nfnetlink_conntrack.h`.

use std::net::{IpAddr, SocketAddr};

use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP, NLM_F_REQUEST, NetlinkBuffer, NlasIterator};
use ovn_lb_core::Protocol;

/// OVN sets this bit of the mark on the one entry in which it balances a connection.
const BALANCED: u32 = 2;

const MESSAGE_ERROR: u16 = 2;
const MESSAGE_DONE: u16 = 3;
const MESSAGE_NEW: u16 = 0x100;
const MESSAGE_GET: u16 = 0x101;
const MESSAGE_DELETE: u16 = 0x102;
/// Netfilter's own header, before the attributes.
const FAMILY_HEADER: usize = 4;

const TUPLE_ORIGINAL: u16 = 1;
const PROTOCOL_INFO: u16 = 4;
const MARK: u16 = 8;
const COUNTERS_ORIGINAL: u16 = 9;
const COUNTERS_REPLY: u16 = 10;
const ID: u16 = 12;
const ZONE: u16 = 18;
const MARK_MASK: u16 = 21;

const TUPLE_IP: u16 = 1;
const TUPLE_PROTOCOL: u16 = 2;
/// For IPv4 and for IPv6.
const IP_SOURCE: [u16; 2] = [1, 3];
const IP_DESTINATION: [u16; 2] = [2, 4];
const PROTOCOL_NUMBER: u16 = 1;
const PORT_SOURCE: u16 = 2;
const PORT_DESTINATION: u16 = 3;
const COUNTER_BYTES: u16 = 2;
const INFO_TCP: u16 = 1;
const INFO_SCTP: u16 = 3;
const INFO_STATE: u16 = 1;
const INFO_TCP_FLAGS: u16 = 4;

const TCP_SYN_SENT: u8 = 1;
const TCP_ESTABLISHED: u8 = 3;
const SCTP_ESTABLISHED: u8 = 4;
const TCP_WINDOW_SCALE: u8 = 1;
/// Selective acknowledgements and a liberal window, which the kernel assumes when it has missed the handshake.
const TCP_ASSUMED: u8 = 2 | 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sighting {
    Began,
    /// In a reading of the whole table.
    Listed,
    Ended,
}

/// A balanced connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub sighting: Sighting,
    pub id: u32,
    pub zone: u16,
    pub protocol: Protocol,
    pub client: SocketAddr,
    pub destination: SocketAddr,
    /// From the client and to it, since the entry was made.
    pub bytes: [u64; 2],
    pub is_open: bool,
    /// It began in another entry, as before a failover or a migration.
    pub is_taken_over: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item {
    Entry(Entry),
    /// The end of a reading, with the kernel's error number or 0.
    End(i32),
}

/// Asks for the balanced entries of both IP versions.
pub fn table_request() -> Vec<u8> {
    let attribute = |kind: u16| [&8u16.to_ne_bytes()[..], &kind.to_ne_bytes(), &BALANCED.to_be_bytes()].concat();
    let payload = [vec![0; FAMILY_HEADER], attribute(MARK), attribute(MARK_MASK)].concat();
    let (length, flags) = (16 + payload.len() as u32, NLM_F_REQUEST | NLM_F_DUMP);
    [&length.to_ne_bytes()[..], &MESSAGE_GET.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &payload].concat()
}

/// What matters of the messages in one datagram.
pub fn items(mut datagram: &[u8]) -> impl Iterator<Item = Item> {
    let messages = std::iter::from_fn(move || {
        let message = NetlinkBuffer::new(datagram).ok()?;
        datagram = datagram.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
        Some(message)
    });
    messages.filter_map(|message| {
        let sighting = match message.message_type() {
            MESSAGE_DONE | MESSAGE_ERROR => {
                return Some(Item::End(
                    message.payload().first_chunk().map_or(0, |it| i32::from_ne_bytes(*it).saturating_neg()),
                ));
            }
            MESSAGE_NEW if message.flags() & NLM_F_CREATE != 0 => Sighting::Began,
            MESSAGE_NEW => Sighting::Listed,
            MESSAGE_DELETE => Sighting::Ended,
            _ => return None,
        };
        entry(sighting, Attributes(message.payload().get(FAMILY_HEADER..)?)).map(Item::Entry)
    })
}

#[derive(Clone, Copy)]
struct Attributes<'a>(&'a [u8]);

impl Attributes<'_> {
    fn get(self, kind: u16) -> Option<Self> {
        NlasIterator::new(self.0).ok()?.find(|it| it.kind_bare() == kind).map(|it| Self(it.value()))
    }

    fn bytes<const N: usize>(self, kind: u16) -> Option<[u8; N]> {
        self.get(kind)?.0.first_chunk().copied()
    }

    fn address(self, [v4, v6]: [u16; 2]) -> Option<IpAddr> {
        self.bytes::<4>(v4).map(IpAddr::from).or_else(|| self.bytes::<16>(v6).map(IpAddr::from))
    }
}

fn entry(sighting: Sighting, all: Attributes<'_>) -> Option<Entry> {
    if u32::from_be_bytes(all.bytes(MARK)?) & BALANCED == 0 {
        return None;
    }
    let tuple = all.get(TUPLE_ORIGINAL)?;
    let (addresses, ports) = (tuple.get(TUPLE_IP)?, tuple.get(TUPLE_PROTOCOL)?);
    let end =
        |address, port| Some(SocketAddr::new(addresses.address(address)?, u16::from_be_bytes(ports.bytes(port)?)));
    let protocol = match ports.bytes(PROTOCOL_NUMBER)? {
        [6] => Protocol::Tcp,
        [17] => Protocol::Udp,
        [132] => Protocol::Sctp,
        _ => return None,
    };
    let info =
        all.get(PROTOCOL_INFO).and_then(|info| info.get(if protocol == Protocol::Tcp { INFO_TCP } else { INFO_SCTP }));
    let field = |kind| info.and_then(|info| info.bytes(kind)).map(|[first]| first);
    let state = field(INFO_STATE);
    let is_taken_over = match (protocol, sighting) {
        (Protocol::Tcp, Sighting::Began) => state.is_some_and(|state| state != TCP_SYN_SENT),
        (Protocol::Tcp, _) => {
            field(INFO_TCP_FLAGS).is_some_and(|it| it & (TCP_ASSUMED | TCP_WINDOW_SCALE) == TCP_ASSUMED)
        }
        _ => false,
    };
    let counter = |kind| all.get(kind).and_then(|it| it.bytes(COUNTER_BYTES)).map_or(0, u64::from_be_bytes);
    Some(Entry {
        sighting,
        id: all.bytes(ID).map_or(0, u32::from_be_bytes),
        zone: u16::from_be_bytes(all.bytes(ZONE)?),
        protocol,
        client: end(IP_SOURCE, PORT_SOURCE)?,
        destination: end(IP_DESTINATION, PORT_DESTINATION)?,
        bytes: [COUNTERS_ORIGINAL, COUNTERS_REPLY].map(counter),
        is_open: match protocol {
            Protocol::Tcp => state == Some(TCP_ESTABLISHED),
            Protocol::Sctp => state == Some(SCTP_ESTABLISHED),
            Protocol::Udp => true,
        },
        is_taken_over,
    })
}
