use std::fs;
use std::path::Path;
use std::time::Duration;

use super::*;
use crate::errors::Peer;

/// The lines of the log file after `work`.
fn logged(config: LogConfig, work: impl FnOnce(&Path)) -> Vec<String> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("program.log");
    let config = LogConfig { dir: Some(dir.path().into()), ..config };
    tracing::subscriber::with_default(subscriber(&config, "program", Stream::Stdout).unwrap(), || work(&path));
    fs::read_to_string(path).unwrap().lines().map(String::from).collect()
}

#[test]
fn a_line_carries_the_ids_of_its_spans_and_stays_one_line() {
    let lines = logged(LogConfig::default(), |_| {
        let outer = tracing::info_span!("request", request_id = tracing::field::Empty).entered();
        outer.record("request_id", "req-1");
        let _inner = tracing::info_span!("work", loadbalancer = %"lb-1").entered();
        tracing::debug!("hidden");
        tracing::warn!(target: "ovn_x", port = 80, "a\nb\x1b\u{2028}");
    });
    let [line] = &lines[..] else { panic!("{lines:?}") };
    let (time, rest) = line.split_at(23);
    assert!(time.parse::<jiff::civil::DateTime>().is_ok(), "{time}");
    assert_eq!(rest, format!(r" {} WARNING ovn_x [req-1 lb-1] a\nb\u{{1b}}\u{{2028}} port=80", std::process::id()));
}

#[test]
fn json_with_debug_leaves_out_the_dependencies() {
    let lines = logged(LogConfig { json: true, debug: true, ..LogConfig::default() }, |_| {
        tracing::debug!(target: "hyper_util", "noise");
        tracing::debug!(loadbalancer = "lb-1", "a\n\u{85}");
    });
    let line: serde_json::Value = serde_json::from_str(&lines.concat()).unwrap();
    assert_eq!((&line["message"], &line["context"]["loadbalancer"]), (&"a\n\u{85}".into(), &"lb-1".into()));
}

#[test]
fn the_file_is_reopened_after_rotation() {
    let lines = logged(LogConfig::default(), |path| {
        tracing::info!("before");
        fs::rename(path, path.with_extension("1")).unwrap();
        tracing::info!("after");
    });
    assert!(matches!(&lines[..], [only] if only.ends_with("[- -] after")), "{lines:?}");
}

#[test]
fn a_fault_is_written_once_for_each_load_balancer() {
    let lines = logged(LogConfig::default(), |_| {
        for (request_id, loadbalancer) in ["a", "a", "b", "a"].into_iter().enumerate() {
            tracing::error!(request_id, loadbalancer, "broken");
        }
    });
    assert_eq!(lines.len(), 2);
}

#[test]
fn an_outage_is_one_line_at_its_start_and_one_at_its_end() {
    let lines = logged(LogConfig::default(), |_| {
        let outage = crate::outage::Outage::of("Octavia's API");
        outage.failed(Peer::Octavia, &"Octavia: GET /a: HTTP 500", 3);
        outage.worked();
        for loadbalancer in 0..100 {
            let cause = format!("Octavia: GET /{loadbalancer}: refused");
            outage.failed(Peer::Octavia, &cause, 1);
            tracing::warn!(loadbalancer, peer = "Octavia", "cannot repair: {cause}");
        }
        tracing::warn!(peer = "Neutron", "something else");
        outage.worked();
        outage.worked();
        tracing::warn!(peer = "Octavia", "cannot repair: Octavia: GET /a: HTTP 500");
    });
    let messages: Vec<_> = lines.iter().map(|line| line.split_once("] ").unwrap().1).collect();
    let end = "Octavia's API works again, 0 s after it first failed; 100 warnings about it were left out";
    let start = "Octavia's API cannot be used: Octavia: GET /0: refused";
    assert_eq!(messages, [start, "something else", end, "cannot repair: Octavia: GET /a: HTTP 500"]);
}

#[test]
fn repeats_are_counted_in_bounded_memory() {
    let (mut repeats, start) = (Repeats::default(), Instant::now());
    let outcomes = [0, 1, 59, 60, 61].map(|seconds| repeats.admit("x", start + Duration::from_secs(seconds)));
    assert_eq!(outcomes, [Some(0), None, None, Some(2), None]);
    assert!((0..3 * repeats::CAPACITY).all(|message| repeats.admit(message, start) == Some(0)));
    assert!(repeats.0.len() <= repeats::CAPACITY);
}
