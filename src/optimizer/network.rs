//! The graph of one lane, as data. Every change to it returns the edits that make the workers' graphs follow.
//!
//! No two vertices are equal, save where one is broken. A vertex lives for as long as some view has it.
//!
//! A view comes with state of its own. Where a vertex is running already, that state is not used: the two have seen the
//! same input, or they would not be equal.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use hashbrown::HashMap;
use indexmap::IndexSet;

use super::fans::{Fans, Site};
use super::indexes::{Probe, Rows};
use super::layout::{Layout, lay_out};
use super::rates::{Rate, Rates};
use crate::plan::{GraphEdit, Meter, NodeId, Operation, Origins, Place, Plan, RelationId, Vertex, VertexId};

/// How a view is run. A checkpoint keeps it with the view's state.
#[derive(Clone, Debug)]
pub struct Running {
    /// At first the definition's.
    pub plan: Arc<Plan>,
    pub origins: Origins,
    /// It shares nothing.
    pub is_private: bool,
    /// By join: [`Meter::sizes`].
    pub sizes: BTreeMap<NodeId, [i64; 3]>,
}

pub(super) struct Entry {
    pub vertex: Arc<Vertex>,
    pub views: BTreeSet<RelationId>,
    /// But for fans.
    pub consumers: IndexSet<VertexId>,
    pub rates: Rates,
    /// The fan that gives it its rows or does its work.
    pub fan: Option<VertexId>,
    /// Of its conditions.
    pub order: Vec<usize>,
}

pub(super) struct View {
    pub running: Running,
    /// By piece of its layout.
    pub vertices: Vec<VertexId>,
    /// Those with stores, and the node that each is.
    pub stateful: Vec<(NodeId, VertexId)>,
    pub probes: Vec<Probe>,
}

#[derive(Default)]
pub struct Network {
    pub(super) entries: HashMap<VertexId, Entry>,
    known: HashMap<Arc<Vertex>, VertexId>,
    last_id: VertexId,
    pub(super) views: HashMap<RelationId, View>,
    /// But for those of fans.
    pub(super) scans: HashMap<RelationId, IndexSet<VertexId>>,
    pub(super) probers: HashMap<Rows, BTreeSet<RelationId>>,
    pub(super) fans: Fans,
    /// The vertices that have done anything since the last review.
    active: IndexSet<VertexId>,
}

/// Takes `item` out of the set under `key`, and the set out of `map` if that empties it.
fn forget<K: std::hash::Hash + Eq, S>(map: &mut HashMap<K, S>, key: &K, take: impl FnOnce(&mut S) -> bool) {
    if map.get_mut(key).is_some_and(take) {
        map.remove(key);
    }
}

impl Network {
    /// Its vertices are numbered from after `id`, so that those of two lanes can be told apart.
    pub fn numbered_after(id: VertexId) -> Self {
        Self { last_id: id, ..Self::default() }
    }

    pub fn views(&self) -> impl Iterator<Item = RelationId> {
        self.views.keys().copied()
    }

    pub(super) fn lay_out(&self, view: RelationId, running: &Running) -> Layout {
        lay_out(view, running, &|view| self.place_of(view))
    }

    /// Of the vertex that gives a view's changes.
    pub fn place_of(&self, view: RelationId) -> Option<Place> {
        Some(self.entries[self.views.get(&view)?.vertices.last()?].vertex.place)
    }

    /// For each piece, the vertex that is equal to it.
    pub(super) fn twins(&self, layout: &Layout) -> Vec<Option<VertexId>> {
        let mut twins: Vec<Option<VertexId>> = Vec::new();
        for piece in &layout.pieces {
            let inputs = piece.vertex.inputs.iter().map(|input| twins[*input as usize]).collect::<Option<_>>();
            twins.push(inputs.and_then(|inputs| self.known.get(&Vertex { inputs, ..piece.vertex.clone() }).copied()));
        }
        twins
    }

    /// Adds a view, or changes how it is run. No vertex is shared whose views are all no longer `sound`.
    pub fn attach(&mut self, view: RelationId, running: Running, sound: &dyn Fn(RelationId) -> bool) -> Vec<GraphEdit> {
        let (Layout { pieces, probes, .. }, mut edits) = (self.lay_out(view, &running), Vec::new());
        let old = self.release(view, &mut edits);
        let (mut vertices, mut stateful) = (Vec::<VertexId>::new(), Vec::new());
        for piece in pieces {
            let inputs = piece.vertex.inputs.iter().map(|input| vertices[*input as usize]).collect();
            let vertex = Vertex { inputs, ..piece.vertex };
            let is_usable = |id: &VertexId| {
                let views = &self.entries[id].views;
                views.is_empty() || views.iter().any(|other| *other == view || sound(*other))
            };
            let id = self.known.get(&vertex).copied().filter(is_usable).unwrap_or_else(|| {
                let sizes = piece.stores.and_then(|(node, _)| running.sizes.get(&node)).copied().unwrap_or_default();
                let id = self.add(vertex, piece.stores, sizes, &mut edits);
                self.list(id);
                id
            });
            self.unsettle(id, &mut edits);
            self.entry_mut(id).views.insert(view);
            let is_index = matches!(self.entries[&id].vertex.operation, Operation::Index { .. });
            stateful.extend(piece.stores.filter(|_| !is_index).map(|(node, _)| (node, id)));
            vertices.push(id);
        }
        edits.push(GraphEdit::Serve { vertices: vertices.clone(), views: vec![view], serves: true });
        edits.push(GraphEdit::Output(view, vertices.last().copied()));
        probes.iter().for_each(|probe| _ = self.probers.entry(probe.rows.clone()).or_default().insert(view));
        self.views.insert(view, View { running, vertices, stateful, probes });
        self.sweep(&old, &mut edits);
        edits
    }

    /// Removes a view, and the vertices that no other has.
    pub fn detach(&mut self, view: RelationId) -> Vec<GraphEdit> {
        let mut edits = Vec::new();
        let old = self.release(view, &mut edits);
        self.sweep(&old, &mut edits);
        edits
    }

    /// Forgets a view, and returns its vertices, which stay for now.
    fn release(&mut self, view: RelationId, edits: &mut Vec<GraphEdit>) -> Vec<VertexId> {
        let Some(View { vertices, probes, .. }) = self.views.remove(&view) else { return Vec::new() };
        for probe in &probes {
            forget(&mut self.probers, &probe.rows, |views| views.remove(&view) && views.is_empty());
        }
        for id in &vertices {
            self.unsettle(*id, edits);
            self.entry_mut(*id).views.remove(&view);
        }
        edits.push(GraphEdit::Output(view, None));
        edits.push(GraphEdit::Serve { vertices: vertices.clone(), views: vec![view], serves: false });
        vertices
    }

    fn sweep(&mut self, vertices: &[VertexId], edits: &mut Vec<GraphEdit>) {
        // A vertex is younger than its inputs.
        for id in BTreeSet::from_iter(vertices).into_iter().rev() {
            if self.entries[id].views.is_empty() {
                self.unlist(*id);
                self.remove(*id, edits);
            }
        }
    }

    pub(super) fn entry_mut(&mut self, id: VertexId) -> &mut Entry {
        self.entries.get_mut(&id).expect("a vertex is not named once it is gone")
    }

    pub(super) fn add(
        &mut self,
        vertex: Vertex,
        stores: Option<(NodeId, usize)>,
        sizes: [i64; 3],
        edits: &mut Vec<GraphEdit>,
    ) -> VertexId {
        self.last_id += 1;
        let (id, vertex) = (self.last_id, Arc::new(vertex));
        let (rates, order) =
            (Rates::new(Meter { sizes, ..Meter::default() }, Instant::now()), 0..vertex.operation.conditions().len());
        let (views, consumers) = Default::default();
        self.entries
            .insert(id, Entry { vertex: vertex.clone(), views, consumers, rates, fan: None, order: order.collect() });
        edits.push(GraphEdit::Add { id, vertex, stores });
        id
    }

    pub(super) fn remove(&mut self, id: VertexId, edits: &mut Vec<GraphEdit>) {
        self.entries.remove(&id);
        edits.push(GraphEdit::Remove(id));
    }

    /// Makes a vertex one that views can find.
    fn list(&mut self, id: VertexId) {
        let vertex = self.entries[&id].vertex.clone();
        vertex.inputs.iter().for_each(|input| _ = self.entry_mut(*input).consumers.insert(id));
        if let Operation::Scan { relation, .. } = vertex.operation {
            self.scans.entry(relation).or_default().insert(id);
        }
        self.known.insert(vertex, id);
    }

    fn unlist(&mut self, id: VertexId) {
        let vertex = self.entries[&id].vertex.clone();
        vertex.inputs.iter().for_each(|input| _ = self.entry_mut(*input).consumers.swap_remove(&id));
        if let Operation::Scan { relation, .. } = vertex.operation {
            forget(&mut self.scans, &relation, |scans| scans.swap_remove(&id) && scans.is_empty());
        }
        forget(&mut self.known, &vertex, |known| *known == id);
    }

    /// How a view is run now.
    pub fn running(&self, view: RelationId) -> Option<Running> {
        let View { running, stateful, .. } = self.views.get(&view)?;
        let sizes = stateful.iter().map(|(node, id)| (*node, self.entries[id].rates.total.sizes));
        Some(Running { sizes: sizes.filter(|(_, sizes)| *sizes != [0; 3]).collect(), ..running.clone() })
    }

    /// The vertices that have a view's stores, each with the node that those are filed under.
    pub fn stateful(&self, view: RelationId) -> &[(NodeId, VertexId)] {
        self.views.get(&view).map_or(&[], |view| &view.stateful)
    }

    /// All that work for a view, each once.
    pub fn vertices(&self, view: RelationId) -> BTreeSet<VertexId> {
        let own = self.views.get(&view).into_iter().flat_map(|view| &view.vertices);
        own.flat_map(|id| self.entries[id].fan.into_iter().chain([*id])).collect()
    }

    pub fn all_vertices(&self) -> Vec<VertexId> {
        self.entries.keys().copied().collect()
    }

    pub fn totals(&self) -> impl Iterator<Item = (VertexId, Meter)> {
        self.entries.iter().map(|(id, entry)| (*id, entry.rates.total))
    }

    /// Those that may hold rows back.
    pub fn fans(&self) -> impl Iterator<Item = VertexId> {
        self.fans.vertices()
    }

    /// The views that scan `relation`.
    pub fn readers(&self, relation: RelationId) -> impl Iterator<Item = RelationId> {
        self.scans.get(&relation).into_iter().flatten().flat_map(|scan| self.entries[scan].views.iter().copied())
    }

    pub fn measure(&mut self, meters: impl IntoIterator<Item = (VertexId, Meter)>, now: Instant) {
        for (id, meter) in meters {
            if let Some(entry) = self.entries.get_mut(&id) {
                entry.rates.add(meter, now);
                self.active.insert(id);
            }
        }
    }

    /// The vertices that have done anything since this was last called.
    pub fn take_active(&mut self) -> Vec<VertexId> {
        self.active.drain(..).filter(|id| self.entries.contains_key(id)).collect()
    }

    /// The vertices that do any work, in order of age.
    pub fn operators(&self, now: Instant) -> Vec<Operator> {
        let mut outputs = HashMap::<VertexId, Vec<RelationId>>::new();
        for (view, last) in self.views.iter().filter_map(|(id, view)| Some((id, view.vertices.last()?))) {
            outputs.entry(self.doer(*last)).or_default().push(*view);
        }
        let working = self.entries.iter().filter(|(id, _)| !self.is_bypassed(**id));
        let describe = |(id, Entry { vertex, views, rates, order, .. }): (&VertexId, &Entry)| Operator {
            id: *id,
            vertex: vertex.clone(),
            views: views.iter().copied().collect(),
            rate: rates.rate(now),
            selectivity: rates.selectivity(),
            total: rates.total,
            order: order.clone(),
            inputs: self.feeders(*id, now),
            outputs: outputs.remove(id).unwrap_or_default(),
        };
        let mut operators: Vec<Operator> = working.map(describe).collect();
        operators.sort_unstable_by_key(|operator| operator.id);
        operators
    }

    /// The vertex itself, or the fan that does its work.
    fn doer(&self, id: VertexId) -> VertexId {
        self.entries[&id].fan.filter(|_| self.is_bypassed(id)).unwrap_or(id)
    }

    /// Where a working vertex really gets its rows, and how many a second from each.
    fn feeders(&self, id: VertexId, now: Instant) -> Vec<(VertexId, f64)> {
        let Entry { vertex, fan, rates, .. } = &self.entries[&id];
        let rate = |input: &VertexId| match vertex.inputs.len() {
            1 => rates.rate(now).all_rows_in(),
            _ => self.entries[input].rates.rate(now).rows_out,
        };
        vertex.inputs.iter().map(|input| (fan.unwrap_or_else(|| self.doer(*input)), rate(input))).collect()
    }

    /// Whether a fan does all of its work.
    pub(super) fn is_bypassed(&self, id: VertexId) -> bool {
        let Entry { vertex, views, consumers, fan, .. } = &self.entries[&id];
        if let Site::Relation(_) = self.site_of(id) {
            let is_output = || views.iter().any(|view| self.views[view].vertices.last() == Some(&id));
            return !consumers.is_empty() && consumers.iter().all(|it| self.entries[it].fan.is_some()) && !is_output();
        }
        vertex.operation.fan().is_none()
            && fan.is_some_and(|fan| {
                matches!(self.entries[&fan].vertex.operation, Operation::Family(_) | Operation::Sample(_))
            })
    }
}

/// A vertex as `weir.operators` shows it.
#[derive(Clone)]
pub struct Operator {
    pub id: VertexId,
    pub vertex: Arc<Vertex>,
    pub views: Vec<RelationId>,
    pub rate: Rate,
    pub selectivity: Option<f64>,
    pub total: Meter,
    /// Of its conditions.
    pub order: Vec<usize>,
    /// Each with its rows a second.
    pub inputs: Vec<(VertexId, f64)>,
    /// The views whose changes it gives.
    pub outputs: Vec<RelationId>,
}
