//! One request and its reply on Octavia's status or get socket.
//!
//! Octavia forks for each connection, and the child spins for ever if the connection closes before the request is
//! complete. So a thread that nothing can cancel connects and writes; only the wait for the reply may be abandoned.

use std::io::{self, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::oneshot;

use crate::errors::Fault;

const MAX_REPLY_MIB: u64 = 256;
const MAX_HEADER: u64 = 20;
/// A report must not wait so long for a busy listener that it outlives its lease.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Why an exchange failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SocketError {
    /// Octavia did not get the request and never will.
    #[error("{message}")]
    NotSent { fault: Fault, message: String },
    /// Octavia may have acted on the request, or may yet.
    #[error("{0}")]
    Unknown(String),
}

/// Sends `body`, a JSON text, and returns the reply's. `timeout` covers the whole exchange.
pub async fn exchange(path: &Path, body: Vec<u8>, timeout: Duration) -> Result<Vec<u8>, SocketError> {
    let describe = |cause: &dyn std::fmt::Display| format!("Octavia's socket {}: {cause}", path.display());
    let not_sent = |error: io::Error| {
        let fault = if error.kind() == ErrorKind::PermissionDenied { Fault::Permission } else { Fault::NoAnswer };
        SocketError::NotSent { fault, message: describe(&error) }
    };
    let unknown = |error: io::Error| SocketError::Unknown(describe(&error));

    let started = Instant::now();
    let address = SockAddr::unix(path).map_err(not_sent)?;
    let frame = frame(&body);
    let (tell_connected, connected) = oneshot::channel();
    let writer = tokio::task::spawn_blocking(move || {
        let give_up = || started.elapsed() >= timeout.min(CONNECT_TIMEOUT) || tell_connected.is_closed();
        let socket = connect(&address, frame.len(), give_up)?;
        let _ = tell_connected.send(());
        socket.set_nonblocking(false)?;
        let mut stream = UnixStream::from(socket);
        stream.write_all(&frame)?;
        Ok(stream)
    });
    // The writer minds the time limit until it has connected, so that "not sent" is certain.
    let limit = if connected.await.is_ok() { timeout.saturating_sub(started.elapsed()) } else { Duration::MAX };
    let finish = async {
        let stream = writer.await.map_err(|error| unknown(error.into()))?.map_err(not_sent)?;
        read_reply(stream).await.map_err(unknown)
    };
    let late = |_| Err(SocketError::Unknown(describe(&format!("no reply within {timeout:?}"))));
    tokio::time::timeout(limit, finish).await.unwrap_or_else(late)
}

fn connect(address: &SockAddr, frame_size: usize, give_up: impl Fn() -> bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    // A request that fits the buffer is handed over in one step, which even a kill cannot interrupt.
    if socket.send_buffer_size().is_ok_and(|size| size / 2 < frame_size) {
        let _ = socket.set_send_buffer_size(frame_size.min(1 << 28));
    }
    let mut pause = Duration::from_millis(1);
    while !give_up() {
        match socket.connect(address) {
            // The listener's backlog, which is only 5 long, is full.
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            outcome => return outcome.map(|()| socket),
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
    Err(io::Error::new(ErrorKind::TimedOut, "it takes no connections; the driver agent is busy or stuck"))
}

async fn read_reply(stream: UnixStream) -> io::Result<Vec<u8>> {
    stream.set_nonblocking(true)?;
    read_frame(&mut BufReader::new(tokio::net::UnixStream::from_std(stream)?)).await
}

pub(super) fn frame(body: &[u8]) -> Vec<u8> {
    [format!("{}\n", body.len()).as_bytes(), body].concat()
}

pub(super) async fn read_frame(reader: &mut BufReader<tokio::net::UnixStream>) -> io::Result<Vec<u8>> {
    let mut header = Vec::new();
    if reader.take(MAX_HEADER).read_until(b'\n', &mut header).await? == 0 {
        return Err(io::Error::other("closed without a reply; see the driver agent's log"));
    }
    let length = header.strip_suffix(b"\n").and_then(|digits| str::from_utf8(digits).ok()?.parse::<u64>().ok());
    let length = length.ok_or_else(|| io::Error::other("the reply does not start with its length"))?;
    if length > MAX_REPLY_MIB << 20 {
        return Err(io::Error::other(format!("the reply is larger than {MAX_REPLY_MIB} MiB")));
    }
    let mut body = Vec::new();
    if (reader.take(length).read_to_end(&mut body).await? as u64) < length {
        return Err(io::Error::other("closed in the middle of the reply"));
    }
    Ok(body)
}
