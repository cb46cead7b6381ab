//! Where lines go.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::line::Line;
use super::system::{Journal, Syslog};
use crate::config::LogConfig;

/// A standard stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// Why logging could not be set up.
#[derive(Debug, thiserror::Error)]
pub enum LogError {
    /// The log file cannot be opened.
    #[error("cannot open the log file {}: {cause}", path.display())]
    Open {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The process has a logger already.
    #[error("logging is already set up")]
    AlreadySet,
}

pub(super) struct Sink {
    json: bool,
    file: Option<LogFile>,
    syslog: Option<Syslog>,
    journal: Option<Journal>,
    stream: Option<Stream>,
}

impl Sink {
    pub fn open(config: &LogConfig, program: &str, default_stream: Stream) -> Result<Self, LogError> {
        let path = match (&config.dir, &config.file) {
            (Some(dir), Some(file)) => Some(dir.join(file)),
            (Some(dir), None) => Some(dir.join(format!("{program}.log"))),
            (None, file) => file.clone(),
        };
        let file = path.map(|path| LogFile::open(&path).map_err(|cause| LogError::Open { path, cause })).transpose()?;
        let syslog = config.syslog.map(|facility| Syslog::new(program, facility));
        let journal = config.journal.then(|| Journal::new(program));
        let has_no_place = file.is_none() && syslog.is_none() && journal.is_none();
        let stream = if config.stderr { Some(Stream::Stderr) } else { has_no_place.then_some(default_stream) };
        Ok(Self { json: config.json, file, syslog, journal, stream })
    }

    pub fn write(&mut self, event: &Line<'_>) {
        let line = if self.json { event.json() } else { event.text() };
        let bare = || if self.json { line.clone() } else { event.bare_text() };
        let taken = [
            self.file.as_mut().map(|file| file.write(&line).is_ok()),
            self.syslog.as_mut().map(|syslog| syslog.write(event.level, bare().trim_end())),
            self.journal.as_mut().map(|journal| journal.write(event, bare().trim_end())),
        ];
        let lost = !taken.contains(&Some(true));
        // A closed stream leaves nowhere to complain, and must not stop the program.
        let _ = match self.stream.or(lost.then_some(Stream::Stderr)) {
            Some(Stream::Stdout) => io::stdout().write_all(line.as_bytes()),
            Some(Stream::Stderr) => io::stderr().write_all(line.as_bytes()),
            None => Ok(()),
        };
    }
}

struct LogFile {
    path: PathBuf,
    file: File,
    /// Device and inode.
    identity: (u64, u64),
}

impl LogFile {
    fn open(path: &Path) -> io::Result<Self> {
        // Appending whole lines lets Octavia's processes share the file.
        let file = OpenOptions::new().create(true).append(true).open(path)?;
        let metadata = file.metadata()?;
        Ok(Self { path: path.to_owned(), file, identity: (metadata.dev(), metadata.ino()) })
    }

    fn write(&mut self, line: &str) -> io::Result<()> {
        if !fs::metadata(&self.path).is_ok_and(|metadata| (metadata.dev(), metadata.ino()) == self.identity) {
            *self = Self::open(&self.path)?;
        }
        self.file.write_all(line.as_bytes())
    }
}
