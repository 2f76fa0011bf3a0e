//! A client that writes at random, and knows what it wrote.

use rand::rngs::StdRng;
use rand::seq::{IteratorRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use super::books::{ADMINISTRATOR, Books};
use super::schema::{ACCOUNTS, PASSING_QUERIES, STREAM_COLUMNS, passing_name, passing_query};
use super::{Connection, Excuse, Outcome, excused};

/// The only writer of `ticks`.
const TIMEKEEPER: usize = 1;
const DEADLOCK: &str = "40P01";
/// Most writes to `items` fall on these ids, so that they meet.
const HOT_ITEMS: i64 = 40;
const VIEWS_MAX: usize = 4;
const ITEM_COLUMNS: &str = "writer, id, shelf, price, label";

#[derive(Clone)]
pub struct Writer {
    id: usize,
    random: StdRng,
    /// Grows with every statement, whatever becomes of it.
    serial: i64,
    books: Books,
    /// What the books would be if one of the writes that failed since the last change had happened.
    doubts: Vec<Books>,
}

/// One commit's statements, each with its COPY data, and the books after it.
struct Write {
    statements: Vec<(String, String)>,
    after: Books,
}

impl Write {
    fn push(&mut self, sql: impl Into<String>) {
        self.statements.push((sql.into(), String::new()));
    }

    /// Adds rows of comma-separated values.
    fn load(&mut self, target: &str, rows: &[String], by_copy: bool, ending: &str) {
        if by_copy {
            self.statements.push((format!("COPY {target} FROM STDIN CSV QUOTE ''''"), rows.join("\n")));
        } else {
            self.push(format!("INSERT INTO {target} VALUES ({}) {ending}", rows.join("), (")));
        }
    }
}

impl Writer {
    pub fn new(id: usize, seed: u64) -> Self {
        Self { id, random: StdRng::seed_from_u64(seed), serial: 0, books: Books::default(), doubts: Vec::new() }
    }

    pub fn views(&self) -> impl Iterator<Item = &str> {
        self.books.views.iter().map(String::as_str)
    }

    /// Checks what the database has of this writer's.
    pub fn reconcile(&mut self, found: Books) {
        if found != self.books {
            let (id, doubts) = (self.id, self.doubts.len());
            assert!(self.doubts.contains(&found), "writer {id}, {doubts} in doubt:\n{}", found.difference(&self.books));
            self.settle(found);
        }
    }

    pub fn forget_doubts(&mut self) {
        self.doubts.clear();
    }

    fn settle(&mut self, books: Books) {
        self.books = books;
        self.forget_doubts();
    }

    /// Does one thing at random, and says whether that went without an error.
    pub fn step(&mut self, connection: &mut dyn Connection, excuse: Excuse) -> bool {
        let mut write = Write { statements: Vec::new(), after: self.books.clone() };
        match self.random.random_range(0..100) {
            0..50 if self.id == ADMINISTRATOR => self.administer(&mut write),
            0..40 if self.id == TIMEKEEPER => self.append(&mut write, "ticks", 1..20, 8),
            // Several megabytes, which are not written to the log itself.
            50..52 => self.append(&mut write, "events", 5_000..8_000, 400),
            52..55 => self.load_items(&mut write),
            55..60 => return excused("the audit", audit(connection), excuse).is_some(),
            60..80 => self.transaction(&mut write),
            other if other % 2 == 0 => self.append(&mut write, "events", 1..60, 8),
            _ => self.change_items(&mut write),
        }
        let what = write.statements.iter().map(|(sql, _)| format!("{sql:.100}")).collect::<Vec<_>>().join("; ");
        excused(&what, self.commit(connection, write), excuse).is_some()
    }

    /// Appends one row.
    pub fn probe(&mut self, connection: &mut dyn Connection) -> Outcome {
        let mut write = Write { statements: Vec::new(), after: self.books.clone() };
        self.append(&mut write, "events", 1..2, 8);
        self.commit(connection, write)
    }

    fn commit(&mut self, connection: &mut dyn Connection, write: Write) -> Outcome {
        for (index, (sql, input)) in write.statements.iter().enumerate() {
            let Err(error) = connection.execute(sql, input.as_bytes(), &mut drop) else { continue };
            if index + 1 < write.statements.len() {
                connection.run("ROLLBACK")?;
            } else if error.code != DEADLOCK {
                self.doubts.push(write.after);
            }
            return if error.code == DEADLOCK { Ok(()) } else { Err(error) };
        }
        if write.after != self.books {
            self.settle(write.after);
        }
        Ok(())
    }

    fn append(&mut self, write: &mut Write, stream: &'static str, rows: std::ops::Range<usize>, note_bytes: usize) {
        let count = self.random.random_range(rows);
        let entry = |_| {
            (
                self.random.random_range(0..30i64).pow(self.random.random_range(1..=2)),
                self.random.random_range(-99..999),
            )
        };
        let entries: Vec<_> = (0..count).map(entry).collect();
        self.append_entries(write, stream, &entries, note_bytes);
    }

    /// A row for each key and amount.
    fn append_entries(&mut self, write: &mut Write, stream: &'static str, entries: &[(i64, i64)], note_bytes: usize) {
        self.serial += 1;
        let (writer, batch, mut checksum) = (self.id, self.serial, 0);
        let row = |(seq, &(k, amount)): (i64, &(i64, i64))| {
            let ratio = self.random.random::<f64>() * 10f64.powi(self.random.random_range(-9..9));
            let note =
                format!("{:x<note_bytes$}", self.random.random_range(0..20 * note_bytes * note_bytes / 100 + 50));
            // Out of order, but by less than the watermark's delay.
            let ts = chrono::DateTime::from_timestamp(1_600_000_000 + batch + self.random.random_range(0..5), 0);
            checksum += (seq + 1) * (k + amount + note.len() as i64);
            format!("{writer},{batch},{seq},{k},{amount},'{ratio:e}','{note}','{}'", ts.unwrap().to_rfc3339())
        };
        let rows: Vec<_> = (0..).zip(entries).map(row).collect();
        write.load(
            &format!("{stream} ({STREAM_COLUMNS})"),
            &rows,
            rows.len() > 100 || self.random.random_bool(0.3),
            "",
        );
        write.after.batches.insert((stream, batch), [rows.len() as i64, checksum]);
    }

    fn new_item(&mut self, id: i64) -> ([i64; 2], String) {
        let (writer, shelf, price) = (self.id, self.random.random_range(0..12), self.random.random_range(0..1000));
        ([shelf, price], format!("{writer},{id},{shelf},{price},'{writer}-{id:0100}'"))
    }

    fn load_items(&mut self, write: &mut Write) {
        let first = write.after.items.last_key_value().map_or(0, |(id, _)| id + 1);
        let mut rows = Vec::new();
        for id in first..first + self.random.random_range(1..600) {
            let (item, row) = self.new_item(id);
            write.after.items.insert(id, item);
            rows.push(row);
        }
        write.load(&format!("items ({ITEM_COLUMNS})"), &rows, self.random.random(), "");
    }

    fn change_items(&mut self, write: &mut Write) {
        let (key, rest) = (self.random.random_range(0..HOT_ITEMS), self.random.random_range(0..5));
        let by_key = self.random.random_bool(0.7);
        let matches = |id: i64| if by_key { id == key } else { id % 5 == rest };
        let rows = if by_key { format!("id = {key}") } else { format!("id % 5 = {rest}") };
        let rows = format!("WHERE writer = {} AND {rows}", self.id);
        match self.random.random_range(0..10) {
            0..2 => {
                write.after.items.retain(|&id, _| !matches(id));
                write.push(format!("DELETE FROM items {rows}"));
            }
            2..6 => {
                for (_, [shelf, price]) in write.after.items.iter_mut().filter(|(id, _)| matches(**id)) {
                    (*shelf, *price) = (*price % 12, *price + key);
                }
                write.push(format!("UPDATE items SET shelf = price % 12, price = price + {key} {rows}"));
            }
            _ => self.upsert_items(write),
        }
    }

    fn upsert_items(&mut self, write: &mut Write) {
        let (updates, count) = (self.random.random_bool(0.7), self.random.random_range(1..10));
        let mut rows = Vec::new();
        for id in (0..HOT_ITEMS).choose_multiple(&mut self.random, count) {
            let (item, row) = self.new_item(id);
            let raise = if updates { item[1] } else { 0 };
            write.after.items.entry(id).and_modify(|[_, price]| *price += raise).or_insert(item);
            rows.push(row);
        }
        let action = if updates { "UPDATE SET price = items.price + excluded.price" } else { "NOTHING" };
        write.load(&format!("items ({ITEM_COLUMNS})"), &rows, false, &format!("ON CONFLICT (writer, id) DO {action}"));
    }

    /// A transfer among other writes, in any order, so that some deadlock.
    fn transaction(&mut self, write: &mut Write) {
        let amount = self.random.random_range(1..100);
        let sides = [-amount, amount].map(|amount| (self.random.random_range(1..=ACCOUNTS), amount));
        let mut parts = [0, 1, 2, 3, 4];
        parts.shuffle(&mut self.random);
        write.push("BEGIN");
        for part in parts {
            match sides.get(part) {
                Some((id, amount)) => {
                    write.push(format!("UPDATE accounts SET balance = balance + {amount} WHERE id = {id}"))
                }
                None if part == 2 => self.append_entries(write, "transfers", &sides, 8),
                None if self.random.random_bool(0.4) => self.change_items(write),
                None => {}
            }
        }
        self.end_transaction(write);
    }

    fn end_transaction(&mut self, write: &mut Write) {
        if self.random.random_bool(0.85) {
            return write.push("COMMIT");
        }
        write.push("ROLLBACK");
        write.after = self.books.clone();
    }

    fn administer(&mut self, write: &mut Write) {
        match self.random.random_range(0..10) {
            0..3 => write.push("CHECKPOINT"),
            3 => {
                write.push("BEGIN");
                self.define(write);
                self.define(write);
                self.change_items(write);
                self.end_transaction(write);
            }
            _ => self.define(write),
        }
    }

    fn define(&mut self, write: &mut Write) {
        self.serial += 1;
        let (serial, views) = (self.serial, &mut write.after.views);
        let sql = match (self.random.random_range(0..10), views.iter().choose(&mut self.random).cloned()) {
            (0, _) => {
                write.after.added_columns.push(serial);
                format!("ALTER TABLE accounts ADD COLUMN added_{serial} int DEFAULT {serial}")
            }
            (1, Some(old)) => {
                let new = passing_name(passing_query(&old).unwrap(), serial);
                views.remove(&old);
                views.insert(new.clone());
                format!("ALTER MATERIALIZED VIEW {old} RENAME TO {new}")
            }
            (choice, Some(old)) if choice < 4 || views.len() >= VIEWS_MAX => {
                views.remove(&old);
                format!("DROP MATERIALIZED VIEW {old}")
            }
            _ => {
                let query = self.random.random_range(0..PASSING_QUERIES.len());
                views.insert(passing_name(query, serial));
                format!("CREATE MATERIALIZED VIEW {} AS {}", passing_name(query, serial), PASSING_QUERIES[query])
            }
        };
        write.push(sql);
    }
}

/// Amid the writes, no relation shows half a transfer, and a view is at the position of its table.
fn audit(connection: &mut dyn Connection) -> Outcome {
    let query = "SELECT total, top - (SELECT max(balance) FROM accounts), (SELECT coalesce(sum(amount), 0) FROM transfers) FROM money";
    assert_eq!(connection.rows(query)?, [["0", "0", "0"]]);
    Ok(())
}
