//! When a condition that reads `now()` can change.
//!
//! `now()` may appear only on one side of a comparison, moved by constants, with a value of the row on the other.
//! The condition can then change only when one of those sides meets or passes its bound, and each such instant
//! follows from the row alone.
//!
//! A side does not always rise with the time: clocks are set back, and a month before both 30 and 31 March is
//! 28 February. So it is followed piece by piece, wherever it is near enough to the bound for that to matter.

use arrow::array::AsArray;
use arrow::datatypes::{IntervalMonthDayNano, IntervalMonthDayNanoType};

use super::Scalar;
use super::scalar::Operation;
use crate::data::calendar::{DAY_US, HOUR_US, SECOND_US};
use crate::data::{SqlType, Zone, interval, parse_value};
use crate::error::{Error, Result};
use crate::functions::datetime::add_interval;
use crate::functions::{comparison, system};

/// One comparison with the time.
pub struct Crossing {
    /// A date or a timestamp.
    pub bound: Scalar,
    /// What turns `now()` into the value that is compared with it.
    moves: Vec<Move>,
}

/// A function of microseconds. A date is its midnight.
#[derive(Clone, Copy)]
enum Move {
    Add(i64),
    AddMonths(i32),
    ToLocal(Zone),
    ToInstant(Zone),
    ToMidnight,
}

/// A side from some instant on.
struct Piece {
    value_us: i64,
    /// For this long it keeps pace with the time, or else stands still.
    lasts_us: i64,
    runs: bool,
}

impl Scalar {
    fn is_now(&self) -> bool {
        matches!(self, Self::Apply(Operation::Function { name, .. }, _) if system::NOW.contains(&name.as_str()))
    }

    pub fn reads_now(&self) -> bool {
        self.nodes().any(Self::is_now)
    }

    /// This expression with `now()` read from a column.
    #[recursive::recursive]
    pub fn with_now_in(&self, column: usize) -> Self {
        match self {
            _ if self.is_now() => Self::Column(column),
            Self::Apply(operation, operands) => {
                Self::Apply(operation.clone(), operands.iter().map(|operand| operand.with_now_in(column)).collect())
            }
            _ => self.clone(),
        }
    }
}

impl Crossing {
    /// All those in `conditions`. Refuses any other use of `now()`.
    pub fn all_in(conditions: &[Scalar]) -> Result<Vec<Self>> {
        let (mut pending, mut crossings) = (Vec::from_iter(conditions), Vec::new());
        while let Some(scalar) = pending.pop() {
            let Scalar::Apply(operation, operands) = scalar else { continue };
            if scalar.is_now() {
                let hint = "Compare now(), plus or minus a constant interval, with a value of the row: \
                            ts > now() - INTERVAL '1 hour'.";
                return Err(Error::unsupported("this use of now() in a continuous query", hint));
            }
            let found = match (operation, &operands[..]) {
                (Operation::Compare(_), [a, b]) => Self::between(a, b).or_else(|| Self::between(b, a)),
                _ => None,
            };
            match found {
                Some(crossing) => crossings.push(crossing),
                None => pending.extend(operands),
            }
        }
        Ok(crossings)
    }

    fn between(side: &Scalar, bound: &Scalar) -> Option<Self> {
        Self::moved(side, 0, bound).or_else(|| Self::of_difference(side, bound))
    }

    fn moved(side: &Scalar, by_us: i64, bound: &Scalar) -> Option<Self> {
        let mut moves = Vec::new();
        follow(side, &mut moves).filter(|_| !bound.reads_now())?;
        moves.push(Move::Add(by_us));
        Some(Self { bound: bound.clone(), moves })
    }

    /// `now() - ts` meets a constant when `now() - constant` meets `ts`.
    fn of_difference(side: &Scalar, constant: &Scalar) -> Option<Self> {
        // Intervals are compared by their keys, which are microseconds, and a difference of dates is days.
        let (difference, unit_us) = match call(side)? {
            (comparison::KEY, [difference], ..) => (difference, 1),
            (_, _, SqlType::Integer, _) => (side, DAY_US),
            _ => return None,
        };
        let (("-", [a, b], ..), Scalar::Literal(_, Some(text))) = (call(difference)?, constant) else { return None };
        let span_us = text.parse::<i64>().ok()?.checked_mul(unit_us)?;
        Self::moved(a, span_us.checked_neg()?, b).or_else(|| Self::moved(b, span_us, a))
    }

    /// The first instant after `now_us` at which the side no longer compares with `bound_us` as it does now.
    pub fn next_after(&self, now_us: i64, bound_us: i64) -> Option<i64> {
        let wobble_us: i64 = self.moves.iter().map(|it| it.wobble_us()).sum();
        let (mut time_us, mut piece) = (now_us, self.piece(now_us)?);
        let order = piece.value_us.cmp(&bound_us);
        while piece.value_us.cmp(&bound_us) == order {
            let gap_us = bound_us.checked_sub(piece.value_us).filter(|gap_us| *gap_us >= -wobble_us)?;
            let meets = piece.runs && (0..piece.lasts_us).contains(&gap_us);
            time_us =
                time_us.checked_add(if meets { gap_us.max(1) } else { piece.lasts_us.max(gap_us - wobble_us) })?;
            piece = self.piece(time_us)?;
        }
        Some(time_us)
    }

    /// None where the side is out of range.
    #[inline]
    fn piece(&self, now_us: i64) -> Option<Piece> {
        self.moves.iter().try_fold(Piece { value_us: now_us, lasts_us: i64::MAX, runs: true }, |piece, step| {
            let (value_us, lasts_us) = step.apply(piece.value_us)?;
            let lasts_us = if piece.runs { lasts_us.min(piece.lasts_us) } else { piece.lasts_us };
            Some(Piece { value_us, lasts_us, runs: piece.runs && !matches!(step, Move::ToMidnight) })
        })
    }
}

impl Move {
    /// The result, and how far `time_us` can rise before that jumps.
    #[inline]
    fn apply(self, time_us: i64) -> Option<(i64, i64)> {
        let of_day_us = || time_us.rem_euclid(DAY_US);
        Some(match self {
            Self::Add(span_us) => (time_us.checked_add(span_us)?, i64::MAX),
            Self::AddMonths(months) => {
                (add_interval(time_us, IntervalMonthDayNano::new(months, 0, 0), Zone::UTC).ok()?, DAY_US - of_day_us())
            }
            Self::ToLocal(zone) => until_change(time_us, |it| zone.to_local(it))?,
            Self::ToInstant(zone) => until_change(time_us, |it| zone.to_instant(it))?,
            Self::ToMidnight => (time_us.checked_sub(of_day_us())?, DAY_US - of_day_us()),
        })
    }

    /// A bound on how much what it adds can vary.
    fn wobble_us(self) -> i64 {
        match self {
            Self::Add(_) => 0,
            Self::AddMonths(_) => 8 * DAY_US,
            Self::ToLocal(_) | Self::ToInstant(_) => 26 * HOUR_US,
            Self::ToMidnight => DAY_US,
        }
    }
}

/// Converts a time, and finds the zone's next change of offset, of which a day has at most one.
fn until_change(time_us: i64, convert: impl Fn(i64) -> i64) -> Option<(i64, i64)> {
    let converted_us = convert(time_us);
    time_us.max(converted_us).checked_add(DAY_US)?;
    let holds = |ahead_us: i64| convert(time_us + ahead_us) == converted_us + ahead_us;
    let (mut steady_us, mut lasts_us) = (if holds(DAY_US) { DAY_US } else { 0 }, DAY_US);
    while lasts_us - steady_us > 1 {
        let middle_us = steady_us.midpoint(lasts_us);
        *if holds(middle_us) { &mut steady_us } else { &mut lasts_us } = middle_us;
    }
    Some((converted_us, lasts_us))
}

fn call(scalar: &Scalar) -> Option<(&str, &[Scalar], &SqlType, Zone)> {
    let Scalar::Apply(Operation::Function { name, result, zone, .. }, operands) = scalar else { return None };
    Some((name, operands, result, *zone))
}

/// Adds the moves by which `side` follows from `now()`, if it does, and gives its type.
#[recursive::recursive]
fn follow<'s>(side: &'s Scalar, moves: &mut Vec<Move>) -> Option<&'s SqlType> {
    use Scalar::Literal;
    use SqlType::{Date, Integer, Interval, Timestamp, TimestampTz};
    let (name, operands, result, zone) = call(side).filter(|call| matches!(call.2, Date | Timestamp | TimestampTz))?;
    let sign = if name == "-" { -1 } else { 1 };
    match (name, operands) {
        _ if side.is_now() => {}
        ("+" | "-", [time, Literal(Integer, Some(days))]) | ("+", [Literal(Integer, Some(days)), time]) => {
            follow(time, moves)?;
            moves.push(Move::Add(days.parse::<i64>().ok()?.checked_mul(sign * DAY_US)?));
        }
        ("+" | "-", [time, Literal(Interval, Some(span))]) | ("+", [Literal(Interval, Some(span)), time]) => {
            follow(time, moves)?;
            let span = parse_value(span, &Interval, Zone::UTC).ok()?;
            let (months, days, span_us) = interval::parts(span.as_primitive::<IntervalMonthDayNanoType>().value(0));
            if months != 0 {
                moves.extend(on_the_clock(zone, Move::AddMonths((sign * months).try_into().ok()?)));
            }
            if days != 0 {
                moves.extend(on_the_clock(zone, Move::Add(days.checked_mul(sign * DAY_US)?)));
            }
            moves.push(Move::Add(sign * span_us));
        }
        ("date_trunc", [Literal(_, Some(unit)), time]) if unit.eq_ignore_ascii_case("day") => {
            follow(time, moves)?;
            moves.extend(on_the_clock(zone, Move::ToMidnight));
        }
        ("timezone", [Literal(SqlType::Text, Some(name)), time]) => {
            let ([to_local, to_instant], from) = (conversions(Zone::parse_argument(name).ok()?), follow(time, moves)?);
            moves.push(if *from == TimestampTz { to_local } else { to_instant });
        }
        (system::CAST, [time]) => {
            let ([to_local, to_instant], from) = (conversions(zone), follow(time, moves)?);
            moves.extend((*from == TimestampTz).then_some(to_local));
            moves.extend((*result == Date).then_some(Move::ToMidnight));
            moves.extend((*result == TimestampTz).then_some(to_instant));
        }
        _ => return None,
    }
    Some(result)
}

/// To a zone's wall clock, and back.
fn conversions(zone: Zone) -> [Move; 2] {
    let offset_us = i64::from(zone.offset_s(0)) * SECOND_US;
    match zone == Zone::fixed(zone.offset_s(0)) {
        true => [Move::Add(offset_us), Move::Add(-offset_us)],
        false => [Move::ToLocal(zone), Move::ToInstant(zone)],
    }
}

fn on_the_clock(zone: Zone, change: Move) -> [Move; 3] {
    let [to_local, to_instant] = conversions(zone);
    [to_local, change, to_instant]
}
