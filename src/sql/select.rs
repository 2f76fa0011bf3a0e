//! An ordinary query, ready to run.
//!
//! Most go to DataFusion. One that only computes from its parameters, or from the rows that a key
//! or an index finds, is *direct*: a few compiled expressions, with no plan to optimize or start.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{filter_record_batch, take};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::logical_expr::{FetchType, JoinType, LogicalPlan, SkipType};

use super::Scanned;
use super::formula::Formula;
use super::lookup::{Lookup, parameter_schema};
use super::mapping::Mapping;
use super::query::Bound;
use crate::catalog::Definition;
use crate::data::size::check_rows;
use crate::data::{SqlType, batch_of, schema_of};
use crate::error::{Error, Result};
use crate::functions::{Environment, allowance, rows, system};
use crate::plan::{Field, Scalar, ScalarOperation};

pub struct Select {
    pub bound: Bound,
    pub direct: Option<(Option<Lookup>, Arc<Direct>)>,
    /// It calls `set_config`.
    pub configures: bool,
}

/// A filter and a projection over rows that are in hand. Its input is the parameters, then `fields` of the rows.
pub struct Direct {
    pub fields: Vec<Field>,
    input: SchemaRef,
    conditions: Vec<Formula>,
    outputs: Vec<Formula>,
    output: SchemaRef,
}

/// A plan as a mapping over its parameters and then the columns of all its scans.
struct Flat {
    scans: Vec<Arc<Definition>>,
    mapping: Mapping,
    /// It has an ORDER BY or a LIMIT that changes nothing if there is one row at most.
    needs_one_row: bool,
}

impl Flat {
    /// `first` is the number of the first column that is free.
    fn of(plan: &LogicalPlan, parameters: &[Scalar], first: usize) -> Option<Self> {
        let inner = |input: &LogicalPlan| Self::of(input, parameters, first);
        let then = |input: Self, next: Result<Mapping>| {
            Some(Self { mapping: input.mapping.then(&next.ok()?, parameters)?, ..input })
        };
        match plan {
            LogicalPlan::EmptyRelation(empty) if empty.produce_one_row => {
                Some(Self { scans: Vec::new(), mapping: Mapping::identity(0..0), needs_one_row: false })
            }
            LogicalPlan::TableScan(scan) => {
                let Scanned::Stored(definition) = Scanned::of(scan)? else { return None };
                // Hidden columns are numbered too, past the stored ones, and `Direct::new` refuses them.
                let mapping = Mapping::identity(first..first + scan.projected_schema.fields().len());
                Some(Self { scans: vec![definition.clone()], mapping, needs_one_row: false })
            }
            LogicalPlan::SubqueryAlias(alias) => inner(&alias.input),
            LogicalPlan::Projection(it) => then(inner(&it.input)?, Mapping::projection(&it.expr, it.input.schema())),
            LogicalPlan::Filter(it) => then(inner(&it.input)?, Mapping::filter(&it.predicate, it.input.schema())),
            LogicalPlan::Sort(sort) => Some(Self { needs_one_row: true, ..inner(&sort.input)? }),
            LogicalPlan::Limit(limit) => match (limit.get_skip_type().ok()?, limit.get_fetch_type().ok()?) {
                (SkipType::Literal(0), FetchType::Literal(Some(1..))) => {
                    Some(Self { needs_one_row: true, ..inner(&limit.input)? })
                }
                _ => None,
            },
            LogicalPlan::Join(join)
                if join.join_type == JoinType::Inner && join.on.is_empty() && join.filter.is_none() =>
            {
                let mut left = inner(&join.left).filter(|left| !left.needs_one_row)?;
                let width: usize = left.scans.iter().map(|scan| scan.columns.len()).sum();
                let right = Self::of(&join.right, parameters, first + width).filter(|right| !right.needs_one_row)?;
                left.scans.extend(right.scans);
                left.mapping.conditions.extend(right.mapping.conditions);
                left.mapping.outputs.extend(right.mapping.outputs);
                Some(left)
            }
            _ => None,
        }
    }

    fn new(bound: &Bound) -> Option<Self> {
        let parameters = Mapping::identity(0..bound.parameters.len()).outputs;
        Self::of(&bound.plan, &parameters, parameters.len())
    }
}

/// How the conditions in `plan` find their rows, if it reads one relation and does nothing else that drops any.
pub fn lookup_for(plan: &LogicalPlan) -> Option<Lookup> {
    let mut flat = Flat::of(plan, &[], 0).filter(|flat| !flat.needs_one_row)?;
    let [relation] = &flat.scans[..] else { return None };
    Lookup::new(relation, &mut flat.mapping.conditions, &[])
}

impl Select {
    pub fn new(bound: Bound) -> Self {
        let mut configures = false;
        let direct = Flat::new(&bound).and_then(|mut flat| {
            let lookup = match &flat.scans[..] {
                [] => None,
                [relation] => Some(Lookup::new(relation, &mut flat.mapping.conditions, &bound.parameters)?),
                _ => return None,
            };
            // Each row gets a copy of the parameters, where DataFusion would hash an array once.
            let is_array = |column: &usize| matches!(bound.parameters.get(*column), Some(SqlType::Array(_)));
            let is_for_one_row = flat.needs_one_row || flat.mapping.columns().iter().any(is_array);
            if is_for_one_row && lookup.as_ref().is_some_and(|lookup| !lookup.finds_one_row()) {
                return None;
            }
            let calls = |function: &str| {
                let is_call = |node: &Scalar| matches!(node, Scalar::Apply(ScalarOperation::Function { name, .. }, _) if name == function);
                flat.mapping.scalars().flat_map(Scalar::nodes).any(is_call)
            };
            let is_instant = !calls(system::SLEEP);
            configures = calls(system::SET_CONFIG);
            Some((lookup, Arc::new(Direct::new(&flat, &bound).filter(|_| is_instant)?)))
        });
        Self { bound, direct, configures }
    }
}

impl Direct {
    fn new(flat: &Flat, bound: &Bound) -> Option<Self> {
        let parameters = bound.parameters.len();
        let stored: Vec<_> = flat.scans.iter().flat_map(|scan| scan.shape().schema.fields().iter().cloned()).collect();
        let used: Vec<usize> = flat.mapping.columns().into_iter().filter(|column| *column >= parameters).collect();
        let used_fields =
            used.iter().map(|column| stored.get(column - parameters).cloned()).collect::<Option<Vec<_>>>()?;
        let input = Arc::new(Schema::new([parameter_schema(&bound.parameters), used_fields].concat()));
        let mapping = flat.mapping.renumbered(&(0..parameters).chain(used.iter().copied()).collect::<Vec<_>>());
        let compile =
            |scalars: &[Scalar]| scalars.iter().map(|it| Formula::new(it, &input).ok()).collect::<Option<_>>();
        Some(Self {
            fields: used.iter().map(|column| Field::Stored(column - parameters)).collect(),
            conditions: compile(&mapping.conditions)?,
            outputs: compile(&mapping.outputs)?,
            output: schema_of(&bound.columns),
            input,
        })
    }

    /// For a query whose FROM stands for rows that the statement has in hand, side by side.
    pub fn over_rows(bound: &Bound, clause: &str) -> Result<Self> {
        Flat::new(bound).and_then(|flat| Self::new(&flat, bound)).ok_or_else(|| {
            let what = format!("a subquery, an aggregate or a hidden column in {clause}");
            Error::unsupported(what, "Compute it in a separate statement.")
        })
    }

    /// `rows` has every column. Gives the outputs for the rows that pass, and which those are.
    pub fn apply_to(
        &self,
        rows: &[ArrayRef],
        parameters: &[ArrayRef],
        environment: &Arc<Environment>,
    ) -> Result<(RecordBatch, BooleanArray)> {
        let column = |field: &Field| rows.get(field.stored()?).cloned();
        let columns: Vec<ArrayRef> = self.fields.iter().filter_map(column).collect();
        self.apply(&columns, rows.first().map_or(0, |column| column.len()), parameters, environment)
    }

    /// The same, for `count` rows that have only [`Self::fields`].
    pub fn apply(
        &self,
        columns: &[ArrayRef],
        count: usize,
        parameters: &[ArrayRef],
        environment: &Arc<Environment>,
    ) -> Result<(RecordBatch, BooleanArray)> {
        let repeated = |value: &ArrayRef| {
            if count == 1 { Ok(value.clone()) } else { take(value, &UInt32Array::from_value(0, count), None) }
        };
        let parameters = parameters[..self.input.fields().len() - columns.len()].iter().map(repeated);
        let mut input =
            batch_of(&self.input, parameters.chain(columns.iter().cloned().map(Ok)).collect::<Result<_, _>>()?, count)?;
        let conditions: Vec<_> =
            self.conditions.iter().map(|it| it.compiled(&self.input, environment)).collect::<Result<_>>()?;
        let (passed, failures) = allowance::bounded(|| rows::select(&conditions, &input))?;
        failures.into_iter().next().map_or(Ok(()), |(_, error)| Err(error))?;
        if passed.true_count() == 0 {
            return Ok((RecordBatch::new_empty(self.output.clone()), passed));
        } else if passed.true_count() < count {
            input = filter_record_batch(&input, &passed)?;
        }
        let outputs = self.outputs.iter().map(|output| Ok(output.evaluate(&input, environment)?));
        let rows = batch_of(&self.output, allowance::bounded(|| outputs.collect::<Result<_>>())??, input.num_rows())?;
        check_rows(&rows).map(|()| (rows, passed))
    }
}
