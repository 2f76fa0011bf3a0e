//! The plan node of MATCH_RECOGNIZE.
//!
//! It shows its expressions, so that parameters are filled in and constants folded. They are over leaves and not over
//! its input, so it is [finished](Recognizing::finished) before DataFusion's optimizer sees it.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{self, DFSchema, DFSchemaRef};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, Extension, LogicalPlan, UserDefinedLogicalNodeCore, lit};
use indexmap::IndexSet;

use super::leaves::{self, Leaf, number_of, numbers_in, variable_of};
use crate::data::{Column, SqlType, schema_of};
use crate::error::{Error, Result};
use crate::plan::{Among, Pattern, Scalar, SortKey, Term, Total};
use crate::sql::lower::aggregate_call;
use crate::sql::query::binder::columns_of;
use crate::sql::query::series::append;
use crate::sql::query::ties::pack;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Recognizing {
    pub input: LogicalPlan,
    /// Of the input's columns, as an error shows them. Any further columns are what an ordinary SELECT sorts by.
    pub names: Vec<String>,
    /// Without its conditions, outputs and terms, while there are `exprs`.
    pub(super) pattern: Arc<Pattern>,
    /// The conditions, the outputs, and then the aggregates.
    exprs: Vec<Expr>,
    /// In order of their numbers.
    leaves: Vec<(usize, Leaf, DataType)>,
    pub schema: DFSchemaRef,
}

impl Recognizing {
    pub(super) fn plan(
        input: LogicalPlan,
        names: Vec<String>,
        pattern: Pattern,
        exprs: Vec<Expr>,
        leaves: Vec<(usize, Leaf, DataType)>,
        columns: &[Column],
    ) -> Result<LogicalPlan> {
        let (pattern, schema) = (Arc::new(pattern), Arc::new(DFSchema::try_from(schema_of(columns))?));
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(Self { input, names, pattern, exprs, leaves, schema }) }))
    }

    fn leaf(&self, number: usize) -> Leaf {
        self.leaves[self.leaves.partition_point(|(known, ..)| *known < number)].1
    }

    /// `expr` over whatever `place` makes of its leaves.
    fn scalar(&self, expr: &Expr, mut place: impl FnMut(Leaf) -> Result<usize>) -> Result<Scalar> {
        let scalar = Scalar::from_expr_with(expr, &mut |leaf| match number_of(leaf) {
            Some(number) => place(self.leaf(number)),
            // This words the refusal.
            None => Scalar::from_expr(leaf, &DFSchema::empty()).map(|_| 0),
        })?;
        let Some(function) = scalar.volatile_name() else { return Ok(scalar) };
        let hint = "A match depends on its rows alone. Call it before or after MATCH_RECOGNIZE.";
        Err(Error::unsupported(format!("{function}() in DEFINE or MEASURES"), hint))
    }

    fn total(&self, expr: &Expr, is_final: bool) -> Result<Total> {
        let Expr::AggregateFunction(AggregateFunction { func, params }) = expr else {
            return Err(Error::internal("an aggregate is not a call"));
        };
        let variable = variable_of(numbers_in([expr]).into_iter().map(|number| self.leaf(number)), "an aggregate")?;
        let schema = leaves::schema_of(self.leaves.iter().map(|(number, _, data_type)| (*number, data_type.clone())))?;
        let (mut argument, mut attributes) = (None, IndexSet::new());
        let call = aggregate_call(func, &params.args, params.filter.as_deref(), params.distinct, &schema, &mut |it| {
            argument = Some(self.scalar(it, |leaf| match leaf {
                Leaf::Cell(cell) => Ok(attributes.insert_full(cell.attribute).0),
                _ => Err(Error::internal("aggregates are nested")),
            })?);
            Ok((0, SqlType::from_arrow(&it.get_type(&schema)?)?))
        })?;
        Ok(Total { among: Among { variable, is_final }, call, argument, attributes: attributes.into_iter().collect() })
    }

    /// The whole pattern. There are no parameters left.
    pub fn pattern(&self) -> Result<Pattern> {
        let (conditions, rest) = self.exprs.split_at(self.pattern.names.len());
        let (outputs, totals) = rest.split_at(self.schema.fields().len());
        let mut used = IndexSet::new();
        let mut scalars = |exprs: &[Expr]| -> Result<Vec<Scalar>> {
            exprs.iter().map(|expr| self.scalar(expr, |leaf| Ok(used.insert_full(leaf).0))).collect()
        };
        let (conditions, outputs) = (scalars(conditions)?, scalars(outputs)?);
        let term = |leaf| match leaf {
            Leaf::Cell(cell) => Ok(Term::Cell(cell)),
            Leaf::Total { index, is_final } => self.total(&totals[index], is_final).map(Term::Total),
            Leaf::MatchNumber => Ok(Term::MatchNumber),
        };
        let terms = used.into_iter().map(term).collect::<Result<_>>()?;
        Ok(Pattern { conditions, outputs, terms, ..(*self.pattern).clone() })
    }

    /// The node that an ordinary SELECT runs, whose input ends in keys that sort its rows as a view does.
    pub fn finished(&self) -> Result<LogicalPlan> {
        let (pattern, columns) = (self.pattern()?, columns_of(&self.input));
        let partition = pattern.partition.iter().map(|column| columns[*column].clone().sort(true, false));
        let order = |key: &SortKey| columns[key.column].clone().sort(!key.descending, key.nulls_first);
        let mut keys = vec![pack(lit(true), &Vec::from_iter(partition.chain(pattern.order.iter().map(order))))];
        // Values that are equal can differ, as 0 and -0 do.
        let can_differ = |data_type: &DataType| {
            data_type.is_floating() || data_type.is_nested() || *data_type == SqlType::Interval.arrow()
        };
        let fields =
            self.input.schema().fields().iter().zip(&columns).filter(|(field, _)| can_differ(field.data_type()));
        keys.extend(fields.map(|(_, column)| pack(column.clone(), &[])));
        let keys = keys.into_iter().enumerate().map(|(index, key)| key.alias(format!("order {index}")));
        let input = append(self.input.clone(), keys)?;
        let finished = Self { input, pattern: Arc::new(pattern), exprs: Vec::new(), ..self.clone() };
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(finished) }))
    }
}

impl PartialOrd for Recognizing {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for Recognizing {
    fn name(&self) -> &str {
        "MatchRecognize"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.exprs.clone()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MatchRecognize: ({})", self.pattern.text)
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> common::Result<Self> {
        Ok(Self { input: inputs.remove(0), exprs, ..self.clone() })
    }

    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![(0..self.input.schema().fields().len()).collect()])
    }
}
