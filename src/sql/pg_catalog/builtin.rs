//! The relations that come with the server: tables whose rows are computed, and views of those.

use std::sync::{Arc, LazyLock, OnceLock};

use super::{INFORMATION_SCHEMA, PG_CATALOG, types};
use crate::data::{CatalogType, Column, SqlType, Zone};
use crate::sql::Namespace;
use crate::sql::parser::parse_query;
use crate::sql::query::Bound;

/// Views are numbered from here, in the order in which they are written.
const FIRST_VIEW_OID: i32 = 12_500;

#[derive(Debug)]
pub struct Builtin {
    pub oid: i32,
    pub schema: &'static str,
    /// It ends in `()` if the relation stands for a function without arguments.
    pub name: &'static str,
    body: Body,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "there are few, and they never move")]
enum Body {
    /// With the text of each column's value in rows that are given none.
    Table(Vec<Column>, Vec<Option<&'static str>>),
    View(&'static str, OnceLock<Bound>),
}

static BUILTINS: LazyLock<Vec<Builtin>> = LazyLock::new(|| {
    let paragraphs = |text: &'static str| text.split("\n\n").filter(|it| !it.starts_with("--"));
    let views = (FIRST_VIEW_OID..).zip(paragraphs(include_str!("views.sql"))).map(view);
    let all = paragraphs(include_str!("tables.txt")).map(table).chain(views).collect::<Option<_>>();
    all.expect("the definitions are well formed")
});

fn builtin(oid: i32, name: &'static str, body: Body) -> Builtin {
    let (schema, name) = name.split_once('.').unwrap_or((PG_CATALOG, name));
    Builtin { oid, schema, name, body }
}

fn table(text: &'static str) -> Option<Builtin> {
    let mut words = text.split_whitespace();
    let (name, oid) = (words.next()?, words.next()?.parse().ok()?);
    let column = |word: &'static str| {
        let (column, written) = word.split_once('=').map_or((word, None), |(column, value)| (column, Some(value)));
        let (name, type_name) = column.split_once(':')?;
        let sql_type = types::named(type_name)?.sql_type.clone()?;
        let zero = match &sql_type {
            SqlType::Catalog(CatalogType::Letter) => Some(""),
            other => (other.arrow().is_numeric() || *other == SqlType::Boolean).then_some("0"),
        };
        Some((Column::new(name, sql_type), written.or(zero).filter(|value| *value != "NULL")))
    };
    let (columns, defaults) = words.map(column).collect::<Option<_>>()?;
    Some(builtin(oid, name, Body::Table(columns, defaults)))
}

fn view((oid, text): (i32, &'static str)) -> Option<Builtin> {
    let (name, query) = text.strip_prefix("CREATE VIEW ")?.split_once(" AS\n")?;
    Some(builtin(oid, name, Body::View(query.trim_end().strip_suffix(';')?, OnceLock::new())))
}

impl Builtin {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        BUILTINS.iter().filter(|it| !it.name.ends_with("()"))
    }

    pub fn find(schema: &str, name: &str) -> Option<&'static Self> {
        let is_ours = schema == PG_CATALOG || schema == INFORMATION_SCHEMA;
        is_ours.then(|| BUILTINS.iter().find(|it| it.schema == schema && it.name == name))?
    }

    pub fn columns(&self) -> &[Column] {
        match &self.body {
            Body::Table(columns, _) => columns,
            Body::View(..) => self.view().map_or(&[], |bound| &bound.columns),
        }
    }

    pub(super) fn default_of(&self, column: usize) -> Option<&'static str> {
        if let Body::Table(_, defaults) = &self.body { defaults[column] } else { None }
    }

    pub(super) fn query(&self) -> Option<&'static str> {
        if let Body::View(query, _) = self.body { Some(query) } else { None }
    }

    /// A view reads only other built-in relations, so it is bound once for all sessions.
    pub fn view(&self) -> Option<&Bound> {
        let Body::View(query, bound) = &self.body else { return None };
        Some(bound.get_or_init(|| {
            let namespace = Namespace::new(Arc::default(), Vec::new(), Zone::UTC, crate::catalog::WEIR);
            let bound = parse_query(query).and_then(|query| namespace.bind_select(&query, &[]));
            bound.unwrap_or_else(|error| panic!("the view {} does not bind: {error}", self.name))
        }))
    }
}
