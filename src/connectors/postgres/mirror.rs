//! A table here, matched with the one in PostgreSQL that it mirrors.

use tokio_postgres::Client;
use xxhash_rust::xxh3::xxh3_64;

use super::catalog::{Attribute, Table, name_list};
use crate::connectors::{Failure, Feed, SourceContext};
use crate::data::SqlType;
use crate::error::{Error, Result, SqlState};

/// The two entries of a table's positions.
pub const LSN: &str = "lsn";
pub const DEFINITION: &str = "definition";

pub const START_OVER: &str = "Drop the table and create it again, to start from a new snapshot.";

pub struct Mirror {
    /// Its place in the feed.
    pub member: usize,
    pub context: SourceContext,
    /// As the option gives it.
    pub written: String,
    pub table: Table,
    /// For each of the context's columns.
    pub attributes: Vec<Attribute>,
}

impl Mirror {
    pub async fn new(
        client: &Client,
        member: usize,
        context: &SourceContext,
        written: &str,
        publication: &str,
    ) -> Result<Self, Failure> {
        let table = Table::describe(client, written, publication).await.map_err(classified)?;
        let attributes = table.attributes_of(&context.columns).map_err(Failure::Stop)?;
        let mirror = Self { member, context: context.clone(), written: written.into(), table, attributes };
        mirror.check_types().and_then(|()| mirror.check_changes()).map_err(Failure::Stop)?;
        Ok(mirror)
    }

    /// It differs once the table or one of the columns is another than it was.
    pub fn definition(&self) -> String {
        let numbers = self.attributes.iter().flat_map(|it| [it.number as u32, it.declared.0, it.declared.1 as u32]);
        let numbers = numbers.chain([self.table.oid, self.table.published_as.unwrap_or(0)]);
        format!("{:016x}", xxh3_64(&Vec::from_iter(numbers.flat_map(u32::to_le_bytes))))
    }

    pub async fn check_unchanged(&self, client: &Client, publication: &str) -> Result<(), Failure> {
        let now = Self::new(client, self.member, &self.context, &self.written, publication).await?;
        if now.definition() == self.definition() { Ok(()) } else { Err(Failure::Stop(self.changed())) }
    }

    pub fn changed(&self) -> Error {
        let message = format!("the definition of table {} has changed in PostgreSQL", self.table.name);
        Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
            .with_detail("It or a column was replaced, a type was altered, or it has left the publication.")
            .with_hint(START_OVER)
    }

    /// The table as a query or a publication names it. Those that inherit from it are not mirrored.
    pub fn target(&self) -> String {
        format!("{}{}", if self.table.is_partitioned { "" } else { "ONLY " }, self.table.name)
    }

    pub fn query(&self) -> String {
        format!("SELECT {} FROM {}", name_list(self.attributes.iter().map(|it| &it.name)), self.target())
    }

    fn check_types(&self) -> Result<()> {
        for (column, Attribute { name, base, type_name, .. }) in self.context.columns.iter().zip(&self.attributes) {
            if !holds(&column.sql_type, SqlType::from_oid(base.0).as_ref(), base.1) {
                let message = format!("column \"{name}\" is {} here, but {type_name} in PostgreSQL", column.sql_type);
                return Err(Error::new(SqlState::DATATYPE_MISMATCH, message)
                    .with_hint("Declare it with the same type. A text column takes any type."));
            }
        }
        Ok(())
    }

    /// Whether logical replication would tell of every change, and say which row it is to.
    fn check_changes(&self) -> Result<()> {
        let Self { table, context, attributes, .. } = self;
        if !context.follow {
            return Ok(());
        }
        if table.is_partitioned {
            let hint = "PostgreSQL does not report the rows of a partition that is attached or detached. Mirror each \
                        partition, and join them with UNION ALL.";
            return Err(Error::unsupported(format!("following the partitioned table {}", table.name), hint));
        }
        if let Some(Attribute { name, .. }) = attributes.iter().find(|it| it.is_generated) {
            let hint = "PostgreSQL does not replicate it. Leave it out, or declare it GENERATED ALWAYS AS here too.";
            return Err(Error::unsupported(format!("following the generated column \"{name}\""), hint));
        }
        let theirs = Vec::from_iter(table.attributes.iter().filter(|it| it.is_key).map(|it| &it.name));
        let agrees = match &context.key {
            Some(key) => key.len() == theirs.len() && key.iter().all(|&column| attributes[column].is_key),
            None => table.logs_old_rows,
        };
        let hint = match theirs[..] {
            _ if agrees => return Ok(()),
            [] => format!(
                "Give it a primary key that is not deferrable, or declare none here and run ALTER TABLE {} REPLICA \
                 IDENTITY FULL there.",
                table.name
            ),
            _ => format!("Declare PRIMARY KEY ({}).", name_list(theirs)),
        };
        let message = format!("the primary key must be the replica identity of table {} in PostgreSQL", table.name);
        Err(Error::new(SqlState::INVALID_TABLE_DEFINITION, message).with_hint(hint))
    }
}

/// Whether a column of ours reads the text of theirs as the same value, or else fails.
fn holds(ours: &SqlType, theirs: Option<&SqlType>, modifier: i32) -> bool {
    use SqlType::*;
    match (ours, theirs) {
        (Text | Varchar(_) | Char(_), _) | (Json | Jsonb, Some(Json | Jsonb)) => true,
        (SmallInt | Integer | BigInt | Numeric { .. }, Some(SmallInt | Integer | BigInt)) => true,
        // The scale is the low eleven bits, with a sign.
        (Numeric { scale, .. }, Some(Numeric { .. })) => modifier < 0 || (modifier - 4) << 21 >> 21 <= (*scale).into(),
        (Array(ours), Some(Array(theirs))) => holds(ours, Some(theirs), modifier),
        (Array(ours), None) => holds(ours, None, modifier),
        _ => Some(ours) == theirs,
    }
}

/// A missing object, a missing privilege or a bad value would only fail again.
pub fn classified(error: Error) -> Failure {
    let is_lasting = ["42", "22", "0A", "54"].iter().any(|class| error.state.code().starts_with(class));
    if is_lasting { Failure::Stop(error) } else { Failure::Retry(error) }
}

/// Stops a table, and gives what ends the run: an open commit is then discarded, and the others go on in the next.
pub async fn stop_one(feed: &Feed, member: usize, error: Error) -> Failure {
    feed.stop(member, error).await.map_or_else(Failure::Retry, |()| Failure::start_over())
}
