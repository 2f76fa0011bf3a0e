//! A correlated subquery, run once for all the outer rows (Neumann and Kemper, "Unnesting Arbitrary Queries", 2015).
//!
//! The outer values that it uses are its *parameters*, and their distinct combinations its *domain*. The subquery is
//! rewritten so that each row carries a *key* column for each parameter, and the rows whose keys are some outer row's
//! parameters are just those that the subquery gives for that row. Keys start where a parameter is first used, and
//! every node above groups, partitions or joins by them too.
//!
//! They come from a join with the domain, or for free from a condition `column = parameter`. That way also computes
//! rows that no outer row asks for, so it is taken only if nothing in the subquery may raise.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinType, ScalarValue};
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, Join, Limit, LogicalPlan, LogicalPlanBuilder, Operator, RecursiveQuery, Window,
    binary_expr, when,
};
use indexmap::IndexSet;
use recursive::recursive;

use super::binder::{Binder, columns_of, named, project};
use super::call::in_our_layout;
use super::conjuncts::{all_of, conjuncts, filtered, has, is_in, is_safe, may_raise, replace_leaves};
use super::counting::Counting;
use super::from::join;
use super::grouping::union_all;
use super::pushdown::own_conditions;
use super::sequence::Sequence;
use super::series::append;
use super::set::work_table;
use super::ties;
use crate::data::SqlType;
use crate::error::{Error, Result};
use crate::functions::Function;

/// What a node of a plan counts for when it is copied, in nodes of expressions.
const PLAN_NODES: usize = 50;

#[derive(Clone)]
pub struct Key {
    column: Expr,
    /// The subquery has no rows for a NULL parameter, so `=` finds them all.
    is_strict: bool,
}

/// A plan with its own columns under their own names, and keys for some of the parameters, by their numbers.
#[derive(Clone)]
pub struct Keyed {
    pub plan: LogicalPlan,
    pub keys: BTreeMap<usize, Key>,
}

pub struct Domain<'b, 'a> {
    binder: &'b mut Binder<'a>,
    outer: &'b LogicalPlan,
    parameters: IndexSet<Expr>,
    /// No row may be computed for values outside the domain.
    is_exact: bool,
    /// Within the steps of recursions: each one's name, and the rows of its last round.
    feedback: Vec<(String, Keyed)>,
}

pub fn is_reference(expr: &Expr, outer: &DFSchema) -> bool {
    matches!(expr, Expr::OuterReferenceColumn(_, column) if is_in(column, outer))
}

/// Whether any expression of this one node passes `test`.
pub fn node_has(node: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> bool {
    let found = |expr: &Expr| Ok(if test(expr) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    !matches!(node.apply_expressions(found), Ok(TreeNodeRecursion::Continue))
}

pub fn depends_on(plan: &LogicalPlan, outer: &DFSchema) -> bool {
    plan.exists(|node| Ok(node_has(node, |expr| has(expr, |leaf| is_reference(leaf, outer))))).unwrap_or(true)
}

/// An expression of a subquery as one of the query with the columns `outer`.
pub fn from_outer(expr: Expr, outer: &DFSchema) -> Result<Expr> {
    replace_leaves(expr, |leaf| match leaf {
        Expr::OuterReferenceColumn(_, column) if is_in(column, outer) => Ok(Some(Expr::Column(column.clone()))),
        _ => Ok(None),
    })
}

pub fn renamed(value: Expr, column: Column) -> Expr {
    if value.try_as_col() == Some(&column) { value } else { value.alias_qualified(column.relation, column.name) }
}

/// The value of each call of an aggregate without GROUP BY, once a left join has made a NULL of a missing group.
pub fn padded_calls(aggregate: &Aggregate) -> Result<Vec<Expr>> {
    let counts = |name: &str| name.ends_with("count") || name == "approx_count_distinct";
    let is_count = |it: &Expr| matches!(it, Expr::AggregateFunction(it) if counts(it.func.name()));
    let value = |((call, column), field): ((&Expr, Column), &Arc<Field>)| {
        let column = Expr::Column(column);
        if !has(call, is_count) {
            return Ok(column);
        }
        let zero = Expr::Literal(ScalarValue::new_zero(field.data_type())?, None);
        Ok(when(column.clone().is_null(), zero).otherwise(column)?)
    };
    aggregate.aggr_expr.iter().zip(aggregate.schema.columns()).zip(aggregate.schema.fields()).map(value).collect()
}

/// Whether two runs of this node may give different rows.
fn is_arbitrary(node: &LogicalPlan) -> bool {
    let mut below = node;
    while let LogicalPlan::Limit(_)
    | LogicalPlan::Projection(_)
    | LogicalPlan::SubqueryAlias(_)
    | LogicalPlan::Filter(_) = below
    {
        below = below.inputs()[0];
    }
    let is_ordered = matches!(below, LogicalPlan::Sort(_) | LogicalPlan::Extension(_)) || below.inputs().is_empty();
    (matches!(node, LogicalPlan::Limit(_)) && !is_ordered) || node_has(node, Expr::is_volatile)
}

impl Key {
    fn matches(&self, other: &Self) -> Expr {
        let operator = if self.is_strict || other.is_strict { Operator::Eq } else { Operator::IsNotDistinctFrom };
        binary_expr(self.column.clone(), operator, other.column.clone())
    }
}

impl Keyed {
    pub fn columns(&self) -> Vec<Expr> {
        self.keys.values().map(|key| key.column.clone()).collect()
    }

    fn numbers(&self) -> BTreeSet<usize> {
        self.keys.keys().copied().collect()
    }

    /// The conditions under which a row of each is for the same outer row.
    fn matches(&self, other: &Self) -> Vec<Expr> {
        self.keys.iter().filter_map(|(number, key)| Some(key.matches(other.keys.get(number)?))).collect()
    }

    /// Only the keys, after `values` under the names of `schema`.
    fn project(self, values: Vec<Expr>, schema: &DFSchema) -> Result<Self> {
        let outputs = values.into_iter().zip(schema.columns()).map(|(value, name)| renamed(value.unalias(), name));
        let outputs = outputs.chain(self.columns()).collect();
        Ok(Self { plan: project(self.plan, outputs)?, keys: self.keys })
    }
}

impl<'b, 'a> Domain<'b, 'a> {
    pub fn new(binder: &'b mut Binder<'a>, outer: &'b LogicalPlan, subquery: &LogicalPlan) -> Result<Self> {
        let mut domain = Self { binder, outer, parameters: IndexSet::new(), is_exact: false, feedback: Vec::new() };
        subquery.apply(|node| {
            if !depends_on(node, outer.schema()) {
                return Ok(TreeNodeRecursion::Jump);
            }
            // A recursion may not end for values that no outer row has.
            domain.is_exact |= node_has(node, may_raise) || matches!(node, LogicalPlan::RecursiveQuery(_));
            domain.used(&node.expressions())?;
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(domain)
    }

    /// An outer column, with the cast that a comparison may have put on it.
    fn is_parameter(&self, expr: &Expr) -> bool {
        match Function::of(expr) {
            Some((_, [argument])) => self.is_parameter(argument) && is_safe(expr),
            _ => is_reference(expr, self.outer.schema()),
        }
    }

    /// The numbers of the parameters in `exprs`.
    fn used(&mut self, exprs: &[Expr]) -> Result<BTreeSet<usize>> {
        let mut used = BTreeSet::new();
        for expr in exprs {
            expr.apply(|node| {
                if !self.is_parameter(node) {
                    return Ok(TreeNodeRecursion::Continue);
                }
                used.insert(self.parameters.insert_full(node.clone()).0);
                Ok(TreeNodeRecursion::Jump)
            })?;
        }
        Ok(used)
    }

    /// `exprs` with keys in the place of parameters.
    fn bind(&self, exprs: &[Expr], keyed: &Keyed) -> Result<Vec<Expr>> {
        let key = |node: &Expr| {
            let number = self.is_parameter(node).then(|| self.parameters.get_index_of(node))??;
            Some(keyed.keys.get(&number)?.column.clone())
        };
        exprs.iter().map(|expr| replace_leaves(expr.clone(), |node| Ok(key(node)))).collect()
    }

    /// The conditions that find an outer row's rows in `keyed`, as the subquery would write them.
    pub fn conditions(&self, keyed: &Keyed) -> Vec<Expr> {
        let parameter = |number: usize| Key { column: self.parameters[number].clone(), is_strict: false };
        keyed.keys.iter().map(|(number, key)| parameter(*number).matches(key)).collect()
    }

    /// The distinct values of the parameters `wanted`.
    fn values(&mut self, wanted: &BTreeSet<usize>) -> Result<Keyed> {
        if self.outer.exists(|node| Ok(is_arbitrary(node)))? {
            return Err(Error::unsupported(
                "this correlated subquery, over rows that random() or a LIMIT without ORDER BY picks,",
                "Store those rows in a table first, or correlate by = alone.",
            ));
        }
        let mut nodes = 0;
        self.outer.apply(|node| {
            nodes += PLAN_NODES;
            node.apply_expressions(|expr| {
                expr.apply(|_| {
                    nodes += 1;
                    Ok(TreeNodeRecursion::Continue)
                })
            })
        })?;
        self.binder.count_copies(nodes)?;
        let (mut outputs, mut keys) = (Vec::new(), BTreeMap::new());
        for number in wanted {
            let name = self.binder.fresh("parameter");
            keys.insert(*number, Key { column: named(&name), is_strict: false });
            outputs.push(from_outer(self.parameters[*number].clone(), self.outer.schema())?.alias(name));
        }
        let plan = LogicalPlan::Distinct(Distinct::All(Arc::new(project(self.outer.clone(), outputs)?)));
        Ok(Keyed { plan, keys })
    }

    /// `keyed` with keys for the parameters `wanted` too.
    fn widen(&mut self, keyed: Keyed, wanted: &BTreeSet<usize>) -> Result<Keyed> {
        if wanted.is_subset(&keyed.numbers()) {
            return Ok(keyed);
        }
        let all = if self.is_exact { (0..self.parameters.len()).collect() } else { wanted | &keyed.numbers() };
        let values = self.values(&all)?;
        if matches!(&keyed.plan, LogicalPlan::EmptyRelation(it) if it.produce_one_row) {
            return Ok(values);
        }
        inner_join(values, keyed)
    }

    /// The one input of `node`, with the keys that the node's own expressions need.
    fn input(&mut self, node: &LogicalPlan) -> Result<Keyed> {
        let (input, used) = (self.keyed(node.inputs()[0])?, self.used(&node.expressions())?);
        self.widen(input, &used)
    }

    #[recursive]
    pub fn keyed(&mut self, plan: &LogicalPlan) -> Result<Keyed> {
        if let Some(rows) = self.fed_back(plan) {
            return Ok(rows.clone());
        }
        if !depends_on(plan, self.outer.schema()) && !plan.exists(|node| Ok(self.fed_back(node).is_some()))? {
            return Ok(Keyed { plan: plan.clone(), keys: BTreeMap::new() });
        }
        match plan {
            LogicalPlan::Filter(it) => {
                let input = self.keyed(&it.input)?;
                self.filter(input, conjuncts(&it.predicate))
            }
            LogicalPlan::Projection(it) => {
                let input = self.input(plan)?;
                let values = self.bind(&it.expr, &input)?;
                input.project(values, &it.schema)
            }
            LogicalPlan::SubqueryAlias(it) => self.input(plan)?.project(columns_of(&it.input), &it.schema),
            LogicalPlan::Aggregate(it) if it.group_expr.is_empty() => {
                let groups = self.grouped(it)?;
                let values = self.values(&groups.numbers())?;
                let condition = all_of(values.matches(&groups));
                let plan = join(values.plan, groups.plan, JoinType::Left, condition)?;
                Keyed { plan, keys: values.keys }.project(padded_calls(it)?, &it.schema)
            }
            LogicalPlan::Aggregate(it) => self.grouped(it),
            LogicalPlan::Window(it) => {
                let input = self.input(plan)?;
                let partition = |mut node: Expr| {
                    if let Expr::WindowFunction(call) = &mut node {
                        call.params.partition_by.splice(..0, input.columns());
                    }
                    Ok(Transformed::yes(node))
                };
                let calls = self.bind(&it.window_expr, &input)?.into_iter();
                let calls = calls.map(|call| Ok(call.transform_up(partition)?.data)).collect::<Result<_>>()?;
                Ok(Keyed { plan: LogicalPlan::Window(Window::try_new(calls, Arc::new(input.plan))?), keys: input.keys })
            }
            LogicalPlan::Sort(it) if it.fetch.is_none() => self.keyed(&it.input),
            LogicalPlan::Limit(it) => self.limit(it),
            LogicalPlan::Join(it) => self.join(it),
            LogicalPlan::RecursiveQuery(it) => self.recursion(it),
            LogicalPlan::Union(it) => self.union(&it.inputs, &it.schema),
            LogicalPlan::Extension(it) if it.node.as_any().is::<super::Recognizing>() => {
                Err(Error::unsupported("an outer query's column before MATCH_RECOGNIZE", "PARTITION BY it, and join."))
            }
            LogicalPlan::Distinct(Distinct::All(_))
            | LogicalPlan::Sort(_)
            | LogicalPlan::Unnest(_)
            | LogicalPlan::Extension(_)
                if plan.inputs().len() == 1 =>
            {
                let (input, own) = (self.input(plan)?, columns_of(plan.inputs()[0]));
                let counts = matches!(plan, LogicalPlan::Extension(it) if it.node.as_any().is::<Counting>());
                let columns = if counts { [input.columns(), own] } else { [own, input.columns()] };
                let rows = project(input.plan, columns.concat())?;
                let exprs = if let LogicalPlan::Unnest(_) = plan { Vec::new() } else { plan.expressions() };
                Ok(Keyed { plan: plan.with_new_exprs(exprs, vec![rows])?, keys: input.keys })
            }
            LogicalPlan::Extension(_) => {
                Err(Error::unsupported("a join in time that refers to an outer query", "Write the query without it."))
            }
            _ => Err(Error::unsupported("an outer query's column in this place", "Join to the outer query instead.")),
        }
    }

    fn fed_back(&self, node: &LogicalPlan) -> Option<&Keyed> {
        let LogicalPlan::TableScan(scan) = node else { return None };
        self.feedback.iter().find(|(name, _)| name == scan.table_name.table()).map(|(_, rows)| rows)
    }

    /// One recursion for all the outer rows, in which each row hands its keys on to those that come of it.
    fn recursion(&mut self, query: &RecursiveQuery) -> Result<Keyed> {
        let all = BTreeSet::from_iter(0..self.parameters.len());
        let names: Vec<String> = all.iter().map(|_| self.binder.fresh("key")).collect();
        let keys =
            BTreeMap::from_iter(names.iter().map(|name| Key { column: named(name), is_strict: false }).enumerate());
        let term = |domain: &mut Self, term: &LogicalPlan| {
            let keyed = domain.keyed(term).and_then(|keyed| domain.widen(keyed, &all))?;
            let keys = keyed.columns().into_iter().zip(&names).map(|(key, name)| key.alias(name));
            project(keyed.plan, columns_of(term).into_iter().chain(keys).collect())
        };
        let start = term(self, &query.static_term)?;

        let scan = work_table(&query.name, start.schema())?;
        let mut own = columns_of(&scan);
        let renamed_keys =
            own.split_off(own.len() - names.len()).into_iter().zip(&names).map(|(key, name)| key.alias(name));
        let plan = project(scan, own.into_iter().chain(renamed_keys).collect())?;
        self.feedback.push((query.name.clone(), Keyed { plan, keys: keys.clone() }));
        let step = term(self, &query.recursive_term)?;
        self.feedback.pop();
        let recursion = LogicalPlanBuilder::from(start).to_recursive_query(query.name.clone(), step, query.is_distinct);
        Ok(Keyed { plan: recursion?.build()?, keys })
    }

    /// The groups that have rows.
    pub fn grouped(&mut self, aggregate: &Aggregate) -> Result<Keyed> {
        let input = self.input(&LogicalPlan::Aggregate(aggregate.clone()))?;
        let keys = [self.bind(&aggregate.group_expr, &input)?, input.columns()].concat();
        let calls = self.bind(&aggregate.aggr_expr, &input)?;
        Ok(Keyed {
            plan: LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input.plan), keys, calls)?),
            keys: input.keys,
        })
    }

    fn filter(&mut self, mut input: Keyed, mut conditions: Vec<Expr>) -> Result<Keyed> {
        let (mut computed, outer) = (Vec::new(), self.outer.schema());
        for condition in conditions.iter_mut().filter(|_| !self.is_exact) {
            let Expr::BinaryExpr(test) = &*condition else { continue };
            let (value, parameter) =
                if self.is_parameter(&test.left) { (&test.right, &test.left) } else { (&test.left, &test.right) };
            if test.op == Operator::Eq
                && let Some(number) = self.parameters.get_index_of(&**parameter)
                && !input.keys.contains_key(&number)
                && !has(value, |leaf| is_reference(leaf, outer))
            {
                let name = self.binder.fresh("key");
                computed.push((**value).clone().alias(&name));
                input.keys.insert(number, Key { column: named(&name), is_strict: true });
                *condition = named(&name).is_not_null();
            }
        }
        if !computed.is_empty() {
            input.plan = append(input.plan, computed)?;
        }
        let used = self.used(&conditions)?;
        let input = self.widen(input, &used)?;
        let conditions = self.bind(&conditions, &input)?;
        Ok(Keyed { plan: filtered(input.plan, conditions), keys: input.keys })
    }

    /// A LIMIT for each outer row is a condition on a row number.
    fn limit(&mut self, limit: &Limit) -> Result<Keyed> {
        let rows = &*limit.input;
        if let LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) = rows {
            let lower =
                |input| Ok(Transformed::yes(LogicalPlan::Limit(Limit { input: Arc::new(input), ..limit.clone() })));
            return self.keyed(&rows.clone().map_children(lower)?.data);
        }
        let Sequence { plan, keys, .. } = self.binder.sequence(rows, &columns_of(rows))?;
        let plan = if let LogicalPlan::Sort(sort) = plan { Arc::unwrap_or_clone(sort.input) } else { plan };
        let used = self.used(&LogicalPlan::Limit(limit.clone()).expressions())?;
        let (input, order) = (self.keyed(&plan)?, ties::completed(rows, keys, &[]));
        let input = self.widen(input, &used)?;
        let (numbered, number) = self.binder.number_rows(input.plan.clone(), input.columns(), order)?;
        let number = in_our_layout(number, &DataType::UInt64, SqlType::BigInt);
        let bounds = self.binder.within_limit(number, limit)?;
        let plan = filtered(numbered, self.bind(&bounds, &input)?);
        Keyed { plan, keys: input.keys }.project(columns_of(rows), rows.schema())
    }

    fn join(&mut self, node: &Join) -> Result<Keyed> {
        let (mut left, mut right, conditions) =
            (self.keyed(&node.left)?, self.keyed(&node.right)?, own_conditions(node));
        let kind = node.join_type;
        if kind == JoinType::Inner {
            return self.filter(inner_join(left, right)?, conditions);
        }
        // A side whose rows are kept without a match needs them for every value of every parameter.
        let all = &(&self.used(&conditions)? | &left.numbers()) | &right.numbers();
        if kind != JoinType::Right {
            left = self.widen(left, &all)?;
        }
        if matches!(kind, JoinType::Right | JoinType::Full) {
            right = self.widen(right, &all)?;
        }
        let kept = if kind == JoinType::Right { &right } else { &left };
        let (conditions, mut keys) =
            ([left.matches(&right), self.bind(&conditions, kept)?].concat(), kept.keys.clone());
        let mut plan = match (kind, node.schema.columns().pop()) {
            (JoinType::LeftMark, Some(mark)) => self.binder.mark_join(left.plan, right.plan, conditions, mark)?,
            _ => join(left.plan, right.plan, kind, all_of(conditions))?,
        };
        if kind == JoinType::Full {
            let mut merged = Vec::new();
            for (key, other) in keys.values_mut().zip(right.keys.into_values()) {
                let name = self.binder.fresh("key");
                merged
                    .push(when(key.column.clone().is_null(), other.column).otherwise(key.column.clone())?.alias(&name));
                *key = Key { column: named(&name), is_strict: key.is_strict && other.is_strict };
            }
            plan = append(plan, merged)?;
        }
        Ok(Keyed { plan, keys })
    }

    fn union(&mut self, inputs: &[Arc<LogicalPlan>], schema: &DFSchema) -> Result<Keyed> {
        let keyed = inputs.iter().map(|input| self.keyed(input)).collect::<Result<Vec<_>>>()?;
        let all: BTreeSet<usize> = keyed.iter().flat_map(Keyed::numbers).collect();
        let names: Vec<String> = all.iter().map(|_| self.binder.fresh("key")).collect();
        let mut branches = Vec::new();
        for (input, keyed) in inputs.iter().zip(keyed) {
            let keyed = self.widen(keyed, &all)?;
            let own = columns_of(input).into_iter().zip(schema.columns()).map(|(value, name)| renamed(value, name));
            let keys = keyed.columns().into_iter().zip(&names).map(|(key, name)| key.alias(name));
            branches.push(project(keyed.plan, own.chain(keys).collect())?);
        }
        let keys =
            all.into_iter().zip(&names).map(|(number, name)| (number, Key { column: named(name), is_strict: false }));
        Ok(Keyed { plan: union_all(branches)?, keys: keys.collect() })
    }
}

fn inner_join(left: Keyed, right: Keyed) -> Result<Keyed> {
    let condition = all_of(left.matches(&right));
    let plan = join(left.plan, right.plan, JoinType::Inner, condition)?;
    Ok(Keyed { plan, keys: left.keys.into_iter().chain(right.keys).collect() })
}
