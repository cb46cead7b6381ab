//! Finds an option's text among the command line, the environment and the files, and expands `$name` in it.

use std::collections::HashMap;

use super::error::ConfigError;
use super::ini;
use super::options::{self, DEFAULT};
use super::value::{Origin, Value};

pub(super) type Environment = HashMap<String, String>;

/// Bounds on the expansion of one value, which a few lines could otherwise make endless or huge.
const MAX_REFERENCES: usize = 100;
const MAX_EXPANSION: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Store {
    /// Options of `[DEFAULT]`.
    pub command_line: Vec<(&'static str, String)>,
    pub env: Environment,
    /// Weakest first.
    pub files: Vec<ini::File>,
}

/// The state of one value's expansion.
struct Expansion {
    text: String,
    references: usize,
    /// A name after `$` in a password is a part of that password, so messages must leave it out.
    secret: bool,
}

impl Store {
    /// The option's value, or its default. An option with neither is empty.
    pub fn get(&self, group: &str, name: &str) -> Result<Value<'_>, ConfigError> {
        let (raw, origin) =
            self.raw(group, name).unwrap_or_else(|| (options::default(group, name).unwrap_or(""), Origin::Default));
        let mut expansion = Expansion { text: String::new(), references: 0, secret: options::is_secret(name) };
        let outcome = self.expand(group, raw, &mut expansion);
        let default = options::default(group, name).unwrap_or("");
        let value = Value { text: expansion.text, default, origin, option: format!("[{group}] {name}") };
        outcome.map_err(|cause| value.error(cause))?;
        Ok(value)
    }

    pub fn is_set(&self, group: &str, name: &str) -> bool {
        self.raw(group, name).is_some()
    }

    fn raw(&self, group: &str, name: &str) -> Option<(&str, Origin<'_>)> {
        if let Some((_, value)) = self.command_line.iter().find(|(flag, _)| group == DEFAULT && *flag == name) {
            return Some((value, Origin::CommandLine));
        }
        let variable = format!("OS_{group}__{name}").to_uppercase();
        // Option names are in lower case, so `$LOG_DIR` must not find the variable for `log_dir`.
        if let Some(value) = self.env.get(&variable).filter(|_| !name.contains(char::is_uppercase)) {
            return Some((value, Origin::Environment(variable)));
        }
        self.files.iter().rev().find_map(|file| {
            let mut names = std::iter::once(name).chain(options::former_names(name).iter().copied());
            let entry = names.find_map(|key| file.entries.iter().rfind(|e| e.key == key && e.section == group))?;
            Some((entry.value.as_str(), Origin::File(&file.path, entry.line)))
        })
    }

    fn expand(&self, group: &str, raw: &str, out: &mut Expansion) -> Result<(), String> {
        let raw = raw.replace("\\$", "$$");
        let mut rest = raw.as_str();
        while let Some((before, after)) = rest.split_once('$') {
            out.text.push_str(before);
            if let Some((name, tail)) = reference(after) {
                self.insert(group, name, out)?;
                rest = tail;
            } else {
                out.text.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
            }
        }
        out.text.push_str(rest);
        if out.text.len() > MAX_EXPANSION {
            return Err("the value is longer than 1 MiB".into());
        }
        Ok(())
    }

    /// Octavia registers many options that we do not know, so any name that is set counts as registered.
    fn insert(&self, group: &str, reference: &str, out: &mut Expansion) -> Result<(), String> {
        out.references += 1;
        if out.references > MAX_REFERENCES {
            return Err(format!("more than {MAX_REFERENCES} $ references; do options refer to each other?"));
        }
        let candidates = reference.split_once('.').map_or(vec![(group, reference), (DEFAULT, reference)], |c| vec![c]);
        for (owner, name) in candidates {
            if let Some((raw, _)) = self.raw(owner, name) {
                out.secret |= options::is_secret(name);
                return self.expand(owner, raw, out);
            }
            if (owner == group || options::GROUPS.contains(&owner)) && options::is_known(owner, name) {
                return self.expand(owner, options::default(owner, name).unwrap_or(""), out);
            }
            // The one default of Octavia's own that files commonly refer to.
            if (owner, name) == (DEFAULT, "host")
                && let Ok(host) = std::fs::read_to_string("/proc/sys/kernel/hostname")
            {
                out.text.push_str(host.trim());
                return Ok(());
            }
        }
        let what = if out.secret { "a $ in the value".to_owned() } else { format!("${reference}") };
        Err(format!("{what} refers to an option that is not set; set that option, or write $$ for a dollar sign"))
    }
}

/// Splits `name...` or `{name}...` into the name and the rest.
fn reference(text: &str) -> Option<(&str, &str)> {
    let braced = text.strip_prefix('{');
    let text = braced.unwrap_or(text);
    if !text.starts_with(|c: char| c == '_' || c.is_ascii_alphabetic()) {
        return None;
    }
    let end = text.find(|c: char| c != '_' && c != '.' && !c.is_ascii_alphanumeric()).unwrap_or(text.len());
    let (name, rest) = text.split_at(end);
    Some((name, if braced.is_some() { rest.strip_prefix('}')? } else { rest }))
}
