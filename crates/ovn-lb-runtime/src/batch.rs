//! Lets callers that are ready at the same time share one transaction or message.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

struct Waiting<Item, Outcome> {
    item: Item,
    weight: usize,
    reply: oneshot::Sender<Outcome>,
}

/// There is no task of its own: whichever caller gets a turn sends everybody's items.
pub(crate) struct Batcher<Item, Outcome> {
    waiting: Mutex<VecDeque<Waiting<Item, Outcome>>>,
    turns: Semaphore,
    capacity: usize,
}

impl<Item, Outcome> Batcher<Item, Outcome> {
    /// Up to `parallel` batches are under way, each up to a weight of `capacity` unless it has one item only.
    pub fn new(parallel: usize, capacity: usize) -> Self {
        Self { waiting: Mutex::default(), turns: Semaphore::new(parallel), capacity }
    }

    /// `send` returns one outcome for each item. `None` means that the caller who was sending this one was cancelled.
    pub async fn submit<Sending: Future<Output = Vec<Outcome>>>(
        &self,
        item: Item,
        weight: usize,
        send: impl Fn(Vec<Item>) -> Sending,
    ) -> Option<Outcome> {
        let (reply, mut outcome) = oneshot::channel();
        self.waiting.lock().push_back(Waiting { item, weight, reply });
        // The other jobs of this task get to add theirs.
        tokio::task::yield_now().await;
        loop {
            let turn = tokio::select! {
                biased;
                outcome = &mut outcome => return outcome.ok(),
                turn = self.turns.acquire() => turn,
            };
            let (items, replies) = self.take();
            if items.is_empty() {
                drop(turn);
                return outcome.await.ok();
            }
            for (reply, outcome) in replies.into_iter().zip(Box::pin(send(items)).await) {
                let _ = reply.send(outcome);
            }
        }
    }

    fn take(&self) -> (Vec<Item>, Vec<oneshot::Sender<Outcome>>) {
        let (mut waiting, mut batch, mut weight) = (self.waiting.lock(), Vec::new(), 0);
        while let Some(next) = waiting.pop_front() {
            if !batch.is_empty() && weight + next.weight > self.capacity {
                waiting.push_front(next);
                break;
            }
            if !next.reply.is_closed() {
                weight += next.weight;
                batch.push((next.item, next.reply));
            }
        }
        batch.into_iter().unzip()
    }
}

#[cfg(test)]
mod tests;
