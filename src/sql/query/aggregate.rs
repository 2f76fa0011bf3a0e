//! Calls of aggregate functions.
//!
//! Each of ours takes one value from a row. So a second argument or an ORDER BY is [packed] into that value, and the
//! result is unpacked. Without an ORDER BY, the keys are left for [`super::ties::in_sequence`] to fill in.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Field, Float64Type};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Case, Expr, ExprSchemable, SortExpr, lit, when};
use datafusion::sql::sqlparser::ast;

use super::binder::{Binder, Clause, null, refuse};
use super::call::{Written, in_our_layout};
use super::conjuncts::truth;
use super::expression::{empty_array, multidimensional};
use super::guard::can_fail;
use super::synopsis;
use super::ties::pack;
use super::typed::{Typed, no_match};
use crate::data::{SqlType, Zone};
use crate::error::{Error, Result, SqlState};
use crate::functions::aggregates::{self, COLLECT, MARGINS, NTH, SPAN_PERCENTILE};
use crate::functions::array::CONSTRUCTOR;
use crate::functions::cast::{self, Context};
use crate::functions::json::equality;
use crate::functions::{self, Function, packed};
use crate::sql::types::builtin_name;

/// These are other functions, of packed values.
const DERIVED: [&str; 7] = ["array_agg", "string_agg", "regr_count", "arg_min", "arg_max", "min_by", "max_by"];
const ORDERED_SETS: [&str; 3] = ["percentile_cont", "percentile_disc", "mode"];

static AGGREGATES: LazyLock<HashMap<String, Arc<AggregateUDF>>> = LazyLock::new(|| {
    let all = [count_udaf()].into_iter().chain(aggregates::all().into_iter().map(Arc::new));
    all.map(|function| (function.name().to_owned(), function)).collect()
});

pub fn exists(name: &str) -> bool {
    names().any(|known| known == name)
}

pub fn names() -> impl Iterator<Item = &'static str> {
    AGGREGATES.keys().map(String::as_str).filter(|name| !name.contains(' ')).chain(DERIVED)
}

/// A plain call of one of the aggregates above.
pub fn call(name: &str, argument: Expr) -> Expr {
    Expr::AggregateFunction(AggregateFunction::new_udf(
        AGGREGATES[name].clone(),
        vec![argument],
        false,
        None,
        Vec::new(),
        None,
    ))
}

/// What `count(*)` counts.
pub fn every_row() -> Expr {
    Expr::Literal(1i64.into(), None)
}

/// A typed call, before it is placed in an Aggregate or a Window node.
#[derive(Clone)]
pub struct Aggregation {
    pub function: AggregateFunction,
    layout: DataType,
    sql_type: SqlType,
    /// `string_agg` is `array_agg`, joined by this.
    separator: Option<Typed>,
    /// The type of the values that are packed in the result.
    packed: Option<SqlType>,
}

impl Aggregation {
    /// An array of the values in this `order`, and then in their own.
    pub fn of_array(value: Typed, mut order: Vec<SortExpr>) -> Self {
        let declared = value.declared_type();
        order.push(value.expr.clone().sort(true, false));
        let (arguments, sql_type) = (vec![pack(value.expr, &order)], SqlType::Array(Box::new(SqlType::Bytea)));
        let function =
            AggregateFunction::new_udf(AGGREGATES[COLLECT].clone(), arguments, false, None, Vec::new(), None);
        Self { function, layout: sql_type.arrow(), sql_type, separator: None, packed: Some(declared) }
    }

    /// `first_value`, `last_value` or `nth_value`, of rows in this `order`.
    pub fn of_place(name: &str, mut arguments: Vec<Expr>, sql_type: SqlType, order: &[SortExpr]) -> Self {
        arguments[0] = pack(arguments[0].clone(), order);
        let function = match name {
            "first_value" => "min",
            "last_value" => "max",
            _ => NTH,
        };
        let function =
            AggregateFunction::new_udf(AGGREGATES[function].clone(), arguments, false, None, Vec::new(), None);
        Self {
            function,
            layout: SqlType::Bytea.arrow(),
            sql_type: SqlType::Bytea,
            separator: None,
            packed: Some(sql_type),
        }
    }
}

impl Binder<'_> {
    /// An aggregate of its own, over the values of the one that it is given.
    pub fn error_margin(&mut self, call: &Written<'_>) -> Result<Typed> {
        call.check_plain()?;
        let refusal = || Error::unsupported("this form of error_margin", "Give it a call of count, sum or avg.");
        let [ast::Expr::Function(inner)] = call.arguments[..] else { return Err(refusal()) };
        let inner = Some(inner).filter(|it| it.over.is_none()).ok_or_else(refusal)?;
        let inner = Written::new(builtin_name(&inner.name), inner)?;
        let (_, name) = MARGINS.iter().find(|(of, _)| *of == inner.name && !inner.distinct).ok_or_else(refusal)?;
        let mut aggregation = self.checked_aggregation(&inner)?;
        let value = aggregation.function.params.args.remove(0);
        let value = match &aggregation.sql_type {
            _ if inner.name == "count" => when(value.is_not_null(), lit(1.0)).otherwise(null(&SqlType::Double)?)?,
            SqlType::Interval => return Err(Error::unsupported("error_margin of intervals", "Aggregate the epoch.")),
            _ => {
                let again = self.in_clause(Clause::plain(ARGUMENTS), |binder| binder.expr(inner.arguments[0]))?;
                let again = self.convert(again, &SqlType::Double)?.expr;
                when(value.is_not_null(), again).otherwise(null(&SqlType::Double)?)?
            }
        };
        (aggregation.function.func, aggregation.function.params.args) = (AGGREGATES[*name].clone(), vec![value]);
        let (layout, sql_type) = (DataType::Float64, SqlType::Double);
        self.placed(&call.name, Aggregation { layout, sql_type, ..aggregation })
    }

    pub fn aggregate_call(&mut self, call: &Written<'_>) -> Result<Typed> {
        let aggregation = self.checked_aggregation(call)?;
        match aggregation.function.params.args.get(1).cloned() {
            Some(fractions) if fractions.get_type(&DFSchema::empty()).is_ok_and(|it| it.is_nested()) => {
                self.percentiles(&call.name, aggregation, &fractions)
            }
            _ => self.placed(&call.name, aggregation),
        }
    }

    /// A call that may stand where it does.
    fn checked_aggregation(&mut self, call: &Written<'_>) -> Result<Aggregation> {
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
        let aggregation = self.in_clause(Clause::plain(ARGUMENTS), |binder| binder.aggregation(call, Vec::new()))?;
        let expr = Expr::AggregateFunction(aggregation.function.clone());
        if expr.contains_outer() && !expr.exists(|node| Ok(matches!(node, Expr::Column(_))))? {
            return Err(Error::unsupported(
                "an aggregate of an outer query's columns",
                "Compute it in the outer query.",
            ));
        }
        Ok(aggregation)
    }

    /// The value of `aggregation`, as one of this block's aggregates.
    fn placed(&mut self, name: &str, aggregation: Aggregation) -> Result<Typed> {
        let call = Expr::AggregateFunction(aggregation.function.clone());
        let column = self.compute(|block| &mut block.aggregates, name, call)?;
        self.aggregation_result(aggregation, column)
    }

    /// An array of one call for each of `fractions`, or NULL if there are no values.
    fn percentiles(&mut self, name: &str, aggregation: Aggregation, fractions: &Expr) -> Result<Typed> {
        let Expr::Literal(ScalarValue::List(fractions), _) = fractions else {
            return Err(Error::unsupported(
                format!("{name} of an array that is not a constant"),
                "Write the fractions.",
            ));
        };
        let element = aggregation.packed.clone().unwrap_or(aggregation.sql_type.clone());
        if matches!(element, SqlType::Array(_)) {
            return Err(multidimensional());
        }
        let mut values = Vec::new();
        for fraction in fractions.value(0).as_primitive::<Float64Type>() {
            let mut one = aggregation.clone();
            self.copy(&Typed::boolean(one.function.params.args[0].clone()))?;
            one.function.params.args[1] = Expr::Literal(fraction.into(), None);
            values.push(self.placed(name, one)?);
        }
        let array = if values.is_empty() { empty_array(&element) } else { self.call(CONSTRUCTOR, values)? };
        let mut count = AggregateFunction { func: count_udaf(), ..aggregation.function };
        count.params.args = vec![every_row()];
        let count = self.compute(|block| &mut block.aggregates, "count", Expr::AggregateFunction(count))?;
        let exists = count.gt(Expr::Literal(0i64.into(), None)).and(truth(fractions.is_valid(0)));
        Ok(Typed::new(when(exists, array.expr).otherwise(null(&array.sql_type)?)?, array.sql_type))
    }

    /// The value of an aggregation that a plan node computes as `column`.
    pub fn aggregation_result(&mut self, aggregation: Aggregation, column: Expr) -> Result<Typed> {
        let mut result = in_our_layout(column, &aggregation.layout, aggregation.sql_type);
        if let Some(element) = aggregation.packed {
            let (name, sql_type) = match result.sql_type {
                SqlType::Array(_) => (packed::UNPACK_EACH, SqlType::Array(Box::new(element))),
                _ => (packed::UNPACK, element),
            };
            let unpack = Function::new(&functions::overloads(name)[0], sql_type.plain(), Zone::UTC);
            result = Typed::new(unpack.taking(vec![result.sql_type]).call(vec![result.expr]), sql_type);
        }
        if aggregation.function.params.distinct && result.holds_jsonb() {
            result = self.call(equality::DISTINCT, vec![result])?;
        }
        match aggregation.separator {
            Some(separator) => {
                let separator = self.call("coalesce", vec![separator, Typed::text("")])?;
                self.call("array_to_string", vec![result, separator])
            }
            None => Ok(result),
        }
    }

    /// The arguments of `call` in the types that it takes. What an ordered set is ordered by comes first.
    fn aggregate_arguments(&mut self, call: &Written<'_>) -> Result<Vec<Typed>> {
        let name = call.name.as_str();
        if let Some(synopsis) = synopsis::named(name) {
            return self.synopsis_arguments(synopsis, call);
        }
        let wrong_use = |message: String| Err(Error::new(SqlState::WRONG_OBJECT_TYPE, message));
        match (ORDERED_SETS.contains(&name), call.within_group) {
            (true, [_]) if call.order_by.is_empty() && !call.distinct => {}
            (true, _) => return wrong_use(format!("WITHIN GROUP is required for ordered-set aggregate {name}")),
            (false, []) => {}
            _ => return wrong_use(format!("{name} is not an ordered-set aggregate, so it cannot have WITHIN GROUP")),
        }
        let mut arguments =
            self.exprs(call.within_group.iter().map(|key| &key.expr).chain(call.arguments.iter().copied()))?;
        let types: Vec<_> = arguments.iter().map(|argument| argument.sql_type.clone()).collect();
        let takes_pairs = ["corr", "covar_", "regr_"].iter().any(|prefix| name.starts_with(prefix));
        let double = Some(SqlType::Double);
        let wanted = match (name, &types[..]) {
            ("count", []) if call.star => return Ok(vec![Typed::new(every_row(), SqlType::BigInt)]),
            ("count", []) => {
                return wrong_use("count(*) must be used to call a parameterless aggregate function".to_owned());
            }
            ("array_agg", [SqlType::Array(_)]) => return Err(multidimensional()),
            ("percentile_cont" | "percentile_disc", [value, fractions]) => {
                let is_array = matches!(fractions, SqlType::Array(_));
                [
                    double.clone().filter(|_| name == "percentile_cont" && *value != SqlType::Interval),
                    if is_array { Some(SqlType::Array(Box::new(SqlType::Double))) } else { double },
                ]
            }
            (_, [_, _]) if takes_pairs => [double.clone(), double],
            ("string_agg", [_, _]) => [Some(SqlType::Text), Some(SqlType::Text)],
            ("bool_and" | "bool_or" | "every", [_]) => [Some(SqlType::Boolean), None],
            ("arg_min" | "arg_max" | "min_by" | "max_by", [_, _]) => [None, None],
            ("array_agg", [_]) => [None, None],
            (_, [_]) if AGGREGATES.contains_key(name) && !takes_pairs && !name.starts_with("percentile") => {
                [None, None]
            }
            _ => return Err(no_match(name, &arguments, false, false)),
        };
        let fits = |(value, wanted): (&Typed, &Option<SqlType>)| {
            let types = value.known_type().zip(wanted.as_ref());
            types.is_none_or(|(from, to)| cast::context(from, to) == Some(Context::Implicit))
        };
        if !arguments.iter().zip(&wanted).all(fits) {
            return Err(no_match(name, &arguments, false, false));
        }
        let convert = |(value, wanted): (Typed, &Option<SqlType>)| match wanted {
            Some(wanted) => self.convert(value, wanted),
            None => self.settle(value),
        };
        arguments = arguments.into_iter().zip(&wanted).map(convert).collect::<Result<_>>()?;
        Ok(arguments)
    }

    /// `window_order` is that of the call's OVER, if it has one.
    pub fn aggregation(&mut self, call: &Written<'_>, window_order: Vec<SortExpr>) -> Result<Aggregation> {
        let mut name = call.name.as_str();
        let mut arguments = self.aggregate_arguments(call)?;
        let mut order_by = self.sort_keys(call.order_by)?;
        let mut filter = call.filter.map(|filter| self.condition(filter, "FILTER")).transpose()?;
        let (mut value, mut second) = (arguments.remove(0), arguments.pop());
        if call.distinct {
            value.check_comparable(false)?;
            let key = value.clone().sort_key();
            if order_by.iter().any(|written| written.expr != key) {
                let message = "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list";
                return Err(Error::new(SqlState::INVALID_COLUMN_REFERENCE, message));
            }
            match name {
                "array_agg" if value.sql_type == SqlType::Interval => {
                    refuse(&[(true, "array_agg(DISTINCT interval)")])?
                }
                "array_agg" if value.holds_jsonb() || (value.is_padded() && !value.has_spellings()) => {}
                "count" | "array_agg" => value.expr = key,
                _ => {}
            }
        }

        // The rows for which this is NULL are left out.
        let mut required = None;
        let (mut separator, mut packed) = (None, None);
        let own_order = value.expr.clone().sort(true, false);
        let keys = match (name, second.take()) {
            (_, constant) if synopsis::named(name).is_some() => {
                let gives_array = !arguments.is_empty() || constant.iter().any(|it| it.sql_type.arrow().is_nested());
                (required, second) = (gives_array.then(|| value.expr.clone()), constant);
                arguments.pop().map(|key| vec![key.expr.sort(true, false)])
            }
            ("array_agg" | "string_agg", written) => {
                if written.as_ref().is_some_and(|separator| separator.expr.any_column_refs()) {
                    return Err(Error::unsupported(
                        "string_agg with a separator that varies",
                        "Use a constant separator.",
                    ));
                }
                (required, separator) = (written.as_ref().map(|_| value.expr.clone()), written);
                name = COLLECT;
                if call.distinct || !order_by.is_empty() {
                    order_by.push(own_order);
                }
                Some(if window_order.is_empty() { order_by } else { window_order })
            }
            ("percentile_cont" | "percentile_disc" | "mode", fraction) => {
                value.check_comparable(true)?;
                if fraction
                    .as_ref()
                    .is_some_and(|it| it.expr.any_column_refs() || it.expr.contains_outer() || it.expr.is_volatile())
                {
                    return Err(Error::unsupported(format!("{name} with a fraction that varies"), "Use a constant."));
                }
                (required, second) = (Some(value.expr.clone()), fraction);
                if name == "percentile_cont" && value.sql_type == SqlType::Interval {
                    name = SPAN_PERCENTILE;
                }
                Some(vec![super::select::sort_expr(value.expr.clone(), &call.within_group[0])])
            }
            ("arg_min" | "arg_max" | "min_by" | "max_by", Some(key)) => {
                key.check_comparable(true)?;
                required = Some(key.expr.clone());
                let keys = vec![key.expr.sort(name.contains("min"), false), own_order];
                name = "min";
                Some(keys)
            }
            (_, Some(x)) => {
                value = self.call(packed::PAIR, vec![value, x])?;
                name = if name == "regr_count" { "count" } else { name };
                None
            }
            _ => None,
        };
        if let Some(keys) = keys {
            // Packing copies the value, which a nest of subqueries would make exponential.
            self.copy(&value)?;
            packed = Some(value.declared_type()).filter(|_| call.name != "percentile_cont");
            value = Typed::new(pack(value.expr, &keys), SqlType::Bytea);
        }

        let function = AGGREGATES[name].clone();
        let layout =
            function.return_field(&[Arc::new(Field::new("", value.sql_type.arrow(), true))])?.data_type().clone();
        let sql_type = match (name, &value.sql_type) {
            ("min" | "max", SqlType::Char(_)) => SqlType::Char(None),
            _ => SqlType::from_arrow(&layout)?,
        };
        if let Some(present) = required.map(Expr::is_not_null) {
            filter = Some(filter.map_or_else(|| present.clone(), |filter| filter.and(present.clone())));
        }
        // An argument is evaluated for every row, and must not fail for one that the filter rejects.
        if let Some(filter) = filter.as_ref().filter(|_| call.filter.is_some() && can_fail(&value.expr)) {
            let branch = (Box::new(self.copy(&Typed::boolean(filter.clone()))?.expr), Box::new(value.expr));
            value.expr = Expr::Case(Case::new(None, vec![branch], Some(Box::new(null(&value.sql_type)?))));
        }
        let exprs = [value.expr].into_iter().chain(second.map(|constant| constant.expr)).collect();
        let function =
            AggregateFunction::new_udf(function, exprs, call.distinct, filter.map(Box::new), Vec::new(), None);
        Ok(Aggregation { function, layout, sql_type, separator, packed })
    }
}

/// The name of the clause within an aggregate's parentheses.
pub const ARGUMENTS: &str = "aggregate function calls";
