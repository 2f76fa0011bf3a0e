//! What a windowed operator knows of time.

use std::collections::BTreeMap;

use super::Start;
use crate::error::Result;
use crate::plan::{CLOCK, NO_WATERMARK, RelationId, Windowed};
use crate::state::Store;

/// Streams and their watermarks.
pub type Watermarks = BTreeMap<RelationId, i64>;

pub struct Clock {
    pub windowed: Windowed,
    streams: Watermarks,
    /// The start of the first window that is still open.
    pub first_open: i64,
    /// The start of the first window that has not been released.
    pub first_kept: i64,
    /// For windows on `_time`: when the one that is awaited closes, though no commit should come.
    pub due_us: Option<i64>,
}

impl Clock {
    pub fn new(windowed: &Windowed, start: &Start) -> Self {
        let streams = windowed.watermark.iter().flat_map(|watermark| watermark.streams());
        let streams = streams.map(|stream| (stream, NO_WATERMARK)).collect();
        let mut clock =
            Self { windowed: windowed.clone(), streams, first_open: i64::MIN, first_kept: i64::MIN, due_us: None };
        clock.advance(start.resumed_at.unwrap_or(&Watermarks::new()));
        clock
    }

    pub fn advance(&mut self, moved: &Watermarks) {
        let Windowed { window, watermark: Some(watermark), allowed_lateness_us } = &self.windowed else { return };
        for (stream, watermark) in &mut self.streams {
            *watermark = moved.get(stream).map_or(*watermark, |moved| *moved.max(watermark));
        }
        let stream = |id| self.streams[&id];
        self.first_open = window.first_after(watermark.value(&stream, 0));
        self.first_kept = window.first_after(watermark.value(&stream, *allowed_lateness_us));
    }

    /// Awaits the watermark's getting to a time.
    pub fn await_time(&mut self, time: Option<i64>) {
        let awaited = self.windowed.watermark.as_ref().zip(time).filter(|_| self.streams.contains_key(&CLOCK));
        self.due_us = awaited.and_then(|(watermark, time)| watermark.due_us(&|id| self.streams[&id], 0, time));
    }

    /// Awaits the first open window that has something in `store`.
    pub fn await_first_in(&mut self, store: &Store) -> Result<()> {
        if self.streams.contains_key(&CLOCK) {
            let window = self.windowed.window;
            let first = store.read().first_time(window.reach(self.first_open))?;
            self.await_time(first.map(|first| window.edges(window.first_start(first).max(self.first_open))[1]));
        }
        Ok(())
    }

    /// The same at a start. State that cannot be read fails its view at the first step, and not the server.
    pub fn resume_awaiting(&mut self, store: &Store) {
        if self.await_first_in(store).is_err() {
            self.due_us = Some(i64::MIN);
        }
    }
}
