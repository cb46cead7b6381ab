//! The file from which a meter goes on after a restart. It is written before each new report is sent.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use ovn_lb_core::statistics::Report;
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::tally::Saved;

#[derive(Serialize, Deserialize)]
pub struct State {
    pub tally: Option<Saved>,
    /// The report that has no receipt yet.
    pub report: Option<Report>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    /// Entries' identities hold only for one run of the kernel.
    boot: String,
    state: State,
}

pub struct Store {
    path: PathBuf,
    boot: String,
    _lock: File,
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self, String> {
        let lock = fs::create_dir_all(folder).and_then(|()| File::create(folder.join("lock")));
        let lock = lock.map_err(|error| {
            format!("cannot write to {}, which is [ovn] meter_state_dir: {error}", folder.display())
        })?;
        lock.try_lock().map_err(|_| format!("another meter runs with {}", folder.display()))?;
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        Ok(Self { path: folder.join("state.json"), boot, _lock: lock })
    }

    pub fn load(&self) -> State {
        match fs::read(&self.path).and_then(|bytes| Ok(serde_json::from_slice::<Stored>(&bytes)?)) {
            Ok(Stored { boot, state }) if boot == self.boot => return state,
            Ok(Stored { state, .. }) => return State { tally: None, ..state },
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => {
                warn!("cannot read {}, so open connections count only from now on: {error}", self.path.display())
            }
        }
        State { tally: None, report: None }
    }

    pub fn save(&self, state: State) -> io::Result<()> {
        let draft = self.path.with_extension("new");
        fs::write(&draft, serde_json::to_vec(&Stored { boot: self.boot.clone(), state })?)?;
        fs::rename(draft, &self.path)
    }
}
