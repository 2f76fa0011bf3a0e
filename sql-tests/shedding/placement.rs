//! Where rows are skipped when several views want them, and whose are skipped first.

use super::SCHEMA;
use crate::harness::{Client, Server};

const SHEDS: &str = "latency_target = '1 hour', shed = 'tuples', repair = false";

fn insert(client: &mut Client, rows: usize) {
    client.run(&format!(
        "INSERT INTO s SELECT '2024-01-01Z', n % 10, n % 100, 'item ' || n FROM generate_series(1, {rows}) n"
    ));
}

#[test]
fn views_that_shed_share_costly_work_and_indexes_and_lose_what_they_would_alone() {
    let server = Server::with_workers(2);
    let mut client = server.connect();
    client.run(SCHEMA);
    let query = "SELECT k, count(*), sum(1000 / x) FROM s WHERE note ~ '[1-8]$' OR x = 0 GROUP BY k";
    let views = [("half", format!("{SHEDS}, drill = 2")), ("fifth", format!("{SHEDS}, drill = 5"))];
    let views = Vec::from_iter(views.into_iter().chain([("whole", "latency_target = '1 hour'".into())]));
    for (name, options) in &views {
        client.run(&format!(
            "CREATE MATERIALIZED VIEW {name} WITH ({options}, on_error = 'skip') AS {query};
             CREATE MATERIALIZED VIEW {name}_alone WITH ({options}, on_error = 'skip', share = false) AS {query};
             CREATE MATERIALIZED VIEW {name}_joined WITH ({options}) AS
             SELECT team, sum(x) FROM s JOIN t USING (k) GROUP BY team"
        ));
    }
    let check = |client: &mut Client, names: &[&str]| {
        for name in names {
            let [shared, alone] = [name.to_string(), format!("{name}_alone")].map(|view| {
                let mut all = client.rows(&format!("SELECT * FROM {view} ORDER BY k"));
                all.extend(client.rows(&format!("SELECT rows_shed FROM weir.views WHERE name = '{view}'")));
                all.extend(client.rows(&format!("SELECT data FROM weir.errors WHERE relation = '{view}' ORDER BY 1")));
                all
            });
            assert!(shared.len() > 10 && shared == alone, "{name}: {shared:?} {alone:?}");
        }
    };
    insert(&mut client, 10_000);
    check(&mut client, &["half", "fifth", "whole"]);
    insta::assert_snapshot!(client.rows("EXPLAIN fifth").join("\n"), @r"
    Aggregate (state: grows with the keys)
      Exchange by key
        Combine key=[k] count(*), sum(1000 / x)
          Map [weight, k, 1000 / x] where x = 0 OR note ~ '[1-8]$' (done below)
            Shed tuples (done below)
              Shared Map [k, 1000 / x] of the rows that any view keeps where x = 0 OR note ~ '[1-8]$' (shared with half, whole)
                Scan s [ts, k, x, note] (shared with half, whole)
    Eliminated: columns that are not used: ts
    ");
    assert!(
        client.rows("EXPLAIN fifth_joined").iter().any(|line| line.contains("Index") && line.contains("shared with"))
    );

    client.run("DROP MATERIALIZED VIEW whole");
    insert(&mut client, 10_000);
    client.run("ALTER MATERIALIZED VIEW fifth REPAIR; ALTER MATERIALIZED VIEW fifth_alone REPAIR");
    check(&mut client, &["half", "fifth"]);
    assert_eq!(client.rows("SELECT k, count, sum FROM fifth EXCEPT SELECT * FROM whole_alone"), [""; 0]);
}

/// Either view would take many seconds, on any machine.
#[test]
fn a_large_commit_after_small_ones_is_shed_and_by_priority() {
    let server = Server::start();
    let mut client = server.connect();
    client.run(SCHEMA);
    for (name, priority) in [("first", 0), ("last", 1)] {
        client.run(&format!(
            "CREATE MATERIALIZED VIEW {name} WITH (latency_target = '500 ms', shed = 'tuples', priority = {priority}, repair = false)
             AS SELECT count(*) FROM s WHERE regexp_replace(repeat(note, 400), '[0-9]+', '{name}', 'g') ~ 'item'"
        ));
    }
    (0..5).for_each(|_| insert(&mut client, 1));
    insert(&mut client, 200_000);
    client.run("SELECT * FROM first, last");
    let kept = |name| client.row(&format!("SELECT 200000 - rows_shed FROM weir.views WHERE name = '{name}'"));
    let [first, last] = ["first", "last"].map(kept).map(|rows| rows.parse::<u32>().unwrap());
    assert!(first < 100 && first < last && last < 100_000, "kept {first} and {last}");
}
