//! The socket on which the driver hands over Octavia's calls. `docs/architecture.md` describes the protocol.

mod admission;
pub mod protocol;
mod session;
mod vip_ports;

use std::fs::{File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use tracing::warn;

pub use self::admission::Admissions;
pub use self::session::Session;

/// Octavia opens one for each API call in progress.
const MAX_CONNECTIONS: usize = 512;
/// After this long without a connection, it makes sure that its file is still there.
const CHECK_FILE: Duration = Duration::from_secs(2);

/// The bound socket. Dropping it removes the file.
pub struct Server {
    listener: UnixListener,
    path: PathBuf,
    owner: u32,
    inode: u64,
    lock: File,
}

impl Server {
    pub fn bind(path: &Path) -> io::Result<Self> {
        // The lock tells a running agent's socket from one that a killed agent left.
        let lock = File::options().append(true).create(true).open(path.with_extension("lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another agent is running on this host"),
            TryLockError::Error(error) => error,
        })?;
        match std::fs::remove_file(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let listener = UnixListener::bind(path)?;
        std::fs::set_permissions(path, Permissions::from_mode(0o600))?;
        let file = std::fs::metadata(path)?;
        Ok(Self { listener, path: path.into(), owner: file.uid(), inode: file.ino(), lock })
    }

    fn has_its_file(&self) -> bool {
        std::fs::metadata(&self.path).is_ok_and(|file| file.ino() == self.inode)
    }

    /// systemd empties the folder when Octavia's driver agent restarts.
    fn bind_again_if_gone(&mut self) {
        if self.has_its_file() {
            return;
        }
        let _ = self.lock.unlock();
        match Self::bind(&self.path) {
            Ok(server) => {
                warn!("{} was removed, and has been made again", self.path.display());
                // The old one must not take the new file with it, should that have the same number.
                std::mem::replace(self, server).inode = 0;
            }
            Err(error) => warn!("{} was removed, and cannot be made again yet: {error}", self.path.display()),
        }
    }

    /// Accepts connections for ever. Each gets a task in `sessions`, so a slow peer holds nobody up.
    pub async fn serve(&mut self, admissions: &Arc<Admissions>, sessions: &TaskTracker) {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let Ok(accepted) = tokio::time::timeout(CHECK_FILE, self.listener.accept()).await else {
                self.bind_again_if_gone();
                continue;
            };
            match accepted {
                Ok((stream, _)) if !self.admits(&stream) => warn!("refused a connection from another user"),
                Ok((stream, _)) => match places.clone().try_acquire_owned() {
                    Ok(place) => {
                        let admissions = admissions.clone();
                        sessions.spawn(async move {
                            session::run(admissions, stream).await;
                            drop(place);
                        });
                    }
                    Err(_) => session::turn_away(&stream, MAX_CONNECTIONS),
                },
                Err(error) => {
                    warn!("cannot accept a connection on {}: {error}", self.path.display());
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    /// The file's mode does the same, but is set only after binding.
    fn admits(&self, stream: &UnixStream) -> bool {
        stream.peer_cred().is_ok_and(|peer| [self.owner, 0].contains(&peer.uid()))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.has_its_file() {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
