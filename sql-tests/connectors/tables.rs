//! A source's changes to tables, one at a time and in groups.

use std::collections::BTreeMap;

use rand::Rng;
use weir::connectors::Action::{Amend, Delete, Put};
use weir::connectors::{Action, Body, Decoded, Piece};

use super::puppet::{Run, Theatre};
use crate::harness::{Client, eventually};
use crate::workload::for_each_seed;

/// An amendment keeps the last column.
fn edits(run: &Run, member: usize, edits: &[(Action, impl AsRef<str>)]) -> Piece {
    let rows = run.rows(member, &Vec::from_iter(edits.iter().map(|(_, row)| row.as_ref())).join(";"));
    let absent = vec![(rows.rows.num_columns() - 1, edits.iter().map(|(action, _)| *action == Amend).collect())];
    let decoded = Decoded { actions: edits.iter().map(|(action, _)| *action).collect(), absent, ..rows };
    Piece { member, ..Piece::new("log").with_rows(decoded) }
}

#[test]
fn a_batch_does_what_its_edits_would_one_by_one() {
    for_each_seed(1, |random, rounds| {
        let mut theatre = Theatre::open();
        let run = theatre.start(
            "CREATE TABLE t (k int PRIMARY KEY, v int CHECK (v > 0), big int NOT NULL) WITH (connector = 'puppet');
             CREATE MATERIALIZED VIEW copy AS SELECT * FROM t",
        );
        let (mut model, mut rejected) = (BTreeMap::new(), 0);
        for _ in 0..rounds * 30 {
            let mut batch = Vec::new();
            for _ in 0..random.random_range(1..20) {
                let [k, other, v, big] = [(); 4].map(|()| random.random_range(1..10));
                match (random.random_range(0..5), model.get(&k).copied()) {
                    (0, _) => batch.push((Delete, (model.remove(&k), format!("{k}")).1)),
                    (1, Some((_, big))) => batch.push((Amend, (model.insert(k, (v, big)), format!("{k},{v}")).1)),
                    (2, Some((_, big))) if !model.contains_key(&other) => {
                        batch.extend([(Delete, format!("{k}")), (Amend, format!("{other},{v}"))]);
                        model.remove(&k);
                        model.insert(other, (v, big));
                    }
                    (3, None) => batch.push((Put, (rejected += 1, format!("{k},0,{big}")).1)),
                    _ => batch.push((Put, (model.insert(k, (v, big)), format!("{k},{v},{big}")).1)),
                }
            }
            run.send(edits(&run, 0, &batch));
            if random.random_bool(0.5) {
                run.flush();
                let expected = Vec::from_iter(model.iter().map(|(k, (v, big))| format!("{k}|{v}|{big}")));
                assert_eq!(
                    [theatre.client.sorted("SELECT * FROM t"), theatre.client.sorted("SELECT * FROM copy")],
                    [expected.clone(), expected]
                );
                assert_eq!(theatre.client.row("SELECT count(*) FROM weir.errors"), rejected.to_string());
            }
        }
    });
}

#[test]
fn a_row_that_repeats_a_unique_value_is_rejected_and_the_old_one_stands() {
    let mut theatre = Theatre::open();
    let run = theatre.start("CREATE TABLE t (k int PRIMARY KEY, mail text UNIQUE) WITH (connector = 'puppet')");
    run.commit(run.piece("log", "1,a;2,b;3,c"));
    run.commit(run.piece("log", "4,d;2,a;3,e;5,c"));
    assert_eq!(theatre.client.sorted("SELECT * FROM t"), ["1|a", "2|b", "3|e", "4|d", "5|c"]);
    assert_eq!(theatre.client.row("SELECT data FROM weir.errors"), "(2, a)");
}

#[test]
fn a_table_without_a_key_loses_one_copy_to_each_delete() {
    let mut theatre = Theatre::open();
    let run = theatre.start("CREATE TABLE t (k int, v int) WITH (connector = 'puppet')");
    run.commit(run.piece("log", "1,;1,;1,;2,2"));
    run.commit(edits(
        &run,
        0,
        &[(Delete, "1,"), (Put, "3,3"), (Delete, "2,2"), (Delete, "2,2"), (Delete, "3,3"), (Delete, "4,4")],
    ));
    assert_eq!(theatre.client.rows("SELECT * FROM t"), ["1|NULL", "1|NULL"]);
    run.send(Piece { body: Body::Truncate, continues: true, ..Piece::new("log") });
    run.commit(run.piece("log", "5,5"));
    assert_eq!(theatre.reopen(None).client.rows("SELECT * FROM t"), ["5|5"]);
}

#[test]
fn a_group_commits_whole_transactions_and_is_told_of_its_last_drop() {
    let mut theatre = Theatre::open();
    let create = |name| {
        format!(
            "CREATE TABLE {name} (k int PRIMARY KEY, v int NOT NULL) WITH (connector = 'puppet', database = 'shop', exact = true)"
        )
    };
    theatre.start(&create("a"));
    let run = theatre.start(&create("b"));
    let counts = |client: &mut Client| client.row("SELECT (SELECT count(*) FROM a), (SELECT count(*) FROM b)");
    run.send(Piece { continues: true, ..edits(&run, 0, &[(Put, "1,1")]) });
    theatre.wait_for_status("running");
    assert_eq!(counts(&mut theatre.client), "0|0");
    run.commit(edits(&run, 1, &[(Put, "1,1")]).at(7));
    assert_eq!(counts(&mut theatre.client), "1|1");

    // A change that cannot be applied takes its transaction with it, and stops only its own table.
    run.send(Piece { continues: true, ..edits(&run, 0, &[(Put, "2,2")]) });
    run.send(edits(&run, 1, &[(Put, "2,")]));
    assert_eq!(theatre.next_run().feed.members().len(), 1);
    let failed = theatre.client.row("SELECT error FROM weir.sources WHERE status = 'failed'");
    assert!(failed.starts_with("\"b\" cannot take a record: log: null value in column \"v\""));
    assert_eq!(counts(&mut theatre.client), "1|1");

    // A DROP does not wait for a transaction that never ends.
    let run = theatre.start("ALTER TABLE a, b SET (paused = false)");
    run.send(Piece { continues: true, ..edits(&run, 1, &[(Put, "3,3")]) });
    theatre.wait_for_status("running");
    let mut other = Client::connect(theatre.port, &[]).unwrap();
    other.run("BEGIN; DROP TABLE a; ROLLBACK; DROP TABLE b");
    assert_eq!(theatre.removed(), [r#"{"log": "7", "start": "here"} false"#]);
    eventually("the others go on", || theatre.next_run().feed.members().len() == 1);
    other.run("DROP TABLE a");
    assert_eq!(theatre.removed()[1], r#"{"start": "here"} true"#);
}
