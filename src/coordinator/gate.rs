//! Lets readers see several relations at one position, without a lock that anyone waits on for long.
//!
//! A reader leaves a short closure, which takes its snapshots. It runs at once if the position is far
//! enough and at rest, and otherwise as soon as it is, before anything later is applied.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

type Reader = Box<dyn FnOnce(u64) + Send>;

pub struct Gate {
    position: AtomicU64,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    changing: bool,
    waiting: Vec<(u64, Reader)>,
}

impl Gate {
    pub fn new(position: u64) -> Self {
        Self { position: position.into(), inner: Mutex::default() }
    }

    pub fn position(&self) -> u64 {
        self.position.load(Ordering::Acquire)
    }

    /// Calls `read` with a position that is `target` or, if that had already passed, later.
    pub fn at(&self, target: u64, read: impl FnOnce(u64) + Send + 'static) {
        let mut inner = self.inner.lock();
        if self.position() >= target && !inner.changing {
            read(self.position());
        } else {
            inner.waiting.push((target, Box::new(read)));
        }
    }

    /// One thread at a time advances a gate.
    pub fn advance(&self, position: u64, change: impl FnOnce()) {
        self.inner.lock().changing = true;
        change();
        let mut inner = self.inner.lock();
        inner.changing = false;
        self.position.store(position, Ordering::Release);
        inner.waiting.extract_if(.., |(target, _)| *target <= position).for_each(|(_, read)| read(position));
    }

    /// Drops the readers that are waiting, which tells them to give up.
    pub fn close(&self) {
        let waiting = std::mem::take(&mut self.inner.lock().waiting);
        drop(waiting);
    }
}
