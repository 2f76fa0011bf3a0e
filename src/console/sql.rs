//! `POST /sql`: runs the statements of a body in a session of their own, and streams what they give as lines of JSON.
//!
//! As on the wire, they are one transaction unless they say otherwise, which commits before the last tag is sent.
//! A blank line goes out every second: a client that has gone is noticed only by writing to it.

use std::pin::pin;
use std::time::Duration;

use arrow::array::RecordBatch;
use axum::Extension;
use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::Response;
use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::request::Room;
use super::response::{Outlet, Refusal, SLICE_ROWS, report, streamed};
use super::{Caller, live};
use crate::coordinator::{Answer, Notice, Rows, RowsTag, Session, TransactionStatus};
use crate::data::{ColumnWriter, Zone, json::write_string};
use crate::error::{Error, Result, SqlState};
use crate::sql::statement::Statement;

const HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Follow the last statement's result, if it is a query that can be maintained.
    live: bool,
    /// Give each value as psql shows it, for a client whose JSON parser would round numbers.
    text: bool,
    /// For each result but a subscription's.
    rows_max: Option<usize>,
}

pub async fn post(
    Extension(caller): Extension<Caller>,
    State(room): State<Room>,
    options: Result<Query<Options>, QueryRejection>,
    body: Body,
) -> Result<Response, Refusal> {
    let (Query(options), (body, _place)) = (options?, room.read(body, false).await?);
    let text = str::from_utf8(&body).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, "the body is not UTF-8 text"))?;
    let (session, notices) = caller.session();
    let statements = session.parse(text)?;
    Ok(streamed("application/x-ndjson", move |outlet| async move {
        let mut script = Script { session, options, outlet: outlet.clone(), notices };
        let outcome = tokio::select! {
            outcome = script.run(statements) => outcome,
            never = heartbeat(&outlet) => never,
        };
        if let Err(error) = outcome {
            script.session.fail().await;
            script.send(report("error", &error)).await;
        }
    }))
}

async fn heartbeat<T>(outlet: &Outlet) -> T {
    loop {
        tokio::time::sleep(HEARTBEAT).await;
        outlet.send("\n").await;
    }
}

struct Script {
    session: Session,
    options: Options,
    outlet: Outlet,
    notices: mpsc::Receiver<Notice>,
}

fn line(message: &Value) -> String {
    format!("{message}\n")
}

/// None if the session's `client_min_messages` hides it.
fn notice_line(notice: Notice, least: &str) -> Option<String> {
    match (notice, least) {
        (_, "error") | (Notice::Notice(_), "warning") => None,
        (Notice::Notice(notice), _) => Some(line(&report("notice", &notice))),
        (Notice::Warning(warning), _) => Some(line(&report("warning", &warning))),
    }
}

impl Script {
    /// Sends a message after the notices that were raised before it.
    async fn send(&mut self, message: Value) {
        let least = self.session.settings().client_min_messages();
        let notices = std::iter::from_fn(|| self.notices.try_recv().ok()).filter_map(|it| notice_line(it, least));
        let lines = String::from_iter(notices.chain([line(&message)]));
        self.outlet.send(lines).await;
    }

    async fn run(&mut self, statements: Vec<Statement>) -> Result<()> {
        let mut statements = statements.into_iter().peekable();
        while let Some(statement) = statements.next() {
            let is_last = statements.peek().is_none();
            // A COMMIT that timed out would leave the client not knowing whether it happened.
            let timeout =
                self.session.settings().statement_timeout().filter(|_| !matches!(statement, Statement::Commit));
            let timed_out = |_| Error::new(SqlState::QUERY_CANCELED, "canceling statement due to statement timeout");
            let work = self.statement(statement, is_last);
            let end = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), work).await.map_err(timed_out)??;
            if is_last && self.session.status() != TransactionStatus::Idle {
                let error =
                    Error::new(SqlState::ACTIVE_SQL_TRANSACTION, "the transaction was left open, and is rolled back");
                return Err(error.with_hint("Each request is a session of its own. Send BEGIN and COMMIT together."));
            } else if is_last {
                self.session.sync().await?;
            }
            self.send(end).await;
        }
        Ok(())
    }

    /// Sends the statement's rows, and gives the message that ends them.
    async fn statement(&mut self, statement: Statement, is_last: bool) -> Result<Value> {
        let mut why_not_live = None;
        if is_last
            && self.options.live
            && self.session.status() == TransactionStatus::Idle
            && let Some(subscription) = live::subscription(&statement)
        {
            let prepared = self.session.prepare(statement.clone(), &[])?;
            let started = match live::order(&statement, prepared.columns().unwrap_or_default()) {
                Ok(order) => {
                    // SUBSCRIBE would commit too, but a failure to must not be taken for a query that cannot be maintained.
                    self.session.sync().await?;
                    self.start(subscription).await.map(|answer| (answer, order))
                }
                Err(error) => Err(error),
            };
            match started {
                Ok((Answer::Rows(rows), order)) => {
                    return self.rows(rows, json!({"subscription": true, "live": {"order": order}})).await;
                }
                other => why_not_live = other.err().map(|error| error.message.clone()),
            }
        }
        let is_subscription = matches!(statement, Statement::Subscribe(_));
        match self.start(statement).await? {
            Answer::Done(tag) => Ok(json!({"tag": tag})),
            Answer::Rows(rows) if is_subscription => self.rows(rows, json!({"subscription": true})).await,
            Answer::Rows(rows) => self.rows(rows, why_not_live.map_or(json!({}), |why| json!({"not_live": why}))).await,
        }
    }

    /// Passes on notices, such as those of a backfill, while the statement runs.
    async fn start(&mut self, statement: Statement) -> Result<Answer> {
        let least = self.session.settings().client_min_messages().to_owned();
        let mut work = pin!(self.session.run_statement(statement));
        loop {
            let notice = tokio::select! {
                answer = &mut work => return answer,
                Some(notice) = self.notices.recv() => notice,
            };
            if let Some(line) = notice_line(notice, &least) {
                self.outlet.send(line).await;
            }
        }
    }

    async fn rows(&mut self, Rows { columns, mut batches, tag }: Rows, mut head: Value) -> Result<Value> {
        let rows_max = self.options.rows_max.filter(|_| head.get("subscription").is_none()).unwrap_or(usize::MAX);
        head["columns"] = columns.iter().map(|it| json!({"name": it.name, "type": it.sql_type.to_string()})).collect();
        self.send(head).await;
        let (zone, mut count, mut is_cut) = (self.session.settings().zone(), 0, false);
        while !is_cut && let Some(batch) = batches.try_next().await? {
            let wanted = batch.rows.num_rows().min(rows_max - count);
            for start in (0..wanted).step_by(SLICE_ROWS) {
                let slice = batch.rows.slice(start, SLICE_ROWS.min(wanted - start));
                self.outlet.send(encode(&slice, zone, self.options.text)?).await;
                batch.note_sent(slice.num_rows());
            }
            (count, is_cut) = (count + wanted, wanted < batch.rows.num_rows());
        }
        let tag = match tag {
            RowsTag::Counted(word) => format!("{word} {count}"),
            RowsTag::Plain(word) => word.to_owned(),
        };
        Ok(if is_cut { json!({"tag": tag, "truncated": true}) } else { json!({"tag": tag}) })
    }
}

/// The line `{"rows":[[…],…]}`.
fn encode(rows: &RecordBatch, zone: Zone, as_text: bool) -> Result<Vec<u8>> {
    let writers = rows.columns().iter().map(|column| ColumnWriter::new(column, zone)).collect::<Result<Vec<_>>>()?;
    let (mut line, mut text) = (br#"{"rows":["#.to_vec(), Vec::new());
    for row in 0..rows.num_rows() {
        line.extend_from_slice(if row == 0 { b"[" } else { b",[" });
        for (column, writer) in writers.iter().enumerate() {
            line.extend((column > 0).then_some(b','));
            if as_text && !writer.is_null(row) {
                text.clear();
                writer.write_text(row, &mut text);
                write_string(&String::from_utf8_lossy(&text), &mut line);
            } else {
                writer.write_json(row, &mut line);
            }
        }
        line.push(b']');
    }
    line.extend_from_slice(b"]}\n");
    Ok(line)
}
