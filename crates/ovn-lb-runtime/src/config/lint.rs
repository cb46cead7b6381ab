//! Finds lines that oslo.config, and so we, read otherwise than their author probably meant.
//!
//! They are warnings and not errors, because Octavia runs with the same file.

use super::ini::{Entry, is_space};
use super::options::{self, GROUPS};
use super::store::Store;

const MAX_WARNINGS: usize = 50;

pub(super) fn warnings(store: &Store) -> Vec<String> {
    let entries = store.files.iter().flat_map(|file| file.entries.iter().map(move |entry| (file, entry)));
    entries
        .filter_map(|(file, entry)| Some(format!("{}:{}: {}", file.path.display(), entry.line, doubt(entry)?)))
        .take(MAX_WARNINGS)
        .collect()
}

fn doubt(entry: &Entry) -> Option<String> {
    if entry.key == "config_source" && entry.section == options::DEFAULT && !entry.value.is_empty() {
        return Some("[DEFAULT] config_source is not supported; options kept there are not seen".into());
    }
    let section = entry.section.trim_matches(is_space).replace('-', "_");
    let group = GROUPS.into_iter().find(|group| group.eq_ignore_ascii_case(&section))?;

    let mut continued = entry.value.lines().skip(1).filter_map(|line| line.split_once(['=', ':']));
    if let Some((name, _)) = continued.find(|(name, _)| options::is_known(group, name.trim())) {
        return Some(format!("[{group}] {} is ignored: its indent makes it part of this line's value", name.trim()));
    }
    let name = entry.key.to_lowercase().replace('-', "_");
    if !options::is_known(group, &name) {
        None
    } else if entry.section != group {
        Some(format!("{name} is ignored: its section must be written [{group}]"))
    } else if entry.key != name {
        Some(format!("[{group}] {} is ignored: it must be written {name}", entry.key))
    } else if !options::is_secret(&name) && [" #", "\t#", " ;", "\t;"].iter().any(|mark| entry.value.contains(mark)) {
        Some(format!("[{group}] {name}: what looks like a comment is part of the value"))
    } else if name == "tls_ciphers" && !entry.value.is_empty() {
        Some(format!("[{group}] tls_ciphers is ignored: only forward-secret AEAD ciphers are ever offered"))
    } else {
        None
    }
}
