//! The one timely operator of a worker, which holds its share of the graph.
//!
//! Its output loops back to its input through an exchange, and a timestamp is `round << 16 | stage`. A
//! worker runs a stage for all the steps of a round, sends what is for other workers, and moves its
//! capability on. The next stage may start when the input frontier has passed it, for then every
//! worker has finished the last one and all that they sent has arrived. So a backlog of small commits
//! costs one wait a stage, not one a commit.
//!
//! For a few rows, those waits and the waking of threads would cost several times the work. So one worker
//! runs such a round *solo*, on every share in turn, and no timestamp moves. A cluster has no such rounds.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use timely::Bincode;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::{ConnectLoop, Feedback};
use timely::scheduling::SyncActivator;
use timely::worker::Worker;

use super::afar::Letter;
use super::pass::{Envelope, Pass};
use super::rounds::{Next, Report, Round, Shared};
use super::{Graph, Step};
use crate::cluster;
use crate::error::AbortOnPanic;

const STAGE_BITS: u32 = 16;
const STAGE_MASK: u64 = (1 << STAGE_BITS) - 1;

/// What timely exchanges. It would write an envelope twice, the first time for its length.
#[derive(Clone, Serialize, Deserialize)]
enum Parcel {
    Sealed(usize, ByteBuf),
    /// For a worker of the same node.
    #[serde(skip)]
    Open(Envelope),
}

impl Parcel {
    fn worker(&self) -> u64 {
        let (Self::Sealed(worker, _) | Self::Open(Envelope { worker, .. })) = self;
        *worker as u64
    }

    fn open(self) -> Envelope {
        match self {
            Self::Sealed(_, bytes) => cluster::decode(&bytes),
            Self::Open(envelope) => envelope,
        }
    }
}

/// What a worker has in hand during a round.
#[derive(Default)]
pub(super) struct Share {
    /// By stage, worker and step.
    inbox: BTreeMap<(usize, usize, usize), Vec<Envelope>>,
    pub report: Report,
}

impl Share {
    pub fn file(&mut self, envelope: Envelope) {
        self.inbox.entry((envelope.stage, envelope.worker, envelope.step)).or_default().push(envelope);
    }

    pub fn take_for(&mut self, workers: impl RangeBounds<usize>, stages: impl RangeBounds<usize>) -> Vec<Envelope> {
        let taken =
            self.inbox.extract_if(.., |(stage, worker, _), _| workers.contains(worker) && stages.contains(stage));
        taken.flat_map(|(_, envelopes)| envelopes).collect()
    }

    /// Runs one stage of every step, and returns what is for later stages.
    fn run(&mut self, graph: &mut Graph, steps: &[Step], stage: usize) -> Vec<Envelope> {
        let (started, mut outbox, halts) = (Instant::now(), Vec::new(), graph.bounds.halts.clone());
        for (number, step) in steps.iter().enumerate() {
            let arrived = self.inbox.remove(&(stage, graph.worker, number)).unwrap_or_default().into_iter();
            let (outbox, Report { produced, load, .. }) = (&mut outbox, &mut self.report);
            let (halts, cancelled) = (&*halts, step.cancelled.as_deref());
            let mut pass = Pass { stage, step: number, outbox, produced, load, halts, cancelled, reading: None };
            graph.run(step, arrived, &mut pass);
        }
        let busy = started.elapsed();
        (graph.busy, self.report.busy) = (graph.busy + busy, self.report.busy + busy);
        outbox
    }

    /// The same on each of `graphs` in turn.
    pub fn run_stage(&mut self, graphs: &mut [MutexGuard<Graph>], steps: &[Step], stage: usize) {
        for graph in graphs.iter_mut() {
            self.run(graph, steps, stage).into_iter().for_each(|envelope| self.file(envelope));
        }
    }

    fn run_solo(&mut self, graphs: &mut [MutexGuard<Graph>], steps: &[Step]) {
        (0..=graphs[0].last_stage()).for_each(|stage| self.run_stage(graphs, steps, stage));
    }
}

/// Builds the worker's dataflow, and returns what wakes it from another thread.
pub fn install(worker: &mut Worker, lane: Weak<Shared>) -> SyncActivator {
    let threads = worker.peers() / cluster::nodes();
    let (own, index) = (worker.index(), worker.index() % threads);
    let address = worker.dataflow::<u64, _, _>(|scope| {
        let (handle, looped) = scope.feedback::<Vec<Parcel>>(1);
        let mut builder = OperatorBuilder::new("Host".into(), scope);
        let address = builder.operator_info().address;
        let mut input = builder.new_input(looped, Exchange::new(Parcel::worker));
        let (mut output, sent) = builder.new_output::<Vec<Parcel>>();
        sent.connect_loop(handle);
        let (mut posts, mut letters) =
            scope.worker().allocate::<Bincode<ByteBuf>>(scope.worker().new_identifier(), address.clone());
        let mut post = move |node: usize, letter: Letter| {
            posts[node * threads].send(ByteBuf::from(cluster::encode(&letter)).into())
        };

        builder.build(move |mut capabilities| {
            let mut capability = capabilities.pop();
            let mut round: Option<Arc<Round>> = None;
            // A worker that is ahead can send for a stage, though not for a round, that this one has not reached.
            let mut share = Share::default();
            move |frontiers| {
                let _guard = AbortOnPanic;
                input.for_each(|_, parcels| parcels.drain(..).for_each(|parcel| share.file(parcel.open())));
                let Some(lane) = lane.upgrade() else { return capability = None };
                while let Some(letter) = letters.recv() {
                    lane.read(cluster::decode(&letter), &mut post);
                }
                while let Some(held) = &mut capability {
                    let time = *held.time();
                    let stage = (time & STAGE_MASK) as usize;
                    let current = match (&round, stage) {
                        (Some(_), _) if frontiers[0].less_equal(&time) => return,
                        (Some(round), _) => round.clone(),
                        (None, _) => match lane.next_for(index) {
                            Next::Round(next) if next.is_solo => {
                                share.run_solo(&mut Vec::from_iter(lane.graphs.iter().map(Mutex::lock)), &next.steps);
                                lane.finish(next, vec![std::mem::take(&mut share.report)], &mut post);
                                continue;
                            }
                            Next::Round(next) => {
                                next.announce(&lane, &mut post);
                                round.insert(next).clone()
                            }
                            Next::Wait => return,
                            Next::Stop => return capability = None,
                        },
                    };

                    let mut graph = lane.graphs[index].lock();
                    let mut outbox = share.run(&mut graph, &current.steps, stage);
                    let finished = stage == graph.last_stage();
                    drop(graph);

                    outbox.extract_if(.., |envelope| envelope.worker == own).for_each(|own| share.file(own));
                    // Each in a message of its own, which is on its way while the next is written.
                    for envelope in outbox.extract_if(.., |envelope| envelope.worker / threads != cluster::node()) {
                        let sealed = Parcel::Sealed(envelope.worker, cluster::encode(&envelope).into());
                        output.activate().give(held, &mut vec![sealed]);
                    }
                    output.activate().give(held, &mut outbox.into_iter().map(Parcel::Open).collect());
                    held.downgrade(&if finished { (time | STAGE_MASK) + 1 } else { time + 1 });
                    if finished {
                        round = None;
                        lane.finish(current, vec![std::mem::take(&mut share.report)], &mut post);
                    }
                }
            }
        });
        address
    });
    worker.sync_activator_for(address.to_vec())
}
