//! Tracks the locks that callers want, and what the server has said about them.

use std::collections::{BTreeMap, VecDeque};

use tokio::sync::watch;

use super::message::Reply;

/// One caller's wish for a lock.
#[derive(Debug)]
pub(super) struct Claim {
    pub steal: bool,
    /// Also the claim's identity.
    pub held: watch::Sender<bool>,
}

#[derive(Debug)]
pub(super) enum Change {
    Add(String, Claim),
    Remove(String, watch::Sender<bool>),
}

/// Sends a method with a lock's name and returns the request's id, or `None` if nothing was sent.
pub(super) trait Ask: FnMut(&'static str, &str) -> Option<u64> {}
impl<F: FnMut(&'static str, &str) -> Option<u64>> Ask for F {}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Request {
    #[default]
    None,
    /// Until this reply comes, notifications are about an earlier request for the same name.
    Sent(u64),
    Accepted,
}

/// The server allows one request per name and connection, so only the first claim is put to it.
#[derive(Debug, Default)]
struct Entry {
    claims: VecDeque<Claim>,
    request: Request,
}

impl Entry {
    fn set_held(&self, held: bool) {
        if let Some(claim) = self.claims.front() {
            claim.held.send_if_modified(|value| std::mem::replace(value, held) != held);
        }
    }

    fn withdraw(&mut self, name: &str, ask: &mut impl Ask) {
        self.set_held(false);
        if std::mem::take(&mut self.request) != Request::None {
            ask("unlock", name);
        }
    }

    fn submit(&mut self, name: &str, may_steal: bool, ask: &mut impl Ask) {
        if let (Some(claim), Request::None) = (self.claims.front(), self.request) {
            let method = if claim.steal && may_steal { "steal" } else { "lock" };
            self.request = ask(method, name).map_or(Request::None, Request::Sent);
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Locks(BTreeMap<String, Entry>);

impl Locks {
    pub(super) fn change(&mut self, change: Change, mut ask: impl Ask) {
        match change {
            Change::Add(name, claim) => {
                let entry = self.0.entry(name.clone()).or_default();
                if claim.steal {
                    entry.withdraw(&name, &mut ask);
                    entry.claims.push_front(claim);
                } else {
                    entry.claims.push_back(claim);
                }
                entry.submit(&name, true, &mut ask);
            }
            Change::Remove(name, held) => {
                let Some(entry) = self.0.get_mut(&name) else { return };
                if entry.claims.front().is_some_and(|claim| claim.held.same_channel(&held)) {
                    entry.withdraw(&name, &mut ask);
                }
                entry.claims.retain(|claim| !claim.held.same_channel(&held));
                entry.submit(&name, false, &mut ask);
                if entry.claims.is_empty() {
                    self.0.remove(&name);
                }
            }
        }
    }

    pub(super) fn connected(&mut self, mut ask: impl Ask) {
        for (name, entry) in &mut self.0 {
            entry.submit(name, true, &mut ask);
        }
    }

    pub(super) fn disconnected(&mut self) {
        for entry in self.0.values_mut() {
            entry.set_held(false);
            entry.request = Request::None;
        }
    }

    /// Takes a reply that may or may not be to one of our current requests.
    pub(super) fn reply(&mut self, id: u64, reply: &Reply) {
        let Some((name, entry)) = self.0.iter_mut().find(|(_, entry)| entry.request == Request::Sent(id)) else {
            return;
        };
        if let Reply::Error(error) = reply {
            tracing::warn!(lock = name, %error, "the server refused a lock request");
            entry.request = Request::None;
        } else {
            entry.request = Request::Accepted;
            entry.set_held(matches!(reply, Reply::Object(text) if says_locked(text)));
        }
    }

    pub(super) fn granted(&mut self, name: &str) {
        if let Some(entry) = self.accepted(name) {
            entry.set_held(true);
        }
    }

    /// The server forgets an owner that had itself stolen the lock, so queue again. Stealing back would never end.
    pub(super) fn stolen(&mut self, name: &str, mut ask: impl Ask) {
        if let Some(entry) = self.accepted(name) {
            entry.withdraw(name, &mut ask);
            entry.submit(name, false, &mut ask);
        }
    }

    fn accepted(&mut self, name: &str) -> Option<&mut Entry> {
        self.0.get_mut(name).filter(|entry| entry.request == Request::Accepted)
    }
}

fn says_locked(result: &str) -> bool {
    serde_json::from_str::<serde_json::Value>(result).is_ok_and(|result| result["locked"] == true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn news_of_a_dropped_claim_does_not_reach_its_successor() {
        let mut sent = Vec::new();
        let mut ask = |method: &'static str, _: &str| {
            sent.push(method);
            Some(sent.len() as u64)
        };
        let (old, new, mut locks) = (watch::Sender::new(false), watch::Sender::new(false), Locks::default());
        locks.change(Change::Add("a".into(), Claim { steal: false, held: old.clone() }), &mut ask);
        locks.change(Change::Remove("a".into(), old), &mut ask);
        locks.change(Change::Add("a".into(), Claim { steal: false, held: new.clone() }), &mut ask);
        assert_eq!(sent, ["lock", "unlock", "lock"]);

        locks.reply(1, &Reply::Object(r#"{"locked":true}"#.into()));
        locks.granted("a");
        assert!(!*new.borrow());
        locks.reply(3, &Reply::Object(r#"{"locked":false}"#.into()));
        locks.granted("a");
        assert!(*new.borrow());
    }
}
