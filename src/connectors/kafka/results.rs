//! Whole results on a topic, which cannot be rewritten: each result is sent in full, and its headers say where it ends.
//!
//! Under a key, a result also deletes the keys that it no longer has. The keys that may be in the topic are saved before
//! each commit that adds one, so after a crash a key may be deleted twice, but none is left behind.

use hashbrown::HashSet;
use rdkafka::message::{Header, OwnedHeaders};

use crate::connectors::SinkContext;
use crate::error::Result;
use crate::storage::Spool;

const KEYS_FILE: &str = "keys";

#[derive(Default)]
pub struct Message {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

#[derive(Default)]
pub struct Results {
    /// That of the result which is being sent.
    position: u64,
    messages: u64,
    /// Its latest message, which waits until it is known whether that is the last.
    held: Option<Message>,
    keys: HashSet<Vec<u8>>,
    /// Those of the result before it. All of them are in the file.
    earlier_keys: HashSet<Vec<u8>>,
}

impl Results {
    pub fn open(context: &SinkContext) -> Result<Self> {
        let saved = Spool::open(context.disk.clone(), context.scratch.join(KEYS_FILE))?;
        let keys = saved.map(|spool| spool.messages()).transpose()?;
        Ok(Self { keys: keys.into_iter().flatten().collect(), ..Self::default() })
    }

    /// The result before it has been committed.
    pub fn begin(&mut self, position: u64) {
        *self = Self { position, earlier_keys: std::mem::take(&mut self.keys), ..Self::default() };
    }

    /// Takes a message, and gives the one before it.
    pub fn push(&mut self, message: Message) -> Option<Message> {
        self.keys.extend(message.key.clone().filter(|_| message.value.is_some()));
        self.messages += 1;
        self.held.replace(message)
    }

    /// Once all the rows have been pushed: saves the keys, and gives the tombstones.
    pub fn settle_keys(&self, context: &SinkContext) -> Result<Vec<Message>> {
        if !self.keys.is_subset(&self.earlier_keys) {
            context.make_scratch().map_err(|error| context.scratch_failed(error))?;
            let mut spool = Spool::create(context.disk.clone(), context.scratch.join("draft"))?;
            spool.push_all(self.keys.union(&self.earlier_keys))?;
            spool.seal(&context.scratch, KEYS_FILE)?;
        }
        let gone = self.earlier_keys.difference(&self.keys);
        Ok(gone.map(|key| Message { key: Some(key.clone()), value: None }).collect())
    }

    /// The last message, with its headers. A result that has none gets a blank one, unless the topic needs keys.
    pub fn end(&mut self, has_key: bool) -> Option<(Message, OwnedHeaders)> {
        let last = self.held.take().or_else(|| (!has_key).then(Message::default))?;
        let count = self.messages.max(1).to_string();
        Some((last, self.headers().insert(Header { key: "weir-messages", value: Some(&count) })))
    }

    pub fn headers(&self) -> OwnedHeaders {
        OwnedHeaders::new().insert(Header { key: "weir-position", value: Some(&self.position.to_string()) })
    }
}
