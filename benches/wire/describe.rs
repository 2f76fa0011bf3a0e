//! psql's `\d` among a thousand views, from its launch to its exit.

use std::time::Instant;

use crate::harness::{Postgres, tool};
use crate::measure::{Bench, Row, output_of, weir_with};

const VIEWS: usize = 1000;

pub fn run(bench: &Bench) -> Vec<Row> {
    let (views, columns) =
        (bench.scaled(VIEWS), "events (kind int NOT NULL, amount numeric(12,2) DEFAULT 0, note text)");
    let (weir, postgres) = (weir_with(&format!("CREATE STREAM {columns}")), Postgres::start());
    postgres.connect().run(&format!("CREATE TABLE {columns}"));
    for mut client in [weir.connect(), postgres.connect()] {
        for view in 0..views {
            client.run(&format!(
                "CREATE MATERIALIZED VIEW v{view} AS
                 SELECT note, count(*), sum(amount) FROM events WHERE kind = {view} GROUP BY note"
            ));
        }
    }
    postgres.connect().run("ANALYZE");

    let row = |(command, shown, target): (&str, &str, _)| {
        let [weir_ms, postgres_ms] = bench.medians(|| {
            [weir.port(), postgres.port()].map(|port| {
                let start = Instant::now();
                assert!(output_of(tool("psql", port).args(["-c", command])).contains(shown));
                start.elapsed().as_secs_f64() * 1e3
            })
        });
        let work = format!("psql's `{command}`, with {views} views");
        Row { work, unit: "ms", weir: weir_ms, beside: ("PostgreSQL", postgres_ms), target }
    };
    [(r"\d v0", "count", "< 100 ms"), (r"\d+ events", "numeric(12,2)", "< 100 ms"), (r"\dm", "v0", "")].map(row).into()
}
