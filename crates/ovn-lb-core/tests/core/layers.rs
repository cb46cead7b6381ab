//! No module of the core imports from one above it, or through the crate's root.

use std::path::Path;

/// From the bottom up.
const LAYERS: [&str; 15] = [
    "spec",
    "settings",
    "topic",
    "octavia",
    "ovn",
    "world",
    "decide",
    "member",
    "plan",
    "admit",
    "prober",
    "statistics",
    "upkeep",
    "diagnosis",
    "step",
];

fn code_under(path: &Path) -> String {
    if path.is_dir() {
        return path.read_dir().unwrap().map(|entry| code_under(&entry.unwrap().path())).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    text.lines().filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| [line, "\n"]).collect()
}

#[test]
fn imports_point_downwards() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut modules = 0;
    for path in source.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| !path.ends_with("lib.rs")) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let height = LAYERS.iter().position(|layer| *layer == name).unwrap_or_else(|| panic!("{name} has no layer"));
        for path in code_under(&path).split("crate::").skip(1) {
            let used = path.split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap();
            assert!(LAYERS[..=height].contains(&used), "{name} uses crate::{}", path.lines().next().unwrap());
        }
        modules += 1;
    }
    assert_eq!(modules, LAYERS.len());
}
