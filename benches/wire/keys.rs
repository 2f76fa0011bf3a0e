//! Prepared statements that find rows by a key or an index, from pgbench. PostgreSQL has an index on each key.

use std::time::Instant;

use crate::harness::{Postgres, Server, tool};
use crate::measure::{Bench, Row, output_of, weir_with};

const ROWS: usize = 1_000_000;
const DURATION_S: usize = 10;

const STATEMENTS: [(&str, &str); 3] = [
    ("look-up by key in a table", "SELECT owner, balance FROM accounts WHERE id = :key"),
    ("look-up by key in a view", "SELECT payments, total FROM totals WHERE account = :key"),
    ("UPDATE by key", "UPDATE accounts SET balance = balance + 1 WHERE id = :key"),
];

/// Ten accounts have each branch.
const INDEXED_STATEMENTS: [(&str, &str); 5] = [
    ("look-up of 10 rows by an index of a table", "SELECT owner, balance FROM accounts WHERE branch = :key / 10"),
    (
        "range of 100 rows in an index of a table",
        "SELECT id FROM accounts WHERE branch BETWEEN :key / 10 AND :key / 10 + 9",
    ),
    ("look-up by an index of a view", "SELECT account, total FROM totals WHERE newest = :key"),
    ("UPDATE by an index", "UPDATE accounts SET balance = balance + 1 WHERE code = :key"),
    ("change of an indexed column", "UPDATE accounts SET branch = branch + 1, balance = balance + 1 WHERE id = :key"),
];

pub fn indexes(bench: &Bench) -> Vec<Row> {
    let rows = bench.scaled(ROWS);
    let schema = format!(
        "CREATE TABLE accounts (id bigint PRIMARY KEY, code bigint, branch bigint, owner text, balance bigint);
         INSERT INTO accounts SELECT n, {rows} + 1 - n, n::bigint * 7919 % {rows} / 10, 'owner ' || n, 0
         FROM generate_series(1, {rows}) AS series (n);
         CREATE TABLE payments (id bigint, account bigint, amount int);
         INSERT INTO payments SELECT n, n % {rows}, n % 100 FROM generate_series(1, {rows}) AS series (n);
         CREATE MATERIALIZED VIEW totals AS
         SELECT account, max(id) AS newest, sum(amount) AS total FROM payments GROUP BY account"
    );
    let (weir, postgres) = (weir_with(&schema), Postgres::start());
    postgres.connect().run(&schema);
    let [ours, theirs] = bench.medians(|| {
        [weir.connect(), postgres.connect()].map(|mut client| {
            client.run("DROP INDEX IF EXISTS by_branch");
            let started = Instant::now();
            client.run("CREATE INDEX by_branch ON accounts (branch)");
            rows as f64 / started.elapsed().as_secs_f64()
        })
    });
    let work = format!("CREATE INDEX on {rows} rows");
    let built = Row { work, unit: "rows/s", weir: ours, beside: ("PostgreSQL", theirs), target: "≥ 1×" };
    for mut client in [weir.connect(), postgres.connect()] {
        client.run("CREATE INDEX ON accounts (code); CREATE INDEX ON totals (newest)");
    }
    [built].into_iter().chain(compare(bench, (&weir, &postgres), &INDEXED_STATEMENTS)).collect()
}

pub fn run(bench: &Bench) -> Vec<Row> {
    let rows = bench.scaled(ROWS);
    let schema = format!(
        "CREATE TABLE accounts (id bigint PRIMARY KEY, owner text, balance bigint);
         INSERT INTO accounts SELECT n, 'owner ' || n, 0 FROM generate_series(1, {rows}) AS series (n);
         CREATE TABLE payments (account bigint, amount int);
         INSERT INTO payments SELECT n % {rows} + 1, n % 100 FROM generate_series(1, 2 * {rows}) AS series (n);
         CREATE MATERIALIZED VIEW totals AS
         SELECT account, count(*) AS payments, sum(amount) AS total FROM payments GROUP BY account"
    );
    let (weir, postgres) = (weir_with(&schema), Postgres::start());
    postgres.connect().run(&format!("{schema}; CREATE UNIQUE INDEX ON totals (account)"));
    compare(bench, (&weir, &postgres), &STATEMENTS)
}

/// Each UPDATE adds one to a balance.
fn compare(bench: &Bench, (weir, postgres): (&Server, &Postgres), statements: &[(&str, &str)]) -> Vec<Row> {
    let rows = bench.scaled(ROWS);
    for sql in ["VACUUM ANALYZE", "CHECKPOINT"] {
        postgres.connect().run(sql);
    }
    weir.connect().run("CHECKPOINT");
    rustix::fs::sync();

    let script = tempfile::NamedTempFile::new().unwrap();
    let (mut table, mut updates) = (Vec::new(), 0);
    for ((what, sql), clients) in statements.iter().copied().flat_map(|statement| [(statement, 1), (statement, 32)]) {
        std::fs::write(&script, format!("\\set key random(1, {rows})\n{sql};\n")).unwrap();
        // The number of statements, and the rate.
        let pgbench = |port| -> (u64, f64) {
            let mut command = tool("pgbench", port);
            command.args(["-n", "-M", "prepared", "-c", &clients.to_string(), "-f"]).arg(script.path());
            let report = output_of(command.args(["-T", &bench.scaled(DURATION_S).to_string()]));
            let after = |label| report.split_once(label).unwrap().1.split_whitespace().next().unwrap();
            (after("actually processed: ").parse().unwrap(), after("\ntps = ").parse().unwrap())
        };
        let [ours, theirs] = bench.medians(|| {
            let (count, ours) = pgbench(weir.port());
            updates += if sql.starts_with("UPDATE") { count } else { 0 };
            [ours, pgbench(postgres.port()).1]
        });
        let work = format!("{what} of {rows} rows, prepared, {clients} client{}", if clients == 1 { "" } else { "s" });
        table.push(Row { work, unit: "/s", weir: ours, beside: ("PostgreSQL", theirs), target: "≥ 1×" });
    }
    assert_eq!(weir.connect().row("SELECT sum(balance) FROM accounts"), updates.to_string());
    table
}
