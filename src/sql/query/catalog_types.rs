//! Values of the [catalog's own types](CatalogType).
//!
//! A [`Typed`] holds such a value as its plain type and notes the declared one beside it, so the rest of the binder
//! need not know of them. The note survives whatever only passes a value on. It decides how the value is cast to and
//! from text, where a vector's subscripts start, and what a result column or a parameter is described as.

use datafusion::logical_expr::Expr;

use super::binder::{Binder, Rows};
use super::typed::Typed;
use crate::data::{CatalogType, SqlType};
use crate::error::{Error, Result, SqlState};
use crate::functions::catalog::{NAME_OF, OID_OF};

/// Whether the text of a value of this type is not that of its plain type.
pub fn has_own_text(sql_type: &SqlType) -> bool {
    sql_type.catalog_type().is_some_and(|kind| kind.is_reference() || kind.is_vector())
}

pub fn holds_text(sql_type: &SqlType) -> bool {
    (if let SqlType::Array(element) = sql_type { element } else { sql_type }).plain().is_text()
}

impl Typed {
    pub fn declared_type(&self) -> SqlType {
        self.declared.clone().unwrap_or_else(|| self.sql_type.clone())
    }

    pub fn catalog_type(&self) -> Option<CatalogType> {
        self.declared.as_ref()?.catalog_type()
    }

    pub fn is_vector(&self) -> bool {
        self.catalog_type().is_some_and(CatalogType::is_vector)
    }

    pub fn is_reference(&self) -> bool {
        self.catalog_type().is_some_and(CatalogType::is_reference)
    }

    fn plain(self) -> Self {
        Self { declared: None, ..self }
    }
}

/// The catalog's type that all of `values` have, but for those that have no type yet.
pub fn shared_type(values: &[Typed]) -> Option<SqlType> {
    let mut known = values.iter().filter(|value| value.untyped.is_none()).map(|value| value.declared.as_ref());
    let first = known.next()??;
    known.all(|other| other == Some(first)).then(|| first.clone())
}

impl Binder<'_> {
    /// A reference or a vector as its text. Any other value stays as it is.
    pub fn shown(&mut self, value: Typed) -> Result<Typed> {
        match value.catalog_type() {
            Some(kind) if kind.is_reference() => self.call(NAME_OF, vec![value.plain(), Typed::text(kind.name())]),
            Some(kind) if kind.is_vector() => self.call("array_to_string", vec![value.plain(), Typed::text(" ")]),
            _ => Ok(value),
        }
    }

    /// A cast from or to one of the catalog's types.
    pub fn cast_catalog(&mut self, mut value: Typed, to: &SqlType, or_null: bool) -> Result<Typed> {
        if value.declared.as_ref() == Some(to) && has_own_text(to) {
            return Ok(value);
        }
        if holds_text(to) {
            value = self.shown(value)?;
        }
        let (from_text, value) = (holds_text(&value.sql_type), value.plain());
        let value = match to.catalog_type() {
            Some(kind) if from_text && kind.is_reference() => {
                let value = if value.sql_type.is_text() && to.arrow().is_nested() {
                    self.cast(value, &SqlType::Array(Box::new(SqlType::Text)), or_null)?
                } else {
                    value
                };
                let or_null = Typed::boolean(Expr::Literal(or_null.into(), None));
                self.call(OID_OF, vec![value, Typed::text(kind.name()), or_null])?
            }
            Some(kind) if from_text && kind.is_vector() => {
                self.call("string_to_array", vec![value, Typed::text(" ")])?
            }
            Some(CatalogType::Letter) if value.sql_type.is_text() && to.plain().is_text() => {
                self.call("left", vec![value, Typed::integer(1)])?
            }
            Some(CatalogType::Letter) if !from_text => {
                return Err(Error::unsupported(format!("a cast from {} to {to}", value.type_name()), "Use chr."));
            }
            _ => value,
        };
        let value = self.cast(value, &to.plain(), or_null)?;
        Ok(Typed { declared: to.catalog_type().map(|_| to.clone()), ..value })
    }

    /// A query's result. References, vectors and records are text in it.
    pub fn result(&mut self, rows: Rows) -> Result<Rows> {
        if rows.columns.iter().all(|column| column.sql_type.catalog_type().is_none()) {
            return Ok(rows);
        }
        let mut values = Vec::new();
        for value in rows.values() {
            let value = self.shown(value)?;
            values.push(if value.catalog_type() == Some(CatalogType::Record) { value.plain() } else { value });
        }
        self.retype(rows, values)
    }

    /// `array_lower` or `array_upper`.
    pub fn array_bound(&mut self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        let is_vector = arguments.first().is_some_and(Typed::is_vector);
        let bound = self.call(name, arguments)?;
        if is_vector { self.call("-", vec![bound, Typed::integer(1)]) } else { Ok(bound) }
    }

    /// A row of `_pg_expandarray` as one value.
    pub fn expanded_row(&mut self, element: Typed, number: Typed) -> Result<Typed> {
        if !element.sql_type.arrow().is_integer() {
            let what = format!("_pg_expandarray of {}[] in a select list", element.type_name());
            return Err(Error::unsupported(what, "Call the function in FROM."));
        }
        let text = self.call("format", vec![Typed::text("(%s,%s)"), element, number])?;
        Ok(Typed::new(text.expr, SqlType::Catalog(CatalogType::Record)))
    }

    /// A field of such a row.
    pub fn expanded_field(&mut self, row: Typed, name: &str) -> Result<Typed> {
        let Some((place, _)) = (1..).zip(["x", "n"]).find(|(_, field)| *field == name) else {
            let message = format!("could not identify column \"{name}\" in record data type");
            return Err(Error::new(SqlState::UNDEFINED_COLUMN, message));
        };
        let fields = self.call("btrim", vec![row, Typed::text("()")])?;
        let field = self.call("split_part", vec![fields, Typed::text(","), Typed::integer(place)])?;
        self.cast(field, if name == "x" { &SqlType::BigInt } else { &SqlType::Integer }, true)
    }
}
