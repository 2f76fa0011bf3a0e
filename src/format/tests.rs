use arrow::array::RecordBatch;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::data::SqlType::{self, *};
use crate::data::tests::{array_of, every_type, new_york, random_column, soup};
use crate::data::{Column, display_value, schema_of};
use crate::error::Result;

fn columns_of(types: &[SqlType]) -> Vec<Column> {
    types.iter().zip('a'..).map(|(sql_type, name)| Column::new(name, sql_type.clone())).collect()
}

/// `written` is like `format=csv header force_null=(a)`.
fn options(direction: Direction, types: &[SqlType], written: &str) -> Result<CopyOptions> {
    let option = |word: &str| match word.split_once('=') {
        None => CopyOption { name: word.into(), ..CopyOption::default() },
        Some((name, value)) => match value.strip_prefix('(').and_then(|value| value.strip_suffix(')')) {
            Some(column) => CopyOption { name: name.into(), value: None, columns: vec![column.into()] },
            None => CopyOption { name: name.into(), value: Some(value.into()), columns: Vec::new() },
        },
    };
    CopyOptions::new(
        direction,
        &columns_of(types),
        new_york(),
        &written.split_whitespace().map(option).collect::<Vec<_>>(),
    )
}

/// Reads in chunks and blocks of the given sizes.
fn read_in(
    options: &CopyOptions,
    data: &[u8],
    chunk_bytes: usize,
    block_bytes: usize,
) -> Result<Vec<(Block, RecordBatch)>> {
    let mut splitter = Splitter::with_block_bytes(options.clone(), block_bytes);
    let mut blocks: Vec<_> = data.chunks(chunk_bytes).map(|chunk| splitter.push(chunk)).collect::<Result<_>>()?;
    blocks.push(splitter.finish()?);
    blocks.into_iter().flatten().map(|block| block.decode().map(|batch| (block, batch))).collect()
}

/// Rows as `line:value|value`, or the error as `code context: message`.
fn show(read: Result<Vec<(Block, RecordBatch)>>) -> Vec<String> {
    let row = |block: &Block, batch: &RecordBatch, row: usize| {
        let values = batch.columns().iter().map(|column| display_value(column, row, new_york()).unwrap_or("∅".into()));
        format!("{}:{}", block.line(row), values.collect::<Vec<_>>().join("|"))
    };
    match read {
        Ok(blocks) => blocks
            .iter()
            .flat_map(|(block, batch)| (0..batch.num_rows()).map(|index| row(block, batch, index)))
            .collect(),
        Err(error) => vec![format!("{} {}: {error}", error.state.code(), error.context.as_deref().unwrap_or(""))],
    }
}

/// Reads into `(a integer, b text)`.
fn read(written: &str, data: &[u8]) -> Result<Vec<(Block, RecordBatch)>> {
    read_in(&options(Direction::From, &[Integer, Text], written)?, data, 3, 1)
}

#[track_caller]
fn check(written: &str, data: impl AsRef<[u8]>, expected: &[&str]) {
    assert_eq!(show(read(written, data.as_ref())), expected);
}

fn write(options: CopyOptions, batch: &RecordBatch) -> Result<Vec<u8>> {
    let (encoder, mut data) = (CopyEncoder::new(options), Vec::new());
    encoder.header(&mut data);
    encoder.encode(batch, |row| data.extend_from_slice(row))?;
    encoder.trailer(&mut data);
    Ok(data)
}

#[test]
fn text_has_escapes_and_an_end_marker() {
    check("", "1\ta\\tb\\\\\\101\\x42\\q\n\\N\t\\\\N\n3\t", &["1:1|a\tb\\ABq", "2:∅|\\N", "3:3|"]);
    check("", "1\ta\\\nb\n2\t\\\t\n\\.\nignored", &["1:1|a\nb", "3:2|\t"]);
    check("delimiter=| null= header", "x|y\r\n|\r\n", &["2:∅|∅"]);
    check("", "", &[]);
}

#[test]
fn csv_tells_null_from_empty() {
    check("format=csv", "1,\n,\"\"\n\"3\",a\"b,\"\"\"c", &["1:1|∅", "2:∅|", "3:3|ab,\"c"]);
    check("format=csv force_null=(a) force_not_null=(b)", "\"\",\n", &["1:∅|"]);
    check("format=csv null=NA", "NA,\"NA\"\n", &["1:∅|NA"]);
}

#[test]
fn csv_lines_may_end_in_any_one_way() {
    check("format=csv header=match", "\u{feff}a,\"b\"\r\n1,\"x\r\n\\.\r\n\"\r\n2,y", &["2:1|x\r\n\\.\r\n", "5:2|y"]);
    check("format=csv", "1,x\r2,y\r\\.\r", &["1:1|x", "2:2|y"]);
    check("format=csv quote=' escape=\\", "1,'\\'\\\\'\n2,\\\n", &["1:1|'\\", "2:2|\\"]);
    check("format=csv", "1,x\n2,y\r\n", &["22P04 line 2: \"2,y\": unquoted carriage return found in data"]);
    check("", "1\tx\r\n2\ty\n", &["22P04 line 2: \"2\ty\": literal newline found in data"]);
}

#[test]
fn the_first_bad_row_is_named() {
    let invalid = "22P02 line 2, column a: \"abc\": invalid input syntax for type integer: \"abc\"";
    check("format=csv", "1,x\n\"abc\",y\n3\n", &[invalid]);
    check("format=csv", "1,x\n2\n3,y,z\n", &["22P04 line 2: \"2\": missing data for column \"b\""]);
    check("format=csv", "1,x,\n", &["22P04 line 1: \"1,x,\": extra data after last expected column"]);
    check("format=csv", "1,x\n2,\"y\n", &["22P04 line 2: \"2,\"y\": unterminated CSV quoted field"]);
    check(
        "",
        "1\t\\xff\nx\ty\n",
        &["22021 line 1, column b: \"\\xff\": invalid byte sequence for encoding \"UTF8\": 0xff"],
    );
    check("", "1\tx\n2\t\0\n", &["22021 line 2: invalid byte sequence for encoding \"UTF8\": 0x00"]);
    let mismatch = "22P04 line 1: \"a\tc\": column name mismatch in header line field 2: got \"c\", expected \"b\"";
    check("header=match", "a\tc\n", &[mismatch]);
}

#[test]
fn hints_name_the_likely_cause() {
    for (written, data, hint) in [
        ("format=csv", &b"A,B\n1,x\n"[..], "HEADER"),
        ("format=csv", b"1;x\n", "DELIMITER ';'"),
        ("format=csv", b"1\tx\n", "DELIMITER E'\\t'"),
        ("", b"1,x\n", "FORMAT csv"),
        ("format=csv", b"1,x\nNA,y\n", "NULL 'NA'"),
        ("format=csv", b"1,x\n\"\",y\n", "FORCE_NULL"),
        ("format=csv", b"1,x\n\n", "blank"),
        ("format=csv", b"1,caf\xe9\n", "ENCODING"),
        ("", b"{\"a\":1}\n", "FORMAT json"),
        ("", b"PGCOPY\n\xff\r\n\0", "FORMAT binary"),
        ("format=json", b"[{\"a\":1}]\n", "one whole object a line"),
    ] {
        let error = read(written, data).err().unwrap();
        assert!(error.hint.as_ref().is_some_and(|given| given.contains(hint)), "{hint}: {error:?}");
    }
}

#[test]
fn json_keys_match_exactly_and_then_ignoring_case() {
    let data = "{\"b\":\"\\u00e9\",\"A\":\"1\",\"c\":[{}]}\r\n\n{\"a\":2,\"A\":3,\"b\":true}\n{}\n{\"a\":null}";
    check("format=json", data, &["1:1|é", "3:2|true", "4:∅|∅", "5:∅|∅"]);
    let fraction = "22P02 line 1, column a: \"1.9\": invalid input syntax for type integer: \"1.9\"";
    check("format=json", "{\"a\":1.9}", &[fraction]);
    check("format=json", "{\"a\":1\n{}", &["22P02 line 1: \"{\"a\":1\": invalid input syntax for type json"]);
}

#[test]
fn json_nests_only_into_columns_that_can_hold_it() {
    let options = options(Direction::From, &[Jsonb, array_of(Integer), TimestampTz], "format=json").unwrap();
    let read = |line: &str| show(read_in(&options, line.as_bytes(), 9, 9)).concat();
    assert_eq!(read(r#"{"a":{"y":1,"x":"s"},"b":[1,null]}"#), r#"1:{"x": "s", "y": 1}|{1,NULL}|∅"#);
    assert!(read(r#"{"c":{}}"#).ends_with("a JSON object does not fit the column's type"));
    assert!(read(r#"{"c":20130301}"#).ends_with("its unit is unknown"));
}

#[test]
fn binary_is_checked_to_its_last_byte() {
    let file = |rows: &[u8]| [binary::SIGNATURE, b"\0\0\0\0\0\0\0\x01x", rows].concat();
    let row = b"\0\x02\0\0\0\x04\0\0\0\x07\xff\xff\xff\xff";
    check("format=binary", file(row), &["1:7|∅"]);
    check("format=binary", file(&row[..9]), &["22P04 line 1: unexpected EOF in COPY data"]);
    check("format=binary", file(b"\xff\xff\0"), &["22P04 : received copy data after EOF marker"]);
    check("format=binary", file(b"\0\x01"), &["22P04 line 1: row field count is 1, expected 2"]);
    check("format=binary", file(b"\0\x02\xff\xff\xff\xfe"), &["22P04 line 1: invalid field size"]);
    check("format=binary", file(b"\0\x02\x7f\0\0\0"), &["54000 line 1: row is longer than 64 MB"]);
    let short = [row, &b"\0\x02\0\0\0\x01\x07\0\0\0\0"[..]].concat();
    check("format=binary", file(&short), &["22P03 line 2, column a: incorrect binary data format"]);
    check("format=binary", "1\tx\n", &["22P04 : COPY file signature not recognized"]);
}

#[test]
fn other_encodings_are_converted_first() {
    check("encoding=LATIN1", b"1\t\xe9\x80\n", &["1:1|é\u{80}"]);
    check("encoding=win1252", b"1\t\xe9\x80\n", &["1:1|é€"]);
    // The second byte of this character is a backslash.
    check("encoding=SJIS", b"1\t\x95\x5c\n2\tx\n", &["1:1|表", "2:2|x"]);
    let (_, batch) = read("", "1\t€".as_bytes()).unwrap().remove(0);
    let written = |encoding| write(options(Direction::To, &[Integer, Text], encoding).unwrap(), &batch);
    assert_eq!(written("encoding=LATIN9").unwrap(), b"1\t\xa4\n");
    assert_eq!(written("encoding=LATIN1").unwrap_err().state.code(), "22P05");
}

#[test]
fn output_is_quoted_only_where_it_must_be() {
    let (_, batch) = read_in(&options(Direction::From, &[Integer, Text], "").unwrap(), b"1\t\n\\N\ta,\"\\n\n", 99, 99)
        .unwrap()
        .remove(0);
    for (written, expected) in [
        ("header", "a\tb\n1\t\n\\N\ta,\"\\n\n"),
        ("format=csv", "1,\"\"\n,\"a,\"\"\n\"\n"),
        ("format=csv null=- escape=\\ force_quote=(a)", "\"1\",\n-,\"a,\\\"\n\"\n"),
        ("format=json", "{\"a\":1,\"b\":\"\"}\n{\"a\":null,\"b\":\"a,\\\"\\n\"}\n"),
    ] {
        let data = write(options(Direction::To, &[Integer, Text], written).unwrap(), &batch).unwrap();
        assert_eq!(String::from_utf8(data).unwrap(), expected);
    }
}

#[test]
fn options_that_would_be_ignored_or_ambiguous_are_refused() {
    for (written, code) in [
        ("format=xml", "22023"),
        ("heder", "42601"),
        ("header header", "42601"),
        ("on_error=ignore", "0A000"),
        ("quote='", "0A000"),
        ("format=json null=x", "42601"),
        ("format=binary header", "0A000"),
        ("format=binary encoding=latin1", "0A000"),
        ("delimiter=n", "22023"),
        ("delimiter=é", "0A000"),
        ("format=csv delimiter=\"", "22023"),
        ("format=csv force_quote=*", "0A000"),
        ("format=csv force_null=(z)", "42P10"),
        ("encoding=utf16", "22023"),
    ] {
        assert_eq!(options(Direction::From, &[Text], written).unwrap_err().state.code(), code, "{written}");
    }
}

#[test]
fn an_endless_row_is_refused_at_the_limit() {
    let mut splitter = Splitter::new(options(Direction::From, &[Text], "format=json").unwrap());
    let chunk = vec![b'x'; 1 << 16];
    let error = (0..ROW_BYTES_MAX / chunk.len() + 2).find_map(|_| splitter.push(&chunk).err()).unwrap();
    assert_eq!((error.state.code(), error.context.as_deref()), ("54000", Some("line 1")));
}

const FORMATS: [&str; 8] = [
    "",
    "delimiter=- null=∅ header",
    "format=csv",
    "format=csv escape=\\ null=NULL header",
    "format=csv delimiter=: quote=1",
    "format=csv encoding=gb18030",
    "format=binary",
    "format=json",
];

#[test]
fn what_is_written_reads_back_wherever_it_is_cut() {
    let mut rng = StdRng::seed_from_u64(5);
    for written in FORMATS {
        for (types, rows) in [(every_type(), 70), (vec![Text], 2500), (vec![Integer, Timestamp], 1500)] {
            let columns = types.iter().map(|sql_type| random_column(sql_type, rows, &mut rng)).collect();
            let batch = RecordBatch::try_new(schema_of(&columns_of(&types)), columns).unwrap();
            let data = write(options(Direction::To, &types, written).unwrap(), &batch).unwrap();
            for block_bytes in [rng.random_range(1..2000), usize::MAX] {
                let options = options(Direction::From, &types, written).unwrap();
                let blocks = read_in(&options, &data, rng.random_range(1..200), block_bytes).unwrap();
                let read = arrow::compute::concat_batches(&batch.schema(), blocks.iter().map(|(_, batch)| batch));
                assert_eq!(read.unwrap(), batch, "{written}");
            }
        }
    }
}

#[test]
fn the_outcome_does_not_depend_on_where_the_input_is_cut() {
    let pieces = ["1", "é", ",", "\t", "\"", "\\", "\\.", "\r", "\n", "{}", "a piece that helps to fill a chunk of 64"];
    let mut rng = StdRng::seed_from_u64(6);
    for written in FORMATS {
        for _ in 0..300 {
            let types = &[Text, Text][rng.random_range(0..2)..];
            let columns = types.iter().map(|sql_type| random_column(sql_type, 9, &mut rng)).collect();
            let batch = RecordBatch::try_new(schema_of(&columns_of(types)), columns).unwrap();
            let mut data = write(options(Direction::To, types, written).unwrap(), &batch).unwrap();
            let index = rng.random_range(0..data.len());
            data.splice(index..=index, soup(&pieces, 3, &mut rng).into_bytes());
            let options = options(Direction::From, types, written).unwrap();
            let [whole, cut] = [usize::MAX, rng.random_range(1..9)].map(|bytes| read_in(&options, &data, bytes, bytes));
            assert_eq!(whole.is_ok(), cut.is_ok(), "{written} {data:?}");
            if whole.is_ok() {
                assert_eq!(show(whole), show(cut));
            }
        }
    }
}
