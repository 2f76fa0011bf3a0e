//! Seeded traffic whose outcome can be checked, for the tests that crash the server and break its disk.
//!
//! Each [`Writer`] owns some rows, and keeps books of what was acknowledged to it. A write that was not
//! is in doubt: the database must match the books with it or without it, and nothing in between. Views
//! are compared with their queries, and with what a [`Follower`] has made of their changes.
//!
//! `WEIR_TEST_ROUNDS` sets the number of restarts and `WEIR_TEST_SEED` the first seed. A seed fixes the
//! statements and the faults, but not how threads interleave.

mod books;
mod follower;
mod schema;
mod writer;

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use self::books::Books;
pub use self::follower::Follower;
pub use self::writer::Writer;
use crate::harness::Report;

const WRITERS: usize = 4;
/// Then a new database is begun, so that a long run does not slow down as its data grows.
const ROUNDS_PER_DATABASE: usize = 8;

/// Each value as text, with `NULL` for NULL.
pub type Row = Vec<String>;
pub type Outcome<T = ()> = Result<T, Box<Report>>;
/// Whether an error is one that the faults at hand explain.
pub type Excuse<'a> = &'a (dyn Fn(&Report) -> bool + Sync);

pub const NO_EXCUSE: Excuse = &|_| false;

pub trait Connection: Send {
    /// Runs one statement, feeding it `input` if it is a COPY.
    fn execute(&mut self, sql: &str, input: &[u8], each_row: &mut dyn FnMut(Row)) -> Outcome;

    fn run(&mut self, sql: &str) -> Outcome {
        self.execute(sql, &[], &mut drop)
    }

    fn rows(&mut self, sql: &str) -> Outcome<Vec<Row>> {
        let mut rows = Vec::new();
        self.execute(sql, &[], &mut |row| rows.push(row))?;
        Ok(rows)
    }
}

/// Calls `database` with a generator and a number of rounds, until enough rounds have been run.
pub fn for_each_seed(default_rounds: usize, database: impl Fn(&mut StdRng, usize)) {
    struct Blame(u64);
    impl Drop for Blame {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("Repeat this with WEIR_TEST_SEED={} WEIR_TEST_ROUNDS={ROUNDS_PER_DATABASE}.", self.0);
            }
        }
    }
    let variable = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("a whole number"));
    let rounds = variable("WEIR_TEST_ROUNDS").map_or(default_rounds, |rounds| rounds as usize);
    for (seed, done) in (variable("WEIR_TEST_SEED").unwrap_or(1)..).zip((0..rounds).step_by(ROUNDS_PER_DATABASE)) {
        let _blame = Blame(seed);
        database(&mut StdRng::seed_from_u64(seed), ROUNDS_PER_DATABASE.min(rounds - done));
    }
}

/// A number of workers, and a memory limit that is sometimes so low that state spills.
pub fn random_resources(random: &mut StdRng) -> (usize, u64) {
    (random.random_range(1..=4), if random.random_bool(0.4) { 2_000_000 } else { 500_000_000 })
}

#[derive(Clone)]
pub struct Workload {
    pub writers: Vec<Writer>,
    pub followers: Vec<Follower>,
}

impl Workload {
    /// Makes the relations.
    pub fn create(connection: &mut dyn Connection, random: &mut StdRng) -> Self {
        for statement in schema::statements() {
            connection.run(&statement).unwrap_or_else(|error| panic!("{statement}\nfailed: {error}"));
        }
        Self {
            writers: (0..WRITERS).map(|id| Writer::new(id, random.random())).collect(),
            followers: schema::FOLLOWED.map(Follower::new).into(),
        }
    }

    /// Checks everything, while nobody writes. A check that is refused with an excuse is passed over.
    pub fn verify(&mut self, connection: &mut dyn Connection, excuse: Excuse) {
        self.verify_writes(connection, excuse);
        self.verify_views(connection, excuse);
    }

    pub fn verify_writes(&mut self, connection: &mut dyn Connection, excuse: Excuse) {
        if let Some(found) = excused("reading the rows", Books::read_all(connection, WRITERS), excuse) {
            self.writers.iter_mut().zip(found).for_each(|(writer, found)| writer.reconcile(found));
        }
    }

    pub fn verify_views(&mut self, connection: &mut dyn Connection, excuse: Excuse) {
        for (read, query) in schema::equalities(self.writers.iter().flat_map(Writer::views)) {
            let both = connection.rows(&read).and_then(|rows| Ok((rows, connection.rows(&query)?)));
            if let Some((found, expected)) = excused(&read, both, excuse) {
                assert_same(&format!("{read}\ndiffers from {query}"), &bag(found), &bag(expected));
            }
        }
        for follower in &mut self.followers {
            excused(&format!("following {}", follower.relation), follower.verify(connection), excuse);
        }
    }

    /// The same after a restart, which settles every doubt for good.
    pub fn verify_recovery(&mut self, connection: &mut dyn Connection) {
        self.verify(connection, NO_EXCUSE);
        self.writers.iter_mut().for_each(Writer::forget_doubts);
    }
}

#[track_caller]
pub fn excused<T>(what: &str, outcome: Outcome<T>, excuse: Excuse) -> Option<T> {
    if let Err(error) = &outcome {
        assert!(excuse(error), "{what:.300}\nfailed: {error}");
    }
    outcome.ok()
}

/// How many times each row is there; never zero.
type Bag = BTreeMap<Row, i64>;

fn bag(rows: Vec<Row>) -> Bag {
    let mut bag = Bag::new();
    rows.into_iter().for_each(|row| *bag.entry(row).or_default() += 1);
    bag
}

#[track_caller]
fn assert_same(what: &str, found: &Bag, expected: &Bag) {
    assert!(found == expected, "{what}\n{}", difference(found, expected));
}

/// The first few entries that only one side has.
fn difference<K: Ord + std::fmt::Debug, V: PartialEq + std::fmt::Debug>(
    found: &BTreeMap<K, V>,
    expected: &BTreeMap<K, V>,
) -> String {
    let only = |one: &BTreeMap<K, V>, other: &BTreeMap<K, V>| {
        let entries: Vec<_> = one.iter().filter(|(key, value)| other.get(key) != Some(value)).collect();
        format!("{} of {}: {:?}", entries.len(), one.len(), &entries[..entries.len().min(5)])
    };
    format!("unexpected, {}\nmissing, {}", only(found, expected), only(expected, found))
}
