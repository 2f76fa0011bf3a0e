//! Joins of few rows with few values, so that most rows have a match, and lose it again.

use std::collections::BTreeMap;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::query::View;
use super::{Watched, assert_same, bag, serve};
use crate::harness::Client;
use crate::workload::for_each_seed;

const VIEWS: usize = 24;
const COLUMNS: [&str; 6] = ["id", "k", "x", "f", "w", "ts"];
const STREAMS: [(&str, i64); 2] = [("s", 0), ("u", 15)];
const KINDS: [&str; 4] = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"];
const ASOF_KEYS: [&str; 4] = ["", "ON a.k = b.k", "ON b.k = a.x + 1", "ON a.f = b.f AND a.w = b.w"];
const CONDITIONS: [&str; 17] = [
    "a.k = b.k",
    "b.k = a.k",
    "a.id = b.id",
    "a.k = b.id",
    "a.k IS NOT DISTINCT FROM b.x",
    "a.f = b.f",
    "a.w = b.w",
    "a.k + 1 = b.x",
    "a.x < b.x",
    "a.x >= b.x",
    "b.f > a.f",
    "a.x::numeric(20, 2) <= b.k",
    "a.w < b.w",
    "(a.x = b.k OR a.f > b.f)",
    "a.x > 1",
    "b.w <> 'b'",
    "b.ts BETWEEN a.ts - INTERVAL '20 s' AND a.ts + INTERVAL '1 month'",
];

#[test]
fn a_join_equals_its_query() {
    for_each_seed(16, |random, rounds| {
        let directory = tempfile::tempdir().unwrap();
        let mut server = serve(directory.path(), random);
        let mut client = server.connect();
        let mut data = Data::create(&mut client);
        let views: Vec<View> = (0..VIEWS).map(|number| view(format!("v{number}"), random)).collect();
        let mut watched: Vec<Watched> = views.iter().map(|it| Watched::create(it, &it.name, &mut client)).collect();
        for round in 0..rounds {
            data.commit(&mut client, random);
            if random.random_bool(0.2) {
                server.terminate();
                server = serve(directory.path(), random);
                client = server.connect();
            }
            if round == rounds * 2 / 3 {
                watched.extend(views.iter().map(|it| Watched::create(it, &format!("{}_twin", it.name), &mut client)));
            }
            let position = client.row("SELECT weir.position()").parse().unwrap();
            let mut answers = BTreeMap::new();
            for view in &mut watched {
                let answer = answers.entry(view.reference.clone());
                let answer = answer.or_insert_with(|| bag(client.rows(&data.with_watermarks(&view.reference))));
                let what = format!("after commit {round}, {}", view.definition);
                assert_same(&bag(client.rows(&format!("SELECT * FROM {}", view.name))), answer, &what);
                view.follow(&mut client, position);
                assert_same(&view.replayed, answer, &format!("{what}\nin its subscription"));
            }
        }
    });
}

fn pick<T: Copy>(random: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(random).unwrap()
}

fn view(name: String, random: &mut StdRng) -> View {
    let (body, reference) = if random.random_bool(0.3) {
        in_time(random)
    } else if random.random_bool(0.25) {
        asof_in_time(random)
    } else if random.random_bool(0.2) {
        lookup(random)
    } else {
        let (depth, kept) = (random.random_range(1..=2), random.random_range(1..=3));
        let columns: Vec<&str> = COLUMNS.choose_multiple(random, kept).copied().collect();
        let query = format!("SELECT {} FROM {} q", columns.join(", "), relation(depth, random));
        (format!("AS {query}"), query)
    };
    View { name, prelude: Vec::new(), body, reference }
}

fn relation(depth: usize, random: &mut StdRng) -> String {
    let Some(depth) = depth.checked_sub(1) else {
        let grouped =
            "(SELECT k AS id, k, count(*)::int AS x, sum(f) AS f, max(w) AS w, max(ts) AS ts FROM heap GROUP BY k)";
        let unmarked = "(SELECT id, k, x, f, w, ts + k * INTERVAL '1 s' AS ts FROM s)";
        return pick(random, &["keyed", "keyed", "heap", "heap", grouped, unmarked]).into();
    };
    let (a, b) = if random.random() { (depth, 0) } else { (0, depth) };
    let (a, b, count) = (relation(a, random), relation(b, random), random.random_range(1..=3));
    let on = CONDITIONS.choose_multiple(random, count).copied().collect::<Vec<_>>().join(" AND ");
    let columns = COLUMNS.map(|column| format!("{}.{column}", pick(random, &["a", "b"]))).join(", ");
    match random.random_range(0..8) {
        0 | 1 => {
            let (kind, keys) = (pick(random, &["", "LEFT"]), pick(random, &ASOF_KEYS));
            let [column, test] = [["x", "f", "ts", "id"], ["<", "<=", ">", ">="]].map(|it| pick(random, &it));
            format!(
                "(SELECT {columns} FROM {a} a ASOF {kind} JOIN {b} b MATCH_CONDITION (a.{column} {test} b.{column}) {keys})"
            )
        }
        2 | 3 => {
            let test = pick(random, &["EXISTS", "NOT EXISTS", "x = 0 OR EXISTS"]);
            format!("(SELECT * FROM {a} a WHERE {test} (SELECT FROM {b} b WHERE {on}))")
        }
        _ => format!("(SELECT {columns} FROM {a} a {} {b} b ON {on})", pick(random, &KINDS)),
    }
}

/// An ASOF join that releases its rows.
fn asof_in_time(random: &mut StdRng) -> (String, String) {
    let (on_close, lateness_s) = (random.random_bool(0.4), pick(random, &[0, 0, 12]));
    let (kind, test, keys) = (pick(random, &["", "LEFT"]), pick(random, &[">", ">="]), pick(random, &ASOF_KEYS));
    let streams = [(); 2].map(|()| pick(random, &STREAMS).0);
    let timely = streams.map(|it| format!("(SELECT * FROM {it} WHERE ts >= to_timestamp(stamp - {lateness_s}))"));
    let columns = pick(random, &["a.id, b.id AS other", "a.w, b.ts", "b.k", "a.k, a.f, b.x"]);
    let [query, mut reference] = [streams.map(String::from), timely].map(|[a, b]| {
        format!("SELECT {columns} FROM {a} a ASOF {kind} JOIN {b} b MATCH_CONDITION (a.ts {test} b.ts) {keys}")
    });
    if on_close {
        reference += &format!(" WHERE NOT a.ts {test} to_timestamp(${} - {lateness_s})", streams[1]);
    }
    let emit = if on_close { "ON WINDOW CLOSE" } else { "CHANGES" };
    (format!("WITH (allowed_lateness = '{lateness_s} s') AS {query} EMIT {emit}"), reference)
}

/// The reference reads `versions`, to which each commit adds all that it leaves in `heap`.
fn lookup(random: &mut StdRng) -> (String, String) {
    let (kind, on, stream) = (pick(random, &KINDS[..2]), pick(random, &CONDITIONS), pick(random, &STREAMS).0);
    let select = format!("SELECT a.id, b.x, b.w FROM {stream} a {kind}");
    (
        format!("AS {select} heap FOR SYSTEM_TIME AS OF a._time AS b ON {on}"),
        format!("{select} versions b ON a._pos = b._pos AND {on}"),
    )
}

/// A join that releases its rows, perhaps under a window. The reference leaves out late rows, and what is not final.
fn in_time(random: &mut StdRng) -> (String, String) {
    let (on_close, lateness_s, by_window) =
        (random.random_bool(0.4), pick(random, &[0, 0, 12]), random.random_bool(0.3));
    let (kind, streams) = (pick(random, &KINDS), [(); 2].map(|()| pick(random, &STREAMS).0));
    let (time, low, high) = match by_window {
        true => ("window_start", 0, 0),
        false => pick(random, &[("ts", 0, 10), ("ts", -7, 7), ("ts", -30, -4), ("ts", 3, 3), ("ts", 2, 45)]),
    };
    let band = match random.random_range(0..3) {
        _ if by_window => "a.window_start = b.window_start".into(),
        0 => format!("b.ts BETWEEN a.ts + INTERVAL '{low} s' AND a.ts + INTERVAL '{high} s'"),
        1 => format!("a.ts <= b.ts - INTERVAL '{low} s' AND INTERVAL '{high} s' + a.ts >= b.ts"),
        _ => format!("b.ts - a.ts BETWEEN INTERVAL '{low} s' AND INTERVAL '{high} s'"),
    };
    let on =
        band + pick(random, &["", " AND a.k = b.k", " AND a.k = b.k", " AND a.x <> b.x", " AND a.f = b.f AND a.x > 0"]);
    let input =
        |rows: &str| if by_window { format!("HOP({rows}, ts, INTERVAL '10 s', INTERVAL '20 s')") } else { rows.into() };
    // The earliest time that is not late, under some watermark.
    let horizon = |watermark: &str| match by_window {
        true => format!("(({watermark} - {lateness_s}) / 10 * 10 - 10)"),
        false => format!("({watermark} - {lateness_s})"),
    };
    let [a, b] = streams.map(input);
    let timely = |rows| format!("(SELECT * FROM {rows} q WHERE {time} >= to_timestamp({}))", horizon("stamp"));
    let [mark_a, mark_b] = streams.map(|stream| format!("${stream}"));
    let mut from = [format!("{a} a {kind} {b} b ON {on}"), format!("{} a {kind} {} b ON {on}", timely(&a), timely(&b))];
    if on_close {
        from[1] += &format!(
            " WHERE (b.id IS NOT NULL OR a.{time} < to_timestamp({} - ({high})))
                AND (a.id IS NOT NULL OR b.{time} < to_timestamp({} + ({low})))",
            horizon(&mark_b),
            horizon(&mark_a),
        );
    }

    let [query, reference] = if random.random_bool(0.3) {
        let test = pick(random, &["EXISTS", "NOT EXISTS"]);
        let select = |a: &str, b: &str| format!("SELECT id, w FROM {a} a WHERE {test} (SELECT FROM {b} b WHERE {on})");
        let is_final = format!(" AND a.{time} < to_timestamp({} - ({high}))", horizon(&mark_b));
        [select(&a, &b), select(&timely(&a), &timely(&b)) + if on_close && test != "EXISTS" { &is_final } else { "" }]
    } else if by_window || random.random() {
        let columns = pick(random, &["a.id, b.id AS other", "a.w, b.f, b.ts", "b.k", "a.k, a.f, b.x"]);
        from.map(|from| format!("SELECT {columns} FROM {from}"))
    } else {
        let waited_s = if ["LEFT JOIN", "FULL JOIN"].contains(&kind) { lateness_s } else { 0 };
        let closed = format!("WHERE window_end <= to_timestamp(least({mark_a}, {mark_b} - ({high}) - {waited_s}))");
        [(&from[0], ""), (&from[1], if on_close { &closed[..] } else { "" })].map(|(from, shown)| {
            format!(
                "SELECT window_start, count(*), sum(x) FROM TUMBLE((SELECT a.ts, b.x FROM {from}), ts, INTERVAL '9 s')
                 {shown} GROUP BY window_start"
            )
        })
    };
    let emit = if on_close { "ON WINDOW CLOSE" } else { "CHANGES" };
    (format!("WITH (allowed_lateness = '{lateness_s} s') AS {query} EMIT {emit}"), reference)
}

struct Data {
    watermarks_s: [i64; 2],
    now_s: i64,
}

impl Data {
    fn create(client: &mut Client) -> Self {
        let columns = "id int, k int, x int, f float8, w text, ts timestamptz, stamp bigint";
        client.run(&format!("CREATE TABLE keyed ({columns}, PRIMARY KEY (id)); CREATE TABLE heap ({columns})"));
        client.run(&format!("CREATE STREAM versions ({columns})"));
        for (name, delay_s) in STREAMS {
            client.run(&format!("CREATE STREAM {name} ({columns}, WATERMARK FOR ts AS ts - INTERVAL '{delay_s} s')"));
        }
        Self { watermarks_s: [1000; 2], now_s: 1_700_000_000 }
    }

    fn with_watermarks(&self, sql: &str) -> String {
        sql.replace("$s", &self.watermarks_s[0].to_string()).replace("$u", &self.watermarks_s[1].to_string())
    }

    /// Some rows, and the greatest of their times.
    fn rows(&self, stamp_s: i64, random: &mut StdRng) -> (String, i64) {
        // Long texts make a key's rows outgrow one page.
        let texts = ["'a'", "'b'", "NULL", "repeat('c', 300)", "repeat('c', 301)", "repeat('d', 400)"];
        let (mut rows, mut latest_s) = (Vec::new(), 0);
        let first_id = random.random_range(0..12);
        for id in first_id..first_id + pick(random, &[1, 1, 3, 8]) {
            let [k, x] = [(); 2].map(|()| pick(random, &["0", "1", "1", "2", "3", "NULL"]));
            let (f, w) = (pick(random, &["'0'", "'-0'", "'NaN'", "'-1.5'", "'2'", "NULL"]), pick(random, &texts));
            let time_s = self.now_s - random.random_range(0..30);
            latest_s = latest_s.max(time_s);
            rows.push(format!("({id}, {k}, {x}, {f}, {w}, to_timestamp({time_s}), {stamp_s})"));
        }
        (rows.join(", "), latest_s)
    }

    fn commit(&mut self, client: &mut Client, random: &mut StdRng) {
        self.now_s += random.random_range(0..20);
        let mut statements = vec!["BEGIN".to_owned()];
        for (index, (name, delay_s)) in STREAMS.into_iter().enumerate() {
            if random.random_bool(0.7) {
                let (rows, latest_s) = self.rows(self.watermarks_s[index], random);
                statements.push(format!("INSERT INTO {name} VALUES {rows}"));
                self.watermarks_s[index] = self.watermarks_s[index].max(latest_s - delay_s);
            }
        }
        while random.random_bool(0.75) {
            let (table, value) = (pick(random, &["keyed", "heap"]), random.random_range(0..4));
            statements.push(match random.random_range(0..7) {
                0 => format!("DELETE FROM {table} WHERE k = {value} OR x IS NULL"),
                1 => format!("DELETE FROM {table} WHERE id % 4 <> {value}"),
                2 => format!("UPDATE {table} SET k = x, x = k WHERE id % 4 = {value}"),
                3 => "INSERT INTO heap SELECT * FROM keyed WHERE id < 4".into(),
                _ => format!("INSERT INTO {table} VALUES {} ON CONFLICT DO NOTHING", self.rows(0, random).0),
            });
        }
        client.run(&format!("{}; INSERT INTO versions SELECT * FROM heap; COMMIT", statements.join("; ")));
    }
}
