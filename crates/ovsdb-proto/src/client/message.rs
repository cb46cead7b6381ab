//! JSON-RPC 1.0 messages. Payloads stay unparsed slices of their frame.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::Fault;

/// The text of one JSON value.
#[derive(Clone, Debug)]
pub(super) struct Json(Bytes);

impl Json {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn text(&self) -> Result<&str, Fault> {
        str::from_utf8(&self.0).map_err(malformed)
    }

    pub(super) fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Fault> {
        serde_json::from_slice(&self.0).map_err(malformed)
    }
}

/// A failure of a request or of one operation.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct ServerError {
    pub error: String,
    pub details: Option<String>,
}

impl fmt::Display for ServerError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.details {
            Some(details) => write!(formatter, "{}: {details}", self.error),
            None => formatter.write_str(&self.error),
        }
    }
}

/// A result, split up in the same pass that finds its end, since it may be a whole snapshot.
#[derive(Debug)]
pub(super) enum Reply {
    Array(Vec<Json>),
    /// The text of a schema, or of the answer to a lock request.
    Object(String),
    Error(ServerError),
}

#[derive(Debug)]
pub(super) enum Message {
    /// The server's probe, with our answer to it.
    Echo(Vec<u8>),
    Notification {
        method: String,
        params: Vec<Json>,
    },
    Reply {
        id: u64,
        reply: Reply,
    },
    /// The answer to our probe, or anything else that needs no action.
    Other,
}

pub(super) const PROBE: &[u8] = br#"{"id":"echo","method":"echo","params":[]}"#;

impl Message {
    pub(super) fn parse(frame: &Bytes) -> Result<Self, Fault> {
        let envelope: Envelope<'_> = serde_json::from_slice(frame).map_err(malformed)?;
        let slices = |items: Vec<&RawValue>| {
            items.into_iter().map(|item| Json(frame.slice_ref(item.get().as_bytes()))).collect()
        };
        let params = envelope.params.unwrap_or_default();
        Ok(match (envelope.method, envelope.id) {
            (Some(method), None) => Self::Notification { method, params: slices(params) },
            (Some(method), Some(id)) if method == "echo" => {
                let params = serde_json::to_string(&params).map_err(malformed)?;
                Self::Echo(format!(r#"{{"id":{id},"result":{params},"error":null}}"#).into_bytes())
            }
            (Some(_), Some(_)) => Self::Other,
            (None, None) => return Err(malformed("it has neither a method nor an id")),
            (None, Some(id)) => {
                let Ok(id) = id.get().parse() else { return Ok(Self::Other) };
                let reply = match (envelope.error, envelope.result) {
                    (Some(error), _) => Reply::Error(server_error(error)),
                    (None, Some(Payload::Array(items))) => Reply::Array(slices(items)),
                    (None, Some(Payload::Object(members))) => {
                        Reply::Object(serde_json::to_string(&members).map_err(malformed)?)
                    }
                    (None, None) => return Err(malformed("a reply has neither a result nor an error")),
                };
                Self::Reply { id, reply }
            }
        })
    }
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<Vec<&'a RawValue>>,
    #[serde(borrow)]
    result: Option<Payload<'a>>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

enum Payload<'a> {
    Array(Vec<&'a RawValue>),
    Object(BTreeMap<String, &'a RawValue>),
}

impl<'de: 'a, 'a> Deserialize<'de> for Payload<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(PayloadVisitor)
    }
}

struct PayloadVisitor;

impl<'de> Visitor<'de> for PayloadVisitor {
    type Value = Payload<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an array or an object")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, seq: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(seq)).map(Payload::Array)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        BTreeMap::deserialize(MapAccessDeserializer::new(map)).map(Payload::Object)
    }
}

/// Servers send either an object or a bare string.
fn server_error(raw: &RawValue) -> ServerError {
    #[derive(Deserialize)]
    struct Object {
        error: String,
        details: Option<String>,
    }
    match serde_json::from_str(raw.get()) {
        Ok(Object { error, details }) => ServerError { error, details },
        Err(_) => {
            let error = serde_json::from_str(raw.get()).unwrap_or_else(|_| raw.get().to_owned());
            ServerError { error, details: None }
        }
    }
}

pub(super) fn malformed(cause: impl fmt::Display) -> Fault {
    Fault(format!("malformed message from the server: {cause}"))
}

/// Encodes a value, unless it holds a NUL, which makes the server hang up without a word.
pub(super) fn encode(value: &impl Serialize) -> Result<String, Fault> {
    let json = serde_json::to_string(value).map_err(Fault::new)?;
    // After an odd number of backslashes the match is ordinary text.
    let is_escape = |at: usize| json[..at].bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 0;
    if json.match_indices(r"\u0000").any(|(at, _)| is_escape(at)) {
        return Err(Fault::new("a string contains NUL, which OVSDB cannot carry"));
    }
    Ok(json)
}

/// A request, given the JSON array of its parameters.
pub(super) fn request(id: u64, method: &str, params: &str) -> Vec<u8> {
    format!(r#"{{"id":{id},"method":"{method}","params":{params}}}"#).into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &'static str) -> Result<Message, Fault> {
        Message::parse(&Bytes::from(text))
    }

    #[test]
    fn an_echo_gets_its_id_and_params_back() {
        let Ok(Message::Echo(answer)) = parse(r#"{"id":"e","method":"echo","params":[1]}"#) else { panic!() };
        assert_eq!(answer, br#"{"id":"e","result":[1],"error":null}"#);
    }

    #[test]
    fn errors_are_strings_or_objects() {
        for (text, expected) in [
            (r#"{"id":1,"error":"canceled"}"#, "canceled"),
            (r#"{"id":1,"error":{"error":"syntax error","details":"why","syntax":"x"}}"#, "syntax error: why"),
        ] {
            let Ok(Message::Reply { id: 1, reply: Reply::Error(error) }) = parse(text) else { panic!("{text}") };
            assert_eq!(error.to_string(), expected);
        }
    }

    #[test]
    fn nonsense_is_an_error() {
        for text in ["{}", r#"{"id":1}"#, r#"{"id":1,"result":7}"#, r#"{"method":"x","params":{}}"#, "{]"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn only_a_real_nul_is_refused() {
        assert!(encode(&"a\0").is_err() && encode(&"\\\0").is_err());
        assert!(encode(&r"\u0000").is_ok() && encode(&r"\\u0000").is_ok());
    }
}
