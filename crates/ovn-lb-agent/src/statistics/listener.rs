//! The port that faces the compute nodes. Nothing is parsed before its signature has been checked.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ovn_lb_runtime::sealed::{self, Key, Purpose};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, warn};

use super::Books;

/// Well below the usual limit of open files, which driver calls need too.
const MAX_CONNECTIONS: usize = 256;
/// A meter makes one connection at a time, and two in an interval.
const MAX_OPEN_FROM_ONE: usize = 4;
const MAX_FROM_ONE_IN_A_SECOND: u32 = 10;
const TIMEOUT: Duration = Duration::from_secs(5);
const WARN_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Caller {
    /// Each open connection holds a clone.
    open: Arc<()>,
    this_second: u32,
}

struct Callers {
    known: HashMap<IpAddr, Caller>,
    second_began: Instant,
}

impl Callers {
    fn admit(&mut self, address: IpAddr, now: Instant) -> Option<Arc<()>> {
        if now >= self.second_began + Duration::from_secs(1) {
            self.second_began = now;
            self.known.retain(|_, caller| Arc::strong_count(&caller.open) > 1);
            self.known.values_mut().for_each(|caller| caller.this_second = 0);
        }
        let caller = self.known.entry(address).or_default();
        caller.this_second = caller.this_second.saturating_add(1);
        let is_modest =
            caller.this_second <= MAX_FROM_ONE_IN_A_SECOND && Arc::strong_count(&caller.open) <= MAX_OPEN_FROM_ONE;
        is_modest.then(|| caller.open.clone())
    }
}

pub(crate) async fn serve(listener: TcpListener, keys: Arc<[Key]>, books: Arc<Books>) {
    let mut callers = Callers { known: HashMap::new(), second_began: Instant::now() };
    let (mut exchanges, mut warned_at) = (JoinSet::new(), None::<Instant>);
    loop {
        tokio::select! {
            accepted = listener.accept(), if exchanges.len() < MAX_CONNECTIONS => {
                let Ok((stream, peer)) = accepted else {
                    sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let Some(place) = callers.admit(peer.ip(), Instant::now()) else { continue };
                let (keys, books) = (keys.clone(), books.clone());
                exchanges.spawn(async move {
                    let outcome = timeout(TIMEOUT, exchange(stream, &keys, &books)).await;
                    drop(place);
                    outcome.unwrap_or_else(|late| Err(late.into())).map_err(|cause| (peer.ip(), cause))
                });
            }
            Some(ended) = exchanges.join_next() => match ended {
                // Strangers must not fill the log.
                Ok(Err((peer, cause))) if warned_at.is_none_or(|at| at.elapsed() >= WARN_EVERY) => {
                    warned_at = Some(Instant::now());
                    warn!("refused a meter's message from {peer}: {cause}");
                }
                Ok(Err((peer, cause))) => debug!("refused a meter's message from {peer}: {cause}"),
                _ => {}
            },
        }
    }
}

async fn exchange(mut stream: TcpStream, keys: &[Key], books: &Books) -> io::Result<()> {
    let opened = sealed::receive(&mut stream, Purpose::Message, keys).await?;
    // The parser's own words may quote the message.
    let message = serde_json::from_slice(&opened.body).map_err(|_| io::Error::other("this release cannot read it"))?;
    let receipt = serde_json::to_vec(&books.receive(message))?;
    opened.key.send(&mut stream, Purpose::Receipt(&opened.signature), &receipt).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_gets_few_connections_and_takes_none_from_another() {
        let (start, [flood, meter]) = (Instant::now(), [[192, 0, 2, 1], [192, 0, 2, 2]].map(IpAddr::from));
        let mut callers = Callers { known: HashMap::new(), second_began: start };
        assert_eq!((0..100).filter_map(|_| callers.admit(flood, start)).count(), 10);
        let later = start + Duration::from_secs(1);
        let held: Vec<_> = (0..100).filter_map(|_| callers.admit(flood, later)).collect();
        assert_eq!(held.len(), 4);
        assert!(callers.admit(flood, later + Duration::from_secs(1)).is_none());
        assert!(callers.admit(meter, later + Duration::from_secs(1)).is_some());
    }
}
