//! Expected values are PostgreSQL's in the zone America/New_York, unless a test says that they are not.

use arrow::array::ArrayRef;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::SqlType::{self, *};
use super::{ColumnBuilder, ColumnWriter, Zone, calendar, display_value, parse_value};
use crate::error::Result;

pub fn new_york() -> Zone {
    Zone::parse("America/New_York").unwrap()
}

pub fn numeric(precision: u8, scale: u8) -> SqlType {
    Numeric { precision, scale }
}

pub fn array_of(element: SqlType) -> SqlType {
    Array(Box::new(element))
}

/// The first value as text, `NULL`, or `error` and its code.
pub fn outcome(result: Result<ArrayRef>) -> String {
    match result {
        Ok(array) => display_value(&array, 0, new_york()).unwrap_or("NULL".into()),
        Err(error) => format!("error {}", error.state.code()),
    }
}

pub fn every_type() -> Vec<SqlType> {
    let numbers = [SmallInt, Integer, BigInt, Real, Double, SqlType::BARE_NUMERIC, numeric(7, 3), numeric(38, 38)];
    let others =
        [Boolean, Text, Varchar(Some(9)), Bytea, Date, Time, Timestamp, TimestampTz, Interval, Uuid, Json, Jsonb];
    let elements = numbers.into_iter().chain(others);
    elements.clone().chain(elements.map(array_of)).collect()
}

/// Values from all over the type's range, awkward strings, and NULLs.
pub fn random_column(sql_type: &SqlType, rows: usize, rng: &mut StdRng) -> ArrayRef {
    let mut builder = ColumnBuilder::new(sql_type, Zone::UTC, rows);
    for _ in 0..rows {
        match rng.random_ratio(1, 8) {
            true => builder.push_null(),
            false => builder.push_binary(&random_binary(sql_type, rng)).unwrap(),
        }
    }
    builder.finish()
}

fn random_binary(sql_type: &SqlType, rng: &mut StdRng) -> Vec<u8> {
    let wide = rng.random::<i64>() >> rng.random_range(0..64);
    let days = calendar::BINARY_EPOCH_DAYS;
    let text = match sql_type {
        Catalog(_) => return random_binary(&sql_type.plain(), rng),
        Boolean => return vec![(wide & 1) as u8],
        SmallInt | Integer | BigInt => return wide.to_be_bytes()[8 - sql_type.size() as usize..].to_vec(),
        Real => f32::from_bits(rng.random()).to_string(),
        Double => [f64::from_bits(rng.random()), wide as f64 / 1e6].choose(rng).unwrap().to_string(),
        Numeric { precision, scale } => {
            format!("{}e-{scale}", i128::from(wide) * i128::from(wide.abs_diff(7)) % 10i128.pow((*precision).into()))
        }
        Text | Bytea => return soup(&STRING_PIECES, 9, rng).into_bytes(),
        Varchar(_) | Char(_) => return soup(&STRING_PIECES, 3, rng).chars().take(9).collect::<String>().into_bytes(),
        Date => return ((rng.random_range(calendar::DATES) - days) as i32).to_be_bytes().to_vec(),
        Time => return rng.random_range(0..=calendar::DAY_US).to_be_bytes().to_vec(),
        Timestamp | TimestampTz => {
            return (wide % (6000 * 365 * calendar::DAY_US)).to_be_bytes().to_vec();
        }
        Interval => format!("{} mons {} days {} us", wide as i8, (wide >> 8) as i8, wide / 1024),
        Uuid => return rng.random::<[u8; 16]>().to_vec(),
        Json | Jsonb => serde_json::json!({ "a": [wide, null], "b": soup(&STRING_PIECES, 3, rng) }).to_string(),
        Array(element) => {
            let (count, mut bytes) = (rng.random_range(0..4), Vec::new());
            let elements = random_column(element, count, rng);
            super::array::send_header(count, true, element.oid(), &mut bytes);
            (0..count)
                .for_each(|row| ColumnWriter::new(&elements, Zone::UTC).unwrap().write_binary_field(row, &mut bytes));
            return bytes;
        }
    };
    binary(&parse_value(&text, sql_type, Zone::UTC).unwrap(), 0)
}

const STRING_PIECES: [&str; 16] =
    ["a", "é", "😀", " ", ",", "\t", "\n", "\r", "\"", "\\", "\\.", "\\N", "NULL", "{", "}", "a longer piece"];

pub fn soup(pieces: &[&str], count_max: usize, rng: &mut StdRng) -> String {
    (0..rng.random_range(0..=count_max)).map(|_| *pieces.choose(rng).unwrap()).collect()
}

fn binary(array: &ArrayRef, row: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    ColumnWriter::new(array, Zone::UTC).unwrap().write_binary(row, &mut bytes);
    bytes
}

#[track_caller]
fn check(sql_type: SqlType, cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(outcome(parse_value(text, &sql_type, new_york())), *expected, "{sql_type} {text:?}");
    }
}

#[test]
fn booleans_and_integers() {
    check(Boolean, &[(" TRUE ", "t"), ("y", "t"), ("of", "f"), ("0", "f"), ("o", "error 22P02"), ("", "error 22P02")]);
    check(
        SmallInt,
        &[
            ("+5", "5"),
            (" -12 ", "-12"),
            ("-32768", "-32768"),
            ("32768", "error 22003"),
            ("1.0", "error 22P02"),
            ("-", "error 22P02"),
            ("", "error 22P02"),
        ],
    );
    check(
        BigInt,
        &[
            ("12345678", "12345678"),
            ("-123456789", "-123456789"),
            ("9999999999999999", "9999999999999999"),
            ("-9223372036854775808", "-9223372036854775808"),
            ("9223372036854775808", "error 22003"),
            ("1234:678", "error 22P02"),
            ("12345/789", "error 22P02"),
        ],
    );
}

#[test]
fn floats() {
    check(
        Double,
        &[
            ("-0", "-0"),
            ("1e14", "100000000000000"),
            ("1e15", "1e+15"),
            ("0.0001", "0.0001"),
            ("0.000015", "1.5e-05"),
            ("1.5e300", "1.5e+300"),
            ("-inf", "-Infinity"),
            ("nan", "NaN"),
            ("1e309", "error 22003"),
            ("1e-400", "error 22003"),
            ("1e", "error 22P02"),
        ],
    );
    check(
        Real,
        &[("999999", "999999"), ("1234567", "1.234567e+06"), ("489350.61", "489350.62"), ("1e39", "error 22003")],
    );
}

#[test]
fn numerics_round_half_away_from_zero() {
    check(
        numeric(5, 2),
        &[
            ("1.005", "1.01"),
            ("-1.005", "-1.01"),
            ("-0.004", "0.00"),
            (".5", "0.50"),
            ("1e2", "100.00"),
            ("999.995", "error 22003"),
            ("1,5", "error 22P02"),
        ],
    );
    check(
        numeric(38, 0),
        &[
            ("99999999999999999999999999999999999999", "99999999999999999999999999999999999999"),
            ("1e38", "error 22003"),
            ("0e99", "0"),
        ],
    );
}

#[test]
fn bytes_and_uuids() {
    check(
        Bytea,
        &[(r"\xAB cd", r"\xabcd"), (r"a\\\001", r"\x615c01"), (r"\xa", "error 22023"), (r"\400", "error 22P02")],
    );
    check(
        Uuid,
        &[
            ("{A0EEBC99-9C0B4EF8-BB6D6BB9-BD380A11}", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
            ("a0eebc99", "error 22P02"),
        ],
    );
}

#[test]
fn dates() {
    check(
        Date,
        &[
            ("2013-3-1", "2013-03-01"),
            ("January 8, 1999", "1999-01-08"),
            ("1/18/1999", "1999-01-18"),
            ("18/1/1999", "error 22008"),
            ("01/02/03", "2003-01-02"),
            ("08-Jan-99", "1999-01-08"),
            ("19990108", "1999-01-08"),
            ("1999.008", "1999-01-08"),
            ("0044-03-15 BC", "0044-03-15 BC"),
            ("12345-01-01", "12345-01-01"),
            ("2023-02-29", "error 22008"),
            ("0000-01-01", "error 22008"),
            ("2013-03", "error 22007"),
        ],
    );
}

#[test]
fn times() {
    check(
        Time,
        &[
            ("4:05 PM", "16:05:00"),
            ("12:00 am", "00:00:00"),
            ("040506", "04:05:06"),
            ("23:59:60", "24:00:00"),
            ("24:00:01", "error 22008"),
            ("10:00:00.1234565+02", "10:00:00.123456"),
        ],
    );
}

#[test]
fn timestamps() {
    check(
        Timestamp,
        &[("2013-03-01T10:00:00+05", "2013-03-01 10:00:00"), ("2013-03-01 23:59:59.9999999", "2013-03-02 00:00:00")],
    );
    check(
        TimestampTz,
        &[
            ("2013-03-01T10:00:00.123456789Z", "2013-03-01 05:00:00.123457-05"),
            ("2013-03-01 10:00 +05:30", "2013-02-28 23:30:00-05"),
            ("2013-03-01 10:00 europe/berlin", "2013-03-01 04:00:00-05"),
            ("Fri Mar 1 10:00:00 PST 2013", "2013-03-01 13:00:00-05"),
            ("10/Oct/2000:13:55:36 -0700", "2000-10-10 16:55:36-04"),
            ("20130301T100000Z", "2013-03-01 05:00:00-05"),
            ("2013-03-01 10:00 UTC+3", "2013-03-01 08:00:00-05"),
            ("2013-03-10 02:30", "2013-03-10 03:30:00-04"),
            ("2013-11-03 01:30", "2013-11-03 01:30:00-05"),
            ("1880-01-01", "1880-01-01 00:00:00-04:56:02"),
            ("2150-07-01", "2150-07-01 00:00:00-04"),
            ("epoch", "1969-12-31 19:00:00-05"),
            ("2013-03-01 10:00+16", "error 22009"),
            ("2013-03-01 10:00 Mars/Base", "error 22023"),
            ("1362132000", "error 22008"),
        ],
    );
}

#[test]
fn intervals() {
    check(
        Interval,
        &[
            ("1d2h3m4s", "1 day 02:03:04"),
            ("1 02:03:04", "1 day 02:03:04"),
            ("-1 day +02:03", "-1 days +02:03:00"),
            ("1-2", "1 year 2 mons"),
            ("5.5", "00:00:05.5"),
            ("1.5 years", "1 year 6 mons"),
            ("1.333 mon", "1 mon 9 days 23:45:36"),
            ("@ 1 year 3 days ago", "-1 years -3 days"),
            ("100:00:00", "100:00:00"),
            ("1:2.5", "00:01:02.5"),
            ("P1Y2M3DT4H5M6.5S", "1 year 2 mons 3 days 04:05:06.5"),
            ("P0001-02-03T04:05:06", "1 year 2 mons 3 days 04:05:06"),
            ("0", "00:00:00"),
            ("1 day 1 day", "error 22007"),
            ("1:60", "error 22015"),
            ("2147483648 days", "error 22015"),
        ],
    );
}

#[test]
fn json_is_kept_and_jsonb_is_normalized() {
    check(Json, &[(r#" {"b":1, "b":1e3} "#, r#" {"b":1, "b":1e3} "#), ("[1,]", "error 22P02")]);
    check(
        Jsonb,
        &[
            (r#"{"b":1,"aa":{},"a":2,"a":[]}"#, r#"{"a": [], "b": 1, "aa": {}}"#),
            ("[2.50,1e3,1.5e-3,-0.0,0.001e2]", "[2.50, 1000, 0.0015, 0.0, 0.1]"),
            (r#""\u00e9\n\/\u0001""#, r#""é\n/\u0001""#),
            (
                r#" [ {"b" : "\\" , "a":{"\"]":[ ],"":true} } ,null ] "#,
                r#"[{"a": {"": true, "\"]": []}, "b": "\\"}, null]"#,
            ),
            (r#""\u0000""#, "error 22P05"),
            (r#""\ud83d""#, "error 22P02"),
            (r#"{"a":1}x"#, "error 22P02"),
        ],
    );
}

#[test]
fn arrays() {
    check(
        array_of(Integer),
        &[
            ("{ }", "{}"),
            (r#" { 1 , null,"2" } "#, "{1,NULL,2}"),
            ("{1,}", "error 22P02"),
            ("{1}x", "error 22P02"),
            ("1", "error 22P02"),
        ],
    );
    check(array_of(Text), &[(r#"{a b ,"","NULL",a\,b}"#, r#"{"a b","","NULL","a,b"}"#), (r#"{a"b"}"#, "error 22P02")]);
}

#[test]
fn binary_forms() {
    for (sql_type, text, expected) in [
        (numeric(10, 5), "-12345.678", "0003000140000005000109291a7c"),
        (numeric(10, 2), "0", "0000000000000002"),
        (numeric(10, 8), "0.00001", "0001fffe0000000803e8"),
        (numeric(9, 0), "100000000", "00010002000000000001"),
        (Date, "1999-12-31", "ffffffff"),
        (TimestampTz, "2000-01-01 00:00:01Z", "00000000000f4240"),
        (Interval, "1 mon -2 days 3 us", "0000000000000003fffffffe00000001"),
        (Jsonb, "[]", "015b5d"),
        (array_of(SmallInt), "{1,NULL}", "0000000100000001000000150000000200000001000000020001ffffffff"),
        (array_of(Text), "{}", "000000000000000000000019"),
    ] {
        assert_eq!(hex::encode(binary(&parse_value(text, &sql_type, Zone::UTC).unwrap(), 0)), expected, "{sql_type}");
    }
}

#[test]
fn what_postgresql_takes_and_we_do_not_is_refused() {
    check(
        SqlType::BARE_NUMERIC,
        &[("1.500000000000", "1.5"), ("0.12345678901", "error 22003"), ("NaN", "error 0A000")],
    );
    check(Timestamp, &[("-infinity", "error 0A000"), ("now", "error 0A000"), ("262000-01-01", "error 22008")]);
    check(Interval, &[("2562048 hours", "error 22015"), ("P00010203", "error 22007")]);
    check(array_of(Integer), &[("{{1}}", "error 0A000"), ("[0:0]={1}", "error 0A000")]);
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    check(Jsonb, &[(&deep, "error 54000"), ("1e401", "error 22003")]);
    let error = parse_value("0.12345678901", &SqlType::BARE_NUMERIC, Zone::UTC).unwrap_err();
    assert!(error.hint.as_ref().unwrap().contains("numeric(38,11)"));
}

#[test]
fn stored_text_is_checked() {
    check(Varchar(Some(2)), &[("éé  ", "éé"), ("abc", "error 22001"), ("\0", "error 22021")]);
    for bytes in [&b"a\0"[..], b"\xe9", b"more than a view holds \xff"] {
        assert_eq!(ColumnBuilder::new(&Text, Zone::UTC, 1).push_binary(bytes).unwrap_err().state.code(), "22021");
    }
}

#[test]
fn a_zone_reads_back_from_its_name() {
    for (written, name) in
        [("utc", "UTC"), ("asia/tokyo", "Asia/Tokyo"), ("-7", "<-07>+07"), ("GMT-05:30", "<+05:30>-05:30")]
    {
        let zone = Zone::parse(written).unwrap();
        assert_eq!((zone.to_string().as_str(), Zone::parse(name)), (name, Ok(zone)));
    }
    assert!(Zone::parse("Mars/Base").is_err());
}

#[test]
fn a_type_is_found_by_its_oid() {
    for sql_type in every_type() {
        assert_eq!(SqlType::from_oid(sql_type.oid()).unwrap().oid(), sql_type.oid());
    }
    assert_eq!((array_of(numeric(12, 2)).oid(), numeric(12, 2).modifier()), (1231, 786_438));
}

#[test]
fn every_value_reads_back_from_both_forms() {
    let mut rng = StdRng::seed_from_u64(1);
    for sql_type in every_type() {
        let column = random_column(&sql_type, 300, &mut rng);
        let [mut texts, mut binaries] = [(); 2].map(|()| ColumnBuilder::new(&sql_type, new_york(), 0));
        for row in 0..column.len() {
            if let Some(text) = display_value(&column, row, new_york()) {
                texts.push_text(&text).unwrap();
                binaries.push_binary(&binary(&column, row)).unwrap();
            } else {
                texts.push_null();
                binaries.push_null();
            }
        }
        assert_eq!(column.data_type(), &sql_type.arrow());
        assert_eq!((&texts.finish(), &binaries.finish()), (&column, &column));
    }
}

#[test]
fn damaged_input_is_refused_or_is_a_value_that_reads_back() {
    let pieces: Vec<_> = r#"1 0 12 2013 99999999999 - + . : / T Z P e é " \ { } [ ] , jan pm bc day ago 2013-03-01 10:00"#
        .split(' ')
        .chain([" ", " "])
        .collect();
    let mut rng = StdRng::seed_from_u64(2);
    for sql_type in every_type() {
        for _ in 0..1000 {
            let mut bytes = random_binary(&sql_type, &mut rng);
            let index = rng.random_range(0..=bytes.len());
            bytes.splice(
                index..bytes.len().min(index + 1),
                rng.random::<[u8; 2]>().into_iter().take(rng.random_range(0..3)),
            );
            let mut builder = ColumnBuilder::new(&sql_type, new_york(), 1);
            let received = builder.push_binary(&bytes).map(|()| builder.finish());
            for value in
                [received, parse_value(&soup(&pieces, 7, &mut rng), &sql_type, new_york())].into_iter().flatten()
            {
                let text = outcome(Ok(value));
                assert_eq!(outcome(parse_value(&text, &sql_type, new_york())), text, "{sql_type}");
            }
        }
    }
}
