//! Gives a plan one spelling, so that equal work looks equal, and takes out the branches that can have no rows.
//!
//! Conjuncts, outputs, keys, calls and the sides of inner joins are put in a fixed order. A node then has its columns
//! in other places than its consumer expects. The consumer is rewritten to suit, or else gets a Map that restores them.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexSet;
use recursive::recursive;

use super::conditions::{digest, in_order, normal, take_implied};
use crate::data::Column;
use crate::plan::{
    Field, Grouping, Join, JoinKind, LEFT, Matching, Node, NodeId, Operation, Plan, RIGHT, RelationId, Scalar,
};

/// Conditions on a relation's columns that none of its rows makes false.
pub type Facts<'a> = &'a dyn Fn(RelationId) -> Vec<Scalar>;

pub fn canonical(plan: &Plan, facts: Facts) -> Plan {
    from_node(plan, plan.output().id, facts)
}

/// The plan of one of the nodes, which need not come after their inputs.
pub(super) fn from_node(plan: &Plan, output: NodeId, facts: Facts) -> Plan {
    let (done, nodes, known) = Default::default();
    let mut writer =
        Writer { old: plan, facts, done, nodes, known, eliminated: plan.eliminated.iter().cloned().collect() };
    let last = writer.exactly(output);
    let mut reached = BTreeSet::from([last]);
    for node in writer.nodes.iter().rev().map(|written| &written.node) {
        reached.extend(reached.contains(&node.id).then_some(&node.inputs).into_iter().flatten());
    }
    let mut nodes: Vec<Node> =
        writer.nodes.into_iter().map(|it| it.node).filter(|it| reached.contains(&it.id)).collect();
    if let Some(map) = nodes.last_mut().filter(|node| matches!(node.operation, Operation::Map { .. })) {
        map.columns.clone_from(&plan.node(output).columns);
    }
    Plan { nodes, eliminated: writer.eliminated.into_iter().collect() }
}

/// A new node, and where in it each column of the old one is.
#[derive(Clone)]
struct Placed {
    id: NodeId,
    places: Vec<usize>,
}

struct Written {
    node: Node,
    /// The oldest relation that it reads, and a digest of all its work.
    rank: (RelationId, u64),
    /// A row may fail in it or before it, so it must run even if nothing needs its rows.
    may_fail: bool,
}

struct Writer<'a> {
    old: &'a Plan,
    facts: Facts<'a>,
    done: HashMap<NodeId, Placed>,
    /// By id.
    nodes: Vec<Written>,
    known: HashMap<(Vec<NodeId>, Operation, Vec<Column>), NodeId>,
    eliminated: IndexSet<String>,
}

fn pick<T: Clone>(all: &[T], wanted: &[usize]) -> Vec<T> {
    wanted.iter().map(|index| all[*index].clone()).collect()
}

/// For the different `items` in order of `key`: which of them each is, and the place of each of `items` among them.
fn arranged<T: PartialEq, K: Ord>(items: &[T], key: impl Fn(&T) -> K) -> (Vec<usize>, Vec<usize>) {
    let mut order = Vec::from_iter(0..items.len());
    order.sort_by_cached_key(|index| key(&items[*index]));
    let (mut picked, mut places) = (Vec::new(), vec![0; items.len()]);
    for same in order.chunk_by(|a, b| items[*a] == items[*b]) {
        same.iter().for_each(|index| places[*index] = picked.len());
        picked.push(same[0]);
    }
    (picked, places)
}

impl Writer<'_> {
    fn get(&self, id: NodeId) -> &Written {
        &self.nodes[id as usize]
    }

    fn columns(&self, id: NodeId) -> &[Column] {
        &self.get(id).node.columns
    }

    fn is_empty(&self, id: NodeId) -> bool {
        self.get(id).node.operation == Operation::Empty
    }

    fn add(&mut self, inputs: Vec<NodeId>, operation: Operation, columns: Vec<Column>) -> NodeId {
        let id = self.nodes.len() as NodeId;
        let known = *self.known.entry((inputs.clone(), operation.clone(), columns.clone())).or_insert(id);
        if known == id {
            let before = || inputs.iter().map(|input| self.get(*input));
            let own = if let Operation::Scan { relation, .. } = operation { relation } else { RelationId::MAX };
            let oldest = before().map(|input| input.rank.0).fold(own, RelationId::min);
            let rank = (oldest, digest(&(&operation, Vec::from_iter(before().map(|input| input.rank)))));
            let fails = match &operation {
                Operation::Map { conditions, outputs } => {
                    conditions.iter().chain(outputs).any(|it| it.can_fail_on(self.columns(inputs[0])))
                }
                Operation::Join(join) => join.conditions.iter().any(Scalar::can_fail),
                Operation::Values { rows } => rows.iter().flatten().any(Scalar::can_fail),
                other => {
                    matches!(other, Operation::Temporal { .. } | Operation::Match { .. } | Operation::Recursion(_))
                }
            };
            let may_fail = fails || before().any(|input| input.may_fail);
            self.nodes.push(Written { node: Node { id, inputs, operation, columns }, rank, may_fail });
        }
        known
    }

    /// In place of `old`, which has no rows, unless one of its new `inputs` has to run.
    fn empty(&mut self, old: &Node, inputs: &[NodeId]) -> Option<Placed> {
        let is_unneeded = inputs.iter().all(|input| !self.get(*input).may_fail);
        is_unneeded.then(|| self.in_place(old, Vec::new(), Operation::Empty))
    }

    fn in_place(&mut self, old: &Node, inputs: Vec<NodeId>, operation: Operation) -> Placed {
        Placed { id: self.add(inputs, operation, old.columns.clone()), places: (0..old.columns.len()).collect() }
    }

    /// A node with the columns of `id` that are `wanted`, and no others.
    fn project(&mut self, id: NodeId, wanted: &[usize]) -> NodeId {
        if wanted.iter().copied().eq(0..self.columns(id).len()) {
            return id;
        }
        let (Node { inputs, operation, columns, .. }, projected) = (&self.get(id).node, Scalar::Column);
        let columns = pick(columns, wanted);
        match operation {
            Operation::Empty => self.add(Vec::new(), Operation::Empty, columns),
            Operation::Map { conditions, outputs } if wanted.len() == outputs.len() => {
                let map = Operation::Map { conditions: conditions.clone(), outputs: pick(outputs, wanted) };
                self.add(inputs.clone(), map, columns)
            }
            _ => {
                let outputs = wanted.iter().copied().map(projected).collect();
                self.add(vec![id], Operation::Map { conditions: Vec::new(), outputs }, columns)
            }
        }
    }

    /// A node with the old one's columns in their old places.
    fn exactly(&mut self, old: NodeId) -> NodeId {
        let Placed { id, places } = self.rewrite(old);
        self.project(id, &places)
    }

    /// A node with the old one's columns in any order, and no others.
    fn only(&mut self, old: NodeId) -> Placed {
        let Placed { id, places: wide } = self.rewrite(old);
        let (picked, places) = arranged(&wide, |place| *place);
        Placed { id: self.project(id, &pick(&wide, &picked)), places }
    }

    #[recursive]
    fn rewrite(&mut self, id: NodeId) -> Placed {
        if let Some(placed) = self.done.get(&id) {
            return placed.clone();
        }
        let old = self.old.node(id);
        let placed = match &old.operation {
            Operation::Map { conditions, outputs } => self.map(old, conditions, outputs),
            Operation::Join(join) => self.join(old, join),
            Operation::Aggregate { .. } => self.aggregate(old),
            Operation::Recursion(_) => {
                let inputs = old.inputs.iter().map(|input| self.exactly(*input)).collect();
                self.in_place(old, inputs, old.operation.clone())
            }
            operation => {
                let mut inputs: Vec<NodeId> = old.inputs.iter().map(|input| self.exactly(*input)).collect();
                inputs.retain(|input| !self.is_empty(*input));
                inputs.sort_by_key(|input| self.get(*input).rank);
                match inputs[..] {
                    [] if !old.inputs.is_empty() => self.in_place(old, inputs, Operation::Empty),
                    [only] if *operation == Operation::Union => {
                        Placed { id: only, places: (0..old.columns.len()).collect() }
                    }
                    _ => self.in_place(old, inputs, operation.clone()),
                }
            }
        };
        self.done.insert(id, placed.clone());
        placed
    }

    /// What is known of the rows of a node, over its columns.
    fn facts_of(&self, id: NodeId) -> Vec<Scalar> {
        let Operation::Scan { relation, fields } = &self.get(id).node.operation else { return Vec::new() };
        let stored: Vec<usize> = fields.iter().copied().map_while(Field::stored).collect();
        let is_in_sight = |fact: &Scalar| Scalar::columns_in([fact]).iter().all(|column| stored.contains(column));
        (self.facts)(*relation).into_iter().filter(is_in_sight).map(|fact| normal(&fact.narrowed(&stored)).1).collect()
    }

    fn map(&mut self, old: &Node, conditions: &[Scalar], outputs: &[Scalar]) -> Placed {
        let Placed { id: input, places } = self.rewrite(old.inputs[0]);
        let mut conditions = in_order(conditions.iter().map(|condition| condition.renumbered(&places)));
        let names: Vec<String> = self.columns(input).iter().map(|column| column.name.clone()).collect();
        let implied = take_implied(&mut conditions, &self.facts_of(input), self.columns(input));
        if (implied.is_none() || self.is_empty(input))
            && let Some(empty) = self.empty(old, &[input])
        {
            let tests = Vec::from_iter(conditions.iter().map(|condition| condition.display(&names))).join(" AND ");
            self.eliminated.extend(implied.is_none().then(|| format!("a branch that no row passes: {tests}")));
            return empty;
        }
        self.eliminated
            .extend(implied.iter().flatten().map(|it| format!("a condition that is implied: {}", it.display(&names))));

        let outputs: Vec<_> = outputs.iter().map(|output| normal(&output.renumbered(&places))).collect();
        if let Some(places) =
            outputs.iter().map(|(_, it)| it.as_column()).collect::<Option<_>>().filter(|_| conditions.is_empty())
        {
            return Placed { id: input, places };
        }
        let (picked, places) = arranged(&outputs, |(rank, output)| (output.as_column().is_none(), *rank));
        let outputs: Vec<Scalar> = picked.iter().map(|output| outputs[*output].1.clone()).collect();
        let named = |(output, column): (&Scalar, Column)| Column {
            name: crate::data::clip(&output.display(&names)).into(),
            ..column
        };
        let columns = outputs.iter().zip(pick(&old.columns, &picked)).map(named).collect();
        Placed { id: self.add(vec![input], Operation::Map { conditions, outputs }, columns), places }
    }

    fn join(&mut self, old: &Node, join: &Join) -> Placed {
        let rows = [LEFT, RIGHT].map(|side| self.old.node(old.inputs[side]).inputs[0]);
        // A float that is compared needs a column of its own, and an ASOF join breaks ties by its columns' order.
        let compared = join.keys.iter().map(|key| key.columns[LEFT]).chain(join.band.iter().map(|it| it.columns[LEFT]));
        let is_float = |column: usize| self.old.node(rows[LEFT]).columns[column].sql_type.arrow().is_floating();
        let is_rigid = join.matching == Matching::Nearest || compared.into_iter().any(is_float);
        let mut sides = rows.map(|old| match is_rigid {
            true => Placed { id: self.exactly(old), places: (0..self.old.node(old).columns.len()).collect() },
            false => self.only(old),
        });
        let shows = |side: usize| {
            !self.is_empty(sides[side].id) && (join.kind.shows_alone(side, false) || !self.is_empty(sides[1 - side].id))
        };
        if !shows(LEFT)
            && !shows(RIGHT)
            && let Some(empty) = self.empty(old, &[sides[LEFT].id, sides[RIGHT].id])
        {
            return empty;
        }

        let widths = sides.each_ref().map(|side| self.columns(side.id).len());
        let mut join = join.renumbered([&sides[LEFT].places, &sides[RIGHT].places], widths);
        let is_symmetric = join.kind == JoinKind::Inner && join.matching == Matching::All;
        if is_symmetric && self.get(sides[RIGHT].id).rank < self.get(sides[LEFT].id).rank {
            join = join.exchanged(widths);
            sides.reverse();
        }
        join.keys.sort_by_key(|key| (key.columns[RIGHT], key.columns[LEFT], key.nulls_match));
        join.keys.dedup();
        join.conditions = in_order(std::mem::take(&mut join.conditions).into_iter());
        let (picked, places) = arranged(&join.outputs, |output| *output);
        join.outputs = pick(&join.outputs, &picked);

        let inputs = [LEFT, RIGHT].map(|side| {
            let columns = self.columns(sides[side].id).to_vec();
            self.add(vec![sides[side].id], Operation::Shuffle { key: join.key_of(side) }, columns)
        });
        let all: Vec<&Column> = inputs.iter().flat_map(|input| self.columns(*input)).collect();
        let columns =
            join.outputs.iter().zip(picked).map(|(output, was)| all.get(*output).map_or(&old.columns[was], |it| it));
        let columns = columns.cloned().collect();
        Placed { id: self.add(inputs.into(), Operation::Join(join), columns), places }
    }

    /// All the nodes from the Combine to `old`, which is the Aggregate.
    fn aggregate(&mut self, old: &Node) -> Placed {
        let is_first = |node: &Node| matches!(node.operation, Operation::Combine { .. });
        let before = |node: &&Node| (!is_first(node)).then(|| self.old.node(node.inputs[0]));
        let chain: Vec<&Node> = std::iter::successors(Some(old), before).collect();
        let Node { inputs, operation: Operation::Combine { grouping, keys, slices }, .. } = chain[chain.len() - 1]
        else {
            unreachable!("the chain ends at a Combine")
        };
        let Placed { id: input, places } = self.rewrite(inputs[0]);
        if self.is_empty(input) && (!keys.is_empty() || slices.is_some()) {
            return self.in_place(old, Vec::new(), Operation::Empty);
        }

        let (keys, mut calls) = (pick(&places, keys), grouping.calls.clone());
        calls.iter_mut().flat_map(|call| &mut call.argument).for_each(|(column, _)| *column = places[*column]);
        let (picked_keys, key_places) = arranged(&keys, |key| *key);
        // `count(*)` has no argument, and so stays first.
        let (picked_calls, call_places) =
            arranged(&calls, |call| (call.argument.as_ref().map(|it| it.0), digest(call)));
        let grouping = Grouping { calls: pick(&calls, &picked_calls), ..grouping.clone() };
        let (edges, slices) = (2 * slices.iter().len(), slices.map(|(time, window)| (places[time], window)));
        let after = |first: usize| move |index: usize| first + index;
        let picked = (0..edges).chain(picked_keys.iter().copied().map(after(edges)));
        let picked: Vec<usize> = picked.chain(picked_calls.into_iter().map(after(edges + keys.len()))).collect();

        let combine = Operation::Combine { grouping: grouping.clone(), keys: pick(&keys, &picked_keys), slices };
        let mut id = self.add(vec![input], combine, Vec::new());
        for node in chain.iter().rev().skip(1) {
            let mut operation = node.operation.clone();
            if let Operation::Slide { grouping: own, .. } | Operation::Aggregate { grouping: own, .. } = &mut operation
            {
                own.clone_from(&grouping);
            }
            id =
                self.add(vec![id], operation, if node.id == old.id { pick(&old.columns, &picked) } else { Vec::new() });
        }
        let places = (0..edges).chain(key_places.into_iter().map(after(edges)));
        Placed { id, places: places.chain(call_places.into_iter().map(after(edges + picked_keys.len()))).collect() }
    }
}
