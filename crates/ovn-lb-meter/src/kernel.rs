//! The two sockets to the kernel's connection table.

use std::io::{self, ErrorKind};

use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_NETFILTER;
use rustix::io::Errno;
use rustix::net::sockopt::set_socket_recv_buffer_size_force;
use tracing::info;

use crate::entry::{Item, items, table_request};
use crate::tally::Tally;

const GROUP_NEW: u32 = 1;
const GROUP_DESTROY: u32 = 3;
/// The kernel allows twice this, which holds several seconds of events from a busy host. It is not set aside.
const EVENT_BUFFER: usize = 32 << 20;
/// No datagram is longer.
const DATAGRAM: usize = 64 << 10;
/// The table gets its turn after this many events, however many more come.
const BURST: usize = 50_000;

pub struct Kernel {
    events: Socket,
    table: Socket,
    buffer: Vec<u8>,
}

/// Both act only on entries that are made afterwards. Events' own default leaves out those made while nobody listens.
fn switch_on_accounting() -> Result<(), String> {
    for name in ["nf_conntrack_acct", "nf_conntrack_events"] {
        let path = format!("/proc/sys/net/netfilter/{name}");
        if std::fs::read_to_string(&path).is_ok_and(|value| value.trim() == "1") {
            continue;
        }
        std::fs::write(&path, "1").map_err(|error| {
            format!(
                "cannot set {path}: {error}; on the host, run: modprobe nf_conntrack && sysctl net.netfilter.{name}=1"
            )
        })?;
        info!("switched on net.netfilter.{name}");
    }
    Ok(())
}

fn socket() -> io::Result<Socket> {
    let mut socket = Socket::new(NETLINK_NETFILTER)?;
    socket.bind_auto()?;
    Ok(socket)
}

impl Kernel {
    pub fn open() -> Result<Self, String> {
        switch_on_accounting()?;
        let open = || {
            let events = socket()?;
            set_socket_recv_buffer_size_force(&events, EVENT_BUFFER)?;
            events.add_membership(GROUP_NEW)?;
            events.add_membership(GROUP_DESTROY)?;
            events.set_non_blocking(true)?;
            io::Result::Ok(Self { events, table: socket()?, buffer: Vec::with_capacity(DATAGRAM) })
        };
        open().map_err(|error| format!("cannot follow the connection table, which needs CAP_NET_ADMIN: {error}"))
    }

    /// Takes the events that wait.
    pub fn read_events(&mut self, tally: &mut Tally) -> io::Result<()> {
        for _ in 0..BURST {
            self.buffer.clear();
            match self.events.recv(&mut self.buffer, 0) {
                Ok(_) => drop(self.take(tally)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if Errno::from_io_error(&error) == Some(Errno::NOBUFS) => tally.note_overrun(),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Reads every balanced entry, and the events that come meanwhile.
    pub fn read_table(&mut self, tally: &mut Tally) -> io::Result<()> {
        self.table.send(&table_request(), 0)?;
        loop {
            self.read_events(tally)?;
            self.buffer.clear();
            match self.table.recv(&mut self.buffer, 0).map(|_| self.take(tally)) {
                Ok(Some(0)) => return self.read_events(tally),
                Ok(Some(number)) => return Err(io::Error::from_raw_os_error(number)),
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                Ok(None) | Err(_) => {}
            }
        }
    }

    /// Returns the error number if the datagram ends a reading.
    fn take(&self, tally: &mut Tally) -> Option<i32> {
        for item in items(&self.buffer) {
            match item {
                Item::Entry(entry) => tally.see(&entry),
                Item::End(number) => return Some(number),
            }
        }
        None
    }
}
