//! Finds the commit that the programs give beside their version.

use std::process::Command;
use std::{env, fs};

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn commit() -> Option<String> {
    // Otherwise every commit would make the tests compile again.
    if env::var("PROFILE").ok()? != "release" {
        return None;
    }
    // setup.py puts it into the sdist.
    if let Ok(recorded) = fs::read_to_string("COMMIT") {
        return Some(recorded.trim().to_owned());
    }
    // Sources without history may lie in another project's checkout.
    git(&["ls-files", "--error-unmatch", "Cargo.toml"])?;
    println!("cargo::rerun-if-changed={}", git(&["rev-parse", "--git-path", "logs/HEAD"])?);
    git(&["rev-parse", "--short", "HEAD"])
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-env=OVN_LB_COMMIT={}", commit().as_deref().unwrap_or("unknown"));
}
