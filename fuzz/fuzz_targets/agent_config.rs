//! No configuration file upsets its parser, and every refusal says something.

#![no_main]

use ovn_lb_runtime::config::Config;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(error) = Config::from_text(bytes) {
        assert!(!error.to_string().is_empty());
    }
});
