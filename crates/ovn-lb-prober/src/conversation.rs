//! What is said over a connection: TLS, HTTP or both.

use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;

use ovn_lb_core::Check;
use ovn_lb_core::prober::Response;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};

use crate::reply::Reply;

/// The most that a member may send in one probe. It has room for a long chain of certificates.
const LIMIT: usize = 32 << 10;

pub struct Conversation {
    tls: Option<Box<ClientConnection>>,
    reply: Reply,
    received: usize,
    pub unsent: Vec<u8>,
}

fn tls_failure(error: &rustls::Error) -> String {
    match error {
        rustls::Error::AlertReceived(alert) => format!("the TLS alert {alert:?}"),
        rustls::Error::InvalidMessage(_) => "the reply is not TLS".into(),
        _ => "the TLS handshake failed".into(),
    }
}

impl Conversation {
    pub fn open(check: &Check, member: SocketAddr, config: &Arc<ClientConfig>) -> Result<Self, String> {
        let request = check.http().map(|http| http.request(member)).unwrap_or_default().into_bytes();
        let mut this = Self { tls: None, reply: Reply::default(), received: 0, unsent: Vec::new() };
        if let Check::Http(_) = check {
            return Ok(Self { unsent: request, ..this });
        }
        let name = check.http().and_then(|http| ServerName::try_from(http.domain_name.clone()?).ok());
        let name = name.unwrap_or_else(|| member.ip().into());
        let mut tls = ClientConnection::new(config.clone(), name).map_err(|error| tls_failure(&error))?;
        // It is held back until the handshake is over.
        let _ = tls.writer().write_all(&request);
        while tls.wants_write() && tls.write_tls(&mut this.unsent).is_ok() {}
        Ok(Self { tls: Some(Box::new(tls)), ..this })
    }

    /// Takes what the member has sent. Returns the answer once it is known.
    pub fn hear(&mut self, bytes: &[u8], check: &Check) -> Option<Response> {
        self.received += bytes.len();
        match self.read(bytes, check) {
            Ok(None) if self.received > LIMIT => Some(Response::Bad("the reply is too long".into())),
            Ok(answer) => answer,
            Err(reason) => Some(Response::Bad(reason)),
        }
    }

    fn read(&mut self, mut bytes: &[u8], check: &Check) -> Result<Option<Response>, String> {
        let judge = |status: u16| match check.http() {
            Some(http) if http.expects(status) => Response::Good,
            _ => Response::Bad(status.to_string()),
        };
        let Some(tls) = &mut self.tls else { return Ok(self.reply.feed(bytes)?.map(judge)) };
        while !bytes.is_empty() {
            // It takes nothing once the member has closed the session.
            if tls.read_tls(&mut bytes).map_err(|_| "the reply is too long")? == 0 {
                return Err("closed without an answer".into());
            }
            tls.process_new_packets().map_err(|error| tls_failure(&error))?;
            while tls.wants_write() && tls.write_tls(&mut self.unsent).is_ok() {}
            if check.http().is_none() && !tls.is_handshaking() {
                return Ok(Some(Response::Good));
            }
            let mut plain = [0; 2048];
            loop {
                match tls.reader().read(&mut plain) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Ok(0) | Err(_) => return Err("closed without an answer".into()),
                    Ok(size) => {
                        if let Some(status) = self.reply.feed(&plain[..size])? {
                            return Ok(Some(judge(status)));
                        }
                    }
                }
            }
        }
        Ok(None)
    }
}
