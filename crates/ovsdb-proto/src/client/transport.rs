//! Turns a remote into a byte stream.

use std::net::SocketAddr;
use std::time::Duration;

use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio::time::timeout;

use super::remotes::Remote;
use super::{Fault, TlsFiles, tls};

/// Long enough for the resolver to give up on its first name server.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(12);

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// One server. A host name may stand for several.
#[derive(Debug)]
pub(super) enum Endpoint {
    Unix(String),
    Tcp(SocketAddr),
    Tls(SocketAddr, ServerName<'static>),
}

pub(super) async fn resolve(remote: &Remote) -> Result<Vec<Endpoint>, Fault> {
    let (host, port, tls) = match remote {
        Remote::Unix(path) => {
            // As in Open vSwitch, a relative path starts at its run directory.
            let directory = std::env::var("OVS_RUNDIR").unwrap_or_else(|_| "/var/run/openvswitch".into());
            return Ok(vec![Endpoint::Unix(std::path::Path::new(&directory).join(path).display().to_string())]);
        }
        Remote::Inet { host, port, tls } => (host, *port, *tls),
    };
    let addresses = timeout(RESOLVE_TIMEOUT, lookup_host((host.as_str(), port)))
        .await
        .map_err(|_| Fault::new("cannot resolve the name in time"))?
        .map_err(|error| Fault(format!("cannot resolve the name: {error}")))?;
    let endpoint = |address: SocketAddr| {
        if !tls {
            return Endpoint::Tcp(address);
        }
        // The name is not verified, but a proxy may route by it.
        Endpoint::Tls(address, ServerName::try_from(host.clone()).unwrap_or_else(|_| address.ip().into()))
    };
    Ok(addresses.map(endpoint).collect())
}

pub(super) async fn connect(endpoint: &Endpoint, files: Option<&TlsFiles>) -> Result<Box<dyn Stream>, Fault> {
    Ok(match endpoint {
        Endpoint::Unix(path) => Box::new(UnixStream::connect(path).await.map_err(Fault::new)?),
        Endpoint::Tcp(address) => Box::new(tcp(*address).await?),
        Endpoint::Tls(address, name) => {
            let files = files.ok_or_else(|| Fault::new("ssl: needs a private key, a certificate and a CA"))?;
            let connector = tls::connector(files).await?;
            let handshake = connector.connect(name.clone(), tcp(*address).await?);
            Box::new(handshake.await.map_err(|error| tls::explain(&error, files))?)
        }
    })
}

async fn tcp(address: SocketAddr) -> Result<TcpStream, Fault> {
    let stream = TcpStream::connect(address).await.map_err(Fault::new)?;
    stream.set_nodelay(true).map_err(Fault::new)?;
    Ok(stream)
}
