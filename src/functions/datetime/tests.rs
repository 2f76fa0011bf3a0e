//! Expected values are PostgreSQL's in the zone America/New_York.

use arrow::array::ArrayRef;
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::data::SqlType::{self, *};
use crate::data::tests::{new_york, outcome, random_column, soup};
use crate::data::{Zone, parse_value};
use crate::error::Result;
use crate::functions::{Argument, Call, Overload, Parameter, Returns, interval, json};

fn overloads() -> Vec<Overload> {
    [super::overloads(), interval::overloads(), json::overloads()].concat()
}

fn call(overload: &Overload, values: impl Iterator<Item = ArrayRef>) -> Result<ArrayRef> {
    let arguments: Vec<_> = values.map(|array| Argument { array, constant: false }).collect();
    let Returns::Exact(result) = &overload.returns else { panic!("{overload:?} has no fixed result") };
    (overload.kernel)(&Call::new(&arguments, 1, result, if overload.zoned { new_york() } else { Zone::UTC }))
}

#[track_caller]
pub fn check(name: &str, arguments: &[(SqlType, &str)], expected: &str) {
    let parameters: Vec<Parameter> = arguments.iter().map(|(sql_type, _)| sql_type.clone().into()).collect();
    let overload = overloads().into_iter().find(|overload| overload.name == name && overload.parameters == parameters);
    let values = arguments.iter().map(|(sql_type, text)| parse_value(text, sql_type, new_york()).unwrap());
    assert_eq!(outcome(call(&overload.unwrap(), values)), expected);
}

#[test]
fn a_day_is_not_24_hours_when_the_clocks_change() {
    check("+", &[(TimestampTz, "2013-03-09 12:00"), (Interval, "1 day")], "2013-03-10 12:00:00-04");
    check("+", &[(TimestampTz, "2013-03-09 12:00"), (Interval, "24 hours")], "2013-03-10 13:00:00-04");
    check("+", &[(Timestamp, "2013-03-09 02:30"), (Interval, "1 day")], "2013-03-10 02:30:00");
    check("-", &[(TimestampTz, "2013-03-10 12:00"), (TimestampTz, "2013-03-09 12:00")], "23:00:00");
    check("date_trunc", &[(Text, "hour"), (TimestampTz, "2013-11-03 01:30-04")], "2013-11-03 01:00:00-04");
    check("date_trunc", &[(Text, "day"), (TimestampTz, "2013-11-03 12:00")], "2013-11-03 00:00:00-04");
    check("timezone", &[(Text, "Europe/Berlin"), (Timestamp, "2013-10-27 02:30")], "2013-10-26 21:30:00-04");
    check("timezone", &[(Text, "+05"), (TimestampTz, "2013-01-01 12:00Z")], "2013-01-01 07:00:00");
}

#[test]
fn calendar_arithmetic() {
    check("+", &[(Date, "2024-01-31"), (Interval, "1 mon")], "2024-02-29 00:00:00");
    check("-", &[(Date, "2024-03-01"), (Integer, "1")], "2024-02-29");
    check("+", &[(Date, "2024-03-01"), (Integer, "2147483647")], "error 22008");
    check("-", &[(Date, "2024-03-01"), (Date, "2023-03-01")], "366");
    check("+", &[(Time, "23:30"), (Interval, "1 day 1 hour")], "00:30:00");
    check("age", &[(Timestamp, "2001-04-10"), (Timestamp, "1957-06-13 01:00")], "43 years 9 mons 26 days 23:00:00");
    check("age", &[(Timestamp, "2024-01-31"), (Timestamp, "2024-03-01")], "-1 mons -1 days");
}

#[test]
fn interval_arithmetic() {
    check("/", &[(Interval, "1 mon"), (Double, "3")], "10 days");
    check("*", &[(Interval, "1 mon 1 day 1 hour"), (Double, "-1.7")], "-1 mons -22 days -18:30:00");
    check("/", &[(Interval, "1 day"), (Double, "0")], "error 22012");
    check("*", &[(Interval, "1 day"), (Double, "NaN")], "error 22008");
    check("-", &[(Interval, "1 mon -1 day")], "-1 mons +1 day");
    check("justify_hours", &[(Interval, "1 day -50 hours")], "-1 days -02:00:00");
    check("justify_days", &[(Interval, "-1 mon 35 days")], "5 days");
    check("justify_interval", &[(Interval, "1 mon -1 hour")], "29 days 23:00:00");
    check("make_interval", &[(Integer, "1"), (Integer, "2"), (Integer, "3")], "1 year 2 mons 21 days");
}

#[test]
fn fields() {
    check("extract", &[(Text, "second"), (TimestampTz, "2021-01-03 22:05:06.5")], "6.5");
    check("extract", &[(Text, "hour"), (TimestampTz, "2021-01-03 22:05:06.5")], "22");
    check("extract", &[(Text, "week"), (TimestampTz, "2021-01-03 22:05:06.5")], "53");
    check("extract", &[(Text, "isoyear"), (TimestampTz, "2021-01-03 22:05:06.5")], "2020");
    check("extract", &[(Text, "dow"), (TimestampTz, "2021-01-03 22:05:06.5")], "0");
    check("extract", &[(Text, "century"), (TimestampTz, "2021-01-03 22:05:06.5")], "21");
    check("extract", &[(Text, "epoch"), (TimestampTz, "2021-01-03 22:05:06.5")], "1609729506.5");
    check("extract", &[(Text, "timezone_hour"), (TimestampTz, "2021-01-03 22:05:06.5")], "-5");
    check("extract", &[(Text, "eon"), (TimestampTz, "2021-01-03 22:05:06.5")], "error 22023");
    check("extract", &[(Text, "year"), (Date, "0001-01-01 BC")], "-1");
    check("extract", &[(Text, "hour"), (Date, "2021-01-03")], "error 0A000");
    check("date_part", &[(Text, "epoch"), (Interval, "1 year 1 mon 0.5 s")], "34149600.5");
}

#[test]
fn truncation_and_bins() {
    check("date_trunc", &[(Text, "week"), (Timestamp, "2000-12-31 13:05")], "2000-12-25 00:00:00");
    check("date_trunc", &[(Text, "quarter"), (Timestamp, "2000-12-31 13:05")], "2000-10-01 00:00:00");
    check("date_trunc", &[(Text, "century"), (Timestamp, "2000-12-31 13:05")], "1901-01-01 00:00:00");
    check(
        "date_trunc",
        &[(Text, "day"), (TimestampTz, "2013-01-01 20:00Z"), (Text, "Asia/Tokyo")],
        "2013-01-01 10:00:00-05",
    );
    check("date_trunc", &[(Text, "year"), (Interval, "-14 mons 3 days")], "-1 years");
    check(
        "date_bin",
        &[(Interval, "15 min"), (Timestamp, "1999-01-01 10:00"), (Timestamp, "2001-01-01 00:07")],
        "1999-01-01 09:52:00",
    );
    check("date_bin", &[(Interval, "1 mon"), (Timestamp, "1999-01-01"), (Timestamp, "2001-01-01")], "error 0A000");
}

#[test]
fn construction() {
    check("to_timestamp", &[(Double, "1362132000.123456")], "2013-03-01 05:00:00.123456-05");
    check("to_timestamp", &[(Double, "1e18")], "error 22008");
    check("make_date", &[(Integer, "-44"), (Integer, "3"), (Integer, "15")], "0044-03-15 BC");
    check("make_date", &[(Integer, "2021"), (Integer, "2"), (Integer, "29")], "error 22008");
    check("make_time", &[(Integer, "1"), (Integer, "2"), (Double, "3.5")], "01:02:03.5");
}

#[test]
fn writing_by_a_pattern() {
    check(
        "to_char",
        &[(TimestampTz, "2021-01-03 22:05:06.5"), (Text, r#"YYYY-MM-DD"T"HH24:MI:SS.MS OF"#)],
        "2021-01-03T22:05:06.500 -05",
    );
    check(
        "to_char",
        &[(TimestampTz, "2021-01-03 22:05:06.5"), (Text, "Day, FMDDth FMMonth YY")],
        "Sunday   , 3rd January 21",
    );
    check(
        "to_char",
        &[(TimestampTz, "2021-01-03 22:05:06.5"), (Text, "dy MON FMHH12:MI a.m. TZ")],
        "sun JAN 10:05 p.m. EST",
    );
    check(
        "to_char",
        &[(TimestampTz, "2021-01-03 22:05:06.5"), (Text, "IYYY-IW-ID DDD Q J RM")],
        "2020-53-7 003 1 2459218 I   ",
    );
    check("to_char", &[(TimestampTz, "2021-01-03 22:05:06.5"), (Text, "")], "NULL");
    check("to_char", &[(Interval, "27:03:04"), (Text, "HH24:MI:SS")], "27:03:04");
    check("to_char", &[(Interval, "1 day"), (Text, "Day")], "error 22007");
}

#[test]
fn reading_by_a_pattern() {
    check(
        "to_timestamp",
        &[(Text, "10/Oct/2000:13:55:36 -0700"), (Text, "DD/Mon/YYYY:HH24:MI:SS TZHTZM")],
        "2000-10-10 16:55:36-04",
    );
    check("to_timestamp", &[(Text, "081109 203615"), (Text, "YYMMDD HH24MISS")], "2008-11-09 20:36:15-05");
    check(
        "to_timestamp",
        &[(Text, "1/2/2003  4:05:06.3 pm"), (Text, "MM-DD-YYYY HH:MI:SS.MS AM")],
        "2003-01-02 16:05:06.3-05",
    );
    check("to_timestamp", &[(Text, "13:00"), (Text, "HH:MI")], "error 22007");
    check("to_date", &[(Text, "2000-02-30"), (Text, "YYYY-MM-DD")], "error 22008");
    check("to_date", &[(Text, "2000 366"), (Text, "YYYY DDD")], "2000-12-31");
}

#[test]
fn any_arguments_give_a_value_in_range_or_an_error() {
    let words =
        ["week", "epoch", "century", "Asia/Tokyo", "YYYY", "DD", "Mon", "th", "US", "TZH", "1", "99", "-", " ", "é"];
    let mut rng = StdRng::seed_from_u64(3);
    // The last step of `json_object_agg` is given only what its first step wrote.
    for overload in overloads().into_iter().filter(|overload| !overload.name.ends_with("object of")) {
        for round in 0..200 {
            let values = overload.parameters.iter().map(|parameter| match parameter {
                Parameter::Exact(Text) => {
                    parse_value(&soup(&words, 1 + round % 4, &mut rng), &Text, Zone::UTC).unwrap()
                }
                Parameter::Exact(sql_type) => random_column(sql_type, 1, &mut rng),
                Parameter::Array => random_column(&SqlType::Array(Box::new(Integer)), 1, &mut rng),
                Parameter::Any => random_column(&[Text, Double, TimestampTz, Interval][round % 4], 1, &mut rng),
                other => panic!("{other:?} has no random values"),
            });
            match call(&overload, values) {
                Ok(value) if value.is_null(0) => {}
                Ok(value) => {
                    let sql_type = SqlType::from_arrow(value.data_type()).unwrap();
                    let text = outcome(Ok(value));
                    assert_eq!(outcome(parse_value(&text, &sql_type, new_york())), text, "{overload:?}");
                }
                Err(error) => assert_ne!(error.state.code(), "XX000", "{overload:?}"),
            }
        }
    }
}
