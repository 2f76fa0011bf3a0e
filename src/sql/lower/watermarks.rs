//! What a tree's sources say about watermarks: which cannot hold one back, and which took a column's away.

use recursive::recursive;

use super::{Source, Tree};
use crate::plan::{LEFT, Matching, RIGHT, Scalar};

impl Tree {
    /// A hint about the step at which `column` lost its watermark.
    #[recursive]
    pub(super) fn why_no_watermark(&self, column: usize) -> &'static str {
        let Scalar::Column(column) = self.mapping.outputs[column] else {
            return "An expression has no watermark. Window on the WATERMARK's own column, or use EMIT CHANGES.";
        };
        let has_one = |input: &Tree, column: usize| input.traits().times[column].watermark.is_some();
        let lost_here = |input: &Tree, column: usize, hint| {
            if has_one(input, column) { hint } else { input.why_no_watermark(column) }
        };
        match &self.source {
            Source::Tree(input) => input.why_no_watermark(column),
            Source::Assign { input, time, .. } => {
                input.why_no_watermark(if column < input.columns.len() { column } else { *time })
            }
            Source::Unnest { input, arrays, .. } if column + arrays < input.columns.len() => {
                input.why_no_watermark(column)
            }
            Source::Union(inputs) if let Some(input) = inputs.iter().find(|input| !has_one(input, column)) => {
                input.why_no_watermark(column)
            }
            Source::Temporal { input, .. } => lost_here(
                input,
                column,
                "A comparison with now() adds and removes rows behind the watermark. Make it on the closed windows \
                 instead, as in HAVING window_end > now() - INTERVAL '1 hour', or use EMIT CHANGES.",
            ),
            Source::Join(joining) => {
                let width = joining.sides[LEFT].columns.len();
                let (side, column) = if column < width { (LEFT, column) } else { (RIGHT, column - width) };
                let hint = match joining.join.matching {
                    Matching::All => {
                        "A join or a subquery can change rows of any age. Look a table up with FOR SYSTEM_TIME AS OF \
                         the stream's _time, bound another stream's time with BETWEEN, or join after the window."
                    }
                    _ => {
                        "An ASOF JOIN keeps only the watermark of the times in its MATCH_CONDITION, if both have one \
                         and it looks back, as in MATCH_CONDITION (a.ts >= b.ts)."
                    }
                };
                lost_here(&joining.sides[side], column, hint)
            }
            Source::Ranking(ranking) if column < ranking.input.columns.len() => lost_here(
                &ranking.input,
                column,
                "A ranking or a window function can change rows of any age. Order it by this time ascending and \
                 let it look only back, or partition it by the window.",
            ),
            Source::Keyed(keyed) if column > keyed.input.columns.len() => keyed.input.why_no_watermark(keyed.time),
            Source::Keyed(_) => "A session keeps only the watermark of its window_end. Window on that.",
            Source::Aggregate(aggregation) if aggregation.gap_us.is_some() && column != 1 => {
                "A session keeps only the watermark of its window_end. Window on that."
            }
            Source::Recursion(_) => "A recursion can change rows of any age. Window before it, or use EMIT CHANGES.",
            Source::Match(_) => "A match keeps the watermark of its rows' time only if the pattern has WITHIN.",
            Source::Aggregate(aggregation) => match aggregation.windows {
                Some((time, _)) if column < 2 => aggregation.input.why_no_watermark(time),
                _ => "An aggregate keeps only the watermarks of window_start and window_end. Window on one of those.",
            },
            Source::Scan { .. } if self.source_traits.times.iter().any(|time| time.window_edge) => {
                "The view has none there. A session keeps only the watermark of its window_end, EMIT CHANGES EVERY \
                 keeps none, and any window needs a WATERMARK on its stream."
            }
            _ => "Without one no window ever closes. Declare a WATERMARK on the stream, or use EMIT CHANGES.",
        }
    }

    /// Whether it gives all its rows in the view's first step, and never changes.
    #[recursive]
    pub(super) fn is_constant(&self) -> bool {
        match &self.source {
            Source::OneRow | Source::Values(_) => true,
            Source::Scan { .. } | Source::Temporal { .. } | Source::Match(_) => false,
            Source::Recursion(_) | Source::Feedback(_) => false,
            Source::Tree(input) | Source::Unnest { input, .. } | Source::Assign { input, .. } => input.is_constant(),
            Source::Union(inputs) => inputs.iter().all(Self::is_constant),
            Source::Aggregate(aggregation) => aggregation.input.is_constant(),
            Source::Join(joining) => joining.sides.iter().all(Self::is_constant),
            Source::Ranking(ranking) => ranking.input.is_constant(),
            Source::Keyed(keyed) => keyed.input.is_constant(),
        }
    }
}
