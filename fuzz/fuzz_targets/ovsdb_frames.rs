//! Framing does not depend on how the input is split, and no frame upsets the message parser.

#![no_main]

use ovsdb_proto::fuzzing::{frames, message};

const MAX_FRAME: usize = 2048;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let whole = frames(input, input.len(), MAX_FRAME);
    for chunk in [1, 7] {
        assert_eq!(frames(input, chunk, MAX_FRAME), whole);
    }
    whole.0.iter().for_each(message);
});
