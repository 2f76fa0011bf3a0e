//! The one timely operator of a worker, which holds its share of the graph.
//!
//! Its output loops back to its input through an exchange, and a timestamp is `round << 16 | stage`. A
//! worker runs a stage for all the steps of a round, sends what is for other workers, and moves its
//! capability on. The next stage may start when the input frontier has passed it, for then every
//! worker has finished the last one and all that they sent has arrived. So a backlog of small commits
//! costs one wait a stage, not one a commit.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::generic::builder_rc::OperatorBuilder;
use timely::dataflow::operators::{ConnectLoop, Feedback};
use timely::scheduling::SyncActivator;
use timely::worker::Worker;

use super::graph::{Envelope, Pass};
use super::lane::{Next, Round, Shared};

const STAGE_BITS: u32 = 16;
const STAGE_MASK: u64 = (1 << STAGE_BITS) - 1;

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
            let mut inbox: BTreeMap<(usize, usize), Vec<Envelope>> = BTreeMap::new();
            let mut produced = BTreeMap::new();
            move |frontiers| {
                let file = |inbox: &mut BTreeMap<_, Vec<_>>, envelope: Envelope| {
                    inbox.entry((envelope.stage, envelope.step)).or_default().push(envelope);
                };
                input.for_each(|_, envelopes| envelopes.drain(..).for_each(|envelope| file(&mut inbox, envelope)));
                let Some(lane) = lane.upgrade() else { return capability = None };
                while let Some(held) = &mut capability {
                    let time = *held.time();
                    let stage = (time & STAGE_MASK) as usize;
                    let current = match (&round, stage) {
                        (Some(_), _) if frontiers[0].less_equal(&time) => return,
                        (Some(round), _) => round.clone(),
                        (None, _) => match lane.next_for(index) {
                            Next::Round(next) => round.insert(next).clone(),
                            Next::Wait => return,
                            Next::Stop => return capability = None,
                        },
                    };

                    let mut graph = lane.graphs[index].lock();
                    let mut outbox = Vec::new();
                    for (number, step) in current.steps.iter().enumerate() {
                        let arrived = inbox.remove(&(stage, number)).unwrap_or_default().into_iter();
                        graph.run(
                            step,
                            arrived,
                            &mut Pass { stage, step: number, outbox: &mut outbox, produced: &mut produced },
                        );
                    }
                    let finished = stage == graph.last_stage();
                    drop(graph);

                    outbox.extract_if(.., |envelope| envelope.worker == index).for_each(|own| file(&mut inbox, own));
                    output.activate().give(held, &mut outbox);
                    held.downgrade(&if finished { (time | STAGE_MASK) + 1 } else { time + 1 });
                    if finished {
                        round = None;
                        lane.finish(current, std::mem::take(&mut produced));
                    }
                }
            }
        });
        address
    });
    worker.sync_activator_for(address.to_vec())
}
