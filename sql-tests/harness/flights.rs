//! Made-up departures, shaped like the US Bureau of Transportation Statistics' records for New York.
//!
//! They come in order of actual departure, so the scheduled time, which is the event time, is out
//! of order by each flight's delay. About 3% are cancelled, and have NULLs.

use std::io::{self, Write};

use chrono::{DateTime, SecondsFormat};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

pub const COLUMNS: &str = "seq int, sched_dep timestamptz, actual_dep timestamptz, carrier text, flight int, \
    tailnum text, origin text, dest text, dep_delay int, arr_delay int, air_time int, distance int";
pub const WATERMARK: &str = "WATERMARK FOR sched_dep AS sched_dep - INTERVAL '1 day'";
/// The select list, after the window, of the view that is maintained.
pub const DELAYS: &str = "origin, count(*) AS flights, avg(dep_delay) AS mean, max(dep_delay) AS worst";

/// 2013-03-01.
const START_S: i64 = 1_362_096_000;
/// 2000-01-01, from which binary timestamps count.
const BINARY_EPOCH_S: i64 = 946_684_800;
const CARRIERS: [&str; 12] = ["UA", "B6", "EV", "DL", "AA", "MQ", "US", "9E", "WN", "VX", "FL", "AS"];
const ORIGINS: [&str; 3] = ["EWR", "JFK", "LGA"];
const ROUTES: [(&str, i32); 12] = [
    ("ATL", 762),
    ("ORD", 733),
    ("LAX", 2475),
    ("BOS", 187),
    ("MCO", 944),
    ("CLT", 529),
    ("SFO", 2586),
    ("FLL", 1069),
    ("MIA", 1089),
    ("DCA", 214),
    ("IAH", 1400),
    ("DEN", 1620),
];

/// The statements that make the stream `departures` and its hourly view `delays`.
pub fn schema(emit: &str) -> String {
    format!(
        "CREATE STREAM departures ({COLUMNS}, {WATERMARK});
         CREATE MATERIALIZED VIEW delays AS SELECT window_start, {DELAYS}
         FROM TUMBLE(departures, sched_dep, INTERVAL '1 hour') GROUP BY window_start, origin {emit}"
    )
}

enum Value {
    Null,
    Integer(i32),
    Seconds(i64),
    Text(String),
}

/// An endless timetable. The same seed gives the same rows.
pub struct Flights {
    random: StdRng,
    seq: i32,
    per_hour: i64,
}

impl Flights {
    pub fn new(seed: u64, per_hour: i64) -> Self {
        Self { random: StdRng::seed_from_u64(seed), seq: 0, per_hour }
    }

    fn next_row(&mut self) -> [Value; 12] {
        self.seq += 1;
        let random = &mut self.random;
        let actual_s = START_S + i64::from(self.seq) * 60 / self.per_hour * 60;
        let held_minutes = if random.random_bool(0.3) { -45.0 * (1.0 - random.random::<f64>()).ln() } else { 0.0 };
        let delay = random.random_range(-10..5) + held_minutes.min(900.0) as i32;
        let (destination, distance) = ROUTES[random.random_range(0..ROUTES.len())];
        let carrier = CARRIERS[random.random_range(0..CARRIERS.len())];
        let has_flown = random.random_bool(0.97);
        let if_flown = |value| if has_flown { value } else { Value::Null };
        let tail = format!("N{}{carrier}", random.random_range(100..1000));
        [
            Value::Integer(self.seq),
            Value::Seconds(actual_s - i64::from(delay) * 60),
            if_flown(Value::Seconds(actual_s)),
            Value::Text(carrier.into()),
            Value::Integer(random.random_range(1..6000)),
            if has_flown || random.random_bool(0.7) { Value::Text(tail) } else { Value::Null },
            Value::Text(ORIGINS[random.random_range(0..ORIGINS.len())].into()),
            Value::Text(destination.into()),
            if_flown(Value::Integer(delay)),
            if_flown(Value::Integer(delay + random.random_range(-25..20))),
            if_flown(Value::Integer(distance / 8 + random.random_range(10..35))),
            Value::Integer(distance),
        ]
    }

    fn next_texts(&mut self) -> [Option<String>; 12] {
        self.next_row().map(|value| match value {
            Value::Null => None,
            Value::Integer(number) => Some(number.to_string()),
            Value::Seconds(time_s) => {
                Some(DateTime::from_timestamp(time_s, 0)?.to_rfc3339_opts(SecondsFormat::Secs, true))
            }
            Value::Text(text) => Some(text),
        })
    }

    /// The next row, as a statement.
    pub fn insert(&mut self) -> String {
        let values = self.next_texts().map(|text| text.map_or("NULL".into(), |text| format!("'{text}'")));
        format!("INSERT INTO departures VALUES ({})", values.join(", "))
    }

    /// The next `rows`, after a header line.
    pub fn write_csv(&mut self, rows: usize, mut out: impl Write) -> io::Result<()> {
        let names: Vec<_> = COLUMNS.split(", ").filter_map(|column| column.split(' ').next()).collect();
        writeln!(out, "{}", names.join(","))?;
        (0..rows).try_for_each(|_| writeln!(out, "{}", self.next_texts().map(Option::unwrap_or_default).join(",")))?;
        out.flush()
    }

    /// The next `rows`, in COPY's binary format.
    pub fn write_binary(&mut self, rows: usize, mut out: impl Write) -> io::Result<()> {
        out.write_all(b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0")?;
        for _ in 0..rows {
            let row = self.next_row();
            out.write_all(&(row.len() as i16).to_be_bytes())?;
            for value in &row {
                let bytes: &[u8] = match value {
                    Value::Null => {
                        out.write_all(&(-1i32).to_be_bytes())?;
                        continue;
                    }
                    Value::Integer(number) => &number.to_be_bytes(),
                    Value::Seconds(time_s) => &((time_s - BINARY_EPOCH_S) * 1_000_000).to_be_bytes(),
                    Value::Text(text) => text.as_bytes(),
                };
                out.write_all(&(bytes.len() as i32).to_be_bytes())?;
                out.write_all(bytes)?;
            }
        }
        out.write_all(&(-1i16).to_be_bytes())?;
        out.flush()
    }
}
