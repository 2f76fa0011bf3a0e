//! Plans and measured rates in, edits of the graph out.
//!
//! A view's plan goes through three steps:
//!
//! 1. `canonical` gives it one spelling, and `conditions` drops what cannot matter. The result is stored,
//!    once `shedding` has fitted it for that if the view asks.
//! 2. `layout` makes vertices of it, without the columns and exchanges that it can do without.
//! 3. `network` adds those to a lane's graph, where each that has an equal is shared. `indexes` makes joins share a
//!    side, and `fans` lets one operator do the work of many that differ.
//!
//! What to share and in which order to work is decided by CPU per second, from `rates`: in `fans`, `filters` and
//! `joins`. None of those choices can change a result, so none is in the log.

mod canonical;
mod conditions;
mod explain;
mod fans;
mod filters;
mod indexes;
mod joins;
mod layout;
mod network;
mod rates;
pub mod scaling;
mod shedding;

pub use self::canonical::canonical;
pub use self::explain::Explanation;
pub use self::fans::Rearrangement;
pub use self::filters::FilterReview;
pub use self::joins::{Traffic, order_for_expected};
pub use self::network::{Network, Operator, Running};
pub use self::rates::Rate;
pub use self::shedding::{EXACT_COLUMN, Stream, always_exact, shed};
use crate::plan::RelationId;

/// A plan is changed only if it costs less than this share of the present one, so that noise changes nothing.
const MARGIN: f64 = 0.85;
/// Work that takes less CPU than this is not worth a look.
const COST_MS_MIN: f64 = 5.0;

/// Why some views are better run another way. Costs are in milliseconds of CPU a second.
#[derive(Clone, Debug)]
pub struct Improvement {
    pub views: Vec<RelationId>,
    pub reason: String,
    pub cost_before_ms: f64,
    pub cost_after_ms: f64,
}
