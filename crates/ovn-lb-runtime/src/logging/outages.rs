//! Leaves out the warnings that only repeat an outage which has been announced.

use super::line::Fields;

struct Announced {
    subject: String,
    peer: String,
    /// The warnings that were left out for it.
    left_out: u64,
}

/// The outages in progress.
#[derive(Default)]
pub(super) struct Outages(Vec<Announced>);

impl Outages {
    /// Takes note of a line from [`Outage`](crate::outage::Outage). Returns whether it is one.
    pub fn follow(&mut self, fields: &mut Fields, peer: Option<&str>) -> bool {
        let Some(subject) = fields.take("outage") else { return false };
        if let Some(peer) = peer {
            self.0.push(Announced { subject, peer: peer.into(), left_out: 0 });
            return true;
        }
        let left_out: u64 = self.0.extract_if(.., |outage| outage.subject == subject).map(|it| it.left_out).sum();
        if left_out > 0 {
            fields.message += &format!("; {left_out} warnings about it were left out");
        }
        true
    }

    /// Returns whether the peer's outage has been announced, and then counts a warning about it.
    pub fn explain(&mut self, peer: Option<&str>) -> bool {
        let Some(outage) = self.0.iter_mut().find(|outage| Some(outage.peer.as_str()) == peer) else { return false };
        outage.left_out += 1;
        true
    }
}
