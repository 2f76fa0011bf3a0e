//! The Maps and Combines that read one input, with their expressions over the same columns.

use indexmap::{IndexMap, IndexSet};

use super::Site;
use crate::data::Column;
use crate::functions::aggregates::Function;
use crate::optimizer::Network;
use crate::plan::{CLOCK, Field, Grouping, Operation, Ranges, Scalar, VertexId, Watermark, Window};

/// An expression's place in [`Survey::terms`].
pub type Term = usize;

#[derive(Default)]
pub struct Survey {
    /// For an input that is no relation, the fields are just numbers.
    pub columns: IndexMap<Field, Column>,
    pub terms: IndexSet<Scalar>,
    pub consumers: Vec<Consumer>,
}

pub struct Consumer {
    pub head: VertexId,
    /// Those of the survey that its input has.
    pub columns: Vec<usize>,
    /// Each with its subject, if it is a test.
    pub conditions: Vec<(Term, Option<Term>)>,
    /// By subject, what all its tests let through.
    pub ranges: IndexMap<Term, Ranges>,
    pub is_map: bool,
    /// If it is a Combine, or a Map that feeds nothing else.
    pub aggregate: Option<Aggregate>,
}

pub struct Aggregate {
    pub combine: VertexId,
    pub exchange: VertexId,
    pub keys: Vec<Term>,
    pub calls: Vec<Call>,
    pub window: Option<Window>,
    pub class: Class,
}

/// A function, its argument, and whether it is of distinct values.
pub type Call = (Function, Option<(Term, crate::data::SqlType)>, bool);

/// What the members of a family have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Class {
    pub time: Option<Term>,
    pub retractions: bool,
    pub holds_until: Option<Watermark>,
}

impl Consumer {
    /// Its conditions, but for the tests of `subject`.
    pub fn rest(&self, subject: Option<Term>) -> Vec<Term> {
        let rest = self.conditions.iter().filter(|(_, own)| subject.is_none() || *own != subject);
        rest.map(|(condition, _)| *condition).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }
}

impl Survey {
    pub fn of(network: &Network, site: Site) -> Self {
        let mut survey = Self::default();
        for (head, columns) in survey.heads(network, site) {
            // A Map or a Combine has an origin only where it shares nothing.
            if network.entries[&head].vertex.origins.is_empty() && network.entries[&head].fan.is_none() {
                let consumer = survey.consumer(network, head, &columns);
                survey.consumers.extend(consumer);
            }
        }
        survey
    }

    /// All that read an input, in order of age, each with the survey's columns that it is given.
    pub fn heads(&mut self, network: &Network, site: Site) -> Vec<(VertexId, Vec<usize>)> {
        let inputs: Vec<VertexId> = match site {
            Site::Relation(relation) => network.scans.get(&relation).into_iter().flatten().copied().collect(),
            Site::Vertex(id) => vec![id],
        };
        let mut heads = Vec::new();
        for input in inputs.iter().filter_map(|id| network.entries.get(id)) {
            let fields = match &input.vertex.operation {
                Operation::Scan { fields, .. } => fields.clone(),
                _ => (0..input.vertex.columns.len()).map(Field::Stored).collect(),
            };
            let place = |(field, column): (Field, &Column)| self.columns.insert_full(field, column.clone()).0;
            let columns: Vec<usize> = fields.into_iter().zip(&input.vertex.columns).map(place).collect();
            heads.extend(input.consumers.iter().map(|head| (*head, columns.clone())));
        }
        heads.sort_unstable_by_key(|(head, _)| *head);
        heads
    }

    /// The heads, and their Combines.
    pub fn vertices(&self) -> impl Iterator<Item = VertexId> {
        let combine =
            |consumer: &Consumer| consumer.aggregate.as_ref().filter(|_| consumer.is_map).map(|it| it.combine);
        self.consumers.iter().flat_map(move |consumer| combine(consumer).into_iter().chain([consumer.head]))
    }

    pub fn term(&mut self, scalar: Scalar) -> Term {
        self.terms.insert_full(scalar).0
    }

    fn consumer(&mut self, network: &Network, head: VertexId, columns: &[usize]) -> Option<Consumer> {
        let (entry, columns) = (&network.entries[&head], columns.to_vec());
        let mut consumer =
            Consumer { head, columns, conditions: Vec::new(), ranges: IndexMap::new(), is_map: false, aggregate: None };
        let Operation::Map { conditions, outputs } = &entry.vertex.operation else {
            let values: Vec<Scalar> = consumer.columns.iter().copied().map(Scalar::Column).collect();
            return Some(Consumer { aggregate: Some(self.aggregate(network, head, &values)?), ..consumer });
        };
        for condition in conditions.iter().map(|condition| condition.renumbered(&consumer.columns)) {
            let test = condition.as_test().map(|(subject, ranges)| (self.term(subject.clone()), ranges));
            consumer.conditions.push((self.term(condition), test.as_ref().map(|(subject, _)| *subject)));
            if let Some((subject, ranges)) = test {
                consumer.ranges.entry(subject).and_modify(|known| *known = known.intersect(&ranges)).or_insert(ranges);
            }
        }
        consumer.ranges.retain(|_, ranges| !ranges.is_empty());
        let is_output = || entry.views.iter().any(|view| network.views[view].vertices.last() == Some(&head));
        if entry.consumers.len() == 1 && !is_output() {
            let values: Vec<Scalar> = outputs.iter().map(|output| output.renumbered(&consumer.columns)).collect();
            consumer.aggregate = self.aggregate(network, entry.consumers[0], &values);
        }
        (consumer.aggregate.is_some() || !consumer.ranges.is_empty()).then_some(Consumer { is_map: true, ..consumer })
    }

    /// If `combine` is one. `values` are the columns of its input.
    fn aggregate(&mut self, network: &Network, combine: VertexId, values: &[Scalar]) -> Option<Aggregate> {
        let entry = &network.entries[&combine];
        let Operation::Combine { grouping: Grouping { calls, retractions }, keys, slices } = &entry.vertex.operation
        else {
            return None;
        };
        // A family cuts time itself, and not a calendar's readings.
        if slices.is_some_and(|(_, window)| window.calendar.is_some()) {
            return None;
        }
        let exchange = *entry.consumers.first().filter(|_| entry.consumers.len() == 1)?;
        let closes_by = |id: &VertexId| match &network.entries[id].vertex.operation {
            Operation::Slide { windowed, on_close: true, .. } => {
                // Only a Slide that has rows asks for the clock to tick.
                windowed.watermark.as_ref().filter(|it| !it.streams().contains(&CLOCK))
            }
            _ => None,
        };
        let watermarks: IndexSet<_> = network.entries[&exchange].consumers.iter().map(closes_by).collect();
        // A retraction must not reach a store before the row that it takes back, which another worker may hold.
        let holds_until =
            watermarks.first().filter(|_| watermarks.len() == 1 && !retractions).and_then(|it| it.cloned());

        let mut term = |column: usize| self.term(values[column].clone());
        let calls =
            calls.iter().map(|it| (it.function, it.argument.clone().map(|(at, of)| (term(at), of)), it.distinct));
        Some(Aggregate {
            calls: calls.collect(),
            keys: keys.iter().map(|key| term(*key)).collect(),
            window: slices.map(|(_, window)| window),
            class: Class { time: slices.map(|(time, _)| term(time)), retractions: *retractions, holds_until },
            combine,
            exchange,
        })
    }
}
