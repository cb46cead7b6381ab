//! The INI dialect of oslo.config. Errors never quote a line, since any line may hold a secret.

use std::path::{Path, PathBuf};

use super::error::ConfigError;

/// One assignment.
pub(super) struct Entry {
    /// In lower case, except for `DEFAULT`.
    pub section: String,
    pub key: String,
    pub value: String,
    pub line: usize,
}

/// A parsed file.
pub(super) struct File {
    pub path: PathBuf,
    pub entries: Vec<Entry>,
}

/// Each entry holds a copy of its section's name, so that name needs a bound.
const MAX_SECTION_NAME: usize = 256;

/// White space as Python's `strip` sees it.
pub(super) fn is_space(c: char) -> bool {
    c.is_whitespace() || ('\x1c'..='\x1f').contains(&c)
}

pub(super) fn parse(path: &Path, bytes: &[u8]) -> Result<File, ConfigError> {
    let fail = |line: usize, cause: &str| ConfigError::new(format!("{}:{line}: {cause}", path.display()));
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        return Err(fail(1, "the file is UTF-16; save it as UTF-8"));
    }
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = bytes.iter().take(error.valid_up_to()).filter(|&&byte| byte == b'\n').count() + 1;
        fail(line, "the line is not valid UTF-8; save the file as UTF-8")
    })?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");

    let mut entries: Vec<Entry> = Vec::new();
    let mut section = None;
    let mut value_is_open = false;
    for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
        let line = line.trim_end_matches(is_space);
        if line.starts_with([' ', '\t']) {
            let Some(entry) = entries.last_mut().filter(|_| value_is_open) else {
                return Err(fail(number, "an indented line continues a value, but none is open; remove the indent"));
            };
            entry.value.push('\n');
            entry.value.push_str(line.trim_start_matches(is_space));
            continue;
        }
        value_is_open = false;
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        if let Some(header) = line.strip_prefix('[') {
            section = Some(section_name(header).map_err(|cause| fail(number, cause))?);
            continue;
        }
        let (key, value) = assignment(line).map_err(|cause| fail(number, cause))?;
        let section = section.clone().ok_or_else(|| fail(number, "an option stands before the first [section]"))?;
        entries.push(Entry { section, key: key.to_owned(), value: value.to_owned(), line: number });
        value_is_open = true;
    }
    Ok(File { path: path.to_owned(), entries })
}

fn section_name(header: &str) -> Result<String, &'static str> {
    match header.strip_suffix(']') {
        None => Err("a section header must end with ], with no comment after it"),
        Some("") => Err("the section has no name"),
        Some(name) if name.len() > MAX_SECTION_NAME => Err("the section's name is too long"),
        Some(name @ "DEFAULT") => Ok(name.to_owned()),
        Some(name) => Ok(name.to_lowercase()),
    }
}

fn assignment(line: &str) -> Result<(&str, &str), &'static str> {
    let (key, value) = line.split_once(['=', ':']).ok_or("expected `name = value`, a [section] or a # comment")?;
    let (key, value) = (key.trim_matches(is_space), value.trim_matches(is_space));
    if key.is_empty() {
        return Err("the option has no name");
    }
    let quoted = ['"', '\''].into_iter().any(|quote| value.starts_with(quote) && value.ends_with(quote));
    // A lone quote is both the first character and the last, and leaves nothing.
    Ok((key, if quoted { value.get(1..value.len() - 1).unwrap_or("") } else { value }))
}
