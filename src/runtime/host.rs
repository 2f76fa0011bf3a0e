//! The one timely operator of a worker, which holds its share of the graph.
//!
//! Its output loops back to its input through an exchange, and a timestamp is `round << 16 | stage`. A
//! worker runs a stage for all the steps of a round, sends what is for other workers, and moves its
//! capability on. The next stage may start when the input frontier has passed it, for then every
//! worker has finished the last one and all that they sent has arrived. So a backlog of small commits
//! costs one wait a stage, not one a commit.
//!
//! For a few rows, those waits and the waking of threads would cost several times the work. So one worker
//! runs such a round *solo*, on every share in turn, and no timestamp moves.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::{ConnectLoop, Feedback};
use timely::scheduling::SyncActivator;
use timely::worker::Worker;

use super::lane::{Next, Report, Round, Shared};
use super::pass::{Envelope, Pass};
use super::{Graph, Step};
use crate::error::AbortOnPanic;

const STAGE_BITS: u32 = 16;
const STAGE_MASK: u64 = (1 << STAGE_BITS) - 1;

/// What a worker has in hand during a round.
#[derive(Default)]
pub(super) struct Share {
    /// By stage, worker and step.
    inbox: BTreeMap<(usize, usize, usize), Vec<Envelope>>,
    pub report: Report,
}

impl Share {
    fn file(&mut self, envelope: Envelope) {
        self.inbox.entry((envelope.stage, envelope.worker, envelope.step)).or_default().push(envelope);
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

    pub fn run_solo(&mut self, graphs: &mut [MutexGuard<Graph>], steps: &[Step]) {
        for stage in 0..=graphs[0].last_stage() {
            for graph in graphs.iter_mut() {
                self.run(graph, steps, stage).into_iter().for_each(|envelope| self.file(envelope));
            }
        }
    }
}

/// Builds the worker's dataflow, and returns what wakes it from another thread.
pub fn install(worker: &mut Worker, lane: Weak<Shared>) -> SyncActivator {
    let index = worker.index();
    let address = worker.dataflow::<u64, _, _>(|scope| {
        let (handle, looped) = scope.feedback::<Vec<Envelope>>(1);
        let mut builder = OperatorBuilder::new("Host".into(), scope);
        let address = builder.operator_info().address;
        let mut input = builder.new_input(looped, Exchange::new(|envelope: &Envelope| envelope.worker as u64));
        let (mut output, sent) = builder.new_output::<Vec<Envelope>>();
        sent.connect_loop(handle);

        builder.build(move |mut capabilities| {
            let mut capability = capabilities.pop();
            let mut round: Option<Arc<Round>> = None;
            // A worker that is ahead can send for a stage, though not for a round, that this one has not reached.
            let mut share = Share::default();
            move |frontiers| {
                let _guard = AbortOnPanic;
                input.for_each(|_, envelopes| envelopes.drain(..).for_each(|envelope| share.file(envelope)));
                let Some(lane) = lane.upgrade() else { return capability = None };
                while let Some(held) = &mut capability {
                    let time = *held.time();
                    let stage = (time & STAGE_MASK) as usize;
                    let current = match (&round, stage) {
                        (Some(_), _) if frontiers[0].less_equal(&time) => return,
                        (Some(round), _) => round.clone(),
                        (None, _) => match lane.next_for(index) {
                            Next::Round(next) if next.is_solo => {
                                share.run_solo(&mut Vec::from_iter(lane.graphs.iter().map(Mutex::lock)), &next.steps);
                                lane.finish(next, std::mem::take(&mut share.report));
                                continue;
                            }
                            Next::Round(next) => round.insert(next).clone(),
                            Next::Wait => return,
                            Next::Stop => return capability = None,
                        },
                    };

                    let mut graph = lane.graphs[index].lock();
                    let mut outbox = share.run(&mut graph, &current.steps, stage);
                    let finished = stage == graph.last_stage();
                    drop(graph);

                    outbox.extract_if(.., |envelope| envelope.worker == index).for_each(|own| share.file(own));
                    output.activate().give(held, &mut outbox);
                    held.downgrade(&if finished { (time | STAGE_MASK) + 1 } else { time + 1 });
                    if finished {
                        round = None;
                        lane.finish(current, std::mem::take(&mut share.report));
                    }
                }
            }
        });
        address
    });
    worker.sync_activator_for(address.to_vec())
}
