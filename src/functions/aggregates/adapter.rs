//! Our aggregates as DataFusion's, for ordinary SELECTs.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeBinaryBuilder, RecordBatch};
use arrow::compute::{cast, not, nullif, prep_null_mask_filter};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    self, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature, Volatility,
};

use super::{Accumulator, Function, Move, NAMES, Slot};
use crate::data::SqlType;
use crate::data::size::bytes_of;
use crate::functions::allowance;

/// All but `count`, which DataFusion's planner knows by name and gets right.
pub fn all() -> Vec<AggregateUDF> {
    let ours = NAMES.iter().filter(|(_, function)| *function != Function::Count);
    let signature = Signature::variadic_any(Volatility::Immutable);
    ours.map(|&(name, function)| Adapter { name, function, signature: signature.clone() }.into()).collect()
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Adapter {
    name: &'static str,
    function: Function,
    signature: Signature,
}

impl Adapter {
    fn groups(&self, args: &AccumulatorArgs, retractions: bool) -> Result<Groups> {
        let input = SqlType::from_arrow(args.expr_fields[0].data_type())?;
        let mut function = self.function;
        if let Some(constant) = args.exprs.get(1) {
            let value = constant.evaluate(&RecordBatch::new_empty(Arc::new(Schema::empty())))?;
            function = function.with_constant(&ScalarValue::try_from_array(&value.into_array(1)?, 0)?)?;
        }
        Groups::new(Spec { function, input, distinct: args.is_distinct, retractions })
    }
}

impl AggregateUDFImpl for Adapter {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(self.function.result_type(&SqlType::from_arrow(&arguments[0])?)?.arrow())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Field::new(format_state_name(args.name, "state"), DataType::LargeBinary, true).into()])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn logical_expr::Accumulator>> {
        Ok(Box::new(self.groups(&args, false)?))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn logical_expr::Accumulator>> {
        Ok(Box::new(self.groups(&args, true)?))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.groups(&args, false)?))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}

#[derive(Clone, Debug)]
struct Spec {
    function: Function,
    input: SqlType,
    distinct: bool,
    retractions: bool,
}

/// DataFusion renumbers groups when it emits the first few, so `slots` maps its numbers to ours.
struct Groups {
    spec: Spec,
    accumulator: Box<dyn Accumulator>,
    slots: Vec<Slot>,
    free: Vec<Slot>,
}

impl Groups {
    fn new(spec: Spec) -> Result<Self> {
        let accumulator = spec.function.accumulator(&spec.input, spec.distinct, spec.retractions)?;
        Ok(Self { spec, accumulator, slots: Vec::new(), free: Vec::new() })
    }

    fn slots_of(&mut self, groups: impl Iterator<Item = usize>, total: usize) -> Vec<Slot> {
        while self.slots.len() < total {
            self.slots.push(self.free.pop().unwrap_or(self.slots.len() as Slot));
        }
        self.accumulator.grow(self.slots.len() + self.free.len());
        groups.map(|group| self.slots[group]).collect()
    }

    fn only_slot(&mut self, rows: usize) -> Vec<Slot> {
        self.slots_of(std::iter::repeat_n(0, rows), 1)
    }

    fn add(&mut self, slots: &[Slot], values: &ArrayRef, weights: Option<&[i64]>) -> Result<()> {
        self.accumulator.update(slots, &cast(values, &self.spec.input.arrow())?, weights);
        Ok(())
    }

    fn merge(&mut self, slots: &[Slot], states: &ArrayRef) -> Result<()> {
        let mut states: Vec<&[u8]> = states.as_binary::<i64>().iter().flatten().collect();
        Ok(self.accumulator.merge(slots, &mut states)?)
    }

    fn emit<T>(&mut self, to: EmitTo, read: impl Fn(&dyn Accumulator, &[Slot]) -> T) -> Result<T> {
        let slots = to.take_needed(&mut self.slots);
        let result = read(&*self.accumulator, &slots);
        if self.slots.is_empty() {
            *self = Self::new(self.spec.clone())?;
        } else {
            self.accumulator.apply(&slots.iter().copied().map(Move::Clear).collect::<Vec<_>>());
            self.free.extend(slots);
        }
        Ok(result)
    }
}

fn states(accumulator: &dyn Accumulator, slots: &[Slot]) -> Result<ArrayRef> {
    let (mut states, mut state) = (LargeBinaryBuilder::new(), Vec::new());
    for slot in slots {
        state.clear();
        accumulator.write(*slot, &mut state)?;
        states.append_value(&state);
    }
    Ok(Arc::new(states.finish()))
}

impl GroupsAccumulator for Groups {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        let values = match filter {
            Some(filter) if filter.nulls().is_some() => nullif(&values[0], &not(&prep_null_mask_filter(filter))?)?,
            Some(filter) => nullif(&values[0], &not(filter)?)?,
            None => values[0].clone(),
        };
        let slots = self.slots_of(groups.iter().copied(), total);
        self.add(&slots, &values, None)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        let slots = self.slots_of(groups.iter().copied(), total);
        self.merge(&slots, &states[0])
    }

    fn evaluate(&mut self, to: EmitTo) -> Result<ArrayRef> {
        Ok(self.emit(to, |accumulator, slots| accumulator.evaluate(slots))??)
    }

    fn state(&mut self, to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.emit(to, states)??])
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let mut singles = Self::new(self.spec.clone())?;
        let rows: Vec<usize> = (0..values[0].len()).collect();
        GroupsAccumulator::update_batch(&mut singles, values, &rows, filter, rows.len())?;
        GroupsAccumulator::state(&mut singles, EmitTo::All)
    }

    fn size(&self) -> usize {
        self.accumulator.bytes(self.slots.len()) + self.slots.capacity() * size_of::<Slot>()
    }
}

impl logical_expr::Accumulator for Groups {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let slots = self.only_slot(values[0].len());
        self.add(&slots, &values[0], None)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let slots = self.only_slot(values[0].len());
        self.add(&slots, &values[0], Some(&vec![-1; slots.len()]))
    }

    fn supports_retract_batch(&self) -> bool {
        self.spec.retractions
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let slots = self.only_slot(states[0].len());
        self.merge(&slots, &states[0])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let slots = self.only_slot(1);
        let result = self.accumulator.evaluate(&slots)?;
        // A window function gathers one for each row.
        allowance::keep(bytes_of(&result, 0..1))?;
        ScalarValue::try_from_array(&result, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let slots = self.only_slot(1);
        Ok(vec![ScalarValue::try_from_array(&states(&*self.accumulator, &slots)?, 0)?])
    }

    fn size(&self) -> usize {
        GroupsAccumulator::size(self)
    }
}

impl fmt::Debug for Groups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spec.fmt(f)
    }
}
