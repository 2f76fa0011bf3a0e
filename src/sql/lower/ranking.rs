//! ORDER BY with LIMIT, and calls with OVER.
//!
//! A lone `row_number`, `rank` or `dense_rank` becomes a ranking as soon as a condition above it bounds the number.
//! DISTINCT ON and WITH TIES arrive in that form. An ORDER BY without a LIMIT needs no operator: a view has no order.

use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable, FetchType, Limit, LogicalPlan, SkipType, SortExpr, Window};

use super::{Lowering, Source, Tree, columns_of, edges, over};
use crate::catalog::{TimeTrait, Traits};
use crate::data::{Column, SqlType};
use crate::error::{Error, Result, SqlState};
use crate::plan::{
    self, Closing, Comparison, Numbering, Operation, OverCall, Scalar, ScalarOperation, SortKey, Sorting, Top,
    Watermark, Windowed,
};
use crate::sql::mapping::{Mapping, scalar};

/// Its columns are those of `input`, and then one for each call.
pub struct Ranking {
    pub input: Tree,
    /// Those of the input's columns, as this takes them: see [`close_together`].
    times: Vec<TimeTrait>,
    /// What is kept is settled when it is written out.
    sorting: Sorting,
    calls: Vec<OverCall>,
    /// The bounds on the only call.
    top: Option<Top>,
}

/// The columns of an operator's input: those of a plan, and then what is computed from them.
pub struct Operands<'a> {
    pub schema: &'a DFSchema,
    mapping: Mapping,
    columns: Vec<Column>,
}

impl<'a> Operands<'a> {
    fn new(schema: &'a DFSchema) -> Result<Self> {
        Ok(Self { schema, mapping: Mapping::identity(0..schema.fields().len()), columns: columns_of(schema)? })
    }

    /// The column that holds `expr`, and its type.
    pub fn add(&mut self, expr: &Expr) -> Result<(usize, SqlType)> {
        let (scalar, outputs) = (scalar(expr, self.schema)?, &mut self.mapping.outputs);
        let column = outputs.iter().position(|known| *known == scalar).unwrap_or(outputs.len());
        if column == outputs.len() {
            outputs.push(scalar);
            self.columns.push(Column::new("", SqlType::from_arrow(&expr.get_type(self.schema)?)?));
        }
        Ok((column, self.columns[column].sql_type.clone()))
    }
}

impl Lowering<'_> {
    pub fn limit(&mut self, limit: &Limit) -> Result<Tree> {
        let varies = || Error::unsupported("a LIMIT or OFFSET that is not a constant in a view", "Write the number.");
        let negative = |state, clause| move |_| Error::new(state, format!("{clause} must not be negative"));
        let skip = limit.get_skip_type().map_err(negative(SqlState::INVALID_ROW_COUNT_IN_OFFSET, "OFFSET"))?;
        let fetch = limit.get_fetch_type().map_err(negative(SqlState::INVALID_ROW_COUNT_IN_LIMIT, "LIMIT"))?;
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) = (skip, fetch) else { return Err(varies()) };
        let (skip, last) = (skip as i64, fetch.map_or(i64::MAX, |fetch| (fetch as i64).saturating_add(skip as i64)));
        if (skip, last) == (0, i64::MAX) {
            return self.tree(&limit.input);
        }
        let (sorted, trim) = match &*limit.input {
            LogicalPlan::Projection(trim) => (&*trim.input, Some(trim)),
            other => (other, None),
        };
        let LogicalPlan::Sort(sort) = sorted else {
            let hint = "A view's rows have no order of their own. Add an ORDER BY, to say which are kept.";
            return Err(Error::unsupported("LIMIT or OFFSET without ORDER BY in a continuous query", hint));
        };
        let schema = sort.input.schema();
        let calls = vec![(OverCall::Number(Numbering::RowNumber), SqlType::BigInt)];
        let mut tree = self.ranking(&sort.input, Operands::new(schema)?, (&[], &sort.expr), calls)?;
        tree.bound(skip, last);
        let mapping = match trim {
            Some(trim) => Mapping::projection(&trim.expr, schema)?,
            None => Mapping::identity(0..schema.fields().len()),
        };
        tree.then(mapping, columns_of(limit.input.schema())?)
    }

    /// The binder gives all the calls of one node the same partition and order.
    pub fn window(&mut self, window: &Window) -> Result<Tree> {
        let mut operands = Operands::new(window.input.schema())?;
        let results = columns_of(&window.schema)?.split_off(operands.columns.len());
        let (mut calls, mut sorting) = (Vec::new(), Default::default());
        for (expr, result) in window.window_expr.iter().zip(results) {
            let Expr::WindowFunction(call) = expr.clone().unalias_nested().data else {
                return Err(Error::internal("a window function is not a call"));
            };
            calls.push((over::call(&call, &result.sql_type, &mut operands)?, result.sql_type));
            sorting = (call.params.partition_by, call.params.order_by);
        }
        self.ranking(&window.input, operands, (&sorting.0, &sorting.1), calls)
    }

    /// A tree with the columns of `input`, and then one for each call.
    fn ranking(
        &mut self,
        input: &LogicalPlan,
        mut operands: Operands,
        (partition_by, order_by): (&[Expr], &[SortExpr]),
        calls: Vec<(OverCall, SqlType)>,
    ) -> Result<Tree> {
        let partition = partition_by.iter().map(|key| Ok(operands.add(key)?.0)).collect::<Result<Vec<_>>>()?;
        let mut order = Vec::new();
        // The key that DataFusion makes up for a RANGE without one is of no SQL type.
        for key in order_by.iter().filter(|key| key.expr != Expr::Literal(1u64.into(), None)) {
            let column = operands.add(&key.expr)?.0;
            order.push(SortKey { column, descending: !key.asc, nulls_first: key.nulls_first });
        }
        let width = operands.schema.fields().len();
        let is_same_select = matches!(input, LogicalPlan::Window(_));
        let input = self.tree(input)?.then(operands.mapping, operands.columns)?;

        let Traits { keys, mut times, .. } = input.traits();
        if is_same_select {
            close_together(&input, &partition, &mut times);
        }
        let (on_close, allowed_lateness_us) = (self.request.on_close, self.request.allowed_lateness_us);
        let closing =
            partition.iter().find(|it| times[**it].window_edge && times[**it].watermark.is_some()).map(|time| {
                let watermark = times[*time].watermark.clone();
                let windowed = Windowed { window: plan::Window::INSTANT, watermark, allowed_lateness_us };
                Closing { time: *time, windowed, on_close }
            });
        self.closes_windows |= closing.is_some();
        let append_only = closing.is_some() && on_close && allowed_lateness_us == 0;
        let sorting = Sorting { partition, order, kept: Vec::new(), closing };

        let names: Vec<String> = input.columns.iter().map(|column| column.name.clone()).collect();
        let results = calls.iter().map(|(call, sql_type)| Column::new(call.describe(&names), sql_type.clone()));
        let columns: Vec<Column> = input.columns.iter().cloned().chain(results).collect();
        let calls: Vec<OverCall> = calls.into_iter().map(|(call, _)| call).collect();
        let mut new_times: Vec<_> =
            (0..times.len()).map(|column| time_trait(&sorting, &calls, &times, column)).collect();
        new_times.resize(columns.len(), TimeTrait::default());

        let outputs: Vec<usize> = (0..width).chain(names.len()..columns.len()).collect();
        let shown = outputs.iter().map(|column| columns[*column].clone()).collect();
        let mapping = Mapping { conditions: Vec::new(), outputs: outputs.into_iter().map(Scalar::Column).collect() };
        let source = Source::Ranking(Box::new(Ranking { input, times, sorting, calls, top: None }));
        Tree::new(source, columns, Traits { append_only, keys, times: new_times }).then(mapping, shown)
    }
}

/// The calls of one SELECT may take several nodes, each of which would hold a window back by the allowed lateness. So
/// if `input` is one that closes the window that `partition` has, this gives its edges the watermarks that they had
/// before.
fn close_together(input: &Tree, partition: &[usize], times: &mut [TimeTrait]) {
    let Source::Ranking(below) = &input.source else { return };
    let (Some(closing), before) = (&below.sorting.closing, &below.times) else { return };
    let edges = partition.iter().filter(|column| times[**column].window_edge && times[**column].watermark.is_some());
    let restored = edges.map(|column| match input.mapping.outputs[*column] {
        Scalar::Column(own) if same_windows(&before[own].watermark, &closing.windowed.watermark) => {
            Some((*column, before[own].clone()))
        }
        _ => None,
    });
    for (column, time) in restored.collect::<Option<Vec<_>>>().unwrap_or_default() {
        times[column] = time;
    }
}

/// A change can reach rows of any age, so a column keeps its watermark only if the partition or the order rules that
/// out.
fn time_trait(sorting: &Sorting, calls: &[OverCall], times: &[TimeTrait], column: usize) -> TimeTrait {
    let (own, in_partition) = (&times[column], sorting.partition.contains(&column));
    let is_ascending =
        sorting.order.first().is_some_and(|key| key.column == column && !key.descending && !key.nulls_first);
    let is_held = sorting.closing.as_ref().is_some_and(|closing| closing.on_close);
    match &sorting.closing {
        Some(Closing { windowed, .. }) if in_partition && same_windows(&own.watermark, &windowed.watermark) => {
            let [start, _] = edges(own.watermark.as_ref(), windowed.window, windowed.allowed_lateness_us);
            start
        }
        _ if !is_held && (in_partition || (is_ascending && calls.iter().all(over::looks_only_back))) => own.clone(),
        _ => TimeTrait::default(),
    }
}

/// Whether these are the watermarks of the same edge, or of the start and the end of the same windows.
fn same_windows(a: &Option<Watermark>, b: &Option<Watermark>) -> bool {
    a.as_ref().zip(b.as_ref()).is_some_and(|(a, b)| a.lead_over(b).is_some())
}

/// If `condition` compares `column` with a constant: the greatest value below those that pass, and the greatest that
/// does.
fn bounds(condition: &Scalar, column: usize) -> Option<(i64, i64)> {
    use Comparison::*;
    let Scalar::Apply(ScalarOperation::Compare(comparison), sides) = condition else { return None };
    let (constant, is_flipped) = match &sides[..] {
        [Scalar::Column(it), Scalar::Literal(SqlType::BigInt, Some(constant))] if *it == column => (constant, false),
        [Scalar::Literal(SqlType::BigInt, Some(constant)), Scalar::Column(it)] if *it == column => (constant, true),
        _ => return None,
    };
    let constant = constant.parse::<i64>().ok()?.max(0);
    match (comparison, is_flipped) {
        (Equal, _) => Some((constant - 1, constant)),
        (LessOrEqual, false) | (GreaterOrEqual, true) => Some((0, constant)),
        (Less, false) | (Greater, true) => Some((0, constant - 1)),
        (Greater, false) | (Less, true) => Some((constant, i64::MAX)),
        (GreaterOrEqual, false) | (LessOrEqual, true) => Some((constant - 1, i64::MAX)),
        _ => None,
    }
}

impl Tree {
    /// If the source numbers rows and does nothing else, hands it the conditions that bound the number.
    pub(super) fn with_bounds_absorbed(mut self) -> Self {
        if matches!(&self.source, Source::Ranking(ranking) if matches!(ranking.calls[..], [OverCall::Number(_)])) {
            let number = self.source_columns.len() - 1;
            for condition in std::mem::take(&mut self.mapping.conditions) {
                match bounds(&condition, number) {
                    Some((skip, last)) => self.bound(skip, last),
                    None => self.mapping.conditions.push(condition),
                }
            }
        }
        self
    }

    fn bound(&mut self, skip: i64, last: i64) {
        let Source::Ranking(ranking) = &mut self.source else { return };
        let [OverCall::Number(numbering)] = ranking.calls[..] else { return };
        let retractions = !ranking.input.traits().append_only;
        let top = ranking.top.get_or_insert(Top { numbering, skip: 0, last: i64::MAX, retractions });
        (top.skip, top.last) = (top.skip.max(skip), top.last.min(last.max(0)));
        if numbering == Numbering::RowNumber {
            let number = (top.last - top.skip > 1).then_some(self.source_columns.len() - 1);
            let key: std::collections::BTreeSet<usize> =
                ranking.sorting.partition.iter().copied().chain(number).collect();
            self.source_traits.keys.insert(0, key.into_iter().collect());
        }
    }
}

impl Ranking {
    /// For a node with the `wanted` columns: those that it has, and those that it needs of the input.
    pub fn columns(&self, wanted: &[usize]) -> (Vec<usize>, Vec<usize>) {
        let width = self.input.columns.len();
        let calls = wanted.iter().filter_map(|column| self.calls.get(column.checked_sub(width)?));
        let mut has: Vec<usize> = calls.filter_map(|call| call.clone().column_mut().copied()).collect();
        has.extend(wanted);
        let mut needs: Vec<usize> = has.iter().copied().filter(|column| *column < width).collect();
        needs.extend(self.sorting.order.iter().map(|key| key.column).chain(self.sorting.partition.iter().copied()));
        for columns in [&mut has, &mut needs] {
            columns.sort_unstable();
            columns.dedup();
        }
        (has, needs)
    }

    /// Whether the `wanted` columns are simply those of the input.
    pub fn is_unused(&self, wanted: &[usize]) -> bool {
        self.top.is_none() && self.sorting.closing.is_none() && wanted.iter().all(|it| *it < self.input.columns.len())
    }

    /// The operations that pass its input on, and the last one, for the two lists of [`Self::columns`].
    pub fn operations(&self, has: &[usize], needs: &[usize]) -> (Vec<Operation>, Operation) {
        let place = |columns: &[usize], column: usize| columns.partition_point(|other| *other < column);
        let (kept, results) = has.split_at(place(has, self.input.columns.len()));
        let mut sorting = Sorting { kept: kept.to_vec(), ..self.sorting.clone() };
        let Sorting { partition, order, kept: stored, closing } = &mut sorting;
        let keys = order.iter_mut().map(|key| &mut key.column).chain(closing.iter_mut().map(|it| &mut it.time));
        keys.chain(partition).chain(stored).for_each(|column| *column = place(needs, *column));

        let shuffle = Operation::Shuffle { key: sorting.partition.clone() };
        let Some(top) = self.top else {
            let mut calls: Vec<_> =
                results.iter().map(|it| self.calls[it - self.input.columns.len()].clone()).collect();
            calls.iter_mut().filter_map(OverCall::column_mut).for_each(|column| *column = place(kept, *column));
            return (vec![shuffle], Operation::Over { sorting, calls });
        };
        let prunes = !top.retractions && (1..=PRUNED_ROWS_MAX).contains(&top.last) && !sorting.order.is_empty();
        let prune = prunes.then(|| Operation::Prune { sorting: sorting.clone(), top });
        (prune.into_iter().chain([shuffle]).collect(), Operation::Top { sorting, top })
    }
}

/// Of a longer ranking, too few rows would be dropped early to pay for the cache.
const PRUNED_ROWS_MAX: i64 = 10_000;
