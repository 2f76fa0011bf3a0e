//! The columns that a name can mean.

use std::sync::Arc;

use arrow::datatypes::Field as ArrowField;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{self, Location};
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::tokenizer::{self, Span};

use super::binder::Binder;
use super::typed::Typed;
use crate::data::{Column, SqlType};
use crate::error::{Error, Result, SqlState};
use crate::sql::types::fold;

/// A column of something in FROM.
#[derive(Clone)]
pub struct Field {
    pub table: Option<String>,
    pub name: String,
    pub sql_type: SqlType,
    /// A column of the plan, or for a column of USING an expression of two.
    pub expr: Expr,
    /// Left out of every `*`.
    pub hidden: bool,
    /// Merged with another by USING, and so reached only through its table.
    pub merged: bool,
    /// An outer join may put NULLs in the place of its whole row.
    pub padded: bool,
}

impl Field {
    pub fn new(table: Option<&str>, column: &Column, source: common::Column) -> Self {
        let Column { name, sql_type } = column.clone();
        Self {
            table: table.map(str::to_owned),
            name,
            sql_type,
            expr: Expr::Column(source),
            hidden: false,
            merged: false,
            padded: false,
        }
    }

    /// Whether this is the value of a function in FROM, under the function's alias.
    fn is_alias(&self) -> bool {
        self.hidden && self.table.is_none()
    }

    /// Whether `table.name`, or the bare name, can mean this field.
    pub fn is_under(&self, table: Option<&str>) -> bool {
        if table.is_some() { self.table.as_deref() == table } else { !self.merged }
    }

    /// The field's value. Its column remembers `span`, for an error that is found later.
    pub fn value(&self, span: Span) -> Typed {
        let mut expr = self.expr.clone();
        if let Expr::Column(column) = &mut expr {
            let start = Location { line: span.start.line, column: span.start.column };
            column.spans.add_span(common::Span::new(start, start));
        }
        Typed::new(expr, self.sql_type.clone()).at(span)
    }
}

/// Where the query names `column`.
pub fn span_of(column: &common::Column) -> Span {
    let start = column.spans.first().map(|span| tokenizer::Location::new(span.start.line, span.start.column));
    start.map_or(Span::empty(), |start| Span::new(start, start))
}

pub fn missing_table(table: &str) -> Error {
    Error::new(SqlState::UNDEFINED_TABLE, format!("missing FROM-clause entry for table \"{table}\""))
}

impl Binder<'_> {
    /// The column that `[[schema.]table.]name` means, in the innermost SELECT that has it.
    pub fn column(&self, path: &[Ident]) -> Result<Typed> {
        let mut parts = path.iter().rev().map(fold);
        let (name, table) = (parts.next().unwrap_or_default(), parts.next());
        let table = table.as_deref();
        let written = table.map_or_else(|| format!("\"{name}\""), |table| format!("{table}.{name}"));
        let visible = |level: usize| self.blocks[level].scope.iter().filter(move |field| field.is_under(table));

        for level in (0..self.blocks.len()).rev() {
            let named = || visible(level).filter(|field| field.name == name);
            // A function's alias stands for its value only where no column has that name.
            let has_column = named().any(|field| !field.is_alias());
            let mut found = named().filter(|field| !(has_column && field.is_alias()));
            match (found.next(), found.next()) {
                (Some(field), None) if level + 1 == self.blocks.len() => return Ok(field.value(path[0].span)),
                (Some(field), None) => {
                    return Ok(Typed::new(self.outer(level, field.value(path[0].span).expr)?, field.sql_type.clone()));
                }
                (Some(_), Some(_)) => {
                    let message = format!("column reference \"{}\" is ambiguous", written.trim_matches('"'));
                    return Err(Error::new(SqlState::AMBIGUOUS_COLUMN, message));
                }
                _ if table.is_some() && visible(level).next().is_some() => break,
                _ => {}
            }
        }

        let fields = || self.blocks.iter().flat_map(|block| &block.scope);
        let candidates = || fields().filter(|field| field.is_under(table)).map(|field| field.name.as_str());
        Err(match table {
            Some(table) if candidates().next().is_none() => {
                missing_table(table).suggesting(table, fields().filter_map(|field| field.table.as_deref()))
            }
            None if fields().any(|field| field.is_under(Some(&name))) => {
                Error::unsupported("a whole row as a value", "Name the columns that you need, or use to_jsonb.")
            }
            _ => Error::new(SqlState::UNDEFINED_COLUMN, format!("column {written} does not exist"))
                .suggesting(&name, candidates()),
        })
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.blocks.iter().flat_map(|block| &block.scope).any(|field| field.name == name && field.is_under(None))
    }

    /// The fields that `table.*` means, with their values as seen from here, if there is such a table.
    pub fn whole_row(&self, table: &str, span: Span) -> Result<Option<Vec<(Field, Typed)>>> {
        let under = |level: usize| self.blocks[level].scope.iter().filter(|field| field.is_under(Some(table)));
        let Some(level) = (0..self.blocks.len()).rfind(|level| under(*level).next().is_some()) else { return Ok(None) };
        let value = |field: &Field| {
            let mut value = field.value(span);
            if level + 1 < self.blocks.len() {
                value.expr = self.outer(level, value.expr)?;
            }
            Ok((field.clone(), value))
        };
        under(level).filter(|field| !field.hidden).map(value).collect::<Result<_>>().map(Some)
    }

    /// An expression of the SELECT at `level`, as seen from within a subquery.
    pub fn outer(&self, level: usize, expr: Expr) -> Result<Expr> {
        let rewritten = expr.transform_up(|expr| {
            let Expr::Column(column) = &expr else { return Ok(Transformed::no(expr)) };
            let field = self.blocks[level].scope.iter().find(|field| field.expr == expr);
            let field = field.ok_or_else(|| Error::unsupported("this use of an outer query's value", "Use a join."))?;
            let field = Arc::new(ArrowField::new(&column.name, field.sql_type.arrow(), true));
            Ok(Transformed::yes(Expr::OuterReferenceColumn(field, column.clone())))
        })?;
        Ok(rewritten.data)
    }
}
