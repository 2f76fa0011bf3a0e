//! One Map for views that skip different rows. A row is dropped ahead of it only if every member skips it, and the others
//! are dropped after it, by each member for itself.
//!
//! A greater loss skips all that a smaller one does. So members that draw the same lots cost as much as the one that keeps
//! most. A row that fails goes through its members' own Maps.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int32Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Int32Type, SchemaRef};

use crate::data::{Changes, Column, SqlType, batch_of, schema_of};
use crate::error::Result;
use crate::operators::shed::{Choice, Shed, weighted};
use crate::operators::{Map, Operator, Output, Port, Sieve};
use crate::plan::{self, Directive, RelationId, Scalar};

pub struct Sample {
    plan: Arc<plan::Sample>,
    /// Its input and its output end with each row's number.
    map: Map,
    numbered: SchemaRef,
    /// By member: its Shed, and the schema of its Map's output.
    members: Vec<(Option<Shed>, SchemaRef)>,
}

impl Sample {
    pub fn new(plan: &Arc<plan::Sample>, input: &[Column]) -> Result<Self> {
        let number = Column::new("", SqlType::Integer);
        let numbered = schema_of(input.iter().chain([&number]));
        let values = plan.values.iter().cloned().chain([(Scalar::Column(input.len()), number)]);
        let (values, columns): (Vec<_>, Vec<_>) = values.unzip();
        let map = Map::new(&plan.conditions, &values, numbered.clone(), schema_of(&columns))?.with_row_numbers();
        let member = |(member, taker): (&plan::Member, &plan::Taker)| {
            let own = schema_of(member.columns.iter().map(|column| &input[*column]));
            let shed = taker.shed.as_ref().map(|(_, shed, columns)| Shed::new(shed, &own, schema_of(columns)));
            Ok((shed.transpose()?, schema_of(&taker.columns)))
        };
        let members = plan.fan.members.iter().zip(&plan.takers).map(member).collect::<Result<_>>()?;
        Ok(Self { plan: plan.clone(), map, numbered, members })
    }

    /// Runs the Map on the rows that any member keeps.
    fn evaluate(&mut self, input: &Changes, choices: &[Option<Choice>]) -> Result<Output> {
        let numbers: ArrayRef = Arc::new(Int32Array::from_iter_values(0..input.len() as i32));
        let columns = input.rows.columns().iter().cloned().chain([numbers]).collect();
        let mut rows = input.with_rows(batch_of(&self.numbered, columns, input.len())?);
        let or = |any: BooleanBuffer, choice: &Option<Choice>| Some(&any | choice.as_ref()?.kept.values());
        if let Some(wanted) = choices.iter().try_fold(BooleanBuffer::new_unset(input.len()), or) {
            rows = rows.filter(&wanted.into())?;
        }
        let mut shared = Output::default();
        self.map.push(0, rows, &mut shared).map(|()| shared)
    }
}

impl Operator for Sample {
    fn push(&mut self, _: Port, input: Changes, out: &mut Output) -> Result<()> {
        let plan = self.plan.clone();
        let own = |member: &plan::Member| Ok(input.with_rows(input.rows.project(&member.columns)?));
        let inputs: Vec<Changes> = plan.fan.members.iter().map(own).collect::<Result<_>>()?;
        let choose = |((shed, _), rows): (&(Option<Shed>, _), _)| shed.as_ref()?.choose(rows);
        let choices = Vec::from_iter(self.members.iter().zip(&inputs).map(choose));
        let shared = self.evaluate(&input, &choices)?;
        let kept_rows = |choice: &Option<Choice>| choice.as_ref().map_or(input.len(), |it| it.kept.true_count()) as f64;
        let all_kept = choices.iter().map(kept_rows).sum::<f64>().max(1.0);

        for (((shed, schema), taker), (rows, choice)) in
            self.members.iter().zip(&plan.takers).zip(inputs.iter().zip(&choices))
        {
            let keeps = |row: usize| choice.as_ref().is_none_or(|choice| choice.kept.value(row));
            for passed in &shared.changes {
                let numbers = passed.rows.column(plan.values.len()).as_primitive::<Int32Type>().values();
                let chosen = BooleanBuffer::collect_bool(numbers.len(), |row| keeps(numbers[row] as usize));
                let own = passed.with_rows(passed.rows.project(&taker.values)?).filter(&chosen.clone().into())?;
                let weights = shed.as_ref().filter(|shed| shed.is_weighted).map(|_| {
                    let weight = |row: usize| choice.as_ref().map_or(1, |it| it.weight(numbers[row] as usize));
                    chosen.set_indices().map(weight).collect()
                });
                out.relayed.extend(Some((taker.map, weighted(schema, &own, weights)?)).filter(|_| !own.is_empty()));
            }
            if let Some((_, failed)) = &shared.unnamed {
                let chosen = BooleanBuffer::collect_bool(input.len(), |row| keeps(row) && failed.contains_key(&row));
                let chosen = BooleanArray::from(chosen);
                let emit = |shed: &Shed| shed.emit(rows, Some(&chosen), choice.as_ref());
                out.sent.push((taker.map, shed.as_ref().map_or_else(|| rows.filter(&chosen), emit)?));
            }
            out.tallies.extend(shed.iter().map(|shed| shed.tally(rows, choice.as_ref(), kept_rows(choice) / all_kept)));
        }
        Ok(())
    }

    fn waits_for_end(&self) -> bool {
        false
    }

    fn sieve(&mut self) -> Option<&mut Sieve> {
        self.map.sieve()
    }

    fn direct(&mut self, view: RelationId, directive: Option<&Arc<Directive>>) {
        // Members are in the order of their views.
        let view_of = |taker: &plan::Taker| taker.shed.as_ref().map(|(view, ..)| *view);
        let [first, end] = [view, view + 1].map(|view| self.plan.takers.partition_point(|it| view_of(it) < Some(view)));
        self.members[first..end].iter_mut().flat_map(|(shed, _)| shed).for_each(|shed| shed.direct(view, directive));
    }
}
