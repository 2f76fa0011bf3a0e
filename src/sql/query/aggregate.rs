//! Calls of aggregate functions: ours, and those of DataFusion's that agree with PostgreSQL.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::TreeNode;
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Case, Expr, SortExpr};

use super::binder::{Binder, Clause, null};
use super::call::{Written, in_our_layout};
use super::expression::multidimensional;
use super::guard::can_fail;
use super::typed::{Typed, no_match};
use crate::data::SqlType;
use crate::error::{Error, Result, SqlState};
use crate::functions::aggregates;
use crate::functions::cast::{self, Context};

const BORROWED: [&str; 18] = [
    "array_agg",
    "bit_and",
    "bit_or",
    "bit_xor",
    "corr",
    "count",
    "covar_pop",
    "covar_samp",
    "percentile_cont",
    "regr_avgx",
    "regr_avgy",
    "regr_count",
    "regr_intercept",
    "regr_r2",
    "regr_slope",
    "regr_sxx",
    "regr_sxy",
    "regr_syy",
];

static AGGREGATES: LazyLock<HashMap<String, Arc<AggregateUDF>>> = LazyLock::new(|| {
    let borrowed = all_default_aggregate_functions().into_iter().filter(|function| BORROWED.contains(&function.name()));
    let all = borrowed.chain(aggregates::all().into_iter().map(Arc::new));
    all.map(|function| (function.name().to_owned(), function)).collect()
});

pub fn exists(name: &str) -> bool {
    AGGREGATES.contains_key(name) || name == "string_agg"
}

pub fn names() -> impl Iterator<Item = &'static str> {
    AGGREGATES.keys().map(String::as_str).chain(["string_agg"])
}

/// A plain call of one of the aggregates above.
pub fn call(name: &str, argument: Expr, order_by: Vec<SortExpr>) -> Expr {
    Expr::AggregateFunction(AggregateFunction::new_udf(
        AGGREGATES[name].clone(),
        vec![argument],
        false,
        None,
        order_by,
        None,
    ))
}

/// What `count(*)` counts.
pub fn every_row() -> Expr {
    Expr::Literal(1i64.into(), None)
}

/// A typed call, before it is placed in an Aggregate or a Window node.
pub struct Aggregation {
    pub function: AggregateFunction,
    layout: DataType,
    sql_type: SqlType,
    /// `string_agg` is `array_agg`, joined by this.
    separator: Option<Typed>,
}

impl Binder<'_> {
    pub fn aggregate_call(&mut self, call: &Written<'_>) -> Result<Typed> {
        let clause = self.block().clause;
        if !clause.aggregates {
            return Err(Error::new(
                SqlState::GROUPING_ERROR,
                match clause.name {
                    ARGUMENTS => "aggregate function calls cannot be nested".to_owned(),
                    name => format!("aggregate functions are not allowed in {name}"),
                },
            ));
        }
        let aggregation = self.in_clause(Clause::plain(ARGUMENTS), |binder| binder.aggregation(call))?;
        let expr = Expr::AggregateFunction(aggregation.function.clone());
        if expr.contains_outer() && !expr.exists(|node| Ok(matches!(node, Expr::Column(_))))? {
            return Err(Error::unsupported(
                "an aggregate of an outer query's columns",
                "Compute it in the outer query.",
            ));
        }
        let column = self.compute(|block| &mut block.aggregates, &call.name, expr)?;
        self.aggregation_result(aggregation, column)
    }

    /// The value of an aggregation that a plan node computes as `column`.
    pub fn aggregation_result(&mut self, aggregation: Aggregation, column: Expr) -> Result<Typed> {
        let result = in_our_layout(column, &aggregation.layout, aggregation.sql_type);
        match aggregation.separator {
            Some(separator) => {
                let separator = self.call("coalesce", vec![separator, Typed::text("")])?;
                self.call("array_to_string", vec![result, separator])
            }
            None => Ok(result),
        }
    }

    pub fn aggregation(&mut self, call: &Written<'_>) -> Result<Aggregation> {
        let name = call.name.as_str();
        let wrong_use = |message: String| Err(Error::new(SqlState::WRONG_OBJECT_TYPE, message));
        let mut arguments = self.exprs(call.arguments.iter().copied())?;
        let mut order_by = self.sort_keys(call.order_by)?;
        let mut filter = call.filter.map(|filter| self.condition(filter, "FILTER")).transpose()?;
        let mut separator = None;
        let types: Vec<_> = arguments.iter().map(|argument| argument.sql_type.clone()).collect();

        let wanted = match (name, &types[..], call.within_group) {
            ("percentile_cont", [_], [key]) if order_by.is_empty() && !call.distinct => {
                arguments.insert(0, self.expr(&key.expr)?);
                Some(SqlType::Double)
            }
            ("percentile_cont", ..) => {
                return wrong_use(format!("WITHIN GROUP is required for ordered-set aggregate {name}"));
            }
            (_, _, [_, ..]) => {
                return wrong_use(format!("{name} is not an ordered-set aggregate, so it cannot have WITHIN GROUP"));
            }
            ("count", [], _) if call.star => {
                arguments.push(Typed::new(every_row(), SqlType::BigInt));
                None
            }
            ("count", [], _) => {
                return wrong_use("count(*) must be used to call a parameterless aggregate function".to_owned());
            }
            ("array_agg", [SqlType::Array(_)], _) => return Err(multidimensional()),
            ("count" | "array_agg", [_], _)
            | ("bit_and" | "bit_or" | "bit_xor", [SqlType::SmallInt | SqlType::Integer | SqlType::BigInt], _) => None,
            ("string_agg", [_, _], _) => Some(SqlType::Text),
            (_, [_, _], _) if ["corr", "covar_", "regr_"].iter().any(|prefix| name.starts_with(prefix)) => {
                Some(SqlType::Double)
            }
            ("bool_and" | "bool_or" | "every", [_], _) => Some(SqlType::Boolean),
            (_, [_], _) if aggregates::Function::named(name).is_some() => None,
            _ => return Err(no_match(name, &arguments, false, false)),
        };
        let fits = |value: &Typed| {
            value
                .known_type()
                .zip(wanted.as_ref())
                .is_none_or(|(from, to)| cast::context(from, to) == Some(Context::Implicit))
        };
        if !arguments.iter().all(fits) {
            return Err(no_match(name, &arguments, false, false));
        }
        let convert = |value| match &wanted {
            Some(wanted) => self.convert(value, wanted),
            None => self.settle(value),
        };
        let mut arguments = arguments.into_iter().map(convert).collect::<Result<Vec<_>>>()?;

        if let [key] = call.within_group {
            order_by.push(super::select::sort_expr(arguments[0].expr.clone(), key));
        }
        if name == "string_agg" {
            separator = arguments.pop();
            if separator.as_ref().is_some_and(|separator| separator.expr.any_column_refs()) {
                return Err(Error::unsupported("string_agg with a separator that varies", "Use a constant separator."));
            }
        }
        if call.distinct {
            arguments.iter().try_for_each(|argument| argument.check_comparable(false))?;
            let is_argument = |key: &&mut SortExpr| key.expr == arguments[0].clone().sort_key();
            if order_by.iter_mut().filter(is_argument).map(|key| key.expr = arguments[0].expr.clone()).count()
                < order_by.len()
            {
                let message = "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list";
                return Err(Error::new(SqlState::INVALID_COLUMN_REFERENCE, message));
            }
            match name {
                "count" => arguments[0].expr = arguments[0].clone().sort_key(),
                "array_agg" if types[0] == SqlType::Interval => {
                    super::binder::refuse(&[(true, "array_agg(DISTINCT interval)")])?
                }
                // PostgreSQL finds duplicates by sorting, and queries have come to rely on that.
                "array_agg" | "string_agg" if order_by.is_empty() => {
                    order_by.push(arguments[0].expr.clone().sort(true, false))
                }
                _ if arguments.len() > 1 => super::binder::refuse(&[(true, &format!("{name} with DISTINCT"))])?,
                _ => {}
            }
        }
        if aggregates::Function::named(name).is_some() {
            // Their results do not depend on the order.
            order_by.clear();
        }

        let function = AGGREGATES[if separator.is_some() { "array_agg" } else { name }].clone();
        let fields: Vec<_> =
            arguments.iter().map(|value| Arc::new(Field::new("", value.sql_type.arrow(), true))).collect();
        let layout = function.return_field(&fields)?.data_type().clone();
        let sql_type = SqlType::from_arrow(&layout)?;
        let mut exprs = Vec::new();
        for argument in arguments {
            // An argument is evaluated for every row, and must not fail for one that the filter rejects.
            exprs.push(match &filter {
                Some(filter) if can_fail(&argument.expr) => {
                    let branch = (Box::new(self.copy(&Typed::boolean(filter.clone()))?.expr), Box::new(argument.expr));
                    Expr::Case(Case::new(None, vec![branch], Some(Box::new(null(&argument.sql_type)?))))
                }
                _ => argument.expr,
            });
        }
        if separator.is_some() {
            let present = exprs[0].clone().is_not_null();
            filter = Some(filter.map_or_else(|| present.clone(), |filter| filter.and(present.clone())));
        }
        let function = AggregateFunction::new_udf(function, exprs, call.distinct, filter.map(Box::new), order_by, None);
        Ok(Aggregation { function, layout, sql_type, separator })
    }
}

/// The name of the clause within an aggregate's parentheses.
pub const ARGUMENTS: &str = "aggregate function calls";
