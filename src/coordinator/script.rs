//! SQL text in, and the last result out: all that a program which embeds the crate needs of a session.

use futures::TryStreamExt;

use super::{Response, Rows, RowsTag, Session};
use crate::error::{Error, Result};
use crate::sql::statement::Statement;

pub enum Answer {
    Rows(Rows),
    /// A command tag, such as `INSERT 0 3`.
    Done(String),
}

impl Session {
    /// Refuses a text whose trees and plans would not fit in memory.
    pub fn parse(&self, text: &str) -> Result<Vec<Statement>> {
        crate::sql::check_memory(text, self.engine.passing_bytes.saturating_mul(2))?;
        crate::sql::parse(text)
    }

    /// Runs statements as one transaction, unless they say otherwise, and gives the rows of the last. Those of a
    /// subscription never end; a statement without rows has no columns.
    pub async fn run(&mut self, text: &str) -> Result<Rows> {
        let outcome = self.run_and_commit(text).await;
        if outcome.is_err() {
            self.fail().await;
        }
        outcome
    }

    async fn run_and_commit(&mut self, text: &str) -> Result<Rows> {
        let mut last = Answer::Done(String::new());
        for statement in self.parse(text)? {
            // An earlier query may yet fail.
            while let Answer::Rows(rows) = &mut last
                && rows.batches.try_next().await?.is_some()
            {}
            last = self.run_statement(statement).await?;
        }
        self.sync().await?;
        Ok(match last {
            Answer::Rows(rows) => rows,
            Answer::Done(_) => Rows::of(Vec::new(), Vec::new(), RowsTag::Plain("")),
        })
    }

    /// For a caller with no parameters, prepared statements or COPY data. It does not commit.
    pub async fn run_statement(&mut self, statement: Statement) -> Result<Answer> {
        let wire_only = |what| Error::unsupported(format!("{what} outside a PostgreSQL connection"), "Use psql.");
        let prepared = self.prepare(statement, &[])?;
        if !prepared.parameters().is_empty() {
            return Err(wire_only("a parameter"));
        }
        match self.execute(&prepared, Vec::new()).await? {
            Response::Rows(rows) => Ok(Answer::Rows(rows)),
            Response::Done(tag) => Ok(Answer::Done(tag)),
            Response::Deallocate { name: None, tag } => Ok(Answer::Done(tag.into())),
            Response::Deallocate { .. } => Err(wire_only("DEALLOCATE")),
            Response::CopyIn(_) | Response::CopyOut(..) => Err(wire_only("COPY")),
        }
    }
}
