//! The parsers, as functions of any bytes. Each may refuse its input, but must not panic. `fuzz/` uses them too.
//!
//! The input for a stored file is its frames' payloads, each behind a two-byte length. The checksums are added here,
//! so that the input gets past them.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, RecordBatch};
use serde_json::json;
use tempfile::TempDir;
use weir::coordinator::offline::{Survey, survey};
use weir::data::{Column, ColumnBuilder, ColumnWriter, SqlType, Zone, display_value, schema_of};
use weir::error::Result;
use weir::format::{CopyOption, CopyOptions, Decoder, Direction, Intake, Mark, Splitter};
use weir::relations::{Extent, Shape};
use weir::state::{Key, Pool, Store};
use weir::storage::{LocalDisk, SegmentWriter, Spool, Storage, frame};

pub type Target = fn(&[u8], &Scratch) -> Result<()>;

pub const TARGETS: [(&str, Target); 9] = [
    ("statements", statements),
    ("copy", copy),
    ("records", records),
    ("values", values),
    ("log", log),
    ("manifest", manifest),
    ("chunks", chunks),
    ("runs", runs),
    ("spool", spool),
];

pub static TYPES: LazyLock<Vec<SqlType>> = LazyLock::new(|| {
    use SqlType::*;
    let numeric = Numeric { precision: 12, scale: 2 };
    let numbers = [Boolean, SmallInt, Integer, BigInt, Real, Double, numeric, SqlType::BARE_NUMERIC];
    let others = [Text, Varchar(Some(5)), Char(Some(3)), Bytea, Date, Time, Timestamp, TimestampTz, Interval, Uuid];
    let plain = numbers.into_iter().chain(others).chain([Json, Jsonb]);
    plain.clone().chain(plain.map(|element| Array(Box::new(element)))).collect()
});

/// Each has `name=value`, with `;` between.
pub const COPY_OPTIONS: [&str; 8] = [
    "format=text",
    "format=csv",
    "format=binary",
    "format=json",
    "format=csv;header=match;escape=\\;delimiter=|;force_null=*",
    "format=text;header=true;null=",
    "format=csv;encoding=latin1;quote='",
    "format=text;encoding=sjis",
];
pub const SOURCE_OPTIONS: [&str; 4] = [
    "format=csv",
    "format=json",
    "format=csv;header=false;date_order=dmy;encoding=utf16",
    "format=json;timestamp_unit=ms;date_unit=days",
];

/// A data directory, in which a target writes its files.
pub struct Scratch {
    pub storage: Storage,
    pub pool: Arc<Pool>,
    top: TempDir,
}

impl Scratch {
    pub fn new() -> Self {
        let top = tempfile::tempdir().unwrap();
        let storage = Storage::open(Arc::new(LocalDisk), top.path()).unwrap();
        Self { pool: Pool::new(storage.segments.clone(), 1 << 30), storage, top }
    }

    /// The earlier ones are deleted.
    fn new_segment(&self) -> SegmentWriter {
        self.storage.segments.sweep();
        self.storage.segments.create().unwrap()
    }
}

fn payloads(mut input: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (len, rest) = input.split_first_chunk()?;
        let payload;
        (payload, input) = rest.split_at(rest.len().min(u16::from_le_bytes(*len).into()));
        Some(payload)
    })
}

fn add_frame(file: &mut Vec<u8>, salt: usize, payload: &[u8]) {
    let write = |out: &mut Vec<u8>| {
        out.extend(payload);
        Ok(())
    };
    frame::append_salted_frame(file, salt as u64, write).unwrap();
}

fn framed(mut file: Vec<u8>, input: &[u8]) -> Vec<u8> {
    payloads(input).for_each(|payload| add_frame(&mut file, 0, payload));
    file
}

/// The first `N` bytes, which make choices, and the rest.
fn choices<const N: usize>(input: &[u8]) -> ([usize; N], &[u8]) {
    input.split_first_chunk().map_or(([0; N], &[]), |(first, rest)| (first.map(usize::from), rest))
}

/// One of a chosen type, and one of text.
pub fn columns(choice: usize) -> [Column; 2] {
    [Column::new("a", TYPES[choice % TYPES.len()].clone()), Column::new("b", SqlType::Text)]
}

pub fn shape(choice: usize) -> Shape {
    Shape { schema: schema_of(&columns(choice)), added: Vec::new(), event_time: None, indexes: Vec::new() }
}

fn options(all: &'static [&'static str], choice: usize) -> impl Iterator<Item = (&'static str, &'static str)> {
    all[choice % all.len()].split(';').filter_map(|option| option.split_once('='))
}

pub fn copy_options(direction: Direction, format: usize, column: usize) -> Result<CopyOptions> {
    let option =
        |(name, value): (&str, &str)| CopyOption { name: name.into(), value: Some(value.into()), columns: vec![] };
    CopyOptions::new(
        direction,
        &columns(column),
        Zone::UTC,
        &Vec::from_iter(options(&COPY_OPTIONS, format).map(option)),
    )
}

fn shown(rows: &RecordBatch) -> impl Iterator<Item = Vec<Option<String>>> {
    (0..rows.num_rows()).map(|row| rows.columns().iter().map(|it| display_value(it, row, Zone::UTC)).collect())
}

fn statements(input: &[u8], _: &Scratch) -> Result<()> {
    weir::sql::parse(&String::from_utf8_lossy(input)).map(drop)
}

/// It does not matter where the client's messages end.
fn copy(input: &[u8], _: &Scratch) -> Result<()> {
    let ([format, column, message_bytes], data) = choices(input);
    let read = |message_bytes: usize| -> Result<Vec<_>> {
        let (mut splitter, mut blocks) = (Splitter::new(copy_options(Direction::From, format, column)?), Vec::new());
        data.chunks(message_bytes).try_for_each(|message| splitter.push(message).map(|block| blocks.extend(block)))?;
        let batches = blocks.into_iter().chain(splitter.finish()?).map(|block| block.decode());
        Ok(batches.collect::<Result<Vec<_>>>()?.iter().flat_map(shown).collect())
    };
    let whole = read(usize::MAX);
    assert_eq!(read(message_bytes + 1).ok().as_ref(), whole.as_ref().ok());
    whole.map(drop)
}

/// A source's CSV or JSON.
fn records(input: &[u8], _: &Scratch) -> Result<()> {
    let ([format, column, piece_bytes], data) = choices(input);
    let mut option = |name: &str| Ok(options(&SOURCE_OPTIONS, format).find(|it| it.0 == name).map(|it| it.1.into()));
    let mut intake = Intake::new(Decoder::new(&columns(column), Zone::UTC, None, &mut option)?, Mark::default());
    for piece in data.chunks(piece_bytes + 1).chain([&[][..]]) {
        intake.push(piece);
        while let Some(lines) = intake.cut(piece.is_empty())? {
            shown(&lines.decode(&[true; 2])?.rows).for_each(drop);
        }
    }
    Ok(())
}

/// A value that is taken, in either form, can be written in both, and is the same when those are read.
fn values(input: &[u8], _: &Scratch) -> Result<()> {
    let ([column, form], value) = choices(input);
    let zone = if form & 2 == 0 { Zone::UTC } else { Zone::parse("America/New_York")? };
    let read = |bytes: &[u8], is_binary: bool| -> Result<ArrayRef> {
        let mut builder = ColumnBuilder::new(&TYPES[column % TYPES.len()], zone, 1);
        if is_binary { builder.push_binary(bytes) } else { builder.push_text(weir::data::text::from_bytes(bytes)?) }?;
        Ok(builder.finish())
    };
    let value = read(value, form & 1 == 1)?;
    let (writer, text, mut binary) =
        (ColumnWriter::new(&value, zone)?, display_value(&value, 0, zone).unwrap(), vec![]);
    writer.write_binary(0, &mut binary);
    writer.write_json(0, &mut Vec::new());
    for again in [read(&binary, true), read(text.as_bytes(), false)] {
        assert_eq!(again.map(|again| display_value(&again, 0, zone).unwrap()).as_ref(), Ok(&text));
    }
    Ok(())
}

fn surveyed(scratch: &Scratch, name: &str, bytes: &[u8]) -> Result<Survey> {
    std::fs::write(scratch.top.path().join(name), bytes).unwrap();
    let outcome = survey(&scratch.storage.directory());
    std::fs::remove_file(scratch.top.path().join(name)).unwrap();
    outcome
}

/// The first choice cuts bytes off the end.
fn log(input: &[u8], scratch: &Scratch) -> Result<()> {
    let (([cut], input), (name, mut file)) = (choices(input), Storage::empty_log(0));
    for payload in payloads(input) {
        let offset = file.len();
        add_frame(&mut file, offset, payload);
    }
    surveyed(scratch, &name, &file[..file.len().saturating_sub(cut)])?.problems.pop().map_or(Ok(()), Err)
}

fn manifest(input: &[u8], scratch: &Scratch) -> Result<()> {
    let mut file = frame::file_header(b"MANI");
    add_frame(&mut file, 0, input);
    surveyed(scratch, "manifest", &file).map(drop)
}

fn chunks(input: &[u8], scratch: &Scratch) -> Result<()> {
    let (([column], input), mut segment) = (choices(input), scratch.new_segment());
    let bytes = segment.append(&[&framed(Vec::new(), input)])?..segment.end();
    let rows = weir::relations::Rows::Stored(Extent::open(segment.segment().clone(), bytes)?);
    // Only a relation without columns has chunks without frames, and any number of rows in them.
    for chunk in rows.chunks().iter().filter(|chunk| chunk.bytes() > 0) {
        let changes = chunk.load_all(&shape(column))?;
        assert!(chunk.first().rows <= changes.len() && changes.weight_array().len() == chunk.rows());
    }
    Ok(())
}

/// The last two frames are the fences and the filter.
fn runs(input: &[u8], scratch: &Scratch) -> Result<()> {
    let mut segment = scratch.new_segment();
    let mut ends = vec![segment.end(); 3];
    for payload in payloads(input) {
        let mut bytes = Vec::new();
        add_frame(&mut bytes, 0, payload);
        ends.push(segment.append(&[&bytes])? + bytes.len() as u64);
    }
    let [.., fences, filter, end] = ends[..] else { unreachable!("there are three") };
    let run = json!({
        "segment": segment.segment().id, "blocks": ends[0]..fences, "filter": filter..end, "entries": 1,
        "first": {"time": i64::MIN, "hash": 0}, "last": {"time": i64::MAX, "hash": 0}, "key_groups": 0..1024,
    });
    let saved = serde_json::from_value(json!({"runs": [run], "floor": i64::MIN})).unwrap();
    let (store, keys) =
        (Store::open(&scratch.pool, weir::state::SavedStore::within(&[saved], 0..1000))?, Vec::from_iter(0..32));
    let found = store.read().get(keys.chunks(1).map(|key| Key::new(0, key)), |_, _| Ok(()));
    store.read().first_time(0)?;
    let scan = store.read().scan(i64::MIN..i64::MAX);
    scan.for_each(|_, _| Ok(())).and(found)
}

fn spool(input: &[u8], scratch: &Scratch) -> Result<()> {
    let (([cut], input), path) = (choices(input), scratch.top.path().join("spool"));
    let file = framed(frame::file_header(b"SPOO"), input);
    std::fs::write(&path, &file[..file.len().saturating_sub(cut)]).unwrap();
    let checked = scratch.storage.directory().check_file_of_sink("spool");
    Spool::open(Arc::new(LocalDisk), path)?.unwrap().messages().and(checked).map(drop)
}
