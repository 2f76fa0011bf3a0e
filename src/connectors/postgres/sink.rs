//! A table in PostgreSQL that is given each change exactly once.
//!
//! A delivery is one transaction, which also moves the sink's row in `weir_sinks`, beside the table. It moves that row
//! only from where this connection last saw it, so a commit that an earlier connection left under way cannot be repeated.

use std::pin::pin;

use async_trait::async_trait;
use bytes::Bytes;
use futures::SinkExt;
use postgres_protocol::escape::escape_identifier;
use tokio_postgres::Client;
use tokio_postgres::types::{ToSql, Type};

use super::address::{Address, lost, promptly};
use super::catalog::{Attribute, Table, name_list};
use crate::connectors::paths::Roots;
use crate::connectors::{Settings, Sink, SinkContext, SinkMode, last_of_each_key};
use crate::data::{Changes, Column, ColumnWriter, Strings, Zone, text};
use crate::error::{Error, Result, SqlState};
use crate::format::{CopyEncoder, CopyOptions, Direction};

pub struct PostgresSink {
    address: Address,
    table: String,
    context: SinkContext,
    /// Those that are written.
    columns: Vec<Column>,
    session: Option<Session>,
}

struct Session {
    client: Client,
    table: Table,
    attributes: Vec<Attribute>,
    position: Option<i64>,
}

impl PostgresSink {
    pub fn new(settings: &Settings, context: &SinkContext, roots: &Roots) -> Result<Self> {
        context.refuse_unused_key()?;
        let columns = if context.mode == SinkMode::Diff { context.flat_columns() } else { context.columns.clone() };
        let (address, table) = (Address::new(settings, roots)?, settings.required("table")?.into());
        Ok(Self { address, table, context: context.clone(), columns, session: None })
    }

    /// Leaves a transaction open, in which the sink has its row.
    async fn connect(&self) -> Result<Session> {
        let client = self.address.connect().await?;
        let table = Table::describe(&client, &self.table, "").await.map_err(|error| self.explained(error))?;
        let attributes = table.attributes_of(&self.columns).map_err(|error| self.explained(error))?;
        let ledger = ledger(&table);
        // Two sinks must not both make it, and one that may only use it must not try.
        let begin =
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
            COMMIT; BEGIN; SELECT pg_advisory_xact_lock(hashtext('weir_sinks'))";
        client.batch_execute(&format!("BEGIN; {begin}")).await?;
        if client.execute("SELECT WHERE to_regclass($1) IS NULL", &[&ledger]).await? > 0 {
            client.batch_execute(&format!("CREATE TABLE {ledger} (id text PRIMARY KEY, position bigint)")).await?;
        }
        let enter =
            format!("INSERT INTO {ledger} VALUES ($1) ON CONFLICT (id) DO UPDATE SET id = $1 RETURNING position");
        let position = client.query_one(&enter, &[&self.context.id]).await?.try_get(0)?;
        Ok(Session { client, table, attributes, position })
    }

    /// Says what table the sink needs.
    fn explained(&self, error: Error) -> Error {
        if ![SqlState::UNDEFINED_TABLE, SqlState::UNDEFINED_COLUMN].contains(&error.state) || error.hint.is_some() {
            return error;
        }
        let column = |column: &Column| format!("{} {}", escape_identifier(&column.name), column.sql_type);
        let key = name_list(self.context.key.iter().map(|&column| &self.context.columns[column].name));
        let key = (!key.is_empty()).then(|| format!("PRIMARY KEY ({key})"));
        let parts = Vec::from_iter(self.columns.iter().map(column).chain(key)).join(", ");
        let hint = format!("The sink needs a table such as CREATE TABLE {} ({parts}).", self.table);
        error.with_hint(hint + if self.context.mode == SinkMode::Diff { " To upsert, give it a key." } else { "" })
    }

    fn session(&self) -> Result<&Session> {
        self.session.as_ref().ok_or_else(|| Error::internal("the sink is not open"))
    }

    async fn upsert(&self, changes: &Changes) -> Result<()> {
        let (session, key) = (self.session()?, &self.context.key);
        if let Some(&column) = key.iter().find(|&&column| changes.rows.column(column).null_count() > 0) {
            let message = format!("the key column \"{}\" is null in a row", self.columns[column].name);
            let hint = "PostgreSQL cannot find a row by NULL. Leave such rows out, or use coalesce.";
            return Err(Error::new(SqlState::NOT_NULL_VIOLATION, message).with_hint(hint));
        }
        let changes = last_of_each_key(changes, key)?;
        let deleted = changes.filter(&(0..changes.len()).map(|row| Some(changes.weight(row) < 0)).collect())?;
        let set = changes.filter(&(0..changes.len()).map(|row| Some(changes.weight(row) > 0)).collect())?;
        if !deleted.is_empty() {
            session.execute(&session.delete(key), &deleted, key).await?;
        }
        if !set.is_empty() {
            session.execute(&session.insert(key), &set, &Vec::from_iter(0..self.columns.len())).await?;
        }
        Ok(())
    }

    async fn append(&self, changes: &Changes) -> Result<()> {
        let (session, mut lines) = (self.session()?, Vec::new());
        let encoder = CopyEncoder::new(CopyOptions::new(Direction::To, &self.columns, Zone::UTC, &[])?);
        encoder.encode(&self.context.flat_rows(changes)?, |line| lines.extend_from_slice(line))?;
        let statement = format!("COPY {} ({}) FROM STDIN", session.table.name, session.names());
        let mut copy = pin!(session.client.copy_in(&statement).await?);
        copy.send(Bytes::from(lines)).await?;
        copy.finish().await?;
        Ok(())
    }
}

impl Session {
    fn names(&self) -> String {
        name_list(self.attributes.iter().map(|attribute| &attribute.name))
    }

    /// A query of these columns, from an array of texts for each.
    fn given(&self, columns: &[usize]) -> String {
        let list = |each: &dyn Fn(usize, &Attribute) -> String| {
            Vec::from_iter(columns.iter().zip(1..).map(|(&column, at)| each(at, &self.attributes[column]))).join(", ")
        };
        let casts = list(&|at, attribute| format!("CAST(c{at} AS {})", attribute.base_name));
        let (arrays, names) = (list(&|at, _| format!("${at}")), list(&|at, _| format!("c{at}")));
        format!("SELECT {casts} FROM unnest({arrays}) AS given ({names})")
    }

    fn key_names(&self, key: &[usize]) -> String {
        name_list(key.iter().map(|&column| &self.attributes[column].name))
    }

    fn delete(&self, key: &[usize]) -> String {
        format!("DELETE FROM {} WHERE ({}) IN ({})", self.table.name, self.key_names(key), self.given(key))
    }

    /// An upsert, if there is a key.
    fn insert(&self, key: &[usize]) -> String {
        let all = Vec::from_iter(0..self.attributes.len());
        let insert = format!("INSERT INTO {} ({}) {}", self.table.name, self.names(), self.given(&all));
        let others = all.iter().filter(|column| !key.contains(column));
        let set = |&column: &usize| format!("{0} = excluded.{0}", escape_identifier(&self.attributes[column].name));
        match Vec::from_iter(others.map(set)).join(", ") {
            _ if key.is_empty() => insert,
            sets if sets.is_empty() => format!("{insert} ON CONFLICT ({}) DO NOTHING", self.key_names(key)),
            sets => format!("{insert} ON CONFLICT ({}) DO UPDATE SET {sets}", self.key_names(key)),
        }
    }

    /// Runs a statement that has [`Self::given`] of the same columns.
    async fn execute(&self, statement: &str, changes: &Changes, columns: &[usize]) -> Result<()> {
        let mut written = Vec::new();
        for &column in columns {
            let (writer, mut texts) = (ColumnWriter::new(changes.rows.column(column), Zone::UTC)?, Strings::default());
            for row in 0..changes.len() {
                if !writer.is_null(row) {
                    writer.write_text(row, &mut texts.bytes);
                }
                texts.end();
            }
            written.push((changes.rows.column(column), texts));
        }
        let arrays = written.iter().map(|(column, texts)| {
            let value = |(row, bytes)| column.is_valid(row).then(|| text::from_bytes(bytes)).transpose();
            texts.iter().enumerate().map(value).collect::<Result<Vec<_>>>()
        });
        self.run(statement, &arrays.collect::<Result<Vec<_>>>()?).await
    }

    async fn run(&self, statement: &str, arrays: &[Vec<Option<&str>>]) -> Result<()> {
        let parameters = Vec::from_iter(arrays.iter().map(|array| (array as &(dyn ToSql + Sync), Type::TEXT_ARRAY)));
        self.client.query_typed(statement, &parameters).await?;
        Ok(())
    }

    /// Fails as the statement would for want of a privilege or an index.
    async fn rehearse(&self, statement: &str, arrays: usize) -> Result<()> {
        self.run(&format!("EXPLAIN {statement}"), &vec![Vec::new(); arrays]).await
    }
}

fn ledger(table: &Table) -> String {
    format!("{}.weir_sinks", table.schema)
}

#[async_trait]
impl Sink for PostgresSink {
    async fn check(&mut self) -> Result<()> {
        let (session, key) = (self.connect().await?, &self.context.key);
        promptly(async {
            session.rehearse(&session.insert(key), self.columns.len()).await?;
            match self.context.mode {
                SinkMode::Upsert => session.rehearse(&session.delete(key), key.len()).await?,
                SinkMode::Complete => session.rehearse(&format!("DELETE FROM {}", session.table.name), 0).await?,
                SinkMode::Append | SinkMode::Diff => {}
            }
            Ok(session.client.batch_execute("ROLLBACK").await?)
        })
        .await
    }

    async fn open(&mut self, _prepared: Option<&[u8]>) -> Result<Option<u64>> {
        self.session = None;
        let session = self.connect().await?;
        session.client.batch_execute("COMMIT").await?;
        Ok(self.session.insert(session).position.map(|position| position as u64))
    }

    async fn begin(&mut self) -> Result<()> {
        let Session { client, table, .. } = self.session()?;
        // Unlike TRUNCATE, DELETE lets others read the old rows meanwhile.
        let clear = (self.context.mode == SinkMode::Complete).then(|| format!("DELETE FROM {}", table.name));
        Ok(client.batch_execute(&format!("BEGIN; {}", clear.unwrap_or_default())).await?)
    }

    async fn write(&mut self, changes: &Changes) -> Result<()> {
        if self.context.mode == SinkMode::Upsert { self.upsert(changes).await } else { self.append(changes).await }
    }

    async fn commit(&mut self, position: u64) -> Result<()> {
        let (Session { client, table, position: before, .. }, position) = (self.session()?, position as i64);
        let advance = format!(
            "UPDATE {} SET position = $1 WHERE id = $2 AND position IS NOT DISTINCT FROM $3 RETURNING true",
            ledger(table)
        );
        let parameters: [(&(dyn ToSql + Sync), _); 3] =
            [(&position, Type::INT8), (&self.context.id, Type::TEXT), (before, Type::INT8)];
        if client.query_typed(&advance, &parameters).await?.is_empty() {
            return Err(lost(format!("another connection has changed the sink's row in {}", ledger(table))));
        }
        client.batch_execute("COMMIT").await?;
        self.session.iter_mut().for_each(|session| session.position = Some(position));
        Ok(())
    }

    async fn remove(&mut self) -> Result<()> {
        self.session = None;
        let client = self.address.connect().await?;
        promptly(async {
            let table = Table::describe(&client, &self.table, "").await?;
            client.execute(&format!("DELETE FROM {} WHERE id = $1", ledger(&table)), &[&self.context.id]).await?;
            Ok(())
        })
        .await
    }
}
