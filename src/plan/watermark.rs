//! How far a time column has advanced, as a formula over the watermarks of streams.
//!
//! The planner derives the formula, so no watermark travels through the graph: an operator is told
//! when a stream's moves, and works out its own.

use serde::{Deserialize, Serialize};

use super::node::distinct;
use super::{RelationId, Window};

/// Before every time.
pub const NO_WATERMARK: i64 = i64::MIN;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Watermark {
    Stream(RelationId),
    /// Of a union.
    Least(Vec<Watermark>),
    /// An edge of the first window that can still change.
    Edge {
        of: Box<Watermark>,
        window: Window,
        edge: Edge,
        allowed_lateness_us: i64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Edge {
    Start,
    End,
}

impl Watermark {
    /// The value as it would be if every stream were `behind_us` further back.
    pub fn value(&self, stream: &impl Fn(RelationId) -> i64, behind_us: i64) -> i64 {
        // Far enough from the limit for any window's arithmetic, and still before every time.
        const EARLIEST_US: i64 = i64::MIN / 4;
        match self {
            Self::Stream(id) => stream(*id).saturating_sub(behind_us).max(EARLIEST_US),
            Self::Least(all) => all.iter().map(|each| each.value(stream, behind_us)).min().unwrap_or(EARLIEST_US),
            Self::Edge { of, window, edge, allowed_lateness_us } => {
                let start = window.first_start(of.value(stream, behind_us.saturating_add(*allowed_lateness_us)));
                (start + if *edge == Edge::End { window.size_us } else { 0 }).max(EARLIEST_US)
            }
        }
    }

    pub fn streams(&self) -> Vec<RelationId> {
        match self {
            Self::Stream(id) => vec![*id],
            Self::Least(all) => distinct(all.iter().flat_map(Self::streams)),
            Self::Edge { of, .. } => of.streams(),
        }
    }
}
