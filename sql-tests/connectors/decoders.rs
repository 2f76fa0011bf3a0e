//! The formats of text that sources read, without a server.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use weir::data::{Column, SqlType, SqlType::*, Zone, display_value};
use weir::error::Result;
use weir::format::{Decoder, ROW_BYTES_MAX, Records};

/// `options` is like `format=csv delimiter=;`.
pub fn decoder(columns: &[(&str, SqlType)], options: &str) -> Decoder {
    let columns = Vec::from_iter(columns.iter().map(|(name, sql_type)| Column::new(*name, sql_type.clone())));
    let value = |name: &str| options.split(' ').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
    Decoder::new(&columns, Zone::UTC, Some("csv"), &mut |name| Ok(value(name).map(str::to_owned))).unwrap()
}

/// Rows as `number:value|value`, and rejections as `number! message hint`, in order.
pub fn show(records: &Records) -> Vec<String> {
    let row = |row: usize| {
        let values = records.rows.columns().iter().map(|it| display_value(it, row, Zone::UTC).unwrap_or("∅".into()));
        (records.number(row), format!(":{}", Vec::from_iter(values).join("|")))
    };
    let rejected = records.rejected.iter();
    let rejected = rejected.map(|it| (it.number, format!("! {} {}", it.error, it.error.hint.as_deref().unwrap_or(""))));
    let mut all = Vec::from_iter((0..records.rows.num_rows()).map(row).chain(rejected));
    all.sort_by_key(|(number, _)| *number);
    all.into_iter().map(|(number, rest)| format!("{number}{rest}")).collect()
}

fn read_in(decoder: &Decoder, data: &[u8], chunk_bytes: usize) -> Result<Vec<String>> {
    let (mut intake, mut shown) = (decoder.intake(), Vec::new());
    for (chunk, is_last) in data.chunks(chunk_bytes).map(|chunk| (chunk, false)).chain([(&[][..], true)]) {
        intake.push(chunk);
        while let Some(lines) = intake.cut(is_last)? {
            shown.extend(show(&lines.decode(&[true; 8])?));
        }
    }
    Ok(shown)
}

/// An expected line with a `!` is the start of a rejection, and then after `…` any part of it.
#[track_caller]
pub fn assert_shown(shown: &[String], expected: &[&str]) {
    let fits = |(line, expected): (&String, &&str)| match expected.split_once('…') {
        Some((start, part)) => line.starts_with(start) && line.contains(part),
        None => line == expected,
    };
    assert!(shown.len() == expected.len() && shown.iter().zip(expected).all(fits), "{shown:#?} is not {expected:#?}");
}

/// Reads into `(id integer, user_name text)`.
#[track_caller]
fn check(options: &str, data: impl AsRef<[u8]>, expected: &[&str]) {
    let shown = read_in(&decoder(&[("id", Integer), ("user_name", Text)], options), data.as_ref(), usize::MAX);
    let shown = shown.unwrap_or_else(|error| vec![format!("! {error} {}", error.hint.as_deref().unwrap_or(""))]);
    assert_shown(&shown, expected);
}

#[test]
fn csv_is_read_as_people_save_it() {
    check("", "\u{feff}1,a\r\n\r\n2,b\n  \n,\n3,c", &["1:1|a", "3:2|b", "6:3|c"]);
    check("", "1,a\r2,b\r", &["1:1|a", "2:2|b"]);
    check(
        "",
        "1,\"a,\"\"\nb\"\n\"\",\"\"\n3,5\" disk\n4,7\" tape\n",
        &["1:1|a,\"\nb", "3:∅|", "4:3|5\" disk", "5:4|7\" tape"],
    );
    check("delimiter=\\t quote= null=NA", "NA\t\"a\" b\n\t\n2\t\n", &["1:∅|\"a\" b", "3:2|"]);
    check("escape=\\", "1,\"a\\\"b\\\\\"\n", &["1:1|a\"b\\"]);
    check("", "1, a \n2, \"b, c\" \n", &["1:1| a ", "2:2|b, c"]);
    check("trim=true", "1, a \n", &["1:1|a"]);
    check("encoding=win1252", b"1,caf\xe9 \x80\n", &["1:1|café €"]);
    check("", "12.0,a\n1.2e3,b\n1.000,c\n1.5,d\n", &["1:12|a", "2:1200|b", "3! …\"1.000\"", "4! …\"1.5\""]);
    let prices = |options| read_in(&decoder(&[("p", Double)], options), b"1,5\n1.234\n", 99).unwrap();
    assert_shown(&prices("delimiter=; decimal_comma=true"), &["1:1.5", "2! …double precision"]);
    assert_shown(&prices("delimiter=;"), &["1! …decimal_comma = true", "2:1.234"]);
}

#[test]
fn a_header_is_found_by_its_names() {
    check("", "Report, 2024\n\nextra,User Name,ID\nx,a,1\n", &["4:1|a"]);
    check("", "id, user_name\n1, a\n", &["2:1|a"]);
    check("", "id,user_name,\n1,a,\n", &["2:1|a"]);
    check("header=true", "number,who\n1,a\n", &["2:1|a"]);
    check("header=false", "1,id\n", &["1:1|id"]);
    check("", "id,user_name", &[]);
    check("", "id,who\n1,a\n", &["! the header does not name \"user_name\"…header = true"]);
    check("header=true", "who,id\na,1\n", &["! the header does not name \"user_name\"…"]);
    check("", "id,ID,user_name,id\n", &["! the header names column \"id\" twice…"]);
    check("", "id;user_name\n1;a\n", &["! …delimiter = ';'"]);
    check("", b"\xff\xfei\0d\0\n\0", &["! …encoding = 'UTF16'"]);
    check("", format!("{}id,user_name\n", "\n".repeat(10)), &["11! …integer"]);
}

#[test]
fn a_bad_record_spoils_only_itself() {
    check(
        "",
        "x,a\n2\n3,a,b\n4;a\nNA,a\n6,a\n",
        &["1! …\"x\"", "2! …found 1", "3! …quotes", "4! …';'", "5! …null = 'NA'", "6:6|a"],
    );
    check("", "1,\"cut\n2,b\n3,\"c\"\n4,\"cut", &["1! …closing quote", "2:2|b", "3:3|c", "4! …closing quote"]);
    check("", b"1,caf\xe9\n2,\0\n3,\xef\xbf\xbd\n", &["1! …encoding", "2! …NUL", "3:3|\u{fffd}"]);
    let long = format!("1,a\n2,{}\n3,c\n", "x".repeat(ROW_BYTES_MAX + 9));
    let shown = read_in(&decoder(&[("id", Integer), ("b", Text)], ""), long.as_bytes(), 1 << 20).unwrap();
    assert_shown(&shown, &["1:1|a", "2! …longer than 64 MB", "3:3|c"]);

    let decoder = decoder(&[("a", Integer), ("b", Integer)], "");
    assert_shown(
        &show(&decoder.decode_messages(&[b"1,x", b"", b"\"2,3", b"4,\"5\""], &[true, false]).unwrap()),
        &["0:1|∅", "2! …quote", "3:4|∅"],
    );
}

#[test]
fn a_time_is_read_only_if_it_can_mean_one_thing() {
    for (options, written, expected) in [
        ("", "2013-03-01T10:00:00.123456789+02:00", "1:2013-03-01 08:00:00.123457+00"),
        ("", "2013/03/01 10:00:00,250", "1:2013-03-01 10:00:00.25+00"),
        ("", "01/Mar/2013:10:00:00 -0700", "1:2013-03-01 17:00:00+00"),
        ("", "Fri Mar 01 2013 10:00:00 GMT+0100", "1:2013-03-01 09:00:00+00"),
        ("", "25.03.2013 10:00", "1:2013-03-25 10:00:00+00"),
        ("", "3/25/2013 1:00 PM", "1:2013-03-25 13:00:00+00"),
        ("", "20130301", "1:2013-03-01 00:00:00+00"),
        ("", "01/03/2013", "1! …date_order"),
        ("", "13/03/25", "1! …date_order"),
        ("date_order=dmy", "01/03/2013", "1:2013-03-01 00:00:00+00"),
        ("date_order=mdy", "25/03/2013", "1! …out of range"),
        ("date_order=ymd", "13/03/25", "1:2013-03-25 00:00:00+00"),
        ("", "1362130101", "1! …timestamp_unit"),
        ("timestamp_unit=s", "1362132000.5", "1:2013-03-01 10:00:00.5+00"),
        ("timestamp_unit=ms", "1362132000123", "1:2013-03-01 10:00:00.123+00"),
        ("timestamp_unit=ns", "1362132000123456000", "1:2013-03-01 10:00:00.123456+00"),
        ("timestamp_unit=s", "9999999999999999", "1! …out of range"),
    ] {
        let decoder = decoder(&[("t", TimestampTz)], &format!("format=raw {options}"));
        assert_shown(&read_in(&decoder, written.as_bytes(), 99).unwrap(), &[expected]);
    }
}

#[test]
fn json_is_one_object_a_record() {
    let data = "{\"id\":1,\"user_name\":\"\\u00e9\"}\r\n\n  { \"ID\" : 2e0, \"x\": [{}], \"User_Name\": 5 }\n{\"id\":3,\"ID\":4}\n{}";
    check("format=json", data, &["1:1|é", "3:2|5", "4:3|∅", "5:∅|∅"]);
    check(
        "format=json",
        "{\"id\":01}\n{\"id\":1\n}\n{\"id\":1,}\n7\n{}{}\n",
        &["1! …", "2! …", "3! …", "4! …", "5! …number", "6! …"],
    );
    check("format=json", "[{\"id\":1}]", &["! the data is a JSON array…jq"]);

    let columns = [("user.geo.city", Text), ("user", Jsonb), ("tags", Array(Box::new(Integer))), ("n", Integer)];
    let decoder = decoder(&columns, "format=json").with_defaults(&[false, false, false, true]);
    let messages: [&[u8]; 3] = [
        b"{\"user\":\n{\"Geo\":{\"city\":\"Oslo\"}},\"n\":null}\n",
        b"{\"tags\":[1,\"x\"]}",
        b"{\"user\":1,\"tags\":[2,null]}",
    ];
    let records = decoder.decode_messages(&messages, &[true; 4]).unwrap();
    assert_shown(&show(&records), &["0:Oslo|{\"Geo\": {\"city\": \"Oslo\"}}|∅|∅", "1! …\"x\"", "2:∅|1|{2,NULL}|∅"]);
    assert_eq!(
        Vec::from_iter(records.absent.iter().map(|(column, rows)| (*column, Vec::from_iter(rows)))),
        [(3, vec![false, true])]
    );
}

fn soup(pieces: &[&str], count: usize, random: &mut StdRng) -> String {
    (0..random.random_range(0..count)).map(|_| *pieces.choose(random).unwrap()).collect()
}

#[test]
fn json_is_valid_exactly_when_serde_says_so() {
    let pieces = [
        "\"a\"",
        "\"é and sixteen more bytes\"",
        "\"\\n\"",
        "\"",
        "\\",
        ":",
        ",",
        " ",
        "\t",
        "{",
        "}",
        "[",
        "]",
        "1",
        "0",
        "-",
        ".",
        "e",
        "null",
        "true",
    ];
    let (decoder, mut random) = (decoder(&[("a", Json), ("b", Json)], "format=json"), StdRng::seed_from_u64(1));
    let lines = Vec::from_iter((0..30_000).map(|_| {
        let mut parts = ["{", "\"a\"", ":", "12.5", ",", "\"b\"", ":", "\"x\"", "}", ""].map(String::from);
        parts[random.random_range(0..10)] = soup(&pieces, 4, &mut random);
        parts.concat()
    }));
    let records = decoder.decode_messages(&Vec::from_iter(lines.iter().map(String::as_bytes)), &[true; 2]).unwrap();
    let expected = lines.iter().enumerate().filter_map(|(number, line)| {
        let object: std::collections::HashMap<String, &serde_json::value::RawValue> =
            serde_json::from_str(line).ok()?;
        let value = |key: &str| object.get(key).map(|it| it.get()).filter(|it| *it != "null").unwrap_or("∅");
        Some(format!("{number}:{}|{}", value("a"), value("b")))
    });
    let rows = show(&records).into_iter().filter(|line| !line.contains("! "));
    assert_eq!(Vec::from_iter(rows), Vec::from_iter(expected));
    assert_eq!(records.rows.num_rows() + records.rejected.len(), lines.len());
}

#[test]
fn the_outcome_does_not_depend_on_where_the_input_is_cut() {
    let pieces = [
        "1",
        "é",
        ",",
        ",",
        "\"",
        "\"",
        "\"\"",
        " ",
        "\\",
        "\n",
        "\n",
        "\r\n",
        "{}",
        "a piece that helps to fill a chunk of 64",
    ];
    let mut random = StdRng::seed_from_u64(2);
    for options in ["header=false", "header=false escape=\\", "format=json", "format=raw"] {
        let decoder = decoder(&[("a", Text), ("b", Text)][..if options == "format=raw" { 1 } else { 2 }], options);
        for _ in 0..2000 {
            let data = format!("x\n{}", soup(&pieces, 60, &mut random));
            let [whole, cut] =
                [usize::MAX, random.random_range(1..9)].map(|it| read_in(&decoder, data.as_bytes(), it).unwrap());
            assert_eq!(whole, cut, "{options} {data:?}");
        }
    }
}

#[test]
fn every_date_is_the_day_that_chrono_says() {
    let years = [0, 1, 4, 100, 400, 1900, 1969, 1970, 2000, 2023, 2024, 9999];
    for (year, month, day) in years.into_iter().flat_map(|year| (0..14 * 33).map(move |n| (year, n / 33, n % 33))) {
        let expected = chrono::NaiveDate::from_ymd_opt(year, month, day).filter(|_| year > 0);
        assert_eq!(
            weir::data::calendar::days_of(year as u32, month as u8, day as u8),
            expected.map(|it| it.to_epoch_days())
        );
    }
}

#[test]
fn a_long_block_is_read_whole() {
    let line =
        |id: usize| format!("{id},\"{}\n\"\r\n", "x".repeat(if id.is_multiple_of(999) { 40_000 } else { id % 70 }));
    let shown = read_in(
        &decoder(&[("id", Integer), ("b", Text)], ""),
        String::from_iter((0..5000).map(line)).as_bytes(),
        usize::MAX,
    );
    let expected = (0..5000).map(|id| format!("{}:{}", 2 * id + 1, line(id).replace(",\"", "|").replace("\"\r\n", "")));
    assert!(shown.unwrap().into_iter().eq(expected));
}

#[test]
fn blocks_stay_small_after_a_quote_that_is_never_closed() {
    let mut intake = decoder(&[("id", Integer)], "").intake();
    intake.push(format!("\"1\n{}", "2\n".repeat(2_000_000)).as_bytes());
    let blocks = Vec::from_iter(std::iter::from_fn(|| intake.cut(true).unwrap()));
    assert!(blocks.iter().all(|lines| lines.len() < 1 << 20));
    assert_eq!(blocks.iter().map(|lines| lines.len()).sum::<usize>(), 4_000_003);
    assert_shown(&show(&blocks[0].decode(&[true]).unwrap())[..2], &["1! …closing quote", "2:2"]);
}
