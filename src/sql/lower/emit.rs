//! Writes a tree out as nodes, without the columns and aggregates that nothing uses.
//!
//! The copies of a WITH query or a subquery are written apart, and the optimizer makes one of what is equal.

use recursive::recursive;

use super::aggregate::Aggregation;
use super::pattern::Matching;
use super::recursion::{Recursing, cut_step};
use super::{Request, Source, Tree};
use crate::data::Column;
use crate::error::{Error, Result};
use crate::plan::{Call, Grouping, LEFT, Node, NodeId, Operation, Plan, Recursion, Scalar, Sessions, Windowed};
use crate::sql::mapping::Mapping;

pub fn plan(tree: &Tree, request: &Request, eliminated: Vec<String>) -> Result<Plan> {
    let mut emitter = Emitter { request, nodes: Vec::new(), eliminated, feedback: Vec::new(), refusal: None };
    emitter.tree(tree, &Vec::from_iter(0..tree.columns.len()), false);
    emitter.refusal.map_or(Ok(()), Err)?;
    Ok(Plan { nodes: emitter.nodes, eliminated: emitter.eliminated }.without_unused())
}

struct Emitter<'a> {
    request: &'a Request<'a>,
    nodes: Vec<Node>,
    eliminated: Vec<String>,
    /// The nodes that stand for a recursion's own rows, with its name, until its step is written.
    feedback: Vec<(String, NodeId)>,
    refusal: Option<Error>,
}

fn pick<T: Clone>(all: &[T], wanted: &[usize]) -> Vec<T> {
    wanted.iter().map(|index| all[*index].clone()).collect()
}

fn sorted(columns: impl Iterator<Item = usize>) -> Vec<usize> {
    columns.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

impl Emitter<'_> {
    fn node(&mut self, inputs: Vec<NodeId>, operation: Operation, columns: Vec<Column>) -> NodeId {
        let id = self.nodes.len() as NodeId;
        self.nodes.push(Node { id, inputs, operation, columns });
        id
    }

    /// Notes those of some `columns` that are not `used`.
    fn note_unused(&mut self, what: &str, tree: &Tree, columns: impl Iterator<Item = usize>, used: &[usize]) {
        let names = Vec::from_iter(columns.filter(|it| !used.contains(it)).map(|it| &tree.source_columns[it].name[..]));
        self.eliminated.extend((!names.is_empty()).then(|| format!("{what} not used: {}", names.join(", "))));
    }

    /// A node with the `wanted` columns of `tree`, and where each is in it. They are all that it has, in
    /// that order, unless `loosely`.
    #[recursive]
    fn tree(&mut self, tree: &Tree, wanted: &[usize], loosely: bool) -> (NodeId, Vec<usize>) {
        let mapping =
            Mapping { conditions: tree.mapping.conditions.clone(), outputs: pick(&tree.mapping.outputs, wanted) };
        // A row that fails is named by all its columns, and not only by those that the view uses.
        let names_rows = mapping.scalars().any(|scalar| scalar.can_fail_on(&tree.source_columns));
        let fields = if let Source::Scan { fields, .. } = &tree.source { &fields[..] } else { &[] };
        let stored = || (0..fields.len()).filter(|column| fields[*column].stored().is_some());
        self.note_unused("columns that are", tree, stored(), &mapping.columns());
        let named = stored().filter(|_| names_rows);
        let (source, kept) = self.source(tree, sorted(mapping.columns().into_iter().chain(named)));

        let Mapping { conditions, outputs } = mapping.renumbered(&kept);
        let column = |output: &Scalar| if let Scalar::Column(column) = output { Some(*column) } else { None };
        let in_place = outputs.iter().map(column).collect::<Option<Vec<usize>>>().filter(|_| conditions.is_empty());
        match in_place.filter(|places| loosely || places.iter().copied().eq(0..kept.len())) {
            Some(places) => (source, places),
            None => {
                let map = self.node(vec![source], Operation::Map { conditions, outputs }, pick(&tree.columns, wanted));
                (map, (0..wanted.len()).collect())
            }
        }
    }

    /// A node with at least the `wanted` columns of the tree's source, and which it has.
    fn source(&mut self, tree: &Tree, wanted: Vec<usize>) -> (NodeId, Vec<usize>) {
        let (inputs, operation, kept) = match &tree.source {
            Source::Tree(inner) => return (self.tree(inner, &wanted, false).0, wanted),
            Source::Scan { relation, fields } => {
                (Vec::new(), Operation::Scan { relation: *relation, fields: pick(fields, &wanted) }, wanted)
            }
            Source::OneRow => (Vec::new(), Operation::OneRow, wanted),
            Source::Values(rows) => {
                let rows = rows.iter().map(|row| pick(row, &wanted)).collect();
                (vec![self.node(Vec::new(), Operation::OneRow, Vec::new())], Operation::Values { rows }, wanted)
            }
            Source::Unnest { input, arrays, padded } => {
                let kept = sorted(wanted.into_iter().chain(input.columns.len() - arrays..input.columns.len()));
                (vec![self.tree(input, &kept, false).0], Operation::Unnest { arrays: *arrays, padded: *padded }, kept)
            }
            Source::Union(inputs) => {
                (inputs.iter().map(|it| self.tree(it, &wanted, false).0).collect(), Operation::Union, wanted)
            }
            Source::Assign { input, time, window } => {
                let start = input.columns.len();
                let below = sorted(wanted.into_iter().filter(|column| *column < start).chain([*time]));
                let operation =
                    Operation::Assign { time: below.partition_point(|column| column < time), window: *window };
                (vec![self.tree(input, &below, false).0], operation, [below, vec![start, start + 1]].concat())
            }
            Source::Keyed(keyed) => {
                let start = keyed.input.columns.len();
                let used = keyed.keys.iter().copied().chain([keyed.time]);
                let below = sorted(wanted.into_iter().filter(|column| *column < start).chain(used));
                let place = |column: usize| below.partition_point(|it| *it < column);
                let rows = self.shuffled(&keyed.input, &below, keyed.keys.iter().map(|key| place(*key)).collect());
                (vec![rows], keyed.operation(place, self.request), [&below[..], &[start, start + 1]].concat())
            }
            Source::Temporal { input, conditions } => {
                let filter = Mapping { conditions: conditions.clone(), outputs: Vec::new() };
                let kept = sorted(filter.columns().into_iter().chain(wanted));
                let filter = filter.renumbered(&kept);
                let (rows, key) = (self.shuffled(input, &kept, filter.columns()), filter.columns());
                (vec![rows], Operation::Temporal { conditions: filter.conditions, key }, kept)
            }
            Source::Join(joining) if joining.is_unused(&wanted) => {
                self.eliminated.push("an outer join to a unique key, whose columns are not used".into());
                return (self.tree(&joining.sides[LEFT], &wanted, false).0, wanted);
            }
            Source::Join(joining) => {
                let (columns, join) = joining.narrowed(&wanted);
                let inputs = joining.sides.iter().zip(&columns).enumerate().map(|(side, (input, columns))| {
                    let rows = self.tree(input, columns, false).0;
                    self.node(vec![rows], Operation::Shuffle { key: join.key_of(side) }, pick(&input.columns, columns))
                });
                (inputs.collect(), Operation::Join(join), wanted)
            }
            Source::Feedback(name) => {
                self.feedback.push((name.clone(), self.nodes.len() as NodeId));
                (Vec::new(), Operation::Empty, Vec::from_iter(0..tree.source_columns.len()))
            }
            Source::Recursion(recursing) => self.recursion(recursing),
            Source::Match(matching) => {
                let Matching { input, pattern, watermark } = &**matching;
                let rows = self.shuffled(input, &Vec::from_iter(0..input.columns.len()), pattern.partition.clone());
                let operation = Operation::Match { pattern: Box::new(pattern.clone()), watermark: watermark.clone() };
                (vec![rows], operation, Vec::from_iter(0..tree.source_columns.len()))
            }
            Source::Ranking(ranking) if ranking.is_unused(&wanted) => {
                return (self.tree(&ranking.input, &wanted, false).0, wanted);
            }
            Source::Ranking(ranking) => {
                let (has, needs) = ranking.columns(&wanted);
                let (before, last) = ranking.operations(&has, &needs);
                let (rows, columns) =
                    (self.tree(&ranking.input, &needs, false).0, pick(&ranking.input.columns, &needs));
                (vec![before.into_iter().fold(rows, |rows, it| self.node(vec![rows], it, columns.clone()))], last, has)
            }
            Source::Aggregate(aggregation) => {
                let first_call = tree.source_columns.len() - aggregation.calls.len();
                let kept = sorted((0..=first_call).chain(wanted));
                self.note_unused("aggregates that are", tree, first_call..tree.source_columns.len(), &kept);
                let calls = kept[first_call..].iter().map(|column| aggregation.calls[column - first_call].clone());
                let (input, operation) = self.aggregate(aggregation, calls.collect());
                (vec![input], operation, kept)
            }
        };
        (self.node(inputs, operation, pick(&tree.source_columns, &kept)), kept)
    }

    /// The inputs and the operation of a recursion's node, and which columns it has.
    fn recursion(&mut self, recursing: &Recursing) -> (Vec<NodeId>, Operation, Vec<usize>) {
        let Recursing { name, start, step, distinct } = recursing;
        let all = Vec::from_iter(0..start.columns.len());
        let start = self.shuffled(start, &all, Vec::new());
        let last = self.tree(step, &all, false).0;
        let feedback = Vec::from_iter(self.feedback.extract_if(.., |(of, _)| of == name).map(|(_, node)| node));
        let cut = cut_step(&mut self.nodes, &feedback, last).map_err(|error| self.refusal.get_or_insert(error));
        let (step, sides) = cut.unwrap_or_default();
        ([vec![start], sides].concat(), Operation::Recursion(Recursion { distinct: *distinct, step }), all)
    }

    /// A node with just some `columns` of `tree`, exchanged by those of them in the places `key`.
    fn shuffled(&mut self, tree: &Tree, columns: &[usize], key: Vec<usize>) -> NodeId {
        let rows = self.tree(tree, columns, false).0;
        self.node(vec![rows], Operation::Shuffle { key }, pick(&tree.columns, columns))
    }

    /// An aggregate's last operation, and the node before that.
    fn aggregate(&mut self, aggregation: &Aggregation, mut calls: Vec<Call>) -> (NodeId, Operation) {
        let Aggregation { input, keys, windows, gap_us, retractions, .. } = aggregation;
        let arguments = calls.iter().filter_map(|call| Some(call.argument.as_ref()?.0));
        let used = sorted(arguments.chain(keys.iter().copied()).chain(windows.iter().map(|(time, _)| *time)));
        let (rows, places) = self.tree(input, &used, true);
        let place = |column: usize| places[used.partition_point(|used| *used < column)];
        calls.iter_mut().filter_map(|call| call.argument.as_mut()).for_each(|(column, _)| *column = place(*column));

        let grouping = Grouping { calls, retractions: *retractions };
        let keys: Vec<usize> = keys.iter().map(|key| place(*key)).collect();
        if let Some((&gap_us, (time, Windowed { watermark, allowed_lateness_us, .. }))) =
            gap_us.as_ref().zip(windows.clone())
        {
            let (columns, on_close) = (self.nodes[rows as usize].columns.clone(), self.request.on_close);
            let rows = self.node(vec![rows], Operation::Shuffle { key: keys.clone() }, columns);
            let (time, grouping) = (place(time), Some(grouping));
            return (
                rows,
                Operation::Sessions(Sessions {
                    keys,
                    time,
                    gap_us,
                    watermark,
                    allowed_lateness_us,
                    on_close,
                    grouping,
                }),
            );
        }
        let slices = windows.as_ref().map(|(time, windowed)| (place(*time), windowed.window));
        let combined =
            self.node(vec![rows], Operation::Combine { grouping: grouping.clone(), keys, slices }, Vec::new());
        let exchanged = self.node(vec![combined], Operation::Exchange, Vec::new());
        let Some((_, windowed)) = windows else {
            return (exchanged, Operation::Aggregate { grouping, windowed: None });
        };
        let slide = Operation::Slide {
            grouping: grouping.clone(),
            windowed: windowed.clone(),
            on_close: self.request.on_close,
        };
        (
            self.node(vec![exchanged], slide, Vec::new()),
            Operation::Aggregate { grouping, windowed: Some(windowed.clone()) },
        )
    }
}
