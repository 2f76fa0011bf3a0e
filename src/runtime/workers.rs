//! All the workers of a lane, at rest between two rounds. Whatever is done to this node's graphs is done to the others' too.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::MutexGuard;

use super::afar::News;
use super::bounds::Halted;
use super::host::Share;
use super::pass::Envelope;
use super::rounds::{Report, Shared, by_view};
use super::step::Briefing;
use super::{Graph, Halts, Lane, Step, StoreId, store_id};
use crate::cluster::{Call, Handle};
use crate::error::Result;
use crate::operators::Watermarks;
use crate::plan::{GraphEdit, Meter, NodeId, Operation, VertexId};
use crate::state::{Pool, Store};

/// The state of one view's operators, by worker.
pub type Stores = Vec<OfWorker>;
type OfWorker = HashMap<StoreId, Handle<Store>>;

/// The vertices that have one view's state, each with its node in the view's plan.
pub type Stateful = Vec<(NodeId, VertexId)>;

/// With what new operators go on from.
type Edits = (Vec<GraphEdit>, Option<(Stores, Watermarks)>);
type Edited = (Result<()>, News);

const EDIT: Call<Arc<Pool>, (Handle<Lane>, Edits), Edited> =
    Call::new("edit a graph", |pool, (lane, (edits, resumed))| {
        let mut workers = lane.here().at_rest();
        let outcome = workers.edit_here(&edits, resumed.as_ref().map(|(stores, at)| (&stores[..], at)), pool);
        (outcome, workers.news())
    });

const STORES: Call<(), (Handle<Lane>, Vec<Stateful>), Vec<Stores>> =
    Call::new("list stores", |(), (lane, views)| lane.here().at_rest().stores(&views));

/// A stage of a step, the vertices that are to be drained, what earlier stages have sent, and the views that are halted.
type Stage = (Briefing, usize, Vec<VertexId>, Vec<Envelope>, Halted);
type Staged = (Vec<Envelope>, Report, News);

const STAGE: Call<(), (Handle<Lane>, Stage), Staged> =
    Call::new("run a stage", |(), (lane, (briefing, stage, draining, arrived, halted))| {
        let (mut workers, mut share) = (lane.here().at_rest(), Share::default());
        workers.halts().set(halted);
        arrived.into_iter().for_each(|envelope| share.file(envelope));
        workers.run_stage(&mut share, &briefing.into(), stage, &draining);
        (share.take_for(.., stage + 1..), share.report, News { halted: workers.halts().all(), ..workers.news() })
    });

pub(super) fn serve(pool: &Arc<Pool>) {
    EDIT.serve(pool.clone());
    STORES.serve(());
    STAGE.serve(());
}

pub struct Workers<'a> {
    /// This node's.
    graphs: Vec<MutexGuard<'a, Graph>>,
    parts: Vec<Handle<Lane>>,
    /// The streams' watermarks as of the last step.
    pub watermarks: MutexGuard<'a, Watermarks>,
    lane: &'a Shared,
}

impl<'a> Workers<'a> {
    pub(super) fn of(lane: &'a Shared) -> Self {
        let graphs = lane.graphs.iter().map(|graph| graph.lock()).collect();
        Self { graphs, parts: lane.parts.lock().clone(), watermarks: lane.watermarks.lock(), lane }
    }

    pub fn halts(&self) -> &Halts {
        &self.lane.bounds.halts
    }

    /// New operators go on from `stores`, or without those have seen nothing. All the edits are made, even if one fails.
    pub fn edit(&mut self, edits: &[GraphEdit], stores: Option<&Stores>, pool: &Arc<Pool>) -> Result<()> {
        let removed = edits.iter().filter_map(|edit| if let GraphEdit::Remove(id) = edit { Some(*id) } else { None });
        self.drain(removed);
        for edit in edits {
            match edit {
                GraphEdit::Release(vertices) => self.release(vertices),
                GraphEdit::Rewind(stream, watermark_us) => drop(self.watermarks.insert(*stream, *watermark_us)),
                _ => {}
            }
        }
        let (threads, watermarks) = (self.graphs.len(), self.watermarks.clone());
        let on = |node: usize| stores.map(|all| all.chunks(threads).nth(node).unwrap_or_default());
        let ask = |part: &Handle<Lane>| {
            let resumed = on(part.node()).map(|own| (own.to_vec(), watermarks.clone()));
            (part.node(), EDIT.send(part.node(), &(part.clone(), (edits.to_vec(), resumed))))
        };
        let asked = Vec::from_iter(self.parts.iter().filter(|_| !edits.is_empty()).map(ask));
        let mut outcome = self.edit_here(edits, on(0).map(|own| (own, &watermarks)), pool);
        for (node, answer) in asked {
            let (theirs, news) = answer.wait();
            self.lane.hear(node, news);
            outcome = outcome.and(theirs);
        }
        outcome
    }

    fn edit_here(
        &mut self,
        edits: &[GraphEdit],
        resumed: Option<(&[OfWorker], &Watermarks)>,
        pool: &Arc<Pool>,
    ) -> Result<()> {
        let ((stores, resumed_at), mut outcome) = (resumed.unzip(), Ok(()));
        for (worker, graph) in self.graphs.iter_mut().enumerate() {
            // The operator that had the store may go on working for another view.
            let store = |id| {
                stores.and_then(|it| it.get(worker)?.get(&id)).map_or_else(|| Store::new(pool), |it| it.here().fork())
            };
            edits.iter().for_each(|edit| {
                outcome = std::mem::replace(&mut outcome, Ok(())).and(graph.edit(edit, &store, resumed_at))
            });
        }
        outcome
    }

    fn news(&mut self) -> News {
        let mut news = News::default();
        self.graphs.iter_mut().for_each(|graph| news.add(graph));
        news
    }

    /// For each of some views. They are the operators' own, and go on changing with them.
    pub fn stores(&self, views: &[Stateful]) -> Vec<Stores> {
        let asked = Vec::from_iter(self.parts.iter().map(|it| STORES.send(it.node(), &(it.clone(), views.to_vec()))));
        let of_worker = |graph: &Graph, view: &Stateful| {
            let of_node = |(node, vertex): &(NodeId, VertexId)| {
                let numbered = graph.stores(*vertex).into_iter().zip(0..);
                Vec::from_iter(numbered.map(|(store, number)| (store_id(*node, number), Handle::new(store.clone()))))
            };
            view.iter().flat_map(of_node).collect()
        };
        let of_view = |view| self.graphs.iter().map(|graph| of_worker(graph, view)).collect();
        let mut all: Vec<Stores> = views.iter().map(of_view).collect();
        for answer in asked {
            all.iter_mut().zip(answer.wait()).for_each(|(all, theirs)| all.extend(theirs));
        }
        all
    }

    /// What the vertices have done since this or [`Lane::take_meters`] was last called.
    pub fn take_meters(&mut self) -> Vec<(VertexId, Meter)> {
        self.graphs.iter_mut().flat_map(|graph| graph.take_meters()).chain(self.lane.take_meters_heard()).collect()
    }

    /// The time from which a step would change something, with rows or without.
    pub fn due_us(&self) -> Option<i64> {
        let afar = self.lane.heard.lock().iter().filter_map(|news| news.due_us).min();
        self.graphs.iter().filter_map(|graph| graph.due_us()).chain(afar).min()
    }

    /// Has `vertices` pass on what they hold back, so that it is in the stores. That changes no view.
    pub fn drain(&mut self, vertices: impl Iterator<Item = VertexId>) {
        let holds = |id: &VertexId| matches!(self.graphs[0].nodes[id].vertex.operation, Operation::Family(_));
        let holding: Vec<VertexId> = vertices.filter(holds).collect();
        self.release(&holding);
    }

    fn release(&mut self, holding: &[VertexId]) {
        if !holding.is_empty() {
            self.run_draining(&Step::moving(Watermarks::new()), holding.to_vec());
        }
    }

    /// Runs a step that moves no watermark, on this thread.
    pub fn run(&mut self, step: &Step) {
        self.run_draining(step, Vec::new());
    }

    /// This may be one of timely's threads, so what is exchanged goes with the calls.
    fn run_draining(&mut self, step: &Step, mut draining: Vec<VertexId>) {
        let (mut share, mut reports, threads) = (Share::default(), Vec::new(), self.graphs.len());
        for stage in 0..=self.graphs[0].last_stage() {
            let ask = |part: &Handle<Lane>| {
                let node = part.node();
                let arrived = share.take_for(node * threads..(node + 1) * threads, stage..=stage);
                (
                    node,
                    STAGE.send(
                        node,
                        &(part.clone(), (step.briefing(node), stage, draining.clone(), arrived, self.halts().all())),
                    ),
                )
            };
            let asked = Vec::from_iter(self.parts.iter().map(ask));
            self.run_stage(&mut share, step, stage, &std::mem::take(&mut draining));
            for (node, answer) in asked {
                let (sent, report, news) = answer.wait();
                sent.into_iter().for_each(|envelope| share.file(envelope));
                reports.push(report);
                self.lane.hear(node, news);
            }
        }
        let produced = [share.report].into_iter().chain(reports).flat_map(|report| report.produced);
        let produced = by_view(produced, 1).remove(0);
        self.lane.sink.iter().zip([produced]).for_each(|(sink, produced)| sink.step_done(step, produced));
    }

    fn run_stage(&mut self, share: &mut Share, step: &Step, stage: usize, draining: &[VertexId]) {
        self.graphs.iter_mut().for_each(|graph| graph.draining.extend(draining));
        share.run_stage(&mut self.graphs, std::slice::from_ref(step), stage);
    }
}
