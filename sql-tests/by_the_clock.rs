//! Windows on `_time`, EMIT CHANGES EVERY and `idle_timeout`. Each check holds however slowly the test runs.

use crate::harness::{Client, Server, eventually};

fn position(client: &mut Client) -> u64 {
    client.row("SELECT weir.position()").parse().unwrap()
}

/// Each gives its rows only once the clock has passed their windows.
const ON_ARRIVAL: [&str; 8] = [
    "SELECT window_start, k, count(*) FROM TUMBLE(ev, _time, INTERVAL '300 ms') GROUP BY window_start, k",
    "SELECT window_start, k, sum(v) FROM TUMBLE(ev, _time, INTERVAL '300 ms') GROUP BY window_start, k",
    "SELECT window_end, sum(v) FROM HOP(ev, _time, INTERVAL '200 ms', INTERVAL '500 ms') GROUP BY window_end",
    "SELECT window_end, sum(v) FROM CUMULATE(ev, _time, INTERVAL '200 ms', INTERVAL '600 ms') GROUP BY window_end",
    "SELECT k, window_start, window_end, sum(v) FROM SESSION(ev PARTITION BY k, _time, INTERVAL '250 ms') GROUP BY 1, 2, 3",
    "SELECT v, window_end FROM SESSION(ev, _time, INTERVAL '250 ms')",
    "SELECT v, rank() OVER (PARTITION BY window_end ORDER BY v) FROM TUMBLE(ev, _time, INTERVAL '300 ms')",
    "SELECT a.v, b.v AS other FROM ev a LEFT JOIN ev b
     ON a.k = b.k + 1 AND b._time BETWEEN a._time AND a._time + INTERVAL '300 ms'",
];

#[test]
fn windows_on_arrival_time_close_with_no_further_commit() {
    // One server for each, so that no view is closed by the ticks of another. The first two share their work.
    for queries in [&ON_ARRIVAL[..2]].into_iter().chain(ON_ARRIVAL[2..].chunks(1)) {
        let mut server = Server::start();
        let mut client = server.connect();
        client.run("CREATE STREAM ev (k int, v int)");
        let create = |client: &mut Client, name: &str| {
            for (index, query) in queries.iter().enumerate() {
                client.run(&format!("CREATE MATERIALIZED VIEW {name}{index} AS {query} EMIT ON WINDOW CLOSE"));
            }
        };
        let is_complete = |client: &mut Client, name: &str| {
            let same = |(index, query)| client.sorted(query) == client.sorted(&format!("SELECT * FROM {name}{index}"));
            queries.iter().copied().enumerate().all(same)
        };
        create(&mut client, "v");
        (0..6).for_each(|v| drop(client.run(&format!("INSERT INTO ev VALUES ({}, {v})", v % 3))));
        eventually(queries[0], || is_complete(&mut client, "v"));

        // What was open at a stop closes after the start.
        client.run("INSERT INTO ev VALUES (0, 10); CHECKPOINT");
        server.kill();
        server.restart(3);
        let mut client = server.connect();
        eventually(queries[0], || is_complete(&mut client, "v"));
        create(&mut client, "later");
        assert!(is_complete(&mut client, "later"), "{}", queries[0]);
        assert_eq!(client.row("SELECT sum(rows_late) FROM weir.views"), "0");
    }
}

#[test]
fn a_window_on_arrival_time_is_not_shown_before_its_end() {
    let server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE STREAM ev (v int); INSERT INTO ev VALUES (1);
         CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM SESSION(ev, _time, INTERVAL '1 day') GROUP BY window_end EMIT FINAL",
    );
    client.run("INSERT INTO ev VALUES (2)");
    assert_eq!(client.row("SELECT count(*) FROM v"), "0");
}

#[test]
fn retention_forgets_windows_on_arrival_time_by_the_clock() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM ev (v int); INSERT INTO ev VALUES (1)");
    client.run(
        "CREATE MATERIALIZED VIEW v WITH (retention = '1 day') AS
         SELECT window_start, count(*) FROM TUMBLE(ev, _time, INTERVAL '100 ms') GROUP BY window_start",
    );
    assert_eq!(client.row("SELECT count(*) FROM v"), "1");
    client.run("ALTER MATERIALIZED VIEW v SET (retention = '1 second')");
    eventually("the window is forgotten", || client.row("SELECT count(*) FROM v") == "0");
}

#[test]
fn a_paced_view_shows_its_query_as_of_each_multiple() {
    let mut server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM ev (k int)");
    client.run(
        "CREATE MATERIALIZED VIEW v AS SELECT k, count(*) FROM ev GROUP BY k EMIT CHANGES EVERY INTERVAL '200 ms'",
    );
    assert!(client.row("SHOW CREATE MATERIALIZED VIEW v").ends_with("EMIT CHANGES EVERY INTERVAL '00:00:00.2'"));
    let start = position(&mut client);
    (0..200).for_each(|_| drop(client.run("INSERT INTO ev VALUES (1), (2)")));
    eventually("the last changes show", || client.sorted("SELECT * FROM v") == ["1|200", "2|200"]);

    // Each count that it has had is that at the end of some fifth of a second.
    let end = position(&mut client);
    let follow = format!("SUBSCRIBE v AFTER {start} UP TO {end}");
    let changes = client.sorted(&follow);
    let counts =
        changes.iter().filter_map(|change| change.split_once("|1|2|")).map(|(_, count)| count.parse().unwrap());
    let mut counts: Vec<u32> = counts.collect();
    counts.sort_unstable();
    let expected = client.rows(
        "SELECT sum(count(*)) OVER (ORDER BY window_start) FROM TUMBLE(ev, _time, INTERVAL '200 ms')
         WHERE k = 2 GROUP BY window_start ORDER BY 1",
    );
    assert_eq!(Vec::from_iter(counts.iter().map(u32::to_string)), expected);

    server.kill();
    server.restart(3);
    let mut client = server.connect();
    assert_eq!(client.sorted(&follow), changes);
    assert_eq!(position(&mut client), end, "nothing is held, so nothing ticks");

    client.run("DECLARE c CURSOR WITH HOLD FOR SELECT count(*) FROM ev EMIT CHANGES EVERY '100 ms'");
    assert!(client.row("FETCH 1 c").ends_with("|1|400"));
    client.run("INSERT INTO ev VALUES (3)");
    assert!(client.row("FETCH 1 c").ends_with("|-1|400") && client.row("FETCH 1 c").ends_with("|1|401"));
}

#[test]
fn a_quiet_stream_closes_its_windows_once() {
    let mut server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE STREAM ev (ts timestamp, WATERMARK FOR ts AS ts) WITH (idle_timeout = '200 ms');
         CREATE MATERIALIZED VIEW minutes AS SELECT window_start::time, count(*)
         FROM TUMBLE(ev, ts, INTERVAL '1 minute') GROUP BY window_start EMIT ON WINDOW CLOSE;
         CREATE MATERIALIZED VIEW visits AS SELECT window_end::time, count(*)
         FROM SESSION(ev, ts, INTERVAL '1 second') GROUP BY window_end EMIT ON WINDOW CLOSE",
    );
    let start = position(&mut client);
    client.run("INSERT INTO ev VALUES ('2024-01-01 10:00:05'), ('2024-01-01 10:00:59.5')");
    eventually("the minute closes", || client.rows("SELECT * FROM minutes") == ["10:00:00|2"]);
    server.kill();
    server.restart(1);
    let mut client = server.connect();
    eventually("the visit closes", || client.sorted("SELECT * FROM visits") == ["10:00:06|1", "10:01:00.5|1"]);
    let end = position(&mut client);
    assert_eq!(client.rows(&format!("SUBSCRIBE minutes AFTER {start} UP TO {end}")).len(), 1);

    // It has moved by no more than the time that has passed.
    let moved =
        "SELECT watermark - '2024-01-01 10:00:59.5+00' <= now() - (SELECT max(_time) FROM ev) FROM weir.streams";
    assert_eq!(client.row(moved), "t");
}

#[test]
fn only_a_stream_that_is_past_its_timeout_moves_on() {
    let server = Server::start();
    let mut client = server.connect();
    for (name, options) in
        [("quick", "idle_timeout = '1 day'"), ("slow", "idle_timeout = '1 day'"), ("off", "retention = '1 day'")]
    {
        client.run(&format!("CREATE STREAM {name} (ts timestamptz, WATERMARK FOR ts AS ts) WITH ({options})"));
        client.run(&format!("INSERT INTO {name} VALUES ('2024-01-01')"));
    }
    client.run("CREATE STREAM empty (ts timestamptz, WATERMARK FOR ts AS ts) WITH (idle_timeout = '1 ms')");
    client.run("ALTER STREAM quick SET (idle_timeout = '100 ms')");
    let moved = "SELECT name FROM weir.streams WHERE watermark <> '2024-01-01'";
    eventually("one moves", || !client.rows(moved).is_empty());
    assert_eq!(client.rows(moved), ["quick"]);
    assert_eq!(client.error("CREATE STREAM plain (ts timestamp) WITH (idle_timeout = '1 s')").code, "22023");
}
