//! No text reaches a panic in the schema parser.

#![no_main]

use ovsdb_proto::Schema;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // The second form takes the fuzzer straight to column types, where most of the grammar is.
    let wrapped = format!(r#"{{"name":"D","tables":{{"T":{{"columns":{{"c":{{"type":{text}}}}}}}}}}}"#);
    for json in [text, &wrapped] {
        if let Ok(schema) = Schema::parse(json) {
            assert!(!schema.allows("T", "c", "a") || schema.has_column("T", "c"));
        }
    }
});
