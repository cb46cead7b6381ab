//! Finds the JSON objects in a byte stream that has neither lengths nor delimiters.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use tokio_util::codec::Decoder;

use super::BIG_FRAME;

/// Real messages nest about ten deep.
const MAX_DEPTH: usize = 64;

#[derive(Debug, thiserror::Error)]
pub(super) enum FrameError {
    #[error("a message is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("a message is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("the peer does not speak JSON-RPC (it sent byte {0:#04x}); check the port, and tcp: against ssl:")]
    NotAnObject(u8),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Keeps its place between calls, so each byte is looked at once. Checking the syntax is left to the parser.
#[derive(Debug)]
pub(super) struct Codec {
    max_frame: usize,
    /// One past the end of the buffer if that ends in a backslash: the escaped byte is skipped unseen.
    offset: usize,
    depth: usize,
    in_string: bool,
}

impl Codec {
    pub(super) fn new(max_frame: usize) -> Self {
        Self { max_frame, offset: 0, depth: 0, in_string: false }
    }

    /// The length of the object that `bytes` starts with, once it is complete.
    fn scan(&mut self, bytes: &[u8]) -> Result<Option<usize>, FrameError> {
        let mut offset = self.offset;
        while offset < bytes.len() {
            if self.in_string {
                let Some(distance) = memchr::memchr2(b'"', b'\\', &bytes[offset..]) else {
                    offset = bytes.len();
                    break;
                };
                offset += distance;
                self.in_string = bytes[offset] == b'\\';
                offset += if self.in_string { 2 } else { 1 };
                continue;
            }
            match bytes[offset] {
                b'"' => self.in_string = true,
                b'{' | b'[' if self.depth == MAX_DEPTH => return Err(FrameError::TooDeep),
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth > 1 => self.depth -= 1,
                b'}' | b']' => {
                    *self = Self::new(self.max_frame);
                    return Ok(Some(offset + 1));
                }
                _ => {}
            }
            offset += 1;
        }
        self.offset = offset;
        Ok(None)
    }
}

impl Decoder for Codec {
    type Item = Bytes;
    type Error = FrameError;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>, FrameError> {
        if self.offset == 0 {
            buffer.advance(buffer.len() - buffer.trim_ascii_start().len());
            match buffer.first() {
                None => return Ok(None),
                Some(b'{') => {}
                Some(&other) => return Err(FrameError::NotAnObject(other)),
            }
        }
        match self.scan(&buffer[..buffer.len().min(self.max_frame)])? {
            Some(length) => Ok(Some(take(buffer, length))),
            None if buffer.len() >= self.max_frame => Err(FrameError::TooLarge(self.max_frame)),
            None => Ok(None),
        }
    }
}

/// Removes a frame without sharing its allocation with the buffer, which would keep a snapshot's memory for good.
/// Of a big frame and what follows it, only the smaller is copied.
fn take(buffer: &mut BytesMut, length: usize) -> Bytes {
    if length >= BIG_FRAME && length >= buffer.len() - length {
        let rest = BytesMut::from(&buffer[length..]);
        buffer.truncate(length);
        return std::mem::replace(buffer, rest).freeze();
    }
    let frame = Bytes::copy_from_slice(&buffer[..length]);
    buffer.advance(length);
    frame
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    fn decode(input: &[u8], chunk: usize, max_frame: usize) -> Result<Vec<Bytes>, String> {
        let (mut codec, mut buffer, mut frames) = (Codec::new(max_frame), BytesMut::new(), Vec::new());
        for piece in input.chunks(chunk) {
            buffer.extend_from_slice(piece);
            while let Some(frame) = codec.decode(&mut buffer).map_err(|error| error.to_string())? {
                frames.push(frame);
            }
        }
        Ok(frames)
    }

    fn object() -> impl Strategy<Value = String> {
        let text = r#"[\\"{}\[\]é🦀\n u0]{0,8}"#;
        let leaf = prop_oneof![any::<i64>().prop_map(Value::from), text.prop_map(Value::from)];
        let value = leaf.prop_recursive(4, 24, 4, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((text, inner), 0..4).prop_map(Value::from_iter),
            ]
        });
        value.prop_map(|value| json!({ "params": value }).to_string())
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7047),
            failure_persistence: None,
            ..ProptestConfig::with_cases(128)
        })]

        #[test]
        fn frames_survive_every_split(objects in prop::collection::vec(object(), 1..4), gap in "[ \n]{0,2}") {
            let input = objects.join(&gap);
            for chunk in 1..=input.len() {
                prop_assert_eq!(decode(input.as_bytes(), chunk, usize::MAX).unwrap(), objects.clone());
            }
        }

        #[test]
        fn splits_do_not_change_what_garbage_gives(input in r#"\{[\\"{}\[\] a]{0,40}"#, limit in 0..48usize) {
            prop_assert_eq!(decode(input.as_bytes(), 1, limit), decode(input.as_bytes(), 64, limit));
        }
    }

    #[test]
    fn the_size_limit_is_exact() {
        assert_eq!(decode(br#"{"a":1}{"a":2}"#, 64, 7).unwrap().len(), 2);
        assert!(decode(br#"{"a":1}"#, 64, 6).unwrap_err().contains("limit of 6 bytes"));
    }

    #[test]
    fn the_depth_limit_is_exact() {
        let nested = |depth: usize| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
        assert!(decode(nested(MAX_DEPTH).as_bytes(), 7, 1024).is_ok());
        assert!(decode(nested(MAX_DEPTH + 1).as_bytes(), 7, 1024).unwrap_err().contains("nested"));
    }

    #[test]
    fn another_protocol_is_refused_at_its_first_byte() {
        assert!(decode(b"H", 1, 1024).unwrap_err().contains("does not speak JSON-RPC"));
    }

    #[test]
    fn a_big_frame_takes_its_memory_along() {
        let mut buffer = BytesMut::from(format!(r#"{{"a":"{}"}}{{"b""#, "x".repeat(1 << 20)).as_bytes());
        let start = buffer.as_ptr();
        let frame = Codec::new(usize::MAX).decode(&mut buffer).unwrap().unwrap();
        assert!(frame.as_ptr() == start && frame.is_unique());
        assert!(buffer == br#"{"b""#[..] && buffer.capacity() < 1024);
    }
}
