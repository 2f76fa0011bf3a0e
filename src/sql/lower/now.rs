//! Conditions that read `now()`.

use super::{Source, Tree};
use crate::data::Column;
use crate::error::Result;
use crate::plan::{Crossing, Scalar};
use crate::sql::mapping::Mapping;

impl Tree {
    /// As [`Self::then`], for a mapping with such a condition.
    pub(super) fn then_in_time(self, Mapping { conditions, outputs }: Mapping, columns: Vec<Column>) -> Result<Self> {
        // A condition that can fail is judged with those of time, as it counts only if none of them rejects the row.
        let (timed, plain): (Vec<Scalar>, _) = conditions.into_iter().partition(Scalar::can_fail);
        Crossing::all_in(&timed)?;
        let unchanged = self.columns.clone();
        let input = self.then(Mapping { conditions: plain, ..Mapping::identity(0..unchanged.len()) }, unchanged)?;

        // Rows come and go by the clock, and so behind any watermark.
        let mut traits = input.traits();
        traits.append_only = false;
        traits.times.iter_mut().for_each(|time| time.watermark = None);
        let source_columns = input.columns.clone();
        Self::new(Source::Temporal { input: Box::new(input), conditions: timed }, source_columns, traits)
            .then(Mapping { conditions: Vec::new(), outputs }, columns)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, AsArray, TimestampMicrosecondArray};
    use arrow::datatypes::TimestampMicrosecondType;
    use datafusion::sql::sqlparser::ast::SelectItem;

    use crate::data::calendar::{DAY_US, MINUTE_US};
    use crate::data::{Column, SqlType, UTC, Zone, batch_of, parse_value, schema_of};
    use crate::functions::cast::{Context, cast};
    use crate::functions::rows::evaluate;
    use crate::plan::{Crossing, Scalar};
    use crate::sql::parser::parse_query;
    use crate::sql::query::bind_scalar;

    /// Each with `?` for the comparison.
    const CONDITIONS: [&str; 12] = [
        "ts ? now()",
        "now() - INTERVAL '90 minutes' ? ts",
        "ts ? now() - INTERVAL '1 day'",
        "ts ? INTERVAL '7 minutes' + now() - INTERVAL '1 month'",
        "ts ? now() + INTERVAL '1 month -2 days 1 hour'",
        "now() - ts ? INTERVAL '1 day 5 minutes'",
        "ts - now() ? INTERVAL '5 minutes'",
        "ts::timestamp ? localtimestamp - INTERVAL '1 day'",
        "ts::timestamp ? now() AT TIME ZONE 'Australia/Lord_Howe'",
        "ts::date ? current_date - 2",
        "current_date - ts::date ? 3",
        "ts ? date_trunc('day', now()) - INTERVAL '1 month' OR ts ? current_date",
    ];
    /// At and around changes of the clocks, and the ends of months.
    const BOUNDS: [&str; 7] = [
        "2024-02-29 10:00:00.000007",
        "2024-03-30 01:30",
        "2024-03-31 01:00",
        "2024-04-06 14:45",
        "2024-09-30 23:10",
        "2024-10-26 00:20",
        "2024-10-27 00:40",
    ];

    fn bind(condition: &str, columns: &[Column], zone: Zone) -> Scalar {
        let query = parse_query(&format!("SELECT {condition}")).unwrap();
        let SelectItem::UnnamedExpr(expr) = &query.body.as_select().unwrap().projection[0] else { panic!() };
        bind_scalar(expr, columns, &Column::new("", SqlType::Boolean), zone).unwrap()
    }

    fn microseconds(array: &ArrayRef) -> i64 {
        let time = cast(array, &SqlType::Timestamp, Context::Explicit, Zone::UTC).unwrap();
        time.as_primitive::<TimestampMicrosecondType>().value(0)
    }

    #[test]
    fn a_condition_changes_only_at_its_instants() {
        let columns = ["ts", "now"].map(|name| Column::new(name, SqlType::TimestampTz));
        let schema = schema_of(&columns);
        let value = |scalar: &Scalar, ts_us: i64, times: &[i64]| {
            let columns = [vec![ts_us; times.len()], times.to_vec()]
                .map(|values| Arc::new(TimestampMicrosecondArray::from(values).with_timezone(UTC)) as ArrayRef);
            let rows = batch_of(&schema, columns.into(), times.len()).unwrap();
            evaluate(&scalar.with_now_in(1).compile(&schema).unwrap(), &rows).0
        };
        for (zone, text) in ["UTC", "Europe/Berlin"].into_iter().flat_map(|zone| CONDITIONS.map(|text| (zone, text))) {
            let conditions = ["<", ">"].map(|it| bind(&text.replace('?', it), &columns, Zone::parse(zone).unwrap()));
            let crossings = Crossing::all_in(&conditions).unwrap();
            for bound in BOUNDS {
                let ts_us = microseconds(&parse_value(bound, &SqlType::Timestamp, Zone::UTC).unwrap());
                let bounds: Vec<i64> =
                    crossings.iter().map(|it| microseconds(&value(&it.bound, ts_us, &[0]))).collect();
                let next = |now_us: &i64| {
                    crossings.iter().zip(&bounds).filter_map(|(it, bound_us)| it.next_after(*now_us, *bound_us)).min()
                };
                let instants: Vec<i64> = std::iter::successors(next(&0), next).collect();

                let grid = (ts_us - 36 * DAY_US..ts_us + 36 * DAY_US).step_by(50 * MINUTE_US as usize);
                let mut times: Vec<i64> = grid.chain(instants.iter().flat_map(|it| [it - 1, *it])).collect();
                times.sort_unstable();
                let verdicts = conditions.each_ref().map(|condition| value(condition, ts_us, &times));
                let verdict = |index: usize| verdicts.each_ref().map(|values| values.as_boolean().value(index));
                let changes = Vec::from_iter((1..times.len()).filter(|it| verdict(it - 1) != verdict(*it)));
                let what = format!("{text} in {zone}, for {bound}");
                assert!(!changes.is_empty() && changes.iter().all(|it| instants.contains(&times[*it])), "{what}");
                // A retraction has to find the instant that its row was filed under.
                for time_us in times.iter().step_by(23) {
                    assert_eq!(next(time_us), instants.iter().copied().find(|it| it > time_us), "{what}");
                }
            }
        }
    }
}
