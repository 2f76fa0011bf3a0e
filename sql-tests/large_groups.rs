//! Aggregates that keep their values, with more of those than memory has room for.

use std::process::Command;

use crate::harness::{Server, weir};

const CALLS: &str = "count(*), count(DISTINCT x) AS xs, count(DISTINCT x) FILTER (WHERE id % 3 = 0) AS some_xs,
    sum(DISTINCT x), avg(DISTINCT x::float8), count(DISTINCT 'v' || x % 5000) AS texts,
    percentile_disc(0.5) WITHIN GROUP (ORDER BY id % 700), md5(string_agg(DISTINCT (x % 90)::text, ',')), max(x)";

/// Group 0 has half of the rows, and the others are many. Values recur within a commit, and in the next.
fn rows(commit: usize) -> String {
    format!(
        "SELECT n, CASE WHEN n % 2 = 0 THEN 0 ELSE n % 601 END, n::bigint * n % 30011 + {commit} * 9000,
                timestamptz '2024-01-01' + n * INTERVAL '10 ms'
         FROM generate_series({commit} * 20000, {commit} * 20000 + 19999) n"
    )
}

fn with_little_memory(workers: usize) -> Command {
    let mut command = weir("serve");
    command.args(["--workers", &workers.to_string(), "--memory-limit", "8MB"]);
    command
}

/// A small server has `views`, which have to equal their queries on a roomy one after each of `statements`.
fn assert_views_hold(schema: &str, views: &[(String, &str)], statements: &[String]) {
    let (mut small, roomy) = (Server::launch(&mut with_little_memory(2)), Server::start());
    let (mut client, mut oracle) = (small.connect(), roomy.connect());
    client.run(schema);
    oracle.run(schema);
    for ((query, emit), number) in views.iter().zip(0..) {
        client.run(&format!("CREATE MATERIALIZED VIEW v{number} AS {query} {emit}"));
    }
    for (statement, step) in statements.iter().zip(1..) {
        client.run(statement);
        oracle.run(statement);
        if step % 3 == 0 {
            small.restart_with(&mut with_little_memory(step / 3 * 2 - 1));
            client = small.connect();
        }
        let is_last = step == statements.len();
        for ((query, _), number) in views.iter().zip(0..).filter(|((_, emit), _)| emit.is_empty() || is_last) {
            let shown = client.sorted(&format!("SELECT * FROM v{number}"));
            assert_eq!(shown, oracle.sorted(query), "v{number} after {statement}");
        }
    }
}

#[test]
fn distinct_values_come_and_go() {
    let mut statements = Vec::from_iter((0..3).map(|commit| format!("INSERT INTO t {}", rows(commit))));
    statements.extend(
        [
            "DELETE FROM t WHERE id % 7 < 2 OR k BETWEEN 1 AND 50",
            "UPDATE t SET x = x / 2, k = k / 2 WHERE id % 11 = 0",
            "DELETE FROM t WHERE k = 0",
            "INSERT INTO t VALUES (-1, 0, 4, NULL), (-2, 0, 4, NULL), (-3, 0, NULL, NULL)",
        ]
        .map(String::from),
    );
    let views = [(format!("SELECT k, {CALLS} FROM t GROUP BY k"), ""), (format!("SELECT {CALLS} FROM t"), "")];
    assert_views_hold("CREATE TABLE t (id int PRIMARY KEY, k int, x bigint, ts timestamptz)", &views, &statements);
}

#[test]
fn windows_count_each_value_once() {
    let mut statements = Vec::from_iter((0..5).map(|commit| format!("INSERT INTO s {}", rows(commit))));
    statements.push("ALTER STREAM s ADVANCE WATERMARK TO '2024-01-02'".into());
    let by_window = |window: &str| format!("SELECT window_start, k % 3 AS k, {CALLS} FROM {window} GROUP BY 1, 2");
    let (tumble, hop) =
        ("TUMBLE(s, ts, INTERVAL '11 minutes')", "HOP(s, ts, INTERVAL '8 minutes', INTERVAL '16 minutes')");
    let views = [(by_window(tumble), ""), (by_window(hop), "EMIT ON WINDOW CLOSE")];
    let schema = "CREATE STREAM s (id int, k int, x bigint, ts timestamptz, WATERMARK FOR ts AS ts)";
    assert_views_hold(schema, &views, &statements);
}
