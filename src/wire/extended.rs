//! The extended query protocol: prepared statements, and the portals that run them.
//!
//! A statement lasts until it is closed, and a portal until its transaction ends.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use parking_lot::Mutex;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete, PortalSuspended,
};
use pgwire::messages::response::EmptyQueryResponse;

use super::Outcome;
use super::connection::{Command, Connection, Reply};
use super::parameters::{self, Parameters};
use super::results::{self, Formats, Results};
use super::socket::{Frame, Output, protocol_violation};
use crate::coordinator::{TransactionStatus, stale_plan};
use crate::data::{Column, SqlType};
use crate::error::{Error, Result, SqlState};
use crate::sql::statement::Statement;

const REFITTED_MAX: usize = 16;
/// Of a session's prepared statements, and of its portals.
const NAMED_MAX: usize = 10_000;

pub struct Parsed {
    text: Arc<String>,
    /// None for an empty query.
    command: Option<Command>,
    parameters: Parameters,
    /// The same for other types of its parameters: see [`Parameters::refitted`].
    refitted: Mutex<HashMap<Vec<SqlType>, Arc<Parsed>>>,
}

impl Parsed {
    fn columns(&self) -> Option<&[Column]> {
        self.command.as_ref()?.prepared.columns()
    }

    fn describe_rows(&self, output: &mut Output, formats: &Formats) -> Result<()> {
        match self.columns() {
            Some(columns) => results::describe(output, columns, formats)?,
            None => output.send(NoData::new()),
        }
        Ok(())
    }
}

pub struct Portal {
    statement: Arc<Parsed>,
    formats: Formats,
    state: PortalState,
}

enum PortalState {
    Bound(Vec<ArrayRef>),
    Sending(Results),
    Spent,
}

impl Connection {
    pub fn parse(&mut self, frame: Frame) -> Outcome {
        frame.check_strings(2)?;
        let Parse { name, query, type_oids, .. } = frame.decode()?;
        let name = name.unwrap_or_default();
        self.text = Arc::new(query);
        if name.is_empty() {
            self.statements.remove("");
        } else if self.statements.contains_key(&name) {
            let message = format!("prepared statement \"{name}\" already exists");
            return Err(Error::new(SqlState::DUPLICATE_PREPARED_STATEMENT, message).into());
        }
        check_room(&self.statements, &name, "prepared statements")?;
        let declared = type_oids.iter().map(|&oid| parameters::declared_type(oid)).collect::<Result<Vec<_>>>()?;
        let parsed = self.parsed(self.text.clone(), &type_oids, &declared)?;
        self.statements.insert(name, parsed);
        self.client.output.send(ParseComplete::new());
        Ok(())
    }

    fn parsed(&mut self, text: Arc<String>, oids: &[u32], types: &[Option<SqlType>]) -> Result<Arc<Parsed>> {
        let mut statements = self.session.parse(&text)?;
        if statements.len() > 1 {
            return Err(Error::new(
                SqlState::SYNTAX_ERROR,
                "cannot insert multiple commands into a prepared statement",
            ));
        }
        let command = statements.pop().map(|statement| self.prepare(statement, types)).transpose()?;
        let used = command.as_ref().map_or(&[][..], |command| command.prepared.parameters());
        let parameters = Parameters::new(oids, used)?;
        Ok(Arc::new(Parsed { text, command, parameters, refitted: Mutex::default() }))
    }

    /// `statement` with other `types`, and still the results that the client has been told of.
    fn refit(&mut self, statement: &Parsed, types: Vec<SqlType>) -> Result<Arc<Parsed>> {
        let mut known = statement.refitted.lock();
        if let Some(refitted) = known.get(&types) {
            return Ok(refitted.clone());
        }
        self.text = statement.text.clone();
        let declared = Vec::from_iter(types.iter().cloned().map(Some));
        let refitted = self.parsed(statement.text.clone(), statement.parameters.oids(), &declared)?;
        let oids = |it: &Parsed| Vec::from_iter(it.columns().into_iter().flatten().map(|it| it.sql_type.oid()));
        if oids(&refitted) != oids(statement) {
            return Err(stale_plan());
        }
        if known.len() == REFITTED_MAX {
            known.clear();
        }
        Ok(known.entry(types).or_insert(refitted).clone())
    }

    pub fn bind(&mut self, frame: Frame) -> Outcome {
        let bind: Bind = frame.decode()?;
        let statement_name = bind.statement_name.unwrap_or_default();
        let statement = self.statement(&statement_name)?;
        let name = bind.portal_name.unwrap_or_default();
        if !name.is_empty() && self.portals.contains_key(&name) {
            return Err(Error::new(SqlState::DUPLICATE_CURSOR, format!("cursor \"{name}\" already exists")).into());
        }
        check_room(&self.portals, &name, "open portals")?;
        let (supplied, required) = (bind.parameters.len(), statement.parameters.oids().len());
        if supplied != required {
            let message = format!(
                "bind message supplies {supplied} parameters, but prepared statement \"{statement_name}\" requires {required}"
            );
            return Err(protocol_violation(message).into());
        }
        let parameter_formats = Formats::new(bind.parameter_format_codes, supplied, "parameter")?;
        let zone = self.session.settings().zone();
        let decode = |statement: &Parsed| statement.parameters.decode(&bind.parameters, &parameter_formats, zone);
        let (values, statement) = match decode(&statement) {
            Ok(values) => (values, statement),
            Err(error) => {
                let types = statement.parameters.refitted(&bind.parameters, &parameter_formats).ok_or(error)?;
                let refitted = self.refit(&statement, types)?;
                (decode(&refitted)?, refitted)
            }
        };
        let formats = match statement.columns() {
            Some(columns) => Formats::new(bind.result_column_format_codes, columns.len(), "result")?,
            None => Formats::default(),
        };
        self.portals.insert(name, Portal { statement, formats, state: PortalState::Bound(values) });
        self.client.output.send(BindComplete::new());
        Ok(())
    }

    pub fn describe(&mut self, frame: Frame) -> Outcome {
        let Describe { target_type, name, .. } = frame.decode()?;
        let name = name.unwrap_or_default();
        match target_type {
            b'S' => {
                let statement = self.statement(&name)?;
                self.client.output.send(ParameterDescription::new(statement.parameters.oids().to_vec()));
                Ok(statement.describe_rows(&mut self.client.output, &Formats::default())?)
            }
            b'P' => match (self.portals.get(&name), self.session.cursor_columns(&name)) {
                (Some(portal), _) => Ok(portal.statement.describe_rows(&mut self.client.output, &portal.formats)?),
                // To PostgreSQL a cursor is a portal.
                (None, Some(columns)) => Ok(results::describe(&mut self.client.output, columns, &Formats::default())?),
                (None, None) => Err(no_portal(&name).into()),
            },
            other => Err(protocol_violation(format!("invalid DESCRIBE message subtype {other}")).into()),
        }
    }

    pub async fn execute(&mut self, frame: Frame) -> Outcome {
        let Execute { name, max_rows, .. } = frame.decode()?;
        let name = name.unwrap_or_default();
        let Some(mut results) = self.take_results(&name).await? else { return Ok(()) };
        let rows_max = if max_rows > 0 { max_rows as u64 } else { u64::MAX };
        match results.send(&mut self.client, rows_max).await? {
            count if count == rows_max => self.client.output.send(PortalSuspended::new()),
            count => self.client.complete(results.tag(count)),
        }
        if let Some(portal) = self.portals.get_mut(&name) {
            portal.state = PortalState::Sending(results);
        }
        Ok(())
    }

    /// For a MOVE that names a portal rather than a cursor, as asyncpg's does: the portal, and how far to move.
    pub fn portal_to_move(&self, statement: &Statement) -> Option<(String, u64)> {
        let Statement::Fetch { cursor, count, options, skips: true } = statement else { return None };
        let has_rows = self.portals.get(&cursor.text)?.statement.columns().is_some();
        (has_rows && options.is_empty()).then(|| (cursor.text.clone(), count.unwrap_or(u64::MAX)))
    }

    /// Gives the command tag.
    pub async fn move_portal(&mut self, name: &str, rows_max: u64) -> Outcome<String> {
        let mut results = self.take_results(name).await?.ok_or_else(|| no_portal(name))?;
        let count = results.skip(&mut self.client, rows_max).await?;
        if let Some(portal) = self.portals.get_mut(name) {
            portal.state = PortalState::Sending(results);
        }
        Ok(format!("MOVE {count}"))
    }

    /// Starts a portal, unless it has started, and takes the rows that it has left. One that has no rows is answered here.
    async fn take_results(&mut self, name: &str) -> Outcome<Option<Results>> {
        let portal = self.portals.get_mut(name).ok_or_else(|| no_portal(name))?;
        let statement = portal.statement.clone();
        self.text = statement.text.clone();
        let Some(command) = &statement.command else {
            self.client.output.send(EmptyQueryResponse::new());
            return Ok(None);
        };
        let results = match std::mem::replace(&mut portal.state, PortalState::Spent) {
            PortalState::Bound(parameters) => {
                let formats = portal.formats.clone();
                match self.start(command, parameters).await? {
                    Reply::Done(tag) => {
                        self.client.complete(tag);
                        return Ok(None);
                    }
                    // The client will read the rows by the description that it was given.
                    Reply::Rows(rows) if statement.columns() != Some(&rows.columns) => {
                        return Err(stale_plan().into());
                    }
                    Reply::Rows(rows) => {
                        Results::new(rows, formats, self.session.settings().zone(), command.prepared.is_subscription())
                    }
                }
            }
            _ if self.session.status() == TransactionStatus::Failed => {
                let message = "current transaction is aborted, commands ignored until end of transaction block";
                return Err(Error::new(SqlState::IN_FAILED_SQL_TRANSACTION, message).into());
            }
            PortalState::Sending(results) => {
                self.client.begin_statement(self.session.settings());
                results
            }
            PortalState::Spent => {
                let message = format!("portal \"{name}\" cannot be run");
                return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message).into());
            }
        };
        Ok(Some(results))
    }

    pub fn close(&mut self, frame: Frame) -> Outcome {
        let Close { target_type, name, .. } = frame.decode()?;
        let name = name.unwrap_or_default();
        match target_type {
            b'S' => drop(self.statements.remove(&name)),
            b'P' => drop(self.portals.remove(&name)),
            other => return Err(protocol_violation(format!("invalid CLOSE message subtype {other}")).into()),
        }
        self.client.output.send(CloseComplete::new());
        Ok(())
    }

    /// No `name` means every named statement.
    pub fn deallocate(&mut self, name: Option<String>) -> Result<()> {
        match name {
            Some(name) => drop(self.statements.remove(&name).ok_or_else(|| no_statement(&name))?),
            None => self.statements.retain(|name, _| name.is_empty()),
        }
        Ok(())
    }

    fn statement(&self, name: &str) -> Result<Arc<Parsed>> {
        self.statements.get(name).cloned().ok_or_else(|| no_statement(name))
    }
}

/// There is always room for the unnamed one.
fn check_room<T>(open: &HashMap<String, T>, name: &str, what: &str) -> Result<()> {
    if name.is_empty() || open.len() - usize::from(open.contains_key("")) < NAMED_MAX {
        return Ok(());
    }
    let message = format!("a session can have at most {NAMED_MAX} {what}");
    Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).with_hint("Close those that are no longer needed."))
}

fn no_statement(name: &str) -> Error {
    let which =
        if name.is_empty() { "unnamed prepared statement".into() } else { format!("prepared statement \"{name}\"") };
    Error::new(SqlState::INVALID_SQL_STATEMENT_NAME, format!("{which} does not exist"))
}

fn no_portal(name: &str) -> Error {
    Error::new(SqlState::INVALID_CURSOR_NAME, format!("portal \"{name}\" does not exist"))
}
