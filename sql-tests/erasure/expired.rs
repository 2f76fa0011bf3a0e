//! DELETE from a stream whose oldest rows have expired.

use super::{SECRET, changes, files_with, purge};
use crate::harness::{Client, Server, eventually};

const STREAM: &str = "CREATE STREAM s (who text, n int, ts timestamp, WATERMARK FOR ts AS ts)";
const BY_MINUTE: &str =
    "SELECT window_start::time, sum(n), max(who) FROM TUMBLE(s, ts, INTERVAL '1 minute') GROUP BY window_start";

/// A commit for each row.
fn insert(client: &mut Client, rows: &[(&str, i32, &str)]) {
    rows.iter()
        .for_each(|(who, n, at)| drop(client.run(&format!("INSERT INTO s VALUES ('{who}', {n}, '2024-01-01 {at}')"))));
}

fn expire_all(client: &mut Client, kind: &str, name: &str) {
    client.run(&format!("ALTER {kind} {name} SET (retention = '1 second')"));
    eventually("the rows expire", || client.rows(&format!("TABLE {name}")).is_empty());
    client.run(&format!("ALTER {kind} {name} SET (retention = '1 day')"));
}

#[test]
fn a_view_that_needs_expired_rows_is_named() {
    let server = Server::start();
    let mut client = server.connect();
    client.run(&format!(
        "{STREAM}; CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM s; CREATE MATERIALIZED VIEW minutes AS {BY_MINUTE}"
    ));
    insert(&mut client, &[("a", 1, "10:00:10")]);
    expire_all(&mut client, "STREAM", "s");
    insert(&mut client, &[("b", 2, "10:00:20"), ("a", 4, "10:01:00"), ("b", 8, "10:01:10")]);

    let error = client.error("DELETE FROM s WHERE who = 'b'");
    assert_eq!(error.message, "cannot delete from \"s\", because materialized view \"total\" cannot be built again");
    assert_eq!(error.detail, "It needs rows of \"s\" that have expired. Also in the way: \"minutes\".");
    assert_eq!(client.row("SELECT count(*), (SELECT * FROM total) FROM s"), "3|15");
    client.run("DROP MATERIALIZED VIEW total");
    let error = client.error("DELETE FROM s WHERE who = 'b'");
    assert!(error.message.contains("\"minutes\"") && error.hint.contains("_time"), "{error}");
    let notices = client.run("DELETE FROM s WHERE n = 8").notices;
    assert!(notices.iter().any(|it| it.message == "some rows of \"s\" have expired, and were not searched"));
    assert_eq!(client.sorted("TABLE minutes"), ["10:00:00|3|b", "10:01:00|4|a"]);
}

#[test]
fn so_is_one_that_keeps_a_window_open_for_an_expired_row_from_the_future() {
    let mut server = Server::start();
    let mut client = server.connect();
    client.run(&format!("{STREAM}; CREATE MATERIALIZED VIEW minutes AS {BY_MINUTE}"));
    client.run("INSERT INTO s VALUES ('a', 1, '2999-01-01')");
    expire_all(&mut client, "STREAM", "s");
    insert(&mut client, &[("a", 2, "10:00"), ("a", 4, "11:00"), ("b", 8, "11:00")]);
    server.terminate();
    server.restart(2);
    client = server.connect();
    assert_eq!(client.error("DELETE FROM s WHERE who = 'b'").code, "55000");
    client.run(&format!("DROP MATERIALIZED VIEW minutes; COMMIT; CREATE MATERIALIZED VIEW minutes AS {BY_MINUTE}"));
    client.run("DELETE FROM s WHERE who = 'b'");
}

#[test]
fn views_keep_what_they_have_made_of_expired_rows() {
    let mut server = Server::start();
    let mut client = server.connect();
    client.run(&format!(
        "{STREAM}; CREATE MATERIALIZED VIEW minutes AS {BY_MINUTE}; CREATE INDEX ON minutes (sum);
         CREATE MATERIALIZED VIEW closed AS {BY_MINUTE} EMIT ON WINDOW CLOSE;
         CREATE MATERIALIZED VIEW names AS SELECT who FROM s;
         CREATE MATERIALIZED VIEW brief AS SELECT n FROM s;
         CREATE MATERIALIZED VIEW shares WITH (on_error = 'skip') AS SELECT 8 / (n - 1) FROM s"
    ));
    insert(&mut client, &[("a", 1, "10:00:10"), ("b", 2, "10:01:10"), ("late", 3, "09:00")]);
    expire_all(&mut client, "STREAM", "s");
    insert(&mut client, &[("c", 4, "10:01:20"), ("a", 8, "10:02:10"), (SECRET, 64, "10:02:15")]);
    expire_all(&mut client, "MATERIALIZED VIEW", "brief");
    insert(&mut client, &[("d", 64, "10:02:16"), (SECRET, 16, "12:00"), ("e", 32, "10:02:20"), ("f", 5, "10:03")]);
    let before = client.row("SELECT weir.position()");
    client.run(&format!("DELETE FROM s WHERE who = '{SECRET}'"));

    for _ in 0..2 {
        let closed = ["10:00:00|1|a", "10:01:00|6|c", "10:02:00|104|e"];
        assert_eq!(client.sorted("TABLE closed"), closed);
        assert_eq!(client.sorted("TABLE minutes"), [&closed[..], &["10:03:00|5|f"]].concat());
        assert_eq!(client.rows("SELECT max FROM minutes WHERE sum = 6"), ["c"]);
        assert_eq!(client.sorted("TABLE names").concat(), "aabcdeflate");
        assert_eq!(client.sorted("TABLE brief"), ["32", "5", "64"]);
        let counts = "SELECT name, rows_late, rows_failed FROM weir.views WHERE rows_late + rows_failed > 0";
        assert_eq!(client.sorted(counts), ["closed|1|0", "minutes|1|0", "shares|0|1"]);
        assert_eq!(changes(&mut client, "closed", &before), ["-1|10:02:00|136|d", "1|10:02:00|104|e"]);
        server.restart(3);
        client = server.connect();
    }
    purge(&mut client);
    assert!(files_with(&server, SECRET).is_empty());
    insert(&mut client, &[("g", 1, "10:03:30"), ("h", 1, "10:04")]);
    assert_eq!(client.sorted("TABLE closed")[3..], ["10:03:00|6|g"]);
}

#[test]
fn windows_that_a_wrong_time_has_aged_come_back() {
    let server = Server::start();
    let mut client = server.connect();
    client.run(&format!(
        "{STREAM}; CREATE MATERIALIZED VIEW minutes WITH (retention = '1 hour') AS
         SELECT window_start, sum(n) FROM TUMBLE(s, ts, INTERVAL '1 minute') GROUP BY 1"
    ));
    insert(&mut client, &[("a", 1, "10:00:10")]);
    expire_all(&mut client, "STREAM", "s");
    insert(&mut client, &[("a", 2, "10:00:20"), ("a", 4, "10:01"), ("wrong", 8, "23:00"), ("a", 16, "10:02")]);
    eventually("the windows expire", || client.rows("SELECT sum FROM minutes") == ["8"]);
    client.run("DELETE FROM s WHERE who = 'wrong'");
    insert(&mut client, &[("a", 32, "10:02:30")]);
    // The first is not whole any more.
    assert_eq!(client.sorted("SELECT sum FROM minutes"), ["4", "48"]);
}
