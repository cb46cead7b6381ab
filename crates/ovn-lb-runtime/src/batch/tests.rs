use std::time::Duration;

use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// Items are their own weights. A batch takes ten seconds, and doubles them.
struct Doubler {
    batcher: Batcher<usize, usize>,
    batches: Mutex<Vec<Vec<usize>>>,
}

impl Doubler {
    fn new() -> Self {
        Self { batcher: Batcher::new(1, 10), batches: Mutex::default() }
    }

    async fn submit(&self, item: usize) -> Option<usize> {
        let send = |items: Vec<usize>| async {
            self.batches.lock().push(items.clone());
            sleep(10 * SECOND).await;
            items.into_iter().map(|item| 2 * item).collect()
        };
        self.batcher.submit(item, item, send).await
    }
}

#[tokio::test(start_paused = true)]
async fn callers_share_batches_up_to_the_capacity_and_get_their_own_outcomes() {
    let (doubler, items) = (Doubler::new(), [1, 4, 5, 2, 30, 3]);
    assert_eq!(join_all(items.map(|item| doubler.submit(item))).await, items.map(|item| Some(2 * item)));
    assert_eq!(*doubler.batches.lock(), [vec![1, 4, 5], vec![2], vec![30], vec![3]]);
}

#[tokio::test(start_paused = true)]
async fn the_item_of_a_caller_that_left_is_not_sent() {
    let doubler = Doubler::new();
    let (first, impatient, last) =
        tokio::join!(biased; doubler.submit(10), timeout(SECOND, doubler.submit(1)), doubler.submit(2));
    assert_eq!((first, impatient.ok(), last), (Some(20), None, Some(4)));
    assert_eq!(*doubler.batches.lock(), [[10], [2]]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_sender_fails_its_own_batch_only() {
    let doubler = Doubler::new();
    let (sender, passenger, next) =
        tokio::join!(biased; timeout(SECOND, doubler.submit(4)), doubler.submit(6), doubler.submit(3));
    assert_eq!((sender.ok(), passenger, next), (None, None, Some(6)));
}
