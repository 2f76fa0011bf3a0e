//! Formats 1 to 4. Each directory was given the statements in `made.sql`, and then its server was killed.

use std::path::Path;

use crate::harness::{Server, weir};

fn copy(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy(&from, &to) } else { _ = std::fs::copy(from, to).unwrap() }
    }
}

#[test]
fn format_1_opens_whole() {
    check("1");
}

#[test]
fn format_2_opens_whole() {
    check("2");
}

#[test]
fn format_3_opens_whole() {
    check("3");
}

#[test]
fn format_4_opens_whole() {
    check("4");
}

/// It has to go on just as a server does that was given the same statements today.
fn check(version: &str) {
    let (formats, data) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("sql-tests/formats"), tempfile::tempdir().unwrap());
    copy(&formats.join(version), data.path());
    let serve = |workers: &str| Server::launch(weir("serve").args(["--workers", workers, "--data"]).arg(data.path()));
    let (mut old, new) = (serve("3"), Server::start());
    for statement in std::fs::read_to_string(formats.join("made.sql")).unwrap().lines() {
        new.connect().run(statement);
    }
    let later = [
        "CREATE MATERIALIZED VIEW also AS SELECT reserve, seller, bidder FROM bids JOIN items ON id = item",
        "INSERT INTO bids VALUES (3, 'x', 60, '2024-01-01 10:00:00+00'), (1, 'z', 25, '2024-01-01 10:03:00+00')",
        "UPDATE items SET reserve = reserve + 15",
        "CREATE INDEX ON items (seller); CREATE INDEX ON padded (price)",
    ];
    for statement in later {
        let [found, expected] = [&old, &new].map(|server| {
            let mut client = server.connect();
            client.run(statement);
            let position = client.row("SELECT weir.position()");
            let mut rows = client.rows("SELECT name, rows_late, rows_failed FROM weir.views");
            rows.extend(client.rows("SELECT relation, data FROM weir.errors"));
            for name in ["bids", "items", "minutes", "sales", "shares", "best", "padded", "also"] {
                rows.extend(client.rows(&format!("SELECT '{name}', * FROM {name}")));
                rows.extend(
                    client
                        .rows(&format!("SUBSCRIBE {name} AFTER 10 UP TO {position}").replace("also AFTER 10", "also")),
                );
            }
            rows.sort();
            rows
        });
        assert_eq!(found, expected);
        old.terminate();
        old = serve("2");
    }
}
