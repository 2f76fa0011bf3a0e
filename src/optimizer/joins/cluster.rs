//! Adjacent inner joins of a plan, taken apart into their inputs and conditions, and put together in another order.
//!
//! Only what can never fail is moved, so no order has an error that another lacks.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexSet;

use crate::data::Column;
use crate::plan::{Join, JoinKey, JoinKind, LEFT, Matching, Node, NodeId, Operation, Plan, RIGHT, Scalar};

/// Orders are found by trying every split of every set of inputs.
const INPUTS_MAX: usize = 10;

/// A bit for each input.
pub type Set = usize;

/// A place in [`Cluster::values`]. Conditions have these for their columns.
type Value = usize;

pub struct Cluster<'p> {
    plan: &'p Plan,
    pub root: NodeId,
    pub inputs: Vec<NodeId>,
    /// Each is an input, and an expression over it.
    values: IndexSet<(usize, Scalar)>,
    /// Values that are all equal.
    pub classes: Vec<BTreeSet<Value>>,
    /// Each with the inputs that it reads.
    pub conditions: Vec<(Set, Scalar)>,
    outputs: Vec<Value>,
    /// As they are now, each with the inputs on its sides.
    pub joins: Vec<(NodeId, [Set; 2])>,
}

fn is_movable(plan: &Plan, node: &Node) -> bool {
    let Operation::Join(join) = &node.operation else { return false };
    let columns: Vec<Column> = node.inputs.iter().flat_map(|input| plan.node(*input).columns.clone()).collect();
    let is_plain = |key: &JoinKey| !key.nulls_match && !columns[key.columns[LEFT]].sql_type.arrow().is_floating();
    (join.kind, &join.matching) == (JoinKind::Inner, &Matching::All)
        && join.band.is_none()
        && !join.keys.is_empty()
        && join.keys.iter().all(is_plain)
        && !join.conditions.iter().any(|condition| condition.can_fail_on(&columns))
}

impl<'p> Cluster<'p> {
    /// Those of three inputs or more.
    pub fn all_in(plan: &'p Plan) -> Vec<Self> {
        let mut uses = HashMap::<NodeId, usize>::new();
        plan.nodes.iter().flat_map(|node| &node.inputs).for_each(|input| *uses.entry(*input).or_default() += 1);
        let (mut clusters, mut taken) = (Vec::new(), BTreeSet::new());
        for root in plan.nodes.iter().rev().filter(|node| is_movable(plan, node)) {
            if taken.contains(&root.id) {
                continue;
            }
            let (inputs, values, classes, conditions, outputs, joins) = Default::default();
            let mut cluster = Self { plan, root: root.id, inputs, values, classes, conditions, outputs, joins };
            let whole = cluster.take_join(root, &uses, &mut (INPUTS_MAX - 2));
            taken.extend(cluster.joins.iter().map(|(join, _)| *join));
            clusters.extend(whole.filter(|_| cluster.inputs.len() > 2).map(|(_, outputs)| Self { outputs, ..cluster }));
        }
        clusters
    }

    /// The inputs beneath a join, and the value of each of its columns. `room` is for how many more joins.
    fn take_join(&mut self, node: &Node, uses: &HashMap<NodeId, usize>, room: &mut usize) -> Option<(Set, Vec<Value>)> {
        let Operation::Join(join) = &node.operation else { return None };
        let (left, left_values) = self.take_side(node.inputs[LEFT], uses, room)?;
        let (right, right_values) = self.take_side(node.inputs[RIGHT], uses, room)?;
        for key in &join.keys {
            let mut class = BTreeSet::from([left_values[key.columns[LEFT]], right_values[key.columns[RIGHT]]]);
            let joined: Vec<_> = self.classes.extract_if(.., |other| !other.is_disjoint(&class)).collect();
            class.extend(joined.into_iter().flatten());
            self.classes.push(class);
        }
        let values = [left_values, right_values].concat();
        self.take_conditions(&join.conditions, &values);
        self.joins.push((node.id, [left, right]));
        Some((left | right, join.outputs.iter().map(|column| values[*column]).collect()))
    }

    fn take_side(
        &mut self,
        shuffle: NodeId,
        uses: &HashMap<NodeId, usize>,
        room: &mut usize,
    ) -> Option<(Set, Vec<Value>)> {
        let rows = self.plan.node(self.plan.node(shuffle).inputs[0]);
        let (beneath, map) = match &rows.operation {
            Operation::Map { conditions, outputs } => (self.plan.node(rows.inputs[0]), Some((conditions, outputs))),
            _ => (rows, None),
        };
        let is_safe = |scalar: &Scalar| !scalar.can_fail_on(&beneath.columns);
        let is_part = *room > 0
            && is_movable(self.plan, beneath)
            && [shuffle, rows.id, beneath.id].iter().all(|id| uses[id] == 1)
            && map.is_none_or(|(conditions, outputs)| conditions.iter().chain(outputs).all(is_safe));
        if !is_part {
            let input = self.inputs.len();
            self.inputs.push(rows.id);
            let values =
                (0..rows.columns.len()).map(|column| self.values.insert_full((input, Scalar::Column(column))).0);
            return Some((1 << input, values.collect()));
        }
        *room -= 1;
        let (set, values) = self.take_join(beneath, uses, room)?;
        let Some((conditions, outputs)) = map else { return Some((set, values)) };
        self.take_conditions(conditions, &values);
        let computed = outputs.iter().map(|output| {
            let output = output.renumbered(&values);
            let input = Some(self.inputs_of(&output)).filter(|set| set.is_power_of_two())?.ilog2() as usize;
            let scalars: Vec<Scalar> = self.values.iter().map(|(_, scalar)| scalar.clone()).collect();
            Some(self.values.insert_full((input, output.substitute(&scalars))).0)
        });
        Some((set, computed.collect::<Option<_>>()?))
    }

    fn take_conditions(&mut self, conditions: &[Scalar], values: &[Value]) {
        for condition in conditions.iter().map(|condition| condition.renumbered(values)) {
            self.conditions.push((self.inputs_of(&condition), condition));
        }
    }

    fn inputs_of(&self, scalar: &Scalar) -> Set {
        self.inputs_with(Scalar::columns_in([scalar]))
    }

    pub fn inputs_with(&self, values: impl IntoIterator<Item = Value>) -> Set {
        values.into_iter().fold(0, |set, value| set | 1 << self.values[value].0)
    }

    fn column(&self, value: Value) -> Column {
        let (input, scalar) = &self.values[value];
        let columns = &self.plan.node(self.inputs[*input]).columns;
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        Column::new(scalar.display(&names), scalar.sql_type(columns))
    }

    /// Whether a condition is for the join of these sides to test.
    pub fn is_tested_by(reads: Set, sides: [Set; 2], all: Set) -> bool {
        // One that reads no input waits for the last join, and one that reads a single one for its first.
        let reads = if reads == 0 { all } else { reads };
        reads & !(sides[LEFT] | sides[RIGHT]) == 0
            && sides.iter().all(|side| reads & !side != 0 || side.is_power_of_two())
    }

    /// Replaces the root in `plan` by joins in which each set of inputs is split as `split` says.
    pub fn rebuild(&self, plan: &mut Plan, split: &dyn Fn(Set) -> Set, only_grows: &dyn Fn(Set) -> bool) {
        let last = self.write((1 << self.inputs.len()) - 1, &self.outputs, plan, (split, only_grows));
        let Node { inputs, operation, .. } = plan.node(last).clone();
        let root = plan.node_mut(self.root);
        (root.inputs, root.operation) = (inputs, operation);
    }

    /// Adds a node with the `wanted` values of the join of `set`.
    fn write(
        &self,
        set: Set,
        wanted: &[Value],
        plan: &mut Plan,
        how: (&dyn Fn(Set) -> Set, &dyn Fn(Set) -> bool),
    ) -> NodeId {
        let add = |plan: &mut Plan, inputs, operation, values: &[Value]| {
            let id = plan.output().id + 1;
            plan.nodes.push(Node {
                id,
                inputs,
                operation,
                columns: values.iter().map(|it| self.column(*it)).collect(),
            });
            id
        };
        if set.is_power_of_two() {
            let outputs = wanted.iter().map(|value| self.values[*value].1.clone()).collect();
            return add(
                plan,
                vec![self.inputs[set.ilog2() as usize]],
                Operation::Map { conditions: Vec::new(), outputs },
                wanted,
            );
        }
        let (sides, all) = ([how.0(set), set ^ how.0(set)], (1 << self.inputs.len()) - 1);
        let mut pairs = Vec::new();
        for class in &self.classes {
            // A join has made a side's values equal, if they come from two inputs. Those of one input are all keys.
            let [left, right] = sides.map(|side| {
                let own: Vec<Value> = class.iter().copied().filter(|it| self.inputs_with([*it]) & side != 0).collect();
                let is_equated = !self.inputs_with(own.iter().copied()).is_power_of_two();
                Vec::from_iter(own.into_iter().take(if is_equated { 1 } else { usize::MAX }))
            });
            if let (Some(first_left), Some(first_right)) = (left.first(), right.first()) {
                pairs.extend(left.iter().map(|value| [*value, *first_right]));
                pairs.extend(right[1..].iter().map(|value| [*first_left, *value]));
            }
        }
        let conditions =
            || self.conditions.iter().filter(|(reads, _)| Self::is_tested_by(*reads, sides, all)).map(|it| &it.1);
        let used: BTreeSet<Value> =
            wanted.iter().chain(pairs.iter().flatten()).copied().chain(Scalar::columns_in(conditions())).collect();
        let values =
            sides.map(|side| Vec::from_iter(used.iter().copied().filter(|it| self.inputs_with([*it]) & side != 0)));
        let mut places = vec![0; self.values.len()];
        values.iter().flatten().zip(0..).for_each(|(value, place)| places[*value] = place);

        let key = |[left, right]: &[Value; 2]| JoinKey {
            columns: [places[*left], places[*right] - values[LEFT].len()],
            nulls_match: false,
        };
        let join = Join {
            kind: JoinKind::Inner,
            matching: Matching::All,
            keys: pairs.iter().map(key).collect(),
            band: None,
            conditions: conditions().map(|condition| condition.renumbered(&places)).collect(),
            outputs: wanted.iter().map(|value| places[*value]).collect(),
            backlogs: sides.map(|side| how.1(side) && !pairs.is_empty()),
            indexed: [None, None],
        };
        let inputs = [LEFT, RIGHT].map(|side| {
            let rows = self.write(sides[side], &values[side], plan, how);
            add(plan, vec![rows], Operation::Shuffle { key: join.key_of(side) }, &values[side])
        });
        add(plan, inputs.into(), Operation::Join(join), wanted)
    }
}
