//! Sinks and named subscriptions on a disk that fails, and loses power.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use parking_lot::Mutex;
use rand::Rng;
use rand::seq::IndexedRandom;
use weir::connectors::{Connectors, Sink};
use weir::data::{Changes, Zone, display_value};
use weir::error::Result;

use super::disk::Image;
use super::engine::{Engine, Local};
use super::{FAILURES, MOMENTS, random_fault, recover};
use crate::connectors::sinks::lines_in;
use crate::connectors::sinks::receiver::Receiver;
use crate::workload::{Connection, for_each_seed};

const FOLLOWED: [&str; 4] = ["FROM s", "FROM t", "FROM v", "AS SELECT sum(n) FROM s GROUP BY n % 3"];
const STEPS: usize = 24;

/// How many times each value is there.
type Bag = BTreeMap<String, i64>;

/// Another machine, which keeps its power.
#[derive(Default)]
struct Destination {
    committed: Bag,
    position: Option<u64>,
    prepared: BTreeMap<u64, Bag>,
}

static DESTINATIONS: Mutex<BTreeMap<String, Destination>> = Mutex::new(BTreeMap::new());

/// Gets to exactly once in either of the two ways.
struct Ledger {
    name: String,
    prepares: bool,
    written: Bag,
}

impl Ledger {
    fn there<T>(&self, change: impl FnOnce(&mut Destination) -> T) -> T {
        change(DESTINATIONS.lock().entry(self.name.clone()).or_default())
    }
}

#[async_trait]
impl Sink for Ledger {
    async fn open(&mut self, prepared: Option<&[u8]>) -> Result<Option<u64>> {
        if let Some(receipt) = prepared {
            self.commit(u64::from_le_bytes(receipt.try_into().unwrap())).await?;
        }
        self.written.clear();
        self.there(|it| it.prepared.clear());
        Ok(self.there(|it| it.position).filter(|_| !self.prepares))
    }

    async fn write(&mut self, changes: &Changes) -> Result<()> {
        for row in 0..changes.len() {
            let value = display_value(changes.rows.column(0), row, Zone::UTC).unwrap();
            *self.written.entry(value).or_default() += changes.weight(row);
        }
        Ok(())
    }

    async fn prepare(&mut self, position: u64) -> Result<Option<Vec<u8>>> {
        let written = std::mem::take(&mut self.written);
        self.there(|it| it.prepared.insert(position, written));
        Ok(self.prepares.then(|| position.to_le_bytes().into()))
    }

    async fn commit(&mut self, position: u64) -> Result<()> {
        self.there(|it| {
            for (value, weight) in it.prepared.remove(&position).unwrap_or_default() {
                *it.committed.entry(value).or_default() += weight;
            }
            it.committed.retain(|_, weight| *weight != 0);
            it.position = Some(position);
        });
        Ok(())
    }
}

pub fn connectors() -> Connectors {
    let mut connectors = Connectors::new(vec![std::env::temp_dir()]);
    connectors.add_sink("ledger", |settings, _| {
        let (name, prepares) = (settings.required("name")?.into(), settings.flag("prepares")? == Some(true));
        Ok(Ledger { name, prepares, written: Bag::new() })
    });
    connectors
}

fn bag(connection: &mut Local, query: &str) -> Bag {
    let mut bag = Bag::new();
    connection.execute(query, &[], &mut |row| *bag.entry(row[0].clone()).or_default() += 1).unwrap();
    bag
}

/// What a consumer of the subscription `jobs` knows.
#[derive(Default)]
struct Jobs {
    /// With those whose ACK failed, which may yet have taken effect.
    handled: BTreeSet<String>,
    acknowledged: BTreeSet<String>,
}

impl Jobs {
    /// Takes the rows up to the one that was written `last`, and perhaps acknowledges them.
    fn take(&mut self, engine: &Engine, last: u64, acknowledges: bool) -> Option<()> {
        let mut connection = engine.connect();
        connection.run("DECLARE c CURSOR WITH HOLD FOR SUBSCRIBE jobs").ok()?;
        let mut taken = BTreeSet::new();
        while !taken.contains(&last.to_string()) {
            taken.extend(connection.rows("FETCH 100 c").ok()?.into_iter().map(|row| row[2].clone()));
        }
        assert!(taken.is_disjoint(&self.acknowledged), "some of {taken:?} were acknowledged");
        if acknowledges {
            self.handled.extend(taken.clone());
            connection.run("ACK jobs").ok()?;
            self.acknowledged.extend(taken);
        }
        Some(())
    }
}

#[test]
fn a_sink_gets_each_change_once_and_an_ack_lasts() {
    for_each_seed(6, |random, rounds| {
        let directory = tempfile::tempdir().unwrap();
        let mut engine = recover(Image::default(), directory.path(), random);
        let mut setup = Vec::from(
            [
                "CREATE STREAM s (n bigint)",
                "CREATE TABLE t (n bigint) WITH (history = '0')",
                "CREATE MATERIALIZED VIEW v WITH (history = '0') AS SELECT count(*) FROM s GROUP BY n % 5",
                "INSERT INTO t VALUES (1), (2)",
                "CREATE SUBSCRIPTION jobs ON s",
            ]
            .map(String::from),
        );
        let mut sinks = Vec::new();
        for (followed, prepares) in FOLLOWED.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let sink = format!("out_{}", sinks.len());
            let name = format!("{}/{sink}", directory.path().display());
            let options = format!("connector = 'ledger', name = '{name}', prepares = {prepares}");
            setup.push(format!("CREATE SINK {sink} {followed} WITH ({options})"));
            sinks.push((sink, name, followed.strip_prefix("AS ").map_or(format!("SELECT * {followed}"), String::from)));
        }
        let (receiver, files) = (Receiver::start(), tempfile::tempdir().unwrap());
        let (url, path) = (receiver.url(), files.path().display());
        setup.extend([
            format!("CREATE SINK hook FROM s WITH (connector = 'webhook', url = '{url}/hook', snapshot = true, batch_rows = 1)"),
            format!("CREATE SINK files FROM s WITH (connector = 'file', path = '{path}', format = 'raw', roll_interval = '5 ms')"),
        ]);
        setup.iter().for_each(|sql| engine.connect().run(sql).unwrap());

        let (mut jobs, mut last) = (Jobs::default(), 0);
        for _ in 0..rounds {
            if random.random() {
                let &(calls, count_max) = MOMENTS.choose(random).unwrap();
                engine.disk.freeze_after(calls, random.random_range(0..4 * count_max));
            } else {
                let &(calls, error) = FAILURES.choose(random).unwrap();
                engine.disk.set_fault(Some(random_fault(calls, error, random)));
            }
            let mut connection = engine.connect();
            for _ in (0..STEPS).take_while(|_| !engine.disk.is_frozen()) {
                last += 1;
                if connection.run(&format!("INSERT INTO s VALUES ({last})")).is_ok() && random.random_bool(0.3) {
                    jobs.take(&engine, last, random.random());
                }
                _ = connection.run(if random.random_bool(0.15) { "CHECKPOINT" } else { "UPDATE t SET n = n + 1" });
            }
            drop(connection);
            engine = recover(engine.crash(random), directory.path(), random);

            let mut connection = engine.connect();
            last += 1;
            connection.run(&format!("INSERT INTO s VALUES ({last})")).unwrap();
            for (sink, name, query) in &sinks {
                connection.run(&format!("WAIT FOR {sink}")).unwrap();
                let expected = bag(&mut connection, query);
                assert_eq!(DESTINATIONS.lock()[name].committed, expected, "{sink}: {query}");
            }
            connection.run("WAIT FOR hook, files").unwrap();
            let written = connection.rows("SELECT n FROM s ORDER BY n").unwrap().concat();
            assert_eq!(lines_in(files.path(), "txt"), written);
            assert_eq!(receiver.bodies("/hook"), Vec::from_iter(written.iter().map(|n| format!("[{{\"n\":{n}}}]"))));
            jobs.take(&engine, last, true).unwrap();
            assert_eq!(jobs.handled, bag(&mut connection, "SELECT * FROM s").into_keys().collect());
        }
        engine.close().unwrap();
    });
}
