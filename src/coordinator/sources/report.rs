//! What users are told of sources: `weir.sources`, their part of `weir.errors`, and warnings.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::ArrayRef;

use super::tap::Phase;
use crate::catalog::Definition;
use crate::coordinator::access::Sight;
use crate::coordinator::engine::Engine;
use crate::coordinator::registry::Entry;
use crate::coordinator::system::{counts, ms, numbers, texts, watermarks};
use crate::data::display_span;
use crate::error::{Error, SqlState};
use crate::relations::{Progress, Status};

/// An error in one line.
pub fn describe(error: &Error) -> String {
    let parts = [Some(&error.message), error.detail.as_ref(), error.hint.as_ref()];
    Vec::from_iter(parts.into_iter().flatten().map(|part| part.trim_end_matches('.'))).join(". ")
}

/// Of the records that a source has left out, and the rows that came late.
pub fn warnings(source: &Definition, Status { rows_in, rows_late, intake, .. }: &Status) -> Vec<Error> {
    let some =
        |count: u64, noun: &str| if count == 1 { format!("1 {noun} was") } else { format!("{count} {noun}s were") };
    let rejected = intake.rejections.front().map(|(_, first)| {
        let message = match rows_in {
            0 => format!("every record was rejected ({} so far)", intake.rows_rejected),
            _ => format!("{} rejected", some(intake.rows_rejected, "record")),
        };
        Error::new(SqlState::WARNING, message).with_detail(&first.reason).with_hint("weir.errors lists them.")
    });
    let late = source.event_time().filter(|_| intake.lateness_us > 0).map(|event_time| {
        let delay = display_span(event_time.delay_us.saturating_add(intake.lateness_us));
        let message =
            format!("{} late, which a watermark delay of {delay} would have prevented", some(*rows_late, "row"));
        Error::new(SqlState::WARNING, message).with_hint("A late row counts only in the windows that are still open.")
    });
    rejected.into_iter().chain(late).collect()
}

struct Row {
    definition: Arc<Definition>,
    status: Status,
    phase: Phase,
    backlog: u64,
    lag: Duration,
    error: Option<String>,
    note: Option<String>,
}

impl Row {
    fn new(engine: &Engine, definition: &Arc<Definition>) -> Option<Self> {
        let (source, Entry { relation, activity, .. }) =
            (definition.options.source.as_ref()?, engine.registry.get(definition.id)?);
        let (status, state) = (relation.status.lock().clone(), activity.source.state.lock());
        // The supervisor may be a moment behind the catalog.
        let phase = match state.phase {
            _ if status.intake.progress == Progress::Finished => Phase::Finished,
            Phase::Failed if state.generation == Some(source.generation) => Phase::Failed,
            _ if source.is_paused => Phase::Paused,
            _ if state.generation != Some(source.generation) => Phase::Starting,
            phase => phase,
        };
        let is_over = phase == Phase::Finished;
        Some(Self {
            backlog: if is_over { 0 } else { state.frontier.backlog() },
            lag: state.behind_since.filter(|_| !is_over).map_or(Duration::ZERO, |since| since.elapsed()),
            error: state.error.as_ref().filter(|_| matches!(phase, Phase::Retrying | Phase::Failed)).map(describe),
            note: state.note.clone(),
            definition: definition.clone(),
            status,
            phase,
        })
    }

    fn shown_status(&self) -> String {
        let phase = format!("{:?}", self.phase).to_lowercase();
        let remarks = Vec::from_iter(warnings(&self.definition, &self.status).iter().map(Error::to_string));
        if remarks.is_empty() { phase } else { format!("{phase}: {}", remarks.join("; ")) }
    }
}

pub fn rows(engine: &Engine, sight: &Sight) -> Vec<ArrayRef> {
    let rows = sight.actor.catalog.definitions().filter_map(|definition| Row::new(engine, definition));
    let rows = Vec::from_iter(rows.filter(|row| sight.lists(row.definition.id)));
    let shown = |row: &Row, text| Sight::shown(text, sight.reads(row.definition.id));
    vec![
        texts(&rows, |row| Some(row.definition.full_name())),
        texts(&rows, |row| Some(row.definition.options.source.as_ref()?.connector.clone())),
        texts(&rows, |row| Some(row.shown_status())),
        counts(&rows, |row| row.status.intake.position),
        texts(&rows, |row| shown(row, serde_json::to_string(&row.status.intake.positions).ok())),
        counts(&rows, |row| row.backlog),
        numbers(&rows, |row| ms(row.lag)),
        counts(&rows, |row| row.status.rows_in),
        counts(&rows, |row| row.status.intake.rows_rejected),
        counts(&rows, |row| row.status.rows_late),
        watermarks(&rows, |row| row.status.watermark_us),
        texts(&rows, |row| shown(row, row.error.clone())),
        texts(&rows, |row| shown(row, row.note.clone())),
    ]
}

/// A relation's name, a position, a reason and a record.
pub fn rejections(engine: &Engine, sight: &Sight) -> Vec<(String, u64, String, String)> {
    let mut rows = Vec::new();
    let readable = sight.actor.catalog.definitions().filter(|it| it.query().is_none() && sight.reads(it.id));
    for (definition, entry) in readable.filter_map(|it| Some((it, engine.registry.get(it.id)?))) {
        let intake = entry.relation.status.lock().intake.clone();
        let listed = intake.rejections.iter();
        rows.extend(
            listed.map(|(position, it)| (definition.full_name(), *position, it.reason.clone(), it.data.clone())),
        );
    }
    rows
}
