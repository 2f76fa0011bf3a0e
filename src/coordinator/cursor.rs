//! Cursors: a result that is kept between statements, and taken a few rows at a time.
//!
//! A FETCH takes a row out of its cursor only as it sends it, so one that is cancelled loses none.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::stream::{BoxStream, Fuse};
use futures::{FutureExt, StreamExt};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::access::Permit;
use super::settings::parse_duration;
use super::{Batch, Response, Rows, RowsTag, Session};
use crate::data::Column;
use crate::error::{Error, Result, SqlState};
use crate::sql::statement::{Setting, Word};

const OPEN_MAX: usize = 1000;

#[derive(Default)]
pub struct Cursors {
    open: HashMap<String, Cursor>,
    declared: u64,
    /// A FETCH from a subscription is waiting. Cancelling that is how a client stops waiting, and fails nothing.
    pub is_waiting: Arc<AtomicBool>,
}

pub struct Cursor {
    pub columns: Vec<Column>,
    pub permit: Option<Permit>,
    /// Among all that the session has declared, from 1.
    number: u64,
    is_live: bool,
    /// It outlives its transaction.
    hold: bool,
    is_committed: bool,
    unread: Arc<Mutex<Unread>>,
}

struct Unread {
    batches: Fuse<BoxStream<'static, Result<Batch>>>,
    next: Option<Result<Batch>>,
}

fn missing(name: &Word) -> Error {
    Error::new(SqlState::INVALID_CURSOR_NAME, format!("cursor \"{}\" does not exist", name.text)).at(name.span)
}

impl Cursors {
    pub fn get(&self, name: &Word) -> Result<&Cursor> {
        self.open.get(&name.text).ok_or_else(|| missing(name))
    }

    /// The name of each, and whether it outlives its transaction.
    pub fn list(&self) -> Vec<(String, bool)> {
        self.open.iter().map(|(name, cursor)| (name.clone(), cursor.hold)).collect()
    }

    pub fn declare(
        &mut self,
        name: &Word,
        rows: Rows,
        permit: Option<Permit>,
        is_live: bool,
        hold: bool,
    ) -> Result<()> {
        if self.open.contains_key(&name.text) {
            return Err(Error::new(SqlState::DUPLICATE_CURSOR, format!("cursor \"{}\" already exists", name.text))
                .at(name.span));
        }
        if self.open.len() == OPEN_MAX {
            let message = format!("a session can have at most {OPEN_MAX} open cursors");
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).with_hint("CLOSE some."));
        }
        let unread = Arc::new(Mutex::new(Unread { batches: rows.batches.fuse(), next: None }));
        self.declared += 1;
        self.open.insert(
            name.text.clone(),
            Cursor { columns: rows.columns, permit, number: self.declared, is_live, hold, is_committed: false, unread },
        );
        Ok(())
    }

    /// No name closes them all.
    pub fn close(&mut self, name: Option<&Word>) -> Result<()> {
        match name {
            Some(name) => self.open.remove(&name.text).map(drop).ok_or_else(|| missing(name)),
            None => {
                self.open.clear();
                Ok(())
            }
        }
    }

    pub fn declared(&self) -> u64 {
        self.declared
    }

    /// Closes all but the first so many that were declared.
    pub fn close_after(&mut self, declared: u64) {
        self.open.retain(|_, cursor| cursor.number <= declared);
    }

    pub fn end_transaction(&mut self, committed: bool) {
        self.open.retain(|_, cursor| {
            cursor.is_committed |= committed && cursor.hold;
            cursor.is_committed
        });
    }

    /// From a subscription, it waits only for its first row.
    pub fn fetch(&self, name: &Word, count: Option<u64>, options: &[Setting]) -> Result<Rows> {
        let mut deadline = None;
        for Setting { name, value, .. } in options {
            if name.text != "timeout" {
                let message = format!("unrecognized FETCH option \"{}\"", name.text);
                return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
                    .with_hint("Its option is timeout.")
                    .at(name.span));
            }
            deadline = Instant::now()
                .checked_add(parse_duration(value.as_deref().unwrap_or_default()).map_err(|it| it.at(name.span))?);
        }
        let cursor = self.get(name)?;
        let (unread, is_live, is_waiting) = (cursor.unread.clone(), cursor.is_live, self.is_waiting.clone());
        is_waiting.store(is_live, Relaxed);
        let batches = futures::stream::unfold((count.unwrap_or(u64::MAX), false), move |(wanted, has_rows)| {
            let (unread, is_waiting) = (unread.clone(), is_waiting.clone());
            async move {
                let batch = unread.lock().await.take(wanted, is_live && has_rows, deadline).await;
                is_waiting.store(is_live && matches!(batch, Some(Ok(_))), Relaxed);
                let taken = batch.as_ref()?.as_ref().map_or(0, |batch| batch.rows.num_rows() as u64);
                Some((batch?, (wanted - taken, has_rows || taken > 0)))
            }
        });
        Ok(Rows { columns: cursor.columns.clone(), batches: batches.boxed(), tag: RowsTag::Counted("FETCH") })
    }
}

impl Session {
    pub fn cursor_columns(&self, name: &str) -> Option<&[Column]> {
        self.cursors.open.get(name).map(|cursor| &cursor.columns[..])
    }
}

/// Turns a FETCH into a MOVE.
pub async fn skip(mut rows: Rows) -> Result<Response> {
    let mut count = 0;
    while let Some(batch) = rows.batches.next().await.transpose()? {
        batch.note_sent(batch.rows.num_rows());
        count += batch.rows.num_rows();
        // Rows that are always ready can then still be cancelled.
        tokio::task::coop::consume_budget().await;
    }
    Ok(Response::Done(format!("MOVE {count}")))
}

impl Unread {
    async fn take(&mut self, wanted: u64, only_if_ready: bool, deadline: Option<Instant>) -> Option<Result<Batch>> {
        let next = match (self.next.take_if(|_| wanted > 0), deadline) {
            _ if wanted == 0 => return None,
            (Some(next), _) => next,
            _ if only_if_ready => match tokio::task::unconstrained(self.batches.next()).now_or_never()?? {
                // The rows that have been sent must not be lost with it, so the next FETCH reports it.
                Err(error) => return self.next.replace(Err(error)),
                next => next,
            },
            (None, Some(deadline)) => {
                // A subscription that had caught up pauses once before it looks again.
                let ready = tokio::task::unconstrained(self.batches.next()).now_or_never();
                if let Some(ready) = ready {
                    ready?
                } else {
                    tokio::time::timeout_at(deadline, self.batches.next()).await.ok()??
                }
            }
            (None, None) => self.batches.next().await?,
        };
        Some(next.map(|batch| match (batch.rows.num_rows() as u64).checked_sub(wanted) {
            None | Some(0) => batch,
            Some(_) => {
                let (taken, rest) = batch.split(wanted as usize);
                self.next = Some(Ok(rest));
                taken
            }
        }))
    }
}
