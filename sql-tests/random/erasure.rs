//! Two servers have the same random views and get the same commits, but one never gets the rows that the other deletes.

use std::path::Path;

use rand::Rng;
use rand::rngs::StdRng;

use super::data::{Data, STREAMS, Scale, Script};
use super::dialect::Dialect;
use super::query::{Generator, View};
use super::{Watched, assert_same, bag, serve};
use crate::harness::{Client, Server, eventually};
use crate::workload::for_each_seed;

/// Views that can do without old input, which few of the random ones can.
const BOUNDED: [&str; 10] = [
    "AS SELECT k, ts FROM unruly WHERE n > 0 UNION ALL SELECT k, ts FROM brisk",
    "AS SELECT u.id, h.n FROM unruly u LEFT JOIN heap FOR SYSTEM_TIME AS OF u._time AS h ON h.k = u.k",
    "WITH (allowed_lateness = '12 s') AS SELECT window_start, k, max(s) FROM TUMBLE(unruly, ts, INTERVAL '20 s') GROUP BY 1, 2",
    "AS SELECT window_end, count(*) FROM HOP(unruly, ts, INTERVAL '10 s', INTERVAL '35 s') GROUP BY 1 EMIT ON WINDOW CLOSE",
    "AS SELECT window_end, sum(n) FROM CUMULATE(patient, ts, INTERVAL '10 s', INTERVAL '40 s') GROUP BY 1",
    "AS SELECT window_start, id FROM TUMBLE(unruly, ts, INTERVAL '30 s')
     QUALIFY row_number() OVER (PARTITION BY window_start ORDER BY id) = 1",
    "AS SELECT a.id, b.id AS other FROM brisk a LEFT JOIN unruly b ON b.ts BETWEEN a.ts - INTERVAL '9 s' AND a.ts + INTERVAL '14 s'",
    "AS SELECT a.id, b.id AS other FROM unruly a FULL JOIN brisk b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '15 s'
     EMIT ON WINDOW CLOSE",
    "AS SELECT window_start, count(*) FROM TUMBLE(bounded0, ts, INTERVAL '25 s') GROUP BY 1",
    "AS SELECT window_start, max(count) FROM TUMBLE((SELECT window_end AS at, count FROM bounded3), at, INTERVAL '30 s') GROUP BY 1",
];

#[test]
fn views_end_up_as_if_the_deleted_rows_had_never_come() {
    for_each_seed(8, |random, rounds| check(Scale::Dense, false, random, rounds));
}

#[test]
fn so_do_views_of_many_rows() {
    for_each_seed(4, |random, rounds| check(Scale::Bulk, false, random, rounds));
}

#[test]
fn so_do_those_that_can_do_without_the_input_that_has_expired() {
    for_each_seed(8, |random, rounds| check(Scale::Dense, true, random, rounds));
}

struct Pair<'a> {
    directory: &'a Path,
    server: Server,
    erasing: Client,
    spared: Client,
    watched: Vec<Watched>,
}

impl Pair<'_> {
    fn run(&mut self, sql: &str) {
        println!("{sql};");
        self.erasing.run(sql);
        self.spared.run(sql);
    }

    /// The second server's rows go by way of tables, and only those that are not `doomed` go on.
    fn commit(&mut self, script: Script, doomed: Option<&str>) {
        // One that a doomed row has overtaken leaves no trace.
        let script = script.rewritten(|it| if doomed.is_some() && it.contains("ADVANCE") { "" } else { it }.into());
        script.print();
        script.run(&mut self.erasing, Dialect::View);
        let diverted = |statement: &str| {
            STREAMS.iter().map(|it| it.name).fold(statement.to_owned(), |sql, name| match statement {
                "COMMIT" => format!(
                    "INSERT INTO {name} SELECT * FROM to_{name} WHERE ({}) IS NOT TRUE; TRUNCATE to_{name}; {sql}",
                    doomed.unwrap_or("false")
                ),
                _ => ["INTO", "COPY"]
                    .iter()
                    .fold(sql, |sql, verb| sql.replace(&format!("{verb} {name} "), &format!("{verb} to_{name} "))),
            })
        };
        script.rewritten(diverted).run(&mut self.spared, Dialect::View);
    }

    /// Drops the views that are said to be in the way.
    fn erase(&mut self, stream: &str, doomed: &str) {
        let statement = format!("DELETE FROM {stream} WHERE {doomed}");
        println!("{statement};");
        while let Some(error) = self.erasing.query(&statement).error {
            assert!(error.code == "55000", "{error}");
            println!("-- {error}");
            self.run(&format!("DROP MATERIALIZED VIEW {} CASCADE", error.message.split('"').nth(3).unwrap()));
            let left = self.erasing.rows("SELECT name FROM weir.views");
            self.watched.retain(|view| left.contains(&view.name));
        }
    }

    fn perhaps_restart(&mut self, random: &mut StdRng) {
        if random.random_bool(0.2) {
            self.erasing.run("CHECKPOINT");
        }
        if random.random_bool(0.2) {
            println!("-- crash");
            self.server.kill();
            self.server = serve(self.directory, random);
            self.erasing = self.server.connect();
        }
    }

    fn compare(&mut self) {
        let position = self.erasing.row("SELECT weir.position()").parse().unwrap();
        for view in &mut self.watched {
            let query = format!("TABLE {}", view.name);
            let expected = bag(self.spared.rows(&query));
            assert_same(&bag(self.erasing.rows(&query)), &expected, &view.definition);
            view.follow(&mut self.erasing, position);
            assert_same(&view.replayed, &expected, &format!("the subscription to {}", view.definition));
        }
        for query in [
            "SELECT name, rows_late, rows_failed FROM weir.views",
            "SELECT name, rows_in, rows_late, watermark FROM weir.streams",
        ] {
            assert_same(&bag(self.erasing.rows(query)), &bag(self.spared.rows(query)), query);
        }
    }
}

fn check(scale: Scale, expires: bool, random: &mut StdRng, rounds: usize) {
    let (directory, other) = (tempfile::tempdir().unwrap(), Server::start());
    let server = serve(directory.path(), random);
    let (erasing, spared) = (server.connect(), other.connect());
    let mut pair = Pair { directory: directory.path(), server, erasing, spared, watched: Vec::new() };
    pair.commit(Data::schema(), None);
    for name in STREAMS.map(|it| it.name) {
        pair.spared.run(&format!("CREATE TABLE to_{name} ({})", Data::columns()));
    }
    let (mut data, mut generator) = (Data::new(scale), Generator::new(random.random(), scale));
    let bounded = BOUNDED.iter().zip(0..).map(|(body, n)| {
        let (prelude, query) = Default::default();
        View { name: format!("bounded{n}"), body: (*body).into(), prelude, query }
    });
    let mut views = Vec::from_iter(bounded.filter(|_| scale == Scale::Dense));
    views.extend((0..if scale == Scale::Dense { 16 } else { 8 }).map(|_| generator.view()));
    let mut commit = |pair: &mut Pair, random: &mut StdRng, doomed: Option<&str>| {
        pair.commit(data.commit(random), doomed);
    };
    for view in &views {
        view.prelude.iter().for_each(|statement| pair.run(statement));
        pair.watched.push(Watched::create(view, &view.name, &mut pair.erasing));
        pair.spared.run(&format!("CREATE MATERIALIZED VIEW {} {}", view.name, view.body));
        if random.random_bool(0.3) {
            // Not every view takes it.
            let forgetful = format!("ALTER MATERIALIZED VIEW {} SET (retention = '1000 days')", view.name);
            println!("{forgetful}; -- {}", pair.erasing.query(&forgetful).code());
        }
    }

    let mut commits = 0;
    if expires {
        (0..6).for_each(|_| commit(&mut pair, random, None));
        STREAMS
            .iter()
            .for_each(|it| drop(pair.erasing.run(&format!("ALTER STREAM {} SET (retention = '1 s')", it.name))));
        for name in STREAMS.map(|it| it.name) {
            eventually("the rows expire", || pair.erasing.rows(&format!("TABLE {name}")).is_empty());
            pair.erasing.run(&format!("ALTER STREAM {name} RESET (retention)"));
        }
        commits = 6 + random.random_range(8..32);
        (6..commits).for_each(|_| commit(&mut pair, random, None));
    }
    for _ in 0..rounds.div_ceil(4) {
        let rows = ["true", "id % 2 = 0", "id % 3 = 0", "k = 1"][random.random_range(0..4)];
        let doomed = format!("round BETWEEN {} AND {} AND {rows}", commits + 2, commits + 4);
        (0..6).for_each(|at| commit(&mut pair, random, (at > 0).then_some(&doomed)));
        for stream in STREAMS {
            pair.erase(stream.name, &doomed);
            pair.perhaps_restart(random);
        }
        assert!(pair.watched.len() > if expires { 1 } else { views.len() * 3 / 4 }, "too many were in the way");
        for _ in 0..2 {
            pair.compare();
            commit(&mut pair, random, None);
            pair.perhaps_restart(random);
        }
        pair.compare();
        commits += 8;
    }
}
