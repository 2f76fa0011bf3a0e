//! Nexmark's events as files, the same on every run. They are kept in the target directory for the next.
//!
//! Each stream is two files that both span the whole run in order of time, like the partitions of a topic.

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchWriter, StringViewArray, TimestampMicrosecondArray};
use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::Event;

pub const STREAMS: [(&str, &str); 3] = [
    (
        "person",
        "id bigint, name string, email_address string, credit_card string, city string, state string, date_time timestamp, \
         extra string",
    ),
    (
        "auction",
        "id bigint, item_name string, description string, initial_bid bigint, reserve bigint, date_time timestamp, \
         expires timestamp, seller bigint, category bigint, extra string",
    ),
    (
        "bid",
        "auction bigint, bidder bigint, price bigint, channel string, url string, date_time timestamp, extra string",
    ),
];
pub const SIDE_INPUT_ROWS: usize = 10_000;

/// 2025-01-01 07:59 UTC, so that q14 sees two times of day.
const START_MS: u64 = 1_735_718_340_000;
const EVENTS_PER_S: usize = 10_000;
const FILES: usize = 2;
/// Events go to the files in turn, so many at a time.
const TURN_EVENTS: usize = 1000;
const BATCH_TURNS: usize = 16;
const TIME_FORMAT: &str = "%F %T%.3f";

/// A batch of each of the [`STREAMS`].
fn batches(events: &[Event]) -> [RecordBatch; 3] {
    macro_rules! batch {
        ($kind:ident: $($field:ident $column:ident),*) => {{
            let rows = Vec::from_iter(events.iter().filter_map(|it| if let Event::$kind(row) = it { Some(row) } else { None }));
            let columns = [$((stringify!($field), $column(rows.iter().map(|row| &row.$field)), true)),*];
            RecordBatch::try_from_iter_with_nullable(columns).unwrap()
        }};
    }
    fn number<'a>(values: impl Iterator<Item = &'a usize>) -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(values.map(|value| *value as i64)))
    }
    fn text<'a>(values: impl Iterator<Item = &'a String>) -> ArrayRef {
        Arc::new(StringViewArray::from_iter_values(values))
    }
    fn time<'a>(values: impl Iterator<Item = &'a u64>) -> ArrayRef {
        Arc::new(TimestampMicrosecondArray::from_iter_values(values.map(|ms| *ms as i64 * 1000)))
    }
    [
        batch!(Person: id number, name text, email_address text, credit_card text, city text, state text, date_time time, extra text),
        batch!(Auction: id number, item_name text, description text, initial_bid number, reserve number, date_time time,
               expires time, seller number, category number, extra text),
        batch!(Bid: auction number, bidder number, price number, channel text, url text, date_time time, extra text),
    ]
}

/// Writes the batch that it is given, or without one ends the file.
type Writer = Box<dyn FnMut(Option<&RecordBatch>)>;

fn writer(path: &Path, format: &str, first: &RecordBatch) -> Writer {
    fn boxed(writer: impl RecordBatchWriter + 'static) -> Writer {
        let mut writer = Some(writer);
        Box::new(move |batch| match batch {
            Some(batch) => writer.as_mut().unwrap().write(batch).unwrap(),
            None => writer.take().unwrap().close().unwrap(),
        })
    }
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let (file, times) = (BufWriter::new(File::create(path).unwrap()), TIME_FORMAT.to_owned());
    match format {
        "csv" => boxed(arrow::csv::WriterBuilder::new().with_header(false).with_timestamp_format(times).build(file)),
        "json" => {
            let builder = arrow::json::WriterBuilder::new().with_timestamp_format(times);
            boxed(builder.build::<_, arrow::json::writer::LineDelimited>(file))
        }
        _ => boxed(arrow::ipc::writer::FileWriter::try_new(file, first.schema_ref()).unwrap()),
    }
}

fn write_file(directory: &Path, format: &str, file: usize, events: usize) {
    let us_states = ["AZ", "CA", "ID", "OR", "WA", "WY"].map(String::from).into();
    let (first_rate, next_rate) = (EVENTS_PER_S, EVENTS_PER_S);
    let config = NexmarkConfig { base_time: START_MS, first_rate, next_rate, us_states, ..NexmarkConfig::default() };
    let turn = |first: usize| {
        EventGenerator::new(config.clone()).with_offset(first as u64).take(TURN_EVENTS.min(events - first))
    };
    let open = |((stream, _), first): (&(&str, _), RecordBatch)| {
        writer(&directory.join(format!("{stream}/{file}.{format}")), format, &first)
    };
    let mut writers = Vec::from_iter(STREAMS.iter().zip(batches(&[])).map(open));
    for turns in Vec::from_iter((file * TURN_EVENTS..events).step_by(FILES * TURN_EVENTS)).chunks(BATCH_TURNS) {
        let batches = batches(&Vec::from_iter(turns.iter().copied().flat_map(turn)));
        writers.iter_mut().zip(&batches).for_each(|(write, batch)| write(Some(batch)));
    }
    writers.iter_mut().for_each(|write| write(None));
}

/// A directory with `side_input.csv`, and one of files for each stream. `format` is `csv`, `json` or `arrow`.
pub fn files(events: usize, format: &str) -> PathBuf {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("nexmark-{events}-{format}"));
    let written_last = directory.join("side_input.csv");
    if !written_last.exists() {
        let directory = &directory;
        std::thread::scope(|scope| {
            (0..FILES).for_each(|file| _ = scope.spawn(move || write_file(directory, format, file, events)))
        });
        std::fs::write(written_last, String::from_iter((0..SIDE_INPUT_ROWS).map(|key| format!("{key},{key}\n"))))
            .unwrap();
        rustix::fs::sync();
    }
    directory
}
