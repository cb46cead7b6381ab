//! Encodes a transaction and judges its reply.

use serde::Deserialize;

use super::Fault;
use super::message::{self, Reply, ServerError};
use crate::{Atom, Operation, OperationResult, Row, TransactError};

pub(super) type Outcome = Result<Vec<OperationResult>, TransactError>;

/// The parameters of a `transact` request.
pub(super) fn encode(database: &str, operations: &[Operation]) -> Result<String, TransactError> {
    let refused = |operation, fault: Fault| TransactError::Refused { operation, error: fault.0 };
    let mut params = format!("[{}", message::encode(&database).map_err(|fault| refused(None, fault))?);
    for (index, operation) in operations.iter().enumerate() {
        params.push(',');
        params += &message::encode(operation).map_err(|fault| refused(Some(index), fault))?;
    }
    params.push(']');
    Ok(params)
}

/// What a reply means for the caller and for the connection.
#[derive(Debug)]
pub(super) struct Verdict {
    pub outcome: Outcome,
    /// Set if this server is of no further use.
    pub leave: Option<Fault>,
}

#[derive(Deserialize)]
struct Element {
    error: Option<String>,
    details: Option<String>,
    uuid: Option<Atom>,
    count: Option<u64>,
    #[serde(default)]
    rows: Vec<Row>,
}

/// Judges the reply to a transaction of this many operations.
pub(super) fn judge(reply: Reply, operations: usize) -> Verdict {
    let elements = match reply {
        Reply::Array(elements) => elements,
        Reply::Error(error) => return failure(None, &error),
        Reply::Object(_) => return unreadable(message::malformed("a transaction's result is not an array")),
    };
    let mut results = Vec::with_capacity(operations);
    for (index, element) in elements.iter().enumerate() {
        match element.parse::<Option<Element>>() {
            // An error at commit is an extra element after the last operation.
            Ok(Some(Element { error: Some(error), details, .. })) => {
                return failure((index < operations).then_some(index), &ServerError { error, details });
            }
            Ok(Some(Element { uuid, count, rows, .. })) => {
                results.push(OperationResult { uuid: uuid.as_ref().and_then(Atom::as_uuid), count, rows });
            }
            Ok(None) => {}
            Err(fault) => return unreadable(fault),
        }
    }
    if results.len() != operations {
        return unreadable(message::malformed(format!("{} results for {operations} operations", results.len())));
    }
    Verdict { outcome: Ok(results), leave: None }
}

fn unreadable(fault: Fault) -> Verdict {
    Verdict { outcome: Err(TransactError::Unknown(fault.to_string())), leave: Some(fault) }
}

fn failure(operation: Option<usize>, failure: &ServerError) -> Verdict {
    let error = failure.to_string();
    let stay = |error| Verdict { outcome: Err(error), leave: None };
    let leave = |error| Verdict { outcome: Err(error), leave: Some(Fault(format!("a transaction failed: {failure}"))) };
    // Only the details tell an index clash from the other constraints that are checked at commit.
    let index_clash = operation.is_none() && error.contains("identical values");
    match failure.error.as_str() {
        "timed out" | "duplicate uuid" | "referential integrity violation" => {
            stay(TransactError::Conflict { operation, error })
        }
        "constraint violation" if index_clash => stay(TransactError::Conflict { operation, error }),
        "not allowed" | "unknown database" | "database not available" => leave(TransactError::NotConnected),
        "canceled" => leave(TransactError::Unknown(error)),
        "I/O error" | "internal error" => stay(TransactError::Unknown(error)),
        "constraint violation" | "syntax error" | "unknown column" | "ovsdb error" | "permission error" => {
            stay(TransactError::Refused { operation, error })
        }
        // A failed operation never commits, whereas a strange error from the commit proves nothing.
        _ if operation.is_some() => stay(TransactError::Refused { operation, error }),
        _ => stay(TransactError::Unknown(error)),
    }
}

#[cfg(test)]
mod tests {
    use super::super::message::Message;
    use super::*;

    #[test]
    fn replies_that_a_healthy_server_rarely_gives() {
        for (member, expected, leaves) in [
            (r#""error":"canceled""#, "Unknown", true),
            (r#""error":{"error":"database not available"}"#, "NotConnected", true),
            (r#""error":{"error":"syntax error"}"#, "Refused { operation: None", false),
            (r#""result":[{},{"error":"I/O error"}]"#, "Unknown", false),
            (r#""result":[{},{"error":"novel"}]"#, "Unknown", false),
            (r#""result":[{"error":"novel"}]"#, "Refused { operation: Some(0)", false),
            (r#""result":[{"error":"permission error"}]"#, "Refused { operation: Some(0)", false),
            (r#""result":[{},{"error":"constraint violation","details":"too many rows"}]"#, "Refused", false),
            (r#""result":[null]"#, "Unknown", true),
            (r#""result":[7]"#, "Unknown", true),
            (r#""result":{}"#, "Unknown", true),
        ] {
            let Ok(Message::Reply { reply, .. }) = Message::parse(&format!(r#"{{"id":1,{member}}}"#).into()) else {
                panic!("{member}")
            };
            let verdict = judge(reply, 1);
            assert!(format!("{:?}", verdict.outcome.unwrap_err()).starts_with(expected), "{member}");
            assert_eq!(verdict.leave.is_some(), leaves, "{member}");
        }
    }
}
