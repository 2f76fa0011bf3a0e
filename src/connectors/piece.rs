//! A piece: some of one partition's records, and where the partition is after them.
//!
//! Pieces are decoded on all cores and committed in the order sent, as many at a time as are ready. A few hundred
//! kilobytes to a megabyte is a good size for one.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;

use super::Failure;
use crate::error::Error;

/// Decodes on any thread, and may block it. It is told for each of the context's columns whether it is in use, and may
/// leave the others out.
pub type Work = Box<dyn FnOnce(&[bool]) -> Result<Vec<Decoded>, Failure> + Send>;

pub struct Piece {
    /// Its place in [`Feed::members`](super::Feed::members).
    pub member: usize,
    /// A file, say, or a partition of a topic. Event time is taken to rise within each.
    pub partition: Arc<str>,
    pub position: Position,
    /// How much of the partition is known to be waiting after it, in any unit. Until that is 0, the partition holds the
    /// watermark back.
    pub backlog: u64,
    pub body: Body,
    /// About what its body holds or will decode, which bounds how many pieces are in transit.
    pub bytes: usize,
    /// It commits only together with the next piece, as part of a transaction. Such a run of pieces may exceed memory.
    pub continues: bool,
    /// What [`Source::reread`](super::Source::reread) needs to make the same work again.
    pub range: Option<String>,
    /// The same for another node, which also has to find out if it does not see what this one did.
    pub portable: Option<String>,
    /// Called once it and all before it are durable. It is dropped if they never will be.
    pub on_durable: Option<Box<dyn FnOnce() + Send>>,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Position {
    Unchanged,
    At(String),
    /// The partition is gone, and need not be remembered.
    Forgotten,
}

pub enum Body {
    Nothing,
    Work(Work),
    /// Empties a table.
    Truncate,
}

/// A batch of records, best of no more than a few times [`BATCH_ROWS`](crate::data::BATCH_ROWS).
pub struct Decoded {
    /// Its columns are found by name, and have their [types](crate::data::SqlType::arrow) exactly. One that is left out
    /// takes its default.
    pub rows: RecordBatch,
    /// For some of the context's columns, the rows that gave no value. They take its default, unless they
    /// [amend](Action::Amend).
    pub absent: Vec<(usize, BooleanBuffer)>,
    /// For a table, what each row does, in order. If there are none, each is put.
    pub actions: Vec<Action>,
    pub rejected: Vec<Rejected>,
    /// A row's place in its partition, such as "line 7", in case it breaks a constraint.
    pub place: Option<Box<dyn Fn(usize) -> String + Send>>,
    /// Of the bytes that were decoded, if the piece has a range. Recovery compares it.
    pub checksum: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Adds the row, in place of any with its key.
    Put,
    /// Removes the row with its key, if there is one; the other columns do not matter. Without a key, removes one equal row.
    Delete,
    /// Puts the row, whose absent values are those of the row with its key or, if there is none, of the row that the
    /// action just before it in the batch deleted.
    Amend,
}

/// A record that is left out, and listed in `weir.errors`.
#[derive(Clone, Debug)]
pub struct Rejected {
    /// In its partition, such as "line 7".
    pub place: String,
    pub bytes: Vec<u8>,
    pub error: Error,
}

impl Piece {
    /// One that so far says only that the partition has no backlog.
    pub fn new(partition: impl Into<Arc<str>>) -> Self {
        Self {
            member: 0,
            partition: partition.into(),
            position: Position::Unchanged,
            backlog: 0,
            body: Body::Nothing,
            bytes: 0,
            continues: false,
            range: None,
            portable: None,
            on_durable: None,
        }
    }

    pub fn at(self, position: impl ToString) -> Self {
        Self { position: Position::At(position.to_string()), ..self }
    }

    pub fn with_backlog(self, backlog: u64) -> Self {
        Self { backlog, ..self }
    }

    pub fn with_work(
        self,
        bytes: usize,
        work: impl FnOnce(&[bool]) -> Result<Vec<Decoded>, Failure> + Send + 'static,
    ) -> Self {
        Self { bytes, body: Body::Work(Box::new(work)), ..self }
    }

    pub fn with_rows(self, rows: impl Into<Decoded>) -> Self {
        let decoded = rows.into();
        self.with_work(decoded.rows.get_array_memory_size(), move |_| Ok(vec![decoded]))
    }
}

impl From<RecordBatch> for Decoded {
    fn from(rows: RecordBatch) -> Self {
        Self { rows, absent: Vec::new(), actions: Vec::new(), rejected: Vec::new(), place: None, checksum: 0 }
    }
}
