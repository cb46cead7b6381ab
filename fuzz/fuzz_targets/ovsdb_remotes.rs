//! Remotes that parse print as text that parses to the same remotes.

#![no_main]

use ovsdb_proto::Remotes;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(remotes) = text.parse::<Remotes>() {
        assert_eq!(remotes.to_string().parse(), Ok(remotes));
    }
});
