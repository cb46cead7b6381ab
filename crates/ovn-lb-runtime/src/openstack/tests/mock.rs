//! A Keystone and a service behind one loopback port.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::config::Config;

/// Statuses that make the mock misbehave.
pub const SILENCE: u16 = 0;
pub const HUGE: u16 = 1;
pub const HANG_UP: u16 = 2;

#[derive(Clone, Debug, Default)]
pub struct Seen {
    /// The method and the target.
    pub line: String,
    pub token: String,
    pub body: Value,
}

type Handler = dyn Fn(&Seen, usize) -> (u16, String) + Send + Sync;

pub struct Mock {
    pub url: String,
    pub logins: Mutex<Vec<Seen>>,
    pub calls: Mutex<Vec<Seen>>,
    pub connections: AtomicUsize,
    pub login_status: Mutex<u16>,
    /// More lines for the head of every reply.
    pub headers: Mutex<&'static str>,
    /// Where the catalog has Neutron.
    pub neutron_path: Mutex<&'static str>,
    pub catalog_reads: AtomicUsize,
    /// Is given each call to the service, and the number of those before it.
    handler: Box<Handler>,
}

impl Mock {
    pub async fn start(
        tls: Option<TlsAcceptor>,
        handler: impl Fn(&Seen, usize) -> (u16, String) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mock = Arc::new(Self {
            url: format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap()),
            logins: Mutex::default(),
            calls: Mutex::default(),
            connections: AtomicUsize::new(0),
            login_status: Mutex::new(201),
            headers: Mutex::default(),
            neutron_path: Mutex::new("/net/"),
            catalog_reads: AtomicUsize::new(0),
            handler: Box::new(handler),
        });
        let server = mock.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                server.connections.fetch_add(1, SeqCst);
                let (server, tls) = (server.clone(), tls.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => server.serve(tls.accept(stream).await.ok()?).await,
                        None => server.serve(stream).await,
                    }
                });
            }
        });
        mock
    }

    pub fn config(&self, extra: &str) -> Config {
        Config::from_text(format!(
            "[service_auth]\nauth_type = password\nauth_url = {}/identity/\nuser_id = u\npassword = hunter2\n\
             project_id = p\nregion_name = Two\nvalid_interfaces = internal\n{extra}",
            self.url
        ))
        .unwrap()
    }

    pub fn lines(&self) -> Vec<String> {
        self.calls.lock().unwrap().iter().map(|call| call.line.clone()).collect()
    }

    pub fn login_count(&self) -> usize {
        self.logins.lock().unwrap().len()
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> Option<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                stream.read_line(&mut head).await.ok().filter(|&read| read > 0)?;
            }
            let header = |name| head.lines().find_map(|line| line.strip_prefix(name)).unwrap_or("");
            let mut body = vec![0; header("content-length: ").parse().unwrap_or(0)];
            stream.read_exact(&mut body).await.ok()?;
            let (status, body) = self.answer(Seen {
                line: head.split(" HTTP/").next()?.into(),
                token: header("x-auth-token: ").into(),
                body: serde_json::from_slice(&body).unwrap_or_default(),
            });
            let (status, length) = match status {
                SILENCE => return std::future::pending().await,
                HANG_UP => return None,
                HUGE => (200, 1 << 30),
                _ => (status, body.len()),
            };
            let token = self.login_count();
            let head = format!("HTTP/1.1 {status} X\r\nContent-Length: {length}\r\nX-Subject-Token: token-{token}");
            let more = *self.headers.lock().unwrap();
            stream.write_all(format!("{head}{more}\r\n\r\n{body}").as_bytes()).await.ok()?;
            stream.flush().await.ok()?;
        }
    }

    fn catalog(&self) -> Value {
        let at = |interface, region, path| json!({"interface": interface, "region_id": region, "url": format!("{}{path}", self.url)});
        let endpoints =
            |path| [at("public", "Two", "/wrong"), at("internal", "One", "/wrong"), at("internal", "Two", path)];
        json!([
            {"type": "network", "endpoints": endpoints(*self.neutron_path.lock().unwrap())},
            {"type": "load-balancer", "endpoints": endpoints("/lb/v2.0")},
        ])
    }

    fn answer(&self, seen: Seen) -> (u16, String) {
        if seen.line == "GET /identity/v3/auth/catalog" {
            self.catalog_reads.fetch_add(1, SeqCst);
            return (200, json!({"catalog": self.catalog()}).to_string());
        }
        if seen.line != "POST /identity/v3/auth/tokens" {
            let mut calls = self.calls.lock().unwrap();
            calls.push(seen.clone());
            return (self.handler)(&seen, calls.len() - 1);
        }
        self.logins.lock().unwrap().push(seen);
        // A clock far from ours.
        let token = json!({
            "issued_at": "2001-01-01T00:00:00.000000Z",
            "expires_at": "2001-01-01T01:00:00.000000Z",
            "roles": [{"name": "admin"}],
            "project": {"id": "p"},
            "catalog": self.catalog(),
        });
        (*self.login_status.lock().unwrap(), json!({"token": token, "error": {"message": "hunter2?"}}).to_string())
    }
}
