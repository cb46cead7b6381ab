//! The command-line flags of oslo.config and oslo.log.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use clap::builder::TypedValueParser;
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint};

/// The flags that choose configuration files and logging.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct ConfigArgs {
    #[command(flatten)]
    pub(super) sources: Sources,
    /// Read only the files and directories named on the command line
    #[arg(long, global = true)]
    pub(super) no_default_config: bool,
    /// Log debugging detail
    #[arg(long, short, global = true, overrides_with_all = ["debug", "nodebug"])]
    debug: bool,
    /// Log no debugging detail, whatever the configuration says
    #[arg(long, global = true, overrides_with = "nodebug")]
    nodebug: bool,
    /// Log to this file
    #[arg(long, global = true, value_name = "PATH", alias = "logfile", overrides_with = "log_file")]
    log_file: Option<String>,
    /// The directory of the log file
    #[arg(long, global = true, value_name = "DIR", alias = "logdir", overrides_with = "log_dir")]
    log_dir: Option<String>,
    /// Log one JSON object per line
    #[arg(long, global = true, overrides_with = "nouse_json")]
    use_json: bool,
    #[arg(long, global = true, hide = true)]
    nouse_json: bool,
    /// Log to syslog
    #[arg(long, global = true, overrides_with = "nouse_syslog")]
    use_syslog: bool,
    #[arg(long, global = true, hide = true)]
    nouse_syslog: bool,
    /// The facility for syslog
    #[arg(long, global = true, value_name = "NAME")]
    syslog_log_facility: Option<String>,
    /// Log to systemd's journal
    #[arg(long, global = true, overrides_with = "nouse_journal")]
    use_journal: bool,
    #[arg(long, global = true, hide = true)]
    nouse_journal: bool,

    // The rest of oslo.log's flags, so that existing command lines keep working.
    #[arg(long, global = true, hide = true, aliases = ["log-config", "log_config"])]
    log_config_append: Option<String>,
    #[arg(long, global = true, hide = true)]
    log_date_format: Option<String>,
    #[arg(long, global = true, hide = true, alias = "nowatch-log-file")]
    watch_log_file: bool,
}

impl ConfigArgs {
    /// The `[DEFAULT]` options that the command line sets.
    pub(super) fn overrides(&self) -> Vec<(&'static str, String)> {
        let switch = |on: bool, off: bool| (on || off).then(|| on.to_string());
        [
            ("debug", switch(self.debug, self.nodebug)),
            ("use_json", switch(self.use_json, self.nouse_json)),
            ("use_syslog", switch(self.use_syslog, self.nouse_syslog)),
            ("use_journal", switch(self.use_journal, self.nouse_journal)),
            ("syslog_log_facility", self.syslog_log_facility.clone()),
            ("log_file", self.log_file.clone()),
            ("log_dir", self.log_dir.clone()),
            ("log_config_append", self.log_config_append.clone()),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
        .collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Source {
    File(PathBuf),
    Dir(PathBuf),
}

/// Every `--config-file` and `--config-dir`, in command-line order.
#[derive(Clone, Debug, Default)]
pub(super) struct Sources(pub Vec<Source>);

const FILE: &str = "config-file";
const DIR: &str = "config-dir";

/// Notes the values of both flags in one list as they are parsed. clap's own matches will not do: of a global flag
/// that stands on both sides of a subcommand, they keep only the later values.
#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Vec<Sighting>>>);

#[derive(Clone)]
struct Sighting {
    after_subcommand: bool,
    source: Source,
}

impl TypedValueParser for Recorder {
    type Value = Self;

    fn parse_ref(&self, command: &Command, arg: Option<&Arg>, value: &OsStr) -> Result<Self, clap::Error> {
        let kind = if arg.is_some_and(|arg| arg.get_id() == DIR) { Source::Dir } else { Source::File };
        let sighting = Sighting { after_subcommand: !command.has_subcommands(), source: kind(value.into()) };
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(sighting);
        Ok(self.clone())
    }
}

impl clap::Args for Sources {
    fn augment_args(command: Command) -> Command {
        let recorder = Recorder::default();
        let flag = |name| Arg::new(name).long(name).global(true).action(ArgAction::Append);
        let file = flag(FILE).value_name("PATH").value_hint(ValueHint::FilePath);
        let dir = flag(DIR).value_name("DIR").value_hint(ValueHint::DirPath);
        command
            .arg(file.value_parser(recorder.clone()).help("Read this file; repeatable, and later ones win"))
            .arg(dir.value_parser(recorder).help("Read this directory's *.conf files in order of name; repeatable"))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Sources {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let recorder = [FILE, DIR].into_iter().find_map(|id| matches.get_one::<Recorder>(id)).cloned();
        let mut seen = recorder.unwrap_or_default().0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        // clap parses the last value before a subcommand only after the subcommand's own.
        seen.sort_by_key(|sighting| sighting.after_subcommand);
        Ok(Self(seen.into_iter().map(|sighting| sighting.source).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}
