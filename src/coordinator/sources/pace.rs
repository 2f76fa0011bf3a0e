//! When a source may go on: under its `max_rate`, and in step with the sources that it meets in a view.
//!
//! A source waits for one that has a backlog and is behind it in event time. The one furthest behind waits for none, so
//! they cannot all wait.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;

use super::run::Reader;
use super::tap::{Live, Phase};
use crate::connectors::Guide;
use crate::coordinator::engine::Engine;

/// Under a `max_rate`, a piece has about this long's rows, and no more unused time is made up for.
const SLICE: Duration = Duration::from_millis(50);

/// By member, when the rows so far will have been earned.
pub struct Pace(Vec<Instant>);

impl Pace {
    pub fn new(readers: &[Reader]) -> Self {
        Self(vec![Instant::now(); readers.len()])
    }

    pub fn must_wait(&self, readers: &[Reader], member: usize) -> bool {
        self.0[member] > Instant::now() || is_ahead(&readers[member].live)
    }

    /// Waits until a piece of so many `rows` may be taken.
    pub async fn admit(&mut self, engine: &Engine, readers: &[Reader], member: usize, rows: usize) {
        let Reader { reading, live, .. } = &readers[member];
        if let Some(rate) = reading.max_rate {
            tokio::time::sleep_until(self.0[member]).await;
            let earliest = Instant::now().checked_sub(SLICE).unwrap_or(self.0[member]);
            self.0[member] = self.0[member].max(earliest) + Duration::from_secs_f64(rows as f64 / rate);
        }
        if is_ahead(live) {
            let _ = engine.sources.changed.subscribe().wait_for(|()| !is_ahead(live)).await;
        }
    }

    /// Waits until all rows have been earned.
    pub async fn settle(&self) {
        if let Some(last) = self.0.iter().max().filter(|last| **last > Instant::now()) {
            tokio::time::sleep_until(*last).await;
        }
    }
}

fn is_ahead(live: &Live) -> bool {
    let state = live.state.lock();
    let (time_us, peers) = (state.frontier.time_us(), Vec::from_iter(state.peers.iter().filter_map(Weak::upgrade)));
    drop(state);
    peers.iter().any(|peer| {
        let peer = peer.state.lock();
        let has_more = peer.phase == Phase::Starting || (peer.phase == Phase::Running && peer.frontier.backlog() > 0);
        has_more && peer.frontier.time_us() < time_us
    })
}

/// What a source is told of its pace.
pub struct Advice {
    records_max: usize,
    live: Arc<Live>,
}

impl Advice {
    pub fn new(readers: &[Reader]) -> Self {
        let rate = readers.iter().filter_map(|reader| reader.reading.max_rate).fold(f64::INFINITY, f64::min);
        Self { records_max: (rate * SLICE.as_secs_f64()).ceil() as usize, live: readers[0].live.clone() }
    }
}

impl Guide for Advice {
    fn records_max(&self) -> usize {
        self.records_max
    }

    fn furthest_behind(&self) -> Option<Arc<str>> {
        self.live.state.lock().frontier.furthest_behind()
    }
}
