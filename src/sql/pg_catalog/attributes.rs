//! The rows of the built-in tables that are about columns: their types, defaults and sequences.

use std::borrow::Cow;

use super::directory::{Class, Origin, hashed_oid};
use super::scan::Columns;
use super::{Snapshot, types};
use crate::catalog::{Expression, Identity, ObjectKind, Sequence, StoredColumn};
use crate::data::CatalogType::RegClass;
use crate::data::{Column, SqlType};
use crate::functions::catalog::Objects;

pub fn columns_of(class: &Class) -> Cow<'_, [StoredColumn]> {
    let plain = |columns: Vec<Column>| columns.into_iter().map(StoredColumn::plain).collect();
    match &class.origin {
        Origin::Defined(definition) => Cow::Borrowed(&definition.columns),
        Origin::Sequence => plain(Vec::new()),
        Origin::System(relation) => plain(relation.columns()),
        Origin::Builtin(relation) => plain(relation.columns().to_vec()),
        Origin::Index(index) => {
            plain(index.columns.iter().map(|it| index.relation.1.columns[*it].column.clone()).collect())
        }
    }
}

pub fn object_kind(class: &Class) -> Option<ObjectKind> {
    class.definition().map(|it| it.object_kind())
}

fn default_of(column: &StoredColumn) -> Option<&Expression> {
    column.default.as_ref().or(column.generated.as_ref())
}

fn is_serial(column: &StoredColumn) -> bool {
    column.sequence.as_ref().is_some_and(|it| it.identity.is_none())
}

pub fn pg_attribute(classes: &[&Class], out: &mut Columns) {
    let hidden = [("_pos", SqlType::BigInt), ("_time", SqlType::TimestampTz)]
        .map(|(name, sql_type)| StoredColumn { not_null: true, ..StoredColumn::plain(Column::new(name, sql_type)) });
    let (columns, mut rows) = (Vec::from_iter(classes.iter().map(|class| columns_of(class))), Vec::new());
    for (class, columns) in classes.iter().zip(&columns) {
        // Numbered below zero, as PostgreSQL's system columns are.
        let hidden = [-1, -2].into_iter().zip(&hidden).filter(|_| object_kind(class) == Some(ObjectKind::Stream));
        let row = |(number, it)| Some((class.oid, number, it, types::get(types::oid_of(sql_type(it)))?));
        rows.extend((1..).zip(columns.iter()).chain(hidden).filter_map(row));
    }
    out.of(&rows)
        .with("attrelid", |it| it.0)
        .with("attnum", |it| it.1)
        .with("attname", |it| &it.2.column.name)
        .with("atttypid", |it| if it.2.dropped { 0 } else { it.3.oid })
        .with("attlen", |it| it.3.length())
        .with("attndims", |it| u8::from(it.3.is_array()))
        .with("atttypmod", |it| it.2.precision.map_or(sql_type(it.2).modifier(), i32::from))
        .with("attbyval", |it| it.3.is_by_value())
        .with("attalign", |it| it.3.alignment())
        .with("attstorage", |it| it.3.storage())
        .with("attnotnull", |it| it.2.not_null)
        .with("atthasdef", |it| default_of(it.2).is_some() || is_serial(it.2))
        .with("atthasmissing", |it| it.2.older_value.is_some())
        .with("attgenerated", |it| if it.2.generated.is_some() { "s" } else { "" })
        .with("attidentity", |it| match it.2.sequence.as_ref().and_then(|it| it.identity) {
            Some(Identity::Always) => "a",
            Some(Identity::ByDefault) => "d",
            None => "",
        })
        .with("attisdropped", |it| it.2.dropped)
        .with("attcollation", |it| types::collation(sql_type(it.2)));
}

fn sql_type(stored: &StoredColumn) -> &SqlType {
    &stored.column.sql_type
}

pub fn pg_attrdef(snapshot: &Snapshot, classes: &[&Class], out: &mut Columns) {
    let mut rows = Vec::new();
    let seen = classes.iter().filter_map(|class| Some((class, class.definition().filter(|it| snapshot.sees(it))?)));
    for (class, definition) in seen {
        let text = |number: usize, column: &StoredColumn| match class.sequences.get(&number) {
            Some(sequence) if is_serial(column) => {
                Some(format!("nextval('{}'::regclass)", snapshot.name_of(RegClass, *sequence)?.replace('\'', "''")))
            }
            _ => Some(default_of(column)?.text.clone()),
        };
        let row = |(number, column)| Some((class.oid, definition.id, number + 1, text(number, column)?));
        rows.extend(definition.columns.iter().enumerate().filter_map(row));
    }
    out.of(&rows)
        .with("oid", |it| hashed_oid(it.1, "default", &it.2.to_string()))
        .with("adrelid", |it| it.0)
        .with("adnum", |it| it.2)
        .with("adbin", |it| &it.3);
}

/// A sequence, and the column that it is of.
struct Counter<'a> {
    oid: i32,
    sequence: &'a Sequence,
    relation: i32,
    number: usize,
    column: &'a StoredColumn,
}

fn counters<'a>(classes: &[&'a Class]) -> Vec<Counter<'a>> {
    let of_class = |class: &'a Class| {
        class.sequences.iter().filter_map(|(number, oid)| {
            let column = &class.definition()?.columns[*number];
            Some(Counter {
                oid: *oid,
                sequence: column.sequence.as_ref()?,
                relation: class.oid,
                number: *number,
                column,
            })
        })
    };
    classes.iter().copied().flat_map(of_class).collect()
}

pub fn pg_sequence(classes: &[&Class], out: &mut Columns) {
    out.of(&counters(classes))
        .with("seqrelid", |it| it.oid)
        .with("seqtypid", |it| types::oid_of(sql_type(it.column)))
        .with("seqstart", |it| it.sequence.start)
        .with("seqincrement", |it| it.sequence.increment)
        .with("seqmax", |it| it.sequence.max)
        .with("seqmin", |it| it.sequence.min);
}

pub fn pg_depend(classes: &[&Class], out: &mut Columns) {
    out.of(&counters(classes))
        .with("objid", |it| it.oid)
        .with("refobjid", |it| it.relation)
        .with("refobjsubid", |it| it.number + 1)
        .with("deptype", |it| if is_serial(it.column) { 'a' } else { 'i' });
}
