use super::{assert_within_the_limit, small_server, wait_until_at_rest};

const MILLION: &str = "generate_series(1, 1000000)";

#[test]
fn a_query_that_would_never_end_is_stopped_and_holds_nobody_up() {
    let data = tempfile::tempdir().unwrap();
    let server = small_server(data.path(), 2);
    let endless = [
        format!("SELECT count(*) FROM {MILLION} a, {MILLION} b"),
        format!("SELECT count(*) FROM {MILLION} a, {MILLION} b WHERE a < b AND a > b"),
        "SELECT count(*) FROM generate_series(1, 99999) a JOIN generate_series(1, 99999) b ON a / 100000 = b / 100000 AND a + b < 0".into(),
        "SELECT count(*) FROM generate_series(1, 1000000000000)".into(),
        format!("SELECT count(*) FROM {MILLION} a, unnest(string_to_array(repeat('x,', 99999), ',')) b"),
    ];
    let mut clients = Vec::from_iter(endless.iter().map(|query| {
        let mut client = server.connect();
        client.send_query(&format!("SET statement_timeout = '1s'; {query}"));
        client
    }));
    assert_eq!(server.connect().row("SELECT count(*) FROM generate_series(1, 3)"), "3");
    for (client, query) in clients.iter_mut().zip(&endless) {
        assert_eq!(client.reply().code(), "57014", "{query}");
    }
    wait_until_at_rest(&server);

    let mut client = server.connect();
    client.run(&format!("DECLARE c CURSOR FOR SELECT 1 UNION ALL {}", endless[1]));
    assert_eq!(client.row("FETCH 1 c"), "1");
    drop(client);
    wait_until_at_rest(&server);
    assert_within_the_limit(&server, "to wait");
}

#[test]
fn a_query_that_outgrows_memory_fails_alone() {
    let wide = Vec::from_iter((0..20).map(|column| format!("repeat('{column:02}', 3000 + a % 2)"))).join(", ");
    let constants = Vec::from_iter((0..40).map(|column| format!("repeat('{column:02}', 15000000)"))).join(", ");
    for query in [
        format!("SELECT sum(length(repeat('x', 10000000 + a))) FROM {MILLION} a"),
        format!("SELECT {wide} FROM {MILLION} a"),
        format!("SELECT {constants}"),
        format!("SELECT count(*) FROM {MILLION} a WHERE TRY_CAST(repeat('1', 1000000 + a) AS int) IS NULL OR a > 0"),
        format!("SELECT a, to_jsonb(repeat('x', 1000000)) FROM {MILLION} a"),
        format!("SELECT a, unnest(string_to_array(repeat('x,', 99999), ',')) FROM {MILLION} a"),
        format!("SELECT max(s), count(n) FROM (SELECT s, count(*) OVER () n FROM {MILLION} a, repeat('x', 1000 + a % 2) s) t"),
        "SELECT j, e FROM generate_series(1, 2) a, to_jsonb(string_to_array(repeat('x,', 50000 + a), ',')) j, jsonb_array_elements(j) e".into(),
        format!("SELECT CASE WHEN a > 0 THEN to_jsonb(repeat('x', 500000)) END FROM {MILLION} a"),
        format!("SELECT count(to_jsonb(repeat('x', 500000))) FROM {MILLION} a"),
        "SELECT array_agg(repeat('x', 10000)) OVER (ORDER BY a) FROM generate_series(1, 3000) a".into(),
        "INSERT INTO t (n) SELECT 1 FROM generate_series(1, 9000) RETURNING repeat('x', 100000)".into(),
        "INSERT INTO t (n) SELECT generate_series(10000000, 10009000)".into(),
    ] {
        let data = tempfile::tempdir().unwrap();
        let server = small_server(data.path(), 2);
        let mut client = server.connect();
        client.run("CREATE TABLE t (n int, s text GENERATED ALWAYS AS (repeat('x', n)) STORED)");
        assert_eq!(client.query(&query).code(), "53200", "{query}");
        assert_within_the_limit(&server, &query);
        assert_eq!(client.row("SELECT sum(length(repeat('x', 500000 + a))) FROM generate_series(1, 9) a"), "4500045");
    }
}

#[test]
fn wide_rows_that_are_repeated_go_in_small_batches() {
    let data = tempfile::tempdir().unwrap();
    let server = small_server(data.path(), 2);
    let mut client = server.connect();
    let repeated =
        "SELECT count(j) FROM generate_series(1, 1) a, to_jsonb(repeat('x', 200000 + a)) j, generate_series(a, 9000)";
    assert_eq!(client.row(repeated), "9000");
    let wide = "SELECT to_jsonb(repeat('x', 200000 + a)) j FROM generate_series(1, 1) a";
    assert_eq!(client.row(&format!("SELECT count(j) FROM ({wide}) t, generate_series(1, 9000)")), "9000");
    assert_within_the_limit(&server, repeated);
    let running = "SELECT max(n) FROM (SELECT count(s) OVER (ROWS 1 PRECEDING) n FROM generate_series(1, 150000) a, repeat('x', 1000 + a % 2) s) t";
    assert_eq!(client.row(running), "2");
}

#[test]
fn a_row_has_a_greatest_size() {
    let server = crate::harness::Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (a text, b text GENERATED ALWAYS AS (a) STORED, c text GENERATED ALWAYS AS (a) STORED, d text GENERATED ALWAYS AS (a) STORED, e text GENERATED ALWAYS AS (a) STORED)");
    for statement in [
        "INSERT INTO s (a) VALUES (repeat('x', 60000000))",
        "SELECT s, s, s, s, s FROM generate_series(1, 1) a, repeat('x', 60000000 + a) s",
    ] {
        assert_eq!(client.error(statement).message, "row is too big: 286 MiB, and the limit is 256 MiB");
    }
}
