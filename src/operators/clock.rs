//! What a windowed operator knows of time.

use std::collections::BTreeMap;

use super::Start;
use crate::plan::{NO_WATERMARK, RelationId, Windowed};

/// Streams and their watermarks.
pub type Watermarks = BTreeMap<RelationId, i64>;

pub struct Clock {
    pub windowed: Windowed,
    streams: Watermarks,
    /// The start of the first window that is still open.
    pub first_open: i64,
    /// The start of the first window that has not been released.
    pub first_kept: i64,
}

impl Clock {
    pub fn new(windowed: &Windowed, start: &Start) -> Self {
        let streams = windowed.watermark.iter().flat_map(|watermark| watermark.streams());
        let streams = streams.map(|stream| (stream, NO_WATERMARK)).collect();
        let mut clock = Self { windowed: windowed.clone(), streams, first_open: i64::MIN, first_kept: i64::MIN };
        clock.advance(start.resumed_at.unwrap_or(&Watermarks::new()));
        clock
    }

    pub fn advance(&mut self, moved: &Watermarks) {
        let Windowed { window, watermark: Some(watermark), allowed_lateness_us } = &self.windowed else { return };
        for (stream, watermark) in &mut self.streams {
            *watermark = moved.get(stream).map_or(*watermark, |moved| *moved.max(watermark));
        }
        let stream = |id| self.streams[&id];
        self.first_open = window.first_start(watermark.value(&stream, 0));
        self.first_kept = window.first_start(watermark.value(&stream, *allowed_lateness_us));
    }
}
