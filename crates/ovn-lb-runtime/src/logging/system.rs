//! The system's logs: syslog and the journal. Each connects at its first line, and again after a failure.

use syslog::{Facility, Formatter3164, LoggerBackend};
use systemd_journal_logger::JournalLog;
use tracing::Level;

use super::line::Line;

pub(super) struct Syslog {
    formatter: Formatter3164,
    connection: Option<syslog::Logger<LoggerBackend, Formatter3164>>,
}

impl Syslog {
    pub fn new(program: &str, facility: Facility) -> Self {
        let formatter = Formatter3164 { facility, hostname: None, process: program.into(), pid: std::process::id() };
        Self { formatter, connection: None }
    }

    /// Returns whether the text was taken.
    pub fn write(&mut self, level: Level, text: &str) -> bool {
        // A restarted daemon has a new socket.
        (0..2).any(|_| {
            let Some(mut logger) = self.connection.take().or_else(|| syslog::unix(self.formatter.clone()).ok()) else {
                return false;
            };
            let outcome = match level {
                Level::ERROR => logger.err(text),
                Level::WARN => logger.warning(text),
                Level::INFO => logger.info(text),
                _ => logger.debug(text),
            };
            self.connection = outcome.is_ok().then_some(logger);
            self.connection.is_some()
        })
    }
}

pub(super) struct Journal {
    program: String,
    connection: Option<JournalLog>,
}

impl Journal {
    pub fn new(program: &str) -> Self {
        Self { program: program.into(), connection: None }
    }

    /// Returns whether the text was taken.
    pub fn write(&mut self, line: &Line<'_>, text: &str) -> bool {
        if self.connection.is_none() {
            self.connection = JournalLog::empty().ok().map(|it| it.with_syslog_identifier(self.program.clone()));
        }
        let level = match line.level {
            Level::ERROR => log::Level::Error,
            Level::WARN => log::Level::Warn,
            Level::INFO => log::Level::Info,
            _ => log::Level::Trace,
        };
        let ids = [("request_id", &line.fields.request_id), ("loadbalancer", &line.fields.loadbalancer)];
        let ids: Vec<_> = ids.into_iter().filter_map(|(name, id)| Some((name, id.as_deref()?))).collect();
        self.connection.as_ref().is_some_and(|journal| {
            let mut record = log::Record::builder();
            journal
                .journal_send(
                    &record.level(level).target(line.target).key_values(&&ids[..]).args(format_args!("{text}")).build(),
                )
                .is_ok()
        })
    }
}
