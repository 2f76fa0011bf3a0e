//! How far a time column has advanced, as a formula over the watermarks of streams.
//!
//! The planner derives the formula, so no watermark travels through the graph: an operator is told
//! when a stream's moves, and works out its own.

use serde::{Deserialize, Serialize};

use super::calendar::first_where;
use super::node::distinct;
use super::{RelationId, Window};

/// Before every time.
pub const NO_WATERMARK: i64 = i64::MIN;
/// No relation has this id. As a stream's, it has the newest position's time for a watermark, which is that of `_time`.
pub const CLOCK: RelationId = 0;
/// Far enough from the limit for any window's arithmetic, and still before every time.
const EARLIEST_US: i64 = i64::MIN / 4;
/// The same after every time that a clock will show. It is the watermark of a source that has finished.
pub const LATEST_US: i64 = i64::MAX / 4;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Watermark {
    Stream(RelationId),
    /// Of a union.
    Least(Vec<Watermark>),
    /// Of a time that a join holds back.
    Shifted {
        of: Box<Watermark>,
        by_us: i64,
    },
    /// An edge of the first window that can still change.
    Edge {
        of: Box<Watermark>,
        window: Window,
        edge: Edge,
        allowed_lateness_us: i64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Edge {
    Start,
    End,
}

impl Watermark {
    /// The value as it would be if every stream were `behind_us` further back.
    pub fn value(&self, stream: &impl Fn(RelationId) -> i64, behind_us: i64) -> i64 {
        match self {
            Self::Stream(id) => stream(*id).saturating_sub(behind_us).max(EARLIEST_US),
            Self::Least(all) => all.iter().map(|each| each.value(stream, behind_us)).min().unwrap_or(EARLIEST_US),
            Self::Shifted { of, by_us } => of.value(stream, behind_us).saturating_add(*by_us).max(EARLIEST_US),
            Self::Edge { of, window, edge, allowed_lateness_us } => {
                let start = window.first_after(of.value(stream, behind_us.saturating_add(*allowed_lateness_us)));
                window.edges(start)[*edge as usize].max(EARLIEST_US)
            }
        }
    }

    /// The time of the [`CLOCK`] at which the value gets to `target`, if no other stream holds it back.
    pub fn due_us(&self, stream: &impl Fn(RelationId) -> i64, behind_us: i64, target: i64) -> Option<i64> {
        let is_there = |time_us| self.value(&|id| if id == CLOCK { time_us } else { stream(id) }, behind_us) >= target;
        is_there(LATEST_US).then(|| first_where(EARLIEST_US, LATEST_US, is_there))
    }

    pub fn streams(&self) -> Vec<RelationId> {
        match self {
            Self::Stream(id) => vec![*id],
            Self::Least(all) => distinct(all.iter().flat_map(Self::streams)),
            Self::Edge { of, .. } | Self::Shifted { of, .. } => of.streams(),
        }
    }

    /// The least of some watermarks, each shifted. It has each term once, however many joins are stacked.
    pub fn least(shifted: [(&Self, i64); 2]) -> Self {
        let mut terms: Vec<(Self, i64)> = Vec::new();
        for (base, by_us) in shifted.into_iter().flat_map(|(watermark, by_us)| watermark.terms(by_us)) {
            match terms.iter_mut().find(|(known, _)| *known == base) {
                Some((_, known_us)) => *known_us = by_us.min(*known_us),
                None => terms.push((base, by_us)),
            }
        }
        Self::Least(terms.into_iter().map(|(base, by_us)| Self::Shifted { of: Box::new(base), by_us }).collect())
    }

    /// How far this is ahead of `other`, if that never varies.
    pub fn lead_over(&self, other: &Self) -> Option<i64> {
        let (own, others) = (self.terms(0), other.terms(0));
        let lead_us = own.first()?.1 - others.first()?.1;
        (own == other.terms(lead_us)).then_some(lead_us)
    }

    /// Shifted by `shift_us`, this is the least of these, each shifted by its number.
    fn terms(&self, shift_us: i64) -> Vec<(Self, i64)> {
        match self {
            Self::Least(all) => all.iter().flat_map(|each| each.terms(shift_us)).collect(),
            Self::Shifted { of, by_us } => of.terms(shift_us.saturating_add(*by_us)),
            &Self::Edge { ref of, window, edge: Edge::End, allowed_lateness_us } if window.is_uniform() => {
                let start = Self::Edge { of: of.clone(), window, edge: Edge::Start, allowed_lateness_us };
                vec![(start, shift_us.saturating_add(window.size_us))]
            }
            _ => vec![(self.clone(), shift_us)],
        }
    }
}
