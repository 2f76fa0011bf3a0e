//! Windows do not depend on the order in which rows arrive, or on how they are split into commits.
//!
//! Each view is compared with the ordinary SELECT, which DataFusion runs by other means.

use rand::Rng;
use rand::rngs::StdRng;

use crate::harness::{Client, Server, weir};
use crate::workload::for_each_seed;

const DELAY_S: i64 = 3 * 3600;
const COLUMNS: &str = "k int, v int, ts timestamptz";
const TOTALS: &str = "count(*) AS n, sum(v) AS total, max(v) AS top, count(DISTINCT v) AS kinds";
/// Two days before the clocks go forward in Berlin, at the end of a month; and before they go back.
const STARTS: [&str; 2] = ["2024-03-29 12:00+00", "2024-10-25 12:00+00"];

const WINDOWS: [&str; 13] = [
    "TUMBLE($, ts, INTERVAL '90 minutes', INTERVAL '-10 minutes')",
    "TUMBLE($, ts, INTERVAL '1 day', timezone => 'Europe/Berlin')",
    "TUMBLE($, ts, INTERVAL '1 hour', timezone => 'Europe/Berlin')",
    "TUMBLE($, ts, INTERVAL '1 month', INTERVAL '-5 days', timezone => 'America/New_York')",
    "HOP($, ts, INTERVAL '2 hours', INTERVAL '5 hours')",
    "HOP($, ts, INTERVAL '1 day', INTERVAL '2 days', INTERVAL '150 minutes', timezone => 'Europe/Berlin')",
    "HOP($, ts, INTERVAL '1 month', INTERVAL '3 months')",
    "CUMULATE($, ts, INTERVAL '1 hour', INTERVAL '6 hours')",
    "CUMULATE($, ts, INTERVAL '1 hour', INTERVAL '1 day', timezone => 'Europe/Berlin')",
    "CUMULATE($, ts, INTERVAL '1 day', INTERVAL '1 month', INTERVAL '3 hours')",
    "SESSION($ PARTITION BY k, ts, INTERVAL '2 hours')",
    "SESSION($ PARTITION BY k, ts, INTERVAL '40 minutes')",
    "SESSION($, ts, INTERVAL '40 minutes')",
];

/// Each has `window_end`, and reads `$`.
fn queries(random: &mut StdRng) -> Vec<String> {
    let forms = |windows: &str| {
        let totals = format!("SELECT window_start, window_end, k, {TOTALS} FROM {windows}");
        let grouped = format!("{totals} GROUP BY window_start, window_end, k");
        vec![
            format!("{totals} WHERE v > 2 GROUP BY window_start, window_end, k"),
            format!("SELECT window_end, v % 2 AS odd, {TOTALS} FROM {windows} GROUP BY window_end, v % 2"),
            format!("SELECT window_end, k, rank() OVER (PARTITION BY window_end ORDER BY n) FROM ({grouped}) w"),
            format!("SELECT window_end, k, min(ts - window_start) FROM {windows} GROUP BY window_end, k"),
            if windows.starts_with("SESSION") {
                format!("SELECT * FROM {windows}")
            } else {
                format!("SELECT DISTINCT window_end, v FROM {windows}")
            },
            grouped,
        ]
    };
    let some = |mut forms: Vec<String>| [forms.swap_remove(5), forms.swap_remove(random.random_range(0..5))];
    WINDOWS.into_iter().map(forms).flat_map(some).collect()
}

/// Rows as SQL, in an order in which none is more than `disorder_s` behind an earlier one.
fn events(random: &mut StdRng, disorder_s: i64) -> Vec<String> {
    let (start, mut time_s) = (STARTS[random.random_range(0..2)], 0);
    let event = |_| {
        // Multiples of ten minutes fall on edges, and are exactly a gap apart.
        time_s += [0, 600, 1200, 2400, 4800, random.random_range(0..3000)][random.random_range(0..6)];
        let key = ["1", "2", "3", "NULL"][random.random_range(0..4)];
        let row = format!("({key}, {}, timestamptz '{start}' + INTERVAL '{time_s} s')", random.random_range(0..9));
        (time_s + random.random_range(0..=disorder_s), row)
    };
    let mut events: Vec<(i64, String)> = (0..200).map(event).collect();
    events.sort();
    events.into_iter().map(|(_, row)| row).collect()
}

/// Commits the rows in random lots, with a restart now and then, and calls `check` after some.
fn feed(server: &mut Server, random: &mut StdRng, mut rows: &[String], mut check: impl FnMut(&mut Client)) -> Client {
    let mut client = server.connect();
    while let Some(lot) = rows.split_off(..random.random_range(1..25).min(rows.len())).filter(|lot| !lot.is_empty()) {
        client.run(&format!("INSERT INTO ev VALUES {}", lot.join(", ")));
        match random.random_range(0..12) {
            0 => check(&mut client),
            1 => drop(client.run("CHECKPOINT")),
            2 => {
                server.restart(random.random_range(1..=4));
                client = server.connect();
            }
            _ => {}
        }
    }
    check(&mut client);
    client
}

fn server_with_stream(random: &mut StdRng) -> Server {
    let server = Server::with_workers(random.random_range(1..=4));
    server.connect().run(&format!("CREATE STREAM ev ({COLUMNS}, WATERMARK FOR ts AS ts - INTERVAL '{DELAY_S} s')"));
    server
}

fn create(client: &mut Client, name: &str, options: &str, query: &str, emit: &str) {
    client.run(&format!("CREATE MATERIALIZED VIEW {name} {options} AS {} EMIT {emit}", query.replace('$', "ev")));
}

/// Checks the views `open{index}` and `closed{index}` against their query.
fn check(client: &mut Client, index: usize, query: &str) {
    let query = query.replace('$', "ev");
    assert_eq!(client.sorted(&format!("SELECT * FROM open{index}")), client.sorted(&query), "{query}");
    let closed = format!("SELECT * FROM ({query}) q WHERE window_end <= (SELECT watermark FROM weir.streams)");
    assert_eq!(client.sorted(&format!("SELECT * FROM closed{index}")), client.sorted(&closed), "{query} on close");
}

#[test]
fn any_order_within_the_delay_gives_the_same_rows() {
    for_each_seed(1, |random, _| {
        let (mut server, queries) = (server_with_stream(random), queries(random));
        for (index, query) in queries.iter().enumerate() {
            create(&mut server.connect(), &format!("open{index}"), "", query, "CHANGES");
            create(&mut server.connect(), &format!("closed{index}"), "", query, "FINAL");
        }
        let check_all =
            |client: &mut Client| queries.iter().enumerate().for_each(|(index, it)| check(client, index, it));
        let mut rows = events(random, DELAY_S);
        // A wrong clock has windows of its own, and makes nobody late.
        rows.insert(random.random_range(0..50), "(1, 5, '2099-01-01')".into());
        let mut client = feed(&mut server, random, &rows, check_all);
        client.run("ALTER STREAM ev ADVANCE WATERMARK TO '2025-06-01'");
        check_all(&mut client);
        assert_eq!(client.row("SELECT sum(rows_late) FROM weir.views"), "0");
    });
}

#[test]
fn late_rows_correct_within_the_allowance_and_beyond_it_are_left_out_alike() {
    for_each_seed(1, |random, _| {
        let (mut server, queries) = (server_with_stream(random), queries(random));
        // A ranking of windows closes only once their allowance is over too.
        let queries = Vec::from_iter(queries.into_iter().filter(|query| !query.contains("rank()")));
        let (lenient, mut client) = ("WITH (allowed_lateness = '5 hours')", server.connect());
        let strict = |index: usize| {
            (["", "WITH (allowed_lateness = '30 minutes')"][index % 2], ["CHANGES", "FINAL"][index / 2 % 2])
        };
        for (index, query) in queries.iter().enumerate() {
            create(&mut client, &format!("open{index}"), lenient, query, "CHANGES");
            create(&mut client, &format!("closed{index}"), lenient, query, "FINAL");
            create(&mut client, &format!("strict{index}"), strict(index).0, query, strict(index).1);
        }
        let rows = events(random, DELAY_S + 5 * 3600);
        let check_all =
            |client: &mut Client| queries.iter().enumerate().for_each(|(index, it)| check(client, index, it));
        let mut client = feed(&mut server, random, &rows, check_all);
        assert_ne!(client.row("SELECT sum(rows_late) FROM weir.views"), "0");

        for (index, query) in queries.iter().enumerate() {
            create(&mut client, &format!("later{index}"), strict(index).0, query, strict(index).1);
            let [strict, later] = ["strict", "later"].map(|name| {
                let late = client.row(&format!("SELECT rows_late FROM weir.views WHERE name = '{name}{index}'"));
                (client.sorted(&format!("SELECT * FROM {name}{index}")), late)
            });
            assert_eq!(strict, later, "{query}");
        }
    });
}

#[test]
fn a_row_is_in_one_session_or_is_counted_as_late() {
    for_each_seed(1, |random, _| {
        let mut server = server_with_stream(random);
        let sessions = "SESSION($ PARTITION BY k, ts, INTERVAL '100 minutes')";
        let totals = format!("SELECT k, window_start, window_end, count(*) AS n FROM {sessions} GROUP BY 1, 2, 3");
        create(&mut server.connect(), "totals", "", &totals, "CHANGES");
        create(&mut server.connect(), "members", "", &format!("SELECT * FROM {sessions}"), "CHANGES");
        let rows = events(random, 4 * DELAY_S);
        let mut client = feed(&mut server, random, &rows, |client| {
            // The sessions are exactly those of the rows that were kept.
            let kept = totals.replace('$', "(SELECT k, ts FROM members)");
            assert_eq!(client.sorted("SELECT * FROM totals"), client.sorted(&kept));
        });
        let late: usize = client.row("SELECT rows_late FROM weir.views WHERE name = 'totals'").parse().unwrap();
        assert!(late > 0);
        assert_eq!(client.row("SELECT sum(n) FROM totals"), (rows.len() - late).to_string());
    });
}

#[test]
fn deletes_split_sessions_as_inserts_merge_them() {
    for_each_seed(1, |random, _| {
        let server = Server::with_workers(random.random_range(1..=4));
        let (mut client, queries) = (server.connect(), queries(random));
        client.run(&format!("CREATE TABLE ev ({COLUMNS})"));
        queries
            .iter()
            .zip(0..)
            .for_each(|(query, index)| create(&mut client, &format!("v{index}"), "", query, "CHANGES"));
        for lot in events(random, 100 * DELAY_S).chunks(40) {
            let [gone, moved] = [(); 2].map(|()| random.random_range(0..9));
            client.run(&format!(
                "INSERT INTO ev VALUES {}, (1, 1, NULL); DELETE FROM ev WHERE v = {gone};
                 UPDATE ev SET ts = ts + INTERVAL '50 minutes' WHERE v = {moved}",
                lot.join(", ")
            ));
            for (index, query) in queries.iter().enumerate() {
                assert_eq!(
                    client.sorted(&format!("SELECT * FROM v{index}")),
                    client.sorted(&query.replace('$', "ev")),
                    "{query}"
                );
            }
        }
    });
}

#[test]
fn state_past_the_memory_limit_and_commits_of_many_batches_change_nothing() {
    let mut server = Server::launch(weir("serve").args(["--workers", "3", "--memory-limit", "4MB"]));
    let mut client = server.connect();
    client.run(&format!("CREATE STREAM ev ({COLUMNS}, WATERMARK FOR ts AS ts - INTERVAL '1 hour')"));
    let sessions = "SESSION(ev PARTITION BY k, ts, INTERVAL '25 minutes')";
    let counts = "COUNT_WINDOW(ev PARTITION BY k, 2, 3) GROUP BY 1, 2";
    let views = [
        (format!("SELECT k, window_end, sum(v) FROM {sessions} GROUP BY 1, 2"), "", "CHANGES"),
        (format!("SELECT k, window_end, sum(v) FROM {sessions} GROUP BY 1, 2"), "", "FINAL"),
        (format!("SELECT k, window_end, v FROM {sessions}"), "", "FINAL"),
        (format!("SELECT k, window_end, sum(v) FROM {counts}"), "", "CHANGES"),
        (format!("SELECT k, window_end, sum(v) FROM {counts}"), "HAVING count(*) = 3", "FINAL"),
        ("SELECT k, window_end, sum(v) FROM CUMULATE(ev, ts, '1 hour', '2 hours') GROUP BY 1, 2".into(), "", "FINAL"),
    ];
    views
        .iter()
        .zip(0..)
        .for_each(|((query, _, emit), index)| create(&mut client, &format!("v{index}"), "", query, emit));
    for first in [0, 25_000, 50_000] {
        // One key has more rows and sessions than fit a page.
        client.run(&format!(
            "INSERT INTO ev SELECT CASE WHEN n % 50 > 0 THEN n % 17000 END, n,
             timestamptz '2024-01-01' + (n / 1000 + n::bigint * n % 59) * INTERVAL '1 minute' FROM generate_series({first}, {first} + 24999) n"
        ));
        client.run("CHECKPOINT");
    }
    client.run("ALTER STREAM ev ADVANCE WATERMARK TO '2024-01-01 01:40'");
    server.restart(2);
    let mut client = server.connect();
    client.run("ALTER STREAM ev ADVANCE WATERMARK TO '2024-02-01'");
    for (index, (query, full, _)) in views.iter().enumerate() {
        assert!(
            client.sorted(&format!("SELECT * FROM v{index}")) == client.sorted(&format!("{query} {full}")),
            "{query}"
        );
    }
}
