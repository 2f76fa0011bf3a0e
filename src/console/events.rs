//! `GET /subscribe/NAME`: a subscription as server-sent events.
//!
//! An event has a line of data for each row up to a progress row, whose position is its id. A client drops an event that
//! is cut short, and comes back with the id of the last whole one, so it misses and repeats nothing. The lines go out as
//! they are read, so an event of any size takes little memory here.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use axum::Extension;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query};
use axum::http::HeaderMap;
use axum::response::Response;
use futures::TryStreamExt;
use serde::Deserialize;

use super::Caller;
use super::response::{Outlet, Refusal, SLICE_ROWS, report, streamed};
use crate::coordinator::{Rows, Session};
use crate::data::Zone;
use crate::error::{Error, Result, SqlState};
use crate::format::{CopyEncoder, CopyOption, CopyOptions, Direction};
use crate::sql::quote_name;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Options {
    snapshot: Option<bool>,
    after: Option<u64>,
}

pub async fn get(
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    options: Result<Query<Options>, QueryRejection>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let Query(mut options) = options?;
    if let Some(id) = headers.get("last-event-id").filter(|id| !id.is_empty()) {
        let position = id.to_str().ok().and_then(|id| id.parse().ok());
        let bad = || Error::new(SqlState::INVALID_PARAMETER_VALUE, "Last-Event-ID is not a position");
        options = Options { snapshot: None, after: Some(position.ok_or_else(bad)?) };
    }
    let (mut session, _notices) = caller.session();
    let rows = match (subscribe(&mut session, quote_name(&name), &options).await, name.split_once('.')) {
        (Err(error), Some((schema, name))) if error.state == SqlState::UNDEFINED_TABLE => {
            subscribe(&mut session, format!("{}.{}", quote_name(schema), quote_name(name)), &options).await
        }
        (outcome, _) => outcome,
    }?;
    Ok(streamed("text/event-stream", move |outlet| async move {
        let mut is_within_event = false;
        if let Err(error) = send(rows, &outlet, &mut is_within_event).await {
            // What has been sent of an event cannot be taken back, but it can be given a type that nobody listens for.
            let unfinished = if is_within_event { "event: unfinished\n\n" } else { "" };
            outlet.send(format!("{unfinished}event: failure\ndata: {}\n\n", report("error", &error))).await;
        }
    }))
}

async fn subscribe(session: &mut Session, relation: String, Options { snapshot, after }: &Options) -> Result<Rows> {
    let snapshot = snapshot.map(|wanted| format!(", SNAPSHOT = {wanted}")).unwrap_or_default();
    let after = after.map(|position| format!("AFTER {position}")).unwrap_or_default();
    session.run(&format!("SUBSCRIBE TO {relation} WITH (PROGRESS{snapshot}) {after}")).await
}

async fn send(mut rows: Rows, outlet: &Outlet, is_within_event: &mut bool) -> Result<()> {
    let json = CopyOption { name: "format".into(), value: Some("json".into()), columns: Vec::new() };
    let encoder = CopyEncoder::new(CopyOptions::new(Direction::To, &rows.columns, Zone::UTC, &[json])?);
    let encode = |rows: &RecordBatch| {
        let mut lines = Vec::new();
        encoder.encode(rows, |row| [&b"data: "[..], row].iter().for_each(|part| lines.extend_from_slice(part)))?;
        Ok(lines)
    };
    while let Some(batch) = rows.batches.try_next().await? {
        let count = batch.rows.num_rows();
        if let Some(position) = progress(&batch.rows) {
            outlet.send(format!("id: {position}\n\n")).await;
            *is_within_event = false;
            continue;
        }
        *is_within_event = true;
        if let Some(lines) = batch.encoded("events", || encode(&batch.rows)) {
            outlet.send(lines?).await;
            continue;
        }
        for start in (0..count).step_by(SLICE_ROWS) {
            outlet.send(encode(&batch.rows.slice(start, SLICE_ROWS.min(count - start)))?).await;
        }
    }
    Ok(())
}

/// A progress row has a batch to itself.
fn progress(rows: &RecordBatch) -> Option<i64> {
    let first = |column: usize| rows.column(column).as_primitive::<Int64Type>().values().first().copied();
    first(0).filter(|_| first(1) == Some(0))
}
