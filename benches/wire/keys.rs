//! Prepared statements that name one row by its key, from pgbench. PostgreSQL has an index on each key.

use crate::harness::{Postgres, tool};
use crate::measure::{Bench, Row, output_of, weir_with};

const ROWS: usize = 1_000_000;
const DURATION_S: usize = 10;

const STATEMENTS: [(&str, &str); 3] = [
    ("look-up by key in a table", "SELECT owner, balance FROM accounts WHERE id = :key"),
    ("look-up by key in a view", "SELECT payments, total FROM totals WHERE account = :key"),
    ("UPDATE by key", "UPDATE accounts SET balance = balance + 1 WHERE id = :key"),
];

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
    for sql in [&schema, "CREATE UNIQUE INDEX ON totals (account)", "VACUUM ANALYZE", "CHECKPOINT"] {
        postgres.connect().run(sql);
    }
    weir.connect().run("CHECKPOINT");
    rustix::fs::sync();

    let script = tempfile::NamedTempFile::new().unwrap();
    let (mut table, mut updates) = (Vec::new(), 0);
    for ((what, sql), clients) in STATEMENTS.into_iter().flat_map(|statement| [(statement, 1), (statement, 32)]) {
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
