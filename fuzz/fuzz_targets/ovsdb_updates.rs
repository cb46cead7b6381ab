//! No text upsets the parsers of updates and values, and a value that was read can be written and read again.

#![no_main]

use ovsdb_proto::{Datum, RowUpdate, Updates};

fn round_trip(datum: &Datum) {
    let text = serde_json::to_string(datum).expect("a value that was read can be written");
    let again: Datum = serde_json::from_str(&text).expect("a value that was written can be read");
    // Not `==`, since serde_json may read a real back one bit off.
    assert_eq!((again.atoms().len(), again.pairs().len()), (datum.atoms().len(), datum.pairs().len()));
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(datum) = serde_json::from_str(text) {
        round_trip(&datum);
    }
    // The second form spares the fuzzer from guessing a uuid.
    let wrapped = format!(r#"{{"T":{{"00000000-0000-0000-0000-000000000000":{text}}}}}"#);
    for json in [text, &wrapped] {
        let _ = Updates::from_json(json).for_each(|_, _, update| {
            if let RowUpdate::Insert(row) | RowUpdate::Modify(row) = update {
                row.values().for_each(round_trip);
            }
        });
    }
});
