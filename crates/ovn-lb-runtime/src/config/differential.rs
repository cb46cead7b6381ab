//! Holds the parser against oslo.config itself. `OSLO_PYTHON` names an interpreter that has it.

use std::fs;
use std::process::Command;

use proptest::collection::{hash_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use super::ini;
use super::store::Store;

const CASES: usize = 3000;

fn value() -> impl Strategy<Value = String> {
    const PIECES: &[&str] = &[
        "a",
        "B",
        "é",
        "7",
        "10",
        "_",
        "+",
        "True",
        "off",
        " ",
        "\t",
        "\u{a0}",
        "\x1c",
        "\x0c",
        ",",
        ",",
        "\"",
        "'",
        "#",
        ";",
        "=",
        ":",
        "[",
        "]",
        "\\",
        "$$",
        "\\$",
        "$ ",
        "${",
        "${ ",
        "}",
        ".",
        "$log_dir",
        "${log_dir}",
        "$username",
        "${neutron.password}",
        "$neutron.username",
        "$unknown",
        "$LOG_DIR",
        "$1",
    ];
    vec(select(PIECES), 0..4).prop_map(|pieces| pieces.concat())
}

fn file() -> impl Strategy<Value = String> {
    const SECTIONS: &[(&str, &[&str])] = &[
        ("DEFAULT", &["log_dir", "log_dir", "logdir", "debug", "log-dir"]),
        ("default", &["log_dir"]),
        ("neutron", &["password", "username", "user_name", "user-name", "valid_interfaces", "valid_interfaces"]),
        ("NEUTRON", &["password", "Password", "username"]),
        (" neutron", &["password"]),
        ("ovn", &["metrics_port"]),
    ];
    let section = select(SECTIONS).prop_flat_map(|(name, keys)| {
        let line = prop_oneof![
            40 => (select(keys), select(&["=", " = ", ":", "\t: "][..]), value()).prop_map(|(k, s, v)| [k, s, &v].concat()),
            4 => (select(keys), select(&["\n ", "\n\t"][..]), value()).prop_map(|(k, s, v)| [k, " = x,", s, &v].concat()),
            6 => select(&["", " ", "# c", "; a = b", "#[ovn]"][..]).prop_map(String::from),
            1 => select(&["[]", "[a] #", "= a", "a", " # c", "\u{a0}password = p"][..]).prop_map(String::from),
        ];
        vec(line, 0..5).prop_map(move |lines| format!("[{name}]\n{}\n", lines.join("\n")))
    });
    (vec(section, 0..4), select(&["\n", "\r\n", " \n", "\r"][..]))
        .prop_map(|(all, end)| all.concat().replace('\n', end))
}

/// The options of `differential.py`, in its order.
fn ours(store: &Store) -> Value {
    let text = |group, name| store.get(group, name).map(|value| json!(value.text));
    let port = store.get("ovn", "metrics_port").and_then(|value| value.integer(0..=u64::MAX));
    let values = [
        text("DEFAULT", "log_dir"),
        store.get("DEFAULT", "debug").and_then(|value| value.boolean()).map(Value::from),
        text("neutron", "password"),
        text("neutron", "username"),
        store.get("neutron", "valid_interfaces").map(|value| json!(value.list())),
        port.map(|port| port.map_or(json!(""), Value::from)),
    ];
    values.into_iter().map(|value| value.unwrap_or(json!({"error": true}))).collect()
}

#[test]
fn agrees_with_oslo_config() {
    let dir = tempfile::tempdir().unwrap();
    let variables = select(&["OS_DEFAULT__LOG_DIR", "OS_NEUTRON__PASSWORD", "OS_NEUTRON__USER_NAME"][..]);
    let strategy = (vec(file(), 1..3), hash_map(variables.prop_map(String::from), value(), 0..2));
    let mut runner = TestRunner::deterministic();
    let (mut cases, mut expected) = (Vec::new(), Vec::new());
    for case in 0..CASES {
        let (texts, env) = strategy.new_tree(&mut runner).unwrap().current();
        let paths: Vec<_> = (0..texts.len()).map(|file| dir.path().join(format!("{case}-{file}"))).collect();
        paths.iter().zip(&texts).for_each(|(path, text)| fs::write(path, text).unwrap());
        let files: Result<_, _> =
            paths.iter().zip(&texts).map(|(path, text)| ini::parse(path, text.as_ref())).collect();
        let read = files.map_or(Value::Null, |files| ours(&Store { files, env: env.clone(), ..Store::default() }));
        expected.push((read, format!("{texts:?} {env:?}")));
        cases.push((paths, env));
    }
    let list = dir.path().join("cases.json");
    fs::write(&list, json!(cases).to_string()).unwrap();

    let python = std::env::var("OSLO_PYTHON").unwrap_or("python3".into());
    let advice = format!("{python} failed; set OSLO_PYTHON to a Python that has oslo.config");
    let script = include_str!("differential.py");
    let output = Command::new(&python).args(["-X", "utf8", "-c", script]).arg(list).output().expect(&advice);
    assert!(output.status.success(), "{advice}\n{}", String::from_utf8_lossy(&output.stderr));
    let theirs: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(theirs.len(), CASES);
    assert!(theirs.iter().filter(|read| !read.is_null()).count() > CASES / 2, "too few of the files parse");
    for ((ours, case), theirs) in expected.iter().zip(&theirs) {
        assert_eq!(ours, theirs, "{case}");
    }
}
