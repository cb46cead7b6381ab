//! Turns an option's text into a typed value. Errors say what was expected and where, but never quote the text.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::Url;

use super::error::ConfigError;
use super::ini::is_space;

/// About ten years: long enough to mean "never", short enough to add to any clock.
pub(super) const MAX_SECONDS: u64 = 315_360_000;

const CONTINUED: &str = "the value runs on into the next line, because that line is indented";

/// Where a value was set.
#[derive(Clone)]
pub(super) enum Origin<'a> {
    CommandLine,
    Environment(String),
    File(&'a Path, usize),
    Default,
}

impl Display for Origin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CommandLine => f.write_str("the command line"),
            Self::Environment(name) => write!(f, "the environment variable {name}"),
            Self::File(path, line) => write!(f, "{}:{line}", path.display()),
            Self::Default => f.write_str("the default"),
        }
    }
}

pub(super) struct Value<'a> {
    pub text: String,
    pub default: &'static str,
    pub origin: Origin<'a>,
    /// `[group] name`
    pub option: String,
}

impl Value<'_> {
    pub fn error(&self, cause: impl Display) -> ConfigError {
        ConfigError::new(format!("{}: {}: {cause}", self.origin, self.option))
    }

    pub fn expected(&self, what: impl Display) -> ConfigError {
        let hint = if self.text.contains('\n') {
            format!("; {CONTINUED}")
        } else if self.text.contains(['#', ';']) {
            "; a comment needs a line of its own".to_owned()
        } else {
            String::new()
        };
        self.error(format!("expected {what}{hint}"))
    }

    /// `None` if empty. No string that we read has a use for a line break, so one means a stray indent.
    pub fn string(&self) -> Result<Option<String>, ConfigError> {
        if self.text.contains('\n') && matches!(self.origin, Origin::File(..)) {
            return Err(self.error(CONTINUED));
        }
        Ok(Some(self.text.clone()).filter(|text| !text.is_empty()))
    }

    pub fn path(&self) -> Result<Option<PathBuf>, ConfigError> {
        Ok(self.string()?.map(PathBuf::from))
    }

    /// The default if empty.
    pub fn listening_address(&self) -> Result<IpAddr, ConfigError> {
        match self.string()?.as_deref().unwrap_or(self.default) {
            "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
            text => text.trim_matches(['[', ']']).parse().map_err(|_| self.error("expected an IP address")),
        }
    }

    pub fn boolean(&self) -> Result<bool, ConfigError> {
        match self.text.to_lowercase().as_str() {
            "true" | "1" | "on" | "yes" => Ok(true),
            "false" | "0" | "off" | "no" => Ok(false),
            _ => Err(self.expected("true or false")),
        }
    }

    /// The default if empty, and `None` if there is none.
    pub fn integer(&self, range: RangeInclusive<u64>) -> Result<Option<u64>, ConfigError> {
        let text = Some(self.text.trim_matches(is_space)).filter(|text| !text.is_empty()).unwrap_or(self.default);
        if text.is_empty() {
            return Ok(None);
        }
        // Python allows single underscores between digits.
        let well_grouped = text.trim_start_matches('+').split('_').all(|digits| !digits.is_empty());
        match text.replace('_', "").parse() {
            Ok(number) if well_grouped && range.contains(&number) => Ok(Some(number)),
            _ => Err(self.expected(format!("a whole number from {} to {}", range.start(), range.end()))),
        }
    }

    /// A positive number of seconds, which may have a fraction.
    pub fn seconds(&self) -> Result<Option<Duration>, ConfigError> {
        let text = self.text.trim_matches(is_space);
        if text.is_empty() {
            return Ok(None);
        }
        let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let seconds = seconds.filter(|time| !time.is_zero() && time.as_secs() <= MAX_SECONDS);
        seconds.map(Some).ok_or_else(|| self.expected("a positive number of seconds"))
    }

    pub fn list(&self) -> Vec<&str> {
        match self.text.trim_matches(is_space).trim_end_matches(',') {
            "" => Vec::new(),
            text => text.split(',').map(|item| item.trim_matches(is_space)).collect(),
        }
    }

    /// A list whose items hold no white space.
    pub fn words(&self) -> Result<Vec<&str>, ConfigError> {
        let items = self.list();
        if items.iter().any(|item| item.contains(is_space)) {
            return Err(self.expected("items separated by commas"));
        }
        Ok(items)
    }

    pub fn url(&self) -> Result<Option<Url>, ConfigError> {
        let Some(text) = self.string()? else { return Ok(None) };
        let plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().is_none()
                && url.fragment().is_none()
                && !text.trim().contains(is_space)
        };
        let url = Url::parse(&text).ok().filter(plain);
        url.map(Some).ok_or_else(|| self.expected("an http:// or https:// URL without credentials"))
    }
}
