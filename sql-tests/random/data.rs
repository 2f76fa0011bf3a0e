//! The streams and tables, and random commits to them.
//!
//! Every relation has the same columns, so that any query can be the input of any operator. Beside the
//! event time `ts` is `stamp`, the watermark that was in force when the row arrived, as worked out here.
//! With it, an ordinary SELECT can tell which windows a row came too late for.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::expression::{COLUMNS, condition, scalar};
use crate::harness::Client;

pub const TABLES: [&str; 2] = ["keyed", "heap"];
pub const STREAMS: [Stream; 3] = [
    Stream { name: "brisk", delay_s: 0, has_late_rows: false },
    Stream { name: "patient", delay_s: 40, has_late_rows: false },
    Stream { name: "unruly", delay_s: 10, has_late_rows: true },
];
/// Times are in seconds since 1970, and this is before them all.
pub const LONG_AGO_S: i64 = 1_000_000;
const START_S: i64 = 1_700_000_000;

pub struct Stream {
    pub name: &'static str,
    delay_s: i64,
    pub has_late_rows: bool,
}

pub struct Data {
    /// Of each stream.
    watermarks_s: [i64; STREAMS.len()],
    now_s: i64,
    next_id: usize,
}

impl Data {
    pub fn create(client: &mut Client) -> Self {
        let columns: String = COLUMNS.iter().map(|column| format!("{} {}, ", column.name, column.sql_type)).collect();
        let columns = format!("id int, {columns}ts timestamptz, stamp bigint");
        client.run(&format!("CREATE TABLE keyed ({columns}, PRIMARY KEY (id)); CREATE TABLE heap ({columns})"));
        for Stream { name, delay_s, .. } in STREAMS {
            client.run(&format!("CREATE STREAM {name} ({columns}, WATERMARK FOR ts AS ts - INTERVAL '{delay_s} s')"));
        }
        Self { watermarks_s: [LONG_AGO_S; STREAMS.len()], now_s: START_S, next_id: 0 }
    }

    /// Puts each stream's watermark in place of `$name`.
    pub fn with_watermarks(&self, sql: &str) -> String {
        let streams = STREAMS.iter().zip(self.watermarks_s);
        streams.fold(sql.to_owned(), |sql, (stream, at)| sql.replace(&format!("${}", stream.name), &at.to_string()))
    }

    /// One transaction, which now and then is rolled back.
    pub fn commit(&mut self, client: &mut Client, random: &mut StdRng) {
        self.now_s += random.random_range(0..60);
        let mut watermarks_s = self.watermarks_s;
        client.run("BEGIN");
        for (index, watermark_s) in watermarks_s.iter_mut().enumerate() {
            while random.random_bool(0.55) {
                *watermark_s = self.append(index, client, random).max(*watermark_s);
            }
        }
        while random.random_bool(0.75) {
            self.change(TABLES.choose(random).unwrap(), client, random);
        }
        if random.random_bool(0.1) {
            client.run("ROLLBACK");
        } else {
            client.run("COMMIT");
            self.watermarks_s = watermarks_s;
        }
    }

    /// Returns the watermark that this asks for.
    fn append(&mut self, index: usize, client: &mut Client, random: &mut StdRng) -> i64 {
        let (Stream { name, delay_s, has_late_rows }, stamp_s) = (&STREAMS[index], self.watermarks_s[index]);
        if random.random_bool(0.1) {
            client.run(&format!("ALTER STREAM {name} ADVANCE WATERMARK TO to_timestamp({})", self.now_s));
            return self.now_s;
        }
        let earliest_s = if *has_late_rows { self.now_s - 150 } else { stamp_s.max(self.now_s - 150) };
        let times: Vec<i64> = (0..row_count(random)).map(|_| random.random_range(earliest_s..=self.now_s)).collect();
        self.insert(name, times.iter().map(|time_s| (Some(*time_s), stamp_s)).collect(), client, random);
        times.iter().max().unwrap() - delay_s
    }

    fn change(&mut self, table: &str, client: &mut Client, random: &mut StdRng) {
        let column = COLUMNS.choose(random).unwrap();
        let (name, value, condition) = (column.name, scalar(column, random), condition(random));
        let statement = match random.random_range(0..20) {
            0 => format!("TRUNCATE {table}"),
            1..3 => format!("DELETE FROM {table} WHERE {condition}"),
            3 => format!("DELETE FROM {table} WHERE id = {}", random.random_range(0..=self.next_id)),
            4 => format!(
                "DELETE FROM {table} WHERE n >= (SELECT max(n) FROM {table}) OR s <= (SELECT min(s) FROM {table})"
            ),
            5..8 => format!("UPDATE {table} SET {name} = {value} WHERE {condition}"),
            8 => format!("UPDATE {table} SET ts = ts + INTERVAL '25 s' WHERE {condition}"),
            9 => format!("INSERT INTO heap SELECT * FROM {table} WHERE {condition} AND id % 3 = 0"),
            10 => format!(
                "INSERT INTO keyed SELECT DISTINCT ON (id) * FROM heap WHERE {condition}
                 ON CONFLICT (id) DO UPDATE SET {name} = excluded.{name}"
            ),
            _ => {
                let time =
                    |random: &mut StdRng| random.random_bool(0.9).then(|| self.now_s - random.random_range(0..300));
                let times = (0..row_count(random)).map(|_| (time(random), LONG_AGO_S)).collect();
                return self.insert(table, times, client, random);
            }
        };
        client.run(&statement);
    }

    /// A row for each event time and stamp.
    fn insert(&mut self, relation: &str, times: Vec<(Option<i64>, i64)>, client: &mut Client, random: &mut StdRng) {
        // With many values, a group's distinct ones outgrow their compact form.
        let spread = *[3, 30, 30_000].choose(random).unwrap();
        let mut rows: Vec<Vec<Option<String>>> = Vec::new();
        for (time_s, stamp_s) in times {
            self.next_id += 1;
            let values = match rows.last().filter(|_| random.random_bool(0.2)) {
                Some(last) => last[1..=COLUMNS.len()].to_vec(),
                None => COLUMNS.iter().map(|it| random.random_bool(0.85).then(|| (it.value)(random, spread))).collect(),
            };
            let time = time_s.and_then(|time_s| chrono::DateTime::from_timestamp(time_s, 0)).map(|it| it.to_rfc3339());
            rows.push([vec![Some(self.next_id.to_string())], values, vec![time, Some(stamp_s.to_string())]].concat());
        }

        let line = |row: &Vec<Option<String>>, quote: &str| {
            let values =
                row.iter().map(|value| value.as_ref().map_or("NULL".into(), |it| format!("{quote}{it}{quote}")));
            values.collect::<Vec<_>>().join(",")
        };
        if rows.len() < 10 {
            let values: Vec<String> = rows.iter().map(|row| format!("({})", line(row, "'"))).collect();
            client.run(&format!("INSERT INTO {relation} VALUES {}", values.join(", ")));
        } else {
            let lines: String = rows.iter().map(|row| line(row, "") + "\n").collect();
            let copy = format!("COPY {relation} FROM STDIN (FORMAT csv, NULL 'NULL')");
            assert_eq!(client.copy_in(&copy, lines.as_bytes()).error, None);
        }
    }
}

fn row_count(random: &mut StdRng) -> usize {
    let most = match random.random_range(0..40) {
        0 => 3000,
        1..6 => 200,
        6..25 => 12,
        _ => 1,
    };
    random.random_range(1..=most)
}
