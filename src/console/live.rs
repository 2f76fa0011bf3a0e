//! Turns a query into a subscription from which a page can keep its result up to date.
//!
//! Progress rows tell the page when it has whole commits. A subscription's rows have no order, so it is also told how
//! to sort them.

use datafusion::sql::sqlparser::ast::{Expr, OrderByExpr, OrderByKind, Query, SelectItem, SetExpr};
use datafusion::sql::sqlparser::tokenizer::Span;
use serde::Serialize;

use crate::data::{Column, SqlType};
use crate::error::{Error, Result, SqlState};
use crate::sql::statement::{Continuous, Emit, Setting, Statement, Subscribe, SubscribeTarget, Word};
use crate::sql::types::fold;

/// As often as is worth drawing. The server nets the changes in between.
const PACE_US: i64 = 250_000;

#[derive(Serialize)]
pub struct SortKey {
    /// From 0, not counting `_pos` and `_diff`.
    column: usize,
    descending: bool,
    nulls_first: bool,
}

/// None for a statement that is no query, or that asks for no progress rows.
pub fn subscription(statement: &Statement) -> Option<Statement> {
    let mut subscribe = match statement {
        Statement::Select(query) => {
            let target = SubscribeTarget::Query(Continuous { query: query.clone(), emit: Emit::Every(PACE_US) });
            Subscribe { target, options: Vec::new(), after: None, up_to: None, limit: None }
        }
        Statement::Subscribe(subscribe) => subscribe.clone(),
        _ => return None,
    };
    if let Some(progress) = subscribe.options.iter().find(|option| option.name.text == "progress") {
        return progress.flag().ok()?.then(|| statement.clone());
    }
    let name = Word { text: "progress".into(), span: Span::empty() };
    subscribe.options.push(Setting { name, value: None, columns: Vec::new(), secret: None });
    Some(Statement::Subscribe(subscribe))
}

/// The ORDER BY of a SELECT with these columns. It fails if that cannot be followed from their values.
pub fn order(statement: &Statement, columns: &[Column]) -> Result<Vec<SortKey>> {
    let Statement::Select(query) = statement else { return Ok(Vec::new()) };
    let Some(OrderByKind::Expressions(keys)) = query.order_by.as_ref().map(|it| &it.kind) else {
        return Ok(Vec::new());
    };
    let sort_key = |OrderByExpr { expr, options, .. }: &OrderByExpr| {
        let is_plain = |column: &usize| {
            use SqlType::{Array, Interval, Json, Jsonb};
            columns.get(*column).is_some_and(|it| !matches!(it.sql_type, Array(_) | Interval | Json | Jsonb))
        };
        let column = column_of(expr, query, columns).filter(is_plain).ok_or_else(|| {
            let message = format!("it is ordered by {expr}, which is not a number, time or text among its columns");
            Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
        })?;
        let descending = options.asc == Some(false);
        Ok(SortKey { column, descending, nulls_first: options.nulls_first.unwrap_or(descending) })
    };
    keys.iter().map(sort_key).collect()
}

/// By name, by number, or as an expression of the select list.
fn column_of(key: &Expr, query: &Query, columns: &[Column]) -> Option<usize> {
    let named = match key {
        Expr::Identifier(name) => columns.iter().position(|column| column.name == fold(name)),
        Expr::Value(number) => number.to_string().parse::<usize>().ok()?.checked_sub(1),
        _ => None,
    };
    named.or_else(|| {
        let SetExpr::Select(select) = &*query.body else { return None };
        // Past a `*`, an item's place is not that of its column.
        let mut expressions = select.projection.iter().map_while(|item| match item {
            SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
            _ => None,
        });
        expressions.position(|expr| expr == key)
    })
}
