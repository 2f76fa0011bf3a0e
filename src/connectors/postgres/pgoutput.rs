//! The messages of logical replication that lie between a transaction's Begin and Commit, in protocol version 1.

use bytes::{Buf, Bytes, TryGetError};

use crate::error::{Error, Result, SqlState};

pub enum Message {
    /// Comes before a table's first change, and again whenever its definition may have changed.
    Relation {
        table: u32,
        fields: Vec<Field>,
    },
    /// `old` has the key or the whole row. An update has it only if the key changed, or the table logs old rows.
    Change {
        table: u32,
        old: Option<Vec<Value>>,
        new: Option<Vec<Value>>,
    },
    Truncate(Vec<u32>),
    /// A type's name, or a transaction's origin.
    Other,
}

pub struct Field {
    pub name: Bytes,
    /// Its type's OID and modifier.
    pub declared: (u32, i32),
    /// An old row has its value.
    pub is_identity: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    /// It is stored out of line, and the update left it alone.
    Unchanged,
    Text(Bytes),
}

struct Malformed;

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

pub fn parse(mut bytes: Bytes) -> Result<Message> {
    message(&mut bytes).map_err(|Malformed| malformed())
}

pub fn malformed() -> Error {
    Error::new(SqlState::PROTOCOL_VIOLATION, "PostgreSQL sent a change that cannot be read")
}

fn message(bytes: &mut Bytes) -> Result<Message, Malformed> {
    Ok(match bytes.try_get_u8()? {
        b'R' => {
            let (table, _schema, _name) = (bytes.try_get_u32()?, string(bytes)?, string(bytes)?);
            let (_identity, count) = (bytes.try_get_u8()?, bytes.try_get_u16()?);
            Message::Relation { table, fields: (0..count).map(|_| field(bytes)).collect::<Result<_, _>>()? }
        }
        b'I' | b'U' | b'D' => {
            let (table, mut old, mut new) = (bytes.try_get_u32()?, None, None);
            while bytes.has_remaining() {
                let row = if bytes.get_u8() == b'N' { &mut new } else { &mut old };
                *row = Some((0..bytes.try_get_u16()?).map(|_| value(bytes)).collect::<Result<_, _>>()?);
            }
            Message::Change { table, old, new }
        }
        b'T' => {
            let (count, _options) = (bytes.try_get_u32()?, bytes.try_get_u8()?);
            Message::Truncate((0..count).map(|_| bytes.try_get_u32()).collect::<Result<_, _>>()?)
        }
        b'Y' | b'O' => Message::Other,
        _ => return Err(Malformed),
    })
}

fn field(bytes: &mut Bytes) -> Result<Field, Malformed> {
    let (is_identity, name) = (bytes.try_get_u8()? & 1 != 0, string(bytes)?);
    Ok(Field { name, declared: (bytes.try_get_u32()?, bytes.try_get_i32()?), is_identity })
}

fn string(bytes: &mut Bytes) -> Result<Bytes, Malformed> {
    let text = bytes.split_to(memchr::memchr(0, bytes).ok_or(Malformed)?);
    bytes.advance(1);
    Ok(text)
}

fn value(bytes: &mut Bytes) -> Result<Value, Malformed> {
    match bytes.try_get_u8()? {
        b'n' => Ok(Value::Null),
        b'u' => Ok(Value::Unchanged),
        b't' => match bytes.try_get_u32()? as usize {
            length if length <= bytes.len() => Ok(Value::Text(bytes.split_to(length))),
            _ => Err(Malformed),
        },
        _ => Err(Malformed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_that_is_cut_within_a_row_is_an_error() {
        let update = Bytes::from_static(b"U\0\0\0\x07N\0\x03t\0\0\0\x0242nu");
        let Ok(Message::Change { table: 7, old: None, new: Some(new) }) = parse(update.clone()) else { panic!() };
        assert_eq!(new, [Value::Text("42".into()), Value::Null, Value::Unchanged]);
        assert!((6..update.len()).all(|length| parse(update.slice(..length)).is_err()));
    }
}
