//! Finds the status in a member's HTTP reply.

/// The most that may come before the end of the final status line.
const LIMIT: usize = 8192;

#[derive(Default)]
pub struct Reply {
    unread: Vec<u8>,
    size: usize,
}

impl Reply {
    /// Takes more of the reply. Returns the status once it is known.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<Option<u16>, &'static str> {
        self.unread.extend(bytes.iter().take(LIMIT - self.size));
        self.size = self.size.saturating_add(bytes.len()).min(LIMIT);
        loop {
            let mut headers = [httparse::EMPTY_HEADER; 32];
            let mut head = httparse::Response::new(&mut headers);
            let mut parser = httparse::ParserConfig::default();
            parser.allow_multiple_spaces_in_response_status_delimiters(true);
            let outcome = parser.parse_response(&mut head, &self.unread);
            match (head.code, outcome) {
                // An interim reply, such as 103 Early Hints, comes before the one that counts.
                (Some(100 | 102..=199), Ok(httparse::Status::Complete(size))) => drop(self.unread.drain(..size)),
                (Some(100 | 102..=199), Err(_)) => return Err("the reply is not HTTP"),
                // The headers do not matter, nor whether they are sound.
                (Some(status @ (101 | 200..)), _) if head.reason.is_some() => return Ok(Some(status)),
                (_, Ok(httparse::Status::Partial)) if self.size < LIMIT => return Ok(None),
                (_, Ok(httparse::Status::Partial)) => return Err("the reply is too long"),
                _ => return Err("the reply is not HTTP"),
            }
        }
    }
}
