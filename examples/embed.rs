//! Weir inside a program, with no server: `cargo run --example embed`.

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use weir::coordinator::{Config, Database, Settings};

#[tokio::main]
pub async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let directory = tempfile::tempdir()?;
    let data = directory.path().to_owned();
    let database =
        Database::open(Config { data, workers: 2, memory_limit_bytes: 256 << 20, connectors: Default::default() })?;
    let (mut session, _notices) = database.session(Settings::new("weir", "weir"));

    session.run("CREATE STREAM orders (item text, cents int)").await?;
    session.run("CREATE MATERIALIZED VIEW takings AS SELECT item, sum(cents) FROM orders GROUP BY item").await?;
    let mut changes = session.run("SUBSCRIBE takings LIMIT 3").await?.batches;

    session.run("INSERT INTO orders VALUES ('tea', 250)").await?;
    session.run("INSERT INTO orders VALUES ('tea', 300)").await?;

    // Results are Arrow batches. A subscription's columns are _pos, _diff, and then the view's.
    let mut seen = Vec::new();
    while let Some(batch) = changes.try_next().await? {
        let [diffs, sums] = [1, 3].map(|column| batch.rows.column(column).as_primitive::<Int64Type>().values());
        seen.extend(diffs.iter().zip(sums).map(|(diff, sum)| format!("{diff:+} × {sum}")));
    }
    println!("{}", seen.join("\n"));
    assert_eq!(seen, ["+1 × 250", "-1 × 250", "+1 × 550"]);
    Ok(database.close()?)
}
