//! The values that DEFINE and MEASURES ask of a match, a column at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, NullArray, RecordBatch, StringViewArray, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::physical_expr::PhysicalExpr;

use super::partial::Partial;
use crate::data::{Keys, SqlType, Strings, batch_of};
use crate::error::{Error, Result};
use crate::functions::aggregates::{Accumulator, Slot};
use crate::functions::rows::{self, Failures};
use crate::operators::Output;
use crate::plan::{Attribute, Cell, Pattern, Scalar, Term, Total, Variable};

/// A match, as far as its first `len` rows.
#[derive(Clone, Copy)]
pub struct Point<'a> {
    pub partial: &'a Partial,
    pub len: u32,
    /// Its partition's first row.
    pub first: usize,
}

/// A row of the lot, and its variable where that matters.
pub type Spot = (usize, Option<Variable>);

pub struct Terms {
    pub pattern: Pattern,
    input: SchemaRef,
    null_row: Vec<u8>,
    /// By term, for an aggregate that has an argument.
    arguments: Vec<Option<(Arc<dyn PhysicalExpr>, SchemaRef)>>,
}

/// Expressions over just the terms that they use.
pub struct Formulas {
    pub terms: Vec<usize>,
    pub exprs: Vec<Arc<dyn PhysicalExpr>>,
    schema: SchemaRef,
}

fn unnamed(types: impl Iterator<Item = DataType>) -> SchemaRef {
    Arc::new(Schema::new(Vec::from_iter(types.map(|data_type| Field::new("", data_type, true)))))
}

fn argument_type(total: &Total) -> &SqlType {
    total.call.argument.as_ref().map_or(&SqlType::BigInt, |(_, sql_type)| sql_type)
}

/// Empty states of an aggregate.
pub fn accumulator(total: &Total, slots: usize) -> Result<Box<dyn Accumulator>> {
    let mut accumulator = total.call.function.accumulator(argument_type(total), total.call.distinct, false)?;
    accumulator.grow(slots);
    Ok(accumulator)
}

impl Formulas {
    /// `column` gives a term's values, of which there are `rows`.
    pub fn batch(&self, rows: usize, column: impl FnMut(usize) -> Result<ArrayRef>) -> Result<RecordBatch> {
        batch_of(&self.schema, self.terms.iter().copied().map(column).collect::<Result<_>>()?, rows)
    }
}

impl Terms {
    pub fn new(pattern: &Pattern, input: SchemaRef) -> Result<Self> {
        let nulls = Vec::from_iter(input.fields().iter().map(|field| new_null_array(field.data_type(), 1)));
        let null_row = Keys::new(&nulls, 1).get(0).to_vec();
        let mut terms = Self { pattern: pattern.clone(), input, null_row, arguments: Vec::new() };
        let argument = |term: &Term| {
            let Term::Total(Total { argument: Some(argument), attributes, .. }) = term else { return Ok(None) };
            let schema = unnamed(attributes.iter().map(|attribute| terms.attribute_type(*attribute)));
            Ok(Some((argument.compile(&schema)?, schema)))
        };
        terms.arguments = pattern.terms.iter().map(argument).collect::<Result<_>>()?;
        Ok(terms)
    }

    fn attribute_type(&self, attribute: Attribute) -> DataType {
        match attribute {
            Attribute::Column(column) => self.input.field(column).data_type().clone(),
            Attribute::Classifier => SqlType::Text.arrow(),
            Attribute::Sequence => DataType::Int64,
        }
    }

    pub fn data_type(&self, term: usize) -> Result<DataType> {
        Ok(match &self.pattern.terms[term] {
            Term::Cell(cell) => self.attribute_type(cell.attribute),
            Term::Total(total) => total.call.function.result_type(argument_type(total))?.arrow(),
            Term::MatchNumber => DataType::Int64,
        })
    }

    pub fn compile(&self, scalars: &[Scalar]) -> Result<Formulas> {
        let terms = Scalar::columns_in(scalars);
        let schema = unnamed(terms.iter().map(|term| self.data_type(*term)).collect::<Result<Vec<_>>>()?.into_iter());
        let exprs = scalars.iter().map(|scalar| scalar.narrowed(&terms).compile(&schema)).collect::<Result<_>>()?;
        Ok(Formulas { terms, exprs, schema })
    }

    /// One column of some encoded rows.
    pub fn column<'a>(&self, column: usize, rows: impl Iterator<Item = &'a [u8]>) -> Result<ArrayRef> {
        let mut rows = Vec::from_iter(rows);
        self.input.fields()[..column].iter().for_each(|field| Keys::skip_column(&mut rows, field.data_type()));
        Keys::decode_column(&mut rows, self.input.field(column).data_type())
    }

    pub fn read(
        &self,
        rows: &Strings,
        attribute: Attribute,
        spots: impl Iterator<Item = Option<Spot>>,
    ) -> Result<ArrayRef> {
        let name = |spot: Option<Spot>| Some(&self.pattern.names[usize::from(spot?.1?)]);
        Ok(match attribute {
            Attribute::Column(column) => {
                self.column(column, spots.map(|spot| spot.map_or(&self.null_row[..], |(row, _)| rows.get(row))))?
            }
            Attribute::Classifier => Arc::new(StringViewArray::from_iter(spots.map(name))),
            Attribute::Sequence => Arc::new(Int64Array::from_iter(spots.map(|spot| Some(spot?.0 as i64)))),
        })
    }

    pub fn cell(&self, rows: &Strings, cell: &Cell, points: &[Point]) -> Result<ArrayRef> {
        let spot = |Point { partial, len, first }: &Point| {
            let len = if cell.among.is_final { partial.len() } else { *len };
            let row = partial.start + partial.find(cell.among.variable, cell.pick, len)? as usize;
            let row = row.checked_sub(cell.back as usize).filter(|row| row >= first)?;
            let offset = row.checked_sub(partial.start).filter(|_| cell.attribute == Attribute::Classifier);
            Some((row, offset.and_then(|offset| partial.variable_at(offset as u32))))
        };
        self.read(rows, cell.attribute, points.iter().map(spot))
    }

    /// Adds each row to its slot of the aggregate that is this `term`, and gives the slots for which that fails.
    pub fn add(
        &self,
        rows: &Strings,
        term: usize,
        accumulator: &mut dyn Accumulator,
        added: &[(Slot, Spot)],
    ) -> Result<Failures> {
        let slots = Vec::from_iter(added.iter().map(|(slot, _)| *slot));
        let (Term::Total(total), Some((expr, schema))) = (&self.pattern.terms[term], &self.arguments[term]) else {
            accumulator.update(&slots, &NullArray::new(slots.len()), None);
            return Ok(Failures::new());
        };
        if added.is_empty() {
            return Ok(Failures::new());
        }
        let read = |attribute: &Attribute| self.read(rows, *attribute, added.iter().map(|(_, spot)| Some(*spot)));
        let batch = batch_of(schema, total.attributes.iter().map(read).collect::<Result<_>>()?, slots.len())?;
        let (values, failures) = rows::evaluate(expr, &batch);
        accumulator.update(&slots, &values, None);
        Ok(failures.into_iter().map(|(at, error)| (slots[at] as usize, error)).collect())
    }

    /// Reports an error about an encoded row.
    pub fn fail_row(&self, row: &[u8], error: Error, out: &mut Output) -> Result<()> {
        self.fail(row, &Vec::from_iter(0..self.input.fields().len()), error, out)
    }

    /// Reports an error about the partition of an encoded row.
    pub fn fail_partition(&self, row: &[u8], error: Error, out: &mut Output) -> Result<()> {
        match &self.pattern.partition[..] {
            [] => self.fail_row(row, error, out),
            key => self.fail(row, key, error, out),
        }
    }

    fn fail(&self, row: &[u8], columns: &[usize], error: Error, out: &mut Output) -> Result<()> {
        let values = columns.iter().map(|column| self.column(*column, [row].into_iter())).collect::<Result<_>>()?;
        out.fail(vec![(0, error)], &batch_of(&Arc::new(self.input.project(columns)?), values, 1)?, |_| 1);
        Ok(())
    }
}
