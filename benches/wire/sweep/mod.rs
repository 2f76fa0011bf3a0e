//! What a row costs the workers in each operator, aggregate, family of functions and type, at three sizes of commit.
//!
//! Each case is a blackhole sink over a stream, and the figure is the workers' busy time. Beside it is DuckDB on one thread,
//! answering the same query once over a table of the same rows.

pub mod interfaces;

use crate::duckdb;
use crate::harness::{Client, Server, weir};
use crate::measure::{Bench, Row};

/// Rows in a commit, and in all.
const SIZES: [(usize, usize); 3] = [(1, 300), (100, 20_000), (100_000, 1_000_000)];
const KEYS: [&str; 3] = ["few", "many", "skewed"];

/// Both engines make the same rows of this. `h` and `g` are scattered over 0 to 1,000,002.
const ROWS: &str = "
    SELECT n, timestamp '2026-03-01' + n * INTERVAL '1 ms' AS ts, (h % 10)::int AS few, (h % 200000)::int AS many,
           floor(1000000.0 / (h + 1))::int AS skewed, (g % 1000)::int AS i, g * 7919 AS b, g::float8 / 7 AS d,
           (g * 0.01)::numeric(12, 2) AS amount, g % 3 = 0 AS flag, date '2020-01-01' + (g % 2000)::int AS day,
           'Item-' || g % 5000 AS word, 'https://shop.example/' || h % 97 || '/items/' || g || '?ref=mail&user=' || h AS url,
           ('{\"id\": ' || g || ', \"user\": {\"name\": \"u' || h || '\", \"level\": ' || h % 9 || '}}')::JSON AS doc,
           md5((h % 200000)::text)::uuid AS id, ARRAY[g % 5, h % 7, 3] AS list, CASE WHEN g % 4 > 0 THEN g END AS sparse
    FROM (SELECT n, (n * n % 1000003 * 48271 + n) % 1000003 AS h, (n * n % 999983 * 69621 + 7 * n) % 1000003 AS g
          FROM generate_series(0::bigint, $rows - 1) AS numbers (n)) scattered";
const COLUMNS: &str =
    "n bigint, ts timestamp, few int, many int, skewed int, i int, b bigint, d float8, amount numeric(12, 2),
    flag boolean, day date, word text, url text, doc jsonb, id uuid, list bigint[], sparse bigint";
const DIMENSION: &str =
    "SELECT n::int AS key, (n % 50)::int AS region, 'name ' || n AS name FROM generate_series(0, 199999) t (n)";

/// A case is a line of `cases.sql`: its name, its query, and DuckDB's if that differs, with ` | ` between them. An expression
/// or an aggregate stands for a query of it. One that has `$key` is run with each kind of key.
fn cases() -> Vec<(String, [String; 2])> {
    let mut cases = Vec::new();
    for line in include_str!("cases.sql").lines().filter(|line| !line.is_empty() && !line.starts_with("--")) {
        let parts = Vec::from_iter(line.split(" | "));
        let query = |text: &str| match parts[0].split_once(':') {
            Some(("function", _)) => format!("SELECT {text} AS x FROM s"),
            Some(("aggregate", _)) => format!("SELECT $key AS k, {text} AS x FROM s GROUP BY 1"),
            _ => text.to_owned(),
        };
        let queries = [parts[1], parts[parts.len() - 1]].map(query);
        for key in if queries[0].contains("$key") { &KEYS[..] } else { &[""] } {
            let name = if key.is_empty() { parts[0].to_owned() } else { format!("{}, {key} keys", parts[0]) };
            cases.push((name, queries.clone().map(|query| query.replace("$key", key))));
        }
    }
    cases
}

fn rows_of(rows: usize) -> String {
    ROWS.replace("$rows", &rows.to_string())
}

fn names(columns: &str) -> impl Iterator<Item = &str> {
    columns.split(',').filter_map(|it| it.split_whitespace().next()).filter(|it| it.starts_with(char::is_alphabetic))
}

fn title(name: &str, [one, hundred, _]: [f64; 3]) -> String {
    format!("{name}; {:.0} µs in commits of 1, {hundred:.0} ns of 100", one / 1000.0)
}

fn worst_first(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort_by(|a, b| (b.weir / b.beside.1).total_cmp(&(a.weir / a.beside.1)));
    rows
}

fn row_ns(client: &mut Client, query: &str, (commit_rows, rows): (usize, usize)) -> f64 {
    client.run(&format!("CREATE STREAM s ({COLUMNS}, WATERMARK FOR ts AS ts)"));
    client.run(&format!("CREATE SINK swept AS {query} WITH (connector = 'blackhole', snapshot = false)"));
    let busy_ms = |client: &mut Client| client.row("SELECT sum(cpu_ms) FROM weir.workers").parse::<f64>().unwrap();
    let before_ms = busy_ms(client);
    // The columns that it does not name stay NULL, which spares the disk.
    let words = Vec::from_iter(query.split(|c: char| !c.is_alphanumeric()).chain(["ts"]));
    let columns = Vec::from_iter(names(COLUMNS).filter(|column| words.contains(column))).join(", ");
    for first in (0..rows).step_by(commit_rows) {
        let pool = if commit_rows < SIZES[2].0 { "small_pool" } else { "pool" };
        client.run(&format!(
            "INSERT INTO s ({columns}) SELECT {columns} FROM {pool} WHERE n >= {first} AND n < {first} + {commit_rows}"
        ));
    }
    client.run("SELECT * FROM seen");
    let row_ns = (busy_ms(client) - before_ms) * 1e6 / rows as f64;
    assert_eq!(client.rows("SELECT * FROM weir.errors"), [""; 0], "{query}");
    client.run("DROP STREAM s CASCADE");
    row_ns
}

pub fn run(bench: &Bench) -> Vec<Row> {
    let (sizes, scratch) = (SIZES.map(|(commit, rows)| (commit, bench.scaled(rows))), tempfile::tempdir().unwrap());
    let server = Server::launch(weir("serve").args(["--workers", "1"]));
    let mut client = server.connect();
    for (pool, rows) in [("pool", sizes[2].1), ("small_pool", sizes[1].1)] {
        client.run(&format!(
            "CREATE STREAM {pool} ({}); INSERT INTO {pool} {}",
            COLUMNS,
            rows_of(rows).replace("JSON", "jsonb")
        ));
    }
    client.run(&format!(
        "CREATE TABLE t (key int PRIMARY KEY, region int, name text); INSERT INTO t {DIMENSION};
         CREATE MATERIALIZED VIEW seen AS SELECT count(*) FROM t"
    ));
    let attach = format!("SET threads = 1; ATTACH '{}/rows.db' AS file", scratch.path().display());
    duckdb::rows(
        &attach,
        &format!("CREATE TABLE file.s AS {}; CREATE TABLE file.t AS {DIMENSION}", rows_of(sizes[2].1)),
    );
    let setup = format!("{attach}; CREATE TABLE s AS FROM file.s; CREATE TABLE t AS FROM file.t");

    let measure = |(name, [ours, theirs]): (String, [String; 2])| {
        let costs = sizes.map(|size| bench.least(|| [row_ns(&mut client, &ours, size)])[0]);
        let [duckdb] = bench.least(|| [duckdb::seconds(&setup, &theirs) * 1e9 / sizes[2].1 as f64]);
        Row { work: title(&name, costs), unit: "ns", weir: costs[2], beside: ("DuckDB", duckdb), target: "≤ 3×" }
    };
    worst_first(cases().into_iter().filter(|(name, _)| bench.wants(name)).map(measure).collect())
}
