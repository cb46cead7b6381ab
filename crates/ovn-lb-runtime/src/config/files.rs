//! Which files are read, and in what order.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::args::{ConfigArgs, Source};
use super::error::ConfigError;
use super::ini;
use super::store::Environment;

const MAX_FILE_MIB: u64 = 4;

/// Reads every file that applies, weakest first.
pub(super) fn read_all(args: &ConfigArgs, program: &str, env: &Environment) -> Result<Vec<ini::File>, ConfigError> {
    let named = &args.sources.0;
    let mut sources = if args.no_default_config { Vec::new() } else { defaults(named, program, &search_path(env)) };
    sources.extend(named.iter().cloned());

    let mut paths = Vec::new();
    for source in sources {
        match source {
            Source::File(path) => paths.push(expand_home(path, env)),
            Source::Dir(path) => {
                let dir = expand_home(path, env);
                paths.extend(conf_files(&dir).map_err(|error| unreadable("directory", &dir, &error))?);
            }
        }
    }
    paths.iter().map(|path| ini::parse(path, &read(path).map_err(|error| unreadable("file", path, &error))?)).collect()
}

fn search_path(env: &Environment) -> Vec<PathBuf> {
    let under = |variable: &str, rest: &str| Some(Path::new(env.get(variable).filter(|v| !v.is_empty())?).join(rest));
    [
        under("HOME", ".octavia"),
        under("HOME", ""),
        Some("/etc/octavia".into()),
        Some("/etc".into()),
        under("SNAP_COMMON", "etc/octavia"),
        under("SNAP", "etc/octavia"),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Naming a file turns off the default files, and naming a directory the default directories.
pub(super) fn defaults(named: &[Source], program: &str, search_path: &[PathBuf]) -> Vec<Source> {
    let find = |suffix: &'static str| {
        ["octavia", program].into_iter().filter_map(move |name| {
            search_path.iter().map(|dir| dir.join(format!("{name}{suffix}"))).find(|path| path.exists())
        })
    };
    let mut sources = Vec::new();
    if !named.iter().any(|source| matches!(source, Source::File(_))) {
        sources.extend(find(".conf").map(Source::File));
    }
    if !named.iter().any(|source| matches!(source, Source::Dir(_))) {
        sources.extend(find(".conf.d").map(Source::Dir));
    }
    sources
}

fn expand_home(path: PathBuf, env: &Environment) -> PathBuf {
    match (path.strip_prefix("~"), env.get("HOME")) {
        (Ok(rest), Some(home)) => Path::new(home).join(rest),
        _ => path,
    }
}

fn conf_files(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    // As with the pattern `*.conf`, hidden files such as an editor's locks do not count.
    names.retain(|name| name.as_encoded_bytes().ends_with(b".conf") && !name.as_encoded_bytes().starts_with(b"."));
    names.sort();
    Ok(names.into_iter().map(|name| dir.join(name)).collect())
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let limit = MAX_FILE_MIB << 20;
    let mut bytes = Vec::new();
    if fs::File::open(path)?.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it is larger than {MAX_FILE_MIB} MiB")));
    }
    Ok(bytes)
}

fn unreadable(kind: &str, path: &Path, error: &io::Error) -> ConfigError {
    ConfigError::new(format!("cannot read the configuration {kind} {}: {error}", path.display()))
}
