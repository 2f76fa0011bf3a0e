//! A run of one partition's messages, copied out of librdkafka so that another thread can decode them.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers};
use xxhash_rust::xxh3::Xxh3;

use crate::data::{Strings, json};

/// What is kept of a message, besides its offset and its value.
#[derive(Clone, Copy)]
pub struct Parts {
    pub keys: bool,
    pub headers: bool,
    pub timestamps: bool,
}

#[derive(Default)]
pub struct Messages {
    pub partition: i32,
    pub offsets: Vec<i64>,
    pub values: Optional,
    pub keys: Optional,
    /// As JSON objects.
    pub headers: Optional,
    pub timestamps_ms: Vec<Option<i64>>,
}

#[derive(Default)]
pub struct Optional {
    strings: Strings,
    is_present: Vec<bool>,
}

impl Optional {
    fn push(&mut self, bytes: Option<&[u8]>) {
        self.strings.push(bytes.unwrap_or_default());
        self.is_present.push(bytes.is_some());
    }

    pub fn get(&self, index: usize) -> Option<&[u8]> {
        self.is_present[index].then(|| self.strings.get(index))
    }

    /// One that is absent is empty.
    pub fn slices(&self) -> Vec<&[u8]> {
        self.strings.iter().collect()
    }
}

impl Messages {
    pub fn new(partition: i32) -> Self {
        Self { partition, ..Self::default() }
    }

    /// A buffer that doubles its way up would copy its values again, and touch twice the memory.
    pub fn with_room(mut self, value_bytes: usize) -> Self {
        self.values.strings.bytes.reserve(value_bytes);
        self
    }

    pub fn push(&mut self, message: &BorrowedMessage, parts: Parts) {
        self.offsets.push(message.offset());
        self.values.push(message.payload());
        if parts.keys {
            self.keys.push(message.key());
        }
        if parts.timestamps {
            self.timestamps_ms.push(message.timestamp().to_millis());
        }
        if parts.headers {
            write_headers(message, &mut self.headers.strings.bytes);
            self.headers.push(Some(&[]));
        }
    }

    pub fn bytes(&self) -> usize {
        let strings = [&self.values.strings, &self.keys.strings, &self.headers.strings];
        size_of_val(&self.offsets[..]) + strings.iter().map(|strings| strings.bytes.len()).sum::<usize>()
    }

    pub fn checksum(&self) -> u64 {
        let mut hasher = Xxh3::new();
        [&self.values.strings, &self.keys.strings, &self.headers.strings]
            .iter()
            .for_each(|it| hasher.update(&it.bytes));
        hasher.update(&(self.offsets.len() as u64).to_le_bytes());
        hasher.digest()
    }
}

/// A value that is not text is written as a `bytea` is.
fn write_headers(message: &BorrowedMessage, out: &mut Vec<u8>) {
    out.push(b'{');
    for (headers, index) in message.headers().into_iter().flat_map(|all| (0..all.count()).map(move |at| (all, at))) {
        // rdkafka unwinds on a name that is not UTF-8. The object is then left unclosed, which rejects the message.
        let Ok(Some(header)) = catch_unwind(AssertUnwindSafe(|| headers.try_get(index))) else { return };
        out.extend((index > 0).then_some(b','));
        json::write_string(header.key, out);
        out.push(b':');
        match header.value.map(|bytes| crate::data::text::from_bytes(bytes).map_err(|_| bytes)) {
            None => out.extend_from_slice(b"null"),
            Some(Ok(text)) => json::write_string(text, out),
            Some(Err(bytes)) => json::write_string(&format!("\\x{}", hex::encode(bytes)), out),
        }
    }
    out.push(b'}');
}
