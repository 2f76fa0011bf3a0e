//! Debezium's JSON envelope, with or without its schema around it.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::connectors::Action;
use crate::data::json;
use crate::error::{Error, Result, SqlState};

/// Stands for a large value that an update left alone.
const UNAVAILABLE: &str = "\"__debezium_unavailable_value\"";
const WRAPPED_TOMBSTONE: &[u8] = br#"{"schema":null,"payload":null}"#;

#[derive(Deserialize)]
struct Envelope<'a> {
    op: Option<&'a str>,
    #[serde(borrow)]
    before: Option<&'a RawValue>,
    #[serde(borrow)]
    after: Option<&'a RawValue>,
    #[serde(borrow)]
    payload: Option<Box<Envelope<'a>>>,
}

/// What a message does, and its row as a JSON object. A tombstone only follows a delete, and gives an empty text.
pub fn open(message: &[u8]) -> Result<(Action, Cow<'_, [u8]>)> {
    if message.is_empty() || message == WRAPPED_TOMBSTONE {
        return Ok((Action::Put, Cow::Borrowed(&[])));
    }
    let outer: Envelope = serde_json::from_slice(message).map_err(unreadable)?;
    let envelope = outer.payload.as_deref().unwrap_or(&outer);
    match (envelope.op, envelope.before.map(RawValue::get), envelope.after.map(RawValue::get)) {
        (Some("u"), _, Some(row)) if row.contains(UNAVAILABLE) => Ok((Action::Amend, available(row)?.into())),
        (Some("c" | "r" | "u"), _, Some(row)) => Ok((Action::Put, row.as_bytes().into())),
        (Some("d"), Some(row), _) => Ok((Action::Delete, row.as_bytes().into())),
        (Some("t"), ..) => {
            let hint = "Kafka does not order it with the changes in other partitions.";
            Err(Error::unsupported("a Debezium truncate event", hint))
        }
        _ => Err(unreadable("it needs \"op\", and \"before\" or \"after\"")),
    }
}

fn available(row: &str) -> Result<Vec<u8>> {
    let mut object = b"{".to_vec();
    json::members(row, |name, value| {
        if value != UNAVAILABLE {
            object.extend((object.len() > 1).then_some(b','));
            json::write_string(&name, &mut object);
            object.push(b':');
            object.extend_from_slice(value.as_bytes());
        }
    })?;
    object.push(b'}');
    Ok(object)
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::new(SqlState::INVALID_TEXT_REPRESENTATION, format!("the message is not a Debezium change: {cause}"))
}
