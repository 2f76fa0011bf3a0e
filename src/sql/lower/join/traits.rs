//! What is known of a join's output.

use crate::catalog::{TimeTrait, Traits};
use crate::plan::{Join, JoinKind, LEFT, Matching, RIGHT, Watermark};

/// Each join could multiply them.
const KEYS_MAX: usize = 8;

pub fn of(join: &Join, sides: [Traits; 2], is_constant: [bool; 2]) -> Traits {
    let is_final = matches!(join.kind, JoinKind::Inner | JoinKind::Semi) && join.matching == Matching::All;
    let only_adds = (is_final || join.waits(LEFT)) && sides.iter().all(|side| side.append_only);
    // The rows of such a side meet all that they ever will as they arrive.
    let passes = |side: usize| {
        let is_looked_up = side == LEFT && matches!(join.matching, Matching::Lookup { .. });
        let decides = side == LEFT || (join.kind == JoinKind::Inner && join.matching == Matching::All);
        is_looked_up || (is_constant[1 - side] && decides && join.kind != JoinKind::Full)
    };
    let times = |side: usize| if passes(side) { sides[side].times.clone() } else { times(join, &sides, side) };
    Traits {
        append_only: only_adds || matches!(join.matching, Matching::Lookup { .. }),
        keys: keys(join, &sides),
        times: [times(LEFT), times(RIGHT), vec![TimeTrait::default()]].concat(),
    }
}

fn keys(join: &Join, sides: &[Traits; 2]) -> Vec<Vec<usize>> {
    let is_unique = |side: usize| {
        let joined = join.key_of(side);
        sides[side].keys.iter().any(|key| key.iter().all(|column| joined.contains(column)))
    };
    let left = &sides[LEFT].keys;
    let moved = |key: &Vec<usize>| key.iter().map(|column| sides[LEFT].times.len() + column).collect();
    let right: Vec<Vec<usize>> = sides[RIGHT].keys.iter().map(moved).collect();
    let mut keys = match join.kind {
        _ if join.matching == Matching::Nearest => left.clone(),
        _ if join.matching != Matching::All => Vec::new(),
        JoinKind::Full => Vec::new(),
        JoinKind::Inner if is_unique(LEFT) && is_unique(RIGHT) => [&left[..], &right].concat(),
        JoinKind::Inner if is_unique(LEFT) => right,
        JoinKind::Inner | JoinKind::Left if !is_unique(RIGHT) => {
            left.iter().flat_map(|left| right.iter().map(move |right| [&left[..], right].concat())).collect()
        }
        _ => left.clone(),
    };
    keys.truncate(KEYS_MAX);
    keys
}

/// A stored row can be output at any time until it is released, so only a band that releases gives watermarks.
fn times(join: &Join, sides: &[Traits; 2], side: usize) -> Vec<TimeTrait> {
    let (own, is_padded) = (&sides[side].times, join.kind.shows_alone(1 - side, false));
    // Grouping by window would leave out the NULLs of padded rows.
    let mut times: Vec<_> =
        own.iter().map(|time| TimeTrait { watermark: None, window_edge: time.window_edge && !is_padded }).collect();
    let Some((band, release)) = join.band.as_ref().zip(join.release()) else { return times };
    let Some(reach_us) = band.reach(side)[1] else { return times };
    let behind_us = reach_us + if join.waits(side) { release.allowed_lateness_us } else { 0 };
    let least = |lead_us: i64| {
        Watermark::least([(&release.watermarks[side], lead_us), (&release.watermarks[1 - side], lead_us - behind_us)])
    };

    // The edges of one window are a fixed distance apart. So are those of two that an exact band joins, but no others.
    let (column, is_exact) = (band.columns[side], band.low == band.high || join.matching == Matching::Nearest);
    for (time, before) in times.iter_mut().zip(own).filter(|(_, before)| before.window_edge && own[column].window_edge)
    {
        time.watermark = before.watermark.as_ref().and_then(|it| it.lead_over(&release.watermarks[side])).map(least);
    }
    times[column].watermark = Some(least(0));
    times.iter_mut().filter(|time| time.watermark.is_some()).for_each(|time| time.window_edge &= is_exact);
    times
}
