//! TLS that takes whatever a member offers, as amphora's monitors do. A probe carries no secret, and asks only who is
//! alive.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};

use openssl::error::ErrorStack;
use openssl::ssl::{ErrorCode, Ssl, SslContext, SslMethod, SslOptions, SslStream, SslVerifyMode};

/// Named, so that the first message has no post-quantum key. That would double its cost, and upset old servers.
const GROUPS: &str = "X25519:P-256:P-384:P-521:X448:ffdhe2048:ffdhe3072:ffdhe4096";

/// A client context keeps no sessions, so one tenant's is never offered to another.
pub fn context() -> Result<SslContext, ErrorStack> {
    let mut builder = SslContext::builder(SslMethod::tls_client())?;
    builder.set_verify(SslVerifyMode::NONE);
    builder.set_security_level(0);
    builder.set_min_proto_version(None)?;
    builder.set_cipher_list("ALL:!aNULL:!eNULL:!PSK:!SRP")?;
    builder.set_groups_list(GROUPS)?;
    builder.set_options(SslOptions::ALLOW_UNSAFE_LEGACY_RENEGOTIATION | SslOptions::NO_TICKET);
    Ok(builder.build())
}

/// Stands for the socket.
#[derive(Default)]
struct Pipe {
    incoming: VecDeque<u8>,
    outgoing: Vec<u8>,
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.incoming.is_empty() { Err(ErrorKind::WouldBlock.into()) } else { self.incoming.read(buffer) }
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.outgoing.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One end of a TLS session, without I/O.
pub struct Session {
    stream: SslStream<Pipe>,
    /// What waits for the end of the handshake.
    unsaid: Vec<u8>,
}

fn is_waiting(error: &openssl::ssl::Error) -> bool {
    error.code() == ErrorCode::WANT_READ
}

impl Session {
    pub fn client(context: &SslContext, server_name: Option<&str>) -> Result<Self, ErrorStack> {
        let mut ssl = Ssl::new(context)?;
        // The library panics on a zero byte, and refuses a name that is too long.
        if let Some(name) = server_name.filter(|name| name.bytes().all(|byte| byte.is_ascii_graphic())) {
            let _ = ssl.set_hostname(name);
        }
        ssl.set_connect_state();
        Self::new(ssl)
    }

    pub fn new(ssl: Ssl) -> Result<Self, ErrorStack> {
        Ok(Self { stream: SslStream::new(ssl, Pipe::default())?, unsaid: Vec::new() })
    }

    pub fn say(&mut self, plain: &[u8]) {
        self.unsaid.extend(plain);
    }

    /// Takes the peer's bytes, adds ours to `unsent`, and what the peer has said to `plain`. An error ends the session.
    pub fn exchange(&mut self, bytes: &[u8], unsent: &mut Vec<u8>, plain: &mut Vec<u8>) -> Result<(), String> {
        self.stream.get_mut().incoming.extend(bytes);
        let outcome = self.advance(plain);
        unsent.append(&mut self.stream.get_mut().outgoing);
        match outcome {
            Err(error) if error.code() == ErrorCode::ZERO_RETURN => Err("closed without an answer".into()),
            Err(error) if !is_waiting(&error) => {
                // These are the library's own words, and never the peer's.
                let reason = error.ssl_error().and_then(|stack| stack.errors().first()?.reason());
                Err(format!("TLS failed: {}", reason.unwrap_or("the session broke off")))
            }
            _ => Ok(()),
        }
    }

    fn advance(&mut self, plain: &mut Vec<u8>) -> Result<(), openssl::ssl::Error> {
        self.stream.do_handshake()?;
        while !self.unsaid.is_empty() {
            let size = self.stream.ssl_write(&self.unsaid)?;
            self.unsaid.drain(..size);
        }
        let mut buffer = [0; 2048];
        loop {
            let size = self.stream.ssl_read(&mut buffer)?;
            plain.extend(buffer.iter().take(size));
        }
    }
}
