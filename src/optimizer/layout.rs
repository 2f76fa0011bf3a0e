//! A view's plan as vertices, before any is shared.
//!
//! A scan reads only the columns that its Map uses, and no exchange is made of rows that are on the right workers
//! already. A join's side that is indexed gets the index as a vertex of its own.

use std::collections::{BTreeSet, HashMap};

use recursive::recursive;

use super::Running;
use super::indexes::Probe;
use crate::data::{Column, SqlType};
use crate::plan::{
    Field, Join, JoinKind, LEFT, Naming, Node, NodeId, Operation, Origin, Origins, Place, RIGHT, RelationId, Scalar,
    Vertex, VertexId,
};

#[derive(Default)]
pub struct Layout {
    /// Each after its inputs, which are numbered by their places here. The last gives the view's changes.
    pub pieces: Vec<Piece>,
    pub probes: Vec<Probe>,
    pub eliminated: Vec<String>,
}

pub struct Piece {
    pub vertex: Vertex,
    /// The node whose stores it has, and the number of the first.
    pub stores: Option<(NodeId, usize)>,
    pub relations: BTreeSet<RelationId>,
    /// It is a Shed, or comes after one.
    lacks_rows: bool,
    /// Lists of columns, by each of which its rows are on the workers that an exchange would send them to.
    spreads: Vec<Vec<usize>>,
}

/// `place_of` has the last vertex of each view that is in the same lane.
pub fn lay_out(view: RelationId, running: &Running, place_of: &dyn Fn(RelationId) -> Option<Place>) -> Layout {
    let mut writer = Writer { view, running, place_of, done: HashMap::new(), layout: Layout::default() };
    writer.piece(running.plan.output().id);
    writer.layout
}

struct Writer<'a> {
    view: RelationId,
    running: &'a Running,
    place_of: &'a dyn Fn(RelationId) -> Option<Place>,
    done: HashMap<NodeId, usize>,
    layout: Layout,
}

impl Writer<'_> {
    #[recursive]
    fn piece(&mut self, id: NodeId) -> usize {
        if let Some(piece) = self.done.get(&id) {
            return *piece;
        }
        let plan = &self.running.plan;
        let node = plan.node(id);
        let piece = match (&node.operation, node.inputs.first().map(|input| &plan.node(*input).operation)) {
            (Operation::Map { conditions, outputs }, Some(Operation::Scan { relation, fields })) => {
                self.map_of_scan(node, (conditions, outputs), (*relation, fields))
            }
            (Operation::Join(join), _) => self.join(node, join),
            (operation, _) => {
                let inputs: Vec<usize> = node.inputs.iter().map(|input| self.piece(*input)).collect();
                self.unless_needless(node, operation.clone(), &inputs)
            }
        };
        self.done.insert(id, piece);
        piece
    }

    fn unless_needless(&mut self, node: &Node, mut operation: Operation, inputs: &[usize]) -> usize {
        let is_spread = |piece: usize, key: &Vec<usize>| self.layout.pieces[piece].spreads.contains(key);
        let (rows, key) = match (&operation, inputs.first().map(|input| &self.layout.pieces[*input].vertex)) {
            (Operation::Shuffle { key }, _) if is_spread(inputs[0], key) => (inputs[0], key.clone()),
            (Operation::Exchange, Some(Vertex { operation: Operation::Combine { keys, .. }, inputs, .. }))
                if is_spread(inputs[0] as usize, keys) =>
            {
                (inputs[0] as usize, keys.clone())
            }
            _ => return self.add(operation, inputs, node.columns.clone(), Some(node)),
        };
        let names = key.iter().map(|column| self.layout.pieces[rows].vertex.columns[*column].name.as_str());
        self.layout.eliminated.push(format!("a repeated exchange by [{}]", Vec::from_iter(names).join(", ")));
        if operation != Operation::Exchange {
            return rows;
        }
        // Partials still need a vertex to be sent to.
        operation = Operation::Union;
        self.add(operation, inputs, Vec::new(), Some(node))
    }

    fn map_of_scan(
        &mut self,
        node: &Node,
        (conditions, outputs): (&[Scalar], &[Scalar]),
        (relation, fields): (RelationId, &[Field]),
    ) -> usize {
        let whole: Naming =
            fields.iter().copied().zip(self.running.plan.node(node.inputs[0]).columns.clone()).collect();
        let (used, columns) =
            (Scalar::columns_in(conditions.iter().chain(outputs)), &self.running.plan.node(node.inputs[0]).columns);
        let names_rows = conditions.iter().chain(outputs).any(|scalar| scalar.can_fail_on(columns));
        // A view's changes come with all their columns, and cannot be read again.
        if used.len() == fields.len() || (names_rows && (self.place_of)(relation).is_some()) {
            let scan = self.piece(node.inputs[0]);
            return self.add(node.operation.clone(), &[scan], node.columns.clone(), None);
        }
        let number = names_rows.then(|| (Field::Row, Column::new("", SqlType::Integer)));
        let scan = self.scan(relation, used.iter().map(|column| whole[*column].clone()).chain(number));
        let [conditions, outputs] = [conditions, outputs].map(|all| all.iter().map(|it| it.narrowed(&used)).collect());
        let map = self.add(Operation::Map { conditions, outputs }, &[scan], node.columns.clone(), None);
        self.layout.pieces[map].vertex.naming = names_rows.then_some(whole);
        map
    }

    fn scan(&mut self, relation: RelationId, columns: impl Iterator<Item = (Field, Column)>) -> usize {
        let (fields, columns) = columns.unzip();
        self.add(Operation::Scan { relation, fields }, &[], columns, None)
    }

    fn join(&mut self, node: &Node, join: &Join) -> usize {
        let plan = &self.running.plan;
        let mut places = [LEFT, RIGHT].map(|side| Vec::from_iter(0..plan.node(node.inputs[side]).columns.len()));
        let mut inputs = [LEFT, RIGHT].map(|side| {
            let Some(((relation, fields), kept)) = Probe::scan_of(plan, node, side).zip(join.indexed[side].as_ref())
            else {
                return self.piece(node.inputs[side]);
            };
            places[side] = fields.iter().map(|field| kept.partition_point(|(other, _)| other < field)).collect();
            let (scan, key) = (self.scan(relation, kept.iter().cloned()), join.key_of(side));
            let key = key.into_iter().map(|column| places[side][column]).collect();
            self.add(Operation::Shuffle { key }, &[scan], self.layout.pieces[scan].vertex.columns.clone(), None)
        });
        let sides = inputs.map(|input| &self.layout.pieces[input]);
        let depth = sides[LEFT].vertex.place.depth.max(sides[RIGHT].vertex.place.depth);
        let widened = join.renumbered([&places[LEFT], &places[RIGHT]], sides.map(|side| side.vertex.columns.len()));
        let probes = [LEFT, RIGHT].map(|side| Probe::of(self.running, node, side, depth, &sides[1 - side].relations));

        for side in [LEFT, RIGHT].into_iter().filter(|side| join.indexed[*side].is_some()) {
            let index = Operation::Index { key: widened.key_of(side), required: widened.required_of(side) };
            let columns = self.layout.pieces[inputs[side]].vertex.columns.clone();
            inputs[side] = self.add(index, &[inputs[side]], columns, None);
            let piece = &mut self.layout.pieces[inputs[side]];
            // A round runs each stage for all its steps, so in an earlier stage the index would be ahead of its joins.
            (piece.vertex.place.depth, piece.stores) = (depth, Some((node.id, side)));
        }
        let piece = self.add(Operation::Join(widened), &inputs, node.columns.clone(), Some(node));
        self.layout.probes.extend(probes.into_iter().flatten().map(|probe| Probe { piece, ..probe }));
        piece
    }

    fn add(&mut self, operation: Operation, inputs: &[usize], columns: Vec<Column>, node: Option<&Node>) -> usize {
        let before: Vec<&Piece> = inputs.iter().map(|input| &self.layout.pieces[*input]).collect();
        let mut relations: BTreeSet<RelationId> = before.iter().flat_map(|piece| &piece.relations).copied().collect();
        let mut above: Vec<Place> = before.iter().map(|piece| piece.vertex.place).collect();
        if let Operation::Scan { relation, .. } = operation {
            relations.insert(relation);
            above.extend((self.place_of)(relation));
        }
        let is_exchange = matches!(operation, Operation::Exchange | Operation::Shuffle { .. });
        let place = Place {
            depth: above.iter().map(|place| place.depth).max().unwrap_or(0) + usize::from(is_exchange),
            rank: above.iter().map(|place| place.rank + 1).max().unwrap_or(0),
        };
        let lacks_rows = matches!(operation, Operation::Shed(_)) || before.iter().any(|piece| piece.lacks_rows);
        // What is held back to a pace depends on when the view was made.
        let origins = match self.running.is_private || lacks_rows || matches!(operation, Operation::Pace { .. }) {
            true => Origins::from([(self.view, Origin::Own(self.view))]),
            false => {
                let own = self.running.origins.iter().filter(|(it, _)| operation.has_state() && relations.contains(it));
                own.map(|(relation, origin)| (*relation, *origin)).collect()
            }
        };
        let (spreads, stores) =
            (spreads(&operation, &before, &columns), node.filter(|_| operation.has_state()).map(|node| (node.id, 0)));
        let vertex = Vertex {
            inputs: inputs.iter().map(|input| *input as VertexId).collect(),
            input_columns: before.iter().map(|piece| piece.vertex.columns.clone()).collect(),
            naming: None,
            operation,
            columns,
            place,
            origins,
        };
        self.layout.pieces.push(Piece { vertex, stores, relations, lacks_rows, spreads });
        self.layout.pieces.len() - 1
    }
}

fn spreads(operation: &Operation, inputs: &[&Piece], columns: &[Column]) -> Vec<Vec<usize>> {
    let through = |keys: &[Vec<usize>], outputs: Vec<Option<usize>>| {
        let place = |column: &usize| outputs.iter().position(|output| *output == Some(*column));
        keys.iter().filter_map(|key| key.iter().map(place).collect()).collect()
    };
    match operation {
        Operation::Shuffle { key } => vec![key.clone()],
        Operation::Map { outputs, .. } => through(&inputs[0].spreads, outputs.iter().map(Scalar::as_column).collect()),
        Operation::Assign { .. } | Operation::Temporal { .. } | Operation::Prune { .. } => inputs[0].spreads.clone(),
        Operation::Aggregate { grouping, windowed } => {
            vec![(2 * windowed.iter().len()..columns.len() - grouping.calls.len()).collect()]
        }
        Operation::Sessions(it) if it.grouping.is_some() => vec![(2..2 + it.keys.len()).collect()],
        Operation::Sessions(_) | Operation::CountWindows { .. } => inputs[0].spreads.clone(),
        Operation::Top { sorting, .. } | Operation::Over { sorting, .. } => {
            through(std::slice::from_ref(&sorting.partition), sorting.kept.iter().copied().map(Some).collect())
        }
        Operation::Join(join) if join.kind != JoinKind::Full => {
            let right = join.key_of(RIGHT).into_iter().map(|column| inputs[LEFT].vertex.columns.len() + column);
            let keys = [join.key_of(LEFT), right.collect()];
            through(
                &keys[..1 + usize::from(join.kind == JoinKind::Inner)],
                join.outputs.iter().copied().map(Some).collect(),
            )
        }
        _ => Vec::new(),
    }
}
