//! Signed frames between a meter and an agent: a length and its signature, then the body and its signature.
//!
//! The length has one of its own, so that a stranger cannot make the reader keep anything.

use std::fmt;
use std::io::{self, ErrorKind};

use ring::hmac;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// It holds the two longest lists that a meter sends.
pub const MAX_BODY: u32 = 8 << 20;

pub type Signature = [u8; 32];

#[derive(Clone)]
pub struct Key(hmac::Key);

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

/// What a frame is for. It is signed too, so that no frame can stand in for another.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Message,
    /// For the message that has this signature.
    Receipt(&'a Signature),
}

pub struct Opened<'a> {
    pub body: Vec<u8>,
    pub key: &'a Key,
    pub signature: Signature,
}

fn signed_text(purpose: Purpose<'_>, part: &[u8; 6], content: &[u8]) -> Vec<u8> {
    match purpose {
        Purpose::Message => [b"octavia-ovn-meter 1 message ", &part[..], content].concat(),
        Purpose::Receipt(message) => [b"octavia-ovn-meter 1 receipt ", &message[..], part, content].concat(),
    }
}

impl Key {
    pub fn new(secret: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()))
    }

    fn sign(&self, text: &[u8]) -> Signature {
        hmac::sign(&self.0, text).as_ref().try_into().unwrap_or_default()
    }

    fn has_signed(&self, text: &[u8], signature: &Signature) -> bool {
        hmac::verify(&self.0, text, signature).is_ok()
    }

    /// Returns the body's signature.
    pub async fn send(
        &self,
        to: &mut (impl AsyncWrite + Unpin),
        purpose: Purpose<'_>,
        body: &[u8],
    ) -> io::Result<Signature> {
        let length = u32::try_from(body.len()).unwrap_or(u32::MAX).to_be_bytes();
        let signature = self.sign(&signed_text(purpose, b"body  ", body));
        let head = self.sign(&signed_text(purpose, b"length", &length));
        to.write_all(&[&length[..], &head, body, &signature].concat()).await?;
        Ok(signature)
    }
}

/// Reads one frame that any of the keys has signed.
pub async fn receive<'a>(
    from: &mut (impl AsyncRead + Unpin),
    purpose: Purpose<'_>,
    keys: &'a [Key],
) -> io::Result<Opened<'a>> {
    let unsigned = || io::Error::new(ErrorKind::PermissionDenied, "it is not signed with any of [ovn] meter_keys");
    let (length, mut signature) = (from.read_u32().await?, Signature::default());
    from.read_exact(&mut signature).await?;
    let text = signed_text(purpose, b"length", &length.to_be_bytes());
    let key = keys.iter().find(|key| key.has_signed(&text, &signature)).ok_or_else(unsigned)?;
    if length > MAX_BODY {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_BODY >> 20)));
    }
    let mut body = Vec::new();
    from.take(length.into()).read_to_end(&mut body).await?;
    from.read_exact(&mut signature).await?;
    if !key.has_signed(&signed_text(purpose, b"body  ", &body), &signature) {
        return Err(unsigned());
    }
    Ok(Opened { body, key, signature })
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn sealed(key: &Key, purpose: Purpose<'_>, body: &[u8]) -> Vec<u8> {
        let mut frame = Vec::new();
        key.send(&mut frame, purpose, body).await.unwrap();
        frame
    }

    #[tokio::test]
    async fn any_listed_key_opens_a_frame_and_no_changed_bit_does() {
        let keys = [Key::new("old"), Key::new("new")];
        let frame = sealed(&keys[1], Purpose::Message, b"counts").await;
        assert_eq!(receive(&mut &frame[..], Purpose::Message, &keys).await.unwrap().body, b"counts");
        assert!(receive(&mut &frame[..], Purpose::Message, &keys[..1]).await.is_err());
        for bit in 0..frame.len() * 8 {
            let mut changed = frame.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert!(receive(&mut &changed[..], Purpose::Message, &keys).await.is_err(), "bit {bit}");
        }
    }

    #[tokio::test]
    async fn a_receipt_fits_only_its_own_message() {
        let keys = [Key::new("key")];
        let frame = sealed(&keys[0], Purpose::Receipt(&[1; 32]), b"7").await;
        assert!(receive(&mut &frame[..], Purpose::Receipt(&[1; 32]), &keys).await.is_ok());
        for purpose in [Purpose::Receipt(&[2; 32]), Purpose::Message] {
            assert!(receive(&mut &frame[..], purpose, &keys).await.is_err());
        }
    }

    #[tokio::test]
    async fn an_oversize_frame_is_refused_by_its_head() {
        let keys = [Key::new("key")];
        let frame = sealed(&keys[0], Purpose::Message, &vec![0; MAX_BODY as usize + 1]).await;
        let error = receive(&mut &frame[..36], Purpose::Message, &keys).await.err().unwrap();
        assert_eq!(error.to_string(), "it is larger than 8 MiB");
    }
}
