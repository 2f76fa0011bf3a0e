//! What a statement gives back to whoever ran it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;

use super::CopyIn;
use crate::data::Column;
use crate::error::{Error, Result};
use crate::format::CopyOptions;

pub enum Response {
    /// A command tag, such as `INSERT 0 3`.
    Done(String),
    Rows(Rows),
    CopyOut(Rows, CopyOptions),
    /// Feed it the client's data, then pass it to [`super::Session::finish_copy`].
    CopyIn(CopyIn),
    /// Forget the named prepared statement, or all of them, and answer with the tag.
    Deallocate {
        name: Option<String>,
        tag: &'static str,
    },
}

/// A result, which may never end. Dropping it stops the work behind it.
pub struct Rows {
    pub columns: Vec<Column>,
    /// Each batch has the Arrow types of `columns`, and is worth sending at once.
    pub batches: BoxStream<'static, Result<Batch>>,
    pub tag: RowsTag,
}

impl Rows {
    pub(super) fn of(columns: Vec<Column>, batches: Vec<RecordBatch>, tag: RowsTag) -> Self {
        Self { columns, batches: stream::iter(batches).map(|rows| Ok(rows.into())).boxed(), tag }
    }
}

type Encodings = Mutex<Vec<(String, Bytes)>>;

#[derive(Clone)]
pub struct Batch {
    pub rows: RecordBatch,
    /// For a batch that many subscribers get: its bytes in each form that one of them has needed.
    encodings: Option<Arc<Encodings>>,
    /// For rows that can be acknowledged: counts those that the client has been sent.
    sent: Option<Arc<AtomicU64>>,
}

impl From<RecordBatch> for Batch {
    fn from(rows: RecordBatch) -> Self {
        Self { rows, encodings: None, sent: None }
    }
}

impl Batch {
    pub(super) fn shared(rows: RecordBatch) -> Self {
        Self { rows, encodings: Some(Arc::default()), sent: None }
    }

    pub(super) fn counted(rows: RecordBatch, sent: &Arc<AtomicU64>) -> Self {
        Self { rows, encodings: None, sent: Some(sent.clone()) }
    }

    /// The first `count` rows, and the rest.
    pub fn split(&self, count: usize) -> (Self, Self) {
        let part = |start, len| Self { rows: self.rows.slice(start, len), encodings: None, sent: self.sent.clone() };
        (part(0, count), part(count, self.rows.num_rows() - count))
    }

    /// Whoever gives rows to the client says so here. Only then can a named subscription's rows be acknowledged.
    pub fn note_sent(&self, rows: usize) {
        self.sent.iter().for_each(|sent| _ = sent.fetch_add(rows as u64, Relaxed));
    }

    /// For a shared batch, what `encode` gives, which runs only once for each `form`.
    pub fn encoded(&self, form: &str, encode: impl FnOnce() -> Result<Vec<u8>>) -> Option<Result<Bytes>> {
        let mut encodings = self.encodings.as_ref()?.lock();
        let known = encodings.iter().find(|(known, _)| known == form).map(|(_, bytes)| Ok(bytes.clone()));
        Some(
            known.unwrap_or_else(|| {
                encode().map(Bytes::from).inspect(|bytes| encodings.push((form.into(), bytes.clone())))
            }),
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowsTag {
    /// The word and the number of rows sent, such as `SELECT 3`.
    Counted(&'static str),
    Plain(&'static str),
}

/// A message that does not end the statement.
#[derive(Clone, Debug)]
pub enum Notice {
    Notice(Error),
    Warning(Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionStatus {
    Idle,
    Open,
    Failed,
}
