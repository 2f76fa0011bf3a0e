//! SAVEPOINT, RELEASE and ROLLBACK TO.
//!
//! A savepoint copies no rows: it notes how far each part of the transaction had come. A table undoes its later changes from
//! a journal, and a stream keeps the rows after each savepoint apart. Locks that were taken later are let go of.

use std::collections::BTreeMap;
use std::mem::take;

use super::table::TableMark;
use super::{Session, Settings};
use crate::error::{Error, Result, SqlState};
use crate::plan::RelationId;
use crate::relations::{Chunk, Shape, Staged};
use crate::sql::statement::Word;
use crate::storage::Segments;

pub struct Savepoint {
    name: String,
    /// The session's, and what the transaction would go back to.
    settings: (Settings, Option<(Settings, Settings)>),
    /// How many the transaction had of each.
    edits: usize,
    created: usize,
    trees: usize,
    acknowledgements: usize,
    cursors: u64,
    /// How many parts each had, and where its watermark was to go.
    streams: BTreeMap<RelationId, (usize, Option<i64>)>,
    tables: BTreeMap<RelationId, TableMark>,
}

/// One transaction's writes to one stream.
#[derive(Default)]
pub struct StreamWrite {
    /// The rows before each savepoint.
    earlier: Vec<Staged>,
    pub staged: Staged,
    pub advance_to: Option<i64>,
}

impl StreamWrite {
    fn parts(&self) -> impl Iterator<Item = &Staged> {
        self.earlier.iter().chain([&self.staged])
    }

    pub fn is_bulk(&self) -> bool {
        self.parts().any(Staged::has_spilled)
    }

    pub fn chunks(&self, shape: &Shape) -> Result<Vec<Chunk>> {
        Ok(self.parts().map(|part| part.chunks(shape)).collect::<Result<Vec<_>>>()?.concat())
    }

    fn mark(&mut self) -> (usize, Option<i64>) {
        self.earlier.extend(Some(take(&mut self.staged)).filter(|part| !part.is_empty()));
        (self.earlier.len(), self.advance_to)
    }

    /// Makes one of the parts from `first` on.
    pub fn join_from(&mut self, first: usize, shape: &Shape, segments: &Segments) -> Result<()> {
        let mut parts = self.earlier.split_off(first).into_iter().chain([take(&mut self.staged)]);
        self.staged = parts.next().unwrap_or_default();
        for part in parts {
            part.chunks(shape)?
                .iter()
                .try_for_each(|it| self.staged.push_and_spill(it.load_all(shape)?, shape, segments))?;
        }
        Ok(())
    }
}

impl Session {
    fn check_in_block(&self, statement: &str) -> Result<()> {
        let message = || format!("{statement} can only be used in transaction blocks");
        self.transaction
            .explicit
            .then_some(())
            .ok_or_else(|| Error::new(SqlState::NO_ACTIVE_SQL_TRANSACTION, message()))
    }

    /// The latest of that name.
    fn find_savepoint(&self, statement: &str, name: &Word) -> Result<usize> {
        self.check_in_block(statement)?;
        let missing = || Error::new(SqlState::INVALID_SAVEPOINT, format!("savepoint \"{}\" does not exist", name.text));
        self.transaction.savepoints.iter().rposition(|it| it.name == name.text).ok_or_else(missing)
    }

    pub(super) fn savepoint(&mut self, name: &Word) -> Result<()> {
        self.check_in_block("SAVEPOINT")?;
        let transaction = &mut self.transaction;
        transaction.savepoints.push(Savepoint {
            name: name.text.clone(),
            settings: (self.settings.clone(), transaction.settings.clone()),
            edits: transaction.edits.len(),
            created: transaction.created.len(),
            trees: transaction.trees.len(),
            acknowledgements: transaction.acknowledgements.len(),
            cursors: self.cursors.declared(),
            streams: transaction.streams.iter_mut().map(|(id, stream)| (*id, stream.mark())).collect(),
            tables: transaction.tables.iter_mut().map(|(id, table)| (*id, table.mark())).collect(),
        });
        Ok(())
    }

    pub(super) fn release(&mut self, name: &Word) -> Result<()> {
        let (released, catalog) = (self.find_savepoint("RELEASE SAVEPOINT", name)?, self.catalog()?);
        let transaction = &mut self.transaction;
        transaction.savepoints.truncate(released);
        let last = transaction.savepoints.last();
        let unmarked =
            transaction.tables.iter_mut().filter(|(id, _)| last.is_none_or(|it| !it.tables.contains_key(id)));
        unmarked.for_each(|(_, table)| table.forget_marks());
        for (id, stream) in &mut transaction.streams {
            let first = last.and_then(|it| it.streams.get(id)).map_or(0, |(parts, _)| *parts);
            catalog.get(*id).map_or(Ok(()), |it| stream.join_from(first, it.shape(), &self.engine.storage.segments))?;
        }
        Ok(())
    }

    pub(super) fn roll_back_to(&mut self, name: &Word) -> Result<()> {
        let kept = self.find_savepoint("ROLLBACK TO SAVEPOINT", name)?;
        self.transaction.savepoints.truncate(kept + 1);
        self.undo().map(|()| self.transaction.failed = false)
    }

    /// Goes back to the last savepoint, which stays. If there is none, or that fails, nothing is left of the transaction.
    pub(super) fn undo(&mut self) -> Result<()> {
        let transaction = &mut self.transaction;
        transaction.take_back_loan();
        let Some(savepoint) = transaction.savepoints.last() else {
            transaction.abandon();
            return Ok(());
        };
        (self.settings, transaction.settings) = savepoint.settings.clone();
        self.cursors.close_after(savepoint.cursors);
        transaction.edited = None;
        transaction.edits.truncate(savepoint.edits);
        transaction.trees.truncate(savepoint.trees);
        transaction.acknowledgements.truncate(savepoint.acknowledgements);
        transaction.streams.retain(|id, stream| {
            let Some((parts, advance_to)) = savepoint.streams.get(id) else { return false };
            stream.earlier.truncate(*parts);
            (stream.staged, stream.advance_to) = (Staged::default(), *advance_to);
            true
        });
        transaction.tables.retain(|id, _| savepoint.tables.contains_key(id));
        transaction.created.truncate(savepoint.created);
        let undone = transaction.tables.iter_mut().try_for_each(|(id, table)| table.roll_back(savepoint.tables[id]));
        undone.inspect_err(|_| transaction.abandon())
    }
}
