//! The wire form of values and updates.

use ovsdb_proto::{Atom, Datum, RowUpdate, Updates, Uuid};
use serde_json::json;

const ID: &str = "00000000-0000-0000-0000-000000000007";

#[test]
fn values_go_both_ways() {
    for (datum, wire) in [
        (Datum::from("a"), json!("a")),
        (Datum::from(-7), json!(-7)),
        (Datum::from(true), json!(true)),
        (Atom::Real(0.5).into(), json!(0.5)),
        (Uuid::from_u128(7).into(), json!(["uuid", ID])),
        (Atom::NamedUuid("x".into()).into(), json!(["named-uuid", "x"])),
        (Datum::Set(vec![]), json!(["set", []])),
        (Datum::set(["set", "map"]), json!(["set", ["set", "map"]])),
        (Datum::map([("k", Uuid::from_u128(7))]), json!(["map", [["k", ["uuid", ID]]]])),
    ] {
        assert_eq!(serde_json::to_value(&datum).unwrap(), wire);
        assert_eq!(serde_json::from_str::<Datum>(&wire.to_string()).unwrap(), datum);
    }
    assert_eq!(serde_json::from_str::<Datum>(r#"["set",["a"]]"#).unwrap(), "a".into());
}

#[test]
fn malformed_values_are_errors() {
    for text in ["null", "{}", "[]", r#"["set"]"#, r#"["set",[],1]"#, r#"["uuid","x"]"#, r#"["set",[["set",[]]]]"#] {
        assert!(serde_json::from_str::<Datum>(text).is_err(), "{text}");
    }
}

#[test]
fn each_kind_of_row_update_is_read() {
    let row = || [("a".to_owned(), Datum::from(1))].into();
    for (wire, expected) in [
        (json!({"initial": {"a": 1}}), Some(RowUpdate::Insert(row()))),
        (json!({"insert": {"a": 1}}), Some(RowUpdate::Insert(row()))),
        (json!({"modify": {"a": 1}}), Some(RowUpdate::Modify(row()))),
        (json!({"delete": null}), Some(RowUpdate::Delete)),
        (json!({}), None),
        (json!({"new": {}}), None),
        (json!({"delete": null, "insert": {}}), None),
    ] {
        let mut seen = None;
        let result = Updates::from_json(&json!({"T": {ID: wire}}).to_string()).for_each(|table, uuid, update| {
            assert_eq!((table, uuid), ("T", Uuid::from_u128(7)));
            seen = Some(update);
        });
        assert_eq!((result.is_ok(), seen), (expected.is_some(), expected));
    }
}
