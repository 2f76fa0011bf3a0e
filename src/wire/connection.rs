//! A session's message loop, and the simple query protocol.
//!
//! The implicit transaction commits before the client hears that its last statement is complete, or
//! that the server is ready: what is acknowledged is durable.

use std::collections::HashMap;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;

use arrow::array::ArrayRef;
use futures::FutureExt;
use pgwire::messages::copy::{CopyFail, CopyInResponse};
use pgwire::messages::response::EmptyQueryResponse;
use pgwire::messages::simplequery::Query;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::block_in_place;

use super::client::Client;
use super::extended::{Parsed, Portal};
use super::results::{self, Formats, Results};
use super::socket::{Frame, MESSAGE_BYTES_MAX, protocol_violation};
use super::{Failure, Outcome};
use crate::coordinator::{CopyIn, Prepared, Response, Rows, Session, TransactionStatus};
use crate::data::SqlType;
use crate::error::{Error, Result, SqlState};
use crate::format::{CopyOption, CopyOptions, Direction};
use crate::sql::statement::Statement;

const KEPT_TEXT_BYTES_MAX: usize = 8 << 10;

pub struct Connection {
    pub client: Client,
    pub session: Session,
    /// By name; the unnamed ones are under "".
    pub statements: HashMap<String, Arc<Parsed>>,
    pub portals: HashMap<String, Portal>,
    /// Of the statement at hand, for the position of its error.
    pub text: Arc<String>,
}

/// A prepared statement, and what the protocol has to know about its kind.
pub struct Command {
    pub prepared: Prepared,
    /// An interrupted COMMIT would leave the client not knowing whether it happened.
    is_commit: bool,
}

pub enum Reply {
    /// All that is left is to send this tag.
    Done(String),
    Rows(Rows),
}

/// Whether a statement may take so long to plan that other sessions would notice.
fn is_long(frame: &Frame) -> bool {
    frame.body.len() > 64 << 10 && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread
}

/// Leaves this thread's other sessions to another while `work` runs.
async fn aside<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|context| block_in_place(|| work.as_mut().poll(context))).await
}

impl Connection {
    pub fn new(client: Client, session: Session) -> Self {
        Self { client, session, statements: HashMap::new(), portals: HashMap::new(), text: Arc::default() }
    }

    pub async fn run(mut self) {
        let reason = match AssertUnwindSafe(self.serve()).catch_unwind().await {
            Ok(outcome) => outcome.err().unwrap_or(Failure::Disconnected),
            Err(_) => Failure::Fatal(Error::internal("the session panicked; see the server's log")),
        };
        drop(self.portals);
        self.session.close().await;
        self.client.close(reason).await;
    }

    async fn serve(&mut self) -> Outcome {
        self.ready().await?;
        // After an error in the extended protocol, everything up to the next Sync is dropped.
        let mut is_skipping = false;
        loop {
            let frame = self.client.next_message(self.session.settings()).await?;
            let ends_exchange = matches!(frame.tag, b'Q' | b'S' | b'F');
            let outcome = match frame.tag {
                b'X' => return Ok(()),
                b'S' => self.commit_implicit().await,
                // What is left of a COPY that failed.
                b'c' | b'f' => continue,
                b'Q' | b'P' | b'B' | b'D' | b'E' | b'C' | b'H' | b'F' if is_skipping => continue,
                b'Q' if is_long(&frame) => Box::pin(aside(self.simple_query(frame))).await,
                b'Q' => self.simple_query(frame).await,
                b'P' if is_long(&frame) => aside(async { self.parse(frame) }).await,
                b'P' => self.parse(frame),
                b'B' => self.bind(frame),
                b'D' => self.describe(frame),
                b'E' => self.execute(frame).await,
                b'C' => self.close(frame),
                b'H' => self.client.deliver().await,
                b'F' => Err(Error::unsupported("the function call message", "Call the function in a SELECT.").into()),
                tag => Err(Failure::Fatal(protocol_violation(format!("invalid frontend message type {tag}")))),
            };
            is_skipping = outcome.is_err() && !ends_exchange;
            match outcome {
                Ok(()) => {}
                Err(Failure::Statement(error)) => {
                    self.client.send_error(&error, &self.text);
                    self.client.wait_to_the_end(self.session.fail()).await;
                }
                Err(failure) => return Err(failure),
            }
            if ends_exchange {
                self.ready().await?;
            } else if is_skipping {
                self.client.deliver().await?;
            }
        }
    }

    async fn ready(&mut self) -> Outcome {
        let status = self.session.status();
        if self.text.len() > KEPT_TEXT_BYTES_MAX {
            self.text = Arc::default();
        }
        if status == TransactionStatus::Idle {
            self.portals.clear();
        }
        self.client.ready(self.session.settings(), status).await
    }

    async fn commit_implicit(&mut self) -> Outcome {
        Ok(self.client.wait_to_the_end(self.session.sync()).await?)
    }

    async fn simple_query(&mut self, frame: Frame) -> Outcome {
        frame.check_strings(1)?;
        self.text = Arc::new(frame.decode::<Query>()?.query);
        self.statements.remove("");
        self.portals.remove("");
        let statements = self.session.parse(&self.text)?;
        if statements.is_empty() {
            self.commit_implicit().await?;
            self.client.output.send(EmptyQueryResponse::new());
        }
        let count = statements.len();
        for (index, statement) in statements.into_iter().enumerate() {
            let tag = self.simple_statement(statement).await?;
            if index + 1 == count {
                self.commit_implicit().await?;
            }
            self.client.complete(tag);
        }
        Ok(())
    }

    async fn simple_statement(&mut self, statement: Statement) -> Outcome<String> {
        let moved = self.portal_to_move(&statement);
        let command = self.prepare(statement, &[])?;
        if let Some((portal, rows_max)) = moved {
            return self.move_portal(&portal, rows_max).await;
        }
        let is_live = command.prepared.is_subscription();
        if !command.prepared.parameters().is_empty() {
            return Err(Error::new(SqlState::UNDEFINED_PARAMETER, "there is no parameter $1").into());
        }
        let rows = match self.start(&command, Vec::new()).await? {
            Reply::Done(tag) => return Ok(tag),
            Reply::Rows(rows) => rows,
        };
        let zone = self.session.settings().zone();
        // psql shows a result only once it ends, but COPY data as it comes.
        if is_live && self.session.settings().application_name() == "psql" {
            let header = CopyOption { name: "header".into(), value: None, columns: Vec::new() };
            let options = CopyOptions::new(Direction::To, &rows.columns, zone, &[header])?;
            return results::copy_out(&mut self.client, rows, options).await;
        }
        results::describe(&mut self.client.output, &rows.columns, &Formats::default())?;
        let mut results = Results::new(rows, Formats::default(), zone, is_live);
        let count = results.send(&mut self.client, u64::MAX).await?;
        Ok(results.tag(count))
    }

    pub fn prepare(&mut self, statement: Statement, parameter_types: &[Option<SqlType>]) -> Result<Command> {
        let is_commit = matches!(statement, Statement::Commit);
        Ok(Command { prepared: self.session.prepare(statement, parameter_types)?, is_commit })
    }

    /// Runs a statement up to the point where the two query protocols differ.
    pub async fn start(&mut self, command: &Command, parameters: Vec<ArrayRef>) -> Outcome<Reply> {
        self.client.begin_statement(self.session.settings());
        let was_in_transaction = self.session.status() != TransactionStatus::Idle;
        let work = self.session.execute(&command.prepared, parameters);
        let response =
            if command.is_commit { self.client.wait_to_the_end(work).await } else { self.client.wait(work).await? };
        if was_in_transaction && self.session.status() == TransactionStatus::Idle {
            self.portals.clear();
        }
        let mut response = response?;
        loop {
            let tag = match response {
                Response::Done(tag) => tag,
                Response::Rows(rows) => return Ok(Reply::Rows(rows)),
                Response::CopyOut(rows, options) => results::copy_out(&mut self.client, rows, options).await?,
                Response::CopyIn(mut copy) => {
                    self.copy_in(&mut copy).await?;
                    response = self.client.wait(self.session.finish_copy(copy)).await??;
                    continue;
                }
                Response::Deallocate { name, tag } => {
                    self.deallocate(name)?;
                    tag.to_owned()
                }
            };
            return Ok(Reply::Done(tag));
        }
    }

    /// Whatever the size of the client's messages, `copy` gets all that one read brings in one piece.
    async fn copy_in(&mut self, copy: &mut CopyIn) -> Outcome {
        let (is_binary, columns) = (copy.is_binary(), results::column_count(copy.column_count())?);
        self.client.output.send(CopyInResponse::new(
            is_binary.into(),
            columns,
            vec![is_binary.into(); columns as usize],
        ));
        self.client.deliver().await?;
        let mut piece = Vec::new();
        loop {
            let frame = self.client.input.take(MESSAGE_BYTES_MAX, |data| piece.extend_from_slice(data))?;
            if !piece.is_empty() {
                self.client.wait(copy.push(&piece)).await??;
                piece.clear();
            } else if frame.is_none() {
                self.client.read_copy_data().await?;
            }
            let Some(frame) = frame else { continue };
            match frame.tag {
                b'c' => return Ok(()),
                b'f' => {
                    let message = format!("COPY from stdin failed: {}", frame.decode::<CopyFail>()?.message);
                    return Err(Error::new(SqlState::QUERY_CANCELED, message).into());
                }
                // A driver sends these without knowing that its statement is a COPY.
                b'S' | b'H' => {}
                tag => {
                    let message = format!("unexpected message type 0x{tag:02X} during COPY from stdin");
                    return Err(Failure::Fatal(protocol_violation(message)));
                }
            }
        }
    }
}
