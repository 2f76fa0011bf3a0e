use super::{assert_within_the_limit, small_server, wait_until_at_rest};
use crate::harness::{Client, eventually};

const SCHEMA: &str = "CREATE STREAM s (ts timestamp, n int, WATERMARK FOR ts AS ts);
                      CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM s";
const HOP: &str = "HOP(s, ts, INTERVAL '1 second', INTERVAL '10000 seconds')";
/// Its rows are wide, so that a test build soon has enough of them.
const PAIRS: &str = "SELECT a.n, b.n AS m, repeat('x', 1000) AS filler FROM s a, s b";

fn insert(rows: usize) -> String {
    format!("INSERT INTO s SELECT TIMESTAMP '2020-01-01' + n * INTERVAL '1 ms', n FROM generate_series(1, {rows}) n")
}

#[track_caller]
fn assert_has_exploded(client: &mut Client, query: &str) {
    let error = client.error("SELECT count(*) FROM v");
    assert_eq!(error.code, "53200", "{query}");
    assert!(error.message.contains("is no longer maintained: out of memory"), "{}", error.message);
    assert_eq!(client.sorted("SELECT status FROM weir.views"), ["failed", "running"]);
}

#[test]
fn a_view_that_explodes_fails_alone_and_stays_failed() {
    let windows = format!(
        "SELECT window_start, repeat('x', 1000) || n AS k, count(*) FROM {HOP} GROUP BY window_start, window_end, k"
    );
    for (workers, query) in [
        (2, PAIRS.into()),
        (1, format!("SELECT count(*) FROM ({PAIRS}) p LEFT JOIN s ON p.n + p.m = s.n AND filler > s.ts::text")),
        (2, "SELECT repeat('x', 1000000 + n) FROM s".into()),
        (2, "SELECT TRY_CAST(repeat('1', 1000000 + n) AS int) FROM s".into()),
        (2, "SELECT repeat('x', 1000) AS filler, i FROM s, generate_series(n, n + 500) i".into()),
        (2, format!("SELECT repeat('x', 1000), window_start FROM {HOP}")),
        (2, "SELECT array_agg(n) OVER (ORDER BY n) FROM s".into()),
        (1, windows.clone()),
        (2, format!("{windows} EMIT ON WINDOW CLOSE")),
    ] {
        let data = tempfile::tempdir().unwrap();
        let mut server = small_server(data.path(), workers);
        let mut client = server.connect();
        client.run(&format!("{SCHEMA}; CREATE MATERIALIZED VIEW v AS {query}"));
        client.run(&insert(5000));
        client.run("ALTER STREAM s ADVANCE WATERMARK TO '2020-01-02'");
        assert_has_exploded(&mut client, &query);
        client.run(&insert(5000));
        assert_eq!(client.row("SELECT * FROM total"), "10000");
        assert_within_the_limit(&server, &query);

        server.kill();
        let server = small_server(data.path(), workers);
        let mut client = server.connect();
        assert_has_exploded(&mut client, &query);
        client.run("DROP MATERIALIZED VIEW v");
        client.run(&insert(1));
        assert_eq!(client.row("SELECT * FROM total"), "10001");
        assert_within_the_limit(&server, &query);
    }
}

#[test]
fn a_view_that_shares_a_join_with_one_that_explodes_goes_on() {
    let data = tempfile::tempdir().unwrap();
    let server = small_server(data.path(), 2);
    let mut client = server.connect();
    client.run(&format!("{SCHEMA}; CREATE MATERIALIZED VIEW v AS {PAIRS}"));
    client.run("CREATE MATERIALIZED VIEW sums AS SELECT sum(a.n * b.n) FROM s a, s b");
    assert_eq!(client.row("SELECT cardinality(views) FROM weir.operators WHERE kind = 'join'"), "2");
    client.run(&insert(700));
    assert_eq!(client.error("SELECT * FROM v").code, "53200");
    client.run(&insert(1));
    assert_eq!(client.row("SELECT * FROM sums"), (245_351i64 * 245_351).to_string());

    assert_eq!(client.error(&format!("CREATE MATERIALIZED VIEW again AS {PAIRS}")).code, "53200");
    client.run(&format!("CREATE OR REPLACE MATERIALIZED VIEW v AS {PAIRS} WHERE a.n = b.n"));
    client.run(&insert(1));
    assert_eq!(client.row("SELECT count(*) FROM v"), "708");
}

#[test]
fn a_view_that_explodes_before_its_create_is_committed_does_not_stop_recovery() {
    let data = tempfile::tempdir().unwrap();
    let mut server = small_server(data.path(), 2);
    let (mut maker, mut writer) = (server.connect(), server.connect());
    writer.run(SCHEMA);
    maker.run(&format!("BEGIN; CREATE MATERIALIZED VIEW v AS {PAIRS}"));
    // With no checkpoint, recovery has to build the view.
    let obstacle = data.path().join("draft");
    std::fs::create_dir(&obstacle).unwrap();
    assert_ne!(writer.query("CHECKPOINT").code(), "");
    writer.run(&insert(5000));
    maker.run("COMMIT");
    server.kill();
    std::fs::remove_dir(obstacle).unwrap();
    for _ in 0..2 {
        let mut server = small_server(data.path(), 2);
        assert_has_exploded(&mut server.connect(), PAIRS);
        server.terminate();
    }
}

#[test]
fn a_view_that_would_never_finish_a_commit_can_be_dropped_or_cancelled() {
    const ENDLESS: &str = "CREATE MATERIALIZED VIEW v AS SELECT count(*) FROM s a, s b WHERE a.n + b.n < 0";
    let data = tempfile::tempdir().unwrap();
    let server = small_server(data.path(), 2);
    let (mut client, mut writer) = (server.connect(), server.connect());
    client.run(&format!("{SCHEMA}; {ENDLESS}"));
    client.run(&insert(100_000));
    // More commits than the lane may be behind by.
    writer.send_query(&"INSERT INTO s VALUES ('2021-01-01', 1); COMMIT;".repeat(600));
    let rows_in = |client: &mut Client| client.row("SELECT rows_in FROM weir.streams").parse::<usize>().unwrap();
    eventually("the writer waits", || {
        let before = rows_in(&mut client);
        before > 100_200 && (0..20).all(|_| rows_in(&mut client) == before)
    });
    client.run("DROP MATERIALIZED VIEW v");
    assert_eq!(writer.reply().code(), "");
    assert_eq!(client.row("SELECT * FROM total"), "100600");

    client.send_query(ENDLESS);
    client.reply_until("N");
    client.cancel();
    assert_eq!(client.reply().code(), "57014");
    wait_until_at_rest(&server);
}

#[test]
fn as_many_rows_as_state_holds_are_no_explosion() {
    let data = tempfile::tempdir().unwrap();
    let server = small_server(data.path(), 1);
    let mut client = server.connect();
    client.run(
        "CREATE STREAM facts (k int, body text); CREATE STREAM names (k int);
         CREATE MATERIALIZED VIEW v AS SELECT body, body a, body b, body c, body d, body e, body f FROM facts JOIN names USING (k);
         INSERT INTO facts SELECT 1, repeat('x', 10000) || n FROM generate_series(1, 2000) n",
    );
    client.run("INSERT INTO names VALUES (1)");
    assert_eq!(client.row("SELECT count(*) FROM v"), "2000");
}
