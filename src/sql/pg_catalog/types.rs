//! The types as `pg_type` lists them, under PostgreSQL's own OIDs.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use datafusion::sql::sqlparser::ast::Expr;

use crate::data::{CatalogType, SqlType};
use crate::functions::identifier::split_names;
use crate::functions::resolve::base;
use crate::sql::parser::parse_expression;
use crate::sql::types::{cast_type, catalog_name};

pub const ANY: i32 = 2276;
pub const ANY_ARRAY: i32 = 2277;
pub const ANY_ELEMENT: i32 = 2283;
const PSEUDO_TYPES: [(i32, &str); 4] =
    [(705, "unknown"), (ANY, "any"), (ANY_ARRAY, "anyarray"), (ANY_ELEMENT, "anyelement")];
/// All of PostgreSQL's own types are numbered below this.
const BUILTIN_OIDS: u32 = 10_000;

pub struct Type {
    pub oid: i32,
    pub name: String,
    /// No value has a pseudo-type.
    pub sql_type: Option<SqlType>,
}

static TYPES: LazyLock<BTreeMap<i32, Type>> = LazyLock::new(|| {
    let own = CatalogType::ALL.map(|(kind, ..)| SqlType::Catalog(kind));
    let arrays = own.clone().map(|element| SqlType::Array(Box::new(element)));
    let listed = (0..BUILTIN_OIDS).filter_map(SqlType::from_oid).chain(own).chain(arrays).map(|sql_type| {
        let name = format!("{}{}", if let SqlType::Array(_) = sql_type { "_" } else { "" }, catalog_name(&sql_type));
        Type { oid: oid_of(&sql_type), name, sql_type: Some(sql_type) }
    });
    let pseudo = PSEUDO_TYPES.map(|(oid, name)| Type { oid, name: name.into(), sql_type: None });
    listed.chain(pseudo).map(|it| (it.oid, it)).collect()
});

pub fn oid_of(sql_type: &SqlType) -> i32 {
    sql_type.oid() as i32
}

pub fn all() -> impl Iterator<Item = &'static Type> {
    TYPES.values()
}

pub fn get(oid: i32) -> Option<&'static Type> {
    TYPES.get(&oid)
}

pub fn named(name: &str) -> Option<&'static Type> {
    all().find(|it| it.name == name)
}

/// The type that `text` names, as it would in a cast or as the catalog does.
pub fn written(text: &str) -> Option<i32> {
    if let Ok(Expr::Cast { expr, data_type, .. }) = parse_expression(&format!("NULL::{text}"))
        && let (Expr::Value(_), Ok((sql_type, _))) = (*expr, cast_type(&data_type))
    {
        return Some(oid_of(&sql_type));
    }
    match &split_names(text, '.')?[..] {
        [name] => Some(named(name)?.oid),
        [schema, name] if schema == super::PG_CATALOG => Some(named(name)?.oid),
        _ => None,
    }
}

/// The collation that PostgreSQL gives to values of a type, or 0.
pub fn collation(sql_type: &SqlType) -> i32 {
    match sql_type {
        SqlType::Array(element) => collation(element),
        SqlType::Catalog(CatalogType::Name) => 950,
        SqlType::Catalog(_) => 0,
        other => 100 * i32::from(other.is_text()),
    }
}

impl Type {
    pub fn element(&self) -> i32 {
        match &self.sql_type {
            Some(SqlType::Array(element)) => oid_of(element),
            Some(SqlType::Catalog(CatalogType::Int2Vector)) => oid_of(&SqlType::SmallInt),
            Some(SqlType::Catalog(CatalogType::OidVector)) => oid_of(&SqlType::Catalog(CatalogType::Oid)),
            _ => 0,
        }
    }

    pub fn array(&self) -> i32 {
        let element = self.sql_type.clone().filter(|_| !self.is_array());
        element.map_or(0, |element| oid_of(&SqlType::Array(Box::new(element))))
    }

    pub fn is_array(&self) -> bool {
        matches!(self.sql_type, Some(SqlType::Array(_)))
    }

    pub fn is_pseudo(&self) -> bool {
        self.sql_type.as_ref().is_none_or(|it| it.catalog_type() == Some(CatalogType::Record))
    }

    pub fn length(&self) -> i16 {
        self.sql_type.as_ref().map_or(-1, SqlType::size)
    }

    pub fn is_by_value(&self) -> bool {
        (1..=8).contains(&self.length())
    }

    pub fn category(&self) -> char {
        let Some(sql_type) = self.sql_type.as_ref().filter(|_| !self.is_pseudo()) else { return 'P' };
        match sql_type.plain() {
            SqlType::Boolean => 'B',
            SqlType::Array(_) => 'A',
            SqlType::Interval => 'T',
            _ if sql_type.catalog_type() == Some(CatalogType::Letter) => 'Z',
            _ if collation(sql_type) != 0 => 'S',
            plain if plain.arrow().is_numeric() => 'N',
            plain if plain.arrow().is_temporal() => 'D',
            _ => 'U',
        }
    }

    pub fn alignment(&self) -> char {
        match self.length() {
            1 | 64 => 'c',
            2 => 's',
            8 | 16 => 'd',
            _ => 'i',
        }
    }

    pub fn storage(&self) -> char {
        match self.sql_type {
            Some(SqlType::Numeric { .. }) => 'm',
            _ if self.length() < 0 => 'x',
            _ => 'p',
        }
    }

    /// The name of its `in`, `out`, `recv` or `send` function, by which some drivers tell types apart.
    pub fn converter(&self, direction: &str) -> String {
        match self.category() {
            _ if self.is_array() => format!("array_{direction}"),
            'D' | 'T' | 'P' => format!("{}_{direction}", self.name),
            _ if ["json", "jsonb", "numeric", "uuid"].contains(&&*self.name) => format!("{}_{direction}", self.name),
            _ => format!("{}{direction}", self.name),
        }
    }

    /// Its name in SQL, as `format_type` gives it.
    pub fn format(&self, modifier: Option<i32>) -> String {
        match &self.sql_type {
            Some(sql_type) => format(sql_type, modifier),
            None if self.oid == ANY => "\"any\"".into(),
            None => self.name.clone(),
        }
    }
}

fn format(sql_type: &SqlType, modifier: Option<i32>) -> String {
    let name = base(sql_type).to_string();
    match (sql_type, modifier) {
        (SqlType::Array(element), _) => format(element, modifier) + "[]",
        (SqlType::Time | SqlType::Timestamp | SqlType::TimestampTz, Some(decimals @ 0..)) => {
            name.replacen(' ', &format!("({decimals}) "), 1)
        }
        (SqlType::Numeric { .. }, Some(sized @ 4..)) => {
            format!("{name}({},{})", (sized - 4) >> 16, (sized - 4) & 0xffff)
        }
        (SqlType::Varchar(_), Some(sized @ 5..)) => format!("{name}({})", sized - 4),
        (SqlType::Char(_), Some(sized @ 5..)) => format!("character({})", sized - 4),
        (SqlType::Char(_), None) => "character".into(),
        _ => name,
    }
}
