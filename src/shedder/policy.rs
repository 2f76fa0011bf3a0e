//! Turns what a view can afford into what it loses, in the way of its mode.
//!
//! A window's mark never falls, as what is lost stays lost until it is repaired. So `keys` and `windows` choose when a
//! window gets its first rows, and take more from it later only if the target would be missed. A closed window is left
//! alone.

use std::ops::RangeInclusive;

use super::{Allowance, Decision, Ledger};
use crate::catalog::Quality;
use crate::plan::{ALL_LOST, Loss, Marks, Reach, ShedMode, Shedding, WHOLE_VIEW, Window, loss_keeping, share_kept};

/// However great the load, this share of the rows or keys is kept.
const SHARE_MIN: f64 = 1.0 / 4096.0;
/// A commit marks no more windows than this: its latest.
const WINDOWS_MAX: i64 = 16_384;
/// Shares of the target. A window is begun if the queue will stay below the first, or is as good as empty; and it is
/// abandoned at the last.
const WINDOW_PEAK: f64 = 0.7;
const EMPTY: f64 = 0.03;
const ABANDON: f64 = 1.0;
/// A window's keys are cut again only by more than this factor, as each cut goes through all its groups.
const RECUT: f64 = 0.9;

/// The event times of a commit's rows for one view.
pub struct Arrival {
    pub times: RangeInclusive<i64>,
    /// The latest time of any earlier row.
    pub seen_us: i64,
    /// The start of the first window that is open.
    pub first_open: i64,
}

/// Few different losses let runs of commits be remembered as one.
fn rounded(share: f64) -> f64 {
    ((share.clamp(SHARE_MIN, 1.0).log2() * 16.0).round() / 16.0).exp2()
}

/// What to skip of a commit, if anything, and about what share of its rows that leaves. Without an `allowance`, the
/// view can afford it all.
pub fn decide(
    (shedding, quality): (&Shedding, &Quality),
    allowance: Option<&Allowance>,
    arrival: Option<&Arrival>,
    ledger: &Ledger,
) -> Option<(Decision, f64)> {
    let drill = quality.drill.map_or(1.0, |times| 1.0 / f64::from(times));
    let now = allowance.map_or(1.0, |it| it.now).min(drill);
    if quality.mode == ShedMode::None || (allowance.is_none() && quality.drill.is_none()) {
        return None;
    }
    let most = allowance.map_or(1.0, |it| it.most).max(SHARE_MIN);
    let weight = (1.0 / now.max(SHARE_MIN)).round().max((1.0 / most).ceil());
    // A mark that changes has all its window's rows sent again, so it goes up in steps. Larger ones would widen the margins.
    let weight_mark = loss_keeping(1.0 / ((weight.log2() * 3.0).ceil() / 3.0).exp2().floor().max(weight));
    let loss = match shedding.mode {
        ShedMode::Tuples if shedding.aggregates => loss_keeping(1.0 / weight),
        _ if shedding.windowed.is_some() => ALL_LOST,
        _ => loss_keeping(rounded(now)),
    };
    let Some(windowed) = shedding.windowed.as_ref().filter(|_| loss > 0) else {
        let marks = Vec::from_iter(shedding.aggregates.then_some((WHOLE_VIEW, weight_mark)));
        return (loss > 0).then(|| (Decision { loss, marks }, share_kept(loss)));
    };

    let (arrival, window) = (arrival?, &windowed.window);
    let reach = shedding.streams.values().fold(Reach::default(), |all, reach| all.widest(*reach));
    let (first, last) = reach.windows(window, arrival.times.clone()).into_inner();
    let first =
        first.max(arrival.first_open).max(last.saturating_sub((WINDOWS_MAX - 1).saturating_mul(window.slide_us)));
    let starts = (first..=last).step_by(window.slide_us as usize);
    let is_new = |start: i64| start - reach.after_us > arrival.seen_us;
    let mut marks: Vec<(i64, Loss)> = match shedding.mode {
        ShedMode::Keys => {
            let lasting = allowance.map_or(1.0, |it| it.lasting.min(it.most)).min(drill);
            let cut = |start: i64| {
                let present = share_kept(ledger.mark(start));
                let must = is_new(start) || most.min(drill) < present;
                if must && lasting < present * RECUT { loss_keeping(rounded(lasting)) } else { 0 }
            };
            starts.map(|start| (start, cut(start))).collect()
        }
        ShedMode::Windows => Chooser { window, reach, arrival, quality, ledger }.choose(starts, allowance, is_new),
        _ => starts.map(|start| (start, weight_mark)).collect(),
    };
    marks.iter_mut().for_each(|(start, mark)| *mark = ledger.mark(*start).max(*mark));
    marks.retain(|(_, mark)| *mark > 0);

    const PROBES: i64 = 16;
    let (known, (from, to)) =
        (Marks::Lost(std::sync::Arc::new(marks.iter().copied().collect())), arrival.times.clone().into_inner());
    let probes = (0..PROBES).map(|probe| from + (to - from) / (2 * PROBES) * (2 * probe + 1));
    let kept: f64 =
        probes.map(|time| share_kept(known.least(window, reach.windows(window, time..=time)).min(loss))).sum();
    (!marks.is_empty()).then(|| (Decision { loss, marks }, kept / PROBES as f64))
}

struct Chooser<'a> {
    window: &'a Window,
    reach: Reach,
    arrival: &'a Arrival,
    quality: &'a Quality,
    ledger: &'a Ledger,
}

impl Chooser<'_> {
    /// The windows that are lost, in order.
    fn choose(
        &self,
        starts: impl Iterator<Item = i64>,
        allowance: Option<&Allowance>,
        is_new: impl Fn(i64) -> bool,
    ) -> Vec<(i64, Loss)> {
        let (Window { size_us, slide_us, .. }, (from, to)) = (*self.window, self.arrival.times.clone().into_inner());
        let (mut lost, mut queued, mut covered) = (Vec::new(), allowance.map_or(0.0, |it| it.queued), from);
        let mut lost_before = None;
        for start in starts {
            // The part of this commit that the window adds to what the earlier ones need.
            let needs = covered.max(start - self.reach.after_us)..(start + size_us + self.reach.before_us).min(to + 1);
            let part = (needs.end - needs.start).max(0) as f64 / (to + 1 - from) as f64;
            let is_too_much = allowance.is_some_and(|it| {
                let to_come = (start + size_us - to).clamp(0, size_us) as f64 / it.target.as_micros() as f64;
                let excess = part * it.cost + to_come * (1.0 / it.lasting.max(SHARE_MIN) - 1.0);
                let cannot_begin = is_new(start) && it.lasting < 1.0 && queued > EMPTY.max(WINDOW_PEAK - excess);
                cannot_begin || (part > 0.0 && it.most < 1.0 && queued + part * it.cost > ABANDON)
            });
            let is_drilled = self.quality.drill.is_some_and(|times| start.div_euclid(slide_us) % i64::from(times) != 0);

            let before = lost_before.unwrap_or_else(|| self.lost_beside(start, -slide_us));
            let fits = self.quality.max_gap.is_none_or(|max| before + self.lost_beside(start, slide_us) < max);
            if self.ledger.mark(start) == ALL_LOST || ((is_too_much || is_drilled) && fits) {
                lost.push((start, ALL_LOST));
                lost_before = Some(before + 1);
            } else {
                (queued, covered) = (queued + part * allowance.map_or(0.0, |it| it.cost), covered.max(needs.end));
                lost_before = Some(0);
            }
        }
        lost
    }

    /// How many windows in a row are missing next to one, as far as `max_gap` cares.
    fn lost_beside(&self, start: i64, step_us: i64) -> u32 {
        let beside = (1..=self.quality.max_gap.unwrap_or(0)).map(|steps| start + i64::from(steps) * step_us);
        beside.take_while(|start| self.ledger.gaps.contains_key(start)).count() as u32
    }
}
