//! The client's settings.

use std::path::PathBuf;
use std::time::Duration;

use super::Remotes;

/// How a [`Client`](crate::Client) connects. Start from [`ClientConfig::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientConfig {
    /// The name of the database.
    pub database: String,
    /// Where it is served.
    pub remotes: Remotes,
    /// The files for `ssl:` remotes.
    pub tls: Option<TlsFiles>,
    /// Whether to refuse followers and relays. Locks exclude only clients of the same server, so they need this.
    /// Default: true.
    pub leader_only: bool,
    /// How long the server may be silent before it is probed, and again before it is left. Default: 5 s.
    ///
    /// While there is another server to try, a cluster member is left after 15 s of silence at most (unless this is
    /// `None`), and any server after 5 s of silence with a transaction outstanding.
    pub probe_interval: Option<Duration>,
    /// How long to wait for a transaction's reply or for the snapshot, before reconnecting. Default: 60 s.
    pub timeout: Duration,
    /// The longest pause between rounds of connection attempts. Default and upper limit: 4 s.
    pub max_backoff: Duration,
    /// For how long no member of a cluster may show data as new as has been seen, before the cluster counts as
    /// restored from a backup and is followed again. Default: 15 s.
    pub restore_patience: Duration,
    /// The largest message to accept, in bytes. The whole snapshot is one message. Default: 1 GiB.
    pub max_frame: usize,
}

impl ClientConfig {
    /// The default settings for this database.
    pub fn new(database: &str, remotes: Remotes) -> Self {
        Self {
            database: database.to_owned(),
            remotes,
            tls: None,
            leader_only: true,
            probe_interval: Some(Duration::from_secs(5)),
            timeout: Duration::from_secs(60),
            max_backoff: Duration::from_secs(4),
            restore_patience: Duration::from_secs(15),
            max_frame: 1 << 30,
        }
    }

    /// Bounds the durations, so that adding one to the time cannot overflow and none causes a busy loop.
    pub(super) fn bounded(mut self) -> Self {
        const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
        self.timeout = self.timeout.min(YEAR);
        self.probe_interval = self.probe_interval.filter(|interval| !interval.is_zero()).map(|i| i.min(YEAR));
        self.max_backoff = self.max_backoff.clamp(Duration::from_millis(10), Duration::from_secs(4));
        self
    }
}

/// The PEM files for TLS. They are read again at each connection, so renewing them needs no restart.
///
/// As in Open vSwitch, the server's certificate must chain to `ca_cert`, but its name is not checked.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The client's private key.
    pub private_key: TlsFile,
    /// The client's certificate, followed by any intermediates.
    pub certificate: TlsFile,
    /// The authorities that may sign a server's certificate.
    pub ca_cert: TlsFile,
}

/// One of the [`TlsFiles`].
#[derive(Clone, Debug)]
pub struct TlsFile {
    /// What errors call the file, such as the name of the option that sets it.
    pub label: String,
    /// Where it is; empty if it is not set.
    pub path: PathBuf,
}
