//! Nexmark's queries, as they are written, as views that equal their SELECT and PostgreSQL's.
//!
//! They are read from `nexmark/` beside the directory that `WEIR_TEST_DATA` names, so without that nothing is checked.

use std::path::PathBuf;

use crate::harness::{Client, Postgres, Server};

/// The events of a quarter of a minute, from `$from`. Everything is a function of a row's number.
const EVENTS: &str = "
    INSERT INTO person SELECT n, 'name ' || n, n || '@example.com', '4000', 'city', (ARRAY['OR', 'ID', 'CA', 'NY'])[n % 4 + 1],
        TIMESTAMP '2024-01-01 08:00' + n * INTERVAL '1 second', 'extra' FROM generate_series($from, $from + 14) n;
    INSERT INTO auction SELECT n + 120, 'item ' || n, 'about', n, n * 2, TIMESTAMP '2024-01-01 08:00' + n * INTERVAL '1 second',
        TIMESTAMP '2024-01-01 08:00:20' + n * INTERVAL '1 second', n - n % 3, 9 + n % 3, 'extra'
        FROM generate_series($from, $from + 14) n;
    INSERT INTO bid SELECT 120 + n / 20 - n * 7 % 11, n * 13 % 17 + n / 100 % 3 * 17, n * 7919 % 1009 * 3000 + n,
        (ARRAY['Apple', 'Google', 'Baidu', 'channel-7'])[n % 4 + 1],
        'https://example.com/a' || n % 5 || '/b/c/item.htm?query=1' || CASE WHEN n % 3 = 0 THEN '&channel_id=' || n ELSE '' END,
        TIMESTAMP '2024-01-01 08:00' + n * INTERVAL '50 milliseconds', 'occurrence ' || n
        FROM generate_series($from * 20, $from * 20 + 299) n";

/// Numbers are cut to the decimals that both have.
fn sorted_rows(client: &mut Client, sql: &str) -> Result<Vec<String>, String> {
    let reply = client.query(sql);
    let value = |text: &str| text.parse::<f64>().map_or(text.to_owned(), |number| format!("{number:.5}"));
    let mut rows: Vec<String> =
        reply.lines().iter().map(|row| row.split('|').map(value).collect::<Vec<_>>().join("|")).collect();
    rows.sort();
    reply.error.map_or(Ok(rows), |error| Err(error.message))
}

#[test]
fn every_query_is_a_view() {
    let Some(data) = std::env::var_os("WEIR_TEST_DATA") else { return };
    let folder = PathBuf::from(data).with_file_name("nexmark");
    let (weir, postgres) = (Server::start(), Postgres::start());
    let (mut ours, mut theirs) = (weir.connect(), postgres.connect());

    // The rows are inserted, so the streams lose their connectors.
    let schema = std::fs::read_to_string(folder.join("schema.sql")).unwrap();
    let lines: Vec<_> = schema.lines().map(|line| if line.starts_with(") WITH") { ");" } else { line }).collect();
    ours.run(&lines.join("\n"));
    let tables: Vec<_> = lines.into_iter().filter(|line| !line.contains("WATERMARK")).collect();
    theirs.run(&tables.join("\n").replace("CREATE STREAM", "CREATE TABLE").replace(",\n);", ");"));
    for client in [&mut ours, &mut theirs] {
        client.run("INSERT INTO side_input SELECT n, 'value ' || n FROM generate_series(0, 150) n");
    }

    let (mut views, mut faults) = (Vec::new(), Vec::new());
    for file in std::fs::read_dir(folder.join("queries")).unwrap().map(|entry| entry.unwrap().path()) {
        let (name, query) = (file.file_stem().unwrap().display().to_string(), std::fs::read_to_string(&file).unwrap());
        match ours.query(&format!("CREATE MATERIALIZED VIEW {name} AS\n{query}")).error {
            Some(error) => faults.push(format!("{name}: {}", error.message)),
            None => views.push((name, query)),
        }
    }
    for from in [0, 15, 30, 45] {
        for client in [&mut ours, &mut theirs] {
            client.run(&EVENTS.replace("$from", &from.to_string()));
        }
        for (name, query) in &views {
            let expected = sorted_rows(&mut theirs, query);
            assert!(expected.as_ref().is_ok_and(|rows| !rows.is_empty()), "PostgreSQL gives {expected:?} for {name}");
            for (what, sql) in [("SELECT", query), ("view", &format!("SELECT * FROM {name}"))] {
                let found = sorted_rows(&mut ours, sql);
                faults.extend((found != expected).then(|| format!("{name}: the {what} differs {:?}", found.err())));
            }
        }
    }
    assert!(faults.is_empty() && !views.is_empty(), "{}", faults.join("\n"));
}
