//! The streams and tables, and random commits to them.
//!
//! Every relation has the same columns, so that any query can be the input of any operator. Beside the
//! event time `ts` is `stamp`, the watermark that was in force when the row arrived, as worked out here.
//! With it, an ordinary SELECT can tell which windows a row came too late for. A row also has the number of its
//! `round`, and `versions` has all that each round left in `heap`, which is what FOR SYSTEM_TIME AS OF should see.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::dialect::{Dialect, weir_or_postgres};
use super::expression::{COLUMNS, all_columns, condition, scalar};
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

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    /// Few rows with few values, so that most have a match and lose it again. PostgreSQL gives the same answers.
    Dense,
    /// Thousands of rows, and floats whose sums have to be exact. No query pairs each row with many.
    Bulk,
}

/// Statements, each with its input if it is a COPY.
#[derive(Default)]
pub struct Script(Vec<(String, Option<String>)>);

impl Script {
    fn push(&mut self, statement: impl Into<String>) {
        self.0.push((statement.into(), None));
    }

    pub fn run(&self, client: &mut Client, dialect: Dialect) {
        for (statement, input) in &self.0 {
            match input {
                Some(input) => assert_eq!(client.copy_in(statement, input.as_bytes()).error, None),
                None => drop(client.run(&dialect.spell(statement))),
            }
        }
    }

    pub fn rewritten(&self, statement: impl Fn(&str) -> String) -> Self {
        Self(self.0.iter().map(|(old, input)| (statement(old), input.clone())).collect())
    }

    /// All but the rows of a COPY.
    pub fn print(&self) {
        self.0.iter().for_each(|(statement, _)| println!("{};", Dialect::View.spell(statement)));
    }
}

pub struct Data {
    scale: Scale,
    /// Of each stream.
    watermarks_s: [i64; STREAMS.len()],
    now_s: i64,
    next_id: usize,
    round: usize,
    script: Script,
}

impl Data {
    pub fn new(scale: Scale) -> Self {
        let watermarks_s = [LONG_AGO_S; STREAMS.len()];
        Self { scale, watermarks_s, now_s: START_S, next_id: 0, round: 0, script: Script::default() }
    }

    /// As CREATE has them.
    pub fn columns() -> String {
        let columns: String = COLUMNS.iter().map(|column| format!("{} {}, ", column.name, column.sql_type)).collect();
        format!("id int, {columns}ts timestamptz, stamp bigint, round int")
    }

    pub fn schema() -> Script {
        let (columns, mut script) = (Self::columns(), Script::default());
        script.push(format!("CREATE TABLE keyed ({columns}, PRIMARY KEY (id))"));
        script.push(format!("CREATE TABLE heap ({columns}); CREATE TABLE versions ({columns})"));
        for Stream { name, delay_s, .. } in STREAMS {
            let stream = format!("STREAM {name} ({columns}, WATERMARK FOR ts AS ts - INTERVAL '{delay_s} s')");
            script.push(format!("CREATE {}", weir_or_postgres(&stream, &format!("TABLE {name} ({columns})"))));
        }
        script
    }

    /// Puts each stream's watermark in place of `$name`.
    pub fn with_watermarks(&self, sql: &str) -> String {
        let streams = STREAMS.iter().zip(self.watermarks_s);
        streams.fold(sql.to_owned(), |sql, (stream, at)| sql.replace(&format!("${}", stream.name), &at.to_string()))
    }

    /// One transaction, which now and then is rolled back.
    pub fn commit(&mut self, random: &mut StdRng) -> Script {
        self.now_s += random.random_range(0..self.disorder_s() * 2 / 5);
        self.round += 1;
        let mut watermarks_s = self.watermarks_s;
        self.script.push("BEGIN");
        for (index, watermark_s) in watermarks_s.iter_mut().enumerate() {
            while random.random_bool(0.55) {
                *watermark_s = self.append(index, random).max(*watermark_s);
            }
        }
        for table in TABLES.iter().cycle().take(if self.round == 1 { 6 } else { 0 }) {
            self.add(table, random);
        }
        while random.random_bool(0.75) {
            self.change(TABLES.choose(random).unwrap(), random);
        }
        if self.scale == Scale::Dense {
            self.script.push(format!("INSERT INTO versions SELECT id, {}, {} FROM heap", all_columns(), self.round));
        }
        if random.random_bool(0.1) {
            self.script.push("ROLLBACK");
        } else {
            self.script.push("COMMIT");
            self.watermarks_s = watermarks_s;
        }
        std::mem::take(&mut self.script)
    }

    /// How old a stream's new row can be.
    fn disorder_s(&self) -> i64 {
        if self.scale == Scale::Dense { 50 } else { 150 }
    }

    /// Returns the watermark that this asks for.
    fn append(&mut self, index: usize, random: &mut StdRng) -> i64 {
        let (Stream { name, delay_s, has_late_rows }, stamp_s) = (&STREAMS[index], self.watermarks_s[index]);
        if random.random_bool(0.1) {
            let advance = format!("ALTER STREAM {name} ADVANCE WATERMARK TO to_timestamp({})", self.now_s);
            self.script.push(weir_or_postgres(&advance, ""));
            return self.now_s;
        }
        let earliest_s = (self.now_s - self.disorder_s()).max(if *has_late_rows { LONG_AGO_S } else { stamp_s });
        let times = Vec::from_iter((0..self.row_count(random)).map(|_| random.random_range(earliest_s..=self.now_s)));
        self.insert(name, times.iter().map(|time_s| (Some(*time_s), stamp_s)).collect(), random);
        times.iter().max().unwrap() - delay_s
    }

    fn change(&mut self, table: &str, random: &mut StdRng) {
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
                "INSERT INTO keyed SELECT DISTINCT ON (id) * FROM heap WHERE {condition} ORDER BY id, {}
                 ON CONFLICT (id) DO UPDATE SET {name} = excluded.{name}",
                all_columns()
            ),
            _ => return self.add(table, random),
        };
        self.script.push(statement);
    }

    fn add(&mut self, table: &str, random: &mut StdRng) {
        let age_s = 2 * self.disorder_s();
        let time = |random: &mut StdRng| random.random_bool(0.9).then(|| self.now_s - random.random_range(0..age_s));
        let times = (0..self.row_count(random)).map(|_| (time(random), LONG_AGO_S)).collect();
        self.insert(table, times, random);
    }

    /// A row for each event time and stamp.
    fn insert(&mut self, relation: &str, times: Vec<(Option<i64>, i64)>, random: &mut StdRng) {
        // With many values, a group's distinct ones outgrow their compact form.
        let spread = if self.scale == Scale::Dense { 2 } else { *[3, 30, 30_000].choose(random).unwrap() };
        let mut rows: Vec<Vec<Option<String>>> = Vec::new();
        for (time_s, stamp_s) in times {
            self.next_id += 1;
            let values = match rows.last().filter(|_| random.random_bool(0.2)) {
                Some(last) => last[1..=COLUMNS.len()].to_vec(),
                None => COLUMNS.iter().map(|it| random.random_bool(0.85).then(|| (it.value)(random, spread))).collect(),
            };
            let time = time_s.and_then(|time_s| chrono::DateTime::from_timestamp(time_s, 0)).map(|it| it.to_rfc3339());
            let arrival = vec![time, Some(stamp_s.to_string()), Some(self.round.to_string())];
            rows.push([vec![Some(self.next_id.to_string())], values, arrival].concat());
        }

        let line = |row: &Vec<Option<String>>, quote: &str| {
            let values =
                row.iter().map(|value| value.as_ref().map_or("NULL".into(), |it| format!("{quote}{it}{quote}")));
            values.collect::<Vec<_>>().join(",")
        };
        if rows.len() < 10 {
            let values: Vec<String> = rows.iter().map(|row| format!("({})", line(row, "'"))).collect();
            self.script.push(format!("INSERT INTO {relation} VALUES {}", values.join(", ")));
        } else {
            let lines: String = rows.iter().map(|row| line(row, "") + "\n").collect();
            self.script.0.push((format!("COPY {relation} FROM STDIN (FORMAT csv, NULL 'NULL')"), Some(lines)));
        }
    }

    fn row_count(&self, random: &mut StdRng) -> usize {
        let most = match random.random_range(0..40) {
            _ if self.scale == Scale::Dense => 3,
            0 => 3000,
            1..6 => 200,
            6..25 => 12,
            _ => 1,
        };
        random.random_range(1..=most)
    }
}
