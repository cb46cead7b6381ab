//! Entry points to the private parsers, for the fuzz targets. They may change in any release.

use bytes::{Bytes, BytesMut};
use tokio_util::codec::Decoder;

use super::codec::Codec;
use super::message::Message;
use super::server::Status;
use super::transaction;
use crate::Updates;

/// The frames in `input` when it arrives `chunk` bytes at a time, and the error that ended them.
pub fn frames(input: &[u8], chunk: usize, max_frame: usize) -> (Vec<Bytes>, Option<String>) {
    let (mut codec, mut buffer, mut frames) = (Codec::new(max_frame), BytesMut::new(), Vec::new());
    for piece in input.chunks(chunk.max(1)) {
        buffer.extend_from_slice(piece);
        while let Some(result) = codec.decode(&mut buffer).transpose() {
            match result {
                Ok(frame) => frames.push(frame),
                Err(error) => return (frames, Some(error.to_string())),
            }
        }
    }
    (frames, None)
}

/// Reads a frame as a session would.
pub fn message(frame: &Bytes) {
    match Message::parse(frame) {
        Ok(Message::Reply { id, reply }) => drop(transaction::judge(reply, usize::from(id as u8))),
        Ok(Message::Notification { params, .. }) => {
            let mut status = Status::default();
            for text in params.iter().filter_map(|param| param.text().ok()) {
                let _ = status.apply(Updates::from_json(text));
            }
        }
        _ => {}
    }
}
