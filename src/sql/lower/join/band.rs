//! Finds the conjuncts that bound a value of one side by a value of the other.

use arrow::array::AsArray;
use arrow::datatypes::IntervalMonthDayNanoType;

use super::Sides;
use crate::data::calendar::DAY_US;
use crate::data::{SqlType, Zone, parse_value};
use crate::functions::comparison;
use crate::plan::{Comparison, Scalar, ScalarOperation, Window};
use crate::sql::lower::{Source, Tree};

/// A thousand years, which keeps every sum of a time and an offset within 64 bits.
const OFFSET_US_MAX: i128 = 1000 * 366 * DAY_US as i128;

/// `low <= right - left <= high`.
#[derive(Clone)]
pub struct Bounds {
    pub operands: [Scalar; 2],
    pub low: Option<i64>,
    pub high: Option<i64>,
    /// It comes of an equality, which will be a key.
    pub keyed: bool,
}

/// The least and the greatest that is added to a time. They differ for months, and for days in a zone.
type Offset = [i128; 2];

/// If an input shows both edges of windows of one size: the end, the start and the size. Columns are numbered from `first`.
pub fn window_ends(input: &Tree, first: usize) -> Option<(Scalar, Scalar, i64)> {
    let (start, window) = match &input.source {
        Source::Assign { window, .. } => (input.source_columns.len() - 2, *window),
        Source::Aggregate(aggregation) => (0, aggregation.windows.as_ref()?.1.window),
        _ => return None,
    };
    let place = |column| input.mapping.outputs.iter().position(|output| output.as_column() == Some(column));
    let [start, end] = [place(start)?, place(start + 1)?].map(|column| Scalar::Column(first + column));
    (window.is_uniform() && window != Window::INSTANT).then_some((end, start, window.size_us))
}

/// The most useful bounds: those that release rows, then those with two ends. Takes out the conjuncts that they replace.
pub fn choose(sides: &Sides, conjuncts: &mut Vec<Scalar>, is_watermarked: impl Fn(&Scalar) -> bool) -> Option<Bounds> {
    let found: Vec<Option<(Bounds, bool)>> = conjuncts.iter().map(|conjunct| bounds(sides, conjunct)).collect();
    let all = || found.iter().flatten().map(|(bounds, _)| bounds);
    let is_timed = |bounds: &Bounds| bounds.operands.iter().all(&is_watermarked);
    let tightened = all().filter(|it| !it.keyed || is_timed(it)).map(|bounds| {
        let same = || all().filter(|other| !other.keyed && other.operands == bounds.operands);
        let (low, high) = (same().filter_map(|it| it.low).max(), same().filter_map(|it| it.high).min());
        if bounds.keyed { bounds.clone() } else { Bounds { low, high, ..bounds.clone() } }
    });
    let width = |bounds: &Bounds| Some(bounds.high? - bounds.low?);
    let rank = |bounds: &Bounds| width(bounds).map_or((2, 0), |width| (u8::from(!is_timed(bounds)), width));
    let best = tightened.filter(|bounds| width(bounds).is_none_or(|width| width >= 0)).min_by_key(rank)?;

    let is_replaced =
        |(bounds, exact): &(Bounds, bool)| *exact && !bounds.keyed && !best.keyed && bounds.operands == best.operands;
    let mut replaced = found.iter().map(|found| found.as_ref().is_some_and(is_replaced));
    conjuncts.retain(|_| replaced.next() == Some(false));
    Some(best)
}

/// The bounds that a conjunct implies, and whether they imply it in turn.
fn bounds(sides: &Sides, conjunct: &Scalar) -> Option<(Bounds, bool)> {
    let Scalar::Apply(ScalarOperation::Compare(test), both) = conjunct else { return None };
    let [(a, a_offset), (b, b_offset)] = difference(&both[0], &both[1])
        .or_else(|| difference(&both[1], &both[0]).map(|[b, a]| [a, b]))
        .unwrap_or_else(|| [shifted(&both[0]), shifted(&both[1])]);
    // An equality is a key too, and so stays on the column that it names.
    let from_start = |time, offset: Offset| match sides.window_ends.iter().find(|(end, ..)| end == time) {
        Some((_, start, size_us)) if *test != Comparison::Equal => (start, offset.map(|it| it + i128::from(*size_us))),
        _ => (time, offset),
    };
    let [(a, a_offset), (b, b_offset)] = [from_start(a, a_offset), from_start(b, b_offset)];
    let (operands, exchanged) = sides.opposed(a, b)?;
    let is_ordered = sides.type_of(a).arrow().is_primitive() && sides.type_of(a) != SqlType::Interval;
    // The operands are computed for every row, even one that meets no other.
    if !is_ordered || operands.iter().any(|operand| operand.can_fail_on(&sides.columns)) {
        return None;
    }

    // Of `b - a`.
    let (least, greatest) = (a_offset[0] - b_offset[1], a_offset[1] - b_offset[0]);
    let exact = least == greatest;
    let [least, greatest] = [least, greatest].map(|it| (it.abs() <= OFFSET_US_MAX).then_some(it as i64));
    let (low, high) = match test {
        Comparison::Less => (Some(least? + 1), None),
        Comparison::LessOrEqual => (Some(least?), None),
        Comparison::Greater => (None, Some(greatest? - 1)),
        Comparison::GreaterOrEqual => (None, Some(greatest?)),
        Comparison::Equal if exact && sides.opposed(&both[0], &both[1]).is_some() => (Some(least?), greatest),
        _ => return None,
    };
    let (low, high) = if exchanged { (high.map(|it| -it), low.map(|it| -it)) } else { (low, high) };
    Some((Bounds { operands: operands.map(Scalar::clone), low, high, keyed: *test == Comparison::Equal }, exact))
}

fn is_time(sql_type: &SqlType) -> bool {
    matches!(sql_type, SqlType::Timestamp | SqlType::TimestampTz)
}

/// `scalar` as a value, and the constant intervals that are added to it.
fn shifted(mut scalar: &Scalar) -> (&Scalar, Offset) {
    let mut offset = [0, 0];
    while let Scalar::Apply(ScalarOperation::Function { name, parameters, result, zone }, operands) = scalar
        && let ("+" | "-", true) = (name.as_str(), is_time(result) && parameters.contains(&result.clone().into()))
        && let [time, Scalar::Literal(SqlType::Interval, Some(text))]
        | [Scalar::Literal(SqlType::Interval, Some(text)), time] = &operands[..]
        && let Ok(span) = parse_value(text, &SqlType::Interval, Zone::UTC)
    {
        let span = span.as_primitive::<IntervalMonthDayNanoType>().value(0);
        let is_local = *result == SqlType::TimestampTz && *zone != Zone::UTC && (span.months, span.days) != (0, 0);
        let (months, day_us) = (i128::from(span.months), i128::from(DAY_US));
        let middle = (30 * months + i128::from(span.days)) * day_us + i128::from(span.nanoseconds / 1000);
        // A month has 28 to 31 days, and a zone has been known to skip a whole day.
        let slack = (2 * months.abs() + 2 * i128::from(is_local)) * day_us;
        let middle = if name == "+" { middle } else { -middle };
        (scalar, offset) = (time, [offset[0] + middle - slack, offset[1] + middle + slack]);
    }
    (scalar, offset)
}

/// `a - b` against a constant interval, as `a` against `b` and that interval.
fn difference<'a>(key: &'a Scalar, limit: &Scalar) -> Option<[(&'a Scalar, Offset); 2]> {
    if let Scalar::Apply(ScalarOperation::Function { name, .. }, operands) = key
        && let (comparison::KEY, [Scalar::Apply(ScalarOperation::Function { name, parameters, .. }, times)]) =
            (name.as_str(), &operands[..])
        && name == "-"
        && [SqlType::Timestamp, SqlType::TimestampTz]
            .iter()
            .any(|it| *parameters == [it.clone().into(), it.clone().into()])
        && let Scalar::Literal(_, Some(span_us)) = limit
    {
        return span_us.parse().ok().map(|span_us| [(&times[0], [0, 0]), (&times[1], [span_us; 2])]);
    }
    None
}
