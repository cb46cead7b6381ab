//! What is said over a connection: TLS, HTTP or both.

use std::net::SocketAddr;

use openssl::ssl::SslContext;
use ovn_lb_core::prober::{Method, Response};

use crate::reply::Reply;
use crate::tls::Session;

/// The most that a member may send in one probe. It has room for the longest certificates that OpenSSL takes.
const LIMIT: usize = 128 << 10;
/// The first bytes of the TLS records that a server may answer a hello with.
const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const MAJOR_VERSION: u8 = 3;

#[derive(Default)]
pub struct Conversation {
    tls: Option<Session>,
    reply: Reply,
    received: usize,
    /// The first two bytes of the answer to a hello.
    head: Vec<u8>,
    pub unsent: Vec<u8>,
}

impl Conversation {
    pub fn open(method: &Method, member: SocketAddr, context: &SslContext) -> Result<Self, String> {
        let request = method.http().map(|http| http.request(member)).unwrap_or_default().into_bytes();
        if !method.uses_tls() {
            return Ok(Self { unsent: request, ..Self::default() });
        }
        let name = method.http().and_then(|http| http.domain_name.as_deref());
        let mut session = Session::client(context, name).map_err(|_| "the prober cannot begin a TLS session")?;
        let mut unsent = Vec::new();
        session.say(&request);
        session.exchange(&[], &mut unsent, &mut Vec::new())?;
        Ok(Self { tls: method.http().map(|_| session), unsent, ..Self::default() })
    }

    /// Takes what the member has sent. Returns the answer once it is known.
    pub fn hear(&mut self, bytes: &[u8], method: &Method) -> Option<Response> {
        self.received += bytes.len();
        let Some(http) = method.http() else { return self.hear_hello(bytes) };
        match self.read_status(bytes) {
            Ok(Some(status)) if http.expects(status) => Some(Response::Good),
            Ok(Some(status)) => Some(Response::Bad(status.to_string())),
            Ok(None) if self.received > LIMIT => Some(Response::Bad("the reply is too long".into())),
            Ok(None) => None,
            Err(reason) => Some(Response::Bad(reason)),
        }
    }

    /// As for HAProxy, any answer in TLS will do. A server that wants a client's certificate never ends the handshake.
    fn hear_hello(&mut self, bytes: &[u8]) -> Option<Response> {
        self.head.extend(bytes.iter().take(2));
        match self.head[..] {
            [] | [ALERT | HANDSHAKE] => None,
            [ALERT | HANDSHAKE, MAJOR_VERSION, ..] => Some(Response::Good),
            _ => Some(Response::Bad("the reply is not TLS".into())),
        }
    }

    fn read_status(&mut self, bytes: &[u8]) -> Result<Option<u16>, String> {
        let Some(session) = &mut self.tls else { return Ok(self.reply.feed(bytes)?) };
        let mut plain = Vec::new();
        let outcome = session.exchange(bytes, &mut self.unsent, &mut plain);
        // The session may end right after the reply.
        match self.reply.feed(&plain)? {
            Some(status) => Ok(Some(status)),
            None => outcome.map(|()| None),
        }
    }
}
