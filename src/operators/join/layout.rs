//! Puts a join's output together from the columns of its sides.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::physical_expr::PhysicalExpr;

use crate::data::{Changes, batch_of};
use crate::error::{Error, Result};
use crate::functions::rows;
use crate::operators::Output;
use crate::plan::{Join, LEFT, Matching, RIGHT, Scalar};

/// Some rows of one side, as a choice among those of its columns that are in use.
pub struct Picked<'a> {
    columns: &'a [Option<ArrayRef>],
    /// None picks every row once.
    rows: Option<UInt32Array>,
}

impl<'a> Picked<'a> {
    pub fn new(columns: &'a [Option<ArrayRef>], rows: Vec<u32>) -> Self {
        let is_whole =
            columns.iter().flatten().all(|it| it.len() == rows.len()) && rows.iter().zip(0..).all(|(a, b)| *a == b);
        Self { columns, rows: (!is_whole).then(|| rows.into()) }
    }

    pub fn column(&self, column: usize) -> Result<ArrayRef> {
        let array = self.columns[column].as_ref().ok_or_else(|| Error::internal("a join lacks a column"))?;
        self.rows.as_ref().map_or_else(|| Ok(array.clone()), |rows| Ok(take(array, rows, None)?))
    }

    pub fn columns(&self) -> Result<Vec<Option<ArrayRef>>> {
        self.columns
            .iter()
            .zip(0..)
            .map(|(array, column)| array.as_ref().map(|_| self.column(column)).transpose())
            .collect()
    }
}

/// Rows of one side that are output without a partner.
pub struct Alone {
    pub columns: Vec<Option<ArrayRef>>,
    pub matched: Vec<bool>,
    pub weights: Vec<i64>,
}

pub struct Layout {
    /// Each is a side and one of its columns, or else the mark.
    outputs: Vec<Option<(usize, usize)>>,
    output: SchemaRef,
    /// Over the `tested` columns only.
    conditions: Vec<Arc<dyn PhysicalExpr>>,
    tested: Vec<(usize, usize)>,
    tested_schema: SchemaRef,
    used: [Vec<usize>; 2],
}

impl Layout {
    pub fn new(plan: &Join, inputs: &[SchemaRef; 2], output: SchemaRef) -> Result<Self> {
        let of = |side: usize| (0..inputs[side].fields().len()).map(move |column| (side, column));
        let all: Vec<(usize, usize)> = of(LEFT).chain(of(RIGHT)).collect();
        let mut tested = BTreeSet::new();
        plan.conditions.iter().for_each(|it| it.for_each_column(&mut |column| _ = tested.insert(all[column])));
        let outputs: Vec<_> = plan.outputs.iter().map(|column| all.get(*column).copied()).collect();
        let mut used: BTreeSet<_> = outputs.iter().flatten().chain(&tested).copied().collect();
        // A row that waits is filed under its key and time, and an ASOF join looks its left rows up again.
        for side in [LEFT, RIGHT]
            .into_iter()
            .filter(|it| plan.waits(*it) || (plan.matching == Matching::Nearest && *it == LEFT))
        {
            let time = plan.band.as_ref().map(|band| band.columns[side]);
            used.extend(plan.key_of(side).into_iter().chain(time).map(|column| (side, column)));
        }

        let tested: Vec<_> = tested.into_iter().collect();
        let fields: Vec<_> = tested.iter().map(|(side, column)| inputs[*side].field(*column).clone()).collect();
        let tested_schema = Arc::new(Schema::new(fields));
        let renumbered: Vec<_> =
            all.iter().map(|it| Scalar::Column(tested.partition_point(|tested| tested < it))).collect();
        let conditions = plan.conditions.iter().map(|it| it.substitute(&renumbered).compile(&tested_schema));
        let conditions = conditions.collect::<Result<_>>()?;
        let used = [LEFT, RIGHT].map(|side| used.iter().filter(|it| it.0 == side).map(|it| it.1).collect());
        Ok(Self { outputs, output, conditions, tested, tested_schema, used })
    }

    /// The columns of `side` that are needed once a row has been found.
    pub fn used(&self, side: usize) -> &[usize] {
        &self.used[side]
    }

    /// Those columns of a batch, each in its place.
    pub fn columns_of(&self, side: usize, changes: &Changes) -> Vec<Option<ArrayRef>> {
        let mut columns = vec![None; changes.rows.num_columns()];
        self.used(side).iter().for_each(|it| columns[*it] = Some(changes.rows.column(*it).clone()));
        columns
    }

    /// Which pairs pass the conditions. One that fails is reported, and does not pass.
    pub fn test(&self, sides: [Picked; 2], weights: &[i64], out: &mut Output) -> Result<BooleanArray> {
        let columns = self.tested.iter().map(|(side, column)| sides[*side].column(*column)).collect::<Result<_>>()?;
        let pairs = batch_of(&self.tested_schema, columns, weights.len())?;
        let (passed, failures) = rows::select(&self.conditions, &pairs);
        out.fail(failures, &pairs, |pair| weights[pair]);
        Ok(passed)
    }

    pub fn pairs(&self, sides: [Picked; 2], weights: Vec<i64>, out: &mut Output) -> Result<()> {
        let columns = self.outputs.iter().flatten().map(|(side, column)| sides[*side].column(*column));
        out.push(Changes::weighted(batch_of(&self.output, columns.collect::<Result<_>>()?, weights.len())?, weights));
        Ok(())
    }

    pub fn alone(&self, side: usize, Alone { columns, matched, weights }: Alone, out: &mut Output) -> Result<()> {
        let rows = Picked { columns: &columns, rows: None };
        let columns = self.outputs.iter().zip(self.output.fields()).map(|(output, field)| match output {
            Some((of, column)) if *of == side => rows.column(*column),
            Some(_) => Ok(new_null_array(field.data_type(), weights.len())),
            None => Ok(Arc::new(BooleanArray::from(matched.clone())) as ArrayRef),
        });
        out.push(Changes::weighted(batch_of(&self.output, columns.collect::<Result<_>>()?, weights.len())?, weights));
        Ok(())
    }
}
