//! Text to [`Statement`]s.
//!
//! sqlparser reads queries, expressions and types; the statements around them are read here, word by
//! word, so that no clause can be parsed and then forgotten. What PostgreSQL or a later release would
//! understand is refused by name, and anything else is a syntax error.
//!
//! Spans are relative to the whole text. Time is linear in its length, and no tree is deeper than
//! [`limits`] allows, so later stages may recurse over it.

mod alter;
mod backup;
mod columns;
mod consumer;
mod copy;
mod define;
mod dialect;
mod function;
mod grants;
mod index;
mod limits;
mod literals;
mod patterns;
mod quote;
mod read;
mod reader;
mod refusal;
mod roles;
mod session;
mod tokens;
mod write;

#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use datafusion::sql::sqlparser::ast::Query;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};
use regex::Regex;

pub use self::dialect::SYMMETRIC;
use self::dialect::WeirDialect;
pub use self::limits::check_memory;
pub use self::literals::Literals;
pub use self::quote::quote_name;
use self::reader::Reader;
pub use self::tokens::PARTITION_BY;
use super::statement::{InsertSource, Statement};
use crate::error::{Error, Result, SqlState};

/// Signs of a connector's options, a role's password or a secret.
static MAY_HOLD_SECRETS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)\bconnector\s*[=']|\balter\s+(sink|source|stream|table)\b[^;]*\bset\s*\(|\b(create|alter)\s+(role|user|group|secret)\b")
        .expect("it is a pattern")
});

/// Parses every statement of `text`, or none.
pub fn parse(text: &str) -> Result<Vec<Statement>> {
    limits::check_length(text)?;
    if let Some(statements) = long_insert(text) {
        return Ok(statements);
    }
    statements(text).map_err(|error| match error.location {
        // After a stray quote, any token may be part of a password.
        Some((line, column)) if error.message.starts_with(tokens::NEAR) && MAY_HOLD_SECRETS.is_match(text) => {
            let start = Location::new(line, column);
            Error::new(SqlState::SYNTAX_ERROR, format!("syntax error at line {line}, column {column}"))
                .at(start.span_to(start))
        }
        _ => error,
    })
}

fn long_insert(text: &str) -> Option<Vec<Statement>> {
    let (rest, literals) = Literals::cut_from(text)?;
    let mut statements = statements(&rest).ok()?;
    let Statement::Insert(insert) = statements.first_mut()? else { return None };
    let InsertSource::Values(_, more) = &mut insert.source else { return None };
    *more = literals;
    Some(statements)
}

fn statements(text: &str) -> Result<Vec<Statement>> {
    let dialect = WeirDialect::for_text(text);
    let mut reader = Reader::new(text, &dialect)?;
    let mut statements = Vec::new();
    loop {
        while reader.take_token(&Token::SemiColon) {}
        if *reader.peek() == Token::EOF {
            return Ok(statements);
        }
        statements.push(reader.statement()?);
        if !reader.at_end_of_statement() {
            return Err(reader.unexpected());
        }
    }
}

/// Parses a text that is one query, such as a view's stored definition.
pub fn parse_query(text: &str) -> Result<Box<Query>> {
    parse_whole(text, |reader| reader.query())
}

pub fn parse_expression(text: &str) -> Result<datafusion::sql::sqlparser::ast::Expr> {
    parse_whole(text, |reader| reader.expression())
}

fn parse_whole<T>(text: &str, read: impl FnOnce(&mut Reader) -> Result<T>) -> Result<T> {
    let dialect = WeirDialect::for_text(text);
    let mut reader = Reader::new(text, &dialect)?;
    let whole = read(&mut reader)?;
    reader.expect_token(&Token::EOF)?;
    Ok(whole)
}

impl Reader<'_> {
    pub(super) fn statement(&mut self) -> Result<Statement> {
        if self.at_query() {
            return self.rows();
        }
        let start = self.span();
        let Some(verb) = self.peek_word().map(str::to_ascii_lowercase) else {
            return Err(self.unexpected());
        };
        self.advance();
        let access = |access| Ok(Statement::Access(Box::new(access)));
        match verb.as_str() {
            "insert" => self.insert(),
            "update" => self.update(),
            "delete" => self.delete(),
            "truncate" => self.truncate(),
            "copy" => self.copy(),
            "subscribe" => self.subscribe().map(Statement::Subscribe),
            "explain" => self.explain(),
            "declare" => self.declare(),
            "fetch" => self.fetch("FETCH"),
            "move" => self.fetch("MOVE"),
            "ack" => self.acknowledge(),
            "close" => Ok(Statement::Close { cursor: self.word_or_all()? }),

            "create" => self.create_access()?.map_or_else(|| self.create(start), access),
            "drop" => self.drop_access()?.map_or_else(|| self.drop(start), access),
            "alter" => self.alter_access()?.map_or_else(|| self.alter(start), access),
            "grant" | "revoke" => self.grant(verb == "revoke").and_then(access),
            "reassign" => self.reassign().and_then(access),

            "begin" => self.begin(),
            "start" => self.expect("transaction").and_then(|()| self.begin()),
            "commit" | "end" => self.end_transaction(Statement::Commit),
            "rollback" | "abort" => self.end_transaction(Statement::Rollback),
            "savepoint" => self.word().map(Statement::Savepoint),
            "release" => self.savepoint_name().map(Statement::Release),
            "set" => self.set(),
            "reset" => self.reset(),
            "show" => self.show(),
            "deallocate" => self.deallocate(),
            "discard" => self.discard(),
            // Connection pools send it between users, and nothing is ever listened to.
            "unlisten" if self.take_token(&Token::Mul) => Ok(Statement::NoWork("UNLISTEN")),

            "wait" => self.expect("for").and_then(|()| self.list(Self::name)).map(Statement::WaitFor),
            "checkpoint" => Ok(Statement::Checkpoint),
            "backup" => self.backup().map(Statement::Backup),
            "flush" => Ok(Statement::NoWork("FLUSH")),
            "vacuum" => Ok(self.storage_hint("VACUUM")),
            "analyze" | "analyse" => Ok(self.storage_hint("ANALYZE")),
            _ => Err(refusal::of_statement(&verb).map_or_else(|| self.syntax_error(start), |error| error.at(start))),
        }
    }

    /// Nothing that follows VACUUM or ANALYZE can change a result.
    fn storage_hint(&mut self, tag: &'static str) -> Statement {
        while !self.at_end_of_statement() {
            self.advance();
        }
        Statement::NoWork(tag)
    }
}
