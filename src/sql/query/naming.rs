//! What to call an expression: the name of its column, and its place in the text.

use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, Query, SelectItem, SetExpr, Spanned, TrimWhereField,
};
use datafusion::sql::sqlparser::tokenizer::Span;

use crate::sql::types::{cast_type, catalog_name, fold, fold_name};

/// The name that PostgreSQL gives to an output without an alias.
pub fn column_name(expr: &Expr) -> String {
    own_name(expr).or_else(|| weak_name(expr).map(str::to_owned)).unwrap_or_else(|| "?column?".to_owned())
}

/// A name that survives casts.
fn own_name(mut expr: &Expr) -> Option<String> {
    let name = loop {
        expr = match expr {
            Expr::Identifier(name) => return Some(fold(name)),
            Expr::CompoundIdentifier(path) => return path.last().map(fold),
            Expr::Function(function) => return fold_name(&function.name).pop(),
            Expr::Subquery(query) => return Some(first_column_name(query)),
            Expr::CompoundFieldAccess { root, access_chain } => {
                let mut fields = access_chain.iter().filter_map(|access| match access {
                    AccessExpr::Dot(field) => Some(field),
                    AccessExpr::Subscript(_) => None,
                });
                fields.next_back().unwrap_or(root)
            }
            Expr::Nested(inner) | Expr::Cast { expr: inner, .. } | Expr::Collate { expr: inner, .. } => inner,
            Expr::Case { else_result, .. } => else_result.as_ref()?,
            Expr::Array(_) => break "array",
            Expr::BinaryOp { op: BinaryOperator::Overlaps, .. } => break "overlaps",
            Expr::Exists { negated: false, .. } => break "exists",
            Expr::AtTimeZone { .. } => break "timezone",
            Expr::Extract { .. } => break "extract",
            Expr::Ceil { .. } => break "ceil",
            Expr::Floor { .. } => break "floor",
            Expr::Position { .. } => break "position",
            Expr::Overlay { .. } => break "overlay",
            Expr::Substring { shorthand, .. } => break if *shorthand { "substr" } else { "substring" },
            Expr::Trim { trim_where, .. } => break trim_function(trim_where.as_ref()),
            _ => return None,
        };
    };
    Some(name.to_owned())
}

fn weak_name(expr: &Expr) -> Option<&'static str> {
    let type_name = |data_type| cast_type(data_type).ok().map(|(sql_type, _)| catalog_name(&sql_type));
    match unnested(expr) {
        Expr::Cast { data_type, .. } => type_name(data_type),
        Expr::TypedString(literal) => type_name(&literal.data_type),
        Expr::CompoundFieldAccess { root, .. } => weak_name(root),
        Expr::Interval(_) => Some("interval"),
        Expr::Case { .. } => Some("case"),
        _ => None,
    }
}

fn first_column_name(query: &Query) -> String {
    let mut body = &*query.body;
    loop {
        body = match body {
            SetExpr::Query(query) => &query.body,
            SetExpr::SetOperation { left, .. } => left,
            SetExpr::Values(_) => return "column1".to_owned(),
            other => {
                return match other.as_select().and_then(|select| select.projection.first()) {
                    Some(SelectItem::UnnamedExpr(expr)) => column_name(expr),
                    Some(SelectItem::ExprWithAlias { alias, .. }) => fold(alias),
                    _ => "?column?".to_owned(),
                };
            }
        };
    }
}

pub fn trim_function(side: Option<&TrimWhereField>) -> &'static str {
    match side {
        Some(TrimWhereField::Leading) => "ltrim",
        Some(TrimWhereField::Trailing) => "rtrim",
        Some(TrimWhereField::Both) | None => "btrim",
    }
}

/// `expr` without the parentheses around it.
pub fn unnested(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// The place of a node that has a token of its own. sqlparser's `span` would walk the whole tree for each.
pub fn own_span(expr: &Expr) -> Span {
    match expr {
        Expr::Identifier(name) => name.span,
        Expr::CompoundIdentifier(path) => path[0].span,
        Expr::Value(value) => value.span,
        Expr::TypedString(literal) => literal.value.span,
        Expr::Function(function) => function.name.span(),
        Expr::Case { case_token, .. } => case_token.0.span,
        Expr::Subquery(query) | Expr::Exists { subquery: query, .. } => {
            query.body.as_select().map_or(Span::empty(), |select| select.select_token.0.span)
        }
        _ => Span::empty(),
    }
}

/// The place of the first token in `expr` that has one.
pub fn start(mut expr: &Expr) -> Span {
    loop {
        expr = match expr {
            Expr::BinaryOp { left: first, .. }
            | Expr::AnyOp { left: first, .. }
            | Expr::AllOp { left: first, .. }
            | Expr::UnaryOp { expr: first, .. }
            | Expr::Nested(first)
            | Expr::Cast { expr: first, .. }
            | Expr::Collate { expr: first, .. }
            | Expr::InList { expr: first, .. }
            | Expr::InSubquery { expr: first, .. }
            | Expr::Between { expr: first, .. }
            | Expr::Like { expr: first, .. }
            | Expr::ILike { expr: first, .. }
            | Expr::SimilarTo { expr: first, .. }
            | Expr::IsNull(first)
            | Expr::IsNotNull(first)
            | Expr::IsDistinctFrom(first, _)
            | Expr::IsNotDistinctFrom(first, _)
            | Expr::AtTimeZone { timestamp: first, .. }
            | Expr::Extract { expr: first, .. }
            | Expr::Ceil { expr: first, .. }
            | Expr::Floor { expr: first, .. }
            | Expr::Position { expr: first, .. }
            | Expr::Substring { expr: first, .. }
            | Expr::Trim { expr: first, .. }
            | Expr::Overlay { expr: first, .. }
            | Expr::CompoundFieldAccess { root: first, .. } => first,
            Expr::Interval(interval) => &interval.value,
            Expr::Tuple(items) if !items.is_empty() => &items[0],
            Expr::Array(array) if !array.elem.is_empty() => &array.elem[0],
            _ => return own_span(expr),
        };
    }
}
