use std::time::Duration;

use futures::FutureExt;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixListener;

use crate::openstack::resident::ResidentReporter;
use crate::openstack::socket::{SocketError, frame};

const LONG: Duration = Duration::from_secs(30);
const READY: &str = r#"{"ready":true}"#;

fn listen() -> (TempDir, ResidentReporter, UnixListener) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("ovn-reporter.sock");
    (dir, ResidentReporter::new(Some(path.clone())), UnixListener::bind(path).unwrap())
}

/// Returns as much of a message of four bytes as came.
async fn serve(listener: &UnixListener, greeting: &str, reply: Option<&str>) -> String {
    let (mut stream, _) = listener.accept().await.unwrap();
    stream.write_all(&frame(greeting.as_bytes())).await.unwrap();
    let mut heard = String::new();
    (&mut stream).take(4).read_to_string(&mut heard).await.unwrap();
    if let Some(reply) = reply {
        stream.write_all(&frame(reply.as_bytes())).await.unwrap();
    }
    heard
}

#[tokio::test]
async fn a_ready_reporter_takes_the_message() {
    let (_dir, reporter, listener) = listen();
    let reply = r#"{"status_code":500}"#;
    let outcome = tokio::join!(reporter.exchange(b"{}", LONG), serve(&listener, READY, Some(reply)));
    assert_eq!(outcome, (Some(Ok(reply.into())), "2\n{}".into()));
}

#[tokio::test]
async fn any_other_reporter_is_told_nothing() {
    let (_dir, reporter, listener) = listen();
    for greeting in [r#"{"ready":false,"cause":"no database"}"#, "{}", "text"] {
        let outcome = tokio::join!(reporter.exchange(b"{}", LONG), serve(&listener, greeting, None));
        assert_eq!(outcome, (None, String::new()));
    }
    drop(listener);
    assert_eq!(reporter.exchange(b"{}", LONG).await, None);
    assert_eq!(ResidentReporter::new(None).exchange(b"{}", LONG).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_silent_reporter_is_told_nothing_and_waited_for_once() {
    let (_dir, reporter, listener) = listen();
    assert_eq!(reporter.exchange(b"{}", LONG).await, None);
    assert_eq!(listener.accept().await.unwrap().0.read_to_end(&mut Vec::new()).await.unwrap(), 0);
    assert_eq!(reporter.exchange(b"{}", LONG).now_or_never(), Some(None));

    tokio::time::advance(LONG).await;
    tokio::time::resume();
    let (outcome, _) = tokio::join!(reporter.exchange(b"{}", LONG), serve(&listener, READY, Some("{}")));
    assert_eq!(outcome, Some(Ok(b"{}".into())));
}

#[tokio::test]
async fn only_the_reporters_own_word_makes_a_written_message_unsent() {
    let (_dir, reporter, listener) = listen();
    let (outcome, _) = tokio::join!(reporter.exchange(b"{}", LONG), serve(&listener, READY, None));
    assert!(matches!(outcome, Some(Err(SocketError::Unknown(_)))), "{outcome:?}");

    let (_dir, reporter, listener) = listen();
    let late = Some(r#"{"status_code":408}"#);
    let (outcome, _) = tokio::join!(reporter.exchange(b"{}", LONG), serve(&listener, READY, late));
    assert!(matches!(outcome, Some(Err(SocketError::NotSent { .. }))), "{outcome:?}");
    assert_eq!(reporter.exchange(b"{}", LONG).now_or_never(), Some(None));
}
