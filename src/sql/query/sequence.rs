//! The order in which rows come, for calls that show it and have no ORDER BY of their own.
//!
//! No operator keeps an order, so it is written into the plan as sort keys, and depends on the data alone. It starts
//! at an ORDER BY, at VALUES or at a function that returns a set, and passes through projections, filters, limits,
//! window functions, joins and UNION ALL. A stored relation has none. Where each of its rows gives a set, a
//! [tag](packed::TAG) of the row keeps that set together.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::{DFSchema, JoinType};
use datafusion::logical_expr::{
    Expr, Join, Limit, LogicalPlan, Projection, Sort, SortExpr, SubqueryAlias, Union, Unnest, Values, Window, lit, when,
};
use recursive::recursive;

use super::binder::{Binder, columns_of, named, pick, project};
use super::conjuncts::Substitution;
use super::counting::Counting;
use super::from::join;
use super::grouping::union_all;
use super::select::filter;
use super::series::{self, append};
use super::ties::{mentioned, pack, with_sort};
use super::typed::Typed;
use crate::data::{SqlType, Zone};
use crate::error::Result;
use crate::functions::{self, Function, packed};

/// A plan with its own columns under their own names, and any more that `keys` need.
pub struct Sequence {
    pub plan: LogicalPlan,
    pub keys: Vec<SortExpr>,
    /// The query says where each row comes. Without keys, that means that there is one at most.
    pub is_complete: bool,
}

/// The columns of a plan that make up the values whose order is shown, by their numbers.
type Shown = BTreeSet<usize>;

impl Sequence {
    pub fn none(plan: &LogicalPlan) -> Self {
        Self { plan: plan.clone(), keys: Vec::new(), is_complete: false }
    }

    fn is_one_row(&self) -> bool {
        self.is_complete && self.keys.is_empty()
    }

    /// The order of `node`, of which this is the input. If there are keys, `rebuild` makes it anew.
    fn under(self, node: &LogicalPlan, rebuild: impl FnOnce(Self) -> Result<Self>) -> Result<Self> {
        if self.keys.is_empty() { Ok(Self { plan: node.clone(), ..self }) } else { rebuild(self) }
    }
}

fn ascending(key: Expr) -> SortExpr {
    key.sort(true, false)
}

fn tag(values: Vec<Expr>) -> Expr {
    Function::new(&functions::overloads(packed::TAG)[0], SqlType::Bytea, Zone::UTC).call(values)
}

impl Binder<'_> {
    /// The order of `plan`, for `values` of its rows.
    pub fn sequence<'e>(&mut self, plan: &LogicalPlan, values: impl IntoIterator<Item = &'e Expr>) -> Result<Sequence> {
        self.order_of(plan, mentioned(plan.schema(), values)?)
    }

    /// `plan`, with the sets of its select list kept in order where its ORDER BY ties. PostgreSQL expands them last.
    pub fn sorted_with_sets(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let sorted = with_sort(&plan, |sort| {
            let Sequence { plan, keys, .. } = self.sequence(&sort.input, &columns_of(&sort.input))?;
            Ok(LogicalPlan::Sort(Sort { expr: [sort.expr.clone(), keys].concat(), input: Arc::new(plan), ..*sort }))
        })?;
        match sorted {
            Some(sorted @ LogicalPlan::Sort(_)) => project(sorted, columns_of(&plan)),
            trimmed => Ok(trimmed.unwrap_or(plan)),
        }
    }

    #[recursive]
    fn order_of(&mut self, plan: &LogicalPlan, shown: Shown) -> Result<Sequence> {
        let one_row = || Ok(Sequence { is_complete: true, ..Sequence::none(plan) });
        match plan {
            LogicalPlan::Sort(it) => {
                let ties = self.order_of(&it.input, shown)?;
                let plan = LogicalPlan::Sort(Sort { input: Arc::new(ties.plan), ..it.clone() });
                Ok(Sequence { plan, keys: [it.expr.clone(), ties.keys].concat(), is_complete: true })
            }
            LogicalPlan::Window(it) => self.order_of_windows(plan, it, shown),
            LogicalPlan::EmptyRelation(_) => one_row(),
            LogicalPlan::Aggregate(it) if it.group_expr.is_empty() => one_row(),
            LogicalPlan::Values(it) => self.order_of_values(it),
            LogicalPlan::Filter(it) => self
                .order_of(&it.input, shown)?
                .under(plan, |input| Ok(Sequence { plan: filter(input.plan, Some(it.predicate.clone())), ..input })),
            LogicalPlan::Limit(it) => self.order_of(&it.input, shown)?.under(plan, |input| {
                Ok(Sequence { plan: LogicalPlan::Limit(Limit { input: Arc::new(input.plan), ..it.clone() }), ..input })
            }),
            LogicalPlan::SubqueryAlias(it) => self.order_of(&it.input, shown)?.under(plan, |mut input| {
                let plan = SubqueryAlias::try_new(Arc::new(input.plan.clone()), it.alias.clone())?;
                let plan = LogicalPlan::SubqueryAlias(plan);
                let renamed = Substitution::new(input.plan.schema(), columns_of(&plan));
                for key in &mut input.keys {
                    key.expr = renamed.apply(std::mem::take(&mut key.expr))?;
                }
                Ok(Sequence { plan, ..input })
            }),
            LogicalPlan::Projection(Projection { input, expr, .. }) => {
                self.sequence(input, shown.iter().map(|index| &expr[*index]))?.under(plan, |mut input| {
                    let keys = input.keys.iter_mut().map(|key| self.keep(&mut key.expr));
                    Ok(Sequence { plan: project(input.plan, expr.iter().cloned().chain(keys).collect())?, ..input })
                })
            }
            LogicalPlan::Unnest(it) => self.order_of_elements(plan, it, shown),
            LogicalPlan::Extension(it) => match it.node.as_any().downcast_ref::<Counting>() {
                Some(counting) if series::is_series(counting) => self.order_of_numbers(plan, counting, shown),
                _ => Ok(Sequence::none(plan)),
            },
            LogicalPlan::Join(it) => self.order_of_pairs(plan, it, shown),
            LogicalPlan::Union(it) => self.order_of_branches(plan, it, &shown),
            _ => Ok(Sequence::none(plan)),
        }
    }

    /// Puts a new column in the place of `key`, and gives the output that computes it.
    fn keep(&mut self, key: &mut Expr) -> Expr {
        let name = self.fresh("position");
        std::mem::replace(key, named(&name)).alias(name)
    }

    fn order_of_values(&mut self, values: &Values) -> Result<Sequence> {
        let name = self.fresh("position");
        let added =
            DFSchema::from_unqualified_fields(vec![Field::new(&name, DataType::Int64, true)].into(), [].into())?;
        let rows = values.values.iter().zip(0i64..).map(|(row, position)| [&row[..], &[lit(position)]].concat());
        let plan =
            LogicalPlan::Values(Values { schema: Arc::new(values.schema.join(&added)?), values: rows.collect() });
        Ok(Sequence { plan, keys: vec![ascending(named(&name))], is_complete: true })
    }

    /// Rows that had an order come out by partition, and then in the window's order.
    fn order_of_windows(&mut self, plan: &LogicalPlan, node: &Window, mut shown: Shown) -> Result<Sequence> {
        shown.split_off(&node.input.schema().fields().len());
        self.order_of(&node.input, shown)?.under(plan, |mut input| {
            if let Some(Expr::WindowFunction(call)) = node.window_expr.first().cloned().map(Expr::unalias) {
                let own = call.params.partition_by.into_iter().map(ascending).chain(call.params.order_by);
                input.keys.splice(..0, own.filter(|key| key.expr.any_column_refs()));
            }
            let plan = LogicalPlan::Window(Window::try_new(node.window_expr.clone(), Arc::new(input.plan))?);
            Ok(Sequence { plan, ..input })
        })
    }

    /// The order of the rows that each give a set, which the columns `arguments` determine. None if nothing is gained
    /// by it: the rows have no order, and nothing of their sets is shown.
    fn order_of_owners(&mut self, rows: &LogicalPlan, arguments: &Shown, shown: &Shown) -> Result<Option<Sequence>> {
        let mut owners = self.order_of(rows, shown - arguments)?;
        if owners.is_one_row() {
            return Ok(Some(owners));
        }
        if owners.keys.is_empty() && shown.is_disjoint(arguments) {
            return Ok(None);
        }
        let mut key = tag(pick(rows, (shown - arguments).into_iter().chain(arguments.iter().copied())));
        owners.plan = append(owners.plan, [self.keep(&mut key)])?;
        owners.keys.push(ascending(key));
        Ok(Some(owners))
    }

    fn order_of_elements(&mut self, plan: &LogicalPlan, unnest: &Unnest, shown: Shown) -> Result<Sequence> {
        let arrays: Shown = unnest.list_type_columns.iter().map(|(index, _)| *index).collect();
        let Some(mut owners) = self.order_of_owners(&unnest.input, &arrays, &shown)? else {
            return Ok(Sequence::none(plan));
        };
        let typed = |(column, index): (Expr, &usize)| {
            Ok(Typed::new(column, SqlType::from_arrow(unnest.input.schema().field(*index).data_type())?))
        };
        let values = pick(&unnest.input, arrays.clone()).into_iter().zip(&arrays).map(typed);
        let mut positions = self.positions(&values.collect::<Result<Vec<_>>>()?)?.expr;
        let rows = append(owners.plan, [self.keep(&mut positions)])?;
        let columns = unnest.exec_columns.iter().chain(positions.try_as_col()).cloned().collect();
        owners.plan = series::unnest_columns(rows, columns, unnest.options.clone())?;
        owners.keys.push(ascending(positions));
        Ok(owners)
    }

    fn order_of_numbers(&mut self, plan: &LogicalPlan, counting: &Counting, shown: Shown) -> Result<Sequence> {
        let Some(mut owners) = self.order_of_owners(&counting.input, &counting.bounds().collect(), &shown)? else {
            return Ok(Sequence::none(plan));
        };
        let (bounds, mut others) = (pick(&counting.input, counting.bounds()), columns_of(&owners.plan));
        others.retain(|column| !bounds.contains(column));
        let (number, mut rises) = (bounds[0].clone(), bounds[2].clone().gt(lit(0i64)));
        others.push(self.keep(&mut rises));
        owners.plan = Counting::over(project(owners.plan, [others, bounds].concat())?)?;
        owners.keys.push(ascending(when(rises, number.clone()).otherwise(lit(0i64))?));
        owners.keys.push(number.sort(false, false));
        Ok(owners)
    }

    /// As in a loop over the left side, with one over the right side within it.
    fn order_of_pairs(&mut self, plan: &LogicalPlan, node: &Join, mut shown: Shown) -> Result<Sequence> {
        let width = node.left.schema().fields().len();
        let on_right: Shown = shown.split_off(&width).into_iter().map(|index| index - width).collect();
        // What is looked up stands for the key that finds it.
        let keys = mentioned(node.left.schema(), node.filter.iter().filter(|_| !on_right.is_empty()))?;
        let mut left = self.order_of(&node.left, &shown | &keys)?;
        let right = match node.join_type {
            JoinType::Inner | JoinType::Left if !left.is_complete && on_right.is_empty() => Sequence::none(&node.right),
            JoinType::Inner | JoinType::Left => self.order_of(&node.right, on_right)?,
            JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => {
                Sequence { is_complete: true, ..Sequence::none(&node.right) }
            }
            _ => return Ok(Sequence::none(plan)),
        };
        shown.extend(mentioned(node.left.schema(), &node.right.all_out_ref_exprs())?);
        if !(left.is_complete || right.keys.is_empty() || shown.is_empty()) {
            left.keys.push(ascending(tag(pick(&node.left, shown))));
        }
        let (keys, is_complete) = ([left.keys, right.keys].concat(), left.is_complete && right.is_complete);
        Sequence { plan: plan.clone(), keys, is_complete }.under(plan, |pairs| {
            Ok(Sequence { plan: join(left.plan, right.plan, node.join_type, node.filter.clone())?, ..pairs })
        })
    }

    fn order_of_branches(&mut self, plan: &LogicalPlan, union: &Union, shown: &Shown) -> Result<Sequence> {
        let orders =
            union.inputs.iter().map(|input| self.order_of(input, shown.clone())).collect::<Result<Vec<_>>>()?;
        if orders.iter().all(|order| order.keys.is_empty() && !order.is_complete) {
            return Ok(Sequence::none(plan));
        }
        let (name, mut branches) = (self.fresh("position"), Vec::new());
        let is_complete = orders.iter().all(|order| order.is_complete);
        for ((input, Sequence { plan: rows, mut keys, .. }), number) in union.inputs.iter().zip(orders).zip(0i64..) {
            keys.insert(0, ascending(lit(number)));
            let position = pack(lit(true), &keys).alias(&name);
            branches.push(project(rows, columns_of(input).into_iter().chain([position]).collect())?);
        }
        Ok(Sequence { plan: union_all(branches)?, keys: vec![ascending(named(&name))], is_complete })
    }
}
