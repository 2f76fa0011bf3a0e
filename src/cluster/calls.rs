//! Functions that run on the node that has their data.
//!
//! A [`Call`] to this node is a plain call. One to another goes over a channel of timely's, runs there on a thread of its own,
//! in no order with other calls, and cannot fail on the way. The same channel has a beat, by which a silent node is noticed.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock, mpsc};
use std::thread::Thread;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use timely::Bincode;
use timely::communication::{Allocator, initialize_from};

use super::mesh::{Mesh, Sockets};
use super::{Closing, decode, encode, give_up, line};
use crate::error::{AbortOnPanic, Error, Result};

const BEAT: Duration = Duration::from_millis(500);
const SILENCE_MAX: Duration = Duration::from_secs(5);

/// `C` is what the node that runs it supplies.
pub struct Call<C, A, R> {
    name: &'static str,
    function: fn(&C, A) -> R,
}

/// The result of a call that has been started. To drop one that has handles in it would leak what they refer to.
pub struct Pending<R>(Answer<R>);

enum Answer<R> {
    Known(R),
    Awaited(mpsc::Receiver<ByteBuf>),
}

#[derive(Serialize, Deserialize)]
enum Frame {
    Beat,
    /// Without a number, no answer is wanted.
    Question {
        from: usize,
        number: Option<u64>,
        name: String,
        arguments: ByteBuf,
    },
    Answer {
        number: u64,
        result: ByteBuf,
    },
}

type Function = Arc<dyn Fn(&[u8]) -> Vec<u8> + Send + Sync>;

#[derive(Default)]
struct Switchboard {
    served: RwLock<HashMap<&'static str, Function>>,
    awaited: Mutex<HashMap<u64, mpsc::Sender<ByteBuf>>>,
    next_number: AtomicU64,
    outbox: Mutex<Vec<(usize, Frame)>>,
    carrier: OnceLock<Thread>,
}

static SWITCHBOARD: LazyLock<Switchboard> = LazyLock::new(Switchboard::default);

fn send(node: usize, frame: Frame) {
    SWITCHBOARD.outbox.lock().push((node, frame));
    SWITCHBOARD.carrier.wait().unpark();
}

impl<C, A, R> Call<C, A, R> {
    /// No two have one name.
    pub const fn new(name: &'static str, function: fn(&C, A) -> R) -> Self {
        Self { name, function }
    }
}

impl<C: Send + Sync + 'static, A: Serialize + DeserializeOwned + 'static, R: Serialize + DeserializeOwned + 'static>
    Call<C, A, R>
{
    /// Lets other nodes call it here.
    pub fn serve(&self, context: C) {
        let function = self.function;
        let served = move |arguments: &[u8]| encode(&function(&context, decode(arguments)));
        SWITCHBOARD.served.write().insert(self.name, Arc::new(served));
    }

    fn question(&self, number: Option<u64>, arguments: &A) -> Frame {
        Frame::Question { from: super::node(), number, name: self.name.into(), arguments: encode(arguments).into() }
    }

    /// Starts it on another node. A handle among the arguments has to be kept until it has ended.
    pub fn send(&self, node: usize, arguments: &A) -> Pending<R> {
        let (number, (sender, answer)) = (SWITCHBOARD.next_number.fetch_add(1, Relaxed), mpsc::channel());
        SWITCHBOARD.awaited.lock().insert(number, sender);
        send(node, self.question(Some(number), arguments));
        Pending(Answer::Awaited(answer))
    }

    /// The same, for a call that nothing waits for.
    pub(super) fn tell(&self, node: usize, arguments: &A) {
        send(node, self.question(None, arguments));
    }

    /// Runs it on each of some nodes, which may be this one, and gives the results in the same order.
    pub fn on_each(&self, context: &C, calls: impl IntoIterator<Item = (usize, A)>) -> Vec<R> {
        let start = |(node, arguments)| ((node != super::node()).then(|| self.send(node, &arguments)), arguments);
        let started = Vec::from_iter(calls.into_iter().map(start));
        let run = |(pending, arguments)| match pending {
            Some(pending) => (pending, Some(arguments)),
            None => (Pending(Answer::Known((self.function)(context, arguments))), None),
        };
        Vec::from_iter(started.into_iter().map(run)).into_iter().map(|(pending, _kept)| pending.wait()).collect()
    }

    pub fn on(&self, context: &C, node: usize, arguments: A) -> R {
        if node == super::node() { (self.function)(context, arguments) } else { self.send(node, &arguments).wait() }
    }
}

impl<R: DeserializeOwned> Pending<R> {
    pub fn wait(self) -> R {
        match self.0 {
            Answer::Known(result) => result,
            Answer::Awaited(answer) => {
                let result = answer.try_recv().or_else(|_| super::waiting(|| answer.recv()));
                decode(&result.expect("its sender is kept until the answer comes"))
            }
        }
    }
}

pub(super) fn start(mesh: &'static Mesh, sockets: Sockets) -> Result<()> {
    let (builders, guard) = line::over(sockets, 1, &Closing::default(), Some(SILENCE_MAX))?;
    let threads = initialize_from::<(), _>(builders, guard, |allocator| carry(mesh, allocator));
    // It runs for as long as the process.
    threads.map(std::mem::forget).map_err(Error::internal)
}

fn carry(mesh: &Mesh, mut allocator: Allocator) {
    let (_guard, mut last_beat) = (AbortOnPanic, Instant::now());
    let (mut pushers, mut puller) = allocator.allocate::<Bincode<Frame>>(0);
    SWITCHBOARD.carrier.get_or_init(std::thread::current);
    loop {
        allocator.receive();
        allocator.events().borrow_mut().clear();
        while let Some(frame) = puller.recv() {
            take(mesh, frame.payload);
        }
        let mut frames = std::mem::take(&mut *SWITCHBOARD.outbox.lock());
        if last_beat.elapsed() >= BEAT {
            frames.extend(super::others().map(|node| (node, Frame::Beat)));
            last_beat = Instant::now();
        }
        frames.into_iter().for_each(|(node, frame)| pushers[node].send(frame.into()));
        allocator.release();
        allocator.await_events(Some(BEAT));
    }
}

fn take(mesh: &Mesh, frame: Frame) {
    match frame {
        Frame::Beat => {}
        Frame::Answer { number, result } => drop(SWITCHBOARD.awaited.lock().remove(&number).map(|it| it.send(result))),
        Frame::Question { from, number, name, arguments } => drop(mesh.runtime.spawn_blocking(move || {
            let (_guard, function) = (AbortOnPanic, SWITCHBOARD.served.read().get(&*name).cloned());
            let result = function.unwrap_or_else(|| give_up(format!("this node cannot {name}")))(&arguments).into();
            if let Some(number) = number {
                send(from, Frame::Answer { number, result });
            }
        })),
    }
}
