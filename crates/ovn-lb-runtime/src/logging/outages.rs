//! Leaves out the warnings that only repeat an outage which has been announced.

use super::line::Fields;

/// The subject and the sign of each outage in progress, and the number of warnings left out for it.
#[derive(Default)]
pub(super) struct Outages(Vec<(String, String, u64)>);

impl Outages {
    /// Takes note of a line from [`Outage`](crate::outage::Outage). Returns whether it is one.
    pub fn follow(&mut self, fields: &mut Fields) -> bool {
        let Some(subject) = fields.take("outage") else { return false };
        if let Some(sign) = fields.take("sign") {
            self.0.push((subject, sign, 0));
            return true;
        }
        let left_out: u64 = self.0.extract_if(.., |(own, ..)| *own == subject).map(|(.., count)| count).sum();
        if left_out > 0 {
            fields.message += &format!("; {left_out} warnings about it were left out");
        }
        true
    }

    pub fn explain(&mut self, message: &str) -> bool {
        self.0.iter_mut().find(|(_, sign, _)| message.contains(sign.as_str())).map(|(.., count)| *count += 1).is_some()
    }
}
