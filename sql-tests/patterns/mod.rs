//! MATCH_RECOGNIZE against a naive matcher, and with more state than memory.

mod naive;

use rand::Rng;
use rand::rngs::StdRng;

use self::naive::{Case, Event};
use crate::harness::{Client, Server, eventually, weir};
use crate::workload::for_each_seed;

const KEYS: usize = 5;
const KEY_ROWS: usize = 9;
const DELAY_S: i64 = 4;
const CASES: usize = 25;

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

/// Commits of random sizes, in which no row is further out of order than the watermark allows.
fn commits(random: &mut StdRng, stream: &str, partitions: &[Vec<Event>]) -> Vec<String> {
    let rows = partitions.iter().enumerate().flat_map(|(key, events)| events.iter().map(move |event| (key, event)));
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_cached_key(|(_, event)| (event.second + random.random_range(0..=DELAY_S), random.random::<u8>()));
    let rows = Vec::from_iter(rows.iter().map(|(key, it)| format!("({key}, to_timestamp({}), {})", it.second, it.x)));
    let (mut commits, mut rest) = (Vec::new(), &rows[..]);
    while !rest.is_empty() {
        let commit = rest.split_off(..random.random_range(1..=rest.len().min(8))).unwrap();
        commits.push(format!("INSERT INTO {stream} VALUES {}", commit.join(", ")));
    }
    commits
}

/// Gives the number of rows that were expected.
fn compare(client: &mut Client, case: &Case, stream: &str, view: &str, partitions: &[Vec<Event>]) -> usize {
    let query = case.query(stream);
    let expected = partitions.iter().enumerate().map(|(key, events)| case.rows(key, events));
    let Some(expected) = expected.collect::<Option<Vec<_>>>().map(|rows| sorted(rows.concat())) else {
        assert_eq!(client.error(&query).code, "22000", "{query}");
        return 0;
    };
    assert_eq!(sorted(client.rows(&query)), expected, "{query}");
    let shown = sorted(client.rows(&format!("SELECT * FROM {view}")));
    // Without WITHIN, the view lacks the matches that more rows could change, and those after them.
    let matched = |row: &String| row.split('|').take(2).map(|it| it.parse().unwrap()).collect::<Vec<usize>>();
    let is_due = |row: &String| {
        case.ends() || shown.iter().map(matched).any(|it| it[0] == matched(row)[0] && it[1] >= matched(row)[1])
    };
    assert_eq!(shown, Vec::from_iter(expected.iter().filter(|row| is_due(row)).cloned()), "the view of {query}");
    expected.len()
}

#[test]
fn random_patterns_match_as_backtracking_does() {
    for_each_seed(8, |random, rounds| {
        let (mut server, mut rows) = (Server::with_workers(random.random_range(1..=3)), 0);
        for round in 0..rounds {
            let (mut client, stream) = (server.connect(), format!("s{round}"));
            let watermark = format!("WATERMARK FOR ts AS ts - INTERVAL '{DELAY_S} s'");
            client.run(&format!("CREATE STREAM {stream} (k int, ts timestamptz, x int, {watermark})"));
            let mut event = || Event { second: random.random_range(0..16), x: random.random_range(0..4) };
            let mut partitions = Vec::from_iter((0..KEYS).map(|_| Vec::from_iter((0..KEY_ROWS).map(|_| event()))));
            partitions.iter_mut().for_each(|events| events.sort());
            let cases = Vec::from_iter((0..CASES).map(|it| (Case::random(random), format!("v{round}_{it}"))));

            let mut statements = commits(random, &stream, &partitions);
            for (case, view) in &cases {
                let create = format!("CREATE MATERIALIZED VIEW {view} AS {}", case.query(&stream));
                let is_backfilled = random.random_bool(0.3);
                statements.insert(if is_backfilled { random.random_range(0..statements.len()) } else { 0 }, create);
            }
            let restart = random.random_range(CASES..statements.len());
            for (index, statement) in statements.iter().enumerate() {
                client.run(statement);
                if index == restart {
                    client.run("CHECKPOINT");
                    server.restart(random.random_range(1..=3));
                    client = server.connect();
                }
            }
            client.run(&format!("ALTER STREAM {stream} ADVANCE WATERMARK TO '1970-01-02'"));
            rows +=
                cases.iter().map(|(case, view)| compare(&mut client, case, &stream, view, &partitions)).sum::<usize>();
            client.run(&format!("DROP STREAM {stream} CASCADE"));
        }
        assert!(rows > rounds * CASES, "only {rows} rows matched");
    });
}

#[test]
fn a_pattern_on_arrival_time_ends_by_the_clock() {
    let server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE STREAM s (x int);
         CREATE MATERIALIZED VIEW found AS SELECT * FROM s MATCH_RECOGNIZE (ORDER BY _time MEASURES sum(x) AS total
           PATTERN (a+) WITHIN INTERVAL '200 ms' DEFINE a AS x > 0)",
    );
    client.run("INSERT INTO s VALUES (1), (2)");
    eventually("the match is shown", || client.rows("SELECT * FROM found") == ["3"]);
}

#[tokio::test]
async fn conditions_take_parameters() {
    let server = Server::start();
    let address = format!("host=127.0.0.1 port={} user=weir", server.port());
    let (client, connection) = tokio_postgres::connect(&address, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    let query = "SELECT * FROM generate_series(1, 9) g (i) MATCH_RECOGNIZE (ORDER BY i MEASURES sum(i * $2) AS total
                 PATTERN (a+) DEFINE a AS i > $1)";
    assert_eq!(client.query_one(query, &[&7i32, &2i32]).await.unwrap().get::<_, i64>(0), 34);
}

/// More rows wait for the watermark than are read at once, and more partitions are open than fit in memory.
#[test]
fn state_goes_to_disk() {
    let mut server = Server::launch(weir("serve").args(["--workers", "1", "--memory-limit", "16MB"]));
    let mut client = server.connect();
    client.run(
        "CREATE STREAM s (k int, step int, ts timestamptz, WATERMARK FOR ts AS ts - INTERVAL '30 days');
         CREATE MATERIALIZED VIEW found AS SELECT count(*) AS matches, sum(k) AS keys, min(n), max(n)
         FROM s MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES count(*) AS n
           PATTERN (a b+) WITHIN INTERVAL '10 days' DEFINE a AS step = 0, b AS step = PREV(step) + 1)",
    );
    let insert = |steps: &str| {
        format!(
            "INSERT INTO s SELECT k, step, to_timestamp(step * 100000 + k) \
             FROM generate_series(1, 100000) k, generate_series({steps}) step"
        )
    };
    client.run(&insert("0, 2"));
    client.run("ALTER STREAM s ADVANCE WATERMARK TO '1970-01-04 11:20:01'");
    assert_eq!(client.row("SELECT matches FROM found"), "0");
    client.run("CHECKPOINT");
    server.restart(2);
    let mut client = server.connect();
    client.run(&insert("3, 3"));
    client.run("ALTER STREAM s ADVANCE WATERMARK TO '1970-02-01'");
    assert_eq!(client.row("SELECT * FROM found"), "100000|5000050000|4|4");
}
