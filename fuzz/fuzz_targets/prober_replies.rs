//! No frame and no HTTP reply from a member upsets the prober, and a reply means the same however it is cut.

#![no_main]

use ovn_lb_prober::frames::Frame;
use ovn_lb_prober::reply::Reply;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = Frame::parse(bytes);
    let status = |size: usize| {
        let mut reply = Reply::default();
        bytes.chunks(size).map(|chunk| reply.feed(chunk)).find(|outcome| *outcome != Ok(None))
    };
    assert_eq!(status(7), status(bytes.len().max(1)));
});
