//! The statement: finds the rows, has them erased, and tells the client what that has and has not reached.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use futures::StreamExt;

use super::{Erasure, Family};
use crate::catalog::{Definition, Edit, Erased};
use crate::coordinator::sequencer::Request;
use crate::coordinator::{Notice, Session, expiry};
use crate::data::{SqlType, display_time};
use crate::error::{Error, Result, SqlState};
use crate::functions::Environment;
use crate::sql::select::Select;

impl Session {
    /// The last two columns of `rows` are a row's position and its number there. `found` is given each batch.
    pub(in crate::coordinator) async fn erase(
        &mut self,
        (stream, rows): (&Definition, &Select),
        (parameters, environment): (&[ArrayRef], &Arc<Environment>),
        mut found: impl FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        self.commit_early(|| {
            Error::new(SqlState::ACTIVE_SQL_TRANSACTION, "DELETE from a stream cannot run inside a transaction block")
                .with_hint("Run it by itself, with autocommit on.")
        })
        .await?;
        // Another erasure would give the rows other numbers.
        let turn = self.engine.purger.turn.clone().lock_owned().await;
        let relation = self.engine.registry.entry_of(stream)?.relation;
        let hold = relation.history.hold(0);
        let (mut erased, mut count) = (Erased::new(stream.id, relation.history.expired_through()), 0);
        let mut batches = self.select(rows, parameters, environment).await?;
        while let Some(batch) = batches.next().await.transpose()? {
            let [positions, numbers] =
                [2, 1].map(|back| batch.column(batch.num_columns() - back).as_primitive::<Int64Type>().values());
            positions.iter().zip(numbers).try_for_each(|(at, number)| erased.add((*at as u64, *number as u32)))?;
            count += batch.num_rows();
            found(&batch)?;
        }
        drop(batches);
        let has_expired = erased.after > 0;

        if count > 0 {
            let (engine, rows) = (self.engine.clone(), Arc::new(erased.sorted()));
            let moved = self.with_progress(move |progress| {
                let (_turn, _hold) = (turn, hold);
                let family = Family::of(&engine, rows.clone())?;
                family.check(&engine)?;
                let views = Vec::from_iter(family.views.iter().map(|view| view.entry.definition.id));
                let erasure = Erasure::prepare(&engine, family, &progress)?;
                let moved = erasure.stream.has_moved_watermark();
                let request = Request { edits: vec![Edit::Erase(rows)], erasure: Some(erasure), ..Request::default() };
                engine.commit_and_show(request, &engine.lanes.exact)?;
                views.into_iter().for_each(|view| _ = expiry::expire_windows(&engine, view));
                Ok(moved)
            });
            if moved.await? {
                let watermark_us = relation.status.lock().watermark_us;
                self.note(match watermark_us {
                    crate::plan::NO_WATERMARK => format!("\"{}\" has no watermark now", stream.name),
                    _ => format!("the watermark went back to {}", stream.display_time(watermark_us, environment.zone)),
                });
            }
            if let Some(due_us) = self.engine.purger.due_for(&self.engine, stream.id) {
                let due = display_time(due_us, &SqlType::TimestampTz.arrow(), environment.zone);
                self.note(format!("the deleted rows are purged from the disk at {due}"));
            }
            self.warn_of_sinks(stream)?;
        }
        if has_expired {
            let message = format!("some rows of \"{}\" have expired, and were not searched", stream.name);
            self.notify(Notice::Warning(
                Error::new(SqlState::WARNING, message).with_hint("A view keeps what it has made of those."),
            ));
        }
        Ok(())
    }

    fn warn_of_sinks(&mut self, stream: &Definition) -> Result<()> {
        let catalog = self.catalog()?;
        for sink in catalog.dependents(&[stream.id].into()).into_iter().filter_map(|id| catalog.get(id)) {
            if sink.destination().zip(catalog.get(sink.followed())).is_some_and(|(to, it)| !to.takes_removals(it)) {
                let message = format!("sink \"{}\" cannot take back what it has written", sink.full_name());
                self.notify(Notice::Warning(
                    Error::new(SqlState::WARNING, message).with_hint("Correct its destination yourself."),
                ));
            }
        }
        Ok(())
    }
}
