//! What a view may skip under overload, and what it is told to skip at one step.
//!
//! Each row gets a *lot*, a number that the log alone decides, and is skipped if that is below the [`Loss`] in force. So
//! a greater loss skips all that a smaller one does, and repair can tell afterwards which rows were skipped.
//!
//! A window that has lost rows has a *mark*: the greatest loss in it so far. Shed nodes skip a row only as far as all its
//! windows are marked, and the view's last aggregate hides or labels its groups by the same marks.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{RelationId, Scalar, Window, Windowed};
use crate::data::hash_key;

/// A share of the rows or keys, in units of 2⁻³².
pub type Loss = u32;
pub const ALL_LOST: Loss = Loss::MAX;
/// The mark of a view whose rows are not skipped by window is filed as that of this one.
pub const WHOLE_VIEW: i64 = 0;
const LOTS: f64 = (1u64 << 32) as f64;

/// A position, and a row's number among the rows that it adds to one stream.
pub type RowPlace = (u64, u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ShedMode {
    #[default]
    None,
    Tuples,
    Windows,
    Keys,
}

/// A node that skips rows of a stream. Its input has more columns than its output, and ends with each row's place.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shed {
    /// Rows that pass this are never skipped.
    pub keep: Option<Scalar>,
    /// What the lot is drawn from, if not the row's place.
    pub keys: Option<Vec<Scalar>>,
    /// A row that is kept counts for those that were not, and has its weight as a first column too.
    pub is_weighted: bool,
    /// The column of event times, if rows are skipped by window.
    pub time: Option<(usize, Reach)>,
}

/// A row at time `t` counts in the view's windows that overlap `t - before_us ..= t + after_us`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reach {
    pub before_us: i64,
    pub after_us: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shedding {
    pub mode: ShedMode,
    /// Those whose rows it skips, each with the widest reach of its Shed nodes.
    pub streams: BTreeMap<RelationId, Reach>,
    pub aggregates: bool,
    /// Of its last aggregate, if rows are skipped by window.
    pub windowed: Option<Windowed>,
    /// Those windows are on `_time`.
    pub is_by_arrival: bool,
    /// Those of its keys from which a lot is drawn.
    pub keys: Vec<usize>,
    pub method: RepairMethod,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RepairMethod {
    /// No operator minds when a row comes, so the skipped ones are fed in afterwards.
    Rows,
    /// A window depends only on a stretch of the log, and is computed again from that. Its rows are filed this long
    /// after its start.
    Windows { filed_after_us: i64 },
    /// The view is built again.
    Whole,
}

/// What one view is to do in one step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Directive {
    pub shedding: Arc<Shedding>,
    /// The most that this step's rows lose.
    pub loss: Loss,
    pub marks: Marks,
    /// The windows whose marks this step changes, and what those were.
    pub changed: Vec<(i64, Loss)>,
    /// The step brings these rows a second time, for this view alone: the first time, they lost `loss`.
    pub restores: Option<Range<RowPlace>>,
    /// Where skipped rows are counted, if not under their windows.
    pub gap: i64,
}

pub type Directives = BTreeMap<RelationId, Arc<Directive>>;

/// By the start of a window.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Marks {
    Lost(Arc<BTreeMap<i64, Loss>>),
    /// All other windows are lost whole.
    Only(Range<i64>),
}

impl ShedMode {
    pub const NAMES: [(&str, Self); 4] =
        [("none", Self::None), ("tuples", Self::Tuples), ("keys", Self::Keys), ("windows", Self::Windows)];

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, mode)| *mode == self).map_or("", |(name, _)| name)
    }
}

/// The loss that keeps a `share` of the rows.
pub fn loss_keeping(share: f64) -> Loss {
    ((1.0 - share) * LOTS) as Loss
}

pub fn share_kept(loss: Loss) -> f64 {
    if loss == ALL_LOST { 0.0 } else { 1.0 - f64::from(loss) / LOTS }
}

/// How many rows each kept one stands for. Where rows are weighted, only losses that make this whole are used.
pub fn weight_of(loss: Loss) -> i64 {
    (1.0 / share_kept(loss.min(ALL_LOST - 1))).round() as i64
}

/// Scatters `number` over the lots, all of which are below [`ALL_LOST`].
#[inline]
pub fn lot(number: u64) -> Loss {
    let mixed = (number ^ number >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    ((mixed >> 32) as Loss).min(ALL_LOST - 1)
}

impl Reach {
    pub fn widest(self, other: Self) -> Self {
        Self { before_us: self.before_us.max(other.before_us), after_us: self.after_us.max(other.after_us) }
    }

    /// The starts of the first and the last window that rows at these `times` count in.
    pub fn windows(self, window: &Window, times: RangeInclusive<i64>) -> RangeInclusive<i64> {
        window.first_start(times.start() - self.before_us)..=window.last_start(times.end() + self.after_us)
    }

    fn is_none(&self) -> bool {
        *self == Self::default()
    }
}

impl Shedding {
    pub fn is_weighted(&self) -> bool {
        self.mode == ShedMode::Tuples && self.aggregates
    }

    /// The lot of an encoded key at a time. Where no row is in two windows, each window loses other keys.
    #[inline]
    pub fn lot_of_key(&self, key: &[u8], time: i64) -> Loss {
        let stands_alone = |it: &&Windowed| it.window.is_tumbling() && self.streams.values().all(Reach::is_none);
        let start = self.windowed.as_ref().filter(stands_alone).map_or(0, |it| it.window.last_start(time));
        lot(hash_key(key).wrapping_add(start as u64))
    }
}

impl Marks {
    /// The least of the marks of `window`'s windows that start in `starts`.
    pub fn least(&self, window: &Window, starts: RangeInclusive<i64>) -> Loss {
        match self {
            Self::Only(kept) if kept.start <= *starts.end() && *starts.start() < kept.end => 0,
            Self::Only(_) => ALL_LOST,
            Self::Lost(marks) => {
                let windows = (starts.end() - starts.start()) / window.slide_us + 1;
                let tally = |(count, least): (i64, Loss), (_, mark): (_, &Loss)| (count + 1, least.min(*mark));
                let (marked, least) = marks.range(starts).fold((0, ALL_LOST), tally);
                if marked == windows { least } else { 0 }
            }
        }
    }
}

impl Directive {
    /// The mark of the last aggregate's groups that are filed under `time`.
    pub fn mark(&self, time: i64) -> Loss {
        let start = if self.shedding.windowed.is_some() { time } else { WHOLE_VIEW };
        self.marks.least(&Window::INSTANT, start..=start)
    }

    /// The times under which the groups with one mark are filed.
    pub fn times(&self, start: i64) -> Range<i64> {
        if self.shedding.windowed.is_some() { start..start + 1 } else { i64::MIN..i64::MAX }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_keeps_its_share_of_consecutive_numbers_and_gives_its_weight_back() {
        for weight in [1, 2, 3, 10, 1000, 4096] {
            let loss = loss_keeping(1.0 / weight as f64);
            assert_eq!(weight_of(loss), weight);
            let (kept, expected) = ((0..400_000).filter(|row| lot(*row) >= loss).count() as f64, 4e5 / weight as f64);
            assert!((kept - expected).abs() <= 4.0 * expected.sqrt(), "{kept} of {expected}");
        }
    }
}
