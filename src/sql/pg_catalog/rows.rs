//! The rows of the built-in tables. A column that is not filled here has the one value that `tables.txt` gives it, and
//! a table that is not named here lists a kind of object that Weir does not have.

use super::attributes::{columns_of, object_kind, pg_attrdef, pg_attribute, pg_depend, pg_sequence};
use super::directory::{Class, Origin, Rule};
use super::procedures::{self, builtins_named};
use super::rights::{pg_auth_members, pg_default_acl, pg_roles, table_grants};
use super::scan::Columns;
use super::{PG_CATALOG, Snapshot, types};
use crate::catalog::{Object, ObjectKind};
use crate::functions::identifier::RESERVED;

const HEAP: i32 = 2;
const BTREE: i32 = 403;
const STREAM: i32 = 4900;
const INTERNAL: i32 = 12;
const SQL: i32 = 14;

/// The column of `table` that tells which relation a row is about.
pub fn relation_column(table: &str) -> Option<&'static str> {
    Some(match table {
        "pg_class" => "oid",
        "pg_attribute" => "attrelid",
        "pg_attrdef" => "adrelid",
        "pg_constraint" => "conrelid",
        "pg_index" => "indrelid",
        "pg_depend" => "refobjid",
        _ => return None,
    })
}

/// A table with a [`relation_column`] has rows only for `classes`.
pub fn build(table: &str, snapshot: &Snapshot, classes: &[&Class], out: &mut Columns) {
    let (directory, server) = (snapshot.directory(), &*snapshot.server);
    match table {
        "pg_class" => pg_class(snapshot, classes, out),
        "pg_attribute" => pg_attribute(classes, out),
        "pg_attrdef" => pg_attrdef(snapshot, classes, out),
        "pg_sequence" => pg_sequence(classes, out),
        "pg_depend" => pg_depend(classes, out),
        "pg_constraint" => pg_constraint(snapshot, classes, out),
        "pg_index" => pg_index(snapshot, classes, out),
        "pg_type" => pg_type(out),
        "pg_proc" => pg_proc(snapshot, out),
        "pg_namespace" => {
            out.of(&Vec::from_iter(&directory.schemas))
                .with("oid", |it| it.1)
                .with("nspname", |it| it.0)
                .with("nspowner", |it| snapshot.owner(Some(Object::Schema(it.0.clone()))))
                .with("nspacl", |it| snapshot.acl(Some(Object::Schema(it.0.clone()))));
        }
        "pg_am" => {
            let methods = [(HEAP, "heap", 't'), (BTREE, "btree", 'i'), (STREAM, "stream", 't')];
            out.of(&methods).with("oid", |it| it.0).with("amname", |it| it.1).with("amtype", |it| it.2);
        }
        "pg_collation" => {
            let collations = [(100, "default"), (950, "C"), (951, "POSIX")];
            out.of(&collations).with("oid", |it| it.0).with("collname", |it| it.1);
        }
        "pg_language" => {
            out.of(&[(INTERNAL, "internal"), (SQL, "sql")]).with("oid", |it| it.0).with("lanname", |it| it.1);
        }
        "pg_tablespace" => _ = out.of(&[()]),
        "pg_database" => {
            out.of(&[server.database()])
                .with("datname", |it| it)
                .with("datacl", |_| snapshot.acl(Some(Object::Database)));
        }
        "pg_roles" => pg_roles(snapshot, out),
        "pg_auth_members" => pg_auth_members(snapshot, out),
        "pg_default_acl" => pg_default_acl(snapshot, out),
        "_pg_table_grants()" => table_grants(snapshot, classes, out),
        "pg_get_keywords()" => _ = out.of(&Vec::from_iter(RESERVED.split(' '))).with("word", |it| it),
        "pg_cursors" => _ = out.of(server.cursors()).with("name", |it| &it.0).with("is_holdable", |it| it.1),
        "pg_settings" => {
            out.of(&server.settings())
                .with("name", |it| it.name)
                .with("setting", |it| &it.value)
                .with("short_desc", |it| it.description)
                .with("context", |it| if it.can_change { "user" } else { "internal" })
                .with("source", |it| match () {
                    _ if it.value != it.at_start => "session",
                    _ if it.value != it.default => "client",
                    _ => "default",
                })
                .with("boot_val", |it| &it.default)
                .with("reset_val", |it| &it.at_start);
        }
        _ => {}
    }
}

/// A stream is a table with an access method of its own, so that every tool lists it.
fn kind_and_method(class: &Class) -> (char, i32) {
    match (&class.origin, object_kind(class)) {
        (Origin::Index(_), _) => ('i', BTREE),
        (Origin::Sequence, _) => ('S', 0),
        (Origin::Builtin(relation), _) if relation.query().is_none() => ('r', HEAP),
        (_, Some(ObjectKind::Table)) => ('r', HEAP),
        (_, Some(ObjectKind::Stream)) => ('r', STREAM),
        (_, Some(ObjectKind::MaterializedView)) => ('m', HEAP),
        _ => ('v', 0),
    }
}

fn pg_class(snapshot: &Snapshot, classes: &[&Class], out: &mut Columns) {
    let directory = snapshot.directory();
    let options = |class: &Class| {
        let written = Some(&class.definition().filter(|it| snapshot.sees(it))?.options.written)
            .filter(|written| !written.is_empty())?;
        Some(Vec::from_iter(written.iter().map(|(name, value)| format!("{name}={value}"))))
    };
    out.of(classes)
        .with("oid", |it| it.oid)
        .with("relname", |it| &it.name)
        .with("relnamespace", |it| directory.schemas[&it.schema])
        .with("relowner", |it| snapshot.owner(it.object()))
        .with("relacl", |it| snapshot.acl(it.definition().map(|it| it.object())))
        .with("relam", |it| kind_and_method(it).1)
        .with("relhasindex", |it| !it.indexes.is_empty())
        .with("relkind", |it| kind_and_method(it).0)
        .with("relnatts", |it| columns_of(it).len())
        .with("relchecks", |it| it.definition().map_or(0, |it| it.checks().len()))
        .with("reloptions", |it| options(it));
}

fn numbered(columns: &[usize]) -> Vec<usize> {
    columns.iter().map(|column| column + 1).collect()
}

fn pg_constraint(snapshot: &Snapshot, classes: &[&Class], out: &mut Columns) {
    let directory = snapshot.directory();
    let rows = Vec::from_iter(classes.iter().flat_map(|class| class.constraints.iter().map(move |it| (class, it))));
    let index_of = |rule: &Rule| if let Rule::Key(index) = rule { *index } else { 0 };
    let key_of = |rule: &Rule| directory.index(index_of(rule));
    out.of(&rows)
        .with("oid", |it| it.1.oid)
        .with("conname", |it| &it.1.name)
        .with("connamespace", |it| directory.schemas[&it.0.schema])
        .with("contype", |it| key_of(&it.1.rule).map_or('c', |key| if key.is_primary { 'p' } else { 'u' }))
        .with("conrelid", |it| it.0.oid)
        .with("conindid", |it| index_of(&it.1.rule))
        .with("conkey", |it| key_of(&it.1.rule).map(|key| numbered(&key.columns)))
        .with("conbin", |it| match &it.1.rule {
            Rule::Check(condition) if snapshot.sees(it.0.definition()?) => Some(condition),
            _ => None,
        });
}

/// 1 for DESC, and 2 if NULLs come first.
fn order_flags(order: &str) -> u8 {
    let is_descending = order.contains("DESC");
    u8::from(is_descending) | u8::from(order.contains("FIRST") || (is_descending && !order.contains("LAST"))) << 1
}

fn pg_index(snapshot: &Snapshot, classes: &[&Class], out: &mut Columns) {
    let directory = snapshot.directory();
    let oids = classes.iter().flat_map(|class| &class.indexes);
    out.of(&Vec::from_iter(oids.filter_map(|oid| Some((oid, directory.index(*oid)?)))))
        .with("indexrelid", |it| it.0)
        .with("indrelid", |it| it.1.relation.0)
        .with("indnatts", |it| it.1.columns.len())
        .with("indnkeyatts", |it| it.1.columns.len())
        .with("indisunique", |it| it.1.is_unique)
        .with("indisprimary", |it| it.1.is_primary)
        .with("indkey", |it| numbered(&it.1.columns))
        .with("indcollation", |it| vec![0; it.1.columns.len()])
        .with("indclass", |it| vec![0; it.1.columns.len()])
        .with("indoption", |it| Vec::from_iter(it.1.orders.iter().map(|order| order_flags(order))));
}

fn pg_type(out: &mut Columns) {
    let converter = |it: &types::Type, direction| builtins_named(&it.converter(direction)).first().map(|it| it.oid);
    out.of(&Vec::from_iter(types::all()))
        .with("oid", |it| it.oid)
        .with("typname", |it| &it.name)
        .with("typlen", |it| it.length())
        .with("typbyval", |it| it.is_by_value())
        .with("typtype", |it| if it.is_pseudo() { 'p' } else { 'b' })
        .with("typcategory", |it| it.category())
        .with("typelem", |it| it.element())
        .with("typarray", |it| it.array())
        .with("typinput", |it| converter(it, "in"))
        .with("typoutput", |it| converter(it, "out"))
        .with("typreceive", |it| converter(it, "recv"))
        .with("typsend", |it| converter(it, "send"))
        .with("typalign", |it| it.alignment())
        .with("typstorage", |it| it.storage())
        .with("typcollation", |it| it.sql_type.as_ref().map_or(0, types::collation));
}

fn pg_proc(snapshot: &Snapshot, out: &mut Columns) {
    let directory = snapshot.directory();
    let object = |it: &procedures::Procedure| it.definition.as_ref().map(|it| it.object());
    out.of(&Vec::from_iter(procedures::BUILTIN.iter().chain(directory.procedures.values())))
        .with("oid", |it| it.oid)
        .with("proname", |it| &it.name)
        .with("pronamespace", |it| directory.schemas[it.schema()])
        .with("proowner", |it| snapshot.owner(object(it)))
        .with("proacl", |it| snapshot.acl(object(it)))
        .with("prolang", |it| if it.schema() == PG_CATALOG { INTERNAL } else { SQL })
        .with("proisstrict", |it| it.signature().is_some_and(|it| it.is_strict))
        .with("provolatile", |it| it.volatility)
        .with("pronargs", |it| it.parameters.len())
        .with("prorettype", |it| it.result)
        .with("proargtypes", |it| &it.parameters)
        .with("proargnames", |it| it.parameter_names())
        .with("prosrc", |it| match &it.definition {
            Some(function) => function.query().filter(|_| snapshot.sees(function)).map(|body| &body.text),
            None => Some(&it.name),
        });
}
