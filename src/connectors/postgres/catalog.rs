//! A table as PostgreSQL's catalog describes it.

use postgres_protocol::escape::escape_identifier;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::data::Column;
use crate::error::{Error, Result, SqlState};

/// A row for each column.
const DESCRIBE: &str = "
    SELECT c.oid, quote_ident(n.nspname), quote_ident(c.relname), c.relkind = 'p', c.relreplident = 'f',
        (SELECT r.oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
         WHERE r.prrelid = c.oid AND p.pubname = $2),
        a.attname, a.attnum, a.atttypid, a.atttypmod, a.attgenerated <> '', format_type(a.atttypid, a.atttypmod),
        base.oid, greatest(a.atttypmod, t.typtypmod), format_type(base.oid, -1),
        EXISTS (SELECT FROM pg_index i WHERE i.indrelid = c.oid AND i.indimmediate
                AND CASE c.relreplident WHEN 'i' THEN i.indisreplident WHEN 'n' THEN false ELSE i.indisprimary END
                AND a.attnum = ANY ((i.indkey::int2[])[0 : i.indnkeyatts - 1]))
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    JOIN pg_type t ON t.oid = a.atttypid,
    coalesce(nullif(t.typbasetype, 0), t.oid) AS base (oid)
    WHERE c.oid = to_regclass($1)
    ORDER BY a.attnum";

pub struct Table {
    pub oid: u32,
    /// Quoted, as `name` is.
    pub schema: String,
    /// With its schema.
    pub name: String,
    pub is_partitioned: bool,
    /// REPLICA IDENTITY FULL: a change comes with the whole old row.
    pub logs_old_rows: bool,
    /// The OID of its entry in the publication, which is another after it has been removed and added again.
    pub published_as: Option<u32>,
    pub attributes: Vec<Attribute>,
}

#[derive(Clone)]
pub struct Attribute {
    pub name: String,
    pub number: i16,
    /// Its OID and modifier.
    pub declared: (u32, i32),
    pub is_generated: bool,
    pub type_name: String,
    /// The same as `declared`, or what that is a domain over.
    pub base: (u32, i32),
    /// Without a length, so a cast to it cuts nothing off.
    pub base_name: String,
    /// It is part of the key by which changes name their rows.
    pub is_key: bool,
}

impl Table {
    /// `name` is read as PostgreSQL reads a table's name.
    pub async fn describe(client: &Client, name: &str, publication: &str) -> Result<Self> {
        let rows = client.query_typed(DESCRIBE, &[(&name, Type::TEXT), (&publication, Type::TEXT)]).await?;
        let Some(first) = rows.first() else {
            return Err(Error::new(SqlState::UNDEFINED_TABLE, format!("table {name} does not exist in PostgreSQL")));
        };
        let attributes = rows.iter().map(|row| {
            Ok(Attribute {
                name: row.try_get(6)?,
                number: row.try_get(7)?,
                declared: (row.try_get(8)?, row.try_get(9)?),
                is_generated: row.try_get(10)?,
                type_name: row.try_get(11)?,
                base: (row.try_get(12)?, row.try_get(13)?),
                base_name: row.try_get(14)?,
                is_key: row.try_get(15)?,
            })
        });
        let schema: String = first.try_get(1)?;
        Ok(Self {
            oid: first.try_get(0)?,
            name: format!("{schema}.{}", first.try_get::<_, &str>(2)?),
            schema,
            is_partitioned: first.try_get(3)?,
            logs_old_rows: first.try_get(4)?,
            published_as: first.try_get(5)?,
            attributes: attributes.collect::<Result<_>>()?,
        })
    }

    /// The one with the name of each column.
    pub fn attributes_of(&self, columns: &[Column]) -> Result<Vec<Attribute>> {
        let find = |Column { name, .. }: &Column| {
            self.attributes.iter().find(|attribute| attribute.name == *name).cloned().ok_or_else(|| {
                let message = format!("column \"{name}\" of table {} does not exist in PostgreSQL", self.name);
                Error::new(SqlState::UNDEFINED_COLUMN, message)
                    .suggesting(name, self.attributes.iter().map(|attribute| &*attribute.name))
            })
        };
        columns.iter().map(find).collect()
    }
}

/// Quoted, with commas between.
pub fn name_list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    Vec::from_iter(names.into_iter().map(|name| escape_identifier(name))).join(", ")
}
