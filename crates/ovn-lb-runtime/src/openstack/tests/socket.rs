use std::path::PathBuf;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixSocket};

use crate::openstack::socket::{SocketError, exchange};

const LONG: Duration = Duration::from_secs(30);
const SHORT: Duration = Duration::from_millis(200);

fn listen() -> (TempDir, PathBuf, UnixListener) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("get.sock");
    let socket = UnixSocket::new_stream().unwrap();
    socket.bind(&path).unwrap();
    (dir, path, socket.listen(1).unwrap())
}

async fn answer(listener: &UnixListener, reply: &str) {
    let (mut stream, _) = listener.accept().await.unwrap();
    let mut request = [0; 4];
    stream.read_exact(&mut request).await.unwrap();
    assert_eq!(&request, b"2\n{}");
    stream.write_all(reply.as_bytes()).await.unwrap();
}

#[tokio::test]
async fn a_damaged_reply_leaves_the_outcome_unknown() {
    let (dir, path, listener) = listen();
    for reply in ["", "x\n", "5\nab", "99999999999\n", "11111111111111111111111111111"] {
        let (outcome, ()) = tokio::join!(exchange(&path, b"{}".into(), LONG), answer(&listener, reply));
        assert!(matches!(outcome, Err(SocketError::Unknown(_))), "{outcome:?}");
    }
    assert!(matches!(exchange(&dir.path().join("none"), b"{}".into(), LONG).await, Err(SocketError::NotSent { .. })));
}

#[tokio::test]
async fn a_full_backlog_is_waited_out() {
    let (_dir, path, listener) = listen();
    let calls =
        |timeout| futures::future::join_all((0..6).map(|_| &path).map(move |p| exchange(p, b"{}".into(), timeout)));
    let server = async {
        tokio::time::sleep(SHORT).await;
        for _ in 0..6 {
            answer(&listener, "2\n[]").await;
        }
    };
    assert_eq!(tokio::join!(calls(LONG), server).0, vec![Ok(b"[]".to_vec()); 6]);

    let outcomes = calls(SHORT).await;
    assert!(outcomes.iter().any(|outcome| matches!(outcome, Err(SocketError::Unknown(_)))));
    assert!(outcomes.iter().any(|outcome| matches!(outcome, Err(SocketError::NotSent { .. }))));
}

#[tokio::test]
async fn an_abandoned_request_still_arrives_whole() {
    let (_dir, path, listener) = listen();
    let size = 20_000_000;
    let mut stream = tokio::select! {
        outcome = exchange(&path, vec![b' '; size], LONG) => panic!("{outcome:?}"),
        accepted = listener.accept() => accepted.unwrap().0,
    };
    assert_eq!(stream.read_to_end(&mut Vec::new()).await.unwrap(), "20000000\n".len() + size);
}
