//! Follows a window's time and a lot's keys down a plan, and puts a Shed node on each stream that they lead to.
//!
//! Skipping a row there may change only output rows with the same keys, within the reach of its time. An input for which
//! that cannot be shown is left whole, which is always right.
//!
//! The nodes on the way are copied, as others may need the originals' rows in full.

use std::collections::BTreeSet;

use recursive::recursive;

use super::{Fit, PLACE, Streams, name_of};
use crate::data::{Column, SqlType};
use crate::plan::{
    Field, Join, JoinKind, LEFT, Matching, Node, NodeId, Operation, Plan, RIGHT, Reach, RelationId, Scalar, Shed,
    Window,
};

/// Copying could make a plan exponentially larger.
const VISITS_MAX: usize = 100_000;

/// How rows are to be chosen, in terms of one node's columns.
#[derive(Clone, Default)]
pub struct Quest {
    pub time: Option<(usize, Reach)>,
    /// Without any, rows are sampled one by one.
    pub keys: Option<Vec<Scalar>>,
    /// The keys are to be those of the first join on the way.
    pub wants_join_key: bool,
    /// Each node on the way gets a first column, for the weight.
    pub is_weighted: bool,
}

pub struct Rewriter<'a> {
    pub plan: &'a Plan,
    streams: &'a Streams,
    added: Vec<Node>,
    visits: usize,
}

/// An aggregate's Combine, and that one's key and time columns.
pub fn combine_of<'a>(plan: &'a Plan, aggregate: &'a Node) -> Option<(&'a Node, &'a [usize], Option<usize>)> {
    let mut node = plan.node(aggregate.inputs[0]);
    while matches!(node.operation, Operation::Exchange | Operation::Slide { .. }) {
        node = plan.node(node.inputs[0]);
    }
    let Operation::Combine { keys, slices, .. } = &node.operation else { return None };
    Some((node, keys, slices.map(|(time, _)| time)))
}

fn weight_column() -> Column {
    Column::new("weight", SqlType::BigInt)
}

/// The reach of a row through an edge of its windows: the start (0), or the end (1).
fn through_edge(reach: Reach, window: &Window, edge: usize) -> Option<Reach> {
    let [before_us, after_us] = if edge == 0 { [window.size_us - 1, 0] } else { [0, window.size_us] };
    window.is_uniform().then_some(Reach { before_us: reach.before_us + before_us, after_us: reach.after_us + after_us })
}

impl Quest {
    /// The same for an input, given what each column is there, if it is anything.
    fn beneath(
        &self,
        key: impl Fn(usize) -> Option<Scalar>,
        time: impl Fn(usize, Reach) -> Option<(usize, Reach)>,
    ) -> Fit<Self> {
        let substitute = |scalar: &Scalar| {
            let used = Scalar::columns_in([scalar]);
            Some(scalar.narrowed(&used).substitute(&used.into_iter().map(&key).collect::<Option<Vec<_>>>()?))
        };
        let keys = self.keys.as_ref().map(|keys| keys.iter().map(substitute).collect::<Option<_>>());
        let time = self.time.map(|(column, reach)| time(column, reach).ok_or(NOT_BY_EVENT_TIME)).transpose()?;
        Ok(Self { time, keys: keys.map(|it| it.ok_or("its keys do not come from a stream")).transpose()?, ..*self })
    }

    /// The same for an input whose first `width` columns are passed on as they are.
    fn within(&self, width: usize, time: impl Fn(usize, Reach) -> Option<(usize, Reach)>) -> Fit<Self> {
        let time = |column, reach| if column < width { Some((column, reach)) } else { time(column, reach) };
        self.beneath(|column| (column < width).then_some(Scalar::Column(column)), time)
    }
}

const NOT_BY_EVENT_TIME: &str = "its windows are neither on _time nor on the column that a stream's WATERMARK is for";

impl<'a> Rewriter<'a> {
    pub fn new(plan: &'a Plan, streams: &'a Streams) -> Self {
        Self { plan, streams, added: Vec::new(), visits: 0 }
    }

    pub fn add(&mut self, node: Node) -> NodeId {
        let id = self.plan.output().id + 1 + self.added.len() as NodeId;
        self.added.push(Node { id, ..node });
        id
    }

    /// The plan whose output is the last node that was added.
    pub fn finish(self) -> Plan {
        let mut nodes = [&self.plan.nodes[..], &self.added].concat();
        let mut used = BTreeSet::from_iter(nodes.last().map(|node| node.id));
        for node in nodes.iter().rev() {
            used.extend(node.inputs.iter().filter(|_| used.contains(&node.id)).copied().collect::<Vec<_>>());
        }
        nodes.retain(|node| used.contains(&node.id));
        Plan { nodes, eliminated: self.plan.eliminated.clone() }
    }

    /// `last` is the last node that was added.
    pub fn without_last_column(&mut self, last: NodeId) -> NodeId {
        let mut columns = self.added.last().map(|node| node.columns.clone()).unwrap_or_default();
        columns.pop();
        let outputs = (0..columns.len()).map(Scalar::Column).collect();
        let operation = Operation::Map { conditions: Vec::new(), outputs };
        self.add(Node { id: 0, inputs: vec![last], operation, columns })
    }

    /// Copies an aggregate's nodes, from its Combine up, to take `rows`.
    pub fn aggregate_over(&mut self, aggregate: &Node, rows: NodeId, edit: impl Fn(&mut Node)) -> NodeId {
        let is_last = |node: &Node| matches!(node.operation, Operation::Combine { .. });
        let next = |node: &&Node| (!is_last(node)).then(|| self.plan.node(node.inputs[0]));
        let nodes: Vec<Node> = std::iter::successors(Some(aggregate), next).cloned().collect();
        nodes.into_iter().rev().fold(rows, |input, mut node| {
            edit(&mut node);
            self.add(Node { inputs: vec![input], ..node })
        })
    }

    /// At how many places a quest would shed, and whether its keys are cheap at all of them.
    pub fn count(&mut self, id: NodeId, quest: &Quest) -> Fit<(usize, bool)> {
        let before = self.added.len();
        let outcome = self.descend(id, quest);
        let shed = |node: Node| if let Operation::Shed(shed) = node.operation { Some(shed) } else { None };
        let sheds: Vec<Shed> = self.added.drain(before..).filter_map(shed).collect();
        let is_cheap = !sheds.iter().flat_map(|shed| shed.keys.iter().flatten()).any(Scalar::is_costly);
        outcome.map(|_| (sheds.len(), is_cheap))
    }

    /// A copy of a node that gets only the rows that are not skipped.
    #[recursive]
    pub fn descend(&mut self, id: NodeId, quest: &Quest) -> Fit<NodeId> {
        self.visits += 1;
        (self.visits < VISITS_MAX).then_some(()).ok_or("it is too large")?;
        let (plan, shift) = (self.plan, usize::from(quest.is_weighted));
        let mut node = plan.node(id).clone();
        let width = node.inputs.first().map_or(0, |input| plan.node(*input).columns.len());
        let shifted = Vec::from_iter(shift..shift + width);
        let beneath = match &mut node.operation {
            Operation::Scan { relation, fields } => return self.shed((*relation, fields), &node.columns, quest),
            Operation::Join(join) => return self.join(plan.node(id), join, quest),
            Operation::Union => return self.union(node, quest),
            // Its groups that lack rows count only in groups of the last aggregate that are hidden.
            Operation::Aggregate { windowed, .. } if quest.keys.is_some() && quest.time.is_some() => {
                let (combine, keys, time) = combine_of(plan, plan.node(id)).ok_or(NOT_BY_EVENT_TIME)?;
                let key = |column: usize| keys.get(column.checked_sub(2 * windowed.iter().len())?).copied();
                let time = |column: usize, reach| match (time.zip(windowed.as_ref()), key(column)) {
                    (_, Some(key)) => Some((key, reach)),
                    (Some((time, it)), None) if column < 2 => Some((time, through_edge(reach, &it.window, column)?)),
                    _ => None,
                };
                let rows = self.descend(combine.inputs[0], &quest.beneath(|it| key(it).map(Scalar::Column), time)?)?;
                return Ok(self.aggregate_over(plan.node(id), rows, |_| {}));
            }
            Operation::Map { conditions, outputs } => {
                let time = |column: usize, reach| Some((outputs[column].as_column()?, reach));
                let beneath = quest.beneath(|column| Some(outputs[column].clone()), time)?;
                conditions.iter_mut().chain(&mut *outputs).for_each(|scalar| *scalar = scalar.renumbered(&shifted));
                outputs.splice(..0, quest.is_weighted.then_some(Scalar::Column(0)));
                beneath
            }
            Operation::Shuffle { key } => {
                key.iter_mut().for_each(|column| *column += shift);
                quest.clone()
            }
            Operation::Assign { time, window } => {
                let edge = |column: usize, reach| Some((*time, through_edge(reach, window, column - width)?));
                let beneath = quest.within(width, edge)?;
                *time += shift;
                beneath
            }
            Operation::Unnest { arrays, .. } => quest.within(width - *arrays, |_, _| None)?,
            Operation::Empty | Operation::OneRow | Operation::Values { .. } => return Err(NO_STREAM.into()),
            other => return Err(format!("its {} needs every row", name_of(other))),
        };
        node.inputs = vec![self.descend(node.inputs[0], &beneath)?];
        node.columns.splice(..0, quest.is_weighted.then(weight_column));
        Ok(self.add(node))
    }

    fn union(&mut self, mut node: Node, quest: &Quest) -> Fit<NodeId> {
        let outcomes: Vec<Fit<NodeId>> = node.inputs.iter().map(|input| self.descend(*input, quest)).collect();
        // Either all its inputs have weights or none has.
        if outcomes.iter().all(Result::is_err) || (quest.is_weighted && outcomes.iter().any(Result::is_err)) {
            return outcomes.into_iter().find(Result::is_err).expect("one has failed");
        }
        node.inputs.iter_mut().zip(outcomes).for_each(|(input, outcome)| *input = outcome.unwrap_or(*input));
        node.columns.splice(..0, quest.is_weighted.then(weight_column));
        Ok(self.add(node))
    }

    fn join(&mut self, node: &Node, join: &Join, quest: &Quest) -> Fit<NodeId> {
        let widths = [LEFT, RIGHT].map(|side| self.plan.node(node.inputs[side]).columns.len());
        let is_symmetric = join.kind == JoinKind::Inner && join.matching == Matching::All;
        let sides: &[usize] = match join.kind {
            JoinKind::Full => return Err("its full join would show rows as unmatched that are not".into()),
            _ if is_symmetric => &[LEFT, RIGHT],
            _ => &[LEFT],
        };
        let mut outcomes = Vec::new();
        for side in sides.iter().copied() {
            // An output column as a side and one of its columns; and the same on this side, if they are equal.
            let place = |column: usize| match join.outputs[column] {
                left if left < widths[LEFT] => Some((LEFT, left)),
                right => Some((RIGHT, right - widths[LEFT])).filter(|it| it.1 < widths[RIGHT] && is_symmetric),
            };
            let own = |column: usize| match place(column)? {
                (of, column) if of == side => Some(column),
                (of, column) => join.keys.iter().find(|key| key.columns[of] == column).map(|key| key.columns[side]),
            };
            let time = |column: usize, reach: Reach| {
                own(column).map(|own| (own, reach)).or_else(|| {
                    let (of, column) = place(column)?;
                    let band = join.band.as_ref().filter(|band| band.columns[of] == column)?;
                    let [low, high] = band.reach(side);
                    let (before_us, after_us) = (reach.before_us - low?.min(0), reach.after_us + high?.max(0));
                    Some((band.columns[side], Reach { before_us, after_us }))
                })
            };
            let mut beneath = quest.beneath(|column| own(column).map(Scalar::Column), time);
            if quest.wants_join_key && !join.keys.is_empty() {
                let keys = Some(join.key_of(side).into_iter().map(Scalar::Column).collect());
                beneath = Ok(Quest { keys, ..Quest::default() });
            }
            outcomes.push(beneath.and_then(|beneath| self.descend(node.inputs[side], &beneath)));
        }
        let Some(first) = outcomes.iter().position(Result::is_ok) else { return outcomes.remove(0) };
        let reads_stream =
            |side| self.plan.relations_under(node.inputs[side]).iter().any(|it| self.streams.contains_key(it));
        if quest.is_weighted && reads_stream(1 - first) {
            return Err("a sample of a join of two streams has no margin that can be trusted".into());
        }
        // Two samples by row would keep only the product of their shares.
        outcomes.truncate(if quest.keys.is_none() && !quest.wants_join_key { first + 1 } else { 2 });

        let mut copy = node.clone();
        copy.inputs.iter_mut().zip(outcomes).for_each(|(input, outcome)| *input = outcome.unwrap_or(*input));
        if quest.is_weighted {
            let shifts = [LEFT, RIGHT].map(|side| usize::from(side == first));
            let places = [LEFT, RIGHT].map(|side| Vec::from_iter(shifts[side]..shifts[side] + widths[side]));
            let widths = [LEFT, RIGHT].map(|side| widths[side] + shifts[side]);
            let mut join = join.renumbered([&places[LEFT], &places[RIGHT]], widths);
            join.outputs.insert(0, first * widths[LEFT]);
            copy.operation = Operation::Join(join);
            copy.columns.insert(0, weight_column());
        }
        Ok(self.add(copy))
    }

    fn shed(&mut self, (relation, fields): (RelationId, &[Field]), columns: &[Column], quest: &Quest) -> Fit<NodeId> {
        let stream = self.streams.get(&relation).ok_or(NO_STREAM)?;
        if quest.time.is_some_and(|(time, _)| {
            ![stream.event_time.map(Field::Stored), Some(Field::Time)].contains(&Some(fields[time]))
        }) {
            return Err(NOT_BY_EVENT_TIME.into());
        }
        let for_keep = Scalar::columns_in(&stream.keep);
        let keep = stream.keep.as_ref().map(|it| it.narrowed(&for_keep));
        let keep = keep.map(|it| it.renumbered(&Vec::from_iter(fields.len()..fields.len() + for_keep.len())));
        let more = for_keep.iter().map(|column| (Field::Stored(*column), stream.columns[*column].clone()));
        let more = more.chain(PLACE.map(|field| (field, Column::new("", SqlType::BigInt))));
        let (fields, read) = fields.iter().copied().zip(columns.iter().cloned()).chain(more).unzip();
        let scan = Node { id: 0, inputs: Vec::new(), operation: Operation::Scan { relation, fields }, columns: read };
        let shed = Shed { keep, keys: quest.keys.clone(), is_weighted: quest.is_weighted, time: quest.time };
        let columns = quest.is_weighted.then(weight_column).into_iter().chain(columns.iter().cloned()).collect();
        let inputs = vec![self.add(scan)];
        Ok(self.add(Node { id: 0, inputs, operation: Operation::Shed(shed), columns }))
    }
}

const NO_STREAM: &str = "only a stream's rows can be skipped, and none comes straight to it";
